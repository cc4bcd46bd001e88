"""Computes the inputs of a discontinuous operation with the same rounding as NumPy.

XLA and the functions in `elementary` may be off in the last digit: 49/49 is taken as 49·(1/49), which is below 1. That
does not harm a smooth curve, but `floor` or a comparison turns it into a whole jump. So every value that feeds a jump
is computed twice: once for speed and with derivatives, and once exactly. Only the jump sees the exact one. A model
with no jump is compiled as if this module did not exist.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn

from jaxgd.backend.forward_mode import bind
from jaxgd.model.elementary import finite
from jaxgd.model.jaxprs import inner_jaxpr_without_rule, is_float64, truncates, walk
from jaxgd.model.operations import Trait, primitives_with
from jaxgd.model.special import NAME_PREFIX

_JUMPS = primitives_with(Trait.JUMP)
_COSTLY = primitives_with(Trait.COSTLY)


class _Twice(NamedTuple):
    """A value in both forms. They are the same object unless the value feeds a jump."""

    fast: Any
    exact: Any

    @classmethod
    def same(cls, value: Any) -> "_Twice":
        return cls(fast=value, exact=value)


def walk_with_exact_jumps(jaxpr: Jaxpr, arguments: Sequence[Any], apply: Callable[..., list[Any]]) -> Array:
    """Return the one output of `jaxpr`, evaluated by `apply` as in `walk`, but with exact inputs for each jump."""
    feeding_a_jump = _equations_feeding_jumps(jaxpr)
    equation_numbers = itertools.count()

    def apply_twice(equation: JaxprEqn, *inputs: _Twice) -> list[_Twice]:
        is_needed_exactly = next(equation_numbers) in feeding_a_jump
        if _is_jump(equation):
            return [*map(_Twice.same, bind(equation, *map(_exact_with_slope, inputs)))]
        fast_inputs = [value.fast for value in inputs]
        inner = inner_jaxpr_without_rule(equation)
        if inner is None:
            fast = apply(equation, *fast_inputs)
        else:
            fast = walk(inner.jaxpr, [*inner.consts, *fast_inputs], apply, inlined=inner_jaxpr_without_rule)
        if not is_needed_exactly:
            return [*map(_Twice.same, fast)]
        exact = _apply_exactly(equation, *(lax.stop_gradient(value.exact) for value in inputs))
        return [*map(_Twice, fast, exact)]

    outputs = walk(jaxpr, [*map(_Twice.same, arguments)], apply_twice, _Twice.same, _call_without_exact_form)
    return outputs[0].fast


def _equations_feeding_jumps(jaxpr: Jaxpr) -> set[int]:
    """Return the numbers of the equations that lead to a jump, short of any loop or solver, which is not run twice.

    They are numbered in the order of `walk`, which `walk_with_exact_jumps` follows by inlining the same calls.
    """
    feeding: set[int] = set()
    equation_numbers = itertools.count()
    nothing = frozenset[int]()

    def ancestors_of_outputs(equation: JaxprEqn, *inputs: frozenset[int]) -> list[frozenset[int]]:
        number = next(equation_numbers)
        ancestors = nothing.union(*inputs)
        if _is_jump(equation):
            feeding.update(ancestors)
        starts_afresh = _is_jump(equation) or equation.primitive.name in _COSTLY
        return [nothing if starts_afresh else ancestors | {number}] * len(equation.outvars)

    walk(jaxpr, [nothing] * len(jaxpr.invars), ancestors_of_outputs, lambda _: nothing, _call_without_exact_form)
    return feeding


def _is_jump(equation: JaxprEqn) -> bool:
    return (equation.primitive.name in _JUMPS or truncates(equation)) and is_float64(equation.invars[0])


def _exact_with_slope(value: _Twice) -> Any:
    """Return the exact value with the derivative of the fast one, which a remainder needs between its jumps."""
    if value.exact is value.fast:
        return value.fast
    return value.exact + finite(value.fast - lax.stop_gradient(value.fast))


def _call_without_exact_form(equation: JaxprEqn) -> ClosedJaxpr | None:
    """Return the jaxpr to inline for an equation. A call of log2 or log10 stays whole, since it has an exact form."""
    return None if _has_exact_form(equation) else inner_jaxpr_without_rule(equation)


def _apply_exactly(equation: JaxprEqn, *inputs: Any) -> list[Any]:
    """Return an equation's outputs as NumPy would round them."""
    if _has_exact_form(equation):
        return [_EXACT_FORMS[_operation_name(equation)](*map(jnp.asarray, inputs))]
    return bind(equation, *inputs)


def _has_exact_form(equation: JaxprEqn) -> bool:
    return _operation_name(equation) in _EXACT_FORMS and all(map(is_float64, equation.invars))


def _operation_name(equation: JaxprEqn) -> str:
    """Return the name of the equation's primitive, or that of the function in `special` that it calls."""
    called = equation.params["name"] if equation.primitive.name == "jit" else ""
    return called.removeprefix(NAME_PREFIX) if called.startswith(NAME_PREFIX) else equation.primitive.name


def _exact_logarithm(base: float, value: Array) -> Array:
    """Return the logarithm to this base, as a whole number at each power of the base."""
    logarithm = lax.log(value) / np.log(base)
    nearest_whole = jnp.round(logarithm)
    return jnp.where(_exact_power(jnp.full_like(value, base), nearest_whole) == value, nearest_whole, logarithm)


def _exact_power(base: Array, exponent: Array) -> Array:
    return jnp.where(exponent == 0.5, jnp.sqrt(base), jnp.power(_varying_like(base, exponent), exponent))


def _varying_like(value: Array, other: Array) -> Array:
    """Return `value` in a form that XLA cannot see is constant along `other`, and so cannot invert in advance."""
    return jnp.where(other == other, value, other)


def _rounded(value: Array) -> Array:
    """Return `value` in a form that XLA cannot fuse into the next operation or regroup with it."""
    return jnp.where(value == value, value, jnp.nan)


# By `_operation_name`. Any other operation is left to XLA.
_EXACT_FORMS: dict[str, Callable[..., Array]] = {
    "add": lambda u, v: _rounded(u + v),
    "sub": lambda u, v: _rounded(u - v),
    "mul": lambda u, v: _rounded(u * v),
    "div": lambda u, v: _rounded(u / _varying_like(v, u)),
    "pow": _exact_power,
    "exp2": lambda u: _exact_power(jnp.full_like(u, 2), u),
    "log2": functools.partial(_exact_logarithm, 2.0),
    "log10": functools.partial(_exact_logarithm, 10.0),
}
