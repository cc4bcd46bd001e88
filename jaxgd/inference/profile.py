"""Profile intervals, profile traces and joint confidence regions.

All three come from the profile t statistic τ of `profile_t` (Bates and Watts, Nonlinear Regression Analysis and Its
Applications, 1988, section 6.1).

- An interval holds the values of one parameter at which |τ| is below the quantile of its level.
- A trace is τ as a function of one parameter. It is a straight line where the standard error tells the whole story.
- A joint region holds the pairs of values at which τ², with both held, is below a quantile of 2·F or of χ².
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxgd.errors import InputError
from jaxgd.inference import tolerances
from jaxgd.inference.bands import quantile, require_level
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.fitted import Fitted
from jaxgd.inference.model_and_data import JointCurve, ModelAndData
from jaxgd.inference.profile_t import Profile, regression_slopes
from jaxgd.inference.refit import Refit, separate_refits, whole_refit
from jaxgd.inference.walk import Visited
from jaxgd.model.parameters import Parameters

# Intervals


def profile_limits(estimate: Estimate, model_and_data: ModelAndData, level: float) -> np.ndarray:
    """Return (curves, 2, p): the lower and upper limits of the free parameters, with NaN for a curve with no answer."""
    size = estimate.metadata.parameters.size
    goals = quantile(estimate, level)
    limits = np.full((len(estimate), 2, size), np.nan)

    indices = np.arange(size)  # of the parameters that are left to profile curve by curve
    joint_variance = None
    if estimate.metadata.joint and (whole := whole_refit(estimate, model_and_data)) is not None:
        profile = Profile(estimate, whole)
        curves = whole.curve_indices[0]
        limits[curves] = _joint_limits(profile, goals[curves[0]])
        if len(curves) <= tolerances.MOST_CURVES_PROFILED_JOINTLY or whole.shared.all():
            return limits
        indices = np.flatnonzero(~whole.shared)
        joint_variance = profile.variance

    for refit in separate_refits(estimate, model_and_data, _curves_at_a_time(size)):
        profile = Profile(estimate, refit, joint_variance)
        curves = refit.curve_indices[:, 0]
        curve_goals = goals[curves, None] * _widening(estimate, profile)[:, indices]
        walked = profile.walk(indices, curve_goals, tolerances.LIMIT_STRIDE)
        limits[np.ix_(curves, np.arange(2), indices)] = walked.limits
    return limits


def _joint_limits(profile: Profile, goal: float) -> np.ndarray:
    """Return the (curves, 2, p) limits of a joint fit, in which each step refits all the curves.

    Of many curves only the first is walked, and the result is (1, 2, p). Its shared limits are those of them all.
    """
    curve_count = profile.refit.curve_indices.shape[1]
    walked_curves = np.arange(curve_count if curve_count <= tolerances.MOST_CURVES_PROFILED_JOINTLY else 1)
    indices = _indices_in_vector(profile.refit, walked_curves[:, None], np.arange(len(profile.refit.shared)))
    distinct, inverse = np.unique(indices, return_inverse=True)
    (limits,) = profile.walk(distinct, np.array(goal), tolerances.LIMIT_STRIDE).limits
    return limits[:, inverse.reshape(indices.shape)].swapaxes(0, 1)


def _indices_in_vector(refit: Refit, position: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return where the curve at `position` has its parameters `indices` in the vector of the whole fit.

    A shared parameter is always taken from the first curve.
    """
    return np.where(refit.shared[indices], 0, len(refit.shared) * position) + indices


def _widening(estimate: Estimate, profile: Profile) -> np.ndarray:
    """Return (fits, p): each standard error over that with the shared parameters held. It is one if there are none.

    A curve that is profiled by itself has those held, so its goal is raised by this much to allow for their errors.
    """
    refit = profile.refit
    errors = np.hypot.reduce(estimate.factor[refit.curve_indices[:, 0]] / refit.units, axis=1)
    return np.fmax(errors / profile.errors, 1)


def _curves_at_a_time(size: int) -> int:
    """Return how many curves of `size` parameters are profiled together, to keep within a limit on memory."""
    lanes_per_curve = 2 * size
    numbers_per_lane = 3 * (size + 2) ** 2  # the end of a descent has three matrices, and some vectors
    return 1 + tolerances.MOST_PROFILE_NUMBERS // (lanes_per_curve * numbers_per_lane)


# Traces


class Trace(NamedTuple):
    """Points on the profile of one parameter."""

    values: np.ndarray  # rising
    tau: np.ndarray  # negative below the estimate


@np.errstate(all="ignore")
def profile_curves(fit: Fitted, names: Iterable[str] | None = None, level: float = 0.99) -> dict[str, Trace]:
    """Return the trace of each of these free parameters of one curve, or of all, out to the limits at `level`."""
    parameters = fit.estimate.metadata.parameters
    _, traces = _traces(fit, names, quantile(fit.estimate, level)[0])
    return {parameters.labels[index % parameters.size]: trace for index, trace in traces.items()}


def _traces(fit: Fitted, names: Iterable[str] | None, goal: float) -> tuple[Profile, dict[int, Trace]]:
    """Return the profile of the whole fit, and traces out to |τ| = `goal` by each parameter's index in its vector."""
    parameters = fit.estimate.metadata.parameters
    indices = _indices_of(parameters, names)
    if indices is None or not np.isfinite(goal * fit.estimate.mse[0]):
        raise InputError(
            "A profile needs a fit with more rows than parameters, and names from among {names:list}.",
            code="cannot_profile",
            names=parameters.labels[: parameters.size],
        )
    whole = fit.model_and_data.whole or JointCurve(fit.estimate, fit.model_and_data, curve_index=0)
    refit = whole_refit(whole.estimate, whole.model_and_data)
    assert refit is not None
    indices = _indices_in_vector(refit, np.asarray(np.argmax(refit.curve_indices == whole.curve_index)), indices)

    profile = Profile(whole.estimate, refit)
    walked = profile.walk(indices, np.array(goal), tolerances.TRACE_STRIDE)
    limits_by_index = zip(indices.tolist(), walked.limits[0].T, strict=True)
    return profile, {index: _trace(profile, walked.visited, index, limits, goal) for index, limits in limits_by_index}


def _indices_of(parameters: Parameters, names: Iterable[str] | None) -> np.ndarray | None:
    """Return the indices of the free entries that `names` stand for, or None if one of them stands for none.

    A name may be a label such as ``w[0]``, or that of a whole array.
    """
    labels = parameters.labels[: parameters.size]
    names = labels if names is None else [names] if isinstance(names, str) else list(names)
    by_name = [[index for index, label in enumerate(labels) if name in (label, label.split("[")[0])] for name in names]
    return np.array([index for indices in by_name for index in indices], int) if all(by_name) else None


def _trace(profile: Profile, visited: Visited, index: int, limits: np.ndarray, goal: float) -> Trace:
    """Return the `visited` points of one parameter in the user's units, without the far ones on an open side."""
    points = visited[visited.index == index]
    estimate = profile.refit.params[0, index]
    error = profile.errors[0, index]
    wald_half_width = goal * (error if error > 0 else abs(estimate))
    is_near = np.abs(points.value - estimate) <= tolerances.OPEN_TRACE_WIDTHS * wald_half_width
    low, high = limits
    has_limit = np.isfinite(np.where(points.value > estimate, high, low))
    points = points[is_near | has_limit]
    values, order = np.unique(points.value, return_index=True)
    return Trace(values=values * profile.refit.units[index], tau=points.tau[order])


# Joint regions


class Region(NamedTuple):
    """τ² on a grid of two parameters. The region at each level is where it lies below that level's threshold."""

    a: np.ndarray  # (side,): the values of the first parameter
    b: np.ndarray  # (side,): those of the second
    statistic: np.ndarray  # (side, side): τ², with a row for each value of b
    thresholds: np.ndarray  # (levels,)


@np.errstate(all="ignore")
def joint_region(fit: Fitted, a: str, b: str, side: int = 41, levels: Iterable[float] = (0.68, 0.95)) -> Region:
    """Return τ² on a grid of `side` by `side` values of the parameters `a` and `b`, which holds their joint regions."""
    thresholds = _region_thresholds(fit.estimate, list(levels))
    profile, traces = _traces(fit, [a, b], tolerances.REGION_MARGIN * np.sqrt(thresholds.max()))
    if len(traces) != 2:
        raise InputError(
            'A joint region needs two different numbers, such as "a" and "w[0]", not "{first}" and "{second}".',
            code="region_needs_two_parameters",
            first=a,
            second=b,
        )
    a_values, b_values = (np.linspace(trace.values[0], trace.values[-1], side) for trace in traces.values())
    grid = np.stack(np.meshgrid(a_values, b_values), axis=-1).reshape(-1, 2)
    statistic = _tau_squared_at(profile, list(traces), grid).reshape(side, side)
    return Region(a=a_values, b=b_values, statistic=statistic, thresholds=thresholds)


def _region_thresholds(estimate: Estimate, levels: list[float]) -> np.ndarray:
    """Return the quantiles of 2·F(2, dof), or of χ²(2) if the size of the noise is known. Both have closed forms."""
    for level in levels:
        require_level(level)
    chi2 = -2 * np.log1p(-np.array(levels))
    dof = estimate.dof[0]
    return chi2 if estimate.metadata.absolute else dof * np.expm1(chi2 / dof)


def _tau_squared_at(profile: Profile, indices: list[int], points: np.ndarray) -> np.ndarray:
    """Return τ² of one fit, with the parameters at `indices` held at each of the `points`, in the user's units.

    Each point is refitted twice: from where the covariance expects the other parameters, and from their estimates in
    case that is far off.
    """
    (estimate,) = profile.refit.params
    points = points / profile.refit.units[indices]
    is_held = np.isin(np.arange(len(estimate)), indices)

    def refitted_from(starts: np.ndarray) -> np.ndarray:
        starts[:, indices] = points
        return profile.measure(starts, is_held, np.zeros(len(points), int)).tau_squared

    predicted = estimate + (points - estimate[indices]) @ regression_slopes(profile.factor[0], indices)
    return np.fmin(refitted_from(predicted), refitted_from(np.tile(estimate, (len(points), 1))))
