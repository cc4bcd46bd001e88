"""Sines, logarithms and powers in plain arithmetic, which XLA vectorises.

Its own call the C library for one number at a time, and take ten times as long. These are as accurate, but for a power,
whose error grows with its logarithm as that of exp does with its argument.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd.backend.unstable import computed_once

# π and ln 2 as sums, whose leading parts are so short that their products with whole numbers are exact.
_PI = (3.1415926534682512, 1.2154201012607932e-10, 4.044532497591901e-21)
_LN2 = (0.6931471803691238, 1.9082149292705877e-10)
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 12)]  # Taylor's, to 1e-18 within ±π/2
_ARTANH = [1 / (2 * k + 1) for k in range(1, 11)]
_ROOT_HALF = np.float64(math.sqrt(0.5)).view(np.int64)


def _odd_series(u: Array, coefficients: list[float]) -> Array:
    square = u * u
    rest = coefficients[-1] * square
    for coefficient in coefficients[-2::-1]:
        rest = (rest + coefficient) * square
    return u + u * rest


def _sine(angle: Array, shift: float) -> Array:
    """sin(angle + shift·π), from the series about the nearest zero."""
    half_turns = jnp.floor(angle * (1 / math.pi) + (shift + 0.5))
    for part in _PI:
        angle = angle - (half_turns - shift) * part
    angle = jnp.clip(angle, -2, 2)  # past 1e15 an angle is all rounding
    return _odd_series(jnp.where(half_turns == 2 * jnp.floor(half_turns * 0.5), angle, -angle), _SINE)


def _logarithm(value: Array) -> Array:
    """With value = m·2ᵉ and m near 1, it is e·ln 2 + 2·artanh((m − 1)/(m + 1))."""
    bits = lax.bitcast_convert_type(value, np.int64)
    exponent = (bits - _ROOT_HALF) >> 52
    mantissa = lax.bitcast_convert_type(bits - (exponent << 52), np.float64)
    twos = exponent.astype(np.float64)
    found = twos * _LN2[0] + (2 * _odd_series((mantissa - 1) / (mantissa + 1), _ARTANH) + twos * _LN2[1])
    return jnp.where(value > 0, jnp.where(value == jnp.inf, value, found), jnp.where(value == 0, -jnp.inf, jnp.nan))


def sin(angle: Array) -> Array:
    return computed_once(_sin, angle)


def cos(angle: Array) -> Array:
    return computed_once(_cos, angle)


def log(value: Array) -> Array:
    return computed_once(_logarithm, value)


_sin, _cos = jax.tree_util.Partial(_sine, shift=0.0), jax.tree_util.Partial(_sine, shift=0.5)


def power(base: Array, exponent: Array) -> tuple[Array, Array, Array]:
    """The value, and its derivatives by the base and by the exponent."""
    logarithm = log(jnp.abs(base))
    even = exponent == 2 * jnp.floor(exponent / 2)
    of_negative = jnp.where(even, 1.0, jnp.where(exponent == jnp.floor(exponent), -1.0, jnp.nan))
    value = jnp.exp(jnp.where(exponent == 0, 0, exponent * logarithm)) * jnp.where(base < 0, of_negative, 1)
    return value, jnp.where(exponent == 1, 1, exponent * value / base), value * logarithm
