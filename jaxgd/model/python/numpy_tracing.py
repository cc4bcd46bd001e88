"""Traces a function that is written with NumPy and `scipy.special`, without changing either or the user's globals.

The function is given `Proxy` objects in place of arrays. NumPy hands any call on them to the proxy, through the
protocols ``__array_ufunc__`` (NEP 13) and ``__array_function__`` (NEP 18), and the proxy calls the twin in JAX. The
few calls that NumPy does not hand over are caught by a stand-in for the module, which only a copy of the function sees.

JAX's arrays cannot be changed in place, so a write replaces the array inside the proxy. That is right only if no other
array shares its memory. A trace is therefore accepted only if every call is on the list in `numpy_twins`, and no write
goes to a view or to an array that has one. Anything else makes the function `Untranslatable`, even if the function
itself catches the exception.
"""

import contextlib
import functools
import operator
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.model.python import numpy_twins as twins
from jaxgd.model.python.row_wise import any_rows, works_row_by_row
from jaxgd.model.python.snapshot import snapshot
from jaxgd.model.python.tolerances import MAX_TRACED_OPERATIONS

# A way to call a user's function: ``route(function, *args, **named)`` returns its result.
Route = Callable[..., Any]
Result = TypeVar("Result")

# NumPy has three kinds of function besides ufuncs: dispatching, compiled and plain.
_NUMPY_FUNCTION_TYPES: tuple[type, ...] = type(np.where), type(np.zeros), type(np.ones)


class Untranslatable(TypeError):
    """The function needs NumPy's own arrays."""


class _Translation:
    """The state of one call of a function on proxies."""

    def __init__(self) -> None:
        self.operations = 0
        # Where it can, the call goes on after this turns false, since the function may prove to be written for JAX.
        self.is_safe = True

    def refuse(self) -> NoReturn:
        """End the call, and remember that it failed in case the function catches the exception."""
        self.is_safe = False
        raise Untranslatable

    def apply(self, twin: twins.Twin, *args: Any, **options: Any) -> Any:
        """Return the result of a function of JAX on these proxies, as proxies."""
        self.operations += 1
        if self.operations > MAX_TRACED_OPERATIONS:
            self.refuse()
        try:
            return self.wrapped(twin(*_unwrapped(args), **_unwrapped(options)))
        except Exception:
            self.refuse()

    def apply_named(self, name: str, twin: twins.Twin, *args: Any, **options: Any) -> Any:
        """Return what `apply` does, for the twin of NumPy's function or method `name`, which is checked for safety."""
        if name not in twins.SAFE or not twins.UNSAFE_OPTIONS.isdisjoint(options):
            self.is_safe = False
        result = self.apply(twin, *args, **options)
        return _as_view(result, args) if name in twins.VIEWS else result

    def call(self, function: Any, *args: Any, **options: Any) -> Any:
        """Return the result of one of NumPy's functions on these proxies."""
        if function is np.piecewise:
            return self.apply(self._piecewise, *args, **options)
        return self.apply_named(function.__name__, _deferred_twin(function), *args, **options)

    def _piecewise(self, x: Any, conditions: Any, pieces: list[Any], *args: Any) -> Any:
        """Return `np.piecewise`. The last condition that holds wins, and an extra piece is for where none does."""

        def value_of(piece: Callable[..., Any]) -> Any:
            def on_rows(rows: Any) -> Any:
                return jnp.broadcast_to(_unwrapped(piece(*self.wrapped((rows, *args)))), rows.shape)

            # NumPy gives a piece only its own rows. Here it gets them all, which must make no difference.
            if not works_row_by_row(jax.make_jaxpr(on_rows)(jax.ShapeDtypeStruct((any_rows(),), x.dtype)).jaxpr):
                self.refuse()
            return on_rows(x)

        conditions = conditions if isinstance(conditions, list | tuple) else [conditions]
        values = [value_of(piece) if callable(piece) else piece for piece in pieces]
        result = values.pop() if len(values) > len(conditions) else jnp.zeros_like(x)
        for condition, value in zip(conditions, values, strict=True):
            result = jnp.where(condition, value, result)
        return jnp.asarray(result, x.dtype)

    def wrapped(self, tree: Any) -> Any:
        """Return a nested container with a proxy for each JAX array in it."""
        return jax.tree.map(lambda leaf: Proxy(leaf, self) if isinstance(leaf, jax.Array) else leaf, tree)

    def stand_in(self, value: Any) -> Any:
        """Return what the function's copy sees in place of a `value` that it reads from outside.

        Only NumPy and its functions are replaced. Their stand-ins also hand over the calls that NumPy itself would not:
        `asarray`, `sum` of a list of proxies, and the making of an array of floats that is to be filled.
        """
        if value is np:
            return _NumPy(self)
        if not _is_numpy_function(value):
            return value

        def call(*args: Any, **options: Any) -> Any:
            if _proxies_in((args, options)):
                return self.call(value, *args, **options)
            result = value(*args, **options)
            is_to_be_filled = value.__name__ in twins.ALLOCATING and result.dtype.kind in "fc" and result.ndim
            return self.call(value, *args, **options) if is_to_be_filled else result

        return call


def _is_numpy_function(value: Any) -> bool:
    """Return whether it is a function in NumPy's main namespace, other than a ufunc or a type."""
    return type(value) in _NUMPY_FUNCTION_TYPES and vars(np).get(value.__name__) is value


class _NumPy:
    """The stand-in for the module `numpy`."""

    def __init__(self, translation: _Translation) -> None:
        self._translation = translation

    def __getattr__(self, name: str) -> Any:
        return self._translation.stand_in(getattr(np, name))


class Proxy(np.lib.mixins.NDArrayOperatorsMixin):
    """A traced array that NumPy's functions accept, and that can be changed in place."""

    def __init__(self, value: Any, translation: _Translation) -> None:
        self.value = value  # the tracer that it holds at present
        self._translation = translation
        self.shares_memory = False  # whether in NumPy a write to it might change another array too

    def _write(self, new: "Proxy") -> None:
        """Replace the whole content, which is how any change in place is made."""
        if self.shares_memory or (new.shape, new.dtype) != (self.shape, self.dtype):
            self._translation.is_safe = False
        self.value = new.value

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, out: Any = (None,), **options: Any) -> Any:
        def twin(*values: Any, **named: Any) -> Any:
            function = twins.twin_of_ufunc(ufunc)
            return (function if method == "__call__" else getattr(function, method))(*values, **named)

        target = out[0]
        mask = options.pop("where", True) if method == "__call__" else True
        result = self._translation.apply(twin, *args, **options)
        if mask is not True:
            result = self._translation.apply(jnp.where, mask, result, target)
        if isinstance(target, Proxy) and target.ndim:  # a parameter is a number, and `a += 1` only renames it
            target._write(result)
            return target
        if isinstance(target, np.ndarray):  # which cannot hold a traced value
            self._translation.is_safe = False
        return result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return self._translation.call(function, *args, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        if name in ("shape", "ndim", "size", "dtype"):
            return getattr(self.value, name)
        if callable(getattr(np.ndarray, name)):
            return functools.partial(self._translation.apply_named, name, _method_twin(name), self)
        return self._translation.apply_named(name, operator.attrgetter(name), self)

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(np.ndarray, name):  # as in `y.real = ...`
            self._translation.refuse()
        super().__setattr__(name, value)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int) and self.ndim and isinstance(self.shape[0], int):
            range(len(self))[index]  # JAX would clamp an index that is out of range
        return _as_view(self._translation.apply(operator.getitem, self, index), self)

    def __setitem__(self, index: Any, new: Any) -> None:
        self._write(self._translation.apply(lambda old, index, new: old.at[index].set(new), self, index, new))

    def __len__(self) -> int:
        if self.ndim and not isinstance(self.shape[0], int):  # while it is traced for any number of rows
            self._translation.refuse()
        return len(self.value)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def _needs_values(self, *args: Any, **options: Any) -> NoReturn:
        self._translation.refuse()

    # Each of these asks for an actual value, which a trace does not have.
    __array__ = __bool__ = __float__ = __complex__ = __int__ = __index__ = __round__ = __hash__ = _needs_values


def _deferred_twin(function: Any) -> twins.Twin:
    """Return a twin that is looked up when it is called, so that a missing one fails inside `apply` like any fault."""
    return lambda *args, **options: twins.twin_of_function(function)(*args, **options)


def _method_twin(name: str) -> twins.Twin:
    return lambda array, *args, **options: getattr(array, name)(*args, **options)


def _proxies_in(tree: Any) -> list[Proxy]:
    return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, Proxy)]


def _unwrapped(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.value if isinstance(leaf, Proxy) else leaf, tree)


def _as_view(result: Any, sources: Any) -> Any:
    """Return `result`, after marking that it may share memory with the `sources`. A single number never does."""
    originals = _proxies_in(sources)
    if isinstance(result, Proxy) and originals and result.value is originals[0].value:
        return originals[0]  # the very same array, as `asarray` gives
    views = [proxy for proxy in _proxies_in(result) if proxy.ndim]
    if views:
        for proxy in (*originals, *views):
            proxy.shares_memory = True
    return result


def call_traced(function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
    """Return the result of a function that is written with NumPy, by calling a copy of it on proxies of JAX's tracers.

    Raises:
        Untranslatable: if it needs NumPy's own arrays. Any other exception leaves open that it is written for JAX.
    """
    translation = _Translation()
    args, named = translation.wrapped((args, named))
    try:
        with _refusals_unprinted():
            result = snapshot(function, replacement=translation.stand_in)(*args, **named)
    except Exception as error:
        if _came_from_jax(error):
            raise TypeError("the function hands its arguments to JAX") from None
        if translation.is_safe:
            raise
    if not translation.is_safe:
        raise Untranslatable
    return _unwrapped(result)


def call_natively(function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
    """Return the result of a function that is written with JAX, by calling a copy of it on JAX's own tracers."""
    return snapshot(function)(*args, **named)


def by_either_route(trace: Callable[[Route], Result]) -> tuple[Result, Route]:
    """Return ``trace(call_traced)``, or else ``trace(call_natively)``, with the route that succeeded.

    JAX's own tracers are only for a function that is written for them: NumPy code would lose its writes on them.
    """
    try:
        return trace(call_traced), call_traced
    except Untranslatable:
        raise
    except Exception:
        return trace(call_natively), call_natively


def _came_from_jax(error: Exception) -> bool:
    """Return whether the error passed through JAX, as it does when a function hands a proxy to `jax.numpy`."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__name__", "").startswith("jax.") for frame, _ in frames)


@contextlib.contextmanager
def _refusals_unprinted() -> Iterator[None]:
    """Keep `Untranslatable` off the terminal. Compiled code such as MINPACK prints what a callback raises."""
    usual_hook = sys.excepthook
    sys.excepthook = lambda kind, *details: None if kind is Untranslatable else usual_hook(kind, *details)
    try:
        yield
    finally:
        sys.excepthook = usual_hook
