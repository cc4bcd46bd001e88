"""A model's values at given parameters, or their standard errors, for any number of curves and rows."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.backend import devices
from jaxgd.backend.unstable import as_one_kernel
from jaxgd.data.arrays import standard_length
from jaxgd.model.elementary import finite
from jaxgd.model.model import Known, Model
from jaxgd.problem import Problem
from jaxgd.runtime.compiling import Recipe, compiled
from jaxgd.runtime.layout import CPU_POINTS, GPU_POINTS


def evaluate(
    model: Model,
    values: np.ndarray,
    columns: Sequence[np.ndarray],
    place: devices.Devices,
    factor: Any = None,
    rough: bool = False,
    signed: bool = False,
) -> np.ndarray:
    """(lanes, rows), from a row of `values` for each lane and columns of shape (lanes or 1, rows, ...).

    Given for each lane a `factor` F of the free parameters' covariance FᵀF, it gives the standard errors instead.
    If F has one row, `signed` makes that the derivative along it.
    """
    lanes, rows, place = len(values), columns[0].shape[1], place.first
    # A call is small enough that an interval never holds a whole Jacobian.
    points = CPU_POINTS if place.on_cpu else GPU_POINTS // 2 ** (model.size // 8)
    growth = 2 if rows > CPU_POINTS else 16 if lanes == 1 else 4  # much padding would cost more than compiling
    length = min(standard_length(rows, 64, growth), points) if model.row_wise else max(rows, 1)
    width = 1 if lanes == 1 or model.sequential else min(max(1, points // length), standard_length(lanes, 256, 16))
    found = np.empty((lanes, rows))

    def padded(array: np.ndarray, start: int, count: int, axis: int = 0) -> np.ndarray:
        if start + count <= array.shape[axis]:
            return array[(slice(None),) * axis + (slice(start, start + count),)]
        return array.take(np.arange(start, start + count), axis, mode="clip")

    for lane, row in itertools.product(range(0, lanes, width), range(0, rows, length)):
        parts = [padded(each if len(each) == 1 else padded(each, lane, width), row, length, 1) for each in columns]
        own = padded(values, lane, width), None if factor is None else padded(factor, lane, width)
        arguments = own, parts, model.numbers, model.arrays
        shapes = tuple(leaf.shape for leaf in jax.tree.leaves(arguments[:2]))
        identity = repr(("evaluate", model.key, factor is None, signed)) if isinstance(model.key, str) else None
        one_kernel, function = model.simple and place.on_cpu, functools.partial(_lanes, model, signed)
        function = as_one_kernel(function) if one_kernel else function  # type: ignore[assignment]
        recipe = functools.partial(Recipe, function, arguments, place, identity, one_kernel)
        program = compiled((model.key, shapes, factor is None, signed, place), recipe)
        part = model.call(program, *arguments, rough=rough)
        found[lane : lane + width, row : row + length] = part[: lanes - lane, : rows - row]
    return found


def _lanes(
    model: Model, signed: bool, own: tuple[Array, Array | None], columns: list[Array], numbers: Array, arrays: Any
) -> Array:
    def one(values: Array, factor: Array | None, columns: list[Array]) -> Array:
        params, known = values[: model.size], Known(jnp.concatenate([values[model.size :], numbers]), arrays)
        if factor is None:
            return model.predict(params, known, columns)
        predictions, jacobian, _ = model.linearize(params, known, columns)
        parts = jnp.sum(factor[:, :, None] * finite(jacobian), axis=1)
        if signed:
            return parts[0]
        largest = jnp.maximum(jnp.max(jnp.abs(parts), axis=0), np.finfo(float).tiny)  # so that no square overflows
        return jnp.where(jnp.isnan(predictions), jnp.nan, largest * jnp.sqrt(jnp.sum((parts / largest) ** 2, axis=0)))

    axes = [None if len(column) == 1 else 0 for column in columns]
    return jax.vmap(one, (0, 0, axes))(*own, [column[0] if len(column) == 1 else column for column in columns])


def jacobian_at(problem: Problem, values: np.ndarray) -> np.ndarray:
    """(free parameters, rows), of the first curve's predictions."""
    model, place = problem.model, problem.devices.first
    known: Any = problem.known, model.arrays
    arguments = values[: model.size], Known(*known), [column[0] for column in problem.data.columns]
    recipe = functools.partial(Recipe, lambda *given: finite(model.linearize(*given)[1]), arguments, place, None)
    shapes = tuple(leaf.shape for leaf in jax.tree.leaves(arguments))
    return model.call(compiled((model.key, shapes, "jacobian", place), recipe), *arguments)


def residuals(problem: Problem, params: np.ndarray, which: np.ndarray) -> np.ndarray:
    """Observation minus prediction for each lane, weighted, and NaN for an absent row."""
    data = problem.data.curves(which).uncorrelated()
    found = data.y - evaluate(problem.model, problem.with_fixed(params), data.columns, problem.devices)
    return found if data.weight is None else found * data.weight
