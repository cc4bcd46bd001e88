"""Read a column of dates that are written as text, as datetime64 of shape (rows,).

pandas does the parsing, but would guess the order of day and month for each cell on its own. So the whole column is
rewritten with the year first, once for each order that it could have. An order that fails on any cell is dropped. If
the remaining orders disagree, the column is refused. `zones.py` and `centuries.py` deal with zones and two-digit years.

`cells` are as they were written, and `texts` are their normalized forms, which are empty for a missing value.
"""

import re
from collections.abc import Sequence

import numpy as np

from jaxgd.data.tables.cells import DATE, NUMERIC_DAY
from jaxgd.data.tables.centuries import CENTURY, full_year, in_one_century
from jaxgd.data.tables.column import Column
from jaxgd.data.tables.errors import AmbiguousTime, NotANumber, quoted
from jaxgd.data.tables.zones import split_zones

# The orders in which day, month and year may be written.
ORDERS = ("dmy", "mdy", "ymd")

# The formats of pandas that are tried in turn. The last reads nearly anything, but is 20 times slower.
_PANDAS_FORMATS = ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "mixed")
_MONTH_NAMES = "january february march april may june july august september october november december".split()
# 15-jan-24 or mon, 15 january 2024. The groups are the first number, the month's name and the last number.
_DAY_WITH_MONTH_NAME = re.compile(r"(?:[a-z]+,? )?(\d\d?)[-./ ]+([a-z]{3,})[-./, ]+(\d{4}|\d\d)(?![\d:])")
# A part of a date that has this many digits can only be the year.
_FULL_YEAR_DIGITS = 4


def parse_dates(strings: Sequence[str], formats: Sequence[str] = _PANDAS_FORMATS) -> np.ndarray:
    """Return each string read in the first of `formats` that fits it, or NaT. A time with a zone becomes UTC."""
    import pandas

    column = np.array(strings, dtype=object)
    dates = np.full(len(strings), np.datetime64("NaT", "us"))
    for date_format in formats:
        is_unread = np.isnat(dates) & (column != "")
        dates_in_utc = pandas.to_datetime(column[is_unread], format=date_format, errors="coerce", utc=True)
        dates[is_unread] = dates_in_utc.tz_localize(None)
    return dates


def fits_format(cell: str, date_format: str | None) -> bool:
    """Return whether `date_format` is a format of strptime, and reads this cell."""
    if date_format is None or "%" not in date_format:
        return False
    return not np.isnat(parse_dates([cell.strip()], [date_format])[0])


def read_dates_in_format(cells: Sequence[str], texts: Sequence[str], date_format: str) -> Column:
    """Return the dates of a column that is written in a format of strptime."""
    import pandas

    stripped = [cell.strip() for cell in cells]
    dates = parse_dates(stripped, [date_format])
    require_all_read(dates, cells, texts)
    if "%y" in date_format:
        dates = in_one_century(dates, cells)
    if "%z" not in date_format:
        return Column(dates)
    offsets = [
        pandas.to_datetime(cell, format=date_format).utcoffset() if text else None
        for cell, text in zip(stripped, texts, strict=True)
    ]
    return Column(dates, utc_offsets=pandas.to_timedelta(offsets).to_numpy())


def read_dates_in_usual_forms(cells: Sequence[str], texts: Sequence[str], given_order: str | None) -> Column:
    """Return the dates of a column in any usual form. Unless `given_order` is in `ORDERS`, the cells must prove one."""
    local_texts, offsets = split_zones(cells, texts)
    first_text = next(text for text in local_texts if text)
    dates_by_order = {
        order: parse_dates([_with_year_first(text, order) for text in local_texts])
        for order in _possible_orders(first_text, given_order)
    }
    most_complete = min(dates_by_order.values(), key=lambda dates: np.isnat(dates).sum())
    require_all_read(most_complete, cells, texts)

    missing_count = sum(not text for text in texts)
    complete = {order: dates for order, dates in dates_by_order.items() if np.isnat(dates).sum() == missing_count}
    dates = _agreed_dates(complete, cells)
    if all(_has_two_digit_year(text) for text in local_texts if text):
        dates = in_one_century(dates, cells)
    return Column(dates) if offsets is None else Column(dates - offsets, utc_offsets=offsets)


def require_all_read(times: np.ndarray, cells: Sequence[str], texts: Sequence[str]) -> None:
    """Raise `NotANumber` for the first cell that is not missing, and yet is NaT in `times`."""
    for row in np.flatnonzero(np.isnat(times)).tolist():
        if texts[row]:
            raise NotANumber(
                "{cell} cannot be read as a date or a time. "
                "Write the whole column one way, or give its format, as in --dates '%d.%m.%Y %H:%M'.",
                code="unreadable_time",
                row=row,
                cell=quoted(cells[row]),
            )


def _possible_orders(first_text: str, given_order: str | None) -> Sequence[str]:
    """Return the orders that a column could have, judging by its first date."""
    if given_order in ORDERS:
        return [given_order]
    day = NUMERIC_DAY.match(first_text)
    if not day or len(day[1]) == _FULL_YEAR_DIGITS:
        return ["dmy"]  # the order then matters only for a date such as 15-Jan-24
    return ["dmy", "mdy"] if len(day[4]) == _FULL_YEAR_DIGITS else ORDERS


def _with_year_first(text: str, order: str) -> str:
    """Return the date in a form that pandas cannot mistake.

    If it is no date in this order the result is empty, because pandas would go on to try another order.
    """
    if day := NUMERIC_DAY.match(text):
        numbers = [int(number) for number in day.group(1, 3, 4)]
        if len(day[1]) == _FULL_YEAR_DIGITS:
            order = "ymd"
    elif day := _DAY_WITH_MONTH_NAME.match(text):
        month = next((number for number, name in enumerate(_MONTH_NAMES, 1) if name.startswith(day[2])), 0)
        numbers = [int(day[1]), month, int(day[3])]
        if order != "ymd" or len(day[3]) == _FULL_YEAR_DIGITS:
            order = "dmy"
    else:
        return text.upper() if DATE.match(text) else ""
    parts = dict(zip(order, numbers, strict=True))
    if not (1 <= parts["m"] <= 12 and 1 <= parts["d"] <= 31):
        return ""
    year = parts["y"] if parts["y"] >= CENTURY else full_year(parts["y"])
    time_of_day = text[day.end() :].lstrip(",").replace(",", ".").upper()
    return f"{year}-{parts['m']:02}-{parts['d']:02}{time_of_day}"


def _agreed_dates(dates_by_order: dict[str, np.ndarray], cells: Sequence[str]) -> np.ndarray:
    """Return the dates on which all these orders agree. Raise `AmbiguousTime` if two of them differ."""
    (order, dates), *alternatives = dates_by_order.items()
    for other_order, other_dates in alternatives:
        if other_order == "ymd" and _is_monotonic(dates) and not _is_monotonic(other_dates):
            continue  # 30/01/24, 31/01/24 and 01/02/24 are consecutive days, and not days of 2030, 2031 and 2001
        differs = (other_dates != dates) & ~np.isnat(dates)
        if differs.any():
            row = int(differs.argmax())
            raise AmbiguousTime(
                "{cell} is ambiguous, since {cause}: it could be {date} or {other_date}. "
                "Give the order with --dates {order} or --dates {other_order} "
                '(in Python, read_table(..., dates="{order}")), or write the dates as YYYY-MM-DD.',
                code="ambiguous_date_order",
                row=row,
                cell=quoted(cells[row]),
                cause="the year could come first or last" if other_order == "ymd" else "day and month could be swapped",
                date=dates[row].astype("M8[D]"),
                other_date=other_dates[row].astype("M8[D]"),
                order=order,
                other_order=other_order,
            )
    return dates


def _is_monotonic(dates: np.ndarray) -> bool:
    """Return whether the days never fall, or never rise."""
    days = dates[~np.isnat(dates)].astype("M8[D]")
    return bool((days[1:] >= days[:-1]).all() or (days[1:] <= days[:-1]).all())


def _has_two_digit_year(text: str) -> bool:
    if day := NUMERIC_DAY.match(text):
        return len(day[1]) < _FULL_YEAR_DIGITS and len(day[4]) < _FULL_YEAR_DIGITS
    day = _DAY_WITH_MONTH_NAME.match(text)
    return day is not None and len(day[3]) < _FULL_YEAR_DIGITS
