"""Makes an `Estimate` from the policy's `Solution`: the covariance, the noise and the statistics of each curve.

The covariance is the usual asymptotic one of least squares, σ²·(JᵀJ)⁻¹ over the directions that the data determine,
with σ² from the likelihood (Seber and Wild, Nonlinear Regression, 1989, chapter 2).
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from jaxgd.core.path import Path
from jaxgd.core.status import Status
from jaxgd.diagnostics.doubts import Doubt, Kind
from jaxgd.inference.boundary import widened_factor, widened_joint_factor
from jaxgd.inference.estimate import Estimate, Joint, Metadata
from jaxgd.messages import Message
from jaxgd.model.ties import completed
from jaxgd.problem import Problem
from jaxgd.records import Record
from jaxgd.runtime.evaluate import weighted_residuals
from jaxgd.solve.joint import JointProblem
from jaxgd.solve.scale import pooled_residuals
from jaxgd.solve.solution import How, PoorerMinimum, SearchSummary, Solution
from jaxgd.solve.units import Units


@dataclasses.dataclass(eq=False)
class _Uncertainty(Record):
    """The fields of an `Estimate` that a joint fit works out from all its curves together."""

    factor: np.ndarray
    undetermined: np.ndarray
    dof: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(cls, solution: Solution, dof: np.ndarray, variance: np.ndarray) -> "_Uncertainty":
        """Where the size of the noise is unknown, so is every error."""
        noise = np.sqrt(variance)
        factor = solution.inverse_factor * (noise / np.sqrt(solution.n))[:, None, None]
        if np.isfinite(noise).all():
            return cls(factor, solution.undetermined, dof, noise)
        is_unknown = ~np.isfinite(noise)
        factor[is_unknown] = 0
        return cls(factor, solution.undetermined | is_unknown[:, None], dof, np.where(is_unknown, np.inf, noise))


def estimate_of(metadata: Metadata, problem: Problem, solution: Solution, source_rows: np.ndarray | None) -> Estimate:
    """Return the estimate of curves that were fitted apart.

    `source_rows` gives each row's position in the data as the user gave it, or is None if that is its own position.
    """
    dof = solution.n - solution.size
    if solution.doubts:
        rank = _rank(solution.inverse_factor)
        dof = np.where(rank > 0, solution.n - rank, dof)
    uncertainty = _Uncertainty.of(solution, dof, problem.noise_variance(solution.dispersion * solution.n, dof))
    uncertainty.factor = widened_factor(problem, solution.params, uncertainty.factor)
    discounted = {}
    if problem.likelihood.discounts_outliers:
        residuals = weighted_residuals(problem, solution.params, np.arange(len(solution)))
        uncertainty.noise = problem.likelihood.inlier_noise(
            uncertainty.noise, residuals, solution.size, problem.absolute
        )
        discounted = _source_rows_of(problem.likelihood.is_outlier(residuals, solution.scale), source_rows)
    return _assembled(metadata, problem, solution, uncertainty, discounted)


def joint_estimates(
    metadata: Metadata,
    joint: JointProblem,
    end: Solution,
    shared_names: tuple[str, ...],
    source_rows: Sequence[np.ndarray | None],
) -> Iterator[Estimate]:
    """Yield the estimate of each problem of a joint fit. Its noise and degrees of freedom are those of the whole."""
    likelihood = joint.first.likelihood
    members = _members_as_fits(end)
    uncertainty = _joint_uncertainty(joint, end, members)
    metadata = metadata._replace(joint=_joint_totals(joint, end, shared_names))
    for (problem, numbers), rows in zip(joint.parts(), source_rows, strict=True):
        solution = members[numbers]
        discounted = {}
        if likelihood.discounts_outliers:
            residuals = weighted_residuals(problem, solution.params, np.arange(len(solution)))
            discounted = _source_rows_of(likelihood.is_outlier(residuals, solution.scale), rows)
        yield _assembled(metadata, problem, solution, uncertainty[numbers], discounted)


def _rank(inverse_factor: np.ndarray) -> np.ndarray:
    """Return the number of directions that the data determine. The verdict has set the others to zero."""
    return np.count_nonzero(inverse_factor.any(axis=2), axis=1)


def _members_as_fits(end: Solution) -> Solution:
    """Return the curves of a joint fit, each with the steps, the search and the poorer minima of the whole."""
    members = end.members[0]
    to_each = np.zeros(len(members), int)
    poorer = [
        each._replace(params=np.broadcast_to(each.params, members.params.shape)) for each in end.minima.get(0, ())
    ]
    minima = {
        curve: [each._replace(params=each.params[curve]) for each in poorer] for curve in range(len(members)) if poorer
    }
    return members.changed(steps=end.steps[to_each], search=end.search[to_each], minima=minima)


def _joint_uncertainty(joint: JointProblem, end: Solution, members: Solution) -> _Uncertainty:
    problem = joint.first
    rank = int(_rank(end.inverse_factor)[0] + _rank(members.inverse_factor[:, end.size :]).sum())
    dof = end.n.repeat(len(members)) - (rank or joint.fitted)
    variance = problem.noise_variance((end.dispersion * end.n).repeat(len(members)), dof)
    uncertainty = _Uncertainty.of(members, dof, variance)
    uncertainty.factor = widened_joint_factor(joint, members.params, uncertainty.factor)
    if problem.likelihood.discounts_outliers:
        residuals = pooled_residuals(joint.problems, joint.split(members.params))
        uncertainty.noise = problem.likelihood.inlier_noise(uncertainty.noise, residuals, rank, problem.absolute)
    return uncertainty


def _joint_totals(joint: JointProblem, end: Solution, shared_names: tuple[str, ...]) -> Joint:
    members = end.members[0]
    n = int(end.n[0])
    pooled_mse = end.mse[0] if end.status[0] == Status.DIVERGED else members.mse @ (members.n / n)
    # Noise of unknown size has one variance for all the curves.
    mse = members.mse if joint.first.absolute else np.full(len(members), pooled_mse)
    deviance = sum(_deviance(problem, mse[numbers], members.n[numbers]).sum() for problem, numbers in joint.parts())
    return Joint(shared=shared_names, n=n, rss=float(pooled_mse * n), deviance=float(deviance))


def _deviance(problem: Problem, mse: np.ndarray, n: np.ndarray) -> np.ndarray:
    return -2 * problem.likelihood.log_prob(problem.data, mse, n, problem.absolute)


def _assembled(
    metadata: Metadata,
    problem: Problem,
    solution: Solution,
    uncertainty: _Uncertainty,
    discounted: dict[int, np.ndarray],
) -> Estimate:
    def with_all_values(minimum: PoorerMinimum) -> PoorerMinimum:
        return minimum._replace(params=completed(metadata.parameters, minimum.params[None], problem.fixed)[0])

    return Estimate(
        metadata=metadata,
        values=completed(metadata.parameters, solution.params, problem.fixed),
        gradient=solution.gradient,
        factor=uncertainty.factor,
        undetermined=uncertainty.undetermined,
        n=solution.n.astype(int),
        dof=uncertainty.dof.astype(int),
        mse=solution.mse,
        rmse=np.sqrt(solution.raw_rss / solution.n),
        r2=np.where(solution.tss > 0, 1 - solution.raw_rss / solution.tss, np.nan),
        tss=solution.tss,
        deviance=_deviance(problem, solution.mse, solution.n),
        noise=uncertainty.noise,
        typical_weight=_typical_weights(problem),
        loss_scale=solution.scale if problem.likelihood.has_scale else solution.scale * math.nan,
        steps=solution.steps,
        status=solution.status,
        search=solution.search,
        doubts=solution.doubts,
        minima={curve: list(map(with_all_values, minima)) for curve, minima in solution.minima.items()},
        discounted=discounted,
        twins=solution.twins,
        path=solution.path,
    )


def _source_rows_of(flags: np.ndarray, source_rows: np.ndarray | None) -> dict[int, np.ndarray]:
    """Return the flagged rows of each curve that has any, as they are counted in the data as given."""
    curves = np.flatnonzero(flags.any(axis=1)).tolist()
    if source_rows is None:
        return {curve: np.flatnonzero(flags[curve]) for curve in curves}
    return {curve: source_rows[curve, flags[curve]] for curve in curves}


def _typical_weights(problem: Problem) -> np.ndarray:
    """Return for each curve the weight of a row of average variance."""
    if problem.data.weight is None:
        return np.ones(problem.curve_count)
    data = problem.data.uncorrelated()
    largest = data.weight.max(axis=1, keepdims=True, initial=0)  # as a unit, so that no square overflows
    variances = np.broadcast_to((data.weight / largest) ** -2, data.y.shape)
    return largest[:, 0] * np.mean(variances, axis=1, where=~np.isnan(data.y)) ** -0.5


def in_users_units(estimate: Estimate, units: Units, fixed: np.ndarray) -> Estimate:
    """Return the estimate of a rescaled problem in the user's own units. A square may overflow or underflow there."""
    parameters = estimate.metadata.parameters
    mse_unit = units.residual * units.residual

    def converted(values: np.ndarray) -> np.ndarray:
        return completed(parameters, values[:, : parameters.size] * units.params, fixed)

    def converted_minimum(minimum: PoorerMinimum) -> PoorerMinimum:
        return minimum._replace(params=converted(minimum.params[None])[0], mse=minimum.mse * mse_unit)

    return estimate.changed(
        values=converted(estimate.values),
        gradient=estimate.gradient * units.residual / units.params * units.residual,
        factor=estimate.factor * units.params,
        mse=estimate.mse * mse_unit,
        rmse=estimate.rmse * units.y,
        tss=estimate.tss * units.y * units.y,
        deviance=estimate.deviance + 2 * estimate.n * math.log(units.y),
        noise=estimate.noise * units.residual,
        typical_weight=estimate.typical_weight * units.residual / units.y,
        loss_scale=estimate.loss_scale * units.residual,
        minima={curve: list(map(converted_minimum, minima)) for curve, minima in estimate.minima.items()},
        twins=None if estimate.twins is None else estimate.twins * units.params,
        path=estimate.path and Path(estimate.path.params * units.params, estimate.path.mse * mse_unit),
    )


def gathered(
    metadata: Metadata,
    fixed: np.ndarray,
    n: np.ndarray,
    faults: dict[int, str],
    parts: Iterable[tuple[np.ndarray, Estimate]],
) -> Estimate:
    """Return one estimate from `parts`, each with the indices of its curves. `faults` says why the others have none."""
    whole = _unfitted(metadata, fixed, n, faults)
    twins = []
    for curves, part in parts:
        whole[curves] = part
        for name in ("doubts", "minima", "discounted"):
            getattr(whole, name).update({int(curves[index]): entry for index, entry in getattr(part, name).items()})
        metadata = part.metadata
        twins.append((curves, part.twins))
    return whole.changed(metadata=metadata, twins=joined_twins(len(n), metadata.parameters.size, twins))


def _unfitted(metadata: Metadata, fixed: np.ndarray, n: np.ndarray, faults: dict[int, str]) -> Estimate:
    """Return the estimate of curves of `n` rows each, none of which has been fitted."""
    count = len(n)
    size = metadata.parameters.size
    statistics = ("mse", "rmse", "r2", "tss", "deviance", "noise", "loss_scale")
    status = np.full(count, Status.UNUSABLE, np.int8)
    no_descents = np.zeros(count, np.int32)

    def unusable(cause: str) -> Message:
        return Message("This curve cannot be fitted: {cause}.", code="unusable_curve", cause=cause)

    return Estimate(
        metadata=metadata,
        values=completed(metadata.parameters, np.full((1, size), np.nan), fixed).repeat(count, axis=0),
        gradient=np.full((count, size), np.nan),
        factor=np.zeros((count, size, size)),
        undetermined=np.ones((count, size), bool),
        n=n.copy(),
        dof=np.zeros(count, int),
        **{name: np.full(count, np.nan) for name in statistics},  # type: ignore[arg-type]
        typical_weight=np.ones(count),
        steps=np.zeros(count, int),
        status=status,
        search=SearchSummary.of_one_descent(How.LOCAL, status).changed(
            starts=no_descents, unconverged=no_descents.copy()
        ),
        doubts={curve: [Doubt(Kind.UNUSABLE, unusable, cause)] for curve, cause in faults.items()},
        minima={},
        discounted={},
    )


def joined_twins(count: int, size: int, parts: Sequence[tuple[np.ndarray, np.ndarray | None]]) -> np.ndarray | None:
    """Return the (count, twins, size) twins of all the curves from those of some, or None if any part lacks them."""
    known = [(curves, twins) for curves, twins in parts if twins is not None]
    if len(known) < len(parts):
        return None
    whole = np.full((count, max((twins.shape[1] for _, twins in known), default=0), size), np.nan)
    for curves, twins in known:
        whole[curves, : twins.shape[1]] = twins
    return whole
