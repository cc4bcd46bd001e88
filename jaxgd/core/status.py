"""How a descent ended."""

from enum import IntEnum


class Status(IntEnum):
    """The loop ends with one of the first three. `fit` and `fit_many` judge the end point and may give the others."""

    CONVERGED = 0
    OUT_OF_STEPS = 1  # also the status of a descent that is under way, which is why it can be resumed
    DIVERGED = 2
    STUCK = 3  # on a plateau or a saddle, or stopped short of the minimum
    UNUSABLE = 4  # a curve of `fit_many` whose data cannot be fitted
