"""The search: draw many starts, descend from the best, and vary the best minima until nothing better turns up."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxgd.core.status import Status
from jaxgd.problem import Problem, Progress
from jaxgd.runtime.program import Lanes
from jaxgd.search.projection import MSE, PARAMS, STATUS, STEPS, Explorer, best_of, descend_whole
from jaxgd.search.starts import Draws, lowest_aliases, vary
from jaxgd.search.subsample import SIGNIFICANT, Survey, samples
from jaxgd.solve.flags import explains_nothing

# MSEs within this part of each other belong to one minimum, and a round gains if it lowers the best by the second.
SAME, GAIN = 1e-6, 1e-4
# The steps of the stages of a round. The first shows which way a start leads, and the second ends most descents.
FIRST_STEPS, SECOND_STEPS = 7, 16
# A slow valley is followed for so many more steps, while its MSE is within this factor of the best.
SLOW_STAGES = (32, 30.0), (150, 1.5)
# Variations are of so many minima, which differ by this part of their MSE. Each is chosen this much less than the last.
PARENTS, PARENTS_APART, RARER = 16, 1e-3, 0.25
MOST_ROUNDS = 14  # a search that still gains after these is lost among countless minima
# Of a pilot's answers, so many are tried as the start for all. It must lead to the best minimum on this share of them.
TRIED_FOR_ALL, ENOUGH_HITS = 6, 0.5
# A miss of this much χ² that nothing shows makes the neighbours' start unsafe. Noise alone gives rivals closer than it.
SILENT_MISS = 9
RIVALS_TRIED = 3  # pilot curves whose two best minima are tried on the rest
# A widening stretch begins with this many rows for each parameter, and grows by this factor at most so many times.
LEAST_ROWS, WIDENING, MOST_WIDENINGS = 5, 1.6, 14


class Round(NamedTuple):
    drawn: int  # candidates that are scored
    tried: int  # the best of those, which get a few steps
    descents: int  # the best of those, which go on to the end
    unpicked: int = 0  # further descents from candidates taken as they come, which show the poorer minima
    thorough: bool = True  # whether slow valleys are followed


# For one fit. It takes some 20 ms on a hundred rows, and finds most minima of up to four nonlinear parameters.
USUAL = Round(2048, 256, 64)


def thorough_rounds(starts: int | None, rows: int) -> list[Round]:
    """For one fit. The rounds shrink for a long function that mixes rows, which cannot be given a sample."""
    if starts is None:
        shrink = int(np.clip(rows / 2048, 1, 16))
        usual = Round(USUAL.drawn // shrink, USUAL.tried // shrink, USUAL.descents // min(shrink, 8))
        return [usual._replace(unpicked=usual.descents), *[usual] * (MOST_ROUNDS - 1)]
    if starts < 16:
        return [USUAL._replace(descents=starts - starts // 2, unpicked=starts // 2)]
    usual = Round(max(USUAL.drawn, starts), max(USUAL.tried, starts // 4), starts // 5)
    return [usual._replace(unpicked=starts - 3 * usual.descents), usual, usual]


def escalating_rounds(starts: int | None, nonlinear: int, patience: int) -> list[Round]:
    """For many curves. Most are done after the first round, and the doubtful ones get ever more."""
    drawn, descents = 12 * nonlinear, 2 + nonlinear
    if starts is not None:
        return [Round(max(4 * drawn, 4 * starts), starts, starts)]
    sizes = [1, 2, 4, 8, *[16] * 6][2 * patience :]
    return [Round(drawn * size, descents * size, descents * min(size, 2 + size // 4)) for size in sizes]


def brief_round(nonlinear: int) -> Round:
    """For a curve of many that already fits as well as its noise allows."""
    return Round(8 * nonlinear, 2, 1, thorough=False)


def frugal_rounds(starts: int | None, nonlinear: int) -> list[Round]:
    """For a host function or an ODE, each value of which takes a thousand times as long as a formula's."""
    if starts is not None:
        return [Round(max(128 * nonlinear, starts), starts, starts)]
    return [Round(128 * nonlinear, 4 * nonlinear, 2 + nonlinear)] * (MOST_ROUNDS // 2)


def search(
    survey: Survey,
    given: np.ndarray,
    random: np.random.Generator,
    rounds: Sequence[Round],
    patience: int | None,
    progress: Progress | None = None,
    known: Any = np.inf,
    batch: int = 1,
) -> np.ndarray:
    """The ends of all descents, best first, as (curves, descents, results). Unused places have a status of NaN.

    `given` is (curves, seeds, parameters), with NaN for what is not given. A curve is done after `patience` rounds
    with no gain, or more if its fit is in doubt. With None, all the rounds are run. `known` are MSEs to beat.
    A host function's calls are counted over the whole `batch`, of which these curves may be a few.
    """
    curves, explorer = len(survey.y), Explorer(survey.problem, survey.curves)
    found = np.zeros((curves, 0, PARAMS + survey.problem.model.size))
    which, calm, lowest = np.arange(curves), np.zeros(curves, int), np.zeros(curves) + known
    for number, effort in enumerate(rounds):
        new = _descend(
            survey, explorer, which, _starts(survey, which, found[which], given[which], random, effort), effort
        )
        found = joined(found, which, new)
        best = found[which, 0, MSE]
        gained = best < lowest[which] * (1 - GAIN) - survey.floor[which]
        if not patience:  # a batch does not chase ever better fits to noise
            gained &= ~explains_nothing(best, survey.variance[which], survey.count[which], survey.problem.model.size)
        calm[which], lowest[which] = np.where(gained, 0, calm[which] + 1), np.minimum(best, lowest[which])
        if patience is not None:
            which = which[calm[which] < _rounds_to_wait(survey, which, found[which], patience)]
            if not len(which) or ((host := survey.problem.model.host) and host.has_spent(max(curves, batch))):
                break
        if progress and curves == 1:
            progress(number + 1, len(rounds), "search rounds")
    return found


def joined(found: np.ndarray, which: np.ndarray, new: np.ndarray) -> np.ndarray:
    """With the `new` ends of the curves `which`, best first."""
    unused = np.full((len(found), *new.shape[1:]), np.nan)
    unused[..., MSE] = np.inf
    both = np.concatenate([found, unused], axis=1)
    both[which] = best_of(np.concatenate([found[which], new], axis=1), both.shape[1])
    return both


def doubt(survey: Survey, which: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The pattern that each end leaves, in standard errors, or infinity if it explains nothing."""
    mse, size = ends[:, MSE], survey.problem.model.size
    empty = explains_nothing(mse, survey.variance[which], survey.count[which], size) | np.isinf(mse)
    return np.where(empty, np.inf, survey.pattern(which, ends[:, PARAMS:], mse))


def _rounds_to_wait(survey: Survey, which: np.ndarray, found: np.ndarray, patience: int) -> np.ndarray:
    reached = np.sum(found[..., MSE] <= (found[:, 0, MSE] * (1 + SAME) + survey.floor[which])[:, None], axis=1)
    doubtful = (reached < 2 + patience) | (doubt(survey, which, found[:, 0]) > SIGNIFICANT)
    return patience + (np.sum(~survey.problem.model.linear) > 2) * (1 + patience) + 2 * doubtful


def from_neighbours(
    survey: Survey, pilot: np.ndarray, answers: np.ndarray, rest: np.ndarray, whole: bool
) -> tuple[np.ndarray, np.ndarray] | None:
    """One end for each curve of the `rest`, from the answer that best serves the `pilot`, and which are in doubt.

    It is None if the pilot's curves are too unlike for that. A `whole` descent does not solve the linear parameters.
    """

    def descend(which: np.ndarray, starts: np.ndarray) -> np.ndarray:
        limit = SECOND_STEPS + SLOW_STAGES[0][0]
        if whole:
            return descend_whole(survey.problem, which, Lanes(starts, max_steps=limit))
        return Explorer(survey.problem, survey.curves).descend(which, starts[:, None], limit)[:, 0]

    # A model that misses the same thing in every curve leaves a pattern in its best fits too.
    left = doubt(survey, pilot, answers)
    usual = left[np.isfinite(left)]
    most = SIGNIFICANT + max(0.0, float(np.median(usual))) if len(usual) else SIGNIFICANT

    starts = answers[np.argsort(answers[:, MSE] / survey.variance[pilot])[:TRIED_FOR_ALL], PARAMS:]
    which, best = pilot.repeat(len(starts)), answers[:, MSE].repeat(len(starts))
    trials = descend(which, np.tile(np.nan_to_num(starts), (len(pilot), 1)))
    missed = ((trials[:, MSE] - survey.floor[which]) / best - 1) * survey.count[which]
    silent = (missed > SILENT_MISS) & (doubt(survey, which, trials) <= most)
    hits, unsafe, steps = (part.reshape(len(pilot), -1) for part in (~(missed > GAIN), silent, trials[:, STEPS]))
    chosen = np.lexsort((steps.sum(axis=0), -hits.sum(axis=0), unsafe.any(axis=0)))[0]
    if unsafe[:, chosen].any() or hits[:, chosen].mean() < ENOUGH_HITS:
        return None
    ends = descend(rest, np.broadcast_to(starts[chosen], (len(rest), starts.shape[1])))
    aliased = np.any(lowest_aliases(survey, rest, ends[:, None, PARAMS:])[:, 0] != ends[:, PARAMS:], axis=1)
    noisy = ends[:, MSE] > answers[:, MSE].max() * (1 + SIGNIFICANT / np.sqrt(survey.count[rest])) + survey.floor[rest]
    return ends, aliased | noisy | ~(doubt(survey, rest, ends) <= most)


def from_rivals(
    survey: Survey, pilot: np.ndarray, pilot_ends: np.ndarray, rest: np.ndarray, ends: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """More ends for those of the `rest` that have another minimum about as good as the one in `ends`, or better.

    Where two minima compete on a curve of the `pilot`, noise decides between them on the others. So both are starts.
    The result is empty, or has those curves and their (curves, descents, results).
    """
    excess = _excess_chi2(survey, pilot, pilot_ends, pilot_ends[:, 0])
    closest = np.argsort(excess.min(axis=1))[:RIVALS_TRIED]
    closest = closest[excess[closest].min(axis=1) < SILENT_MISS]
    if not len(closest):
        return []
    starts = np.concatenate([pilot_ends[closest, 0], pilot_ends[closest, excess[closest].argmin(axis=1)]])[:, PARAMS:]
    starts = np.broadcast_to(starts, (len(rest), *starts.shape))
    trials = Explorer(survey.problem, survey.curves).descend(rest, starts, SECOND_STEPS + SLOW_STAGES[0][0])
    contested = _excess_chi2(survey, rest, trials, ends).min(axis=1) < SILENT_MISS
    return [(rest[contested], trials[contested])] if contested.any() else []


def _excess_chi2(survey: Survey, which: np.ndarray, ends: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """How much worse each curve's `ends` are than its `reference`. Infinite unless they are other minima."""
    ratio = ends[..., MSE] / (reference[:, MSE] + survey.floor[which])[:, None]
    is_other = (np.abs(ratio - 1) > GAIN) & (ends[..., STATUS] == Status.CONVERGED)
    is_other &= (reference[:, MSE] > survey.floor[which])[:, None]
    return np.where(is_other, (ratio - 1) * survey.count[which, None], np.inf)


def may_miss_a_wave(survey: Survey, ends: np.ndarray) -> np.ndarray:
    """A wave that is fast for its rows looks like noise, so a fit that leaves most of the variance is in doubt too."""
    return (doubt(survey, np.arange(len(ends)), ends) > SIGNIFICANT) | (ends[:, MSE] > survey.variance / 2)


def by_widening(survey: Survey, whole: Problem, random: np.random.Generator, effort: Round) -> np.ndarray:
    """Ends for a wave whose frequency changes. Its valley is narrow only over many cycles, so a few are fitted first.

    Each wider stretch of the `whole` curves is searched from the last one's minima. One series of them begins at the
    least input, and one where the signal is strongest.
    """
    data, every, model = whole.data, np.arange(len(survey.y)), whole.model
    x = np.broadcast_to(data.columns[0].reshape(*data.columns[0].shape[:2], -1)[..., 0], data.y.shape)
    strongest = np.nanargmax(np.abs(data.y - np.nanmean(data.y, axis=1, keepdims=True)), axis=1)
    count, unseeded = np.sum(~np.isnan(data.y), axis=1, keepdims=True), np.full((len(every), 1, model.size), np.nan)
    levels = int(np.clip(np.log(count.max() / (LEAST_ROWS * model.size)) / np.log(WIDENING), 0, MOST_WIDENINGS))
    result = np.zeros((len(every), 0, PARAMS + model.size))
    for distance in (np.abs(x), np.abs(x - x[every, strongest, None])):
        rank, found = (
            np.argsort(np.argsort(np.where(np.isnan(data.y), np.inf, distance), axis=1), axis=1),
            result[:, :0],
        )
        for level in range(levels, -1, -1):
            part = whole.on(data._replace(y=np.where(rank < count / WIDENING**level + model.size, data.y, np.nan)))
            stretch = Survey(part, samples(part, random)) if level else survey
            explorer = Explorer(whole, stretch.curves)
            if found.shape[1]:
                found = explorer.descend(every, _parents(stretch, found)[..., PARAMS:], SLOW_STAGES[0][0])
                found = best_of(found, found.shape[1])
            starts = _starts(stretch, every, found, unseeded, random, effort)
            found = joined(found, every, _descend(stretch, explorer, every, starts, effort))
        result = joined(result, every, found)
        if not may_miss_a_wave(survey, result[:, 0]).any():
            break
    return result


def _parents(survey: Survey, found: np.ndarray) -> np.ndarray:
    """One end of each of the best minima, so that one that many descents reached does not crowd out the next."""
    repeats = np.diff(found[..., MSE], axis=1, prepend=-np.inf) <= PARENTS_APART * found[..., MSE]
    distinct = found.copy()
    distinct[..., MSE] = np.where(repeats, np.inf, found[..., MSE])
    return _promising(survey, distinct, min(PARENTS, found.shape[1]))


def _starts(
    survey: Survey, which: np.ndarray, found: np.ndarray, seeds: np.ndarray, random: np.random.Generator, effort: Round
) -> np.ndarray:
    """Fresh candidates, some with the given values. After the first round, most are variations of the best minima."""
    shape = len(which), effort.drawn, survey.problem.model.size
    kept, signal = None, survey.deviation[which]
    if found.shape[1]:
        signal = survey.residuals(which, found[:, 0, PARAMS:])
        signal = np.where(signal.any(axis=1, keepdims=True), signal, survey.deviation[which])
        distinct = _parents(survey, found)
        rank = np.minimum(random.geometric(RARER, shape[:2]) - 1, distinct.shape[1] - 1)
        parents = np.take_along_axis(distinct, rank[..., None], 1)[..., PARAMS:]
        kept = vary(survey, parents, random)
        kept[:, : effort.drawn // 4] = np.nan
    if not np.isnan(seeds).all():
        kept = np.full(shape, np.nan) if kept is None else kept
        seeded = effort.drawn // (8 if found.shape[1] else 2)
        places = np.arange(seeded)
        copies = seeds[:, places % seeds.shape[1]]
        # Further copies of a seed that leaves nothing to draw would all be one start, and crowd out the others.
        is_repeat = ~np.isnan(copies[..., ~survey.problem.model.linear]).any(axis=2) & (places >= seeds.shape[1])
        kept[:, :seeded] = np.where(is_repeat[..., None], kept[:, :seeded], copies)
    return Draws(survey, which, effort.drawn, random, signal).draw(kept)


def _promising(survey: Survey, found: np.ndarray, count: int) -> np.ndarray:
    """By turns the lowest, and the lowest whose amplitudes all have one sign.

    Terms that cancel each other lower the MSE fastest, but seldom lead to the best minimum of a sum of peaks or decays.
    """
    amplitudes = survey.graph.amplitudes
    if len(amplitudes) < 2:
        return best_of(found, count)
    mse = found[..., MSE]
    mixed = np.abs(np.sign(found[..., PARAMS:][..., amplitudes]).sum(axis=-1)) != len(amplitudes)
    ranks = [np.argsort(np.argsort(key, axis=1), axis=1) for key in (mse, np.where(mixed, np.inf, mse))]
    turn = np.where(np.isinf(mse), np.inf, np.where(mixed, ranks[0], np.minimum(ranks[0], ranks[1] + 0.5)))
    return np.take_along_axis(found, np.argsort(turn, axis=1)[:, :count, None], 1)


def _descend(survey: Survey, explorer: Explorer, which: np.ndarray, starts: np.ndarray, effort: Round) -> np.ndarray:
    """Successive halving: each stage takes more steps from fewer starts."""
    scored = explorer.score(which, starts)
    # Variations start lower than fresh candidates and would crowd them out, so each quarter of the draw has its share.
    quarters = np.array_split(scored, 4 if effort.tried >= 8 else 1, axis=1)
    shares = np.diff(np.linspace(0, effort.tried, len(quarters) + 1).astype(int))
    found = np.concatenate([_promising(survey, *part) for part in zip(quarters, shares, strict=True)], axis=1)
    found = _promising(survey, explorer.descend(which, found[..., PARAMS:], FIRST_STEPS), effort.descents)
    if effort.unpicked:
        usable = np.argsort(np.isinf(scored[:, ::-1, MSE]), axis=1, kind="stable")[:, : effort.unpicked, None]
        found = np.concatenate([found, np.take_along_axis(scored[:, ::-1], usable, 1)], axis=1)
    explorer.resume(which, found, SECOND_STEPS)
    stages = ((SLOW_STAGES[0][0], np.inf), *SLOW_STAGES[1:]) if effort.unpicked else SLOW_STAGES
    for limit, reach in stages if effort.thorough else ():
        hopeful = np.nan_to_num(found[..., MSE]) / reach <= found[..., MSE].min(axis=1, keepdims=True)
        explorer.resume(which, found, limit, hopeful & (found[..., STATUS] == Status.OUT_OF_STEPS))
    lowest = lowest_aliases(survey, which, found[..., PARAMS:])
    moved = np.any(lowest != found[..., PARAMS:], axis=-1) & np.isfinite(found[..., MSE])
    found[..., PARAMS:] = lowest
    explorer.resume(which, found, SLOW_STAGES[0][0], moved)
    return found
