"""Choose the century of dates whose years are written with two digits.

By default such a year lies in the hundred years from `FIRST_TWO_DIGIT_YEAR` on. That window would cut a series such as
1940 to 1960 in two. So the years are placed on a circle of 100, and if the usual boundary does not fall in a wide gap,
the series begins after the widest gap.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from jaxgd.data.tables.errors import AmbiguousTime, quoted
from jaxgd.data.tables.tolerances import FIRST_TWO_DIGIT_YEAR, UNRELATED_YEARS

CENTURY = 100
# The year from which datetime64 counts.
_EPOCH_YEAR = 1970

Years = TypeVar("Years", int, np.ndarray)


def full_year(year: Years) -> Years:
    """Return the year in the default window that ends in the same two digits."""
    return FIRST_TWO_DIGIT_YEAR + (year - FIRST_TWO_DIGIT_YEAR) % CENTURY


def in_one_century(dates: np.ndarray, cells: Sequence[str]) -> np.ndarray:
    """Return `dates`, of shape (rows,), each moved by whole centuries so that the series stays together.

    Raise `AmbiguousTime` if the start of the series is in doubt. `cells` are quoted in that error.
    """
    is_present = ~np.isnat(dates)
    months = dates.astype("M8[M]")
    years = months.astype("M8[Y]").astype(np.int64) + _EPOCH_YEAR
    first_year = _first_year_of_window(years[is_present])
    if first_year is None:
        row = int(is_present.argmax())
        raise AmbiguousTime(
            "{cell} is ambiguous: the years of its column are spread over a whole century, so two digits do not tell "
            "which comes first. Write the years with four digits.",
            code="ambiguous_century",
            row=row,
            cell=quoted(cells[row]),
        )
    centuries_too_late = np.where(is_present, (years - first_year) // CENTURY, 0)
    # NumPy can subtract years from a month but not from a day, so the time within the month is added afterwards.
    return months - centuries_too_late * np.timedelta64(CENTURY, "Y") + (dates - months)


def _first_year_of_window(years: np.ndarray) -> int | None:
    """Return the start of the hundred years that hold the series, or None if several gaps are equally wide."""
    distinct_years = np.unique(full_year(years))
    gap_before = np.diff(distinct_years, prepend=distinct_years[-1] - CENTURY)
    if gap_before[0] >= UNRELATED_YEARS:
        return FIRST_TWO_DIGIT_YEAR
    widest = np.flatnonzero(gap_before == gap_before.max())
    if len(widest) > 1:
        return None
    return FIRST_TWO_DIGIT_YEAR if widest[0] == 0 else int(distinct_years[widest[0]]) - CENTURY
