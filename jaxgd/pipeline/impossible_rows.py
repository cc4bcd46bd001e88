"""Rows at which a model is not finite whatever its parameters are, as log(x) and sin(b*x)/(b*x) are at x = 0.

One such row makes every descent diverge. So after a divergence the model is evaluated at random parameters of both
signs and of many sizes, and a row that is never finite is reported as the cause.
"""

import numpy as np

from jaxgd.data.pieces import Piece
from jaxgd.data.source import Source
from jaxgd.errors import InputError
from jaxgd.pipeline.tolerances import IMPOSSIBLE_ROW_TRIALS, NARROWEST_TRIAL_DECADES, WIDEST_TRIAL_DECADES
from jaxgd.problem import Problem
from jaxgd.runtime.evaluate import evaluate


def refuse_impossible_rows(source: Source, problem: Problem, piece: Piece) -> None:
    """Raise `InputError` if the one curve of `problem` has such rows.

    A function on the host may be too slow to try, and one process cannot speak for the rows of the others.
    """
    if problem.model.numerical or problem.distributed:
        return
    is_impossible = _never_finite(problem)
    if not is_impossible.any():
        return

    row = int(np.argmax(is_impossible))
    named_columns = zip(source.description.inputs.values(), problem.data.columns, strict=False)
    raise InputError(
        "{location}: the model is not finite where {inputs:list}, whatever the parameters ({rows:count row} in all). "
        "Remove such rows, or if it is 0/0 there, give its limit with where(x == 0, limit, ...) or sinc.",
        code="model_never_finite",
        location=source.row_label(row if piece.source_rows is None else int(piece.source_rows[0, row])),
        inputs=[f"{name} = {column[0, row]}" for name, column in named_columns],
        rows=int(is_impossible.sum()),
    )


def _never_finite(problem: Problem) -> np.ndarray:
    """Return (rows,) flags for the fitted rows at which the model is finite at none of the trial points."""
    never_finite = ~np.isnan(problem.data.y[0])
    for params in _trial_points(problem):
        values = evaluate(problem.model, problem.with_fixed(params[None]), problem.data.columns, problem.devices)
        never_finite &= ~np.isfinite(values[0])
        if not never_finite.any():
            break
    return never_finite


def _trial_points(problem: Problem) -> np.ndarray:
    """Return (trials, p) points within the bounds, ever further from one in size. Two values in three are positive."""
    random = np.random.default_rng(0)
    shape = IMPOSSIBLE_ROW_TRIALS, problem.model.size
    signs = random.choice([1, 1, -1], shape)
    decades = np.linspace(NARROWEST_TRIAL_DECADES, WIDEST_TRIAL_DECADES, IMPOSSIBLE_ROW_TRIALS)
    sizes = 10 ** random.normal(0, decades[:, None], shape)
    return problem.filled(signs * sizes, 1.0)
