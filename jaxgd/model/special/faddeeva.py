"""The Faddeeva function w(z) = exp(−z²)·erfc(−iz), and from it the Voigt profile and erfcx.

For z = x + iy with y ≥ 0,

    w(z) = i/π ∫ exp(−t²)/(z − t) dt.

The integral is taken by the trapezoidal rule, with a correction for the pole at t = z. Derivatives follow from
w′ = 2i/√π − 2zw, or far from the origin from the asymptotic series in 1/z.
"""

import functools
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.model.elementary import cos_and_sin
from jaxgd.model.special.building_blocks import Complex, elementwise_primitive, polynomial

ROOT_PI = math.sqrt(math.pi)
# The trapezoidal rule on exp(−t²) has an error of exp(−(π/spacing)²), which this makes smaller than 1e-16.
NODE_SPACING = 0.5
# The first node that is left out has a weight below exp(−(nodes·spacing)²), which is as small.
NODES_EACH_SIDE = 12
# Beyond this |z|, exp(−z²) underflows on the real axis, and the asymptotic series takes over.
ASYMPTOTIC_FROM = 30.0
# At that |z| this many terms of the series are exact to rounding.
ASYMPTOTIC_TERMS = 7
# Added to a Gaussian width so that it may be 0. Its fifth power, which second derivatives need, is still a float.
NARROWEST_WIDTH = 1e-50


def _faddeeva(x: Any, y: Array) -> Complex:
    """Return w(x + iy) for y ≥ 0.

    The nodes move with x so that none comes near it. The real part is then a sum of positive terms, which keeps its
    digits however small it is. The terms share one denominator, since XLA makes a kernel of each division.
    """
    clipped_x = jnp.clip(x, -ASYMPTOTIC_FROM, ASYMPTOTIC_FROM)
    offset = clipped_x - NODE_SPACING * (jnp.floor(clipped_x / NODE_SPACING) + 0.5)  # of every node
    unit = 1 / (1 + abs(x) + y)  # for distances, which keeps the common denominator in range
    # The offset changes the weight of the lowest node by one factor, and that of each next node by another.
    lowest_weight = jnp.exp(offset * (2 * NODES_EACH_SIDE * NODE_SPACING - offset))
    weight_ratio = jnp.exp(-2 * NODE_SPACING * offset)

    real_sum: Any = 0.0
    imag_sum: Any = 0.0
    denominator: Any = 1.0
    for node in NODE_SPACING * np.arange(NODES_EACH_SIDE, -NODES_EACH_SIDE - 1, -1):
        distance = (x - offset - float(node)) * unit
        squared_modulus = distance**2 + (y * unit) ** 2
        term = denominator * (NODE_SPACING / math.pi * math.exp(-(node**2)))
        real_sum = real_sum * weight_ratio * squared_modulus + term
        imag_sum = imag_sum * weight_ratio * squared_modulus + term * distance
        denominator = denominator * squared_modulus

    # The rule misses a part of the pole at t = z, unless that is at least π/spacing from the real axis.
    clipped_y = jnp.minimum(y, math.pi / NODE_SPACING)
    pole = jnp.where(
        clipped_y == y,
        2 * denominator * jnp.exp(clipped_y**2 - x**2) / (1 + jnp.exp(math.tau / NODE_SPACING * clipped_y)),
        0,
    )
    cos, sin = cos_and_sin(2 * clipped_x * clipped_y)
    return Complex(
        real=(lowest_weight * unit * (y * unit) * real_sum + pole * cos) / denominator,
        imag=(lowest_weight * unit * imag_sum - pole * sin) / denominator,
    )


def _asymptotic_series(order: int) -> list[float]:
    """Return coefficients such that, far out, this derivative of w is i/z**(order + 1) times a polynomial in 1/z²."""
    return [
        (-1) ** order * math.factorial(2 * k + order) / (math.factorial(k) * 4**k * ROOT_PI)
        for k in range(ASYMPTOTIC_TERMS)
    ]


def _asymptotic_sum(order: int, inverse_square: Complex) -> Complex:
    """Return i times the polynomial of `_asymptotic_series` at 1/z²."""
    total = Complex(0.0, 0.0)
    for coefficient in reversed(_asymptotic_series(order)):
        product = total.times(inverse_square)
        total = Complex(product.real, product.imag + coefficient)
    return total


def _derivatives(order: int, x: Array, y: Array) -> list[Complex]:
    """Return w and its derivatives up to `order`, at z = x + iy.

    They follow the recurrence w⁽ⁿ⁺¹⁾ = −2(z·w⁽ⁿ⁾ + n·w⁽ⁿ⁻¹⁾). That cancels far out, where the series is used instead.
    """
    previous = Complex(0.0, -1 / ROOT_PI)  # which, with a factor of one, makes the first step w′ = 2i/√π − 2zw
    current = Complex(_faddeeva_real(x, y), _faddeeva_imag(x, y))
    inverse_squared_modulus = 1 / jnp.maximum(x**2 + y**2, 1)
    inverse = Complex(x * inverse_squared_modulus, -y * inverse_squared_modulus)
    inverse_square = inverse.times(inverse)
    inverse_power = inverse

    def choose(far: Array, near: Array) -> Array:
        return jnp.where(inverse_squared_modulus < ASYMPTOTIC_FROM**-2, far, near)

    derivatives = [current]
    for n in range(order):
        product = Complex(x, y).times(current)
        factor = max(n, 1)
        following = Complex(-2 * (product.real + factor * previous.real), -2 * (product.imag + factor * previous.imag))
        previous = current
        current = following
        series = _asymptotic_sum(n + 1, inverse_square)
        inverse_power = inverse_power.times(inverse)
        far = series.times(inverse_power)
        derivatives.append(Complex(choose(far.real, current.real), choose(far.imag, current.imag)))
    return derivatives


def _slope(x: Array, y: Array) -> Complex:
    """Return w′(x + iy)."""
    return _derivatives(1, x, y)[1]


# The derivatives by x and by y follow from w′ by the Cauchy–Riemann equations.
_faddeeva_real = elementwise_primitive(
    "faddeeva_real",
    lambda x, y: _faddeeva(x, y).real,
    lambda x, y: _slope(x, y).real,
    lambda x, y: -_slope(x, y).imag,
)
_faddeeva_imag = elementwise_primitive(
    "faddeeva_imaginary",
    lambda x, y: _faddeeva(x, y).imag,
    lambda x, y: _slope(x, y).imag,
    lambda x, y: _slope(x, y).real,
)


@jax.custom_jvp
def voigt_profile(x: Any, sigma: Any, gamma: Any) -> Array:
    """Return a normal density convolved with a Cauchy density, as in SciPy. Either width may be 0, but not less."""
    width = math.sqrt(2) * (sigma + NARROWEST_WIDTH)
    return _faddeeva_real(x / width, gamma / width) / (ROOT_PI * width)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
@functools.partial(jax.jit, static_argnums=0)
def _profiles(order: int, x: Any, sigma: Any, gamma: Any) -> list[Complex]:
    """Return the complex Voigt profile, and its derivatives by x up to `order`."""
    width = math.sqrt(2) * (sigma + NARROWEST_WIDTH)
    derivatives = enumerate(_derivatives(order, x / width, gamma / width), 1)
    return [Complex(w.real / (ROOT_PI * width**n), w.imag / (ROOT_PI * width**n)) for n, w in derivatives]


@_profiles.defjvp
def _profiles_jvp(order: int, inputs: Any, tangents: Any) -> tuple[list[Complex], list[Complex]]:
    """Return `_profiles` and their changes.

    The slope by sigma comes from the heat equation, ∂V/∂σ = σ·∂²V/∂x², since the chain rule cancels as σ goes to 0.
    """
    _, sigma, _ = inputs
    dx, dsigma, dgamma = tangents
    profiles = _profiles(order + 2, *inputs)
    changes = [
        Complex(
            real=slope.real * dx - slope.imag * dgamma + sigma * curvature.real * dsigma,
            imag=slope.imag * dx + slope.real * dgamma + sigma * curvature.imag * dsigma,
        )
        for slope, curvature in itertools.pairwise(profiles[1:])
    ]
    return profiles[:-2], changes


@voigt_profile.defjvp
def _voigt_profile_jvp(inputs: Any, tangents: Any) -> tuple[Array, Array]:
    (profile,), (change,) = _profiles_jvp(0, inputs, tangents)
    return profile.real, change.real


def _erfcx(x: Array) -> Array:
    """Return exp(x²)·erfc(x). That is w(ix) for x ≥ 0, and follows by reflection for x < 0."""
    of_magnitude = jnp.where(jnp.isinf(x), 0, _faddeeva(0.0, abs(x)).real)
    return jnp.where(x < 0, 2 * jnp.exp(x**2) - of_magnitude, of_magnitude)


def _erfcx_slope(x: Array) -> Array:
    """Return 2x·erfcx(x) − 2/√π, or the asymptotic series where those two terms cancel."""
    reciprocal = 1 / jnp.maximum(x, 1)
    return jnp.where(
        x > ASYMPTOTIC_FROM,
        reciprocal**2 * polynomial(_asymptotic_series(1), -(reciprocal**2)),
        2 * x * erfcx(x) - 2 / ROOT_PI,
    )


erfcx = elementwise_primitive("erfcx", _erfcx, _erfcx_slope)
