"""Sines, logarithms and powers in plain float64 arithmetic, which XLA vectorises. All work elementwise.

XLA's own call the C library for one number at a time, and take ten times as long. Here the argument is reduced to a
small range by the method of Cody and Waite, and a Taylor series does the rest. The results are as accurate as XLA's,
except that the error of a power grows with its logarithm, as that of exp does with its argument.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd.backend.unstable import computed_once

# π and ln 2 as sums, whose leading parts have so few bits that their products with whole numbers are exact.
_PI_PARTS = (3.1415926534682512, 1.2154201012607932e-10, 4.044532497591901e-21)
_LN2_HEAD = 0.6931471803691238
_LN2_TAIL = 1.9082149292705877e-10
# The coefficients of u³, u⁵, … in sin u. They reach 1e-18 for |u| ≤ π/2.
_SINE_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 12)]
# The same for artanh u. They reach 1e-18 for |u| ≤ 0.172, which is all that a logarithm needs.
_ARTANH_SERIES = [1 / (2 * k + 1) for k in range(1, 11)]
# A reduced angle lies within ±π/2. It is clipped a little beyond that, since past 1e15 an angle is all rounding.
_LARGEST_REDUCED_ANGLE = 2
# The bits of a float64 below its exponent.
_MANTISSA_BITS = 52
# Subtracting the bits of √½ gives an exponent that leaves the mantissa between √½ and √2.
_BITS_OF_ROOT_HALF = np.float64(math.sqrt(0.5)).view(np.int64)


def sin(angle: Array) -> Array:
    """Return the sine, as a call that XLA computes only once."""
    return computed_once(_sine, angle)


def cos(angle: Array) -> Array:
    """Return the cosine, as a call that XLA computes only once."""
    return computed_once(_cosine, angle)


def log(value: Array) -> Array:
    """Return the natural logarithm, as a call that XLA computes only once."""
    return computed_once(_logarithm, value)


def power(base: Array, exponent: Array) -> tuple[Array, Array, Array]:
    """Return base**exponent, its derivative by the base, and its derivative by the exponent."""
    logarithm = log(jnp.abs(base))
    is_even = exponent == 2 * jnp.floor(exponent / 2)
    sign_for_negative_base = jnp.where(is_even, 1.0, jnp.where(exponent == jnp.floor(exponent), -1.0, jnp.nan))
    magnitude = jnp.exp(jnp.where(exponent == 0, 0, exponent * logarithm))
    value = magnitude * jnp.where(base < 0, sign_for_negative_base, 1)
    return value, jnp.where(exponent == 1, 1, exponent * value / base), value * logarithm


def cos_and_sin(angle: Array) -> tuple[Array, Array]:
    """Return the cosine and the sine as inline arithmetic, for use inside another special function."""
    return _cosine(angle), _sine(angle)


def finite(values: Array) -> Array:
    """Return `values` with zero in place of each one that is infinite or NaN."""
    return jnp.where(jnp.abs(values) < jnp.inf, values, 0)


def _shifted_sine(angle: Array, shift: float) -> Array:
    """Return sin(angle + shift·π), from the series about the nearest zero."""
    half_turns = jnp.floor(angle * (1 / math.pi) + (shift + 0.5))
    for part in _PI_PARTS:
        angle = angle - (half_turns - shift) * part
    angle = jnp.clip(angle, -_LARGEST_REDUCED_ANGLE, _LARGEST_REDUCED_ANGLE)
    is_even = half_turns == 2 * jnp.floor(half_turns * 0.5)
    return _odd_series(jnp.where(is_even, angle, -angle), _SINE_SERIES)


_sine = jax.tree_util.Partial(_shifted_sine, shift=0.0)
_cosine = jax.tree_util.Partial(_shifted_sine, shift=0.5)


def _logarithm(value: Array) -> Array:
    """Return e·ln 2 + 2·artanh((m − 1)/(m + 1)), where value = m·2ᵉ and m is near 1."""
    bits = lax.bitcast_convert_type(value, np.int64)
    exponent = (bits - _BITS_OF_ROOT_HALF) >> _MANTISSA_BITS
    mantissa = lax.bitcast_convert_type(bits - (exponent << _MANTISSA_BITS), np.float64)
    doublings = exponent.astype(np.float64)
    head = doublings * _LN2_HEAD
    of_mantissa = 2 * _odd_series((mantissa - 1) / (mantissa + 1), _ARTANH_SERIES)
    logarithm = head + (of_mantissa + doublings * _LN2_TAIL)
    return jnp.where(value > 0, jnp.where(value == jnp.inf, value, logarithm), jnp.where(value == 0, -jnp.inf, jnp.nan))


def _odd_series(u: Array, coefficients: list[float]) -> Array:
    """Return u + c₀u³ + c₁u⁵ + …, by Horner's rule. The leading term is added last, which keeps its digits."""
    square = u * u
    higher_terms = coefficients[-1] * square
    for coefficient in coefficients[-2::-1]:
        higher_terms = (higher_terms + coefficient) * square
    return u + u * higher_terms
