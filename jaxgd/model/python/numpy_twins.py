"""The calls of NumPy and `scipy.special` that can be traced, and the *twin* in JAX that does the same for each.

Elementwise functions take their twins from the table of operations, or else from `jax.numpy` by name. NumPy's other
functions must be listed in `SAFE`, since some write to an argument or return a view of it, which JAX never does.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxgd.model.operations import Trait, operations_with

Twin = Callable[..., Any]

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

_SCIPY_TWINS = {operation.name: operation.function(jnp) for operation in operations_with(Trait.SCIPY_UFUNC)}
_NUMPY_TWINS = {operation.name: operation.function(jnp) for operation in operations_with(Trait.FORMULA_FUNCTION)}
_NUMPY_TWINS["power"] = operator.pow  # the operator multiplies out a whole exponent


def twin_of_ufunc(ufunc: np.ufunc) -> Twin:
    """Return the twin of a ufunc of NumPy's or SciPy's. Raises `LookupError` or `AttributeError` if there is none."""
    name = ufunc.__name__
    if getattr(np, name, None) is not ufunc:
        return _SCIPY_TWINS[name]
    return _NUMPY_TWINS[name] if name in _NUMPY_TWINS else getattr(jnp, name)


def twin_of_function(function: Any) -> Twin:
    """Return the twin of any other function of NumPy's. Raises `AttributeError` if there is none."""
    if function in _ADAPTED_TWINS:
        return _ADAPTED_TWINS[function]
    _, *submodules = function.__module__.split(".")  # numpy.fft becomes jax.numpy.fft
    return getattr(functools.reduce(getattr, submodules, jnp), function.__name__)


def _polyval(coefficients: Any, x: Any) -> Any:
    """Return the polynomial by an unrolled loop, which shows the graph that it is linear in each coefficient."""
    return functools.reduce(lambda total, term: total * x + term, coefficients, jnp.zeros_like(x))


def _nan_to_num(x: Any, **options: Any) -> Any:
    """Take no second positional argument, with which NumPy's would write to x."""
    return jnp.nan_to_num(x, **options)


def _accepting_lists(twin: Twin) -> Twin:
    """Return a twin that takes a list of arrays, as NumPy does, where JAX wants them stacked."""
    return lambda first, *args, **options: twin(jnp.asarray(first), *args, **options)


# The functions for which JAX's namesake is missing, or is not quite the same.
_ADAPTED_TWINS: dict[Any, Twin] = {
    np.polyval: _polyval,
    np.asanyarray: jnp.asarray,
    np.nan_to_num: _nan_to_num,
    np.sum: _accepting_lists(jnp.sum),
    np.prod: _accepting_lists(jnp.prod),
    np.mean: _accepting_lists(jnp.mean),
}
