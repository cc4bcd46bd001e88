"""The clock on which a fit's dates and times were read, so that new data is not silently read on another.

"12:00" means different moments with and without a time zone. And if the fitted times of day ran on past midnight, a
new "01:00" could be on either day. A fit records such a clock in `Description.clocks`, and refuses new values that
are ambiguous on it.
"""

import numpy as np

from jaxgd.data.tables import Column
from jaxgd.errors import InputError

# The clocks, as they are spelled in a saved fit.
ZONED = "zone"  # dates in a time zone other than UTC
UNZONED = "no zone"  # dates with no time zone
PAST_MIDNIGHT = "past midnight"  # times of day, to which 24 hours were added after each midnight

_NOON = np.timedelta64(12, "h")
_ONE_DAY = np.timedelta64(24, "h")


def clock_of(column: Column) -> str | None:
    """Return the clock of a column, or None if it leaves no doubt about new values: dates in UTC, or plain times."""
    if column.values.dtype.kind != "M":
        return PAST_MIDNIGHT if column.passes_midnight else None
    if not column.has_zone:
        return UNZONED
    return ZONED if column.differs_from_utc else None


def require_same_clock(name: str, fitted_clock: str | None, new: Column) -> None:
    """Raise `InputError` if the `new` values of the column `name` are ambiguous on the clock of the fit."""
    if fitted_clock == ZONED and clock_of(new) == UNZONED:
        raise InputError(
            "{name} had a time zone in the fit, so give it one here too, as in 2024-05-01 12:00+02:00. "
            "In pandas, use .tz_localize.",
            code="time_zone_missing",
            name=name,
        )
    if fitted_clock == UNZONED and clock_of(new) == ZONED:
        raise InputError(
            "{name} had no time zone in the fit, so leave it out here too.", code="time_zone_unexpected", name=name
        )
    if fitted_clock == PAST_MIDNIGHT and _may_be_next_morning(new):
        raise InputError(
            "{name} passed midnight in the fit, so a time before noon could be on either day. Give seconds since "
            "the first day began, or for the next day add 24 hours, as in 25:30:00.",
            code="ambiguous_time_of_day",
            name=name,
        )


def _may_be_next_morning(column: Column) -> bool:
    """Return whether a column has a time before noon, and no time from 24:00 up to show that it counts the days."""
    times = column.values
    return times.dtype.kind == "m" and bool((times < _NOON).any()) and not (times >= _ONE_DAY).any()
