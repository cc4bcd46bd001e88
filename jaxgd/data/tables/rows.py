"""The lines of a file as rows of cells, and the runs of like rows that make a table."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from jaxgd.data.tables.cells import GAP, NUMBER, TIME, WORD, kind
from jaxgd.data.tables.marks import split_mark

SPACES = " "  # as a separator, any run of spaces and tabs
RULE = "-=_+:| "  # what a line under the names is drawn with
UNIT = re.compile(rf"\(.*\)|\[.*\]|[kmcnµμu]?([smglLAVWJNK]|Hz|Pa|mol)|min|h|%|(°|deg).*|\w+/\S+|[{RULE}]+")
_HASH_COMMENT = re.compile(r"\s*#+\s")  # a comment, whatever follows
_FIELD_FORMAT = re.compile(r"\d{0,3}[nsd]", re.IGNORECASE)  # a width, and a letter for number, string or date


@dataclass
class Row:
    """One record, which begins on `line`, counted from 0."""

    line: int
    cells: list[str]
    text: str  # as it was written

    @cached_property
    def width(self) -> int:
        return filled_width(self.cells)

    @cached_property
    def first_cell(self) -> str:
        """The first that is not empty."""
        return next((cell for cell in self.cells if cell.strip()), "")

    @cached_property
    def mark(self) -> str:
        """The punctuation that the line begins with, if a comment could. A cell in quotes has none."""
        mark = split_mark(self.text)[0]
        return mark if mark and self.first_cell.lstrip().startswith(mark) else ""  # a semicolon may be the separator

    @property
    def has_space_after_mark(self) -> bool:
        return bool(self.mark) and self.text.lstrip().lstrip(self.mark).startswith(" ")

    @cached_property
    def kinds(self) -> str:
        """A letter for each cell's kind. A line that begins with "# " is all words."""
        return WORD * len(self.cells) if _HASH_COMMENT.match(self.text) else "".join(map(kind, self.cells))

    @property
    def is_missing(self) -> bool:
        """Whether it has NA or the like, and no value."""
        return not value_places(self.kinds) and any(cell.strip() and kind(cell) == GAP for cell in self.cells)

    @property
    def is_comment(self) -> bool:
        """Whether it is one in any table. Of a marked line with values, only the table can tell: see `Comments`."""
        return bool(self.mark) and not value_places(self.kinds)

    @property
    def begins_with_value(self) -> bool:
        return self.kinds.lstrip(GAP).startswith((NUMBER, TIME))

    @property
    def is_assignment(self) -> bool:
        """Whether it has the form of "Gain = 5" or "Gain: 5"."""
        return any(cell.rstrip().endswith((":", "=")) for cell in self.cells)

    @property
    def holds_formats(self) -> bool:
        """Whether each cell gives the width and the type of its column, as 16N and 10d do."""
        texts = [cell.strip() for cell in self.cells[: self.width]]
        return all(map(_FIELD_FORMAT.fullmatch, texts)) and not all(map(str.isalpha, texts))


def filled_width(cells: Sequence[str]) -> int:
    """The number of cells without the empty ones that trailing separators leave."""
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1].strip()), 0)


@lru_cache(maxsize=64)  # the rows of a file have few shapes
def value_places(kinds: str) -> tuple[int, ...]:
    """Where the numbers and the times stand in a row of these kinds."""
    return tuple(i for i, kind in enumerate(kinds) if kind in (NUMBER, TIME))


def _purity(kinds: str) -> float:
    """Low for settings, and for lines that a wrong separator has split: both hold many words for their values."""
    return (len(value_places(kinds)) / max(len(kinds.replace(GAP, "")), 1)) ** 2


def _without_comments(rows: Sequence[Row]) -> Sequence[Row]:
    """The rows that have a say in the table's shape: not those that are marked, unless the mark may begin a label."""
    unmarked = [row for row in rows if not row.mark]
    if len(unmarked) < 2:
        return rows
    if 2 * sum(row.begins_with_value for row in unmarked) > len(unmarked):
        return unmarked
    return [row for row in rows if not row.has_space_after_mark]


def _label_mark(rows: Sequence[Row]) -> str:
    """The mark that the rows' labels begin with: all of them, or most if they are numbered, as #3 and #A1 are."""
    marks = {row.mark for row in rows}
    if len(marks) == 1:
        return marks.pop()
    numbered = sum(row.mark == "#" and row.first_cell.rstrip()[-1].isdigit() for row in rows)
    return "#" if 2 * numbered > len(rows) else ""


def _commonest_shape(rows: Sequence[Row]) -> str:
    """The kinds of most rows.

    Beside wider rows of values, the lines that hold only one have no say. They are settings, or times at which nothing
    was measured, and may well be the majority.
    """
    widths = Counter(row.width for row in rows if row.begins_with_value and len(value_places(row.kinds)) > 1)
    table_width = max((width for width, count in widths.items() if count > 1), default=0)
    counts = Counter(row.kinds for row in rows if row.width >= table_width or len(value_places(row.kinds)) > 1)

    def rank(kinds: str) -> tuple[float, int, bool, int]:
        return counts[kinds] * _purity(kinds), -kinds.count(GAP), len(kinds) > 1, -len(kinds)

    return max(counts, key=rank, default="")


class Run:
    """Rows with values that follow one another: their commonest shape, and those that are like it."""

    def __init__(self, rows: Sequence[Row] = (), everywhere: Sequence[Row] = ()) -> None:
        rows = _without_comments(rows)
        self.kinds = _commonest_shape(rows)
        self.values = value_places(self.kinds)
        self.rows = list(filter(self.is_like, rows))
        widths = [row.width for row in self.rows if len(row.cells) == len(self.kinds)]
        self.width, self.least_width = max(widths, default=0), min(widths, default=0)
        # Of all the lines, like or not: the most cells, and the most where words follow a row's own fields.
        self.widest = max((row.width for row in rows), default=0)
        self.widest_remark = max((row.width for row in rows if row.kinds.startswith(self.kinds + WORD)), default=0)
        self.label_mark = _label_mark(self.rows)
        like = [row for row in everywhere if row.mark in ("", self.label_mark) and self.is_like(row)]
        self.size = len(like) * len(self.values) * _purity(self.kinds)

    @property
    def begins_with_value(self) -> bool:
        return self.kinds.lstrip(GAP).startswith((NUMBER, TIME))

    @property
    def may_be_settings(self) -> bool:
        """Whether its lines are all marked, or each gives one value to a name of its own."""
        has_own_names = len({row.first_cell for row in self.rows}) == len(self.rows)
        return bool(self.label_mark) or (len(self.values) == 1 and not self.begins_with_value and has_own_names)

    def is_like(self, row: Row) -> bool:
        """Whether the row has a value of the run's kind, or a gap, wherever the run has values."""
        if not self.values or len(row.cells) <= self.values[-1] or row.width > len(self.kinds):
            return False
        return all(row.kinds[i] in (self.kinds[i], GAP) for i in self.values) and bool(value_places(row.kinds))

    def includes(self, row: Row) -> bool:
        """Whether a row at some distance is one of these."""
        keys = [0, *self.values[:1]] if self.kinds.startswith(GAP) else self.values[:1]
        return self.is_like(row) and all(row.kinds[i] == self.kinds[i] for i in keys)

    def words_in(self, row: Row) -> list[int]:
        """Where the row has a word, and not just a slip of the pen, in place of a value."""
        unlike = (i for i in self.values if row.kinds[i : i + 1] not in ("", GAP, NUMBER, self.kinds[i]))
        return [i for i in unlike if row.kinds[i] == TIME or not _is_slip(row.cells[i].strip())]


def _is_slip(text: str) -> bool:
    """Whether this is a damaged value, such as 12o or ?, and not a word or a unit."""
    return bool(re.match(r"\W*(\d|$)", text)) and not UNIT.fullmatch(text)
