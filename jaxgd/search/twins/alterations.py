"""Makes the starts from which twins are sought: copies of a fit with some of its nonlinear parameters altered.

The twins of real models differ from each other in a few ways: a sign, a reciprocal, an exchange of two values, or a
turn of an angle. Each such change is tried, and `matching` then adjusts the other parameters to make up for it.
`params` is the (p,) vector of one fit, and each function returns copies of it.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxgd.problem import Problem
from jaxgd.search.canonical import periods
from jaxgd.search.roles import NodeValue, roles_of
from jaxgd.search.symmetries import symmetries_of


def altered_copies(problem: Problem, params: np.ndarray, random_count: int) -> np.ndarray:
    """Return (starts, p) copies with each kind of alteration, and `random_count` more that are scaled at random."""
    nonlinear = np.flatnonzero(~problem.model.linear)
    quarter_turns = periods(problem, params[None])[0] / 4  # which is zero for any parameter but a phase

    copies = [_with(params, index, -params[index]) for index in nonlinear]
    for index in nonlinear:
        value = params[index]
        as_small_angle = (value + np.pi) % (2 * np.pi) - np.pi
        copies += [_with(params, index, altered) for altered in (1 / value, -1 / value, as_small_angle)]
    for pair in _outside_conventions(problem, itertools.combinations(nonlinear.tolist(), 2)):
        copies += _with_pair_altered(params, pair, nonlinear, quarter_turns)
    copies += _with_subexpressions_exchanged(problem, params)

    # All the nonlinear parameters at once.
    random = np.random.default_rng(0)
    shape = random_count, len(nonlinear)
    scattered = params[nonlinear] * random.lognormal(0, 1, shape) * random.choice([1, 1, -1], shape)
    for altered in (-params, params + quarter_turns, params + 2 * quarter_turns):
        copies.append(_with(params, nonlinear, altered[nonlinear]))
    copies += [_with(params, nonlinear, values) for values in scattered]
    return np.array(copies)


def copies_with_a_scale_negated(problem: Problem, params: np.ndarray) -> np.ndarray:
    """Return a (starts, p) copy for each width or rate whose sign no proven symmetry settles, with that one negated."""
    symmetries = symmetries_of(problem.model)
    is_open = symmetries.is_width_or_rate & ~problem.model.linear
    for flip in symmetries.flips:
        is_open = is_open & ~flip.negated
    return np.where(np.eye(len(params), dtype=bool)[is_open], -params, params)


def _with(params: np.ndarray, indices: Any, values: Any) -> np.ndarray:
    """Return a copy of `params` with these `values` at the `indices`."""
    copy = params.copy()
    copy[indices] = values
    return copy


def _outside_conventions(problem: Problem, pairs: Iterable[Sequence[int]]) -> list[list[int]]:
    """Return the `pairs` of indices, less those in two different like terms, whose exchange is a convention."""
    terms = [term for indices in symmetries_of(problem.model).terms for term in indices.tolist()]
    term_of = {index: number for number, term in enumerate(terms) for index in term}
    return [
        [first, second]
        for first, second in pairs
        if first not in term_of or second not in term_of or term_of[first] == term_of[second]
    ]


def _with_pair_altered(
    params: np.ndarray, pair: list[int], nonlinear: np.ndarray, quarter_turns: np.ndarray
) -> list[np.ndarray]:
    """Return copies in which the two parameters of the `pair` are negated, inverted or exchanged."""
    values = params[pair]
    exchanged = _with(params, pair, values[::-1])
    copies = [
        _with(params, pair, values ** [1, -1] * [-1, 1]),  # (a, b) becomes (−a, 1/b)
        _with(params, pair, values ** [-1, 1] * [1, -1]),  # and (1/a, −b)
        _with(params, pair, -values),
        exchanged,
        _with(params, pair, -values[::-1]),
    ]
    if quarter_turns.any():  # two axes change places when their angle turns
        copies += [exchanged + quarter_turns / 2, exchanged + quarter_turns]
    # Two terms with the weights f and 1 − f change places only if their weights do.
    if weights := [index for index in nonlinear if index not in pair and 0 < params[index] < 1]:
        copies.append(_with(exchanged, weights, 1 - params[weights]))
    return copies


def _with_subexpressions_exchanged(problem: Problem, params: np.ndarray) -> list[np.ndarray]:
    """Return copies in which two subexpressions with the same kind of role change places, such as k and Cl/V."""
    graph = problem.model.graph
    roles = {role.index: role for role in roles_of(problem.model) if role.chain}
    all_params = problem.with_fixed(params)

    def nodes_at(values: np.ndarray) -> NodeValue:
        return lambda node: graph.value(node, values, {}, np.asarray)

    copies = []
    for first_index, second_index in _outside_conventions(problem, itertools.permutations(roles, 2)):
        first = roles[first_index]
        second = roles[second_index]
        are_bare_parameters = len(first.chain) == len(second.chain) == 1  # which have been exchanged already
        if first.kind != second.kind or first.chain[-1] == second.chain[-1] or are_bare_parameters:
            continue
        # If one multiplies the data and the other divides it, each needs the reciprocal of the other.
        for sign, power in itertools.product((1, -1), {1, first.degree * second.degree}):
            copy = all_params.copy()
            for receiver, giver in ((first, second), (second, first)):
                subexpression = sign * nodes_at(all_params)(giver.chain[-1]) ** power
                copy[receiver.index] = receiver.parameter(graph, subexpression, nodes_at(copy))
            copies.append(copy[: len(params)])
    return copies
