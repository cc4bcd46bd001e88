"""A column's values, with what their type cannot say about the clock that they were read from."""

from typing import NamedTuple

import numpy as np


class Column(NamedTuple):
    values: np.ndarray  # float64, complex128, datetime64 or timedelta64, with NaN or NaT for an empty cell
    utc_offsets: np.ndarray | None = None  # of dates with a zone, whose values are in UTC: local time minus UTC
    passes_midnight: bool = False  # whether these are times of day to which days were added unasked

    @property
    def local_values(self) -> np.ndarray:
        """Dates as a clock in their own zone shows them."""
        return self.values if self.utc_offsets is None else self.values + self.utc_offsets

    @property
    def has_zone(self) -> bool:
        return self.utc_offsets is not None

    @property
    def differs_from_utc(self) -> bool:
        """Whether the dates have a zone, and their local time is not always UTC."""
        return self.has_zone and not np.array_equal(self.local_values, self.values, equal_nan=True)
