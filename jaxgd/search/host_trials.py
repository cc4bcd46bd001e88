"""Tries a function that runs on the host at a few points, to learn whether it works and where it is linear."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.model.parameters import Parameters
from jaxgd.model.ties import completed
from jaxgd.problem import Problem, Settings

# Points at which a function must raise, from 1e-4 to 1e4 in size, before the fault is taken to be its own.
TRIALS = 48
# A parameter is linear if, at this many points, the second difference is below this part of the values.
LINEAR_POINTS, STRAIGHT = 6, 1e-11


def trial_points(problem: Problem, init: np.ndarray, x: np.ndarray) -> Iterator[np.ndarray]:
    """The first of the (starts, parameters) `init`, and then the last. What they lack is drawn ever more widely."""
    random = np.random.default_rng(0)
    for trial in range(TRIALS if np.isnan(init).any() or len(init) > 1 else 1):
        given = init[-1 if trial else 0]
        size = np.abs(random.choice(x.ravel(), len(given))) if trial % 2 else 1.0
        drawn = size * 10 ** (4 * trial / TRIALS * random.uniform(-1, 1, len(given)))
        yield problem.filled(np.where(np.isnan(given), drawn, given), 1.0)


def tried_on_host(problems: list[Problem], settings: Settings) -> list[Problem]:
    """An exception at the user's own start is theirs to see. So is one that comes wherever the function is tried.

    If there is a search to come, the models learn their linear parameters from the points where the function works.
    The first curve stands for all.
    """
    first, errors, points = problems[0], [], []
    model, rows = first.model, first.data.curve(0)

    def attempt(params: np.ndarray) -> tuple[np.ndarray, Exception | None]:
        values = completed(model.parameters, params[None], first.fixed)[0]
        assert model.host is not None
        curve, error = model.host.attempt(not settings.has_one_start, arguments_for(model.parameters, values, rows))
        return curve[~np.isnan(rows.y)], error

    for start in trial_points(first, settings.init[0], rows.columns[0]):
        values, error = attempt(start)
        errors.append(error)
        points += [start] if np.isfinite(values).all() and np.ptp(values) else []
        if (error and not np.isnan(settings.init).any()) or len(points) == LINEAR_POINTS:
            break
    if all(errors):
        raise errors[0]  # type: ignore[misc]
    if settings.has_one_start:
        return problems
    linear = _linear_places(lambda params: attempt(params)[0], points)
    return [dataclasses.replace(each, model=dataclasses.replace(each.model, seen_linear=linear)) for each in problems]


def _linear_places(function: Callable[[np.ndarray], np.ndarray], points: list[np.ndarray]) -> frozenset[int]:
    """Those along which, together, the function is straight through zero at all `points`. One is always left over."""

    def is_straight(places: list[int]) -> bool:
        moves = False
        for point in points:
            step = np.isin(np.arange(len(point)), places) * point * np.sqrt(np.arange(2, len(point) + 2))
            base = np.where(step == 0, point, 0)
            below, zero, above = (function(base + times * step) for times in (-1, 0, 2))
            if not np.abs(2 * below - 3 * zero + above).max() <= STRAIGHT * np.abs([below, above]).max():
                return False
            moves |= bool(np.any(above != zero))
        return moves

    chosen: list[int] = []
    for place in range(len(points[0]) if points else 0):
        if len(chosen) + 1 < len(points[0]) and is_straight([place]) and is_straight([*chosen, place]):
            chosen.append(place)
    return frozenset(chosen)


def arguments_for(parameters: Parameters, values: np.ndarray, rows: Data) -> list[Any]:
    """Copies, since the function may change them."""
    return [*(part.copy()[()] for part in parameters.split(values).values()), *map(np.array, rows.columns)]
