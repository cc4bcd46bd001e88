"""The search for a sum of many like terms, such as peaks, by forward selection and local search.

Random starts for all the terms at once almost never put each in its place. So one *attempt* goes like this:

1. Build: fit the baseline alone, and then add the most useful term and descend, until every term is on.
2. Improve: drop some terms and add them again, or split one in two, until no such change makes progress.

Attempts are repeated from nothing until several agree. Last, overlapping terms are tried much wider and much narrower.

A term is switched off by bounds that hold its amplitudes at zero, so every descent runs the fit's ordinary program, and
nothing more is compiled. Peaks mostly point one way, so most attempts also hold the amplitudes to one `sign`, 1 or −1.
That keeps out pairs of terms that cancel, which lead nowhere. A sign of 0 leaves them free.

Curves are searched one at a time. An end is a `Solution` with no leading axis, and `terms` has the linear algebra.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from jaxgd.runtime.program import Lanes
from jaxgd.search.aliases import lowest_aliases
from jaxgd.search.ends import best_first, makes_progress, unused_table
from jaxgd.search.projection import descend_unprojected
from jaxgd.search.subsample import Subsample
from jaxgd.search.symmetries import symmetries_of
from jaxgd.search.terms import ONLY_CURVE, TermModel
from jaxgd.search.tolerances import (
    MOST_NARROWING,
    OVERLAPPING_COSINE,
    PROMISING_RATIO,
    SIGNIFICANT_SCORE,
    TOUCHING_COSINE,
)
from jaxgd.solve.minima import is_as_low
from jaxgd.solve.solution import Solution

# The steps after a change of one term, which show whether it helps.
TRIAL_STEPS = 12
# The steps before and after a split, whose halves are slow to part.
SPLIT_STEPS = 2 * TRIAL_STEPS
# The steps of a descent that is to reach its minimum.
FINAL_STEPS = 200
# The steps for the baseline in each attempt but the first. They leave it rough, so that the attempts differ.
ROUGH_BASELINE_STEPS = 2

# The sign of each attempt, in units of the one that did better at first. Their number limits the attempts.
ATTEMPT_SIGNS = (1, 0, 1, -1, 0, 1, 1, 0, -1, 1)
# So many attempts begin from the values in init. The later ones guard against a poor guess.
ATTEMPTS_FROM_INIT = 2
# The search ends when this many attempts agree on the best minimum, and one more if that leaves a pattern.
AGREEING_ATTEMPTS = 2
# With up to this many terms, attempts are cheap enough to ask for yet one more.
FEW_TERMS = 4

# The random starts for a baseline that has nonlinear parameters. Each costs a short descent.
BASELINE_STARTS = 8
# Terms of different forms, bounds or init compete to be added next. At most this many do, since each needs its draws.
MOST_COMPETING_TERMS = 3
# The most terms that are dropped together as a cluster of overlapping ones.
LARGEST_CLUSTER = 3
# The most terms that are tried as the one to split, and as the one to rescale. Each costs some descents.
MOST_TERMS_TRIED = 6
# The factors by which the width of an overlapping term is changed. The usual fault is a term that is too narrow.
WIDTH_FACTORS = (3.0, 1.7, 0.5)


def build_sums(subsample: Subsample, init: np.ndarray, random: np.random.Generator, starts: int | None) -> Solution:
    """Return a sorted table of ends for the curves of the `subsample`, whose `init` is (curves, p).

    If a number of `starts` is given, each curve has exactly so many ends.
    """
    ends_by_curve = [
        _SumBuilder(subsample.of_curve(curve), curve_init, random).search(least_ends=starts or 1)
        for curve, curve_init in enumerate(init)
    ]
    table = unused_table(len(init), max(map(len, ends_by_curve)), init.shape[1])
    for curve, ends in enumerate(ends_by_curve):
        for position, end in enumerate(ends):
            table[curve, position] = end
    return best_first(table, starts or None)


def _lowest(ends: Iterable[Solution]) -> Solution:
    return min(ends, key=lambda end: float(end.mse))


class _SumBuilder:
    """Searches one curve. `is_off` has a flag for each term."""

    def __init__(self, subsample: Subsample, init: np.ndarray, random: np.random.Generator) -> None:
        self.subsample = subsample
        self.problem = subsample.problem
        self.random = random
        self.init = init
        self.no_init = np.full_like(init, np.nan)
        self.model = TermModel(subsample, random)
        self.terms = self.model.terms
        self.is_width_or_rate = symmetries_of(self.problem.model).is_width_or_rate
        self.rounding = subsample.rounding[0]

    def search(self, least_ends: int) -> list[Solution]:
        """Return the ends of all the attempts. Those go on until enough agree, and there are `least_ends` or more."""
        upward = self._built(sign=1, attempt=0)
        downward = self._built(sign=-1, attempt=0)
        usual_sign = -1 if downward.mse < upward.mse else 1

        ends: list[Solution] = []
        attempt_mses = []
        for attempt in range(len(ATTEMPT_SIGNS) + least_ends):
            sign = usual_sign * ATTEMPT_SIGNS[attempt % len(ATTEMPT_SIGNS)]
            built = self._built(sign, attempt) if attempt else _lowest([upward, downward])
            ends += self._improved(built, sign)
            attempt_mses.append(ends[-1].mse)
            is_done = attempt + 1 >= len(ATTEMPT_SIGNS) or self._enough_agree(np.array(attempt_mses), _lowest(ends))
            if is_done and len(ends) >= least_ends:
                break
        return ends + self._with_other_widths(_lowest(ends), usual_sign)

    def _enough_agree(self, attempt_mses: np.ndarray, best: Solution) -> bool:
        """Return whether enough attempts did about as well as the best.

        They need not be in its minimum, as `jaxgd.solve.minima` would test. An attempt stops once its gains are too
        small to count as progress, so it agrees with the best if the gap between their MSEs is that small too.
        """
        # Attempts from a complete init are drawn to its minimum, so their agreement shows nothing.
        independent = attempt_mses if np.isnan(self.init).any() else attempt_mses[ATTEMPTS_FROM_INIT:]
        nearly_as_low = np.sum(~makes_progress(attempt_mses.min(), independent, self.rounding))
        return bool(nearly_as_low >= AGREEING_ATTEMPTS + self._fits_badly(best) + (len(self.terms) <= FEW_TERMS))

    def _fits_badly(self, end: Solution) -> bool:
        return bool(self.subsample.lack_of_fit(ONLY_CURVE, end.params[None], end.mse[None])[0] > SIGNIFICANT_SCORE)

    # Building

    def _built(self, sign: int, attempt: int) -> Solution:
        """Return a sum built from nothing. Every other attempt takes any baseline, and not the best of a few."""
        model = self.model
        init = self.init if attempt < ATTEMPTS_FROM_INIT else self.no_init
        starts = model.draw(init, self.subsample.deviation[0], BASELINE_STARTS)
        starts = np.where(self.problem.model.linear, 0, starts)
        if attempt % 2 or model.is_linear[model.baseline].all():
            starts = starts[:1]
        all_off = np.ones(len(self.terms), bool)
        max_steps = ROUGH_BASELINE_STEPS if attempt else TRIAL_STEPS
        baseline = _lowest(self._descend(start, sign, max_steps, all_off) for start in starts)
        return self._completed(baseline, all_off, sign, init)

    def _completed(self, end: Solution, is_off: np.ndarray, sign: int, init: np.ndarray) -> Solution:
        """Return the end after each term that `is_off` has been added, the most useful first."""
        is_off = is_off.copy()
        while is_off.any():
            current = self.model.linearized(end.params, is_off)
            proposals = {
                number: self.model.proposal(end.params, self.terms[number], current, sign, init)
                for number in self._competing_terms(is_off, init)
            }
            added = max(proposals, key=lambda number: proposals[number].gain)
            is_off[added] = False
            end = self._descend(proposals[added].params, sign, TRIAL_STEPS, is_off)
        return end

    def _competing_terms(self, is_off: np.ndarray, init: np.ndarray) -> list[int]:
        """Return the numbers of a few random terms that are off, no two with the same form, bounds and init."""
        constraints = self.problem.with_fixed(np.stack([self.problem.low, self.problem.high, init]))
        one_of_each_kind = {}
        for number in self.random.permutation(np.flatnonzero(is_off)):
            term = self.terms[number]
            one_of_each_kind[id(term.like), constraints[:, term.indices].tobytes()] = number
        return list(one_of_each_kind.values())[:MOST_COMPETING_TERMS]

    # Improving

    def _improved(self, end: Solution, sign: int) -> list[Solution]:
        """Change terms until no change makes progress. Return each end on the way, and last the best, signs free."""
        ends = []
        best = self._minimum_from(end.params, sign)
        changes = self._changes(best, sign)
        while (changed := next(changes, None)) is not None:
            if changed.mse < best.mse * PROMISING_RATIO:
                changed = self._minimum_from(changed.params, sign)
            if makes_progress(changed.mse, best.mse, self.rounding):
                ends.append(best)
                best = changed
                changes = self._changes(best, sign)
            else:
                ends.append(changed)
        return [*ends, self._minimum_from(best.params, sign=0)]

    def _changes(self, end: Solution, sign: int) -> Iterator[Solution]:
        """Yield the ends of short descents after various changes to `end`, the likeliest to help first."""
        params = end.params
        overlaps = self.model.overlaps(params)
        weakest, second_weakest = np.argsort(overlaps.importance)[:2]
        most_alike = np.argsort(-np.abs(overlaps.cosines), axis=1)  # each row begins with the term itself

        # Replace the terms that the others can stand in for.
        yield self._replaced(params, [weakest], sign, adapting_steps=TRIAL_STEPS)
        yield self._replaced(params, [weakest], sign, adapting_steps=0)
        yield self._replaced(params, [second_weakest], sign, adapting_steps=TRIAL_STEPS)
        yield self._replaced(params, most_alike[second_weakest, :LARGEST_CLUSTER], sign, adapting_steps=0)

        if overlaps.largest_cosines.max() > OVERLAPPING_COSINE:
            yield from self._splits(params, weakest, sign)
            yield from self._splits(params, second_weakest, sign)

        # If a pattern is left, replace every term in turn, with some of its neighbours.
        if self._fits_badly(end):
            for turn, number in enumerate(self.random.permutation(len(self.terms))):
                cluster = [number, *most_alike[number, : self.random.integers(1, LARGEST_CLUSTER + 1)]]
                yield self._replaced(params, cluster, sign, adapting_steps=TRIAL_STEPS // 2 if turn % 2 else 0)

    def _replaced(
        self, params: np.ndarray, numbers: Sequence[int] | np.ndarray, sign: int, adapting_steps: int
    ) -> Solution:
        """Return the end after some terms are dropped, the others take `adapting_steps`, and new ones are added."""
        is_off = np.isin(np.arange(len(self.terms)), numbers)
        return self._completed(self._descend(params, sign, adapting_steps, is_off), is_off, sign, self.no_init)

    def _splits(self, params: np.ndarray, dropped: int, sign: int) -> Iterator[Solution]:
        """Yield the ends after one term is `dropped`, and takes over half of another of its kind."""
        spare = self.terms[dropped]
        without_spare = self._descend(params, sign, SPLIT_STEPS, is_off=np.arange(len(self.terms)) == dropped)
        for number in self.random.permutation(len(self.terms))[:MOST_TERMS_TRIED]:
            term = self.terms[number]
            if number != dropped and term.like is spare.like:
                yield self._descend(self.model.split(without_spare.params, term, spare), sign, SPLIT_STEPS)

    def _with_other_widths(self, best: Solution, sign: int) -> list[Solution]:
        """Return ends from the `best` sum with one term made much wider or narrower, and held while the others adapt.

        Overlapping peaks can share out their area in several ways, as when a small peak between two others is really
        a broad one under both. Terms that are added one at a time tend to share it the same way in every attempt.
        """
        overlaps = self.model.overlaps(best.params)
        by_importance = np.argsort(overlaps.importance)
        touching = by_importance[overlaps.largest_cosines[by_importance] > TOUCHING_COSINE]
        all_widths = np.flatnonzero(self.is_width_or_rate & ~self.problem.model.linear)

        ends = []
        for number, factor in itertools.product(touching[:MOST_TERMS_TRIED], WIDTH_FACTORS):
            if not len(widths := np.intersect1d(self.terms[number].indices, all_widths)):
                continue
            start = best.params.copy()
            start[widths] *= factor
            is_held = np.isin(np.arange(len(start)), widths)
            lanes = Lanes(start, max_steps=TRIAL_STEPS).holding(is_held, *self.model.bounds(sign))
            end = self._minimum_from(self._run(lanes).params, sign=0)
            if makes_progress(end.mse, best.mse, self.rounding):
                ends += self._improved(end, sign=0)
            elif not is_as_low(end.mse, best.mse, self.rounding):  # a return to the best does not confirm it
                ends.append(end)
        return ends

    # Descents

    def _minimum_from(self, start: np.ndarray, sign: int) -> Solution:
        """Return the end of a full descent with every term on, and with any frequencies at their lowest aliases."""
        end = self._descend(start, sign, FINAL_STEPS)
        unaliased = lowest_aliases(self.subsample, ONLY_CURVE, end.params[None, None])[0, 0]
        if np.any(unaliased != end.params):
            return self._run(Lanes(unaliased, max_steps=FINAL_STEPS))
        return end

    def _descend(self, start: np.ndarray, sign: int, max_steps: int, is_off: np.ndarray | None = None) -> Solution:
        """Return the end of a descent within `TermModel.bounds`."""
        low, high = self.model.bounds(sign, is_off)
        may_reach_zero = self.is_width_or_rate & (low == 0) & (high > 0)
        low = np.where(may_reach_zero, start / MOST_NARROWING, low)
        return self._run(Lanes(np.clip(start, low, high), low=low, high=high, max_steps=max_steps))

    def _run(self, lane: Lanes) -> Solution:
        """Return the end of one descent, whose start is (p,)."""
        return descend_unprojected(self.problem, ONLY_CURVE, lane._replace(start=lane.start[None]))[0]
