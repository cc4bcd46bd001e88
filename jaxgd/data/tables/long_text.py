"""The fast parser for a long text file whose rows each take one line and have the same number of cells.

Only the first and the last lines are examined in Python, to find where the rows begin and end. pandas parses all that
lies between in one call. It reads the wanted columns of plain numbers as float64, and keeps only the first byte of each
other cell, which is enough to notice empty lines and comments. Another column is parsed again when it is asked for.

pandas is lenient: for example, it pads a short row. So its result is checked, and any doubt raises a `ValueError`. The
caller then falls back on `LineByLineText`, which gives the right table or names the line of the fault.
"""

import io
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxgd.data.tables.cells import MISSING, MISSING_SPELLINGS, normalized
from jaxgd.data.tables.layout import TableLayout
from jaxgd.data.tables.markers import MARKER_FIRST_CHARACTERS
from jaxgd.data.tables.options import ReadOptions
from jaxgd.data.tables.records import COMMENT_AFTER_NUMBERS, FileBytes, iter_lines
from jaxgd.data.tables.rows import SPACES, Row
from jaxgd.data.tables.text_grid import TextGrid
from jaxgd.data.tables.tolerances import HEAD_LINES

# The bytes that are examined at the end of the file: enough for a footer, or for a few rows of a very wide table.
_TAIL_SIZE = 2**16
# The bytes that are compared at a time when counting a character, so that they stay in the processor's cache.
_COUNTING_CHUNK_SIZE = 2**18
# A decimal mark that no number has. With it, pandas reads only integers, and fails on an ambiguous 1.234.
_INTEGERS_ONLY = "\x01"
# A whole line that is # alone or begins with "# ". Cells such as #N/A and #3 do not match.
_HASH_COMMENT_LINE = re.compile(rb"#(?<![^\r\n]#)#*(?:[ \t][^\r\n]*)?(?![^\r\n])")


class IrregularFile(ValueError):
    """The fast parser cannot be trusted with this file. Users never see this error."""


class _Ends(NamedTuple):
    """The two ends of a table, which are split in Python."""

    first_rows: list[Row]
    last_rows: list[Row]
    lines_above: list[str]  # all the lines before the first row
    lines_below: list[str]  # all the lines after the last row


class _PandasInput(NamedTuple):
    """What pandas is given to parse."""

    file: str | bytes  # the path of the whole file, or a copy of its rows with the comments blanked
    skipped_lines: int  # the lines of `file` before the first row
    body: np.ndarray  # the bytes of `file` from the first row on, as uint8
    comment_count: int


class LongText(TextGrid):
    """A long, regular text file, parsed by pandas."""

    def __init__(
        self,
        source: str,
        layout: TableLayout,
        options: ReadOptions,
        *,
        data: FileBytes,
        path: str | None,
        head: list[str],
    ) -> None:
        """Parse the UTF-8 `data`, whose first lines are `head`, or raise `ValueError`. `path` is its file, if any."""
        super().__init__(source, layout, options)
        self._field_count = len(layout.run.kinds)
        ends = self._find_ends(data, head)
        start = len("".join(ends.lines_above).encode())
        stop = len(data) - len("".join(ends.lines_below).encode())
        has_quotes = data.find(b'"', start, stop) >= 0

        pandas_input = _pandas_input(data, path, ends, start, stop)
        self._file = pandas_input.file
        self._skipped_lines = pandas_input.skipped_lines
        if pandas_input.comment_count and layout.header and data.find(layout.header.raw.encode(), start) >= 0:
            raise IrregularFile("a comment repeats the header")

        self.sampled_rows = dict(enumerate(row.cells for row in ends.first_rows))
        columns = self._parse_plain_numbers()
        if self._may_hold_comments(columns, data, start):
            raise IrregularFile("a line may begin with a marker")
        self._row_selector = self._select_rows(columns, pandas_input.body, has_quotes)
        self._float_columns = {
            index: column[self._row_selector] for index, column in enumerate(columns) if column.dtype.kind == "f"
        }

        first_line = len(ends.lines_above)
        row_lines: range | np.ndarray
        if isinstance(self._row_selector, slice):
            row_lines = range(first_line, first_line + len(columns[0]))
        else:
            row_lines = first_line + np.flatnonzero(self._row_selector)
        lines_around = ends.lines_above + ends.lines_below
        self.set_rows(
            row_lines,
            first_rows=[row.cells for row in ends.first_rows],
            last_rows=[row.cells for row in ends.last_rows],
            has_other_lines=pandas_input.comment_count > 0 or self.has_more_than_header(lines_around),
            comment_count=pandas_input.comment_count,
        )

    def cells_at(self, index: int) -> list[str]:
        if index >= self._field_count:
            return [""] * len(self.row_lines)
        columns = self._parse([index], object, na_filter=False)
        return columns[index][self._row_selector].tolist()

    def floats_at(self, index: int) -> np.ndarray:
        return self._float_columns[index] if index in self._float_columns else super().floats_at(index)

    def _find_ends(self, data: FileBytes, head: list[str]) -> _Ends:
        """Return the first and the last rows of the table, and the lines above and below it."""
        first_line = self.layout.first_line
        first_rows = list(self.data_rows(self.records(head[first_line:], first_line)))

        tail = list(iter_lines(data, max(len(data) - _TAIL_SIZE, 0)))[1:]  # the first line may be cut
        tail = tail[-HEAD_LINES:]
        # The tail is numbered as if it followed the head. A known row goes before it, so that it continues the table.
        tail_records = itertools.chain(first_rows[-1:], self.records(tail, len(head)))
        last_rows = list(self.data_rows(tail_records))[1:]

        if not first_rows or not last_rows:
            raise IrregularFile("the rows do not reach from the head to the tail")
        if self.options.line_range.stop < len(data):  # a file has no more lines than bytes
            raise IrregularFile("the range of lines may end before the file does")
        if self.layout.separator == SPACES and COMMENT_AFTER_NUMBERS.match(" ".join(first_rows[0].raw.split())):
            # pandas refuses a later row that is too wide, but takes the surplus of the first row for an index.
            raise IrregularFile("the first row ends in a comment")
        return _Ends(
            first_rows=first_rows,
            last_rows=last_rows,
            lines_above=head[: first_rows[0].line],
            lines_below=tail[last_rows[-1].line - len(head) + 1 :],
        )

    def _parse_plain_numbers(self) -> list[np.ndarray]:
        """Return the result of `_parse`, with the decimal mark under which the most wanted columns are floats."""
        indices_by_mark = {
            mark: [index for index in self.wanted_indices if self._holds_plain_numbers(index, mark)]
            for mark in (".", ",", _INTEGERS_ONLY)
            if mark != self.layout.separator
        }
        decimal_mark, indices = max(indices_by_mark.items(), key=lambda entry: len(entry[1]))
        if not indices:
            raise IrregularFile("with no column of floats, nothing would stop pandas at a line of words")
        return self._parse(indices, float, decimal=decimal_mark, na_values=MISSING_SPELLINGS)

    def _holds_plain_numbers(self, index: int, decimal_mark: str) -> bool:
        """Return whether a column begins with ungrouped numbers, and even a later 1.234 would have this mark."""
        rows = self.sampled_rows.values()
        if any(index >= len(cells) for cells in rows):
            return False
        texts = [normalized(cells[index]) for cells in rows]
        plain_number = re.compile(rf"[+-]?(\d*[{decimal_mark}]?\d*(e[+-]?\d+)?|inf)", re.ASCII)
        if not all(map(plain_number.fullmatch, texts)):
            return False
        return decimal_mark == _INTEGERS_ONLY or self.decimal_mark([*texts, f"1{decimal_mark}234"]) == decimal_mark

    def _parse(self, indices: Sequence[int], dtype: type, **pandas_options: object) -> list[np.ndarray]:
        """Return an array of shape (lines,) for each field: of `dtype` for these `indices`, or else of first bytes."""
        import pandas

        fields = range(self._field_count)
        frame = pandas.read_csv(
            self._file if isinstance(self._file, str) else io.BytesIO(self._file),
            sep=r"\s+" if self.layout.separator == SPACES else self.layout.separator,
            header=None,
            names=fields,
            dtype=dict.fromkeys(fields, "S1") | dict.fromkeys(indices, dtype),
            skiprows=self._skipped_lines,
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            compression=None,
            **pandas_options,
        )
        return [column.to_numpy() for _, column in frame.items()]

    def _may_hold_comments(self, columns: list[np.ndarray], data: FileBytes, start: int) -> bool:
        """Return whether a line from byte `start` on may begin with a marker.

        In a column of floats a marker makes pandas fail. In any other leading column it shows among the first bytes.
        """
        run = self.layout.run
        empty_leading_fields = len(run.kinds) - len(run.kinds.lstrip(MISSING))
        marker_bytes = MARKER_FIRST_CHARACTERS.replace(run.label_marker[:1], "").encode()
        for column in columns[: empty_leading_fields + 1]:
            if column.dtype.kind == "f":
                continue
            first_bytes = column.astype("S1", copy=False).tobytes()
            if any(byte in first_bytes for byte in marker_bytes):
                return True
            if b"-" in first_bytes and data.find(b"-- ", start) >= 0:
                return True
        return False

    def _select_rows(self, columns: list[np.ndarray], body: np.ndarray, has_quotes: bool) -> slice | np.ndarray:
        """Return the lines that are not empty, as a mask of shape (lines,) or as a slice of all of them.

        Raise `IrregularFile` unless each of those is a whole row. `body` holds the bytes that gave `columns`.
        """
        lacks_last_cell = _is_blank(columns[-1])
        if lacks_last_cell.any():
            is_empty = np.logical_and.reduce([_is_blank(column) for column in columns])
        else:
            is_empty = lacks_last_cell

        if not all(_is_blank(column).all() for column in columns[len(self.names) :]):
            raise IrregularFile("a cell lies beyond the last name")
        if has_quotes and _count_character(body[:-1], "\n", outside_quotes=False) + 1 != len(is_empty):
            raise IrregularFile("a quoted cell spans lines")
        if self._may_have_short_rows(lacks_last_cell, is_empty, body, has_quotes):
            raise IrregularFile("a row may have been padded")
        return ~is_empty if is_empty.any() else slice(None)

    def _may_have_short_rows(
        self, lacks_last_cell: np.ndarray, is_empty: np.ndarray, body: np.ndarray, has_quotes: bool
    ) -> bool:
        """Return whether pandas may have padded a row. The two masks have shape (lines,)."""
        separator = self.layout.separator
        if separator == SPACES:  # then no cell can be empty, and in a single column an NA looks like an empty line
            return not np.array_equal(lacks_last_cell, is_empty) or (self._field_count <= 1 and bool(is_empty.any()))
        if not lacks_last_cell.any():
            return False
        # An empty last cell looks the same as one that was left out, so count the separators.
        expected_count = int(np.count_nonzero(~is_empty)) * (self._field_count - 1)
        return expected_count <= 0 or _count_character(body, separator, outside_quotes=has_quotes) != expected_count


def _pandas_input(data: FileBytes, path: str | None, ends: _Ends, start: int, stop: int) -> _PandasInput:
    """Return the file itself if pandas can read it as it is, or else a copy of the rows, ``data[start:stop]``."""
    # pandas counts the lines that it skips as we do only if they hold no quotes and end in newlines.
    can_skip_lines_above = not re.search('"|\r(?!\n)', "".join(ends.lines_above))
    if path and not ends.lines_below and can_skip_lines_above and data.find(b"#", start) < 0:
        body = np.frombuffer(data, np.uint8)[start:]
        return _PandasInput(file=path, skipped_lines=len(ends.lines_above), body=body, comment_count=0)
    copy, comment_count = _HASH_COMMENT_LINE.subn(b" ", data[start:stop])
    return _PandasInput(file=copy, skipped_lines=0, body=np.frombuffer(copy, np.uint8), comment_count=comment_count)


def _is_blank(column: np.ndarray) -> np.ndarray:
    """Return a mask of the cells that may be empty, in a column of floats or of first bytes of shape (lines,)."""
    if column.dtype.kind == "f":
        return np.isnan(column)
    return column.astype("S1", copy=False).view(np.uint8) <= ord(" ")


def _count_character(body: np.ndarray, character: str, *, outside_quotes: bool) -> int:
    """Return how often `character` occurs among the bytes of `body`. This is several times faster than bytes.count."""
    count = 0
    is_quote_open = False
    for start in range(0, len(body), _COUNTING_CHUNK_SIZE):
        chunk = body[start : start + _COUNTING_CHUNK_SIZE]
        is_match = chunk == ord(character)
        if outside_quotes:
            is_quoted = np.logical_xor.accumulate(chunk == ord('"')) ^ is_quote_open
            is_match &= ~is_quoted
            is_quote_open = bool(is_quoted[-1])
        count += int(np.count_nonzero(is_match))
    return count
