"""Named columns that are converted only when asked for, and the kind of table that is already in memory."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxgd.errors import InputError, listed, suggestion
from jaxgd.io.tables.arrays import NotANumber, is_missing, quoted, to_array, to_floats


class Table(ABC):
    """Columns by name. One that is never asked for never causes an error."""

    source: str
    names: tuple[str, ...]
    path: str | None = None  # in full, if it was read from a file
    advice = ""  # what else to try when a column is not found

    def numbers(self, name: str) -> np.ndarray:
        """The column as float64, with NaN for an empty cell."""
        return self.numbers_at(self.index(name))

    def labels(self, name: str) -> np.ndarray:
        """The column as group labels: integers if all are, else as written, with None for an empty cell."""
        return self.labels_at(self.index(name))

    def missing(self, name: str) -> InputError:
        """The error to raise for a column that is not there."""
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

    def positions(self) -> np.ndarray | None:
        """Each row's number in a file whose empty rows were skipped, counting those too."""
        return None

    def header_place(self) -> str:
        return self.source

    @abstractmethod
    def place(self, row: int) -> str:
        """Where a user finds this row, counted from 0."""

    @abstractmethod
    def numbers_at(self, index: int) -> np.ndarray: ...

    @abstractmethod
    def labels_at(self, index: int) -> np.ndarray: ...


class Unreadable(NamedTuple):
    """Stands in for a column that could not be loaded, which matters only if it is used."""

    cause: str


class Columns(Table):
    """Columns that carry their own types. Text in them is never read as a number."""

    def __init__(self, names: Iterable[object], columns: Sequence[Any], source: str | None) -> None:
        self.source = source or "the data"
        self.names = tuple([" ".join(str(name).split()) for name in names])
        self._columns = columns
        self._prefix = f"{source}, " if source else ""

    def place(self, row: int) -> str:
        return f"{self._prefix}row {row}"

    def _column(self, index: int) -> Any:
        column = self._columns[index]
        if isinstance(column, Unreadable):
            raise InputError(f'{self.source}, column "{self.names[index]}": {column.cause}')
        return column

    def numbers_at(self, index: int) -> np.ndarray:
        try:
            return to_floats(self._column(index))
        except NotANumber as error:
            raise NotANumber(f"{self.cell(error.row, index)}: {error}") from None

    def labels_at(self, index: int) -> np.ndarray:
        column = to_array(self._column(index))
        if column.ndim != 1:
            raise InputError(f'{self.source}, column "{self.names[index]}": group labels need one value per row.')
        if column.dtype.kind in "iub":
            return column
        values = list(column) if column.dtype.kind in "mM" else column.tolist()
        return label_array([None if is_missing(v) or _is_no_time(v) or v == "" else v for v in values])


def _is_no_time(value: Any) -> bool:
    return bool(value != value) if np.ndim(value) == 0 else False


def label_array(labels: list[Any]) -> np.ndarray:
    """Whole numbers become integers, since a gap in a column or a spreadsheet makes floats of them."""
    if all(v is None or type(v) is int or (type(v) is float and v.is_integer()) for v in labels):
        labels = [None if v is None else int(v) for v in labels]
        if all(v is not None and abs(v) < 2**63 for v in labels):
            return np.array(labels, dtype=np.int64)
    return np.fromiter(labels, dtype=object, count=len(labels))


def in_memory(data: Any, source: str | None = None) -> Table:
    """A mapping of columns, a structured array, or a pandas, polars or pyarrow table."""
    if type(data) is dict or isinstance(data, Mapping):
        kept = {name: column for name, column in data.items() if _is_column(column)}
        return Columns(kept, list(kept.values()), source)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return Columns(data.dtype.names, [data[name] for name in data.dtype.names], source)
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return Columns(list(data.columns), [column for _, column in data.items()], source)
    if hasattr(data, "column_names") and hasattr(data, "columns"):
        return Columns(data.column_names, data.columns, source)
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
