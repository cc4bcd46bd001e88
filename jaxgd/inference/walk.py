"""The walk along a profile: outwards from the estimate, until τ reaches a goal.

One parameter is held at values ever further from its estimate, and the others are refitted at each. τ is the root of
the rise in χ² (see `profile_t`), and a confidence limit is where it reaches a quantile. The walk is a continuation
method (Bates and Watts, Nonlinear Regression Analysis and Its Applications, 1988, chapter 6):

1. Propose. Newton's method on τ gives the next value of the held parameter. The step is kept short, so that the refit
   stays in the valley of the estimate.
2. Predict. The other parameters start on the line through the last two points.
3. Measure. A refit gives τ and its slope.
4. Judge. A step that passes the goal, or jumps over a ridge, is taken back and shortened.

A walk ends at the goal, at a bound, at a wall where the model stops being finite, or far out where τ has levelled off
below the goal. In the last case the side is *open*, and its limit is infinite.

Many walks advance together. Each *side* is one direction of one parameter of one fit, and each array has a leading axis
of sides. A *position* is the held parameter's value times the side's sign, so that positions rise on both sides.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxgd.inference import tolerances
from jaxgd.inference.tolerances import TAU_TOLERANCE, ZERO_APPROACH_RATIO, ZERO_CROSSING_FRACTION
from jaxgd.records import Record

# The last stop before zero, as a fraction of the estimate. A position that is nearer zero than this counts as zero.
_NEGLIGIBLE_FRACTION = ZERO_CROSSING_FRACTION / ZERO_APPROACH_RATIO


class Sides(NamedTuple):
    """The walks that are wanted."""

    params: np.ndarray  # (sides, p): the estimate
    held_index: np.ndarray  # of the parameter that is held
    sign: np.ndarray  # −1 for the lower limit, and 1 for the upper
    # (sides, p): each parameter's covariance with the held one, over the standard error of the held one. The entry at
    # `held_index` is therefore that standard error.
    covariance: np.ndarray
    goal: np.ndarray  # the τ at the limit
    bound: np.ndarray  # of the held parameter, on this side
    is_walked: np.ndarray  # or else τ is taken to be straight, which gives the Wald limit


class ProfilePoints(NamedTuple):
    """The results of refits in which some parameters were held."""

    params: np.ndarray  # (sides, p)
    tau_squared: np.ndarray
    gradient: np.ndarray  # (sides, p), of τ²


# Refits from (sides, p) starts. It also takes (sides, p) flags for what is held, and each side's index in `Sides`.
Measure = Callable[[np.ndarray, np.ndarray, np.ndarray], ProfilePoints]


@dataclasses.dataclass(eq=False)
class Visited(Record):
    """Points on the profiles, in the order in which they were reached. Each walk begins with the estimate."""

    index: np.ndarray  # of the parameter that was held
    value: np.ndarray  # at which it was held
    tau: np.ndarray  # negative below the estimate


class Walked(NamedTuple):
    """Where the walks ended, and how they got there."""

    limits: np.ndarray  # (sides,): values of the held parameters, infinite on an open side
    visited: Visited


@dataclasses.dataclass(eq=False)
class _WalkState(Record):
    """Each side at the last point that it accepted."""

    # The same throughout the walk
    index: np.ndarray
    is_held: np.ndarray  # (sides, p): true at `index`
    sign: np.ndarray
    origin: np.ndarray  # the position of the estimate
    error: np.ndarray  # its standard error, or its size if it has none
    goal: np.ndarray
    bound: np.ndarray  # as a position

    # Changed by each step
    params: np.ndarray  # (sides, p)
    position: np.ndarray
    tau: np.ndarray
    slope: np.ndarray  # of τ by the position. It is never negative
    direction: np.ndarray  # (sides, p): the derivative of the parameters by the position
    is_straight: np.ndarray  # whether τ is rising, and its slope less than doubled in the last step
    max_step: np.ndarray  # a trust radius for the position
    limit: np.ndarray  # the position that is the answer if the walk ends here

    @classmethod
    def at_estimate(cls, sides: Sides) -> "_WalkState":
        """Return the state before the first step, in which the covariance gives the slope and the direction."""
        is_held = np.arange(sides.params.shape[1]) == sides.held_index[:, None]
        origin = sides.sign * sides.params[is_held]
        standard_error = sides.covariance[is_held]
        has_error = standard_error > 0
        error = np.where(has_error, standard_error, np.abs(origin) + (origin == 0))
        regression = np.where(has_error[:, None], sides.covariance / standard_error[:, None], is_held)
        return cls(
            index=sides.held_index,
            is_held=is_held,
            sign=sides.sign,
            origin=origin,
            error=error,
            goal=sides.goal,
            bound=sides.sign * sides.bound,
            params=sides.params.copy(),
            position=origin.copy(),
            tau=np.zeros(len(origin)),
            slope=1 / error,
            direction=sides.sign[:, None] * regression,
            is_straight=np.zeros(len(origin), bool),
            max_step=sides.goal * error,
            limit=origin + np.where(sides.goal > 0, sides.goal * np.nan_to_num(standard_error), np.inf),
        )

    def points(self) -> Visited:
        """Return the point at which each side stands."""
        return Visited(index=self.index, value=self.params[self.is_held], tau=self.sign * self.tau)


def walk(sides: Sides, measure: Measure, is_linear: np.ndarray, stride: float) -> Walked:
    """Return the limit of each side, and the points that were accepted on the way.

    Args:
        sides: the walks.
        measure: runs the refits.
        is_linear: (p,) flags for the parameters in which the model is linear.
        stride: the fraction of its goal by which one step may raise τ.
    """
    state = _WalkState.at_estimate(sides)
    visited = [state.points()]
    walking = np.flatnonzero(sides.is_walked)
    for _ in range(tolerances.MOST_WALK_STEPS):
        walking = walking[state.position[walking] < state.bound[walking]]
        if not len(walking):
            break
        before = state[walking]
        position = _proposed_position(before, stride, is_linear)
        points = measure(_predicted_params(before, position, is_linear), before.is_held, walking)
        step = _Step(before, position, points)
        after = step.next_state()
        state[walking] = after
        visited.append(after.points()[step.is_accepted])
        walking = walking[~(step.is_at_goal | step.is_open | _is_at_wall(after, step.length_scale))]
    state.limit[walking] = np.inf  # those that ran out of steps

    limit = np.where(np.abs(state.limit) < _NEGLIGIBLE_FRACTION * np.abs(state.origin), 0, state.limit)
    values = state.sign * np.minimum(limit, state.bound) + 0.0  # the sum turns −0 into 0
    return Walked(limits=values, visited=Visited.concatenate(visited))


# Proposing a step


def _proposed_position(state: _WalkState, stride: float, is_linear: np.ndarray) -> np.ndarray:
    """Return the end of a Newton step towards the goal, cut short by the stride, the trust radius and the bound."""
    wanted_rise = np.minimum(state.goal - state.tau, stride * state.goal)
    step = np.minimum(wanted_rise / state.slope, state.max_step)
    position = np.minimum(state.position + step, state.bound)
    return position if is_linear.all() else np.minimum(position, _stop_near_zero(state))


def _stop_near_zero(state: _WalkState) -> np.ndarray:
    """Return the furthest position that a step may reach, given that a nonlinear model may be singular at zero.

    Another valley may lie beyond zero, so a side that is heading there closes in by a fixed ratio. It crosses, as far
    as its mirror image, after one such step if τ is straight, and otherwise only when next to nothing is left.
    """
    near_enough = np.where(state.is_straight, 2 * ZERO_APPROACH_RATIO, ZERO_CROSSING_FRACTION)
    may_cross = state.position >= state.origin * near_enough  # both are negative on the way to zero
    stop = np.where(may_cross, -state.position, ZERO_APPROACH_RATIO * state.position)
    return np.where(state.position >= 0, np.inf, stop)


def _predicted_params(state: _WalkState, position: np.ndarray, is_linear: np.ndarray) -> np.ndarray:
    """Return (sides, p) starts for the refits at `position`.

    The other parameters go on in a straight line. A nonlinear one that this would throw across zero decays
    exponentially instead, at the same initial rate.
    """
    params = state.params
    change = (position - state.position)[:, None] * state.direction
    relative_change = change / params
    would_cross_zero = (relative_change <= -1) & (params != 0) & ~is_linear
    starts = np.where(would_cross_zero, params * np.exp(relative_change), params + change)
    return np.where(state.is_held, (state.sign * position)[:, None], starts)


# Judging a step


class _Step:
    """A step that has been measured, and the verdicts on it. Each attribute has an entry for each side."""

    def __init__(self, before: _WalkState, position: np.ndarray, points: ProfilePoints) -> None:
        self.before = before
        self.position = position
        self.params = points.params
        self.length = position - before.position
        self.distance = before.position - before.origin  # walked before this step
        # What a step is small against: the distance so far, or that to zero if it is less.
        self.length_scale = np.minimum(self.distance, np.abs(before.position))
        self.length_scale += _NEGLIGIBLE_FRACTION * np.abs(before.origin)

        tau = np.sqrt(points.tau_squared)
        self.rise = tau - before.tau  # infinite or NaN if the refit failed
        self.rise_to_goal = before.goal - before.tau
        slope_of_square = before.sign * points.gradient[before.is_held]
        self.end_slope = np.where(points.tau_squared > TAU_TOLERANCE**2, slope_of_square / (2 * tau), 0)

        self.is_accepted = (self.rise < self.rise_to_goal + TAU_TOLERANCE) & ~self._has_jumped_a_ridge()
        self.is_at_goal = self.is_accepted & (self.rise > self.rise_to_goal - TAU_TOLERANCE)
        self.is_open = self._has_levelled_off()

    def _has_jumped_a_ridge(self) -> np.ndarray:
        """Return whether a long step uphill seems to have come down in another valley.

        The signs are that τ is falling at its end, or has risen under half as much as the slopes at both ends imply.
        """
        is_falling = self.end_slope * self.length < -TAU_TOLERANCE
        least_expected_rise = self.length * np.minimum(self.before.slope, self.end_slope) / 2
        has_turned = is_falling | (self.rise + TAU_TOLERANCE < least_expected_rise)
        is_long = self.length > tolerances.RIDGE_STEP_FRACTION * self.length_scale
        return has_turned & (self.before.slope > 0) & is_long

    def _has_levelled_off(self) -> np.ndarray:
        """Return whether the side is far from its estimate, and gains so little that it will never reach the goal.

        A step that was rejected measured no rise. It is judged more leniently, by what the last slope would gain over
        several times the distance so far.
        """
        before = self.before
        leniency = np.where(self.is_accepted, 1, tolerances.BLOCKED_LENIENCY)
        far_distance = tolerances.OPEN_SIDE_DISTANCE * np.maximum(np.abs(before.origin), before.error)
        is_far = leniency * (self.distance + self.length) > far_distance
        rise = np.where(self.is_accepted, self.rise, tolerances.PROFILE_STEP_GROWTH * before.slope * self.distance)
        return is_far & (rise < leniency * tolerances.OPEN_SIDE_GAIN * self.rise_to_goal)

    def _next_max_step(self) -> np.ndarray:
        """Return the trust radius. It grows after an accepted step, and otherwise shrinks below the step's length."""
        has_overshot = (self.rise > self.rise_to_goal) & (self.rise < np.inf)
        fraction_to_goal = np.maximum(self.rise_to_goal / self.rise, tolerances.LEAST_STEP_FRACTION)
        shortened = self.length * np.where(has_overshot, fraction_to_goal, tolerances.FAILED_STEP_FRACTION)
        grown = np.maximum(tolerances.PROFILE_STEP_GROWTH * self.length, self.before.max_step)
        return np.where(self.is_accepted, grown, shortened)

    def _limit(self) -> np.ndarray:
        """Return the last accepted position, or infinity on an open side. At the goal, one Newton step refines it."""
        can_refine = self.is_at_goal & (self.end_slope * self.length > TAU_TOLERANCE)
        refinement = np.where(can_refine, (self.rise_to_goal - self.rise) / self.end_slope, 0)
        reached = np.where(self.is_accepted, self.position + refinement, self.before.position)
        return np.where(self.is_open, np.inf, reached)

    def next_state(self) -> _WalkState:
        """Return the state at the end of each accepted step, and at the beginning of each other."""
        before = self.before
        accepted = self.is_accepted
        slope = np.fmax(self.end_slope, 0)
        secant = (self.params - before.params) / self.length[:, None]
        return before.changed(
            params=np.where(accepted[:, None], self.params, before.params),
            position=np.where(accepted, self.position, before.position),
            tau=np.where(accepted, before.tau + self.rise, before.tau),
            slope=np.where(accepted, slope, before.slope),
            direction=np.where(accepted[:, None], secant, before.direction),
            is_straight=np.where(accepted, (slope > 0) & (slope < 2 * before.slope), before.is_straight),
            max_step=self._next_max_step(),
            limit=self._limit(),
        )


def _is_at_wall(state: _WalkState, length_scale: np.ndarray) -> np.ndarray:
    """Return whether steps have been rejected until they are negligible, as where the model stops being finite."""
    return state.max_step < tolerances.WALL_STEP_FRACTION * length_scale
