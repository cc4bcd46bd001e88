"""A converted column: its values, and the facts about its clock that a NumPy dtype cannot hold."""

from typing import NamedTuple

import numpy as np


class Column(NamedTuple):
    """The values of one column, with their time zone and whether days were added to them.

    Attributes:
        values: float64, complex128, datetime64 or timedelta64, with NaN or NaT for a missing value. The shape is
            (rows,) for a column of a file. An array in memory keeps its shape. Dates with a zone are in UTC.
        utc_offsets: local time minus UTC, as timedelta64 in the shape of `values`. None unless the dates have a zone.
        passes_midnight: whether these are times of day to which the reader added days without being told to.
    """

    values: np.ndarray
    utc_offsets: np.ndarray | None = None
    passes_midnight: bool = False

    @property
    def local_values(self) -> np.ndarray:
        """The dates as a clock in their own zone shows them."""
        return self.values if self.utc_offsets is None else self.values + self.utc_offsets

    @property
    def has_zone(self) -> bool:
        """Whether the values are dates with a time zone."""
        return self.utc_offsets is not None

    @property
    def differs_from_utc(self) -> bool:
        """Whether the dates have a zone, and their local time is not always UTC."""
        return self.has_zone and not np.array_equal(self.local_values, self.values, equal_nan=True)
