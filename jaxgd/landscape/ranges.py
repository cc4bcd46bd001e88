"""The part of parameter space that a picture shows.

`limits` is a (d, 2) array with the low and the high end of each of the d parameters on the axes, and `points` is a
(points, d) array in the same order.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jaxgd.errors import InputError
from jaxgd.landscape.tolerances import LARGEST_DRAWABLE

# The limits that a user gives for some or all of the axes, as {name: (low, high)}.
Ranges: TypeAlias = Mapping[str, tuple[float, float]]


def drawable(values: ArrayLike) -> np.ndarray:
    """Return `values` as floats, with NaN for those that no axis can hold."""
    floats = np.asarray(values, float)
    return np.where(np.abs(floats) < LARGEST_DRAWABLE, floats, np.nan)


def is_within(limits: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return for each point whether it is within the `limits`."""
    return np.all((points >= limits[:, 0]) & (points <= limits[:, 1]), axis=1)


def grid_points(limits: np.ndarray, side: int) -> np.ndarray:
    """Return the (side**d, d) points of an even grid over the `limits`. The first parameter varies fastest."""
    axes = [np.linspace(low, high, side) for low, high in limits]
    return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes))


def limits_from(ranges: Ranges | None, names: Sequence[str], default: Callable[[], np.ndarray]) -> np.ndarray:
    """Return the limits of the parameters `names`: the user's `ranges`, and the `default` limits for the rest.

    `default` may evaluate the MSE many times, so it is called only if a range is left out.
    """
    if ranges is None:
        ranges = {}
    if not isinstance(ranges, Mapping):
        raise InputError(
            '{option.ranges} is a dict such as {{"{name}": (0, 1)}}.', code="ranges_not_a_dict", name=names[0]
        )
    limits = default() if len(ranges) < len(names) else np.empty((len(names), 2))
    for name, pair in ranges.items():
        _require_range(name, pair, names)
        limits[names.index(name)] = pair
    if not np.isfinite(drawable(limits)).all():
        raise InputError(
            "The parameters are too large to choose a view around them. Give {option.ranges}= for each.",
            code="parameters_too_large_to_draw",
        )
    return limits


def _require_range(name: str, pair: tuple[float, float], shown: Sequence[str]) -> None:
    """Raise `InputError` unless `name` is among the `shown` parameters and `pair` is a finite (low, high)."""
    if name not in shown:
        raise InputError(
            '{option.ranges} has "{name}", but the picture shows {shown:list}.',
            code="range_of_parameter_not_drawn",
            name=name,
            shown=list(shown),
        )
    if np.shape(pair) != (2,) or None in pair or not -np.inf < pair[0] < pair[1] < np.inf:
        raise InputError(
            'The range of "{name}" must be (low, high), finite and in that order, not {given}.',
            code="invalid_range",
            name=name,
            given=pair,
        )
