"""Spreadsheets, read by calamine."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.data.tables import cells
from jaxgd.data.tables.grid import Grid, Options
from jaxgd.data.tables.layout import HEAD_LINES, Layout
from jaxgd.data.tables.rows import Row
from jaxgd.errors import InputError
from jaxgd.messages import listed
from jaxgd.names import fold, suggestion

if TYPE_CHECKING:
    from zipfile import ZipFile

MOST_CELLS = 30_000_000  # about 1 GiB in calamine, which stores the empty cells of a sheet too
_SEPARATOR = ";"  # of the separators, this one says least about the decimal mark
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
    """The sheet that was asked for, or else the visible one that has the formula's columns."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    sheets = {}
    for name in visible if options.sheet is None else [_chosen(book.sheet_names, options.sheet, source)]:
        stored = _cells(book, name)
        head = (row for at, part in options.head(stored) for row in _rows(part, at))
        if (layout := options.layout(head, _SEPARATOR)).run.rows or any(layout.names):
            sheets[name] = stored, layout
    if not sheets:
        raise InputError(f"{source} is empty." if options.sheet is None else f"{source}: that sheet is empty.")
    hints = set(map(fold, options.hints))
    merits = {n: (*s.merit[:2], len(hints.intersection(map(fold, s.names)))) for n, (_, s) in sheets.items()}
    best = [name for name, merit in merits.items() if merit == max(merits.values())]
    if len(best) > 1:
        raise InputError(f"{source} has a table on each of the sheets {_shown(best)}. Choose one with --sheet.")
    others = [name for name in book.sheet_names if name != best[0]]
    stored, layout = sheets[best[0]]
    table = Sheet(f'{source}, sheet "{best[0]}"' if others else source, layout, options, stored)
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


def _cells(book: Any, name: str) -> list[list[Any]]:
    """A merged cell covers each of its rows, as a group's label does."""
    from python_calamine import MergedCellsNotSupported

    try:
        merged = (sheet := book.get_sheet_by_name(name, load_merged_cells=True)).merged_cell_ranges
    except MergedCellsNotSupported:  # in .ods
        merged, sheet = [], book.get_sheet_by_name(name, load_merged_cells=False)
    stored = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in merged:
        for row in stored[top + 1 : bottom + 1]:
            row[left : left + 1] = stored[top][left : left + 1]
    return stored


def _rows(stored: Iterable[list[Any]], first: int) -> Iterator[Row]:
    for line, row in enumerate(stored, first):
        texts = [repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row]
        yield Row(line, texts, _SEPARATOR.join(texts).rstrip(_SEPARATOR).replace("\n", " "))


class Sheet(Grid):
    line = "row"

    def __init__(self, source: str, layout: Layout, options: Options, stored: list[list[Any]]) -> None:
        super().__init__(source, layout, options)
        rows = list(_rows(stored, 0))
        body = list(layout.body(rows[: options.span.stop], self.where))
        self._rows = [row.cells for row in body]
        self._stored = [stored[row.line] for row in body]
        # A stored number says nothing of the decimal mark in those that were typed as text.
        typed = (cell for row in self._stored[:HEAD_LINES] for cell in row if isinstance(cell, str))
        self.proven = {cells.marks(cells.plain(cell)) for cell in typed} & {".", ","}
        left_out = sum(row.width > 0 for row in rows) > len(body) + bool(self.layout.header)
        among = rows[body[0].line : body[-1].line + 1] if body else []
        comments = sum(row.width > 0 for row in among) - len(body)
        self.hold([row.line for row in body], self._rows, self._rows, left_out, comments)

    def cells(self, index: int) -> list[str]:
        return [row[index] for row in self._rows]

    def values(self, index: int) -> np.ndarray:
        column = [row[index] for row in self._stored]
        is_number = [isinstance(cell, float | int) for cell in column]
        values = self.convert(["" if isinstance(cell, float | int) else str(cell) for cell in column], index)
        values[is_number] = list(itertools.compress(column, is_number))
        return values
