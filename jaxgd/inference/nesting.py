"""Whether one fitted model is a special case of another, as an F test or a likelihood-ratio test requires.

Formulas do not show it: k = 0 or k → ∞ may turn one into the other, under any names. So the larger model is fitted to
the smaller one's own curve, free of noise (see `noise_free`). The smaller is nested in it if that leaves next to
nothing. Bounds, fixed values and shared parameters all count, since they are part of the larger fit's problem.
"""

import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.fitted import Fitted
from jaxgd.inference.noise_free import NoiseFreeTarget, noise_free_targets
from jaxgd.inference.tolerances import LEAST_SPREAD, NESTED_EXACTLY, NESTED_NEARLY, NESTING_CURVES
from jaxgd.problem import Problem, Settings, no_guess
from jaxgd.runtime.program import Lanes
from jaxgd.search.driver import find_minima
from jaxgd.solve.descent import descend
from jaxgd.solve.joint import JointProblem, descend_jointly
from jaxgd.solve.solution import Solution
from jaxgd.solve.tolerances import CHOLESKY_STEPS_UP_TO


def is_nested(smaller: Fitted, larger: Fitted) -> bool:
    """Return whether the `larger` model can reproduce the fitted curves of the `smaller`.

    Raises:
        InputError: if that cannot be told, as for a loaded fit of a function that was not passed again.
    """
    targets = noise_free_targets(smaller, larger)
    if joint := larger.estimate.metadata.joint:
        return _is_reproduced_jointly(smaller.estimate, larger.estimate, targets, joint.shared)
    return all(_is_reproduced_apart(smaller.estimate, larger.estimate, target) for target in targets)


def _is_reproduced_apart(smaller: Estimate, larger: Estimate, target: NoiseFreeTarget) -> bool:
    """Return whether a sample of the curves is reproduced: from the fitted values, or failing that by a search."""
    sample = np.unique(np.linspace(0, target.problem.curve_count - 1, NESTING_CURVES).astype(int))
    problem = target.problem.on(target.problem.data.curves(sample))
    settings = Settings(init=no_guess(problem.model.size))
    variance = _variance_of_y(problem.data)

    def missed_from(starts: np.ndarray, curves: np.ndarray) -> np.ndarray:
        """Return those of the lanes' `curves` that no descent from these `starts` reproduces."""
        ends = descend(problem, settings, Lanes(starts), curves, patient=True)
        allowed = _allowed_misfit(problem, ends) ** 2 * variance[curves] + ends.rounding
        return np.setdiff1d(curves, curves[ends.mse <= allowed])

    missed = np.arange(len(sample))
    for starts in _starts(smaller, larger, target)[:, sample]:
        missed = missed_from(starts[missed], missed)
        if not len(missed):
            return True
    if problem.has_one_minimum:
        return False
    minima = find_minima(problem, settings, missed)
    return not len(missed_from(minima.params, missed[minima.fit_index]))


def _allowed_misfit(problem: Problem, ends: Solution) -> np.ndarray:
    """Return for each end the RMS residual that still counts as none, as a fraction of the curve's spread.

    In a well-conditioned minimum, what is left is a real difference between the models, however small. Any other end
    may be on its way to a limit, or be as near as a user's solver can come.
    """
    is_well_conditioned = ends.is_regular_minimum() & (ends.condition < CHOLESKY_STEPS_UP_TO)
    is_final = problem.has_one_minimum | (is_well_conditioned & (not problem.model.sequential))
    return np.where(is_final, NESTED_EXACTLY, NESTED_NEARLY)


def _is_reproduced_jointly(
    smaller: Estimate, larger: Estimate, targets: list[NoiseFreeTarget], shared: tuple[str, ...]
) -> bool:
    """Return whether a joint descent from the fitted values reproduces all the curves together."""
    problems = tuple(target.problem for target in targets)
    starts = np.concatenate([_starts(smaller, larger, target) for target in targets], axis=1)
    ends, _ = descend_jointly(JointProblem(problems, larger.metadata.parameters.flags(shared)), starts)
    total_squares = sum(_variance_of_y(part.data) @ np.sum(~np.isnan(part.data.y), axis=1) for part in problems)
    return bool(np.min(ends.mse * ends.n) <= NESTED_NEARLY**2 * total_squares)


def _starts(smaller: Estimate, larger: Estimate, target: NoiseFreeTarget) -> np.ndarray:
    """Return (2, curves, p) starts: the larger fit with the smaller one's values where names agree, and as it is."""
    parameters = larger.metadata.parameters
    smaller_labels = smaller.metadata.parameters.labels
    fitted = larger.values[target.larger_curves, : parameters.size]
    borrowed = fitted.copy()
    for index, label in enumerate(parameters.labels[: parameters.size]):
        if label in smaller_labels:
            borrowed[:, index] = smaller.values[target.smaller_curves, smaller_labels.index(label)]
    return target.problem.filled(np.stack([borrowed, fitted]), 1.0)


def _variance_of_y(data: Data) -> np.ndarray:
    """Return the (curves,) weighted mean square of y about its mean: the square of each curve's spread."""
    weight = 1.0 if data.weight is None else data.weight
    level = np.nanmean(data.y, axis=1, keepdims=True)
    return np.nanmean(((data.y - level) ** 2 + (LEAST_SPREAD * level) ** 2) * weight**2, axis=1)
