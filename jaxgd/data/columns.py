"""`ColumnReader`: columns by name as float64, with a record of how dates and durations were converted.

Durations become seconds, and dates become days since an origin. All the columns of one fit share that origin, so that
they can be compared and subtracted. It is the earliest date in the first column of dates that is read.
"""

from collections.abc import Mapping

import numpy as np

from jaxgd.data.clocks import clock_of
from jaxgd.data.description import Description
from jaxgd.data.tables import Column, Table, to_numbers
from jaxgd.data.time_units import SECONDS_PER_DAY, in_common_units
from jaxgd.errors import InputError
from jaxgd.model.formula import Formula


class ColumnReader:
    """Reads the columns of one fit from a `table`, or from named `arrays` if there is no table."""

    def __init__(self, table: Table | None, arrays: Mapping[str, np.ndarray | Column]) -> None:
        self.table = table
        self.names = tuple(arrays) if table is None else table.names
        self._arrays = arrays
        self._notes: list[str] = [table.note] if table is not None and table.note else []
        self._origins: dict[str, str] = {}  # by the name of each column of dates
        self._time_columns: dict[str, Column] = {}  # the columns of dates and durations that have been converted

    def column(self, name: str) -> Column:
        """Return a column in its own type, with dates and durations not yet converted."""
        if name in self._time_columns:
            return self._time_columns[name]
        column = self._arrays[name] if self.table is None else self.table.read(name)
        return column if isinstance(column, Column) else Column(column)

    def numbers(self, name: str) -> np.ndarray:
        """Return a column as float64, with dates in days since the origin and durations in seconds."""
        column = self.column(name)
        kind = column.values.dtype.kind
        if kind == "f":
            return column.values
        if kind == "c":
            raise InputError(
                "{name} is complex, and formulas are real. Use a function.", code="complex_column", name=name
            )
        self._time_columns[name] = column
        earlier_origin = next(iter(self._origins.values()), None)
        numbers, origin = to_numbers(column.values, earlier_origin)
        if kind == "M" and origin:
            self._origins[name] = origin
            unit = f"days since {origin}{' UTC' if column.has_zone else ''}"
        else:
            unit = "seconds, and runs on past midnight" if column.passes_midnight else "seconds"
        self.add_note(f"{name} is in {unit}.")
        return numbers

    def add_note(self, note: str) -> None:
        """Add a sentence for the fit's report, unless it is there already."""
        if note not in self._notes:
            self._notes.append(note)

    def time_columns(self, columns: Mapping[str, str]) -> dict[str, Column]:
        """Return the dates and durations that one expression uses, by the expression's names for them.

        `columns` maps those names to columns that have been read. Times of day that pass midnight cannot be used with
        dates, since both would then count the change of day.
        """
        times = {name: self._time_columns[column] for name, column in columns.items() if column in self._time_columns}
        dates = [name for name, column in times.items() if column.values.dtype.kind == "M"]
        past_midnight = [name for name, column in times.items() if column.passes_midnight]
        if dates and past_midnight:
            raise InputError(
                "{times} passes midnight, and {dates} may count the same days again. Give --dates elapsed to take the "
                "times as they are written, or --dates clock to add the days (in Python, read_table(..., "
                'dates="elapsed")).',
                code="days_counted_twice",
                times=past_midnight[0],
                dates=dates[0],
            )
        return times

    def require_common_units(self, formula: Formula, columns: Mapping[str, str]) -> None:
        """Raise `InputError` if a formula adds seconds to days. `columns` maps its names to columns that were read."""
        if len(self._time_columns) < 2:
            return
        times = self.time_columns(columns)
        for side in formula.target, formula.body:
            _, clashes = in_common_units(side, times)
            if clashes:
                raise InputError(
                    "The formula mixes {date}, which is in days, with {duration}, which is in seconds. "
                    "Write {duration}/{seconds_per_day} to have it in days.",
                    code="mixed_time_units",
                    date=clashes[0].date,
                    duration=clashes[0].duration,
                    seconds_per_day=SECONDS_PER_DAY,
                )

    def annotate(self, description: Description) -> Description:
        """Return the `description` with the notes, origins and clocks of all that has been read."""
        if not self._notes:
            return description
        clocks = tuple((name, clock) for name, column in self._time_columns.items() if (clock := clock_of(column)))
        return description._replace(origins=tuple(self._origins.items()), notes=tuple(self._notes), clocks=clocks)
