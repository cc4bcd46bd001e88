"""The table of a text file that is split line by line, and the base class that it shares with `LongText`.

This parser reads any file, and holds every cell as a string.
"""

import io
from collections.abc import Iterable, Iterator

from jaxgd.data.tables.body import BodyReader
from jaxgd.data.tables.grid import Grid
from jaxgd.data.tables.layout import TableLayout
from jaxgd.data.tables.options import ReadOptions
from jaxgd.data.tables.records import FileBytes, split_records
from jaxgd.data.tables.rows import Row

# A line of nothing but these characters is blank. A spreadsheet writes an empty row as its separators.
_BLANK_CHARACTERS = ' \t\r\n,;"'


class TextGrid(Grid):
    """A table in a text file."""

    missing_column_advice = " If the names look garbled, give the file's encoding, as in --encoding shift_jis."

    def records(self, lines: Iterable[str], first_line: int) -> Iterator[Row]:
        """Yield all the records on `lines`, of which the first has the number `first_line`, counted from 0."""
        return split_records(lines, self.layout.separator, first_line, self.line_prefix)

    def data_rows(self, records: Iterable[Row]) -> Iterator[Row]:
        """Yield those of `records` that are rows of the table."""
        return BodyReader(self.layout, self.line_prefix).data_rows(records)

    def has_more_than_header(self, other_lines: Iterable[str]) -> bool:
        """Return whether the lines that are not rows hold anything besides the header."""
        header_count = 1 if self.layout.header else 0
        return _count_nonblank(other_lines) > header_count


class LineByLineText(TextGrid):
    """A text file that the `csv` module splits, one record at a time."""

    def __init__(self, source: str, layout: TableLayout, options: ReadOptions, data: FileBytes) -> None:
        """`data` is the whole file in UTF-8."""
        super().__init__(source, layout, options)
        lines = io.StringIO(bytes(data).decode(), newline="").readlines()
        records = self.records(lines[layout.first_line : options.line_range.stop], layout.first_line)
        self._rows: list[tuple[str, ...]] = []
        row_lines = []
        for row in self.data_rows(records):
            self._rows.append(tuple(row.cells))
            row_lines.append(row.line)
            # Erase the row, so that only the lines that were left out remain.
            line_count = row.line_count
            lines[row.line : row.line + line_count] = [""] * line_count
        lines_among_rows = lines[row_lines[0] : row_lines[-1]] if row_lines else []
        self.set_rows(
            row_lines,
            first_rows=self._rows,
            last_rows=self._rows,
            has_other_lines=self.has_more_than_header(lines),
            comment_count=_count_nonblank(lines_among_rows),
        )

    def cells_at(self, index: int) -> list[str]:
        return [cells[index] if index < len(cells) else "" for cells in self._rows]


def _count_nonblank(lines: Iterable[str]) -> int:
    return sum(bool(line.strip(_BLANK_CHARACTERS)) for line in filter(None, lines))
