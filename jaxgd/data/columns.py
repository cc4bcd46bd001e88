"""Columns by name as numbers, and the rows that `where` chooses."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxgd.data.clocks import clock_of
from jaxgd.data.description import Description
from jaxgd.data.tables import Column, Table, read_values, to_numbers
from jaxgd.data.time_units import SECONDS_PER_DAY, in_common_units
from jaxgd.errors import InputError
from jaxgd.messages import counted, listed
from jaxgd.model.formula import (
    COMPARISONS,
    CONSTANTS,
    Formula,
    Instruction,
    MissingColumn,
    evaluate,
    match_column,
    names_in,
    parse,
    variable,
)
from jaxgd.model.parameters import Shape
from jaxgd.names import suggestion


class Reader:
    """Reads from a table or from arrays, and notes how dates and durations were taken.

    All dates count from one origin, the earliest date in the first column of dates that is read, so that they can be
    compared and subtracted.
    """

    def __init__(self, table: Table | None, arrays: Mapping[str, np.ndarray | Column]) -> None:
        self.table, self.arrays = table, arrays
        self.names = tuple(arrays) if table is None else table.names
        self.notes = dict.fromkeys([table.note]) if table and table.note else {}
        self.origins: dict[str, str] = {}  # by the name of each column of dates
        self.times: dict[str, Column] = {}  # the columns of dates and of durations that have become numbers

    def _column(self, name: str) -> Column:
        if name in self.times:
            return self.times[name]
        column = self.arrays[name] if self.table is None else self.table.read(name)
        return column if isinstance(column, Column) else Column(column)

    def __call__(self, name: str) -> np.ndarray:
        """The column as numbers: dates in days, and durations in seconds."""
        column = self._column(name)
        kind = column.values.dtype.kind
        if kind == "f":
            return column.values
        if kind == "c":
            raise InputError(f"{name} is complex, and formulas are real. Use a function.")
        self.times[name] = column
        numbers, origin = to_numbers(column.values, next(iter(self.origins.values()), None))
        if kind == "M" and origin:
            self.origins[name] = origin
            unit = f"days since {origin}{' UTC' if column.has_zone else ''}"
        else:
            unit = "seconds, and runs on past midnight" if column.passes_midnight else "seconds"
        self.notes[f"{name} is in {unit}."] = None
        return numbers

    def require_common_units(self, formula: Formula, columns: Mapping[str, str]) -> None:
        """Refuse a model that adds seconds to days. `columns` maps its names to the columns, which have been read."""
        times = self._times_named(columns)
        if len(times) < 2:
            return
        for side in formula.target, formula.body:
            for date, duration in in_common_units(side, times)[1]:
                raise InputError(
                    f"The formula mixes {date}, which is in days, with {duration}, which is in seconds. "
                    f"Write {duration}/{SECONDS_PER_DAY} to have it in days."
                )

    def _times_named(self, columns: Mapping[str, str]) -> dict[str, Column]:
        """The dates and durations that one expression uses, by its names for them."""
        times = {name: self.times[column] for name, column in columns.items() if column in self.times}
        dates = [name for name, column in times.items() if column.values.dtype.kind == "M"]
        clocks = [name for name, column in times.items() if column.passes_midnight]
        if dates and clocks:
            raise InputError(
                f"{clocks[0]} passes midnight, and {dates[0]} may count the same days again. Give --dates elapsed to "
                "take the times as they are written, or --dates clock to add the days (in Python, read_table(..., "
                'dates="elapsed")).'
            )
        return times

    def wanted(self, where: Any, shape: Shape, many: bool) -> np.ndarray | None:
        """The rows for which `where` holds. It is a formula of columns, or a flag for each row.

        `shape` is that of y. With `many` curves along its first axis, flags that lack that axis hold for them all.
        """
        if where is None:
            return None
        flags = self._tested(parse(where, with_text=True)) if isinstance(where, str) else np.asarray(where)
        curve = shape[1:] if many else shape
        if flags.dtype != bool or flags.shape not in (shape, curve, curve[-1:], curve[:1]):
            raise InputError(
                'where must be a test of columns, such as "(x > 1) & (x < 5)", or True or False for each row.'
            )
        if not flags.any():
            raise InputError(f"where leaves none of the {counted(flags.size, 'row')} to fit.")
        text = f" where {where}" if isinstance(where, str) else ""
        self.notes[f"Fitted {int(flags.sum()):,} of {counted(flags.size, 'row')}{text}."] = None
        return flags

    def labels_in(self, where: Any, wanted: np.ndarray | None) -> tuple[np.ndarray, ...]:
        """The flags of each test of equality that `where` insists on, such as ``run == 'B'``."""
        if wanted is None or not isinstance(where, str):
            return ()
        test, found = parse(where, with_text=True), []
        for at, step in enumerate(test.body):
            equality = test.body[at - 2 : at + 1]  # in postfix order: two operands, and then the comparison
            if step.operation == "==" and {each.kind for each in equality[:2]} in (
                {"name", "text"},
                {"name", "number"},
            ):
                flags = self._tested(dataclasses.replace(test, body=equality))
                if flags.shape == wanted.shape and flags[wanted].all():
                    found.append(flags)
        return tuple(found)

    def _tested(self, test: Formula) -> np.ndarray:
        if test.target:
            raise InputError(f'where cannot read "{test.text}". To test for equality, write ==.')
        code: list[Instruction] = []
        columns: dict[str, np.ndarray] = {}
        for step in test.body:
            if step.operation in COMPARISONS and {each.kind for each in code[-2:]} == {"name", "text"}:
                key = f"`{len(columns)}"  # which no name can be
                columns[key], code[-2:] = self._against_text(step.operation, code[-2:]).astype(float), variable(key)
            else:
                code.append(step)
        if any(step.kind == "text" for step in code):
            example = "(state == 'treated') & (day >= '2024-05-01')"
            raise InputError(f'where cannot read "{test.text}". Compare a column with the text, as in "{example}".')
        names = [name for name in names_in(tuple(code)) if name not in columns]
        found = {name: self._named(name) for name in names if name not in CONSTANTS or match_column(name, self.names)}
        columns |= {name: self(column) for name, column in found.items()}
        expression, _ = in_common_units(tuple(code), self._times_named(found))
        values = np.asarray(evaluate(expression, columns, np))
        return values == 1 if np.isin(values, (0, 1)).all() else values

    def _named(self, name: str) -> str:
        if (found := match_column(name, self.names)) is None:
            error = missing_column(MissingColumn(name), self.table, list(self.names))
            raise InputError(f"{error} In where, text goes in quotes, as '{name}'." if self.table else error)
        return found

    def _against_text(self, comparison: str, operands: list[Instruction]) -> np.ndarray:
        """A column compared with a label, a date or a duration in quotes."""
        order = 1 if operands[0].kind == "name" else -1
        name, text = (each.value for each in operands[::order])
        name, compare, is_equality = self._named(name), getattr(np, COMPARISONS[comparison]), comparison in ("==", "!=")
        try:
            column = self._column(name)
        except InputError:  # as for a column of text
            if not is_equality:
                raise
            column = Column(np.zeros(0))
        if column.values.dtype.kind in "mM":
            return compare(*_on_one_clock(column, text, name)[::order])
        if self.table is None or not is_equality:
            raise InputError(f"{name} holds numbers, so in where write {text} without quotes.")
        labels = np.array(["" if label is None else str(label) for label in self.table.labels(name).tolist()])
        if text not in labels:
            known = [*dict.fromkeys(labels.tolist())]
            raise InputError(f'No row has {name} "{text}". Its values are {listed(known)}.{suggestion(text, known)}')
        return compare(labels, text)

    def described(self, description: Description) -> Description:
        if not self.notes:
            return description
        clocks = tuple((name, clock) for name, column in self.times.items() if (clock := clock_of(column)))
        return description._replace(origins=tuple(self.origins.items()), notes=tuple(self.notes), clocks=clocks)


def _on_one_clock(column: Column, text: str, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The times of the column `name` and the one in `text`, such that they can be compared."""
    time = _time(text, name, column.values.dtype.kind)
    if time.differs_from_utc and not column.has_zone:
        raise InputError(f'where cannot compare {name}, which has no time zone, with "{text}". Leave out the zone.')
    if column.passes_midnight and time.values[0] < np.nanmin(column.values):
        raise InputError(
            f'In where, "{text}" could be before {name} begins or after it passes midnight. For a time on the next '
            "day add 24 hours, as in '25:30:00'."
        )
    return column.values if time.has_zone else column.local_values, time.values


def _time(text: str, name: str, kind: str) -> Column:
    """`text` as a date or a duration, whichever the dtype `kind` of the column `name` is."""
    with contextlib.suppress(InputError):
        if (time := read_values([text], "where")).values.dtype.kind == kind:
            return time
    form = "dates, written as '2024-05-01'" if kind == "M" else "durations, written as '1:30:00'"
    raise InputError(f'where cannot compare {name} with "{text}". It holds {form}.')


def missing_column(error: MissingColumn, table: Table | None, names: list[str]) -> InputError:
    opening = "The formula uses no column. " if len(error.args) > 1 else ""
    if table is None:
        inputs = listed(name for name in names if name.startswith("x"))
        return InputError(
            f'{opening}With arrays the input is called {inputs}, and there is no "{error.args[0]}".{error.advice}'
        )
    return InputError(f"{opening}{table.missing(error.args[0])}{error.advice}")
