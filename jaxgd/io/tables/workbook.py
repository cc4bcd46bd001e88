"""Spreadsheets, read by calamine."""

import io
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.errors import InputError, fold, listed, suggestion
from jaxgd.io.tables.grid import TAIL_ROWS, Grid
from jaxgd.io.tables.header import HEAD_LINES, Layout, Row, find_layout
from jaxgd.io.tables.options import Options

if TYPE_CHECKING:
    from zipfile import ZipFile

MOST_CELLS = 30_000_000  # about 1 GiB in calamine, which stores the empty cells of a sheet too
_FILLED_CELL = re.compile(rb'c r="([A-Z]{1,3})(\d{1,9})"[^>/]*>')


def refuse_vast_sheets(archive: "ZipFile", source: str) -> None:
    """One stray cell in a far corner would make calamine run out of memory, which ends the process."""
    for name in filter(re.compile(r"xl/worksheets/[^/]*\.xml").fullmatch, archive.namelist()):
        letters, rows = {b"A"}, 0
        for cell in _FILLED_CELL.finditer(archive.read(name)):
            letters.add(cell[1])
            rows = max(rows, int(cell[2]))
        last = max(letters, key=lambda column: (len(column), column))
        if rows * sum((code - ord("@")) * 26**i for i, code in enumerate(reversed(last))) > MOST_CELLS:
            raise InputError(
                f"{source} has a sheet that reaches column {last.decode()} and row {rows}, which is over the size "
                f"limit of {MOST_CELLS:,} cells. Delete any stray cells, or save the table as CSV."
            )


def read_workbook(data: bytes, source: str, options: Options) -> Grid:
    """The sheet that was asked for, or else the one that has the formula's columns."""
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    sheets = {}
    for name in book.sheet_names if options.sheet is None else [_chosen(book.sheet_names, options.sheet, source)]:
        rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
        head = [Row(i, i + 1, list(map(_text, row))) for i, row in enumerate(rows[:HEAD_LINES])]
        layout = find_layout(head, options.hints, options.names is not None)
        if layout.names:
            sheets[name] = rows, layout
    if not sheets:
        raise InputError(f"{source} is empty." if options.sheet is None else f"{source}: that sheet is empty.")
    hints = set(map(fold, options.hints))
    merits = {n: (*s.merit[:4], len(hints.intersection(map(fold, s.names)))) for n, (_, s) in sheets.items()}
    best = [name for name, merit in merits.items() if merit == max(merits.values())]
    if len(best) > 1:
        raise InputError(f"{source} has a table on each of the sheets {_shown(best)}. Choose one with --sheet.")
    others = [name for name in book.sheet_names if name != best[0]]
    table = Sheet(f'{source}, sheet "{best[0]}"' if others else source, *sheets[best[0]], options)
    table.advice = f" Choose another sheet with --sheet: {_shown(others)}." if others else ""
    return table


def _chosen(names: list[str], sheet: str | int, source: str) -> str:
    """A sheet by its name, or by its position from 1."""
    known = {str(i): name for i, name in enumerate(names, 1)}
    if isinstance(sheet, str):
        known |= {fold(name): name for name in names}
    if fold(str(sheet)) not in known:
        advice = suggestion(sheet, names) if isinstance(sheet, str) else " Positions count from 1."
        raise InputError(f'{source} has no sheet "{sheet}". Its sheets are {_shown(names)}.{advice}')
    return known[fold(str(sheet))]


def _shown(names: list[str]) -> str:
    return listed(f'"{name}"' for name in names)


def _is_stored_number(cell: Any) -> bool:
    return isinstance(cell, float | int)


def _text(cell: Any) -> str:
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


class Sheet(Grid):
    line = "row"

    def __init__(self, source: str, rows: list[list[Any]], layout: Layout, options: Options) -> None:
        super().__init__(source, layout, options)
        self._lines = [i for i in range(layout.start, len(rows)) if any(str(cell).strip() for cell in rows[i])]
        self._rows = [rows[i] for i in self._lines]
        self.length = len(self._rows)
        if not self.length:
            raise self.no_rows()
        # A stored number says nothing of the decimal mark in those that were typed as text.
        self.sample = [[cell for cell in row if isinstance(cell, str)] for row in self._rows[:HEAD_LINES]]
        self.tail = [list(map(_text, row)) for row in self._rows[-TAIL_ROWS:]]

    def positions(self) -> np.ndarray:
        return np.array(self._lines) - self.layout.start

    def place(self, row: int) -> str:
        return f"{self.source}, row {self._lines[row] + 1}"

    def cells(self, index: int) -> list[str]:
        return [_text(row[index]) for row in self._rows]

    def values(self, index: int) -> np.ndarray:
        column = [row[index] for row in self._rows]
        stored = [_is_stored_number(cell) for cell in column]
        values = self.convert(["" if _is_stored_number(cell) else str(cell) for cell in column], index)
        values[stored] = list(filter(_is_stored_number, column))
        return values
