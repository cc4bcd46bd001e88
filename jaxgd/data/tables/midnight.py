"""Decide what it means when a column of times steps back, as from 23:59:00 to 00:01:00.

On a clock that is the next day, and 24 hours must be added. Among elapsed times it is the start of another series, and
nothing must be added. The user can say which. Otherwise days are added only if the column is plainly a clock, and any
other step back of half a day or more is refused. All times here are timedelta64 of shape (rows,).
"""

from collections.abc import Sequence

import numpy as np

from jaxgd.data.tables.column import Column
from jaxgd.data.tables.errors import AmbiguousTime, quoted
from jaxgd.data.tables.tolerances import MAX_RESTART_STEPS

# The words of the option `dates` for a step back.
CLOCK = "clock"  # it begins a new day
ELAPSED = "elapsed"  # the times are meant as written

_ZERO = np.timedelta64(0, "h")
_HALF_DAY = np.timedelta64(12, "h")
_DAY = np.timedelta64(24, "h")


def across_midnight(times: np.ndarray, cells: Sequence[object], step_back: str | None) -> Column:
    """Return `times` with a day added at each midnight that they pass.

    `step_back` is `CLOCK`, `ELAPSED`, or None to judge by the times. `cells` are quoted if `AmbiguousTime` is raised.
    """
    present_rows = np.flatnonzero(~np.isnat(times))
    present = times[present_rows]
    if step_back == ELAPSED or not ((present >= _ZERO) & (present < _DAY)).all():
        return Column(times)
    if step_back == CLOCK:
        return Column(_with_days_added(times, present_rows))

    rows_in_time_order = present_rows[::-1] if _is_newest_first(present) else present_rows
    if _is_plainly_a_clock(times[rows_in_time_order]):
        return Column(_with_days_added(times, rows_in_time_order), passes_midnight=True)

    long_falls = np.flatnonzero(np.diff(_without_padding(present)) <= -_HALF_DAY)
    if not long_falls.size:
        return Column(times)
    row_before = int(present_rows[long_falls[0]])
    row = int(present_rows[long_falls[0] + 1])
    raise AmbiguousTime(
        "{cell} after {cell_before} is ambiguous: it could be on the next day, or the times could begin again. "
        "Give --dates clock to add a day at each step back, or --dates elapsed to take the times as they are written "
        '(in Python, read_table(..., dates="clock")).',
        code="ambiguous_midnight",
        row=row,
        cell=quoted(cells[row]),
        cell_before=quoted(cells[row_before]),
    )


def _is_newest_first(times: np.ndarray) -> bool:
    """Return whether the times fall more often than they rise. A single fall may be midnight, and does not count."""
    steps = np.diff(times)
    fall_count = np.count_nonzero(steps < _ZERO)
    rise_count = np.count_nonzero(steps > _ZERO)
    return bool(fall_count > 1 and fall_count > rise_count)


def _is_plainly_a_clock(times: np.ndarray) -> bool:
    """Return whether the times pass midnight in short steps forward, and start later than elapsed times would."""
    steps = np.diff(times)
    after_midnight = times[1:][steps < _ZERO]
    if not after_midnight.size:
        return False
    longest_step = (steps % _DAY).max()
    starts_late = times[0] >= _HALF_DAY or times[0] > after_midnight.max() + MAX_RESTART_STEPS * longest_step
    return bool(longest_step < _HALF_DAY and starts_late)


def _with_days_added(times: np.ndarray, rows_in_time_order: np.ndarray) -> np.ndarray:
    """Return a copy of `times` in which each step back along `rows_in_time_order` begins a new day."""
    days_passed = np.cumsum(np.diff(times[rows_in_time_order]) < _ZERO)
    unwrapped = times.copy()
    unwrapped[rows_in_time_order[1:]] += days_passed * _DAY
    return unwrapped


def _without_padding(times: np.ndarray) -> np.ndarray:
    """Return rising `times` without two or more trailing zeros, which an instrument writes if it is stopped early."""
    last_nonzero = np.flatnonzero(times != _ZERO).max(initial=0)
    reached = times[: last_nonzero + 1]
    is_padded = len(times) - len(reached) > 1 and (np.diff(reached) > _ZERO).all()
    return reached if is_padded else times
