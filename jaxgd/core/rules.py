"""Step rules: an optax transformation, how to tell that it has arrived, and how it enters compiled code."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxgd.backend.tracing import Traced, trace
from jaxgd.core.batching import any_lane
from jaxgd.core.bounds import Box
from jaxgd.core.curvature import Curvature
from jaxgd.core.objective import Objective, Params, Point
from jaxgd.errors import InputError

# Momentum and warm-up schedules can stand still for a step or two without having arrived.
PATIENCE = 5
# A change of up to this many units in the last place is rounding.
LAST_BITS = 4
# Parameters are probed one by one, so that their units do not matter, or in this many groups if there are more.
GROUPS = 32
# What the optimizers with these states need, and a descent of the MSE does not have.
UNSUPPORTED = {
    "LookaheadState": "lookahead needs a fast and a slow copy of the parameters. Pass its inner optimizer",
    "DifferentiallyPrivateAggregateState": "dpsgd needs a gradient for each row, not their mean. Use optax.sgd",
}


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


def until_still(optimizer: Transformation, objective: Objective, box: Box | None = None) -> Rule:
    """Any optimizer, run until its steps change nothing and no step downhill would."""

    def init(params: Params) -> tuple[Any, Array]:
        return optimizer.init(params), jnp.int32(0)

    def update(grad: Params, state: Any, params: Params, *, value: Array, **extra: Any) -> tuple[Params, Any]:
        step, inner = optimizer.update(grad, state[0], params, value=value, **extra)
        point = Point(params, value, grad if box is None else jnp.where(box.blocks(params, -grad), 0, grad))
        still = jnp.where(stands_still(point, step, objective.size), state[1] + 1, 0)

        def confirmed() -> Array:
            return jnp.where((still < PATIENCE) | is_lowest(objective, point, still == PATIENCE), still, 0)

        return step, (inner, lax.cond(any_lane(still == PATIENCE), confirmed, lambda: still))

    return Rule(Transformation(init, update), lambda state: state[1] >= PATIENCE)


def stands_still(point: Point, step: Params, size: Any) -> Array:
    """Whether no parameter's step matters: to its own last bits, or to the MSE. Neither test depends on units.

    A slow descent gains only a sliver of what is left at each step, so the gain must be far below the MSE's rounding.
    """
    eps = jnp.finfo(point.mse.dtype).eps

    def negligible(w: Array, g: Array, dw: Array) -> Array:
        return jnp.all((jnp.abs(dw) <= LAST_BITS * eps * jnp.abs(w)) | (jnp.abs(g * dw) <= eps**1.5 * point.mse))

    exact = point.mse <= (LAST_BITS * eps * size) ** 2
    return exact | jax.tree.reduce(jnp.logical_and, jax.tree.map(negligible, point.params, point.grad, step))


def least_gain(value: Array, size: Any) -> Array:
    """The smallest fall of the MSE that counts: well above its rounding, and above where a slow descent stalls."""
    eps = jnp.finfo(value.dtype).eps
    share = eps ** (2 / 3)
    return share * value + (share * size) ** 2 + LAST_BITS**2 * eps * size * jnp.sqrt(value)


def is_lowest(objective: Objective, point: Point, due: Array) -> Array:
    """Whether no group of parameters can lower the MSE. It is False unless `due`.

    An optimizer also stands still while it accumulates, warms up, has spent its schedule or freezes a parameter.
    So each group takes the step for which its gradient promises the least gain that counts. At a minimum that step
    is far too long, and the MSE rises.
    """
    (vector, unravel), slope = ravel_pytree(point.params), ravel_pytree(point.grad)[0]
    groups, gain = min(len(vector), GROUPS), least_gain(point.mse, objective.size)

    def probe(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        group, lowest = carry
        part = jnp.where(jnp.arange(len(vector)) // -(-len(vector) // groups) == group, slope, 0)
        square = jnp.sum(part**2)
        gained = point.mse - objective(unravel(vector - gain / jnp.where(square > 0, square, 1) * part))
        return group + 1, lowest & ~(jnp.abs(gained - gain) < gain / 2)

    return lax.while_loop(lambda carry: any_lane(carry[1]) & (carry[0] < groups), probe, (jnp.int32(0), due))[1]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Optimizer:
    """The traces of an optimizer's two functions. Its learning rate and other numbers are leaves."""

    init: Traced
    update: Traced

    def on(self, objective: Objective) -> Transformation:
        def update(grad: Params, state: Any, params: Params, *, value: Any, **extra: Any) -> tuple[Params, Any]:
            return self.update(grad, state, params, value, objective)

        return Transformation(self.init, update)


def with_extra_args(optimizer: Any) -> Transformation:
    """The user's optimizer, given the MSE under the name by which it asks for it."""
    import optax

    if not (callable(getattr(optimizer, "init", None)) and callable(getattr(optimizer, "update", None))):
        raise InputError(
            "{option.optimizer} must be an optax optimizer, such as optax.sgd(0.01) or optax.adam(0.01), not {value}.",
            code="not_an_optimizer",
            value=repr(optimizer),
        )

    def update(slope: Params, state: Any, params: Params, /, **extra: Any) -> tuple[Params, Any]:
        parts = str(jax.tree.structure(state))
        for name, need in UNSUPPORTED.items():
            if name in parts:
                raise InputError("This optimizer cannot be used: {cause}.", code="unsupported_optimizer", cause=need)
        mse = extra["value_fn"]
        if "SAMState" in parts:  # which refuses every other argument, as line searches refuse these
            extra = {"grad_fn": lambda w, _: jax.grad(mse)(w)}
        elif "SophiaState" in parts or "HutchinsonState" in parts:
            extra["obj_fn"] = mse
        try:
            return optax.with_extra_args_support(optimizer).update(slope, state, params, **extra)
        except (TypeError, ValueError, AttributeError, LookupError) as error:
            raise InputError(
                "The optimizer's update failed: {cause}. It is given the gradient of the MSE, its state, the "
                "parameters and {arguments:list}. Wrap it to supply anything else.",
                code="optimizer_update_failed",
                cause=str(error),
                arguments=list(extra),
            ) from error

    return Transformation(optimizer.init, update)


def trace_optimizer(optimizer: Any, params: Params, objective: Objective, axes: Any = None) -> Optimizer:
    """`params` and `objective` give only shapes. The optimizer takes extra arguments, with the MSE as `value_fn`."""

    def update(grad: Params, state: Any, params: Params, value: Any, objective: Objective) -> tuple[Params, Any]:
        step, new = optimizer.update(grad, state, params, value=value, grad=grad, value_fn=lambda w: objective(w))
        return step, jax.tree.map(lambda leaf, old: jnp.asarray(leaf, old.dtype), new, state)

    init = trace(optimizer.init, params, hoist=True)
    state = jax.tree.unflatten(init.program.outputs, [_like(var.aval) for var in init.program.jaxpr.outvars])
    value = jax.ShapeDtypeStruct((), jnp.result_type(*(leaf.dtype for leaf in jax.tree.leaves(params))))
    return Optimizer(init, trace(update, params, state, params, value, objective, hoist=True, axes=axes))


def _like(aval: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype)
