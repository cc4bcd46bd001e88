"""What the runtime is asked to run: a `Program`, and the `Lanes` that it runs on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

# The number of axes that an entry of `Lanes` has if it differs from lane to lane, where that is not one.
_AXES_PER_LANE = {"start": 2, "low": 2, "high": 2, "state": 2}


class Lanes(NamedTuple):
    """What each descent is given. None of it is compiled in, so a change compiles nothing.

    `start` is (lanes, p). Any other entry has that leading axis too, or else is one for all the lanes. Inside a program
    the same record holds the values of one lane.
    """

    start: Any
    low: Any = None  # bounds, which are the problem's if left out
    high: Any = None
    max_steps: Any = 0
    tolerance: Any = 0.0  # the predicted gain, over the MSE, at which to stop
    gtol: Any = 0.0
    scale: Any = None  # of the likelihood, which is the problem's if left out
    state: Any = None  # of the step rule, from an earlier call

    def of(self, lanes: Any) -> "Lanes":
        """Return some of the lanes."""
        entries = self._asdict().items()
        return self._replace(
            **{name: entry[lanes] for name, entry in entries if np.ndim(entry) == _AXES_PER_LANE.get(name, 1)}
        )

    def holding(self, held: Any, low: Any, high: Any) -> "Lanes":
        """Return lanes within `low` and `high` in which the parameters flagged as `held` stay at their start."""
        start = np.minimum(np.maximum(self.start, low), high)
        return self._replace(start=start, low=np.where(held, start, low), high=np.where(held, start, high))


class Totals(NamedTuple):
    """What a program is told of its curve's rows, whatever the parameters are."""

    n: Array  # the rows that are present
    mean: Array  # of y
    level: Array  # the weighted mean of y
    absolute: Array  # whether the size of the noise is known


class Field(NamedTuple):
    """One result of a lane."""

    name: str
    shape: tuple[int, ...] = ()  # the last array of a phase may have (-1,), for a length that only tracing tells
    dtype: type = float


class Phase(NamedTuple):
    """``function(objective, lane, totals, *more, **options)`` returns a dict with the `fields` of one lane."""

    function: Callable[..., dict[str, Any]]
    fields: tuple[Field, ...]  # declared, because a program that comes from the cache on disk is never traced


class Program(NamedTuple):
    """What is compiled for one lane. The results are those of the last phase."""

    # A later phase gets the results of the one before it as the first of `more`. Phases compile side by side.
    phases: tuple[Phase, ...]
    options: tuple[tuple[str, Any], ...] = ()  # keyword arguments, which are compiled in
    arguments: tuple[Any, ...] = ()  # the rest of `more`: pytrees of arrays that all lanes share
    is_arithmetic: bool = True  # whether it brings in nothing but arithmetic, and nothing of the user's
    one_lane_a_call: bool = False  # whether its result is too large for a call to hold many
    always_many: bool = False  # whether a few lanes should share the code for many
    needs_whole_curve: bool = False  # whether it needs all the rows of a curve in one block
    rough: bool = False  # whether a few digits of a numerical derivative will do
