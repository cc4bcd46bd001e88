"""Compares neighbouring rows, to tell noise from a smooth pattern in the residuals.

Second differences cancel what is smooth and keep what is noise. So they estimate the noise's variance whatever the
model misses: the difference-based variance of Gasser, Sroka and Jennen-Steinmetz (Biometrika 73, 1986).

The compiled program and NumPy share this code. `xp` is the array library, rows are the last axis, and NaN is absent.
"""

from typing import Any

import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.numerics import TINY
from jaxgd.solve.tolerances import (
    BACKWARD_FRACTION,
    FEWEST_PATTERN_ROWS,
    LEAST_PATTERN_EXCESS,
    MOST_SORTED_INPUTS,
    NEGLIGIBLE_VARIANCE,
)


def second_differences(y: Any, weight: Any, xp: Any = np) -> tuple[Any, Any]:
    """Return the sum of the squared second differences, and what that would be for noise of variance one.

    Their ratio overestimates the noise, and the less so the smoother `y` is between neighbouring rows.
    """
    differences = (y[..., 2:] - 2 * y[..., 1:-1] + y[..., :-2]) * (1.0 if weight is None else weight[..., 1:-1])
    absent = xp.isnan(differences)
    per_unit_variance = xp.sum(xp.where(absent, 0.0, 1 + 4 + 1), axis=-1) + TINY
    return xp.sum(xp.where(absent, 0, differences) ** 2, axis=-1), per_unit_variance


def second_differences_if_noise(residuals: Any, xp: Any = np) -> Any:
    """Return what the squared second differences would sum to if the residuals were independent, each of its own size.

    Weighting each row as the differences do keeps one noisy row at an end from looking like a pattern.
    """
    squares = residuals**2
    expected = squares[..., 2:] + 4 * squares[..., 1:-1] + squares[..., :-2]
    return xp.sum(xp.where(xp.isnan(expected), 0, expected), axis=-1)


def is_smoother_than_noise(observed: Any, if_noise: Any, n: Any) -> Any:
    """Return whether the second differences of `n` residuals are smaller than chance makes them once in a thousand."""
    # The first term is the ratio's normal tail, and the second an empirical allowance for few rows.
    by_chance = 1 + 5 / n**0.5 + 15 / n
    return (if_noise > by_chance * observed) & (if_noise > LEAST_PATTERN_EXCESS * observed)


def is_testable(mse: Any, rounding: Any, null_rss: Any, n: Any) -> Any:
    """Return whether a fit has the rows, and residuals large enough, for a pattern to mean anything."""
    return (n >= FEWEST_PATTERN_ROWS) & (mse > rounding) & (mse * n > NEGLIGIBLE_VARIANCE * null_rss)


def leading_inputs(rows: Data) -> list[Any]:
    """Return the first few inputs, each with one number for a row. A matrix counts as its columns."""
    inputs = []
    for column in rows.columns:
        matrix = column.reshape(*column.shape[: rows.y.ndim], -1)
        inputs += [matrix[..., index] for index in range(min(matrix.shape[-1], MOST_SORTED_INPUTS))]
    return inputs[:MOST_SORTED_INPUTS]


def rises_and_falls(x: Any, y: Any, xp: Any = np) -> tuple[Any, Any]:
    """Return how often `x` goes up, and how often down, between adjacent rows that both have a `y`."""
    x = xp.where(xp.isnan(y), xp.nan, x)
    rises = xp.sum(xp.where(x[..., 1:] > x[..., :-1], 1.0, 0.0), axis=-1)
    falls = xp.sum(xp.where(x[..., 1:] < x[..., :-1], 1.0, 0.0), axis=-1)
    return rises, falls


def is_out_of_order(rises: Any, falls: Any) -> Any:
    """Return whether an input goes both ways too often for adjacent rows to be neighbours."""
    allowed = BACKWARD_FRACTION * (rises + falls)
    return (rises > allowed) & (falls > allowed)
