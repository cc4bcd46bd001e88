"""The base class of tables whose cells are text with no declared type: text files and the sheets of a workbook.

A subclass splits its file into rows, and supplies each column as a list of strings. `Grid` names the columns, converts
one to numbers, times or labels when it is asked for, and refuses a table that has a totals row.
"""

import re
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from jaxgd.data.tables.cells import (
    MISSING,
    NUMBER,
    is_ambiguous,
    kind_of,
    normalized,
    parse_number,
    why_cell_is_not_a_number,
)
from jaxgd.data.tables.column import Column
from jaxgd.data.tables.decimal_mark import mark_from_column, mark_from_file, proven_decimal_marks
from jaxgd.data.tables.errors import NotANumber, located, quoted
from jaxgd.data.tables.layout import TableLayout
from jaxgd.data.tables.options import ReadOptions, name_list
from jaxgd.data.tables.rows import filled_width
from jaxgd.data.tables.table import Table
from jaxgd.data.tables.times import are_times, read_times
from jaxgd.data.tables.tolerances import HEAD_LINES, TAIL_ROWS
from jaxgd.data.tables.totals import LabelledSummary, ends_in_unlabelled_total, find_labelled_summary
from jaxgd.data.tables.values import to_labels
from jaxgd.errors import InputError
from jaxgd.messages import Message, counted
from jaxgd.names import fold

# An integer that converting to `int` and back leaves as it was written. So the label 007 stays text.
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,30}")


class Grid(Table):
    """A table of untyped cells. A subclass calls `set_rows` at the end of its constructor.

    Attributes:
        line_word: what the user's editor calls a line of this file.
        line_prefix: what stands before a line's number in messages, such as "data.csv, line".
        wanted_indices: the columns that the hints name, or all of them if there are no hints.
        row_lines: the line on which each row begins, counted from 0, of shape (rows,).
        sampled_rows: the cells of the first and the last rows of the table, by row number.
    """

    line_word = "line"
    row_lines: Sequence[int] | np.ndarray
    sampled_rows: dict[int, Sequence[str]]

    def __init__(self, source: str, layout: TableLayout, options: ReadOptions) -> None:
        self.source = source
        self.layout = layout
        self.options = options
        self.time_style = options.time_style
        self.line_prefix = f"{source}, {self.line_word}"
        names = self._names_from_layout() if options.names is None else self._names_from_user(options.names)
        self.names = tuple(name_list(names))
        hints = set(map(fold, options.hints or self.names))
        self.wanted_indices = [index for index, name in enumerate(self.names) if fold(name) in hints]

    def _names_from_layout(self) -> list[str]:
        """Return the name of each field. Raise `InputError` if there are none, or they cannot be aligned safely."""
        layout = self.layout
        if not any(layout.names):
            raise InputError(
                "{location}: no header stands above the {column_count:count column}. "
                "Add a line of names, or give them with --names.",
                code="no_header",
                location=f"{self.line_prefix} {layout.run.rows[0].line + 1}",
                column_count=len(layout.names),
            )
        if layout.header and layout.has_too_many_names:
            field_count = len(layout.run.kinds)
            raise InputError(
                '{location}: the rows end before column "{column}": they have {field_count:count field}, and {header} '
                "has {name_count} names. Give a name for each field with --names.",
                code="more_names_than_fields",
                location=self.header_place(),
                column=layout.names[field_count],
                field_count=field_count,
                header=quoted(layout.header.raw.strip()),
                name_count=len(layout.names),
            )
        return layout.names

    def _names_from_user(self, given: Sequence[str]) -> list[str]:
        """Return the name of each field. The `given` names may be for all columns, the named ones or the filled."""
        given = name_list(given)
        kinds = self.layout.run.kinds
        all_indices = range(len(self.layout.names))
        named_indices = [index for index in all_indices if self.layout.names[index]]
        filled_indices = [index for index in all_indices if index < len(kinds) and kinds[index] != MISSING]
        for indices in all_indices, named_indices, filled_indices:
            if len(indices) == len(given):
                name_by_index = dict(zip(indices, given, strict=True))
                names = [name_by_index.get(index, "") for index in all_indices]
                return names[: max(len(kinds), filled_width(names))]  # the header may be longer than the rows
        raise InputError(
            "{source} has {column_count:count column}, but --names gives {name_count}.",
            code="wrong_number_of_names",
            source=self.source,
            column_count=len(all_indices),
            name_count=len(given),
        )

    def set_rows(
        self,
        row_lines: Sequence[int] | np.ndarray,
        *,
        first_rows: Sequence[Sequence[str]],
        last_rows: Sequence[Sequence[str]],
        has_other_lines: bool,
        comment_count: int,
    ) -> None:
        """Record where the rows are, keep a sample of them, and write the table's `note`.

        Args:
            row_lines: the line on which each row begins, counted from 0, of shape (rows,).
            first_rows: the cells of any number of rows from the start of the table.
            last_rows: the cells of any number of rows up to its end.
            has_other_lines: whether the file holds anything besides the header and the rows.
            comment_count: the number of comments among the rows.
        """
        if not len(row_lines):
            raise InputError(
                "{location}: there are no rows of data below this header.", code="no_rows", location=self.header_place()
            )
        self.row_lines = row_lines
        head = first_rows[:HEAD_LINES]
        tail = last_rows[-TAIL_ROWS:]
        sample = [*enumerate(head), *enumerate(tail, len(row_lines) - len(tail))]
        self.sampled_rows = {row: cells[: len(self.names)] for row, cells in sample}

        notes = []
        if has_other_lines:
            notes.append(f"Read {self.line_word}s {row_lines[0] + 1} to {row_lines[-1] + 1} of {self.source}.")
        if comment_count:
            notes.append(f"Skipped {counted(comment_count, 'comment')} among them.")
        if self.layout.assumption:
            notes.append(self.layout.assumption)
        if code := self.layout.missing_code:
            notes.append(f"{code.value:g} is a missing value, as {self.line_word} {code.line + 1} says.")
        self.note = " ".join(notes)

    @abstractmethod
    def cells_at(self, index: int) -> list[str]:
        """Return one column as it was written, with a string for each row."""

    def floats_at(self, index: int) -> np.ndarray:
        """Return one column as float64 of shape (rows,), with no check for totals or for a missing-value code."""
        return self.parse_numbers(self.cells_at(index), index)

    def header_place(self) -> str:
        header = self.layout.header
        return f"{self.line_prefix} {header.line + 1}" if header else self.source

    def place(self, row: int) -> str:
        return f"{self.line_prefix} {self.row_lines[row] + 1}"

    def positions(self) -> np.ndarray:
        # In a plain file, empty lines right below the header count as rows. Below a preamble they do not.
        first_line = self.row_lines[0] if self.note else self.layout.first_line
        return np.asarray(self.row_lines) - first_line

    def read_at(self, index: int) -> Column:
        self._refuse_labelled_summary()
        sample = [cells[index] for cells in self.sampled_rows.values() if index < len(cells)]
        if not sample and self.options.hints:
            raise InputError(
                '{location}: the rows end before column "{column}". '
                "If the names do not stand above their columns, give them with --names.",
                code="rows_end_before_column",
                location=self.header_place(),
                column=self.names[index],
            )
        if are_times(sample, self.time_style):
            return self.converted(index, read_times, self.cells_at(index), self.time_style)
        values = self.floats_at(index)
        if ends_in_unlabelled_total(self, values):
            raise self._totals_error(len(values) - 1, Message("each of its numbers is the sum of those above"))
        if code := self.layout.missing_code:
            values = np.where(values == code.value, np.nan, values)
        return Column(values)

    def labels_at(self, index: int) -> np.ndarray:
        self._refuse_labelled_summary()
        cells = [cell.strip() for cell in self.cells_at(index)]
        text_by_cell = {cell: normalized(cell) for cell in set(cells)}
        # Among numbers, NA is a missing value. Among words it may be Namibia, and None may be a treatment.
        if all(_PLAIN_INTEGER.fullmatch(cell) or not text for cell, text in text_by_cell.items()):
            return to_labels([int(cell) if text_by_cell[cell] else None for cell in cells])
        return np.array([cell or None for cell in cells], dtype=object)

    def parse_numbers(self, cells: list[str], index: int) -> np.ndarray:
        """Return the `cells` of column `index` as float64 of shape (rows,). Each distinct cell is parsed once."""
        text_by_cell = {cell: normalized(cell) for cell in cells}
        decimal_mark = self.decimal_mark(list(text_by_cell.values()))
        # If the mark is in doubt, try a point all the same: a cell that is no number is the better error to report.
        trial_mark = decimal_mark or "."
        value_by_cell = {cell: parse_number(text, trial_mark) for cell, text in text_by_cell.items()}
        if None in value_by_cell.values():
            unread = [cell for cell, value in value_by_cell.items() if value is None]
            cell = next((cell for cell in unread if kind_of(cell) != NUMBER), unread[0])
            # A column of nothing but numbers must not be returned as text, even if it mixes the decimal marks.
            error_type = InputError if kind_of(cell) == NUMBER else NotANumber
            location = self.cell_place(cells.index(cell), index)
            raise error_type(located(location, why_cell_is_not_a_number(cell, trial_mark)))
        if decimal_mark is None:
            cell = next(cell for cell, text in text_by_cell.items() if is_ambiguous(text))
            raise _ambiguous_number_error(cell, self.cell_place(cells.index(cell), index))
        return np.fromiter(map(value_by_cell.__getitem__, cells), np.float64, len(cells))

    def decimal_mark(self, texts: list[str]) -> str | None:
        """Return the decimal mark of a column of normalized `texts`, or None if it is in doubt."""
        return (
            self.options.decimal
            or mark_from_column(texts)
            or mark_from_file(texts, self.proven_marks, self.layout.separator)
        )

    @cached_property
    def proven_marks(self) -> set[str]:
        """Each decimal mark without which some number in the sampled rows could not be read."""
        return proven_decimal_marks(cell for cells in self.sampled_rows.values() for cell in cells)

    @cached_property
    def _labelled_summary(self) -> LabelledSummary | None:
        return find_labelled_summary(self)

    def _refuse_labelled_summary(self) -> None:
        if summary := self._labelled_summary:
            reason = Message(
                "it is labelled {label} and its numbers follow from the others", label=quoted(summary.label)
            )
            raise self._totals_error(summary.row, reason)

    def _totals_error(self, row: int, reason: Message) -> InputError:
        return InputError(
            "{location}: this looks like a totals row, since {reason}. "
            "Delete it, or name the lines to read with --lines.",
            code="totals_row",
            location=self.place(row),
            reason=reason,
        )


def _ambiguous_number_error(cell: str, location: str) -> InputError:
    """Return the error for a cell, such as 1,234, whose value depends on a decimal mark that is not known."""
    smaller, larger = sorted((parse_number(normalized(cell), mark) or 0 for mark in ".,"), key=abs)
    return InputError(
        "{location}: {cell} is ambiguous: it could be {smaller:g} or {larger:g}. "
        'Give the decimal mark with --decimal . or --decimal , (in Python, decimal="." or ",").',
        code="ambiguous_decimal_mark",
        location=location,
        cell=quoted(cell),
        smaller=smaller,
        larger=larger,
    )
