"""`fit`, `fit_many` and `load`."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jaxgd.data.given import Given
from jaxgd.errors import InputError, warn
from jaxgd.inference.compare import comparison
from jaxgd.options import Options
from jaxgd.pipeline import run
from jaxgd.results.fit import Fit, internals, restored_fit
from jaxgd.results.fits import Fits

if TYPE_CHECKING:
    import pandas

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
    sigma_x: Any = None,
    weights: Any = None,
    where: Any = None,
    loss: str = "squared",
    loss_scale: float | None = None,
    record: bool = False,
    seed: int = 0,
    device: Any = None,
) -> Fit:
    """Fit `model` to the data by descending its mean squared error, in float64.

    Args:
        model: a formula such as ``"users ~ a*views + b"``, or a function ``f(x, a, b)`` written as for `curve_fit`.
        data: a file name, a DataFrame or a dict of columns; or the array x, with rows along its first axis.
        y: the observations or their column's name, unless the formula has a left side.
        init: starting values by name, or a list of such. With none or only some, jaxgd searches. With all, it descends
            from there, and searches only if that fails. A value may be an array, if the model is a function.
        starts: how many descents, those from `init` included. One is never rescued.
        learning_rate: plain gradient descent, with one rate or one for each name. Values missing from `init` are 1.
        optimizer: an optax optimizer, in place of the default rule.
        gtol: stop once the largest absolute gradient entry is below this.
        max_steps: the most steps: 5,000 for the default rule and 100,000 otherwise.
        bounds: ``{name: (low, high)}``, with None for an open side. A name may be a pattern, as ``"area*"``.
        fixed: ``{name: value}`` for parameters that are not fitted. A formula, as ``"2*s1"``, ties one to others.
        sigma: each row's standard deviation, as numbers or a column's name, or their covariance matrix. Standard
            errors are then not rescaled.
        sigma_x: the standard deviations of x, by name if there are several inputs.
        weights: relative weights on the squared residuals.
        where: the rows to fit, as a test such as ``"(x > 900) & (x < 1200)"``, or a flag for each.
        loss: ``"squared"``; ``"poisson"`` for counts; or, against outliers, ``"huber"``, ``"soft_l1"`` or ``"cauchy"``.
        loss_scale: the residual at which a robust loss begins to discount. It is estimated if left out.
        record: keep every step in `Fit.path`.
        seed: of the search.
        device: ``"cpu"``, ``"gpu"``, ``"gpu:1"`` or a `jax.Device`. Left out, it goes by the size of the work.

    Raises:
        InputError: if the model, the data or an option cannot be used.

    Warns:
        FitWarning: for each reason to doubt the answer.
    """
    options = Options.of(
        init=init,
        bounds=bounds,
        fixed=fixed,
        loss=loss,
        loss_scale=loss_scale,
        starts=starts,
        learning_rate=learning_rate,
        optimizer=optimizer,
        gtol=gtol,
        max_steps=max_steps,
        record=record,
        seed=seed,
        device=device,
    )
    outcome = run(model, Given(data=data, y=y, sigma=sigma, weights=weights, sigma_x=sigma_x, where=where), options)
    return _warned(Fit(outcome.fitted))


def fit_many(
    model: str | Callable[..., Any],
    x: Any,
    Y: Any = None,
    *,
    by: Any = None,
    shared: str | Sequence[str] | None = None,
    init: Values | Sequence[Values] | None = None,
    starts: int | None = None,
    learning_rate: float | Values | None = None,
    optimizer: Any = None,
    gtol: float | None = None,
    max_steps: int | None = None,
    bounds: Values | None = None,
    fixed: Values | None = None,
    sigma: Any = None,
    sigma_x: Any = None,
    weights: Any = None,
    where: Any = None,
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
        shared: the parameters that have one value for all the curves, which are then fitted jointly.
        init: as for `fit`. A value may also have an entry for each curve.
        sigma, sigma_x, weights: one value, one for each point, or a row for each curve.

    The other arguments are those of `fit`. Each descent stops within 1e-3 of a standard error of its minimum.

    Warns:
        FitWarning: once, to sum up the curves that are in doubt.
    """
    if record:
        raise InputError("fit_many keeps no paths. To record one curve's descent, use fit with record=True.")
    options = Options.of(
        init=init,
        bounds=bounds,
        fixed=fixed,
        loss=loss,
        loss_scale=loss_scale,
        starts=starts,
        learning_rate=learning_rate,
        optimizer=optimizer,
        gtol=gtol,
        max_steps=max_steps,
        record=record,
        seed=seed,
        device=device,
        shared=shared,
    )
    outcome = run(
        model,
        Given(data=x, y=Y, sigma=sigma, weights=weights, sigma_x=sigma_x, where=where, by=by, many=by is None),
        options,
    )
    return _warned(Fits(outcome.fitted, outcome.groups, by if isinstance(by, str) else "group"))


def _warned(result: Any) -> Any:
    for text in result.warnings:
        warn(text)
    return result


def compare(*fits: Fit | Fits) -> "pandas.DataFrame":
    """A row for each fit of the same data: `rss`, `dof`, `aic`, `aicc`, `bic`, `weight`, `against`, `f` and `p`.

    `weight` is the Akaike weight. `f` and `p` test a fit against the row `against`, which is the best of the simpler
    fits that are special cases of it. They are missing if there is none. Where the noise is known, `f` is the
    likelihood ratio: the fall in χ² or in the deviance.

    Raises:
        InputError: if the fits are of different data, or have no likelihood on one scale.
    """
    import pandas

    if not fits or not all(isinstance(each, Fit | Fits) for each in fits):
        raise InputError("compare takes results of fit or fit_many, each as an argument: compare(first, second).")
    return pandas.DataFrame(
        comparison([(internals(each).estimate, internals(each).model_and_data) for each in fits])
    ).astype({"against": "Int64"})


def load(path: str | os.PathLike[str], model: Callable[..., Any] | None = None, *, group: Any = None) -> Fit:
    """Read a fit that `Fit.save` or ``jaxgd fit --json`` wrote.

    Args:
        model: for a fit of a Python function, that function again.
        group: for a file that ``--by`` wrote, the label of the group to load.
    """
    from jaxgd.results import saved

    return restored_fit(saved.read(path, group), model)
