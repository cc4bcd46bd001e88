"""Functions as they are now, compared by what they compute.

`jax.jit` keys its cache on a function's identity. A fresh lambda then compiles again, and a function whose global has
changed silently keeps the old value. Tracing on every call and keying on the trace cures both.
"""

import dataclasses
import enum
import functools
import hashlib
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxgd.backend.forward_mode import bind, both_modes, one_at_a_time, raises_error


@dataclasses.dataclass(frozen=True)
class Program:
    """A jaxpr that takes its constants as its first arguments."""

    key: Hashable
    outputs: Any  # the structure of the result
    jaxpr: Any = dataclasses.field(compare=False)

    @functools.cached_property
    def digest(self) -> str | None:
        """The same in every process, and different if a value or a derivative is. None if that cannot be promised."""
        return hashlib.sha256(repr((self.key, self.outputs)).encode()).hexdigest() if _is_plain(self.key) else None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Traced:
    """A traced function. It is a pytree whose leaves are the arrays that the function closed over."""

    constants: list[Any]
    program: Program = dataclasses.field(metadata={"static": True})

    def __call__(self, *args: Any) -> Any:
        results = jax.core.eval_jaxpr(self.program.jaxpr, [], *self.constants, *jax.tree.leaves(args))
        return jax.tree.unflatten(self.program.outputs, results)


def trace(
    function: Callable[..., Any], *args: Any, hoist: bool = False, axes: Any = None, forward: bool = False
) -> Traced:
    """Trace `function` for arguments shaped like `args`.

    With `hoist`, the floats written in it count as constants too, so two learning rates share one program. Exponents
    stay, since XLA has quicker ways for the usual ones. `axes` lists the name and size of each device axis that it may
    sum over. With `forward`, whatever had reverse mode only gets forward mode too.
    """
    closed, shapes = _make_jaxpr(function, args, axes)
    if _has_stale_precision(closed):
        del closed
        jax.clear_caches()
        closed, shapes = _make_jaxpr(function, args, axes)
    jaxpr = closed.jaxpr
    # Copied, since JAX remembers the precision that it gave a NumPy array for as long as its own view of it lives.
    constants = [np.array(value) if isinstance(value, np.ndarray) else value for value in closed.consts]
    variables = list(jaxpr.constvars)

    def hoisted(atom: Any) -> Any:
        dtype = atom.aval.dtype
        if not (isinstance(atom, core.Literal) and jnp.issubdtype(dtype, jnp.floating)):
            return atom
        constants.append(np.array(atom.val, dtype))
        variables.append(core.Var(atom.aval))
        return variables[-1]

    def with_hoisted(eqn: Any) -> Any:
        moved = 1 if eqn.primitive.name == "pow" else len(eqn.invars)
        return eqn.replace(invars=[*map(hoisted, eqn.invars[:moved]), *eqn.invars[moved:]])

    equations = [*map(with_hoisted, jaxpr.eqns)] if hoist else jaxpr.eqns
    jaxpr = jaxpr.replace(constvars=[], invars=[*variables, *jaxpr.invars], eqns=equations)
    solvers: list[Any] = []
    jaxpr = both_modes(jaxpr, solvers) if forward else jaxpr
    key = _Key(_structure(jaxpr, rules=True))
    return Traced(constants, Program(key, jax.tree.structure(shapes), one_at_a_time(jaxpr) if solvers else jaxpr))


def usual_promotion(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, traced with NumPy's rules for broadcasting and types even where the caller has made them strict."""

    @functools.wraps(function)
    def relaxed(*args: Any, **options: Any) -> Any:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return function(*args, **options)

    return relaxed


def unjitted(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function inside a `jax.jit`, whose own cache may hold an old global."""
    is_jitted = hasattr(function, "__wrapped__") and hasattr(function, "lower")
    return function.__wrapped__ if is_jitted else function  # type: ignore[attr-defined]


def _make_jaxpr(function: Callable[..., Any], args: Any, axes: Any) -> Any:
    return jax.make_jaxpr(lambda *values: unjitted(function)(*values), axis_env=axes, return_shape=True)(*args)


def _has_stale_precision(closed: Any) -> bool:
    """Whether JAX handed over a NumPy array in the precision of an earlier trace, which makes the jaxpr ill-typed."""
    usual = jnp.result_type(float), jnp.result_type(int), np.dtype(bool)
    if all(value.dtype in usual for value in closed.consts if isinstance(value, np.ndarray)):
        return False
    try:
        core.check_jaxpr(closed.jaxpr)
    except (TypeError, core.JaxprTypeError):
        return True
    return False


class _Key(tuple):
    """A tuple that is hashed once."""

    def __hash__(self) -> int:
        if "hash" not in self.__dict__:
            self.__dict__["hash"] = super().__hash__()
        return self.__dict__["hash"]


def contents(value: Any) -> Hashable:
    """An array's type, shape and bytes."""
    array = np.asarray(value)
    return array.dtype, array.shape, array.tobytes()


def _structure(jaxpr: Any, rules: bool) -> tuple[Hashable, ...]:
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> Hashable:
        return contents(atom.val) if isinstance(atom, core.Literal) else numbers.setdefault(atom, len(numbers))

    def equation(eqn: Any) -> Hashable:
        return eqn.primitive, options_of(eqn, rules), *map(name, eqn.invars), *map(name, eqn.outvars)

    inputs = [(name(var), var.aval) for var in [*jaxpr.constvars, *jaxpr.invars]]
    return *inputs, *map(equation, jaxpr.eqns), *map(name, jaxpr.outvars)


def options_of(eqn: Any, rules: bool = False) -> Hashable:
    """A custom derivative is a fresh closure each time, so it is known by its function and, with `rules`, its trace."""
    if eqn.primitive.name not in ("custom_jvp_call", "custom_vjp_call"):
        return _option(tuple(eqn.params.items()), rules)
    return _option(eqn.params["call_jaxpr"], rules), _rule(eqn) if rules else None


def _rule(eqn: Any) -> Hashable:
    def derivative(*inputs: Any) -> Any:
        def call(*own: Any) -> Any:
            return bind(eqn, *inputs[:closed_over], *own)

        own = inputs[(closed_over := eqn.params["num_consts"]) :]
        if eqn.primitive.name == "custom_jvp_call":
            return jax.jvp(call, own, tuple(map(_as_tangent, own)))
        outputs, pull_back = jax.vjp(call, *own)
        return outputs, pull_back([*map(_as_tangent, outputs)])

    try:
        return _option(jax.make_jaxpr(derivative)(*(atom.aval for atom in eqn.invars)), rules=False)
    except RuntimeError as refusal:  # a rule that is there only to forbid a derivative
        return str(refusal)
    except Exception:  # it closes over a tracer, say: then it is equal only to itself
        return _option(tuple(eqn.params.items()), rules=False)


def _as_tangent(value: Any) -> Any:
    return value if jnp.issubdtype(value.dtype, jnp.inexact) else np.zeros(value.shape, jax.dtypes.float0)


def _option(value: Any, rules: bool) -> Hashable:
    if isinstance(value, tuple | list):
        return tuple(_option(item, rules) for item in value)
    if isinstance(value, core.ClosedJaxpr | core.Jaxpr):
        return _structure(getattr(value, "jaxpr", value), rules), *map(contents, getattr(value, "consts", ()))
    if raises_error(value):
        return value.callback_func.__code__
    try:
        hash(value)
    except TypeError:
        return object()  # equal to nothing else
    return value


# The primitives whose meaning is settled by the releases of JAX and of jaxgd, so that their names identify them.
_SETTLED = {id(item) for module in (jax.lax, jax.lax.linalg, core.primitives) for item in vars(module).values()}


def new_primitive(name: str) -> core.Primitive:
    """One of jaxgd's own, which must live as long as the process."""
    primitive = core.Primitive(name)
    _SETTLED.add(id(primitive))
    return primitive


def is_settled(primitive: core.Primitive) -> bool:
    return id(primitive) in _SETTLED


def _is_plain(key: Any) -> bool:
    """Whether its text tells all about it. That of a callback or of another library's primitive does not."""
    if isinstance(key, tuple):
        return all(map(_is_plain, key))
    if isinstance(key, core.Primitive):
        return is_settled(key)
    if isinstance(key, str | bytes | int | enum.Enum):
        return True
    familiar = type(key).__module__.partition(".")[0] in ("builtins", "numpy", "jax", "jaxlib")
    return familiar and " at 0x" not in repr(key)
