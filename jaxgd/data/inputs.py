"""Finding a model's inputs and observations by name, in a table or in bare arrays.

These steps are common to formulas and functions, and to the data of a fit and the new data of a prediction.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxgd.data.description import InputForm
from jaxgd.data.tables import Table, as_column_values, as_numbers
from jaxgd.errors import InputError
from jaxgd.messages import Message
from jaxgd.model.formula import MissingColumn, match_column


def is_table(data: object) -> bool:
    """Return whether `data` has named columns: a file name, a mapping, a structured array or a data frame."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    if isinstance(data, dict | str | os.PathLike | Table | Mapping):
        return True
    return hasattr(data, "columns") or hasattr(data, "column_names")


def column_named(table: Table, name: str) -> str:
    """Return the table's own spelling of the column `name`. Raise `InputError` if it has no such column."""
    column = match_column(name, table.names)
    if column is None:
        raise table.missing(name)
    return column


def missing_column(error: MissingColumn, table: Table | None, array_names: Sequence[str]) -> Message:
    """Return the message for a name that has to be a column, but is not in the `table` or among the `array_names`."""
    name = error.name
    opening = "The formula uses no column. " if error.is_a_guess else ""
    if table is None:
        return Message(
            '{opening}With arrays the input is called {inputs:list}, and there is no "{name}".{advice}',
            code="unknown_array_name",
            opening=opening,
            inputs=[array_name for array_name in array_names if array_name.startswith("x")],
            name=name,
            advice=error.advice,
        )
    return Message(
        "{opening}{cause}{advice}",
        code="missing_column",
        opening=opening,
        cause=table.missing(name).message,
        name=name,
        advice=error.advice,
    )


def array_columns(x: np.ndarray, many: bool = False) -> dict[str, np.ndarray]:
    """Return a bare array by a formula's names for it: x, or x1, x2, ... for the columns of a matrix.

    A matrix has the shape (rows, columns). With `many` curves it is (curves, rows, columns), since two axes are then
    one input with a row for each curve.
    """
    if x.ndim < (3 if many else 2):
        return {"x": x}
    if x.shape[-1] == 1:
        return {"x": x[..., 0]}
    return {f"x{index + 1}": x[..., index] for index in range(x.shape[-1])}


def function_columns(form: InputForm, columns: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Return the inputs of a model of this `form`: one (rows, columns) array for a "matrix", or else the `columns`."""
    if form != "matrix":
        return tuple(columns)
    if len({len(column) for column in columns}) > 1:
        raise unequal_columns(columns)
    return (np.column_stack(columns),)


def unequal_columns(columns: Sequence[np.ndarray]) -> InputError:
    """Return the error to raise for columns of one table that differ in length."""
    return InputError(
        "The columns have unequal lengths: {lengths:list}.",
        code="unequal_column_lengths",
        lengths=[len(column) for column in columns],
    )


def refuse_transposed_x(x: np.ndarray, rows: int) -> None:
    """Raise `InputError` if x has the shape (columns, rows), as SciPy has it, in place of (rows, columns)."""
    if x.ndim == 2 and x.shape[0] != rows and x.shape[1] == rows:
        raise InputError(
            "x has shape {shape}, which is (columns, rows) as curve_fit takes it. Here rows come first: "
            "pass np.transpose(x), and use x[:, 0] for the first column.",
            code="transposed_x",
            shape=x.shape,
        )


def read_observations(y: Any, table: Table | None, allow_complex: bool = False) -> np.ndarray:
    """Return the observations as float64, or as complex128 if that is allowed.

    `y` holds the values themselves, or names a column of the `table`.
    """
    if y is None:
        advice = ", after x." if table is None else ', or name its column, as in "signal ~ a*x + b" or y="signal".'
        raise InputError(
            "There is nothing to fit to. Pass y as the third argument{advice}", code="no_observations", advice=advice
        )
    if isinstance(y, str) and table is not None:
        name = column_named(table, y)
        if allow_complex and np.iscomplexobj(table.column(name)):
            return table.column(name)
        return table.numbers(name)
    if allow_complex:
        values = as_column_values(y, "y")
        if values.dtype.kind in "fc":
            return values
    return as_numbers(y, "y")
