"""The search for a sum of like terms, such as many peaks: add one term at a time, then drop and add again.

A term is left out by holding its amplitudes at zero, so every descent runs the fit's own program and nothing more is
compiled. Candidates for a term are scored in NumPy, all terms of one shape through the nodes of the first.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxgd.model.graph import LikeTerms
from jaxgd.model.model import Model
from jaxgd.runtime.program import Lanes
from jaxgd.search.canonical import symmetries_of
from jaxgd.search.multistart import GAIN, doubt
from jaxgd.search.projection import MSE, PARAMS, best_of, descend_whole
from jaxgd.search.starts import Draws, lowest_aliases
from jaxgd.search.subsample import SIGNIFICANT, Survey

# Draws for one term, and for the parameters outside the terms. Terms that differ in shape or bounds compete in threes.
CANDIDATES, BASELINES, RIVAL_KINDS = 192, 8, 3
# Steps after a change of one term, which show whether it helps, and steps to the end if its MSE is then this close.
SHORT, LONG, PROMISING = 12, 200, 1.1
# A candidate counts as if at least this share of its squares were beyond what the other terms can imitate.
DISTINCT = 1e-3
# Where two terms have this cosine, one may stand for two peaks. So many are split, into halves this unlike.
OVERLAPPING, MOST_SPLIT, SPLIT = 0.5, 6, 0.2
# A term with this cosine to another can trade area with it. So many such terms have their widths scaled by these.
TOUCHING, MOST_RESCALED, RESCALINGS = 0.05, 6, (3.0, 1.7, 0.5)
# The sign that each attempt holds the amplitudes to, in units of the one that did best at first. Zero leaves them free.
SIGNS = 1, 0, 1, -1, 0, 1, 1, 0, -1, 1
FROM_GIVEN = 2  # the number of attempts that begin from the values that were given
SHRINKING = 20  # the most by which one descent narrows a width
FEW_TERMS = 4  # are cheap enough for one more attempt to confirm the best
NUDGE, RIDGE = 1e-8, 1e-8  # for finite differences, and to keep inner products of unit vectors invertible


def _sums(model: Model) -> list[LikeTerms]:
    """Those that can be built term by term, since each term has a free amplitude."""
    linear = np.flatnonzero(model.linear)
    return [like for like in model.graph.like_terms if np.isin(like.indices, linear).all(axis=0).any()]


def nonlinear_in_sums(model: Model) -> int:
    nonlinear = np.flatnonzero(~model.linear)
    return model.graph.in_numpy and sum(np.isin(like.indices, nonlinear).sum() for like in _sums(model))


def search(survey: Survey, given: np.ndarray, random: np.random.Generator, starts: int | None) -> np.ndarray:
    """The ends for each curve, best first, as (curves, descents, results). Unused places have a status of NaN."""
    each = [
        _Builder(Survey(survey.problem, survey.curves.curves([at]), survey.source), own, random).ends(starts or 1)
        for at, own in enumerate(given)
    ]
    found = np.full((len(each), max(map(len, each)), PARAMS + given.shape[1]), np.nan)
    for at, ends in enumerate(each):
        found[at, : len(ends)] = ends
    return best_of(found, starts or found.shape[1])


class _Builder:
    """Builds sums for one curve. An end is a row of results, and `off` says which terms are left out."""

    def __init__(self, survey: Survey, given: np.ndarray, random: np.random.Generator) -> None:
        self.survey, self.problem, self.given, self.random = survey, survey.problem.on(survey.curves), given, random
        model, self.curve = self.problem.model, np.zeros(1, int)
        self.sums = _sums(model)
        self.terms = [(like, places) for like in self.sums for places in like.indices]
        self.linear = np.append(model.linear, np.zeros(len(self.problem.fixed), bool))
        self.amplitudes = [places[self.linear[places]] for _, places in self.terms]
        self.rest = np.setdiff1d(np.arange(model.size), np.concatenate([places for _, places in self.terms]))
        self.none = np.zeros(len(self.terms), bool)
        self.y = np.nan_to_num(survey.y[0] * survey.weight[0])

    def ends(self, least: int) -> list[np.ndarray]:
        """Build and improve sums until several agree on the best, and there are at `least` so many ends."""
        # Peaks mostly point one way. Holding them to it keeps out pairs that cancel, which lead nowhere.
        first = {sign: self._built(sign, 0) for sign in (1, -1)}
        usual = min(first, key=lambda sign: first[sign][MSE])
        found: list[np.ndarray] = []
        bests = np.zeros(0)
        # Attempts from a whole init are drawn to its minimum, so their agreement shows nothing.
        uncounted = 0 if np.isnan(self.given).any() else FROM_GIVEN
        for attempt in range(len(SIGNS) + least):
            sign = usual * SIGNS[attempt % len(SIGNS)]
            found += self._improved(self._built(sign, attempt) if attempt else first[usual], sign)
            bests = np.append(bests, found[-1][MSE])
            agree = np.sum(bests[uncounted:] <= bests.min() * (1 + GAIN) + self.survey.floor[0])
            needed = 2 + self._leaves_a_pattern(min(found, key=lambda end: end[MSE])) + (len(self.terms) <= FEW_TERMS)
            if len(found) >= least and (agree >= needed or attempt + 1 >= len(SIGNS)):
                break
        return found + list(self._rescaled(min(found, key=lambda end: end[MSE]), usual))

    def _rescaled(self, best: np.ndarray, sign: int) -> Iterator[np.ndarray]:
        """Ends from the best sum with one term made much wider or narrower, and held so while the others adapt.

        Overlapping peaks can share out their area in several ways, as when a small peak between two others is really
        a broad one under both. Terms that are added one at a time tend to share it the same way in every attempt.
        """
        is_scale = np.append(symmetries_of(self.problem.model).scales, np.zeros(len(self.problem.fixed), bool))
        cosines, loss = self._overlaps(best[PARAMS:])
        touching = np.abs(cosines - np.eye(len(loss))).max(axis=1) > TOUCHING
        weakest = [term for term in np.argsort(loss) if touching[term]][:MOST_RESCALED]
        for term, factor in itertools.product(weakest, RESCALINGS):
            places = self.terms[term][1]
            if not len(held := places[is_scale[places] & ~self.linear[places]]):
                continue
            start = best[PARAMS:].copy()
            start[held] *= factor
            low, high = self._bounds(self.none, sign)
            start = np.clip(start, low, high)
            low[held] = high[held] = start[held]
            adapted = descend_whole(self.problem, self.curve, Lanes(start[None], low, high, SHORT))[0]
            end = self._descend(adapted[PARAMS:], self.none, 0, LONG)
            if end[MSE] < best[MSE] * (1 - GAIN) - self.survey.floor[0]:
                yield from self._improved(end, 0)
            elif end[MSE] > best[MSE] * (1 + GAIN):  # a return to the best is no independent sign of it
                yield end

    def _leaves_a_pattern(self, end: np.ndarray) -> bool:
        return bool(doubt(self.survey, self.curve, end[None])[0] > SIGNIFICANT)

    def _built(self, sign: int, attempt: int) -> np.ndarray:
        """A sum from nothing. The first attempts begin from the values given, and every other one from any baseline."""
        given = self.given if attempt < FROM_GIVEN else np.nan * self.given
        drawn = np.where(self.problem.model.linear, 0, self._draws(given, self.survey.deviation[0], BASELINES))
        starts = drawn[:1] if attempt % 2 or self.linear[self.rest].all() else drawn
        ends = [self._descend(start, ~self.none, sign, 2 if attempt else SHORT) for start in starts]
        return self._filled(min(ends, key=lambda end: end[MSE]), ~self.none, sign, given)

    def _filled(self, end: np.ndarray, off: np.ndarray, sign: int, given: np.ndarray) -> np.ndarray:
        """Add each term that is `off`, the most useful first."""
        off, sides = off.copy(), self.problem.with_fixed(np.stack([self.problem.low, self.problem.high, given]))
        while off.any():
            rest, basis = self._linearized(end[PARAMS:], off)
            waiting = self.random.permutation(np.flatnonzero(off))
            kinds = {(id(self.terms[term][0]), sides[:, self.terms[term][1]].tobytes()): term for term in waiting}
            rivals = {
                term: self._candidate(end[PARAMS:], term, rest, basis, sign, given)
                for term in [*kinds.values()][:RIVAL_KINDS]
            }
            term = max(rivals, key=lambda term: rivals[term][0])
            off[term] = False
            end = self._descend(rivals[term][1], off, sign, SHORT)
        return end

    def _improved(self, end: np.ndarray, sign: int) -> Iterator[np.ndarray]:
        """Change terms until no change gains. Gives each end on the way, and the best last."""
        best = self._descend(end[PARAMS:], self.none, sign, LONG)
        changes = self._changes(best, sign)
        while (changed := next(changes, None)) is not None:
            if changed[MSE] < best[MSE] * PROMISING:
                changed = self._descend(changed[PARAMS:], self.none, sign, LONG)
            if changed[MSE] < best[MSE] * (1 - GAIN) - self.survey.floor[0]:
                best, changed, changes = changed, best, self._changes(changed, sign)
            yield changed
        yield self._descend(best[PARAMS:], self.none, 0, LONG)

    def _overlaps(self, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cosines between the terms, and for each term the squares that the others cannot make up for."""
        full = self.problem.with_fixed(params)
        curves = np.concatenate([self._values(like, params, like.indices[0], full[like.indices]) for like in self.sums])
        cosines = _unit(curves) @ _unit(curves).T
        return cosines, np.sum(curves**2, axis=1) / np.diag(np.linalg.inv(cosines + RIDGE * np.eye(len(curves))))

    def _changes(self, end: np.ndarray, sign: int) -> Iterator[np.ndarray]:
        """Replace the terms that others can stand in for, split those that overlap, and if a pattern is left, any."""
        params = end[PARAMS:]
        cosines, loss = self._overlaps(params)
        spare, alike = np.argsort(loss), np.argsort(-np.abs(cosines), axis=1)

        def without(terms: Any, limit: int) -> tuple[np.ndarray, np.ndarray]:
            off = np.isin(np.arange(len(loss)), terms)
            return self._descend(params, off, sign, limit), off

        for terms, limit in ((spare[0], SHORT), (spare[0], 0), (spare[1], SHORT), (alike[spare[1], :3], 0)):
            yield self._filled(*without(terms, limit), sign, np.nan * self.given)
        if np.abs(cosines - np.eye(len(loss))).max() > OVERLAPPING:
            for dropped in spare[:2]:
                fewer = without(dropped, 2 * SHORT)[0][PARAMS:]
                for term in self.random.permutation(len(loss))[:MOST_SPLIT]:
                    if term != dropped and self.terms[term][0] is self.terms[dropped][0]:
                        yield self._descend(self._split(fewer, term, dropped), self.none, sign, 2 * SHORT)
        for turn, term in enumerate(self.random.permutation(len(loss)) if self._leaves_a_pattern(end) else ()):
            terms = [term, *alike[term, : self.random.integers(1, 4)]]
            yield self._filled(*without(terms, turn % 2 * SHORT // 2), sign, np.nan * self.given)

    def _split(self, params: np.ndarray, term: int, into: int) -> np.ndarray:
        """With two slightly different halves of a term, one of them in the place of another."""
        (like, places), full = self.terms[term], self.problem.with_fixed(params).copy()
        own = full[places]
        values = self._values(like, params, like.indices[0], own * (1 + NUDGE * np.eye(len(own) + 1, len(own), -1)))
        units = NUDGE * own * np.linalg.norm(values[0]) / np.linalg.norm(values[1:] - values[0], axis=1)
        apart = SPLIT * np.nan_to_num(units, posinf=0, neginf=0) * self.random.normal(size=len(own))
        for slot, side in ((places, 1), (self.terms[into][1], -1)):
            full[slot] = np.where(self.linear[places], own / 2, own + side * apart)
        return full[: len(params)]

    def _bounds(self, off: np.ndarray, sign: int) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.problem.low.copy(), self.problem.high.copy()
        for own, is_off in zip(self.amplitudes, off, strict=True):
            if is_off:
                low[own] = high[own] = 0
            elif sign and len(own) == 1 and low[own[0]] < 0 < high[own[0]]:
                (low if sign > 0 else high)[own] = 0
        return low, high

    def _descend(self, start: np.ndarray, off: np.ndarray, sign: int, limit: int) -> np.ndarray:
        low, high = self._bounds(off, sign)
        # A width that reaches a bound of zero may have no slope there to bring it back.
        low = np.where(symmetries_of(self.problem.model).scales & (low == 0) & (high > 0), start / SHRINKING, low)
        end = descend_whole(self.problem, self.curve, Lanes(np.clip(start, low, high)[None], low, high, limit))
        if limit == LONG and np.any(
            (lowest := lowest_aliases(self.survey, self.curve, end[None, :, PARAMS:])[0]) != end[:, PARAMS:]
        ):
            end = descend_whole(self.problem, self.curve, Lanes(lowest, max_steps=limit))
        return end[0]

    def _draws(self, kept: np.ndarray, signal: np.ndarray, count: int) -> np.ndarray:
        return Draws(self.survey, self.curve, count, self.random, signal[None]).draw(kept)[0]

    def _node(self, index: int, vector: list[Any], given: dict[int, Any]) -> np.ndarray:
        return self.survey.graph.value(index, vector, self.survey.features | given, lambda curves: curves[0])

    def _values(self, like: LikeTerms, params: np.ndarray, places: np.ndarray, own: np.ndarray) -> np.ndarray:
        """What the first term adds to the weighted curve, with `own`'s last axis as its values at `places`."""
        vector = [*params, *self.problem.fixed]
        gain = np.subtract(*(self._node(self.survey.graph.output, vector, {like.root: [at]}) for at in (1.0, 0.0)))
        for at, place in enumerate(places):
            vector[place] = own[..., at, None]
        parts = (
            self._node(part.node, vector, {}) * (part.sign * gain * self.survey.weight[0]) for part in like.first_term
        )
        values = sum(parts, next(parts))
        values[..., ~self.survey.present[0]] = 0
        return values

    def _linearized(self, params: np.ndarray, off: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The residuals, and an orthonormal basis of what small changes to the sum so far can do to them."""
        full = self.problem.with_fixed(params[None])[0]
        vector = list(full)
        for at, place in enumerate(self.rest, 1):
            nudge = np.abs(params[place]) * NUDGE + self.linear[place] * np.abs(self.y).max()
            vector[place] = params[place] + nudge * (np.arange(len(self.rest) + 1) == at)[:, None]
        curves = np.atleast_2d(self._node(self.survey.graph.output, vector, {})) * self.survey.weight[0]
        slopes = [curves[1:] - curves[0]]
        for like in self.sums:
            on = like.indices[~off[[other is like for other, _ in self.terms]]][:, None]
            nudges = NUDGE * np.eye(on.shape[2] + 1, on.shape[2], -1) * (on < len(params))
            values = self._values(like, params, like.indices[0], full[on] * (1 + nudges))
            slopes.append((values[:, 1:] - values[:, :1]).reshape(-1, len(self.y)))
        jacobian = _unit(np.concatenate(slopes))
        whitener = np.linalg.inv(np.linalg.cholesky(jacobian @ jacobian.T + RIDGE * np.eye(len(jacobian))))
        return np.nan_to_num(self.y - curves[0], posinf=0, neginf=0), whitener @ jacobian

    def _candidate(
        self, params: np.ndarray, term: int, rest: np.ndarray, basis: np.ndarray, sign: int, given: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The best of many draws for a term: by how much it should lower the RSS, and the parameters with it."""
        (like, places), amplitudes = self.terms[term], self.amplitudes[term]
        shared = self.rest[:0]
        if not any(params[own].any() for own in self.amplitudes):  # the first term settles what all share, as a width
            shared = np.intersect1d(
                np.concatenate([part.indices for part in like.first_term]), self.rest[~self.linear[self.rest]]
            )
        places = np.concatenate([places, shared])
        free, kept = places[places < len(params)], params.copy()
        kept[free] = given[free]
        drawn = self._draws(kept, rest, CANDIDATES)
        drawn[:, amplitudes] = self.random.normal(size=(CANDIDATES, len(amplitudes)))
        own = self.problem.with_fixed(drawn)[:, places]
        columns = self._values(like, params, np.concatenate([like.indices[0], shared]), own)
        squares, overlap = np.einsum("cr,cr->c", columns, columns), columns @ (rest - basis @ rest @ basis)
        gains = overlap**2 / (squares * (1 + DISTINCT) - np.sum((columns @ basis.T) ** 2, axis=1))
        amounts = np.nan_to_num(drawn[:, amplitudes] * (overlap / squares)[:, None], posinf=0, neginf=0)
        low, high = (side[amplitudes] for side in self._bounds(self.none, sign))
        refused = np.any(((amounts < 0) & (low >= 0)) | ((amounts > 0) & (high <= 0)), axis=1)
        gains = np.where(np.isfinite(gains) & ~refused, gains, 0)
        best, start = np.argmax(gains), params.copy()
        start[free], start[amplitudes] = drawn[best, free], amounts[best]
        return gains[best], start


def _unit(vectors: np.ndarray) -> np.ndarray:
    """Rows of length one, or of zeros where that cannot be."""
    vectors = np.nan_to_num(vectors, posinf=0, neginf=0)
    return np.nan_to_num(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), posinf=0, neginf=0)
