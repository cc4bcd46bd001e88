"""The function `curve_fit`: translate the arguments, fit, and return what SciPy would."""

import warnings
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from jaxgd.core.status import Status
from jaxgd.data.given import AsGiven, Given
from jaxgd.data.tables import as_numbers
from jaxgd.errors import warn
from jaxgd.options import Options
from jaxgd.pipeline import run
from jaxgd.results.fit import Fit, internals
from jaxgd.scipy_compat import arguments
from jaxgd.scipy_compat.covariance import scipy_covariance
from jaxgd.scipy_compat.losses import FitArguments, Rho, ScipyLossName, objective_for, rho_of

# The last entry of SciPy's full output. Its codes from 1 to 4 all mean that a minimum was found.
_SUCCESS_CODE = 1


def curve_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: ArrayLike,
    p0: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = (-np.inf, np.inf),
    method: Literal["lm", "trf", "dogbox"] | None = None,
    jac: Any = None,
    *,
    full_output: bool = False,
    nan_policy: Literal["raise", "omit"] | None = None,
    loss: ScipyLossName | Rho = "linear",
    f_scale: float = 1.0,
    maxfev: float | None = None,
    max_nfev: float | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Fit the function `f` to data by nonlinear least squares, as `scipy.optimize.curve_fit` does.

    The arguments and the results mean what they mean in SciPy. The difference is that `p0` is rarely needed: without
    it, jaxgd searches for the best minimum, where SciPy starts from ones.

    Args:
        f: the model, ``f(x, a, b, ...)``. It may be written with NumPy, SciPy or `jax.numpy`.
        xdata: the inputs. A list, a tuple or an array becomes an array of floats, of shape (points,) or
            (inputs, points). Any other object is passed to `f` as it is.
        ydata: the observations, in the shape that `f` returns.
        p0: a starting value for each parameter. Its length sets the number of parameters. Without it, the arguments of
            `f` after x are the parameters, up to the first whose default is neither a number nor None.
        sigma: the standard deviation of all the observations or of each, or their covariance matrix.
        absolute_sigma: whether `sigma` is the true size of the noise. If not, it gives only relative sizes, and `pcov`
            is scaled by the reduced χ².
        check_finite: if true, NaN in the data is an error whatever `nan_policy` says.
        bounds: ``(lower, upper)``, each one number or one for each parameter, or a `scipy.optimize.Bounds`. An
            infinity leaves a side open.
        method: has no effect on the fit. It is checked as in SciPy, so ``"lm"`` does not go with bounds.
        jac: has no effect. jaxgd differentiates `f` itself.
        full_output: whether to return `infodict`, `mesg` and `ier` too.
        nan_policy: ``"omit"`` leaves out the points that have a NaN. Otherwise a NaN is an error.
        loss: ``"linear"`` for plain least squares, or a robust loss: ``"huber"``, ``"soft_l1"``, ``"cauchy"`` or
            ``"arctan"``. It may also be a function that takes the squared residuals z and returns ρ(z), ρ′(z) and
            ρ″(z), as for `scipy.optimize.least_squares`.
        f_scale: the residual, in units of `sigma`, at which a robust loss begins to discount a point.
        maxfev: the most steps. In SciPy it limits the calls of `f`.
        max_nfev: the same as `maxfev`.
        **kwargs: the options that tune or watch SciPy's own algorithms, such as `ftol`, `x_scale` and `callback`. They
            are accepted and have no effect.

    Returns:
        ``(popt, pcov)``, or with `full_output` ``(popt, pcov, infodict, mesg, ier)``.

        - `popt`: the best values of the p parameters, of shape (p,).
        - `pcov`: their covariance, of shape (p, p), so the standard errors are ``np.sqrt(np.diag(pcov))``. It is
          infinite if the data does not determine the parameters.
        - `infodict`: a dict with ``"fvec"``, the model less `ydata` in units of `sigma`; ``"nfev"``, the calls of `f`,
          or one more than the steps if `f` was compiled; and ``"fit"``, the whole `Fit`.
        - `mesg`: why the descent stopped.
        - `ier`: always 1, since a failure raises.

    Raises:
        InputError: if the data or an option cannot be used. It is a `ValueError`, and a `TypeError` where SciPy's is.
        RuntimeError: if no minimum was found.

    Warns:
        FitWarning: for each reason to doubt the answer.
        OptimizeWarning: SciPy's, if the covariance could not be estimated.

    Example:
        >>> import numpy as np
        >>> from jaxgd import curve_fit
        >>> def decay(t, amplitude, rate):
        ...     return amplitude * np.exp(-rate * t)
        >>> t = [0, 1, 2, 3, 4, 5]
        >>> signal = [10.1, 6.0, 3.8, 2.2, 1.3, 0.9]
        >>> popt, pcov = curve_fit(decay, t, signal)
        >>> popt.round(2).tolist()
        [10.07, 0.5]
        >>> np.sqrt(np.diag(pcov)).round(3).tolist()
        [0.085, 0.008]
    """
    arguments.require_known_keywords(kwargs)
    rho = rho_of(loss)
    start = None if p0 is None else as_numbers(p0, "p0").ravel().tolist()
    function, names = arguments.parameters_of(f, None if start is None else len(start))
    named_bounds = arguments.bounds_by_name(bounds, names)
    arguments.require_valid_method(method, has_bounds=bool(named_bounds))

    xdata = arguments.unwrap_series(xdata, function, start, len(names), nan_policy)
    x, y, deviations = arguments.read_arrays(xdata, ydata, sigma, nan_policy, check_finite)
    y = arguments.full_observations(y, function, x, start, len(names))

    objective = objective_for(function, y, deviations, loss, rho, f_scale)
    options = Options.of(
        init=dict(zip(names, start, strict=True)) if start else None,
        bounds=arguments.open_bounds_for_optional(f, names) | named_bounds,
        loss=objective.loss,
        loss_scale=objective.loss_scale,
        max_steps=arguments.step_limit(maxfev or max_nfev),
        relative_sigma=not absolute_sigma,
    )
    fit = _fit_or_raise(objective, x, y, options)

    popt = np.array([fit.params[name] for name in names])
    residuals = objective.residuals(fit, x, popt) if rho is not None or full_output else None
    row_factors = None if residuals is None else objective.jacobian_factors(residuals)
    pcov = scipy_covariance(fit, row_factors, absolute_sigma)
    if np.isinf(pcov).all():
        from scipy.optimize import OptimizeWarning

        warnings.warn("Covariance of the parameters could not be estimated", OptimizeWarning, stacklevel=2)
    if not full_output:
        return popt, pcov
    infodict = {"nfev": _count_evaluations(fit), "fvec": residuals, "fit": fit}
    return popt, pcov, infodict, fit.message, _SUCCESS_CODE


def _fit_or_raise(objective: FitArguments, x: Any, y: np.ndarray, options: Options) -> Fit:
    """Return the fit and issue its warnings. Where `fit` would return a failure, raise `RuntimeError` as SciPy does.

    A descent that is stuck because the data does not determine a parameter has still found a minimum.
    """
    has_rows = isinstance(x, np.ndarray) and y.ndim == 1 and x.shape[:1] == y.shape
    outcome = run(objective.function, Given(data=x if has_rows else AsGiven(x), y=y, sigma=objective.sigma), options)
    fit = Fit(outcome.fitted)
    if not fit.converged and not (fit.status == Status.STUCK and internals(fit).estimate.undetermined.any()):
        raise RuntimeError(f"Optimal parameters not found: {fit.message}")
    for message in fit.warnings:
        warn(message)
    return fit


def _count_evaluations(fit: Fit) -> int:
    """Return the calls of a function that runs in Python. A compiled one is evaluated at the start and at each step."""
    host = internals(fit).model_for(internals(fit).rows().columns).host
    return host.calls if host else fit.steps + 1
