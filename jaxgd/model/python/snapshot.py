"""A copy of a function together with all that it reads from outside: its globals, its closure and its defaults.

The copy goes on computing what the function computes now, whatever the user assigns afterwards. It also takes any
write in the original's place, so a function that remembers its last arguments can be traced on a copy that is then
thrown away. Its helpers are new objects, so JAX, which knows a function by its identity, has no stale trace of them.

Functions, modules and objects of the user's own are copied, as are containers and arrays. Those of a library are
shared, and so are classes.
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

# An array with more entries is shared: a loop of fits over one large cube must not keep a copy of it in each.
LARGEST_ARRAY = 2**16
# The items of a longer container are shared, and so is whatever lies deeper than this many references.
LONGEST_CONTAINER, DEEPEST = 1000, 12

_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_IMMUTABLE = frozenset({int, float, complex, bool, str, type(None), np.float64, np.ufunc, types.ModuleType, type})


def snapshot(
    function: Any, rows: int = 0, replacement: Callable[[Any], Any] = lambda value: value, keep_jit: bool = False
) -> Any:
    """The copy. It has its own arrays of up to `rows` rows, even if they are large.

    `replacement` sees each value that the function reads, and may give another to stand in for it.
    A helper under `jax.jit` is copied without it, which suits a trace. With `keep_jit` it is shared.
    """
    inner = function.func if isinstance(function, functools.partial) else function
    copier = _Copier(getattr(inner, "__module__", None), rows, replacement, keep_jit)
    new = copier.copied(function, DEEPEST)
    if new is not function and isinstance(method := getattr(type(new), "__call__", None), types.FunctionType):  # noqa: B004
        return types.MethodType(copier.copied(method, DEEPEST), new)  # of an object that is called
    return new


class _Copier:
    def __init__(self, home: str | None, rows: int, replacement: Callable[[Any], Any], keep_jit: bool) -> None:
        """The module `home` holds the model, and counts as the user's own even if it is installed."""
        self.home, self.rows, self.replacement, self.keep_jit = home, rows, replacement, keep_jit
        self.copies: dict[int, Any] = {}  # by the identity of the original, so that what was shared still is

    def copied(self, value: Any, depth: int) -> Any:
        if (other := self.replacement(value)) is not value:
            return other
        if type(value) in _IMMUTABLE or not depth:
            return value
        if id(value) not in self.copies:
            self.copies[id(value)] = self._new(value, depth - 1)
        return self.copies[id(value)]

    def _new(self, value: Any, depth: int) -> Any:
        if isinstance(value, np.ndarray):
            return value.copy() if value.size <= LARGEST_ARRAY or len(value) <= self.rows else value
        if isinstance(value, dict | list | set | tuple):
            return self._container(value, depth)
        if type(value) is functools.partial:
            function, arguments, named = self._container((value.func, value.args, value.keywords), depth)
            return functools.partial(function, *arguments, **named)
        if isinstance(value, types.MethodType):
            return types.MethodType(self.copied(value.__func__, depth), self.copied(value.__self__, depth))
        if isinstance(value, types.FunctionType):
            return self._function(value, depth) if self._is_own(value.__module__) else value
        if type(value).__module__.startswith("jaxlib") and self._is_own(getattr(value, "__module__", None)):
            return value if self.keep_jit or (inner := unjitted(value)) is value else self.copied(inner, depth)
        if type(value).__module__.startswith("pandas") and hasattr(value, "iloc"):
            return value.copy(deep=False)  # pandas copies the values once either side writes to them
        if isinstance(value, np.vectorize):
            new = copy.copy(value)
            vars(new).update(pyfunc=self.copied(value.pyfunc, depth), _ufunc={})  # the second is its cache
            return new
        return self._instance(value, depth) if self._is_own_instance(value) else value

    def _container(self, value: Any, depth: int) -> Any:
        is_short = len(value) <= LONGEST_CONTAINER
        if isinstance(value, tuple):
            make = tuple if type(value) is tuple else getattr(value, "_make", None)
            return make([self.copied(item, depth) for item in value]) if make and is_short else value
        if type(value).__module__ not in ("builtins", "collections"):
            return value
        new = self.copies[id(value)] = copy.copy(value)
        if is_short and not isinstance(value, set):
            for key in value if isinstance(value, dict) else range(len(value)):
                new[key] = self.copied(value[key], depth)
        return new

    def _function(self, function: types.FunctionType, depth: int) -> types.FunctionType:
        """It is registered before its parts are filled in, since it may refer to itself."""
        originals, old_scope = function.__closure__ or (), function.__globals__
        cells = tuple(self.copies.setdefault(id(cell), types.CellType()) for cell in originals)
        scope = self.copies.setdefault(id(old_scope), {})
        # A function that looks names up by text may read any global.
        names = _names_in(function.__code__)
        for name in old_scope.keys() - scope.keys() if names & {"eval", "exec", "globals"} else ():
            scope[name] = old_scope[name]
        scope |= {name: old_scope[name] for name in ("__name__", "__package__", "__builtins__") if name in old_scope}
        new = self.copies[id(function)] = types.FunctionType(function.__code__, scope, function.__name__, None, cells)

        for name in names & old_scope.keys():
            scope[name] = self._read(old_scope[name], names, depth)
        for cell, original in zip(cells, originals, strict=True):
            if original != types.CellType():  # which is empty, as the cell of a name that is not yet bound is
                cell.cell_contents = self._read(original.cell_contents, names, depth)
        new.__defaults__ = self.copied(function.__defaults__, depth)
        new.__kwdefaults__ = self.copied(function.__kwdefaults__, depth)
        vars(new).update({name: self.copied(item, depth) for name, item in vars(function).items()})
        return new

    def _read(self, value: Any, names: frozenset[str], depth: int) -> Any:
        """A variable of a function. Of a module, only the attributes among the function's `names` need copying."""
        if not (isinstance(value, types.ModuleType) and depth and not _is_library(value.__name__)):
            return self.copied(value, depth)
        if id(value) not in self.copies:
            self.copies[id(value)] = types.ModuleType(value.__name__)
            vars(self.copies[id(value)]).update(vars(value))
        module = self.copies[id(value)]
        for name in names & vars(value).keys():
            setattr(module, name, self._read(getattr(value, name), names - {name}, depth - 1))
        return module

    def _instance(self, value: Any, depth: int) -> Any:
        new = self.copies[id(value)] = (
            type(value)() if type(value) is types.SimpleNamespace else object.__new__(type(value))
        )
        # The class is shared, so its methods and constants are copied into the object, where they are found first.
        of_class = {name: item for each in reversed(type(value).__mro__) for name, item in vars(each).items()}
        for name, item in of_class.items():
            if name.startswith("__"):
                continue
            if isinstance(item, types.FunctionType):
                vars(new)[name] = types.MethodType(self.copied(item, depth), new)
            elif not hasattr(item, "__get__"):
                vars(new)[name] = self.copied(item, depth)
        vars(new).update({name: self.copied(item, depth) for name, item in vars(value).items()})
        return new

    def _is_own(self, module: str | None) -> bool:
        """A wrapper such as `jax.vmap` takes the module of the function that it wraps, and so is copied with it."""
        return module == self.home or not _is_library(module)

    def _is_own_instance(self, value: Any) -> bool:
        """Whether its attributes are all its state, and it holds no resource that the end of a copy would release."""
        if isinstance(value, type) or not type(value).__dictoffset__:
            return False
        classes = type(value).__mro__[:-1]
        if not vars(value) and not any(callable(item) for each in classes for item in vars(each).values()):
            return False  # a marker, which is compared by identity
        is_plain = not any(vars(each).get("__slots__") or "__del__" in vars(each) for each in classes)
        is_own = all(not _is_library(each.__module__) or each.__module__ in ("abc", "typing") for each in classes)
        return type(value) is types.SimpleNamespace or (is_plain and is_own)


@functools.lru_cache(maxsize=256)
def _is_library(module: str | None) -> bool:
    """Whether it came with Python or was installed."""
    if module == "__main__":  # whose file is a library's when a notebook or a debugger runs the code
        return False
    path = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return module in sys.builtin_module_names or path.startswith(_LIBRARY_FOLDERS)


@functools.lru_cache(maxsize=256)
def _names_in(code: types.CodeType) -> frozenset[str]:
    """The globals and attributes that it or a function inside it names."""
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return frozenset(code.co_names).union(*inner)
