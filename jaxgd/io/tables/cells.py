"""Cells as people write them: numbers with decimal commas and thousands separators, dates and durations."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from jaxgd.errors import InputError

GAPS = ("", "NA", "N/A", "n/a", "na", "NaN", "nan", "-nan", "NAN", "#N/A", "NULL", "null", "None", "<NA>", "NaT")
GAP, NUMBER, TIME, WORD = "_ntw"  # the kinds of cell
ORDERS = ("dmy", "mdy", "ymd")
_GAPS = frozenset(gap.lower() for gap in GAPS)
_TYPOGRAPHY = str.maketrans("−–‐’年月日", "---'-- ")
_WIDE = re.compile("[\u00a0\u2009\u202f\u3000\uff01-\uff5e]")  # not all of NFKC, which would read 10² as 102
_OTHER = {".": ",", ",": "."}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY = re.compile(r"(?!\d\d?\W\d\d?\W\d\b)(\d{4}|\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d?)(?=$|[ t]|, )")
_NAMED_DAY = rf"\d\d?[-./ ]+{_MONTH}[-./, ]+\d\d(?:\d\d)?|{_MONTH}[-., ]+(?:\d\d?\w*,? (?:[\d:]+ )?)?\d{{4}}"
_CLOCK = r"[ t,]+\d\d?:[\d:.,]+(?: ?(?:[a-z]{1,4}|[+-][\d:]{2,5})){0,3}"  # with AM or PM, and a zone
_DATE = re.compile(rf"(?:{_DAY.pattern}|\d{{4}}[-/]\d\d|(?:[a-z]{{3,9}},? )?(?:{_NAMED_DAY}))(?:{_CLOCK})?$")
_DURATION = re.compile(r"-?(\d+ days?,? )?\d+(:\d\d){1,2}([.,]\d+)?( ?[ap]m)?$|\d+ days$")
_FORMATS = ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "mixed")  # the last is 20 times slower
_FULL_DAY = np.timedelta64(24, "h")
_CENTURY_TURN = 69  # as in strptime, 68 is 2068 and 69 is 1969


class NotANumber(InputError):
    """A column holds something other than numbers. `row` is the first place where it does."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


class AmbiguousTime(NotANumber):
    """A column of dates or durations could be read in two ways."""


def quoted(value: object, most: int = 40) -> str:
    """A cell as messages show it: in quotes, on one line, and cut short."""
    text = str(value)
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:most])
    return f'"{shown}{"…" if len(text) > most else ""}"'


def _numeral(mark: str) -> re.Pattern[str]:
    point, group = re.escape(mark), re.escape(_OTHER[mark])
    thousands = rf"[1-9]\d{{0,2}}([{group} '])\d{{3}}(?:\1\d{{3}})*"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if mark == "." else ""
    fraction = rf"{point}\d*" if mark == "." else rf"{point}\d+"
    plain = rf"(?:\d+(?:{fraction})?|{point}\d+)(?:e[+-]?\d+|d[+-]\d+)?"
    return re.compile(rf"[+-]?(?:{plain}|(?:{thousands}{lakhs})(?:{fraction})?|inf|infinity)", re.ASCII)


_NUMERALS = {mark: _numeral(mark) for mark in ".,"}


def plain(cell: str) -> str:
    """The cell in the spelling that the other functions here expect. A gap is empty."""
    if not cell.isascii():
        cell = _WIDE.sub(lambda wide: unicodedata.normalize("NFKC", wide[0]), cell)
        cell = cell.translate(_TYPOGRAPHY) if "年" in cell or not re.search("[月日]", cell) else cell
    cell = cell.strip().lower()
    return "" if cell in _GAPS else cell


def kind(cell: str) -> str:
    if not (text := plain(cell)):
        return GAP
    if _NUMERALS["."].fullmatch(text) or _NUMERALS[","].fullmatch(text):
        return NUMBER
    return TIME if _DATE.match(text) or _DURATION.match(text) else WORD


def marks(text: str) -> str:
    """The decimal marks under which `text` is a number: both for 12 and for 1,234, neither for a word."""
    return ("." if _NUMERALS["."].fullmatch(text) else "") + ("," if _NUMERALS[","].fullmatch(text) else "")


def is_ambiguous(text: str) -> bool:
    return ("," in text or "." in text) and marks(text) == ".,"


def value(text: str, mark: str) -> float | None:
    """The correctly rounded value of `text`: NaN for a gap, and None if it is not a number."""
    if not _NUMERALS[mark].fullmatch(text):
        return None if text else float("nan")
    digits = text.replace(_OTHER[mark], "").replace(" ", "").replace("'", "")
    return float(digits.replace(mark, ".").replace("d", "e"))


def complaint(cell: str, mark: str) -> str:
    """Why `cell` has no value under this decimal mark."""
    text = plain(cell)
    if marks(text):
        return (
            f'{quoted(cell)} is not a number with the decimal mark "{mark}". '
            "Write the whole column one way, or give the right mark with --decimal."
        )
    if kind(cell) == TIME:
        return f"{quoted(cell)} is a date or a time, not a number. Write the whole column one way."
    if marks(text.strip("()-")):
        return f"{quoted(cell)} is not a number. Write a negative number with one minus sign in front."
    if marks(text.strip("%$€£¥ ")):
        return f"{quoted(cell)} is not a number. Remove the currency or percent sign."
    return f"{quoted(cell)} is not a number."


def are_times(cells: Sequence[str], dates: str | None) -> bool:
    """Whether a column begins with a date or a duration, of a usual form or of the format `dates`."""
    first = next((cell for cell in cells if plain(cell)), "")
    return kind(first) == TIME or ("%" in (dates or "") and not np.isnat(_parsed([first.strip()], [dates])[0]))


def times(cells: Sequence[str], dates: str | None) -> np.ndarray:
    """Dates as datetime64 or durations as timedelta64. `dates` is one of `ORDERS`, or a format of strptime."""
    texts = [plain(cell) for cell in cells]
    first = next(row for row, text in enumerate(texts) if text)
    if _DURATION.match(texts[first]):
        readings = [_durations(texts, dates, first)]
    elif dates and "%" in dates and not np.isnat(_parsed([cells[first].strip()], [dates])[0]):
        readings = [_parsed([cell.strip() for cell in cells], [dates])]
    else:
        readings = _dates(texts, dates, first)
    filled = np.array(texts, dtype=object) != ""
    best = min(readings, key=lambda reading: np.isnat(reading).sum())
    if (failed := np.isnat(best) & filled).any():
        row = int(failed.argmax())
        advice = "Write the whole column one way, or give its format, as in --dates '%d.%m.%Y %H:%M'."
        raise NotANumber(f"{quoted(cells[row])} cannot be read as a date or a time. {advice}", row)
    for other in readings:
        if (differs := (other != best) & filled).any() and not np.isnat(other[filled]).any():
            row = int(differs.argmax())
            raise AmbiguousTime(
                f"{quoted(cells[row])} is ambiguous, since day and month could be swapped: it could be "
                f"{best[row].astype('M8[D]')} or {other[row].astype('M8[D]')}. Give the order with --dates dmy, mdy "
                'or ymd (in Python, read_table(..., dates="dmy")), or write the dates as YYYY-MM-DD.',
                row,
            )
    return best


def _parsed(texts: Sequence[str], formats: Sequence[str | None]) -> np.ndarray:
    """Each text in the first of the formats that fits it, or NaT. A time with a zone becomes UTC."""
    import pandas

    found, column = np.full(len(texts), "NaT", "M8[us]"), np.array(texts, dtype=object)
    for form in formats:
        rest = np.isnat(found) & (column != "")
        found[rest] = pandas.to_datetime(column[rest], format=form, errors="coerce", utc=True).tz_localize(None)
    return found


def _dates(texts: list[str], dates: str | None, first: int) -> list[np.ndarray]:
    """The column under each order of day, month and year that it could have."""
    day = _DAY.match(texts[first])
    orders = ["ymd"] if not day or len(day[1]) == 4 else [dates] if dates in ORDERS else ORDERS[: 3 - len(day[4]) // 4]
    readings = [_parsed([_year_first(text, order) for text in texts], _FORMATS) for order in orders]
    spans = [np.ptp(reading[~np.isnat(reading)].view(np.int64)) for reading in readings if not np.isnat(reading[first])]
    # 13/01/24 and 14/01/24 are two days in a row, and not days of 2013 and 2014.
    return readings[:2] if len(spans) > 1 and spans[-1] >= min(spans[:-1]) else readings


def _year_first(text: str, order: str) -> str:
    """Empty if it is no date in this order, since pandas would then try another."""
    if not (day := _DAY.match(text)):
        return text.upper() if _DATE.match(text) else ""
    parts = dict(zip("ymd" if len(day[1]) == 4 else order, map(int, day.group(1, 3, 4)), strict=True))
    year = parts["y"] + (0 if parts["y"] > 99 else 2000 if parts["y"] < _CENTURY_TURN else 1900)
    clock = text[day.end() :].lstrip(",").replace(",", ".").upper()
    return f"{year}-{parts['m']:02}-{parts['d']:02}{clock}" if parts["m"] <= 12 and parts["d"] <= 31 else ""


def _durations(texts: list[str], dates: str | None, first: int) -> np.ndarray:
    import pandas

    texts = [text.replace(", ", " ").replace(",", ".") if _DURATION.match(text) else "" for text in texts]
    if texts[first].endswith("m"):
        clock = _parsed([f"1970-01-01 {text.upper()}" if text else "" for text in texts], _FORMATS)
        return _past_midnight(clock - np.datetime64(0, "D"), first)
    # A workbook or a stopwatch leaves out the hours, never the seconds, beside 1:02:03 or in 2:03.5.
    is_minutes = (dates or "").startswith("%M") or any(text.count(":") == 2 or "." in text for text in texts)
    if texts[first].count(":") == 1 and not (is_minutes or dates == "%H:%M"):
        raise AmbiguousTime(
            f"{quoted(texts[first])} is ambiguous: it could be hours and minutes, or minutes and seconds. "
            'Give --dates %H:%M or --dates %M:%S (in Python, read_table(..., dates="%H:%M")).',
            first,
        )
    whole = r"\g<1>0:\2" if is_minutes else r"\1\2:00"
    texts = [re.sub("(-?)(.+)", whole, text) if text.count(":") == 1 else text for text in texts]
    return _past_midnight(pandas.to_timedelta(texts, errors="coerce").to_numpy("m8[ns]"), first)


def _past_midnight(clock: np.ndarray, first: int) -> np.ndarray:
    """Times of day that only rise, but for falls from the evening to before the start, run on into the next day."""
    known = clock[filled := ~np.isnat(clock)]
    steps = np.diff(known, prepend=known[:1])
    falls = steps < np.timedelta64(0)
    if (known < _FULL_DAY).all() and (steps[falls] < -_FULL_DAY / 2).all() and (known[falls] < clock[first]).all():
        clock = clock.copy()
        clock[filled] += np.cumsum(falls) * _FULL_DAY
    return clock
