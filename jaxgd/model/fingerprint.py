"""Recognises a function that cannot have changed since it was last traced, which saves a millisecond a fit.

That is one that reads nothing but numbers, JAX, NumPy's constants, and other such functions. Any other is traced anew.
"""

import dis
import functools
import types
from collections.abc import Hashable
from typing import Any

import jax.numpy

_BUILTINS = frozenset(["abs", "float", "int", "len", "pow", "range", "sum", "zip", "enumerate"])
_LIBRARIES = ("jax", "numpy", "math")
# Attributes of those libraries that give something else each time.
_IMPURE = ("random", "load", "genfromtxt", "from", "empty", "config", "memmap", "datetime", "callback")
_DEEPEST = 4


class _Opaque(Exception):
    pass


def fingerprint(function: Any) -> Hashable | None:
    """Equal for two functions only if they compute the same. None if that cannot be told without running them."""
    try:
        return _of(function, _DEEPEST) if type(function) is types.FunctionType else None
    except (_Opaque, KeyError, ValueError):  # the latter two for a name that is not yet bound
        return None


def _of(value: Any, depth: int) -> Any:
    kind = type(value)
    if isinstance(value, float):
        return kind, value.hex()
    if kind in (int, bool, str, type(None)):
        return kind, value
    if kind is tuple:
        return tuple([_of(item, depth) for item in value])
    if kind is types.ModuleType and value.__name__.partition(".")[0] in _LIBRARIES and "random" not in value.__name__:
        return value
    if callable(value) and vars(jax.numpy).get(getattr(value, "__name__", "")) is value:
        return value
    if kind is not types.FunctionType or not depth or value.__dict__:
        raise _Opaque
    names, scope = _globals_of(value.__code__), value.__globals__
    read = [scope[name] for name in names if name in scope or name not in _BUILTINS]
    read += [cell.cell_contents for cell in value.__closure__ or ()]
    read += [value.__defaults__, tuple((value.__kwdefaults__ or {}).items())]
    return value.__code__, *[_of(item, depth - 1) for item in read]


@functools.lru_cache(maxsize=256)
def _globals_of(code: types.CodeType) -> tuple[str, ...]:
    names: list[str] = []
    for step in dis.get_instructions(code):
        changes = step.opname in ("IMPORT_NAME", "STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
        if changes or (step.opname in ("LOAD_ATTR", "LOAD_METHOD") and any(part in step.argval for part in _IMPURE)):
            return ("",)  # a name that no scope has
        if step.opname == "LOAD_GLOBAL":
            names.append(step.argval)
        elif isinstance(step.argval, types.CodeType):
            names += _globals_of(step.argval)
    return tuple(dict.fromkeys(names))
