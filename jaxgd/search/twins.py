"""Of the parameter sets that give one curve, the one that a person would write.

Moves are read off the model's graph: a change of sign, a shift of phase, a swap of two terms of the same shape. A move
is made where it gives a more natural form and, with the linear parameters solved again, leaves the fit as it was.
"""

import functools
import itertools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from jaxgd.model.graph import Graph
from jaxgd.model.model import Model
from jaxgd.search.explorer import Explorer
from jaxgd.search.projection import MSE, PARAMS
from jaxgd.search.scales import Site, sites_of
from jaxgd.solve.problem import Problem

Swap = tuple[tuple[int, int], ...]  # pairs of places, the one that decides the order first


def natural_forms(
    problem: Problem, explorer: Callable[[], Explorer], which: np.ndarray, params: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """`params` has a row for each entry of `which`. `wanted` holds the values from init, and NaN for the others."""
    with np.errstate(all="ignore"):
        return _Former(problem, explorer, which, params, wanted).settle()


def may_have_strayed(model: Model, start: np.ndarray, end: np.ndarray) -> Any:
    """A quick test of whether the end of a descent, or of each of many, could have a form that is nearer its start."""
    if "strays" not in model.derived:
        sites = sites_of(model)
        signs = [site.place for site in sites if site.kind != "shift"]
        model.derived["strays"] = signs, [site.place for site in sites if site.periodic], _swaps(model)
    signs, phases, swaps = model.derived["strays"]
    before, after = (start.tolist(), end.tolist()) if end.ndim == 1 else (start.T, end.T)
    flags = [before[place] * after[place] < 0 for place in signs]
    flags += [abs(before[place] - after[place]) > 1.5 for place in phases]
    flags += [(before[a] - before[b]) * (after[a] - after[b]) < 0 for (a, b), *_ in swaps]
    return sum(flags) > 0


class _Former:
    def __init__(
        self,
        problem: Problem,
        explorer: Callable[[], Explorer],
        which: np.ndarray,
        params: np.ndarray,
        wanted: np.ndarray,
    ) -> None:
        self.problem, self.explorer, self.which = problem, functools.cache(explorer), which
        self.params, self.wanted = params.copy(), np.broadcast_to(wanted, params.shape)
        self.signs = np.where(self.wanted < 0, -1, 1)
        self.sites = sites_of(problem.model)
        self.mse = np.full(len(params), np.nan)  # measured when first needed

    def settle(self) -> np.ndarray:
        for _ in self.sites:  # enough passes to sort any number of terms
            before = self.params.copy()
            for swap in _swaps(self.problem.model):
                self.swap(swap)
            for site in self.sites:
                if site.kind != "shift" or not site.periodic:
                    self.flip(site)
            for site in self.sites:
                if site.periodic:
                    self.rephase(site)
            if np.array_equal(before, self.params, equal_nan=True):
                break
        return self.params

    def attempt(self, moved: np.ndarray, where: np.ndarray, better: Callable[..., np.ndarray] | None = None) -> None:
        """Take the `moved` parameters `where` they are within bounds, fit as well, and are `better` once solved."""
        inside = (moved >= self.problem.low) & (moved <= self.problem.high) | self.problem.model.linear
        rows = np.flatnonzero(where & inside.all(axis=1))
        if not len(rows):
            return
        if len(new := rows[np.isnan(self.mse[rows])]):
            self.mse[new] = self.explorer().descend(self.which[new], self.params[new, None], 0)[:, 0, MSE]
        found = self.explorer().descend(self.which[rows], moved[rows, None], 0)[:, 0]
        y = self.explorer().batch.curves.curves(self.which[rows])
        size = np.nanmean((y.y if y.weight is None else y.y * y.weight) ** 2, axis=1)
        same = np.abs(np.sqrt(found[:, MSE]) - np.sqrt(self.mse[rows])) <= 1e-7 * np.sqrt(
            self.mse[rows]
        ) + 1e-10 * np.sqrt(size)
        if better:
            same &= better(found[:, PARAMS:], rows)
        self.params[rows[same]] = found[same, PARAMS:]

    def wrong_signs(self, params: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.sum((params * self.signs[rows] < 0) & self.problem.model.linear, axis=1)

    def flip(self, site: Site) -> None:
        """Give a width or a frequency its natural sign, alone or with the phase or another factor beside it."""
        if site.kind == "shift" and len(site.chain) == 1:
            return
        beside = [
            other for other in self.sites if other is not site and (other.leader == site.leader or other.periodic)
        ]
        for partners in [[], *([other] for other in beside)]:
            wrong = self.params * self.signs < 0
            moved = self.params.copy()
            moved[:, [site.place, *(other.place for other in partners)]] *= -1
            spoils = [~wrong[:, other.place] for other in partners if other.kind != "shift"]
            self.attempt(moved, wrong[:, site.place] & ~np.any(spoils, axis=0))

    def rephase(self, site: Site) -> None:
        """The phase nearest the wanted one, or zero. Half a turn from there if that gives the amplitude its sign."""
        graph, vector = self.problem.model.graph, [*self.params.T, *self.problem.fixed]

        def value(index: int) -> np.ndarray:
            return graph.value(index, vector, {}, np.asarray) if not graph.nodes[index].has_data else np.array(np.nan)

        handle, turn = value(site.chain[-1]), 2 * np.pi / site.term(graph, np.float64(1), value)
        period = np.abs(site.parameter(graph, handle + turn, value) - self.params[:, site.place])
        given = ~np.isnan(self.wanted[:, site.place])
        aim = np.where(given, self.wanted[:, site.place], 0)
        aim = np.clip(
            aim,
            *np.sort([self.problem.low[site.place] + period / 2, self.problem.high[site.place] - period / 2], axis=0),
        )

        def turned(part: float) -> np.ndarray:
            moved = self.params.copy()
            moved[:, site.place] -= period * (part + np.rint((moved[:, site.place] - aim) / period - part))
            return moved

        whole = turned(0)
        self.attempt(whole, whole[:, site.place] != self.params[:, site.place])
        half = turned(0.5)
        nearer = np.abs(half[:, site.place] - aim) < np.abs(self.params[:, site.place] - aim)
        by_phase = given & np.isnan(self.wanted[:, self.problem.model.linear]).all(axis=1)

        def better(params: np.ndarray, rows: np.ndarray) -> np.ndarray:
            gain = self.wrong_signs(self.params[rows], rows) - self.wrong_signs(params, rows)
            return np.where(by_phase[rows] | (gain == 0), nearer[rows], gain > 0)

        self.attempt(half, nearer | (self.wrong_signs(self.params, np.arange(len(half))) > 0), better)

    def swap(self, pairs: Swap) -> None:
        """Order two terms as init does, or else with the smaller one first."""
        moved = self.params.copy()
        for a, b in pairs:
            moved[:, [a, b]] = self.params[:, [b, a]]
        a, b = pairs[0]
        gain = self.params[:, a] - self.params[:, b]
        for pair in map(list, reversed(pairs)):
            now, then = (np.nansum((w[:, pair] - self.wanted[:, pair]) ** 2, axis=1) for w in (self.params, moved))
            gain = np.where(np.isclose(now, then, rtol=1e-9, atol=0), gain, now - then)
        self.attempt(moved, gain > 0)


def _swaps(model: Model) -> list[Swap]:
    """Each way to exchange the nonlinear parameters of two parts of the model that have the same shape."""
    if "swaps" in model.derived:
        return model.derived["swaps"]
    graph, rank = model.graph, {"wave": 0, "shift": 1}
    kinds = {site.place: 2 if site.periodic else rank.get(site.kind, 2) for site in sites_of(model)}
    alike: dict[Hashable, list[tuple[int, ...]]] = {}
    for index, (shape, places) in _shapes(graph).items():
        if graph.nodes[index].op != "parameter" and (places := tuple(place for place in places if place in kinds)):
            alike.setdefault((shape, len(places)), []).append(places)
    found = set()
    for one, other in (pair for group in alike.values() for pair in itertools.combinations(set(group), 2)):
        pairs = {(min(pair), max(pair)) for pair in zip(one, other, strict=True) if pair[0] != pair[1]}
        if len({place for pair in pairs for place in pair}) == 2 * len(pairs):
            found.add(frozenset(pairs))
    # A whole term moves together, so a part of a larger swap is not tried by itself.
    whole = [pairs for pairs in found if not any(pairs < other for other in found)]
    model.derived["swaps"] = sorted(tuple(sorted(pairs, key=lambda pair: (kinds[pair[0]], pair))) for pairs in whole)
    return model.derived["swaps"]


def _shapes(graph: Graph) -> dict[int, tuple[int, tuple[int, ...]]]:
    """For each node, a hash that ignores which parameters it has, and those parameters in order of use."""
    shapes: dict[int, tuple[int, tuple[int, ...]]] = {}
    for index in graph.ancestry(graph.output):
        node = graph.nodes[index]
        parts = [shapes[source] for source in node.inputs]
        own = node.value if node.op == "parameter" else ()
        places = tuple(dict.fromkeys(itertools.chain(own, *(places for _, places in parts))))
        shapes[index] = hash((node.op, None if own else node.value, *(shape for shape, _ in parts))), places
    return shapes
