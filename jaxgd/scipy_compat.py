"""`curve_fit`, with SciPy's signature, meanings and results, as a thin layer over `fit`."""

import contextlib
import functools
import inspect
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxgd.core.status import Status
from jaxgd.data.given import AsGiven, Given
from jaxgd.data.noise import inverse_cholesky
from jaxgd.data.tables import as_numbers
from jaxgd.errors import InputError, warn
from jaxgd.likelihood import LIKELIHOODS
from jaxgd.messages import counted, listed
from jaxgd.model.python.flattening import copied
from jaxgd.model.python.signature import arguments_of, has_numeric_default
from jaxgd.options import MOST_STEPS, Options
from jaxgd.pipeline import run
from jaxgd.results.fit import Fit
from jaxgd.runtime.evaluate import jacobian_at
from jaxgd.scipy_losses import RHO, FoldedLoss, Rho, curvature_weights

# These only tune or watch SciPy's algorithm.
IGNORED = frozenset(
    "ftol xtol gtol epsfcn factor diag col_deriv x_scale diff_step tr_solver tr_options jac_sparsity verbose workers "
    "callback".split()
)
# An infinite sigma leaves its row in the count, so it is taken as this many times the largest other.
ENDLESS = 1e12


class _CallError(InputError, TypeError):
    """Where SciPy raises a `TypeError`."""


def curve_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = (-np.inf, np.inf),
    method: str | None = None,
    jac: Any = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    loss: str | Rho = "linear",
    f_scale: float = 1.0,
    maxfev: float | None = None,
    max_nfev: float | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """``(popt, pcov)``, as from `scipy.optimize.curve_fit`. With no `p0` it searches for the best minimum.

    `method`, `jac`, `callback` and the options that tune SciPy's algorithm have no effect. `maxfev` limits the steps.
    With `full_output`, the dict has `fvec`, `nfev` and `fit`, the `Fit`.

    Raises:
        InputError: if the data or an option cannot be used. It is a `ValueError`, and a `TypeError` where SciPy's is.
        RuntimeError: if no minimum was found.

    Warns:
        FitWarning: for each reason to doubt the answer.
        OptimizeWarning: SciPy's, if the covariance could not be estimated.
    """
    if unknown := kwargs.keys() - IGNORED:
        raise _CallError(f"curve_fit has no option {listed(sorted(unknown))}. Bind extra arguments of f with a lambda.")
    rho = _rho(loss)
    p0 = None if p0 is None else as_numbers(p0, "p0").ravel().tolist()
    function, names = _with_parameters(f, None if p0 is None else len(p0))
    limits = _bounds(bounds, names)
    _require_method(method, bool(limits))
    if hasattr(xdata, "iloc") and xdata.ndim == 1 and (nan_policy or _takes_an_array(function, xdata, p0, len(names))):
        xdata = np.asarray(xdata)
    x, y, sigma = _data(xdata, ydata, sigma, nan_policy, check_finite)
    if y.size == 1:  # which stands for each value that the function gives
        y = np.full(np.shape(function(copied(x), *np.array(p0 or [1.0] * len(names)))) or 1, y.item())
    if 0 < y.size < len(names):
        raise _CallError(f"The function has {counted(len(names), 'parameter')}, but there are {y.size} data points.")

    folded, own_loss = None, "squared" if rho is None else loss
    if rho is not None and (callable(loss) or loss not in LIKELIHOODS or np.ndim(sigma) > y.ndim):
        folded = FoldedLoss(function, y, _whitener(sigma, y), rho, f_scale)
        function, sigma, own_loss = folded.model(), folded.sigma, "squared"
    init = p0 and dict(zip(names, p0, strict=True))
    options = Options.of(
        init=init,
        bounds=_declaring(f, names) | limits,
        loss=own_loss,
        loss_scale=None if own_loss == "squared" else f_scale,
        max_steps=_step_limit(maxfev or max_nfev),
        relative_sigma=not absolute_sigma,
    )
    found = _fitted(function, x, y, sigma, options)

    popt = np.array([found.params[name] for name in names])
    residuals = functools.cache(lambda: folded.residuals(copied(x), *popt).ravel() if folded else _residuals(found))
    row_factors = None if rho is None else curvature_weights(rho, residuals(), f_scale)
    if folded:  # whose Jacobian has the slopes of the loss in it already
        row_factors = row_factors / folded.slopes(residuals())
    pcov = _covariance(found, row_factors, absolute_sigma)
    if np.isinf(pcov).all():
        from scipy.optimize import OptimizeWarning

        warnings.warn("Covariance of the parameters could not be estimated", OptimizeWarning, stacklevel=2)
    if not full_output:
        return popt, pcov
    host = found.model_for(found.rows().columns).host
    return (
        popt,
        pcov,
        {"nfev": host.calls if host else found.steps + 1, "fvec": residuals(), "fit": found},
        found.message,
        1,
    )


def _fitted(function: Callable[..., Any], x: Any, y: np.ndarray, sigma: Any, options: Options) -> Fit:
    """With its warnings issued. Where `fit` would return a failure, this raises."""
    has_rows = isinstance(x, np.ndarray) and y.ndim == 1 and x.shape[:1] == y.shape
    outcome = run(function, Given(data=x if has_rows else AsGiven(x), y=y, sigma=sigma), options)
    found = Fit(outcome.estimate, outcome.subject)
    if not found.converged and (found.status != Status.STUCK or not found.estimate.undetermined.any()):
        raise RuntimeError(f"Optimal parameters not found: {found.message}")
    for text in found.warnings:
        warn(text)
    return found


def _declaring(f: Callable[..., Any], names: list[str]) -> dict[str, Any]:
    """Open bounds for the parameters whose default is None, since `fit` takes those only if an option names them."""
    return {item.name: (None, None) for item in arguments_of(f)[1] if item.default is None and item.name in names}


def _rho(loss: Any) -> Rho | None:
    """None for plain least squares."""
    if callable(loss):
        return loss
    if loss != "linear" and loss not in RHO:
        raise InputError(f"loss must be a function or one of {listed(map(repr, ['linear', *RHO]))}, not {loss!r}.")
    return RHO.get(loss)


def _require_method(method: str | None, bounded: bool) -> None:
    """It has no effect, but code that is to run under both libraries should fail under both."""
    if method not in (None, "lm", "trf", "dogbox"):
        raise InputError(f'method must be "lm", "trf" or "dogbox", not {method!r}.')
    if method == "lm" and bounded:
        raise InputError("Method 'lm' only works for unconstrained problems. Leave out method.")


def _step_limit(most_calls: Any) -> int | None:
    return None if not most_calls or most_calls >= MOST_STEPS else int(most_calls)


def _whitener(sigma: Any, y: np.ndarray) -> np.ndarray:
    if np.ndim(sigma) <= y.ndim:
        return np.ones(y.shape) / (1.0 if sigma is None else sigma)
    return inverse_cholesky(sigma, np.zeros((1, y.size), bool))


def _with_parameters(f: Callable[..., Any], count: int | None) -> tuple[Callable[..., Any], list[str]]:
    """The function, with its arguments beyond the first `count` held at their defaults, and the names of those.

    With no count all are parameters, as in SciPy, up to one whose default is no number, such as a mode.
    """
    arguments = arguments_of(f)[1]
    positional = [item for item in arguments if item.kind < item.VAR_POSITIONAL]
    star = [item.name for item in arguments if item.kind == item.VAR_POSITIONAL]
    names = [item.name for item in positional]
    if count is None:
        count = len(list(itertools.takewhile(_may_be_a_number, positional)))
    if not count:
        raise InputError("Unable to determine number of fit parameters. Name them, as f(x, a, b), or give p0.")
    if (count > len(names) and not star) or any(item.default is item.empty for item in positional[count:]):
        raise _CallError(f"p0 has {counted(count, 'value')}, but the function's parameters are {listed(names)}.")
    held = {item.name: item.default for item in positional[count:]}
    names = names[:count] + [f"{star[0]}{number}" for number in range(count - len(names))]
    return functools.partial(f, **held) if held else f, names


def _may_be_a_number(argument: inspect.Parameter) -> bool:
    return argument.default is argument.empty or argument.default is None or has_numeric_default(argument)


def _takes_an_array(function: Callable[..., Any], series: Any, p0: list[float] | None, count: int) -> bool:
    """Whether it gives for a Series' values what it gives for the Series. Only then can it be traced whole."""
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        params = np.array(p0 or np.abs(series).median() * np.linspace(1, 2, count))
        on_values = function(np.array(series, float), *params)
        return np.allclose(on_values, function(series.copy(), *params), rtol=1e-12, atol=0, equal_nan=True)
    return False


def _data(x: Any, y: Any, sigma: Any, nan_policy: str | None, check_finite: bool | None) -> tuple[Any, Any, Any]:
    """Arrays of floats, but for an x of another kind. The last axis of x runs along y."""
    if nan_policy not in (None, "raise", "omit"):
        raise InputError(f'nan_policy must be None, "raise" or "omit", not {nan_policy!r}.')
    is_array = isinstance(x, list | tuple) or (hasattr(x, "dtype") and not hasattr(x, "iloc"))
    x, y = as_numbers(x, "xdata") if is_array else x, as_numbers(y, "ydata")
    if sigma is not None and (sigma := as_numbers(sigma, "sigma").squeeze()).ndim <= y.ndim:
        sigma = np.abs(sigma)
        sigma = np.minimum(sigma, ENDLESS * sigma.max(initial=0, where=np.isfinite(sigma)))
    if not (np.isnan(y).any() or (is_array and np.isnan(x).any())):
        return x, y, sigma
    if nan_policy != "omit" or check_finite or y.ndim != 1 or not is_array or x.shape[-1:] != y.shape:
        raise InputError(
            'The data contains NaN values. nan_policy="omit" leaves them out, if x runs along y in its last axis.'
        )
    kept = ~(np.isnan(y) | np.isnan(x).reshape(-1, len(y)).any(axis=0))
    return x[..., kept], y[kept], sigma[np.ix_(*[kept] * sigma.ndim)] if np.ndim(sigma) else sigma


def _bounds(bounds: Any, names: list[str]) -> dict[str, Any]:
    try:
        sides = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
        low, high = (np.broadcast_to(np.asarray(side, float), len(names)).tolist() for side in sides)
    except (TypeError, ValueError):
        raise InputError(
            f"bounds must be (lower, upper), each one number or one for each of {listed(names)}."
        ) from None
    return {name: pair for name, *pair in zip(names, low, high, strict=True) if pair != [-np.inf, np.inf]}


def _residuals(found: Fit) -> np.ndarray:
    """As SciPy has them: the model less y, divided by sigma."""
    problem: Any = found.problem
    return problem.data.weighted(-found.residuals.reshape(1, -1))[0]


def _covariance(found: Fit, row_factors: np.ndarray | None, absolute: bool) -> np.ndarray:
    """SciPy's, which takes no notice of bounds. Under a robust loss it scales each row of the Jacobian by a factor."""
    size, estimate = len(found.params), found.estimate
    variance = 1.0 if absolute else found.rss / (found.n - size) if found.n > size else np.inf
    if estimate.undetermined.any() or variance == np.inf:
        return np.full((size, size), np.inf)
    problem: Any = found.problem
    on_a_bound = np.any((estimate.values <= problem.low) | (estimate.values >= problem.high))
    if row_factors is None and problem.absolute == absolute and not on_a_bound:
        return found.covariance
    jacobian = problem.data.weighted(jacobian_at(problem, estimate.values[0]))
    jacobian = jacobian if row_factors is None else jacobian * row_factors
    unit = np.maximum(np.linalg.norm(jacobian, axis=1), np.finfo(float).tiny)
    inverse = np.linalg.pinv(jacobian / unit[:, None]) / unit
    return variance * inverse.T @ inverse
