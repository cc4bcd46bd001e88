"""Recognises a function that cannot have changed since it was last traced, which saves a millisecond a fit.

Every name that it reads is looked up afresh, down to the last attribute, and must be something on a list: a number, a
small array, a function of arrays from NumPy, SciPy or JAX, or another such function. Any other is traced anew.
"""

import builtins
import dis
import functools
import types
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from jaxgd.backend.tracing import contents

_PURE = {
    id(item): item
    for item in (
        *(abs, enumerate, float, int, len, pow, range, sum, zip, np.array, np.asarray, np.float64, np.ones, np.zeros),
        *(item for library in (jax.numpy, jax.nn, jax.scipy.special) for item in vars(library).values()),
    )
    if callable(item) and not getattr(item, "__name__", "load").startswith(("load", "from", "get", "save"))
}
# Whatever NumPy dispatches on its arguments is a function of those alone.
_OF_ARRAYS = np.ufunc, type(np.where)
_DEEPEST = 6  # helpers, and tuples in their defaults
_LARGEST = 1000  # entries of an array that is quicker to compare than to trace


class _Opaque(Exception):
    pass


def fingerprint(function: Any) -> Hashable | None:
    """Equal for two functions only if they compute the same. None if that cannot be told without running them."""
    try:
        return _of(function, _DEEPEST)
    except (_Opaque, AttributeError, ValueError):  # the latter two for a name that is not yet bound
        return None


def _of(value: Any, depth: int) -> Any:
    kind = type(value)
    if id(value) in _PURE or (kind in _OF_ARRAYS and "(vectorized)" not in value.__name__):
        return value
    if kind in (float, np.float64, complex, int, bool, str, type(None)):
        return kind, repr(value)
    if kind is np.ndarray and value.size <= _LARGEST and value.dtype.kind in "biufc":
        return contents(value)
    if kind is tuple:
        return tuple([_of(item, depth) for item in value])
    if kind is functools.partial:
        return kind, _of((value.func, value.args, tuple(value.keywords.items())), depth)
    if kind is not types.FunctionType or not depth or value.__dict__:
        raise _Opaque
    code = value.__code__
    cells = dict(zip(code.co_freevars, value.__closure__ or (), strict=True))
    read = [value.__defaults__, tuple((value.__kwdefaults__ or {}).items())]
    for is_global, name, *attributes in _reads(code):
        if is_global:
            item = value.__globals__[name] if name in value.__globals__ else getattr(builtins, name)
        else:
            item = cells[name].cell_contents
        while attributes and type(item) is types.ModuleType:
            item = getattr(item, attributes.pop(0))
        read.append(item)
    return code, *[_of(item, depth - 1) for item in read]


@functools.lru_cache(maxsize=256)
def _reads(code: types.CodeType) -> tuple[tuple[Any, ...], ...]:
    """Each name from outside `code`: whether it is a global, the name, and the attributes that follow it."""
    chains: list[list[Any]] = []
    chain: list[Any] = []
    for step in dis.get_instructions(code):
        outside = step.opcode in dis.hasfree and step.argval in code.co_freevars
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and not step.argval.startswith("_"):
            chain.append(step.argval)
        elif step.opname == "LOAD_GLOBAL" or (outside and step.opname == "LOAD_DEREF"):
            chains.append(chain := [not outside, step.argval])
        elif step.opcode in dis.hasname or (outside and step.opname != "LOAD_CLOSURE"):
            raise _Opaque  # an import, a private attribute, or an assignment that outlives the call
        else:
            chain = []
            if isinstance(step.argval, types.CodeType):
                chains += [list(read) for read in _reads(step.argval) if read[0] or read[1] in code.co_freevars]
    return tuple(dict.fromkeys(map(tuple, chains)))
