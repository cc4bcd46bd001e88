"""Which clock a fit's dates and times were on, so that new data is not read on another."""

import numpy as np

from jaxgd.data.tables import Column
from jaxgd.errors import InputError

ZONED, UNZONED, PAST_MIDNIGHT = "zone", "no zone", "past midnight"
_NOON, _DAY = np.timedelta64(12, "h"), np.timedelta64(24, "h")


def clock_of(column: Column) -> str | None:
    """None for dates in UTC and for times as written, which leave no doubt about new ones."""
    if column.values.dtype.kind != "M":
        return PAST_MIDNIGHT if column.passes_midnight else None
    if not column.has_zone:
        return UNZONED
    return ZONED if column.differs_from_utc else None


def require_same_clock(name: str, fitted: str | None, new: Column) -> None:
    """Refuse new values of the column `name` that could mean two moments on the clock that was `fitted`."""
    if fitted == ZONED and clock_of(new) == UNZONED:
        raise InputError(
            f"{name} had a time zone in the fit, so give it one here too, as in 2024-05-01 12:00+02:00. "
            "In pandas, use .tz_localize."
        )
    if fitted == UNZONED and clock_of(new) == ZONED:
        raise InputError(f"{name} had no time zone in the fit, so leave it out here too.")
    if fitted == PAST_MIDNIGHT and _may_be_next_morning(new):
        raise InputError(
            f"{name} passed midnight in the fit, so a time before noon could be on either day. Give seconds since "
            "the first day began, or for the next day add 24 hours, as in 25:30:00."
        )


def _may_be_next_morning(column: Column) -> bool:
    times = column.values
    return times.dtype.kind == "m" and bool((times < _NOON).any()) and not (times >= _DAY).any()
