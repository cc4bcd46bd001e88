"""What a Python function adds to `init`: its defaults as a start, and a test of what a vector in init means."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxgd.data.curves import Curves
from jaxgd.errors import InputError
from jaxgd.model.parameters import Shape
from jaxgd.model.python.flattening import copied
from jaxgd.model.python.function import Function
from jaxgd.model.python.host import calling
from jaxgd.pipeline.tolerances import SAME_CURVE_TOLERANCE
from jaxgd.problem import Problem, Settings


def with_default_start(function: Function, problem: Problem, settings: Settings) -> Settings:
    """Return `settings` with a start in which the function's numeric defaults fill the gaps in init.

    A default may be a mere placeholder, so that start comes beside the search and does not replace it, unless the
    user asks for a single start.
    """
    init = settings.init
    if settings.has_user_optimizer or init.shape[1] > 1 or not np.isnan(init).any():
        return settings
    parameters = problem.model.parameters
    by_name = function.defaults
    entries = [[by_name.get(name, np.nan)] * len(indices) for name, indices in parameters.indices.items()]
    defaults = np.concatenate(entries)[: parameters.size]
    defaults = np.clip(np.where(np.isfinite(defaults), defaults, np.nan), problem.low, problem.high)
    start = np.where(np.isnan(init), defaults, init)
    if np.array_equal(start, init, equal_nan=True):
        return settings
    return settings._replace(init=start if settings.starts == 1 else np.concatenate([start, init], axis=1))


def refuse_ambiguous_init(
    function: Function, given: Mapping[str, Any], shapes: tuple[Shape, ...], curves: Curves
) -> None:
    """Raise `InputError` if a value in init may be either a vector for the function or a number for each curve.

    A vector that is as long as the batch is read as a number for each curve. That is safe if the function fails on the
    whole vector, or gives the same curve as for its first entry. `given` has the values of init and fixed by name, and
    `shapes` has the shape that was inferred for each parameter.
    """
    curve_count = len(curves.counts)
    named_shapes = zip(function.names, shapes, strict=True)
    ambiguous = [name for name, shape in named_shapes if np.shape(given.get(name, 0)) == (curve_count,) and not shape]
    columns = [column[0] for column in curves.data.columns]
    if not ambiguous or curve_count == len(columns[0]):  # with as many rows, any function would broadcast the vector
        return

    values = {name: given.get(name, 1.0) for name in function.names}
    values = {name: np.array(1.0 if isinstance(value, str) else value, float) for name, value in values.items()}
    with_vectors = values_or_none(function, [*(value.copy()[()] for value in values.values()), *copied(columns)])
    if with_vectors is None:
        return
    first_entries = [value[0] if name in ambiguous else value[()] for name, value in values.items()]
    with_numbers = values_or_none(function, [*first_entries, *copied(columns)])
    # An ODE solver takes a vector of initial values, but a model that returns the first solution ignores the others.
    if with_numbers is not None and np.allclose(with_vectors, with_numbers, SAME_CURVE_TOLERANCE, 0, equal_nan=True):
        return
    raise InputError(
        '{option.init} for "{name}" has {count} entries, which may be a vector for the function or a number for each '
        "of the {count} curves. Give it a row for each curve: shape ({count}, {count}) for a vector, as from "
        "np.tile(value, ({count}, 1)), or ({count}, 1) for a number.",
        code="ambiguous_init",
        name=ambiguous[0],
        count=curve_count,
    )


def values_or_none(function: Function, arguments: list[Any]) -> np.ndarray | None:
    """Return the function's (rows,) values for each parameter and then each column, or None if it raises."""
    try:
        with calling():
            return function.values(*arguments)
    except Exception:
        return None
