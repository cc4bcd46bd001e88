"""Compares neighbouring rows, to tell noise from a smooth pattern in the residuals.

Second differences cancel what is smooth and keep what is noise, so they estimate the noise's variance whatever the
model misses: a difference-based variance. The compiled program and NumPy share this code. `xp` is the array library,
and rows are the last axis.
"""

from typing import Any

import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.likelihood.base import DISCOUNTED_FROM, Loss

# With fewer rows, noise cannot be told from a pattern.
FEWEST_ROWS = 8
# Residuals under this share of y's variance are a millionth of the signal. That is the precision of the arithmetic or
# of a solver, which is smooth too.
EXACT_BELOW = 1e-12
# Neighbours are sought along at most this many inputs, since each costs a sort.
MOST_INPUTS = 3
# An input is in order if at most this share of its steps go the other way, as when a scan returns to its start.
BACKWARD_SHARE = 0.2
# However many the rows, an MSE under this multiple of the noise is common in real data and suggests nothing.
LEAST_EXCESS = 1.5
# A mean count is taken as at least this, so that one stray count does not outweigh all the other rows.
LEAST_MEAN_COUNT = 0.1


def noise_weights(loss: Loss, prediction: Any, rows: Data, xp: Any = np) -> Any:
    """What gives each row's noise the same size, or None if it has that already."""
    return xp.maximum(prediction, LEAST_MEAN_COUNT) ** -0.5 if loss.known_dispersion else rows.weight


def standardized_residuals(loss: Loss, prediction: Any, rows: Data, scale: Any, xp: Any = np) -> Any:
    """Weighted, with outliers clipped under a robust loss, and NaN for an absent row.

    For counts they are Pearson's, because the deviance residuals of a run of zeros are smooth even if the fit is right.
    """
    weights = noise_weights(loss, prediction, rows, xp)
    residuals = rows.y - prediction if weights is None else (rows.y - prediction) * weights
    if loss.tuning is None:
        return residuals
    limit = DISCOUNTED_FROM / loss.tuning * scale
    return xp.clip(residuals, -limit, limit)


def squared_bends(y: Any, weight: Any, xp: Any = np) -> tuple[Any, Any]:
    """The sum of the squared second differences, and what it would be for noise of variance one.

    Their ratio overestimates the noise, and the less so the smoother `y` is between neighbouring rows.
    """
    bends = (y[..., 2:] - 2 * y[..., 1:-1] + y[..., :-2]) * (1.0 if weight is None else weight[..., 1:-1])
    absent = xp.isnan(bends)
    return xp.sum(xp.where(absent, 0, bends) ** 2, axis=-1), xp.sum(xp.where(absent, 0.0, 6.0), axis=-1) + 1e-300


def bends_if_noise(residuals: Any, xp: Any = np) -> Any:
    """What the squared second differences would sum to if the residuals were independent, each of its own size.

    Weighting each row as the differences do keeps one noisy row at an end from looking like a pattern.
    """
    squares = residuals**2
    expected = squares[..., 2:] + 4 * squares[..., 1:-1] + squares[..., :-2]
    return xp.sum(xp.where(xp.isnan(expected), 0, expected), axis=-1)


def may_be_a_pattern(bends: Any, if_noise: Any, count: Any) -> Any:
    """Whether `count` residuals are smoother than noise, by more than chance gives about once in a thousand."""
    # The first term is the ratio's normal tail, and the second an empirical allowance for few rows.
    by_chance = 1 + 5 / count**0.5 + 15 / count
    return (if_noise > by_chance * bends) & (if_noise > LEAST_EXCESS * bends)


def is_testable(mse: Any, rounding: Any, null_rss: Any, count: Any) -> Any:
    """Whether a fit has the rows, and residuals large enough, for a pattern to mean anything."""
    return (count >= FEWEST_ROWS) & (mse > rounding) & (mse * count > EXACT_BELOW * null_rss)


def leading_inputs(rows: Data) -> list[Any]:
    """The first few inputs, each with one number for a row. A matrix counts as its columns."""
    inputs = []
    for column in rows.columns:
        matrix = column.reshape(*column.shape[: rows.y.ndim], -1)
        inputs += [matrix[..., index] for index in range(min(matrix.shape[-1], MOST_INPUTS))]
    return inputs[:MOST_INPUTS]


def rises_and_falls(x: Any, y: Any, xp: Any = np) -> tuple[Any, Any]:
    """How often `x` goes up, and down, between adjacent rows that both have a `y`."""
    x = xp.where(xp.isnan(y), xp.nan, x)
    rises = xp.sum(xp.where(x[..., 1:] > x[..., :-1], 1.0, 0.0), axis=-1)
    falls = xp.sum(xp.where(x[..., 1:] < x[..., :-1], 1.0, 0.0), axis=-1)
    return rises, falls


def is_out_of_order(rises: Any, falls: Any) -> Any:
    allowed = BACKWARD_SHARE * (rises + falls)
    return (rises > allowed) & (falls > allowed)
