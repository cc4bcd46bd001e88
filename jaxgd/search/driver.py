"""Runs the search from a problem to the distinct minima of each curve, and chooses which variant of it to use.

The minima are located roughly: by least squares, whatever the loss is, and on a subsample of the rows. The package's
docstring lists the steps.
"""

import dataclasses
import functools

import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.problem import Problem, Progress, Settings
from jaxgd.search import budgets
from jaxgd.search.budgets import CURVES_SEARCHED_AT_ONCE, MEDIUM_BATCH, ROWS_PER_PILOT, SMALL_BATCH, THOROUGH_BATCH
from jaxgd.search.canonical import canonical_form
from jaxgd.search.ends import as_list, extended, sorted_list
from jaxgd.search.listing import listed_minima
from jaxgd.search.multistart import multistart
from jaxgd.search.outliers import subset_fits, without_outliers
from jaxgd.search.pilot import Pilot, choose_pilot
from jaxgd.search.plain_starts import listed_starts, nearest_start
from jaxgd.search.projection import VariableProjection
from jaxgd.search.roles import modulation_parameters
from jaxgd.search.row_sampling import keeps_all_rows, sampled_rows
from jaxgd.search.subsample import Subsample
from jaxgd.search.sums import build_sums
from jaxgd.search.terms import nonlinear_count_in_sums
from jaxgd.search.tolerances import SIGNIFICANT_CHI2, SIGNIFICANT_SCORE, TERMWISE_FROM, TERMWISE_FROM_IN_BATCH
from jaxgd.search.widening import may_miss_a_wave, search_by_widening
from jaxgd.solve.descent import compile_ahead
from jaxgd.solve.minima import rank_within_fit
from jaxgd.solve.solution import Solution


def find_minima(
    problem: Problem, settings: Settings, curves: np.ndarray, starts: int | None = None, local: np.ndarray | None = None
) -> Solution:
    """Return a lane for each distinct minimum of the `curves`, by curve and best first.

    Each curve gets `starts` descents, or as many as it needs if that is None. `local` is (curves, p): where each
    one's descent from init ended, if there was one. A lane has these fields:

        params, steps   where the lowest descent into the minimum ended, in canonical form
        fit_index       the position of its curve in `curves`
        reached         how many descents ended in the minimum
        search          the `SearchSummary` of its curve
        twins           its curve's few best ends before they were merged, among which there may be true twins
    """
    random = np.random.default_rng(settings.seed)
    compile_ahead(problem, len(curves))
    chunk_length = CURVES_SEARCHED_AT_ONCE
    if not starts:  # a pilot may serve many more
        chunk_length = max(chunk_length, ROWS_PER_PILOT // problem.data.y.shape[1])

    parts = []
    for first in range(0, len(curves), chunk_length):
        chunk = curves[first : first + chunk_length]
        local_of_chunk = None if local is None else local[first : first + chunk_length]
        minima = _minima_of_chunk(problem, settings, chunk, starts, local_of_chunk, random)
        parts.append(minima.changed(fit_index=minima.fit_index + first))
        if settings.progress and len(curves) > chunk_length:
            settings.progress(first + len(chunk), len(curves), "curves searched")
    return Solution.concatenate(parts)


@dataclasses.dataclass(frozen=True, eq=False)
class _Task:
    """Some curves to be searched by least squares, and the effort to spend on each."""

    problem: Problem  # with all the rows of these curves
    sample: Data  # the rows that the search sees
    init: np.ndarray  # (curves, starts, p)
    starts: int | None
    batch_size: int  # the curves of the whole fit, of which these may be a few
    patience: int  # see `multistart`
    random: np.random.Generator
    progress: Progress | None

    @functools.cached_property
    def subsample(self) -> Subsample:
        data = self.problem.data
        has_more_rows = len(data.y) == 1 and self.sample.y.size < data.y.size and not self.problem.distributed
        return Subsample(self.problem, self.sample, all_rows=data.rows(0) if has_more_rows else None)

    @property
    def is_termwise(self) -> bool:
        """Whether the model is a sum that is best built one term at a time."""
        least_count = TERMWISE_FROM if self.batch_size <= THOROUGH_BATCH else TERMWISE_FROM_IN_BATCH
        return nonlinear_count_in_sums(self.problem.model) >= least_count

    @property
    def suits_a_pilot(self) -> bool:
        """Whether there are many curves, and the user has asked nothing of them that one shared start would ignore."""
        if len(self.init) <= SMALL_BATCH or self.starts is not None:
            return False
        return np.array_equal(self.init[1:], self.init[:-1], equal_nan=True)

    def of_curves(self, curves: np.ndarray) -> "_Task":
        """Return the task for some of its curves, whose indices are rising."""
        if len(curves) == len(self.init):
            return self
        problem = self.problem.on(self.problem.data.curves(curves))
        return dataclasses.replace(self, problem=problem, sample=self.sample.curves(curves), init=self.init[curves])

    def rounds(self) -> list[budgets.Round]:
        """Return the rounds that `multistart` may run."""
        model = self.problem.model
        nonlinear_count = int(np.sum(~model.linear))
        if model.sequential:
            return budgets.frugal_rounds(self.starts, nonlinear_count)
        if self.batch_size <= THOROUGH_BATCH:
            return budgets.thorough_rounds(self.starts, rows=self.sample.y.shape[1])
        return budgets.escalating_rounds(self.starts, nonlinear_count, self.patience)


def _minima_of_chunk(
    problem: Problem,
    settings: Settings,
    curves: np.ndarray,
    starts: int | None,
    local: np.ndarray | None,
    random: np.random.Generator,
) -> Solution:
    """Return what `find_minima` does, for as many curves as memory holds at once."""
    least_squares = problem.as_least_squares(curves)
    sample = sampled_rows(least_squares, random, raw=problem.likelihood.discounts_outliers)
    is_small_batch = problem.curve_count <= SMALL_BATCH
    if problem.model.is_linear:  # its several minima come from the loss, or from errors in x
        if problem.data.sigma_x and keeps_all_rows(least_squares):  # only a reduced sample loses its errors in x
            sample = problem.data.curves(curves)
        return listed_starts(subset_fits(problem, sample, random, thorough=is_small_batch))

    task = _Task(
        problem=least_squares,
        sample=sample,
        init=settings.init_of(curves),
        starts=starts,
        batch_size=problem.curve_count,
        patience=1 if is_small_batch else 0,
        random=random,
        progress=settings.progress,
    )
    if problem.likelihood.discounts_outliers:
        cleaned = without_outliers(problem, sample, functools.partial(_quick_fit, task))
        task = dataclasses.replace(task, sample=cleaned)

    if local is not None and task.batch_size > MEDIUM_BATCH and not task.is_termwise:
        ends = _ends_after_local_fits(task, local)
    else:
        ends = _ends_of_all_curves(task)
    minima = listed_minima(problem, ends, task.subsample.rounding)
    init = task.init[minima.fit_index]
    nearest_init = init[:, 0] if init.shape[1] == 1 else nearest_start(init, minima.params)
    return minima.changed(params=canonical_form(least_squares, minima.params, nearest_init))


def _quick_fit(task: _Task, sample: Data) -> np.ndarray:
    """Return the best (curves, p) parameters that a search with no patience finds on another `sample` of the rows."""
    ends = _ends_of_all_curves(dataclasses.replace(task, sample=sample, starts=None, patience=0))
    return ends.params[rank_within_fit(ends.fit_index) == 0]


def _ends_after_local_fits(task: _Task, local: np.ndarray) -> Solution:
    """Return what `_ends_of_all_curves` does, for curves of a large batch whose fits at `local` are in doubt.

    Most such fits leave nothing but noise, as where a peak barely shows, and no search can do much better. Each of
    those gets one small round, and the usual search only if that gains. Without this, batches of weak peaks take 1.8
    times as long.
    """
    curves = np.arange(len(local))
    fits = VariableProjection(task.subsample.problem).descend_each(curves, local, 0)
    quiet = curves[task.subsample.pattern_score(curves, fits.params, fits.mse) <= SIGNIFICANT_SCORE]
    lists = []
    if len(quiet):
        part = task.of_curves(quiet)
        budget = budgets.checking_round(int(np.sum(~task.problem.model.linear)))
        ends = multistart(
            part.subsample,
            part.init,
            task.random,
            [budget],
            patience=None,
            known_mse=fits.mse[quiet],
            batch_size=task.batch_size,
            progress=None,
        )
        best_mse = ends.mse[:, 0]
        gains_little = (fits.mse[quiet] - best_mse) * part.subsample.n < SIGNIFICANT_CHI2 * best_mse
        quiet = quiet[gains_little]
        lists.append(as_list(ends[gains_little], quiet))
    if len(others := np.setdiff1d(curves, quiet)):
        ends = _ends_of_all_curves(task.of_curves(others))
        lists.append(ends.changed(fit_index=others[ends.fit_index]))
    return sorted_list(lists)


def _ends_of_all_curves(task: _Task) -> Solution:
    """Return a sorted list of ends, with at least one for each curve.

    In a large batch a few curves are searched first. The others start from those answers, and are searched only if that
    leaves them in doubt.
    """
    pending = np.arange(len(task.init))
    known_mse = np.full(len(pending), np.inf)
    lists = []
    if task.suits_a_pilot:
        pilot_curves = choose_pilot(len(pending), task.random)
        pilot_ends = _ends_from_scratch(task.of_curves(pilot_curves), known_mse[pilot_curves])
        lists.append(as_list(pilot_ends, pilot_curves))
        pending = np.setdiff1d(pending, pilot_curves)

        pilot = Pilot(task.subsample, pilot_curves, pilot_ends, is_termwise=task.is_termwise)
        if (start := pilot.common_start()) is not None:
            ends = pilot.descend(pending, start)
            lists.append(ends.changed(fit_index=pending))
            if task.batch_size <= MEDIUM_BATCH and not task.is_termwise:
                lists += pilot.competing_ends(pending, ends.mse)
            known_mse[pending] = ends.mse
            pending = pending[pilot.leaves_in_doubt(pending, ends)]

    for first in range(0, len(pending), CURVES_SEARCHED_AT_ONCE):
        curves = pending[first : first + CURVES_SEARCHED_AT_ONCE]
        lists.append(as_list(_ends_from_scratch(task.of_curves(curves), known_mse[curves]), curves))
    return sorted_list(lists)


def _ends_from_scratch(task: _Task, known_mse: np.ndarray) -> Solution:
    """Return a sorted table of ends from a search of each curve. `known_mse` is the lowest that each has had so far."""
    if task.is_termwise:
        return build_sums(task.subsample, task.init[:, 0], task.random, task.starts)
    rounds = task.rounds()
    ends = multistart(
        task.subsample,
        task.init,
        task.random,
        rounds,
        patience=None if task.starts else task.patience,
        known_mse=known_mse,
        batch_size=task.batch_size,
        progress=task.progress,
    )
    model = task.problem.model
    if task.starts is not None or not model.row_wise or not modulation_parameters(model.graph):
        return ends

    if not len(doubtful := np.flatnonzero(may_miss_a_wave(task.subsample, ends))):
        return ends
    part = task.of_curves(doubtful)
    # Of a curve that several processes hold, only the subsample is the same in all.
    whole = part.subsample.problem if part.problem.distributed else part.problem
    return extended(ends, doubtful, search_by_widening(part.subsample, whole, task.random, budget=rounds[1]))
