"""Interprets a jaxpr, which is JAX's record of a traced computation.

A jaxpr is a list of equations. Each applies a primitive to variables or literals, and some call a jaxpr of their own.
`walk` visits the equations in order and lets its caller say what each one gives. The values that it passes along can
be anything: arrays to run the model, node numbers to build its graph, or sets to follow dependencies.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

Value = TypeVar("Value")


def inner_jaxpr(equation: JaxprEqn) -> ClosedJaxpr | None:
    """Return the jaxpr that an equation merely calls, or None if it does anything else."""
    if equation.primitive.name in ("jit", "pjit"):
        return equation.params["jaxpr"]
    return equation.params["call_jaxpr"] if equation.primitive.name == "custom_jvp_call" else None


def inner_jaxpr_without_rule(equation: JaxprEqn) -> ClosedJaxpr | None:
    """Return `inner_jaxpr`, but None for a function with its own derivative rule, which inlining would lose."""
    return None if equation.primitive.name == "custom_jvp_call" else inner_jaxpr(equation)


def walk(
    jaxpr: Jaxpr,
    arguments: Sequence[Value],
    apply: Callable[..., list[Value]],
    constant: Callable[[Any], Value] = lambda value: value,
    inlined: Callable[[JaxprEqn], ClosedJaxpr | None] = inner_jaxpr,
) -> list[Value]:
    """Return a value for each output of `jaxpr`.

    Args:
        arguments: a value for each of its constants, and then for each of its inputs.
        apply: ``apply(equation, *inputs)`` returns a value for each output of one equation.
        constant: returns the value that stands for a literal.
        inlined: returns the jaxpr to walk in place of an equation, or None to have it applied.
    """
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], arguments, strict=True))

    def read(atom: Any) -> Value:
        return constant(atom.val) if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        inputs = [read(atom) for atom in equation.invars]
        inner = inlined(equation)
        if inner is None:
            outputs = apply(equation, *inputs)
        else:
            outputs = walk(inner.jaxpr, [*map(constant, inner.consts), *inputs], apply, constant, inlined)
        values.update(zip(equation.outvars, outputs, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def primitives(jaxpr: Jaxpr) -> set[str]:
    """Return the names of the primitives in `jaxpr` and in the functions that it calls, but not inside its loops."""
    names: set[str] = set()
    for equation in jaxpr.eqns:
        inner = inner_jaxpr(equation)
        names |= {equation.primitive.name} if inner is None else primitives(inner.jaxpr)
    return names


def shape_of(atom: Any) -> tuple[Any, ...]:
    """Return the shape of an equation's input or output. A length may be symbolic."""
    return atom.aval.shape


def is_float64(atom: Any) -> bool:
    """Return whether an equation's input or output holds real numbers in double precision."""
    return atom.aval.dtype == np.float64


def truncates(equation: JaxprEqn) -> bool:
    """Return whether an equation converts its input to integers."""
    return equation.primitive.name == "convert_element_type" and equation.params["new_dtype"].kind in "iu"
