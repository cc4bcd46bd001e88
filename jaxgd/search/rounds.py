"""One round of the multistart: draw many candidates, and give ever more steps to ever fewer of them.

That schedule is successive halving (Jamieson and Talwalkar, "Non-stochastic best arm identification and hyperparameter
optimization", 2016). After the first round, most candidates are variations of the best minima so far, the *parents*:
they keep a parent's values but for a few that are drawn again.

Candidates are (curves, candidates, p), and ends are the tables of `ends`.
"""

import numpy as np

from jaxgd.core.status import Status
from jaxgd.search.aliases import lowest_aliases
from jaxgd.search.budgets import (
    FOLLOW_UP_STEPS,
    MAIN_STEPS,
    SCREENING_STEPS,
    VALLEY_STEPS,
    Round,
)
from jaxgd.search.ends import picked
from jaxgd.search.projection import VariableProjection
from jaxgd.search.starts import StartSampler, with_parts_to_redraw
from jaxgd.search.subsample import Subsample
from jaxgd.search.tolerances import FOLLOW_UP_RATIO, PARENT_SEPARATION, VALLEY_RATIO
from jaxgd.solve.solution import Solution

# The most minima that are varied. With the next constant, the last of them is chosen about once in 75 times.
MOST_PARENTS = 16
# The share of the variations that come from the best parent. Each later one has this share of what is left.
BEST_PARENT_SHARE = 0.25
# The candidates are screened in this many blocks. The first is drawn from scratch in every round.
BLOCKS = 4
# The share of the first round's candidates that take over the values in init. The rest guard against a poor guess.
FIRST_INIT_SHARE = 1 / 2
# The same in a later round, when those values have had their chance.
LATER_INIT_SHARE = 1 / 8


def run_round(
    subsample: Subsample,
    projection: VariableProjection,
    curves: np.ndarray,
    earlier: Solution,
    init: np.ndarray,
    random: np.random.Generator,
    budget: Round,
) -> Solution:
    """Return the new ends of one round, as an unsorted table with a row for each of the `curves`.

    `earlier` is the sorted table of the ends so far, for every curve of the subsample. `init` is (curves, starts, p).
    """
    candidates = _candidates(subsample, curves, earlier, init, random, budget.drawn)
    scored = projection.score(curves, candidates)
    screened = projection.descend(curves, _best_of_each_block(subsample, scored, budget.screened), SCREENING_STEPS)
    ends = picked(screened, _most_promising(subsample, screened.mse, screened.params, budget.descents))
    if budget.unselected:
        ends = Solution.concatenate([ends, _last_finite(scored, budget.unselected)], axis=1)

    projection.resume(curves, ends, ends.status == Status.OUT_OF_STEPS, MAIN_STEPS)
    if budget.follows_up:
        # Unselected descents are there to show the poorer minima, so a high MSE does not stop them yet.
        follow_up_ratio = np.inf if budget.unselected else FOLLOW_UP_RATIO
        projection.resume(curves, ends, _is_worth_continuing(ends, follow_up_ratio), FOLLOW_UP_STEPS)
        projection.resume(curves, ends, _is_worth_continuing(ends, VALLEY_RATIO), VALLEY_STEPS)

    unaliased = lowest_aliases(subsample, curves, ends.params)
    has_moved = np.any(unaliased != ends.params, axis=-1) & np.isfinite(ends.mse)
    ends.params = unaliased
    projection.resume(curves, ends, has_moved, FOLLOW_UP_STEPS)
    return ends


def parents_among(subsample: Subsample, mse: np.ndarray, params: np.ndarray) -> np.ndarray:
    """Return the (curves, parents, p) parameters of the most promising minima, from those fields of a sorted table.

    Each valley comes once, so that one which many descents reached does not crowd out the next. This is not the test
    for the same minimum in `jaxgd.solve.minima`. It is far looser, since most of these descents are unfinished.
    """
    is_near_previous = np.diff(mse, axis=1, prepend=-np.inf) <= PARENT_SEPARATION * mse
    positions = _most_promising(subsample, np.where(is_near_previous, np.inf, mse), params, MOST_PARENTS)
    return np.take_along_axis(params, positions[..., None], axis=1)


def _candidates(
    subsample: Subsample,
    curves: np.ndarray,
    earlier: Solution,
    init: np.ndarray,
    random: np.random.Generator,
    count: int,
) -> np.ndarray:
    """Return `count` candidates for each curve: some that complete `init`, some from scratch, and then variations."""
    model = subsample.problem.model
    is_first_round = earlier.mse.shape[1] == 0
    signal = subsample.deviation[curves]
    kept = None  # the values that are not drawn, with NaN for those that are
    if not is_first_round:
        params = earlier.params[curves]
        residuals = subsample.residuals(curves, params[:, 0])
        signal = np.where(residuals.any(axis=1, keepdims=True), residuals, signal)
        parents = parents_among(subsample, earlier.mse[curves], params)
        ranks = np.minimum(random.geometric(BEST_PARENT_SHARE, (len(curves), count)) - 1, parents.shape[1] - 1)
        kept = with_parts_to_redraw(model, np.take_along_axis(parents, ranks[..., None], axis=1), random)
        kept[:, : count // BLOCKS] = np.nan

    if not np.isnan(init).all():
        if kept is None:
            kept = np.full((len(curves), count, model.size), np.nan)
        share = FIRST_INIT_SHARE if is_first_round else LATER_INIT_SHARE
        _copy_init_into(kept[:, : int(share * count)], init, model.linear)
    return StartSampler(subsample, curves, count, random, signal).draw(kept)


def _copy_init_into(kept: np.ndarray, init: np.ndarray, is_linear: np.ndarray) -> None:
    """Overwrite the candidates in `kept` with the starts in `init`, which take turns."""
    positions = np.arange(kept.shape[1])
    copies = init[:, positions % init.shape[1]]
    # Further copies of a start that leaves nothing to draw would all be the same, and crowd out the others.
    is_complete = ~np.isnan(copies[..., ~is_linear]).any(axis=2)
    is_repeat = is_complete & (positions >= init.shape[1])
    kept[:] = np.where(is_repeat[..., None], kept, copies)


def _best_of_each_block(subsample: Subsample, scored: Solution, count: int) -> np.ndarray:
    """Return the (curves, count, p) parameters of the candidates that are to be screened.

    Variations score better than candidates from scratch, and would crowd them out. So each block of the candidates has
    an equal share, as long as that is at least two.
    """
    blocks = BLOCKS if count >= 2 * BLOCKS else 1
    shares = np.diff(np.linspace(0, count, blocks + 1).astype(int))
    mse_blocks = np.array_split(scored.mse, blocks, axis=1)
    params_blocks = np.array_split(scored.params, blocks, axis=1)
    chosen = []
    for mse, params, share in zip(mse_blocks, params_blocks, shares, strict=True):
        positions = _most_promising(subsample, mse, params, share)
        chosen.append(np.take_along_axis(params, positions[..., None], axis=1))
    return np.concatenate(chosen, axis=1)


def _most_promising(subsample: Subsample, mse: np.ndarray, params: np.ndarray, count: int) -> np.ndarray:
    """Return the (curves, count) positions of the best points, given their (curves, points) `mse` and their `params`.

    The lowest points take turns with the lowest whose amplitudes all have one sign. Terms that cancel each other lower
    the MSE fastest, but seldom lead to the best minimum of a sum of peaks or decays.
    """
    amplitudes = subsample.graph.amplitudes
    if len(amplitudes) < 2:
        return np.argsort(mse, axis=1, kind="stable")[:, :count]
    has_mixed_signs = np.abs(np.sign(params[..., amplitudes]).sum(axis=-1)) != len(amplitudes)
    overall_rank = ranks_in_rows(mse)
    one_sign_rank = ranks_in_rows(np.where(has_mixed_signs, np.inf, mse))
    turn = np.where(has_mixed_signs, overall_rank, np.minimum(overall_rank, one_sign_rank + 0.5))
    return np.argsort(np.where(np.isinf(mse), np.inf, turn), axis=1)[:, :count]


def ranks_in_rows(values: np.ndarray) -> np.ndarray:
    """Return the position that each of the (curves, entries) `values` would have if its row were sorted."""
    return np.argsort(np.argsort(values, axis=1), axis=1)


def _last_finite(scored: Solution, count: int) -> Solution:
    """Return each curve's last `count` candidates with a finite MSE. Unlike the first, they do not come from init."""
    from_the_end = np.argsort(np.isinf(scored.mse[:, ::-1]), axis=1, kind="stable")[:, :count]
    return picked(scored, scored.mse.shape[1] - 1 - from_the_end)


def _is_worth_continuing(ends: Solution, ratio: float) -> np.ndarray:
    """Return (curves, descents) flags for the unfinished descents whose MSE is within `ratio` of their curve's best."""
    is_near_best = np.nan_to_num(ends.mse) / ratio <= ends.mse.min(axis=1, keepdims=True)
    return is_near_best & (ends.status == Status.OUT_OF_STEPS)
