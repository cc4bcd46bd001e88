"""A function's values at made-up inputs, by which a saved fit knows it again without holding its code or its data."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

# The values that are kept, and the part of their range within which two functions count as the same.
KEPT, SAME_WITHIN = 8, 1e-6

Curve = Callable[[tuple[np.ndarray, ...]], np.ndarray]


class Signature(NamedTuple):
    rows: int
    ranges: Sequence[Any]  # for each column, the lowest and the highest of each of its entries
    values: np.ndarray

    @classmethod
    def of(cls, curve: Curve, columns: Sequence[np.ndarray], row_wise: bool) -> "Signature":
        ranges = [(column.min(axis=0).ravel().tolist(), column.max(axis=0).ravel().tolist()) for column in columns]
        empty = cls(KEPT if row_wise else len(columns[0]), ranges, np.zeros(0))
        return empty._replace(values=empty._values(curve, columns[0].shape[1:]))

    def matches(self, curve: Curve, width: tuple[int, ...]) -> bool:
        finite = self.values[np.isfinite(self.values)]
        tolerance = SAME_WITHIN * np.ptp(finite) if len(finite) else 0
        return np.allclose(self._values(curve, width), self.values, SAME_WITHIN**2, tolerance, equal_nan=True)

    def _values(self, curve: Curve, width: tuple[int, ...]) -> np.ndarray:
        """Each input rises through its range, at a pace of its own so that no two can stand in for each other."""
        columns, along = [], np.linspace(0, 1, self.rows)[:, None]
        for number, (low, high) in enumerate(self.ranges):
            paces = 1 + (number + np.arange(len(low))) / len(low) / 2
            column = low + np.subtract(high, low) * along**paces
            columns.append(column.reshape(-1, *(width if len(self.ranges) == 1 else ())))
        return curve(tuple(columns))[np.linspace(0, self.rows - 1, KEPT).astype(int)]
