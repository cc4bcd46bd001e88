"""Chooses the steps of the finite differences for a function that JAX cannot trace.

A parameter's value is only a guess at its scale, and no guess at all when it is zero. So the step is adapted to the
function. With u = f(w + h) − f(w) and d = f(w − h) − f(w), the slope is (u − d)/2h, and the *asymmetry*

    max|u + d| / (max|u| + max|d|)

is 0 where the function is straight over the step, and near 1 where the step is far too long or is lost in noise. The
step is changed by large leaps until it is usable, and then refined until the asymmetry is small. It is remembered for
the next point, so most derivatives take just two calls.

A point is a flat vector of all the function's arguments. Values and slopes are (rows,).
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxgd.model.python import tolerances
from jaxgd.model.python.tolerances import RELATIVE_STEP, STEP_LEAP, STEP_REFINEMENT, STEP_TRIES
from jaxgd.numerics import changes_to_both_sides, exact_step


class _Difference(NamedTuple):
    """A central difference, and how far it can be trusted."""

    slope: np.ndarray
    step: float
    asymmetry: float
    too_short: bool  # whether the change in the values is lost in rounding

    @property
    def usable(self) -> bool:
        return self.asymmetry < tolerances.UNUSABLE_ASYMMETRY and not self.too_short


class _LastStep(NamedTuple):
    value: float  # of the parameter
    step: float  # that suited there


class Differentiator:
    """Differentiates a function that maps a point to (rows,) values, with NaN wherever it fails."""

    def __init__(self, function: Callable[[np.ndarray], np.ndarray]) -> None:
        self._function = function
        self._last_steps: dict[int, _LastStep] = {}  # by the index in the point

    def slope(self, point: np.ndarray, values: np.ndarray, index: int) -> np.ndarray:
        """Return the derivative by ``point[index]``, by a central difference. `values` are those at the point."""
        difference = functools.partial(self._difference, point, values, index)
        best = _refined(difference, _first_usable(difference, self._first_step(index, point[index])))
        if best.usable:
            self._last_steps[index] = _LastStep(value=point[index], step=best.step)
        return best.slope

    def rough_slope(self, point: np.ndarray, values: np.ndarray, index: int) -> np.ndarray:
        """Return the derivative from one call, by a forward difference, unless that fails or changes too much.

        A search holds its linear parameters at zero. There a step of one is taken, and any change is accepted.
        """
        step = RELATIVE_STEP * abs(point[index]) / tolerances.FORWARD_STEP_DIVISOR or 1.0
        change = self._moved(point, index, step) - values
        if np.isfinite(change).all() and (point[index] == 0 or _is_small(change, values)):
            return change / step
        return self.slope(point, values, index)

    def _first_step(self, index: int, value: float) -> float:
        """Return the last step that suited, unless the parameter has moved by half the scale that this implies."""
        last = self._last_steps.get(index)
        if last is not None and 2 * RELATIVE_STEP * abs(value - last.value) < last.step:
            return last.step
        return RELATIVE_STEP * abs(value) or RELATIVE_STEP

    def _moved(self, point: np.ndarray, index: int, offset: float) -> np.ndarray:
        moved = point.copy()
        moved[index] += offset
        return self._function(moved)

    def _difference(self, point: np.ndarray, values: np.ndarray, index: int, wanted_step: float) -> _Difference:
        # There is no least step here, since a peak at a timestamp may be far narrower than 1e-11 of its centre.
        step = exact_step(point[index], wanted_step)
        up, down = changes_to_both_sides(functools.partial(self._moved, point, index), values, step)
        change = np.abs(up).max() + np.abs(down).max()
        if not np.isfinite(change):
            return _Difference(slope=np.zeros_like(values), step=step, asymmetry=1.0, too_short=False)
        return _Difference(
            slope=(up - down) / (2 * step or 1),
            step=step,
            asymmetry=np.abs(up + down).max() / change if change else 0.0,
            too_short=change <= tolerances.MIN_RELATIVE_CHANGE * np.abs(values[np.isfinite(values)]).max(),
        )


def _is_small(change: np.ndarray, values: np.ndarray) -> bool:
    return np.abs(change).max() <= tolerances.MAX_FORWARD_CHANGE * np.abs(values).max()


def _first_usable(difference: Callable[[float], _Difference], step: float) -> _Difference:
    """Return a usable difference, or else the one for this `step`.

    It leaps until it knows one step that is too short and one that is too long, and then bisects their logarithms.
    """
    first = difference(step)
    trial = first
    too_short = 0.0
    too_long = math.inf
    for _ in range(STEP_TRIES):
        if trial.too_short:
            too_short = step
        else:
            too_long = step
        if trial.usable or too_long < STEP_REFINEMENT * too_short:
            break
        if too_long == math.inf:
            step = max(step * STEP_LEAP, RELATIVE_STEP)
        else:
            step = math.sqrt(too_short * too_long) or step / STEP_LEAP
        trial = difference(step)
    return trial if trial.usable else first


def _refined(difference: Callable[[float], _Difference], best: _Difference) -> _Difference:
    """Return a difference with less asymmetry than `best`, if one is needed and a shorter or a longer step gives it."""
    for factor in (1 / STEP_REFINEMENT, STEP_REFINEMENT):
        for _ in range(STEP_TRIES):
            if best.asymmetry < tolerances.GOOD_ASYMMETRY or best.too_short:
                break
            trial = difference(best.step * factor)
            if trial.too_short or trial.asymmetry >= best.asymmetry:
                break
            best = trial
    return best
