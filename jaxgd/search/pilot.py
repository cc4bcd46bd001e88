"""Spares most curves of a large batch their search, by starting them from the answers of a few: the *pilot*.

The curves of a batch are usually alike, so one good start serves nearly all of them.

1. The pilot's curves are chosen at random, and searched in full.
2. Its best answers are each tried as the start on all of its curves, where the right result is known. A start is
   unsafe if it ever ends in a poorer minimum whose residuals look fine, since nothing would show that on other curves.
3. Every other curve descends once from the best safe start. Those whose residuals then look wrong are searched in full.
4. If two minima are about equally good on a pilot curve, then noise decides between them, and both are tried on all.
"""

import numpy as np

from jaxgd.core.status import Status
from jaxgd.runtime.program import Lanes
from jaxgd.search.aliases import lowest_aliases
from jaxgd.search.budgets import FOLLOW_UP_STEPS, MAIN_STEPS
from jaxgd.search.ends import as_list
from jaxgd.search.projection import VariableProjection, descend_unprojected
from jaxgd.search.subsample import Subsample
from jaxgd.search.tolerances import LEAST_PILOT_SUCCESS, SIGNIFICANT_CHI2, SIGNIFICANT_SCORE
from jaxgd.solve.minima import is_as_low
from jaxgd.solve.solution import Solution

# The pilot has one curve in this many. It then costs about as much as one descent on each of the others.
CURVES_PER_PILOT_CURVE = 256
# With fewer curves than this, it would say little of how often a start fails.
SMALLEST_PILOT = 12
# More than this would say little more.
LARGEST_PILOT = 48
# So many of the pilot's answers are tried as the start for all. Each costs a descent on every pilot curve.
STARTS_TRIED = 6
# So many pilot curves have their two best minima tried on the others. Each costs two descents on every curve.
CONTESTS_TRIED = 3
# The steps of a descent from another curve's answer.
MAX_STEPS = MAIN_STEPS + FOLLOW_UP_STEPS


def choose_pilot(curve_count: int, random: np.random.Generator) -> np.ndarray:
    """Return the rising indices of the curves that are searched first."""
    size = np.clip(curve_count // CURVES_PER_PILOT_CURVE, SMALLEST_PILOT, LARGEST_PILOT)
    return np.sort(random.choice(curve_count, size, replace=False))


class Pilot:
    """The curves of a batch that have been searched, and what their ends say about the others."""

    def __init__(self, subsample: Subsample, curves: np.ndarray, ends: Solution, is_termwise: bool) -> None:
        """`subsample` has the whole batch, and `ends` is the sorted table of the pilot's `curves` within it.

        A model that `is_termwise` was searched without variable projection, which is then not compiled for it here.
        """
        self.subsample = subsample
        self.curves = curves
        self.ends = ends
        self.best = ends[:, 0]
        self.is_termwise = is_termwise

        # A model that misses the same thing in every curve leaves a pattern in its best fits too.
        scores = subsample.lack_of_fit(curves, self.best.params, self.best.mse)
        scores = scores[np.isfinite(scores)]
        usual_score = max(0.0, float(np.median(scores))) if len(scores) else 0.0
        self.highest_normal_score = usual_score + SIGNIFICANT_SCORE

    def descend(self, curves: np.ndarray, starts: np.ndarray) -> Solution:
        """Return one end for each of the `curves`, from (curves, p) `starts` or from one (p,) start for all."""
        problem = self.subsample.problem
        starts = np.broadcast_to(starts, (len(curves), problem.model.size))
        if self.is_termwise:
            return descend_unprojected(problem, curves, Lanes(starts, max_steps=MAX_STEPS))
        return VariableProjection(problem).descend_each(curves, starts, MAX_STEPS)

    def common_start(self) -> np.ndarray | None:
        """Return the (p,) answer that best serves the pilot as a start, or None if its curves differ too much."""
        subsample = self.subsample
        unexplained = self.best.mse / subsample.y_variance[self.curves]
        starts = self.best.params[np.argsort(unexplained)[:STARTS_TRIED]]

        # There is a lane for each pair of a curve and a start.
        shape = len(self.curves), len(starts)
        curves = self.curves.repeat(len(starts))
        best_mse = self.best.mse.repeat(len(starts))
        trials = self.descend(curves, np.tile(np.nan_to_num(starts), (len(self.curves), 1)))
        rounding = subsample.rounding[curves]
        excess_chi2 = ((trials.mse - rounding) / best_mse - 1) * subsample.n[curves]
        fails_unnoticed = (excess_chi2 > SIGNIFICANT_CHI2) & self._has_normal_residuals(curves, trials)

        is_unsafe = fails_unnoticed.reshape(shape).any(axis=0)
        success_rate = is_as_low(trials.mse, best_mse, rounding).reshape(shape).mean(axis=0)
        steps = trials.steps.reshape(shape).sum(axis=0)
        chosen = np.lexsort((steps, -success_rate, is_unsafe))[0]  # the last key counts first
        if is_unsafe[chosen] or success_rate[chosen] < LEAST_PILOT_SUCCESS:
            return None
        return starts[chosen]

    def leaves_in_doubt(self, curves: np.ndarray, ends: Solution) -> np.ndarray:
        """Return for each of the `curves` whether its one end from the common start calls for a full search."""
        subsample = self.subsample
        is_alias = np.any(lowest_aliases(subsample, curves, ends.params[:, None])[:, 0] != ends.params, axis=1)
        sampling_margin = 1 + SIGNIFICANT_SCORE / np.sqrt(subsample.n[curves])
        is_worse_than_pilot = ends.mse > self.best.mse.max() * sampling_margin + subsample.rounding[curves]
        return is_alias | is_worse_than_pilot | ~self._has_normal_residuals(curves, ends)

    def competing_ends(self, curves: np.ndarray, mse: np.ndarray) -> list[Solution]:
        """Return more ends for those `curves` that have another minimum about as low as their `mse`, or lower.

        The starts are the two best minima of the pilot curves on which those are closest. The result holds one list of
        ends, or none.
        """
        excess_chi2 = self._excess_chi2(self.curves, self.ends, self.best.mse)
        margins = excess_chi2.min(axis=1)
        closest = np.argsort(margins)[:CONTESTS_TRIED]
        closest = closest[margins[closest] < SIGNIFICANT_CHI2]
        if not len(closest):
            return []
        runners_up = self.ends.params[closest, excess_chi2[closest].argmin(axis=1)]
        starts = np.concatenate([self.best.params[closest], runners_up])

        projection = VariableProjection(self.subsample.problem)
        trials = projection.descend(curves, np.broadcast_to(starts, (len(curves), *starts.shape)), MAX_STEPS)
        is_contested = self._excess_chi2(curves, trials, mse).min(axis=1) < SIGNIFICANT_CHI2
        return [as_list(trials[is_contested], curves[is_contested])] if is_contested.any() else []

    def _has_normal_residuals(self, curves: np.ndarray, ends: Solution) -> np.ndarray:
        """Return for one end on each of the `curves` whether it leaves no more of a pattern than the pilot's fits."""
        return self.subsample.lack_of_fit(curves, ends.params, ends.mse) <= self.highest_normal_score

    def _excess_chi2(self, curves: np.ndarray, ends: Solution, reference_mse: np.ndarray) -> np.ndarray:
        """Return by how much χ² each end in a table is above its curve's `reference_mse`, as (curves, descents).

        It is infinite for an end that is no other minimum, and where the reference is an exact fit.
        """
        reference = reference_mse[:, None]
        rounding = self.subsample.rounding[curves, None]
        is_same = is_as_low(ends.mse, reference, rounding) & is_as_low(reference, ends.mse, rounding)
        competes = ~is_same & (ends.status == Status.CONVERGED) & (reference > rounding)
        excess = (ends.mse / (reference + rounding) - 1) * self.subsample.n[curves, None]
        return np.where(competes, excess, np.inf)
