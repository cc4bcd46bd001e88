"""Profiles: how the best fit worsens as parameters are held away from their estimates.

The statistic τ² is the rise in the sum of squares over the noise's variance. A limit is where τ reaches its quantile.
"""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxgd.errors import InputError, warn
from jaxgd.inference.bands import quantile
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.fitted import Fitted
from jaxgd.inference.model_and_data import ModelAndData
from jaxgd.inference.refit import Refit, joined, refits
from jaxgd.inference.walk import Walk
from jaxgd.messages import listed
from jaxgd.runtime.evaluate import weighted_residuals
from jaxgd.runtime.program import Lanes
from jaxgd.solve.descent import take_steps

# The part of the quantile by which one step may raise τ: short enough to keep to the valley, or to draw it.
STRIDE, FINE_STRIDE = 0.55, 0.08
# A fall in τ² that is more than a descent's tolerance leaves, and the part of a standard error that a refit may leave.
BETTER, WITHIN = 0.01, 1e-4
# Among more curves than this, one curve hardly moves what they share, and refitting all for each would take too long.
FEW_CURVES = 50
NUMBERS = 2**22  # in the results of one round
DRAWN = 10  # the widths of a Wald interval at which a picture cuts off an open side
MARGIN = 1.1  # the τ that the grid of a joint region reaches, over that of its widest level


class Profile:
    """τ² of some fits, at the best values of the parameters that are not held."""

    def __init__(self, estimate: Estimate, refit: Refit, variance: Any = None) -> None:
        """Given the `variance` of a joint fit, these are some of its curves, with what they share held."""
        self.refit, self.labels, sums = refit, estimate.metadata.parameters.labels, []
        for problem, params, scale in refit.by_curve():
            which = np.arange(len(params))
            ends = take_steps(problem, Lanes(params, scale=scale), which)
            residuals = functools.partial(weighted_residuals, problem, params, which)
            ratio = problem.likelihood.curvature_ratio(residuals, scale)
            sums.append(
                np.array([ends.mse, ends.rounding, np.ones(len(ends)), ends.dispersion, ratio * ends.dispersion])
                * ends.n
            )
        self.least, rounding, count, plain, stiffened = np.hstack(sums).reshape(5, *refit.numbers.shape).sum(axis=2)
        own_variance = refit.problems[0].noise_variance(plain, refit.dof) * np.where(plain > 0, stiffened / plain, 1)
        self.variance = own_variance if variance is None else variance + 0 * count
        # Where rounding hides the noise, as in an exact fit, the sum of squares is as good as quadratic.
        self.resolved = rounding < BETTER * self.variance
        self.held = variance is not None and refit.shared
        self.factor = _factor(estimate.factor[refit.numbers] / refit.problems[0].units, refit.shared, variance is None)
        self.errors = np.hypot.reduce(self.factor, axis=1)
        self.lowest, self.best = np.zeros(len(count)), refit.params.copy()

    def at(self, starts: np.ndarray, held: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, ...]:
        """The parameters, τ² and its gradient."""
        params, rss, gradient = self.refit.descend(starts, held | self.held, which, WITHIN)
        rise = (rss - self.least[which]) / self.variance[which]
        for lane in np.flatnonzero(rise < -BETTER).tolist():
            if rise[lane] < self.lowest[which[lane]]:
                self.lowest[which[lane]], self.best[which[lane]] = rise[lane], params[lane]
        return params, np.maximum(rise, 0), gradient / self.variance[which, None]

    def walk(self, places: np.ndarray, goals: np.ndarray, stride: float = STRIDE) -> tuple[np.ndarray, Walk]:
        """Where τ meets its goal, as (fits, 2, places), and the walk there."""
        refit, shape = self.refit, (len(self.least), 2, len(places))
        which, side, at = np.indices(shape).reshape(3, -1)
        place, goal = places[at], np.broadcast_to(goals, shape[::2])[which, at]
        covariance = (self.factor / self.errors[:, None])[..., places].swapaxes(1, 2) @ self.factor
        linear = np.resize(refit.problems[0].model.linear, refit.params.shape[1])
        walk = Walk(refit.params[which], place, 2.0 * side - 1, covariance[which, at], goal, linear)
        limits = walk.limits(
            lambda starts, lanes: self.at(starts, walk.held[lanes], which[lanes]),
            np.flatnonzero(self.resolved[which] & (goal > 0)),
            np.where(side, refit.tiled("high")[place], refit.tiled("low")[place]),
            stride,
        )
        limits = refit.problems[0].likelihood.clip_limits(limits, self.errors[which, place])
        self._warn_if_better()
        return (limits * refit.tiled("units")[place]).reshape(shape), walk

    def _warn_if_better(self) -> None:
        if not len(which := np.flatnonzero(self.lowest)):
            return
        params, rss, _ = self.refit.descend(self.best[which[:1]], self.held, which[:1], WITHIN)
        values = zip(self.labels, (params[0] * self.refit.tiled("units"))[: len(self.refit.shared)], strict=False)
        curves = self.refit.numbers[which].ravel()
        where = f" for curves {listed(curves)}, the first" if self.refit.numbers.any() else ""
        warn(
            f"Profiling found a better minimum{where} at {listed(f'{name} = {value:.7g}' for name, value in values)}, "
            f"with {rss[0] / self.least[which[0]]:.4g} times the MSE. The intervals belong to the poorer one. "
            "Fit again with those values as init."
        )


def _slopes(factor: np.ndarray, places: Any) -> np.ndarray:
    """How all the parameters follow those at `places`, by their covariance."""
    errors = np.hypot.reduce(factor[..., places], axis=-2, keepdims=True) + 1e-300
    return np.linalg.pinv(factor[..., places] / errors) @ factor / errors.swapaxes(-1, -2)


def _factor(blocks: np.ndarray, shared: np.ndarray, whole: bool) -> np.ndarray:
    """Of the covariance of each fit's vector, from those of its curves. Unless `whole`, what they share is known."""
    if not shared.any() or (whole and blocks.shape[1] == 1):
        return blocks[:, 0]
    slopes = _slopes(blocks, shared)
    own = blocks - blocks[..., shared] @ slopes
    if not whole:
        return own[:, 0]
    apart = np.einsum("cd,dij->cidj", np.eye(own.shape[1] if own.shape[1] <= FEW_CURVES else 1, own.shape[1]), own[0])
    together = blocks[0, 0][:, shared] @ np.hstack(slopes[0])
    return np.vstack([together, apart.reshape(-1, together.shape[1])])[None]


def profile_limits(estimate: Estimate, subject: ModelAndData, level: float) -> np.ndarray:
    """(curves, 2, free parameters)."""
    size, goal, variance = estimate.metadata.parameters.size, quantile(estimate, level)[:, None], None
    limits, places = np.full((len(goal), 2, size), np.nan), np.arange(size)
    for refit in joined(estimate, subject) if estimate.metadata.joint else ():
        profile, (curves,) = Profile(estimate, refit), refit.numbers
        entries = np.where(refit.shared, 0, size * np.arange(len(curves))[:, None]) + places
        wanted, back = np.unique(entries if len(curves) <= FEW_CURVES else entries[:1], return_inverse=True)
        limits[curves] = profile.walk(wanted, goal[curves[0]])[0][0][:, back.reshape(-1, size)].swapaxes(0, 1)
        variance, places = profile.variance, places[~refit.shared & (len(curves) > FEW_CURVES)]
    for refit in refits(estimate, subject, 1 + NUMBERS // (6 * size * (size + 2) ** 2)) if len(places) else ():
        profile, curves = Profile(estimate, refit, variance), refit.numbers[:, 0]
        # What the doubt in any shared parameters adds.
        wider = np.hypot.reduce(estimate.factor[curves] / refit.tiled("units"), axis=1) / profile.errors
        found = profile.walk(places, goal[curves] * np.fmax(wider[:, places], 1))[0]
        limits[np.ix_(curves, np.arange(2), places)] = found
    return limits


def _traced(fit: Fitted, names: Iterable[str] | None, goal: np.ndarray) -> tuple[Profile, dict[int, np.ndarray]]:
    """For the place of each name, its values and their signed τ."""
    estimate, subject, curve = fit.model_and_data.whole or (fit.estimate, fit.model_and_data, 0)
    parameters = estimate.metadata.parameters
    free = parameters.labels[: parameters.size]
    names = free if names is None else [names] if isinstance(names, str) else list(names)
    if (
        not set(names) <= {*free, *parameters.names} - parameters.fixed
        or not np.isfinite(goal * fit.estimate.mse).all()
    ):
        raise InputError(f"A profile needs a fit with more rows than parameters, and names from among {listed(free)}.")
    profile = Profile(estimate, refit := next(joined(estimate, subject)))
    places = np.array([at for name in names for at, label in enumerate(free) if name in (label, label.split("[")[0])])
    places += ~refit.shared[places] * len(free) * np.argmax(refit.numbers == curve)
    (origin,), (errors,), units = refit.params, profile.errors, refit.tiled("units")
    ((limits,), walk), curves = profile.walk(places, goal, FINE_STRIDE), {}
    owner, values, tau = map(np.concatenate, zip(*walk.trail, strict=True))
    shown = np.abs(values - origin[owner]) <= DRAWN * goal * np.where(errors > 0, errors, np.abs(origin))[owner]
    for at, ends in zip(places.tolist(), limits.T, strict=True):
        own = (owner == at) & (shown | np.isfinite(ends)[(values > origin[at]).astype(int)])
        curves[at] = np.stack([values[own] * units[at], tau[own]])[:, np.unique(values[own], return_index=True)[1]]
    return profile, curves


@np.errstate(all="ignore")
def profile_curves(fit: Fitted, names: Iterable[str] | None = None, level: float = 0.99) -> dict[str, Any]:
    """For each free parameter, its values in order and τ at each, negative below the estimate."""
    parameters, curves = fit.estimate.metadata.parameters, _traced(fit, names, quantile(fit.estimate, level))[1]
    return {parameters.labels[at % parameters.size]: tuple(curve) for at, curve in curves.items()}


class Region(NamedTuple):
    a: np.ndarray
    b: np.ndarray
    statistic: np.ndarray  # τ², with a row for each value of b
    thresholds: np.ndarray  # of τ², for each level


@np.errstate(all="ignore")
def joint_region(fit: Fitted, a: str, b: str, side: int = 41, levels: Iterable[float] = (0.68, 0.95)) -> Region:
    """τ² on a grid of two parameters that holds their joint regions, by the F distribution or by χ²."""
    tails = np.log1p(-np.array([level for level in levels if quantile(fit.estimate, level).size]))
    thresholds = (
        -2 * tails
        if fit.estimate.metadata.absolute
        else fit.estimate.dof[0] * np.expm1(-2 * tails / fit.estimate.dof[0])
    )
    profile, curves = _traced(fit, [a, b], MARGIN * np.sqrt(thresholds.max(keepdims=True)))
    if len(places := list(curves)) != 2:
        raise InputError(f'A joint region needs two different numbers, such as "a" and "w[0]", not "{a}" and "{b}".')
    axes, (origin,) = [np.linspace(values[0], values[-1], side) for values, _ in curves.values()], profile.refit.params
    grid = np.stack(np.meshgrid(*axes), -1).reshape(-1, 2) / profile.refit.tiled("units")[places]
    held, squares = np.isin(np.arange(len(origin)), places), []
    # From where the covariance expects the others, and from their estimates in case that is far off.
    for slopes in _slopes(profile.factor[0], places), np.zeros((2, len(origin))):
        starts = origin + (grid - origin[places]) @ slopes
        starts[:, places] = grid
        squares.append(profile.at(starts, held, np.zeros(len(grid), int))[1])
    return Region(axes[0], axes[1], np.fmin(*squares).reshape(side, side), thresholds)
