"""Draws starting values for the nonlinear parameters, at the sizes that their sites call for."""

import functools
from typing import Any

import numpy as np

from jaxgd.search.roles import NodeValue, ParameterRole, modulation_parameters, roles_of
from jaxgd.search.subsample import Survey, pick

# The share of draws that ignore the site, in case the reading of the model has missed something.
BLIND = 0.06
# People write models so that rates and widths are positive, so only this share of negative draws is kept.
NEGATIVE = 0.6
# The share of draws between two bounds that are spread over all the room, and how far below the upper one they reach.
ANYWHERE, BELOW_BOUND = 0.2, 1e-4
# The share of sizes that are drawn from a wide range, for a curve that barely bends or a wave that no peak shows.
UNUSUAL = 0.12
# Ranges of factors around the size that a site calls for: the usual one, and the wide one.
NEAR, WIDE = (0.4, 2.5), (0.02, 30)
# Powers lie here, or else with this share where the data's range of magnitudes makes them tell.
POWERS, POWER_FROM_DATA = (0.15, 5), 0.2
# The shares of shifts beyond the ends of the data and across zero from it: for a centre, and for a pole.
BEYOND, ACROSS = (0.06, 0.4), (0.02, 0.3)
# Of the draws of a width, the share that make a peak and not a valley between two walls.
FALLING = 0.92
# Of variations, the share that draw a second landmark again, and the share that draw any half of the parameters.
TWO_LANDMARKS, SCATTERED = 0.25, 0.15
MOST_SOURCES = 4  # inputs that a parameter of unknown role may take its size from
# How many aliases to try, where bounds rule out the lowest.
ALIASES = 64


class Draws:
    """Candidates for several curves. Every array is (curves, candidates)."""

    def __init__(
        self, survey: Survey, which: np.ndarray, count: int, random: np.random.Generator, signal: np.ndarray
    ) -> None:
        """`signal` is what is still to be explained. Landmarks are put where it is large."""
        self.survey, self.which, self.random, self.signal = survey, which, random, signal
        self.problem, self.graph = survey.problem, survey.graph
        self.shape = len(which), count
        self.params: list[Any] = [*np.ones(self.problem.model.size), *self.problem.fixed]
        self._rows: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def draw(self, kept: np.ndarray | None = None) -> np.ndarray:
        """(curves, candidates, parameters). Whatever in `kept` is not NaN stays as it is."""
        size = self.problem.model.size
        kept = np.full(size, np.nan) if kept is None else kept
        missing = np.isnan(kept).reshape(-1, size).any(axis=0)
        for place in np.flatnonzero(~missing & ~self.problem.model.linear):
            self.params[place] = kept[..., place]
        with np.errstate(all="ignore"):
            sites = roles_of(self.problem.model)
            leaders = {site.group for site in sites if missing[site.index]}
            for site in sites:
                given = ~np.isnan(kept[..., site.index])
                if missing[site.index]:
                    self.params[site.index] = np.where(given, kept[..., site.index], self._one(site))
                if site.kind == "shift" and site.index in leaders and given.any():
                    self._move_anchor(site, given)
        return np.stack([np.broadcast_to(w, self.shape) for w in self.params[:size]], axis=-1)

    def _one(self, site: ParameterRole) -> np.ndarray:
        low, high = self.problem.low[site.index], self.problem.high[site.index]
        handle = getattr(self, f"_{site.kind}")(site)
        value = self._at(self.rows(site)[0])
        values = np.broadcast_to(site.parameter(self.graph, handle, value), self.shape)
        usable = (values >= low) & (values <= high) & np.isfinite(values)
        if site.kind not in ("shift", "base", "free") and not (site.kind == "slope" and site.group != site.index):
            usable &= (values > 0) | self._chance(NEGATIVE * (site.kind != "wave"))
        if not usable.all():
            opposite = site.parameter(self.graph, -handle, value)
            values = np.where(usable | np.isnan(opposite), values, opposite)
        if site.kind != "free":
            values = np.where(self._chance(BLIND) | ~np.isfinite(values), self._free(site), values)
        if np.isinf(low) and np.isinf(high):
            return values
        if np.isinf(low) or np.isinf(high):
            inside = low + np.abs(values) if np.isinf(high) else high - np.abs(values)
            return np.where((values >= low) & (values <= high), values, inside)
        inside = self.random.uniform(low, high, self.shape)
        if low >= 0 and high > 0:
            inside = np.where(self._chance(0.5), inside, self._spread(low or high * BELOW_BOUND, high))
        return np.where((values >= low) & (values <= high) & ~self._chance(ANYWHERE), values, inside)

    def _chance(self, odds: float) -> np.ndarray:
        return self.random.random(self.shape, np.float32) < odds

    def _spread(self, low: Any, high: Any) -> np.ndarray:
        """Evenly on a logarithmic scale."""
        return low * np.exp(self.random.random(self.shape) * np.log(high / low))

    def _sign(self, positive: float = 0.5) -> np.ndarray:
        return np.where(self._chance(positive), 1.0, -1.0)

    @functools.cached_property
    def _landmarks(self) -> np.ndarray:
        odds = [self.survey.present[self.which], self.survey.deviation[self.which] ** 2, self.signal**2]
        return np.sum([np.nan_to_num(part / part.sum(axis=1, keepdims=True)) for part in odds], axis=0)

    def rows(self, site: ParameterRole) -> tuple[np.ndarray, np.ndarray]:
        """An anchor row, and a partner at any distance from it. A leader's followers share them."""
        if site.group not in self._rows:
            anchor = pick(self.random, self._landmarks, self.shape[1])
            self._rows[site.group] = anchor, self._partner(anchor)
        return self._rows[site.group]

    def _partner(self, anchor: np.ndarray) -> np.ndarray:
        last = self.survey.extent[self.which, None] - 1
        distance = (self._spread(1, last + 1.0) * self._sign()).astype(int)
        partner = anchor + distance
        return np.clip(np.where((partner < 0) | (partner > last), anchor - distance, partner), 0, last)

    def _move_anchor(self, site: ParameterRole, kept: np.ndarray) -> None:
        """Put the anchor of a centre that was given where that centre is, so that its width is drawn around it."""
        if site.other not in self.survey.features:
            return
        anchor, partner = self.rows(site)
        handle = self._at(anchor)(site.chain[-1]) * (-1 if self.graph.nodes[site.path[1]].op == "add" else 1)
        low, high = np.zeros_like(anchor), np.broadcast_to(self.survey.extent[self.which, None] - 1, self.shape)
        for _ in range(int(high.max()).bit_length()):
            middle = (low + high) // 2
            below = self._at(middle)(site.other) < handle
            low, high = np.where(below, np.minimum(middle + 1, high), low), np.where(below, high, middle)
        self._rows[site.group] = np.where(kept, low, anchor), np.where(kept, self._partner(low), partner)

    def _at(self, rows: np.ndarray) -> NodeValue:
        at = functools.partial(self.survey.at, which=self.which, rows=rows)
        return lambda index: self.graph.value(index, self.params, self.survey.features, at)

    def _exponent(self, site: ParameterRole) -> np.ndarray:
        assert site.other is not None
        anchor, partner = (np.log(np.abs(self._at(rows)(site.other))) for rows in self.rows(site))
        size = np.where(self._chance(POWER_FROM_DATA), self._spread(*NEAR) / np.abs(anchor - partner), np.inf)
        return np.where(np.isfinite(size), size, self._spread(*POWERS)) * self._sign()

    def _shift(self, site: ParameterRole) -> np.ndarray:
        assert site.other is not None
        here, there = (self._at(rows)(site.other) for rows in self.rows(site))
        target = here + np.abs(there - here) * self.random.uniform(-0.25, 0.25, self.shape)
        if not site.periodic:
            last = self.survey.extent[self.which, None] - 1
            ends = self._at(0 * last)(site.other), self._at(last)(site.other)
            beyond = (ends[1] - ends[0]) * self._spread(1e-3, 30)
            outside = np.where(self._chance(0.5), ends[0] - beyond, ends[1] + beyond)
            target = np.where(self._chance(BEYOND[site.pole]), outside, target)
            target = np.where(self._chance(ACROSS[site.pole]), -here * self._spread(*NEAR), target)
        return -target if self.graph.nodes[site.path[1]].op == "add" else target

    def _sized(self, site: ParameterRole, wanted: Any, per_unit: Any) -> np.ndarray:
        """The handle that makes its term `wanted`, where a handle of one makes it `per_unit`."""
        return np.abs(wanted / per_unit) ** (1 / site.degree) * self._sign()

    def _change(self, site: ParameterRole) -> np.ndarray:
        here, there = (site.term(self.graph, np.float64(1), self._at(rows)) for rows in self.rows(site))
        return np.where(here == there, np.nan, here - there)

    def _gentle(self) -> np.ndarray:
        """About one, and sometimes far less, for a curve that barely bends across the data."""
        return np.where(self._chance(UNUSUAL), self._spread(*WIDE), self._spread(*NEAR))

    def _slope(self, site: ParameterRole) -> np.ndarray:
        change = self._change(site)
        if site.group == site.index:
            return self._sized(site, self._gentle(), change)
        # Around a centre the argument mostly falls, as for a peak.
        return np.abs(self._sized(site, self._gentle(), change)) * np.sign(change) * self._sign(FALLING)

    def _wave(self, site: ParameterRole) -> np.ndarray:
        if site.carrier not in self.survey.features:
            return self._slope(site)
        power, unit = self.survey.periodogram(site.carrier, self.which, self.signal)
        power[:, 0] = 0
        sharp, broad = (power**k / np.sum(power**k, axis=1, keepdims=True) for k in (3, 1))
        bins = pick(self.random, sharp + broad, self.shape[1]) + self.random.uniform(-0.5, 0.5, self.shape)
        # Where several parameters make up a frequency, the peak is only one of them, and the others are smaller.
        unusual = self._chance(0.5 if site.index in modulation_parameters(self.graph) else UNUSUAL)
        bins = np.where(unusual, self._spread(NEAR[0], power.shape[1] - 1), bins)
        last = self.survey.extent[self.which, None] - 1
        ends = self._at(0 * last), self._at(last)
        turn = site.term(self.graph, np.float64(1), ends[1]) - site.term(self.graph, np.float64(1), ends[0])
        return self._sized(site, bins * unit[:, None] * (ends[1](site.carrier) - ends[0](site.carrier)), turn)

    def _base(self, site: ParameterRole) -> np.ndarray:
        assert site.other is not None
        here, there = (self._at(rows)(site.other) for rows in self.rows(site))
        return np.exp(self._gentle() * self._sign() / (here - there))

    def _factor(self, site: ParameterRole, wanted: Any) -> np.ndarray:
        per_unit = site.term(self.graph, np.float64(1), self._at(self.rows(site)[site.group != site.index]))
        return self._sized(site, wanted * self._gentle(), np.where(per_unit == 0, np.nan, per_unit))

    def _balance(self, site: ParameterRole) -> np.ndarray:
        assert site.other is not None
        return self._factor(site, self._at(self.rows(site)[site.group != site.index])(site.other))

    def _unit(self, site: ParameterRole) -> np.ndarray:
        return self._factor(site, 1.0)

    def _output(self, site: ParameterRole) -> np.ndarray:
        return self._factor(site, self.survey.at(self.survey.y, self.which, self.rows(site)[site.group != site.index]))

    def _free(self, site: ParameterRole) -> np.ndarray:
        """A value of the data, a distance in it, their reciprocals, something of order one, or anything."""
        sources = [*self.survey.features.values()][:MOST_SOURCES] * 2 + [self.survey.y]
        chosen = self.random.integers(len(sources), size=self.shape)
        here, there = (
            np.take_along_axis(np.stack([self.survey.at(part, self.which, rows) for part in sources]), chosen[None], 0)[
                0
            ]
            for rows in self.rows(site)
        )
        size, sign = self._spread(0.1, 10), self._sign(0.7)
        distance = np.abs(here - there) * sign
        options = [here, distance, size / here * sign, 1 / distance, size * sign, size**8 * sign]
        values = np.choose(self.random.integers(len(options), size=self.shape), options)
        return np.where(np.isfinite(values), values, size)


def vary(survey: Survey, parents: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """(curves, candidates, parameters) with NaN for the parts to draw again: mostly one landmark and its followers."""
    sites = roles_of(survey.problem.model)
    leaders = np.unique([site.group for site in sites])
    shape = parents.shape[:2]
    chosen, second = (leaders[random.integers(len(leaders), size=shape)] for _ in range(2))
    style = random.random(shape)
    varied = parents.copy()
    for site in sites:
        again = (chosen == site.group) | ((second == site.group) & (style < TWO_LANDMARKS))
        again = np.where(style > 1 - SCATTERED, random.random(shape) < 0.5, again)
        varied[..., site.index][again] = np.nan
    return varied


def lowest_aliases(survey: Survey, which: np.ndarray, params: np.ndarray) -> np.ndarray:
    """On evenly spaced rows many frequencies give the same values. This takes the lowest that the bounds allow.

    `params` is (curves, candidates, parameters). Phases need fitting again.
    """
    problem, graph = survey.problem, survey.graph
    params = params.copy()
    for site in roles_of(problem.model):
        if site.kind != "wave" or site.carrier not in survey.features:
            continue
        step, even = (part[which, None] for part in survey.spacing(site.carrier))
        last = survey.extent[which, None] - 1
        vector = [*np.moveaxis(params, -1, 0), *problem.fixed]
        first_row, last_row = (
            functools.partial(
                graph.value,
                params=vector,
                features=survey.features,
                select=functools.partial(survey.at, which=which, rows=row),
            )
            for row in (0 * last, last)
        )
        with np.errstate(all="ignore"):
            handle = first_row(site.chain[-1])
            turn = site.term(graph, handle, last_row) - site.term(graph, handle, first_row)
            cycles = np.abs(turn / (last_row(site.carrier) - first_row(site.carrier))) * step / (2 * np.pi)  # per step
            open_ = even & (cycles > 0.5)
            for order in range(1, ALIASES):
                if not open_.any():
                    break
                alias = order // 2 + np.abs(cycles - np.rint(cycles)) * (-1) ** (order + 1)
                value = site.parameter(graph, handle * (alias / cycles) ** (1 / site.degree), first_row)
                open_ = open_ & (alias < cycles * (1 - 1e-9))
                allowed = open_ & (value >= problem.low[site.index]) & (value <= problem.high[site.index])
                params[..., site.index] = np.where(allowed, value, params[..., site.index])
                open_ = open_ & ~allowed
    return params
