"""How a descent ended."""

from enum import IntEnum


class Status(IntEnum):
    """How a descent or a fit ended, as an integer enum.

    `descend` ends with one of the first three. `fit` and `fit_many` also judge the end point, and may give the others.

    Attributes:
        CONVERGED: at a minimum, which may be a local one. From `descend`, it means only that the stopping test fired.
        OUT_OF_STEPS: the step limit came first.
        DIVERGED: the MSE or its gradient was not finite, or kept growing.
        STUCK: on a plateau or a saddle, or stopped short of the minimum.
        UNUSABLE: a curve of `fit_many` whose data cannot be fitted.
    """

    CONVERGED = 0
    OUT_OF_STEPS = 1  # also the status of a descent that is under way, which is why it can be resumed
    DIVERGED = 2
    STUCK = 3
    UNUSABLE = 4
