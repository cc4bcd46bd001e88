"""Searches for a wave whose frequency changes, such as a chirp, by continuation in the range of the data.

Over many cycles the best minimum lies in a valley that is too narrow to hit by chance, and no periodogram points to it.
Over a few cycles the valley is wide. So a short *window* of rows is searched first, and each wider one starts from the
minima of the last. Ends are the tables of `ends`.
"""

import numpy as np

from jaxgd.problem import Problem
from jaxgd.search.budgets import FOLLOW_UP_STEPS, Round
from jaxgd.search.ends import best_first, extended, unused_table
from jaxgd.search.projection import VariableProjection
from jaxgd.search.rounds import parents_among, ranks_in_rows, run_round
from jaxgd.search.row_sampling import sampled_rows
from jaxgd.search.subsample import Subsample, first_input
from jaxgd.search.tolerances import MOST_UNEXPLAINED_BY_WAVE, SIGNIFICANT_SCORE
from jaxgd.solve.solution import Solution

# The first window has about this many rows for each parameter, which is just enough to determine them.
FIRST_ROWS_PER_PARAMETER = 5
# Each window is wider by this factor. With a larger one, the phase could slip by a cycle in the new rows.
WIDENING_FACTOR = 1.6
# The most times that it widens, which is by a factor of 700 in all. Each costs a round.
MOST_WIDENINGS = 14


def may_miss_a_wave(subsample: Subsample, ends: Solution) -> np.ndarray:
    """Return for each curve whether the best of its sorted `ends` is in doubt.

    A wave that is fast for its rows leaves no pattern between neighbours, so a large MSE is a doubt too.
    """
    best_mse = ends.mse[:, 0]
    scores = subsample.lack_of_fit(np.arange(len(ends)), ends.params[:, 0], best_mse)
    return (scores > SIGNIFICANT_SCORE) | (best_mse > MOST_UNEXPLAINED_BY_WAVE * subsample.y_variance)


def search_by_widening(subsample: Subsample, whole: Problem, random: np.random.Generator, budget: Round) -> Solution:
    """Return a sorted table of ends on the `subsample`. Windows are cut from `whole`, which has all the rows.

    The windows grow from the input nearest zero, where the terms of a polynomial phase are easiest to tell apart. If
    that leaves a doubt, they grow again from where the signal is strongest.
    """
    y = whole.data.y
    x = np.broadcast_to(first_input(whole.data), y.shape)
    curves = np.arange(subsample.curve_count)
    strongest_rows = np.nanargmax(np.abs(y - np.nanmean(y, axis=1, keepdims=True)), axis=1)

    ends = unused_table(len(curves), 0, whole.model.size)
    for centre in (0, x[curves, strongest_rows, None]):
        ends = extended(ends, curves, _widen(subsample, whole, np.abs(x - centre), random, budget))
        if not may_miss_a_wave(subsample, ends).any():
            break
    return ends


def _widen(
    subsample: Subsample, whole: Problem, distances: np.ndarray, random: np.random.Generator, budget: Round
) -> Solution:
    """Return the sorted ends of one series of windows, which take in the rows by their (curves, rows) `distances`."""
    data = whole.data
    size = whole.model.size
    curves = np.arange(subsample.curve_count)
    is_absent = np.isnan(data.y)
    n = np.sum(~is_absent, axis=1, keepdims=True)
    row_ranks = ranks_in_rows(np.where(is_absent, np.inf, distances))
    needed_widenings = np.log(n.max() / (FIRST_ROWS_PER_PARAMETER * size)) / np.log(WIDENING_FACTOR)
    no_init = np.full((len(curves), 1, size), np.nan)

    ends = unused_table(len(curves), 0, size)
    for widenings_left in range(int(np.clip(needed_widenings, 0, MOST_WIDENINGS)), -1, -1):
        window = subsample
        if widenings_left:
            is_inside = row_ranks < n / WIDENING_FACTOR**widenings_left + size
            narrowed = whole.on(data._replace(y=np.where(is_inside, data.y, np.nan)))
            window = Subsample(narrowed, sampled_rows(narrowed, random))
        projection = VariableProjection(window.problem)
        if ends.mse.shape[1]:  # carry the last window's minima over to this one
            parents = parents_among(window, ends.mse, ends.params)
            ends = best_first(projection.descend(curves, parents, FOLLOW_UP_STEPS))
        ends = extended(ends, curves, run_round(window, projection, curves, ends, no_init, random, budget))
    return ends
