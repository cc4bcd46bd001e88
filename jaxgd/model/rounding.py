"""Operations that round as NumPy's do, for the values that decide a jump.

XLA and our own elementary functions may be off in the last digit: 49/49 is taken as 49·(1/49), which is below 1. That
harms no smooth curve, but `floor` or a comparison turns it into a whole jump. So whatever feeds such an operation is
computed a second time, here.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd.backend.forward_mode import bind

# The primitives whose result jumps as their input changes.
JUMPS = frozenset("floor ceil round sign rem lt le gt ge eq ne".split())


@jax.jit
def _jaxgd_log2(value: Array) -> Array:
    return jnp.log(value) * (1 / math.log(2))


@jax.jit
def _jaxgd_log10(value: Array) -> Array:
    return jnp.log(value) * (1 / math.log(10))


# JAX's own dissolve into a logarithm and a product. These stay calls, which can be told by their names.
log2, log10 = _jaxgd_log2, _jaxgd_log10


def _logarithm(base: float, value: Array) -> Array:
    """Whole at each power of the base."""
    found = lax.log(value) / np.log(base)
    whole = jnp.round(found)
    return jnp.where(_power(jnp.full_like(value, base), whole) == value, whole, found)


def _power(base: Array, exponent: Array) -> Array:
    return jnp.where(exponent == 0.5, jnp.sqrt(base), jnp.power(_like_each_row(base, exponent), exponent))


def _like_each_row(value: Array, other: Array) -> Array:
    """`value`, in a form that XLA cannot see is the same for all the rows of `other`."""
    return jnp.where(other == other, value, other)


def _rounded(value: Array) -> Array:
    """`value`, in a form that XLA cannot fuse into the next operation or regroup with it."""
    return jnp.where(value == value, value, jnp.nan)


# By the name of a primitive, or of a function above.
_EXACT: dict[str, Callable[..., Array]] = {
    "add": lambda u, v: _rounded(u + v),
    "sub": lambda u, v: _rounded(u - v),
    "mul": lambda u, v: _rounded(u * v),
    "div": lambda u, v: _rounded(u / _like_each_row(v, u)),
    "pow": _power,
    "exp2": lambda u: _power(jnp.full_like(u, 2), u),
    "log2": functools.partial(_logarithm, 2.0),
    "log10": functools.partial(_logarithm, 10.0),
}


def has_exact_form(eqn: Any) -> bool:
    return _name(eqn) in _EXACT and all(atom.aval.dtype == np.float64 for atom in eqn.invars)


def _name(eqn: Any) -> str:
    function = eqn.params["name"] if eqn.primitive.name == "jit" else ""
    return function.removeprefix("_jaxgd_") if function.startswith("_jaxgd_") else eqn.primitive.name


def is_jump(eqn: Any) -> bool:
    truncates = eqn.primitive.name == "convert_element_type" and eqn.params["new_dtype"].kind in "iu"
    return (eqn.primitive.name in JUMPS or truncates) and eqn.invars[0].aval.dtype == np.float64


def exactly(eqn: Any, *inputs: Any) -> list[Any]:
    """An equation's outputs."""
    return [_EXACT[_name(eqn)](*map(jnp.asarray, inputs))] if has_exact_form(eqn) else bind(eqn, *inputs)
