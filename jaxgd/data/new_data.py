"""Reading new data for a fitted model, as for a prediction or a plot.

The fit's `Description` says which inputs the model has and in what form it takes them. New dates are counted from the
fit's own origin and must be on its clock. The inputs come back as arrays of shape (rows, ...), with no curve axis.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxgd.data.arrays import Data, as_column
from jaxgd.data.clocks import require_same_clock
from jaxgd.data.description import Description
from jaxgd.data.given import Given
from jaxgd.data.inputs import (
    array_columns,
    column_named,
    function_columns,
    is_table,
    read_observations,
    unequal_columns,
)
from jaxgd.data.reading import read_source
from jaxgd.data.tables import Column, Table, open_table, read_values, to_numbers
from jaxgd.errors import InputError
from jaxgd.model.formula import match_column
from jaxgd.model.parameters import Shape
from jaxgd.model.python.flattening import Flattening, copied
from jaxgd.model.python.function import Function


def inputs_for(description: Description, data: Any) -> tuple[tuple[np.ndarray, ...], Shape]:
    """Return a fitted model's inputs from a table or an array, and the shape that its predictions should have.

    Each input is (rows, ...). An array x with more axes than the fitted one is ravelled into rows, and the shape that
    is returned restores those axes.
    """
    if isinstance(data, dict):
        data = {name: _as_sequence(value) for name, value in data.items()}
    return _inputs_in_table(description, data) if is_table(data) else _inputs_in_array(description, data)


def _as_sequence(value: Any) -> Any:
    """Return a single value as a column of one row, and a column unchanged."""
    if np.ndim(value):
        return value
    return np.atleast_1d(value) if isinstance(value, np.datetime64) else [value]


def _inputs_in_table(description: Description, data: Any) -> tuple[tuple[np.ndarray, ...], Shape]:
    """Return what `inputs_for` does, for a table. A column with one value holds for every row."""
    possible_names = dict.fromkeys([*description.inputs.values(), *description.inputs])
    table = open_table(data, list(possible_names))
    originals = data if isinstance(data, dict) else {}
    columns = []
    for name, fitted_name in description.inputs.items():
        table_name = _name_in_table(table, name, fitted_name)
        column = _in_fitted_units(description, fitted_name, table.read(table_name), originals.get(table_name))
        columns.append(as_column(column) if description.kind == "formula" else column)
    lengths = {len(column) for column in columns} - {1}
    if len(lengths) > 1:
        raise unequal_columns(columns)
    rows = lengths.pop() if lengths else 1
    columns = [np.broadcast_to(column, (rows, *column.shape[1:])) for column in columns]
    return function_columns(description.form, columns), (rows,)


def _inputs_in_array(description: Description, data: Any) -> tuple[tuple[np.ndarray, ...], Shape]:
    """Return what `inputs_for` does, for a bare x. Several inputs are the columns of a matrix."""
    names = description.inputs
    x = _read_array(description, data)
    if description.kind == "formula" and x.ndim == 2:
        columns = array_columns(x)
        if set(names) <= set(columns) - {"x"}:  # the formula calls its inputs x1, x2, ...
            return tuple(columns[name] for name in names), x.shape[:1]
    if len(names) > 1 and description.form != "matrix":
        if x.ndim != 2 or x.shape[1] != len(names):
            raise InputError(
                "The model has the inputs {inputs:list}. Pass a table or a dict that has them.",
                code="new_inputs_need_names",
                inputs=list(names),
            )
        return tuple(x.T), x.shape[:1]
    return _ravelled_into_rows(x, description.width)


def _ravelled_into_rows(x: np.ndarray, row_shape: Shape) -> tuple[tuple[np.ndarray], Shape]:
    """Return an x of shape (..., *row_shape) as one input of shape (rows, *row_shape), and the leading shape."""
    ends_in_row_shape = x.ndim >= len(row_shape) and x.shape[x.ndim - len(row_shape) :] == row_shape
    if not ends_in_row_shape:
        if row_shape != (1,):
            raise InputError(
                "x has shape {shape}, but each row of the fitted x had shape {row_shape}.",
                code="new_x_shape",
                shape=x.shape,
                row_shape=row_shape,
            )
        x = x[..., None]
    leading_shape = x.shape[: x.ndim - len(row_shape)]
    if leading_shape[1:] == (1,):  # a column vector gives a flat result
        leading_shape = leading_shape[:1]
    return (x.reshape(-1, *row_shape),), leading_shape


def read_new_column(description: Description, table: Table, name: str, fitted_name: str) -> np.ndarray:
    """Return a column of a new table in its own type, after checking that its dates or times are on the fit's clock.

    The column may be called `fitted_name`, as it was in the fitted table, or `name`, as it is in the model.
    """
    column = table.read(_name_in_table(table, name, fitted_name))
    _require_fitted_clock(description, fitted_name, column)
    return column.values


def _name_in_table(table: Table, name: str, fitted_name: str) -> str:
    return match_column(fitted_name, table.names) or column_named(table, name)


def _require_fitted_clock(description: Description, fitted_name: str, column: Column) -> None:
    require_same_clock(fitted_name, dict(description.clocks).get(fitted_name), column)


def _read_array(description: Description, x: Any) -> np.ndarray:
    """Return a bare array as float64, in the units of the model's first input."""
    first_input = next(iter(description.inputs.values()))
    return _in_fitted_units(description, first_input, read_values(x, "x"), x)


def _in_fitted_units(description: Description, fitted_name: str, column: Column, original: Any) -> np.ndarray:
    """Return a new column as float64. Dates become days since the fit's origin, and numbers stay as they are.

    `original` is the object from which the column was read, if it is known. NumPy's dates cannot hold a time zone, so
    they are taken to be on the fit's clock, which is UTC if the fit had a zone. That is how `invert` returns them.
    """
    if not _holds_numpy_dates(original):
        _require_fitted_clock(description, fitted_name, column)
    origin = dict(description.origins).get(fitted_name)
    kind = column.values.dtype.kind
    if kind == "c" or (kind == "M" and origin is None):
        raise InputError(
            "{name} held plain numbers in the fit, so give it as numbers here too.",
            code="new_input_not_numeric",
            name=fitted_name,
        )
    numbers, _ = to_numbers(column.values, origin)
    return numbers


def _holds_numpy_dates(values: Any) -> bool:
    return isinstance(values, np.ndarray | np.datetime64 | list | tuple) and np.asarray(values).dtype.kind == "M"


def read_new_rows(description: Description, parameters: Iterable[str], data: Any, y: Any) -> Data:
    """Return the inputs and observations of new data, as a `Data` with no curve axis. Rows with gaps are kept.

    Args:
        description: that of the fit.
        parameters: the names of the fit's parameters.
        data: a table or an array x.
        y: the observations or the name of their column. With None they are found in the table as they were in the fit.
    """
    columns, _ = inputs_for(description, data)
    observations = as_column(_new_observations(description, parameters, data, y))
    rows = len(columns[0])
    if observations.shape != (rows,):
        raise InputError(
            "y needs one number for each of the {rows:,} rows, but has shape {shape}.",
            code="new_y_shape",
            rows=rows,
            shape=observations.shape,
        )
    return Data(columns, observations)


def _new_observations(description: Description, parameters: Iterable[str], data: Any, y: Any) -> np.ndarray:
    if y is not None and not isinstance(y, str):
        return read_observations(y, None)
    if not is_table(data):
        raise InputError("data is not a table, so pass the observations too, as y=.", code="no_new_observations")
    if y is None and description.kind == "formula" and description.formula.target:
        declared = frozenset(parameters) - set(description.inputs)
        return read_source(description.text, Given(data=data), declared).y
    name = y or description.target
    return read_observations(name, open_table(data, [name]))


def flattened_for(description: Description, function: Function, data: Any, params: Iterable[Any]) -> Function:
    """Return the function of a flattened fit with a `Flattening` for new data.

    Only a call can show the shape and type of the result at a new x, so the function is called once with `params`.
    """
    if description.form == "object":
        x = data
        inputs = [np.zeros(1)] * len(description.inputs)
    else:
        inputs = _inputs_of_flattened_fit(description, data)
        x = function.packed(np.broadcast_arrays(*inputs) if description.form == "stack" else inputs)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        result = np.asarray(function.call(copied(x), [np.array(value)[()] for value in params]))
    flattening = Flattening(x, inputs, result.shape or inputs[0].shape, np.iscomplexobj(result))
    return dataclasses.replace(function, flattening=flattening)


def _inputs_of_flattened_fit(description: Description, data: Any) -> list[np.ndarray]:
    """Return the arrays in a new x, each in its own shape."""
    if is_table(data):
        columns, _ = inputs_for(description, data)
        return list(columns)
    parts = list(data) if description.form in ("tuple", "stack") and np.iterable(data) else [data]
    inputs = [np.atleast_1d(_read_array(description, part)) for part in parts]
    if description.form != "matrix" and len(inputs) != len(description.inputs):
        raise InputError(
            "The fitted x held {fitted} arrays, and this one holds {given}.",
            code="new_input_count",
            fitted=len(description.inputs),
            given=len(inputs),
        )
    return inputs
