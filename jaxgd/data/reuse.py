"""Using a fit again: its model from a saved record, and its inputs from new data."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxgd.data.clocks import require_same_clock
from jaxgd.data.description import Description
from jaxgd.data.source import ModelMaker, array_columns, column_named, formula_maker, function_columns, is_table
from jaxgd.data.tables import Column, open_table, read_values, to_numbers
from jaxgd.errors import InputError
from jaxgd.messages import listed
from jaxgd.model.formula import CONSTANTS, Binding, MissingColumn, bind, match_column, names_in
from jaxgd.model.model import Model
from jaxgd.model.parameters import Parameters, Shape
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


def binding_of(description: Description, names: tuple[str, ...]) -> Binding:
    """Of a fitted formula, whose parameters are `names`."""
    formula = description.formula
    columns = (*description.inputs, *(name for name in names_in(formula.target) if name not in CONSTANTS))
    try:
        binding = bind(formula, columns, frozenset(names) - set(description.inputs), saved=True)
    except MissingColumn:
        binding = None
    if binding is None or (binding.parameters, binding.inputs) != (names, tuple(description.inputs)):
        raise InputError("The saved fit is damaged: its formula does not have the parameters and inputs that it lists.")
    return binding


def restored_model(description: Description, parameters: Parameters, function: Any, on_host: bool) -> ModelMaker:
    """The model of a saved fit: from its formula, or from the function that the user passes again."""
    names = parameters.names
    if description.kind == "formula":
        if function is not None and function != description.text:
            raise InputError(f'This is a fit of the formula "{description.text}", so leave out model.')
        return formula_maker(binding_of(description, names))

    def missing(*shapes: Any) -> Model:
        raise InputError(
            f"This is a fit of the Python function {description.text}. Saved or pickled, it holds no code: "
            "save it, and load it with jaxgd.load(path, model=...)."
        )

    if function is None:
        return missing
    found = Function.of(function, names)
    if set(found.names) != set(names):
        raise InputError(
            f"The function has the parameters {listed(found.names)}, but the saved fit has {listed(names)}."
        )
    return dataclasses.replace(
        found.frozen_copy(0, on_host),
        names=names,
        form=description.form,
        keys=tuple(description.inputs),
        on_host=on_host,
    )
