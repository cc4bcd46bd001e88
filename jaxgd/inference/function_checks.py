"""What a fit of a Python function adds: its defaults as a start, its own exceptions, and a test of its translation."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.inference.estimate import Estimate, completed
from jaxgd.inference.fitted import Part
from jaxgd.model.function import Function
from jaxgd.model.parameters import Parameters
from jaxgd.solve.layout import CPU_BLOCK
from jaxgd.solve.problem import Problem, Settings

# Points at which a function must raise, from 1e-4 to 1e4 in size, before the fault is taken to be its own.
TRIALS = 48
# A translation is right if the residuals' size agrees to this part of itself, or to the square of it of y's size.
AGREEMENT = 1e-6
CHECKED_CURVES = 3
# A parameter is linear if, at this many points, the second difference is below this part of the values.
LINEAR_POINTS, STRAIGHT = 6, 1e-11


def seeded(function: Function, problem: Problem, settings: Settings) -> Settings:
    """With a start from the numeric defaults, beside the search."""
    if settings.own_rule or settings.init.shape[1] > 1 or not np.isnan(settings.init).any():
        return settings
    parameters, defaults = problem.model.parameters, function.defaults
    values = np.concatenate([[defaults.get(name, np.nan)] * len(at) for name, at in parameters.places.items()])
    values = np.where(np.isfinite(values), values, np.nan)[: parameters.size]
    start = np.where(np.isnan(settings.init), np.clip(values, problem.low, problem.high), settings.init)
    if np.array_equal(start, settings.init, equal_nan=True):
        return settings
    return settings._replace(init=start if settings.starts == 1 else np.concatenate([start, settings.init], axis=1))


def tried_on_host(problem: Problem, settings: Settings) -> Problem:
    """An exception at the user's own start is theirs to see. So is one that comes wherever the function is tried.

    If there is a search to come, the model learns its linear parameters from the points where the function works.
    """
    model, random = problem.model, np.random.default_rng(0)
    rows, errors, points = problem.data.map(lambda array: array[0]), [], []

    def attempt(params: np.ndarray) -> tuple[np.ndarray, Exception | None]:
        values = completed(model.parameters, params[None], problem.fixed)[0]
        return model.host.attempt(not settings.has_one_start, _arguments(model.parameters, values, rows))

    for trial in range(1 if settings.has_one_start else TRIALS):
        given = settings.init[0, -1 if trial else 0]
        size = np.abs(random.choice(rows.columns[0].ravel(), len(given))) if trial % 2 else 1.0
        drawn = size * 10 ** (4 * trial / TRIALS * random.uniform(-1, 1, len(given)))
        start = problem.filled(np.where(np.isnan(given), drawn, given), 1.0)
        values, error = attempt(start)
        errors.append(error)
        points += [start] if np.isfinite(values).all() and np.ptp(values) else []
        if (error and not np.isnan(settings.init).any()) or len(points) == LINEAR_POINTS:
            break
    if all(errors):
        raise errors[0]  # type: ignore[misc]
    if settings.has_one_start:
        return problem
    linear = _linear_places(lambda params: attempt(params)[0], points)
    return dataclasses.replace(problem, model=dataclasses.replace(model, seen_linear=linear))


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


def gives_the_same(function: Function, found: Estimate, parts: list[Part]) -> bool:
    """Whether the function itself leaves the residuals that its traced translation left, at the fitted parameters."""
    for numbers, problem, extreme in parts[:CHECKED_CURVES]:
        for at, curve in enumerate(numbers[:CHECKED_CURVES].tolist() if problem.model.translated else ()):
            rows = problem.data.rows(at)
            step = CPU_BLOCK if problem.row_wise and not function.flattening else len(rows.y) or 1
            try:
                with jax.enable_x64(True):
                    squares = sum(
                        _squares(function, problem, found.values[curve], rows, slice(first, first + step))
                        for first in range(0, len(rows.y), step)
                    )
            except Exception:
                return False
            rmse, traced = np.sqrt(np.divide(squares, len(rows.y))), found.rmse[curve]
            allowed = AGREEMENT * (rmse + AGREEMENT * np.abs(rows.y).max())
            if abs(rmse - traced) > allowed or (rmse < np.inf) != (traced < np.inf):
                return problem.distributed or extreme  # one process, or a sum of squares that overflows, cannot tell
    return True


def _squares(function: Function, problem: Problem, values: np.ndarray, rows: Data, part: slice) -> float:
    rows = Data(tuple([column[part] for column in rows.columns]), rows.y[part])
    left = rows.y - function.values(*_arguments(problem.model.parameters, values, rows))
    return np.einsum("i,i", left, left)


def _arguments(parameters: Parameters, values: np.ndarray, rows: Data) -> list[Any]:
    """Copies, since the function may change them."""
    return [*(part.copy()[()] for part in parameters.split(values).values()), *map(np.array, rows.columns)]
