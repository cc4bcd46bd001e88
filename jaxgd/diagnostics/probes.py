"""Tries actual points around the ends of descents, where derivatives alone cannot be believed.

The derivatives propose: the SVD of the Jacobian with unit columns gives the weak directions, and the Hessian those that
may curve downward. The MSE at real points decides. A valley to infinity is found by a short profile of one parameter.

Arrays have a row for each end, or *lane*, and then one entry for each of the p parameters. Two index arrays, `lanes`
and `indices`, name one parameter of one lane at a time.
"""

import functools
from typing import NamedTuple

import numpy as np

from jaxgd.diagnostics import tolerances
from jaxgd.numerics import Axes, last_where, principal_axes
from jaxgd.runtime.program import Lanes
from jaxgd.solve.solution import Solution
from jaxgd.solve.surface import Surface
from jaxgd.solve.tolerances import LEAST_GAIN, RANK_TOLERANCE, REGULAR_CURVATURE

# Multiples of the undamped step that are tried.
_STEP_MULTIPLES = np.concatenate([4.0 ** -np.arange(1, 10), [3, 10]])
# Dampings over the whole range. The first stands for none.
_DAMPINGS = np.concatenate([[1e-26], 10.0 ** np.arange(-20, 7, 2)])
# Lengths, both ways, along a direction that may curve downward.
_LENGTHS = np.outer([1, -1], 3.0 ** np.arange(-7, 1)).ravel()
# Changes to one parameter, as multiples of its size, from its twelfth digit up.
_RELATIVE_CHANGES = 4.0 ** np.arange(-20, 12)
# Changes that take it ever nearer zero, from both sides.
_SHRINKINGS = np.outer([1, -1], 4.0 ** -np.arange(16)).ravel() - 1
# A Jacobian's column of less than this length is taken to have none, so that its inverse can still be squared.
_LEAST_SENSITIVITY = 1e-150


class Lowest(NamedTuple):
    """The best point that was tried around each end."""

    mse: np.ndarray
    is_lower: np.ndarray  # than the end, by a gain that counts
    moved: np.ndarray  # (lanes, p): the parameters that the step to it changed most
    is_saddle: np.ndarray  # whether only a step along a downward curve found it


class Valleys(NamedTuple):
    """Valleys that lead to infinity."""

    growing: np.ndarray  # (lanes, p): the parameters that grow along one
    shrinking: np.ndarray  # (lanes, p): those that shrink to make up for them
    is_falling: np.ndarray  # (lanes,): whether the MSE still falls along it


class Probes:
    """The questions that a verdict asks about `ends`, of which lane i lies on the fit ``fits[i]`` of the `surface`."""

    def __init__(self, surface: Surface, ends: Solution, fits: np.ndarray) -> None:
        self.surface = surface
        self.ends = ends
        self._fits = fits
        self._root = np.nan_to_num(ends.curvature_root)
        self._least_change = LEAST_GAIN * ends.mse + 4 * ends.rounding  # of the MSE, that counts
        # How much a change of one in a parameter moves the residuals, and the change that moves them by one.
        direct = ends.direct_sensitivities
        self._sensitivities = np.linalg.norm(self._root, axis=1) if direct is None else np.nan_to_num(direct)
        self._units = 1 / np.where(
            self._sensitivities > _LEAST_SENSITIVITY, self._sensitivities, 1 / _LEAST_SENSITIVITY
        )

    def _mse_after(self, lanes: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return (lanes, trials): the MSE after each of the (lanes, trials, p) `steps`, kept within the bounds."""
        points = np.clip(self.ends.params[lanes, None] + steps, self.surface.low, self.surface.high)
        owners = lanes.repeat(steps.shape[1])
        mse = self.surface.mse_at(points.reshape(-1, self.ends.size), self._fits[owners], self.ends.scale[owners])
        return mse.reshape(steps.shape[:2])

    def _steps_in(self, indices: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """Return (lanes, trials, p) steps that make the (lanes, trials) `changes` to one parameter each."""
        return changes[:, :, None] * (np.arange(self.ends.size) == indices[:, None, None])

    def _wide_changes(self, lanes: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return (lanes, trials) positive changes to these parameters, over many decades."""
        values = self.ends.params[lanes, indices]
        return np.outer(np.where(values == 0, 1, np.abs(values)), _RELATIVE_CHANGES)

    # Which parameters do the data determine?

    @functools.cached_property
    def has_no_effect(self) -> np.ndarray:
        """The parameters that by themselves have no effect here, not even if they were doubled."""
        ends = self.ends
        is_exact = ends.mse <= ends.rounding
        negligible = tolerances.NEGLIGIBLE_EFFECT * ends.mse + 100 * np.where(is_exact, ends.rounding, 0)
        flags = ~self.surface.linear & ((self._sensitivities * ends.params) ** 2 <= negligible[:, None])

        # One that merely sits near zero has a derivative that holds over a step large enough to be felt.
        lanes, indices = np.nonzero(flags)
        least_rise = tolerances.NONLINEAR_EXCESS * ends.rounding
        predicted_rise = np.maximum(tolerances.EFFECT_PROBE_LENGTH**2 * ends.mse / ends.n, least_rise)[lanes]
        steps = self._steps_in(indices, np.outer(self._units[lanes, indices] * np.sqrt(predicted_rise), [1, -1]))
        ratio = np.abs(self._mse_after(lanes, steps).mean(axis=1) - ends.mse[lanes]) / predicted_rise
        flags[lanes, indices] = ~((ratio > tolerances.LEAST_PREDICTED_EFFECT) & (ratio < tolerances.NONLINEAR_EXCESS))
        return flags | (self._sensitivities == 0)

    @functools.cached_property
    def _axes(self) -> Axes:
        """The SVD without the parameters that have no effect, whose rounding would act as a random column."""
        return principal_axes(self._root, self._units * ~self.has_no_effect)

    def determined_part(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the inverse factor with zeros for the directions that the data leave open, and their parameters."""
        ends = self.ends
        is_null = self._axes.singular_values < RANK_TOLERANCE
        if not self.surface.problem.model.is_linear:
            predicted_rise = np.maximum(tolerances.PROBE_LENGTH**2 * ends.mse / ends.n, ends.rounding / 100)[:, None]
            steps = self._axes.inverse_factor(is_null) * np.sqrt(predicted_rise)[:, :, None]
            lanes = np.arange(len(ends))
            rise = np.maximum(self._mse_after(lanes, steps), self._mse_after(lanes, -steps)) - ends.mse[:, None]
            rise_by_slope = np.abs(np.einsum("lij,lj->li", steps, ends.gradient))
            is_null |= rise - rise_by_slope > tolerances.NONLINEAR_EXCESS * predicted_rise
        lacks_rank = np.asarray(is_null.any(axis=1))[:, None, None]
        inverse_factor = np.where(lacks_rank, self._axes.inverse_factor(is_null), ends.inverse_factor)
        return inverse_factor, self._axes.involved(is_null)

    def is_weakly_determined(self) -> np.ndarray:
        """Return the nonlinear parameters that their errors dwarf. A straight valley to infinity shows only in that."""
        ends = self.ends
        errors = np.linalg.norm(ends.inverse_factor, axis=1) * np.sqrt(ends.mse / ends.n)[:, None]
        # With errors in x no parameter is linear: the MSE of a line levels off as the line turns vertical.
        is_linear = self.surface.linear & (not self.surface.problem.data.sigma_x)
        return ~is_linear & (errors > tolerances.WEAK_ERROR_RATIO * np.abs(ends.params))

    def flat_ranges(self, lanes: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return (pairs, 2): how far down and how far up each of these parameters alone can go with the same MSE."""

        def is_flat(changes: np.ndarray) -> np.ndarray:
            rise = self._mse_after(lanes, self._steps_in(indices, changes)) - self.ends.mse[lanes, None]
            return np.abs(rise) <= self._least_change[lanes, None]

        pairs = np.arange(len(lanes))
        limits = []
        for sign in (-1, 1):
            changes = sign * np.pad(self._wide_changes(lanes, indices), ((0, 0), (1, 0)))
            flat = is_flat(changes)
            beyond = np.maximum(flat.argmin(axis=1), 1)
            # Three rounds of fifteen sections leave the edge four digits.
            edge = last_where(is_flat, changes[pairs, beyond - 1], changes[pairs, beyond], sections=15, rounds=3)
            limits.append(np.where(flat.all(axis=1), sign * np.inf, self.ends.params[lanes, indices] + edge))
        return np.clip(limits, self.surface.low[indices], self.surface.high[indices]).T

    # Is there a lower point?

    def lowest_nearby(self, lanes: np.ndarray) -> Lowest:
        """Return the best of many trial steps from these `lanes`. The result has an entry for every lane."""
        lowest = self._lowest(lanes, self._downhill_steps(lanes))
        if self.surface.problem.is_quadratic:
            return lowest
        directions, is_worth_trying = self._doubtful_directions(lanes)
        positions, picks = np.nonzero(is_worth_trying & ~lowest.is_lower[lanes, None])
        aside = self._lowest(lanes[positions], directions[positions, picks][:, None] * _LENGTHS[:, None])
        return Lowest(
            mse=np.where(aside.is_lower, aside.mse, lowest.mse),
            is_lower=lowest.is_lower | aside.is_lower,
            moved=np.where(aside.is_lower[:, None], aside.moved, lowest.moved),
            is_saddle=aside.is_lower,
        )

    def is_lower_across(self, lanes: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return for every lane whether changing one of these parameters alone, by any amount, lowers the MSE."""
        changes = self._wide_changes(lanes, indices)
        shrinkings = np.outer(self.ends.params[lanes, indices], _SHRINKINGS)
        return self._lowest(lanes, self._steps_in(indices, np.hstack([changes, -changes, shrinkings]))).is_lower

    def _downhill_steps(self, lanes: np.ndarray) -> np.ndarray:
        """Return (lanes, trials, p): multiples of the Gauss–Newton step, and Levenberg–Marquardt steps."""
        gradient = self.ends.gradient[lanes]
        is_blocked = self.surface.is_blocked(self.ends.params[lanes], gradient)
        axes = principal_axes(
            self._root[lanes], np.where(is_blocked | self.has_no_effect[lanes], 0, self._units[lanes])
        )
        downhill = np.einsum("lij,lj->li", axes.directions, -gradient * axes.units / 2)
        lengths = downhill[:, None] / (axes.singular_values[:, None] ** 2 + _DAMPINGS[:, None])
        damped = lengths @ axes.directions * axes.units[:, None]
        return np.concatenate([damped[:, :1] * _STEP_MULTIPLES[:, None], damped], axis=1)

    def _doubtful_directions(self, lanes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the three directions that curve down most and the four weakest, and which of them need a trial."""
        ends = self.ends[lanes]
        curvatures, eigenvectors = np.linalg.eigh(ends.whitened_hessian)
        curved = eigenvectors.swapaxes(1, 2) @ ends.inverse_factor * np.sqrt(ends.mse)[:, None, None]
        # The Hessian tells nothing along the weakest. A step there may change a parameter by its own size.
        weak = self._axes.directions[lanes] * self._units[lanes, None]
        sizes = np.where(ends.params == 0, 1, np.abs(ends.params))[:, None]
        weak /= np.max(np.abs(weak) / sizes, axis=2, keepdims=True)
        is_curved = curvatures < REGULAR_CURVATURE
        is_weak = self._axes.singular_values[lanes] < tolerances.UNMEASURED_SINGULAR_VALUE
        return np.hstack([curved[:, :3], weak[:, -4:]]), np.hstack([is_curved[:, :3], is_weak[:, -4:]])

    def _lowest(self, lanes: np.ndarray, steps: np.ndarray) -> Lowest:
        """Return the best of the (lanes, trials, p) `steps` for every lane. One may be among `lanes` many times."""
        trials = self._mse_after(lanes, steps)
        order = np.argsort(-trials.min(axis=1))  # so that a lane's lowest is written last
        mse = self.ends.mse.copy()
        mse[lanes[order]] = trials.min(axis=1)[order]
        best_steps = np.zeros(self.ends.params.shape)
        best_steps[lanes[order]] = steps[order, trials.argmin(axis=1)[order]]
        effects = np.abs(best_steps) * np.where(self._sensitivities > 0, self._sensitivities, 1)
        return Lowest(
            mse=mse,
            is_lower=mse < self.ends.mse - self._least_change,
            moved=effects >= effects.max(axis=1, keepdims=True) / 10,
            is_saddle=np.zeros(len(mse), bool),
        )

    # Does a valley lead to infinity?

    def valleys(self, suspects: np.ndarray) -> Valleys:
        """Return each lane's first valley. Its `suspects` are tried in turn, those with the largest terms first."""
        valleys = Valleys(np.zeros_like(suspects), np.zeros_like(suspects), np.zeros(len(suspects), bool))
        order = np.argsort(np.where(suspects, -self._sensitivities * np.abs(self.ends.params), np.inf), axis=1)
        for indices in order.T:
            is_pending = suspects[np.arange(len(indices)), indices] & ~valleys.growing.any(axis=1)
            self._follow(np.flatnonzero(is_pending), indices[is_pending], valleys)
        return valleys

    def _follow(self, lanes: np.ndarray, indices: np.ndarray, valleys: Valleys) -> None:
        """Note in `valleys` where a parameter fits better further out, or as well there and worse further in."""
        pushed = tolerances.OUTWARD_FACTOR * self.ends.params[lanes, indices]
        can_move = (pushed != 0) & (pushed >= self.surface.low[indices]) & (pushed <= self.surface.high[indices])
        lanes = lanes[can_move]
        indices = indices[can_move]
        if not len(lanes):
            return
        params = self.ends.params[lanes]
        as_good = self.ends.mse[lanes] + self._least_change[lanes]
        outside = self._refitted(lanes, indices, params, tolerances.OUTWARD_FACTOR)
        is_falling = outside.mse < self.ends.mse[lanes] - self._least_change[lanes]

        is_valley = is_falling.copy()
        level = np.flatnonzero((outside.mse <= as_good) & ~is_falling)  # the lanes in which it has been level so far
        points = params.copy()
        for _ in range(tolerances.INWARD_ROUNDS):
            if not len(level):
                break
            inside = self._refitted(lanes[level], indices[level], points[level], tolerances.INWARD_FACTOR)
            points[level] = inside.params
            is_valley[level] = (inside.mse > as_good[level]) & np.isfinite(inside.mse)
            level = level[inside.mse <= as_good[level]]

        before = np.abs(params[is_valley])
        after = np.abs(outside.params[is_valley])
        valleys.growing[lanes[is_valley]] = after > tolerances.FOLLOWING_FACTOR * before
        valleys.shrinking[lanes[is_valley]] = after < before / tolerances.FOLLOWING_FACTOR
        valleys.is_falling[lanes[is_valley]] = is_falling[is_valley]

    def _refitted(self, lanes: np.ndarray, indices: np.ndarray, starts: np.ndarray, factor: float) -> Solution:
        """Return the best fits with one parameter of each held at `factor` times its start."""
        is_held = np.arange(self.ends.size) == indices[:, None]
        refits = Lanes(
            start=np.where(is_held, starts * factor, starts),
            max_steps=tolerances.PROFILE_STEPS,
            tolerance=tolerances.PROFILE_TOLERANCE,
            scale=self.ends.scale[lanes],
        )
        refits = refits.holding(is_held, self.surface.low, self.surface.high)
        return self.surface.take_steps(refits, self._fits[lanes], by_qr=bool(self.ends.by_qr[lanes].any()))
