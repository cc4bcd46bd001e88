"""Turns the ends of all the descents into a short list of distinct minima for each curve.

Ends that give the same curve are merged, by `jaxgd.solve.minima`. Each minimum that is listed will be polished on all
the rows, so the list is shorter for a long curve and for a large batch.
"""

import numpy as np

from jaxgd.core.status import Status
from jaxgd.problem import Problem
from jaxgd.search.budgets import SMALL_BATCH
from jaxgd.search.tolerances import CLOSE_RATIO
from jaxgd.solve.minima import lowest_of_same_minimum, rank_within_fit
from jaxgd.solve.solution import How, SearchSummary, Solution

# The most minima that are listed for a curve. Nobody reads more.
MOST_LISTED = 50
# The most rows times minima that polishing may take, so that it does not outlast the fit of a long curve.
MOST_POLISHED_ROWS = 4e6
# Whatever it costs, so many minima are listed if they are close to the best, since all the rows may reorder them.
CLOSE_MINIMA = 3
# So many of the lowest are listed even if no descent converged in them. One may be the best, in a slow valley.
UNCONVERGED_MINIMA = 2
# So many of each curve's best ends are kept unmerged. Twins give the same curve, so merging would lose them.
TWIN_CANDIDATES = 8


def listed_minima(problem: Problem, ends: Solution, rounding: np.ndarray) -> Solution:
    """Return the minima among a sorted list of `ends`, with the fields that `find_minima` describes.

    `rounding` is each curve's `Subsample.rounding`. A curve on which every descent failed gets a lane with parameters
    of one, so that the fit can go on to report the failure.
    """
    descents = np.bincount(ends.fit_index)
    rank = rank_within_fit(ends.fit_index)
    is_best = rank == 0
    minima = _merged(ends[np.isfinite(ends.mse) | is_best], rounding)
    is_listed = _deserves_polishing(problem, minima, best_mse=ends.mse[is_best])

    unlisted = np.bincount(minima.fit_index[~is_listed], minima.reached[~is_listed], len(descents))
    summary = SearchSummary(
        how=np.full(len(descents), How.SEARCH),
        starts=descents,
        unconverged=np.zeros_like(descents),  # the policy counts these, once it has judged the minima
        unlisted=unlisted.astype(int),
    )
    twin_candidates = np.full((len(descents), TWIN_CANDIDATES, ends.size), np.nan)
    is_candidate = rank < TWIN_CANDIDATES
    twin_candidates[ends.fit_index[is_candidate], rank[is_candidate]] = ends.params[is_candidate]

    listed = minima[is_listed]
    return Solution(
        params=problem.filled(np.where(np.isfinite(listed.mse)[:, None], listed.params, np.nan), 1.0),
        steps=listed.steps,
        fit_index=listed.fit_index,
        reached=listed.reached,
        search=summary[listed.fit_index],
        twins=twin_candidates[listed.fit_index],
    )


def _merged(ends: Solution, rounding: np.ndarray) -> Solution:
    """Return the lowest end, with `reached`, of each minimum that could be the best or in which a descent converged."""
    rounding = rounding[ends.fit_index]
    has_converged = ends.status == Status.CONVERGED
    lowest_of_end = lowest_of_same_minimum(ends.fit_index, ends.mse, ends.residual_hash, rounding)
    lowest, reached = np.unique(lowest_of_end, return_counts=True)  # by curve and best first, as the ends are
    is_kept = np.isin(lowest, lowest_of_end[has_converged]) | (
        rank_within_fit(ends.fit_index[lowest]) < UNCONVERGED_MINIMA
    )
    return ends[lowest[is_kept]].changed(reached=reached[is_kept])


def _deserves_polishing(problem: Problem, minima: Solution, best_mse: np.ndarray) -> np.ndarray:
    """Return for each of the `minima` whether there is time for it, or else it is close to its curve's `best_mse`."""
    affordable = 1
    if problem.curve_count <= SMALL_BATCH:
        affordable = np.clip(MOST_POLISHED_ROWS / problem.data.y.shape[1], 1, MOST_LISTED)
    rank = rank_within_fit(minima.fit_index)
    is_close = (rank < CLOSE_MINIMA) & (minima.mse < CLOSE_RATIO * best_mse[minima.fit_index])
    return (rank < affordable) | is_close
