"""Traces a function that is written with NumPy and `scipy.special`, without changing either or the user's globals.

Its arguments are `Proxy` objects, to which NumPy hands its calls, and each call is made by its twin in JAX. A trace is
accepted only if every call is on the list in `numpy_twins`, and every write goes to an array that shares its memory
with no other. Anything else makes the function `Untranslatable`, even if the function itself catches the exception.
"""

import contextlib
import functools
import operator
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.model.evaluation import any_rows, works_row_by_row
from jaxgd.model.python import numpy_twins as twins
from jaxgd.model.python.snapshot import snapshot

# More operations than this come from a Python loop over the rows, which would take minutes to compile.
MOST_OPERATIONS = 1000


class Untranslatable(TypeError):
    """The function needs NumPy's own arrays."""


class _Translation:
    """One call of a function on proxies."""

    def __init__(self) -> None:
        self.operations = 0
        # Where it can, the call goes on once this is false, since it may yet turn out to be written for JAX.
        self.is_safe = True

    def refuse(self, *_: Any) -> NoReturn:
        self.is_safe = False
        raise Untranslatable

    def apply(self, twin: twins.Twin, *args: Any, **options: Any) -> Any:
        """The result of a function of JAX on these proxies, as proxies."""
        self.operations += 1
        if self.operations > MOST_OPERATIONS:
            self.refuse()
        try:
            return self.wrapped(twin(*_unwrapped(args), **_unwrapped(options)))
        except Exception:
            self.refuse()

    def apply_named(self, name: str, twin: twins.Twin, *args: Any, **options: Any) -> Any:
        """The same, for NumPy's function or method `name`."""
        if name not in twins.SAFE or not twins.UNSAFE_OPTIONS.isdisjoint(options):
            self.is_safe = False
        result = self.apply(twin, *args, **options)
        return _as_view(result, args) if name in twins.VIEWS else result

    def call(self, function: Any, *args: Any, **options: Any) -> Any:
        """One of NumPy's functions."""
        if function is np.piecewise:
            return self.apply(self._piecewise, *args, **options)
        return self.apply_named(function.__name__, _found_later(twins.twin_of_function, function), *args, **options)

    def _piecewise(self, x: Any, conditions: Any, pieces: list[Any], *args: Any) -> Any:
        """The last condition that holds wins, and a piece beyond the conditions is for where none does."""

        def value_of(piece: Callable[..., Any]) -> Any:
            def on(rows: Any) -> Any:
                return jnp.broadcast_to(_unwrapped(piece(*self.wrapped((rows, *args)))), rows.shape)

            # NumPy gives a piece only its own rows. Here it gets them all, which must make no difference.
            if not works_row_by_row(jax.make_jaxpr(on)(jax.ShapeDtypeStruct((any_rows(),), x.dtype)).jaxpr):
                self.refuse()
            return on(x)

        conditions = conditions if isinstance(conditions, list | tuple) else [conditions]
        values = [value_of(piece) if callable(piece) else piece for piece in pieces]
        result = values.pop() if len(values) > len(conditions) else jnp.zeros_like(x)
        for condition, value in zip(conditions, values, strict=True):
            result = jnp.where(condition, value, result)
        return jnp.asarray(result, x.dtype)

    def wrapped(self, tree: Any) -> Any:
        return jax.tree.map(lambda leaf: Proxy(leaf, self) if isinstance(leaf, jax.Array) else leaf, tree)

    def stand_in(self, value: Any) -> Any:
        """For NumPy or one of its functions, what also hands over the calls that NumPy itself would not.

        Those are `asarray`, `sum` of a list of proxies, and the making of an array of floats that is to be filled.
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
    """Not a ufunc or a type. NumPy has three kinds of function: dispatching, compiled and plain."""
    kinds: Any = type(np.where), type(np.zeros), type(np.ones)
    return type(value) in kinds and vars(np).get(value.__name__) is value


class _NumPy:
    """Stands for the module."""

    def __init__(self, translation: _Translation) -> None:
        self._translation = translation

    def __getattr__(self, name: str) -> Any:
        return self._translation.stand_in(getattr(np, name))


class Proxy(np.lib.mixins.NDArrayOperatorsMixin):
    """A traced array that NumPy's functions accept, and that can be changed in place."""

    def __init__(self, value: Any, translation: _Translation) -> None:
        self.value, self._translation = value, translation
        self.shares_memory = False  # whether in NumPy a write to it might change another array too

    def _write(self, new: "Proxy") -> None:
        if self.shares_memory or (new.shape, new.dtype) != (self.shape, self.dtype):
            self._translation.is_safe = False
        self.value = new.value

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, out: Any = (None,), **options: Any) -> Any:
        def twin(*values: Any, **named: Any) -> Any:
            found = twins.twin_of_ufunc(ufunc)
            return (found if method == "__call__" else getattr(found, method))(*values, **named)

        chosen = options.pop("where", True) if method == "__call__" else True
        result, target = self._translation.apply(twin, *args, **options), out[0]
        if chosen is not True:
            result = self._translation.apply(jnp.where, chosen, result, target)
        if isinstance(target, Proxy) and target.ndim:  # a parameter is a number, and `a += 1` only renames it
            target._write(result)
            return target
        if isinstance(target, np.ndarray):  # which cannot hold a traced value
            self._translation.is_safe = False
        return result

    def __array_function__(self, function: Any, kinds: Any, args: Any, options: Any) -> Any:
        return self._translation.call(function, *args, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        if name in ("shape", "ndim", "size", "dtype"):
            return getattr(self.value, name)
        if callable(getattr(np.ndarray, name)):
            return functools.partial(self._translation.apply_named, name, _method(name), self)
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

    __array__ = __bool__ = __float__ = __complex__ = __int__ = __index__ = __round__ = __hash__ = _needs_values


def _found_later(find: Callable[[Any], twins.Twin], original: Any) -> twins.Twin:
    """So that a missing twin fails inside `apply`, as any other fault of the translation does."""
    return lambda *args, **options: find(original)(*args, **options)


def _method(name: str) -> twins.Twin:
    return lambda array, *args, **options: getattr(array, name)(*args, **options)


def _proxies_in(tree: Any) -> list[Proxy]:
    return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, Proxy)]


def _unwrapped(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.value if isinstance(leaf, Proxy) else leaf, tree)


def _as_view(result: Any, sources: Any) -> Any:
    """Note that `result` may share memory with the `sources`. A single number never does."""
    originals, views = _proxies_in(sources), [each for each in _proxies_in(result) if each.ndim]
    if isinstance(result, Proxy) and originals and result.value is originals[0].value:
        return originals[0]  # the very same array, as `asarray` gives
    for each in (*originals, *views) if views else ():
        each.shares_memory = True
    return result


def call_traced(function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
    """Call a copy of a function that is written with NumPy on JAX's tracers.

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
    """Call a copy of a function that is written with JAX on its tracers."""
    return snapshot(function)(*args, **named)


def by_either_route(trace: Callable[[Callable[..., Any]], Any]) -> tuple[Any, Callable[..., Any]]:
    """``trace(call_traced)``, or else ``trace(call_natively)``, and which of the two it was.

    JAX's own tracers are only for a function that is written for them: NumPy code would lose its writes on them.
    """
    try:
        return trace(call_traced), call_traced
    except Untranslatable:
        raise
    except Exception:
        return trace(call_natively), call_natively


def _came_from_jax(error: Exception) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__name__", "").startswith("jax.") for frame, _ in frames)


@contextlib.contextmanager
def _refusals_unprinted() -> Iterator[None]:
    """Compiled code such as MINPACK's prints an exception that it meets in a callback, through this hook."""
    usual = sys.excepthook
    sys.excepthook = lambda kind, *rest: None if kind is Untranslatable else usual(kind, *rest)
    try:
        yield
    finally:
        sys.excepthook = usual
