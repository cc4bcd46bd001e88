"""The walk along a profile: outwards from the estimate, in steps that keep to its valley, to where τ meets a goal."""

from collections.abc import Callable

import numpy as np

# This near its goal τ is straight, and one more Newton step gives the limit to six digits.
CLOSE = 1e-3
# A side is open this many times further out than the value and its error, if a step gains under FLAT of what is left.
FAR, FLAT = 1e3, 0.01
# Where other parameters run off to overflow, the walk can get no further. Then this many times less will do.
LENIENCY = 30
# Models are often singular at zero, with another valley beyond, and an estimate that ran off has its limit decades
# below it. So zero is neared by this ratio a step, and is crossed once τ is straight or ZERO of the estimate is left.
NEARER, ZERO = 1e-3, 1e-18
# A ridge is crossed only by a step of this part of the way so far, or of the value: it may be higher than the goal.
RIDGE = 0.01
# Steps of this part are up against a wall, where the model stops being finite.
WALL = 1e-7
ROUNDS = 300

# From starts and the lanes that they are for: the best parameters, τ² and its gradient.
Measure = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, ...]]


class Walk:
    """Each lane moves the parameter at its `place` to one side. Positions are times `sign`, so they only rise."""

    def __init__(
        self,
        point: np.ndarray,
        place: np.ndarray,
        sign: np.ndarray,
        covariance: np.ndarray,
        goal: np.ndarray,
        linear: np.ndarray,
    ) -> None:
        """`covariance` is that of each parameter with the moving one, over the moving one's standard error."""
        self.point, self.place, self.sign, self.goal, self.linear = point, place, sign, goal, linear
        self.held = np.arange(point.shape[1]) == place[:, None]
        self.origin, error = sign * point[self.held], covariance[self.held]
        self.error = np.where(error > 0, error, np.abs(self.origin) + (self.origin == 0))
        self.direction = sign[:, None] * np.where(error[:, None] > 0, covariance / error[:, None], self.held)
        self.here, self.tau, self.slope, self.reach = self.origin.copy(), 0 * sign, 1 / self.error, goal * self.error
        self.straight = np.zeros(len(sign), bool)
        self.found = self.origin + np.where(goal > 0, goal * np.nan_to_num(error), np.inf)
        self.trail = [(place, point[self.held], 0 * sign)]  # places, values and signed τ

    def limits(self, measure: Measure, at: np.ndarray, bound: np.ndarray, stride: float) -> np.ndarray:
        """The lanes `at` walk, gaining up to `stride` of the goal in a step. For the others τ is taken as straight."""
        bound = self.sign * bound
        for _ in range(ROUNDS):
            if not len(at := at[self.here[at] < bound[at]]):
                break
            here, rise = self.here[at], np.minimum(self.goal[at] - self.tau[at], stride * self.goal[at])
            after = np.minimum(here + np.minimum(rise / self.slope[at], self.reach[at]), bound[at])
            crosses = here >= self.origin[at] * np.where(self.straight[at], 2 * NEARER, ZERO)
            stop = np.where((here >= 0) | self.linear.all(), np.inf, np.where(crosses, -here, NEARER * here))
            at = at[~self._step(measure, at, np.minimum(after, stop))]
        self.found[at] = np.inf  # no limit in all those steps
        found = np.where(np.abs(self.found) < ZERO / NEARER * np.abs(self.origin), 0, self.found)
        return self.sign * np.minimum(found, bound) + 0.0

    def _step(self, measure: Measure, at: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Try the positions `after`, and keep those short of the goal. Gives which lanes have their limit."""
        here, origin, left, slope = self.here[at], self.origin[at], self.goal[at] - self.tau[at], self.slope[at]
        step, way, point = after - here, here - origin, self.point[at]
        ends, square, gradient = measure(self._starts(at, after), at)
        gain = np.sqrt(square) - self.tau[at]
        rate = np.where(square > CLOSE**2, self.sign[at] * gradient[self.held[at]] / (2 * np.sqrt(square)), 0)

        size = np.minimum(way, np.abs(here)) + ZERO / NEARER * np.abs(origin)
        turned = (rate * step < -CLOSE) | (gain + CLOSE < step * np.minimum(slope, rate) / 2)
        kept = (gain < left + CLOSE) & ~(turned & (slope > 0) & (step > RIDGE * size))
        close = kept & (gain > left - CLOSE)
        lenient, climb = np.where(kept, 1, LENIENCY), np.where(kept, gain, 3 * slope * way)
        far = lenient * (way + step) > FAR * np.maximum(np.abs(origin), self.error[at])
        flat = far & (climb < lenient * FLAT * left)
        shorter = np.where((gain > left) & (gain < np.inf), np.maximum(left / gain, 0.1), 0.3)
        self.reach[at] = reach = np.where(kept, np.maximum(3 * step, self.reach[at]), step * shorter)
        last = np.where(close & (rate * step > CLOSE), (left - gain) / rate, 0)
        self.found[at] = np.where(flat, np.inf, np.where(kept, after + last, here))

        at, ends, rate = at[kept], ends[kept], np.fmax(rate[kept], 0)
        self.direction[at], self.straight[at] = (
            (ends - point[kept]) / step[kept, None],
            (rate > 0) & (rate < 2 * slope[kept]),
        )
        self.point[at], self.here[at], self.slope[at], self.tau[at] = ends, after[kept], rate, self.tau[at] + gain[kept]
        self.trail.append((self.place[at], ends[self.held[at]], self.sign[at] * self.tau[at]))
        return close | flat | (reach < WALL * size)

    def _starts(self, at: np.ndarray, after: np.ndarray) -> np.ndarray:
        """The other parameters go on as they went, but a nonlinear one shrinks and is never thrown across zero."""
        point = self.point[at]
        change = (after - self.here[at])[:, None] * self.direction[at]
        starts = np.where(
            (change / point <= -1) & (point != 0) & ~self.linear, point * np.exp(change / point), point + change
        )
        return np.where(self.held[at], (self.sign[at] * after)[:, None], starts)
