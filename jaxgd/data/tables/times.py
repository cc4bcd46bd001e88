"""Recognise a column of text that holds dates or durations, and parse the option `dates` that says how to read it.

The first cell that is not missing decides. Dates go to `dates.py`, and durations and times of day to `durations.py`.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxgd.data.tables.cells import DURATION, TIME, kind_of, normalized
from jaxgd.data.tables.column import Column
from jaxgd.data.tables.dates import ORDERS, fits_format, read_dates_in_format, read_dates_in_usual_forms
from jaxgd.data.tables.durations import read_durations
from jaxgd.data.tables.midnight import CLOCK, ELAPSED, across_midnight
from jaxgd.errors import InputError

# The two parts of the option. Either may be left out.
_DATES_OPTION = re.compile(rf"(?P<format>.*?)(?:(?:^|, ?)(?P<step_back>{CLOCK}|{ELAPSED}))?", re.DOTALL)
# A format of strptime that has one directive at least, and none twice.
_STRPTIME_FORMAT = re.compile(r"[^%]*((%[aAbBdfHIjmMpSyYz])(?!.*\2)[^%]*)+")


class TimeStyle(NamedTuple):
    """What the user says about the dates and times in a table. None leaves it to the reader.

    Attributes:
        format: an order such as "dmy", or a format of strptime.
        step_back: what it means when a time is earlier than the one before it: `CLOCK` or `ELAPSED`.
    """

    format: str | None = None
    step_back: str | None = None

    @classmethod
    def from_option(cls, dates: str | None) -> "TimeStyle":
        """Return the style that the option `dates` gives, such as ``"dmy"``, ``"elapsed"`` or ``"%H:%M,clock"``."""
        if dates is None:
            return cls()
        parts = _DATES_OPTION.fullmatch(str(dates))
        time_format, step_back = parts.groups() if parts else ("", None)
        if time_format in ORDERS or _STRPTIME_FORMAT.fullmatch(time_format) or (step_back and not time_format):
            return cls(format=time_format or None, step_back=step_back)
        raise InputError(
            "--dates is dmy, mdy, ymd or a format such as %d.%m.%Y; or clock or elapsed; or one of each, as in "
            'dmy,clock. It cannot be "{given}".',
            code="invalid_dates",
            given=dates,
        )


DEFAULT_TIME_STYLE = TimeStyle()


def are_times(cells: Sequence[str], style: TimeStyle) -> bool:
    """Return whether a column begins with a date or a duration, in a usual form or in the user's format."""
    first = next((cell for cell in cells if normalized(cell)), "")
    return kind_of(first) == TIME or fits_format(first, style.format)


def read_times(cells: Sequence[str], style: TimeStyle) -> Column:
    """Return cells that passed `are_times` as datetime64 or timedelta64 of shape (rows,), or raise `NotANumber`."""
    texts = [normalized(cell) for cell in cells]
    first_row = next(row for row, text in enumerate(texts) if text)
    if DURATION.match(texts[first_row]):
        return across_midnight(read_durations(cells, texts, style.format), cells, style.step_back)
    if style.format and fits_format(cells[first_row], style.format):
        return read_dates_in_format(cells, texts, style.format)
    return read_dates_in_usual_forms(cells, texts, style.format)
