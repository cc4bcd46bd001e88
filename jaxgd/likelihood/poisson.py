"""Counts, by the Poisson likelihood.

The residuals are the deviance residuals, whose squares are 2·(μ − y + y·ln(y/μ)) for a count y of mean μ. The steps and
the covariance use the Fisher information 1/μ, which makes the default rule a damped Fisher scoring.

A mean cannot be negative, but a start may well give such a one. Below `LEAST_MEAN` the deviance goes on as a steep
parabola, which acts as a barrier. The mean of an empty row may end at that barrier, and a descent that runs into it can
neither slide along it nor leave it. So a descent first runs with a softer one, as a penalty method does. The `scale` of
this likelihood is that softness: a factor on `LEAST_MEAN` for the empty rows, which is one in the end.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd.data.arrays import Data
from jaxgd.errors import InputError
from jaxgd.likelihood.base import Likelihood, Limits
from jaxgd.likelihood.logarithm import log
from jaxgd.likelihood.tolerances import (
    AT_BARRIER,
    LEAST_MEAN,
    LEAST_PEARSON_MEAN,
    LEAST_SHAPE,
    SERIES_BELOW,
    SOFT_BARRIER,
)
from jaxgd.messages import Message

_NEGATIVE_COUNT = Message(
    "a count is negative", code="negative_count", remedy="Fit the raw counts, with any background in the model."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Poisson(Likelihood):
    """Counts whose mean is the model, and whose variance is their mean."""

    def validate(self, y: np.ndarray) -> dict[str, np.ndarray]:
        return {_NEGATIVE_COUNT: y < 0}

    def validate_options(self, data: Data, loss_scale: object) -> None:
        super().validate_options(data, loss_scale)
        if data.weight is not None:
            raise InputError(
                "With {option.loss:poisson} the counts give their own noise, so leave out {option.sigma} and "
                "{option.weights}.",
                code="weighted_counts",
            )

    def residuals(self, prediction: Array, rows: Data, scale: Any) -> Array:
        of_counts = _residuals_of_counts(prediction, jnp.where(rows.y > 0, rows.y, 1.0))
        of_empty_rows = _residuals_of_empty_rows(prediction, scale * LEAST_MEAN)
        return jnp.where(jnp.isnan(rows.y), 0, jnp.where(rows.y > 0, of_counts, of_empty_rows))

    def information(self, prediction: Array, rows: Data, scale: Any) -> Array:
        least_mean = jnp.where(rows.y > 0, 1, scale) * LEAST_MEAN
        return jnp.where(jnp.isnan(rows.y), 0, lax.rsqrt(jnp.maximum(prediction, least_mean)))

    def relaxed_scale(self, y: np.ndarray | None) -> float | None:
        return SOFT_BARRIER if y is None or (y == 0).any() else None

    def as_least_squares(self, data: Data) -> Data:
        # A row's own count as its variance would give the low ones too much weight, so the mean count tempers it.
        variance = np.nan_to_num(data.y) + 1 + np.nanmean(data.y, 1, keepdims=True) / 4
        return Data(data.columns, data.y, weight=variance**-0.5)

    def log_prob(self, data: Data, mse: np.ndarray, n: np.ndarray, absolute: bool) -> np.ndarray:
        from scipy.special import gammaln, xlogy

        of_perfect_fit = np.nansum(xlogy(data.y, data.y) - data.y - gammaln(data.y + 1), axis=1)
        return of_perfect_fit - mse * n / 2

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return np.maximum(mean, LEAST_MEAN)

    def boundary_rows(self, y: np.ndarray) -> np.ndarray:
        return y == 0

    def noise_weights(self, prediction: Any, rows: Data, xp: Any = np) -> Any:
        """The deviance residuals would not do: along a run of zeros they are smooth even if the fit is right."""
        return xp.maximum(prediction, LEAST_PEARSON_MEAN) ** -0.5

    def simulate(self, mean: np.ndarray, data: Data, noise: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return random.poisson(np.fmax(mean, 0), noise.shape) + 0 * mean  # an absent row stays NaN

    def clip_mean(self, mean: np.ndarray) -> np.ndarray:
        """A mean that ended at the barrier is given as zero, and not as a little below."""
        return np.where((mean < 0) & (mean > -(LEAST_MEAN**0.5)), 0, mean)

    def clip_limits(self, limits: np.ndarray, errors: np.ndarray) -> np.ndarray:
        return np.where(np.abs(limits) < AT_BARRIER * errors, 0, limits)

    def confidence_interval(self, mean: np.ndarray, error: np.ndarray, quantile: float) -> Limits:
        low, high = super().confidence_interval(mean, error, quantile)
        return np.where(mean >= 0, np.maximum(low, 0), low), high

    @np.errstate(all="ignore")
    def predictive_interval(
        self, mean: np.ndarray, error: np.ndarray, noise: Callable[[], Any], quantile: float, level: float
    ) -> Limits:
        """The limits are whole numbers. A Poisson count whose mean has a gamma distribution is negative binomial."""
        from scipy.stats import nbinom

        # With a mean of zero that distribution would allow no count at all, however large the error. So a mean is
        # taken to be at least its own error, up to one count.
        mean = np.maximum(mean, np.clip(error, LEAST_SHAPE, 1))
        overdispersion = np.maximum(error**2 / mean, LEAST_SHAPE)
        tails = [[(1 - level) / 2], [(1 + level) / 2]]
        low, high = nbinom.ppf(tails, mean / overdispersion, 1 / (1 + overdispersion))
        return np.where(np.isinf(error), 0, low), np.where(np.isinf(error), np.inf, high)

    def error_bars(self, y: np.ndarray) -> Limits:
        """They are Garwood's interval, which an empty bin also has."""
        from scipy.special import gammaincinv, ndtr

        return y - np.nan_to_num(gammaincinv(y, ndtr(-1))), gammaincinv(y + 1, ndtr(1)) - y

    def misfit_message(self, chi2: float, dof: int) -> Message:
        return Message(
            "The deviance is far too large for counts: {chi2:.4g} on {dof:count degree} of freedom. The model does not "
            "describe the data, or y is not a plain count, so the standard errors are too small. Fit the raw counts, "
            "or use {option.weights}.",
            code="deviance_too_large",
            chi2=chi2,
            dof=dof,
        )

    def describe(self, rss: float, dof: int, scale: float | None, outliers: list[int]) -> list[str]:
        return [f"Counts, by the Poisson likelihood. The deviance is {rss:.4g}, on {dof:,} degrees of freedom."]


def _residuals_of_counts(prediction: Array, counts: Array) -> Array:
    """Return the deviance residuals of positive `counts`, as u·√(y·ratio) with u = μ/y − 1.

    The ratio 2·(u − ln(1 + u))/u² is one at u = 0, so this form is smooth where the model meets the count.
    """
    mean = jnp.maximum(prediction, LEAST_MEAN)
    excess = mean / counts - 1
    is_small = jnp.abs(excess) < SERIES_BELOW
    safe = jnp.where(is_small, 1.0, excess)
    series = 1 - excess * (2 / 3 - excess * (1 / 2 - excess * (2 / 5 - excess / 3)))
    ratio = jnp.where(is_small, series, 2 * (safe - log(jnp.where(is_small, 2.0, mean / counts))) / safe**2)
    barrier = (mean - prediction) / LEAST_MEAN**0.5
    return excess * jnp.sqrt(counts * ratio) - barrier


def _residuals_of_empty_rows(prediction: Array, least_mean: Any) -> Array:
    """Return the root of the deviance 2μ. Below a mean of zero it goes on along its tangent."""
    positive_part = jnp.where(prediction > 0, prediction, 0)
    return jnp.sqrt(2 * positive_part + least_mean) + (prediction - positive_part) * lax.rsqrt(least_mean)


POISSON = Poisson(name="poisson", measure="probability", is_convex=True, fixes_noise=True, restricts_y=True)
