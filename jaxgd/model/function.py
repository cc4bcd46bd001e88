"""Turns a Python function, written as for `curve_fit`, into a model."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.backend.tracing import Traced, contents, trace, unjitted
from jaxgd.errors import InputError
from jaxgd.model.fingerprint import fingerprint
from jaxgd.model.jaxprs import works_row_by_row
from jaxgd.model.model import Model, Parameters, Shape, placeholder


def parameter_names(function: Any, declared: Iterable[str]) -> tuple[str, tuple[str, ...]]:
    """The name of the input, and the parameters.

    An argument with a default is a parameter if that default is a number, as in `curve_fit`, or if it is `declared`.
    """
    try:
        first, *rest = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise InputError(
            f'The model must be a formula, such as "a*x + b", or a function f(x, a, b). It is {function!r}.'
        ) from None
    if first.kind == first.VAR_POSITIONAL or any(item.kind == item.VAR_POSITIONAL for item in rest):
        raise InputError("The function takes *args, so its parameters have no names. Write them out, as f(x, a, b).")

    def is_parameter(item: inspect.Parameter) -> bool:
        numeric = type(item.default) in (int, float) and item.kind != item.KEYWORD_ONLY
        return item.kind != item.VAR_KEYWORD and (item.default is item.empty or numeric or item.name in declared)

    names = tuple(item.name for item in rest if is_parameter(item))
    if not names:
        raise InputError("The function has no parameter to fit. Write it as f(x, a, b), with the input first.")
    return first.name, names


@dataclasses.dataclass(frozen=True)
class Function:
    """A function with all that is needed to trace it."""

    function: Callable[..., Any]
    names: tuple[str, ...]
    shapes: tuple[Shape, ...]
    fixed: frozenset[str]
    keys: tuple[str, ...] | None = None  # if its input is a mapping of columns

    def call(self, x: Any, params: Iterable[Any]) -> Any:
        named = dict(zip(self.names, params, strict=True))
        _, *items = inspect.signature(self.function).parameters.values()
        positional = [named.pop(item.name, item.default) for item in items if item.kind == item.POSITIONAL_ONLY]
        return unjitted(self.function)(x, *positional, **named)

    def _trace(self, rows: Any, widths: tuple[Shape, ...]) -> Traced:
        def flat(*values: Array) -> Array:
            params, columns = values[: len(self.names)], values[len(self.names) :]
            result = jnp.asarray(
                self.call(dict(zip(self.keys, columns, strict=True)) if self.keys else columns[0], params)
            )
            if result.shape not in ((), (rows,), (rows, 1)) or jnp.iscomplexobj(result):
                raise InputError(
                    f"The function returns {result.dtype} of shape {result.shape} for {rows} rows. "
                    "It must return one real number for each row."
                )
            return jnp.broadcast_to(result.reshape(result.shape[:1]), (rows,)).astype(np.float64)

        with jax.enable_x64(True):
            return trace(flat, *map(placeholder, self.shapes), *(placeholder((rows, *width)) for width in widths))

    def model(self, rows: int, widths: tuple[Shape, ...]) -> Model:
        """The model as the function is now, for columns of shape ``(rows, *width)``."""
        if (known := fingerprint(self.function)) is not None:
            key = known, self.names, self.shapes, self.fixed, self.keys, widths
            model = _remembered(_Recipe(key, lambda: self._traced_model(rows, widths)))
            if model.row_wise:
                return model
        return self._traced_model(rows, widths)

    def _traced_model(self, rows: int, widths: tuple[Shape, ...]) -> Model:
        def make() -> Model:
            layout = Parameters(self.names, self.shapes, self.fixed)
            return Model(self._trace(1, widths) if row_wise else traced, layout, row_wise)

        try:
            symbolic = self._trace(_any_rows(), widths)
            row_wise = _row_wise(symbolic.program)
        except Exception:  # it needs to know its length, or it is faulty: tracing it whole will tell
            row_wise = False
        try:
            traced = symbolic if row_wise else self._trace(rows, widths)
            key = traced.program, *map(contents, traced.constants), self.names, self.fixed, row_wise
            return _remembered(_Recipe(key, make))
        except InputError:
            raise
        except Exception as error:
            raise InputError(_explain(error)) from None


@functools.cache
def _any_rows() -> Any:
    return jax.export.symbolic_shape("rows")[0]


@functools.lru_cache(maxsize=64)
def _row_wise(program: Any) -> bool:
    return works_row_by_row(program.jaxpr)


@dataclasses.dataclass(frozen=True)
class _Recipe:
    key: Hashable
    make: Callable[[], Model] = dataclasses.field(compare=False)


@functools.lru_cache(maxsize=128)
def _remembered(recipe: _Recipe) -> Model:
    return recipe.make()


def _explain(error: Exception) -> str:
    errors = jax.errors
    if isinstance(error, errors.TracerBoolConversionError) or "truth value" in str(error):
        return (
            "The function branches on its input or on a parameter (if, and, or, min, max), which JAX cannot "
            "differentiate. Write jnp.where(condition, a, b), jnp.minimum or jnp.maximum instead."
        )
    if isinstance(error, errors.NonConcreteBooleanIndexError) or "immutable" in str(error):
        return "The function selects or assigns rows by a mask. Write jnp.where(mask, a, b) instead."
    converts = errors.TracerArrayConversionError, errors.ConcretizationTypeError, errors.TracerIntegerConversionError
    if isinstance(error, converts) or "converted to Python scalars" in str(error):
        return (
            "The function calls numpy, scipy or math on its input or on a parameter, which JAX cannot differentiate. "
            "Use jax.numpy instead (import jax.numpy as jnp): jnp.exp for np.exp or math.exp, and jax.scipy for scipy."
        )
    cause = str(error).strip().split("\n")[0]
    return (
        f"The function fails when called as f(x, parameters...): {type(error).__name__}: {cause} "
        "Rows are along the first axis of x, and a parameter is a single number unless init gives it an array."
    )
