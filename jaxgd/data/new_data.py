"""New data for a fitted model."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxgd.data.arrays import Data, as_column
from jaxgd.data.clocks import require_same_clock
from jaxgd.data.description import Description
from jaxgd.data.given import Given
from jaxgd.data.inputs import array_columns, column_named, function_columns, is_table
from jaxgd.data.reading import read_source
from jaxgd.data.tables import Column, Table, as_numbers, open_table, read_values, to_numbers
from jaxgd.errors import InputError
from jaxgd.messages import listed
from jaxgd.model.formula import match_column
from jaxgd.model.parameters import Shape
from jaxgd.model.python.flattening import Flattening, copied
from jaxgd.model.python.function import Function


def input_names(description: Description) -> list[str]:
    """What a new table may call the inputs: as the fitted table did, or as the model does."""
    return [*dict.fromkeys([*description.inputs.values(), *description.inputs])]


def inputs_for(description: Description, data: Any) -> tuple[tuple[np.ndarray, ...], Shape]:
    """A fitted model's columns from new data, and the shape that its predictions should have."""
    names, wide = description.inputs, description.width
    if isinstance(data, dict):
        data = {name: _as_sequence(value) for name, value in data.items()}
    if is_table(data):
        table = open_table(data, input_names(description))
        found = [match_column(column, table.names) or column_named(table, name) for name, column in names.items()]
        pairs = zip(names.values(), found, strict=True)
        given = data if isinstance(data, dict) else {}
        columns = [_numbers(description, column, table.read(name), given.get(name)) for column, name in pairs]
        if description.kind == "formula":
            columns = [column[:, 0] if column.shape[1:] == (1,) else column for column in columns]
        if len({len(column) for column in columns} - {1}) > 1:
            raise InputError(f"The columns have unequal lengths: {listed(len(column) for column in columns)}.")
        rows = max((len(column) for column in columns), key=lambda length: length != 1)
        columns = [np.broadcast_to(column, (rows, *column.shape[1:])) for column in columns]
        return function_columns(description.form, columns), (rows,)
    x = _numbers(description, next(iter(names.values())), read_values(data, "x"), data)
    if description.kind == "formula" and x.ndim == 2 and set(names) <= set(array_columns(x)) - {"x"}:
        return tuple(array_columns(x)[name] for name in names), x.shape[:1]
    if len(names) > 1 and description.form != "matrix":
        if x.ndim != 2 or x.shape[1] != len(names):
            raise InputError(f"The model has the inputs {listed(names)}. Pass a table or a dict that has them.")
        return tuple(x.T), x.shape[:1]
    if x.ndim < len(wide) or x.shape[x.ndim - len(wide) :] != wide:
        if wide != (1,):
            raise InputError(f"x has shape {x.shape}, but each row of the fitted x had shape {wide}.")
        x = x[..., None]
    shape = x.shape[: x.ndim - len(wide)]
    return (x.reshape(-1, *wide),), shape[:1] if shape[1:] == (1,) else shape


def flattened_for(description: Description, function: Function, data: Any, params: Iterable[Any]) -> Function:
    """The function of a flattened fit, on new data. Only a call can tell the shape of its result there."""
    names = list(description.inputs.values())
    if description.form == "object":
        x, inputs = data, [np.zeros(1)] * len(names)
    else:
        if is_table(data):
            inputs = list(inputs_for(description, data)[0])
        else:
            parts = list(data) if description.form in ("tuple", "stack") and np.iterable(data) else [data]
            inputs = [np.atleast_1d(_numbers(description, names[0], read_values(part, "x"), part)) for part in parts]
            if description.form != "matrix" and len(inputs) != len(names):
                raise InputError(f"The fitted x held {len(names)} arrays, and this one holds {len(inputs)}.")
        x = function.packed(np.broadcast_arrays(*inputs) if description.form == "stack" else inputs)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        result = np.asarray(function.call(copied(x), [np.array(value)[()] for value in params]))
    flattening = Flattening(x, inputs, result.shape or inputs[0].shape, np.iscomplexobj(result))
    return dataclasses.replace(function, flattening=flattening)


def _as_sequence(value: Any) -> Any:
    if np.ndim(value):
        return value
    return np.atleast_1d(value) if isinstance(value, np.datetime64) else [value]


def _numbers(description: Description, column: str, new: Column, given: Any) -> np.ndarray:
    """Dates count from the fit's own origin, and plain numbers are taken as days since it.

    `new` was read from `given`. NumPy's dates, which `invert` returns, are in UTC if the fit's had a zone.
    """
    origin, values = dict(description.origins).get(column), new.values
    if not (isinstance(given, np.ndarray | np.datetime64 | list | tuple) and np.asarray(given).dtype.kind == "M"):
        require_same_clock(column, dict(description.clocks).get(column), new)
    if values.dtype.kind == "c" or (values.dtype.kind == "M" and origin is None):
        raise InputError(f"{column} held plain numbers in the fit, so give it as numbers here too.")
    return to_numbers(values, origin)[0]


def read_new_column(description: Description, table: Table, name: str, spelling: str) -> np.ndarray:
    new = table.read(match_column(spelling, table.names) or column_named(table, name))
    require_same_clock(spelling, dict(description.clocks).get(spelling), new)
    return new.values


def read_new_rows(description: Description, parameters: Iterable[str], data: Any, y: Any) -> Data:
    rows = Data(inputs_for(description, data)[0], as_column(_new_observations(description, parameters, data, y)))
    if rows.y.shape != (count := len(rows.columns[0]),):
        raise InputError(f"y needs one number for each of the {count:,} rows, but has shape {rows.y.shape}.")
    return rows


def _new_observations(description: Description, parameters: Iterable[str], data: Any, y: Any) -> np.ndarray:
    if y is not None and not isinstance(y, str):
        return as_numbers(y, "y")
    if not is_table(data):
        raise InputError("data is not a table, so pass the observations too, as y=.")
    if y is None and description.kind == "formula" and description.formula.target:
        return read_source(description.text, Given(data=data), frozenset(parameters) - set(description.inputs)).y
    table = open_table(data, [y or description.target])
    return table.numbers(column_named(table, y or description.target))
