"""Robust losses, which discount outliers: M-estimation.

With z the squared residual in units of the scale, the loss of a row is scale²·ρ(z), for SciPy's choices of ρ. The scale
is a multiple of the residuals' median absolute deviation, and the covariance is the asymptotic one of an M-estimate.
Both are from Huber and Ronchetti, Robust Statistics, 2009, chapter 7.
"""

import dataclasses
import functools
import statistics
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.backend.devices import own_settings
from jaxgd.data.arrays import Data
from jaxgd.errors import InputError
from jaxgd.likelihood.logarithm import log
from jaxgd.likelihood.normal import Normal, mixed_rows_error
from jaxgd.likelihood.tolerances import LEAST_RELATIVE_SCALE, LEAST_SCALE, OUTLIER_DEVIATIONS, SERIES_BELOW
from jaxgd.likelihood.weights import weighted
from jaxgd.messages import counted, listed

_MAD_TO_SIGMA = 1 / statistics.NormalDist().inv_cdf(0.75)


def robust_deviation(residuals: np.ndarray, fitted: int = 0) -> np.ndarray:
    """Return a standard deviation from the median absolute residual, along the last axis and leaving out NaNs.

    A fit can drive as many residuals to zero as it has parameters, so the `fitted` smallest are left out.
    """
    ordered = np.sort(np.abs(residuals), axis=-1)
    n = np.sum(~np.isnan(ordered), axis=-1, keepdims=True)
    middle = np.clip((n + fitted - 1) / 2, 0, np.maximum(n - 1, 0))
    below = np.take_along_axis(ordered, np.floor(middle).astype(int), -1)[..., 0]
    above = np.take_along_axis(ordered, np.ceil(middle).astype(int), -1)[..., 0]
    return _MAD_TO_SIGMA * (below + above) / 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Robust(Normal):
    """Normal noise in most rows, and outliers in the others."""

    # ρ(z)/z. It is smooth through z = 0, where the sign and the square root of ρ would not be.
    shrinkage: Callable[[Array], Array] = dataclasses.field(repr=False)
    tuning: float  # the scale, in standard deviations, at which the loss is 95% efficient on normal noise
    measure: None = None
    has_scale: bool = True
    discounts_outliers: bool = True

    def validate_options(self, data: Data, loss_scale: object) -> None:
        super().validate_options(data, loss_scale)
        if data.correlated:
            raise mixed_rows_error("a robust loss")
        if data.sigma_x:
            raise InputError(
                "A robust loss judges outliers in y alone, so it does not go with {option.sigma_x}. Leave out one.",
                code="robust_loss_with_sigma_x",
            )

    def _shrunk(self, residuals: Array, scale: Any) -> Array:
        """Return the signed root of the loss of each weighted raw residual."""
        return residuals * jnp.sqrt(self.shrinkage((residuals / scale) ** 2))

    def _outlier_threshold(self, scale: Any) -> Any:
        return OUTLIER_DEVIATIONS / self.tuning * scale

    def residuals(self, prediction: Array, rows: Data, scale: Any) -> Array:
        return self._shrunk(weighted(rows, prediction - rows.y), scale)

    def sums(self, prediction: Array, level: Array, rows: Data, scale: Any) -> dict[str, Array]:
        """Return Σψ², Σψ′ and the Gauss–Newton weights too, where the influence ψ is the slope of half the loss."""
        residuals = weighted(rows, prediction - rows.y)
        ones = jnp.where(jnp.isnan(rows.y), 0.0, 1.0)
        influence_of = jax.grad(lambda values: jnp.sum(self._shrunk(values, scale) ** 2) / 2)
        influence, influence_slope = jax.jvp(influence_of, (residuals,), (ones,))
        _, residual_slope = jax.jvp(lambda values: self._shrunk(values, scale), (residuals,), (ones,))
        largest_square = self._outlier_threshold(scale) ** 2
        terms = {
            "null_rss": jnp.minimum(weighted(rows, level - rows.y) ** 2, largest_square),
            "inlier_rss": jnp.where(residuals**2 < largest_square, residuals**2, 0),
            "influence": influence**2,
            "true_curvature": influence_slope,
            "modelled_curvature": residual_slope**2,
        }
        return {name: jnp.sum(term) for name, term in terms.items()}

    def dispersion(self, sums: dict[str, Array], mse: Any, n: Any) -> tuple[Array, Array]:
        """The mean square is Huber's Σψ²/(Σψ′)², in the form that goes with the curvature of the shrunk residuals."""
        return sums["inlier_rss"], sums["influence"] * sums["modelled_curvature"] / sums["true_curvature"] ** 2

    def estimate_scale(self, residuals: np.ndarray, weighted_y: np.ndarray, fitted: int) -> np.ndarray:
        least = LEAST_RELATIVE_SCALE * np.nanmean(np.abs(weighted_y), axis=1) + LEAST_SCALE
        scale = self.tuning * robust_deviation(residuals, fitted)
        return np.where(np.isfinite(scale), np.maximum(scale, least), 1.0)

    def is_outlier(self, residuals: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return np.abs(residuals) > self._outlier_threshold(scale[:, None])

    def noise_variance(self, sum_of_squares: Any, dof: Any, absolute: bool) -> np.ndarray:
        """Outliers add to known noise, even when they are discounted."""
        estimated = super().noise_variance(sum_of_squares, dof, absolute=False)
        return np.where(np.greater(dof, 0), np.fmax(estimated, 1), 1.0) if absolute else estimated

    def pooled_dispersion(
        self, of_curves: np.ndarray, n: np.ndarray, residuals: Callable[[], np.ndarray], scale: float
    ) -> float:
        """Each curve's own is a ratio of sums, which one curve of little but outliers would make huge."""
        return float(self.dispersion(self._sums_of(residuals(), np.array([scale])), np.nan, n.sum())[1][0])

    def curvature_ratio(self, residuals: Callable[[], np.ndarray], scale: np.ndarray) -> np.ndarray:
        sums = self._sums_of(residuals(), scale)
        return sums["true_curvature"] / sums["modelled_curvature"]

    def _sums_of(self, residuals: np.ndarray, scale: np.ndarray) -> dict[str, Any]:
        """Return each curve's `sums`, from its weighted raw `residuals`."""
        with own_settings():
            return jax.tree.map(np.asarray, _compiled_sums(self, residuals, scale))

    def inlier_noise(self, noise: np.ndarray, residuals: np.ndarray, fitted: int, absolute: bool) -> np.ndarray:
        """It is the root mean square of the residuals that are no outliers. The median would waste two thirds."""
        is_inlier = np.abs(residuals) <= OUTLIER_DEVIATIONS * robust_deviation(residuals, fitted)[:, None]
        sum_of_squares = np.sum(residuals**2, axis=1, where=is_inlier)
        variance = super().noise_variance(sum_of_squares, np.maximum(is_inlier.sum(axis=1) - fitted, 1), absolute)
        return np.where(noise < np.inf, np.sqrt(variance), noise)

    def standardized_residuals(self, prediction: Any, rows: Data, scale: Any, xp: Any = np) -> Any:
        """Outliers are clipped."""
        limit = self._outlier_threshold(scale)
        return xp.clip(super().standardized_residuals(prediction, rows, scale, xp), -limit, limit)

    def resamples_residuals(self, absolute: bool) -> bool:
        return True

    def describe(self, rss: float, dof: int, scale: float | None, outliers: list[int]) -> list[str]:
        if scale is None:  # of a curve that could not be fitted
            return []
        discounted = f"{counted(len(outliers), 'row')} discounted (counting from 0): {listed(outliers)}"
        return [f"Robust loss: {self.name}, with scale {scale:.4g}. {discounted if outliers else 'No row discounted'}."]


@functools.partial(jax.jit, static_argnums=0)
def _compiled_sums(loss: Robust, residuals: Array, scale: Array) -> dict[str, Array]:
    def of_curve(curve_residuals: Array, curve_scale: Array) -> dict[str, Array]:
        zeros = Data(columns=(), y=0 * curve_residuals)  # an absent row stays NaN
        return loss.sums(curve_residuals, jnp.zeros(()), zeros, curve_scale)

    return jax.vmap(of_curve)(residuals, scale)


def _huber(z: Array) -> Array:
    beyond = jnp.where(z > 1, z, 1)
    return (2 * jnp.sqrt(beyond) - 1) / beyond


def _soft_l1(z: Array) -> Array:
    return 2 / (1 + jnp.sqrt(1 + z))


def _cauchy(z: Array) -> Array:
    safe = jnp.where(z > SERIES_BELOW, z, 1)
    return jnp.where(z > SERIES_BELOW, log(1 + safe) / safe, 1 - z * (1 / 2 - z * (1 / 3 - z / 4)))


HUBER = Robust(name="huber", shrinkage=_huber, tuning=1.345, is_convex=True)
SOFT_L1 = Robust(name="soft_l1", shrinkage=_soft_l1, tuning=1.287, is_convex=True)
CAUCHY = Robust(name="cauchy", shrinkage=_cauchy, tuning=2.385, is_convex=False)
