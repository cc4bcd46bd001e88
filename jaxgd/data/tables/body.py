"""Pick the rows of data out of the lines of a file, given its layout.

The lines are visited once, in order. Empty lines and comments are skipped. Any other line that does not look like a row
is held as *pending*, since only the lines after it can tell what it is:

- If more rows follow, it stands inside the table. It is then taken as a damaged row, which gives an error with its line
  number, so that no data is dropped in silence.
- If no rows follow, it is a footer, and is ignored. So are the lines between the header and the first row.
"""

import itertools
from collections.abc import Iterable, Iterator

from jaxgd.data.tables.cells import MISSING, NUMBER, WORD
from jaxgd.data.tables.layout import TableLayout
from jaxgd.data.tables.rows import ASSIGNMENT_SIGNS, Row, filled_count, value_indices
from jaxgd.errors import InputError


class BodyReader:
    """Applies a layout to the lines of a file. In its methods, `previous` is the last row that was accepted, if any."""

    def __init__(self, layout: TableLayout, line_prefix: str) -> None:
        """`line_prefix` stands before a line's number in messages, as "data.csv, line" does."""
        self.layout = layout
        self.run = layout.run
        self.line_prefix = line_prefix

    def data_rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield those of `rows` that are data. Raise `InputError` for a ragged row, or for a repeated header."""
        previous: Row | None = None
        pending: list[Row] = []
        remaining = iter(rows)
        for row in remaining:
            if previous and row.line == previous.line + 1 and self._is_ordinary(row):
                previous = row
                yield row
            elif self._is_skipped(row, is_above_table=previous is None):
                if previous:  # a second header may be written as a comment
                    self._refuse_second_header([row])
            elif not self._continues_table(row, pending, previous):
                pending.append(row)
            elif previous and self._begins_another_table(pending, previous):
                break
            else:
                accepted = pending if previous else self._labelled_rows_above(pending, row)
                self._refuse_second_header(accepted)
                yield from map(self._checked, (*accepted, row))
                previous = row
                pending = []
        if previous:
            self._refuse_second_header(itertools.chain(pending, remaining))
            yield from map(self._checked, self._labelled_rows(pending, previous))

    def _is_ordinary(self, row: Row) -> bool:
        """Return whether the line is plainly a row. This test is quick, and spares nearly all rows the other tests."""
        run = self.run
        if not (run.value_indices and len(row.cells) == len(run.kinds) <= len(self.layout.names)):
            return False
        first_value_index = run.value_indices[0]
        if not row.cells[first_value_index].lstrip(" -")[:1].isdigit():
            return False
        # It must have no marker. The first two tests avoid the cost of looking for one.
        return first_value_index == 0 or row.raw[0].isalnum() or not row.marker

    def _is_skipped(self, row: Row, is_above_table: bool) -> bool:
        """Return whether the line is not data, and is no sign of damage or of the end of the table either."""
        layout = self.layout
        if row.line < layout.first_line or not row.width or layout.comments.is_comment(row):
            return True
        return is_above_table and bool(layout.header) and row.width >= self.run.min_width and row.holds_formats

    def _continues_table(self, row: Row, pending: list[Row], previous: Row | None) -> bool:
        """Return whether `row` is a row of this table. After what looks like a footer, it must match strictly."""
        if previous and pending:
            if self.run.matches_strictly(row):
                return True
            looks_like_footer = len(pending) > 1 or pending[0].line > previous.line + 1
            if looks_like_footer:
                return False
        return self._is_row(row, previous)

    def _begins_another_table(self, pending: list[Row], previous: Row) -> bool:
        """Return whether the pending lines hold another header, and are set apart as a damaged row would not be."""
        are_headers = [self._looks_like_header(row) for row in pending]
        if not (self.layout.header and any(are_headers)):
            return False
        return pending[0].line > previous.line + 1 or not are_headers[0]

    def _looks_like_header(self, row: Row) -> bool:
        """Return whether the line has a different word in each field of values, and two words at least."""
        if row.width > len(self.run.kinds):
            return False
        words = {row.cells[index] for index in self.run.word_indices(row)}
        return len(words) == max(len(self.run.value_indices), 2)

    def _refuse_second_header(self, rows: Iterable[Row]) -> None:
        """Raise `InputError` if one of `rows` repeats the header. This always consumes `rows`, which may raise too."""
        header = self.layout.header
        names = header.cells[: header.width] if header else None
        for row in rows:
            if names and row.cells[: len(names)] == names and row.width == len(names):
                raise InputError(
                    "{location}: a second table has this header. Choose one with --lines.",
                    code="second_table",
                    location=self._location(row),
                )

    def _is_row(self, row: Row, previous: Row | None) -> bool:
        """Return whether a line that could be the first or the last of the table is a row, even a damaged one."""
        run = self.run
        if not run.value_indices:
            return True
        word_indices = run.word_indices(row)
        good_indices = set(run.value_indices).intersection(value_indices(row.kinds)).difference(word_indices)
        is_adjacent = row.line == (previous.line + 1 if previous else self.layout.first_line)
        follows_header_or_row = bool(previous or self.layout.header)

        if not self._has_valid_width(row):
            # A single cell is a count, or a time at which nothing was measured, unless it is right below the header.
            is_more_than_a_count = filled_count(row.kinds) > 1 or (is_adjacent and not previous)
            return bool(good_indices) and not word_indices and is_more_than_a_count and follows_header_or_row
        if not follows_header_or_row:
            return bool(good_indices) and run.value_indices[0] not in word_indices
        if word_indices:
            return self._is_row_despite_words(row, word_indices, len(good_indices), is_adjacent)
        has_empty_margin = bool(previous) and run.kinds[0] == MISSING and not self.layout.names[0]
        is_remark = (row.width == 1 or has_empty_margin) and row.kinds[0] == WORD
        return is_adjacent or not is_remark

    def _is_row_despite_words(self, row: Row, word_indices: list[int], value_count: int, is_adjacent: bool) -> bool:
        """Return whether a line with words in fields of values is a row.

        A column that is not used may hold anything. But a line that begins with a word may be a setting.
        """
        first_filled_index = next(index for index in self.run.value_indices if row.kinds[index] != MISSING)
        if first_filled_index not in word_indices:
            return True
        is_setting = row.cells[0].rstrip().endswith(ASSIGNMENT_SIGNS) or (0 in word_indices and not is_adjacent)
        if self.layout.hinted_indices.isdisjoint(word_indices):
            is_mostly_values = value_count >= len(word_indices)
        else:
            is_mostly_values = value_count > len(word_indices)
        return is_mostly_values and not is_setting

    def _labelled_rows(self, pending: list[Row], edge_row: Row) -> list[Row]:
        """Return the pending lines that are rows with a label in place of a value, such as "blank" for a dose.

        `pending` is ordered away from `edge_row`, the first or the last row of the table. One adjacent line counts, and
        so do several that repeat a label. Lines whose labels all differ are settings.
        """
        rows = list(itertools.takewhile(self._is_at_least_half_values, pending))
        labels = [row.cells[0].strip() for row in rows]
        is_single_row = (
            len(rows) == 1 and abs(rows[0].line - edge_row.line) == 1 and not labels[0].endswith(ASSIGNMENT_SIGNS)
        )
        repeats_a_label = len(set(labels)) < len(labels)
        return rows if self.layout.header and (is_single_row or repeats_a_label) else []

    def _labelled_rows_above(self, pending: list[Row], first_row: Row) -> list[Row]:
        """Return the labelled rows just above `first_row`, in the order of the file."""
        return self._labelled_rows(pending[::-1], first_row)[::-1]

    def _is_at_least_half_values(self, row: Row) -> bool:
        if not (self._has_valid_width(row) and NUMBER in row.kinds):
            return False
        return 2 * len(self.run.word_indices(row)) <= len(self.run.value_indices)

    def _has_valid_width(self, row: Row) -> bool:
        """Return whether the line has neither too few cells nor too many."""
        field_count = len(self.run.kinds)
        name_count = len(self.layout.names)
        if row.width > name_count or len(row.cells) < min(field_count, name_count):
            return False
        # A stray separator or a decimal comma pushes a cell into a column that other rows leave empty or leave out.
        may_be_shifted = len(row.cells) > field_count and row.width == name_count > self.run.min_width
        if not may_be_shifted:
            return True
        may_be_decimal_comma = self.layout.separator == "," and NUMBER in row.kinds[field_count:] and "." not in row.raw
        return field_count < name_count and not may_be_decimal_comma

    def _checked(self, row: Row) -> Row:
        """Return `row`, or raise `InputError` if it is ragged or could be a comment."""
        self.layout.comments.refuse_possible_comment(row, self.line_prefix)
        if not self._has_valid_width(row):
            raise self._ragged_row_error(row)
        return row

    def _ragged_row_error(self, row: Row) -> InputError:
        names = self.layout.names
        is_aligned = self.layout.merit.is_aligned
        column_count = min(len(names), len(self.run.kinds)) if is_aligned else len(names)
        fields = {}
        if len(row.cells) < column_count:
            advice = 'It ends before column "{column}". Write NA for a gap, or begin a note with "# ".'
            fields["column"] = names[len(row.cells)]
        else:
            advice = "Look for a stray separator, or put quotes around a cell that holds one."
            if not is_aligned:
                advice += " If the names do not stand above their columns, give one for each field with --names."
        return InputError(
            "{location}: ragged row: it has {field_count:count field}, but the table has {column_count:count column}. "
            + advice
            + " To leave out lines, name those to read with --lines.",
            code="ragged_row",
            location=self._location(row),
            field_count=len(row.cells),
            column_count=column_count,
            **fields,
        )

    def _location(self, row: Row) -> str:
        return f"{self.line_prefix} {row.line + 1}"
