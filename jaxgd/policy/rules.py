"""The one policy, for one curve, for many, and for a joint fit.

1. A problem with only one minimum takes one descent.
2. With no whole init, or with several starts, the best minimum of a multistart search is the answer.
3. With one whole init, the minimum nearest it is the answer unless it is in doubt. Then a search runs too. Its best
   minimum replaces a failed descent if it is as good, and replaces a true minimum only if it is far better.
4. If the answer is still in doubt and an input lies far from zero, a fit with an offset shows whether that is why.
"""

import functools

import numpy as np

from jaxgd.core.status import Status
from jaxgd.diagnostics import wording
from jaxgd.diagnostics.doubts import FAILED, POOR, Kind, doubting, has_doubt
from jaxgd.diagnostics.offsets import Offsets
from jaxgd.messages import Message
from jaxgd.policy.solver import Solver, starts_to_draw
from jaxgd.policy.tolerances import ABOUT_AS_GOOD, COMPETING_CHI2, FAR_BETTER
from jaxgd.problem import Problem, Settings
from jaxgd.search.tolerances import SUBSAMPLE_ROWS
from jaxgd.solve.minima import is_lower, rank_within_fit
from jaxgd.solve.solution import Flag, How, PoorerMinimum, SearchSummary, Solution


def solve(solver: Solver) -> Solution:
    """Return the answer for each fit, with its verdict."""
    solution = _best_minimum(solver)
    return _with_offsets_advised(solver, solution) if solution.doubts else solution


def _best_minimum(solver: Solver) -> Solution:
    fits = np.arange(solver.fit_count)
    if solver.problem.has_one_minimum:
        return _local_fit(solver, solver.first_starts(), fits, How.LINEAR)
    if not solver.settings.has_one_start:
        _, drawn = starts_to_draw(solver.settings, solver.settings.init)
        return _best_of(solver, solver.search(fits), How.SEARCH, was_searched=drawn != 0)

    starts = solver.first_starts()
    local = _in_form_nearest_init(solver, _local_fit(solver, starts, fits, How.LOCAL), starts)
    return local if local.is_unflagged and solver.flags_suffice else _rescued(solver, local, starts)


# One descent


def _local_fit(solver: Solver, starts: Solution, fits: np.ndarray, how: How) -> Solution:
    """Return the judged end of one descent for each fit. Any `steps` that led to `starts` count towards it."""
    ends = solver.descend(starts, fits)
    judged = solver.diagnose(ends, starts, fits)
    # A crawl that was broken off goes on, unless it turned out to lead to infinity.
    if judged.doubts and len(slow := np.flatnonzero((ends.status == Status.STUCK) & has_doubt(judged, Kind.STUCK))):
        further = solver.diagnose(solver.descend(ends[slow], fits[slow], patient=True), starts[slow], fits[slow])
        judged = judged.replaced(slow, further.changed(steps=further.steps + ends.steps[slow]))
    steps = judged.steps if starts.steps is None else judged.steps + starts.steps
    return judged.changed(steps=steps, search=SearchSummary.of_one_descent(how, judged.status))


def _in_form_nearest_init(solver: Solver, local: Solution, starts: Solution) -> Solution:
    """Return `local` moved back if its descent crossed into another form of its minimum, as by a width's sign."""
    if solver.settings.is_user_controlled:
        return local
    may_have_strayed = solver.may_have_strayed(local, starts)
    if not np.count_nonzero(may_have_strayed):
        return local
    if not len(fits := np.flatnonzero(may_have_strayed & (local.status == Status.CONVERGED))):
        return local
    ends = local[fits]
    forms, _ = solver.preferred_forms(ends, fits)
    changes = (solver.all_params(forms) != solver.all_params(ends)).reshape(len(fits), -1)
    if not len(moved := np.flatnonzero(changes.any(axis=1))):
        return local
    forms = forms.changed(steps=local.steps[fits])
    return local.replaced(fits[moved], _local_fit(solver, forms[moved], fits[moved], How.LOCAL))


# The rule for a whole init


def _rescued(solver: Solver, local: Solution, starts: Solution) -> Solution:
    """Return the ends from init, each replaced by a search's best where it is in doubt and that is better enough."""
    all_fits = np.arange(solver.fit_count)
    patterns = solver.patterns(local, all_fits)
    poles = solver.poles(local, all_fits)
    local = _with_pole_doubts(solver, local, poles.spurious_at)
    if solver.settings.starts == 1:
        return _with_pattern_doubts(local, patterns.is_strong, was_searched=False)

    has_failed = has_doubt(local, *FAILED)
    is_poor = patterns.is_present | poles.is_among_rows | has_doubt(local, *POOR, Kind.POLE)
    is_by_chance = _was_reached_by_chance(solver, local, starts, ~has_failed) | needs_search_anyway(solver.problem)
    fits = np.flatnonzero((has_failed | is_poor | is_by_chance) & ~_was_stopped_by_user(solver.settings, local))
    if not len(fits):
        return local
    minima = solver.search(fits, local[fits])
    if not len(minima):
        return _with_pattern_doubts(local, patterns.is_strong, was_searched=True)

    fits = np.unique(minima.fit_index)
    best = _best_of(solver, minima, How.RESCUE, was_searched=True)
    local_mse = solver.mse_at(local[fits], fits, best.scale) if solver.problem.estimates_scale else local.mse[fits]
    comparison = _RescueComparison(best, local_mse, solver.patterns(best, fits).noise_fraction)
    moves = np.where(
        has_failed[fits], comparison.replaces_a_failure(), comparison.replaces_a_minimum(is_by_chance[fits])
    )

    is_outdone = _for_all_fits(~moves & comparison.shows_a_poor_minimum(patterns.is_present[fits]), fits, len(local))
    mses = (_for_all_fits(mse, fits, len(local)) for mse in (local_mse, best.mse))
    local = doubting(local, is_outdone, Kind.NOT_THE_BEST, lambda _, *pair: wording.not_the_best(*pair), *mses)
    local = _with_pattern_doubts(local, patterns.is_strong, was_searched=True)
    return local.replaced(fits[moves], best[moves])


class _RescueComparison:
    """How the best end of a search compares with the end from init. Each array has a flag for each searched fit."""

    def __init__(self, best: Solution, local_mse: np.ndarray, noise_fraction: np.ndarray) -> None:
        noise = best.mse * noise_fraction
        self.is_minimum = ~has_doubt(best, *FAILED)
        self.is_as_good = ~is_lower(local_mse, best.mse, best.rounding)
        self.is_better = is_lower(best.mse, local_mse, best.rounding)
        self.is_far_better = self.is_better & (best.mse - noise < FAR_BETTER * (local_mse - noise))

    def replaces_a_failure(self) -> np.ndarray:
        return self.is_better | (self.is_as_good & self.is_minimum)

    def replaces_a_minimum(self, was_reached_by_chance: np.ndarray) -> np.ndarray:
        """The user may have chosen that minimum by their init, so it takes a far better one."""
        return self.is_minimum & (self.is_far_better | (self.is_better & was_reached_by_chance))

    def shows_a_poor_minimum(self, leaves_a_pattern: np.ndarray) -> np.ndarray:
        """Even a descent that failed shows that, if it explains the pattern."""
        return np.where(self.is_minimum, self.is_better, self.is_far_better & leaves_a_pattern)


def _was_reached_by_chance(solver: Solver, local: Solution, starts: Solution, among: np.ndarray) -> np.ndarray:
    """Return the fits that went a long way from a start worse than a constant. Chance chose their valley."""
    flags = among & local.has(Flag.LONG_DESCENT)
    if len(fits := np.flatnonzero(flags)):
        flags[fits] = solver.mse_at(starts[fits], fits, local.scale[fits]) * local.n[fits] > local.null_rss[fits]
    return flags


def needs_search_anyway(problem: Problem) -> bool:
    """Return whether the problem is a line with errors in x, whose poorer minima leave no pattern to give them away.

    They come from single rows with small errors, which a long curve outweighs.
    """
    return problem.model.is_linear and bool(problem.data.sigma_x) and problem.data.y.shape[1] <= SUBSAMPLE_ROWS


def _was_stopped_by_user(settings: Settings, solution: Solution) -> np.ndarray:
    by_max_steps = (solution.status == Status.OUT_OF_STEPS) & (settings.max_steps is not None)
    by_gtol = (solution.status == Status.STUCK) & ~solution.undetermined.any(axis=1) & (settings.gtol is not None)
    return by_max_steps | by_gtol


# The best of several minima


def _best_of(solver: Solver, minima: Solution, how: How, was_searched: bool) -> Solution:
    """Return each fit's best minimum at full precision and in its preferred form, with the poorer ones."""
    roughly_best = minima[rank_within_fit(minima.fit_index) == 0]
    fits = roughly_best.fit_index
    starts, twins = solver.preferred_forms(roughly_best, fits)
    if not solver.settings.record:  # or else the steps are those of the path
        starts = starts.changed(steps=roughly_best.steps)
    best = with_poorer_minima(solver, _local_fit(solver, starts, fits, how).changed(twins=twins.others), minima)

    has_failed = has_doubt(best, *FAILED)
    is_trusted = ~has_failed & ~has_doubt(best, *POOR)
    best = _with_competitor_doubts(solver, best, minima, is_trusted)
    if was_searched and solver.draws_starts and not solver.problem.model.is_linear:
        was_reached_once = (roughly_best.reached == 1) & (roughly_best.search.starts > 1)
        best = doubting(best, is_trusted & was_reached_once, Kind.SELDOM_REACHED, wording.seldom_reached)
    best = doubting(
        best, twins.is_ambiguous & ~has_failed, Kind.TWIN, functools.partial(wording.tied_twin, solver.parameters)
    )
    best = _with_pole_doubts(solver, best, solver.poles(best, fits).spurious_at)
    if not was_searched:  # listed starts ask for the best of their own minima, whatever that leaves
        return best
    return _with_pattern_doubts(best, solver.patterns(best, fits).is_strong, was_searched=True)


def _poorer_lanes(best: Solution, minima: Solution) -> tuple[np.ndarray, np.ndarray]:
    """Return the lanes of `minima` that are true minima above their fit's `best`, and the lane of `best` for each."""
    is_first = rank_within_fit(minima.fit_index) == 0
    lanes = np.flatnonzero(~is_first)
    owners = (np.cumsum(is_first) - 1)[lanes]
    if not len(lanes):
        return lanes, owners
    is_poorer = minima[lanes].is_minimum() & (minima.mse[lanes] > (best.mse - best.rounding)[owners])
    return lanes[is_poorer], owners[is_poorer]


def with_poorer_minima(solver: Solver, best: Solution, minima: Solution) -> Solution:
    """Return `best` with the other `minima` listed, and with the count of how all the descents ended."""
    lanes, owners = _poorer_lanes(best, minima)
    params = solver.all_params(minima)
    listed: dict[int, list[PoorerMinimum]] = {}
    for lane, owner in zip(lanes.tolist(), owners.tolist(), strict=True):
        minimum = PoorerMinimum(params[lane], float(minima.mse[lane]), int(minima.reached[lane]))
        listed.setdefault(owner, []).append(minimum)

    is_first = rank_within_fit(minima.fit_index) == 0
    summary = minima.search[is_first]
    in_best = minima.reached[is_first] * (best.status == Status.CONVERGED)
    in_poorer = np.bincount(owners, minima.reached[lanes], len(best)).astype(int)
    unconverged = summary.starts - summary.unlisted - in_best - in_poorer
    return best.changed(minima=listed, search=summary.changed(how=best.search.how, unconverged=unconverged))


# Doubts that take more than the verdict


def _with_competitor_doubts(solver: Solver, best: Solution, minima: Solution, among: np.ndarray) -> Solution:
    """Return `best` with a doubt where the next minimum fits about as well."""
    lanes, owners = _poorer_lanes(best, minima)
    if not len(lanes):
        return best
    owners, firsts = np.unique(owners, return_index=True)
    next_mse = np.full(len(best), np.inf)
    next_mse[owners] = minima.mse[lanes[firsts]]
    next_params = np.zeros(best.params.shape)
    next_params[owners] = minima.params[lanes[firsts]]

    variance = solver.problem.noise_variance(best.dispersion * best.n, np.maximum(best.n - solver.parameters.fitted, 1))
    competes = among & (next_mse < best.mse + COMPETING_CHI2 * variance / best.n + best.rounding)
    word = functools.partial(wording.competing_minimum, solver.parameters)
    return doubting(best, competes, Kind.COMPETING_MINIMUM, word, next_params, next_mse)


def _with_pole_doubts(solver: Solver, solution: Solution, positions: np.ndarray) -> Solution:
    """`positions` has the x of each fit's spurious pole, or NaN. A failed descent has no curve worth describing."""
    if np.isnan(positions).all():
        return solution
    flags = ~np.isnan(positions) & ~has_doubt(solution, *FAILED)
    problem = solver.problem
    return doubting(solution, flags, Kind.POLE, lambda _, position: wording.spurious_pole(problem, position), positions)


def _with_pattern_doubts(solution: Solution, is_strong: np.ndarray, was_searched: bool) -> Solution:
    """A pattern is mentioned only where nothing else has said that the fit is poor."""
    if not is_strong.any():
        return solution
    is_explained = has_doubt(solution, *FAILED, *POOR, Kind.NOT_THE_BEST, Kind.ON_BOUND, Kind.COMPETING_MINIMUM)
    word = functools.partial(wording.pattern, was_searched=was_searched)
    return doubting(solution, is_strong & ~is_explained, Kind.PATTERN, word)


def _with_offsets_advised(solver: Solver, solution: Solution) -> Solution:
    """Return `solution` with a doubt for an input too far from zero, where subtracting an offset cures the fit."""
    problem = solver.problem
    if problem.model.numerical and solver.settings.starts == 1:  # a search would show only that the one start was bad
        return solution
    has_failed = has_doubt(solution, *FAILED) & ~_was_stopped_by_user(solver.settings, solution)
    is_poor = has_doubt(solution, *POOR, Kind.PATTERN) & (not problem.has_one_minimum)
    suspects = np.flatnonzero(has_failed | is_poor)
    if not len(suspects) or (shifted := solver.shifted(suspects)) is None:
        return solution

    trial = _best_minimum(shifted.solver)
    to_beat = solution.mse[shifted.fits] * np.where(has_failed[shifted.fits], ABOUT_AS_GOOD, FAR_BETTER)
    is_cured = ~has_doubt(trial, *FAILED) & ~(trial.mse > to_beat + trial.rounding)
    cured = shifted.fits[is_cured]
    offsets = Offsets(*(_for_all_fits(array[is_cured], cured, len(solution)) for array in shifted.offsets))
    for column in range(offsets.offset.shape[1]):
        low, high, offset = (array[:, column] for array in (offsets.low, offsets.high, offsets.offset))
        word = functools.partial(_far_from_zero, problem, column)
        solution = doubting(solution, offset != 0, Kind.FAR_FROM_ZERO, word, low, high, offset)
    return solution


def _far_from_zero(problem: Problem, column: int, end: Solution, low: float, high: float, offset: float) -> Message:
    return wording.far_from_zero(problem, column, low, high, offset)


def _for_all_fits(values: np.ndarray, fits: np.ndarray, count: int) -> np.ndarray:
    """Return an array with an entry for each of `count` fits: the `values` of these `fits`, and otherwise zeros."""
    array = np.zeros((count, *values.shape[1:]), values.dtype)
    array[fits] = values
    return array
