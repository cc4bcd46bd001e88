"""`Data`: the arrays that are fitted, in the one layout that every later stage uses.

    columns   a tuple of (curves or 1, rows, ...)   the model's inputs
    y         (curves, rows)                        the observations, with NaN for an absent row
    weight    (curves or 1, rows), or None          what multiplies each residual
              (1, rows, rows)                       for correlated noise: L⁻¹, where the covariance is LLᵀ
    sigma_x   a tuple, shaped as the columns        the standard deviations of the inputs, if there are any

A first axis of length one means that all the curves share the array. An absent row is one that is missing, left out or
added as padding. It contributes nothing to a fit.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Data(NamedTuple):
    """The inputs, observations and weights of a batch of curves. The module's docstring gives their shapes.

    `curve` and `rows` return a `Data` of one curve, whose arrays have no curve axis. The arrays are NumPy's, or JAX's
    inside a compiled program, where the fields can also hold axis numbers or shardings. Hence the type `Any`.
    """

    columns: tuple[Any, ...]
    y: Any
    weight: Any = None  # 1/sigma, the square root of a relative weight, or the inverse Cholesky factor
    sigma_x: tuple[Any, ...] = ()  # empty, or one array for each column

    def map(self, function: Callable[[Any], Any]) -> "Data":
        """Return the `Data` that results from applying `function` to each array."""
        weight = None if self.weight is None else function(self.weight)
        return Data(tuple(map(function, self.columns)), function(self.y), weight, tuple(map(function, self.sigma_x)))

    def curves(self, index: Any) -> "Data":
        """Return the curves that `index` selects: a slice, flags or indices. Shared arrays stay shared."""
        return self.map(lambda array: array if len(array) == 1 else array[index])

    def curve(self, number: int) -> "Data":
        """Return one curve as arrays of shape (rows, ...), with its absent rows."""
        return self.map(lambda array: array[number if len(array) > 1 else 0])

    def rows(self, curve: int) -> "Data":
        """Return one curve as arrays of shape (present rows, ...), without its absent rows."""
        all_rows = self.curve(curve)
        present = ~np.isnan(all_rows.y)
        if present.all():
            return all_rows
        rows = all_rows.map(lambda array: array[present])
        return rows._replace(weight=rows.weight[:, present]) if self.correlated else rows

    def stacked(self) -> "Data":
        """Return arrays of shape (rows, ...) as a batch of one curve, of shape (1, rows, ...)."""
        return self.map(lambda array: array[None])

    @property
    def has_inputs(self) -> np.ndarray:
        """Flags shaped as y, for the rows in which every input is finite."""
        finite = (np.isfinite(column).all(axis=tuple(range(self.y.ndim, column.ndim))) for column in self.columns)
        return np.broadcast_to(functools.reduce(np.logical_and, finite), self.y.shape)

    def weighted(self, values: np.ndarray) -> np.ndarray:
        """Return residuals or derivatives of shape (..., rows) whitened by the weights, with NaN for absent rows."""
        absent = np.isnan(self.y)
        if self.correlated:
            values = np.where(absent, 0, values) @ self.weight[0].T
        elif self.weight is not None:
            values = values * self.weight
        return np.where(absent, np.nan, values)

    @property
    def correlated(self) -> bool:
        """Whether the noise has a full covariance matrix, so that `weight` mixes the rows."""
        return self.weight is not None and self.weight.ndim > self.y.ndim

    def uncorrelated(self) -> "Data":
        """Return the data with only the diagonal of its covariance matrix, and with no errors in x."""
        if not self.correlated:
            return Data(self.columns, self.y, self.weight)
        variances = np.sum(np.linalg.inv(self.weight) ** 2, axis=-1)
        return Data(self.columns, self.y, variances**-0.5)


def standard_length(rows: int, least: int = 64, factor: int = 4) -> int:
    """Return the smallest of least, least·factor, least·factor², ... that holds `rows`.

    JAX compiles a program for each shape. Padding to these few lengths lets data sets of many lengths share one.
    """
    length = least
    while length < rows:
        length *= factor
    return length


def as_column(array: np.ndarray) -> np.ndarray:
    """Return an array of shape (rows, 1) as (rows,), and any other array unchanged."""
    return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array
