"""Walks a traced model: to run it with usable derivatives, and to see whether it treats each row alone."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxgd.backend.interpreter import bind, inner_jaxpr, walk
from jaxgd.model.special import PRIMITIVES

# Where these are finite, their derivative can still be infinite or NaN: sqrt(0), 0**n, 1/(1 + exp(800)).
STEEP = frozenset(
    "sqrt rsqrt cbrt pow div exp exp2 expm1 log log1p tanh logistic erf erfc atan atan2 asin acos acosh".split()
)
ELEMENTWISE = STEEP.union(
    PRIMITIVES,
    "add add_any sub mul neg abs sign square integer_pow rem max min clamp select_n floor ceil round sin cos tan sinh "
    "cosh asinh atanh lgamma digamma igamma igammac erf_inv bessel_i0e bessel_i1e lt le gt ge eq ne and or not xor "
    "is_finite convert_element_type stop_gradient copy copy_p real imag complex conj".split(),
)


def primitives(jaxpr: Any) -> set[str]:
    names: set[str] = set()
    for eqn in jaxpr.eqns:
        inner = inner_jaxpr(eqn)
        names |= {eqn.primitive.name} if inner is None else primitives(inner.jaxpr)
    return names


@jax.custom_jvp
def tamed(value: Array) -> Array:
    """The identity, with a derivative of zero where it is not finite. That is not linear, so it is for forward mode."""
    return value


@tamed.defjvp
def _tamed_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return tamed(primals[0]), tamed(jnp.where(jnp.isfinite(tangents[0]), tangents[0], 0))


def run_tamed(jaxpr: Any, arguments: Sequence[Any]) -> Array:
    """Evaluate `jaxpr`, taming each steep operation by itself, so that the terms beside it keep their derivatives."""

    def apply(eqn: Any, *inputs: Any) -> list[Any]:
        steep = eqn.primitive.name in STEEP or eqn.params.get("y", 0) < 0  # a negative integer power
        return [tamed(out) if steep and jnp.issubdtype(out.dtype, jnp.floating) else out for out in bind(eqn, *inputs)]

    return tamed(walk(jaxpr, arguments, apply, lambda value: value, custom=False)[0])


def works_row_by_row(jaxpr: Any) -> bool:
    """Whether each row of the result depends on that row of the input alone.

    `jaxpr` was traced with a symbolic number of rows, so its shapes show where the row axis is at every step.
    """

    def row_axes(atom: Any) -> list[int]:
        return [axis for axis, size in enumerate(atom.aval.shape) if not isinstance(size, int)]

    def keeps_rows_apart(eqn: Any) -> bool:
        name, inner = eqn.primitive.name, inner_jaxpr(eqn)
        if inner is not None:
            return all(map(keeps_rows_apart, inner.jaxpr.eqns))
        inputs = [atom for atom in eqn.invars if row_axes(atom)]
        if name == "dim_as_value" or not all(len(row_axes(var)) <= 1 for var in eqn.outvars):
            return False
        if not inputs:
            return name == "broadcast_in_dim" or not any(map(row_axes, eqn.outvars))
        rows = inputs[0].aval.shape[row_axes(inputs[0])[0]]
        if not all(row_axes(var) and var.aval.shape[row_axes(var)[0]] == rows for var in eqn.outvars):
            return False
        if name == "reshape":  # only adding or removing axes of length one
            before, after = ([n for n in atom.aval.shape if n != 1] for atom in (inputs[0], eqn.outvars[0]))
            return before == after and eqn.params["dimensions"] is None
        if name == "dot_general":
            summed = eqn.params["dimension_numbers"][0]
            return not any(set(row_axes(atom)) & set(axes) for atom, axes in zip(eqn.invars, summed, strict=True))
        shaping = ("broadcast_in_dim", "slice", "squeeze", "concatenate", "transpose", "split", "stack", "unstack")
        return (
            name in ELEMENTWISE or name in shaping or name in ("reduce_sum", "reduce_prod", "reduce_max", "reduce_min")
        )

    return row_axes(jaxpr.outvars[0]) == [0] and all(map(keeps_rows_apart, jaxpr.eqns))
