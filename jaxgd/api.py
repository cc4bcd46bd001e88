"""The entry points: `fit`, `fit_many`, `compare` and `load`.

The two that fit sort their arguments into the data (`Given`) and the options (`Options`), hand both to
`jaxgd.pipeline.run`, wrap what it returns, and issue the warnings.
"""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from jaxgd.data.given import Given
from jaxgd.errors import InputError, warn
from jaxgd.inference.compare import comparison
from jaxgd.messages import Option
from jaxgd.option_types import Bounds, Fixed, Init, InputNoise, LearningRate, LossName, Noise, Shared, Where
from jaxgd.options import Options
from jaxgd.pipeline import run
from jaxgd.results.fit import Fit, internals, restored_fit
from jaxgd.results.fits import Fits

if TYPE_CHECKING:
    import jax
    import optax
    import pandas


def fit(
    model: str | Callable[..., Any],
    data: Any,
    y: Any = None,
    *,
    init: Init | None = None,
    starts: int | None = None,
    learning_rate: LearningRate | None = None,
    optimizer: "optax.GradientTransformation | None" = None,
    gtol: float | None = None,
    max_steps: int | None = None,
    bounds: Bounds | None = None,
    fixed: Fixed | None = None,
    sigma: Noise | None = None,
    sigma_x: InputNoise | None = None,
    weights: Noise | None = None,
    where: Where | None = None,
    loss: LossName = "squared",
    loss_scale: float | None = None,
    record: bool = False,
    seed: int = 0,
    device: "str | jax.Device | None" = None,
) -> Fit:
    """Fit `model` to one set of data by nonlinear least squares, and return a `Fit`.

    It needs no starting values and no learning rate. It descends the mean squared error by Levenberg–Marquardt, in
    float64, and searches from many starts unless `init` gives every parameter.

    Args:
        model: a formula such as ``"users ~ a*views + b"``, or a function ``f(x, a, b)`` written as for `curve_fit`.
        data: a file name, a DataFrame or a dict of columns; or the array x, with rows along its first axis.
        y: the observations, or the name of their column. Leave it out if the formula has a left side.
        init: starting values by name, or a list of such dicts. If it gives every parameter, jaxgd descends from there,
            and searches only if that fails or fits poorly. A value may be an array, if the model is a function.
        starts: the number of descents, including those from `init`. With 1, no search follows a failed descent.
        learning_rate: use plain gradient descent, with one rate or a rate for each name. A parameter that `init` does
            not give then starts at 1.
        optimizer: an optax optimizer, to use in place of Levenberg–Marquardt.
        gtol: stop once the largest absolute entry of the gradient is below this.
        max_steps: the step limit. Left out, it is 5,000 for Levenberg–Marquardt and 100,000 otherwise.
        bounds: ``{name: (low, high)}``, with None for an open side. A name may be a pattern, such as ``"area*"``.
        fixed: ``{name: value}`` for parameters that are not fitted. A formula, such as ``"2*s1"``, ties one to others.
        sigma: the standard deviation of each y, as numbers or a column's name, or their covariance matrix. It is taken
            as absolute, so the standard errors are not rescaled by the residuals.
        sigma_x: the standard deviations of x, in a dict by name if there are several inputs. It needs `sigma`.
        weights: relative weights on the squared residuals, as numbers or a column's name.
        where: the rows to fit, as a test such as ``"(x > 900) & (x < 1200)"``, or as a boolean for each row.
        loss: ``"squared"``; ``"poisson"`` for counts; or, against outliers, ``"huber"``, ``"soft_l1"`` or ``"cauchy"``.
        loss_scale: the residual at which a robust loss begins to discount a row. Left out, it is estimated.
        record: keep every step in `Fit.path`.
        seed: the random seed of the search.
        device: ``"cpu"``, ``"gpu"``, ``"gpu:1"`` or a `jax.Device`. Left out, it is chosen by the size of the work.

    Returns:
        The `Fit`, with `params`, `stderr` and a report to print. A descent that fails gives one too: see `converged`.

    Raises:
        InputError: if the model, the data or an option cannot be used.

    Warns:
        FitWarning: for each reason to doubt the answer.

    Examples:
        >>> import jaxgd
        >>> fit = jaxgd.fit("a*x + b", [0, 1, 2, 3, 4, 5], [1.1, 2.9, 5.2, 6.8, 9.1, 10.9])
        >>> print(f"a = {fit.params['a']:.2f} +/- {fit.stderr['a']:.2f}")
        a = 1.98 +/- 0.04
        >>> fit.converged
        True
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
    result = Fit(outcome.fitted)
    _issue_warnings(result)
    return result


def fit_many(
    model: str | Callable[..., Any],
    x: Any,
    Y: Any = None,
    *,
    by: Any = None,
    shared: Shared | None = None,
    init: Init | None = None,
    starts: int | None = None,
    learning_rate: LearningRate | None = None,
    optimizer: "optax.GradientTransformation | None" = None,
    gtol: float | None = None,
    max_steps: int | None = None,
    bounds: Bounds | None = None,
    fixed: Fixed | None = None,
    sigma: Noise | None = None,
    sigma_x: InputNoise | None = None,
    weights: Noise | None = None,
    where: Where | None = None,
    loss: LossName = "squared",
    loss_scale: float | None = None,
    record: bool = False,
    seed: int = 0,
    device: "str | jax.Device | None" = None,
) -> Fits:
    """Fit `model` to each row of `Y`, or to each group of a table, and return `Fits`.

    The curves are fitted separately, so one bad curve never spoils the rest. With `shared` they are fitted jointly,
    which is also called a global fit. Each descent stops within 1e-3 of a standard error of its minimum.

    Args:
        x: the inputs, common to all the curves or with a row for each. With `by`, it is the table.
        Y: a row for each curve, with NaN for a missing point. With `by`, it is like the `y` of `fit`.
        by: the column whose values name the groups, or a label for each row.
        shared: the names or patterns of the parameters that have one value for all the curves.
        init: as for `fit`. A value may also have an entry for each curve.
        sigma, sigma_x, weights: one value, one for each point, or a row for each curve.
        record: must be False, since a batch keeps no paths.

    The other arguments are those of `fit`.

    Returns:
        The `Fits`, whose fields are arrays with an entry for each curve. ``fits[i]`` is the `Fit` of one.

    Raises:
        InputError: if the model, the data as a whole or an option cannot be used.

    Warns:
        FitWarning: once, to sum up the curves that are in doubt.

    Examples:
        >>> import jaxgd
        >>> curves = [[1.1, 2.9, 5.2, 6.8, 9.1, 10.9], [0.1, 0.9, 2.1, 3.0, 3.9, 5.1]]
        >>> fits = jaxgd.fit_many("a*x + b", [0, 1, 2, 3, 4, 5], curves)
        >>> fits.params["a"].round(2)
        array([1.98, 1.  ])
    """
    if record:
        raise InputError(
            "fit_many keeps no paths. To record one curve's descent, use fit with {recording}.",
            code="batch_has_no_path",
            recording=Option("record", True),
        )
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
    given = Given(data=x, y=Y, sigma=sigma, weights=weights, sigma_x=sigma_x, where=where, by=by, many=by is None)
    outcome = run(model, given, options)
    result = Fits(outcome.fitted, outcome.groups, by if isinstance(by, str) else "group")
    _issue_warnings(result)
    return result


def _issue_warnings(result: Fit | Fits) -> None:
    for message in result.warnings:
        warn(message)


def compare(*fits: Fit | Fits) -> "pandas.DataFrame":
    """Compare fits of the same data by their information criteria, and by F tests where one model contains another.

    Returns:
        A DataFrame with a row for each fit, and the columns `model`, `rss`, `dof`, `aic`, `aicc`, `bic`, `weight`,
        `against`, `f` and `p`. `weight` is the Akaike weight. `f` and `p` test a fit against the row `against`, which
        is the best of the simpler fits that are special cases of it, and are missing if there is none. If the noise is
        known, `f` is the likelihood-ratio statistic: the fall in χ² or in the deviance.

    Raises:
        InputError: if the fits are of different data, or have no likelihood on a common scale.

    Examples:
        >>> import jaxgd, numpy as np
        >>> x = np.linspace(0, 10, 50)
        >>> y = 3 * np.exp(-x / 2) + 1 + 0.05 * np.random.default_rng(1).normal(size=50)
        >>> free = jaxgd.fit("a*exp(-x/tau) + c", x, y, init={"a": 2, "tau": 1, "c": 1})
        >>> held = jaxgd.fit("a*exp(-x/tau) + c", x, y, init={"a": 2, "tau": 1}, fixed={"c": 1})
        >>> table = jaxgd.compare(free, held)
        >>> table["dof"].tolist()
        [47, 48]
        >>> bool(table["p"][0] > 0.05)  # so the data do not call for another c
        True
    """
    import pandas

    if not fits or not all(isinstance(result, Fit | Fits) for result in fits):
        raise InputError(
            "compare takes results of fit or fit_many, each as an argument: compare(first, second).",
            code="compare_needs_fits",
        )
    columns = comparison([internals(result) for result in fits])
    return pandas.DataFrame(columns).astype({"against": "Int64"})


def load(path: str | os.PathLike[str], model: Callable[..., Any] | None = None, *, group: object = None) -> Fit:
    """Return the `Fit` in a file that `Fit.save` or ``jaxgd fit --json`` wrote.

    It has the fields of the fit that was saved, but not its data, so `predict` needs inputs.

    Args:
        path: the name of the file.
        model: for the fit of a Python function, that function again. Without it, the fit cannot predict.
        group: for a file that ``--by`` wrote, the label of the group to load.

    Raises:
        InputError: if the file is damaged, foreign or from a newer jaxgd, or `model` is not the fitted function.

    Examples:
        >>> import jaxgd, pathlib, tempfile
        >>> fit = jaxgd.fit("a*x + b", [0, 1, 2, 3, 4, 5], [1.1, 2.9, 5.2, 6.8, 9.1, 10.9])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fit.save(pathlib.Path(folder, "line.json"))
        ...     loaded = jaxgd.load(pathlib.Path(folder, "line.json"))
        >>> print(f"{loaded.predict(10):.2f}")
        20.83
    """
    from jaxgd.results import saved

    return restored_fit(saved.read(path, group), model)
