"""Classify the text of one cell, and convert it to a number.

A cell is first normalized: stripped, put in lower case, and freed of typographic characters. Regular expressions then
sort it into one of four kinds: missing, number, time or word. Each kind is one letter, so the kinds of a whole row
form a string such as ``"wnn_"``, which is cheap to compare and to count.

A number may have a point or a comma as its decimal mark, and may have thousands separators. Some texts, such as
``1,234``, are numbers under both marks. `decimal_mark.py` chooses the mark for a whole column.

In this folder a `cell` is as it was written, and a `text` is its normalized form.
"""

import re
import unicodedata

from jaxgd.data.tables.errors import quoted
from jaxgd.messages import Message

# The kinds of cell.
MISSING = "_"
NUMBER = "n"
TIME = "t"  # a date, a time of day or a duration
WORD = "w"  # any other text

# What programs write for a missing value. The variants in case are listed because pandas compares them exactly.
MISSING_SPELLINGS = ("", *"NA N/A n/a na NaN nan -nan NAN #N/A NULL null None <NA> NaT".split())
_MISSING_TEXTS = frozenset(spelling.lower() for spelling in MISSING_SPELLINGS)

# Typographic minus signs and apostrophes, and the signs for year, month and day in a Japanese or Chinese date.
_TO_ASCII = str.maketrans("−–‐’年月日", "---'-- ")
# Unusual spaces and full-width forms. Only these are put in Unicode's NFKC form, which would turn 10² into 102.
_WIDE_CHARACTER = re.compile("[\u00a0\u2009\u202f\u3000\uff01-\uff5e]")
# For each decimal mark, the punctuation that then separates thousands.
_THOUSANDS_SEPARATOR = {".": ",", ",": "."}

# 2024-01-31 or 31.01.24, but not a version number such as 1.2.3. Groups 1, 3 and 4 are the three numbers.
NUMERIC_DAY = re.compile(r"(?!\d\d?\W\d\d?\W\d\b)(\d{4}|\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d?)(?=$|[ t]|, )")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# 31 jan 2024, or jan 31, 2024.
_NAMED_DAY = rf"\d\d?[-./ ]+{_MONTH}[-./, ]+\d\d(?:\d\d)?|{_MONTH}[-., ]+(?:\d\d?\w*,? (?:[\d:]+ )?)?\d{{4}}"
# The time of day after a date, perhaps with AM or PM and a zone.
_CLOCK = r"[ t,]+\d\d?:[\d:.,]+(?: ?(?:[a-z]{1,5}|[+-][\d:]{1,5})){0,3}(?: ?\(.*\)|\[.*\])?"
# Either form of a day, or a month such as 2024-01, with an optional weekday before it and time of day after it.
DATE = re.compile(rf"(?:{NUMERIC_DAY.pattern}|\d{{4}}[-/]\d\d|(?:[a-z]{{3,9}},? )?(?:{_NAMED_DAY}))(?:{_CLOCK})?$")
# 10:30, 1:02:03.5, 9:15 pm, or 2 days 01:00:00.
DURATION = re.compile(r"-?(\d+ days?,? )?\d+(:\d\d){1,2}([.,]\d+)?( ?[ap]m)?$|\d+ days$")


def _number_pattern(decimal_mark: str) -> re.Pattern[str]:
    """Return the pattern of the normalized numbers that have this decimal mark."""
    point = re.escape(decimal_mark)
    separator = re.escape(_THOUSANDS_SEPARATOR[decimal_mark])
    thousands = rf"[1-9]\d{{0,2}}([{separator} '])\d{{3}}(?:\1\d{{3}})*"
    indian_grouping = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if decimal_mark == "." else ""  # 12,34,567
    fraction = rf"{point}\d*" if decimal_mark == "." else rf"{point}\d+"  # "3." is a number, and "3," is not
    ungrouped = rf"(?:\d+(?:{fraction})?|{point}\d+)(?:e[+-]?\d+|d[+-]\d+)?"  # Fortran writes 1.0d+03
    grouped = rf"(?:{thousands}{indian_grouping})(?:{fraction})?"
    return re.compile(rf"[+-]?(?:{ungrouped}|{grouped}|inf|infinity)", re.ASCII)


_NUMBER_PATTERNS = {decimal_mark: _number_pattern(decimal_mark) for decimal_mark in ".,"}


def normalized(cell: str) -> str:
    """Return the cell in the spelling that the patterns of this module expect, or "" if its value is missing."""
    if not cell.isascii():
        cell = _WIDE_CHARACTER.sub(lambda wide: unicodedata.normalize("NFKC", wide[0]), cell)
        # Without a year, the signs for month and day are no date, and must not become minus signs.
        if "年" in cell or not re.search("[月日]", cell):
            cell = cell.translate(_TO_ASCII)
    text = cell.strip().lower()
    return "" if text in _MISSING_TEXTS else text


def kind_of(cell: str) -> str:
    """Return `MISSING`, `NUMBER`, `TIME` or `WORD` for a cell as it was written."""
    text = normalized(cell)
    if not text:
        return MISSING
    if _NUMBER_PATTERNS["."].fullmatch(text) or _NUMBER_PATTERNS[","].fullmatch(text):
        return NUMBER
    return TIME if DATE.match(text) or DURATION.match(text) else WORD


def possible_decimal_marks(text: str) -> str:
    """Return the decimal marks under which `text` is a number: ".," for 12 and 1,234, "." for 1.5, "" for a word."""
    point = "." if _NUMBER_PATTERNS["."].fullmatch(text) else ""
    comma = "," if _NUMBER_PATTERNS[","].fullmatch(text) else ""
    return point + comma


def is_ambiguous(text: str) -> bool:
    """Return whether the value of `text` depends on the decimal mark, as that of 1,234 does."""
    return ("," in text or "." in text) and possible_decimal_marks(text) == ".,"


def parse_number(text: str, decimal_mark: str) -> float | None:
    """Return the correctly rounded value of `text`, NaN if it is empty, or None if it is not a number."""
    if not _NUMBER_PATTERNS[decimal_mark].fullmatch(text):
        return None if text else float("nan")
    ungrouped = text.replace(_THOUSANDS_SEPARATOR[decimal_mark], "").replace(" ", "").replace("'", "")
    return float(ungrouped.replace(decimal_mark, ".").replace("d", "e"))


def why_cell_is_not_a_number(cell: str, decimal_mark: str) -> Message:
    """Return the cause and the remedy for a cell that `parse_number` cannot read with this decimal mark."""
    text = normalized(cell)
    shown = quoted(cell)
    if possible_decimal_marks(text):
        return Message(
            '{cell} is not a number with the decimal mark "{decimal_mark}". '
            "Write the whole column one way, or give the right mark with --decimal.",
            code="wrong_decimal_mark",
            cell=shown,
            decimal_mark=decimal_mark,
        )
    if kind_of(cell) == TIME:
        return Message(
            "{cell} is a date or a time, not a number. Write the whole column one way.",
            code="time_among_numbers",
            cell=shown,
        )
    if possible_decimal_marks(text.strip("()-")):
        return Message(
            "{cell} is not a number. Write a negative number with one minus sign in front.",
            code="unusual_negative_number",
            cell=shown,
        )
    if possible_decimal_marks(text.strip("%$€£¥ ")):
        return Message(
            "{cell} is not a number. Remove the currency or percent sign.", code="currency_or_percent", cell=shown
        )
    return Message("{cell} is not a number.", code="not_a_number", cell=shown)
