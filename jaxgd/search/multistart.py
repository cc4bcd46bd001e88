"""Multistart: runs round after round of descents from random starts, until further rounds make no progress.

Many curves are searched side by side, and each drops out when it is done. A curve waits longer for progress if its
model has many nonlinear parameters, or if its best fit is in doubt. `rounds` has what happens within a round.
"""

from collections.abc import Sequence

import numpy as np

from jaxgd.problem import Progress
from jaxgd.search.budgets import Round
from jaxgd.search.ends import extended, makes_progress, unused_table
from jaxgd.search.projection import VariableProjection
from jaxgd.search.rounds import run_round
from jaxgd.search.subsample import Subsample
from jaxgd.search.tolerances import SIGNIFICANT_SCORE
from jaxgd.solve.minima import is_as_low
from jaxgd.solve.solution import Solution

# One round covers the space of up to this many nonlinear parameters well. With more, the search waits longer.
FEW_NONLINEAR_PARAMETERS = 2
# The best minimum is confirmed if this many descents reached it, and one more in a patient search.
CONFIRMING_DESCENTS = 2
# A curve whose best fit is unconfirmed or leaves a pattern waits for this many more rounds.
ROUNDS_FOR_DOUBT = 2


def multistart(
    subsample: Subsample,
    init: np.ndarray,
    random: np.random.Generator,
    rounds: Sequence[Round],
    *,
    patience: int | None,
    known_mse: np.ndarray,
    batch_size: int,
    progress: Progress | None,
) -> Solution:
    """Return the ends of all the descents on each curve of the `subsample`, as a sorted table.

    Args:
        init: (curves, starts, p) values that some of the starts take over.
        rounds: the most rounds that are run.
        patience: the fewest rounds without progress after which a curve is done: 0 or 1. With None, all are run.
        known_mse: (curves,) the lowest MSEs so far, which the first round has to beat to count as progress.
        batch_size: the curves of the whole fit, over which the calls of a host function are budgeted.
    """
    model = subsample.problem.model
    projection = VariableProjection(subsample.problem)
    curve_count = subsample.curve_count
    ends = unused_table(curve_count, 0, model.size)
    lowest_mse = known_mse.copy()
    rounds_without_progress = np.zeros(curve_count, int)
    active = np.arange(curve_count)

    for number, budget in enumerate(rounds, 1):
        new_ends = run_round(subsample, projection, active, ends, init[active], random, budget)
        ends = extended(ends, active, new_ends)

        if patience is not None:
            best_mse = ends.mse[active, 0]
            has_progressed = makes_progress(best_mse, lowest_mse[active], subsample.rounding[active])
            if patience == 0:  # a large batch does not chase ever better fits to noise
                has_progressed &= ~subsample.explains_nothing(active, best_mse)
            rounds_without_progress[active] = np.where(has_progressed, 0, rounds_without_progress[active] + 1)
            lowest_mse[active] = np.minimum(best_mse, lowest_mse[active])
            active = active[rounds_without_progress[active] < _rounds_to_wait(subsample, active, ends, patience)]
            if not len(active) or (model.host and model.host.has_spent(max(curve_count, batch_size))):
                break
        if progress and curve_count == 1:
            progress(number, len(rounds), "search rounds")
    return ends


def _rounds_to_wait(subsample: Subsample, curves: np.ndarray, ends: Solution, patience: int) -> np.ndarray:
    """Return how many rounds without progress each of the `curves` gets. `ends` is the sorted table of all curves."""
    mse = ends.mse[curves]
    best_mse = mse[:, 0]
    reached = np.sum(is_as_low(mse, best_mse[:, None], subsample.rounding[curves, None]), axis=1)
    is_unconfirmed = reached < CONFIRMING_DESCENTS + patience
    fits_badly = subsample.lack_of_fit(curves, ends.params[curves, 0], best_mse) > SIGNIFICANT_SCORE

    is_hard = np.sum(~subsample.problem.model.linear) > FEW_NONLINEAR_PARAMETERS
    usual_wait = 2 * patience + 1 if is_hard else patience
    return usual_wait + ROUNDS_FOR_DOUBT * (is_unconfirmed | fits_badly)
