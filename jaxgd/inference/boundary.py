"""The covariance of a fit whose mean comes near the edge of its range, as a mean count comes near zero.

The Fisher information gives a row the weight 1/variance, and at that edge the variance is zero. Such a row then pins
the curve, though one count more would move it by a whole count. The remedy is that no such row's variance is taken to
be below the standard error of its own mean. For m empty rows on one level this gives an error of 1/m, and so an upper
limit of 1.96/m, where the likelihood has 1.92/m. Other fits keep Fisher's covariance.

A `factor` is (curves, p, p), and FᵀF is a curve's covariance. The work is done along the rows of F.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxgd.inference.tolerances import BOUNDARY_ROUNDS, LEAST_BOUNDARY_LEVERAGE, MOST_BOUNDARY_DERIVATIVES
from jaxgd.problem import Problem
from jaxgd.records import Record
from jaxgd.runtime.evaluate import directional_derivatives, evaluate
from jaxgd.solve.joint import JointProblem


@dataclasses.dataclass(eq=False)
class _Sensitivities(Record):
    """Arrays of shape (curves, rows), for curves of one length."""

    is_boundary: np.ndarray
    variance: np.ndarray
    slopes: np.ndarray  # (curves, p, rows): the change in each mean along each row of the factor

    @classmethod
    def of(cls, problem: Problem, params: np.ndarray, factor: np.ndarray) -> "_Sensitivities":
        data = problem.data
        slopes = directional_derivatives(
            problem.model, problem.with_fixed(params), data.columns, problem.devices, factor
        )
        return cls(*_variances(problem, params), np.where(np.isnan(data.y)[:, None], 0, slopes))

    def leverage(self) -> np.ndarray:
        """Return each curve's summed leverage of the rows whose error exceeds their variance, or else NaN."""
        errors = np.linalg.norm(self.slopes, axis=1)
        leverage = np.sum(errors**2 / self.variance, axis=1, where=self.is_boundary & (errors > self.variance))
        return np.where(np.isfinite(errors).all(axis=1), leverage, np.nan)


def widened_factor(problem: Problem, params: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Return Fisher's `factor` of curves that were fitted apart, widened for those that the edge pins."""
    is_boundary = problem.likelihood.boundary_rows(problem.data.y)
    if is_boundary is None or problem.distributed:
        return factor
    candidates = np.flatnonzero(is_boundary.any(axis=1) & factor.any(axis=(1, 2)))
    factor = factor.copy()
    at_once = max(1, MOST_BOUNDARY_DERIVATIVES // (problem.data.y.shape[1] * problem.model.size))
    for first in range(0, len(candidates), at_once):
        curves = candidates[first : first + at_once]
        if len(curves := curves[_may_be_pinned(problem.on(problem.data.curves(curves)), params[curves])]):
            rows = _Sensitivities.of(problem.on(problem.data.curves(curves)), params[curves], factor[curves])
            is_pinned = rows.leverage() > LEAST_BOUNDARY_LEVERAGE
            pinned = curves[is_pinned]
            factor[pinned] = _widened([rows[is_pinned]], factor[pinned], shared_count=0)
    return factor


def widened_joint_factor(joint: JointProblem, params: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Return the same for the curves of a joint fit. The first rows of each factor are the shared directions."""
    if joint.first.likelihood.boundary_rows(joint.first.data.y) is None or not factor.any():
        return factor
    if not any(_may_be_pinned(problem, params[numbers]).any() for problem, numbers in joint.parts()):
        return factor
    parts = [_Sensitivities.of(problem, params[numbers], factor[numbers]) for problem, numbers in joint.parts()]
    is_pinned = sum(rows.leverage().sum() for rows in parts) > LEAST_BOUNDARY_LEVERAGE
    return _widened(parts, factor, shared_count=int(joint.shared.sum())) if is_pinned else factor


def _variances(problem: Problem, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return flags for the rows that may lie at the edge, and every row's fitted variance."""
    mean = evaluate(problem.model, problem.with_fixed(params), problem.data.columns, problem.devices)
    is_boundary = np.asarray(problem.likelihood.boundary_rows(problem.data.y))
    return is_boundary, problem.likelihood.variance(np.where(np.isnan(mean), 0, mean))


def _may_be_pinned(problem: Problem, params: np.ndarray) -> np.ndarray:
    """A leverage is at most one, so a row's error can exceed its variance only if that is below one."""
    is_boundary, variance = _variances(problem, params)
    return np.asarray(np.any(is_boundary & (variance < 1), axis=1))


def _widened(parts: Sequence[_Sensitivities], factor: np.ndarray, shared_count: int) -> np.ndarray:
    """Return the factor at variances that agree with the errors. All curves share its first `shared_count` rows."""
    # A direction that the data leave open has a row of zeros in the factor. This keeps the triangle regular there.
    padding = np.eye(factor.shape[1]) * ~np.asarray(factor.any(axis=2))[:, None]
    edges = np.cumsum([len(rows.slopes) for rows in parts])[:-1]
    errors = [np.ones_like(rows.variance) for rows in parts]
    for _ in range(BOUNDARY_ROUNDS):
        triangles = []
        for rows, error, pad in zip(parts, errors, np.split(padding, edges), strict=True):
            variance = np.where(rows.is_boundary, np.maximum(rows.variance, error), rows.variance)
            jacobian = np.concatenate([rows.slopes / np.sqrt(variance)[:, None], pad], axis=2)
            own_first = np.roll(jacobian, -shared_count, axis=1)
            triangles.append(np.linalg.qr(own_first.swapaxes(1, 2), mode="r"))
        correction = _inverse_factors(np.concatenate(triangles), shared_count)
        pairs = zip(np.split(correction, edges), parts, strict=True)
        errors = [np.linalg.norm(of_part @ rows.slopes, axis=1) for of_part, rows in pairs]
    return correction @ factor


def _inverse_factors(triangles: np.ndarray, shared_count: int) -> np.ndarray:
    """Return each curve's R⁻ᵀ, with the shared directions first, from its own QR triangle, in which they come last.

    A curve's triangle is [[Rₒₒ, Rₒₛ], [0, Rₛₛ]], for its own directions o and the shared ones s. The corner Rₛₛ is what
    that curve tells of s once o is eliminated. The QR of all the corners stacked is what they tell together, and it
    takes the place of each.
    """
    if shared_count:
        corner = np.s_[:, -shared_count:, -shared_count:]
        triangles[corner] = np.linalg.qr(triangles[corner].reshape(-1, shared_count), mode="r")
    return np.roll(np.linalg.inv(triangles).swapaxes(1, 2), (shared_count, shared_count), axis=(1, 2))
