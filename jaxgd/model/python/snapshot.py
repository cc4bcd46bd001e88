"""Copies a function together with all that it reads from outside: its globals, its closure and its defaults.

The copy serves three purposes.

- It keeps computing what the function computed when it was copied, whatever the user assigns afterwards. So a fit's
  predictions stay those of the model that was fitted.
- It takes any write in the original's stead. So a function that remembers its last arguments can be traced on a copy,
  and no tracer is left behind in the user's variables.
- Its helpers are new objects. JAX knows a function by its identity, and so has no stale trace of them.

The user's own functions, modules and objects are copied, as are containers and arrays. Whatever belongs to a library
is shared, and so are classes. `tolerances` sets the limits on size and depth beyond which everything is shared.
"""

import copy
import functools
import site
import sys
import sysconfig
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxgd.backend.tracing import unjitted
from jaxgd.model.python.tolerances import SNAPSHOT_ARRAY_SIZE, SNAPSHOT_CONTAINER_LENGTH, SNAPSHOT_DEPTH

_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_SHARED_TYPES = frozenset({int, float, complex, bool, str, type(None), np.float64, np.ufunc, types.ModuleType, type})
# A function that uses one of these can look up any global by its name as text.
_REFLECTIVE_NAMES = frozenset({"eval", "exec", "globals"})
# The interpreter reads these globals itself, for imports and builtins.
_IMPLICIT_GLOBALS = ("__name__", "__package__", "__builtins__")
# The base classes from these modules add no state to an object.
_STATELESS_MODULES = ("abc", "typing")


def snapshot(
    function: Any, rows: int = 0, replacement: Callable[[Any], Any] = lambda value: value, keep_jit: bool = False
) -> Any:
    """Return a copy of a function, or of any other callable.

    Args:
        rows: an array of up to this many rows is copied even if it is large, since it is no longer than the data.
        replacement: sees each value that the function reads, and returns it or a stand-in for it.
        keep_jit: whether a helper under `jax.jit` is shared. Otherwise it is copied without that, which suits a trace.
    """
    inner = function.func if isinstance(function, functools.partial) else function
    copier = _Copier(getattr(inner, "__module__", None), rows, replacement, keep_jit)
    duplicate = copier.copied(function, SNAPSHOT_DEPTH)
    # Python looks for __call__ in the class, which is shared, so a callable object is returned as its copied method.
    method = getattr(type(duplicate), "__call__", None)  # noqa: B004
    if duplicate is not function and isinstance(method, types.FunctionType):
        return types.MethodType(copier.copied(method, SNAPSHOT_DEPTH), duplicate)
    return duplicate


class _Copier:
    """Makes one snapshot. Each method takes a value and the `depth` of references still to follow, and returns a copy.

    A copy that can contain itself is entered in `copies` before its parts are filled in.
    """

    def __init__(self, home: str | None, rows: int, replacement: Callable[[Any], Any], keep_jit: bool) -> None:
        self.home = home  # the model's module, which counts as the user's own even if it is installed
        self.rows = rows
        self.replacement = replacement
        self.keep_jit = keep_jit
        self.copies: dict[int, Any] = {}  # by the identity of the original, so that what was shared still is

    def copied(self, value: Any, depth: int) -> Any:
        stand_in = self.replacement(value)
        if stand_in is not value:
            return stand_in
        if type(value) in _SHARED_TYPES or not depth:
            return value
        if id(value) not in self.copies:
            self.copies[id(value)] = self._by_type(value, depth - 1)
        return self.copies[id(value)]

    def _by_type(self, value: Any, depth: int) -> Any:
        if isinstance(value, np.ndarray):
            return value.copy() if value.size <= SNAPSHOT_ARRAY_SIZE or len(value) <= self.rows else value
        if isinstance(value, tuple):
            return self._tuple(value, depth)
        if isinstance(value, dict | list | set):
            return self._mutable_container(value, depth)
        if type(value) is functools.partial:
            function, arguments, named = self._tuple((value.func, value.args, value.keywords), depth)
            return functools.partial(function, *arguments, **named)
        if isinstance(value, types.MethodType):
            return types.MethodType(self.copied(value.__func__, depth), self.copied(value.__self__, depth))
        if isinstance(value, types.FunctionType):
            return self._function(value, depth) if self._is_users(value.__module__) else value
        if type(value).__module__.startswith("jaxlib") and self._is_users(getattr(value, "__module__", None)):
            inner = value if self.keep_jit else unjitted(value)
            return value if inner is value else self.copied(inner, depth)
        if type(value).__module__.startswith("pandas") and hasattr(value, "iloc"):
            return value.copy(deep=False)  # pandas copies the values once either side writes to them
        if isinstance(value, np.vectorize):
            duplicate = copy.copy(value)
            vars(duplicate).update(pyfunc=self.copied(value.pyfunc, depth), _ufunc={})  # the second is its cache
            return duplicate
        return self._instance(value, depth) if _is_copyable_instance(value) else value

    def _tuple(self, value: tuple[Any, ...], depth: int) -> tuple[Any, ...]:
        make = tuple if type(value) is tuple else getattr(value, "_make", None)  # which a named tuple has
        if make is None or len(value) > SNAPSHOT_CONTAINER_LENGTH:
            return value
        return make([self.copied(item, depth) for item in value])

    def _mutable_container(self, value: Any, depth: int) -> Any:
        if type(value).__module__ not in ("builtins", "collections"):
            return value
        duplicate = copy.copy(value)
        self.copies[id(value)] = duplicate
        if len(value) <= SNAPSHOT_CONTAINER_LENGTH and not isinstance(value, set):
            for key in value if isinstance(value, dict) else range(len(value)):
                duplicate[key] = self.copied(value[key], depth)
        return duplicate

    def _function(self, function: types.FunctionType, depth: int) -> types.FunctionType:
        names = _names_in(function.__code__)
        original_cells = function.__closure__ or ()
        cells = tuple(self.copies.setdefault(id(cell), types.CellType()) for cell in original_cells)
        scope = self._scope_for(function, names)
        duplicate = types.FunctionType(function.__code__, scope, name=function.__name__, closure=cells)
        self.copies[id(function)] = duplicate

        for name in names & function.__globals__.keys():
            scope[name] = self._variable(function.__globals__[name], names, depth)
        empty_cell = types.CellType()  # as that of a name that is not yet bound
        for cell, original in zip(cells, original_cells, strict=True):
            if original != empty_cell:
                cell.cell_contents = self._variable(original.cell_contents, names, depth)
        duplicate.__defaults__ = self.copied(function.__defaults__, depth)
        duplicate.__kwdefaults__ = self.copied(function.__kwdefaults__, depth)
        vars(duplicate).update({name: self.copied(item, depth) for name, item in vars(function).items()})
        return duplicate

    def _scope_for(self, function: types.FunctionType, names: frozenset[str]) -> dict[str, Any]:
        """Return the globals for a function's copy, which the copies of its module's other functions share."""
        original = function.__globals__
        scope = self.copies.setdefault(id(original), {})
        if names & _REFLECTIVE_NAMES:
            scope.update({name: original[name] for name in original.keys() - scope.keys()})
        scope.update({name: original[name] for name in _IMPLICIT_GLOBALS if name in original})
        return scope

    def _variable(self, value: Any, names: frozenset[str], depth: int) -> Any:
        """Copy a function's variable. Of a user's module, only the attributes among its `names` are copied."""
        if not (isinstance(value, types.ModuleType) and depth and not _is_library(value.__name__)):
            return self.copied(value, depth)
        if id(value) not in self.copies:
            self.copies[id(value)] = types.ModuleType(value.__name__)
            vars(self.copies[id(value)]).update(vars(value))
        module = self.copies[id(value)]
        for name in names & vars(value).keys():
            setattr(module, name, self._variable(getattr(value, name), names - {name}, depth - 1))
        return module

    def _instance(self, value: Any, depth: int) -> Any:
        kind = type(value)
        duplicate = types.SimpleNamespace() if kind is types.SimpleNamespace else object.__new__(kind)
        self.copies[id(value)] = duplicate
        # The class is shared, so its methods and constants are copied into the object, where they are found first.
        class_attributes = {name: item for base in reversed(kind.__mro__) for name, item in vars(base).items()}
        for name, item in class_attributes.items():
            if name.startswith("__"):
                continue
            if isinstance(item, types.FunctionType):
                vars(duplicate)[name] = types.MethodType(self.copied(item, depth), duplicate)
            elif not hasattr(item, "__get__"):
                vars(duplicate)[name] = self.copied(item, depth)
        vars(duplicate).update({name: self.copied(item, depth) for name, item in vars(value).items()})
        return duplicate

    def _is_users(self, module: str | None) -> bool:
        """Return whether a function from this module is the user's own.

        A wrapper such as `jax.vmap` takes the module of the function that it wraps, and so is copied with it.
        """
        return module == self.home or not _is_library(module)


def _is_copyable_instance(value: Any) -> bool:
    """Return whether it is a user's object whose attributes are all its state, with no resource to release."""
    if isinstance(value, type) or not type(value).__dictoffset__:
        return False
    *classes, _ = type(value).__mro__  # all but `object`
    if not vars(value) and not any(callable(item) for base in classes for item in vars(base).values()):
        return False  # a sentinel, which is compared by identity
    is_plain = not any(vars(base).get("__slots__") or "__del__" in vars(base) for base in classes)
    is_users = all(not _is_library(base.__module__) or base.__module__ in _STATELESS_MODULES for base in classes)
    return type(value) is types.SimpleNamespace or (is_plain and is_users)


@functools.lru_cache(maxsize=256)
def _is_library(module: str | None) -> bool:
    """Return whether the module of this name came with Python or was installed."""
    if module == "__main__":  # whose file is a library's when a notebook or a debugger runs the code
        return False
    path = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return module in sys.builtin_module_names or path.startswith(_LIBRARY_FOLDERS)


@functools.lru_cache(maxsize=256)
def _names_in(code: types.CodeType) -> frozenset[str]:
    """Return the globals and the attributes that `code`, or any function inside it, names."""
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return frozenset(code.co_names).union(*inner)
