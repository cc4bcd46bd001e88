"""Turns a Python function, written as for `curve_fit`, into a `Model`.

A model takes each parameter and then each (rows, ...) column, and gives (rows,) real values. `Function` adapts the
user's signature and the user's shapes to that. It then makes the best model that it can:

1. a trace of one row, if a trace with a symbolic number of rows shows that each row is treated alone;
2. a trace of all the rows together, for a function such as a convolution;
3. a model that calls the function on the host.

Models are cached twice. A function with an unchanged fingerprint is not traced again, and an equal trace gets the same
`Model`, with the analyses that it has already made.
"""

import contextlib
import dataclasses
import functools
import inspect
import math
import operator
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.backend.devices import own_settings
from jaxgd.backend.tracing import Traced, contents, trace, unjitted
from jaxgd.model.model import Model, placeholder
from jaxgd.model.parameters import Parameters, Shape
from jaxgd.model.python.fingerprint import fingerprint
from jaxgd.model.python.flattening import Flattening, copied, shaped_like_y
from jaxgd.model.python.host import Host
from jaxgd.model.python.numpy_tracing import Route, by_either_route, call_traced
from jaxgd.model.python.row_wise import any_rows, works_row_by_row
from jaxgd.model.python.signature import arguments_of, has_numeric_default, numbered_names, parameter_names
from jaxgd.model.python.snapshot import snapshot
from jaxgd.model.python.tolerances import MAX_CACHED_CONSTANTS, MAX_OUTPUTS_ROW_WISE

# Returns (rows,) traced values from a route, the parameters and the columns.
_RowValues = Callable[[Route, Sequence[Array], Sequence[Array]], Array]


@dataclasses.dataclass(frozen=True)
class Function:
    """A user's function, with all that is needed to call it. Given the sizes of the data, it returns its model."""

    function: Callable[..., Any]
    input_name: str
    arguments: Sequence[inspect.Parameter]  # those after the input
    names: tuple[str, ...]  # of its parameters
    form: str = "array"  # how it takes its columns: one "array", a "tuple", a "stack" or a "mapping"
    keys: tuple[str, ...] = ()  # of a mapping
    flattening: Flattening | None = None  # unless x is a list of rows, and y one real number for each
    on_host: bool = False  # whether it must not be traced

    @classmethod
    def of(cls, function: Any, declared: Iterable[str]) -> "Function":
        """Return the `Function` for a callable. The `declared` names are parameters whatever their defaults are."""
        input_name, arguments = arguments_of(function)
        return cls(function, input_name=input_name, arguments=arguments, names=parameter_names(arguments, declared))

    @property
    def defaults(self) -> dict[str, float]:
        """The starting values that the signature gives."""
        return {argument.name: argument.default for argument in self.arguments if has_numeric_default(argument)}

    def frozen_copy(self, rows: int, on_host: bool) -> "Function":
        """Return a copy that later changes to the function's variables do not reach. `rows` is as for `snapshot`."""
        return dataclasses.replace(self, function=snapshot(unjitted(self.function), rows, keep_jit=on_host))

    def call(self, x: Any, params: Iterable[Any], route: Route = operator.call) -> Any:
        """Return the function's own result for the input `x` and the `params` in order, calling it by `route`."""
        named = dict(zip(self.names, params, strict=True))
        positional: list[Any] = []
        for argument in self.arguments:
            if argument.kind == argument.VAR_POSITIONAL:
                positional += map(named.pop, numbered_names(argument.name, self.names))
            elif argument.kind < argument.VAR_POSITIONAL:
                positional.append(named.pop(argument.name, argument.default))
        return route(unjitted(self.function), x, *positional, **named)

    def packed(self, inputs: Sequence[Any], xp: Any = np) -> Any:
        """Return the columns as the one input that the function takes. `xp` is NumPy or `jax.numpy`."""
        if self.form == "mapping":
            return dict(zip(self.keys, inputs, strict=True))
        if self.form == "tuple":
            return tuple(inputs)
        return xp.stack(inputs) if self.form == "stack" else inputs[0]

    def values(self, *arguments: np.ndarray) -> np.ndarray:
        """Return (rows,) real values from the function itself, for each parameter and then each column.

        A function that cannot take an array is called for one row at a time.
        """
        params = arguments[: len(self.names)]
        columns = arguments[len(self.names) :]
        x = self._whole_input(columns, np)
        try:
            result = self.call(x, params)
        except (TypeError, ValueError) as error:
            if self.flattening or not _wants_a_scalar(error):
                raise
            result = self.call(map(self.packed, zip(*columns, strict=True)), params, _call_for_each_row)
        return self._as_rows(result.filled(np.nan) if isinstance(result, np.ma.MaskedArray) else result, columns, np)

    def __call__(self, shapes: tuple[Shape, ...], fixed: frozenset[str], rows: int, widths: tuple[Shape, ...]) -> Model:
        """Return the model of the function, with the values that its variables have at this moment.

        Args:
            shapes: of each parameter.
            fixed: the names of the parameters that are not fitted.
            rows, widths: each column has the shape ``(rows, *width)``.
        """

        def traced_model() -> Model | None:
            return None if self.on_host else self._traced_model(Parameters(self.names, shapes, fixed), rows, widths)

        content = None if self.flattening or self.on_host else fingerprint(self.function)
        key = content, self.names, shapes, fixed, self.form, self.keys, rows, widths
        model = traced_model() if content is None else _cached(key, traced_model)
        if model is not None:
            return model
        host = Host(self.values, shapes, tuple((rows, *width) for width in widths))
        return Model(host.traced(), Parameters(self.names, shapes, fixed), row_wise=False, host=host)

    def _traced_model(self, parameters: Parameters, rows: int, widths: tuple[Shape, ...]) -> Model | None:
        """Return None if the function cannot be traced, or is faulty. Calling it on the host will tell which."""
        count = len(self.names)

        def traced(row_values: _RowValues, rows: Any, route: Route) -> Traced:
            def function(*arguments: Array) -> Array:
                return row_values(route, arguments[:count], arguments[count:])

            shapes = (*parameters.shapes, *((rows, *width) for width in widths))
            with own_settings(), np.errstate(all="ignore"):
                return trace(function, *map(placeholder, shapes), hoist=True, forward=True)

        if self._may_be_row_wise():
            with contextlib.suppress(Exception):
                for_any_rows, route = by_either_route(functools.partial(traced, self._values_by_point, any_rows()))
                if works_row_by_row(for_any_rows.program.jaxpr):
                    for_one_row = traced(self._values_by_point, 1, route)
                    return _shared(Model(for_one_row, parameters, row_wise=True, translated=route is call_traced))
        with contextlib.suppress(Exception):
            for_all_rows, route = by_either_route(functools.partial(traced, self._values_at_once, rows))
            return _shared(Model(for_all_rows, parameters, row_wise=False, translated=route is call_traced))
        return None

    def _may_be_row_wise(self) -> bool:
        if self.flattening is None:
            return True
        return bool(self.flattening.points) and math.prod(self.flattening.outputs) <= MAX_OUTPUTS_ROW_WISE

    def _values_at_once(self, route: Route, params: Sequence[Array], columns: Sequence[Array]) -> Array:
        """Return (rows,) traced values from one call with the whole input."""
        return self._as_rows(self.call(self._whole_input(columns, jnp), params, route), columns, jnp)

    def _values_by_point(self, route: Route, params: Sequence[Array], columns: Sequence[Array]) -> Array:
        """Return (rows,) traced values, where each row is a point of its own and picks one of that point's outputs."""
        flattening = self.flattening
        if flattening is None:
            return self._values_at_once(route, params, columns)
        *inputs, number_in_point, _ = columns
        (rows,) = number_in_point.shape
        result = jnp.asarray(self.call(self.packed(inputs, jnp), params, route))
        result = shaped_like_y(result, (rows, *flattening.outputs), flattening.is_complex, jnp)
        result = result.reshape(rows, math.prod(flattening.outputs))
        if flattening.is_complex:
            result = jnp.concatenate([result.real, result.imag], axis=1)
        # A chain of selections, unlike a gather, shows the graph that the result is linear in each output.
        values, *others = [jax.lax.index_in_dim(result, number, 1, keepdims=False) for number in range(result.shape[1])]
        for number, other in enumerate(others, 1):
            values = jnp.where(number_in_point == number, other, values)
        return values

    def _whole_input(self, columns: Sequence[Any], xp: Any) -> Any:
        return copied(self.flattening.x) if self.flattening else self.packed(columns, xp)

    def _as_rows(self, result: Any, columns: Sequence[Any], xp: Any) -> Any:
        """Return the (rows,) real values in the function's result for the whole input."""
        flattening = self.flattening
        if flattening is None:
            return shaped_like_y(xp.asarray(result), columns[0].shape[:1], is_complex=False, xp=xp)
        result = shaped_like_y(xp.asarray(result), flattening.shape, flattening.is_complex, xp)
        row_numbers = columns[-1]
        return flattening.flat(result, xp)[row_numbers.astype(int)]


def _call_for_each_row(function: Callable[..., Any], rows: Iterable[Any], /, *args: Any, **named: Any) -> list[Any]:
    return [function(x, *args, **named) for x in rows]


def _wants_a_scalar(error: Exception) -> bool:
    """Return whether this is how `if`, `math` or `quad` fail on an array."""
    return isinstance(error, TypeError) or re.search("truth value|Python scalar|a sequence", str(error)) is not None


def _shared(model: Model) -> Model | None:
    """Return an earlier model with the same trace and constants, if there is one, and otherwise `model`."""
    traced = model.traced
    if sum(map(np.size, traced.constants)) > MAX_CACHED_CONSTANTS:
        return model
    key = traced.program, *map(contents, traced.constants), model.parameters, model.row_wise, model.translated
    return _cached(key, lambda: model)


@dataclasses.dataclass(frozen=True)
class _CacheEntry:
    """An argument for `lru_cache` that is compared by its key alone."""

    key: Hashable
    make: list[Callable[[], Model | None]] = dataclasses.field(compare=False)


def _cached(key: Hashable, make: Callable[[], Model | None]) -> Model | None:
    """Return what was made for an equal key, or else ``make()``."""
    return _made_once(_CacheEntry(key, [make]))


@functools.lru_cache(maxsize=128)
def _made_once(entry: _CacheEntry) -> Model | None:
    return entry.make.pop()()  # the list is emptied, so that the cache keeps no user's function alive
