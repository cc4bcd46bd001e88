"""Reading tables: one reader for `fit`, `read_table` and the command line."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jaxgd.edges.tables.arrays import NotANumber, as_numbers
from jaxgd.edges.tables.files import read_file
from jaxgd.edges.tables.grid import Options
from jaxgd.edges.tables.table import Table, in_memory

if TYPE_CHECKING:
    import pandas

__all__ = ["Table", "as_numbers", "open_table"]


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
        return read_file(os.fsdecode(data), Options(list(hints), sheet, decimal, encoding, names, separator))
    return data if isinstance(data, Table) else in_memory(data)
