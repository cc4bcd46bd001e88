"""Losses. Each turns predictions and observations into residuals, whose mean square is then minimised as ever."""

import dataclasses
import statistics
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.data.arrays import Data
from jaxgd.model import elementary

# A row counts as discounted when it lies this many standard deviations out, which normal noise does once in 2,000.
DISCOUNTED_FROM = 3.5
MAD_TO_SIGMA = 1 / statistics.NormalDist().inv_cdf(0.75)
# Below this size a ratio that is 0/0 in the limit is taken from its series, where rounding would spoil it.
_SERIES_BELOW = 1e-3
# A mean count is followed exactly down to this. Below, where a start may well be, the deviance goes on as a parabola,
# which is as good as a wall. The loss's scale multiplies it for an empty row, whose mean may end at that wall.
LEAST_MEAN = 1e-10


def weighted(rows: Data, misfit: Array) -> Array:
    """Along the last axis, and zero for an absent row."""
    if rows.correlated:
        return jnp.matmul(jnp.where(jnp.isnan(rows.y), 0, misfit), rows.weight.T, precision="highest")
    return jnp.where(jnp.isnan(rows.y), 0, misfit if rows.weight is None else misfit * rows.weight)


@dataclasses.dataclass(frozen=True)
class Loss:
    """Least squares, which the other losses amend."""

    name: str = "squared"
    convex: bool = True  # so that a linear model has one minimum
    quadratic: bool = True  # so that a linear model takes one step
    known_dispersion: bool = False  # whether the loss itself fixes the size of the noise
    tuning: float | None = None  # of a robust loss: the scale, in standard deviations, that is 95% efficient

    validate = None

    def residuals(self, prediction: Array, rows: Data, scale: Any) -> Array:
        return weighted(rows, prediction - rows.y)

    def information(self, prediction: Array, rows: Data, scale: Any) -> Array | None:
        """The root of each row's Fisher information, where that is not the slope of its residual."""
        return None

    def sums(self, prediction: Array, level: Array, rows: Data, scale: Any) -> dict[str, Array]:
        """Sums over the rows for `summary`. `level` is the best constant."""
        return {"null_rss": jnp.sum(self.residuals(jnp.full_like(prediction, level), rows, scale) ** 2)}

    def summary(self, sums: dict[str, Array], mse: Array, count: Array) -> tuple[Array, Array]:
        """The sum of squares that compares with `null_rss`, and the dispersion that scales the covariance."""
        return mse * count, mse

    def deviance(self, data: Data, mse: np.ndarray, count: np.ndarray, absolute: bool) -> np.ndarray:
        """−2·log-likelihood for each curve, less a constant that depends on the number of rows alone."""
        fit = mse * count if absolute else count * np.log(mse)
        if data.weight is None:
            return fit
        if data.correlated:
            return fit - 2 * np.sum(np.log(np.diagonal(data.weight, axis1=1, axis2=2)), axis=1)
        return fit - 2 * np.sum(np.broadcast_to(np.log(data.weight), data.y.shape), axis=1, where=~np.isnan(data.y))

    def as_least_squares(self, data: Data) -> Data:
        """Data on which plain least squares comes near this loss's minimum."""
        return data.uncorrelated()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Robust(Loss):
    """SciPy's ρ(z), where z is the squared residual in units of the scale."""

    # ρ(z)/z. It is smooth through z = 0, where the sign and the square root of ρ would not be.
    shrink: Callable[[Array], Array] = dataclasses.field(repr=False)
    tuning: float
    quadratic: bool = False

    def _reshaped(self, residuals: Array, scale: Any) -> Array:
        return residuals * jnp.sqrt(self.shrink((residuals / scale) ** 2))

    def residuals(self, prediction: Array, rows: Data, scale: Any) -> Array:
        return self._reshaped(weighted(rows, prediction - rows.y), scale)

    def sums(self, prediction: Array, level: Array, rows: Data, scale: Any) -> dict[str, Array]:
        residuals, ones = weighted(rows, prediction - rows.y), jnp.where(jnp.isnan(rows.y), 0.0, 1.0)
        pull = jax.grad(lambda r: jnp.sum(self._reshaped(r, scale) ** 2) / 2)
        influence, stiffness = jax.jvp(pull, (residuals,), (ones,))
        damping = jax.jvp(lambda r: self._reshaped(r, scale), (residuals,), (ones,))[1]
        far = (DISCOUNTED_FROM / self.tuning * scale) ** 2
        terms = {
            "null_rss": jnp.minimum(weighted(rows, level - rows.y) ** 2, far),
            "inlier_rss": jnp.where(residuals**2 < far, residuals**2, 0),
            "influence": influence**2,
            "stiffness": stiffness,
            "damping": damping**2,
        }
        return {name: jnp.sum(term) for name, term in terms.items()}

    def summary(self, sums: dict[str, Array], mse: Array, count: Array) -> tuple[Array, Array]:
        """Huber's variance of an M-estimate, for use with the curvature of the reshaped residuals."""
        return sums["inlier_rss"], sums["influence"] * sums["damping"] / sums["stiffness"] ** 2


@dataclasses.dataclass(frozen=True)
class Poisson(Loss):
    """Deviance residuals, whose squares are 2·(μ − y + y·ln(y/μ)) for a count y of mean μ."""

    name: str = "poisson"
    quadratic: bool = False
    known_dispersion: bool = True

    def validate(self, y: np.ndarray) -> dict[str, np.ndarray]:  # type: ignore[override]
        return {"a count is negative": y < 0}

    def residuals(self, prediction: Array, rows: Data, scale: Any) -> Array:
        counts = jnp.where(rows.y > 0, rows.y, 1.0)
        mean = jnp.maximum(prediction, LEAST_MEAN)
        excess = mean / counts - 1
        small = jnp.abs(excess) < _SERIES_BELOW
        far = jnp.where(small, 1.0, excess)
        series = 1 - excess * (2 / 3 - excess * (1 / 2 - excess * (2 / 5 - excess / 3)))
        ratio = jnp.where(small, series, 2 * (far - _log(jnp.where(small, 2.0, mean / counts))) / far**2)
        counted = excess * jnp.sqrt(counts * ratio) - (mean - prediction) / LEAST_MEAN**0.5
        # An empty row's deviance is 2μ. Below zero its root goes on along its tangent.
        above, least = jnp.where(prediction > 0, prediction, 0), scale * LEAST_MEAN
        empty = jnp.sqrt(2 * above + least) + (prediction - above) * jax.lax.rsqrt(least)
        return jnp.where(jnp.isnan(rows.y), 0, jnp.where(rows.y > 0, counted, empty))

    def information(self, prediction: Array, rows: Data, scale: Any) -> Array:
        least = jnp.where(rows.y > 0, 1, scale) * LEAST_MEAN
        return jnp.where(jnp.isnan(rows.y), 0, jax.lax.rsqrt(jnp.maximum(prediction, least)))

    def deviance(self, data: Data, mse: np.ndarray, count: np.ndarray, absolute: bool) -> np.ndarray:
        from scipy.special import gammaln, xlogy

        return mse * count - 2 * np.nansum(xlogy(data.y, data.y) - data.y - gammaln(data.y + 1), axis=1)

    def as_least_squares(self, data: Data) -> Data:
        # A row's own count would give the low ones too much weight, so the curve's mean count tempers it.
        return Data(
            data.columns, data.y, (np.nan_to_num(data.y) + 1 + np.nanmean(data.y, 1, keepdims=True) / 4) ** -0.5
        )


@jax.custom_jvp
def _log(value: Array) -> Array:
    return elementary.log(value)


_log.defjvp(lambda primals, tangents: (_log(*primals), tangents[0] / primals[0]))


def _huber(z: Array) -> Array:
    far = jnp.where(z > 1, z, 1)
    return (2 * jnp.sqrt(far) - 1) / far


def _cauchy(z: Array) -> Array:
    far = jnp.where(z > _SERIES_BELOW, z, 1)
    return jnp.where(z > _SERIES_BELOW, _log(1 + far) / far, 1 - z * (1 / 2 - z * (1 / 3 - z / 4)))


SQUARED = Loss()
LOSSES = {
    loss.name: loss
    for loss in (
        SQUARED,
        Robust("huber", shrink=_huber, tuning=1.345),
        Robust("soft_l1", shrink=lambda z: 2 / (1 + jnp.sqrt(1 + z)), tuning=1.287),
        Robust("cauchy", convex=False, shrink=_cauchy, tuning=2.385),
        Poisson(),
    )
}


def spread(residuals: np.ndarray, fitted: int = 0) -> np.ndarray:
    """A standard deviation that outliers barely move, along the last axis and leaving out NaNs.

    A fit can drive as many residuals to zero as it has parameters, so the `fitted` smallest are left out.
    """
    ordered = np.sort(np.abs(residuals), axis=-1)
    count = np.sum(~np.isnan(ordered), axis=-1, keepdims=True)
    middle = np.clip((count + fitted - 1) / 2, 0, np.maximum(count - 1, 0))
    pair = [np.take_along_axis(ordered, side(middle).astype(int), -1)[..., 0] for side in (np.floor, np.ceil)]
    return MAD_TO_SIGMA * (pair[0] + pair[1]) / 2
