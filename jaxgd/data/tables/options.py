"""Check the options that say how to read a file, and put them in the form that the reader uses."""

import codecs
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from jaxgd.data.tables.layout import TableLayout
from jaxgd.data.tables.layout_search import find_layout
from jaxgd.data.tables.rows import Row
from jaxgd.data.tables.times import TimeStyle
from jaxgd.data.tables.tolerances import HEAD_LINES
from jaxgd.errors import InputError

# The first and the last line to read, counted from 1: "12:80", "12:" or (12, 80).
LineRange = str | tuple[int | None, int | None]
Line = TypeVar("Line")

# The separators that a user may give. None of them is part of a number, except for the comma.
_ALLOWED_SEPARATORS = ",;\t| :~^&@!/=*$"
# Names for the separators that are awkward to type in a shell.
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " ", "comma": ",", "semicolon": ";"}
_LINE_RANGE = re.compile(r"(?P<first>[1-9]\d{0,15})?:(?P<last>[1-9]\d{0,15})?")
# The last line of a range with an open end. It lies beyond any file, and still fits a 64-bit index.
_NO_LAST_LINE = 2**62


@dataclass
class ReadOptions:
    """The options of `read_table`, which describes them. Creating this record raises `InputError` for a bad one.

    Attributes:
        hints: the names that may be columns. For a fit they are those in the formula, its target first.
        time_style: the option `dates`, parsed.
        line_range: the option `lines`, as a range of line numbers counted from 0.
    """

    hints: Sequence[str]
    sheet: str | int | None = None
    decimal: str | None = None
    encoding: str | None = None
    names: Sequence[str] | None = None
    separator: str | None = None
    lines: LineRange | None = None
    dates: str | None = None
    time_style: TimeStyle = field(init=False)
    line_range: range = field(init=False)

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError('--decimal is "." or ",", not "{given}".', code="invalid_decimal", given=self.decimal)
        self.time_style = TimeStyle.from_option(self.dates)
        if self.separator is not None:
            self.separator = _checked_separator(self.separator)
        if self.encoding is not None:
            self.encoding = _checked_encoding(self.encoding)
        self.line_range = _checked_line_range(self.lines)

    def head_sections(self, lines: Sequence[Line]) -> list[tuple[int, Sequence[Line]]]:
        """Return the sections of `lines` in which to look for the table, each after the number of its first line.

        They are the top of the file, the lines just above `line_range`, and the top of that range. They do not overlap,
        and each has at most `HEAD_LINES` lines. The first two are empty if the range begins at the top.
        """
        start = self.line_range.start
        top = range(min(start, HEAD_LINES))
        just_above = range(max(start - HEAD_LINES, top.stop), start)
        first_rows = range(start, min(self.line_range.stop, start + HEAD_LINES))
        return [(section.start, lines[section.start : section.stop]) for section in (top, just_above, first_rows)]

    def find_layout(self, rows: Iterable[Row], separator: str) -> TableLayout:
        """Return the most plausible layout of `rows` under these options."""
        return find_layout(
            rows, separator, self.hints, names_are_given=self.names is not None, first_line=self.line_range.start
        )


def name_list(names: str | Sequence[str]) -> list[str]:
    """Return the names in a sequence, or in one string with commas between them, with their spaces tidied."""
    if isinstance(names, str):
        names = names.split(",")
    return [" ".join(str(name).split()) for name in names]


def _checked_separator(given: str) -> str:
    """Return the character that `given` is or names."""
    separator = _SEPARATOR_NAMES.get(given, given)
    if len(separator) != 1 or separator not in _ALLOWED_SEPARATORS:
        raise InputError(
            '--separator is one mark such as "," or ";", or tab or space, not "{given}".',
            code="invalid_separator",
            given=separator,
        )
    return separator


def _checked_encoding(given: str) -> str:
    """Return the name of the codec with which to decode the file."""
    try:
        "".encode(given)
    except (LookupError, ValueError):
        raise InputError(
            '--encoding "{given}" is not known. Try cp1252 or shift_jis.', code="unknown_encoding", given=given
        ) from None
    # What Windows calls Shift-JIS has more characters than the standard, such as ① and ㎡.
    return "cp932" if codecs.lookup(given).name == "shift_jis" else given


def _checked_line_range(given: LineRange | None) -> range:
    """Return the lines to read, counted from 0."""
    if given is None:
        return range(_NO_LAST_LINE)
    written = ":".join(str(end or "") for end in given) if isinstance(given, tuple | list) else str(given)
    if ends := _LINE_RANGE.fullmatch(written.strip()):
        first = int(ends["first"] or 1)
        last = int(ends["last"] or _NO_LAST_LINE)
        if first <= last:
            return range(first - 1, last)
    raise InputError(
        '--lines is FIRST:LAST, counted from 1, as in 12:80, 12: or :80, not "{given}".',
        code="invalid_lines",
        given=given,
    )
