"""The search: draw many starts, descend from the best, and vary the best minima until nothing better turns up."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxgd.core.status import Status
from jaxgd.search.aliases import lowest_aliases
from jaxgd.search.candidates import Draws, vary
from jaxgd.search.explorer import Explorer, best_of
from jaxgd.search.projection import MSE, PARAMS, STATUS
from jaxgd.search.summary import Survey
from jaxgd.solve.problem import Progress
from jaxgd.solve.signs import explains_nothing

# MSEs within this part of each other belong to the same minimum.
SAME = 1e-6


class Round(NamedTuple):
    drawn: int  # candidates that are scored
    tried: int  # the best of those, which get a few steps
    descents: int  # the best of those, which go on to the end
    unpicked: int = 0  # further descents from candidates taken as they come, which show the poorer minima


def thorough_rounds(starts: int | None, cost: float) -> list[Round]:
    """For one fit. `cost` is a candidate's, in rows, and shrinks the rounds for a long function that mixes rows."""
    if starts is None:
        shrink = int(np.clip(cost / 2048, 1, 16))
        usual = Round(2048 // shrink, 256 // shrink, 64 // min(shrink, 8))
        return [usual._replace(unpicked=usual.descents), *[usual] * 13]
    if starts < 16:
        return [Round(2048, 256, starts - starts // 2, starts // 2)]
    usual = Round(max(2048, starts), max(256, starts // 4), starts // 5)
    return [usual._replace(unpicked=starts - 3 * usual.descents), usual, usual]


def escalating_rounds(starts: int | None, nonlinear: int) -> list[Round]:
    """For many curves. Most are done after the first round, and the doubtful ones get ever more."""
    drawn, descents = 12 * nonlinear, 2 + nonlinear
    if starts is not None:
        return [Round(max(4 * drawn, 4 * starts), starts, starts)]
    sizes = [1, 2, 4, 8, 16, 16, 16, 16, 16, 16]
    return [Round(drawn * size, descents * size, descents * min(size, 2 + size // 4)) for size in sizes]


def search(
    survey: Survey,
    explorer: Explorer,
    given: np.ndarray,
    random: np.random.Generator,
    rounds: Sequence[Round],
    patience: int | None,
    progress: Progress | None = None,
) -> np.ndarray:
    """The ends of all descents, best first, as (curves, descents, results). Unused places have a status of NaN.

    `given` is (curves or 1, seeds, parameters), with NaN for what is not given. A curve is done after `patience` rounds
    with no gain, or more if its fit is in doubt. With None, all the rounds are run.
    """
    curves, size = len(survey.y), survey.problem.model.size
    nonlinear = int(np.sum(~survey.problem.model.linear))
    found = np.zeros((curves, 0, PARAMS + size))
    which, calm = np.arange(curves), np.zeros(curves, int)
    for number, effort in enumerate(rounds):
        seeds = given if len(given) == 1 else given[which]
        new = np.full((curves, effort.descents + effort.unpicked, PARAMS + size), np.nan)
        new[..., MSE] = np.inf
        new[which] = _descend(
            survey, explorer, which, _starts(survey, which, found[which], seeds, random, effort), effort
        )
        if number:
            gained = new[..., MSE].min(axis=1) < found[:, 0, MSE] * (1 - 100 * SAME) - survey.floor
            calm = np.where(gained, 0, calm + 1)
        found = best_of(np.concatenate([found, new], axis=1), found.shape[1] + new.shape[1])
        if patience is not None:
            which = which[calm[which] < _rounds_to_wait(survey, found, patience, nonlinear)[which]]
            if not len(which):
                break
        if progress and curves == 1:
            progress(number + 1, len(rounds), "search rounds")
    return found


def _rounds_to_wait(survey: Survey, found: np.ndarray, patience: int, nonlinear: int) -> np.ndarray:
    best = found[:, 0, MSE]
    reached = np.sum(found[..., MSE] <= (best * (1 + SAME) + survey.floor)[:, None], axis=1)
    empty = explains_nothing(best, survey.variance, survey.count, survey.problem.model.size)
    misses_a_pattern = best > (1 + 4 / np.sqrt(survey.count)) * survey.roughness + survey.floor
    doubtful = (reached < 2 + patience) | empty | misses_a_pattern
    return patience + (nonlinear > 2) * (1 + patience) + 2 * doubtful


def _starts(
    survey: Survey, which: np.ndarray, found: np.ndarray, seeds: np.ndarray, random: np.random.Generator, effort: Round
) -> np.ndarray:
    """Fresh candidates, some with the given values. After the first round, most are variations of the best minima."""
    shape = len(which), effort.drawn, survey.problem.model.size
    kept, signal = None, survey.deviation[which]
    if found.shape[1]:
        signal = survey.residuals(which, found[:, 0, PARAMS:])
        signal = np.where(signal.any(axis=1, keepdims=True), signal, survey.deviation[which])
        # One of each minimum, so that one that many descents reached does not crowd out the next.
        with np.errstate(invalid="ignore"):
            repeats = np.diff(found[..., MSE], axis=1, prepend=-np.inf) <= 1e-3 * found[..., MSE]
        distinct = found.copy()
        distinct[..., MSE] = np.where(repeats, np.inf, found[..., MSE])
        distinct = _promising(survey, distinct, min(16, found.shape[1]))
        rank = np.minimum(random.geometric(0.25, shape[:2]) - 1, distinct.shape[1] - 1)
        parents = np.take_along_axis(distinct, rank[..., None], 1)[..., PARAMS:]
        kept = vary(survey, parents, random)
        kept[:, : effort.drawn // 4] = np.nan
    if not np.isnan(seeds).all():
        kept = np.full(shape, np.nan) if kept is None else kept
        seeded = effort.drawn // (8 if found.shape[1] else 2)
        kept[:, :seeded] = seeds[:, np.arange(seeded) % seeds.shape[1]]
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
    scored = explorer.descend(which, starts, 0)
    # Variations start lower than fresh candidates and would crowd them out, so each quarter of the draw has its share.
    quarters = np.array_split(scored, 4 if effort.tried >= 8 else 1, axis=1)
    shares = np.diff(np.linspace(0, effort.tried, len(quarters) + 1).astype(int))
    found = np.concatenate([_promising(survey, *part) for part in zip(quarters, shares, strict=True)], axis=1)
    found = _promising(survey, explorer.descend(which, found[..., PARAMS:], 7), effort.descents)
    if effort.unpicked:
        usable = np.argsort(np.isinf(scored[:, ::-1, MSE]), axis=1, kind="stable")[:, : effort.unpicked, None]
        found = np.concatenate([found, np.take_along_axis(scored[:, ::-1], usable, 1)], axis=1)
    explorer.resume(which, found, 16)
    # A slow valley is followed only while it could still win.
    for limit, reach in ((32, np.inf if effort.unpicked else 30.0), (150, 1.5)):
        hopeful = np.nan_to_num(found[..., MSE]) / reach <= found[..., MSE].min(axis=1, keepdims=True)
        explorer.resume(which, found, limit, hopeful & (found[..., STATUS] == Status.OUT_OF_STEPS))
    lowest = lowest_aliases(survey, which, found[..., PARAMS:])
    moved = np.any(lowest != found[..., PARAMS:], axis=-1) & np.isfinite(found[..., MSE])
    found[..., PARAMS:] = lowest
    explorer.resume(which, found, 32, moved)
    return found
