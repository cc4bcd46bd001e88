"""The option `bounds`: from pairs by name to two vectors in the order of `Parameters`.

A bound can come from three places, and a later one overrides an earlier one: a line shape's natural bounds (a width
is positive), a pattern such as ``"area*"``, and the parameter's own name. A side that is None keeps its natural bound.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxgd.errors import InputError
from jaxgd.messages import Message, Option
from jaxgd.model.parameters import Parameters
from jaxgd.option_checks import matching_parameters
from jaxgd.options.vectors import parameter_vector

# (low, high). Each side is a number, an array, or None if it is open.
_Pair = Sequence[Any]


def bound_vectors(
    parameters: Parameters, bounds: Mapping[str, Any], natural: Mapping[str, _Pair]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (total,) lower and upper bounds of all the parameters, with an infinity for an open side."""
    pairs = _pairs_by_parameter(parameters, bounds, natural)
    lows = {name: low for name, (low, _) in pairs.items() if low is not None}
    highs = {name: high for name, (_, high) in pairs.items() if high is not None}
    low = parameter_vector(parameters, lows, "bounds", -np.inf, allow_infinite=True)
    high = parameter_vector(parameters, highs, "bounds", np.inf, allow_infinite=True)
    _require_ordered(parameters, low, high)
    return low, high


def _pairs_by_parameter(
    parameters: Parameters, bounds: Mapping[str, Any], natural: Mapping[str, _Pair]
) -> dict[str, _Pair]:
    """Return the pair that applies to each bounded parameter. A fixed one is bounded only under its own name."""
    pairs = {name: pair for name, pair in natural.items() if name not in parameters.fixed}
    patterns_first = sorted(bounds, key=lambda key: key in parameters.names)
    for key in patterns_first:
        _require_boundable(parameters, key, bounds[key])
        low, high = bounds[key]
        for name in matching_parameters(key, "bounds", parameters.names):
            if name == key or name not in parameters.fixed:
                natural_low, natural_high = natural.get(name, (None, None))
                pairs[name] = (natural_low if low is None else low, natural_high if high is None else high)
    return pairs


def _require_boundable(parameters: Parameters, key: str, pair: Any) -> None:
    if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
        raise InputError(
            'The bounds of "{name}" must be a pair (low, high), with None for an open side.',
            code="bounds_not_a_pair",
            name=key,
        )
    if key in dict(parameters.ties):
        raise InputError(
            "{name} is tied to other parameters, so it has no bounds of its own. Bound those.",
            code="bounds_on_tied_parameter",
            name=key,
        )


def _require_ordered(parameters: Parameters, low: np.ndarray, high: np.ndarray) -> None:
    disordered = np.flatnonzero(low >= high)
    if not len(disordered):
        return
    index = disordered[0]
    name = parameters.labels[index]
    remedy = "Swap them."
    if low[index] == high[index]:
        as_fixed = Option("fixed", {name: float(low[index])})
        remedy = Message("To hold it still, use {argument}.", code="equal_bounds_remedy", argument=as_fixed)
    raise InputError(
        "The lower bound of {name} ({low:g}) is not below its upper bound ({high:g}). {remedy}",
        code="bounds_out_of_order",
        name=name,
        low=float(low[index]),
        high=float(high[index]),
        remedy=remedy,
    )


def require_inside(parameters: Parameters, values: np.ndarray, low: np.ndarray, high: np.ndarray, role: str) -> None:
    """Raise `InputError` if any of the (..., p) `values` is out of bounds. `role` is "start" or "fixed value"."""
    outside = (values < low) | (values > high)
    if not outside.any():
        return
    position = np.unravel_index(np.argmax(outside), outside.shape)
    index = position[-1]
    raise InputError(
        "The {role} {name} = {value:g} is outside its bounds ({low:g}, {high:g}). Move it inside, or widen them.",
        code="outside_bounds",
        role=role,
        name=parameters.labels[index],
        value=float(values[position]),
        low=float(low[index]),
        high=float(high[index]),
    )
