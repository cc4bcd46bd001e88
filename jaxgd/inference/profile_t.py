"""The profile t statistic: how the best fit worsens when parameters are held away from their estimates.

    τ² = (S(θ) − Ŝ) / σ²

Ŝ is the least sum of squares, S(θ) is the least with one parameter held at θ, and σ² is the variance of the noise. τ
takes the sign of θ − θ̂. For a linear model it is (θ − θ̂) over the standard error and follows Student's t, and for a
nonlinear model it stays far closer to that distribution than this ratio does. Under another likelihood, S is the
deviance. See Bates and Watts, Nonlinear Regression Analysis and Its Applications, 1988, section 6.1.

Vectors have the length P, and are in the units of a `Refit`. A *factor* F of a covariance has FᵀF equal to it.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from jaxgd.errors import warn
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.refit import FittedCurves, Refit
from jaxgd.inference.tolerances import CLEAR_CHI2_DIFFERENCE, MOST_CURVES_PROFILED_JOINTLY, PROFILE_REFIT_ACCURACY
from jaxgd.inference.walk import ProfilePoints, Sides, Walked, walk
from jaxgd.messages import Message
from jaxgd.numerics import TINY
from jaxgd.records import Record
from jaxgd.runtime.evaluate import weighted_residuals
from jaxgd.runtime.program import Lanes
from jaxgd.solve.descent import take_steps
from jaxgd.solve.scale import pooled_residuals
from jaxgd.solve.solution import Solution


class Profile:
    """τ of the fits in one `Refit`.

    Attributes:
        least_rss: (fits,): Ŝ.
        variance: (fits,): σ².
        factor: (fits, any, P), of the covariance.
        errors: (fits, P): the standard errors.
    """

    def __init__(self, estimate: Estimate, refit: Refit, joint_variance: np.ndarray | None = None) -> None:
        """With the `joint_variance` of a joint fit, each fit is one of its curves, and what they share stays held."""
        self.refit = refit
        self._labels = estimate.metadata.parameters.labels
        sums = _sums_at_estimates(refit)
        self.least_rss = sums.rss

        factors = estimate.factor[refit.curve_indices] / refit.problem.units  # (fits, curves, p, p)
        if joint_variance is None:
            self.variance = _variance_for_tau(refit, sums)
            self.factor = _joint_factor(factors[0], refit.shared)[None] if factors.shape[1] > 1 else factors[:, 0]
            self._is_always_held: np.ndarray | bool = False
        else:
            self.variance = np.broadcast_to(joint_variance, refit.fit_count)
            self.factor = _conditional_factor(factors[:, 0], refit.shared)
            self._is_always_held = refit.shared
        self.errors = np.hypot.reduce(self.factor, axis=1)

        # Where rounding hides the noise, as in an exact fit, τ cannot be measured. It is then as good as straight.
        self._is_measurable = sums.rounding < CLEAR_CHI2_DIFFERENCE * self.variance
        # The lowest τ² so far, if it is clearly negative, and where it was: the estimate was not the best minimum.
        self._lowest_tau_squared = np.zeros(refit.fit_count)
        self._lowest_params = refit.params.copy()

    def measure(self, starts: np.ndarray, is_held: np.ndarray, fits: np.ndarray) -> ProfilePoints:
        """Return τ² after refits from (lanes, P) `starts`, in which lane i works on ``fits[i]``."""
        ends = self.refit.descend(starts, is_held | self._is_always_held, fits, PROFILE_REFIT_ACCURACY)
        variance = self.variance[fits]
        tau_squared = (ends.mse * ends.n - self.least_rss[fits]) / variance
        for lane in np.flatnonzero(tau_squared < -CLEAR_CHI2_DIFFERENCE).tolist():
            if tau_squared[lane] < self._lowest_tau_squared[fits[lane]]:
                self._lowest_tau_squared[fits[lane]] = tau_squared[lane]
                self._lowest_params[fits[lane]] = ends.params[lane]
        gradient = ends.gradient * ends.n[:, None] / variance[:, None]
        return ProfilePoints(params=ends.params, tau_squared=np.maximum(tau_squared, 0), gradient=gradient)

    def walk(self, indices: np.ndarray, goals: np.ndarray, stride: float) -> Walked:
        """Return where |τ| reaches its goal on both sides of the parameters at these `indices`, for every fit.

        The limits have the shape (fits, 2, indices) and are in the user's units. `goals` broadcasts to (fits, indices),
        and `stride` is the fraction of a goal that one step may gain. It warns if it comes upon a better minimum.
        """
        refit = self.refit
        shape = refit.fit_count, 2, len(indices)
        fits, is_upper, columns = np.indices(shape).reshape(3, -1)  # a lane for each entry of the limits
        index = indices[columns]
        goal = np.broadcast_to(goals, (refit.fit_count, len(indices)))[fits, columns]
        unit_columns = (self.factor / self.errors[:, None])[..., indices]
        sides = Sides(
            params=refit.params[fits],
            held_index=index,
            sign=np.where(is_upper, 1.0, -1.0),
            covariance=(unit_columns.swapaxes(1, 2) @ self.factor)[fits, columns],
            goal=goal,
            bound=np.where(is_upper, refit.high[index], refit.low[index]),
            is_walked=self._is_measurable[fits] & (goal > 0),
        )

        def measure_lanes(starts: np.ndarray, is_held: np.ndarray, lanes: np.ndarray) -> ProfilePoints:
            return self.measure(starts, is_held, fits[lanes])

        walked = walk(sides, measure_lanes, refit.for_each_curve(refit.problem.model.linear), stride)
        limits = refit.problem.likelihood.clip_limits(walked.limits, self.errors[fits, index])
        if (better := self._better_minimum()) is not None:
            warn(_better_minimum_warning(better))
        return walked._replace(limits=(limits * refit.units[index]).reshape(shape))

    def _better_minimum(self) -> "_BetterMinimum | None":
        """Return the minimum below the lowest point of the first fit that has one under its estimate, if any has."""
        refit = self.refit
        fits = np.flatnonzero(self._lowest_tau_squared)
        if not len(fits):
            return None
        first = fits[:1]
        end = refit.descend(self._lowest_params[first], self._is_always_held, first, PROFILE_REFIT_ACCURACY)
        params_of_first_curve = (end.params[0] * refit.units)[: len(refit.shared)]
        return _BetterMinimum(
            curves=refit.curve_indices[fits].ravel().tolist() if refit.curve_indices.any() else [],
            params=dict(zip(self._labels, params_of_first_curve.tolist(), strict=False)),
            mse_ratio=(end.mse * end.n / self.least_rss[first]).item(),
        )


class _BetterMinimum(NamedTuple):
    curves: list[int]  # all those that have one. It is empty for a lone fit
    params: dict[str, float]  # of the first of them
    mse_ratio: float  # to the MSE of its estimate


def _better_minimum_warning(better: _BetterMinimum) -> Message:
    return Message(
        "Profiling found a better minimum{of_curves} at {values:list}, with {mse_ratio:.4g} times the MSE. The "
        "intervals belong to the poorer one. Fit again with those values as {option.init}.",
        code="profile_found_better_minimum",
        of_curves=Message(" for curves {curves:list}, the first", curves=better.curves) if better.curves else "",
        values=[f"{name} = {value:.7g}" for name, value in better.params.items()],
        **better._asdict(),
    )


# Ŝ and σ²


@dataclasses.dataclass(eq=False)
class _Sums(Record):
    """Sums over the rows at the estimates, with an entry for each fit."""

    rss: np.ndarray
    rounding: np.ndarray  # of `rss`
    dispersion: np.ndarray  # what stands for `rss` in the variance of the noise
    curvature_ratio: np.ndarray  # the likelihood's


def _sums_at_estimates(refit: Refit) -> _Sums:
    """Return the sums of each fit. They are measured anew, so that they round as those of the refits do."""
    parts = list(refit.by_problem())
    ends = Solution.concatenate([_measured(curves) for curves in parts])
    likelihood = refit.problem.likelihood
    if refit.curve_indices.shape[1] == 1:
        residuals = functools.partial(weighted_residuals, refit.problem, ends.params, np.arange(len(ends)))
        ratio = likelihood.curvature_ratio(residuals, refit.scale)
        return _Sums(ends.mse * ends.n, ends.rounding * ends.n, ends.dispersion * ends.n, ratio)

    # It is one joint fit, whose curves have one noise.
    residuals = functools.partial(pooled_residuals, refit.problems, [curves.params for curves in parts])
    dispersion = likelihood.pooled_dispersion(ends.dispersion, ends.n, residuals, refit.scale[0])
    return _Sums(
        rss=np.sum(ends.mse * ends.n, keepdims=True),
        rounding=np.sum(ends.rounding * ends.n, keepdims=True),
        dispersion=dispersion * ends.n.sum(keepdims=True),
        curvature_ratio=likelihood.curvature_ratio(residuals, refit.scale),
    )


def _measured(curves: FittedCurves) -> Solution:
    lanes = Lanes(curves.params, max_steps=0, scale=curves.scale)
    return take_steps(curves.problem, lanes, np.arange(curves.problem.curve_count))


def _variance_for_tau(refit: Refit, sums: _Sums) -> np.ndarray:
    """Return σ² for each fit.

    The covariance goes with the Gauss–Newton curvature, and the profile follows the true one. Where a loss makes those
    differ, as a robust one does, σ² takes their ratio, so that τ still rises by one for each standard error.
    """
    return refit.problem.noise_variance(sums.dispersion, refit.dof) * sums.curvature_ratio


# The covariance that predicts each refit


def regression_slopes(factor: np.ndarray, held: np.ndarray | list[int]) -> np.ndarray:
    """Return (..., held, P): how the best value of each parameter follows the `held` ones, to first order.

    `factor` is (..., any, P), and `held` has indices or flags along its last axis.
    """
    errors = np.hypot.reduce(factor[..., held], axis=-2, keepdims=True) + TINY
    return np.linalg.pinv(factor[..., held] / errors) @ factor / errors.swapaxes(-1, -2)


def _conditional_factor(factors: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """Return (curves, p, p) factors of what is left of each curve's covariance once the `shared` values are known."""
    return factors - factors[..., shared] @ regression_slopes(factors, shared)


def _joint_factor(factors: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """Return the (any, P) factor of a joint fit, from the (curves, p, p) `factors` of its curves.

    The first p rows move the shared parameters, and every curve's others with them. Below is a block for each curve,
    since the curves are independent once the shared parameters are known. Of many curves only the first is profiled
    within the whole, so only its block is kept.
    """
    curve_count = len(factors)
    together = factors[0][:, shared] @ np.hstack(list(regression_slopes(factors, shared)))
    block_count = curve_count if curve_count <= MOST_CURVES_PROFILED_JOINTLY else 1
    blocks = np.einsum("bc,cij->bicj", np.eye(block_count, curve_count), _conditional_factor(factors, shared))
    return np.vstack([together, blocks.reshape(-1, together.shape[1])])
