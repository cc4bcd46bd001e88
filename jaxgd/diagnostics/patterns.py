"""Whether a fit leaves a pattern in its residuals: the usual mark of a wrong minimum.

Any pattern is a reason to search. Only a glaring one is a reason to warn, because the best fit of a good formula to
precise data often leaves a faint one.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxgd.problem import Data, Problem
from jaxgd.runtime.evaluate import evaluate
from jaxgd.solve import neighbours
from jaxgd.solve.solution import Flag, Solution

# Rows that are enough to measure the scatter between neighbours.
SAMPLED_ROWS = 2**14
# Shares of y's variance that a fit leaves. A poor fit is warned of for any clear pattern, and a better one only for a
# gross pattern. NIST's certified Kirby2 leaves 3e-5 and smooth residuals, so a close fit is judged only against the
# scatter of y itself. What a solver's tolerance can leave is never warned of.
POOR_FIT, CLOSE_FIT, SOLVER_ERROR = 1e-2, 1e-4, 1e-6
# A gross pattern is this many times a clear one. The usual model of the CO₂ at Mauna Loa leaves four times.
GROSS = 5


class Patterns(NamedTuple):
    """An entry for each end."""

    present: np.ndarray
    glaring: np.ndarray
    noise_share: np.ndarray  # of the MSE, which is one where there is no pattern, or none can be seen


class _Variances(NamedTuple):
    """Of weighted values, with an entry for each end."""

    rows: np.ndarray
    is_smooth: np.ndarray  # whether the residuals are smoother than noise
    total: np.ndarray  # of y about its mean
    residual: np.ndarray
    noise: np.ndarray  # from the second differences of the residuals
    scatter: np.ndarray  # from those of y, which sharp features add to


def patterns_in(problem: Problem, ends: Solution, which: np.ndarray) -> Patterns:
    """In the residuals of `ends`, which lie on the curves `which`."""
    patterns = Patterns(np.zeros(len(ends), bool), np.zeros(len(ends), bool), np.ones(len(ends)))
    if not len(lanes := np.flatnonzero(_needs_a_look(problem, ends))):
        return patterns
    variances = _variances(problem, ends[lanes], which[lanes])
    present = variances.is_smooth
    patterns.present[lanes] = present
    patterns.glaring[lanes] = present & _is_glaring(variances, is_robust=problem.loss.tuning is not None)
    patterns.noise_share[lanes] = np.where(present, np.minimum(variances.noise / variances.residual, 1), 1)
    return patterns


def has_several_outputs(problem: Problem) -> bool:
    """Whether adjacent rows hold different outputs of one point, as the two parts of a complex y do."""
    return problem.flattened and bool(problem.data.columns[-2].any())


def _needs_a_look(problem: Problem, ends: Solution) -> np.ndarray:
    """The program has cleared the other ends, by comparing the rows in the order in which they lie."""
    if problem.model.is_linear or problem.distributed or problem.data.correlated:
        return np.zeros(len(ends), bool)
    if has_several_outputs(problem):
        return neighbours.is_testable(ends.mse, ends.rounding, ends.null_rss, ends.count)
    return ends.has(Flag.PATTERN | Flag.UNSORTED)


def _is_glaring(variances: _Variances, is_robust: bool) -> np.ndarray:
    """A robust fit is meant to pass by a run of outliers, so only a gross pattern counts there."""
    left = variances.residual / variances.total
    # Twice the noise, and beyond the error of that estimate.
    clear_above = variances.residual / (2 + 10 / np.sqrt(variances.rows))
    clear = (left > POOR_FIT) & (variances.scatter < clear_above) & (not is_robust)
    noise = np.where(left > CLOSE_FIT, np.minimum(variances.noise, variances.scatter), variances.scatter)
    gross = (left > SOLVER_ERROR) & (GROSS * noise < clear_above)
    return clear | gross


def _variances(problem: Problem, ends: Solution, which: np.ndarray) -> _Variances:
    data = _sampled(problem, problem.data.curves(which))
    prediction = evaluate(problem.model, problem.with_fixed(ends.params), data.columns, problem.devices)
    residuals = neighbours.standardized_residuals(problem.loss, prediction, data, ends.scale[:, None])
    weights = neighbours.noise_weights(problem.loss, prediction, data)

    count, is_smooth = np.sum(~np.isnan(data.y), axis=1), np.zeros(len(ends), bool)
    noise = scatter = np.full(len(ends), np.inf)
    for order in _orders(data, problem.flattened):
        ordered = _taken(residuals, order)
        bends, bends_per_variance = neighbours.squared_bends(ordered, None)
        is_smooth |= neighbours.may_be_a_pattern(bends, neighbours.bends_if_noise(ordered), count)
        noise = np.minimum(noise, bends / bends_per_variance)
        ordered_weights = None if weights is None else _taken(weights, order)
        scatter = np.minimum(scatter, np.divide(*neighbours.squared_bends(_taken(data.y, order), ordered_weights)))

    return _Variances(
        rows=count,
        is_smooth=is_smooth,
        total=_variance_of(data.y, weights),
        residual=np.nansum(residuals**2, axis=1) / count,
        noise=noise,
        scatter=scatter,
    )


def _variance_of(y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    squared_weights = np.where(np.isnan(y), 0, 1 if weights is None else weights**2)
    mean = np.nansum(y * squared_weights, axis=1, keepdims=True) / squared_weights.sum(axis=1, keepdims=True)
    return np.nanmean((y - mean) ** 2 * squared_weights, axis=1)


def _sampled(problem: Problem, data: Data) -> Data:
    """One row at random from each stretch of a long curve. Even steps could fall on the same output every time."""
    stride = data.y.shape[1] // SAMPLED_ROWS
    if stride < 2 or not problem.row_wise:
        return data
    firsts = np.arange(0, data.y.shape[1] - stride + 1, stride)
    chosen = firsts + np.random.default_rng(0).integers(stride, size=len(firsts))
    return data.map(lambda array: array[:, chosen])


def _orders(data: Data, flattened: bool) -> Iterator[np.ndarray]:
    """Orders in which adjacent rows are neighbours, as (curves or 1, rows): each output by itself, absent rows last.

    A curve whose inputs are in order keeps that order. Any other is sorted by each of its inputs in turn.
    """
    absent = np.isnan(data.y)
    absent = absent if absent.any() else absent[:1]
    outer_keys = [data.columns[-2], absent] if flattened else [absent]
    inputs = neighbours.leading_inputs(data)

    as_given = _sorted_by(outer_keys)
    y = _taken(np.where(absent, np.nan, 0.0), as_given)
    steps = (neighbours.rises_and_falls(_taken(x, as_given), y) for x in inputs)
    unsorted = np.any(np.broadcast_arrays(*(neighbours.is_out_of_order(*counts) for counts in steps)), axis=0)
    if not unsorted.any():
        yield as_given
        return
    for index in range(len(inputs)):
        by_input = _sorted_by([*inputs[index + 1 :], *inputs[: index + 1], *outer_keys])
        yield np.where(unsorted[:, None], by_input, as_given)


def _sorted_by(keys: list[np.ndarray]) -> np.ndarray:
    """The last key counts most, and ties stay as they are."""
    return np.lexsort(np.broadcast_arrays(*keys), axis=1)


def _taken(array: np.ndarray, order: np.ndarray) -> np.ndarray:
    return array[:, order[0]] if len(order) == 1 else np.take_along_axis(array, order, axis=1)
