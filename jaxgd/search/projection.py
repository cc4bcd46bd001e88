"""The search's descents: on the nonlinear parameters, with the linear ones solved afresh at every step.

This is variable projection, with Kaufman's Jacobian: the residuals are projected off the span of the linear terms.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd.core.bounds import Box
from jaxgd.core.curvature import Gram, Root
from jaxgd.core.levenberg import levenberg_marquardt
from jaxgd.core.linalg import orthonormalise, times
from jaxgd.core.loop import State, advance, begin
from jaxgd.core.objective import Expansion, Objective, Point
from jaxgd.core.rules import Rule
from jaxgd.core.status import Status
from jaxgd.data.arrays import Data
from jaxgd.problem import Problem
from jaxgd.runtime.program import Field, Lanes, Program, Stage, Totals
from jaxgd.runtime.runner import run
from jaxgd.solve.descent import mse_at, take_steps
from jaxgd.solve.flags import residual_hash

# What `explore` returns before the parameters.
MSE, STEPS, STATUS, MARK, PARAMS = range(5)
# Close enough to tell minima apart. The one that wins is polished afterwards.
TOLERANCE = 1e-9
# Inputs this many times further from zero than they are wide, as timestamps are, need QR.
FAR_OFF = 300


class Explorer:
    """Results are arrays whose last axis is laid out as `explore` says."""

    def __init__(self, problem: Problem, curves: Data) -> None:
        self.problem, linear, first = problem.on(curves), problem.model.linear, curves.columns[0][0]
        bounded = bool(np.isfinite(problem.low[linear]).any() or np.isfinite(problem.high[linear]).any())
        options = (
            ("kinds", tuple(linear.tolist())),
            ("bounded", bounded),
            ("by_qr", bool(np.abs(first).max() > FAR_OFF * np.ptp(first))),
        )
        fields = (*map(Field, ("mse", "steps", "status", "residual_hash")), Field("params", (problem.model.size,)))
        self.program = Program((Stage(explore, fields),), options, needs_whole_curve=True, always_many=True, rough=True)

    def descend(self, which: np.ndarray, starts: np.ndarray, limit: int) -> np.ndarray:
        """From (curves, candidates, parameters) `starts`."""
        lanes = Lanes(starts.reshape(-1, starts.shape[-1]), max_steps=limit, tolerance=TOLERANCE)
        found = np.column_stack(
            list(run(self.problem, self.program, lanes, np.repeat(which, starts.shape[1])).values())
        )
        found[:, MSE] = np.where(np.isfinite(found).all(axis=1), found[:, MSE], np.inf)
        return found.reshape(*starts.shape[:2], -1)

    def score(self, which: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """The same with no step. Where each call of the model counts, no derivative is taken that is not needed."""
        if not self.problem.model.sequential or self.problem.model.linear.any():
            return self.descend(which, starts, 0)
        found = np.concatenate([np.zeros((*starts.shape[:2], PARAMS)), starts], axis=2)
        mse = mse_at(self.problem, starts.reshape(-1, starts.shape[2]), which.repeat(starts.shape[1]), rough=True)
        found[..., MSE], found[..., STATUS] = mse.reshape(starts.shape[:2]), Status.OUT_OF_STEPS
        return found

    def resume(self, which: np.ndarray, found: np.ndarray, limit: int, chosen: np.ndarray | None = None) -> None:
        """Take up to `limit` more steps in the `chosen` lanes, or else in the unfinished ones."""
        curve, lane = np.nonzero(found[..., STATUS] == Status.OUT_OF_STEPS if chosen is None else chosen)
        if len(curve):
            further = self.descend(which[curve], found[curve, lane, None, PARAMS:], limit)[:, 0]
            further[:, STEPS] += found[curve, lane, STEPS]
            found[curve, lane] = further


def descend_whole(problem: Problem, which: np.ndarray, lanes: Lanes) -> np.ndarray:
    """A row of results for each lane, by the fit's own program, which moves the linear parameters like the others."""
    ends = take_steps(problem, lanes._replace(tolerance=TOLERANCE), which)
    return np.column_stack(
        [np.where(ends.mse >= 0, ends.mse, np.inf), ends.steps, ends.status, ends.residual_hash, ends.params]
    )


def best_of(found: np.ndarray, count: int) -> np.ndarray:
    """Each curve's `count` lowest, in order."""
    return np.take_along_axis(found, np.argsort(found[..., MSE], axis=1, kind="stable")[:, :count, None], 1)


class _Projected(NamedTuple):
    """The objective at one trial point, already expanded there."""

    expansion: Expansion
    share: Array
    extra: Array

    def measure(self, params: Array, kind: Any) -> Point:
        return Point(params, *self.expansion.measure(self.share, kind), self.extra)


def explore(
    objective: Objective, lane: Lanes, totals: Totals, *, kinds: tuple[bool, ...], bounded: bool, by_qr: bool
) -> dict[str, Array]:
    """Descend from the nonlinear part of the start. `kinds` marks the linear ones, and `bounded` a bound on any."""
    misfit, rows = objective.model, objective.x
    linear, nonlinear = (np.flatnonzero(np.array(kinds) == flag) for flag in (True, False))
    order = np.argsort(np.concatenate([nonlinear, linear]))

    def pick(vector: Array, places: np.ndarray) -> Array:
        return jnp.concatenate([vector[place : place + 1] for place in places.tolist()])

    def expand(shape: Array, amounts: Array, places: np.ndarray) -> Expansion:
        return misfit.expand(pick(jnp.concatenate([shape, amounts]), order), rows, places)  # type: ignore[attr-defined]

    box = Box(pick(lane.low, nonlinear), pick(lane.high, nonlinear))

    def rule_for(size: Any) -> Rule:
        return levenberg_marquardt(Root if by_qr else Gram, size, tolerance=lane.tolerance, box=box)

    def method(state: State) -> tuple[Any, Rule]:
        amounts, size = jnp.zeros(len(linear)), objective.size
        if len(linear):
            offset, terms, _ = expand(state.trial, amounts, linear)
            limits = Box(pick(lane.low, linear), pick(lane.high, linear)) if bounded else None
            amounts, basis = _least_squares(terms, -offset, limits)
            size += jnp.sum(jnp.abs(amounts) * jnp.sqrt(jnp.mean(terms**2, axis=1) * objective.share))
        residuals, jacobian, _ = expand(state.trial, amounts, nonlinear)
        if len(linear):
            both = jnp.concatenate([residuals[None], jacobian])
            both -= jnp.sum(jnp.sum(both[:, None] * basis, axis=-1)[:, :, None] * basis, axis=1)
            residuals, jacobian = both[0], both[1:]
        extra = jnp.concatenate([residual_hash(residuals, totals.n)[None], amounts])
        return _Projected(Expansion(residuals, jacobian), objective.share, extra), rule_for(size)

    start = begin(rule_for(0), pick(lane.start, nonlinear))
    start = start._replace(point=start.point._replace(extra=jnp.zeros(1 + len(linear))))
    end, _ = advance(method, start, lane.max_steps, box=box)
    params = pick(jnp.concatenate([end.point.params, end.point.extra[1:]]), order)
    return {
        "mse": end.point.mse,
        "steps": end.steps,
        "status": end.status,
        "residual_hash": end.point.extra[0],
        "params": params,
    }


def _least_squares(terms: Array, target: Array, box: Box | None) -> tuple[Array, Array]:
    """Amounts of the rows of `terms` that best give `target`. One that leaves the box is held on its bound."""

    def solve(terms: Array, target: Array) -> tuple[Array, Array]:
        basis, recipe = orthonormalise(terms)
        return times(recipe.T, times(basis, target)), basis

    if box is None:
        return solve(terms, target)

    def hold(_: Any, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        amounts, _, held = carry
        found, basis = solve(jnp.where(held[:, None], 0, terms), target - times(terms.T, jnp.where(held, amounts, 0)))
        found = jnp.where(held, amounts, found)
        return box.clip(found), basis, held | (box.clip(found) != found)

    start = jnp.zeros(len(terms)), jnp.zeros_like(terms), jnp.zeros(len(terms), bool)
    return jax.tree.map(jnp.asarray, lax.fori_loop(0, min(len(terms), 3) + 1, hold, start)[:2])
