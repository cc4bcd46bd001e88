"""The arrays that are fitted."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Data(NamedTuple):
    """Arrays of shape (curves, rows, ...). The first axis has length one where all the curves share an array.

    A row whose `y` is NaN is absent. That is also how curves are padded to one length.
    """

    columns: tuple[Any, ...]
    y: Any
    # Multiplies each residual: 1/sigma, or the root of a relative weight. For correlated noise each row has a vector,
    # its row of the covariance's inverse Cholesky factor.
    weight: Any = None
    sigma_x: tuple[Any, ...] = ()  # nothing, or the error in each column

    def map(self, function: Callable[[Any], Any]) -> "Data":
        weight = None if self.weight is None else function(self.weight)
        return Data(tuple(map(function, self.columns)), function(self.y), weight, tuple(map(function, self.sigma_x)))

    def curves(self, index: Any) -> "Data":
        """Some of the curves."""
        return self.map(lambda array: array if len(array) == 1 else array[index])

    def curve(self, number: int) -> "Data":
        """One curve with no leading axis, absent rows included."""
        return self.map(lambda array: array[number if len(array) > 1 else 0])

    def rows(self, curve: int) -> "Data":
        """The same, with only the rows that are there."""
        own = self.curve(curve)
        present = ~np.isnan(own.y)
        if present.all():
            return own
        rows = own.map(lambda array: array[present])
        return rows._replace(weight=rows.weight[:, present]) if self.correlated else rows

    def stacked(self) -> "Data":
        """Rows with no leading axis, as one curve."""
        return self.map(lambda array: array[None])

    @property
    def has_inputs(self) -> np.ndarray:
        """Flags shaped as y, for the rows whose every input is finite."""
        finite = (np.isfinite(column).all(axis=tuple(range(self.y.ndim, column.ndim))) for column in self.columns)
        return np.broadcast_to(functools.reduce(np.logical_and, finite), self.y.shape)

    def weighted(self, values: np.ndarray) -> np.ndarray:
        """Residuals or derivatives along the last axis, as those of noise of weight one. NaN for an absent row."""
        absent = np.isnan(self.y)
        if self.correlated:
            values = np.where(absent, 0, values) @ self.weight[0].T
        elif self.weight is not None:
            values = values * self.weight
        return np.where(absent, np.nan, values)

    @property
    def correlated(self) -> bool:
        return self.weight is not None and self.weight.ndim > self.y.ndim

    def uncorrelated(self) -> "Data":
        """With each row's own sigma in place of a covariance matrix, and no errors in x."""
        weight = np.sum(np.linalg.inv(self.weight) ** 2, axis=-1) ** -0.5 if self.correlated else self.weight
        return Data(self.columns, self.y, weight)


def standard_length(rows: int, least: int = 64, factor: int = 4) -> int:
    """The next of a few lengths, so that data sets of many lengths share compiled code."""
    while least < rows:
        least *= factor
    return least


def as_column(array: np.ndarray) -> np.ndarray:
    return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array
