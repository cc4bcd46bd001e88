"""Reading tables: one reader for `fit`, `read_table` and the command line."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgd.errors import InputError, fold, listed
from jaxgd.io.tables.cells import NotANumber
from jaxgd.io.tables.files import read_file
from jaxgd.io.tables.options import Options, name_list
from jaxgd.io.tables.table import Table, in_memory
from jaxgd.io.tables.values import as_column_values, as_numbers, require_same_order, to_numbers

if TYPE_CHECKING:
    import pandas

__all__ = ["Table", "as_column_values", "as_numbers", "open_table", "read_table", "require_same_order", "to_numbers"]


def open_table(
    data: Any,
    hints: Sequence[str] = (),
    *,
    sheet: str | int | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    names: Sequence[str] | None = None,
    separator: str | None = None,
) -> Table:
    """A file, standard input (``"-"``) or a table in memory. `hints` are the formula's names, its target first."""
    if type(data) is dict:
        return in_memory(data)
    if isinstance(data, str | os.PathLike):
        table = read_file(path := os.fsdecode(data), Options(list(hints), sheet, decimal, encoding, names, separator))
        table.path = None if path == "-" else os.path.abspath(os.path.expanduser(path))
        return table
    return data if isinstance(data, Table) else in_memory(data)


def read_table(
    source: Any,
    *,
    sheet: str | int | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    names: Sequence[str] | None = None,
    separator: str | None = None,
    columns: Sequence[str] | None = None,
) -> "pandas.DataFrame":
    """Read a file as `fit` would: columns of numbers as float64, and any other as text.

    Args:
        source: a CSV, TSV, aligned text, Excel, ``.npz`` or Parquet file, or ``"-"`` for standard input.
        sheet: a workbook's sheet, by name or by position from 1.
        decimal: ``"."`` or ``","``, for a file in which ``1,234`` could be read two ways.
        encoding: for text that is neither Unicode nor Windows-1252, such as ``"shift_jis"``.
        names: the column names, for a file with no header or in place of its own.
        separator: the character between cells, if it is not one of ``, ; |``, a tab or spaces.
        columns: the columns to keep. They also help to find the header, and no other column can cause an error.

    Raises:
        InputError: with the file, line, column and cause.
    """
    import pandas

    wanted = [] if columns is None else name_list(columns)
    table = open_table(
        source, wanted, sheet=sheet, decimal=decimal, encoding=encoding, names=names, separator=separator
    )
    indices = range(len(table.names)) if columns is None else [table.index(_spelling(table, name)) for name in wanted]
    arrays = [_column(table, index) for index in indices]
    if any(array.shape != arrays[0].shape[:1] for array in arrays):
        shapes = listed(f'"{table.names[i]}" {array.shape}' for i, array in zip(indices, arrays, strict=True))
        raise InputError(f"{table.source} is not one table: its shapes are {shapes}. Choose some with columns=[...].")
    frame = pandas.DataFrame(dict(enumerate(arrays)), copy=False)
    return frame.set_axis(wanted or [table.names[index] for index in indices], axis="columns")


def _spelling(table: Table, name: str) -> str:
    return name if name in table.names else next((found for found in table.names if fold(found) == fold(name)), name)


def _column(table: Table, index: int) -> np.ndarray:
    try:
        column = table.column_at(index)
        return column if column.dtype.kind == "M" else to_numbers(column)[0]
    except NotANumber:
        return table.labels_at(index)
