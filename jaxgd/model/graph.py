"""A model as a directed acyclic graph of operations, for analysis and for evaluation in NumPy.

Formulas and functions both arrive here as a jaxpr, so no analysis knows any model by name. The graph shows which
parameters enter linearly and which terms are alike. It also gives the value of any inner node without compiling, which
lets the search try thousands of starting values at once.

Two kinds of index appear. A node's index is its position in `Graph.nodes`, and a parameter's index is its position in
the flat vector of `Parameters`. A *feature* is a largest subexpression that depends on the data alone, such as log(x).
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jax.extend.core import Jaxpr

from jaxgd.model.like_terms import LikeTerms, like_terms_in
from jaxgd.model.nodes import ELEMENTWISE_IN_NUMPY, OVER_ROWS_IN_NUMPY, ColumnSource, Node, compute, nodes_of
from jaxgd.model.operations import Trait, primitives_with

_LINEAR = primitives_with(Trait.LINEAR)
_BILINEAR = primitives_with(Trait.BILINEAR)


class Graph:
    """The graph of one model.

    Attributes:
        nodes: in order of evaluation. Some may not lead to the output.
        output: the index of the node that gives the model's value.
        users: for each node, the nodes that take it as an input on the way to the output.
    """

    def __init__(
        self, jaxpr: Jaxpr, constants: Sequence[Any], parameter_indices: Sequence[range], free_count: int
    ) -> None:
        """The arguments are those of `nodes_of`."""
        self.nodes, self.output = nodes_of(jaxpr, constants, parameter_indices, free_count)
        self._free_count = free_count
        self.users: list[list[int]] = [[] for _ in self.nodes]
        for index in self.ancestry(self.output):
            for source in dict.fromkeys(self.nodes[index].inputs):
                self.users[source].append(index)

    def ancestry(self, index: int, given: Sequence[int] = ()) -> list[int]:
        """Return the indices of a node and of all that it is computed from, in order of evaluation.

        The nodes that are `given` count as leaves.
        """
        needed = {index}
        for other in range(index, -1, -1):
            if other in needed and other not in given:
                needed.update(self.nodes[other].inputs)
        return sorted(needed)

    def nodes_under(self, index: int, given: Sequence[int] = ()) -> list[Node]:
        """Return the nodes of `ancestry`."""
        return [self.nodes[other] for other in self.ancestry(index, given)]

    @functools.cached_property
    def linear(self) -> frozenset[int]:
        """A set of free parameters in which the model is jointly linear.

        Two parameters that multiply each other cannot both be in it. It is chosen greedily, taking first those that
        multiply the fewest others, so it is large but not always the largest.
        """
        nonlinear, cofactors = self._nonlinear_uses()
        candidates = cofactors.keys() - nonlinear
        chosen: set[int] = set()
        for parameter in sorted(candidates, key=lambda parameter: (len(cofactors[parameter] - nonlinear), parameter)):
            if cofactors[parameter].isdisjoint(chosen | {parameter}):
                chosen.add(parameter)
        return frozenset(chosen)

    def _nonlinear_uses(self) -> tuple[set[int], dict[int, set[int]]]:
        """Return the parameters that enter a nonlinear operation, and for each parameter those that it multiplies."""
        nonlinear: set[int] = set()
        cofactors: dict[int, set[int]] = {parameter: set() for parameter in range(self._free_count)}
        for node in self.nodes_under(self.output):
            of_inputs = [self.nodes[index].parameters for index in node.inputs]
            if node.op in _BILINEAR:
                for of_one_factor, of_other_factor in itertools.permutations(of_inputs):
                    for parameter in of_one_factor:
                        cofactors[parameter] |= of_other_factor
            elif node.op == "div":
                nonlinear |= of_inputs[1]  # the denominator
            elif node.op == "select_n":
                nonlinear |= of_inputs[0]  # the condition
            elif node.op not in _LINEAR:
                nonlinear.update(*of_inputs)
        return nonlinear, cofactors

    @functools.cached_property
    def amplitudes(self) -> list[int]:
        """The linear parameters that scale a term with a nonlinear parameter in it, unlike those of a baseline."""
        amplitudes: set[int] = set()
        for node in self.nodes:
            if node.op in ("mul", "div") and node.parameters - self.linear:
                amplitudes |= node.parameters & self.linear
        return sorted(amplitudes)

    @functools.cached_property
    def like_terms(self) -> list[LikeTerms]:
        """Each set of terms of one sum, or of factors of one product, that differ only in their own parameters."""
        return like_terms_in(self)

    @functools.cached_property
    def in_numpy(self) -> bool:
        """Whether `value` can compute the output."""
        return all(map(_is_computable, self.nodes_under(self.output)))

    def features(self, columns: Sequence[np.ndarray]) -> dict[int, np.ndarray]:
        """Return the (curves, rows) values of each feature, by its node's index.

        Each of the `columns` is (curves, rows, ...), or (1, rows, ...) if all the curves share it.
        """
        values: dict[int, Any] = {}
        with_parameters: set[int] = set()  # free or fixed
        for index in self.ancestry(self.output):
            node = self.nodes[index]
            if node.op == "parameter" or with_parameters.intersection(node.inputs):
                with_parameters.add(index)
            elif node.op == "column":
                values[index] = _column_values(node.value, columns)
            elif _works_over_rows(node) and np.ndim(values[node.inputs[0]]) == 2:
                values[index] = OVER_ROWS_IN_NUMPY[node.op](values[node.inputs[0]])
            else:
                values[index] = compute(node, [values[source] for source in node.inputs])

        def is_feature(index: int) -> bool:
            is_largest = index == self.output or not with_parameters.isdisjoint(self.users[index])
            return self.nodes[index].has_data and is_largest

        shape = max(map(len, columns)), columns[0].shape[1]
        return {index: np.broadcast_to(value, shape) for index, value in values.items() if is_feature(index)}

    def value(self, index: int, params: Any, features: Mapping[int, Any], select: Callable[[Any], Any]) -> Any:
        """Return the value of the node `index`, or NaN if NumPy cannot compute it.

        Args:
            params: a number or an array for each entry of the parameter vector, including the fixed ones.
            features: the values of nodes that are not to be computed, by index. It must cover all the data used.
            select: picks the wanted curves and rows from one of `features`, in a shape that broadcasts with `params`.
        """
        values: dict[int, Any] = {}
        pending = [index]  # a stack, since a long sum is nested deeper than Python can recurse
        while pending:
            current = pending[-1]
            node = self.nodes[current]
            if current in features:
                values[current] = select(features[current])
            elif node.op == "parameter":
                values[current] = params[node.value[0]] if len(node.value) == 1 else np.nan
            elif missing := [source for source in node.inputs if source not in values]:
                pending += missing
                continue
            else:
                values[current] = compute(node, [values[source] for source in node.inputs])
            pending.pop()
        return values[index]


def _works_over_rows(node: Node) -> bool:
    """Return whether the node combines the rows of one column, as ``x.max()`` and ``cumsum(x)`` do."""
    return node.op in OVER_ROWS_IN_NUMPY and node.value is None


def _is_computable(node: Node) -> bool:
    """Return whether `Graph.features` or `Graph.value` can compute the node, given its inputs."""
    if node.op == "parameter":
        return len(node.value) == 1
    if node.op == "constant":
        return not math.isnan(node.value)
    if _works_over_rows(node):
        return not node.parameters
    return node.op in ELEMENTWISE_IN_NUMPY or node.op in ("column", "integer_pow")


def _column_values(source: ColumnSource, columns: Sequence[np.ndarray]) -> np.ndarray | float:
    """Return the (curves, rows or 1) values of a leaf, or NaN if it has more than one number in each row."""
    column = columns[source.column]
    if source.entry is not None:  # one column of a matrix, or one row of a vector
        column = column[:, :, source.entry] if column.ndim == 3 else column[:, source.entry : source.entry + 1]
    return column if column.ndim == 2 else np.nan
