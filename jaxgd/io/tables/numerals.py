"""Numbers as people write them: decimal commas, thousands separators, typographic minus signs."""

import re
import unicodedata

from jaxgd.io.tables.arrays import DATE_ADVICE, quoted

GAPS = ("", "NA", "N/A", "n/a", "na", "NaN", "nan", "-nan", "NAN", "#N/A", "NULL", "null", "None", "<NA>")
_GAPS = frozenset(gap.lower() for gap in GAPS)
_TYPOGRAPHY = str.maketrans("−–‐’", "---'")
_WIDE = re.compile("[\u00a0\u2009\u202f\u3000\uff01-\uff5e]")  # not all of NFKC, which would read 10² as 102
OTHER = {".": ",", ",": "."}


def _numeral(mark: str) -> re.Pattern[str]:
    point, group = re.escape(mark), re.escape(OTHER[mark])
    thousands = rf"[1-9]\d{{0,2}}([{group} '])\d{{3}}(?:\1\d{{3}})*"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if mark == "." else ""
    fraction = rf"{point}\d*" if mark == "." else rf"{point}\d+"
    plain = rf"(?:\d+(?:{fraction})?|{point}\d+)(?:e[+-]?\d+|d[+-]\d+)?"
    return re.compile(rf"[+-]?(?:{plain}|(?:{thousands}{lakhs})(?:{fraction})?|inf|infinity)", re.ASCII)


_NUMERALS = {mark: _numeral(mark) for mark in ".,"}
_DATE = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}(?!\d)|\d{4}[-/]\d\d$|\d+:\d\d|\d{4}年"
    r"|(\d{1,2}[-. ]+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-., ]+\d"
)


def plain(cell: str) -> str:
    """The cell in the spelling that the other functions here expect. A gap is empty."""
    if not cell.isascii():
        cell = _WIDE.sub(lambda wide: unicodedata.normalize("NFKC", wide[0]), cell).translate(_TYPOGRAPHY)
    cell = cell.strip().lower()
    return "" if cell in _GAPS else cell


def marks(text: str) -> str:
    """The decimal marks under which `text` is a number: both for 12 and for 1,234, neither for a word."""
    return ("." if _NUMERALS["."].fullmatch(text) else "") + ("," if _NUMERALS[","].fullmatch(text) else "")


def is_number(cell: str) -> bool:
    text = plain(cell)
    return bool(_NUMERALS["."].fullmatch(text) or _NUMERALS[","].fullmatch(text))


def is_word(cell: str) -> bool:
    """Whether the cell is neither a number nor a gap."""
    return bool(plain(cell)) and not is_number(cell)


def is_ambiguous(text: str) -> bool:
    return ("," in text or "." in text) and marks(text) == ".,"


def value(text: str, mark: str) -> float | None:
    """The correctly rounded value of `text`: NaN for a gap, and None if it is not a number."""
    if not _NUMERALS[mark].fullmatch(text):
        return None if text else float("nan")
    digits = text.replace(OTHER[mark], "").replace(" ", "").replace("'", "")
    return float(digits.replace(mark, ".").replace("d", "e"))


def complaint(cell: str, mark: str) -> str:
    """Why `cell` has no value under this decimal mark."""
    text = plain(cell)
    if marks(text):
        return (
            f'{quoted(cell)} is not a number with the decimal mark "{mark}". '
            "Write the whole column one way, or give the right mark with --decimal."
        )
    if _DATE.match(text):
        return f"{quoted(cell)} is a date or a time, not a number. {DATE_ADVICE}"
    if marks(text.strip("()-")):
        return f"{quoted(cell)} is not a number. Write a negative number with one minus sign in front."
    if marks(text.strip("%$€£¥ ")):
        return f"{quoted(cell)} is not a number. Remove the currency or percent sign."
    return f"{quoted(cell)} is not a number."
