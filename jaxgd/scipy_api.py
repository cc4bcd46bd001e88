"""`curve_fit`, with SciPy's signature, meanings and results, as a thin layer over `fit`."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxgd.core.status import Status
from jaxgd.data.source import AsGiven, Given
from jaxgd.errors import InputError, counted, listed, warn
from jaxgd.io.tables import as_numbers
from jaxgd.model.function import Function, arguments_of
from jaxgd.options import Options
from jaxgd.pipeline import run
from jaxgd.result import Fit
from jaxgd.solve.evaluate import jacobian_at

# These only choose or tune SciPy's algorithm.
IGNORED = (
    "ftol xtol gtol epsfcn factor diag col_deriv x_scale diff_step tr_solver tr_options jac_sparsity verbose workers"
)
# An infinite sigma leaves its row in the count, so it is taken as this many times the largest other.
ENDLESS = 1e12
# For each robust loss, SciPy's weight on a row's curvature, ρ'(z) + 2zρ''(z), where z is its squared scaled residual.
_CURVATURE: dict[str, Callable[[np.ndarray], Any]] = {
    "soft_l1": lambda z: (1 + z) ** -1.5,
    "huber": lambda z: z <= 1,
    "cauchy": lambda z: (1 - z) / (1 + z) ** 2,
}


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
    loss: str = "linear",
    f_scale: float = 1.0,
    maxfev: int | None = None,
    max_nfev: int | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """``(popt, pcov)``, as from `scipy.optimize.curve_fit`. With no `p0` it searches for the best minimum.

    `method`, `jac` and the options that tune SciPy's algorithm have no effect. `maxfev` limits the steps. With
    `full_output`, the dict has `fvec`, `nfev` and `fit`, the `Fit`.

    Raises:
        InputError: a `ValueError`, if the data or an option cannot be used.
        RuntimeError: if no minimum was found.
    """
    if unknown := kwargs.keys() - set(IGNORED.split()):
        raise InputError(f"curve_fit has no option {listed(sorted(unknown))}. Bind extra arguments of f with a lambda.")
    if loss != "linear" and loss not in _CURVATURE:
        raise InputError(f"loss must be one of {listed(map(repr, ['linear', *_CURVATURE]))}, not {loss!r}.")
    p0 = None if p0 is None else as_numbers(p0, "p0").ravel().tolist()
    function, names = _with_parameters(f, None if p0 is None else len(p0))
    if hasattr(xdata, "iloc") and xdata.ndim == 1 and (nan_policy or _takes_an_array(function, xdata, p0, len(names))):
        xdata = np.asarray(xdata)
    x, y, sigma = _data(xdata, ydata, sigma, nan_policy, check_finite)
    x = x if isinstance(x, np.ndarray) and y.ndim == 1 and x.shape[:1] == y.shape else AsGiven(x)
    init, scale = p0 and dict(zip(names, p0, strict=True)), None if loss == "linear" else f_scale
    options = Options.of(init, _bounds(bounds, names), None, "squared" if loss == "linear" else loss, scale)
    options = options._replace(max_steps=maxfev or max_nfev or None, relative_sigma=not absolute_sigma)
    outcome = run(function, Given(x, y, sigma), options)
    found = Fit(outcome.estimate, outcome.subject)
    if not found.converged and (found.status != Status.STUCK or not found.estimate.undetermined.any()):
        raise RuntimeError(f"Optimal parameters not found: {found.message}")
    for text in found.warnings:
        warn(text)
    popt, pcov = np.array([found.params[name] for name in names]), _covariance(found, loss, f_scale, absolute_sigma)
    if not full_output:
        return popt, pcov
    host = found.model_for(found.rows().columns).host
    info = {
        "nfev": host.calls if host else found.steps + 1,
        "fvec": _weighted(found, -found.residuals.ravel()),
        "fit": found,
    }
    return popt, pcov, info, found.message, 1


def _with_parameters(f: Callable[..., Any], count: int | None) -> tuple[Callable[..., Any], list[str]]:
    """The function, with its arguments beyond the first `count` held at their defaults, and the names of those."""
    arguments = arguments_of(f)[1]
    positional = [item for item in arguments if item.kind < item.VAR_POSITIONAL]
    star = [item.name for item in arguments if item.kind == item.VAR_POSITIONAL]
    names = [item.name for item in positional]
    if count is None and not names:
        raise InputError("Unable to determine number of fit parameters. Name them, as f(x, a, b), or give p0.")
    count = len(set(Function.of(f, ()).names) & set(names)) if count is None else count
    if (count > len(names) and not star) or any(item.default is item.empty for item in positional[count:]):
        raise InputError(f"p0 has {counted(count, 'value')}, but the function's parameters are {listed(names)}.")
    held = {item.name: item.default for item in positional[count:]}
    names = names[:count] + [f"{star[0]}{number}" for number in range(count - len(names))]
    return functools.partial(f, **held) if held else f, names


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


def _weighted(found: Fit, values: np.ndarray) -> np.ndarray:
    """Along the last axis, divided by sigma."""
    weight = found.problem.data.weight  # type: ignore[union-attr]
    return values if weight is None else values * weight[0] if weight.ndim == 2 else values @ weight[0].T


def _covariance(found: Fit, loss: str, f_scale: float, absolute: bool) -> np.ndarray:
    """SciPy's: it takes no notice of bounds, and under a robust loss it is not the M-estimate's that `fit` gives."""
    size, estimate = len(found.params), found.estimate
    variance = 1.0 if absolute else found.rss / (found.n - size) if found.n > size else np.inf
    if estimate.undetermined.any() or variance == np.inf:
        return np.full((size, size), np.inf)
    problem: Any = found.problem
    on_a_bound = np.any((estimate.values <= problem.low) | (estimate.values >= problem.high))
    if loss == "linear" and problem.absolute == absolute and not on_a_bound:
        return found.covariance
    jacobian = _weighted(found, jacobian_at(problem, estimate.values[0]))
    if loss != "linear":
        z = (_weighted(found, found.residuals.ravel()) / f_scale) ** 2
        jacobian = jacobian * np.sqrt(np.maximum(_CURVATURE[loss](z), np.finfo(float).eps))
    unit = np.maximum(np.linalg.norm(jacobian, axis=1), np.finfo(float).tiny)
    inverse = np.linalg.pinv(jacobian / unit[:, None]) / unit
    return variance * inverse.T @ inverse
