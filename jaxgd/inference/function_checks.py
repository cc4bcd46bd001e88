"""What a fit of a Python function adds: its defaults as a start, its own exceptions, and a test of its translation."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.inference.estimate import Estimate, completed
from jaxgd.inference.fitted import Part
from jaxgd.model.function import Function
from jaxgd.model.parameters import Parameters
from jaxgd.solve.problem import Problem, Settings

# Points at which a function must raise, from 1e-4 to 1e4 in size, before the fault is taken to be its own.
TRIALS = 48
# A translation is right if the residuals' size agrees to this part of itself, or to the square of it of y's size.
AGREEMENT = 1e-6
CHECKED_CURVES = 3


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


def require_callable(problem: Problem, settings: Settings) -> None:
    """An exception at the user's own start is theirs to see. So is one that comes wherever the function is tried."""

    def trials() -> Iterator[list[np.ndarray]]:
        given, random = settings.init[0, 0], np.random.default_rng(0)
        for spread in np.linspace(0, 4, TRIALS) if np.isnan(given).any() else [0]:
            start = problem.filled(
                np.where(np.isnan(given), 10 ** random.uniform(-spread, spread, len(given)), given), 1
            )
            values = completed(problem.model.parameters, start[None], problem.fixed)[0]
            yield _arguments(problem.model.parameters, values, problem.data.map(lambda array: array[0]))

    problem.model.host.require_callable(trials())


def gives_the_same(function: Function, found: Estimate, parts: list[Part]) -> bool:
    """Whether the function itself leaves the residuals that its traced translation left, at the fitted parameters."""
    for numbers, problem, extreme in parts[:CHECKED_CURVES]:
        for at, curve in enumerate(numbers[:CHECKED_CURVES].tolist() if problem.model.translated else ()):
            rows = problem.data.rows(at)
            try:
                with jax.enable_x64(True):
                    left = rows.y - function.values(*_arguments(problem.model.parameters, found.values[curve], rows))
            except Exception:
                return False
            rmse, traced = np.sqrt(left @ left / len(left)), found.rmse[curve]
            allowed = AGREEMENT * (rmse + AGREEMENT * np.abs(rows.y).max())
            if abs(rmse - traced) > allowed or (rmse < np.inf) != (traced < np.inf):
                return problem.distributed or extreme  # one process, or a sum of squares that overflows, cannot tell
    return True


def _arguments(parameters: Parameters, values: np.ndarray, rows: Data) -> list[Any]:
    """Copies, since the function may change them."""
    return [*(part.copy()[()] for part in parameters.split(values).values()), *map(np.array, rows.columns)]
