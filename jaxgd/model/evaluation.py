"""Runs a model's jaxpr inside a compiled program, with derivatives that a descent can use.

Plain automatic differentiation often gives NaN where the model itself is finite. The derivative of sqrt(k·x) by k at
x = 0 is ∞·0, and so is that of 1/(1 + exp(800·k)). One NaN spoils the whole Jacobian. Here each such operation gets a
slope of zero wherever its true slope is not finite, so the terms beside it keep their derivatives.

The same rules swap in the faster functions of `elementary`. `rounding` makes sure that their last digit never decides
a jump.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Jaxpr, JaxprEqn

from jaxgd.backend.forward_mode import bind
from jaxgd.model import elementary
from jaxgd.model.elementary import finite
from jaxgd.model.jaxprs import is_float64, primitives
from jaxgd.model.operations import Trait, primitives_with
from jaxgd.model.rounding import walk_with_exact_jumps


def _divide(numerator: Array, denominator: Array) -> tuple[Array, Array, Array]:
    ratio = numerator / denominator
    reciprocal = 1 / denominator
    return ratio, reciprocal, -ratio * reciprocal


# Each returns the value and then the derivative by each input, faster than XLA or in fewer steps than JAX.
_FAST_RULES: dict[str, Callable[..., tuple[Array, ...]]] = {
    "sin": lambda angle: (elementary.sin(angle), elementary.cos(angle)),
    "cos": lambda angle: (elementary.cos(angle), -elementary.sin(angle)),
    "log": lambda value: (elementary.log(value), 1 / value),
    "pow": elementary.power,
    "div": _divide,
}
_ALWAYS_GUARDED = primitives_with(Trait.STEEP).union(_FAST_RULES)


def run(jaxpr: Jaxpr, arguments: Sequence[Any]) -> Array:
    """Return the one output of `jaxpr` for these arguments, with a slope of zero wherever one is not finite."""
    # A branch that is not taken may be NaN, and a product would pass that on to the other factor's derivative.
    guarded = _ALWAYS_GUARDED | {"mul"} if "select_n" in primitives(jaxpr) else _ALWAYS_GUARDED

    def apply(equation: JaxprEqn, *inputs: Any) -> list[Any]:
        is_negative_power = equation.params.get("y", 0) < 0  # y is the exponent of integer_pow
        is_steep = equation.primitive.name in guarded or is_negative_power
        if is_steep and all(map(is_float64, equation.invars)):
            return [_with_finite_slopes(equation)(*inputs)]
        return bind(equation, *inputs)

    return walk_with_exact_jumps(jaxpr, arguments, apply)


def _with_finite_slopes(equation: JaxprEqn) -> Callable[..., Array]:
    """Return an elementwise equation as a function of its inputs, with a derivative rule that is always finite."""
    fast_rule = _FAST_RULES.get(equation.primitive.name)

    @jax.custom_jvp
    def function(*inputs: Array) -> Array:
        return fast_rule(*inputs)[0] if fast_rule else bind(equation, *inputs)[0]

    def derivative(inputs: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        by_fast_rule = fast_rule(*inputs) if fast_rule else None
        changes = []
        for position, tangent in enumerate(tangents):
            if isinstance(tangent, SymbolicZero):
                continue
            if by_fast_rule:
                value = by_fast_rule[0]
                slope = by_fast_rule[1 + position]
            else:
                value, slope = _value_and_slope(equation, inputs, position)
            changes.append(finite(slope) * tangent)
        return value, jnp.broadcast_to(functools.reduce(jnp.add, changes), value.shape)

    function.defjvp(derivative, symbolic_zeros=True)
    return function


def _value_and_slope(equation: JaxprEqn, inputs: tuple[Array, ...], position: int) -> tuple[Array, Array]:
    """Return an elementwise equation's value, and JAX's own derivative of it by the input at `position`."""

    def of_one_input(value: Array) -> Array:
        return bind(equation, *inputs[:position], value, *inputs[position + 1 :])[0]

    return jax.jvp(of_one_input, (inputs[position],), (jnp.ones_like(inputs[position]),))
