"""Proves a model's symmetries on its graph: the changes of parameters that leave its curve the same for any data.

There are three kinds.

- A *phase* only shifts the argument of sines, so adding a period to it changes nothing.
- A *flip* negates some parameters and moves some phases by half a period. In a·sin(w·x + p), one flip negates a and
  moves p by π. Another negates all three.
- Like terms can be exchanged, as `jaxgd.model.like_terms` finds.

Flips are found by linear algebra modulo 2. A flip is a vector of bits, held in an integer: bit i negates parameter i,
and bit size + i moves it by half a period. Each node has such a vector too, its *parity*, and a flip changes the node's
sign if the two have an odd number of bits in common. Operations impose constraints: both terms of a sum must change
alike, and neither the argument of exp nor the output may change at all. The flips are their null space.
"""

import functools
import itertools
import operator
from typing import Any, NamedTuple

import numpy as np

from jaxgd.model.graph import Graph
from jaxgd.model.model import Model
from jaxgd.model.nodes import Node
from jaxgd.model.operations import Trait, primitives_with
from jaxgd.search.roles import ParameterRole, once_per_model, roles_of

_ODD = primitives_with(Trait.ODD)
_EVEN = primitives_with(Trait.EVEN)
_SUMS = primitives_with(Trait.SUM)
_PERIODIC = primitives_with(Trait.PERIODIC)
_SINUSOIDS = primitives_with(Trait.SINUSOID)

# Words in two parameters' names that say which value is meant to be the larger, which comes first here.
_LARGER_AND_SMALLER = (
    ("top", "bottom"),
    ("top", "bot"),
    ("max", "min"),
    ("maximum", "minimum"),
    ("high", "low"),
    ("hi", "lo"),
    ("upper", "lower"),
    ("large", "small"),
    ("big", "small"),
    ("long", "short"),
    ("wide", "narrow"),
    ("broad", "narrow"),
    ("major", "minor"),
    ("fast", "slow"),  # for rates. A fast time is the smaller one
)


class Flip(NamedTuple):
    """A change of signs that leaves the curve as it is. Both fields are (size,) flags."""

    negated: np.ndarray
    half_turned: np.ndarray  # the phases that move by half a period


class Symmetries(NamedTuple):
    """What the graph shows of a model's symmetries."""

    is_width_or_rate: np.ndarray  # (size,) flags for the widths, rates and frequencies
    times: np.ndarray  # (size,) flags for those of them that divide the data, so that a fast term has a small one
    phases: dict[int, ParameterRole]  # by the parameter's index, with the path to the argument of its sine
    flips: list[Flip]  # those that are only a matter of convention
    terms: list[np.ndarray]  # (terms, parameters) indices of each set of like terms, ordered by the first column
    orders: list[tuple[int, int]]  # the indices of a larger and a smaller parameter, as their names have it


@once_per_model
def symmetries_of(model: Model) -> Symmetries:
    """Return the symmetries of a model."""
    graph = model.graph
    phases, phases_by_sine = _phases(model)
    roles = {role.index: role for role in roles_of(model) if role.index not in phases}
    is_width_or_rate = np.array([index in roles and roles[index].is_width_or_rate for index in range(model.size)])
    times = np.array([flag and _shrinks_its_term(graph, roles[index]) for index, flag in enumerate(is_width_or_rate)])
    return Symmetries(
        is_width_or_rate=is_width_or_rate,
        times=times,
        phases=phases,
        flips=_flips(model, is_width_or_rate, phases, phases_by_sine),
        terms=[_with_sort_key_first(like_terms.indices, roles) for like_terms in graph.like_terms],
        orders=_orders_stated_by_names(model, is_width_or_rate, times),
    )


def is_convention(negated: np.ndarray, is_width_or_rate: np.ndarray) -> Any:
    """Return whether negating the parameters with these (..., size) flags is only another way to write the same fit.

    It is if one sign has no effect, or if a width is among them. Two other signs that only make up for each other are
    different answers, which the user should hear about.
    """
    return (negated.sum(axis=-1) <= 1) | (negated & is_width_or_rate).any(axis=-1)


def phase_rate(graph: Graph, phase: ParameterRole, params: Any) -> Any:
    """Return the radians by which a unit of a phase moves its sine. `params` is as for `Graph.value`."""
    return np.abs(phase.term(graph, np.float64(1), lambda index: graph.value(index, params, {}, np.asarray)))


def _with_sort_key_first(indices: np.ndarray, roles: dict[int, ParameterRole]) -> np.ndarray:
    """Return the (terms, parameters) indices of like terms, with the columns that best tell them apart first."""

    def rank(index: int) -> int:
        """A frequency is best, then a centre, then any other nonlinear parameter, and last a phase or an amplitude."""
        if index not in roles:
            return 3
        if roles[index].kind == "wave":
            return 0
        return 1 if roles[index].kind == "shift" and not roles[index].is_width_or_rate else 2

    return indices[:, np.argsort([min(map(rank, column)) for column in indices.T], kind="stable")]


def _shrinks_its_term(graph: Graph, role: ParameterRole) -> bool:
    """Return whether the term that a parameter scales shrinks as it grows. Any values above one serve for the test."""
    from_parameter = ParameterRole(role.index, role.kind, path=role.chain + role.path[1:])
    with np.errstate(all="ignore"):
        at_three, at_four = (from_parameter.term(graph, np.float64(value), lambda _: np.float64(2)) for value in (3, 4))
    return bool(np.abs(at_four) < np.abs(at_three))


def _orders_stated_by_names(model: Model, is_width_or_rate: np.ndarray, times: np.ndarray) -> list[tuple[int, int]]:
    """Return the pairs of parameters whose names differ only in words such as max and min, with the larger first."""
    indices = {label.lower(): index for index, label in enumerate(model.parameters.labels[: model.size])}
    orders = []
    for (name, index), (larger_word, smaller_word) in itertools.product(indices.items(), _LARGER_AND_SMALLER):
        partner = indices.get(name.replace(larger_word, smaller_word), index)
        is_speed = larger_word == "fast"
        if partner == index or (
            is_speed and not is_width_or_rate[index]
        ):  # the fast term need not have the larger amplitude
            continue
        orders.append((partner, index) if is_speed and times[index] else (index, partner))
    return orders


def _phases(model: Model) -> tuple[dict[int, ParameterRole], dict[int, list[int]]]:
    """Return the phases by index, and for the node of each sine the phases whose half period changes its sign.

    A phase may enter several sines, if it enters each once and at whole multiples of one rate, as in harmonics.
    """
    graph = model.graph
    phases: dict[int, ParameterRole] = {}
    phases_by_sine: dict[int, list[int]] = {}
    generic_params = np.random.default_rng(0).uniform(1, 2, model.parameters.total)  # with no whole ratios by chance
    for leaf, node in enumerate(graph.nodes):
        is_free_number = node.op == "parameter" and len(node.value) == 1 and bool(node.parameters)
        ways = _ways_to_sines(graph, (leaf,)) if is_free_number else None
        if not ways:
            continue
        (index,) = node.value
        sines = [way[-1] for way in ways]
        roles = [ParameterRole(index, "shift", path=way[:-1]) for way in ways]
        with np.errstate(all="ignore"):
            rates = np.array([phase_rate(graph, role, generic_params) for role in roles])
            multiples = rates / rates.min()
        if len(set(sines)) == len(sines) and np.allclose(multiples, np.rint(multiples)):
            phases[index] = roles[np.argmin(rates)]
            for sine in itertools.compress(sines, np.rint(multiples) % 2):
                phases_by_sine.setdefault(sine, []).append(index)
    return phases, phases_by_sine


def _ways_to_sines(graph: Graph, way: tuple[int, ...]) -> list[tuple[int, ...]] | None:
    """Return each continuation of a way from a parameter up to a periodic function, or None if any leads elsewhere.

    It may pass only through sums, and through factors that hold neither data nor the parameter itself.
    """
    ways = []
    for user in graph.users[way[-1]]:
        node = graph.nodes[user]
        if node.op in _PERIODIC:
            ways.append((*way, user))
            continue
        is_affine = node.op in _SUMS or node.op == "neg" or _scales_by_a_constant(graph, node, way)
        continuations = _ways_to_sines(graph, (*way, user)) if is_affine else None
        if not continuations:
            return None
        ways += continuations
    return ways


def _scales_by_a_constant(graph: Graph, node: Node, way: tuple[int, ...]) -> bool:
    """Return whether a node multiplies or divides the end of a way by something free of data and of the way's start."""
    is_scaling = node.op == "mul" or (node.op == "div" and node.inputs[0] == way[-1])
    factors = [graph.nodes[source] for source in node.inputs if source != way[-1]]
    if not is_scaling or len(factors) != 1:
        return False
    return not factors[0].has_data and factors[0].parameters.isdisjoint(graph.nodes[way[0]].parameters)


def _flips(
    model: Model, is_width_or_rate: np.ndarray, phases: dict[int, ParameterRole], phases_by_sine: dict[int, list[int]]
) -> list[Flip]:
    """Return a basis of the flips, less those that are no mere convention."""
    size = model.size
    single_bits = [1 << bit for bit in (*range(size), *(size + index for index in phases))]
    basis = _null_space(single_bits, _parity_constraints(model.graph, size, phases_by_sine))
    # Give each width a flip that leaves the other widths alone, and then each amplitude.
    pivots = sorted(range(size), key=lambda index: (not is_width_or_rate[index], index in phases))
    flips = []
    for vector in _reduced(basis, pivots):
        bits = np.array([_has_bit(vector, bit) for bit in range(2 * size)])
        flips.append(Flip(negated=bits[:size], half_turned=bits[size:]))
    return [flip for flip in flips if is_convention(flip.negated, is_width_or_rate) or flip.half_turned.any()]


def _has_bit(vector: int, bit: int) -> bool:
    return bool(vector >> bit & 1)


def _null_space(basis: list[int], constraints: set[int]) -> list[int]:
    """Return a basis of the vectors in the span of `basis` that share an even number of bits with every constraint."""
    for constraint in constraints:
        violating = [vector for vector in basis if (vector & constraint).bit_count() % 2]
        basis = [vector for vector in basis if vector not in violating]
        basis += [vector ^ violating[0] for vector in violating[1:]]
    return basis


def _reduced(basis: list[int], pivots: list[int]) -> list[int]:
    """Return `basis` after Gauss–Jordan elimination on these bits in turn, with the vectors that have a pivot first."""
    with_pivot: list[int] = []
    for bit in pivots:
        pivot = next((vector for vector in basis if _has_bit(vector, bit)), None)
        if pivot is not None:
            basis = [vector ^ pivot if _has_bit(vector, bit) else vector for vector in basis]
            with_pivot = [vector ^ pivot if _has_bit(vector, bit) else vector for vector in with_pivot]
            with_pivot.append(pivot)
    return [vector for vector in with_pivot + basis if vector]


def _parity_constraints(graph: Graph, size: int, phases_by_sine: dict[int, list[int]]) -> set[int]:
    """Return the vectors with each of which a flip must share an even number of bits."""
    parities: dict[int, int] = {}
    constraints: set[int] = set()
    for index in graph.ancestry(graph.output):
        node = graph.nodes[index]
        parity, of_node = _parity_rule(graph, node, parities)
        constraints.update(of_node)
        if node.op in _SINUSOIDS:
            parity ^= sum(1 << (size + phase) for phase in phases_by_sine.get(index, ()))
        parities[index] = parity
    return constraints | {parities[graph.output]}


def _parity_rule(graph: Graph, node: Node, parities: dict[int, int]) -> tuple[int, list[int]]:
    """Return a node's parity, and the constraints that it imposes, given the `parities` of its inputs."""
    if node.op == "parameter":
        bits = [1 << index for index in node.parameters]
        is_free_number = len(node.value) == 1 and bool(bits)
        return (bits[0], []) if is_free_number else (0, bits)  # the elements of an array are never negated

    of_inputs = [parities[source] for source in node.inputs]
    is_whole_power = node.op == "integer_pow"
    if node.op in ("mul", "div") or node.op in _ODD or (is_whole_power and node.value % 2):
        return functools.reduce(operator.xor, of_inputs), []
    if node.op in _EVEN or is_whole_power:
        return 0, []

    # The inputs of the next operations must change sign together. A zero goes along with any sign.
    of_nonzero = [parities[source] for source in node.inputs if not _is_zero(graph.nodes[source])]
    if node.op in _SUMS or node.op in ("eq", "ne"):
        constraints = [parity ^ of_nonzero[0] for parity in of_nonzero]
        return of_nonzero[0] if of_nonzero and node.op in _SUMS else 0, constraints
    if node.op == "select_n":
        of_condition = of_inputs[0]
        return of_nonzero[-1], [of_condition, *(parity ^ of_nonzero[-1] for parity in of_nonzero[1:])]
    return 0, of_inputs  # any other operation may see no change of sign


def _is_zero(node: Node) -> bool:
    return node.op == "constant" and node.value == 0
