"""Checking the arguments of SciPy's `curve_fit`, and translating them for `fit`.

SciPy has its parameters by position and `fit` has them by name. SciPy's x has the points along its last axis, as
(inputs, points), and may be any object at all. Code that fails under SciPy fails here with the same type of error.
"""

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jaxgd.data.tables import as_numbers
from jaxgd.errors import InputError
from jaxgd.model.python.flattening import copied
from jaxgd.model.python.signature import arguments_of, has_numeric_default
from jaxgd.options import MAX_STEP_LIMIT

# The options that only tune or watch SciPy's own algorithms.
_IGNORED_KEYWORDS = frozenset(
    "ftol xtol gtol epsfcn factor diag col_deriv x_scale diff_step tr_solver tr_options jac_sparsity verbose workers "
    "callback".split()
)

# In SciPy a point with an infinite sigma has no weight, but still counts in the degrees of freedom. `fit` would drop
# it. So its sigma is taken as this many times the largest finite one, which leaves it a weight below rounding.
_INFINITE_SIGMA_RATIO = 1e12

# Two calls of a function give the same values if they agree to this relative tolerance, which allows for rounding.
_SAME_VALUES_TOLERANCE = 1e-12


class _CallError(InputError, TypeError):
    """An `InputError` for the cases in which SciPy raises a `TypeError`."""


def require_known_keywords(keywords: Iterable[str]) -> None:
    """Raise unless every extra keyword is one of SciPy's that can be ignored."""
    unknown = set(keywords) - _IGNORED_KEYWORDS
    if unknown:
        raise _CallError(
            "curve_fit has no option {names:list}. Bind extra arguments of f with a lambda.",
            code="unknown_keyword",
            names=sorted(unknown),
        )


def require_valid_method(method: str | None, has_bounds: bool) -> None:
    """Raise for a `method` that SciPy refuses. It has no effect here, but code should not come to rely on that."""
    if method not in (None, "lm", "trf", "dogbox"):
        raise InputError(
            'method must be "lm", "trf" or "dogbox", not {value}.', code="unknown_method", value=repr(method)
        )
    if method == "lm" and has_bounds:
        raise InputError("Method 'lm' only works for unconstrained problems. Leave out method.", code="lm_with_bounds")


def step_limit(max_calls: float | None) -> int | None:
    """Return `max_steps` for SciPy's limit on the calls. Zero, or a limit too large to reach, gives the default."""
    return None if not max_calls or max_calls >= MAX_STEP_LIMIT else int(max_calls)


def parameters_of(f: Callable[..., Any], count: int | None) -> tuple[Callable[..., Any], list[str]]:
    """Return `f` with its arguments after the first `count` parameters held at their defaults, and those `count` names.

    With no count, every argument after x is a parameter, up to one whose default is no number, such as a mode. The
    entries of a starred argument ``*p`` are called p0, p1 and so on.
    """
    _, after_x = arguments_of(f)
    positional = [argument for argument in after_x if argument.kind < argument.VAR_POSITIONAL]
    starred = next((argument.name for argument in after_x if argument.kind == argument.VAR_POSITIONAL), None)
    names = [argument.name for argument in positional]
    if count is None:
        count = len(list(itertools.takewhile(_may_be_a_parameter, positional)))
    if not count:
        raise InputError(
            "Unable to determine number of fit parameters. Name them, as f(x, a, b), or give p0.",
            code="unknown_parameter_count",
        )
    held = {argument.name: argument.default for argument in positional[count:]}
    has_too_many = count > len(names) and starred is None
    has_too_few = any(default is inspect.Parameter.empty for default in held.values())
    if has_too_many or has_too_few:
        raise _CallError(
            "p0 has {count:count value}, but the function's parameters are {names:list}.",
            code="p0_length",
            count=count,
            names=names,
        )
    starred_names = [f"{starred}{index}" for index in range(count - len(names))]
    return (functools.partial(f, **held) if held else f), names[:count] + starred_names


def _may_be_a_parameter(argument: inspect.Parameter) -> bool:
    return argument.default is argument.empty or argument.default is None or has_numeric_default(argument)


def bounds_by_name(bounds: Any, names: list[str]) -> dict[str, Any]:
    """Return SciPy's ``(lower, upper)`` or `Bounds` as a pair for each of the parameters that has a finite side."""
    try:
        sides = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
        lows, highs = (np.broadcast_to(np.asarray(side, float), len(names)).tolist() for side in sides)
    except (TypeError, ValueError):
        raise InputError(
            "{option.bounds} must be (lower, upper), each one number or one for each of {names:list}.",
            code="scipy_bounds_shape",
            names=names,
        ) from None
    pairs = zip(names, lows, highs, strict=True)
    return {name: (low, high) for name, low, high in pairs if low != -np.inf or high != np.inf}


def open_bounds_for_optional(f: Callable[..., Any], names: list[str]) -> dict[str, Any]:
    """Return open bounds for the parameters whose default is None. `fit` fits those only if an option names them."""
    _, after_x = arguments_of(f)
    return {argument.name: (None, None) for argument in after_x if argument.default is None and argument.name in names}


def unwrap_series(
    xdata: Any, function: Callable[..., Any], start: list[float] | None, count: int, nan_policy: str | None
) -> Any:
    """Return a pandas Series as an array where that changes nothing, and any other `xdata` as it is.

    A function of an array can be traced and compiled. With a `nan_policy` the Series is always converted.
    """
    is_series = hasattr(xdata, "iloc") and xdata.ndim == 1
    if is_series and (nan_policy or _accepts_an_array(function, xdata, start, count)):
        return np.asarray(xdata)
    return xdata


def _accepts_an_array(function: Callable[..., Any], series: Any, start: list[float] | None, count: int) -> bool:
    """Return whether a function of `count` parameters gives the same values for a Series and for its array."""
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        params = np.array(start or np.abs(series).median() * np.linspace(1, 2, count))  # distinct, and of the size of x
        from_array = function(np.array(series, float), *params)
        from_series = function(series.copy(), *params)
        return np.allclose(from_array, from_series, rtol=_SAME_VALUES_TOLERANCE, atol=0, equal_nan=True)
    return False


def read_arrays(
    xdata: Any, ydata: Any, sigma: Any, nan_policy: str | None, check_finite: bool | None
) -> tuple[Any, np.ndarray, np.ndarray | None]:
    """Return x, y and sigma as float64, without the points that `nan_policy` omits. An x that is no array stays so."""
    if nan_policy not in (None, "raise", "omit"):
        raise InputError(
            'nan_policy must be None, "raise" or "omit", not {value}.',
            code="unknown_nan_policy",
            value=repr(nan_policy),
        )
    is_array = isinstance(xdata, list | tuple) or (hasattr(xdata, "dtype") and not hasattr(xdata, "iloc"))
    x = as_numbers(xdata, "xdata") if is_array else xdata
    y = as_numbers(ydata, "ydata")
    deviations = None if sigma is None else _read_sigma(sigma, y)
    if not (np.isnan(y).any() or (is_array and np.isnan(x).any())):
        return x, y, deviations
    x_runs_along_y = is_array and y.ndim == 1 and x.shape[-1:] == y.shape
    if nan_policy != "omit" or check_finite or not x_runs_along_y:
        raise InputError(
            'The data contains NaN values. nan_policy="omit" leaves them out, if x runs along y in its last axis.',
            code="nan_in_data",
        )
    return _without_nan(x, y, deviations)


def _read_sigma(sigma: Any, y: np.ndarray) -> np.ndarray:
    """Return a covariance matrix as it is, and standard deviations as finite numbers without their signs."""
    values = as_numbers(sigma, "sigma").squeeze()
    if is_covariance(values, y):
        return values
    deviations = np.abs(values)
    largest_finite = deviations.max(initial=0, where=np.isfinite(deviations))
    return np.minimum(deviations, _INFINITE_SIGMA_RATIO * largest_finite)


def is_covariance(sigma: np.ndarray | None, y: np.ndarray) -> bool:
    """Return whether `sigma` is a covariance matrix, which it is if it has more axes than y."""
    return sigma is not None and sigma.ndim > y.ndim


def _without_nan(
    x: np.ndarray, y: np.ndarray, sigma: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return x of shape (..., points), y and sigma without the points at which x or y has a NaN."""
    kept = ~(np.isnan(y) | np.isnan(x).reshape(-1, len(y)).any(axis=0))
    if sigma is not None and sigma.ndim:
        sigma = sigma[np.ix_(*[kept] * sigma.ndim)]  # along both axes of a covariance matrix
    return x[..., kept], y[kept], sigma


def full_observations(
    y: np.ndarray, function: Callable[..., Any], x: Any, start: list[float] | None, count: int
) -> np.ndarray:
    """Return y with an entry for each value of the function, and raise if that is fewer than its `count` parameters.

    SciPy broadcasts a single number, as in an implicit fit of ``f(xy, ...) = 0``.
    """
    if y.size == 1:
        values = function(copied(x), *np.array(start or [1.0] * count))
        y = np.full(np.shape(values) or 1, y.item())
    if 0 < y.size < count:
        raise _CallError(
            "The function has {parameters:count parameter}, but there are {points} data points.",
            code="too_few_points",
            parameters=count,
            points=y.size,
        )
    return y
