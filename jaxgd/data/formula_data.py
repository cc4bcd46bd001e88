"""Finding the inputs and observations of a formula.

Each name in the formula that matches a column is an input, and the others are parameters: see `bind`. Bare arrays are
called x (or x1, x2, ... for the columns of a matrix) and y. A left side, as in ``log(signal) ~ a*t + b``, is evaluated
here to give y.
"""

from typing import NamedTuple

import numpy as np

from jaxgd.data.columns import ColumnReader
from jaxgd.data.description import Description
from jaxgd.data.given import Given
from jaxgd.data.inputs import array_columns, is_table, missing_column, read_observations, refuse_transposed_x
from jaxgd.data.source import Source, formula_maker
from jaxgd.data.tables import open_table, read_values
from jaxgd.data.where import select_rows
from jaxgd.errors import InputError
from jaxgd.model.formula import Binding, Formula, MissingColumn, bind, evaluate, match_column, names_in


class _FormulaData(NamedTuple):
    """The user's data, ready for a formula's names to be looked up in it."""

    reader: ColumnReader
    names: tuple[str, ...]  # the columns that the formula may use
    reserved: tuple[str, ...]  # the columns that have a use outside the model
    y: np.ndarray | None  # None if the formula has a left side, which gives y
    y_name: str = "y"


def read_for_formula(formula: Formula, given: Given, declared: frozenset[str]) -> Source:
    """Return the `Source` of a formula, without its noise. The `declared` names are parameters in any case."""
    data = _open_table(formula, given) if is_table(given.data) else _open_arrays(formula, given)
    reader = data.reader
    try:
        binding = bind(formula, data.names, declared, data.reserved)
    except MissingColumn as error:
        raise InputError(missing_column(error, reader.table, data.names)) from None
    inputs = {name: binding.columns[name] for name in binding.inputs}
    columns = tuple([reader.numbers(column) for column in inputs.values()])
    if data.y is None:
        target, y, selected = _read_left_side(formula, binding, reader, given)
    else:
        target = data.y_name
        y = data.y
        selected = select_rows(reader, given.where, y.shape, given.many)
    reader.require_common_units(formula, binding.columns)
    return Source(
        description=reader.annotate(Description(kind="formula", text=formula.text, target=target, inputs=inputs)),
        parameters=binding.parameters,
        columns=columns,
        y=y,
        table=reader.table,
        model=formula_maker(binding),
        binding=binding,
        selected=selected,
    )


def _open_table(formula: Formula, given: Given) -> _FormulaData:
    """Open a file or a table. With no left side and no `y`, the observations are the column called y."""
    if given.y is not None and formula.target:
        raise InputError("The formula's left side says what to fit, so leave out y.", code="y_and_left_side")
    reserved = (*given.named, given.y) if isinstance(given.y, str) else given.named
    implied_target = () if formula.target or given.y is not None else ("y",)
    table = open_table(given.data, (*implied_target, *formula.names, *reserved, *given.hints))
    reader = ColumnReader(table, {})
    if formula.target:
        return _FormulaData(reader, table.names, reserved, y=None)
    y = match_column("y", table.names) if given.y is None else given.y
    y_name = y if isinstance(y, str) else "y"
    return _FormulaData(reader, table.names, reserved, y=read_observations(y, table), y_name=y_name)


def _open_arrays(formula: Formula, given: Given) -> _FormulaData:
    """Name the bare arrays. The first name of a left side that is not an input stands for y."""
    x = read_values(given.data, "x")
    y = read_observations(given.y, None)
    if not given.many and y.ndim:
        refuse_transposed_x(x.values, len(y))
    arrays = array_columns(x.values, given.many)
    if formula.target:
        y_name = next((name for name in names_in(formula.target) if name not in arrays), "y")
        arrays.setdefault(y_name, y)
    x_with_clock = {"x": x} if x.values.ndim == 1 else {}  # the `Column` keeps the time zone of dates
    reader = ColumnReader(None, {"y": y, **arrays, **x_with_clock})
    return _FormulaData(reader, tuple(arrays), given.named, y=None if formula.target else y)


def _read_left_side(
    formula: Formula, binding: Binding, reader: ColumnReader, given: Given
) -> tuple[str, np.ndarray, np.ndarray | None]:
    """Return the name of the formula's left side, its values, and flags for the rows that `where` selects."""
    names = [name for name in names_in(formula.target) if name in binding.columns]
    columns = {name: reader.numbers(binding.columns[name]) for name in names}
    text = formula.source(formula.target)
    if not columns or len({column.shape for column in columns.values()}) > 1:
        raise InputError(
            'The left side, "{text}", must be a column, or an expression of columns of equal length.',
            code="invalid_left_side",
            text=text,
        )
    y = evaluate(formula.target, columns, np)
    selected = select_rows(reader, given.where, y.shape, given.many)
    if len(formula.target) == 1:  # a column by itself
        return binding.columns[names[0]], y, selected
    _require_finite_transform(text, y, columns, selected, reader)
    return text, y, selected


def _require_finite_transform(
    text: str, y: np.ndarray, columns: dict[str, np.ndarray], selected: np.ndarray | None, reader: ColumnReader
) -> None:
    """Raise `InputError` if the left side is not finite in a selected row that has all its values, as with log(0)."""
    has_gap = np.any([np.isnan(column) for column in columns.values()], axis=0)
    is_undefined = ~np.isfinite(y) & ~has_gap
    if selected is not None:
        is_undefined = is_undefined & selected
    if not is_undefined.any():
        return
    index = np.unravel_index(np.argmax(is_undefined), is_undefined.shape)
    raise InputError(
        '{location}: "{text}" is not finite where {values:list}. Remove such rows, or fit the untransformed values.',
        code="left_side_not_finite",
        location=f"row {index[-1]}" if reader.table is None else reader.table.place(int(index[0])),
        text=text,
        values=[f"{name} = {column[index]:g}" for name, column in columns.items()],
    )
