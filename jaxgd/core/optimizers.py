"""A user's optax optimizer, in a form that can be an argument of compiled code."""

import dataclasses
from typing import Any

import jax

from jaxgd.backend.tracing import Traced, trace
from jaxgd.core.objective import Objective, Params
from jaxgd.core.rules import Transformation
from jaxgd.errors import InputError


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


def with_extra_args(optimizer: Any) -> Any:
    """The optimizer, made to ignore the arguments that only line searches take."""
    import optax

    if not (callable(getattr(optimizer, "init", None)) and callable(getattr(optimizer, "update", None))):
        raise InputError(
            f"optimizer must be an optax optimizer, such as optax.sgd(0.01) or optax.adam(0.01), not {optimizer!r}."
        )
    return optax.with_extra_args_support(optimizer)


def trace_optimizer(optimizer: Any, params: Params, objective: Objective, axes: Any = None) -> Optimizer:
    """`params` and `objective` give only shapes. The optimizer takes extra arguments, with the MSE as `value_fn`."""

    def update(grad: Params, state: Any, params: Params, value: Any, objective: Objective) -> tuple[Params, Any]:
        step, new = optimizer.update(grad, state, params, value=value, grad=grad, value_fn=lambda w: objective(w))
        return step, jax.tree.map(lambda leaf, old: jax.numpy.asarray(leaf, old.dtype), new, state)

    init = trace(optimizer.init, params, hoist=True)
    state = jax.tree.unflatten(init.program.outputs, [_like(var.aval) for var in init.program.jaxpr.outvars])
    value = jax.ShapeDtypeStruct((), jax.numpy.result_type(*(leaf.dtype for leaf in jax.tree.leaves(params))))
    return Optimizer(init, trace(update, params, state, params, value, objective, hoist=True, axes=axes))


def _like(aval: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype)
