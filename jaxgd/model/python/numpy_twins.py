"""The calls of NumPy and `scipy.special` that plainly do the same in JAX, each with its twin there."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from jaxgd.model import special

Twin = Callable[..., Any]

# Those of `scipy.special` that JAX computes to full precision, with derivatives by every argument.
_SPECIAL = "erf erfc erfinv expit logit gamma gammaln gammainc gammaincc ndtr ndtri xlogy xlog1py i0 i1 i0e i1e"
_SPECIAL_TWINS: dict[str, Twin] = {
    **{name: getattr(jax.scipy.special, name) for name in _SPECIAL.split()},
    **{name: getattr(jnp, name) for name in ("expm1", "log1p", "exp2", "cbrt")},
    **{name: getattr(special, name) for name in ("erfcx", "j0", "j1", "voigt_profile")},
    "psi": jax.scipy.special.digamma,
    "log_expit": jax.nn.log_sigmoid,
}

# Functions and methods whose result may share memory with their argument.
VIEWS = frozenset(
    "asarray asanyarray atleast_1d atleast_2d broadcast_arrays broadcast_to diag diff einsum expand_dims flip imag "
    "moveaxis ravel real reshape split squeeze swapaxes transpose T conj conjugate".split()
)
# Functions that make an array to be filled.
ALLOCATING = frozenset("zeros ones empty full zeros_like ones_like empty_like full_like".split())
# Those, and the others that leave their arguments alone.
SAFE = VIEWS | ALLOCATING | frozenset(
    "all amax amin angle any append argmax argmin around array astype average clip column_stack concatenate convolve "
    "copy correlate cross cumprod cumsum dot flatten geomspace gradient hstack i0 inner interp isclose isscalar "
    "linspace logspace max mean median meshgrid min nan_to_num nanmax nanmean nanmin nansum ndim outer pad piecewise "
    "polyval prod ptp repeat roll round searchsorted select shape sinc size dtype stack std sum take tensordot tile "
    "trace trapezoid var vstack where fft ifft rfft irfft fft2 ifft2 fftshift ifftshift det inv norm solve".split()
)  # fmt: skip
# With one of these options, any of them may write to an argument or read memory in its own order.
UNSAFE_OPTIONS = frozenset({"out", "copy", "order", "overwrite_input"})


def twin_of_ufunc(ufunc: np.ufunc) -> Any:
    """Raises `LookupError` or `AttributeError` if there is none."""
    if ufunc is np.power:  # the operator multiplies out a whole exponent
        return operator.pow
    name = ufunc.__name__
    return special.function_named(name, jnp) if getattr(np, name, None) is ufunc else _SPECIAL_TWINS[name]


def twin_of_function(function: Any) -> Twin:
    """Raises `AttributeError` if there is none."""
    if function in _OWN_TWINS:
        return _OWN_TWINS[function]
    library = functools.reduce(getattr, function.__module__.split(".")[1:], jnp)
    return getattr(library, function.__name__)


def _polyval(coefficients: Any, x: Any) -> Any:
    """Term by term, which shows that it is linear in each coefficient and that it treats each row alone."""
    return functools.reduce(lambda total, term: total * x + term, coefficients, jnp.zeros_like(x))


def _of_arrays(twin: Twin) -> Twin:
    """NumPy takes a list of arrays where JAX wants them stacked."""
    return lambda first, *args, **options: twin(jnp.asarray(first), *args, **options)


_OWN_TWINS: dict[Any, Twin] = {
    np.polyval: _polyval,
    np.asanyarray: jnp.asarray,
    np.nan_to_num: lambda x, **options: jnp.nan_to_num(x, **options),  # a second argument would have it write to x
    **{function: _of_arrays(getattr(jnp, function.__name__)) for function in (np.sum, np.prod, np.mean)},
}
