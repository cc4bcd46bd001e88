"""Tries actual points around the ends of descents, where derivatives alone cannot be believed.

Arrays have a row for each end. A pair of index arrays `(ends, places)` names one parameter of one end at a time.
"""

import functools
from typing import NamedTuple

import numpy as np

from jaxgd.core.linalg import flat_below
from jaxgd.problem import Problem
from jaxgd.runtime.lanes import Lanes
from jaxgd.solve.descent import advance, mse_at
from jaxgd.solve.solution import GAIN, REGULAR, Solution

# A direction is undetermined if, over this part of a standard error, the MSE rises WILD times more than its linear
# model says. No condition number tells that: Filip's polynomial is fine at 5e9, and Jennrich–Sampson singular at 8e8.
REACH, WILD = 1e-4, 1e4
# A parameter takes part in a direction if its share of the unit vector is over this.
INVOLVED = 1e-3
# A parameter is slight if doubling it would change the MSE by under this part, going by its derivative.
SLIGHT = 1e-14
# A parameter is loose if its standard error is this many times its size.
LOOSE = 100.0
# The whitener reaches no direction whose singular value is below this.
UNREACHED = 1e-5
# How far out a parameter is pushed to see whether its valley leads to infinity, and how far in, how many times.
OUTWARD, INWARD, INWARD_ROUNDS = 3.0, 0.1, 12
# Another parameter follows it out, or shrinks to make up for it, if it changes by more than this factor.
FOLLOWS = 1.4
PROFILE_STEPS, PROFILE_TOLERANCE = 48, GAIN / 100
# Each round narrows the edge of a flat range down to a fifteenth, which leaves four digits.
EDGE_ROUNDS, EDGE_POINTS = 4, 16

# Trial steps: multiples of the undamped one, dampings over the whole range, and lengths along a direction or an axis.
_FRACTIONS = np.concatenate([4.0 ** -np.arange(1, 10), [3, 10]])
_DAMPINGS = np.concatenate([[1e-26], 10.0 ** np.arange(-20, 7, 2)])
_LENGTHS = np.outer([1, -1], 3.0 ** np.arange(-7, 1)).ravel()
_OFFSETS = 4.0 ** np.arange(-20, 12)
_SHRINKINGS = np.outer([1, -1], 4.0 ** -np.arange(16)).ravel() - 1


class Lowest(NamedTuple):
    """The best point tried around each end."""

    mse: np.ndarray
    is_lower: np.ndarray
    movers: np.ndarray  # the parameters that the step to it changed most
    is_saddle: np.ndarray


class Escapes(NamedTuple):
    """Valleys that lead to infinity, as flags for each parameter of each end."""

    growing: np.ndarray
    shrinking: np.ndarray
    is_lower: np.ndarray  # for each end, whether the MSE is still falling along one


class Probes:
    def __init__(self, problem: Problem, ends: Solution, which: np.ndarray) -> None:
        self.problem, self.ends, self.which, self.root = (
            problem,
            ends,
            which,
            np.nan_to_num(ends.curvature_root),
        )
        self.margin = GAIN * ends.mse + 4 * ends.rounding
        self.norms = np.linalg.norm(self.root, axis=1)
        self.units = 1 / np.where(self.norms > 1e-150, self.norms, 1e150)  # a step that changes the residuals by one

    def mse_at(self, ends: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The MSE after each of the (ends, trials, parameters) `steps`, kept within the bounds."""
        problem, each = self.problem, ends.repeat(steps.shape[1])
        points = np.clip(self.ends.params[ends, None] + steps, problem.low, problem.high).reshape(-1, self.ends.size)
        return mse_at(problem, points, self.which[each], self.ends.scale[each]).reshape(steps.shape[:2])

    def _along(self, places: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return offsets[:, :, None] * (np.arange(self.ends.size) == places[:, None, None])

    @functools.cached_property
    def idle(self) -> np.ndarray:
        """The parameters that by themselves have no effect here, not even if they were doubled."""
        ends = self.ends
        unfelt = SLIGHT * ends.mse + 100 * np.where(ends.mse <= ends.rounding, ends.rounding, 0)
        idle = ~self.problem.model.linear & ((self.norms * ends.params) ** 2 <= unfelt[:, None])
        # One that merely sits near zero has a derivative that holds over a step large enough to be felt.
        rows, places = np.nonzero(idle)
        rise = np.maximum(REACH * ends.mse / ends.count, WILD * ends.rounding)[rows]
        steps = self._along(places, np.outer(self.units[rows, places] * np.sqrt(rise), [1, -1]))
        changes = np.abs(self.mse_at(rows, steps).mean(axis=1) - ends.mse[rows]) / rise
        idle[rows, places] = ~((changes > INVOLVED) & (changes < WILD))
        return idle | (self.norms == 0)

    @functools.cached_property
    def _axes(self) -> tuple[np.ndarray, np.ndarray]:
        """Singular values and directions. A derivative that is only rounding would act as a random column."""
        return np.linalg.svd(self.root * (self.units * ~self.idle)[:, None])[1:]

    def determined_part(self) -> tuple[np.ndarray, np.ndarray]:
        """The whitener with zeros for the directions that the data leave open, and the parameters in those."""
        ends, (strengths, directions) = self.ends, self._axes
        open_ = strengths < 16 * flat_below(np.float64)
        whitener = directions * self.units[:, None] / np.maximum(strengths, 1e-16)[:, :, None]
        if not self.problem.model.is_linear:
            rise = np.maximum(REACH**2 * ends.mse / ends.count, ends.rounding / 100)[:, None]
            steps = whitener * np.sqrt(rise)[:, :, None]
            every = np.arange(len(ends))
            rises = np.maximum(self.mse_at(every, steps), self.mse_at(every, -steps)) - ends.mse[:, None]
            open_ |= rises - np.abs(np.einsum("lij,lj->li", steps, ends.gradient)) > WILD * rise
        involved = np.linalg.norm(directions * open_[:, :, None], axis=1) > INVOLVED
        return np.where(
            open_[..., None].any(axis=1, keepdims=True), whitener * ~open_[:, :, None], ends.inverse_factor
        ), involved

    def loose(self) -> np.ndarray:
        """The nonlinear parameters that their errors dwarf. A straight valley to infinity shows in nothing else."""
        ends = self.ends
        errors = np.linalg.norm(ends.inverse_factor, axis=1) * np.sqrt(ends.mse / ends.count)[:, None]
        # With errors in x no parameter is linear: the MSE of a line levels off as the line turns vertical.
        linear = self.problem.model.linear & (not self.problem.data.sigma_x)
        return ~linear & (errors > LOOSE * np.abs(ends.params))

    def lowest_nearby(self, rows: np.ndarray) -> Lowest:
        """For these ends, the best of many trial steps: undamped, damped, and where the MSE may curve downward."""
        ends, problem = self.ends[rows], self.problem
        held = np.where(ends.gradient > 0, ends.params <= problem.low, ends.params >= problem.high)
        units = np.where(held | self.idle[rows], 0, self.units[rows])
        _, strengths, directions = np.linalg.svd(self.root[rows] * units[:, None])
        pull = np.einsum("lij,lj->li", directions, -ends.gradient * units / 2)
        steps = (pull[:, None] / (strengths[:, None] ** 2 + _DAMPINGS[:, None])) @ directions * units[:, None]
        lowest = self._lowest(rows, np.concatenate([steps[:, :1] * _FRACTIONS[:, None], steps], axis=1))
        if problem.is_quadratic:
            return lowest

        curvatures, axes = np.linalg.eigh(ends.whitened_hessian)
        bent = axes.swapaxes(1, 2) @ ends.inverse_factor * np.sqrt(ends.mse)[:, None, None]
        strengths, unreached = self._axes[0][rows], self._axes[1][rows] * self.units[rows, None]
        sizes = np.where(ends.params == 0, 1, np.abs(ends.params))[:, None]
        unreached /= np.max(np.abs(unreached) / sizes, axis=2, keepdims=True)
        # The three that curve down most, and the four weakest.
        wanted = np.concatenate([curvatures[:, :3] < REGULAR, strengths[:, -4:] < UNREACHED], axis=1)
        some, picks = np.nonzero(wanted & ~lowest.is_lower[rows, None])
        sideways = np.concatenate([bent[:, :3], unreached[:, -4:]], axis=1)[some, picks]
        aside = self._lowest(rows[some], sideways[:, None] * _LENGTHS[:, None])
        saddle = aside.is_lower
        movers = np.where(saddle[:, None], aside.movers, lowest.movers)
        return Lowest(np.where(saddle, aside.mse, lowest.mse), lowest.is_lower | saddle, movers, saddle)

    def _lowest(self, rows: np.ndarray, steps: np.ndarray) -> Lowest:
        """Of (rows, trials, parameters) `steps`. An end may be among `rows` any number of times."""
        values, mse, best = self.mse_at(rows, steps), self.ends.mse.copy(), np.zeros(self.norms.shape)
        order = np.argsort(-values.min(axis=1))  # so that an end's lowest is written last
        mse[rows[order]], best[rows[order]] = values.min(axis=1)[order], steps[order, values.argmin(axis=1)[order]]
        effect = np.abs(best) * np.where(self.norms > 0, self.norms, 1)
        movers = effect >= effect.max(axis=1, keepdims=True) / 10
        return Lowest(mse, mse < self.ends.mse - self.margin, movers, np.zeros(len(mse), bool))

    def _offsets(self, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        values = self.ends.params[rows, places]
        return np.outer(np.where(values == 0, 1, np.abs(values)), _OFFSETS)

    def is_lower_across(self, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        """For each end, whether changing one of these parameters alone, by any amount, lowers the MSE."""
        offsets, shrinkings = self._offsets(rows, places), np.outer(self.ends.params[rows, places], _SHRINKINGS)
        return self._lowest(rows, self._along(places, np.hstack([offsets, -offsets, shrinkings]))).is_lower

    def flat_ranges(self, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        """How far down and up each of these parameters alone can go before the MSE changes."""
        values, found, each = self.ends.params[rows, places], [], np.arange(len(rows))
        for sign in (-1, 1):
            offsets, endless = sign * np.pad(self._offsets(rows, places), ((0, 0), (1, 0))), np.ones(len(rows), bool)
            for narrowed in range(EDGE_ROUNDS):
                rises = self.mse_at(rows, self._along(places, offsets)) - self.ends.mse[rows, None]
                flat = np.abs(rises) <= self.margin[rows, None]
                endless = endless if narrowed else np.asarray(flat.all(axis=1))
                edge = np.where(flat.all(axis=1), flat.shape[1] - 1, np.maximum(flat.argmin(axis=1), 1))
                offsets = np.linspace(offsets[each, edge - 1], offsets[each, edge], EDGE_POINTS, axis=1)
            found.append(np.where(endless, sign * np.inf, values + offsets[:, 0]))
        return np.clip(found, self.problem.low[places], self.problem.high[places]).T

    def escapes(self, suspects: np.ndarray) -> Escapes:
        """Each end's suspects are tried in turn, those with the largest terms first, until one leads to infinity."""
        found = Escapes(np.zeros_like(suspects), np.zeros_like(suspects), np.zeros(len(suspects), bool))
        order = np.argsort(np.where(suspects, -self.norms * np.abs(self.ends.params), np.inf), axis=1)
        for places in order.T:
            open_ = suspects[np.arange(len(places)), places] & ~found.growing.any(axis=1)
            self._follow(np.flatnonzero(open_), places[open_], found)
        return found

    def _follow(self, rows: np.ndarray, places: np.ndarray, found: Escapes) -> None:
        """Note where the fit, with the others refitted, is as good further out in a parameter and worse further in."""
        ends, problem = self.ends, self.problem
        out = OUTWARD * ends.params[rows, places]
        free = (out != 0) & (out >= problem.low[places]) & (out <= problem.high[places])
        rows, places = rows[free], places[free]
        mse, further = self._profile(rows, places, ends.params[rows], OUTWARD)
        level, lower = ends.mse[rows] + self.margin[rows], mse < ends.mse[rows] - self.margin[rows]
        escapes, unclear, points = lower.copy(), np.flatnonzero((mse <= level) & ~lower), ends.params[rows]
        for _ in range(INWARD_ROUNDS):
            if not len(unclear):
                break
            mse, points[unclear] = self._profile(rows[unclear], places[unclear], points[unclear], INWARD)
            escapes[unclear] = (mse > level[unclear]) & np.isfinite(mse)
            unclear = unclear[mse <= level[unclear]]
        rows, sizes = rows[escapes], np.abs(further[escapes])
        found.growing[rows] = sizes > FOLLOWS * np.abs(ends.params[rows])
        found.shrinking[rows], found.is_lower[rows] = sizes < np.abs(ends.params[rows]) / FOLLOWS, lower[escapes]

    def _profile(
        self, rows: np.ndarray, places: np.ndarray, starts: np.ndarray, factor: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best MSE and parameters with one of them held at `factor` times its start."""
        if not len(rows):
            return np.zeros(0), starts
        problem, held = self.problem, np.arange(self.ends.size) == places[:, None]
        starts = np.clip(np.where(held, starts * factor, starts), problem.low, problem.high)
        low, high = (np.where(held, starts, side) for side in (problem.low, problem.high))
        lanes = Lanes(starts, low, high, PROFILE_STEPS, PROFILE_TOLERANCE, scale=self.ends.scale[rows])
        found = advance(problem, None, lanes, self.which[rows], by_qr=bool(self.ends.by_qr[rows].any()))
        return found.mse, found.params
