"""Tries actual points around the end of a descent, where derivatives alone cannot be believed."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from jaxgd.core.linalg import flat_below
from jaxgd.solve import programs
from jaxgd.solve.dataset import Dataset
from jaxgd.solve.descent import stage
from jaxgd.solve.misfit import Variant
from jaxgd.solve.packing import GAIN, End, pack_orders

POINTS_PER_CALL = 16
# A direction is undetermined if, over this part of a standard error, the MSE rises WILD times more than its linear
# model says. No condition number tells that: Filip's polynomial is fine at 5e9, and Jennrich–Sampson singular at 8e8.
REACH, WILD = 1e-4, 1e4
# A parameter takes part in a direction if its share of the unit vector is over this.
INVOLVED = 1e-3


class Lowest(NamedTuple):
    mse: float
    is_lower: bool
    movers: list[int]
    is_saddle: bool = False


class Escape(NamedTuple):
    """A valley that leads to infinity."""

    growing: list[int]
    shrinking: list[int]
    is_lower: bool  # whether the MSE is still falling along it


class Probes:
    def __init__(self, data: Dataset, end: End) -> None:
        self.data, self.problem, self.end = data, data.problem, end
        self.margin = GAIN * end.mse + 4 * end.noise
        self.norms = np.linalg.norm(end.root, axis=0)
        self.units = 1 / np.where(self.norms > 1e-150, self.norms, 1e150)  # a step that changes the residuals by one
        # A derivative that is only rounding would act as a random column, so it is left out.
        _, self.strengths, self.directions = np.linalg.svd(end.root * self.units * ~self.unfelt)
        self.flat_range = functools.cache(self._flat_range)

    def mse_at(self, steps: np.ndarray) -> np.ndarray:
        """The MSE after each of `steps`, kept within the bounds. Infinite where the model is not finite."""
        problem = self.problem
        points = np.clip(self.end.params + steps.reshape(-1, steps.shape[-1]), problem.low, problem.high)
        numbers, variant = pack_orders(problem, self.end.params), Variant(False, problem.loss)
        found = np.empty(len(points))
        for start in range(0, len(points), POINTS_PER_CALL):
            part = points.take(np.arange(start, start + POINTS_PER_CALL), axis=0, mode="clip")
            values = np.asarray(self.data.run(programs.values, variant, numbers, part))
            found[start : start + POINTS_PER_CALL] = values[: len(points) - start]
        return np.where(np.isnan(found), np.inf, found).reshape(steps.shape[:-1])

    def determined_part(self) -> tuple[np.ndarray, list[int]]:
        """The whitener without the directions that the data leave open, and the parameters that those involve."""
        end, open_ = self.end, self.strengths < 16 * flat_below(np.float64)
        if not self.problem.model.is_linear:
            rise = max(REACH**2 * end.mse / end.count, end.noise / 100)
            steps = self.directions * self.units * (math.sqrt(rise) / np.maximum(self.strengths, 1e-16))[:, None]
            rises = self.mse_at(np.stack([steps, -steps])) - end.mse
            slope = np.abs(steps @ end.gradient)
            open_ |= rises.max(axis=0) - slope > WILD * rise
        if not open_.any():
            return end.whitener, []
        kept = self.directions[~open_] * self.units / self.strengths[~open_, None]
        return kept, np.flatnonzero(np.linalg.norm(self.directions[open_], axis=0) > INVOLVED).tolist()

    @functools.cached_property
    def unfelt(self) -> np.ndarray:
        """The nonlinear parameters whose derivative says that even doubling them would do nothing."""
        end, linear = self.end, self.problem.model.linear
        effect = (self.norms * end.params) ** 2
        slight = ~linear & (effect <= 1e-14 * end.mse + 100 * (end.noise if end.mse <= end.noise else 0))
        if not slight.any():
            return slight
        # One that merely sits near zero has a derivative that holds over a step large enough to be felt.
        size = math.sqrt(max(1e-4 * end.mse / end.count, 1e4 * end.noise))
        steps = np.diag(self.units * size)[slight]
        changes = np.abs(np.mean(self.mse_at(np.stack([steps, -steps])) - end.mse, axis=0)) / size**2
        slight[slight] = ~((changes > 1e-3) & (changes < WILD)) | (self.norms[slight] == 0)
        return slight

    def is_idle(self, place: int) -> bool:
        """Whether this parameter by itself has no effect here."""
        return bool(self.unfelt[place] or self.norms[place] == 0)

    def lowest_nearby(self) -> Lowest:
        """The best of many trial steps: undamped, damped, and where the MSE may curve downward."""
        end, problem = self.end, self.problem
        held = ((end.params <= problem.low) & (end.gradient > 0)) | ((end.params >= problem.high) & (end.gradient < 0))
        units = np.where(held | self.unfelt, 0, self.units)
        _, strengths, directions = np.linalg.svd(end.root * units)
        pull = directions @ (-end.gradient * units / 2)
        dampings = np.concatenate([[1e-26], 10.0 ** np.arange(-20, 7, 2)])[:, None]
        downhill = (pull / (strengths**2 + dampings)) @ directions * units
        downhill = np.concatenate(
            [downhill[:1] * 4.0 ** -np.arange(1, 10)[:, None], downhill, downhill[:1] * [[3], [10]]]
        )
        lowest = self._lowest(downhill)
        if lowest.is_lower or problem.model.is_linear:
            return lowest

        bend = np.nan_to_num(np.clip(end.bend, -1e6, 1e6))
        curvatures, axes = np.linalg.eigh((bend + bend.T) / 2)
        sideways = [axis @ end.whitener * math.sqrt(end.mse) for axis in axes.T[curvatures < 0.1][:3]]
        for direction in self.directions[self.strengths < 1e-5][-4:] * self.units:  # which the whitener does not reach
            sideways.append(direction / np.max(np.abs(direction) / np.where(end.params, np.abs(end.params), 1)))
        lengths = np.outer([1, -1], 3.0 ** np.arange(-7, 1)).ravel()
        steps = np.array([length * direction for direction in sideways for length in lengths])
        return self._lowest(steps)._replace(is_saddle=True) if sideways else lowest

    def _lowest(self, steps: np.ndarray) -> Lowest:
        values = self.mse_at(steps)
        best = int(np.argmin(values))
        effect = np.abs(steps[best]) * np.where(self.norms > 0, self.norms, 1)
        movers = np.flatnonzero(effect >= effect.max() / 10).tolist()
        return Lowest(float(values[best]), bool(values[best] < self.end.mse - self.margin), movers)

    def _along(self, place: int, offsets: np.ndarray) -> np.ndarray:
        return np.outer(offsets, np.arange(len(self.units)) == place)

    def _offsets(self, place: int) -> np.ndarray:
        return (abs(self.end.params[place]) or 1) * 4.0 ** np.arange(-20, 12)

    def lowest_across(self, places: list[int]) -> Lowest:
        """The best point found by changing one of these parameters alone, by any amount."""
        steps = []
        for place in places[:8]:
            scaled = self.end.params[place] * (np.outer([1, -1], 4.0 ** -np.arange(16)).ravel() - 1)
            steps.append(self._along(place, np.concatenate([self._offsets(place), -self._offsets(place), scaled])))
        return self._lowest(np.concatenate(steps)) if steps else Lowest(self.end.mse, False, [])

    def _flat_range(self, place: int) -> tuple[float, float]:
        """How far this parameter alone can go before the MSE changes."""

        def flat_until(offsets: np.ndarray) -> int:
            flat = np.abs(self.mse_at(self._along(place, offsets)) - self.end.mse) <= self.margin
            return len(offsets) if flat.all() else int(np.argmin(flat))

        def reach(sign: int) -> float:
            offsets = sign * np.concatenate([[0], self._offsets(place)])
            for _ in range(5):
                edge = max(flat_until(offsets), 1)
                if edge == len(offsets):
                    return sign * math.inf
                offsets = np.linspace(offsets[edge - 1], offsets[edge], POINTS_PER_CALL)
            return float(offsets[0])

        value, problem = float(self.end.params[place]), self.problem
        return max(value + reach(-1), problem.low[place]), min(value + reach(1), problem.high[place])

    def escape(self, place: int) -> Escape | None:
        """Whether the fit, with the others refitted, is as good further out in this parameter, and worse further in."""
        end, problem = self.end, self.problem
        if not end.params[place] or not problem.low[place] <= 3 * end.params[place] <= problem.high[place]:
            return None
        further = self._profile(place, end.params, 3)
        if not further.mse <= end.mse + self.margin:
            return None
        growing = np.flatnonzero(np.abs(further.params) > 1.4 * np.abs(end.params)).tolist()
        shrinking = np.flatnonzero(np.abs(further.params) < 0.7 * np.abs(end.params)).tolist()
        found = Escape(growing, shrinking, further.mse < end.mse - self.margin)
        point = end
        for _ in range(12 * (not found.is_lower)):
            point = self._profile(place, point.params, 0.1)
            if not point.mse <= end.mse + self.margin:
                return found if np.isfinite(point.mse) else None
        return found if found.is_lower else None

    def _profile(self, place: int, start: np.ndarray, factor: float) -> End:
        low, high, start = self.problem.low.copy(), self.problem.high.copy(), start.copy()
        low[place] = high[place] = start[place] = np.clip(start[place] * factor, low[place], high[place])
        return stage(
            self.data, start, 100, 1e-10, exact=True, problem=dataclasses.replace(self.problem, low=low, high=high)
        )
