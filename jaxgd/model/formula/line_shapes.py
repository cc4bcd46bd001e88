"""Line shapes. Each has unit area times `area`, and ignores the sign of a width. `xp` is NumPy or `jax.numpy`."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from jaxgd.model.special import NARROWEST, function_named

ROOT_TAU = math.sqrt(math.tau)
FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
# Halvings that take an interval below the rounding of its ends.
BISECTIONS = 60


def gaussian(xp: Any, x: Any, area: Any, center: Any, sigma: Any) -> Any:
    return area * (xp.exp(-0.5 * ((x - center) / sigma) ** 2) * (1 / (ROOT_TAU * abs(sigma))))


def lorentzian(xp: Any, x: Any, area: Any, center: Any, gamma: Any) -> Any:
    return area * (1 / (math.pi * abs(gamma)) / (1 + ((x - center) / gamma) ** 2))


def voigt(xp: Any, x: Any, area: Any, center: Any, sigma: Any, gamma: Any) -> Any:
    return area * function_named("voigt_profile", xp)(x - center, abs(sigma), abs(gamma))


def pseudo_voigt(xp: Any, x: Any, area: Any, center: Any, fwhm: Any, fraction: Any) -> Any:
    """A Gaussian and a Lorentzian of one width, with `fraction` of the area in the Lorentzian."""
    square = ((x - center) / fwhm) ** 2
    normal = FWHM_PER_SIGMA / ROOT_TAU * xp.exp(-(FWHM_PER_SIGMA**2) / 2 * square)
    return area * (((1 - fraction) * normal + fraction * (2 / math.pi) / (1 + 4 * square)) / abs(fwhm))


def emg(xp: Any, x: Any, area: Any, center: Any, sigma: Any, rate: Any) -> Any:
    """A Gaussian convolved with a decay. The textbook's exp·erfc is ∞·0 on the rising side, so this uses erfcx."""
    sigma, rate = abs(sigma) + NARROWEST, abs(rate)
    distance = (x - center) / sigma
    z = (rate * sigma - distance) / math.sqrt(2)
    rise = xp.exp(-0.5 * distance**2) * function_named("erfcx", xp)(abs(z)) / 2
    tail = xp.exp(xp.minimum((rate * sigma) ** 2 / 2 - rate * (x - center), 0))
    return area * (rate * xp.where(z < 0, tail - rise, rise))


def _crossing(function: Callable[[Array], Array], inside: Array, outside: Array) -> Array:
    """Where `function` stops being positive, with the first derivatives of the implicit function theorem."""

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        positive = function(middle) > 0
        return jnp.where(positive, middle, ends[0]), jnp.where(positive, ends[1], middle)

    root = stop_gradient(jax.lax.fori_loop(0, BISECTIONS, halve, stop_gradient((inside, outside)))[1])
    value, slope = jax.jvp(function, (root,), (jnp.ones_like(root),))
    return root - (value - stop_gradient(value)) / stop_gradient(jnp.where(slope == 0, jnp.inf, slope))


@jax.jit
def _voigt_size(sigma: Array, gamma: Array) -> tuple[Array, Array]:
    height = voigt(jnp, 0.0, 1.0, 0.0, sigma, gamma)
    beyond = FWHM_PER_SIGMA * sigma + 2 * gamma
    return height, 2 * _crossing(lambda x: voigt(jnp, x, 1.0, 0.0, sigma, gamma) - height / 2, 0 * beyond, beyond)


@jax.jit
def _emg_size(sigma: Array, rate: Array) -> tuple[Array, Array]:
    curve = functools.partial(emg, jnp, area=1.0, center=0.0, sigma=sigma, rate=rate)
    top = stop_gradient(_crossing(jax.grad(curve), 0 * rate, 1 / rate))  # where a small move changes no height
    height, beyond = curve(top), FWHM_PER_SIGMA * sigma + 1 / rate
    ends = jax.vmap(lambda side: _crossing(lambda x: curve(x) - height / 2, top, top + side * beyond))
    return height, jnp.diff(ends(jnp.array([-1.0, 1.0])))[0]


class LineShape(NamedTuple):
    curve: Callable[..., Any]
    arguments: tuple[str, ...]  # after the input
    size: Callable[..., tuple[Any, Any]]  # height for unit area, and FWHM, from the arguments after the centre


SHAPES = {
    "gaussian": LineShape(
        gaussian, ("area", "center", "sigma"), lambda sigma: (1 / (ROOT_TAU * sigma), FWHM_PER_SIGMA * sigma)
    ),
    "lorentzian": LineShape(lorentzian, ("area", "center", "gamma"), lambda gamma: (1 / (math.pi * gamma), 2 * gamma)),
    "voigt": LineShape(voigt, ("area", "center", "sigma", "gamma"), _voigt_size),
    "pseudo_voigt": LineShape(
        pseudo_voigt,
        ("area", "center", "fwhm", "fraction"),
        lambda fwhm, fraction: (pseudo_voigt(jnp, 0.0, 1.0, 0.0, fwhm, fraction), fwhm),
    ),
    "emg": LineShape(emg, ("area", "center", "sigma", "rate"), _emg_size),
}
POSITIVE = ("sigma", "gamma", "fwhm", "rate")


def height_and_fwhm(name: str, area: Any, center: Any, *others: Any) -> tuple[Array, Array]:
    """Of one peak. Both can be differentiated by the arguments."""
    roles = zip(SHAPES[name].arguments[2:], (jnp.asarray(value, float) for value in others), strict=True)
    height, fwhm = SHAPES[name].size(*(abs(value) if role in POSITIVE else value for role, value in roles))
    return area * height, fwhm
