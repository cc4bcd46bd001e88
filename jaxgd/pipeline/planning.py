"""From screened curves and the user's options to a `Plan`: all that the solver needs, with nothing yet solved.

The curves of a call are split into *pieces*, each a rectangular array of (curves, rows), and each piece becomes one
`Problem`. Most calls have a single piece.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxgd.backend import devices
from jaxgd.data.curves import Curves
from jaxgd.data.pieces import Piece, split_into_pieces
from jaxgd.data.source import Source
from jaxgd.errors import InputError
from jaxgd.inference.estimate import Metadata
from jaxgd.messages import Message, sentences
from jaxgd.model.parameters import Shape
from jaxgd.model.python.function import Function
from jaxgd.options import Options
from jaxgd.pipeline.function_init import refuse_ambiguous_init, with_default_start
from jaxgd.pipeline.tolerances import BATCH_LAST_STEP, LOOSEST_BATCH_TOLERANCE
from jaxgd.problem import FULL_PRECISION, Problem, Progress, Settings


class FitRequest(NamedTuple):
    """What the user asked for, apart from the model and the data."""

    options: Options
    many: bool  # whether the call is `fit_many`
    progress: Progress


class Plan(NamedTuple):
    """The problems of one call, and how to solve them."""

    pieces: list[Piece]
    problems: list[Problem]  # one for each piece. There are none if no curve can be fitted
    settings: Settings
    metadata: Metadata
    fixed: np.ndarray  # the values of the parameters that are not fitted
    shared: tuple[str, ...]  # the names of those that have one value for all the curves
    faults: dict[int, str]  # for each curve that cannot be fitted, by its index: the reason
    # The user's function, if its value in one row may depend on other rows, as an ODE's solution does.
    row_mixing_function: Function | None


def plan_fit(source: Source, curves: Curves, request: FitRequest) -> Plan:
    """Return the plan for these curves, or raise `InputError` if the options do not suit them."""
    options = request.options
    data = curves.data
    function = source.model if isinstance(source.model, Function) else None
    distributed = not request.many and devices.processes() > 1
    most_rows = int(curves.counts.max(initial=0) if request.many else curves.counts[0])
    if not most_rows and not distributed:
        empty = Message("The data is empty: there is no row to fit.", code="empty_data")
        raise InputError(sentences(empty, *curves.warnings))

    # The model. The shapes of its parameters are those of their values in init and fixed.
    widths = tuple([column.shape[2:] for column in data.columns])
    curve_axis = _curve_axis_in_init(len(curves.counts), widths)
    shapes = options.shapes(source.parameters, curve_axis)
    if curve_axis and function is not None:
        refuse_ambiguous_init(function, {**options.init[0], **options.fixed}, shapes, curves)
    length = int(curves.lengths.max(initial=0))
    model = options.model(source.model, shapes, length, widths)

    # One problem for all the curves, and its settings.
    whole = options.problem(source, model, data, data.y.size, distributed)
    tolerance = _batch_tolerance(most_rows - model.size) if request.many else FULL_PRECISION
    settings = options.settings(source, whole, tolerance, request.progress, curve_axis)
    if function is not None:
        settings = with_default_start(function, whole, settings)
    description = source.description._replace(width=widths[0]) if widths[0] else source.description
    warnings = (*(source.binding.doubts if source.binding else ()), *curves.warnings)
    metadata = Metadata.of(description, whole, settings, warnings)

    # The curves that have enough rows.
    shared = options.shared_names(model.parameters)
    if request.many:
        unshared_size = model.size - sum(len(model.parameters.indices[name]) for name in shared)
        faults = _short_curves(curves.counts, unshared_size) | curves.faults
    else:
        _require_enough_rows(curves, model.size, distributed)
        faults = {}
    usable = ~np.isin(np.arange(len(curves.counts)), list(faults)) if faults else None

    # A problem for each piece. A model that mixes rows is traced for one number of rows, so it may need another trace.
    pieces = list(split_into_pieces(curves, usable, model.row_wise, request.many))
    problems = []
    for piece in pieces:
        rows = piece.data.y.shape[1]
        piece_model = model if model.row_wise or rows == length else options.model(source.model, shapes, rows, widths)
        problems.append(whole if piece.data is data else dataclasses.replace(whole, model=piece_model, data=piece.data))

    return Plan(
        pieces=pieces,
        problems=problems,
        settings=settings,
        metadata=metadata,
        fixed=whole.fixed,
        shared=shared,
        faults=faults,
        row_mixing_function=function if problems and not model.row_wise else None,
    )


def _curve_axis_in_init(curve_count: int, widths: tuple[Shape, ...]) -> int | None:
    """Return the length at which a leading axis in init means a value for each curve, or None if none does.

    A value that is as long as one row of x is a vector of coefficients on that row, even if there are as many curves.
    """
    return None if curve_count == 1 or (curve_count,) in widths else curve_count


def _batch_tolerance(dof: int) -> float:
    """Return the predicted gain at which the curves of a batch stop. A gain g is a step of √(g·dof) standard errors."""
    return min(BATCH_LAST_STEP**2 / max(dof, 1), LOOSEST_BATCH_TOLERANCE)


def _short_curves(counts: np.ndarray, size: int) -> dict[int, str]:
    """Return the reason for each curve whose number of rows in `counts` is too small for `size` parameters.

    A curve needs one row even if all its parameters are shared, so that `size` is zero.
    """
    if not size:
        empty = np.flatnonzero(counts == 0).tolist()
        return dict.fromkeys(empty, Message("it has no usable points", "curve_too_short", points=0, parameters=0))
    short = np.flatnonzero(counts < size)
    short_counts = counts[short].tolist()
    template = "it has {points:count usable point} for {parameters:count parameter}"
    reasons = {
        count: Message(template, "curve_too_short", points=count, parameters=size) for count in set(short_counts)
    }
    return {curve: reasons[count] for curve, count in zip(short.tolist(), short_counts, strict=True)}


def _require_enough_rows(curves: Curves, size: int, distributed: bool) -> None:
    """Raise `InputError` if a lone curve has fewer than `size` rows, over all the processes that hold some."""
    rows = devices.from_all_processes(curves.counts).sum() if distributed else curves.counts[0]
    if rows < size:
        too_few = Message(
            "There are fewer rows ({rows}) than parameters ({parameters}). Add data, or fix some parameters.",
            code="too_few_rows",
            rows=int(rows),
            parameters=size,
        )
        raise InputError(sentences(too_few, *curves.warnings))
