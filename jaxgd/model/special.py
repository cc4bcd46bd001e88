"""Special functions in float64: Bessel's J, erfcx and the Voigt profile.

Each is one JAX primitive, so a model's graph has one node for it and its derivative is a closed form. Each is computed
in real arithmetic with no loop or table, which XLA vectorises.
"""

import functools
import importlib
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters import ad, batching, mlir

from jaxgd.backend.tracing import new_primitive
from jaxgd.model.rounding import log2, log10

Pair = tuple[Any, Any]  # the real and the imaginary part

ROOT_PI = math.sqrt(math.pi)
# The trapezoidal rule on exp(-t²) is off by exp(-(π/SPACING)²), and exp(-(NODES·SPACING)²) is as small: 1e-16.
SPACING, NODES = 0.5, 12
# Beyond this |z|, exp(-z²) underflows on the real axis, and so many terms of the series in 1/z are exact.
FAR, FAR_TERMS = 30.0, 7
# Hankel's series reaches 1e-16 in so many terms from this x on. Below it, Bessel functions of this order are 1e-17.
HANKEL_FROM, HANKEL_TERMS, MILLER_ORDER = 20.0, 24, 52
# Of Taylor's series for the sine and the cosine together, to be exact over half a turn each way.
TAYLOR_TERMS = 30
# 2π as a head whose multiples are exact, and the rest.
TURN = 6.28125, 1.9353071795864769253e-3
# Added to a Gaussian width so that it may be 0. Its fifth power, which second derivatives need, is still a float.
NARROWEST = 1e-50


def _scipy() -> Any:
    return importlib.import_module("scipy.special")


# From each primitive that a model can hold to the same function on NumPy arrays.
PRIMITIVES: dict[str, Callable[..., Any]] = {
    "j0": lambda x: _scipy().j0(x),
    "j1": lambda x: _scipy().j1(x),
    "erfcx": lambda x: _scipy().erfcx(x),
    "bessel_i0e": lambda x: _scipy().i0e(x),
    "faddeeva_real": lambda x, y: _scipy().wofz(x + 1j * y).real,
}


def _elementwise(name: str, compute: Callable[..., Array], *slopes: Callable[..., Array]) -> Callable[..., Array]:
    """A new primitive, as a function. `slopes` give its derivative by each argument."""
    primitive = new_primitive(name)

    def call(*values: Any) -> Array:
        dtype = jnp.result_type(*values, float)
        return primitive.bind(*jnp.broadcast_arrays(*(jnp.asarray(value, dtype) for value in values)))

    def batched(values: Sequence[Array], axes: Sequence[int | None]) -> tuple[Array, int]:
        fronts = (v[None] if axis is None else jnp.moveaxis(v, axis, 0) for v, axis in zip(values, axes, strict=True))
        return call(*fronts), 0

    primitive.def_impl(jax.jit(compute))
    primitive.def_abstract_eval(lambda first, *_: first)
    mlir.register_lowering(primitive, mlir.lower_fun(compute, multiple_results=False))
    batching.primitive_batchers[primitive] = batched
    ad.defjvp(primitive, *(lambda change, *at, slope=slope: change * slope(*at) for slope in slopes))
    return call


def _polynomial(coefficients: Sequence[Any], x: Any) -> Any:
    return functools.reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))


def _cos_sin(angle: Array) -> Pair:
    """XLA's own take ten times as long, since they are not vectorised."""
    turns = jnp.floor(angle / math.tau + 0.5)
    rest = jnp.clip(angle - turns * TURN[0] - turns * TURN[1], -math.tau, math.tau)
    terms = [(-1) ** (n // 2) / math.factorial(n) for n in range(TAYLOR_TERMS)]
    return _polynomial(terms[::2], rest**2), rest * _polynomial(terms[1::2], rest**2)


def _times(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _bessel_near(order: int, x: Array) -> Array:
    """Miller's downward recurrence on fₙ = Jₙ·n!/(x/2)ⁿ, scaled so that J₀ + 2J₂ + 2J₄ + … is 1."""
    quarter = x**2 / 4
    f: dict[int, Any] = {MILLER_ORDER: 1.0, MILLER_ORDER - 1: 1.0}
    even: Any = 0.0
    for n in range(MILLER_ORDER - 2, -1, -1):
        f[n] = f[n + 1] - quarter * (1 / ((n + 1) * (n + 2))) * f[n + 2]
        if n % 2 == 0:
            even = f[n] + quarter * (1 / ((n + 1) * (n + 2))) * even
    return (x / 2) ** order / math.factorial(order) * f[order] / (2 * even - f[0])


def _bessel_far(order: int, x: Array) -> Array:
    """Hankel's asymptotic series, for positive x."""
    ratios = [(-1) ** (k + 1) * (4 * order**2 - (2 * k - 1) ** 2) / (8 * k) for k in range(1, HANKEL_TERMS)]
    terms, inverse = np.cumprod([1.0, *ratios]).tolist(), 1 / x
    envelope = _polynomial(terms[::2], inverse**2), inverse * _polynomial(terms[1::2], inverse**2)
    phase = -(2 * order + 1) * math.pi / 4
    wave = _times(_cos_sin(x), (math.cos(phase), math.sin(phase)))
    return jnp.sqrt(2 / math.pi * inverse) * _times(envelope, wave)[0]


@functools.cache
def _bessel(order: int) -> Callable[..., Array]:
    def compute(x: Array) -> Array:
        far = _bessel_far(order, jnp.maximum(abs(x), HANKEL_FROM)) * jnp.sign(x) ** order
        return jnp.where(abs(x) < HANKEL_FROM, _bessel_near(order, jnp.clip(x, -HANKEL_FROM, HANKEL_FROM)), far)

    def slope(x: Array) -> Array:
        return (_bessel(order - 1)(x) - _bessel(order + 1)(x)) / 2 if order else -_bessel(1)(x)

    return _elementwise(f"j{order}", compute, slope)


def _faddeeva(x: Any, y: Array) -> Pair:
    """w(z) = i/π ∫ exp(-t²)/(z - t) dt for y ≥ 0, by the trapezoidal rule.

    The nodes move with x so that none comes near it. The real part is then a sum of positive terms, which keeps its
    digits however small it is. The terms share one denominator, since XLA makes a kernel of each division.
    """
    near = jnp.clip(x, -FAR, FAR)
    offset = near - SPACING * (jnp.floor(near / SPACING) + 0.5)
    unit = 1 / (1 + abs(x) + y)  # which keeps that denominator in range
    first, rise = jnp.exp(offset * (2 * NODES * SPACING - offset)), jnp.exp(-2 * SPACING * offset)
    sums: tuple[Any, Any, Any] = 0.0, 0.0, 1.0
    for node in SPACING * np.arange(NODES, -NODES - 1, -1):
        distance = (x - offset - float(node)) * unit
        size, term = distance**2 + (y * unit) ** 2, sums[2] * (SPACING / math.pi * math.exp(-(node**2)))
        sums = sums[0] * rise * size + term, sums[1] * rise * size + term * distance, sums[2] * size
    # What the rule misses of the pole at t = z, which is nothing once that is far enough from the real axis.
    low = jnp.minimum(y, math.pi / SPACING)
    pole = jnp.where(low == y, 2 * sums[2] * jnp.exp(low**2 - x**2) / (1 + jnp.exp(math.tau / SPACING * low)), 0)
    cos, sin = _cos_sin(2 * near * low)
    return (first * unit * (y * unit) * sums[0] + pole * cos) / sums[2], (first * unit * sums[1] - pole * sin) / sums[2]


def _series(order: int) -> list[float]:
    """Far out, this derivative of w is i/z**(order + 1) times a polynomial in 1/z² with these coefficients."""
    return [
        (-1) ** order * math.factorial(2 * k + order) / (math.factorial(k) * 4**k * ROOT_PI) for k in range(FAR_TERMS)
    ]


def _derivatives(order: int, x: Array, y: Array) -> list[Pair]:
    """w, w′ = 2i/√π - 2zw and so on up to `order`. The recurrence cancels far out, where the series takes over."""
    below: Pair = 0.0, -1 / ROOT_PI
    near = _faddeeva_real(x, y), _faddeeva_imaginary(x, y)
    scale = 1 / jnp.maximum(x**2 + y**2, 1)
    power = inverse = x * scale, -y * scale
    square, found = _times(inverse, inverse), [near]
    for n in range(order):
        product = _times((x, y), near)
        below, near = near, (-2 * (product[0] + max(n, 1) * below[0]), -2 * (product[1] + max(n, 1) * below[1]))
        far: Pair = 0.0, 0.0
        for coefficient in reversed(_series(n + 1)):
            product = _times(far, square)
            far = product[0], product[1] + coefficient
        power = _times(power, inverse)
        far = _times(far, power)
        found.append((jnp.where(scale < FAR**-2, far[0], near[0]), jnp.where(scale < FAR**-2, far[1], near[1])))
    return found


_faddeeva_real = _elementwise(
    "faddeeva_real",
    lambda x, y: _faddeeva(x, y)[0],
    lambda x, y: _derivatives(1, x, y)[1][0],
    lambda x, y: -_derivatives(1, x, y)[1][1],
)
_faddeeva_imaginary = _elementwise(
    "faddeeva_imaginary",
    lambda x, y: _faddeeva(x, y)[1],
    lambda x, y: _derivatives(1, x, y)[1][1],
    lambda x, y: _derivatives(1, x, y)[1][0],
)


@jax.custom_jvp
def voigt_profile(x: Any, sigma: Any, gamma: Any) -> Array:
    """A normal density convolved with a Cauchy density, as in SciPy. Either width may be 0, and neither negative."""
    width = math.sqrt(2) * (sigma + NARROWEST)
    return _faddeeva_real(x / width, gamma / width) / (ROOT_PI * width)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
@functools.partial(jax.jit, static_argnums=0)
def _profiles(order: int, x: Any, sigma: Any, gamma: Any) -> list[Pair]:
    """The complex Voigt profile, and its derivatives by x up to `order`."""
    width = math.sqrt(2) * (sigma + NARROWEST)
    found = enumerate(_derivatives(order, x / width, gamma / width), 1)
    return [(real / (ROOT_PI * width**n), imaginary / (ROOT_PI * width**n)) for n, (real, imaginary) in found]


@_profiles.defjvp
def _profiles_jvp(order: int, at: Any, change: Any) -> tuple[list[Pair], list[Pair]]:
    """The slope by sigma comes from the heat equation, since the chain rule cancels as sigma goes to 0."""
    found, (dx, dsigma, dgamma) = _profiles(order + 2, *at), change
    return found[:-2], [
        (
            first[0] * dx - first[1] * dgamma + at[1] * second[0] * dsigma,
            first[1] * dx + first[0] * dgamma + at[1] * second[1] * dsigma,
        )
        for first, second in itertools.pairwise(found[1:])
    ]


voigt_profile.defjvp(lambda at, change: tuple(pairs[0][0] for pairs in _profiles_jvp(0, at, change)))


def _erfcx(x: Array) -> Array:
    positive = jnp.where(jnp.isinf(x), 0, _faddeeva(0.0, abs(x))[0])
    return jnp.where(x < 0, 2 * jnp.exp(x**2) - positive, positive)


def _erfcx_slope(x: Array) -> Array:
    inverse = 1 / jnp.maximum(x, 1)
    return jnp.where(x > FAR, inverse**2 * _polynomial(_series(1), -(inverse**2)), 2 * x * erfcx(x) - 2 / ROOT_PI)


erfcx = _elementwise("erfcx", _erfcx, _erfcx_slope)
j0, j1 = _bessel(0), _bessel(1)
_OURS: dict[str, Callable[..., Any]] = {
    "j0": j0,
    "j1": j1,
    "erfcx": erfcx,
    "voigt_profile": voigt_profile,
    "log2": log2,
    "log10": log10,
}


def function_named(name: str, xp: Any) -> Callable[..., Any]:
    """A function of NumPy's or of `scipy.special`, for arrays of `xp`, which is NumPy or `jax.numpy`."""
    if xp is np:
        return getattr(np if hasattr(np, name) else _scipy(), name)
    return _OURS.get(name) or getattr(xp if hasattr(xp, name) else importlib.import_module("jax.scipy.special"), name)
