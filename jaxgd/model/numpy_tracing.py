"""Traces a function that is written with NumPy and `scipy.special`, without changing either or the user's globals.

Its arguments are `Proxy` objects, to which NumPy hands its calls. Whatever has no twin in JAX raises.
"""

import functools
import itertools
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from jaxgd.model import special

# Those of `scipy.special` that JAX computes to full precision, with derivatives by every argument.
_SPECIAL = frozenset(
    "erf erfc erfinv expit logit log_expit gamma gammaln psi gammainc gammaincc ndtr ndtri xlogy xlog1py i0 i1 i0e i1e "
    "expm1 log1p exp2 cbrt".split()
)
# More operations than this come from a Python loop over the rows, which would take minutes to compile.
MOST_OPERATIONS = 1000


class TooLong(Exception):
    """The function takes more than `MOST_OPERATIONS`."""


class Proxy(np.lib.mixins.NDArrayOperatorsMixin):
    """A traced array that NumPy's functions accept, and that can be changed in place."""

    def __init__(self, value: Any, count: Iterator[int]) -> None:
        self.value, self._count = value, count

    def _apply(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if next(self._count) > MOST_OPERATIONS:
            raise TooLong
        return _wrapped(function(*_unwrapped(args), **_unwrapped(options)), self._count)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, out: Any = (None,), **options: Any) -> Any:
        twin = _twin(ufunc) if method == "__call__" else getattr(_twin(ufunc), method)
        chosen = options.pop("where", True)
        result = self._apply(twin, *args, **options)
        if chosen is not True:
            result = np.where(chosen, result, out[0])
        if isinstance(out[0], Proxy) and out[0].ndim:  # a parameter is a number, and `a += 1` only renames it
            out[0].value = result.value
            return out[0]
        return result

    def __array_function__(self, function: Any, kinds: Any, args: Any, options: Any) -> Any:
        library = functools.reduce(getattr, function.__module__.split(".")[1:], jnp)
        twin = _OWN_TWINS.get(function) or getattr(library, function.__name__)
        return self._apply(twin, *args, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name) or name == "sort":  # which is in place in NumPy alone
            raise AttributeError(name)
        found = getattr(self.value, name)
        return functools.partial(self._apply, found) if callable(found) else _wrapped(found, self._count)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int) and isinstance(self.shape[0], int):
            range(len(self))[index]  # JAX would clamp an index that is out of range
        return self._apply(operator.getitem, self, index)

    def __setitem__(self, index: Any, new: Any) -> None:
        self.value = self._apply(lambda old, index, new: old.at[index].set(new), self, index, new).value

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.value)

    def __array__(self, *args: Any, **options: Any) -> Any:
        raise TypeError("a traced array has no values")


def _twin(ufunc: Any) -> Any:
    name = ufunc.__name__
    if ufunc is np.power:  # the operator multiplies out a whole exponent
        return operator.pow
    if getattr(np, name, None) is ufunc or (name in _SPECIAL and hasattr(jnp, name)):
        return getattr(jnp, name)
    return getattr(jax.scipy.special, name.replace("psi", "digamma")) if name in _SPECIAL else getattr(special, name)


def _piecewise(x: Any, conditions: Any, pieces: list[Any], *args: Any) -> Any:
    """As in NumPy, the last condition that holds wins, and a piece beyond the conditions is for where none does."""
    conditions = conditions if isinstance(conditions, list | tuple) else [conditions]
    values = [call_traced(piece, x, *args) if callable(piece) else piece for piece in pieces]
    result = values.pop() if len(values) > len(conditions) else jnp.zeros_like(x)
    for condition, value in zip(conditions, values, strict=True):
        result = jnp.where(condition, value, result)
    return result


def _polyval(coefficients: Any, x: Any) -> Any:
    """Term by term, which shows that it is linear in each coefficient and that it treats each row alone."""
    return functools.reduce(lambda total, term: total * x + term, coefficients, jnp.zeros_like(x))


def _of_arrays(twin: Callable[..., Any]) -> Callable[..., Any]:
    return lambda first, *args, **options: twin(jnp.asarray(first), *args, **options)


_OWN_TWINS: dict[Any, Callable[..., Any]] = {np.piecewise: _piecewise, np.polyval: _polyval}
_OWN_TWINS |= {function: _of_arrays(getattr(jnp, function.__name__)) for function in (np.sum, np.prod, np.mean)}


def _wrapped(tree: Any, count: Iterator[int]) -> Any:
    return jax.tree.map(lambda leaf: Proxy(leaf, count) if isinstance(leaf, jax.Array) else leaf, tree)


def _unwrapped(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.value if isinstance(leaf, Proxy) else leaf, tree)


class _NumPy:
    """Stands for the module. It hands over the calls that NumPy would not: `asarray`, or `sum` of a list of proxies."""

    def __getattr__(self, name: str) -> Any:
        found = getattr(np, name)
        if isinstance(found, type | np.ufunc) or not callable(found):
            return found

        def call(*args: Any, **options: Any) -> Any:
            proxy = next((leaf for leaf in jax.tree.leaves(args) if isinstance(leaf, Proxy)), None)
            if proxy is None:
                return found(*args, **options)
            return proxy.__array_function__(np.asarray if found is np.asanyarray else found, (), args, options)

        return call


def _with_stand_in(value: Any, scopes: dict[int, dict[str, Any]]) -> Any:
    """A copy of a function, and of its helpers in the same module, that sees `_NumPy` for NumPy."""
    if value is np:
        return _NumPy()
    if isinstance(value, functools.partial):
        return functools.partial(_with_stand_in(value.func, scopes), *value.args, **value.keywords)
    if not isinstance(value, types.FunctionType) or (scopes and id(value.__globals__) not in scopes):
        return value
    if id(value.__globals__) not in scopes:
        scope = scopes[id(value.__globals__)] = dict(value.__globals__)
        scope.update({name: _with_stand_in(item, scopes) for name, item in scope.items()})
    copy = types.FunctionType(
        value.__code__, scopes[id(value.__globals__)], None, value.__defaults__, value.__closure__
    )
    copy.__kwdefaults__ = value.__kwdefaults__
    vars(copy).update(vars(value))
    return copy


def call_traced(function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
    """Call a function that is written with NumPy on JAX's tracers."""
    args, named = _wrapped((args, named), itertools.count())
    return _unwrapped(_with_stand_in(function, {})(*args, **named))
