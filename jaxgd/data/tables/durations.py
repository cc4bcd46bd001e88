"""Durations and times of day, which are written alike: what 10:30 means, and whether a step back is a new day."""

import re
from collections.abc import Sequence

import numpy as np

from jaxgd.data.tables.cells import DURATION, AmbiguousTime, quoted
from jaxgd.data.tables.column import Column
from jaxgd.data.tables.dates import parsed, require_all_read

CLOCK, ELAPSED = "clock", "elapsed"  # the user's word on a step back: it is a new day, or it is as written
_ZERO, _HALF_DAY, _DAY = (np.timedelta64(hours, "h") for hours in (0, 12, 24))
# Elapsed times that begin again do so near where they first began: within this many steps, if first readings are lost.
_RESTART_STEPS = 2


def durations(cells: Sequence[str], texts: Sequence[str], form: str | None) -> np.ndarray:
    """The cells as timedelta64, as written. `texts` are their plain spellings, and `form` may say what 10:30 is."""
    spelled = [text.replace(", ", " ").replace(",", ".") if DURATION.match(text) else "" for text in texts]
    if any(text.endswith("m") for text in spelled):
        times = parsed([f"1970-01-01 {text.upper()}" if text else "" for text in spelled]) - np.datetime64(0, "D")
    else:
        times = _timedeltas(spelled, _leaves_out_hours(cells, spelled, form or ""))
    require_all_read(times, cells, texts)
    return times


def _timedeltas(texts: Sequence[str], leaves_out_hours: bool) -> np.ndarray:
    import pandas

    whole = r"\g<1>0:\2" if leaves_out_hours else r"\1\2:00"
    texts = [re.sub("(-?)(.+)", whole, text) if text.count(":") == 1 else text for text in texts]
    return pandas.to_timedelta(texts, errors="coerce").to_numpy("m8[ns]")


def _leaves_out_hours(cells: Sequence[str], texts: Sequence[str], form: str) -> bool:
    """Whether times of two parts are minutes and seconds, and not hours and minutes."""
    short_rows = [row for row, text in enumerate(texts) if text.count(":") == 1]
    if not short_rows or form == "%H:%M":
        return False
    if form.startswith("%M") or any("." in texts[row] for row in short_rows):  # only seconds have decimals
        return True
    if any(text.count(":") == 2 for text in texts):  # then the order may tell, as in 59:30, 1:00:00
        rises_as_minutes, rises_as_hours = (_never_falls(_timedeltas(texts, each)) for each in (True, False))
        if rises_as_minutes != rises_as_hours:
            return rises_as_minutes
    raise AmbiguousTime(
        f"{quoted(cells[short_rows[0]])} is ambiguous: it could be hours and minutes, or minutes and seconds. "
        'Give --dates %H:%M or --dates %M:%S (in Python, read_table(..., dates="%H:%M")).',
        short_rows[0],
    )


def _never_falls(times: np.ndarray) -> bool:
    return bool((np.diff(times[~np.isnat(times)]) >= _ZERO).all())


def across_midnight(times: np.ndarray, cells: Sequence[object], meaning: str | None) -> Column:
    """The times, with a day added at each midnight that they pass. `meaning` is `CLOCK`, `ELAPSED` or None.

    A step back by half a day or more could be midnight, or elapsed times that begin again. With no `meaning` it is
    refused, unless the column is plainly a clock.
    """
    rows = np.flatnonzero(~np.isnat(times))
    known = times[rows]
    if meaning == ELAPSED or not ((known >= _ZERO) & (known < _DAY)).all():
        return Column(times)
    if meaning == CLOCK:
        return Column(_with_days_added(times, rows))
    steps = np.diff(known)
    falls, rises = int(np.sum(steps < _ZERO)), int(np.sum(steps > _ZERO))
    is_newest_first = falls > max(rises, 1)
    in_time_order = rows[::-1] if is_newest_first else rows
    if _is_plainly_a_clock(times[in_time_order]):
        return Column(_with_days_added(times, in_time_order), passes_midnight=True)
    long_falls = np.flatnonzero(np.diff(_without_padding(known)) <= -_HALF_DAY)
    if not long_falls.size:
        return Column(times)
    before, row = rows[long_falls[0] : long_falls[0] + 2].tolist()
    raise AmbiguousTime(
        f"{quoted(cells[row])} after {quoted(cells[before])} is ambiguous: it could be on the next day, or the times "
        f"could begin again. Give --dates {CLOCK} to add a day at each step back, or --dates {ELAPSED} to take the "
        f'times as they are written (in Python, read_table(..., dates="{CLOCK}")).',
        row,
    )


def _is_plainly_a_clock(times: np.ndarray) -> bool:
    """Whether the times pass midnight in short steps forward, and start later than elapsed times would."""
    steps = np.diff(times)
    after_midnight = times[1:][steps < _ZERO]
    if not after_midnight.size:
        return False
    longest_step = (steps % _DAY).max()
    starts_late = times[0] >= _HALF_DAY or times[0] > after_midnight.max() + _RESTART_STEPS * longest_step
    return bool(longest_step < _HALF_DAY and starts_late)


def _with_days_added(times: np.ndarray, rows_in_time_order: np.ndarray) -> np.ndarray:
    running = times.copy()
    running[rows_in_time_order[1:]] += np.cumsum(np.diff(times[rows_in_time_order]) < _ZERO) * _DAY
    return running


def _without_padding(times: np.ndarray) -> np.ndarray:
    """Without the zeros that stand for the readings that never happened, after a run was stopped early."""
    reached = times[: np.flatnonzero(times != _ZERO).max(initial=0) + 1]
    is_padded = len(times) > len(reached) + 1 and (np.diff(reached) > _ZERO).all()
    return reached if is_padded else times
