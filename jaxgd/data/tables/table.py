"""Named columns that are converted only when asked for, and the kind of table that is already in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from jaxgd.data.tables.cells import NotANumber, quoted
from jaxgd.data.tables.column import Column
from jaxgd.data.tables.times import UNSTATED, TimeStyle
from jaxgd.data.tables.values import complaint, require_same_order, to_column, to_labels, to_numbers
from jaxgd.errors import InputError
from jaxgd.messages import listed
from jaxgd.names import fold, suggestion

Converted = TypeVar("Converted")


class Table(ABC):
    """Columns by name. One that is never asked for never causes an error."""

    source: str
    names: tuple[str, ...]
    index_names: tuple[str, ...] = ()  # of a pandas index
    path: str | None = None  # in full, if it was read from a file
    note = ""  # which lines were read, if any were left out
    advice = ""  # what else to try when a column is not found
    time_style: TimeStyle = UNSTATED  # how to read dates and times that are written as text

    def column(self, name: str) -> np.ndarray:
        """The column as float64, complex128, datetime64 or timedelta64, with NaN or NaT for an empty cell."""
        return self.read(name).values

    def column_at(self, index: int) -> np.ndarray:
        return self.read_at(index).values

    def read(self, name: str) -> Column:
        """As `column`, with the zone of its dates and whether its times pass midnight."""
        return self.read_at(self.index(name))

    def numbers(self, name: str) -> np.ndarray:
        """The column as float64, with NaN for an empty cell. Durations are in seconds."""
        column = self.column_at(index := self.index(name))
        if column.dtype.kind in "Mc" and column.size:
            row = int((column == column).argmax())
            raise NotANumber(f"{self.cell(row, index)}: {complaint(column.flat[row])}")
        return to_numbers(column)[0]

    def labels(self, name: str) -> np.ndarray:
        """The column as group labels: integers if all are, else as written, with None for an empty cell."""
        return self.labels_at(self.index(name))

    def missing(self, name: str) -> InputError:
        """The error to raise for a column that is not there."""
        if fold(name) in map(fold, self.index_names):
            return InputError(f'{self.source} has "{name}" as its index, not as a column. Use .reset_index() first.')
        names = [name for name in self.names if name]
        found = f"Its columns are {listed(map(quoted, names))}." if names else "It has no named columns."
        return InputError(f'{self.source} has no column "{name}". {found}{suggestion(name, names)}{self.advice}')

    def index(self, name: str) -> int:
        count = self.names.count(name)
        if count == 0:
            raise self.missing(name)
        if count > 1:
            positions = listed(i + 1 for i, other in enumerate(self.names) if other == name)
            raise InputError(
                f'{self.header_place()}: duplicate column "{name}": columns {positions} have that name. '
                "Rename all but one."
            )
        return self.names.index(name)

    def cell(self, row: int, index: int) -> str:
        return f'{self.place(row)}, column "{self.names[index]}"'

    def converted(self, index: int, convert: Callable[..., Converted], *arguments: Any) -> Converted:
        """A conversion of one column, whose error gets the cell's place."""
        try:
            return convert(*arguments)
        except NotANumber as error:
            raise type(error)(f"{self.cell(error.row, index)}: {error}") from None

    def positions(self) -> np.ndarray | None:
        """Each row's number in a file whose empty rows were skipped, counting those too."""
        return None

    def header_place(self) -> str:
        return self.source

    @abstractmethod
    def place(self, row: int) -> str:
        """Where a user finds this row, counted from 0."""

    @abstractmethod
    def read_at(self, index: int) -> Column: ...

    @abstractmethod
    def labels_at(self, index: int) -> np.ndarray: ...


class Columns(Table):
    """Columns that carry their own types. An error stands in for one that could not be loaded."""

    def __init__(
        self, names: Iterable[object], columns: Sequence[Any], source: str | None, index: Iterable[object] = ()
    ) -> None:
        self.source = source or "the data"
        self.names = tuple([" ".join(str(name).split()) for name in names])
        self.index_names = tuple([str(name) for name in index if name is not None])
        self._columns = columns
        self._prefix = f"{source}, " if source else ""

    def place(self, row: int) -> str:
        return f"{self._prefix}row {row}"

    def _stored(self, index: int) -> Any:
        if isinstance(column := self._columns[index], InputError):
            raise column
        return column

    def read_at(self, index: int) -> Column:
        return self.converted(index, to_column, self._stored(index), self.time_style)

    def labels_at(self, index: int) -> np.ndarray:
        return self.converted(index, to_labels, self._stored(index))


def in_memory(data: Any, source: str | None = None) -> Table:
    """A mapping of columns, a structured array, or a pandas, polars or pyarrow table."""
    if type(data) is dict or isinstance(data, Mapping):
        kept = {name: column for name, column in data.items() if _is_column(column)}
        if series := {name: column for name, column in kept.items() if hasattr(column, "iloc")}:
            require_same_order(data=series)
        return Columns(kept, list(kept.values()), source)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return Columns(data.dtype.names, [data[name] for name in data.dtype.names], source)
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return Columns(list(data.columns), [column for _, column in data.items()], source, data.index.names)
    if hasattr(data, "column_names") and hasattr(data, "columns"):
        stored = (data.schema.pandas_metadata or {}).get("index_columns", ())
        index = [level["name"] if isinstance(level, dict) else level for level in stored]
        return Columns(data.column_names, data.columns, source, index)
    if hasattr(data, "get_columns"):
        return Columns(data.columns, data.get_columns(), source)
    raise InputError(
        f"The data is a {type(data).__name__}, which has no named columns. "
        "Give a file name, a DataFrame or a dict of columns, or pass x and y as two arrays."
    )


def _is_column(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return hasattr(value, "__len__") and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0
