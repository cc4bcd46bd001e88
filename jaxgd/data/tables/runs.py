"""Summarise a run: consecutive rows that each hold a value. Every run is a candidate for the table.

The rows of a run vote on its pattern of kinds, such as ``"wnn"`` for a label and two numbers. The run then gets a
score, which grows with the number of values that follow the pattern and falls with the share of words in it. The score
tells the table from a block of settings, and the right separator from a wrong one.
"""

import re
from collections import Counter
from collections.abc import Sequence

from jaxgd.data.tables.cells import MISSING, NUMBER, TIME, WORD
from jaxgd.data.tables.rows import UNIT, Row, begins_with_value, filled_count, value_indices


class RowRun:
    """Consecutive rows with values, and the pattern that most of them follow. ``RowRun()`` is the empty run.

    Attributes:
        kinds: the pattern, with one letter for each field.
        value_indices: the fields in which the pattern has a number or a time.
        rows: the rows that match the pattern.
        width: the largest filled width among the matching rows that have a cell for each field.
        min_width: the smallest such width.
        max_line_width: the largest filled width among all the lines of the run, matching or not.
        max_remark_width: the same, among the lines in which a word follows the fields of the pattern.
        label_marker: the marker with which the rows' labels begin, as in #1 and #2, or "".
        score: the number of values in all the rows of the file that match, times the purity of the pattern.
    """

    def __init__(self, rows: Sequence[Row] = (), all_rows: Sequence[Row] = ()) -> None:
        """Summarise `rows`. Matching rows among `all_rows` add to the score, so a damaged line does not halve it."""
        rows = _without_comments(rows)
        self.kinds = _commonest_kinds(rows)
        self.value_indices = value_indices(self.kinds)
        self.rows = list(filter(self.matches, rows))

        widths = [row.width for row in self.rows if len(row.cells) == len(self.kinds)]
        self.width = max(widths, default=0)
        self.min_width = min(widths, default=0)
        self.max_line_width = max((row.width for row in rows), default=0)
        self.max_remark_width = max((row.width for row in rows if row.kinds.startswith(self.kinds + WORD)), default=0)

        self.label_marker = _label_marker(self.rows)
        matching_count = sum(row.marker in ("", self.label_marker) and self.matches(row) for row in all_rows)
        self.score = matching_count * len(self.value_indices) * _purity(self.kinds)

    @property
    def begins_with_value(self) -> bool:
        """Whether the rows begin with a value, and not with a label."""
        return begins_with_value(self.kinds)

    @property
    def may_be_settings(self) -> bool:
        """Whether its lines are all marked, or each gives one value to a different name."""
        has_distinct_names = len({row.first_cell for row in self.rows}) == len(self.rows)
        is_name_and_value = len(self.value_indices) == 1 and not self.begins_with_value
        return bool(self.label_marker) or (is_name_and_value and has_distinct_names)

    def matches(self, row: Row) -> bool:
        """Return whether `row` has a value of the same kind, or a missing cell, wherever the pattern has a value."""
        if not self.value_indices or len(row.cells) <= self.value_indices[-1] or row.width > len(self.kinds):
            return False
        has_same_kinds = all(row.kinds[index] in (self.kinds[index], MISSING) for index in self.value_indices)
        return has_same_kinds and bool(value_indices(row.kinds))

    def matches_strictly(self, row: Row) -> bool:
        """Return whether `row` matches, has its first value, and is indented if the run is.

        This is the test for a row that other lines separate from the run.
        """
        key_indices = list(self.value_indices[:1])
        if self.kinds.startswith(MISSING):
            key_indices.append(0)
        return self.matches(row) and all(row.kinds[index] == self.kinds[index] for index in key_indices)

    def word_indices(self, row: Row) -> list[int]:
        """Return the fields in which the pattern has a value and `row` has a word. A mistyped number is no word."""
        differing = (
            index
            for index in self.value_indices
            if index < len(row.kinds) and row.kinds[index] not in (MISSING, NUMBER, self.kinds[index])
        )
        return [index for index in differing if row.kinds[index] == TIME or not _is_damaged_value(row.cells[index])]


def _is_damaged_value(cell: str) -> bool:
    """Return whether the cell looks like a damaged value, such as 12o or ?, and not like a word or a unit."""
    cell = cell.strip()
    return bool(re.match(r"\W*(\d|$)", cell)) and not UNIT.fullmatch(cell)


def _purity(kinds: str) -> float:
    """Return the squared share of values among the filled cells.

    It is low for settings, and for lines that were split at a wrong separator. Both have many words for each value.
    """
    return (len(value_indices(kinds)) / max(filled_count(kinds), 1)) ** 2


def _without_comments(rows: Sequence[Row]) -> Sequence[Row]:
    """Return the rows that vote on the pattern. A marked row votes only if its marker could begin a label."""
    unmarked = [row for row in rows if not row.marker]
    if len(unmarked) < 2:
        return rows
    most_begin_with_value = 2 * sum(row.begins_with_value for row in unmarked) > len(unmarked)
    if most_begin_with_value:
        return unmarked
    return [row for row in rows if not row.has_space_after_marker]


def _label_marker(rows: Sequence[Row]) -> str:
    """Return the marker that all the rows begin with, or "#" if most are numbered as #3 and #A1 are, or else ""."""
    markers = {row.marker for row in rows}
    if len(markers) == 1:
        return markers.pop()
    numbered_count = sum(row.marker == "#" and row.first_cell.rstrip()[-1].isdigit() for row in rows)
    return "#" if 2 * numbered_count > len(rows) else ""


def _commonest_kinds(rows: Sequence[Row]) -> str:
    """Return the pattern of kinds with the most votes, weighted by purity.

    Beside wider rows of values, a line with only one value has no vote. Such lines are settings, or times at which
    nothing was measured, and they may well be the majority.
    """
    width_counts = Counter(row.width for row in rows if row.begins_with_value and len(value_indices(row.kinds)) > 1)
    table_width = max((width for width, count in width_counts.items() if count > 1), default=0)
    votes = Counter(row.kinds for row in rows if row.width >= table_width or len(value_indices(row.kinds)) > 1)

    def rank(kinds: str) -> tuple[float, int, bool, int]:
        """Break ties by the fewest missing cells, then by having several fields, then by the fewest fields."""
        return votes[kinds] * _purity(kinds), -kinds.count(MISSING), len(kinds) > 1, -len(kinds)

    return max(votes, key=rank, default="")
