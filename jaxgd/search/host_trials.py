"""Calls a function that runs on the host at a few points, to learn whether it works and where it is linear.

JAX cannot trace such a function, so it has no graph to be read. Its linear parameters are found by experiment: the
second difference of its values is zero along them. Points are (p,) vectors of the free parameters.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.model.parameters import Parameters
from jaxgd.model.ties import completed
from jaxgd.problem import Problem, Settings
from jaxgd.search.tolerances import LINEARITY_TOLERANCE

# A function must raise at this many points before the fault is taken to be its own, and not that of the points.
MOST_TRIAL_POINTS = 48
# The last of those points lie up to this many powers of ten from one, or from a value of the input.
TRIAL_DECADES = 4
# Linearity is tested at this many points, since a function can be straight in one region and not in another.
LINEARITY_POINTS = 6


def trial_points(problem: Problem, init: np.ndarray, x: np.ndarray) -> Iterator[np.ndarray]:
    """Yield points within the bounds: from the first start in the (starts, p) `init`, and then from its last.

    Values that a start lacks are drawn from an ever wider range, by turns around one and around a value of the input
    `x`. A single complete start is the only point.
    """
    random = np.random.default_rng(0)
    size = init.shape[1]
    count = MOST_TRIAL_POINTS if np.isnan(init).any() or len(init) > 1 else 1
    for trial in range(count):
        given = init[-1] if trial else init[0]
        centre = np.abs(random.choice(x.ravel(), size)) if trial % 2 else 1.0
        decades = TRIAL_DECADES * trial / MOST_TRIAL_POINTS
        drawn = centre * 10 ** (decades * random.uniform(-1, 1, size))
        yield problem.filled(np.where(np.isnan(given), drawn, given), 1.0)


def arguments_for(parameters: Parameters, values: np.ndarray, rows: Data) -> list[Any]:
    """Return a host function's parameters and then its inputs, as copies, since the function may change them.

    `values` is the vector of all the parameters, and `rows` is one curve.
    """
    params = [value.copy()[()] for value in parameters.split(values).values()]  # [()] makes a scalar of a 0-d array
    return [*params, *map(np.array, rows.columns)]


def tried_on_host(problems: list[Problem], settings: Settings) -> list[Problem]:
    """Return the `problems` after their function has been tried on the first curve, which stands for all.

    If there is a search to come, their models know their linear parameters.

    Raises:
        The function's own exception, if it raises at the user's complete start or wherever it is tried.
    """
    first = problems[0]
    model = first.model
    rows = first.data.curve(0)

    def attempt(params: np.ndarray) -> tuple[np.ndarray, Exception | None]:
        """Return the function's values in the rows that are present, and what it raised."""
        assert model.host is not None
        all_params = completed(model.parameters, params[None], first.fixed)[0]
        arguments = arguments_for(model.parameters, all_params, rows)
        values, error = model.host.attempt(not settings.has_one_start, arguments)
        return values[~np.isnan(rows.y)], error

    is_init_complete = not np.isnan(settings.init).any()
    errors = []
    working_points = []
    for point in trial_points(first, settings.init[0], rows.columns[0]):
        values, error = attempt(point)
        errors.append(error)
        if np.isfinite(values).all() and np.ptp(values):  # a flat curve would look linear in everything
            working_points.append(point)
        if (error and is_init_complete) or len(working_points) == LINEARITY_POINTS:
            break
    if all(errors):
        raise errors[0]  # type: ignore[misc]
    if settings.has_one_start:
        return problems

    linear = _linear_parameters(lambda params: attempt(params)[0], working_points)
    return [
        dataclasses.replace(problem, model=dataclasses.replace(problem.model, seen_linear=linear))
        for problem in problems
    ]


def _linear_parameters(function: Callable[[np.ndarray], np.ndarray], points: list[np.ndarray]) -> frozenset[int]:
    """Return a set of parameters in which the `function` is jointly linear at all the `points`, chosen greedily.

    One parameter is always left out, since variable projection needs something to descend on.
    """
    size = len(points[0]) if points else 0
    linear: list[int] = []
    for index in range(size):
        if len(linear) + 1 == size:
            break
        if _is_linear_in(function, points, [index]) and _is_linear_in(function, points, [*linear, index]):
            linear.append(index)
    return frozenset(linear)


def _is_linear_in(function: Callable[[np.ndarray], np.ndarray], points: list[np.ndarray], indices: list[int]) -> bool:
    """Return whether the `function` is straight, and not always constant, as these parameters pass through zero."""
    has_effect = False
    for point in points:
        is_varied = np.isin(np.arange(len(point)), indices)
        # Unequal factors keep two parameters from cancelling, and unequal distances expose an odd function.
        step = is_varied * point * np.sqrt(np.arange(2, len(point) + 2))
        origin = np.where(step == 0, point, 0)
        below, at_zero, above = (function(origin + multiple * step) for multiple in (-1, 0, 2))
        second_difference = 2 * below - 3 * at_zero + above
        if not np.abs(second_difference).max() <= LINEARITY_TOLERANCE * np.abs([below, above]).max():
            return False
        has_effect |= bool(np.any(above != at_zero))
    return has_effect
