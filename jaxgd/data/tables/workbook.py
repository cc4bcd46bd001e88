"""Read a spreadsheet with the calamine library.

The cells of each sheet are written out as text, so that the table is found by the same rules as in a text file. A cell
that the workbook stores as a number keeps its stored value, and is never parsed back from that text.
"""

import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxgd.data.tables.body import BodyReader
from jaxgd.data.tables.decimal_mark import proven_decimal_marks
from jaxgd.data.tables.grid import Grid
from jaxgd.data.tables.layout import HintMatch, TableLayout
from jaxgd.data.tables.options import ReadOptions
from jaxgd.data.tables.rows import Row
from jaxgd.data.tables.tolerances import HEAD_LINES, MAX_SHEET_CELLS
from jaxgd.errors import InputError
from jaxgd.messages import listed
from jaxgd.names import fold, suggestion

if TYPE_CHECKING:
    from zipfile import ZipFile

    from python_calamine import CalamineWorkbook

# The cells of a sheet as calamine gives them, row by row: numbers, strings, dates and times.
StoredCells = Sequence[Sequence[object]]

# The separator that a sheet is taken to have. With this one, an ambiguous number such as 1.234 is never guessed.
_SEPARATOR = ";"
# The file of one sheet in an .xlsx archive.
_SHEET_FILENAME = re.compile(r"xl/worksheets/[^/]*\.xml")
# The opening tag of a cell that is not empty. The groups are its column's letters and its row's number.
_FILLED_CELL_TAG = re.compile(rb'c r="([A-Z]{1,3})(\d{1,9})"[^>/]*>')
_LETTERS_IN_ALPHABET = 26


class _CandidateSheet(NamedTuple):
    """A sheet that holds a table."""

    name: str
    stored: StoredCells
    layout: TableLayout


def read_workbook(data: bytes, source: str, options: ReadOptions) -> Grid:
    """Return the table on the sheet that was asked for, or else on the visible sheet that best matches the hints."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    if options.sheet is None:
        sheet_names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    else:
        sheet_names = [_requested_sheet_name(book.sheet_names, options.sheet, source)]

    candidates = []
    for name in dict.fromkeys(sheet_names):
        stored = _stored_cells(book, name)
        head = (row for first_line, rows in options.head_sections(stored) for row in _as_text_rows(rows, first_line))
        layout = options.find_layout(head, _SEPARATOR)
        if not layout.is_empty:
            candidates.append(_CandidateSheet(name=name, stored=stored, layout=layout))
    if not candidates and options.sheet is None:
        raise InputError("{source} is empty.", code="empty_file", source=source)
    if not candidates:
        raise InputError("{source}: that sheet is empty.", code="empty_sheet", source=source)

    best = _best_sheet(candidates, options.hints, source)
    other_names = [name for name in book.sheet_names if name != best.name]
    if not other_names:
        return Sheet(source, best.layout, options, best.stored)
    table = Sheet(f'{source}, sheet "{best.name}"', best.layout, options, best.stored)
    table.missing_column_advice = f" Choose another sheet with --sheet: {_quoted_list(other_names)}."
    return table


def _best_sheet(candidates: list[_CandidateSheet], hints: Sequence[str], source: str) -> _CandidateSheet:
    """Return the sheet whose names best match `hints`. A tie is an error, and is never settled by size."""
    folded_hints = set(map(fold, hints))

    def rank(candidate: _CandidateSheet) -> tuple[bool, HintMatch, int]:
        merit = candidate.layout.merit
        return merit.is_aligned, merit.hint_match, len(folded_hints.intersection(map(fold, candidate.layout.names)))

    best_rank = max(map(rank, candidates))
    best = [candidate for candidate in candidates if rank(candidate) == best_rank]
    if len(best) > 1:
        raise InputError(
            "{source} has a table on each of the sheets {sheets}. Choose one with --sheet.",
            code="ambiguous_sheet",
            source=source,
            sheets=_quoted_list(candidate.name for candidate in best),
        )
    return best[0]


def _requested_sheet_name(names: list[str], sheet: str | int, source: str) -> str:
    """Return the one of `names` that `sheet` gives by name, in any letter case, or by its position from 1."""
    name_by_key = {str(position): name for position, name in enumerate(names, 1)}
    if isinstance(sheet, str):
        name_by_key |= {fold(name): name for name in names}
    key = fold(str(sheet))
    if key not in name_by_key:
        raise InputError(
            '{source} has no sheet "{sheet}". Its sheets are {sheets}.{advice}',
            code="no_such_sheet",
            source=source,
            sheet=sheet,
            sheets=_quoted_list(names),
            advice=suggestion(sheet, names) if isinstance(sheet, str) else " Positions count from 1.",
        )
    return name_by_key[key]


def _quoted_list(names: Iterable[str]) -> str:
    return listed(f'"{name}"' for name in names)


def _stored_cells(book: "CalamineWorkbook", name: str) -> StoredCells:
    """Return the cells of a sheet from A1 on. A merged cell is repeated in each of its rows, as for a group's label."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged_ranges = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # in an .ods file
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        merged_ranges = []
    stored = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in merged_ranges:
        for row in stored[top + 1 : bottom + 1]:
            row[left : left + 1] = stored[top][left : left + 1]  # slices, since the range may lie outside the cells
    return stored


def _as_text_rows(stored: StoredCells, first_line: int) -> Iterator[Row]:
    """Yield each row of stored cells as the record that a text file would have, numbered from `first_line`."""
    for line, stored_row in enumerate(stored, first_line):
        cells = [repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in stored_row]
        raw = _SEPARATOR.join(cells).rstrip(_SEPARATOR).replace("\n", " ")
        yield Row(line, cells, raw)


class Sheet(Grid):
    """The table on one sheet of a workbook."""

    line_word = "row"

    def __init__(self, source: str, layout: TableLayout, options: ReadOptions, stored: StoredCells) -> None:
        super().__init__(source, layout, options)
        all_rows = list(_as_text_rows(stored, 0))
        data_rows = list(BodyReader(layout, self.line_prefix).data_rows(all_rows[: options.line_range.stop]))
        self._text_rows = [row.cells for row in data_rows]
        self._stored_rows = [stored[row.line] for row in data_rows]
        # A stored number says nothing about the decimal mark of the numbers that were typed as text.
        self.proven_marks = proven_decimal_marks(
            cell for row in self._stored_rows[:HEAD_LINES] for cell in row if isinstance(cell, str)
        )
        header_count = 1 if layout.header else 0
        table_span = all_rows[data_rows[0].line : data_rows[-1].line + 1] if data_rows else []
        self.set_rows(
            [row.line for row in data_rows],
            first_rows=self._text_rows,
            last_rows=self._text_rows,
            has_other_lines=_count_nonempty(all_rows) > len(data_rows) + header_count,
            comment_count=_count_nonempty(table_span) - len(data_rows),
        )

    def cells_at(self, index: int) -> list[str]:
        return [cells[index] for cells in self._text_rows]

    def floats_at(self, index: int) -> np.ndarray:
        column = [row[index] for row in self._stored_rows]
        is_stored_number = [isinstance(cell, float | int) for cell in column]
        values = self.parse_numbers(["" if isinstance(cell, float | int) else str(cell) for cell in column], index)
        values[is_stored_number] = list(itertools.compress(column, is_stored_number))
        return values


def _count_nonempty(rows: Iterable[Row]) -> int:
    return sum(row.width > 0 for row in rows)


def refuse_huge_sheets(archive: "ZipFile", source: str) -> None:
    """Raise `InputError` if the filled cells of a sheet in an .xlsx archive span too large a rectangle.

    Calamine allocates the whole rectangle. One stray cell in a far corner would exhaust memory and end the process.
    """
    for filename in filter(_SHEET_FILENAME.fullmatch, archive.namelist()):
        column_names = {b"A"}
        last_row = 0
        for tag in _FILLED_CELL_TAG.finditer(archive.read(filename)):
            column_names.add(tag[1])
            last_row = max(last_row, int(tag[2]))
        last_column = max(column_names, key=_column_number)
        if last_row * _column_number(last_column) > MAX_SHEET_CELLS:
            raise InputError(
                "{source} has a sheet that reaches column {last_column} and row {last_row}, which is over the size "
                "limit of {limit:,} cells. Delete any stray cells, or save the table as CSV.",
                code="sheet_too_large",
                source=source,
                last_column=last_column.decode(),
                last_row=last_row,
                limit=MAX_SHEET_CELLS,
            )


def _column_number(letters: bytes) -> int:
    """Return 1 for column A, 26 for Z, and 27 for AA."""
    number = 0
    for letter in letters:
        number = number * _LETTERS_IN_ALPHABET + letter - ord("A") + 1
    return number
