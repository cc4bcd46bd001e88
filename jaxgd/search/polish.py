"""Takes the minima that a search located roughly, on a sample of the rows, to where they compare on all of them.

`minima` is a `Solution` with several lanes for each fit: see its `fit_index` and `reached`.
"""

import numpy as np

from jaxgd.core.status import Status
from jaxgd.problem import Problem, Settings
from jaxgd.runtime.program import Lanes
from jaxgd.search.tolerances import ATTRACTED_RATIO, POLISHING_STEPS
from jaxgd.solve.descent import descend, needs_qr, take_steps
from jaxgd.solve.minima import distinct_minima, rank_within_fit
from jaxgd.solve.scale import scale_at, with_scale
from jaxgd.solve.solution import Solution
from jaxgd.solve.tolerances import COMPARISON_TOLERANCE, SCALE_ROUGHLY


def polished(problem: Problem, settings: Settings, minima: Solution, has_user_starts: bool) -> Solution:
    """Return `minima` after some steps, measured, with those that then coincide merged. `fit_index` names curves.

    Starts that the user listed may lie anywhere, and get whole descents. A fit's only minimum needs no comparing.
    """
    curves = minima.fit_index
    is_first = rank_within_fit(curves) == 0
    if is_first.all():
        return minima
    lanes = Lanes(minima.params)
    if problem.estimates_scale:  # minima compare only at one scale, which is that of the best
        scaled = with_scale(problem, minima.params, curves, SCALE_ROUGHLY)
        least_scales = np.minimum.reduceat(scaled.scale, np.flatnonzero(is_first))
        lanes = Lanes(scaled.params, scale=least_scales[np.cumsum(is_first) - 1])
    tolerance = max(COMPARISON_TOLERANCE, settings.tolerance)
    if has_user_starts:
        return merged(minima, descend(problem, settings._replace(tolerance=tolerance, record=False), lanes, curves))

    lanes = lanes._replace(max_steps=POLISHING_STEPS, tolerance=tolerance)
    ends = take_steps(problem, lanes, curves)
    # Unless the best needs QR, an ill-conditioned poorer one is degenerate, and not worth compiling for.
    is_ill = needs_qr(ends)
    if len(ill := np.flatnonzero(is_ill & is_ill[np.searchsorted(curves, curves)])):
        resumed = lanes.of(ill)._replace(start=ends.params[ill])
        ends = ends.replaced(ill, take_steps(problem, resumed, curves[ill], by_qr=True))
    if problem.likelihood.discounts_outliers:
        is_kept = ~_is_attracted_by_outliers(problem, ends, curves)
        return merged(minima[is_kept], ends[is_kept])
    return merged(minima, ends)


def merged(starts: Solution, ends: Solution) -> Solution:
    """Return the lowest of the `ends` in each minimum, best first within each fit, with the counts of its `starts`."""
    mse = np.where(ends.status == Status.DIVERGED, np.inf, ends.mse)
    rounding = 4 * np.nan_to_num(ends.rounding, posinf=0)
    lowest, reached = distinct_minima(starts.fit_index, mse, ends.residual_hash, rounding, starts.reached)
    ends = ends.changed(
        steps=starts.steps + ends.steps, fit_index=starts.fit_index, search=starts.search, twins=starts.twins
    )
    return ends[lowest].changed(reached=reached)


def _is_attracted_by_outliers(problem: Problem, ends: Solution, curves: np.ndarray) -> np.ndarray:
    """A far outlier still costs much under Huber's loss, so a curve can gain by leaving the other rows for it."""
    typical_residuals = scale_at(problem, ends.params, curves)
    by_typical_residual = np.lexsort((np.where(ends.mse < np.inf, typical_residuals, np.inf), curves))
    closest = by_typical_residual[np.searchsorted(curves, curves)]
    return (typical_residuals > ATTRACTED_RATIO * typical_residuals[closest]) & (ends.mse < ends.mse[closest])
