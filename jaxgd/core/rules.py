"""Step rules: an optax transformation, and how to tell that it has arrived."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgd.core.curvature import Curvature
from jaxgd.core.objective import Objective, Params, Point

# Momentum and warm-up schedules can stand still for a step or two without having arrived.
PATIENCE = 5


class Transformation(NamedTuple):
    """The pair that optax calls a `GradientTransformationExtraArgs`. Importing optax would slow every start-up."""

    init: Callable[[Params], Any]
    update: Callable[..., tuple[Params, Any]]


class Rule(NamedTuple):
    """What the loop needs to know about a method."""

    transformation: Transformation
    # Whether to stop, given the state after an update.
    settled: Callable[[Any], Any]
    # The new state, and whether to move to the trial point. A rule that has no judge takes every finite step.
    judge: Callable[[Any, Point, Point], tuple[Any, Any]] | None = None
    curvature: type[Curvature] | None = None


def scale_by_learning_rate(rates: Params) -> Transformation:
    """The textbook step ``−rate·gradient``, with a rate for each parameter."""

    def update(grad: Params, state: Any, params: Params = None, **extra: Any) -> tuple[Params, Any]:
        return jax.tree.map(lambda rate, g: -rate * g, rates, grad), state

    return Transformation(lambda params: (), update)


def until_told(optimizer: Transformation) -> Rule:
    """Any optimizer, run until `gtol` or the step limit stops it."""
    return Rule(optimizer, lambda state: False)


def until_still(optimizer: Transformation, objective: Objective) -> Rule:
    """Any optimizer, run until its steps change nothing."""

    def init(params: Params) -> tuple[Any, Array]:
        return optimizer.init(params), jnp.int32(0)

    def update(grad: Params, state: Any, params: Params, *, value: Array, **extra: Any) -> tuple[Params, Any]:
        step, inner = optimizer.update(grad, state[0], params, value=value, **extra)
        still = stands_still(Point(params, value, grad), step, objective.size)
        return step, (inner, jnp.where(still, state[1] + 1, 0))

    return Rule(Transformation(init, update), lambda state: state[1] >= PATIENCE)


def stands_still(point: Point, step: Params, size: Any) -> Array:
    """Whether no parameter's step matters: to its own last bits, or to the MSE. Neither test depends on units.

    A slow descent gains only a sliver of what is left at each step, so the gain must be far below the MSE's rounding.
    """
    eps = jnp.finfo(point.mse.dtype).eps

    def negligible(w: Array, g: Array, dw: Array) -> Array:
        return jnp.all((jnp.abs(dw) <= 4 * eps * jnp.abs(w)) | (jnp.abs(g * dw) <= eps**1.5 * point.mse))

    exact = point.mse <= (4 * eps * size) ** 2
    return exact | jax.tree.reduce(jnp.logical_and, jax.tree.map(negligible, point.params, point.grad, step))
