"""The interface that every table has, whether it came from a file or was already in memory.

A table knows its column names at once, and converts a column only when it is asked for. So a column that a fit does not
use can hold anything. A *row* and an *index* number the rows and the columns from 0. A *place* is the text by which a
message points the user to a row, such as "data.csv, line 7".
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from jaxgd.data.tables.column import Column
from jaxgd.data.tables.errors import NotANumber, located, quoted
from jaxgd.data.tables.times import DEFAULT_TIME_STYLE, TimeStyle
from jaxgd.data.tables.values import to_numbers, why_value_is_not_a_number
from jaxgd.errors import InputError
from jaxgd.messages import listed
from jaxgd.names import fold, suggestion

Converted = TypeVar("Converted")


class Table(ABC):
    """Named columns that are converted on demand. A column has shape (rows,), unless it is a stored N-d array.

    Attributes:
        source: what messages call the table, such as its file name.
        names: the name of each column, or "" for one that has none.
        index_names: the names of the levels of a pandas index, which are not columns.
        path: the absolute path, if the table was read from a file.
        note: sentences for the fit's report on what was left out or assumed, or "".
        missing_column_advice: a sentence to append when a column is not found, with a leading space, or "".
        time_style: how to read dates and times that are written as text.
    """

    source: str
    names: tuple[str, ...]
    index_names: tuple[str, ...] = ()
    path: str | None = None
    note: str = ""
    missing_column_advice: str = ""
    time_style: TimeStyle = DEFAULT_TIME_STYLE

    def read(self, name: str) -> Column:
        """Return the column's values, with the zone of its dates and whether its times pass midnight."""
        return self.read_at(self.index(name))

    def column(self, name: str) -> np.ndarray:
        """Return the column as float64, complex128, datetime64 or timedelta64, with NaN or NaT for a missing value."""
        return self.read(name).values

    def numbers(self, name: str) -> np.ndarray:
        """Return the column as float64, with durations in seconds. Dates and complex numbers are refused."""
        index = self.index(name)
        values = self.read_at(index).values
        if values.dtype.kind in "Mc" and values.size:
            first_present = int((~np.isnan(values)).argmax())
            cause = why_value_is_not_a_number(values.flat[first_present])
            raise NotANumber(located(self.cell_place(first_present, index), cause))
        numbers, _ = to_numbers(values)
        return numbers

    def labels(self, name: str) -> np.ndarray:
        """Return the column as group labels: integers if all are, or else as written, with None for a missing one."""
        return self.labels_at(self.index(name))

    def index(self, name: str) -> int:
        """Return the index of the column with exactly this name. Raise `InputError` unless there is just one."""
        count = self.names.count(name)
        if count == 0:
            raise self.missing(name)
        if count > 1:
            raise InputError(
                '{location}: duplicate column "{name}": columns {positions:list} have that name. Rename all but one.',
                code="duplicate_column",
                location=self.header_place(),
                name=name,
                positions=[position for position, other in enumerate(self.names, 1) if other == name],
            )
        return self.names.index(name)

    def missing(self, name: str) -> InputError:
        """Return the error to raise for a column that the table does not have."""
        if fold(name) in map(fold, self.index_names):
            return InputError(
                '{source} has "{name}" as its index, not as a column. Use .reset_index() first.',
                code="column_is_index",
                source=self.source,
                name=name,
            )
        names = [other for other in self.names if other]
        return InputError(
            '{source} has no column "{name}". {columns}{suggestion}{advice}',
            code="missing_column",
            source=self.source,
            name=name,
            columns=f"Its columns are {listed(map(quoted, names))}." if names else "It has no named columns.",
            suggestion=suggestion(name, names),
            advice=self.missing_column_advice,
        )

    def converted(self, index: int, convert: Callable[..., Converted], *arguments: object) -> Converted:
        """Return ``convert(*arguments)``. If that cannot convert a row of column `index`, say where the cell is."""
        try:
            return convert(*arguments)
        except NotANumber as error:
            raise type(error)(located(self.cell_place(error.row, index), error.message)) from None

    def positions(self) -> np.ndarray | None:
        """Return each row's number, of shape (rows,), counting a file's empty lines too. None for typed columns."""
        return None

    def header_place(self) -> str:
        """Return where the user finds the names of the columns."""
        return self.source

    def cell_place(self, row: int, index: int) -> str:
        """Return where the user finds one cell."""
        return f'{self.place(row)}, column "{self.names[index]}"'

    @abstractmethod
    def place(self, row: int) -> str:
        """Return where the user finds this row."""

    @abstractmethod
    def read_at(self, index: int) -> Column:
        """Return what `read` does, for a column given by its index."""

    @abstractmethod
    def labels_at(self, index: int) -> np.ndarray:
        """Return what `labels` does, for a column given by its index."""
