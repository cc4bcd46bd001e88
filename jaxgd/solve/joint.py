"""Descents in which curves share some parameters, in time and memory that grow linearly with the curves.

With the s shared parameters held, each curve's own parameters descend as ever. What is left is a small problem in the
shared ones. Its gradient and curvature are sums over the curves of Schur complements, as in bundle adjustment (Triggs,
McLauchlan, Hartley and Fitzgibbon, Bundle Adjustment: A Modern Synthesis, 2000).

With o for a curve's own parameters and s for the shared ones, G = JᵀJ and g the gradient of its sum of squares:

    response    −Gₒₒ⁻¹Gₒₛ, by which the best own parameters follow the shared ones
    gradient    gₛ + responseᵀ·gₒ
    curvature   Gₛₛ − GₛₒGₒₒ⁻¹Gₒₛ

The core's Levenberg–Marquardt rule proposes and judges each step in the shared parameters. A step needs descents of all
the curves, so the loop around it is in Python.

Several joint descents run at once. Their curves, or *members*, have arrays of shape (descents, curves, ...).
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.backend.devices import own_settings
from jaxgd.core.bounds import Box
from jaxgd.core.curvature import Gram
from jaxgd.core.levenberg import levenberg_marquardt
from jaxgd.core.loop import State, begin, step
from jaxgd.core.objective import Point
from jaxgd.core.status import Status
from jaxgd.data.arrays import standard_length
from jaxgd.numerics import TINY, principal_axes
from jaxgd.problem import Problem
from jaxgd.records import ABSENT, Record
from jaxgd.runtime.program import Lanes
from jaxgd.solve.descent import needs_qr, take_steps
from jaxgd.solve.solution import Solution
from jaxgd.solve.surface import Surface
from jaxgd.solve.tolerances import (
    CHOLESKY_ERRORS_UP_TO,
    OWN_TOLERANCE,
    RANK_TOLERANCE,
    REFIT_STEPS,
    RIDGE,
    SHARED_CHI2_TOLERANCE,
    SHARED_TOLERANCE,
)

# The members that are held at a time while points are tried.
_MOST_MEMBERS = 2**16


@dataclasses.dataclass(frozen=True, eq=False)
class JointProblem:
    """Curves that share some parameters. They are numbered through the `problems`, each of one length of curve."""

    problems: tuple[Problem, ...]
    shared: np.ndarray  # a flag for each of a curve's p parameters

    @property
    def first(self) -> Problem:
        """It stands for all in the bounds, the likelihood and the form of the model."""
        return self.problems[0]

    @functools.cached_property
    def curve_count(self) -> int:
        return sum(problem.curve_count for problem in self.problems)

    @property
    def fitted(self) -> int:
        """The number of parameters in all."""
        return int(self.shared.sum() + self.curve_count * np.sum(~self.shared))

    def parts(self) -> Iterator[tuple[Problem, np.ndarray]]:
        """Yield each problem with the numbers of its curves."""
        start = 0
        for problem in self.problems:
            yield problem, np.arange(start, start + problem.curve_count)
            start += problem.curve_count

    def split(self, array: np.ndarray) -> list[np.ndarray]:
        """Return each problem's part of an `array` with an entry for every curve."""
        return [array[numbers] for _, numbers in self.parts()]

    def of_curves(self, curves: np.ndarray) -> "JointProblem":
        """Return the same on some of the curves, whose numbers are rising."""
        chosen = ((problem, np.flatnonzero(np.isin(numbers, curves))) for problem, numbers in self.parts())
        problems = tuple(problem.on(problem.data.curves(indices)) for problem, indices in chosen if len(indices))
        return JointProblem(problems, self.shared)

    def take_steps(self, lanes: Lanes, curves: np.ndarray, by_qr: bool = False) -> Solution:
        """Return the ends of ordinary descents, in which lane i works on the curve numbered ``curves[i]``."""
        if len(self.problems) == 1:
            return take_steps(self.first, lanes, curves, by_qr=by_qr)
        ends = []
        order = []
        for problem, numbers in self.parts():
            if len(of_problem := np.flatnonzero((curves >= numbers[0]) & (curves <= numbers[-1]))):
                ends.append(take_steps(problem, lanes.of(of_problem), curves[of_problem] - numbers[0], by_qr=by_qr))
                order.append(of_problem)
        return Solution.concatenate(ends)[np.argsort(np.concatenate(order))]


@dataclasses.dataclass(eq=False)
class Reduced(Record):
    """Each curve's sum of squares as a function of the shared parameters alone, to second order."""

    rss: np.ndarray
    gradient: np.ndarray  # (lanes, s)
    curvature: np.ndarray  # (lanes, s, s): JᵀJ less what the curve's own parameters can make up for
    response: np.ndarray  # (lanes, own, s): how its best own parameters follow the shared ones
    n: np.ndarray
    rounding: np.ndarray  # of `rss`
    direct_curvature: np.ndarray  # (lanes, s): the diagonal of Gₛₛ
    root: np.ndarray = ABSENT  # (lanes, p, s): a root of `curvature`, if every lane was measured by QR

    @classmethod
    def of(cls, ends: Solution, shared: np.ndarray, is_held: Any = False) -> "Reduced":
        """Return the Schur complement of each lane of `ends`. An own parameter that `is_held` makes up for nothing."""
        own = ~shared
        gram = ends.gram * ends.n[:, None, None]
        gradient = ends.gradient * ends.n[:, None]
        norms = np.sqrt(np.einsum("lii->li", gram))[:, own]
        units = np.where((norms > 0) & ~np.broadcast_to(is_held, gradient.shape)[:, own], 1 / norms, 0)

        response, own_gain, curvature = _eliminated_by_cholesky(gram, gradient, shared, units)
        left_over = ABSENT
        if len(lanes := np.flatnonzero(ends.by_qr)):
            root = ends.curvature[lanes] * np.sqrt(ends.n[lanes])[:, None, None]
            response[lanes], own_gain[lanes], left_over = _eliminated_by_qr(root, gradient[lanes], shared, units[lanes])
            curvature[lanes] = left_over.swapaxes(1, 2) @ left_over
        return cls(
            rss=ends.mse * ends.n - own_gain,
            gradient=gradient[:, shared] + np.einsum("los,lo->ls", response, gradient[:, own]),
            curvature=curvature,
            response=response,
            n=ends.n,
            rounding=ends.rounding * ends.n,
            direct_curvature=np.einsum("lii->li", gram)[:, shared],
            root=left_over if len(lanes) == len(ends) else ABSENT,
        )

    def summed(self) -> "Reduced":
        """Return the sums over the curves of each descent, from arrays of shape (descents, curves, ...)."""
        return self.changed(response=None, root=None).map(lambda array: array.sum(axis=1))

    def lacks_digits(self) -> np.ndarray:
        """Return for each of some sums whether so little curvature is left that it takes QR to measure it."""
        lengths = np.sqrt(self.direct_curvature)
        least = np.linalg.eigvalsh(
            np.nan_to_num(self.curvature / lengths[:, None] / lengths[:, :, None], posinf=0, neginf=0)
        )[:, 0]
        return (least < 1 / CHOLESKY_ERRORS_UP_TO) & np.isfinite(self.rss)


def _eliminated_by_cholesky(
    gram: np.ndarray, gradient: np.ndarray, shared: np.ndarray, units: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the own parameters' response, what they have left to gain, and the Schur complement of JᵀJ.

    `units` give the own parameters columns of length one, and are zero for one that cannot move.
    """
    own = ~shared
    mixed_gram = gram[:, own][:, :, shared]
    correlation = np.nan_to_num(gram[:, own][:, :, own] * units[:, :, None] * units[:, None])
    np.einsum("lii->li", correlation)[:] = 1 + RIDGE
    right_sides = np.concatenate([mixed_gram, gradient[:, own, None]], axis=2)
    solved = units[:, :, None] * np.linalg.solve(correlation, units[:, :, None] * right_sides)
    response = -solved[:, :, :-1]
    own_gain = np.sum(solved[:, :, -1] * gradient[:, own], axis=1) / 4
    # The larger ridge keeps the difference positive where rounding would leave it below zero.
    shared_gram = gram[:, shared][:, :, shared] * (1 + 10 * RIDGE * np.eye(shared.sum()))
    return response, own_gain, shared_gram + np.einsum("los,lot->lst", mixed_gram, response)


def _eliminated_by_qr(
    root: np.ndarray, gradient: np.ndarray, shared: np.ndarray, units: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the same from a `root` of JᵀJ, with a root of the Schur complement. That keeps twice the digits."""
    of_own = root[:, :, ~shared]
    axes = principal_axes(of_own, units)
    inverse_factor = axes.inverse_factor(axes.singular_values < RANK_TOLERANCE)
    basis = of_own @ inverse_factor.swapaxes(1, 2)  # orthonormal columns that span those of the own parameters
    coordinates = basis.swapaxes(1, 2) @ root[:, :, shared]
    left_over = root[:, :, shared] - basis @ coordinates
    own_gain = np.sum(np.einsum("lij,lj->li", inverse_factor, gradient[:, ~shared]) ** 2, axis=1) / 4
    return -inverse_factor.swapaxes(1, 2) @ coordinates, own_gain, left_over


def descend_own(joint: JointProblem, members: Lanes, curves: np.ndarray) -> tuple[Solution, Reduced]:
    """Return the members after their own parameters have descended, and what is then left for the shared ones.

    `members` has a start and bounds of shape (descents, curves, p), and one scale. `curves` is (descents, curves).
    """
    size = len(joint.shared)
    lanes = Lanes(members.start.reshape(-1, size), max_steps=REFIT_STEPS, tolerance=OWN_TOLERANCE, scale=members.scale)
    lanes = lanes.holding(joint.shared, members.low.reshape(-1, size), members.high.reshape(-1, size))

    def by_descent(array: np.ndarray) -> np.ndarray:
        return array.reshape(*curves.shape, *array.shape[1:])

    def reduced_from(ends: Solution) -> Reduced:
        is_held = (ends.params <= lanes.low) | (ends.params >= lanes.high)
        return Reduced.of(ends, joint.shared, is_held).map(by_descent)

    ends = joint.take_steps(lanes, curves.ravel())
    reduced = reduced_from(ends)
    if len(ill := np.flatnonzero(needs_qr(ends) | reduced.summed().lacks_digits().repeat(curves.shape[1]))):
        resumed = lanes.of(ill)._replace(start=ends.params[ill])
        ends = ends.replaced(ill, joint.take_steps(resumed, curves.ravel()[ill], by_qr=True))
        reduced = reduced_from(ends)
    return ends.map(by_descent), reduced


def descend_jointly(
    joint: JointProblem,
    starts: np.ndarray,
    *,
    curves: np.ndarray | None = None,
    low: Any = None,
    high: Any = None,
    scale: float | None = None,
    max_steps: int = REFIT_STEPS,
) -> tuple[Solution, Solution]:
    """Return the ends of joint descents from (descents, curves, p) `starts`, and their members.

    An end has the shared `params`, the `mse` and the `n` of all its curves together, its `steps` and its `status`.
    `curves` numbers the curves of each descent, which are all of them if it is left out. The bounds broadcast to
    `starts`, and are the problem's if left out.
    """
    shared = joint.shared
    count = len(starts)
    curves = np.broadcast_to(np.arange(joint.curve_count) if curves is None else curves, starts.shape[:2])
    low = np.broadcast_to(joint.first.low if low is None else low, starts.shape)
    high = np.broadcast_to(joint.first.high if high is None else high, starts.shape)
    box = Box(low[:, :, shared].max(axis=1), high[:, :, shared].min(axis=1))

    starts = np.clip(starts, low, high)
    starts[:, :, shared] = np.clip(starts[:, 0, shared], box.low, box.high)[:, None]
    members, reduced = descend_own(joint, Lanes(starts, low, high, scale=scale), curves)
    members = members.map(np.array)
    response = np.nan_to_num(reduced.response)
    measured = reduced.summed()
    rss = np.nan_to_num(measured.rss, nan=np.inf, posinf=np.inf)
    state = _stepped(_first_state(starts[:, 0, shared]), box, measured)

    for _ in range(max_steps):
        if not len(running := np.flatnonzero(state.status[:count] == Status.OUT_OF_STEPS)):
            break
        trial = state.trial[running]
        # The own parameters start where their linear response to the trial step puts them.
        starts = members.params[running]
        starts[:, :, ~shared] += np.einsum("dcos,dcs->dco", response[running], trial[:, None] - starts[:, :, shared])
        starts[:, :, shared] = trial[:, None]
        tried, reduced = descend_own(joint, Lanes(starts, low[running], high[running], scale=scale), curves[running])
        measured[running] = reduced.summed()
        state = _stepped(state, box, measured)

        is_accepted = np.all(state.point.params[running] == trial, axis=1)
        accepted = running[is_accepted]
        members[accepted] = tried[is_accepted]
        response[accepted] = np.nan_to_num(reduced.response[is_accepted])
        rss[accepted] = np.nan_to_num(measured.rss[accepted], nan=np.inf, posinf=np.inf)

    ends = Solution(
        params=members.params[:, 0, shared],
        mse=rss / measured.n,
        n=measured.n,
        steps=np.array(state.steps[:count], int),
        status=np.array(state.status[:count], int),
    )
    return ends, members


class JointSurface(Surface):
    """The MSE of a joint fit over its shared parameters, with each curve's own at their best. There is one fit."""

    def __init__(self, joint: JointProblem, near: np.ndarray) -> None:
        """The curves' own parameters start from those in the (curves, p) `near`."""
        super().__init__(joint.first, joint.shared, joint.fitted)
        self.joint = joint
        self.near = near

    def _for_each_curve(self, shared_values: np.ndarray, own_values: np.ndarray) -> np.ndarray:
        """Return (lanes, curves, p), from (lanes, s) `shared_values`. The rest comes from `own_values`."""
        values = np.broadcast_to(own_values, (len(shared_values), *self.near.shape)).copy()
        values[:, :, self.joint.shared] = shared_values[:, None]
        return values

    def reduced_at(self, points: np.ndarray, scale: float) -> Reduced:
        """Return the sums over the curves at each of the (lanes, s) `points`."""
        sums = []
        for some in np.array_split(points, min(len(points), 1 + len(points) * len(self.near) // _MOST_MEMBERS)):
            starts = self._for_each_curve(some, self.near)
            low, high = (np.broadcast_to(side, starts.shape) for side in (self.problem.low, self.problem.high))
            curves = np.broadcast_to(np.arange(len(self.near)), starts.shape[:2])
            _, reduced = descend_own(self.joint, Lanes(starts, low, high, scale=scale), curves)
            sums.append(reduced.summed())
        return Reduced.concatenate(sums)

    def mse_at(self, points: np.ndarray, fits: np.ndarray, scale: np.ndarray) -> np.ndarray:
        if not len(points):
            return np.zeros(0)
        reduced = self.reduced_at(points, scale[0])
        return np.nan_to_num(reduced.rss / reduced.n, nan=np.inf, posinf=np.inf)

    def take_steps(self, lanes: Lanes, fits: np.ndarray, by_qr: bool) -> Solution:
        """A joint descent has its own tolerance, and chooses between Cholesky and QR as it goes."""
        ends, _ = descend_jointly(
            self.joint,
            self._for_each_curve(lanes.start, self.near),
            low=self._for_each_curve(lanes.low, self.problem.low),
            high=self._for_each_curve(lanes.high, self.problem.high),
            scale=lanes.scale[0],
            max_steps=lanes.max_steps,
        )
        return ends


def _padded(array: np.ndarray) -> np.ndarray:
    """Return an array over the descents, with its last entry repeated so that few lengths are compiled."""
    return array.take(np.arange(standard_length(len(array), 16, 16)), axis=0, mode="clip")


def _first_state(shared_values: np.ndarray) -> State:
    with own_settings():
        return _begin(_padded(shared_values))


def _stepped(state: State, box: Box, measured: Reduced) -> State:
    """Return the state after one step of each descent that is running, given what was `measured` at its trial point."""
    with own_settings():
        state = _step(state, jax.tree.map(_padded, box), measured.map(_padded).fields())
    return jax.tree.map(np.asarray, state)


class _KnownPoint(NamedTuple):
    """Stands for the objective in the core's `step`, which would measure the trial point. The curves have done that."""

    point: Point

    def measure(self, params: Any, kind: Any) -> Point:
        return self.point


_begin = jax.jit(jax.vmap(functools.partial(begin, levenberg_marquardt(Gram, 0.0))))


@jax.jit
@jax.vmap
def _step(state: State, box: Box, fields: dict[str, Any]) -> State:
    measured = Reduced(**fields)
    n = measured.n
    point = Point(state.trial, measured.rss / n, measured.gradient / n, Gram(measured.curvature / n))
    # The rule works out the MSE's rounding as about 2·ε·size·√MSE, from the size of the observations. This is the size
    # at which that gives the rounding that the curves' own descents measured.
    size = measured.rounding / (2 * np.finfo(float).eps * jnp.sqrt(n * (measured.rss + measured.rounding)) + TINY)
    tolerance = jnp.maximum(SHARED_CHI2_TOLERANCE / n, SHARED_TOLERANCE)
    rule = levenberg_marquardt(Gram, size, tolerance=tolerance, box=box)
    stepped = step(_KnownPoint(point), rule, state, box=box)  # type: ignore[arg-type]
    return jax.tree.map(lambda new, old: jnp.where(state.status == Status.OUT_OF_STEPS, new, old), stepped, state)
