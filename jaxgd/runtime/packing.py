"""Packs a lane's arguments into one vector, and its results into another.

Handing JAX an array costs about as much as a step of a small fit does. So a call takes one (lanes, numbers) array and
returns one, whatever the number of fields. A vector has its scalars first, and then its arrays, flattened.
"""

import functools
import math
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.problem import Problem
from jaxgd.runtime.layout import scratch
from jaxgd.runtime.program import Field, Lanes


class Header(NamedTuple):
    """The scalars of a lane's arguments. The start, the two bounds, the known numbers and the state follow them."""

    max_steps: Any
    tolerance: Any
    gtol: Any
    scale: Any
    absolute: Any
    first_block: Any  # of the lane's curve, among the rows of the call
    end_block: Any  # one past its last
    lanes_used: Any  # of the call, whose other lanes are padding


_HEADER_LENGTH = len(Header._fields)


def pack_arguments(problem: Problem, lanes: Lanes, width: int, count: int, first_block: Any, blocks: int) -> np.ndarray:
    """Return a (width, numbers) array whose first `count` rows hold `lanes`. This thread's next call reuses it."""
    size = problem.model.size
    known = problem.known
    state_length = 0 if lanes.state is None else lanes.state.shape[-1]
    packed = scratch(threading.get_ident(), (width, _HEADER_LENGTH + 3 * size + len(known) + state_length))
    header = Header(
        max_steps=lanes.max_steps,
        tolerance=lanes.tolerance,
        gtol=lanes.gtol,
        scale=(problem.loss_scale or 1.0) if lanes.scale is None else lanes.scale,
        absolute=problem.absolute,
        first_block=first_block,
        end_block=first_block + blocks,
        lanes_used=count,
    )
    if np.ndarray in map(type, header):
        for index, value in enumerate(header):
            packed[:count, index] = value
    else:  # one assignment, which a small fit notices
        packed[:count, :_HEADER_LENGTH] = header

    vectors = packed[:count, _HEADER_LENGTH:]
    vectors[:, :size] = lanes.start
    vectors[:, size : 2 * size] = problem.low if lanes.low is None else lanes.low
    vectors[:, 2 * size : 3 * size] = problem.high if lanes.high is None else lanes.high
    if len(known):
        vectors[:, 3 * size : 3 * size + len(known)] = known
    if state_length:
        vectors[:, -state_length:] = lanes.state
    return packed


def unpack_arguments(packed: Array, size: int, known_length: int) -> tuple[Header, Lanes, Array]:
    """Return the header, the lane and the known numbers in one row of `pack_arguments`. JAX traces this."""
    header = Header(*jnp.unstack(packed[:_HEADER_LENGTH]))
    start, low, high, known, state = jnp.split(packed[_HEADER_LENGTH:], np.cumsum([size, size, size, known_length]))
    lane = Lanes(
        start=start,
        low=low,
        high=high,
        max_steps=header.max_steps.astype(jnp.int32),
        tolerance=header.tolerance,
        gtol=header.gtol,
        scale=header.scale,
        state=state,
    )
    return header, lane, known


def lanes_used(packed: Array) -> Array:
    """Return how many rows of `pack_arguments` are not padding."""
    return packed[0, Header._fields.index("lanes_used")]


def pack_results(results: Mapping[str, Any], fields: tuple[Field, ...]) -> Array:
    """Return the vector of one lane's `results`. JAX traces this."""
    scalars = [jnp.asarray(results[field.name], float) for field in fields if not field.shape]
    arrays = [results[field.name].ravel() for field in fields if field.shape]
    return jnp.concatenate([jnp.stack(scalars), *arrays])


def unpack_results(packed: Any, fields: tuple[Field, ...]) -> dict[str, Any]:
    """Return the results by name, from one vector of `pack_results` or a row for each lane, in NumPy or JAX.

    Those of type float are views of `packed`.
    """
    positions = _positions(fields)
    results = dict(zip(positions.scalars, packed.T[: len(positions.scalars)], strict=True))
    for field, part in positions.arrays:
        array = packed[..., part]
        results[field.name] = array if len(field.shape) == 1 else array.reshape(packed.shape[:-1] + field.shape)
    for field in positions.not_float:
        results[field.name] = results[field.name].astype(field.dtype)
    return results


class _Positions(NamedTuple):
    """Where the fields lie in a vector of results."""

    scalars: list[str]  # in order, from its start
    arrays: list[tuple[Field, slice]]
    not_float: list[Field]


@functools.lru_cache(maxsize=256)
def _positions(fields: tuple[Field, ...]) -> _Positions:
    scalars = [field.name for field in fields if not field.shape]
    arrays = []
    start = len(scalars)
    for field in fields:
        if field.shape:
            length = math.prod(field.shape)
            arrays.append((field, slice(start, start + length if length >= 0 else None)))
            start += length
    return _Positions(scalars, arrays, not_float=[field for field in fields if field.dtype is not float])
