"""The one loop: measure the trial point, keep it or not, and let the rule propose the next."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgd.core.batching import any_lane, where
from jaxgd.core.bounds import Box
from jaxgd.core.objective import Objective, Params, Point
from jaxgd.core.path import Log
from jaxgd.core.rules import Rule
from jaxgd.core.status import Status

RUNNING = Status.OUT_OF_STEPS


class State(NamedTuple):
    """All that is needed to resume a descent."""

    point: Point  # the last one kept, which is always finite
    trial: Params  # the next one to measure
    rule: Any
    steps: Array  # −1 until the start itself has been measured
    status: Array

    def running(self, limit: Any) -> Array:
        return (self.status == RUNNING) & (self.steps < limit)


def begin(rule: Rule, params: Params) -> State:
    """The state before anything has been measured."""
    dtype = jnp.result_type(*jax.tree.leaves(params))
    curvature = rule.curvature and rule.curvature(jnp.zeros((len(params), len(params)), dtype))
    point = Point(params, jnp.full((), jnp.inf, dtype), jax.tree.map(jnp.zeros_like, params), curvature)
    return State(point, params, rule.transformation.init(params), jnp.int32(-1), jnp.int32(RUNNING))


def step(objective: Objective, rule: Rule, state: State, gtol: Any = None, box: Box | None = None) -> State:
    """Take one step. Measuring comes first, so that it is compiled once and serves the start as well."""
    kept, started = state.point, state.steps >= 0
    trial = jax.tree.map(lambda new, old: new.astype(old.dtype), objective.measure(state.trial, rule.curvature), kept)
    # With no judge a broken gradient shows in the next point, and checking less makes a wide `vmap` a third faster.
    checked = jax.tree.leaves(trial if rule.judge else trial[:2])
    finite = ~jnp.isnan(sum(jnp.sum(leaf - leaf) for leaf in checked))

    rule_state, accepted, diverged = state.rule, finite, ~finite
    if rule.judge is not None:
        judged, accepted = rule.judge(state.rule, kept, trial._replace(mse=jnp.where(finite, trial.mse, jnp.nan)))
        rule_state = where(started, judged, state.rule)
        accepted, diverged = finite & (accepted | ~started), ~finite & ~started
    point = where(accepted, trial, kept)

    update, rule_state = rule.transformation.update(
        point.grad, rule_state, point.params, value=point.mse, curvature=point.curvature
    )
    proposed = jax.tree.map(lambda w, dw: (w + dw).astype(w.dtype), point.params, update)

    converged = rule.settled(rule_state)
    if gtol is not None:  # the step that saw a small gradient is applied, and that gradient is the one reported
        seen = kept.grad if box is None else jnp.where(box.blocks(kept.params, -kept.grad), 0, kept.grad)
        small = started & everywhere(lambda g: jnp.abs(g) < gtol, seen)
        point, converged = point._replace(grad=where(small, kept.grad, point.grad)), converged | small

    status = jnp.where(diverged, Status.DIVERGED, jnp.where(converged, Status.CONVERGED, RUNNING)).astype(jnp.int32)
    steps = jnp.maximum(state.steps + ~diverged, 0)
    return State(point, proposed if box is None else box.clip(proposed), rule_state, steps, status)


def advance(
    method: Callable[[State], tuple[Objective, Rule]],
    state: State,
    limit: Any,
    *,
    gtol: Any = None,
    box: Box | None = None,
    log: Log | None = None,
) -> tuple[State, Log | None]:
    """Step until the descent ends or has taken `limit` steps in all. Calling it again resumes the descent.

    `method` gives the objective and the rule for a step. Each point is written to the `log`, if there is one.
    """

    def body(carry: tuple[State, Log | None]) -> tuple[State, Log | None]:
        state, log = carry
        state = where(state.running(limit), step(*method(state), state, gtol, box), state)
        return state, log and log.write(state.point)

    return lax.while_loop(lambda carry: any_lane(carry[0].running(limit)), body, (state, log))


def everywhere(test: Callable[[Array], Array], tree: Any) -> Array:
    """Whether `test` holds for every entry of every leaf."""
    return jax.tree.reduce(jnp.logical_and, jax.tree.map(lambda leaf: jnp.all(test(leaf)), tree))
