"""Runs a jaxpr equation by equation."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend import core

from jaxgd.backend.tracing import contents, options_of


def inner_jaxpr(eqn: Any, custom: bool = True) -> Any:
    """The jaxpr that an equation merely calls, if any. Looking inside a `custom` one loses its derivative rule."""
    if eqn.primitive.name in ("jit", "pjit"):
        return eqn.params["jaxpr"]
    return eqn.params["call_jaxpr"] if custom and eqn.primitive.name == "custom_jvp_call" else None


def walk(
    jaxpr: Any, arguments: Sequence[Any], apply: Callable[..., list[Any]], constant: Callable[[Any], Any], custom: bool
) -> list[Any]:
    """Interpret `jaxpr`, with calls inlined. ``apply(eqn, *inputs)`` gives an equation's outputs."""
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], arguments, strict=True))

    def read(atom: Any) -> Any:
        return constant(atom.val) if isinstance(atom, core.Literal) else values[atom]

    for eqn in jaxpr.eqns:
        inputs, inner = [*map(read, eqn.invars)], inner_jaxpr(eqn, custom)
        if inner is None:
            outputs = apply(eqn, *inputs)
        else:
            outputs = walk(inner.jaxpr, [*map(constant, inner.consts), *inputs], apply, constant, custom)
        values.update(zip(eqn.outvars, outputs, strict=True))
    return [*map(read, jaxpr.outvars)]


def bind(eqn: Any, *inputs: Any) -> list[Any]:
    """An equation's outputs."""
    result = eqn.primitive.bind(*inputs, **eqn.primitive.get_bind_params(eqn.params))
    return result if eqn.primitive.multiple_results else [result]


def without_repeats(function: Callable[..., Any], *args: Any) -> Any:
    """``function(*args)``, with each repeated operation done once. The result is not for differentiating.

    The gradient and each column of the Jacobian all repeat the model's own value. XLA rewrites each copy in its own
    way before it looks for repeats, and so finds few of them.
    """
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    done: dict[Hashable, Any] = {}

    def constant(value: Any) -> Any:
        plain = np.ndim(value) == 0 and not isinstance(value, jax.Array)
        return done.setdefault((jax.typeof(value), contents(value)), value) if plain else value

    def is_one(value: Any) -> bool:
        return np.ndim(value) == 0 and not isinstance(value, jax.Array) and value == 1

    def apply(eqn: Any, *inputs: Any) -> list[Any]:
        if eqn.primitive.name == "mul" and is_one(inputs[1]) and eqn.invars[0].aval == eqn.outvars[0].aval:
            return [inputs[0]]
        key = eqn.primitive, options_of(eqn), *map(id, inputs)
        if key not in done or eqn.effects:
            done[key] = _apart(eqn, inputs), inputs  # which are kept, so that their ids stay theirs
        return done[key][0]

    results = walk(closed.jaxpr, [*closed.consts, *jax.tree.leaves(args)], apply, constant, custom=True)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _apart(eqn: Any, inputs: Sequence[Any]) -> list[Any]:
    """On a CPU, XLA takes a sine for cheap and computes it again in every sum. A call of its own stops that."""
    if eqn.primitive.name not in ("sin", "cos") or not eqn.outvars[0].aval.shape or jax.default_backend() != "cpu":
        return bind(eqn, *inputs)
    return [set_xla_metadata(jax.jit(lambda angle: bind(eqn, angle)[0])(*inputs), inlineable="false")]
