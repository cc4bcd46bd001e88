"""`fit`: one model, one data set."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxgd.data.cleaning import clean, noise_column, refuse_rows, require_rows
from jaxgd.data.source import read
from jaxgd.errors import FitWarning
from jaxgd.inference.divergence import impossible_rows
from jaxgd.inference.estimate import record_of
from jaxgd.io.terminal import ProgressBar
from jaxgd.options import Options
from jaxgd.result import Fit
from jaxgd.solve.dataset import Dataset, processes
from jaxgd.solve.single import fit_rows

Values = Mapping[str, Any]


def fit(
    model: str | Callable[..., Any],
    data: Any,
    y: Any = None,
    *,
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
) -> Fit:
    """Fit `model` to the data by descending its mean squared error, in float64.

    Args:
        model: a formula such as ``"users ~ a*views + b"``, or a function ``f(x, a, b)`` written with `jax.numpy`.
        data: a file name, a DataFrame or a dict of columns; or the array x, with rows along its first axis.
        y: the observations or their column's name, unless the formula has a left side.
        init: starting values by name, or a list of such. With none or only some, jaxgd searches. With all, it descends
            from there, and searches only if that fails. A value may be an array, if the model is a function.
        starts: how many descents, those from `init` included. One is never rescued.
        learning_rate: plain gradient descent, with one rate or one for each name. Values missing from `init` are 1.
        optimizer: any optax optimizer, in place of the default rule.
        gtol: stop once the largest absolute gradient entry is below this.
        max_steps: the most steps: 5,000 for the default rule and 100,000 otherwise.
        bounds: ``{name: (low, high)}``, with None for an open side.
        fixed: ``{name: value}`` for parameters that are not fitted.
        sigma: each row's standard deviation, as numbers or a column's name. Standard errors are then not rescaled.
        weights: relative weights on the squared residuals.
        loss: ``"squared"``, or ``"huber"``, ``"soft_l1"`` or ``"cauchy"`` to discount outliers.
        loss_scale: the residual at which a robust loss begins to discount. It is estimated if left out.
        record: keep every step in `Fit.path`.
        seed: of the search.
        device: ``"cpu"``, ``"gpu"``, ``"gpu:1"`` or a `jax.Device`. The default is JAX's.

    Raises:
        InputError: if the model, the data or an option cannot be used.

    Warns:
        FitWarning: for each reason to doubt the answer.
    """
    options = Options(
        init, starts, learning_rate, optimizer, gtol, max_steps, bounds, fixed, loss, loss_scale, record, seed, device
    )
    source = read(model, data, y, options.declared, tuple([name for name in (sigma, weights) if isinstance(name, str)]))
    rows, kept, gaps = clean(source, noise_column(source, sigma, weights))
    shapes, widths = options.shapes(source.parameters), tuple([column.shape[1:] for column in rows.columns])
    alone = processes() == 1
    if alone:
        require_rows(len(rows.y), 0, gaps)
    problem = options.problem(source.model(shapes, frozenset(options.fixed), len(rows.y), widths), sigma is not None)
    plan = options.plan(problem)
    dataset = Dataset(problem, rows, shared=not alone, least=8 if plan.studies_a_method else 64)
    require_rows(dataset.count, problem.model.size, gaps)

    with ProgressBar() as problem.progress, np.errstate(all="ignore"):  # wild trial points are part of the work
        outcome = fit_rows(dataset, plan)
    problem.progress = None
    if outcome.end.mse == math.inf:
        refuse_rows(source, rows, kept, impossible_rows(dataset))

    result = record_of(source.description, dataset, plan, outcome, kept)
    result.doubts[:0] = *source.doubts, *gaps
    for doubt in result.doubts:
        warnings.warn(doubt, FitWarning, stacklevel=2)
    return Fit(result, source.model, problem, rows, source.table.path if source.table else None)
