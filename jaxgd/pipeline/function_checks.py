"""The checks of a Python function that take a call of the function itself.

A formula is known completely. A function is a black box, which raises two questions:

- Which rows must it be given? One that mixes rows, as an ODE solver does, may need rows that are not fitted, or may be
  misled by them. `withhold_rows` decides before the fit, and `refuse_ambiguous_rows` checks after it.
- Was it translated from NumPy to JAX rightly? `is_translation_faithful` checks after the fit.
"""

import itertools
import operator
from collections.abc import Iterable

import jax
import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.data.curves import Curves
from jaxgd.data.series import Overlap, labelled_series
from jaxgd.data.source import Source
from jaxgd.errors import InputError
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.model_and_data import Part, function_rmse
from jaxgd.inference.tolerances import EXACT_FIT_RMSE
from jaxgd.messages import Option
from jaxgd.model.python.function import Function
from jaxgd.model.ties import completed
from jaxgd.pipeline.function_init import values_or_none
from jaxgd.pipeline.planning import Plan
from jaxgd.pipeline.tolerances import CHECKED_CURVES, LEFT_OUT_ROW_TRIALS, ODE_SOLVER_ERROR, TRANSLATION_TOLERANCE
from jaxgd.problem import Problem
from jaxgd.search.host_trials import arguments_for, trial_points, tried_on_host

# Notes for the report.
_ONE_SERIES = "Rows with other labels put x out of order, so the function is given only those with the label in where."
_ONLY_FITTED_ROWS = "The function fails on the rows that are left out, so it is given only those that are fitted."


# Before the fit, for a function that mixes rows


def withhold_rows(function: Function, source: Source, curves: Curves, plan: Plan) -> tuple[Source, Curves] | None:
    """Return the `curves` with fewer rows passed to the function, and the `source` with a note that says so.

    Return None if it is to be given all its rows, fitted or not, as it usually is.
    """
    if curves.passed is None or function.flattening:
        return None
    inits = (plan.settings.init_of(piece.curve_indices) for piece in plan.pieces)
    if (series := labelled_series(curves, source.label_tests)) is not None:
        curves = curves._replace(passed=curves.passed & series)
        note = _ONE_SERIES
    elif any(_fails_on_rows_left_out(function, *pair) for pair in zip(plan.problems, inits, strict=True)):
        curves = curves._replace(passed=None)  # which stands for the fitted rows
        note = _ONLY_FITTED_ROWS
    else:
        return None
    description = source.description._replace(notes=(*source.description.notes, note))
    return source._replace(description=description), curves


def _fails_on_rows_left_out(function: Function, problem: Problem, init: np.ndarray) -> bool:
    """Return whether, for some curve, the function works on the fitted rows alone and never on all its rows.

    Leaving rows out is how people avoid an x that a spline or a solver refuses. `init` is (curves, starts, p).
    """
    parameters = problem.model.parameters
    data = problem.data

    def works(params: np.ndarray, rows: Data) -> bool:
        values = completed(parameters, params[None], problem.fixed)[0]
        prediction = values_or_none(function, arguments_for(parameters, values, rows))
        return prediction is not None and bool(np.isfinite(prediction[~np.isnan(rows.y)]).all())

    inputs_that_work = set()  # many curves have the same x, which need be tried only once
    for curve in np.flatnonzero(np.isnan(data.y).any(axis=1)).tolist():
        all_rows = data.curve(curve)
        inputs = b"".join(column.tobytes() for column in all_rows.columns)
        if inputs in inputs_that_work:
            continue
        works_on_fitted_rows = False
        for params in itertools.islice(trial_points(problem, init[curve], all_rows.columns[0]), LEFT_OUT_ROW_TRIALS):
            if works(params, all_rows):
                inputs_that_work.add(inputs)
                break
            works_on_fitted_rows = works_on_fitted_rows or works(params, data.rows(curve))
        if works_on_fitted_rows and inputs not in inputs_that_work:
            return True
    return False


def try_on_host(plan: Plan) -> Plan:
    """Return the `plan` after a first trial of a function that JAX cannot trace, which lets its exceptions through."""
    if not plan.problems[0].model.numerical:
        return plan
    first_init = plan.settings.init_of(plan.pieces[0].curve_indices)[:1]
    return plan._replace(problems=tried_on_host(plan.problems, plan.settings._replace(init=first_init)))


# After the fit


def refuse_ambiguous_rows(function: Function, estimate: Estimate, overlaps: Iterable[Overlap]) -> None:
    """Raise `InputError` if rows that `where` leaves out may be another series, and change the fitted values.

    The first few curves with such rows stand for all. One on which the function fails or is not finite tells nothing.
    """
    parameters = estimate.metadata.parameters
    for overlap in itertools.islice(overlaps, CHECKED_CURVES):
        values = estimate.values[overlap.curve]
        is_kept = ~overlap.overlapping
        kept_rows = overlap.rows.map(operator.itemgetter(is_kept))
        with_all = values_or_none(function, arguments_for(parameters, values, overlap.rows))
        with_kept = values_or_none(function, arguments_for(parameters, values, kept_rows))
        if with_all is None or with_kept is None:
            continue
        difference = np.abs(with_all[is_kept] - with_kept)[~np.isnan(kept_rows.y)]
        if np.any(difference > ODE_SOLVER_ERROR * (np.nanmax(kept_rows.y) - np.nanmin(kept_rows.y))):
            raise InputError(
                "The function mixes rows, and rows that {option.where} leaves out put x out of order. If they are "
                "another series, name this one by its label, as in {example}, or select its rows before the call. If "
                "the function needs them, give them a weight of 0 in place of {option.where}.",
                code="ambiguous_rows",
                example=Option("where", "run == 'B'"),
            )


def freeze_function(function: Function, parts: list[Part]) -> Function:
    """Return a copy of the function as it was fitted, which later changes to the user's variables do not reach.

    The models in `parts` that call the function on the host are switched to that copy.
    """
    hosts = [part.problem.model.host for part in parts if part.problem.model.host]
    most_rows = max((part.problem.data.y.shape[1] for part in parts), default=0)
    frozen = function.frozen_copy(most_rows, on_host=bool(hosts))
    for host in hosts:
        host.evaluate = frozen.values
    return frozen


def is_translation_faithful(function: Function, estimate: Estimate, parts: list[Part]) -> bool:
    """Return whether the function itself leaves the residuals that its translation left, at the fitted parameters.

    Only what is plainly safe is translated, so this is a net for what a trace cannot see, such as a test of a type.
    """
    for part in parts:
        if not part.problem.model.translated:
            continue
        # One process does not hold all the rows, and the squares of extreme numbers overflow. Neither can tell.
        is_comparable = not (part.problem.distributed or part.extreme)
        for position in _curves_to_check(estimate.values[part.curve_indices]):
            try:
                with jax.enable_x64(True):
                    rmse = function_rmse(function, estimate, part, position)
            except Exception:
                return False
            translated_rmse = estimate.rmse[part.curve_indices[position]]
            if is_comparable and _rmses_differ(rmse, translated_rmse, part.problem.data.y[position]):
                return False
    return True


def _rmses_differ(rmse: float, translated_rmse: float, y: np.ndarray) -> bool:
    """Return whether the two differ by more than rounding, or only one is finite. An exact fit is judged against y."""
    allowed = TRANSLATION_TOLERANCE * (rmse + EXACT_FIT_RMSE * np.fmax.reduce(np.abs(y), initial=0))
    return abs(rmse - translated_rmse) > allowed or (rmse < np.inf) != (translated_rmse < np.inf)


def _curves_to_check(values: np.ndarray) -> Iterable[int]:
    """Return evenly spread indices into the (curves, parameters) `values`, and those of each parameter's extremes.

    A branch that only some curves take is most likely taken where a parameter is least or greatest.
    """
    if len(values) <= CHECKED_CURVES:
        return range(len(values))
    spread = np.linspace(0, len(values) - 1, CHECKED_CURVES).astype(int)
    return {*spread.tolist(), *values.argmin(axis=0).tolist(), *values.argmax(axis=0).tolist()}
