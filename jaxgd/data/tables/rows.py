"""One record of a text file or a sheet, split into cells, with the properties by which it is classified.

A `Row` may turn out to be data, a header, a comment or a setting. A *value* is a cell that holds a number or a time.
The properties are computed on first use, so the ordinary rows of a table never pay for them.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from jaxgd.data.tables.cells import MISSING, NUMBER, TIME, WORD, kind_of
from jaxgd.data.tables.markers import split_marker

# As a separator, a space stands for any run of spaces and tabs.
SPACES = " "
# The characters with which a horizontal rule is drawn under a header.
RULE_CHARACTERS = "-=_+:| "
# A cell in a row of units: anything in brackets, a common unit, a ratio such as m/s, or a piece of a rule.
UNIT = re.compile(rf"\(.*\)|\[.*\]|[kmcnµμu]?([smglLAVWJNK]|Hz|Pa|mol)|min|h|%|(°|deg).*|\w+/\S+|[{RULE_CHARACTERS}]+")
# The endings of a setting's name, as in "Gain: 5" and "Gain = 5".
ASSIGNMENT_SIGNS = (":", "=")

# A line that begins with "# " is a comment, whatever follows.
_HASH_COMMENT = re.compile(r"\s*#+\s")
# A column's format: a width, and a letter for number, string or date.
_FIELD_FORMAT = re.compile(r"\d{0,3}[nsd]", re.IGNORECASE)
# The rows of one file have only a few patterns of kinds, so a small cache holds them all.
_CACHED_KIND_PATTERNS = 64


@dataclass
class Row:
    """One record. In a text file it spans several lines if a quoted cell holds a line break.

    Attributes:
        line: the line on which it begins, counted from 0.
        cells: its cells, without their quotes.
        raw: the whole record as it was written.
    """

    line: int
    cells: list[str]
    raw: str

    @property
    def line_count(self) -> int:
        """The number of lines that the record spans."""
        return self.raw.count("\n", 0, -1) + 1

    @cached_property
    def width(self) -> int:
        """The number of cells up to the last that is not empty."""
        return filled_width(self.cells)

    @cached_property
    def first_cell(self) -> str:
        """The first cell that is not empty, or ""."""
        return next((cell for cell in self.cells if cell.strip()), "")

    @cached_property
    def marker(self) -> str:
        """The marker that begins the line, or "". A marker in quotes does not count, nor does a separator."""
        marker, _ = split_marker(self.raw)
        return marker if marker and self.first_cell.lstrip().startswith(marker) else ""

    @property
    def has_space_after_marker(self) -> bool:
        """Whether the line begins with a marker and then a space."""
        return bool(self.marker) and self.raw.lstrip().lstrip(self.marker).startswith(" ")

    @cached_property
    def kinds(self) -> str:
        """One letter for the kind of each cell. In a line that begins with "# ", every cell is a word."""
        return WORD * len(self.cells) if _HASH_COMMENT.match(self.raw) else "".join(map(kind_of, self.cells))

    @property
    def is_all_missing(self) -> bool:
        """Whether it has no value, and some cell says NA or the like."""
        return not value_indices(self.kinds) and any(cell.strip() and kind_of(cell) == MISSING for cell in self.cells)

    @property
    def is_plain_comment(self) -> bool:
        """Whether it has a marker and no value. Whether a marked line with values is a comment is up to `Comments`."""
        return bool(self.marker) and not value_indices(self.kinds)

    @property
    def begins_with_value(self) -> bool:
        """Whether the first cell that is not missing is a value."""
        return begins_with_value(self.kinds)

    @property
    def is_assignment(self) -> bool:
        """Whether it has the form of "Gain = 5" or "Gain: 5"."""
        return any(cell.rstrip().endswith(ASSIGNMENT_SIGNS) for cell in self.cells)

    @property
    def holds_formats(self) -> bool:
        """Whether each cell gives the width and the type of its column, as 16N and 10d do."""
        stripped = [cell.strip() for cell in self.cells[: self.width]]
        return all(map(_FIELD_FORMAT.fullmatch, stripped)) and not all(map(str.isalpha, stripped))


def filled_width(cells: Sequence[str]) -> int:
    """Return the number of cells, without the empty ones that trailing separators leave."""
    return next((width for width in range(len(cells), 0, -1) if cells[width - 1].strip()), 0)


@lru_cache(maxsize=_CACHED_KIND_PATTERNS)
def value_indices(kinds: str) -> tuple[int, ...]:
    """Return the indices of the numbers and the times in a row of these kinds."""
    return tuple(index for index, kind in enumerate(kinds) if kind in (NUMBER, TIME))


def begins_with_value(kinds: str) -> bool:
    """Return whether the first kind that is not `MISSING` is a number or a time."""
    return kinds.lstrip(MISSING).startswith((NUMBER, TIME))


def filled_count(kinds: str) -> int:
    """Return the number of cells that are not missing in a row of these kinds."""
    return len(kinds) - kinds.count(MISSING)
