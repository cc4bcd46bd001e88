"""Turns a Python function, written as for `curve_fit`, into a model.

It is traced as it is, or through proxies that turn NumPy's calls into JAX's. Failing both, it runs on the host.
"""

import contextlib
import dataclasses
import functools
import inspect
import operator
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.backend.tracing import Traced, contents, trace, unjitted
from jaxgd.errors import InputError
from jaxgd.model.fingerprint import fingerprint
from jaxgd.model.host import Host
from jaxgd.model.jaxprs import works_row_by_row
from jaxgd.model.layout import Layout, Shape
from jaxgd.model.model import Model, placeholder
from jaxgd.model.numpy_tracing import TooLong, call_traced
from jaxgd.model.parameters import Parameters

# A model is remembered, with its analyses, only if it closes over fewer numbers than this.
SMALL = 10_000


def arguments(function: Any) -> tuple[str, list[inspect.Parameter]]:
    """The name of the input, and the arguments after it."""
    try:
        first, *rest = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise InputError(
            f'The model must be a formula, such as "a*x + b", or a function f(x, a, b). It is {function!r}.'
        ) from None
    return ("x", [first, *rest]) if first.kind == first.VAR_POSITIONAL else (first.name, rest)


def defaults(function: Any) -> dict[str, float]:
    """The arguments whose default is a number. As in `curve_fit` they are parameters, unless they are keyword-only."""
    return {item.name: item.default for item in arguments(function)[1] if _has_numeric_default(item)}


def _has_numeric_default(item: inspect.Parameter) -> bool:
    return type(item.default) in (int, float, np.float64) and item.kind != item.KEYWORD_ONLY


def parameter_names(function: Any, declared: Iterable[str]) -> tuple[str, tuple[str, ...]]:
    """The name of the input, and the parameters. Those of ``*p`` are the `declared` names p0, p1 and so on."""
    first, rest = arguments(function)
    names: list[str] = []
    for item in rest:
        if item.kind == item.VAR_POSITIONAL:
            numbers = [int(found[1]) for name in declared if (found := re.fullmatch(rf"{item.name}(\d\d?\d?)", name))]
            names += [f"{item.name}{number}" for number in range(max(numbers, default=-1) + 1)]
            if not names:
                raise InputError(
                    f"The function takes *{item.name}, so its parameters have no names and no count. Write them out, "
                    f'as f(x, a, b), or give init={{"{item.name}0": 1, "{item.name}1": 1}} with an entry for each.'
                )
        elif item.kind != item.VAR_KEYWORD and (
            item.default is item.empty or _has_numeric_default(item) or item.name in declared
        ):
            names.append(item.name)
    if not names:
        raise InputError("The function has no parameter to fit. Write it as f(x, a, b), with the input first.")
    return first, tuple(names)


@dataclasses.dataclass(frozen=True)
class Function:
    """A function with all that is needed to call it."""

    function: Callable[..., Any]
    names: tuple[str, ...]
    shapes: tuple[Shape, ...]
    fixed: frozenset[str]
    keys: tuple[str, ...] | None = None  # if its input is a mapping of columns
    layout: Layout | None = None  # unless y is one real number a row

    @functools.cached_property
    def _arguments(self) -> list[inspect.Parameter]:
        return arguments(self.function)[1]

    def call(self, x: Any, params: Iterable[Any], through: Callable[..., Any] = operator.call) -> Any:
        named, positional = dict(zip(self.names, params, strict=True)), []
        for item in self._arguments:
            if item.kind == item.VAR_POSITIONAL:
                positional += [named.pop(name) for name in self.names if re.fullmatch(rf"{item.name}\d+", name)]
            elif item.kind < item.VAR_POSITIONAL:
                positional.append(named.pop(item.name, item.default))
        return through(unjitted(self.function), x, *positional, **named)

    def _input(self, inputs: Sequence[Any]) -> Any:
        return dict(zip(self.keys, inputs, strict=True)) if self.keys else inputs[0]

    def values(self, *arguments: np.ndarray) -> np.ndarray:
        """The function itself, on the parameters and then the columns: a real number for each row."""
        params, columns = arguments[: len(self.names)], arguments[len(self.names) :]
        layout = self.layout or Layout(columns[0].shape[:1])
        inputs = layout.inputs(columns)
        try:
            result = self.call(self._input(inputs), params)
        except (TypeError, ValueError) as error:
            if not (layout.points and _wants_a_scalar(error)):
                raise
            inputs = [array.reshape(-1, *array.shape[len(layout.points) :]) for array in inputs]
            result = np.array([self.call(self._input(point), params) for point in zip(*inputs, strict=True)])
            result = result.reshape(*layout.points, *result.shape[1:])
        return layout.flat(layout.checked(np.ma.filled(result, np.nan) if np.ma.isMA(result) else np.asarray(result)))

    def _trace(self, rows: Any, widths: tuple[Shape, ...], through: Any, row_wise: bool) -> Traced:
        """If `row_wise`, each row is a point of its own, and its last column picks one of that point's outputs."""
        layout = self.layout or Layout((rows,))
        picks = row_wise and layout.picks
        layout = layout._replace(points=(rows,)) if row_wise else layout

        def flat(*values: Array) -> Array:
            params, columns = values[: len(self.names)], values[len(self.names) :]
            inputs = columns[:-1] if picks else layout.inputs(columns)
            result = layout.checked(jnp.asarray(self.call(self._input(inputs), params, through)), jnp)
            if not picks:
                return layout.flat(result, jnp) if len(result.shape) > 1 or layout.is_complex else result
            result = result.reshape(rows, -1)
            result = jnp.concatenate([result.real, result.imag], axis=1) if layout.is_complex else result
            return jnp.where(columns[-1][:, None] == np.arange(layout.each), result, 0).sum(axis=1)

        shapes = *self.shapes, *((rows, *width) for width in widths)
        with jax.enable_x64(True):
            return trace(flat, *map(placeholder, shapes), hoist=True, forward=True)

    def model(self, rows: int, widths: tuple[Shape, ...]) -> Model:
        """The model as the function is now, for columns of shape ``(rows, *width)``."""
        if (known := fingerprint(self.function)) is None:
            return self._traced_model(rows, widths) or self.host_model(rows, widths)
        key = known, self.names, self.shapes, self.fixed, self.keys, self.layout, rows, widths
        return _remembered(_Recipe(key, [lambda: self._traced_model(rows, widths)])) or self.host_model(rows, widths)

    def host_model(self, rows: int, widths: tuple[Shape, ...]) -> Model:
        host = Host(self.values, (*self.shapes, *((rows, *width) for width in widths)), rows)
        return Model(host.traced(), Parameters(self.names, self.shapes, self.fixed), False, numerical=True)

    def _traced_model(self, rows: int, widths: tuple[Shape, ...]) -> Model | None:
        """None if the function cannot be traced, or is faulty: calling it will tell which."""
        for through in (operator.call, call_traced) if self.layout is None or self.layout.points else ():
            with contextlib.suppress(Exception):
                if not works_row_by_row(self._trace(_any_rows(), widths, through, True).program.jaxpr):
                    break
                return self._model(self._trace(1, widths, through, True), True)
        for through in (call_traced, operator.call):
            try:
                return self._model(self._trace(rows, widths, through, False), False)
            except TooLong:
                break
            except Exception:
                continue
        return None

    def _model(self, traced: Traced, row_wise: bool) -> Model:
        def make() -> Model:
            return Model(traced, Parameters(self.names, self.shapes, self.fixed), row_wise)

        if sum(map(np.size, traced.constants)) > SMALL:
            return make()
        key = traced.program, *map(contents, traced.constants), self.names, self.fixed, row_wise
        return _remembered(_Recipe(key, [make]))


def _wants_a_scalar(error: Exception) -> bool:
    """Whether this is how `if`, `math` or `quad` fail on an array."""
    return isinstance(error, TypeError) or re.search("truth value|Python scalar|a sequence", str(error)) is not None


@functools.cache
def _any_rows() -> Any:
    return jax.export.symbolic_shape("rows")[0]


@dataclasses.dataclass(frozen=True)
class _Recipe:
    key: Hashable
    make: list[Callable[[], Any]] = dataclasses.field(compare=False)  # emptied, so that the cache holds no function


@functools.lru_cache(maxsize=128)
def _remembered(recipe: _Recipe) -> Any:
    return recipe.make.pop()()
