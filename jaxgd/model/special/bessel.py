"""Bessel functions of the first kind, Jₙ(x), for whole n and any real x.

Small arguments use Miller's downward recurrence, and large ones Hankel's asymptotic expansion. Both are computed for
every entry, and the one that suits is selected.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.model.elementary import cos_and_sin
from jaxgd.model.special.building_blocks import Complex, elementwise_primitive, polynomial

# From this |x| on, the terms of Hankel's expansion fall to 1e-16 before they begin to grow.
HANKEL_FROM = 20.0
# The number of terms that takes at that |x|.
HANKEL_TERMS = 24
# Miller's recurrence starts at this order, whose function is below 1e-17 for all smaller |x|.
MILLER_ORDER = 52


@functools.cache
def _bessel(order: int) -> Callable[..., Array]:
    """Return J of this order as a primitive. Its derivative brings in the neighbouring orders, as they are needed."""

    def compute(x: Array) -> Array:
        far = _by_hankel(order, jnp.maximum(abs(x), HANKEL_FROM)) * jnp.sign(x) ** order
        return jnp.where(abs(x) < HANKEL_FROM, _by_miller(order, jnp.clip(x, -HANKEL_FROM, HANKEL_FROM)), far)

    def slope(x: Array) -> Array:
        return (_bessel(order - 1)(x) - _bessel(order + 1)(x)) / 2 if order else -_bessel(1)(x)

    return elementwise_primitive(f"j{order}", compute, slope)


def _by_miller(order: int, x: Array) -> Array:
    """Return Jₙ(x) by the downward recurrence on fₙ = Jₙ·n!/(x/2)ⁿ, normalised so that J₀ + 2J₂ + 2J₄ + … is 1."""
    quarter_square = x**2 / 4
    f: dict[int, Any] = {MILLER_ORDER: 1.0, MILLER_ORDER - 1: 1.0}
    even_sum: Any = 0.0  # J₀ + J₂ + J₄ + …, by Horner's rule
    for n in range(MILLER_ORDER - 2, -1, -1):
        weight = 1 / ((n + 1) * (n + 2))
        f[n] = f[n + 1] - quarter_square * weight * f[n + 2]
        if n % 2 == 0:
            even_sum = f[n] + quarter_square * weight * even_sum
    return (x / 2) ** order / math.factorial(order) * f[order] / (2 * even_sum - f[0])


def _by_hankel(order: int, x: Array) -> Array:
    """Return Jₙ(x) for large positive x, as the real part of √(2/πx)·(P + iQ)·exp(i(x − (2n + 1)π/4))."""
    term_ratios = [(-1) ** (k + 1) * (4 * order**2 - (2 * k - 1) ** 2) / (8 * k) for k in range(1, HANKEL_TERMS)]
    coefficients = np.cumprod([1.0, *term_ratios]).tolist()
    reciprocal = 1 / x
    envelope = Complex(
        real=polynomial(coefficients[::2], reciprocal**2),
        imag=reciprocal * polynomial(coefficients[1::2], reciprocal**2),
    )
    # The phase is a factor of its own, since adding it to a large x would round.
    phase = -(2 * order + 1) * math.pi / 4
    wave = Complex(*cos_and_sin(x)).times(Complex(math.cos(phase), math.sin(phase)))
    return jnp.sqrt(2 / math.pi * reciprocal) * envelope.times(wave).real


j0 = _bessel(0)
j1 = _bessel(1)
