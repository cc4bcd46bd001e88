"""`fit_many`: one model, many curves."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxgd.api import Values
from jaxgd.data.cleaning import noise_column
from jaxgd.data.curves import Piece, from_arrays, from_groups, usable_part, without_gaps
from jaxgd.data.source import read
from jaxgd.errors import FitWarning, InputError, counted
from jaxgd.io.terminal import ProgressBar
from jaxgd.options import Options
from jaxgd.results import Fits
from jaxgd.solve.many import Many


def fit_many(
    model: str | Callable[..., Any],
    x: Any,
    Y: Any = None,
    *,
    by: Any = None,
    init: Values | Sequence[Values] | None = None,
    starts: int | None = None,
    learning_rate: float | Values | None = None,
    optimizer: Any = None,
    gtol: float | None = None,
    max_steps: int | None = None,
    bounds: Values | None = None,
    fixed: Values | None = None,
    sigma: Any = None,
    weights: Any = None,
    loss: str = "squared",
    loss_scale: float | None = None,
    record: bool = False,
    seed: int = 0,
    device: Any = None,
) -> Fits:
    """Fit `model` to each row of `Y`, or to each group of a table. One bad curve never spoils the rest.

    Args:
        x: the inputs, shared or with a row for each curve. With `by`, the table.
        Y: a row for each curve, with NaN for a missing point.
        by: the column whose values name the groups, or those labels themselves.
        init: as for `fit`. A value may also have an entry for each curve.
        sigma, weights: one value, one for each point, or a row for each curve.

    The other arguments are those of `fit`. Each descent stops within 1e-3 of a standard error of its minimum.

    Warns:
        FitWarning: once, to sum up the curves that are in doubt.
    """
    if record:
        raise InputError("fit_many keeps no paths. To record one curve's descent, use fit with record=True.")
    options = Options(
        init, starts, learning_rate, optimizer, gtol, max_steps, bounds, fixed, loss, loss_scale, record, seed, device
    )
    named = tuple(name for name in (by, sigma, weights) if isinstance(name, str))
    source = read(model, x, Y, options.declared, named, many=by is None)
    noise = noise_column(source, sigma, weights)
    curves = from_arrays(source, noise) if by is None else from_groups(source, noise, by)
    count = len(curves.counts)
    if not curves.pieces:
        raise InputError(" ".join(["The data is empty: there is no row to fit.", *curves.doubts]))
    first = curves.pieces[0].curves
    widths = tuple(column.shape[2:] for column in first.columns)
    # An init value as long as a row of x is a vector of weights on that row, even if there are as many curves.
    each = None if count == 1 or (count,) in widths else count
    shapes = options.shapes(source.parameters, each)

    def problem_for(piece: Piece) -> Any:
        traced = source.model(shapes, frozenset(options.fixed), piece.curves.y.shape[1], widths)
        return options.problem(traced, sigma is not None)

    problem = problem_for(curves.pieces[0])
    plan = options.plan(problem, each or 1)
    if plan.studies_a_method and loss != "squared" and loss_scale is None:
        raise InputError(
            "With a learning rate or an optimizer, a robust loss needs loss_scale: it cannot be estimated."
        )
    size = problem.model.size
    for index in np.flatnonzero(curves.counts < size).tolist():
        cause = f"it has {counted(int(curves.counts[index]), 'usable point')} for {counted(size, 'parameter')}"
        curves.faults.setdefault(index, cause)
    usable = np.ones(count, bool)
    usable[list(curves.faults)] = False

    pieces = [piece for piece in (usable_part(piece, usable) for piece in curves.pieces) if len(piece.numbers)]
    if not problem.model.row_wise:
        pieces = [part for piece in pieces for part in without_gaps(piece)]
    done = []
    with ProgressBar() as progress, np.errstate(all="ignore"):
        for piece in pieces:
            own = dataclasses.replace(problem if problem.model.row_wise else problem_for(piece), progress=progress)
            starts_of = plan.init if len(plan.init) == 1 else plan.init[piece.numbers]
            done.append((piece, Many(own, dataclasses.replace(plan, init=starts_of), piece.curves)))
            own.progress = None

    fits = Fits(source, problem, plan, curves, done, by if isinstance(by, str) else "group")
    for doubt in fits.warnings:
        warnings.warn(doubt, FitWarning, stacklevel=2)
    return fits
