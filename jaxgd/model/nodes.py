"""The nodes of a model's graph, and how they are read off its jaxpr.

The graph keeps only the arithmetic. Calls are inlined, changes of shape and type are dropped, and equal subexpressions
become one node. An element that is picked out of a parameter vector, or a column out of a matrix, becomes a leaf of its
own. So ``p[0]*exp(-p[1]*x)`` in Python has the same form as the formula ``a*exp(-k*x)``.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn

from jaxgd.backend.tracing import options_of
from jaxgd.model.jaxprs import shape_of, truncates, walk
from jaxgd.model.operations import Trait, numpy_functions_with, primitives_with

ELEMENTWISE_IN_NUMPY = numpy_functions_with(Trait.ELEMENTWISE)
OVER_ROWS_IN_NUMPY = numpy_functions_with(Trait.OVER_ROWS)
_KEEPS_VALUES = primitives_with(Trait.KEEPS_VALUES)
_JOINING = ("stack", "concatenate")
_PICKING = ("unstack", "slice")


class Node(NamedTuple):
    """A leaf of the graph, or one operation. Nodes refer to each other by their index in the graph's list.

    What `value` holds depends on `op`:

        "parameter"               its indices in the parameter vector, of which an array has several
        "column"                  a `ColumnSource`
        "constant"                the number, or NaN for an array
        "integer_pow"             the exponent
        "stack", "concatenate"    the shape of the result, and the axis that is joined
        any other primitive       None if NumPy can compute it, or else its options and the number of the output
    """

    op: str
    inputs: tuple[int, ...]
    value: Any
    parameters: frozenset[int]  # the free parameters that it depends on
    has_data: bool  # whether it depends on a column


class ColumnSource(NamedTuple):
    """The data that a leaf stands for."""

    column: int  # among the model's inputs
    entry: int | None  # along that input's last axis, or None for the whole input


def compute(node: Node, inputs: list[Any]) -> Any:
    """Return a node's value in NumPy from those of its inputs, or NaN if NumPy has no such function.

    Call it with floating-point warnings off.
    """
    if node.op == "constant":
        return np.float64(node.value)
    if node.op == "integer_pow":
        return np.asarray(inputs[0], float) ** node.value
    if node.op in ELEMENTWISE_IN_NUMPY:
        return np.asarray(ELEMENTWISE_IN_NUMPY[node.op](*inputs), float)
    return np.float64(np.nan)


def nodes_of(
    jaxpr: Jaxpr, constants: Sequence[Any], parameter_indices: Sequence[range], free_count: int
) -> tuple[list[Node], int]:
    """Return the nodes in order of evaluation, and the index of the output.

    `jaxpr` takes the `constants`, then a parameter for each of the `parameter_indices`, and then the columns. The first
    `free_count` entries of the parameter vector are free.
    """
    builder = _Builder(free_count)
    leaves = [builder.constant(value) for value in constants]
    leaves += [builder.add("parameter", (), tuple(indices)) for indices in parameter_indices]
    column_count = len(jaxpr.invars) - len(leaves)
    leaves += [builder.add("column", (), ColumnSource(column, entry=None)) for column in range(column_count)]
    outputs = walk(jaxpr, leaves, builder.apply, builder.constant)
    return builder.nodes, outputs[0]


class _Builder:
    """Collects nodes. Each method returns the indices of nodes, which it adds unless equal ones exist."""

    def __init__(self, free_count: int) -> None:
        self.nodes: list[Node] = []
        self._index_of: dict[Hashable, int] = {}
        self._free_count = free_count

    def add(self, op: str, inputs: tuple[int, ...], value: Any = None) -> int:
        key = op, inputs, value
        if key not in self._index_of:
            sources = [self.nodes[index] for index in inputs]
            free = [index for index in value if index < self._free_count] if op == "parameter" else []
            parameters = frozenset(free).union(*(source.parameters for source in sources))
            has_data = op == "column" or any(source.has_data for source in sources)
            self._index_of[key] = len(self.nodes)
            self.nodes.append(Node(op=op, inputs=inputs, value=value, parameters=parameters, has_data=has_data))
        return self._index_of[key]

    def constant(self, value: Any) -> int:
        is_real_number = np.size(value) == 1 and np.asarray(value).dtype.kind in "biuf"
        return self.add("constant", (), float(np.asarray(value).item()) if is_real_number else math.nan)

    def apply(self, equation: JaxprEqn, *inputs: int) -> list[int]:
        """Return a node for each output of an equation."""
        op = equation.primitive.name
        if op in _KEEPS_VALUES and not (truncates(equation) and self.nodes[inputs[0]].parameters):
            return [inputs[0]]
        if op in _PICKING:
            source = self.nodes[inputs[0]]
            if picked := self._parts_of_leaf(source, equation) or _parts_of_stack(source, equation):
                return picked
        if op in _JOINING:
            axis = equation.params.get("axis", equation.params.get("dimension"))
            return [self.add(op, inputs, (shape_of(equation.outvars[0]), axis))]
        if op == "integer_pow":
            return [self.add(op, inputs, equation.params["y"])]
        in_numpy = op in ELEMENTWISE_IN_NUMPY or (op in OVER_ROWS_IN_NUMPY and len(shape_of(equation.invars[0])) == 1)
        return [
            self.add(op, inputs, None if in_numpy else (options_of(equation), output))
            for output in range(len(equation.outvars))
        ]

    def _parts_of_leaf(self, source: Node, equation: JaxprEqn) -> list[int]:
        """Return leaves for single elements of a parameter vector or single columns of a matrix, or else nothing."""
        if source.op not in ("parameter", "column"):
            return []
        shape = shape_of(equation.invars[0])
        if equation.primitive.name == "unstack":
            entries = list(range(shape[0])) if source.op == "parameter" else []
        else:
            takes_one_entry = shape_of(equation.outvars[0]) == (*shape[:-1], 1)
            entries = [equation.params["start_indices"][-1]] if takes_one_entry else []
        if source.op == "parameter" and shape == (len(source.value),):
            return [self.add("parameter", (), (source.value[entry],)) for entry in entries]
        if source.op == "column" and source.value.entry is None:
            return [self.add("column", (), ColumnSource(source.value.column, entry)) for entry in entries]
        return []


def _parts_of_stack(source: Node, equation: JaxprEqn) -> list[int]:
    """Return the operands of a stack that the equation takes apart again, as ``x, y = X`` does, or else nothing."""
    if source.op not in _JOINING:
        return []
    shape, axis = source.value
    if shape != shape_of(equation.invars[0]) or shape[axis] != len(source.inputs):
        return []
    if equation.primitive.name == "unstack":
        return list(source.inputs) if equation.params["axis"] == axis else []
    takes_one_entry = shape_of(equation.outvars[0]) == (*shape[:axis], 1, *shape[axis + 1 :])
    return [source.inputs[equation.params["start_indices"][axis]]] if takes_one_entry else []
