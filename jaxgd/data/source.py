"""Finds a model's inputs and observations in whatever the user passed."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.errors import InputError, listed
from jaxgd.inference.record import Description
from jaxgd.io.tables import Table, as_numbers, open_table
from jaxgd.model.binding import Binding, MissingColumn, bind, match_column
from jaxgd.model.formula import Formula, names_in, parse
from jaxgd.model.function import Function, parameter_names
from jaxgd.model.model import Model, Shape, formula_model
from jaxgd.model.operations import evaluate

# The model, given the parameters' shapes, the fixed ones, the number of rows and the shape of a row of each column.
ModelMaker = Callable[[tuple[Shape, ...], frozenset[str], int, tuple[Shape, ...]], Model]


@dataclasses.dataclass
class Source:
    """The arrays as they were given: not yet checked, and with their gaps."""

    description: Description
    parameters: tuple[str, ...]
    columns: tuple[np.ndarray, ...]
    y: np.ndarray
    table: Table | None
    model: ModelMaker
    doubts: tuple[str, ...] = ()

    def place(self, row: int) -> str:
        return f"row {row}" if self.table is None else self.table.place(row)

    def column(self, given: Any, what: str) -> np.ndarray:
        """`sigma` or `weights`, as a column's name or as numbers."""
        if not isinstance(given, str):
            return as_numbers(given, what)
        if self.table is None:
            raise InputError(
                f'{what}="{given}" names a column, but the data is not a table. Pass the values themselves.'
            )
        return self.table.numbers(column_named(self.table, given))


def is_table(data: Any) -> bool:
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    if isinstance(data, dict | str | os.PathLike | Table | Mapping):
        return True
    return hasattr(data, "columns") or hasattr(data, "column_names")


def column_named(table: Table, name: str) -> str:
    if (found := match_column(name, table.names)) is None:
        raise table.missing(name)
    return found


def read(model: Any, data: Any, y: Any, declared: frozenset[str], named: tuple[str, ...], many: bool = False) -> Source:
    """`declared` names are parameters. `named` columns have another use. With `many`, x may be per curve."""
    if isinstance(model, str):
        return _read_for_formula(parse(model), data, y, declared, named, many)
    return _read_for_function(model, data, y, declared, named)


def array_columns(x: np.ndarray, many: bool = False) -> dict[str, np.ndarray]:
    """A formula's names for a bare array: x, or x1, x2 and so on for the columns of a matrix."""
    if x.ndim < 2 + many:
        return {"x": x}
    return {"x": x[..., 0]} if x.shape[-1] == 1 else {f"x{at + 1}": x[..., at] for at in range(x.shape[-1])}


def _observations(y: Any, table: Table | None) -> np.ndarray:
    if y is None:
        raise InputError(
            "There is nothing to fit to. Pass y as the third argument"
            + (', or name its column, as in "signal ~ a*x + b" or y="signal".' if table else ", after x.")
        )
    if isinstance(y, str) and table is not None:
        return table.numbers(column_named(table, y))
    return as_numbers(y, "y")


def refuse_columns_by_rows(x: np.ndarray, rows: int) -> None:
    if x.ndim == 2 and len(x) != rows == x.shape[1]:
        raise InputError(
            f"x has shape {x.shape}, which is (columns, rows) as curve_fit takes it. Here rows come first: "
            "pass np.transpose(x), and use x[:, 0] for the first column."
        )


def _read_for_formula(
    formula: Formula, data: Any, y: Any, declared: frozenset[str], named: tuple[str, ...], many: bool
) -> Source:
    table, arrays, target = None, {}, "y"
    if is_table(data):
        if y is not None and formula.target:
            raise InputError("The formula's left side says what to fit, so leave out y.")
        named = (*named, y) if isinstance(y, str) else named
        table = open_table(data, (*(() if formula.target or y is not None else ("y",)), *formula.names, *named))
        if not formula.target:
            y = match_column("y", table.names) if y is None else y
            target = y if isinstance(y, str) else target
            y = _observations(y, table)
    else:
        x, y = as_numbers(data, "x"), _observations(y, None)
        if not many and y.ndim:
            refuse_columns_by_rows(x, len(y))
        arrays = array_columns(x, many)
        if formula.target:
            arrays.setdefault(next((name for name in names_in(formula.target) if name not in arrays), "y"), y)

    try:
        binding = bind(formula, tuple(arrays) if table is None else table.names, declared, named)
    except MissingColumn as error:
        raise _missing(error, table, list(arrays)) from None

    def values(name: str) -> np.ndarray:
        return arrays[binding.columns[name]] if table is None else table.numbers(binding.columns[name])

    if len(formula.target) == 1 and formula.target[0].value in binding.columns:
        y, target = values(formula.target[0].value), binding.columns[formula.target[0].value]
    elif formula.target:
        target = formula.source(formula.target)
        y = _computed_target(
            formula, {name: values(name) for name in names_in(formula.target) if name in binding.columns}, table
        )

    description = Description("formula", formula.text, target, {name: binding.columns[name] for name in binding.inputs})
    return Source(
        description,
        binding.parameters,
        tuple(map(values, binding.inputs)),
        y,
        table,
        formula_maker(binding),
        binding.doubts,
    )


def _missing(error: MissingColumn, table: Table | None, names: list[str]) -> InputError:
    opening = "The formula uses no column. " if len(error.args) > 1 else ""
    if table is None:
        inputs = listed(name for name in names if name.startswith("x"))
        return InputError(f'{opening}With arrays the input is called {inputs}, and there is no "{error.args[0]}".')
    return InputError(opening + str(table.missing(error.args[0])))


def _computed_target(formula: Formula, columns: dict[str, np.ndarray], table: Table | None) -> np.ndarray:
    text = formula.source(formula.target)
    if not columns or len({column.shape for column in columns.values()}) > 1:
        raise InputError(f'The left side, "{text}", must be a column, or an expression of columns of equal length.')
    y = evaluate(formula.target, columns, np)
    broken = ~np.isfinite(y) & ~np.any([np.isnan(column) for column in columns.values()], axis=0)
    if broken.any():
        at = np.unravel_index(np.argmax(broken), broken.shape)
        there = listed(f"{name} = {column[at]:g}" for name, column in columns.items())
        place = f"row {at[-1]}" if table is None else table.place(int(at[0]))
        raise InputError(
            f'{place}: "{text}" is not finite where {there}. Remove such rows, or fit the untransformed values.'
        )
    return y


class _Spy(Mapping[str, Any]):
    """Stands in for a table, to learn which columns a function asks for."""

    def __init__(self, table: Table) -> None:
        self.table, self.asked = table, dict[str, None]()

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str):
            raise TypeError("not a name")
        self.asked[name] = None
        return jnp.ones(3)

    def __iter__(self) -> Iterator[str]:
        return iter(self.table.names)

    def __len__(self) -> int:
        return len(self.table.names)


def _read_for_function(function: Any, data: Any, y: Any, declared: frozenset[str], named: tuple[str, ...]) -> Source:
    first, parameters = parameter_names(function, declared)
    table, form, target = None, "array", y if isinstance(y, str) else "y"
    if is_table(data):
        table = open_table(data, (*([target] if y is None or y is target else []), first, *named))
        y = match_column("y", table.names) if y is None else y
        others = {match_column(name, table.names) for name in (*named, y) if isinstance(name, str)}
        y = _observations(y, table)
        form, inputs = _form_of(Function(function, parameters, (), frozenset()), first, table, others)
        columns = function_columns(form, [table.numbers(name) for name in inputs.values()])
    else:
        inputs, columns, y = {first: first}, (as_numbers(data, "x"),), _observations(y, None)

    name = getattr(function, "__name__", "f").replace("<lambda>", "f")
    description = Description("function", f"{name}({', '.join((first, *parameters))})", target, inputs, form)
    return Source(description, parameters, columns, y, table, function_maker(function, parameters, description))


def _form_of(function: Function, first: str, table: Table, others: set[Any]) -> tuple[str, dict[str, str]]:
    """What a function gets of a table: the column named as its input, those that it asks for, or all as a matrix."""
    if (column := match_column(first, table.names, caseless=False)) is not None:
        return "array", {first: column}
    spy = _Spy(table)
    with contextlib.suppress(Exception):  # a real fault shows when the function is traced
        jax.eval_shape(lambda *params: function.call(spy, params), *[1.0] * len(function.names))
    if spy.asked:
        return "mapping", {name: column_named(table, name) for name in spy.asked}
    rest = {name: name for name in table.names if name not in others}
    if not rest:
        raise table.missing(first)
    return "array" if len(rest) == 1 else "matrix", rest


def function_columns(form: str, columns: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    if form != "matrix":
        return tuple(columns)
    if len({len(column) for column in columns}) > 1:
        raise InputError(f"The columns have unequal lengths: {listed(len(column) for column in columns)}.")
    return (np.column_stack(columns),)


def formula_maker(binding: Binding) -> ModelMaker:
    def model(shapes: tuple[Shape, ...], fixed: frozenset[str], rows: int, widths: tuple[Shape, ...]) -> Model:
        if any(shapes) or any(widths):
            raise InputError("In a formula each parameter and each cell is one number. For arrays, use a function.")
        return formula_model(binding, fixed)

    return model


def function_maker(function: Any, parameters: tuple[str, ...], description: Description) -> ModelMaker:
    def model(shapes: tuple[Shape, ...], fixed: frozenset[str], rows: int, widths: tuple[Shape, ...]) -> Model:
        keys = tuple(description.inputs) if description.form == "mapping" else None
        return Function(function, parameters, shapes, fixed, keys).model(rows, widths)

    return model
