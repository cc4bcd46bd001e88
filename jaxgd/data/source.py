"""Finds a model's inputs and observations in whatever the user passed."""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgd.data.columns import Reader, missing_column
from jaxgd.data.description import Description
from jaxgd.data.tables import (
    Table,
    as_column_values,
    as_numbers,
    open_table,
    read_values,
    require_same_order,
    to_numbers,
)
from jaxgd.data.time_units import SECONDS_PER_DAY, keeps_its_unit
from jaxgd.errors import InputError
from jaxgd.messages import listed
from jaxgd.model.formula import Binding, Formula, MissingColumn, bind, evaluate, match_column, names_in, parse
from jaxgd.model.model import Model, formula_model
from jaxgd.model.parameters import Shape
from jaxgd.model.python.flattening import Flattening, copied
from jaxgd.model.python.function import Function

# The model, given the parameters' shapes, the fixed ones, the number of rows and the shape of a row of each column.
ModelMaker = Callable[[tuple[Shape, ...], frozenset[str], int, tuple[Shape, ...]], Model]


class Given(NamedTuple):
    """The arguments that hold data or name its columns."""

    data: Any
    y: Any = None
    sigma: Any = None
    weights: Any = None
    sigma_x: Any = None
    where: Any = None
    by: Any = None
    many: bool = False  # whether y has a row for each curve

    @property
    def named(self) -> tuple[str, ...]:
        """The columns that have a use outside the model."""
        errors = self.sigma_x.values() if isinstance(self.sigma_x, Mapping) else [self.sigma_x]
        return tuple([name for name in (self.by, self.sigma, self.weights, *errors) if isinstance(name, str)])

    @property
    def hints(self) -> tuple[str, ...]:
        return (*self.named, *(parse(self.where, with_text=True).names if isinstance(self.where, str) else ()))


class AsGiven(NamedTuple):
    """An x that is to reach the function as it is, whatever it is, as in `curve_fit`."""

    x: Any


# A likelihood's test of y: from each reason why an observation is impossible to flags for those that are.
Validator = Callable[[np.ndarray], dict[str, np.ndarray]]


class Source(NamedTuple):
    """The arrays as they were given: not yet checked, and with their gaps."""

    description: Description
    parameters: tuple[str, ...]
    columns: tuple[np.ndarray, ...]
    y: np.ndarray
    table: Table | None
    model: ModelMaker
    binding: Binding | None = None
    wanted: np.ndarray | None = None  # the rows that `where` chooses
    weighting: str = "none"
    noise: np.ndarray | None = None  # sigma or the weights
    sigma_x: tuple[np.ndarray, ...] = ()
    validate_y: Validator | None = None
    label_tests: tuple[np.ndarray, ...] = ()  # for a function, the flags of each test of equality in `where`

    @property
    def flattening(self) -> Flattening | None:
        return getattr(self.model, "flattening", None)

    def place(self, row: int) -> str:
        if self.flattening:
            return self.flattening.describe_row(row)
        return f"row {row}" if self.table is None else self.table.place(row)

    def labels(self, by: Any) -> Any:
        if not isinstance(by, str):
            return by
        if self.table is None:
            raise InputError(f'by="{by}" names a column, but the data is not a table. Pass the labels themselves.')
        return self.table.labels(column_named(self.table, by))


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


def read(model: Any, given: Given, declared: frozenset[str], validate_y: Validator | None = None) -> Source:
    """`declared` names are parameters, whatever the columns are."""
    bare = given.sigma is given.weights is given.sigma_x is given.where is given.by is None
    if not (bare and type(given.data) is type(given.y) is np.ndarray):
        require_same_order(**dict(zip(("x", *given._fields[1:-1]), given, strict=False)))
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


def numbers_of(values: Any, what: str, table: Table | None, flattening: Flattening | None = None) -> np.ndarray:
    """From a column's name or from the numbers themselves."""
    if flattening and (len(flattening.shape) > 1 or flattening.is_complex):
        values = numbers_of(values, what, table) if isinstance(values, str) else as_column_values(values, what)
        return flattening.spread(values, what)
    if not isinstance(values, str):
        return as_numbers(values, what)
    if table is None:
        raise InputError(f'{what}="{values}" names a column, but the data is not a table. Pass the values themselves.')
    return table.numbers(column_named(table, values))


def sigma_of_y(values: Any, description: Description, table: Table | None) -> np.ndarray:
    """From a column's name or from the values themselves, which may be durations if y is a time."""
    target = description.formula.target if description.kind == "formula" else ()
    dates = [name for name, _ in description.origins]
    of_dates = any(match_column(name, dates) for name in names_in(target))
    return _deviations(values, "sigma", table, of_dates if keeps_its_unit(target) else None)


def _deviations(values: Any, what: str, table: Table | None, of_dates: bool | None) -> np.ndarray:
    """Standard deviations. A duration is in days `of_dates`, and else in seconds. With None it is refused."""
    if isinstance(values, str):
        column = None if table is None else table.column(column_named(table, values))
    else:
        column = as_column_values(values, what)
    if column is not None and column.dtype == np.float64:
        return column
    if column is None or column.dtype.kind != "m":
        return numbers_of(values, what, table)
    if of_dates is None:
        raise InputError(
            f"{what} is a duration, but the left side has a unit of its own. Give {what} as numbers in that."
        )
    return to_numbers(column)[0] / (SECONDS_PER_DAY if of_dates else 1)


def _errors_in_x(source: Source, given: Given) -> tuple[np.ndarray, ...]:
    """One array for each input. With several inputs, `sigma_x` goes by name, or is shaped as the matrix x."""
    if given.sigma is None:
        raise InputError(
            "sigma_x needs sigma too, since the fit depends on their ratio. Give both, in their own units."
        )
    inputs, errors = source.description.inputs, given.sigma_x
    dated = dict(source.description.origins)
    if not isinstance(errors, Mapping):
        errors = _deviations(errors, "sigma_x", source.table, set(inputs.values()) <= set(dated))
        if len(source.columns) == 1:
            return (errors,)
        errors = array_columns(errors, given.many) if source.table is None and errors.ndim > 1 else {None: errors}
    if not set(errors) <= {*inputs, *inputs.values()} or len(inputs) != len(source.columns):
        raise InputError(
            f'With several inputs sigma_x goes by name, as {{"{next(iter(inputs))}": 0.1}}. They are {listed(inputs)}.'
        )
    return tuple(
        _deviations(errors.get(name, errors.get(column, 0.0)), "sigma_x", source.table, column in dated)
        for name, column in inputs.items()
    )


def array_columns(x: np.ndarray, many: bool = False) -> dict[str, np.ndarray]:
    """A formula's names for a bare array: x, or x1, x2 and so on for the columns of a matrix."""
    if x.ndim < 2 + many:
        return {"x": x}
    return {"x": x[..., 0]} if x.shape[-1] == 1 else {f"x{at + 1}": x[..., at] for at in range(x.shape[-1])}


def _observations(y: Any, table: Table | None, may_be_complex: bool = False) -> np.ndarray:
    if y is None:
        raise InputError(
            "There is nothing to fit to. Pass y as the third argument"
            + (', or name its column, as in "signal ~ a*x + b" or y="signal".' if table else ", after x.")
        )
    if isinstance(y, str) and table is not None:
        name = column_named(table, y)
        return table.column(name) if may_be_complex and np.iscomplexobj(table.column(name)) else table.numbers(name)
    if may_be_complex and (values := as_column_values(y, "y")).dtype.kind in "fc":
        return values
    return as_numbers(y, "y")


def refuse_columns_by_rows(x: np.ndarray, rows: int) -> None:
    if x.ndim == 2 and len(x) != rows == x.shape[1]:
        raise InputError(
            f"x has shape {x.shape}, which is (columns, rows) as curve_fit takes it. Here rows come first: "
            "pass np.transpose(x), and use x[:, 0] for the first column."
        )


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
        wanted=None if source.wanted is None else flattening.spread(source.wanted, "where") > 0,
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


def function_columns(form: str, columns: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    if form != "matrix":
        return tuple(columns)
    if len({len(column) for column in columns}) > 1:
        raise InputError(f"The columns have unequal lengths: {listed(len(column) for column in columns)}.")
    return (np.column_stack(columns),)


@functools.lru_cache(maxsize=64)
def formula_maker(binding: Binding) -> ModelMaker:
    def model(shapes: tuple[Shape, ...], fixed: frozenset[str], rows: int, widths: tuple[Shape, ...]) -> Model:
        if any(shapes) or any(widths):
            raise InputError("In a formula each parameter and each cell is one number. For arrays, use a function.")
        return formula_model(binding, fixed)

    return model
