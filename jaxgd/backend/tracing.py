"""Traces a function into a jaxpr, and compares functions by what they compute.

`jax.jit` keys its cache on a function's identity. A fresh lambda then compiles again, and a function whose global has
changed silently keeps the old value. Tracing on every call and keying on the trace cures both.

A trace has two parts. Its `TracedProgram` is the structure, which decides the compiled code. Its constants are the
arrays and numbers that the function read, which are passed to that code as arguments.
"""

import dataclasses
import enum
import functools
import hashlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxgd.backend.forward_mode import bind, both_modes, one_at_a_time, raises_error


@dataclasses.dataclass(frozen=True)
class TracedProgram:
    """A jaxpr that takes its constants as its first arguments. Equal programs have equal values and derivatives."""

    key: Hashable  # the jaxpr's structure
    outputs: Any  # the tree structure of the result
    jaxpr: core.Jaxpr = dataclasses.field(compare=False)

    @functools.cached_property
    def digest(self) -> str | None:
        """A hash that identifies the program in every process, or None if its key means something only in this one."""
        if not _is_portable(self.key):
            return None
        return hashlib.sha256(repr((self.key, self.outputs)).encode()).hexdigest()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Traced:
    """A traced function. It is a pytree whose leaves are its constants, so compiled code can take it as an argument."""

    constants: list[Any]
    program: TracedProgram = dataclasses.field(metadata={"static": True})

    def __call__(self, *args: Any) -> Any:
        """Return the function's result for arguments of the shapes that it was traced with."""
        results = jax.core.eval_jaxpr(self.program.jaxpr, [], *self.constants, *jax.tree.leaves(args))
        return jax.tree.unflatten(self.program.outputs, results)


def trace(
    function: Callable[..., Any],
    *args: Any,
    hoist: bool = False,
    axes: Sequence[tuple[str, int]] | None = None,
    forward: bool = False,
) -> Traced:
    """Return `function` traced for arguments shaped like `args`.

    Args:
        hoist: whether the floats that are written in it become constants too, so two learning rates share one program.
        axes: the name and the size of each axis of devices that it may sum over.
        forward: whether to give forward mode to whatever has reverse mode only.
    """
    closed, result_shapes = _make_jaxpr(function, args, axes)
    if _has_stale_precision(closed):
        del closed  # it holds JAX's views of the arrays, which must go too
        jax.clear_caches()
        closed, result_shapes = _make_jaxpr(function, args, axes)
    jaxpr, constants = _with_constants_as_arguments(closed, hoist)
    solver_calls: list[core.JaxprEqn] = []
    if forward:
        jaxpr = both_modes(jaxpr, solver_calls)
    key = _Key(_structure(jaxpr, rules=True))
    if solver_calls:
        jaxpr = one_at_a_time(jaxpr)
    return Traced(constants, TracedProgram(key, outputs=jax.tree.structure(result_shapes), jaxpr=jaxpr))


def usual_promotion(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a function to use NumPy's rules for broadcasting and types, even if the caller's are strict."""

    @functools.wraps(function)
    def relaxed(*args: Any, **options: Any) -> Any:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return function(*args, **options)

    return relaxed


def unjitted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function inside a `jax.jit`, whose own cache may hold an old global. Any other stays as it is."""
    is_jitted = hasattr(function, "__wrapped__") and hasattr(function, "lower")
    return function.__wrapped__ if is_jitted else function  # type: ignore[attr-defined]


def _make_jaxpr(function: Callable[..., Any], args: Any, axes: Any) -> tuple[core.ClosedJaxpr, Any]:
    """Return a fresh trace, and the shapes of the result. JAX has no cached trace of a new lambda."""
    return jax.make_jaxpr(lambda *values: unjitted(function)(*values), axis_env=axes, return_shape=True)(*args)


def _has_stale_precision(closed: core.ClosedJaxpr) -> bool:
    """Return whether JAX gave a NumPy array the precision of an earlier trace, which makes the jaxpr ill-typed."""
    usual_types = jnp.result_type(float), jnp.result_type(int), np.dtype(bool)
    if all(value.dtype in usual_types for value in closed.consts if isinstance(value, np.ndarray)):
        return False
    try:
        core.check_jaxpr(closed.jaxpr)
    except (TypeError, core.JaxprTypeError):
        return True
    return False


def _with_constants_as_arguments(closed: core.ClosedJaxpr, hoist: bool) -> tuple[core.Jaxpr, list[Any]]:
    """Return a jaxpr that takes the constants as its first arguments, and their values. `hoist` is as for `trace`."""
    # Copied, since JAX remembers the precision that it gave a NumPy array for as long as its own view of it lives.
    constants = [np.array(value) if isinstance(value, np.ndarray) else value for value in closed.consts]
    variables = list(closed.jaxpr.constvars)

    def as_variable(atom: Any) -> Any:
        dtype = atom.aval.dtype
        if not (isinstance(atom, core.Literal) and jnp.issubdtype(dtype, jnp.floating)):
            return atom
        constants.append(np.array(atom.val, dtype))
        variables.append(core.Var(atom.aval))
        return variables[-1]

    def with_floats_hoisted(equation: core.JaxprEqn) -> core.JaxprEqn:
        # An exponent stays, since XLA has quicker ways for the usual ones.
        hoisted = 1 if equation.primitive.name == "pow" else len(equation.invars)
        return equation.replace(invars=[*map(as_variable, equation.invars[:hoisted]), *equation.invars[hoisted:]])

    equations = [*map(with_floats_hoisted, closed.jaxpr.eqns)] if hoist else closed.jaxpr.eqns
    return closed.jaxpr.replace(constvars=[], invars=[*variables, *closed.jaxpr.invars], eqns=equations), constants


# The rest of this file turns a jaxpr into a key. With `rules`, the key also covers custom derivative rules.


class _Key(tuple):
    """A tuple that computes its hash only once, since it may be large and is looked up for every fit."""

    def __hash__(self) -> int:
        if "hash" not in self.__dict__:
            self.__dict__["hash"] = super().__hash__()
        return self.__dict__["hash"]


def contents(value: Any) -> Hashable:
    """Return an array's type, shape and bytes, which are equal only for equal arrays."""
    array = np.asarray(value)
    return array.dtype, array.shape, array.tobytes()


def _structure(jaxpr: core.Jaxpr, rules: bool) -> tuple[Hashable, ...]:
    """Return the inputs, equations and outputs of a jaxpr, with its variables numbered in order of appearance."""
    numbers: dict[core.Var, int] = {}

    def atom_key(atom: Any) -> Hashable:
        return contents(atom.val) if isinstance(atom, core.Literal) else numbers.setdefault(atom, len(numbers))

    def equation_key(equation: core.JaxprEqn) -> Hashable:
        atoms = [*equation.invars, *equation.outvars]
        return equation.primitive, options_of(equation, rules), *map(atom_key, atoms)

    inputs = [(atom_key(variable), variable.aval) for variable in [*jaxpr.constvars, *jaxpr.invars]]
    return *inputs, *map(equation_key, jaxpr.eqns), *map(atom_key, jaxpr.outvars)


def options_of(equation: core.JaxprEqn, rules: bool = False) -> Hashable:
    """Return a key for an equation's options, such as its axes or the jaxpr that it calls.

    A custom derivative rule is a fresh closure each time. So it is left out, or with `rules` it is known by its trace.
    """
    if equation.primitive.name not in ("custom_jvp_call", "custom_vjp_call"):
        return _option_key(tuple(equation.params.items()), rules)
    return _option_key(equation.params["call_jaxpr"], rules), _rule_key(equation) if rules else None


def _rule_key(equation: core.JaxprEqn) -> Hashable:
    """Return a key for the derivative rule of a `custom_jvp` or a `custom_vjp`, by tracing a derivative through it."""

    def derivative(*inputs: Any) -> Any:
        closed_over = inputs[: equation.params["num_consts"]]
        arguments = inputs[len(closed_over) :]

        def call(*values: Any) -> Any:
            return bind(equation, *closed_over, *values)

        if equation.primitive.name == "custom_jvp_call":
            return jax.jvp(call, arguments, tuple(map(_as_tangent, arguments)))
        outputs, pull_back = jax.vjp(call, *arguments)
        return outputs, pull_back([*map(_as_tangent, outputs)])

    try:
        return _option_key(jax.make_jaxpr(derivative)(*(atom.aval for atom in equation.invars)), rules=False)
    except RuntimeError as refusal:  # a rule that is there only to forbid a derivative
        return str(refusal)
    except Exception:  # it closes over a tracer, say, and is then equal only to itself
        return _option_key(tuple(equation.params.items()), rules=False)


def _as_tangent(value: Any) -> Any:
    """Return something of the type of a value's tangent. That of an integer has JAX's empty type."""
    return value if jnp.issubdtype(value.dtype, jnp.inexact) else np.zeros(value.shape, jax.dtypes.float0)


def _option_key(value: Any, rules: bool) -> Hashable:
    if isinstance(value, tuple | list):
        return tuple(_option_key(item, rules) for item in value)
    if isinstance(value, core.ClosedJaxpr | core.Jaxpr):
        jaxpr: Any = getattr(value, "jaxpr", value)
        return _structure(jaxpr, rules), *map(contents, getattr(value, "consts", ()))
    if raises_error(value):  # a fresh closure each time, whose code is always the same
        return value.callback_func.__code__
    try:
        hash(value)
    except TypeError:
        return object()  # equal to nothing else
    return value


# The identities of the primitives whose meaning is settled by the releases of JAX and of jaxgd.
_SETTLED = {id(item) for module in (jax.lax, jax.lax.linalg, core.primitives) for item in vars(module).values()}


def new_primitive(name: str) -> core.Primitive:
    """Return a new primitive that counts as settled. The caller must keep it for as long as the process lives."""
    primitive = core.Primitive(name)
    _SETTLED.add(id(primitive))
    return primitive


def is_settled(primitive: core.Primitive) -> bool:
    """Return whether a primitive is JAX's or jaxgd's own, so that its name says what it computes."""
    return id(primitive) in _SETTLED


def _is_portable(key: Any) -> bool:
    """Return whether a key's text says all about it. That of a callback or of another library's primitive does not."""
    if isinstance(key, tuple):
        return all(map(_is_portable, key))
    if isinstance(key, core.Primitive):
        return is_settled(key)
    if isinstance(key, str | bytes | int | enum.Enum):
        return True
    is_familiar = type(key).__module__.partition(".")[0] in ("builtins", "numpy", "jax", "jaxlib")
    return is_familiar and " at 0x" not in repr(key)
