"""Whether a fit leaves a pattern in its residuals, which is the usual sign of a wrong minimum.

The residuals' variance is compared with the difference-based variance of `jaxgd.solve.neighbours`, once the rows are in
order. Any pattern is a reason to search. Only a strong one is a reason to warn, because the best fit of a good formula
to precise data often leaves a faint one. Arrays have an entry for each lane, and then one for each row.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.diagnostics.tolerances import CLOSE_FIT, GROSS_PATTERN, PATTERN_ROWS, POOR_FIT, SOLVER_ERROR
from jaxgd.problem import Problem
from jaxgd.records import Record
from jaxgd.runtime.evaluate import evaluate
from jaxgd.solve import neighbours
from jaxgd.solve.joint import JointProblem
from jaxgd.solve.solution import Flag, Solution


class Patterns(NamedTuple):
    is_present: np.ndarray
    is_strong: np.ndarray
    noise_fraction: np.ndarray  # of the MSE. It is one where there is no pattern, or none can be seen

    @classmethod
    def none(cls, count: int) -> "Patterns":
        return cls(np.zeros(count, bool), np.zeros(count, bool), np.ones(count))


@dataclasses.dataclass(eq=False)
class _Variances(Record):
    """Means over the `n` rows of each lane, of weighted values."""

    n: np.ndarray
    total: np.ndarray  # of y about its mean
    residual: np.ndarray
    noise: np.ndarray  # from the second differences of the residuals
    scatter: np.ndarray  # from those of y, which sharp features add to
    second_differences: np.ndarray  # of the residuals, in the order of the rows that makes them smoothest
    if_noise: np.ndarray  # what those would be for noise

    def pooled(self) -> "_Variances":
        """Return those of all the lanes together, as one lane."""
        means = self.map(lambda values: np.average(values, weights=self.n, keepdims=True))
        return means.changed(n=self.n.sum(keepdims=True))


def patterns_in(problem: Problem, ends: Solution, curves: np.ndarray) -> Patterns:
    """Return the patterns in the residuals of `ends`, which lie on these `curves`."""
    patterns = Patterns.none(len(ends))
    if len(lanes := np.flatnonzero(_needs_a_look(problem, ends))):
        found = _judged(problem, _variances(problem, ends.params[lanes], ends.scale[lanes], curves[lanes]))
        for whole, part in zip(patterns, found, strict=True):
            whole[lanes] = part
    return patterns


def joint_pattern(joint: JointProblem, end: Solution) -> Patterns:
    """Return the pattern that the one lane of `end` leaves in all its curves together."""
    members = end.members[0]
    if not (_can_be_tested(joint.first) and neighbours.is_testable(end.mse, end.rounding, end.null_rss, end.n)[0]):
        return Patterns.none(1)
    parts = [
        _variances(problem, members.params[numbers], members.scale[numbers], np.arange(len(numbers)))
        for problem, numbers in joint.parts()
    ]
    variances = _Variances.concatenate(parts)
    variances = variances[variances.n >= 3]  # the rows of one second difference
    return _judged(joint.first, variances.pooled()) if len(variances) else Patterns.none(1)


def has_several_outputs(problem: Problem) -> bool:
    """Return whether adjacent rows hold different outputs of one point, as the two parts of a complex y do."""
    return problem.flattened and bool(problem.output_numbers(problem.data).any())


def _can_be_tested(problem: Problem) -> bool:
    return not (problem.model.is_linear or problem.distributed or problem.data.correlated)


def _needs_a_look(problem: Problem, ends: Solution) -> np.ndarray:
    """Return the lanes that the compiled tests have not cleared, by comparing the rows in their given order."""
    if not _can_be_tested(problem):
        return np.zeros(len(ends), bool)
    if has_several_outputs(problem):
        return neighbours.is_testable(ends.mse, ends.rounding, ends.null_rss, ends.n)
    return ends.has(Flag.PATTERN | Flag.UNSORTED)


def _judged(problem: Problem, variances: _Variances) -> Patterns:
    is_present = neighbours.is_smoother_than_noise(variances.second_differences, variances.if_noise, variances.n)
    return Patterns(
        is_present=is_present,
        is_strong=is_present & _is_strong(variances, problem.likelihood.discounts_outliers),
        noise_fraction=np.where(is_present, np.minimum(variances.noise / variances.residual, 1), 1),
    )


def _is_strong(variances: _Variances, discounts_outliers: bool) -> np.ndarray:
    """A robust fit is meant to pass by a run of outliers, so only a gross pattern counts there."""
    unexplained = variances.residual / variances.total
    # A clear pattern makes the residuals' variance twice the noise's, and more by the error of that estimate.
    clear_ratio = 2 + 10 / np.sqrt(variances.n)
    is_clear = (unexplained > POOR_FIT) & (variances.residual > clear_ratio * variances.scatter)
    noise = np.where(unexplained > CLOSE_FIT, np.minimum(variances.noise, variances.scatter), variances.scatter)
    is_gross = (unexplained > SOLVER_ERROR) & (variances.residual > GROSS_PATTERN * clear_ratio * noise)
    return is_gross if discounts_outliers else is_clear | is_gross


def _variances(problem: Problem, params: np.ndarray, scale: np.ndarray, curves: np.ndarray) -> _Variances:
    data = _sampled(problem, problem.data.curves(curves))
    prediction = evaluate(problem.model, problem.with_fixed(params), data.columns, problem.devices)
    residuals = problem.likelihood.standardized_residuals(prediction, data, scale[:, None])
    weights = problem.likelihood.noise_weights(prediction, data)
    n = np.broadcast_to(np.sum(~np.isnan(data.y), axis=1), len(params))

    # These have a row for each order in which the rows may be neighbours. The smoothest order counts.
    observed = []
    expected = []
    noise = []
    scatter = []
    for order in _neighbour_orders(problem, data):
        ordered = _reordered(residuals, order)
        differences, per_unit_variance = neighbours.second_differences(ordered, None)
        observed.append(differences)
        expected.append(neighbours.second_differences_if_noise(ordered))
        noise.append(differences / per_unit_variance)
        ordered_weights = None if weights is None else _reordered(weights, order)
        scatter.append(np.divide(*neighbours.second_differences(_reordered(data.y, order), ordered_weights)))
    smoothest = np.argmin(np.divide(observed, expected), axis=0), np.arange(len(params))

    return _Variances(
        n=n,
        total=_weighted_variance(data.y, weights),
        residual=np.nansum(residuals**2, axis=1) / n,
        noise=np.min(noise, axis=0),
        scatter=np.min(scatter, axis=0),
        second_differences=np.array(observed)[smoothest] / n,
        if_noise=np.array(expected)[smoothest] / n,
    )


def _weighted_variance(y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    squared_weights = np.where(np.isnan(y), 0, 1 if weights is None else weights**2)
    mean = np.nansum(y * squared_weights, axis=1, keepdims=True) / squared_weights.sum(axis=1, keepdims=True)
    return np.nanmean((y - mean) ** 2 * squared_weights, axis=1)


def _sampled(problem: Problem, data: Data) -> Data:
    """Return one row at random from each stretch of a long curve. Even steps could fall on one output every time."""
    stride = data.y.shape[1] // PATTERN_ROWS
    if stride < 2 or not problem.row_wise:
        return data
    firsts = np.arange(0, data.y.shape[1] - stride + 1, stride)
    rows = firsts + np.random.default_rng(0).integers(stride, size=len(firsts))
    return data.map(lambda array: array[:, rows])


def _neighbour_orders(problem: Problem, data: Data) -> Iterator[np.ndarray]:
    """Yield (curves or 1, rows) orders in which adjacent rows are neighbours: each output by itself, absent rows last.

    A curve whose inputs are in order keeps that order. Any other is sorted by each of its inputs in turn. One that
    seldom turns back, as with repeated sweeps, gets both: the jumps between its sweeps would pass for noise.
    """
    absent = np.isnan(data.y)
    absent = absent if absent.any() else absent[:1]
    outer_keys = [problem.output_numbers(data), absent] if problem.flattened else [absent]
    inputs = neighbours.leading_inputs(data)

    as_given = _sorted_by(outer_keys)
    y = _reordered(np.where(absent, np.nan, 0.0), as_given)
    steps = [neighbours.rises_and_falls(_reordered(x, as_given), y) for x in inputs]
    turns_back = np.any(np.broadcast_arrays(*((rises > 0) & (falls > 0) for rises, falls in steps)), axis=0)
    is_unsorted = np.any(np.broadcast_arrays(*(neighbours.is_out_of_order(*counts) for counts in steps)), axis=0)
    if not turns_back.any():
        yield as_given
        return
    for index in range(len(inputs)):
        by_input = _sorted_by([*inputs[index + 1 :], *inputs[: index + 1], *outer_keys])
        yield np.where(turns_back[:, None], by_input, as_given)
    if np.any(turns_back & ~is_unsorted):
        yield np.where(is_unsorted[:, None], by_input, as_given)


def _sorted_by(keys: list[np.ndarray]) -> np.ndarray:
    """The last key counts most, and ties stay as they are."""
    return np.lexsort(np.broadcast_arrays(*keys), axis=1)


def _reordered(array: np.ndarray, order: np.ndarray) -> np.ndarray:
    return array[:, order[0]] if len(order) == 1 else np.take_along_axis(array, order, axis=1)
