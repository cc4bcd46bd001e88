"""Tells from a jaxpr whether each row of a function's result depends on that row of its input alone.

The function is traced with a symbolic number of rows, so the shapes show where the row axis is at every step. It works
row by row if every equation carries that axis through whole, without summing, shifting or measuring along it. The test
is cautious: an unknown primitive that could mix rows is taken to do so.
"""

import functools
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn

from jaxgd.backend.tracing import is_settled
from jaxgd.model.jaxprs import inner_jaxpr, shape_of
from jaxgd.model.operations import Trait, primitives_with

# These mix nothing along an axis that is as long in the result as in the input.
_SAFE_IF_ROWS_REMAIN = primitives_with(Trait.ELEMENTWISE | Trait.KEEPS_AXES | Trait.REDUCTION)
# The options of an equation that cannot refer to an axis.
_HARMLESS_OPTIONS = frozenset({"accuracy", "new_dtype", "unroll"})


@functools.cache
def any_rows() -> Any:
    """Return the symbolic number of rows to trace with."""
    return jax.export.symbolic_shape("rows")[0]


def works_row_by_row(jaxpr: Jaxpr) -> bool:
    """Return whether a function that was traced with `any_rows` treats each row alone, and returns the rows first."""
    return _row_axes(jaxpr.outvars[0]) == [0] and all(map(_keeps_rows_apart, jaxpr.eqns))


def _row_axes(atom: Any) -> list[int]:
    """Return the axes whose length depends on the number of rows."""
    return [axis for axis, length in enumerate(shape_of(atom)) if not isinstance(length, int)]


def _row_count(atom: Any) -> Any:
    """Return the symbolic length of the first such axis."""
    return shape_of(atom)[_row_axes(atom)[0]]


def _keeps_rows_apart(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    inner = inner_jaxpr(equation)
    if inner is not None:
        return all(map(_keeps_rows_apart, inner.jaxpr.eqns))
    if name == "scan":  # it may run over something other than the rows, such as the coefficients of a polynomial
        body = equation.params["jaxpr"].jaxpr
        return isinstance(equation.params["length"], int) and all(map(_keeps_rows_apart, body.eqns))

    reads_the_row_count = name == "dim_as_value"
    pairs_rows_with_rows = any(len(_row_axes(output)) > 1 for output in equation.outvars)
    if reads_the_row_count or pairs_rows_with_rows:
        return False
    inputs_with_rows = [atom for atom in equation.invars if _row_axes(atom)]
    if not inputs_with_rows:  # it may make rows only by repeating one value, unlike arange
        return name == "broadcast_in_dim" or not any(map(_row_axes, equation.outvars))
    rows = _row_count(inputs_with_rows[0])
    rows_remain = all(_row_axes(output) and _row_count(output) == rows for output in equation.outvars)
    return rows_remain and _mixes_no_rows(equation)


def _mixes_no_rows(equation: JaxprEqn) -> bool:
    """Return whether an equation whose result has as many rows as its input also leaves each in its position."""
    name = equation.primitive.name
    if name == "reshape":  # it may only add or remove axes of length one
        before = [length for length in shape_of(equation.invars[0]) if length != 1]
        after = [length for length in shape_of(equation.outvars[0]) if length != 1]
        return before == after and equation.params["dimensions"] is None
    if name == "gather":  # it must take the rows whole, as x[:, 0] does
        _, indices = equation.invars
        return not _row_axes(indices)
    if name == "dot_general":
        summed_axes, _ = equation.params["dimension_numbers"]
        operands = zip(equation.invars, summed_axes, strict=True)
        return all(set(_row_axes(atom)).isdisjoint(axes) for atom, axes in operands)
    return name in _SAFE_IF_ROWS_REMAIN or _looks_elementwise(equation)


def _looks_elementwise(equation: JaxprEqn) -> bool:
    """Return whether one of JAX's own primitives has like shapes and only harmless options.

    Each release of JAX brings new primitives, which the table of operations cannot list in advance.
    """
    has_like_shapes = all(shape_of(atom) in ((), shape_of(equation.outvars[0])) for atom in equation.invars)
    return has_like_shapes and is_settled(equation.primitive) and equation.params.keys() <= _HARMLESS_OPTIONS
