"""What a fit of a Python function adds: its defaults as a start, and the checks that take a call of the function."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.data.curves import Curves
from jaxgd.data.series import Overlap
from jaxgd.errors import InputError
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.model_and_data import Part
from jaxgd.model.parameters import Shape
from jaxgd.model.python.flattening import copied
from jaxgd.model.python.function import Function
from jaxgd.model.python.host import calling
from jaxgd.model.ties import completed
from jaxgd.problem import Problem, Settings
from jaxgd.runtime.sizes import CPU_BLOCK
from jaxgd.search.host_trials import arguments_for, trial_points

# A translation is right if the residuals' size agrees to this part of itself, or to the square of it of y's size.
AGREEMENT = 1e-6
# The curves of a batch that are checked, evenly spread, beside those with the least and the most of each parameter.
CHECKED_CURVES = 16
# Points at which a function is tried with and without the rows that are left out.
TRIALS_OF_ROWS = 8
# Other output times change an ODE's solution by up to about this part of its range, at the default tolerances of SciPy.
SOLVER_ERROR = 3e-3


def seeded(function: Function, problem: Problem, settings: Settings) -> Settings:
    """With a start from the numeric defaults, beside the search."""
    if settings.has_user_optimizer or settings.init.shape[1] > 1 or not np.isnan(settings.init).any():
        return settings
    parameters, defaults = problem.model.parameters, function.defaults
    values = np.concatenate([[defaults.get(name, np.nan)] * len(at) for name, at in parameters.indices.items()])
    values = np.where(np.isfinite(values), values, np.nan)[: parameters.size]
    start = np.where(np.isnan(settings.init), np.clip(values, problem.low, problem.high), settings.init)
    if np.array_equal(start, settings.init, equal_nan=True):
        return settings
    return settings._replace(init=start if settings.starts == 1 else np.concatenate([start, settings.init], axis=1))


def fails_on_rows_left_out(function: Function, problem: Problem, init: np.ndarray) -> bool:
    """Whether, for some curve, the function works on the fitted rows alone and never on all that it is given.

    Leaving rows out is how people avoid an x that a spline or a solver refuses.
    """
    parameters, data = problem.model.parameters, problem.data

    def works(params: np.ndarray, rows: Data) -> bool:
        values = completed(parameters, params[None], problem.fixed)[0]
        curve = _called(function, arguments_for(parameters, values, rows))
        return curve is not None and bool(np.isfinite(curve[~np.isnan(rows.y)]).all())

    with_gaps = np.flatnonzero(np.isnan(data.y).any(axis=1)).tolist()
    inputs_that_work = set()
    for curve in with_gaps:
        rows, works_without = data.curve(curve), False
        inputs = b"".join(column.tobytes() for column in rows.columns)
        if inputs in inputs_that_work:
            continue
        for params in itertools.islice(trial_points(problem, init[curve], rows.columns[0]), TRIALS_OF_ROWS):
            if works(params, rows):
                inputs_that_work.add(inputs)
                break
            works_without = works_without or works(params, data.rows(curve))
        if works_without and inputs not in inputs_that_work:
            return True
    return False


def refuse_ambiguous_init(
    function: Function, given: Mapping[str, Any], shapes: tuple[Shape, ...], curves: Curves
) -> None:
    """A vector in init that is as long as the batch is one number for each curve, unless the function takes vectors."""
    count, named = len(curves.counts), dict(zip(function.names, shapes, strict=True))
    unclear = [name for name, shape in named.items() if np.shape(given.get(name, 0)) == (count,) and not shape]
    columns = [column[0] for column in curves.data.columns]
    if not unclear or count == len(columns[0]):  # in the second case any function would broadcast them
        return
    values = {name: given.get(name, 1.0) for name in function.names}
    values = {name: np.array(1.0 if isinstance(value, str) else value, float) for name, value in values.items()}
    with_vectors = _called(function, [*(value.copy()[()] for value in values.values()), *copied(columns)])
    if with_vectors is None:
        return
    first = [value[0] if name in unclear else value[()] for name, value in values.items()]
    with_numbers = _called(function, [*first, *copied(columns)])
    # A solver takes a vector of starting values, but a model that returns the first solution ignores the others.
    if with_numbers is None or not np.allclose(with_vectors, with_numbers, rtol=AGREEMENT**0.5, atol=0, equal_nan=True):
        raise InputError(
            f'init for "{unclear[0]}" has {count} entries, which may be a vector for the function or a number for each '
            f"of the {count} curves. Give it a row for each curve: shape ({count}, {count}) for a vector, as from "
            f"np.tile(value, ({count}, 1)), or ({count}, 1) for a number."
        )


def refuse_ambiguous_rows(function: Function, found: Estimate, overlaps: Iterable[Overlap]) -> None:
    """Rows that `where` leaves out may be another series or an earlier sweep, which may change the fit.

    The first few such curves stand for all. Where the function fails or is not finite, it cannot tell.
    """
    parameters = found.metadata.parameters
    for curve, rows, overlapping in itertools.islice(overlaps, CHECKED_CURVES):
        others = rows.map(lambda array, kept=~overlapping: array[kept])  # type: ignore[misc]
        with_all, without = (
            _called(function, arguments_for(parameters, found.values[curve], own)) for own in (rows, others)
        )
        if with_all is None or without is None:
            continue
        difference = np.abs(with_all[~overlapping] - without)[~np.isnan(others.y)]
        if np.any(difference > SOLVER_ERROR * (np.nanmax(others.y) - np.nanmin(others.y))):
            raise InputError(
                "The function mixes rows, and rows that where leaves out put x out of order. If they "
                "are another series, name this one by its label, as in where=\"run == 'B'\", or select its rows before "
                "the call. If the function needs them, give them a weight of 0 in place of where."
            )


def _called(function: Function, arguments: list[Any]) -> np.ndarray | None:
    """Its values, or None if it raises."""
    try:
        with calling():
            return function.values(*arguments)
    except Exception:
        return None


def gives_the_same(function: Function, found: Estimate, parts: list[Part]) -> bool:
    """Whether the function itself leaves the residuals that its translation left, at the fitted parameters.

    Only what is plainly safe is translated, so this is a net for what a trace cannot see, such as a test of a type.
    """
    for numbers, problem, extreme in parts:
        for at in _telling_curves(found.values[numbers]) if problem.model.translated else ():
            rows, curve = problem.data.curve(at), numbers[at]
            step = CPU_BLOCK if problem.row_wise and not function.flattening else len(rows.y) or 1
            try:
                with jax.enable_x64(True):
                    squares = sum(
                        _squares(function, problem, found.values[curve], rows, slice(first, first + step))
                        for first in range(0, len(rows.y), step)
                    )
            except Exception:
                return False
            rmse, traced = np.sqrt(np.divide(squares, found.n[curve])), found.rmse[curve]
            allowed = AGREEMENT * (rmse + AGREEMENT * np.fmax.reduce(np.abs(rows.y), initial=0))
            if abs(rmse - traced) > allowed or (rmse < np.inf) != (traced < np.inf):
                return problem.distributed or extreme  # one process, or a sum of squares that overflows, cannot tell
    return True


def _telling_curves(values: np.ndarray) -> Iterable[int]:
    """A branch that only some curves take is most likely taken where a parameter is least or greatest."""
    if len(values) <= CHECKED_CURVES:
        return range(len(values))
    spread = np.linspace(0, len(values) - 1, CHECKED_CURVES).astype(int)
    return {*spread.tolist(), *values.argmin(axis=0).tolist(), *values.argmax(axis=0).tolist()}


def kept_for_later(function: Function, parts: list[Part]) -> Function:
    """The function as it was fitted, which from now on serves the result in place of the user's own."""
    hosts = [part.problem.model.host for part in parts if part.problem.model.host]
    kept = function.frozen_copy(max((part.problem.data.y.shape[1] for part in parts), default=0), bool(hosts))
    for host in hosts:
        host.evaluate = kept.values
    return kept


def _squares(function: Function, problem: Problem, values: np.ndarray, rows: Data, part: slice) -> float:
    rows = Data(tuple([column[part] for column in rows.columns]), rows.y[part])
    left = rows.y - function.values(*arguments_for(problem.model.parameters, values, rows))
    left[np.isnan(rows.y)] = 0
    return np.einsum("i,i", left, left)
