"""Dates that are written as text: the order of day, month and year, the century, and the zone."""

import re
from collections.abc import Sequence

import numpy as np

from jaxgd.data.tables.cells import DATE, NUMERIC_DAY, AmbiguousTime, NotANumber, quoted
from jaxgd.data.tables.column import Column

ORDERS = ("dmy", "mdy", "ymd")
# Years of two digits lie in the century that begins here, since measurements are of the past more than of the future.
FIRST_SHORT_YEAR = 1950
# Two years this far apart are not neighbours in one series, so the turn of that century may lie between them.
UNRELATED_YEARS = 40

_FORMATS = ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "mixed")  # the last is 20 times slower
_MONTHS = "january february march april may june july august september october november december".split()
_DAY_MONTH_YEAR = re.compile(r"(?:[a-z]+,? )?(\d\d?)[-./ ]+([a-z]{3,})[-./, ]+(\d{4}|\d\d)(?![\d:])")
_ZONE = re.compile(r":\d\d(?:[.,]\d+)?(?: ?[ap]m(?=z?\b))?(?![\d:.,]| ?[ap]mz?\b) ?([-+a-z].*)")
# A name or a remark after the offset, as in "+0100 CET" or "GMT+0100 (Paris)", only repeats it.
_OFFSET = re.compile(r"(?:gmt|utc?)? ?([+-])(\d\d?):?([0-5]\d)?(?: [a-z]+| ?\(.*\)|\[.*\])?")
# Hours ahead of UTC. Names such as CST, IST and BST are left out, since each stands for zones on several continents.
_NAMED_ZONES = (
    {"z": 0, "ut": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
    | {"edt": -4, "est": -5, "cdt": -5, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8}
    | {"jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}
)
_LARGEST_OFFSET = 14  # hours, in Kiribati


def parsed(texts: Sequence[str], formats: Sequence[str] = _FORMATS) -> np.ndarray:
    """Each text in the first of the formats that fits it, or NaT. A time with a zone becomes UTC."""
    import pandas

    dates, column = np.full(len(texts), np.datetime64("NaT", "us")), np.array(texts, dtype=object)
    for form in formats:
        rest = np.isnat(dates) & (column != "")
        dates[rest] = pandas.to_datetime(column[rest], format=form, errors="coerce", utc=True).tz_localize(None)
    return dates


def fits_format(cell: str, form: str | None) -> bool:
    """Whether `form` is a format of strptime that reads this cell."""
    return form is not None and "%" in form and not np.isnat(parsed([cell.strip()], [form])[0])


def dates_in_format(cells: Sequence[str], texts: Sequence[str], form: str) -> Column:
    """Cells in a format of strptime. `texts` are their plain spellings, which are empty for a gap."""
    import pandas

    written = [cell.strip() for cell in cells]
    dates = parsed(written, [form])
    require_all_read(dates, cells, texts)
    if "%y" in form:
        dates = _in_one_century(dates, cells)
    if "%z" not in form:
        return Column(dates)
    offsets = [
        pandas.to_datetime(cell, format=form).utcoffset() if text else None
        for cell, text in zip(written, texts, strict=True)
    ]
    return Column(dates, pandas.to_timedelta(offsets).to_numpy())


def dates_in_usual_forms(cells: Sequence[str], texts: Sequence[str], order: str | None) -> Column:
    """Cells in any usual form. `order` is one of `ORDERS`, or None if the column has to prove its own."""
    local_texts, offsets = _without_zones(cells, texts)
    first = next(text for text in local_texts if text)
    readings = {each: parsed([_year_first(text, each) for text in local_texts]) for each in _orders(first, order)}
    require_all_read(min(readings.values(), key=lambda dates: np.isnat(dates).sum()), cells, texts)

    gaps = sum(not text for text in texts)
    readings = {each: dates for each, dates in readings.items() if np.isnat(dates).sum() == gaps}
    dates = _only_reading(readings, cells)
    if all(_has_short_year(text) for text in local_texts if text):
        dates = _in_one_century(dates, cells)
    return Column(dates) if offsets is None else Column(dates - offsets, offsets)


def require_all_read(times: np.ndarray, cells: Sequence[str], texts: Sequence[str]) -> None:
    """Refuse the first cell that is no gap, and yet gave no date or duration."""
    for row in np.flatnonzero(np.isnat(times)).tolist():
        if texts[row]:
            advice = "Write the whole column one way, or give its format, as in --dates '%d.%m.%Y %H:%M'."
            raise NotANumber(f"{quoted(cells[row])} cannot be read as a date or a time. {advice}", row)


def _without_zones(cells: Sequence[str], texts: Sequence[str]) -> tuple[list[str], np.ndarray | None]:
    """The local times, and their offsets from UTC if they have zones.

    No zone is left to pandas, which takes GMT+1 for an hour behind UTC, and a name by the zone of the machine.
    """
    zones = [match[1] if (match := _ZONE.search(text)) else "" for text in texts]
    if not any(zones):
        return list(texts), None
    minutes = {zone: _minutes_ahead_of_utc(zone) for zone in set(zones)}
    for row, (text, zone) in enumerate(zip(texts, zones, strict=True)):
        if text and not zone and DATE.match(text):
            raise AmbiguousTime(
                f"{quoted(cells[row])} has no time zone, though other rows have. Give every row a zone, or none.", row
            )
        if zone and minutes[zone] is None:
            raise AmbiguousTime(
                f"{quoted(cells[row])} ends in {quoted(zone.upper())}, which does not name one time zone. Write its "
                "offset, such as +01:00. If every row ends so, you can read the local times with a format that ends "
                f"so too, as in --dates '%Y-%m-%d %H:%M:%S {cells[row].strip()[-len(zone) :]}'.",
                row,
            )
    local_texts = [text.removesuffix(zone).rstrip() for text, zone in zip(texts, zones, strict=True)]
    return local_texts, np.array([minutes[zone] or 0 for zone in zones], "m8[m]")


def _minutes_ahead_of_utc(zone: str) -> int | None:
    if zone in _NAMED_ZONES:
        return 60 * _NAMED_ZONES[zone]
    offset = _OFFSET.fullmatch(zone)
    if not offset or int(offset[2]) > _LARGEST_OFFSET:
        return None
    sign, hours, minutes = offset.groups("0")
    return (60 * int(hours) + int(minutes)) * (-1 if sign == "-" else 1)


def _orders(first: str, given: str | None) -> Sequence[str]:
    """The orders of day, month and year that a column could have, by its first date."""
    if given in ORDERS:
        return [given]
    day = NUMERIC_DAY.match(first)
    if not day or len(day[1]) == 4:
        return ["dmy"]  # which matters only for 15-Jan-24: a year of four digits shows its own place
    return ["dmy", "mdy"] if len(day[4]) == 4 else ORDERS


def _year_first(text: str, order: str) -> str:
    """The date as pandas cannot mistake it. Empty if it is none in this order, since pandas would then try another."""
    if day := NUMERIC_DAY.match(text):
        parts = dict(zip("ymd" if len(day[1]) == 4 else order, map(int, day.group(1, 3, 4)), strict=True))
    elif day := _DAY_MONTH_YEAR.match(text):
        month = next((number for number, name in enumerate(_MONTHS, 1) if name.startswith(day[2])), 0)
        is_year_first = order == "ymd" and len(day[3]) == 2
        parts = dict(zip("ymd" if is_year_first else "dmy", (int(day[1]), month, int(day[3])), strict=True))
    else:
        return text.upper() if DATE.match(text) else ""
    if not (1 <= parts["m"] <= 12 and 1 <= parts["d"] <= 31):
        return ""
    year = parts["y"] if parts["y"] > 99 else FIRST_SHORT_YEAR + (parts["y"] - FIRST_SHORT_YEAR) % 100
    clock = text[day.end() :].lstrip(",").replace(",", ".").upper()
    return f"{year}-{parts['m']:02}-{parts['d']:02}{clock}"


def _only_reading(readings: dict[str, np.ndarray], cells: Sequence[str]) -> np.ndarray:
    """The dates, if all the orders that can read the whole column agree on them."""
    (order, dates), *others = readings.items()
    for other_order, other in others:
        if other_order == "ymd" and _is_sorted(dates) and not _is_sorted(other):
            continue  # 30/01/24, 31/01/24 and 01/02/24 are days in a row, and not of 2030, 2031 and 2001
        if (differs := (other != dates) & ~np.isnat(dates)).any():
            row = int(differs.argmax())
            cause = "the year could come first or last" if other_order == "ymd" else "day and month could be swapped"
            raise AmbiguousTime(
                f"{quoted(cells[row])} is ambiguous, since {cause}: it could be {dates[row].astype('M8[D]')} or "
                f"{other[row].astype('M8[D]')}. Give the order with --dates {order} or --dates {other_order} "
                f'(in Python, read_table(..., dates="{order}")), or write the dates as YYYY-MM-DD.',
                row,
            )
    return dates


def _is_sorted(dates: np.ndarray) -> bool:
    """Whether the days only rise or only fall."""
    days = dates[~np.isnat(dates)].astype("M8[D]")
    return bool((days[1:] >= days[:-1]).all() or (days[1:] <= days[:-1]).all())


def _has_short_year(text: str) -> bool:
    if day := NUMERIC_DAY.match(text):
        return len(day[1]) < 4 and len(day[4]) < 4
    day = _DAY_MONTH_YEAR.match(text)
    return day is not None and len(day[3]) < 4


def _in_one_century(dates: np.ndarray, cells: Sequence[str]) -> np.ndarray:
    """Dates whose years had two digits, each in the century that keeps the series together."""
    is_known = ~np.isnat(dates)
    months = dates.astype("M8[M]")
    years = months.astype("M8[Y]").astype(np.int64) + 1970
    first_year = _first_year(years[is_known])
    if first_year is None:
        row = int(is_known.argmax())
        raise AmbiguousTime(
            f"{quoted(cells[row])} is ambiguous: the years of its column are spread over a whole century, so two "
            "digits do not tell which comes first. Write the years with four digits.",
            row,
        )
    centuries_too_late = np.where(is_known, (years - first_year) // 100, 0)
    return months - centuries_too_late * np.timedelta64(100, "Y") + (dates - months)


def _first_year(years: np.ndarray) -> int | None:
    """The start of the hundred years that these lie in, going by their last two digits. None if it is in doubt.

    It is `FIRST_SHORT_YEAR`, unless that would cut the series in two, as it would 1940 to 1960. The series then begins
    after its widest gap.
    """
    usual = np.unique(FIRST_SHORT_YEAR + (years - FIRST_SHORT_YEAR) % 100)
    gap_before = np.diff(usual, prepend=usual[-1] - 100)
    if gap_before[0] >= UNRELATED_YEARS:
        return FIRST_SHORT_YEAR
    widest = np.flatnonzero(gap_before == gap_before.max())
    if len(widest) > 1:
        return None
    return FIRST_SHORT_YEAR if widest[0] == 0 else int(usual[widest[0]]) - 100
