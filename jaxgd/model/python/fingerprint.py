"""Recognises a function that cannot have changed since it was last traced, which saves a millisecond a fit.

A function's bytecode shows every name that it reads from outside. Its fingerprint is its code together with the present
value of each such name, down to the last attribute of a module. Each value must be of a kind whose content is plain:
a number, a small array, a function of arrays from NumPy, SciPy or JAX, or another function with a fingerprint.
Anything else could hide some state, so the function then has no fingerprint and is traced for every fit.
"""

import builtins
import dis
import functools
import types
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgd.backend.tracing import contents
from jaxgd.model.python.tolerances import FINGERPRINT_ARRAY_SIZE, FINGERPRINT_DEPTH

# A function of JAX's with such a name may read a file or a setting.
_IMPURE_PREFIXES = ("load", "from", "get", "save")


def _is_pure(item: Any) -> bool:
    return callable(item) and hasattr(item, "__name__") and not item.__name__.startswith(_IMPURE_PREFIXES)


# The functions whose results depend on their arguments alone, by identity. Holding them keeps each identity in use.
_PURE_FUNCTIONS = {
    id(item): item
    for item in (
        *(abs, enumerate, float, int, len, pow, range, sum, zip, np.array, np.asarray, np.float64, np.ones, np.zeros),
        *(item for library in (jax.numpy, jax.nn, jax.scipy.special) for item in vars(library).values()),
    )
    if _is_pure(item)
}
# So does whatever NumPy dispatches on its arguments, except a ufunc that wraps a Python function.
_DISPATCHING_TYPES = np.ufunc, type(np.where)
_SCALAR_TYPES = float, np.float64, complex, int, bool, str, type(None)


class _Opaque(Exception):
    """The function reads something whose content cannot be compared."""


class _Read(NamedTuple):
    """A name that code reads from outside itself, such as ``np.linalg.norm``."""

    is_global: bool  # or else it is in the closure
    name: str
    attributes: tuple[str, ...] = ()


def fingerprint(function: Any) -> Hashable | None:
    """Return a value that is equal for two functions only if they compute the same, or None if there is none."""
    try:
        return _fingerprint(function, FINGERPRINT_DEPTH)
    except (_Opaque, AttributeError, ValueError):  # the last two are for a name that is not yet bound
        return None


def _fingerprint(value: Any, depth: int) -> Any:
    """Return the fingerprint of any value, following functions `depth` calls deep, or raise `_Opaque`."""
    kind = type(value)
    if id(value) in _PURE_FUNCTIONS or (kind in _DISPATCHING_TYPES and "(vectorized)" not in value.__name__):
        return value
    if kind in _SCALAR_TYPES:
        return kind, repr(value)  # by its text, which tells -0.0 from 0.0 and makes NaN equal to itself
    if kind is np.ndarray and value.size <= FINGERPRINT_ARRAY_SIZE and value.dtype.kind in "biufc":
        return contents(value)
    if kind is tuple:
        return tuple([_fingerprint(item, depth) for item in value])
    if kind is functools.partial:
        return kind, _fingerprint((value.func, value.args, tuple(value.keywords.items())), depth)
    if kind is not types.FunctionType or not depth or value.__dict__:
        raise _Opaque
    return value.__code__, *[_fingerprint(item, depth - 1) for item in _values_read_by(value)]


def _values_read_by(function: types.FunctionType) -> list[Any]:
    """Return the function's defaults, and the present value of each name that it reads from outside."""
    code = function.__code__
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    values = [function.__defaults__, tuple((function.__kwdefaults__ or {}).items())]
    for is_global, name, attributes in _reads(code):
        if is_global:
            value = function.__globals__[name] if name in function.__globals__ else getattr(builtins, name)
        else:
            value = cells[name].cell_contents
        for attribute in attributes:
            if type(value) is not types.ModuleType:
                break
            value = getattr(value, attribute)
        values.append(value)
    return values


@functools.lru_cache(maxsize=256)
def _reads(code: types.CodeType) -> tuple[_Read, ...]:
    """Return each name that `code`, or any function inside it, reads from outside.

    Raises:
        _Opaque: if it imports, uses a private attribute, or makes an assignment that outlives the call.
    """
    reads: list[_Read] = []
    follows_a_read = False
    for instruction in dis.get_instructions(code):
        argument = instruction.argval
        uses_closure = instruction.opcode in dis.hasfree and argument in code.co_freevars
        if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and not argument.startswith("_"):
            if follows_a_read:
                reads[-1] = reads[-1]._replace(attributes=(*reads[-1].attributes, argument))
        elif instruction.opname == "LOAD_GLOBAL" or (uses_closure and instruction.opname == "LOAD_DEREF"):
            reads.append(_Read(is_global=not uses_closure, name=argument))
            follows_a_read = True
        elif instruction.opcode in dis.hasname or (uses_closure and instruction.opname != "LOAD_CLOSURE"):
            raise _Opaque
        else:
            follows_a_read = False
            if isinstance(argument, types.CodeType):
                reads += [read for read in _reads(argument) if read.is_global or read.name in code.co_freevars]
    return tuple(dict.fromkeys(reads))
