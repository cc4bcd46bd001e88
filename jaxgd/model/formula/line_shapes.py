"""The line shapes that a formula can call, such as gaussian(x, area, center, sigma).

Each is a density in x times its `area`, and ignores the sign of a width. The arguments broadcast together, and `xp` is
NumPy or `jax.numpy`. The area is the last factor, so that the model's graph shows it to be linear.

To add a shape, write its curve and its size, add a row to `SHAPES`, and name it in docs/formulas.md. The parser, the
bounds, the search and the table of peaks need nothing more.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from jaxgd.model.operations import BY_NAME
from jaxgd.model.special import NARROWEST_WIDTH

ROOT_TWO_PI = math.sqrt(math.tau)
# The full width at half maximum (FWHM) of a Gaussian, in standard deviations.
FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
# This many halvings take an interval below the rounding of its ends.
BISECTIONS = 60

# The arguments that are bounded below by zero, in whatever shape they appear.
POSITIVE = ("sigma", "gamma", "fwhm", "rate")
# Those that are bounded by zero and one.
FRACTIONS = ("fraction",)


class LineShape(NamedTuple):
    """One row of the table of line shapes."""

    curve: Callable[..., Any]  # of xp, x and the arguments
    arguments: tuple[str, ...]  # "area", "center", and then those that set the form
    size: Callable[..., tuple[Any, Any]]  # the height for unit area and the FWHM, from those that set the form
    cost: int  # it takes as long to compile as this many plain operations


def gaussian(xp: Any, x: Any, area: Any, center: Any, sigma: Any) -> Any:
    """Return a normal density with the standard deviation `sigma`."""
    return area * (xp.exp(-0.5 * ((x - center) / sigma) ** 2) * (1 / (ROOT_TWO_PI * abs(sigma))))


def _gaussian_size(sigma: Array) -> tuple[Array, Array]:
    return 1 / (ROOT_TWO_PI * sigma), FWHM_PER_SIGMA * sigma


def lorentzian(xp: Any, x: Any, area: Any, center: Any, gamma: Any) -> Any:
    """Return a Cauchy density with the half width `gamma`."""
    return area * (1 / (math.pi * abs(gamma)) / (1 + ((x - center) / gamma) ** 2))


def _lorentzian_size(gamma: Array) -> tuple[Array, Array]:
    return 1 / (math.pi * gamma), 2 * gamma


def voigt(xp: Any, x: Any, area: Any, center: Any, sigma: Any, gamma: Any) -> Any:
    """Return a Gaussian convolved with a Lorentzian."""
    return area * BY_NAME["voigt_profile"].function(xp)(x - center, abs(sigma), abs(gamma))


@jax.jit
def _voigt_size(sigma: Array, gamma: Array) -> tuple[Array, Array]:
    curve = functools.partial(voigt, jnp, area=1.0, center=0.0, sigma=sigma, gamma=gamma)
    height = curve(0.0)
    beyond_half_height = FWHM_PER_SIGMA * sigma + 2 * gamma
    half_width = _crossing(lambda x: curve(x) - height / 2, 0 * beyond_half_height, beyond_half_height)
    return height, 2 * half_width


def pseudo_voigt(xp: Any, x: Any, area: Any, center: Any, fwhm: Any, fraction: Any) -> Any:
    """Return the sum of a Gaussian and a Lorentzian of one width, with `fraction` of the area in the Lorentzian."""
    square = ((x - center) / fwhm) ** 2
    normal = FWHM_PER_SIGMA / ROOT_TWO_PI * xp.exp(-(FWHM_PER_SIGMA**2) / 2 * square)
    return area * (((1 - fraction) * normal + fraction * (2 / math.pi) / (1 + 4 * square)) / abs(fwhm))


def _pseudo_voigt_size(fwhm: Array, fraction: Array) -> tuple[Array, Array]:
    return pseudo_voigt(jnp, x=0.0, area=1.0, center=0.0, fwhm=fwhm, fraction=fraction), fwhm


def emg(xp: Any, x: Any, area: Any, center: Any, sigma: Any, rate: Any) -> Any:
    """Return an exponentially modified Gaussian, which is a Gaussian convolved with a decay.

    The textbook's exp·erfc is ∞·0 on the rising side, so this uses erfcx there, and its reflection in the tail.
    """
    sigma = abs(sigma) + NARROWEST_WIDTH
    rate = abs(rate)
    distance = (x - center) / sigma
    z = (rate * sigma - distance) / math.sqrt(2)
    rise = xp.exp(-0.5 * distance**2) * BY_NAME["erfcx"].function(xp)(abs(z)) / 2
    tail = xp.exp(xp.minimum((rate * sigma) ** 2 / 2 - rate * (x - center), 0))
    return area * (rate * xp.where(z < 0, tail - rise, rise))


@jax.jit
def _emg_size(sigma: Array, rate: Array) -> tuple[Array, Array]:
    curve = functools.partial(emg, jnp, area=1.0, center=0.0, sigma=sigma, rate=rate)
    # The mode needs no derivative, since a small move from it changes no height.
    mode = stop_gradient(_crossing(jax.grad(curve), 0 * rate, 1 / rate))
    height = curve(mode)
    beyond_half_height = FWHM_PER_SIGMA * sigma + 1 / rate

    def at_half_height(side: Array) -> Array:
        return _crossing(lambda x: curve(x) - height / 2, mode, mode + side * beyond_half_height)

    left, right = jax.vmap(at_half_height)(jnp.array([-1.0, 1.0]))
    return height, right - left


SHAPES = {
    "gaussian": LineShape(gaussian, ("area", "center", "sigma"), _gaussian_size, cost=10),
    "lorentzian": LineShape(lorentzian, ("area", "center", "gamma"), _lorentzian_size, cost=10),
    "voigt": LineShape(voigt, ("area", "center", "sigma", "gamma"), _voigt_size, cost=25),
    "pseudo_voigt": LineShape(pseudo_voigt, ("area", "center", "fwhm", "fraction"), _pseudo_voigt_size, cost=18),
    "emg": LineShape(emg, ("area", "center", "sigma", "rate"), _emg_size, cost=25),
}


def height_and_fwhm(name: str, area: Any, center: Any, *form: Any) -> tuple[Array, Array]:
    """Return the height and the FWHM of one peak of the shape `name`. JAX can differentiate both by the arguments."""
    shape = SHAPES[name]
    _, _, *form_arguments = shape.arguments
    values = zip(form_arguments, (jnp.asarray(value, float) for value in form), strict=True)
    height, fwhm = shape.size(*(abs(value) if argument in POSITIVE else value for argument, value in values))
    return area * height, fwhm


def _crossing(function: Callable[[Array], Array], inside: Array, outside: Array) -> Array:
    """Return the point between `inside` and `outside` at which `function` stops being positive, by bisection.

    It has the first derivatives that the implicit function theorem gives. It is traced by JAX, which
    `numerics.last_where` cannot be.
    """

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        inner, outer = bracket
        middle = (inner + outer) / 2
        is_inside = function(middle) > 0
        return jnp.where(is_inside, middle, inner), jnp.where(is_inside, outer, middle)

    _, outer = jax.lax.fori_loop(0, BISECTIONS, halve, stop_gradient((inside, outside)))
    root = stop_gradient(outer)
    # A Newton step whose length is zero, but whose derivative is that of the root.
    value, slope = jax.jvp(function, (root,), (jnp.ones_like(root),))
    return root - (value - stop_gradient(value)) / stop_gradient(jnp.where(slope == 0, jnp.inf, slope))
