"""Whether one fitted model is a special case of another, as an F test or a likelihood ratio requires.

Formulas do not show it: k = 0 or k → ∞ may turn one into the other, under any names. So the larger model is fitted to
the smaller one's own curve, free of noise. The smaller is nested in it if that leaves next to nothing.
"""

from typing import NamedTuple

import numpy as np

from jaxgd.backend import devices
from jaxgd.data.arrays import Data
from jaxgd.errors import InputError
from jaxgd.inference.data_summary import data_summary
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.fitted import Fitted
from jaxgd.inference.model_and_data import ModelAndData, Part
from jaxgd.problem import Problem, Settings
from jaxgd.runtime.evaluate import evaluate
from jaxgd.runtime.program import Lanes
from jaxgd.search.search import search
from jaxgd.solve.descent import descend
from jaxgd.solve.joint import JointProblem, descend_jointly
from jaxgd.solve.tolerances import CHOLESKY_STEPS_UP_TO

# The curve is reproduced if the residuals are under this part of its own spread.
EXACTLY = 1e-8
# A limit is only ever approached, and a solver or a finite difference is no more exact. For those this part will do.
NEARLY = 1e-5
# A flat curve has no spread, so this part of its level counts as one.
LEAST_SPREAD = 1e-4
# Of curves that were fitted apart, so many stand for all.
SAMPLED_CURVES = 8
# The rows that are made up for a fit that no longer holds its own.
MADE_UP_ROWS = 64


class Result(NamedTuple):
    estimate: Estimate
    subject: ModelAndData


class _Target(NamedTuple):
    """Curves of the larger fit, with the smaller one's values for their y."""

    numbers: np.ndarray  # of each among the larger fit's curves
    problem: Problem
    source: np.ndarray  # for each, the curve of the smaller fit that gave its values


def is_nested(smaller: Result, larger: Result) -> bool:
    """Raises `InputError` where it cannot be told, as for a loaded fit of a function that was not passed again."""
    has_rows = smaller.subject.parts and larger.subject.parts
    targets = _on_fitted_rows(smaller, larger) if has_rows else _on_made_up_rows(smaller, larger)
    if larger.estimate.metadata.joint:
        return _reproduced_jointly(smaller.estimate, larger.estimate, targets)
    return all(_reproduced_apart(smaller.estimate, larger.estimate, target) for target in targets)


def _on_fitted_rows(smaller: Result, larger: Result) -> list[_Target]:
    """The two fits may group and order the same rows differently, so rows are paired by their y and their inputs."""
    small_inputs, large_inputs = (fit.estimate.metadata.description.inputs.values() for fit in (smaller, larger))
    common = [name for name in small_inputs if name in large_inputs]
    (estimate, subject), parts = smaller, larger.subject.parts
    values = [evaluate(own.model, estimate.values[at], own.data.columns, own.devices) for at, own, _ in subject.parts]
    curves = [part.curve_indices[:, None] for part in subject.parts]
    # For each row of the larger fit, the row of the smaller that has the same rank.
    partners = _row_order(smaller, common)[np.argsort(_row_order(larger, common))]
    y_by_part = _per_part(parts, _per_row(subject.parts, values)[partners])
    source_by_part = _per_part(parts, _per_row(subject.parts, curves)[partners])
    return [
        _Target(numbers, _least_squares_to(problem, y), np.nanmin(source, axis=1).astype(int))
        for (numbers, problem, _), y, source in zip(parts, y_by_part, source_by_part, strict=True)
    ]


def _per_row(parts: list[Part], arrays: list[np.ndarray]) -> np.ndarray:
    """From an array for each part that broadcasts to its y, one number for each fitted row."""
    present = [~np.isnan(part.problem.data.y) for part in parts]
    return np.concatenate(
        [np.broadcast_to(array, rows.shape)[rows] for array, rows in zip(arrays, present, strict=True)]
    )


def _per_part(parts: list[Part], values: np.ndarray) -> list[np.ndarray]:
    """The reverse, with NaN for an absent row."""
    arrays, first = [part.problem.data.y.copy() for part in parts], 0
    for array in arrays:
        present = ~np.isnan(array)
        array[present] = values[first : (first := first + present.sum())]
    return arrays


def _row_order(fit: Result, inputs: list[str]) -> np.ndarray:
    """That sorts the fitted rows by y, then by these inputs, and then by curve."""
    parts, names = fit.subject.parts, list(fit.estimate.metadata.description.inputs.values())
    keys = [[part.curve_indices[:, None] for part in parts]]
    if fit.estimate.metadata.description.form != "matrix":
        columns = ([part.problem.data.columns[names.index(name)] for part in parts] for name in inputs)
        keys += [own for own in columns if own[0].ndim == 2]
    keys.append([part.problem.data.y for part in parts])
    return np.lexsort([_per_row(parts, key) for key in keys])


def _least_squares_to(problem: Problem, y: np.ndarray) -> Problem:
    near = problem.as_least_squares(np.arange(problem.curve_count))
    return near.on(near.data._replace(y=y))


def _on_made_up_rows(smaller: Result, larger: Result) -> list[_Target]:
    """Inputs that are drawn over the ranges that were fitted. Raises `InputError` unless both models can take them."""
    (small, small_subject), (large, large_subject) = smaller, larger
    small_inputs, inputs = (list(fit.metadata.description.inputs.values()) for fit in (small, large))
    small_inputs = inputs if len(small_inputs) == len(inputs) == 1 else small_inputs
    ranges, count = data_summary(large, large_subject).ranges, len(large.n)
    is_flattened = small.metadata.description.shape or large.metadata.description.shape
    if is_flattened or np.isnan(ranges).any() or not set(small_inputs) <= set(inputs) or len(small.n) not in (1, count):
        raise InputError("A loaded fit holds no rows, and none can be made up that suit both. Fit them again.")

    shares = np.random.default_rng(0).random((len(inputs), MADE_UP_ROWS))
    shares[0].sort()  # as a solver wants its times
    columns = tuple(ranges[:, at, :1] + np.ptp(ranges[:, at], axis=1)[:, None] * own for at, own in enumerate(shares))
    small_columns, source = [columns[inputs.index(name)] for name in small_inputs], np.arange(count) % len(small.n)
    place = devices.choose(None, MADE_UP_ROWS)
    model = Fitted(small, small_subject).model_for(tuple(column[0] for column in small_columns))
    y = evaluate(model, small.values[source], small_columns, place)
    model = Fitted(large, large_subject).model_for(tuple(column[0] for column in columns))
    problem = Problem(model, Data(columns, y), large.values[0, model.size :], *large.metadata.bounds, place)
    return [_Target(np.arange(count), problem, source)]


def _starts(smaller: Estimate, larger: Estimate, target: _Target) -> np.ndarray:
    """(2, curves, parameters): the larger fit with the smaller one's values where the names agree, and as it is."""
    own, theirs = larger.metadata.parameters, smaller.metadata.parameters.labels
    fitted = larger.values[target.numbers, : own.size]
    borrowed = fitted.copy()
    for place, label in enumerate(own.labels[: own.size]):
        if label in theirs:
            borrowed[:, place] = smaller.values[target.source, theirs.index(label)]
    return target.problem.filled(np.stack([borrowed, fitted]), 1.0)


def _variance(data: Data) -> np.ndarray:
    """The square of each curve's spread."""
    weight = 1.0 if data.weight is None else data.weight
    level = np.nanmean(data.y, axis=1, keepdims=True)
    return np.nanmean(((data.y - level) ** 2 + (LEAST_SPREAD * level) ** 2) * weight**2, axis=1)


def _reproduced_apart(smaller: Estimate, larger: Estimate, target: _Target) -> bool:
    """From the fitted values first, and by a search for the curves that those leave."""
    chosen = np.unique(np.linspace(0, len(target.numbers) - 1, SAMPLED_CURVES).astype(int))
    starts = _starts(smaller, larger, target)[:, chosen]
    problem = target.problem.on(target.problem.data.curves(chosen))
    variance, missed = _variance(problem.data), np.arange(len(chosen))
    settings = Settings(np.full((1, 1, problem.model.size), np.nan))

    def still_missed(params: np.ndarray, curves: np.ndarray) -> np.ndarray:
        ends = descend(problem, settings, Lanes(params), curves, patient=True)
        # In a well-conditioned minimum, what is left is a real difference between the models, however small.
        is_final = problem.has_one_minimum | (
            ends.is_regular_minimum() & (ends.condition < CHOLESKY_STEPS_UP_TO) & (not problem.model.sequential)
        )
        allowed = np.where(is_final, EXACTLY, NEARLY) ** 2 * variance[curves] + ends.rounding
        return np.setdiff1d(curves, curves[ends.mse <= allowed])

    for start in starts:
        if not len(missed := still_missed(start[missed], missed)):
            return True
    if problem.has_one_minimum:
        return False
    candidates = search(problem, settings, missed, None)
    return not len(still_missed(candidates.params, missed[candidates.fit_index]))


def _reproduced_jointly(smaller: Estimate, larger: Estimate, targets: list[_Target]) -> bool:
    assert larger.metadata.joint is not None
    shared = larger.metadata.parameters.flags(larger.metadata.joint.shared)
    starts = np.concatenate([_starts(smaller, larger, target) for target in targets], axis=1)
    problems = tuple(target.problem for target in targets)
    ends, _ = descend_jointly(JointProblem(problems, shared), starts)
    allowed = NEARLY**2 * sum(_variance(own.data) @ np.sum(~np.isnan(own.data.y), axis=1) for own in problems)
    return bool(np.min(ends.mse * ends.n) <= allowed)
