"""The walk along a profile: outwards from the estimate, in steps that keep to its valley, to where τ meets a goal."""

from collections.abc import Callable

import numpy as np

# This near its goal τ is straight, and one more Newton step gives the limit to six digits.
CLOSE = 1e-3
# A side is open this many times further out than the value and its error, if a step gains under FLAT of what is left.
FAR, FLAT = 1e3, 0.01
# Models are often singular at zero, with another valley beyond. A walk stops at this part of the value on each side.
NEAR_ZERO = 1e-3
# A ridge is crossed only by a step of this part of the way so far, since it may be higher than the goal.
RIDGE = 0.01
# Steps of this part of the way or of the value are up against a wall, where the model stops being finite.
WALL = 1e-7
ROUNDS = 300

# From starts and the lanes that they are for: the best parameters, τ² and its gradient.
Measure = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, ...]]


class Walk:
    """Each lane moves one parameter, at `place`, to one side. Distances count from its estimate."""

    def __init__(
        self, point: np.ndarray, place: np.ndarray, sign: np.ndarray, covariance: np.ndarray, goal: np.ndarray
    ) -> None:
        """`covariance` is that of each parameter with the moving one, over the moving one's standard error."""
        self.point, self.place, self.sign, self.goal = point, place, sign, goal
        self.held = np.arange(point.shape[1]) == place[:, None]
        self.origin, error = point[self.held], covariance[self.held]
        self.error = np.where(error > 0, error, np.abs(self.origin) + (self.origin == 0))
        self.direction = np.where(error[:, None] > 0, covariance / error[:, None], self.held)
        self.way, self.tau, self.slope, self.reach = 0 * sign, 0 * sign, 1 / self.error, goal * self.error
        self.found = np.where(goal > 0, goal * np.nan_to_num(error), np.inf)
        self.trail = [(place, self.origin, 0 * sign)]  # places, values and signed τ

    def limits(self, measure: Measure, at: np.ndarray, bound: np.ndarray, stride: float, linear: bool) -> np.ndarray:
        """The lanes `at` walk, gaining up to `stride` of the goal in a step. For the others τ is taken as straight."""
        room = self.sign * (bound - self.origin)
        zero = np.where((self.sign * self.origin < 0) & (not linear), np.abs(self.origin), np.inf)
        at = at[room[at] > 0]
        for _ in range(ROUNDS):
            if not len(at):
                break
            way, rise = self.way[at], np.minimum(self.goal[at] - self.tau[at], stride * self.goal[at])
            stop = zero[at] * np.where(way < zero[at] * (1 - NEAR_ZERO), 1 - NEAR_ZERO, 1 + NEAR_ZERO)
            after = np.minimum(way + np.minimum(rise / self.slope[at], self.reach[at]), room[at])
            ended = self._step(measure, at, np.minimum(after, np.where(way < stop, stop, np.inf)))
            at = at[~ended & (self.way[at] < room[at])]
        self.found[at] = np.nan
        limits = np.where((self.found >= room) | (room == 0), bound, self.origin + self.sign * self.found)
        return np.where(np.abs(limits) < 100 * WALL**2 * np.abs(self.origin), 0, limits)

    def _step(self, measure: Measure, at: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Try the distances `after`, and keep those short of the goal. Gives which lanes have their limit."""
        before, left, slope, origin = self.way[at], self.goal[at] - self.tau[at], self.slope[at], self.origin[at]
        step, move = after - before, (self.sign[at] * (after - before))[:, None]
        ends, square, gradient = measure(self.point[at] + move * self.direction[at], at)
        gain = np.sqrt(square) - self.tau[at]
        rate = np.where(square > CLOSE**2, self.sign[at] * gradient[self.held[at]] / (2 * np.sqrt(square)), 0)

        turned = ((slope > 0) & (rate * step < -CLOSE)) | (gain + CLOSE < step * np.minimum(slope, rate) / 2)
        leapt = turned & (slope > 0) & (step > RIDGE * before)
        kept = (gain < left + CLOSE) & ~leapt
        close = kept & (gain > left - CLOSE)
        flat = kept & (after > FAR * np.maximum(np.abs(origin), self.error[at])) & (gain < FLAT * left)
        shorter = np.where((gain > left) & (gain < np.inf), np.maximum(left / gain, 0.1), 0.3)
        self.reach[at] = reach = np.where(kept, np.maximum(3 * step, self.reach[at]), step * shorter)
        last = np.where(close & (rate * step > CLOSE), (left - gain) / rate, 0)
        self.found[at] = np.where(flat, np.inf, np.where(kept, after + last, before))
        size = np.minimum(before, np.abs(origin + self.sign[at] * before)) + WALL * (before + np.abs(origin))

        at, ends = at[kept], ends[kept]
        self.direction[at] = np.where(self.held[at], 1, (ends - self.point[at]) / move[kept])
        self.point[at], self.way[at], self.slope[at] = ends, after[kept], np.fmax(rate[kept], 0)
        self.tau[at] += gain[kept]
        self.trail.append((self.place[at], ends[self.held[at]], self.sign[at] * self.tau[at]))
        return close | flat | (reach < WALL * size)
