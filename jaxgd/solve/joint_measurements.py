"""What `measurements` finds of one curve, for the end of a joint descent.

The end is measured as a fit in the s shared parameters alone, whose curvature is the summed Schur complement. So the
same quick tests and the same verdict apply to it. The inverse of the whole JᵀJ then follows block by block.
"""

import functools
from typing import Any

import numpy as np

from jaxgd.core.status import Status
from jaxgd.data.arrays import Data
from jaxgd.numerics import INVOLVEMENT_TOLERANCE, TINY, Axes, principal_axes
from jaxgd.solve.flags import flags_of, residual_hash
from jaxgd.solve.joint import JointProblem, JointSurface, Reduced
from jaxgd.solve.measurements import hessian_step
from jaxgd.solve.scale import pooled_residuals
from jaxgd.solve.solution import Solution, root_of_gram
from jaxgd.solve.tolerances import ELIMINATION_ROUNDINGS, RANK_TOLERANCE, SCHUR_RANK_TOLERANCE


def measure_jointly(joint: JointProblem, end: Solution, members: Solution) -> Solution:
    """Return the one lane of `end` with all the measured fields. `members` has a lane for each of its curves."""
    problem = joint.first
    shared = joint.shared
    surface = JointSurface(joint, members.params)
    n = members.n.sum()
    scale = members.scale[0]
    is_at_bound = (members.params <= problem.low) | (members.params >= problem.high)
    # As for one curve, the errors take no notice of the bounds, while the tests for a minimum respect them.
    unbounded = Reduced.of(members, shared)
    reduced = Reduced.of(members, shared, is_held=is_at_bound)
    gradient = reduced.gradient.sum(axis=0) / n
    sensitivities = np.sqrt(reduced.direct_curvature.sum(axis=0, keepdims=True) / n)
    axes, is_null = _axes_of_shared(unbounded, members, sensitivities)
    inverse_factor = axes.inverse_factor(is_null)
    root = np.where(is_null, 0, axes.singular_values)[:, :, None] * axes.directions * sensitivities[:, None]
    is_blocked = surface.is_blocked(end.params[0], gradient)
    axes, is_null = _axes_of_shared(reduced, members, sensitivities * ~is_blocked)
    (within_bounds,) = axes.inverse_factor(is_null)

    hessian = np.eye(end.size)
    rounding = reduced.rounding.sum() / n
    if not problem.is_quadratic and end.status[0] != Status.DIVERGED:
        step = hessian_step(end.mse[0], n, rounding / (np.sqrt(end.mse[0] + rounding) + TINY), np)
        hessian = _whitened_hessian(surface, end.params[0], gradient, within_bounds, step, scale)

    tss, null_rss = _null_sums(joint, members)
    residuals = functools.partial(pooled_residuals, joint.problems, joint.split(members.params))
    results = {name: getattr(end, name)[0] for name in ("params", "mse", "steps", "status")} | {
        "n": n,
        "scale": scale,
        "gradient": gradient,
        "rounding": rounding,
        "predicted_fall": np.sum((within_bounds @ gradient / 2) ** 2),
        "by_qr": True,
        "curvature": root[0],
        "condition": np.sum((inverse_factor * sensitivities) ** 2) if inverse_factor.any(axis=2).all() else np.inf,
        "inverse_factor": inverse_factor[0],
        "hessian": hessian,
        "direct_sensitivities": sensitivities[0],
        "tss": tss,
        "null_rss": null_rss,
        "raw_rss": members.raw_rss.sum(),
        "inlier_rss": members.inlier_rss.sum(),
        "dispersion": problem.likelihood.pooled_dispersion(members.dispersion, members.n, residuals, scale),
        "residual_hash": joint_residual_hash(members.residual_hash),
    }
    flags = flags_of(
        results,
        fitted=joint.fitted,
        constants=1 if shared.all() else joint.curve_count,
        is_on_bound=is_at_bound[0, shared].any(),
        absolute=np.bool_(problem.absolute),
        is_linear=problem.model.is_linear,
        xp=np,
    )
    fields: dict[str, Any] = {name: np.array([value]) for name, value in results.items()}
    return Solution(**fields, flags=np.array([flags], int), members={0: members})


def joint_residual_hash(hashes: np.ndarray) -> float:
    """Return the residual hash of a joint fit, from those of its curves."""
    return residual_hash(hashes, len(hashes), np)


def inverse_factors_of_members(joint: JointProblem, end: Solution) -> tuple[np.ndarray, np.ndarray]:
    """Return each curve's (p, p) inverse factor and its undetermined parameters, for an `end` that has its verdict.

    WᵀW is the curve's block of the inverse of the whole JᵀJ, times the curve's own n. The first s rows of W are the
    directions of the shared parameters, which the own ones follow. The others move the own parameters alone.
    """
    shared = joint.shared
    own = ~shared
    members = end.members[0]
    count = shared.sum()
    gram = members.gram
    sensitivities = np.sqrt(np.einsum("lii->li", gram))
    response = np.nan_to_num(Reduced.of(members, shared).response)
    of_shared = end.inverse_factor * np.sqrt(members.n / end.n)[:, None, None]

    inverse_factors = np.zeros(gram.shape)
    inverse_factors[:, :count, shared] = of_shared
    inverse_factors[:, :count, own] = of_shared @ response.swapaxes(1, 2)

    follows = np.abs(response) * sensitivities[:, own, None] > INVOLVEMENT_TOLERANCE * sensitivities[:, None, shared]
    undetermined = np.zeros(members.params.shape, bool)
    undetermined[:, shared] = end.undetermined
    if own.any():
        axes = principal_axes(members.curvature_root[:, :, own], _units(sensitivities[:, own]))
        is_null = axes.singular_values < RANK_TOLERANCE
        inverse_factors[:, count:, own] = axes.inverse_factor(is_null)
        undetermined[:, own] = axes.involved(is_null) | np.any(follows & end.undetermined[0], axis=2)
    return np.nan_to_num(inverse_factors), undetermined


def _units(sensitivities: np.ndarray) -> np.ndarray:
    return np.where(sensitivities > 0, 1 / sensitivities, 0)


def _axes_of_shared(reduced: Reduced, members: Solution, sensitivities: np.ndarray) -> tuple[Axes, np.ndarray]:
    """Return the SVD of what the curves together tell of the shared parameters, and flags for its null directions.

    A parameter whose entry in the (1, s) `sensitivities` is zero is left out.
    """
    n = members.n.sum()
    if reduced.root is None:
        root = root_of_gram(reduced.curvature.sum(axis=0, keepdims=True) / n, sensitivities)
        tolerance = SCHUR_RANK_TOLERANCE
    else:
        root = reduced.root.reshape(1, -1, sensitivities.size) / np.sqrt(n)
        tolerance = RANK_TOLERANCE
    # Eliminating ill-conditioned own parameters costs digits too. A null direction of theirs is left out altogether.
    conditions = np.where(members.condition < RANK_TOLERANCE**-2, members.condition, 0)
    tolerance = max(tolerance, ELIMINATION_ROUNDINGS * np.finfo(float).eps * np.sqrt(conditions.mean()))
    axes = principal_axes(root, _units(sensitivities))
    return axes, axes.singular_values < tolerance


def _whitened_hessian(
    surface: JointSurface,
    params: np.ndarray,
    gradient: np.ndarray,
    inverse_factor: np.ndarray,
    step: float,
    scale: float,
) -> np.ndarray:
    """Return W·H·Wᵀ/2 by differences of the gradient. A row of zeros in W gets that of the identity."""
    hessian = np.eye(len(params))
    if len(rows := np.flatnonzero(inverse_factor.any(axis=1))):
        moves = step * inverse_factor[rows]
        is_inside = np.all((params + moves >= surface.low) & (params + moves <= surface.high), axis=1, keepdims=True)
        signs = np.where(is_inside, 1, -1)
        moved = surface.reduced_at(params + signs * moves, scale)
        hessian[rows] = signs * (moved.gradient / moved.n[:, None] - gradient) @ inverse_factor.T / (2 * step)
    return hessian


def _null_sums(joint: JointProblem, members: Solution) -> tuple[float, float]:
    """Return `tss` and `null_rss`: about each curve's own level, or about one level if all parameters are shared."""
    tss = members.tss.sum()
    null_rss = members.null_rss.sum()
    if not joint.shared.all():
        return tss, null_rss
    weighted = [problem.likelihood.as_least_squares(problem.data) for problem in joint.problems]
    plain = [data._replace(weight=None) for data in weighted]
    return tss + _between_curves(plain), null_rss + _between_curves(weighted)


def _between_curves(parts: list[Data]) -> float:
    """Return the weighted sum of squares of the curves' own levels about their common one."""
    weights = [np.where(np.isnan(data.y), 0, 1 if data.weight is None else data.weight**2) for data in parts]
    totals = np.concatenate([weight.sum(axis=1) for weight in weights])
    levels = np.concatenate([np.nansum(data.y * w, axis=1) for data, w in zip(parts, weights, strict=True)]) / totals
    return float(totals @ (levels - np.average(levels, weights=totals)) ** 2)
