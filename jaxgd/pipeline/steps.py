"""The steps of one call of `fit` or `fit_many`.

1. Read the model and its data, and screen the rows (`jaxgd.data`).
2. Plan: build the model, the problems and the settings (`planning`).
3. Solve: find each minimum, judge it, and work out its covariance (`solving`).
4. Check what only a finished fit can show (`impossible_rows`, `function_checks`, `captured_parameters`).

Every array has a leading axis of curves, so `fit` is a batch of one. A small fit takes a fraction of a millisecond in
all, so each check sits behind a quick test of whether it applies.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxgd.core.status import Status
from jaxgd.data.curves import Curves, prepare_curves
from jaxgd.data.given import Given
from jaxgd.data.reading import read_source
from jaxgd.data.series import overlaps
from jaxgd.data.source import Source
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.fitted import Fitted
from jaxgd.inference.model_and_data import ModelAndData, Part
from jaxgd.model.python.function import Function
from jaxgd.options import Options
from jaxgd.pipeline import function_checks
from jaxgd.pipeline.captured_parameters import with_capture_warnings
from jaxgd.pipeline.impossible_rows import refuse_impossible_rows
from jaxgd.pipeline.planning import FitRequest, plan_fit
from jaxgd.pipeline.solving import solve_batch, solve_piece
from jaxgd.results.progress import ProgressBar
from jaxgd.runtime.split import with_own_data


class Outcome(NamedTuple):
    """All that a `Fit` or a `Fits` is made from."""

    fitted: Fitted
    groups: np.ndarray | None  # (curves,): the label of each, if `by` was given


def run(model: str | Callable[..., Any], given: Given, options: Options) -> Outcome:
    """Return the outcome of fitting a formula or a function to the `given` data."""
    with ProgressBar() as progress, np.errstate(all="ignore"):  # wild trial points are part of the work
        validate_y = options.likelihood.validate if options.likelihood.restricts_y else None
        source = read_source(model, given, options.declared, validate_y)
        curves, groups = prepare_curves(source, given)
        request = FitRequest(options=options, many=given.many or given.by is not None, progress=progress)

        if isinstance(source.model, Function):
            fitted = _fit_function(model, source.model, source, curves, request)
        else:
            fitted = _fit_formula(source, curves, request)
    return Outcome(fitted, groups)


def _fit_formula(source: Source, curves: Curves, request: FitRequest) -> Fitted:
    """Return the fit of a formula, with a warning for each constant column that should have been a parameter."""
    estimate, parts = _fit_curves(source, curves, request)
    if source.table is not None and source.binding is not None and len(source.columns) > 1 and parts:
        estimate = with_capture_warnings(source.binding, estimate, parts[0])
    return Fitted(estimate, ModelAndData(source.model, parts, source.table.path if source.table else None))


def _fit_function(original: Any, function: Function, source: Source, curves: Curves, request: FitRequest) -> Fitted:
    """Return the fit of a Python function. If its translation to JAX was wrong, the `original` is fitted instead."""
    estimate, parts = _fit_curves(source, curves, request)
    frozen = function_checks.freeze_function(function, parts)
    if not function_checks.is_translation_faithful(frozen, estimate, parts):
        on_host = dataclasses.replace(frozen, function=original, on_host=True)
        estimate, parts = _fit_curves(source._replace(model=on_host), curves, request)
        frozen = function_checks.freeze_function(on_host, parts)
    return Fitted(estimate, ModelAndData(frozen, parts, source.table.path if source.table else None))


def _fit_curves(source: Source, curves: Curves, request: FitRequest) -> tuple[Estimate, list[Part]]:
    """Return the estimate of all the curves, and the problems in which they were solved."""
    plan = plan_fit(source, curves, request)

    function = plan.row_mixing_function
    if function is not None:
        if fewer_rows := function_checks.withhold_rows(function, source, curves, plan):
            return _fit_curves(*fewer_rows, request)
        plan = function_checks.try_on_host(plan)

    if request.many:
        estimate = solve_batch(plan, curves.counts)
    else:
        estimate = solve_piece(plan, plan.problems[0], plan.pieces[0])
        if estimate.doubts and estimate.status[0] == Status.DIVERGED:
            refuse_impossible_rows(source, plan.problems[0], plan.pieces[0])

    if function is not None and function.flattening is None:
        function_checks.refuse_ambiguous_rows(function, estimate, overlaps(curves, source.selected, source.label_tests))

    parts = [
        Part(piece.curve_indices, with_own_data(problem), piece.extreme)
        for piece, problem in zip(plan.pieces, plan.problems, strict=True)
    ]
    return estimate, parts
