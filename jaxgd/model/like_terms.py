"""Finds the terms of a sum, or the factors of a product, that differ only in parameters of their own.

In a·exp(−x/s) + b·exp(−x/t) + c, the first two terms are alike: exchanging (a, s) with (b, t) changes nothing. The
search adds such terms one at a time, and the canonical form puts them in order. They are found in three steps.

1. Give each node a *pattern*: a number that is equal for subexpressions that are the same but for their parameters.
2. Flatten each nested sum or product into its operands. Join the operands that share a parameter into one term, as in
   a·sin(w·x) + b·cos(w·x).
3. Group the terms that have the same patterns, and whose parameters are wired and shared in the same way.
"""

import collections
import itertools
from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from jaxgd.model.graph import Graph

# The primitives of which a nested sum or product consists. The first is commutative, and the others invert an operand.
_SUM_FAMILY: tuple[str, ...] = ("add", "sub", "neg")
_PRODUCT_FAMILY: tuple[str, ...] = ("mul", "div")


class Operand(NamedTuple):
    """One operand of a flattened sum or product. Operands sort by pattern first."""

    pattern: int
    sign: int  # -1 if it is subtracted or divided by, and otherwise 1
    node: int
    indices: tuple[int, ...]  # of its parameters, free or fixed, in order of use


class LikeTerms(NamedTuple):
    """Two or more terms that can be exchanged."""

    indices: np.ndarray  # (terms, parameters that each term has to itself), including fixed ones
    first_term: list[Operand]  # the operands of the term in the first row of `indices`
    root: int  # the node of their whole sum or product


class _Subexpression(NamedTuple):
    pattern: int
    indices: tuple[int, ...]  # of its parameters, in order of use


class _AdditiveTerm(NamedTuple):
    private_indices: list[int]  # of the parameters that appear nowhere else
    operands: list[Operand]


def like_terms_in(graph: "Graph") -> list[LikeTerms]:
    """Return each set of like terms in the graph."""
    operands_by_root = collections.defaultdict(list)
    for index, subexpression in _subexpressions(graph).items():
        root, sign = _root_of(graph, index)
        if root != index and subexpression.indices and graph.nodes[index].has_data:
            operand = Operand(pattern=subexpression.pattern, sign=sign, node=index, indices=subexpression.indices)
            operands_by_root[root].append(operand)

    like_terms = []
    for root, operands in operands_by_root.items():
        for terms in _groups_of_like_terms(graph, operands):
            indices = np.array([term.private_indices for term in terms])
            like_terms.append(LikeTerms(indices=indices, first_term=terms[0].operands, root=root))
    return like_terms


def _subexpressions(graph: "Graph") -> dict[int, _Subexpression]:
    """Return the pattern and the parameters of each node that leads to the output."""
    subexpressions: dict[int, _Subexpression] = {}
    patterns: dict[Hashable, int] = {}
    for index in graph.ancestry(graph.output):
        node = graph.nodes[index]
        inputs = [subexpressions[source] for source in node.inputs]
        if node.op in ("add", "mul"):  # the order of their inputs makes no difference
            inputs.sort(key=lambda part: part.pattern)
        leaf_indices = node.value if node.op == "parameter" else ()
        indices = tuple(dict.fromkeys(itertools.chain(leaf_indices, *(part.indices for part in inputs))))
        wiring = tuple((part.pattern, tuple(map(indices.index, part.indices))) for part in inputs)
        key = node.op, len(leaf_indices) or node.value, wiring
        subexpressions[index] = _Subexpression(pattern=patterns.setdefault(key, len(patterns)), indices=indices)
    return subexpressions


def _root_of(graph: "Graph", index: int) -> tuple[int, int]:
    """Return the largest sum or product of which a node is one operand, and the node's sign in it.

    The node itself is returned if it is no operand, or is only an inner part of that sum or product.
    """
    user_ops = [graph.nodes[user].op for user in graph.users[index]]
    family = _SUM_FAMILY if user_ops and user_ops[0] in _SUM_FAMILY else _PRODUCT_FAMILY
    sign = 1
    if graph.nodes[index].op in family and len(user_ops) == 1:
        return index, sign
    while len(graph.users[index]) == 1:
        user_index = graph.users[index][0]
        user = graph.nodes[user_index]
        if user.op not in family or user.inputs.count(index) > 1:
            break
        is_inverted = user.op != family[0] and user.inputs[-1] == index
        sign = -sign if is_inverted else sign
        index = user_index
    return index, sign


def _groups_of_like_terms(graph: "Graph", operands: list[Operand]) -> list[list[_AdditiveTerm]]:
    """Return each group of two or more like terms among the operands of one sum or product, in order of parameters."""
    if len(operands) < 2:
        return []
    groups = collections.defaultdict(list)
    for term in _joined_into_terms(operands):
        indices = list(dict.fromkeys(index for operand in term for index in operand.indices))
        outside = graph.nodes_under(graph.output, given=[operand.node for operand in term])
        used_outside = {index for node in outside if node.op == "parameter" for index in node.value}
        private_indices = [index for index in indices if index not in used_outside]
        if private_indices:
            wiring = tuple((operand.pattern, operand.sign, *map(indices.index, operand.indices)) for operand in term)
            sharing = tuple(index if index in used_outside else None for index in indices)
            groups[wiring, sharing].append(_AdditiveTerm(private_indices, term))
    return [sorted(terms) for terms in groups.values() if len(terms) > 1]


def _joined_into_terms(operands: list[Operand]) -> list[list[Operand]]:
    """Return the operands in lists, where those that share a parameter are in one list.

    A parameter that all the operands of one pattern share, such as a common width, joins nothing.
    """
    common: set[int] = set()
    for pattern, count in collections.Counter(operand.pattern for operand in operands).items():
        if count > 1:
            common |= set.intersection(*(set(operand.indices) for operand in operands if operand.pattern == pattern))
    terms: list[list[Operand]] = []
    for operand in operands:
        joining = set(operand.indices) - common
        linked = [term for term in terms if any(joining.intersection(other.indices) for other in term)]
        terms = [term for term in terms if term not in linked]
        terms.append(sorted(itertools.chain([operand], *linked)))
    return terms
