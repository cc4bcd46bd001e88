"""Finding a model's inputs and observations."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxgd.data.columns import Reader, missing_column
from jaxgd.data.description import Description
from jaxgd.data.given import AsGiven, Given
from jaxgd.data.inputs import (
    _observations,
    array_columns,
    column_named,
    function_columns,
    is_table,
    refuse_columns_by_rows,
)
from jaxgd.data.noise import _errors_in_x, numbers_of, sigma_of_y
from jaxgd.data.source import Source, Validator, formula_maker
from jaxgd.data.tables import (
    Table,
    as_column_values,
    open_table,
    read_values,
    require_same_order,
)
from jaxgd.errors import InputError
from jaxgd.messages import listed
from jaxgd.model.formula import Binding, Formula, MissingColumn, bind, evaluate, match_column, names_in, parse
from jaxgd.model.parameters import Shape
from jaxgd.model.python.flattening import Flattening, copied
from jaxgd.model.python.function import Function


def read_source(model: Any, given: Given, declared: frozenset[str], validate_y: Validator | None = None) -> Source:
    """`declared` names are parameters, whatever the columns are."""
    bare = given.sigma is given.weights is given.sigma_x is given.where is given.by is None
    if not (bare and type(given.data) is type(given.y) is np.ndarray):
        require_same_order(
            x=given.data,
            y=given.y,
            sigma=given.sigma,
            weights=given.weights,
            sigma_x=given.sigma_x,
            where=given.where,
            by=given.by,
        )
    if isinstance(model, str):
        source = _read_for_formula(parse(model), given, declared)
    else:
        source = _read_for_function(model, given, declared)
    if bare and validate_y is None:
        return source
    if given.sigma is not None and given.weights is not None:
        raise InputError("Give sigma or weights, not both: sigma is the noise itself, and weights are only relative.")
    weighting = "sigma" if given.sigma is not None else "weights" if given.weights is not None else "none"
    noise = given.weights if given.sigma is None else given.sigma
    if weighting == "sigma" and source.flattening is None:
        noise = sigma_of_y(noise, source.description, source.table)
    elif noise is not None:
        noise = numbers_of(noise, weighting, source.table, source.flattening)
    source = source._replace(weighting=weighting, noise=noise, validate_y=validate_y)
    if given.sigma_x is None:
        return source
    notes = *source.description.notes, "Errors in x are given by sigma_x: this is orthogonal distance regression."
    return source._replace(description=source.description._replace(notes=notes), sigma_x=_errors_in_x(source, given))


def _read_for_formula(formula: Formula, given: Given, declared: frozenset[str]) -> Source:
    table, arrays, target, y, named = None, {}, "y", given.y, given.named
    with_clock = {}
    if is_table(given.data):
        if y is not None and formula.target:
            raise InputError("The formula's left side says what to fit, so leave out y.")
        named = (*named, y) if isinstance(y, str) else named
        first = () if formula.target or y is not None else ("y",)
        table = open_table(given.data, (*first, *formula.names, *named, *given.hints))
        if not formula.target:
            y = match_column("y", table.names) if y is None else y
            target = y if isinstance(y, str) else target
            y = _observations(y, table)
    else:
        x, y = read_values(given.data, "x"), _observations(y, None)
        if not given.many and y.ndim:
            refuse_columns_by_rows(x.values, len(y))
        arrays = array_columns(x.values, given.many)
        with_clock = {"x": x} if x.values.ndim == 1 else {}
        if formula.target:
            arrays.setdefault(next((name for name in names_in(formula.target) if name not in arrays), "y"), y)

    try:
        binding = bind(formula, tuple(arrays) if table is None else table.names, declared, named)
    except MissingColumn as error:
        raise missing_column(error, table, list(arrays)) from None
    reader = Reader(table, {"y": y, **arrays, **with_clock})
    columns = tuple([reader(binding.columns[name]) for name in binding.inputs])
    if formula.target:
        target, y, wanted = _left_side(formula, binding, reader, given)
    else:
        wanted = reader.wanted(given.where, y.shape, given.many)
    reader.require_common_units(formula, binding.columns)
    description = Description("formula", formula.text, target, {name: binding.columns[name] for name in binding.inputs})
    return Source(
        reader.described(description), binding.parameters, columns, y, table, formula_maker(binding), binding, wanted
    )


def _left_side(formula: Formula, binding: Binding, reader: Reader, given: Given) -> tuple[str, np.ndarray, Any]:
    """Its name, its values, and the rows that are wanted."""
    parts = {name: reader(binding.columns[name]) for name in names_in(formula.target) if name in binding.columns}
    text = formula.source(formula.target)
    if not parts or len({part.shape for part in parts.values()}) > 1:
        raise InputError(f'The left side, "{text}", must be a column, or an expression of columns of equal length.')
    y = evaluate(formula.target, parts, np)
    wanted = reader.wanted(given.where, y.shape, given.many)
    if len(formula.target) == 1:
        return binding.columns[formula.target[0].value], y, wanted
    broken = ~np.isfinite(y) & ~np.any([np.isnan(part) for part in parts.values()], axis=0) & (wanted is None or wanted)
    if broken.any():
        at = np.unravel_index(np.argmax(broken), broken.shape)
        there = listed(f"{name} = {part[at]:g}" for name, part in parts.items())
        place = f"row {at[-1]}" if reader.table is None else reader.table.place(int(at[0]))
        raise InputError(
            f'{place}: "{text}" is not finite where {there}. Remove such rows, or fit the untransformed values.'
        )
    return text, y, wanted


class _Spy(Mapping[str, Any]):
    """Stands in for a table, to learn which columns a function asks for."""

    def __init__(self, table: Table) -> None:
        self.table, self.asked = table, dict[str, None]()

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str):
            raise TypeError("not a name")
        self.asked[name] = None
        return np.asarray(self.table.column(column_named(self.table, name))[:3])

    def __iter__(self) -> Iterator[str]:
        return iter(self.table.names)

    def __len__(self) -> int:
        return len(self.table.names)


def _read_for_function(model: Any, given: Given, declared: frozenset[str]) -> Source:
    function, y, x = Function.of(model, declared), given.y, given.data
    first, table, target = function.input_name, None, y if isinstance(y, str) else "y"
    if is_table(x):
        table = open_table(x, (*([target] if y is None or y is target else []), first, *given.hints))
        y = match_column("y", table.names) if y is None else y
        others = {match_column(name, table.names) for name in (*given.named, y) if isinstance(name, str)}
        y, reader = _observations(y, table, True), Reader(table, {})
        form, inputs = _form_of(function, table, others)
    else:
        y = _observations(y, None, True)
        form, arrays = _arrays_in(x, first, y.shape[given.many :])
        inputs = {name: name for name in arrays}
        has_times = form == "array" and arrays[first].dtype.kind in "mM" and not isinstance(x, AsGiven)
        with_clock = dict.fromkeys(("x", first), read_values(x, "x")) if has_times else {}
        reader = Reader(None, {"y": y, "x": next(iter(arrays.values())), **arrays, **with_clock})
    columns, wanted = (
        function_columns(form, [*map(reader, inputs.values())]),
        reader.wanted(given.where, y.shape, given.many),
    )

    name = getattr(model, "__name__", "f").replace("<lambda>", "f")
    description = Description("function", f"{name}({', '.join((first, *function.names))})", target, inputs, form)
    function = function if form == "array" else dataclasses.replace(function, form=form, keys=tuple(inputs))
    source = Source(reader.described(description), function.names, columns, y, table, function, None, wanted)
    source = source if wanted is None else source._replace(label_tests=reader.labels_in(given.where, wanted))
    is_plain = y.dtype.kind == "f" and y.shape[1 + given.many :] in ((), (1,)) and form not in ("tuple", "stack")
    return source if is_plain and not isinstance(x, AsGiven) else _flattened(source, function, given)


def _arrays_in(x: Any, first: str, shape: Shape) -> tuple[str, dict[str, np.ndarray]]:
    """The form of an x that is no table, and the arrays in it by name. `shape` is that of one curve's y."""
    if isinstance(x, AsGiven) and not isinstance(x.x, np.ndarray):
        found = _numbers_in(x.x, first)
        return "object" if not found else "array" if first in found else "mapping", found or {first: np.zeros(1)}
    if type(x) is tuple and x and np.ndim(x[0]) and (hasattr(x[0], "shape") or (len(x),) != shape[:1]):
        return "tuple", {f"x{at + 1}": as_column_values(item, "x") for at, item in enumerate(x)}
    array = x.x if isinstance(x, AsGiven) else as_column_values(x, "x")
    if array.ndim > 1 and array.shape[: len(shape)] != shape:
        on_a_grid = array.ndim > 2 and array.shape[1:] == shape[: array.ndim - 1]
        if on_a_grid or (isinstance(x, AsGiven) and shape == (math.prod(array.shape[1:]),)):
            return "stack", {f"x{at + 1}": item for at, item in enumerate(array)}
    return "array", {first: array}


def _numbers_in(x: Any, first: str) -> dict[str, np.ndarray]:
    """The finite arrays of floats or integers that `x` is, or holds under names."""
    parts = dict(x.items()) if isinstance(x, Mapping) or (hasattr(x, "iloc") and x.ndim == 2) else {first: x}
    arrays = {name: np.asarray(part) for name, part in parts.items() if type(name) is str and hasattr(part, "dtype")}
    numeric = {name: array.astype(float) for name, array in arrays.items() if array.dtype.kind in "fiu" and array.size}
    return {name: array for name, array in numeric.items() if np.isfinite(array).all()}


def _flattened(source: Source, function: Function, given: Given) -> Source:
    """With y, and all that goes with it, as real rows."""
    if given.by is not None or given.sigma_x is not None:
        raise InputError(
            f"{'sigma_x' if given.by is None else 'by'} needs x as an array of rows or a table, and one real number in "
            "y for each row. For several curves on the same x, stack them along a first axis of Y."
        )
    if not source.y.size or not (shape := source.y.shape[given.many :]):
        raise InputError(f"y must hold one number for each row, but has shape {source.y.shape}.")
    inputs = copied(source.columns)
    x = copied(given.data.x) if isinstance(given.data, AsGiven) else function.packed(inputs)
    flattening = Flattening(x, inputs, shape, np.iscomplexobj(source.y))
    return source._replace(
        description=source.description._replace(shape=shape),
        columns=flattening.columns(),
        y=flattening.flat(source.y),
        model=dataclasses.replace(function, flattening=flattening),
        selected=None if source.selected is None else flattening.spread(source.selected, "where") > 0,
    )


def _form_of(function: Function, table: Table, others: set[Any]) -> tuple[str, dict[str, str]]:
    """What a function gets of a table: the column named as its input, those that it asks for, or all as a matrix."""
    first = function.input_name
    if (column := match_column(first, table.names, caseless=False)) is not None:
        return "array", {first: column}
    spy = _Spy(table)
    with contextlib.suppress(Exception):  # a real fault shows when the function is traced
        jax.eval_shape(lambda: function.call(spy, np.ones(len(function.names))))
    if spy.asked:
        return "mapping", {name: column_named(table, name) for name in spy.asked}
    rest = {name: name for name in table.names if name not in others}
    if not rest:
        raise table.missing(first)
    return "array" if len(rest) == 1 else "matrix", rest
