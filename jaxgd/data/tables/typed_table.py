"""Tables whose columns carry their own types: dicts, structured arrays, data frames, ``.npz`` and Parquet files.

The classes of pandas, polars and pyarrow are recognised by their attributes, so none of those libraries is imported.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxgd.data.tables.column import Column
from jaxgd.data.tables.index_order import require_same_order
from jaxgd.data.tables.table import Table
from jaxgd.data.tables.values import to_column, to_labels
from jaxgd.errors import InputError


class TypedTable(Table):
    """Columns that are held as the arrays, lists or series that they came as."""

    def __init__(
        self, names: Iterable[object], columns: Sequence[object], source: str | None, index_names: Iterable[object] = ()
    ) -> None:
        """`source` is None for the user's own object. An `InputError` stands in for a column that failed to load."""
        self.source = source or "the data"
        self.names = tuple([" ".join(str(name).split()) for name in names])
        self.index_names = tuple([str(name) for name in index_names if name is not None])
        self._columns = columns
        self._place_prefix = f"{source}, " if source else ""

    def place(self, row: int) -> str:
        return f"{self._place_prefix}row {row}"

    def read_at(self, index: int) -> Column:
        return self.converted(index, to_column, self._stored_column(index), self.time_style)

    def labels_at(self, index: int) -> np.ndarray:
        return self.converted(index, to_labels, self._stored_column(index))

    def _stored_column(self, index: int) -> object:
        column = self._columns[index]
        if isinstance(column, InputError):
            raise column
        return column


def as_table(data: Any, source: str | None = None) -> Table:
    """Return a mapping of columns, a structured array, or a pandas, polars or pyarrow table as a `Table`."""
    if type(data) is dict or isinstance(data, Mapping):  # the first test is the quicker
        columns = {name: value for name, value in data.items() if _is_column(value)}
        if series := {name: column for name, column in columns.items() if hasattr(column, "iloc")}:
            require_same_order(data=series)
        return TypedTable(columns, list(columns.values()), source)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return TypedTable(data.dtype.names, [data[name] for name in data.dtype.names], source)
    if hasattr(data, "iloc") and hasattr(data, "columns"):  # pandas
        return TypedTable(list(data.columns), [column for _, column in data.items()], source, data.index.names)
    if hasattr(data, "column_names") and hasattr(data, "columns"):  # pyarrow
        index_levels = (data.schema.pandas_metadata or {}).get("index_columns", ())
        index_names = [level["name"] if isinstance(level, dict) else level for level in index_levels]
        return TypedTable(data.column_names, data.columns, source, index_names)
    if hasattr(data, "get_columns"):  # polars
        return TypedTable(data.columns, data.get_columns(), source)
    raise InputError(
        "The data is a {type_name}, which has no named columns. "
        "Give a file name, a DataFrame or a dict of columns, or pass x and y as two arrays.",
        code="not_a_table",
        type_name=type(data).__name__,
    )


def _is_column(value: object) -> bool:
    """Return whether an entry of a mapping is a sequence of values, and not a scalar or a string."""
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return hasattr(value, "__len__") and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0
