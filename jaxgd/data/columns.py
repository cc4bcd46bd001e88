"""Columns by name as numbers, and the rows that `where` chooses."""

import contextlib
from typing import Any

import numpy as np

from jaxgd.data.description import Description
from jaxgd.errors import InputError, counted, listed, suggestion
from jaxgd.io.tables import Table, as_column_values, to_numbers
from jaxgd.model.binding import MissingColumn, match_column
from jaxgd.model.formula import Formula, Instruction, names_in, parse, variable
from jaxgd.model.operations import COMPARISONS, CONSTANTS, evaluate
from jaxgd.model.parameters import Shape


class Reader:
    """Reads from a table or from arrays, and notes how dates and durations were taken."""

    def __init__(self, table: Table | None, arrays: dict[str, np.ndarray]) -> None:
        self.table, self.arrays, self.origins = table, arrays, dict[str, str]()
        self.names = tuple(arrays) if table is None else table.names
        self.notes = dict.fromkeys([table.note]) if table and table.note else {}

    def _column(self, name: str) -> np.ndarray:
        return self.arrays[name] if self.table is None else self.table.column(name)

    def __call__(self, name: str) -> np.ndarray:
        column = self._column(name)
        if column.dtype.kind == "f":
            return column
        if column.dtype.kind == "c":
            raise InputError(f"{name} is complex, and formulas are real. Use a function.")
        numbers, origin = to_numbers(column)
        self.origins |= {name: origin} if origin else {}
        self.notes[f"{name} is in {f'days since {origin}' if origin else 'seconds'}."] = None
        return numbers

    def wanted(self, where: Any, shape: Shape) -> np.ndarray | None:
        """The rows for which `where` holds. It is a formula of columns, or a flag for each row."""
        if where is None:
            return None
        flags = self._tested(parse(where, with_text=True)) if isinstance(where, str) else np.asarray(where)
        if flags.dtype != bool or flags.shape not in (shape, shape[-1:], shape[:1]):
            raise InputError(
                'where must be a test of columns, such as "(x > 1) & (x < 5)", or True or False for each row.'
            )
        if not flags.any():
            raise InputError(f"where leaves none of the {counted(flags.size, 'row')} to fit.")
        text = f" where {where}" if isinstance(where, str) else ""
        self.notes[f"Fitted {int(flags.sum()):,} of {counted(flags.size, 'row')}{text}."] = None
        return flags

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
        values = np.asarray(evaluate(code, columns, np))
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
            column = np.zeros(0)
        if column.dtype.kind in "mM":
            return compare(*(column, _time(text, name, column.dtype.kind))[::order])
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
        return description._replace(origins=tuple(self.origins.items()), notes=tuple(self.notes))


def _time(text: str, name: str, kind: str) -> np.ndarray:
    """`text` as a date or a duration, whichever the dtype `kind` of the column `name` is."""
    with contextlib.suppress(InputError):
        if (value := as_column_values([text], "where")).dtype.kind == kind:
            return value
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
