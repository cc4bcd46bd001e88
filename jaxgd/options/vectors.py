"""From values by name, as in `init`, `fixed` and `bounds`, to a vector of parameters.

The vector has the order of `Parameters`: the free parameters and then the fixed ones, with each array-valued parameter
ravelled. Its length is `Parameters.total`.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxgd.data.tables import as_numbers
from jaxgd.errors import InputError
from jaxgd.messages import Message, Option
from jaxgd.model.parameters import Parameters, Shape

# Nearly every value has one of these types, and needs no conversion.
_PLAIN_NUMBER_TYPES = (float, int, np.float64)


def parameter_shapes(
    names: tuple[str, ...], init: Sequence[Mapping[str, Any]], fixed: Mapping[str, Any], curves: int | None
) -> tuple[Shape, ...]:
    """Return the shape of each parameter: that of its first array in `init` or `fixed`, or else that of a scalar.

    If a value in `init` has a first axis as long as the number of `curves`, that axis is not part of the shape.
    """
    shapes: dict[str, Shape] = {}
    for start in init:
        for name, value in start.items():
            if type(value) not in _PLAIN_NUMBER_TYPES:
                shape = _shape_of_value(name, value)
                shapes.setdefault(name, shape[1:] if shape[:1] == (curves,) else shape)
    for name, value in fixed.items():
        if type(value) not in _PLAIN_NUMBER_TYPES and not isinstance(value, str):  # a string is a tie
            shapes.setdefault(name, _shape_of_value(name, value))
    return tuple([shapes.get(name, ()) for name in names])


def _shape_of_value(name: str, value: Any) -> Shape:
    shape = as_numbers(value, f'the value of "{name}"').shape
    if 0 in shape:
        raise InputError('The value of "{name}" is an empty array.', code="empty_parameter", name=name)
    return shape


def parameter_vector(
    parameters: Parameters,
    values: Mapping[str, Any],
    keyword: str,
    default: float = math.nan,
    *,
    curves: int | None = None,
    allow_infinite: bool = False,
) -> np.ndarray:
    """Return the `values` of the option `keyword` as a (total,) vector, with `default` where a name is left out.

    One number stands for every entry of an array-valued parameter. A value may also have a first axis with an entry for
    each of the `curves`, and the result is then (curves, total).
    """
    ordered = [values.get(name, default) for name in parameters.indices]
    all_scalars = parameters.total == len(ordered)
    if all_scalars and all(type(value) in _PLAIN_NUMBER_TYPES and math.isfinite(value) for value in values.values()):
        return np.array(ordered, float)

    blocks = []
    for name, value in zip(parameters.indices, ordered, strict=True):
        entry = _mention_entry(keyword, name)
        array = as_numbers(value, entry)
        if name in values:
            _require_numbers(array, value, entry, allow_infinite)
        blocks.append(_as_block(array, parameters.shape_of[name], curves, entry))
    rows = max(map(len, blocks))
    vectors = np.concatenate([np.broadcast_to(block, (rows, block.shape[1])) for block in blocks], axis=1)
    return vectors[0] if rows == 1 else vectors


@functools.lru_cache(maxsize=256)
def _mention_entry(keyword: str, name: str) -> Message:
    """Return words such as ``init for "a"``. They are cached, since a fit that succeeds needs them too."""
    return Message('{keyword} for "{name}"', code="option_entry", keyword=Option(keyword), name=name)


def _require_numbers(array: np.ndarray, value: Any, entry: Message, allow_infinite: bool) -> None:
    is_invalid = np.isnan(array) if allow_infinite else ~np.isfinite(array)
    if is_invalid.any():
        raise InputError(
            "{entry} must be {expected}, not {value}.",
            code="invalid_parameter_value",
            entry=entry,
            expected="a number" if allow_infinite else "finite",
            value=repr(value),
        )


def _as_block(array: np.ndarray, shape: Shape, curves: int | None, entry: Message) -> np.ndarray:
    """Return the value of a parameter of this `shape` as (curves or 1, entries)."""
    if array.shape not in ((), shape, (curves, *shape)):
        raise InputError(
            "{entry} has shape {given}, but the parameter has shape {expected}.",
            code="parameter_shape",
            entry=entry,
            given=array.shape,
            expected=shape,
        )
    size = math.prod(shape)
    return array.reshape(-1, size) if array.ndim else np.full((1, size), array)
