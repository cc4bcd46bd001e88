"""Walks a traced model: to run it with usable derivatives, and to see whether it treats each row alone."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend import core

from jaxgd.backend.forward_mode import bind
from jaxgd.backend.tracing import is_settled
from jaxgd.model import elementary, rounding
from jaxgd.model.special import PRIMITIVES

# Where these are finite, their derivative can still be infinite or NaN: sqrt(0), 0**n, 1/(1 + exp(800)).
STEEP = frozenset(
    "sqrt rsqrt cbrt pow div exp exp2 expm1 log log2 log1p tanh logistic erf erfc atan atan2 asin acos acosh".split()
)
ELEMENTWISE = STEEP.union(
    PRIMITIVES,
    "add add_any sub mul neg abs sign square integer_pow rem max min clamp select_n floor ceil round sin cos tan sinh "
    "cosh asinh atanh lgamma digamma igamma igammac erf_inv bessel_i0e bessel_i1e lt le gt ge eq ne and or not xor "
    "is_finite convert_element_type stop_gradient copy copy_p real imag complex conj".split(),
)
_COSTLY = frozenset({"while", "scan", "custom_vmap_call", "custom_jvp_call", "pure_callback"})


def inner_jaxpr(eqn: Any) -> Any:
    """The jaxpr that an equation merely calls, if any."""
    if eqn.primitive.name in ("jit", "pjit"):
        return eqn.params["jaxpr"]
    return eqn.params["call_jaxpr"] if eqn.primitive.name == "custom_jvp_call" else None


def _plain_call(eqn: Any) -> Any:
    """The same, but not of a function with a derivative rule, which looking inside would lose."""
    return None if eqn.primitive.name == "custom_jvp_call" else inner_jaxpr(eqn)


def walk(
    jaxpr: Any,
    arguments: Sequence[Any],
    apply: Callable[..., list[Any]],
    constant: Callable[[Any], Any] = lambda value: value,
    inlined: Callable[[Any], Any] = inner_jaxpr,
) -> list[Any]:
    """Interpret `jaxpr`. ``apply(eqn, *inputs)`` gives an equation's outputs, unless ``inlined(eqn)`` is a jaxpr."""
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], arguments, strict=True))

    def read(atom: Any) -> Any:
        return constant(atom.val) if isinstance(atom, core.Literal) else values[atom]

    for eqn in jaxpr.eqns:
        inputs, inner = [*map(read, eqn.invars)], inlined(eqn)
        if inner is None:
            outputs = apply(eqn, *inputs)
        else:
            outputs = walk(inner.jaxpr, [*map(constant, inner.consts), *inputs], apply, constant, inlined)
        values.update(zip(eqn.outvars, outputs, strict=True))
    return [*map(read, jaxpr.outvars)]


def primitives(jaxpr: Any) -> set[str]:
    names: set[str] = set()
    for eqn in jaxpr.eqns:
        inner = inner_jaxpr(eqn)
        names |= {eqn.primitive.name} if inner is None else primitives(inner.jaxpr)
    return names


def run(jaxpr: Any, arguments: Sequence[Any]) -> Array:
    """Evaluate `jaxpr`. Each steep operation has a slope of zero where its true one is not finite, so that the terms
    beside it keep their derivatives.
    """
    # A branch that is not taken may be NaN, and a product would pass that on to the other factor's derivative.
    guarded = STEEP | {"sin", "cos"} | ({"mul"} if "select_n" in primitives(jaxpr) else set())

    def apply(eqn: Any, *inputs: Any) -> list[Any]:
        steep = eqn.primitive.name in guarded or eqn.params.get("y", 0) < 0  # a negative integer power
        real = all(atom.aval.dtype == np.float64 for atom in eqn.invars)
        return [_with_finite_slopes(eqn)(*inputs)] if steep and real else bind(eqn, *inputs)

    return _with_exact_jumps(jaxpr, arguments, apply)


class _Twice(NamedTuple):
    """A value as it is computed for speed, and as NumPy would round it if it feeds a jump."""

    fast: Any
    exact: Any

    @classmethod
    def same(cls, value: Any) -> "_Twice":
        return cls(value, value)


def _with_exact_jumps(jaxpr: Any, arguments: Sequence[Any], apply: Callable[..., list[Any]]) -> Array:
    """Evaluate `jaxpr` by `apply`, but give each `floor`, comparison or other jump its exactly rounded inputs."""
    feeds_a_jump, numbers = _feeding_jumps(jaxpr), itertools.count()

    def both(eqn: Any, *inputs: _Twice) -> list[_Twice]:
        is_needed_exactly = next(numbers) in feeds_a_jump
        if rounding.is_jump(eqn):
            return [*map(_Twice.same, bind(eqn, *map(_exact_with_slope, inputs)))]
        fast_inputs, inner = [each.fast for each in inputs], _plain_call(eqn)
        if inner is None:
            fast = apply(eqn, *fast_inputs)
        else:
            fast = walk(inner.jaxpr, [*inner.consts, *fast_inputs], apply, inlined=_plain_call)
        if not is_needed_exactly:
            return [*map(_Twice.same, fast)]
        return [*map(_Twice, fast, rounding.exactly(eqn, *(jax.lax.stop_gradient(each.exact) for each in inputs)))]

    return walk(jaxpr, [*map(_Twice.same, arguments)], both, _Twice.same, _inexact_call)[0].fast


def _exact_with_slope(value: _Twice) -> Any:
    """A remainder has a derivative between its jumps, which only the fast value carries."""
    if value.exact is value.fast:
        return value.fast
    return value.exact + finite(value.fast - jax.lax.stop_gradient(value.fast))


def _inexact_call(eqn: Any) -> Any:
    return None if rounding.has_exact_form(eqn) else _plain_call(eqn)


def _feeding_jumps(jaxpr: Any) -> set[int]:
    """The equations that lead to a jump. A loop or a solver is not run twice for that.

    They are numbered in the order of `walk`, which `_with_exact_jumps` follows by inlining the same calls.
    """
    found: set[int] = set()
    numbers, nothing = itertools.count(), frozenset[int]()

    def with_ancestors(eqn: Any, *inputs: frozenset[int]) -> list[frozenset[int]]:
        number, ancestors = next(numbers), nothing.union(*inputs)
        if rounding.is_jump(eqn):
            found.update(ancestors)
        ends_here = rounding.is_jump(eqn) or eqn.primitive.name in _COSTLY
        return [nothing if ends_here else ancestors | {number}] * len(eqn.outvars)

    walk(jaxpr, [nothing] * len(jaxpr.invars), with_ancestors, lambda _: nothing, _inexact_call)
    return found


def finite(values: Array) -> Array:
    return jnp.where(jnp.abs(values) < jnp.inf, values, 0)


# The value and the derivative by each input, for operations that we do faster than XLA or in fewer steps than JAX.
_RULES: dict[str, Callable[..., tuple[Array, ...]]] = {
    "sin": lambda u: (elementary.sin(u), elementary.cos(u)),
    "cos": lambda u: (elementary.cos(u), -elementary.sin(u)),
    "log": lambda u: (elementary.log(u), 1 / u),
    "pow": elementary.power,
    "div": lambda u, v: (ratio := u / v, inverse := 1 / v, -ratio * inverse),
}


def _with_finite_slopes(eqn: Any) -> Callable[..., Array]:
    rule = _RULES.get(eqn.primitive.name)

    @jax.custom_jvp
    def function(*inputs: Array) -> Array:
        return rule(*inputs)[0] if rule else bind(eqn, *inputs)[0]

    def by_one(at: int, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        def of_one(value: Array) -> Array:
            return bind(eqn, *inputs[:at], value, *inputs[at + 1 :])[0]

        return jax.jvp(of_one, (inputs[at],), (jnp.ones_like(inputs[at]),))

    def derivative(inputs: Any, tangents: Any) -> tuple[Array, Array]:
        known, parts = rule and rule(*inputs), []
        for at, tangent in enumerate(tangents):
            if not isinstance(tangent, SymbolicZero):
                value, slope = (known[0], known[at + 1]) if known else by_one(at, inputs)
                parts.append(finite(slope) * tangent)
        return value, jnp.broadcast_to(functools.reduce(jnp.add, parts), value.shape)

    function.defjvp(derivative, symbolic_zeros=True)
    return function


@functools.cache
def any_rows() -> Any:
    """A symbolic number of rows."""
    return jax.export.symbolic_shape("rows")[0]


def _is_elementwise(eqn: Any) -> bool:
    """Each release of JAX brings new primitives. One with like shapes and only harmless options mixes nothing."""
    if eqn.primitive.name in ELEMENTWISE:
        return True
    same_shapes = all(atom.aval.shape in ((), eqn.outvars[0].aval.shape) for atom in eqn.invars)
    return same_shapes and is_settled(eqn.primitive) and eqn.params.keys() <= {"accuracy", "new_dtype", "unroll"}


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
        if name == "scan":  # over something other than the rows, such as the coefficients of a polynomial
            return isinstance(eqn.params["length"], int) and all(map(keeps_rows_apart, eqn.params["jaxpr"].jaxpr.eqns))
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
        if name == "gather":  # as in x[:, 0], where the rows are taken whole
            return not row_axes(eqn.invars[1])
        if name == "dot_general":
            summed = eqn.params["dimension_numbers"][0]
            return not any(set(row_axes(atom)) & set(axes) for atom, axes in zip(eqn.invars, summed, strict=True))
        shaping = ("broadcast_in_dim", "slice", "squeeze", "concatenate", "transpose", "split", "stack", "unstack")
        reductions = "reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "argmax", "argmin"
        return _is_elementwise(eqn) or name in shaping or name in reductions

    return row_axes(jaxpr.outvars[0]) == [0] and all(map(keeps_rows_apart, jaxpr.eqns))
