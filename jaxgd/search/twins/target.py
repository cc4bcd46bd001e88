"""`TargetCurves`: fitted curves that other parameters are to reproduce, with the mismatch and its derivatives.

A curve is compared at a few *points* between its rows, so that an alias, which agrees only in the rows, is no match.
The mismatch is measured in units of the curve's tolerance, so parameters match if it is at most one.

Parameters are (lanes, p). `lanes` selects the target curve of each, by indices or a slice. If the target has one curve,
it serves any number of lanes. Jacobians are (lanes, parameters, points).
"""

import functools

import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.numerics import central_difference, forward_differences
from jaxgd.problem import Problem
from jaxgd.runtime.evaluate import evaluate
from jaxgd.search.tolerances import (
    ACCUMULATED_ROUNDING,
    CENTRAL_STEP_FACTOR,
    COMPILED_CURVE_PRECISION,
    DIFFERENCE_STEP_GROWTH,
    DIFFERENCE_STEP_POWER,
    LEAST_FRACTION_OF_UNIT,
    LEAST_VISIBLE_CHANGE,
    NUMPY_CURVE_PRECISION,
)

Selection = np.ndarray | slice
ALL = slice(None)

# The evenly spread points, besides two for each parameter. That is far more than could agree by chance.
SPARE_POINTS = 8
# Multiples of the golden ratio, modulo one, place the points between rows so that no alias can agree at all of them.
GOLDEN_RATIO = 0.618

# A difference step is tried at most this many times, which covers a value that is zero but for rounding.
MOST_STEP_TRIALS = 4


def of_lanes(array: np.ndarray, lanes: Selection) -> np.ndarray:
    """Return the entries of an array over the curves for these `lanes`. A single entry stays, and broadcasts."""
    return array if len(array) == 1 else array[lanes]


class TargetCurves:
    """The curves that the (curves, p) `params` give.

    Attributes:
        in_numpy: whether NumPy evaluates the model. Otherwise compiled code does, which is slower and less exact.
        precision: the fraction of a curve's range within which another is the same.
    """

    def __init__(self, problem: Problem, sample: Data, params: np.ndarray) -> None:
        model = problem.model
        self.problem = problem
        self.params = params
        self.in_numpy = model.graph.in_numpy
        self.precision = NUMPY_CURVE_PRECISION if self.in_numpy else COMPILED_CURVE_PRECISION
        # A model that mixes rows can be evaluated only on all of them.
        self._columns = _comparison_points(sample, SPARE_POINTS + 2 * model.size) if model.row_wise else sample.columns
        self._features = model.graph.features(self._columns) if self.in_numpy else {}

        values = self._model_values(params, ALL)
        self._is_finite = np.isfinite(values)
        self._values = np.where(self._is_finite, values, 0)
        rounding = ACCUMULATED_ROUNDING * np.abs(self._values).max(axis=1)
        self._tolerance = self.precision * np.ptp(self._values, axis=1) + rounding

    def mismatch(self, params: np.ndarray, lanes: Selection = ALL) -> np.ndarray:
        """Return the (..., lanes, points) differences from the target, in tolerances, for (..., lanes, p) `params`."""
        differences = self._model_values(params, lanes) - of_lanes(self._values, lanes)
        return np.where(of_lanes(self._is_finite, lanes), differences, 0) / of_lanes(self._tolerance, lanes)[:, None]

    def linearized(
        self, params: np.ndarray, lanes: Selection, steps: np.ndarray, by: Selection = ALL
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mismatch, and its Jacobian `by` some parameters from forward differences of (lanes, p) `steps`."""
        moves = np.eye(params.shape[1])[by][:, None] * steps
        mismatch, changes = forward_differences(functools.partial(self.mismatch, lanes=lanes), params, moves)
        return mismatch, changes.swapaxes(0, 1) / steps[:, by, None]

    def accurate_jacobian(self, params: np.ndarray) -> np.ndarray:
        """Return the Jacobian of the mismatch by central differences, with a lane for each curve."""
        steps = CENTRAL_STEP_FACTOR * self.difference_steps(params, ALL)
        moves = np.eye(params.shape[1])[:, None] * steps
        return central_difference(self.mismatch, params, moves).swapaxes(0, 1) / steps[:, :, None]

    def difference_steps(self, params: np.ndarray, lanes: Selection) -> np.ndarray:
        """Return (lanes, p) steps for forward differences, which are small beside both a value and its unit."""
        units = of_lanes(self.units, lanes)
        sizes = np.clip(np.abs(params), LEAST_FRACTION_OF_UNIT * units, units)
        return sizes * self.precision**DIFFERENCE_STEP_POWER + ACCUMULATED_ROUNDING * np.abs(params)

    @functools.cached_property
    def units(self) -> np.ndarray:
        """(curves, p) the change in each parameter that would move the curve by about its range."""
        steps = np.where(self.params == 0, 1, np.abs(self.params)) * self.precision**DIFFERENCE_STEP_POWER
        for _ in range(MOST_STEP_TRIALS):  # a value of nearly zero says nothing of its scale
            _, jacobian = self.linearized(self.params, ALL, steps)
            slopes = np.abs(jacobian).max(axis=2)
            is_invisible = slopes * steps < LEAST_VISIBLE_CHANGE
            if not is_invisible.any():
                break
            steps = np.where(is_invisible, steps * DIFFERENCE_STEP_GROWTH, steps)
        return np.where(slopes > 0, 1 / (slopes * self.precision), 1)

    def _model_values(self, params: np.ndarray, lanes: Selection) -> np.ndarray:
        """Return the model's (..., lanes, points) values for (..., lanes, p) `params`."""
        if not self.in_numpy:
            return _compiled_values(self.problem, params, tuple(of_lanes(column, lanes) for column in self._columns))
        graph = self.problem.model.graph
        all_params = [*np.moveaxis(params[..., None], -2, 0), *self.problem.fixed]
        values = graph.value(graph.output, all_params, self._features, functools.partial(of_lanes, lanes=lanes))
        return np.broadcast_to(values, (*params.shape[:-1], self._columns[0].shape[1]))


def _compiled_values(problem: Problem, params: np.ndarray, columns: tuple[np.ndarray, ...]) -> np.ndarray:
    """Return the same from compiled code. Each of the `columns` is (lanes or 1, points, ...)."""
    all_params = problem.with_fixed(params.reshape(-1, params.shape[-1]))
    flat_lanes = np.arange(len(all_params))
    columns = tuple(of_lanes(column, flat_lanes % len(column)) for column in columns)
    return evaluate(problem.model, all_params, columns, problem.devices, rough=True).reshape(*params.shape[:-1], -1)


def _comparison_points(sample: Data, count: int) -> tuple[np.ndarray, ...]:
    """Return each input at points between adjacent rows, as (curves, points, ...).

    `count` points are spread evenly over the rows. Half as many again lie at the extremes of y, where a narrow peak is.
    """
    # Positions are fractional indices among the rows that are present.
    is_absent = np.isnan(sample.y)
    present_first = np.argsort(is_absent, axis=1, kind="stable") if is_absent.any() else None
    y = sample.y if present_first is None else np.take_along_axis(sample.y, present_first, axis=1)
    last_position = np.maximum(np.sum(~is_absent, axis=1, keepdims=True) - 1, 0)

    fractions = np.arange(count) * GOLDEN_RATIO % 1
    spread = last_position * ((np.arange(count) + fractions) / count)
    deviation = np.fmax(np.abs(y - np.nanmean(y, axis=1, keepdims=True)), 0)  # which is zero for NaN
    extreme_count = min(count // 2, y.shape[1])
    extremes = np.argpartition(deviation, -extreme_count, axis=1)[:, -extreme_count:] + fractions[:extreme_count]
    positions = np.clip(np.concatenate([spread, extremes], axis=1), 0, last_position)

    rows_before = positions.astype(int)
    rows_after = np.ceil(positions).astype(int)
    if present_first is not None:
        rows_before = np.take_along_axis(present_first, rows_before, axis=1)
        rows_after = np.take_along_axis(present_first, rows_after, axis=1)

    def interpolated(column: np.ndarray) -> np.ndarray:
        curves = np.arange(len(column))[:, None]
        before = column[curves, rows_before]
        after = column[curves, rows_after]
        return before + (after - before) * (positions % 1).reshape(positions.shape + (1,) * (column.ndim - 2))

    return tuple(map(interpolated, sample.columns))
