"""Cells as people write them: their kinds, and numbers with decimal commas and thousands separators."""

import re
import unicodedata

from jaxgd.errors import InputError

GAPS = ("", "NA", "N/A", "n/a", "na", "NaN", "nan", "-nan", "NAN", "#N/A", "NULL", "null", "None", "<NA>", "NaT")
GAP, NUMBER, TIME, WORD = "_ntw"  # the kinds of cell
_GAPS = frozenset(gap.lower() for gap in GAPS)
_TYPOGRAPHY = str.maketrans("−–‐’年月日", "---'-- ")
_WIDE = re.compile("[\u00a0\u2009\u202f\u3000\uff01-\uff5e]")  # not all of NFKC, which would read 10² as 102
_OTHER = {".": ",", ",": "."}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
NUMERIC_DAY = re.compile(r"(?!\d\d?\W\d\d?\W\d\b)(\d{4}|\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d?)(?=$|[ t]|, )")
_NAMED_DAY = rf"\d\d?[-./ ]+{_MONTH}[-./, ]+\d\d(?:\d\d)?|{_MONTH}[-., ]+(?:\d\d?\w*,? (?:[\d:]+ )?)?\d{{4}}"
_CLOCK = r"[ t,]+\d\d?:[\d:.,]+(?: ?(?:[a-z]{1,5}|[+-][\d:]{1,5})){0,3}(?: ?\(.*\)|\[.*\])?"  # with AM or PM, a zone
DATE = re.compile(rf"(?:{NUMERIC_DAY.pattern}|\d{{4}}[-/]\d\d|(?:[a-z]{{3,9}},? )?(?:{_NAMED_DAY}))(?:{_CLOCK})?$")
DURATION = re.compile(r"-?(\d+ days?,? )?\d+(:\d\d){1,2}([.,]\d+)?( ?[ap]m)?$|\d+ days$")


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
    return TIME if DATE.match(text) or DURATION.match(text) else WORD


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
