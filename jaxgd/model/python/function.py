"""Turns a Python function, written as for `curve_fit`, into a model.

It is traced through proxies that turn NumPy's calls into JAX's, or as it is if it is written for JAX. Failing both, it
runs on the host.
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
from jaxgd.errors import InputError
from jaxgd.model.evaluation import any_rows, works_row_by_row
from jaxgd.model.model import Model, placeholder
from jaxgd.model.parameters import Parameters, Shape
from jaxgd.model.python.fingerprint import fingerprint
from jaxgd.model.python.flattening import Flattening, checked, copied
from jaxgd.model.python.host import Host
from jaxgd.model.python.numpy_tracing import by_either_route, call_traced
from jaxgd.model.python.snapshot import snapshot

# A model is remembered, with its analyses, only if it closes over fewer numbers than this.
SMALL = 10_000
# Each row works out all the outputs of its point, so with more than these it is quicker to take the function whole.
FEW = 8


@dataclasses.dataclass(frozen=True)
class Function:
    """A function with all that is needed to call it. Given the sizes, it makes its model."""

    function: Callable[..., Any]
    input_name: str  # the name of its input
    arguments: Sequence[inspect.Parameter]  # those after it
    names: tuple[str, ...]  # of its parameters
    form: str = "array"  # of its input, as in `Description`
    keys: tuple[str, ...] = ()  # of a mapping
    flattening: Flattening | None = None  # unless x is a list of rows, and y one real number for each
    on_host: bool = False

    @classmethod
    def of(cls, function: Any, declared: Iterable[str]) -> "Function":
        """An argument with a default is a parameter if that is a number, as in `curve_fit`, or if it is `declared`."""
        first, rest = arguments_of(function)
        names: list[str] = []
        for item in rest:
            if item.kind == item.VAR_POSITIONAL:
                names += _numbered(item.name, declared, needed=not names)
            elif item.kind != item.VAR_KEYWORD and (
                item.default is item.empty or has_numeric_default(item) or item.name in declared
            ):
                names.append(item.name)
        if not names:
            raise InputError("The function has no parameter to fit. Write it as f(x, a, b), with the input first.")
        return cls(function, first, rest, tuple(names))

    @property
    def defaults(self) -> dict[str, float]:
        return {item.name: item.default for item in self.arguments if has_numeric_default(item)}

    def frozen_copy(self, rows: int, on_host: bool) -> "Function":
        """A copy that later changes to the function's variables do not reach."""
        return dataclasses.replace(self, function=snapshot(unjitted(self.function), rows, keep_jit=on_host))

    def call(self, x: Any, params: Iterable[Any], through: Callable[..., Any] = operator.call) -> Any:
        named, positional = dict(zip(self.names, params, strict=True)), list[Any]()
        for item in self.arguments:
            if item.kind == item.VAR_POSITIONAL:
                positional += map(named.pop, _numbered(item.name, self.names))
            elif item.kind < item.VAR_POSITIONAL:
                positional.append(named.pop(item.name, item.default))
        return through(unjitted(self.function), x, *positional, **named)

    def packed(self, inputs: Sequence[Any], xp: Any = np) -> Any:
        """The arrays as the one input that the function takes."""
        if self.form == "mapping":
            return dict(zip(self.keys, inputs, strict=True))
        return tuple(inputs) if self.form == "tuple" else xp.stack(inputs) if self.form == "stack" else inputs[0]

    def values(self, *arguments: np.ndarray) -> np.ndarray:
        """The function itself, on the parameters and then the columns: a real number for each row."""
        params, columns = arguments[: len(self.names)], arguments[len(self.names) :]
        x = copied(self.flattening.x) if self.flattening else self.packed(columns)
        try:
            result = self.call(x, params)
        except (TypeError, ValueError) as error:
            if self.flattening or not _wants_a_scalar(error):
                raise
            result = self.call(map(self.packed, zip(*columns, strict=True)), params, _row_by_row)
        return self._rows(result.filled(np.nan) if isinstance(result, np.ma.MaskedArray) else result, columns, np)

    def _rows(self, result: Any, columns: Sequence[Any], xp: Any) -> Any:
        if (flattening := self.flattening) is None:
            return checked(xp.asarray(result), columns[0].shape[:1], False, xp)
        result = checked(xp.asarray(result), flattening.shape, flattening.is_complex, xp)
        return flattening.flat(result, xp)[columns[-1].astype(int)]

    def _whole(self, through: Any, params: Sequence[Array], columns: Sequence[Array]) -> Array:
        x = copied(self.flattening.x) if self.flattening else self.packed(columns, jnp)
        return self._rows(self.call(x, params, through), columns, jnp)

    def _by_points(self, through: Any, params: Sequence[Array], columns: Sequence[Array]) -> Array:
        """With each row as a point of its own, from whose outputs it picks one."""
        if (flattening := self.flattening) is None:
            return self._whole(through, params, columns)
        *inputs, picks, _ = columns
        result = jnp.asarray(self.call(self.packed(inputs, jnp), params, through))
        result = checked(result, (*picks.shape, *flattening.outputs), flattening.is_complex, jnp)
        result = result.reshape(*picks.shape, math.prod(flattening.outputs))
        result = jnp.concatenate([result.real, result.imag], axis=1) if flattening.is_complex else result
        parts = [jax.lax.index_in_dim(result, at, 1, keepdims=False) for at in range(result.shape[1])]
        return functools.reduce(
            lambda chosen, at: jnp.where(picks == at, parts[at], chosen), range(1, len(parts)), parts[0]
        )

    def __call__(self, shapes: tuple[Shape, ...], fixed: frozenset[str], rows: int, widths: tuple[Shape, ...]) -> Model:
        """The model as the function is now, for columns of shape ``(rows, *width)``."""

        def traced() -> Model | None:
            return None if self.on_host else self._traced(Parameters(self.names, shapes, fixed), rows, widths)

        known = None if self.flattening or self.on_host else fingerprint(self.function)
        key = known, self.names, shapes, fixed, self.form, self.keys, rows, widths
        if model := traced() if known is None else _remembered(_Recipe(key, [traced])):
            return model
        host = Host(self.values, shapes, tuple((rows, *width) for width in widths))
        return Model(host.traced(), Parameters(self.names, shapes, fixed), row_wise=False, host=host)

    def _traced(self, parameters: Parameters, rows: int, widths: tuple[Shape, ...]) -> Model | None:
        """None if the function cannot be traced, or is faulty: calling it will tell which."""

        def traced(evaluate: Any, through: Any, rows: Any) -> Traced:
            shapes, count = (*parameters.shapes, *((rows, *width) for width in widths)), len(self.names)
            with own_settings(), np.errstate(all="ignore"):
                function = lambda *values: evaluate(through, values[:count], values[count:])  # noqa: E731
                return trace(function, *map(placeholder, shapes), hoist=True, forward=True)

        flattening = self.flattening
        if not flattening or (flattening.points and math.prod(flattening.outputs) <= FEW):
            with contextlib.suppress(Exception):
                for_any_rows, through = by_either_route(lambda route: traced(self._by_points, route, any_rows()))
                if works_row_by_row(for_any_rows.program.jaxpr):
                    return _model(traced(self._by_points, through, 1), parameters, True, through is call_traced)
        with contextlib.suppress(Exception):
            whole, through = by_either_route(lambda route: traced(self._whole, route, rows))
            return _model(whole, parameters, False, through is call_traced)
        return None


def arguments_of(function: Any) -> tuple[str, list[inspect.Parameter]]:
    """The name of the input, and the arguments after it."""
    try:
        first, *rest = inspect.signature(
            function.pyfunc if isinstance(function, np.vectorize) else function
        ).parameters.values()
    except (TypeError, ValueError):
        raise InputError(
            f'The model must be a formula, such as "a*x + b", or a function f(x, a, b). It is {function!r}.'
        ) from None
    return ("x", [first, *rest]) if first.kind == first.VAR_POSITIONAL else (first.name, rest)


def has_numeric_default(item: inspect.Parameter) -> bool:
    is_number = isinstance(item.default, int | float | np.integer | np.floating) and type(item.default) is not bool
    return is_number and item.kind != item.KEYWORD_ONLY


def _numbered(star: str, declared: Iterable[str], needed: bool = False) -> list[str]:
    """The parameters of ``*p`` are p0, p1 and so on, up to the last that is declared."""
    numbers = [int(found[1]) for name in declared if (found := re.fullmatch(rf"{star}(\d\d?\d?)", str(name)))]
    if needed and not numbers:
        raise InputError(
            f"The function takes *{star}, so its parameters have no names and no count. Write them out, as "
            f'f(x, a, b), or give init={{"{star}0": 1, "{star}1": 1}} with an entry for each.'
        )
    return [f"{star}{number}" for number in range(max(numbers, default=-1) + 1)]


def _model(traced: Traced, parameters: Parameters, row_wise: bool, translated: bool) -> Model:
    model = Model(traced, parameters, row_wise, translated=translated)
    if sum(map(np.size, traced.constants)) > SMALL:
        return model
    key = traced.program, *map(contents, traced.constants), parameters, row_wise, translated
    return _remembered(_Recipe(key, [lambda: model]))


def _row_by_row(function: Callable[..., Any], rows: Iterable[Any], /, *positional: Any, **named: Any) -> list[Any]:
    return [function(x, *positional, **named) for x in rows]


def _wants_a_scalar(error: Exception) -> bool:
    """Whether this is how `if`, `math` or `quad` fail on an array."""
    return isinstance(error, TypeError) or re.search("truth value|Python scalar|a sequence", str(error)) is not None


@dataclasses.dataclass(frozen=True)
class _Recipe:
    key: Hashable
    make: list[Callable[[], Any]] = dataclasses.field(compare=False)  # emptied, so that the cache holds no function


@functools.lru_cache(maxsize=128)
def _remembered(recipe: _Recipe) -> Any:
    return recipe.make.pop()()
