"""A model's values at given parameters, their standard errors and their derivatives, for any number of curves and rows.

`values` has a row of all the parameters, free and fixed, for each lane. Each of the `columns` has the shape (lanes or
1, rows, ...). Results are (lanes, rows). The work is cut into calls of a few standard sizes, so that new lengths seldom
compile anything and no call holds a whole Jacobian.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.backend.devices import Devices
from jaxgd.backend.unstable import as_one_kernel
from jaxgd.data.arrays import standard_length
from jaxgd.model.elementary import finite
from jaxgd.model.model import Known, Model
from jaxgd.problem import Problem
from jaxgd.runtime.compiling import Recipe, compiled
from jaxgd.runtime.sizes import CPU_POINTS, GPU_POINTS

# From the model, the (p,) free parameters, the known numbers, the columns and a lane's matrix: a number for each row.
_RowFunction = Callable[[Model, Array, Known, list[Array], Any], Array]


def evaluate(
    model: Model, values: np.ndarray, columns: Sequence[np.ndarray], devices: Devices, rough: bool = False
) -> np.ndarray:
    """Return the model's values. With `rough`, a host function may give only a few digits."""
    return _by_calls(_predictions, model, values, columns, devices, None, rough)


def standard_errors(
    model: Model, values: np.ndarray, columns: Sequence[np.ndarray], devices: Devices, factor: np.ndarray
) -> np.ndarray:
    """Return the standard errors of the model's values, given each lane's (k, p) `factor` F of the covariance FᵀF."""
    return _by_calls(_standard_errors, model, values, columns, devices, factor)


def directional_derivatives(
    model: Model, values: np.ndarray, columns: Sequence[np.ndarray], devices: Devices, directions: np.ndarray
) -> np.ndarray:
    """Return (lanes, k, rows): the derivatives of the model's values along each lane's (k, p) `directions`."""
    along_each = [
        _by_calls(_derivatives, model, values, columns, devices, directions[:, [index]])
        for index in range(directions.shape[1])
    ]
    return np.stack(along_each, axis=1)


def weighted_residuals(problem: Problem, params: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """Return observation minus prediction for (lanes, p) `params`, times each row's weight. An absent row is NaN."""
    data = problem.data.curves(curves).uncorrelated()
    residuals = data.y - evaluate(problem.model, problem.with_fixed(params), data.columns, problem.devices)
    return residuals if data.weight is None else residuals * data.weight


def jacobian_at(problem: Problem, values: np.ndarray) -> np.ndarray:
    """Return the (p, rows) derivatives of the first curve's predictions, for one vector of `values`."""
    model = problem.model
    devices = problem.devices.first
    known = Known._make([problem.known, model.arrays])
    arguments = values[: model.size], known, [column[0] for column in problem.data.columns]

    def jacobian(*arguments: Any) -> Array:
        return finite(model.linearize(*arguments).jacobian)

    recipe = functools.partial(Recipe, function=jacobian, arguments=arguments, devices=devices, identity=None)
    shapes = tuple(leaf.shape for leaf in jax.tree.leaves(arguments))
    return model.call(compiled((model.key, shapes, "jacobian", devices), recipe), *arguments)


def _predictions(model: Model, params: Array, known: Known, columns: list[Array], _: None) -> Array:
    return model.predict(params, known, columns)


def _derivatives(model: Model, params: Array, known: Known, columns: list[Array], direction: Array) -> Array:
    return jnp.sum(direction[0, :, None] * finite(model.linearize(params, known, columns).jacobian), axis=0)


def _standard_errors(model: Model, params: Array, known: Known, columns: list[Array], factor: Array) -> Array:
    predictions, jacobian, _ = model.linearize(params, known, columns)
    components = jnp.sum(factor[:, :, None] * finite(jacobian), axis=1)
    largest = jnp.maximum(jnp.max(jnp.abs(components), axis=0), np.finfo(float).tiny)  # so that no square overflows
    errors = largest * jnp.sqrt(jnp.sum((components / largest) ** 2, axis=0))
    return jnp.where(jnp.isnan(predictions), jnp.nan, errors)


def _by_calls(
    function: _RowFunction,
    model: Model,
    values: np.ndarray,
    columns: Sequence[np.ndarray],
    devices: Devices,
    matrices: np.ndarray | None,
    rough: bool = False,
) -> np.ndarray:
    """Return `function` of every lane and row, one tile of lanes × rows at a time."""
    devices = devices.first
    lanes = len(values)
    rows = columns[0].shape[1]
    width, length = _tile_shape(model, lanes, rows, devices)
    results = np.empty((lanes, rows))
    for lane, row in itertools.product(range(0, lanes, width), range(0, rows, length)):
        of_lanes = [column if len(column) == 1 else _padded(column, lane, width) for column in columns]
        tile_columns = [_padded(column, row, length, axis=1) for column in of_lanes]
        tile_matrices = None if matrices is None else _padded(matrices, lane, width)
        per_tile = _padded(values, lane, width), tile_matrices, tile_columns
        arguments = *per_tile, model.numbers, model.arrays
        key = model.key, tuple(leaf.shape for leaf in jax.tree.leaves(per_tile)), function, devices
        program = compiled(key, functools.partial(_recipe, function, model, arguments, devices))
        tile = model.call(program, *arguments, rough=rough)
        results[lane : lane + width, row : row + length] = tile[: lanes - lane, : rows - row]
    return results


def _tile_shape(model: Model, lanes: int, rows: int, devices: Devices) -> tuple[int, int]:
    """Return the lanes and the rows of one call."""
    points = CPU_POINTS if devices.on_cpu else GPU_POINTS // 2 ** (model.size // 8)
    # The more work there is, the closer are the standard lengths, since much padding would cost more than compiling.
    growth = 2 if rows > CPU_POINTS else 16 if lanes == 1 else 4
    length = min(standard_length(rows, 64, growth), points) if model.row_wise else max(rows, 1)
    if lanes == 1 or model.sequential:
        return 1, length
    return min(max(1, points // length), standard_length(lanes, 256, 16)), length


def _padded(array: np.ndarray, start: int, count: int, axis: int = 0) -> np.ndarray:
    """Return `count` entries from `start` along `axis`. Past the end, the last one repeats."""
    if start + count <= array.shape[axis]:
        return array[(slice(None),) * axis + (slice(start, start + count),)]
    return array.take(np.arange(start, start + count), axis, mode="clip")


def _recipe(function: _RowFunction, model: Model, arguments: tuple[Any, ...], devices: Devices) -> Recipe:
    def of_tile(values: Array, matrices: Any, columns: list[Array], numbers: Array, arrays: Any) -> Array:
        def of_lane(lane_values: Array, matrix: Any, lane_columns: list[Array]) -> Array:
            known = Known(jnp.concatenate([lane_values[model.size :], numbers]), arrays)
            return function(model, lane_values[: model.size], known, lane_columns, matrix)

        axes = [None if len(column) == 1 else 0 for column in columns]
        columns = [column[0] if len(column) == 1 else column for column in columns]
        return jax.vmap(of_lane, (0, 0, axes))(values, matrices, columns)

    one_kernel = model.simple and devices.on_cpu
    return Recipe(
        function=as_one_kernel(of_tile) if one_kernel else of_tile,
        arguments=arguments,
        devices=devices,
        identity=repr((function.__name__, model.key)) if isinstance(model.key, str) else None,
        one_kernel=one_kernel,
    )
