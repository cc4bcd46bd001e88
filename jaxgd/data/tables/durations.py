"""Read a column of durations or times of day, which are written alike, as timedelta64 of shape (rows,).

The one difficulty is a time of two parts: 10:30 may be hours and minutes, or minutes and seconds. The user's format, a
decimal fraction, or the order of the column can settle it. Otherwise the column is refused.
"""

import re
from collections.abc import Sequence

import numpy as np

from jaxgd.data.tables.cells import DURATION
from jaxgd.data.tables.dates import parse_dates, require_all_read
from jaxgd.data.tables.errors import AmbiguousTime, quoted


def read_durations(cells: Sequence[str], texts: Sequence[str], time_format: str | None) -> np.ndarray:
    """Return the cells as timedelta64, with no days added at midnight. `texts` are their normalized forms."""
    # pandas takes no comma after "2 days", and no decimal comma.
    spellings = [text.replace(", ", " ").replace(",", ".") if DURATION.match(text) else "" for text in texts]
    has_am_or_pm = any(spelling.endswith("m") for spelling in spellings)
    if has_am_or_pm:
        on_first_day = [f"1970-01-01 {spelling.upper()}" if spelling else "" for spelling in spellings]
        times = parse_dates(on_first_day) - np.datetime64(0, "D")
    else:
        times = _parse_timedeltas(spellings, omits_hours=_omits_hours(cells, spellings, time_format or ""))
    require_all_read(times, cells, texts)
    return times


def _parse_timedeltas(spellings: Sequence[str], *, omits_hours: bool) -> np.ndarray:
    """Return each spelling as timedelta64 or NaT. 10:30 is read as 0:10:30 if `omits_hours`, or else as 10:30:00."""
    import pandas

    three_parts = r"\g<1>0:\2" if omits_hours else r"\1\2:00"
    completed = [
        re.sub("(-?)(.+)", three_parts, spelling) if spelling.count(":") == 1 else spelling for spelling in spellings
    ]
    return pandas.to_timedelta(completed, errors="coerce").to_numpy("m8[ns]")


def _omits_hours(cells: Sequence[str], spellings: Sequence[str], time_format: str) -> bool:
    """Return whether times of two parts are minutes and seconds. Raise `AmbiguousTime` if nothing tells."""
    two_part_rows = [row for row, spelling in enumerate(spellings) if spelling.count(":") == 1]
    if not two_part_rows or time_format == "%H:%M":
        return False
    has_decimals = any("." in spellings[row] for row in two_part_rows)  # which only seconds have
    if time_format.startswith("%M") or has_decimals:
        return True
    if any(spelling.count(":") == 2 for spelling in spellings):  # then the order may tell, as in 59:30, 1:00:00
        rises_as_minutes = _never_falls(_parse_timedeltas(spellings, omits_hours=True))
        rises_as_hours = _never_falls(_parse_timedeltas(spellings, omits_hours=False))
        if rises_as_minutes != rises_as_hours:
            return rises_as_minutes
    raise AmbiguousTime(
        "{cell} is ambiguous: it could be hours and minutes, or minutes and seconds. "
        'Give --dates %H:%M or --dates %M:%S (in Python, read_table(..., dates="%H:%M")).',
        code="ambiguous_duration",
        row=two_part_rows[0],
        cell=quoted(cells[two_part_rows[0]]),
    )


def _never_falls(times: np.ndarray) -> bool:
    return bool((np.diff(times[~np.isnat(times)]) >= np.timedelta64(0, "h")).all())
