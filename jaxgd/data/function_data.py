"""Finding the inputs and observations of a Python function ``f(x, a, b, ...)``.

A function has one argument for all its inputs, so the task is to work out the form in which it expects them: see
`InputForm`. With a table, that follows from the argument's name or from the columns that the function asks for. With
arrays, it follows from the type of x and from its shape beside that of y.

The solver needs one real number of y for each row. Any other y (complex, an image, several outputs) is laid out as
such rows by a `Flattening`.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgd.data.columns import ColumnReader
from jaxgd.data.description import Description, InputForm
from jaxgd.data.given import AsGiven, Given
from jaxgd.data.inputs import column_named, function_columns, is_table, read_observations
from jaxgd.data.source import Source
from jaxgd.data.tables import Table, as_column_values, open_table, read_values
from jaxgd.data.where import label_tests, select_rows
from jaxgd.errors import InputError
from jaxgd.messages import Option
from jaxgd.model.formula import match_column
from jaxgd.model.parameters import Shape
from jaxgd.model.python.flattening import Flattening, copied
from jaxgd.model.python.function import Function

# The rows of each column in the trial call that shows which columns a function reads. Their values do not matter.
_TRIAL_ROWS = 3


class _FunctionData(NamedTuple):
    """The user's data, with the form in which the function takes it."""

    reader: ColumnReader
    form: InputForm
    inputs: dict[str, str]  # from each input's name in the function to its name in the reader
    y: np.ndarray


def read_for_function(model: Callable[..., Any], given: Given, declared: frozenset[str]) -> Source:
    """Return the `Source` of a Python function, without its noise. The `declared` names are parameters in any case."""
    function = Function.of(model, declared)
    data = _open_table(function, given) if is_table(given.data) else _open_arrays(function, given)
    reader = data.reader
    columns = function_columns(data.form, [reader.numbers(column) for column in data.inputs.values()])
    selected = select_rows(reader, given.where, data.y.shape, given.many)

    name = getattr(model, "__name__", "f").replace("<lambda>", "f")
    description = Description(
        kind="function",
        text=f"{name}({', '.join((function.input_name, *function.names))})",
        target=given.y if isinstance(given.y, str) else "y",
        inputs=data.inputs,
        form=data.form,
    )
    if data.form != "array":
        function = dataclasses.replace(function, form=data.form, keys=tuple(data.inputs))
    source = Source(
        description=reader.annotate(description),
        parameters=function.names,
        columns=columns,
        y=data.y,
        table=reader.table,
        model=function,
        selected=selected,
        label_tests=() if selected is None else label_tests(reader, given.where, selected),
    )
    return _flattened(source, function, given) if _needs_flattening(data, given) else source


def _open_table(function: Function, given: Given) -> _FunctionData:
    """Open a file or a table. With no `y`, the observations are the column called y."""
    y_hint = ["y"] if given.y is None else [given.y] if isinstance(given.y, str) else []
    table = open_table(given.data, (*y_hint, function.input_name, *given.hints))
    y = match_column("y", table.names) if given.y is None else given.y
    reserved = {match_column(name, table.names) for name in (*given.named, y) if isinstance(name, str)}
    observations = read_observations(y, table, allow_complex=True)
    form, inputs = _inputs_in_table(function, table, reserved)
    return _FunctionData(ColumnReader(table, {}), form, inputs, observations)


def _inputs_in_table(function: Function, table: Table, reserved: set[str | None]) -> tuple[InputForm, dict[str, str]]:
    """Return the form in which a function takes a table, and the column for each of its inputs.

    The first of these that exists applies: the column that is named as the function's first argument, the columns that
    the function looks up by name, and all the columns that are not `reserved` for another use.
    """
    column = match_column(function.input_name, table.names, caseless=False)
    if column is not None:
        return "array", {function.input_name: column}
    recorder = _ColumnRecorder(table)
    with contextlib.suppress(Exception):  # a real fault in the function is reported when it is traced
        jax.eval_shape(lambda: function.call(recorder, np.ones(len(function.names))))
    if recorder.requested:
        return "mapping", {name: column_named(table, name) for name in recorder.requested}
    remaining = {name: name for name in table.names if name not in reserved}
    if not remaining:
        raise table.missing(function.input_name)
    return "array" if len(remaining) == 1 else "matrix", remaining


class _ColumnRecorder(Mapping[str, np.ndarray]):
    """Stands in for a table in a trial call of the function, and records the columns that it looks up."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.requested: dict[str, None] = {}  # an ordered set

    def __getitem__(self, name: str) -> np.ndarray:
        if not isinstance(name, str):
            raise TypeError("not a name")
        self.requested[name] = None
        return np.asarray(self.table.column(column_named(self.table, name))[:_TRIAL_ROWS])

    def __iter__(self) -> Iterator[str]:
        return iter(self.table.names)

    def __len__(self) -> int:
        return len(self.table.names)


def _open_arrays(function: Function, given: Given) -> _FunctionData:
    """Name the arrays in x. In `where`, the first of them can also be called x."""
    x = given.data
    input_name = function.input_name
    y = read_observations(given.y, None, allow_complex=True)
    form, arrays = _inputs_in_arrays(x, input_name, _curve_shape(y, given))
    has_times = form == "array" and arrays[input_name].dtype.kind in "mM" and not isinstance(x, AsGiven)
    x_with_clock = dict.fromkeys(("x", input_name), read_values(x, "x")) if has_times else {}
    reader = ColumnReader(None, {"y": y, "x": next(iter(arrays.values())), **arrays, **x_with_clock})
    return _FunctionData(reader, form, {name: name for name in arrays}, y)


def _curve_shape(y: np.ndarray, given: Given) -> Shape:
    """Return the shape of the observations of one curve."""
    return y.shape[1:] if given.many else y.shape


def _inputs_in_arrays(x: Any, input_name: str, curve_shape: Shape) -> tuple[InputForm, dict[str, np.ndarray]]:
    """Return the form of an x that is not a table, and the arrays in it by name."""
    is_as_given = isinstance(x, AsGiven)
    if is_as_given and not isinstance(x.x, np.ndarray):
        return _inputs_in_object(x.x, input_name)
    if _is_tuple_of_inputs(x, curve_shape):
        return "tuple", {f"x{index + 1}": as_column_values(item, "x") for index, item in enumerate(x)}
    array = x.x if is_as_given else as_column_values(x, "x")
    if _is_stack_of_inputs(array, curve_shape, allow_ravelled=is_as_given):
        return "stack", {f"x{index + 1}": item for index, item in enumerate(array)}
    return "array", {input_name: array}


def _is_tuple_of_inputs(x: Any, curve_shape: Shape) -> bool:
    """Return whether x is a tuple with an array for each input, and not a tuple with an entry for each row."""
    if type(x) is not tuple or not x or not np.ndim(x[0]):
        return False
    return hasattr(x[0], "shape") or (len(x),) != curve_shape[:1]


def _is_stack_of_inputs(x: np.ndarray, curve_shape: Shape, allow_ravelled: bool) -> bool:
    """Return whether the first axis of x runs over the inputs, as that of ``np.mgrid`` does, and not over the rows.

    With `allow_ravelled`, y may hold the points of the other axes in one dimension, as `curve_fit` has it.
    """
    if x.ndim <= 1 or x.shape[: len(curve_shape)] == curve_shape:
        return False
    is_grid = x.ndim > 2 and x.shape[1:] == curve_shape[: x.ndim - 1]
    return is_grid or (allow_ravelled and curve_shape == (math.prod(x.shape[1:]),))


def _inputs_in_object(x: Any, input_name: str) -> tuple[InputForm, dict[str, np.ndarray]]:
    """Return the form of an x of any type, and the finite numeric arrays that it is or that it holds by name.

    The function receives x itself. The arrays tell the search the scale of the inputs, and a zero stands in for them
    if there are none.
    """
    has_names = isinstance(x, Mapping) or (hasattr(x, "iloc") and x.ndim == 2)
    parts = dict(x.items()) if has_names else {input_name: x}
    arrays = {name: np.asarray(part) for name, part in parts.items() if type(name) is str and hasattr(part, "dtype")}
    numeric = {name: array.astype(float) for name, array in arrays.items() if array.dtype.kind in "fiu" and array.size}
    finite = {name: array for name, array in numeric.items() if np.isfinite(array).all()}
    if not finite:
        return "object", {input_name: np.zeros(1)}
    return "array" if input_name in finite else "mapping", finite


def _needs_flattening(data: _FunctionData, given: Given) -> bool:
    """Return whether the data is anything other than rows of x with one real number of y for each."""
    has_one_real_per_row = data.y.dtype.kind == "f" and _curve_shape(data.y, given)[1:] in ((), (1,))
    return not has_one_real_per_row or data.form in ("tuple", "stack") or isinstance(given.data, AsGiven)


def _flattened(source: Source, function: Function, given: Given) -> Source:
    """Return the source with a row for each real number in y, and with its inputs and selection laid out to match."""
    if given.by is not None or given.sigma_x is not None:
        raise InputError(
            "{keyword} needs x as an array of rows or a table, and one real number in y for each row. For several "
            "curves on the same x, stack them along a first axis of Y.",
            code="option_needs_rows",
            keyword=Option("sigma_x" if given.by is None else "by"),
        )
    shape = _curve_shape(source.y, given)
    if not source.y.size or not shape:
        raise InputError(
            "y must hold one number for each row, but has shape {shape}.", code="y_shape", shape=source.y.shape
        )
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
