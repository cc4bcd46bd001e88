"""Settles what is only a matter of writing: a width's sign, a phase's period, and the order of like terms.

These symmetries are proved on the model's graph, so they hold for any data and nothing has to be fitted again.
"""

import functools
import itertools
import operator
import re
from typing import Any, NamedTuple

import numpy as np

from jaxgd.model.graph import Graph
from jaxgd.model.model import Model
from jaxgd.problem import Problem
from jaxgd.search.roles import ParameterRole, once_per_model, roles_of

_ODD = "neg sign cbrt sin tan sinh tanh asin atan asinh atanh erf erf_inv".split()
_EVEN = "abs square cos cosh bessel_i0e".split()
# Words in two names that say which value is the larger. A fast rate is large, but a fast time is small.
_ORDERS = "top:bottom top:bot max:min maximum:minimum high:low hi:lo upper:lower large:small big:small long:short"
_ORDERS += " wide:narrow broad:narrow major:minor fast:slow"
# A phase that has moved by less than this, in radians, is still the nearest to where it started.
NEAR_PHASE = 0.75
# What a form's faults weigh, where any other negative value weighs 1. Each outweighs many of the kinds after it.
OUTSIDE, GIVEN_SIGN, SCALE_SIGN, GIVEN_PHASE, PHASE = 1e12, 1e6, 1e4, 1e2, 1e-1


class Symmetries(NamedTuple):
    """What the graph shows of a model's symmetries. Arrays have an entry for each free parameter."""

    scales: np.ndarray  # which are widths, rates or frequencies
    times: np.ndarray  # which of those divide the data, so that a fast term has a small one
    phases: dict[int, ParameterRole]  # those that only shift the argument of a sine, with the path to it
    flips: list[tuple[np.ndarray, np.ndarray]]  # which to negate, and which to move by half a period, together
    terms: list[np.ndarray]  # the places of like terms, with the parameter that orders them first
    orders: list[tuple[int, int]]  # the larger and the smaller of two, as their names have it


@once_per_model
def symmetries_of(model: Model) -> Symmetries:
    sites = {site.index: site for site in roles_of(model)}
    phases, turns = _phases(model)
    scales = np.array([place in sites and sites[place].is_scale and place not in phases for place in range(model.size)])

    def telling(place: int) -> int:
        """A frequency orders terms best, then a centre, then any other nonlinear parameter."""
        if place not in sites or place in phases:
            return 3
        return 0 if sites[place].kind == "wave" else 1 if sites[place].kind == "shift" and not scales[place] else 2

    terms = [like.indices for like in model.graph.like_terms]
    terms = [places[:, np.argsort([min(map(telling, own)) for own in places.T], kind="stable")] for places in terms]
    times = np.array([is_scale and _divides(model.graph, sites[place]) for place, is_scale in enumerate(scales)])
    flips, orders = _flips(model, scales, phases, turns), _stated_orders(model, scales, times)
    return Symmetries(scales, times, phases, flips, terms, orders)


def canonical_form(problem: Problem, params: np.ndarray, init: np.ndarray) -> np.ndarray:
    """(curves, parameters) in the form nearest `init`, or else with positive widths, small phases and ordered terms.

    `init` has a row for each curve or one for all, with NaN for a value that was not given.
    """
    if problem.model.is_linear:
        return params
    structure, init = symmetries_of(problem.model), np.broadcast_to(init, params.shape)
    with np.errstate(all="ignore"):
        params = _signed(problem, params, init)
        for places in structure.terms:
            params = _ordered(problem, places, params, init)
        return _signed(problem, params, init) if structure.terms else params


def may_have_strayed(model: Model, start: np.ndarray, end: np.ndarray) -> Any:
    """A quick test of whether the end of a descent, or of each of many, could have a form that is nearer its start."""
    signs, phases, pairs = _watched(model)
    before, after = (start.tolist(), end.tolist()) if end.ndim == 1 else (start.T, end.T)
    flags = [before[place] * after[place] < 0 for place in signs]
    flags += [abs(before[place] - after[place]) > NEAR_PHASE for place in phases]
    flags += [(before[a] - before[b]) * (after[a] - after[b]) < 0 for a, b in pairs]
    return sum(flags) > 0


@once_per_model
def _watched(model: Model) -> tuple[list[int], list[int], list[tuple[int, int]]]:
    """The signs, the phases and the orders of two parameters that differ between a model's forms, if it has several."""
    structure, sites = symmetries_of(model), roles_of(model)
    signs = {site.index for site in sites if site.kind != "shift"} - set(structure.phases)
    signs.update(place for negated, _ in structure.flips for place in np.flatnonzero(negated).tolist())
    pairs = [pair for places in structure.terms for pair in itertools.combinations(places[:, 0].tolist(), 2)]
    in_terms = {place for places in structure.terms for place in places.flat}
    others = [site for site in sites if site.index not in in_terms and site.index not in structure.phases]
    pairs += [(a.index, b.index) for a, b in itertools.combinations(others, 2) if a.kind == b.kind]
    return sorted(signs - set(structure.phases)), [*structure.phases], [p for p in pairs if max(p) < model.size]


def periods(problem: Problem, params: np.ndarray) -> np.ndarray:
    """The period of each parameter in each row of `params`, and zero for one that is no phase."""
    found = np.zeros_like(params)
    for place, site in symmetries_of(problem.model).phases.items():
        found[:, place] = 2 * np.pi / _slope(problem.model.graph, site, [*params.T, *problem.fixed])
    return found


def _signed(problem: Problem, params: np.ndarray, init: np.ndarray) -> np.ndarray:
    """Make each flip that gives a more natural form, with every phase in the period nearest to its `init` or zero."""
    structure, given = symmetries_of(problem.model), ~np.isnan(init)
    if not structure.flips and not structure.phases:
        return params
    period, aim, phase = periods(problem, params), np.nan_to_num(init), list(structure.phases)
    sign_weight = np.where(given & (aim != 0), GIVEN_SIGN, 1) * np.where(structure.scales, SCALE_SIGN, 1)
    sign_weight[:, phase] = 0

    def wrapped(form: np.ndarray) -> np.ndarray:
        if not phase:
            return form
        least, most = np.ceil((problem.low - form) / period), np.floor((problem.high - form) / period)
        turned = form + period * np.clip(np.rint((aim - form) / period), least, most)
        return np.where(np.isfinite(turned), turned, form)

    def faults(form: np.ndarray) -> np.ndarray:
        signs = np.sum(sign_weight * np.where(aim < 0, form > 0, form < 0), axis=1)
        turns = np.abs(form - aim)[:, phase] / period[:, phase] * np.where(given[:, phase], GIVEN_PHASE, PHASE)
        outside = np.sum((form < problem.low) | (form > problem.high), axis=1)
        return OUTSIDE * outside + signs + turns.sum(axis=1)

    params = wrapped(params)
    fewest = faults(params)
    for negated, turned in structure.flips:
        if fewest.any():
            flipped = wrapped(np.where(negated, -params, params) + turned * period / 2)
            better = (count := faults(flipped)) < fewest
            params, fewest = np.where(better[:, None], flipped, params), np.where(better, count, fewest)
    return params


def _ordered(problem: Problem, places: np.ndarray, params: np.ndarray, init: np.ndarray) -> np.ndarray:
    """Exchange like terms until they are nearest `init`, or else as their names say, or else in rising order."""
    structure, size = symmetries_of(problem.model), problem.model.size
    full, wanted = problem.with_fixed(params).copy(), problem.with_fixed(init)
    low, high = problem.with_fixed(problem.low), problem.with_fixed(problem.high)
    logarithmic = [any(place < size and structure.scales[place] for place in own) for own in places.T]

    def gain(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Positive where the terms at these places had better be exchanged."""
        result = full[:, a[0]] - full[:, b[0]]
        for larger, smaller in structure.orders:
            if {larger, smaller} in map(set, zip(a, b, strict=True)):
                result = full[:, smaller] - full[:, larger]
        parts = full[:, a], full[:, b], wanted[:, a], wanted[:, b]
        one, other, for_one, for_other = (np.where(logarithmic, np.log(np.abs(part)), part) for part in parts)
        nearer = np.nan_to_num((one - for_one) ** 2 - (other - for_one) ** 2)
        nearer += np.nan_to_num((other - for_other) ** 2 - (one - for_other) ** 2)
        for column in nearer.T[::-1]:
            result = np.where(column != 0, column, result)
        allowed = (parts[0] >= low[b]) & (parts[0] <= high[b]) & (parts[1] >= low[a]) & (parts[1] <= high[a])
        return np.where(allowed.all(axis=1), result, 0)

    for _ in places:
        before = full.copy()
        for a, b in itertools.combinations(places, 2):
            rows = np.flatnonzero(gain(a, b) > 0)[:, None]
            full[rows, a], full[rows, b] = full[rows, b], full[rows, a]
        if np.array_equal(before, full, equal_nan=True):
            break
    return full[:, :size]


def _slope(graph: Graph, site: ParameterRole, vector: Any) -> Any:
    """By how much a phase moves the argument of its sine."""
    return np.abs(site.term(graph, np.float64(1), lambda index: graph.value(index, vector, {}, np.asarray)))


def _phases(model: Model) -> tuple[dict[int, ParameterRole], dict[int, list[int]]]:
    """The phases, and for each sine those whose half period changes its sign."""
    graph, phases = model.graph, {}
    turns: dict[int, list[int]] = {}
    generic = np.random.default_rng(0).uniform(1, 2, model.parameters.total)
    for index, node in enumerate(graph.nodes):
        if node.op == "parameter" and len(node.value) == 1 and node.parameters and graph.users[index]:
            place, ways = node.value[0], _ways_to_sines(graph, (index,))
            sites = [ParameterRole(place, "shift", path=way[:-1]) for way in ways or ()]
            with np.errstate(all="ignore"):
                slopes = np.array([_slope(graph, site, generic) for site in sites])
                multiples = slopes / slopes.min(initial=np.inf)
            if ways and len({way[-1] for way in ways}) == len(ways) and np.allclose(multiples, np.rint(multiples)):
                phases[place] = sites[np.argmin(slopes)]
                for way in itertools.compress(ways, np.rint(multiples) % 2):
                    turns.setdefault(way[-1], []).append(place)
    return phases, turns


def _ways_to_sines(graph: Graph, way: tuple[int, ...]) -> list[tuple[int, ...]] | None:
    """Each way up to a sine through sums and factors that hold no data, or None if any leads elsewhere."""
    ways = []
    for user in graph.users[way[-1]]:
        node = graph.nodes[user]
        beside = [graph.nodes[source] for source in node.inputs if source != way[-1]]
        steady = (
            len(beside) == 1 and not beside[0].has_data and not beside[0].parameters & graph.nodes[way[0]].parameters
        )
        scaled = steady and (node.op == "mul" or (node.op == "div" and node.inputs[0] == way[-1]))
        if node.op in ("sin", "cos", "tan"):
            ways.append((*way, user))
        elif (scaled or node.op in ("add", "sub", "neg")) and (further := _ways_to_sines(graph, (*way, user))):
            ways += further
        else:
            return None
    return ways


def _flips(
    model: Model, scales: np.ndarray, phases: dict[int, ParameterRole], turns: dict[int, list[int]]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The changes of sign that leave the output as it is, by elimination modulo 2.

    A flip is a set of bits: one to negate each parameter, and above those one to move each by half a period.
    """
    size = model.size
    flips = [1 << bit for bit in (*range(size), *(size + place for place in phases))]
    for rule in _parity_rules(model.graph, size, turns):
        broken = [flip for flip in flips if (flip & rule).bit_count() % 2]
        flips = [flip for flip in flips if flip not in broken] + [flip ^ broken[0] for flip in broken[1:]]
    # Give each width a flip that leaves the other widths alone, and then each amplitude.
    settled: list[int] = []
    for place in sorted(range(size), key=lambda place: (not scales[place], place in phases)):
        if own := next((flip for flip in flips if flip >> place & 1), 0):
            flips, settled = ([f ^ own if f >> place & 1 else f for f in part] for part in (flips, settled))
            settled.append(own)
    bits = [np.array([flip >> bit & 1 for bit in range(2 * size)], bool) for flip in settled + flips if flip]
    return [(part[:size], part[size:]) for part in bits if is_convention(part[:size], scales) or part[size:].any()]


def is_convention(negated: np.ndarray, scales: np.ndarray) -> Any:
    """A sign is a convention if it has no effect, or is a width's. Two that only make up for each other are twins."""
    return (negated.sum(axis=-1) <= 1) | (negated & scales).any(axis=-1)


def _parity_rules(graph: Graph, size: int, turns: dict[int, list[int]]) -> set[int]:
    """Sets of bits of which a flip must have an even number. A node changes sign if it has an odd number of its own."""
    parity: dict[int, int] = {}
    rules: set[int] = set()
    for index in graph.ancestry(graph.output):
        node, own = graph.nodes[index], 0
        inputs = [parity[source] for source in node.inputs]
        signed = [parity[source] for source in node.inputs if graph.nodes[source][::2] != ("constant", 0, False)]
        if node.op == "parameter":
            own = 1 << node.value[0] if len(node.value) == 1 and node.parameters else 0
            rules.update(1 << place for place in node.parameters if not own)
        elif node.op in ("mul", "div", *_ODD) or (node.op == "integer_pow" and node.value % 2):
            own = functools.reduce(operator.xor, inputs)
        elif node.op in ("add", "sub", "eq", "ne"):
            rules.update(part ^ signed[0] for part in signed)
            own = signed[0] if signed and node.op in ("add", "sub") else 0
        elif node.op == "select_n":
            rules.update([inputs[0], *(part ^ signed[-1] for part in signed[1:])])
            own = signed[-1]
        elif node.op not in (*_EVEN, "integer_pow"):
            rules.update(inputs)
        parity[index] = own ^ sum(1 << size + place for place in turns.get(index, ()) if node.op != "tan")
    return rules | {parity[graph.output]}


def _stated_orders(model: Model, scales: np.ndarray, times: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of places whose names differ only in words such as max and min, the larger first."""
    places = {label.lower(): place for place, label in enumerate(model.parameters.labels[: model.size])}
    orders = []
    for (name, place), (larger, smaller) in itertools.product(places.items(), re.findall(r"(\w+):(\w+)", _ORDERS)):
        other = places.get(name.replace(larger, smaller), place)
        if other != place and (larger != "fast" or scales[place]):
            orders.append((other, place) if larger == "fast" and times[place] else (place, other))
    return orders


def _divides(graph: Graph, site: ParameterRole) -> bool:
    """Whether the term that the parameter scales shrinks as it grows."""
    whole = ParameterRole(site.index, site.kind, path=site.chain + site.path[1:])
    with np.errstate(all="ignore"):
        small, large = (np.abs(whole.term(graph, np.float64(value), lambda _: np.float64(2))) for value in (3, 4))
    return bool(large < small)
