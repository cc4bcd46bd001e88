"""The lines below the header: where each record starts, and what is wrong with one that does not fit."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from jaxgd.errors import InputError, counted
from jaxgd.io.tables.header import HEAD_LINES, Layout, Row
from jaxgd.io.tables.text import Bytes, count, first_lines, split

_TAIL_BYTES = 2**16  # enough for the last few rows of a very wide table


class Records:
    """Lines and records are counted from the first line of the body, which begins at byte `offset`."""

    total: int  # how many records pandas found

    def __init__(
        self, data: Bytes, offset: int, separator: str, source: str, layout: Layout, names: Sequence[str]
    ) -> None:
        self.data, self.offset, self.separator = data, offset, separator
        self._source, self._layout, self._names = source, layout, names
        self.has_quotes = data.find(b'"', offset) >= 0
        self.first = [row for row in split(first_lines(data, offset), separator) if row.width]
        self._usual = max((widths := Counter(len(row.cells) for row in self.first)), key=widths.__getitem__, default=0)
        self._last_has_gaps = any(row.width < len(names) for row in self.first)
        self.last_lines = data[max(offset, len(data) - _TAIL_BYTES) :].splitlines()[-HEAD_LINES:]

    def place(self, line: int) -> str:
        return f"{self._source}, line {self._layout.start + line + 1}"

    def damaged(self) -> InputError:
        return InputError(f"{self._source} is damaged: its lines cannot be split into rows and columns.")

    @cached_property
    def lines(self) -> list[bytes]:
        return self.data[self.offset :].splitlines()

    @cached_property
    def starts(self) -> Sequence[int]:
        """The line on which each record starts, and the line after the last."""
        if len(self.lines) == self.total:
            return range(self.total + 1)
        rows = list(split(self.lines, self.separator))
        self.check(rows)
        if len(rows) != self.total:
            raise self.damaged()
        return [*(row.line for row in rows), len(self.lines)]

    def spans_lines(self) -> bool:
        return self.has_quotes and count(self.data, "\n", self.offset) + (self.data[-1:] != b"\n") != self.total

    def are_full(self, rows: int, width: int) -> bool:
        """Whether the separators prove that this many rows have `width` cells each, given that none has more."""
        if self.separator == " ":
            return False
        return count(self.data, self.separator, self.offset, self.has_quotes) == rows * (width - 1)

    def empty_among(self, records: list[int]) -> list[int]:
        """Check these records, and return those with nothing in them."""
        lines = [line for i in records for line in self.lines[self.starts[i] : self.starts[i + 1]]]
        empty = []
        for record, row in zip(records, split(lines, self.separator), strict=False):
            self._check_width(row, self.starts[record])
            if not row.width:
                empty.append(record)
        return empty

    def check(self, rows: Iterable[Row]) -> int:
        """Refuse the first unclosed quote or ragged line, and return the most cells that any has."""
        most = len(self._names)
        for row in rows:
            if row.end > row.line + 1 or (row.cells and row.cells[-1].endswith("\n")):
                self._check_quotes(row)
            self._check_width(row, row.line)
            most = max(most, len(row.cells))
        return most

    def _check_quotes(self, row: Row) -> None:
        """A cell may span lines. Two stray quotes look the same, but swallow lines that are shaped like rows."""
        lines = self.lines[row.line : row.end]
        is_closed = row.cells and all(again.cells for again in split(lines, self.separator, strict=True))
        alone = list(split([line.replace(b'"', b"") for line in lines], self.separator))
        alike = [line for line in alone if (len(line.cells), line.numeric) == (len(row.cells), row.numeric)]
        if not is_closed or (len(alike) > 1 and row.numeric):
            raise InputError(f'{self.place(row.line)}: unclosed quote. Close the " on this line, or remove it.')

    def _check_width(self, row: Row, line: int) -> None:
        cells, named = len(row.cells), len(self._names)
        if cells == named or not row.width:
            return
        if cells > named:
            has_room = row.width <= named or cells <= len(self._layout.names)
            # One more separator than usual is harmless, unless it has pushed a cell into a column with gaps.
            is_shifted = cells > self._usual and row.width >= named and self._last_has_gaps
            if has_room and not is_shifted:
                return
            advice = "Look for a stray separator, or put quotes around a cell that holds one."
        elif row.numeric:
            advice = f'It ends before column "{self._names[cells]}". Write NA for a missing value.'
        else:
            advice = 'If this line is a note or a footer, delete it or begin it with "# ".'
        raise InputError(
            f"{self.place(line)}: ragged row: it has {counted(cells, 'field')}, "
            f"but the table has {counted(named, 'column')}. {advice}"
        )
