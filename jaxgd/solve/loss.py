"""Weights and robust losses, as a reshaping of the residuals whose mean square is then minimised as ever."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array


class Loss(NamedTuple):
    # ρ(z)/z, where z is the squared residual in units of the scale, and ρ is the loss as SciPy defines it.
    # It is smooth through z = 0, where the sign and the square root of ρ would not be.
    shrink: Callable[[Array], Array]
    # The scale, in standard deviations, that keeps 95% of the efficiency of least squares on normal noise.
    tuning: float


def _huber(z: Array) -> Array:
    far = jnp.where(z > 1, z, 1)
    return (2 * jnp.sqrt(far) - 1) / far


def _cauchy(z: Array) -> Array:
    far = jnp.where(z > 1e-5, z, 1)
    return jnp.where(z > 1e-5, jnp.log1p(far) / far, 1 - z / 2 + z**2 / 3)


ROBUST = {
    "huber": Loss(_huber, 1.345),
    "soft_l1": Loss(lambda z: 2 / (1 + jnp.sqrt(1 + z)), 1.287),
    "cauchy": Loss(_cauchy, 2.385),
}
LOSSES = ("squared", *ROBUST)

# A row counts as discounted when it lies this many standard deviations out, which normal noise does once in 2,000.
DISCOUNTED_FROM = 3.5


def reshaped(loss: str, residuals: Array, scale: Any) -> Array:
    """Residuals whose squares are the loss."""
    return residuals if loss == "squared" else residuals * jnp.sqrt(ROBUST[loss].shrink((residuals / scale) ** 2))


def outlying(loss: str) -> float:
    """The residual, in units of the scale, from which a row counts as discounted."""
    return DISCOUNTED_FROM / ROBUST[loss].tuning


def spread(residuals: np.ndarray, fitted: int = 0) -> np.ndarray:
    """A standard deviation that outliers barely move, along the last axis and leaving out NaNs.

    A fit can drive as many residuals to zero as it has parameters, so the `fitted` smallest are left out.
    """
    ordered = np.sort(np.abs(residuals), axis=-1)
    count = np.sum(~np.isnan(ordered), axis=-1, keepdims=True)
    middle = np.clip((count + fitted - 1) / 2, 0, np.maximum(count - 1, 0))
    pair = [np.take_along_axis(ordered, side(middle).astype(int), -1)[..., 0] for side in (np.floor, np.ceil)]
    return 1.4826 * (pair[0] + pair[1]) / 2
