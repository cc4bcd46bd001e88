"""Columns of text that hold dates or durations, and the option `dates` that says how to read them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxgd.data.tables.cells import DURATION, TIME, kind, plain
from jaxgd.data.tables.column import Column
from jaxgd.data.tables.dates import ORDERS, dates_in_format, dates_in_usual_forms, fits_format
from jaxgd.data.tables.durations import CLOCK, ELAPSED, across_midnight, durations
from jaxgd.errors import InputError

_OPTION = re.compile(rf"(?P<form>.*?)(?:(?:^|, ?)(?P<meaning>{CLOCK}|{ELAPSED}))?", re.DOTALL)
_FORMAT = re.compile(r"[^%]*((%[aAbBdfHIjmMpSyYz])(?!.*\2)[^%]*)+")


class TimeStyle(NamedTuple):
    """What the user says of the dates and times in a table."""

    form: str | None = None  # an order such as "dmy", or a format of strptime
    meaning: str | None = None  # of a time that steps back: `CLOCK` or `ELAPSED`

    @classmethod
    def of(cls, dates: str | None) -> "TimeStyle":
        """From the option `dates`, such as ``"dmy"``, ``"elapsed"`` or ``"%H:%M,clock"``."""
        if dates is None:
            return cls()
        parts = _OPTION.fullmatch(str(dates))
        form, meaning = parts.groups() if parts else ("", None)
        if form in ORDERS or _FORMAT.fullmatch(form) or (meaning and not form):
            return cls(form or None, meaning)
        raise InputError(
            f"--dates is dmy, mdy, ymd or a format such as %d.%m.%Y; or {CLOCK} or {ELAPSED}; or one of each, as in "
            f'dmy,{CLOCK}. It cannot be "{dates}".'
        )


UNSTATED = TimeStyle()


def are_times(cells: Sequence[str], style: TimeStyle) -> bool:
    """Whether a column begins with a date or a duration, of a usual form or in the user's format."""
    first = next((cell for cell in cells if plain(cell)), "")
    return kind(first) == TIME or fits_format(first, style.form)


def read_times(cells: Sequence[str], style: TimeStyle) -> Column:
    """Dates as datetime64, or durations as timedelta64."""
    texts = [plain(cell) for cell in cells]
    first = next(row for row, text in enumerate(texts) if text)
    if DURATION.match(texts[first]):
        return across_midnight(durations(cells, texts, style.form), cells, style.meaning)
    if style.form and fits_format(cells[first], style.form):
        return dates_in_format(cells, texts, style.form)
    return dates_in_usual_forms(cells, texts, style.form)
