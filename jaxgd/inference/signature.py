"""A function's values at made-up inputs, by which a saved fit knows it again without holding its code or its data.

The inputs sweep the fitted ranges, and the parameters are the fitted ones. `jaxgd.load` evaluates the function that it
is given in the same way, and compares.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxgd.inference.tolerances import SAME_SIGNATURE, SIGNATURE_VALUES

# Gives (rows,) values from columns of shape (rows, ...).
Curve = Callable[[tuple[np.ndarray, ...]], np.ndarray]
# The lowest and the highest value of each entry in a row of one column.
ColumnRange = tuple[list[float], list[float]]


class Signature(NamedTuple):
    """The names of the fields are part of the format of a saved fit."""

    rows: int  # that the function is given
    ranges: Sequence[ColumnRange]  # for each column
    values: np.ndarray  # at a few of those rows, evenly spread

    @classmethod
    def of(cls, curve: Curve, columns: Sequence[np.ndarray], row_wise: bool) -> "Signature":
        """Return the signature of a `curve` that was fitted on these `columns`.

        One that is not `row_wise` may work for only one number of rows, so it is given as many as it had.
        """
        ranges = [(column.min(axis=0).ravel().tolist(), column.max(axis=0).ravel().tolist()) for column in columns]
        rows = SIGNATURE_VALUES if row_wise else len(columns[0])
        return cls(rows=rows, ranges=ranges, values=_sampled(curve, rows, ranges, columns[0].shape[1:]))

    def matches(self, curve: Curve, width: tuple[int, ...]) -> bool:
        """Return whether `curve` has this signature. `width` is the shape of one row of its first input."""
        finite = self.values[np.isfinite(self.values)]
        tolerance = SAME_SIGNATURE * np.ptp(finite) if len(finite) else 0
        values = _sampled(curve, self.rows, self.ranges, width)
        return np.allclose(values, self.values, rtol=SAME_SIGNATURE**2, atol=tolerance, equal_nan=True)


def _sampled(curve: Curve, rows: int, ranges: Sequence[ColumnRange], width: tuple[int, ...]) -> np.ndarray:
    """Return a few values of the `curve`, on `rows` in which each input rises through its range.

    Each input follows a different power of the row's number, so that no two can stand in for each other.
    """
    progress = np.linspace(0, 1, rows)[:, None]
    row_shape = width if len(ranges) == 1 else ()
    columns = []
    for index, (low, high) in enumerate(ranges):
        powers = 1 + (index + np.arange(len(low))) / len(low) / 2
        column = low + np.subtract(high, low) * progress**powers
        columns.append(column.reshape(-1, *row_shape))
    return curve(tuple(columns))[np.linspace(0, rows - 1, SIGNATURE_VALUES).astype(int)]
