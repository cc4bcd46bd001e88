"""Reading tables: one reader for `fit`, `read_table` and the command line."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.data.tables.cells import AmbiguousTime, NotANumber
from jaxgd.data.tables.column import Column
from jaxgd.data.tables.files import read_file
from jaxgd.data.tables.grid import Options, name_list
from jaxgd.data.tables.table import Table, in_memory
from jaxgd.data.tables.values import as_column_values, as_numbers, read_values, require_same_order, to_numbers
from jaxgd.errors import InputError
from jaxgd.messages import listed
from jaxgd.names import fold

if TYPE_CHECKING:
    import pandas

__all__ = [
    "Column",
    "Table",
    "as_column_values",
    "as_numbers",
    "open_table",
    "read_table",
    "read_values",
    "require_same_order",
    "to_numbers",
]


def open_table(data: Any, hints: Sequence[str] = (), **reading: Any) -> Table:
    """A file, standard input (``"-"``) or a table in memory, with the options of `read_table`.

    `hints` are the names that may be columns, the formula's target first.
    """
    if type(data) is dict and not reading:
        return in_memory(data)
    if isinstance(data, Table):
        return data
    options = Options(list(hints), **reading)
    if isinstance(data, str | os.PathLike):
        table = read_file(path := os.fsdecode(data), options)
        table.path = None if path == "-" else os.path.abspath(os.path.expanduser(path))
    elif options.lines is None:
        table = in_memory(data)
    else:
        raise InputError("A table in memory has no lines. Leave out lines, and take a slice of it.")
    table.time_style = options.time_style
    return table


def read_table(
    source: Any,
    *,
    sheet: str | int | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    names: Sequence[str] | None = None,
    separator: str | None = None,
    lines: str | tuple[int | None, int | None] | None = None,
    dates: str | None = None,
    columns: Sequence[str] | None = None,
) -> "pandas.DataFrame":
    """Read a file as `fit` would: numbers as float64, durations as seconds, dates as datetime64, the rest as text.

    If any lines were left out, ``attrs["note"]`` says which were read.

    Args:
        source: a CSV, TSV, aligned text, Excel, ``.npz`` or Parquet file, or ``"-"`` for standard input.
        sheet: a workbook's sheet, by name or by position from 1.
        decimal: ``"."`` or ``","``, for a file in which ``1,234`` could be read two ways.
        encoding: for text that is neither Unicode nor Windows-1252, such as ``"shift_jis"``.
        names: the column names, for a file with no header or in place of its own.
        separator: the character between cells, if it is not one of ``, ; |``, a tab or spaces.
        lines: the first and the last line to read, from 1: ``"12:80"``, ``"12:"`` or ``(12, 80)``.
        dates: ``"dmy"``, ``"mdy"``, ``"ymd"`` or a format such as ``"%d.%m.%Y"``, where ``01/02/2024`` is ambiguous.
            Where times step back, ``"clock"`` adds a day and ``"elapsed"`` does not. Both go as ``"dmy,clock"``.
        columns: the columns to keep. They also help to find the header, and no other column can cause an error.

    Raises:
        InputError: with the file, line, column and cause.
    """
    import pandas

    wanted = [] if columns is None else name_list(columns)
    text = {"decimal": decimal, "encoding": encoding, "separator": separator, "dates": dates}
    table = open_table(source, wanted, sheet=sheet, names=names, lines=lines, **text)
    indices = range(len(table.names)) if columns is None else [table.index(_spelling(table, name)) for name in wanted]
    arrays = [_column(table, index, bool(wanted or dates)) for index in indices]
    if any(array.shape != arrays[0].shape[:1] for array in arrays):
        shapes = listed(f'"{table.names[i]}" {array.shape}' for i, array in zip(indices, arrays, strict=True))
        raise InputError(f"{table.source} is not one table: its shapes are {shapes}. Choose some with columns=[...].")
    frame = pandas.DataFrame(dict(enumerate(arrays)), copy=False)
    frame.attrs |= {"note": table.note} if table.note else {}
    return frame.set_axis(wanted or [table.names[index] for index in indices], axis="columns")


def _spelling(table: Table, name: str) -> str:
    return name if name in table.names else next((found for found in table.names if fold(found) == fold(name)), name)


def _column(table: Table, index: int, is_wanted: bool) -> np.ndarray:
    try:
        column = table.column_at(index)
    except NotANumber as error:
        if is_wanted and isinstance(error, AmbiguousTime):
            raise
        return table.labels_at(index)
    return to_numbers(column)[0] if column.dtype.kind == "m" else column
