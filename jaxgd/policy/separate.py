"""Fits each curve by itself. A fit is one curve, and its parameters are all the free ones."""

import contextlib

import numpy as np

from jaxgd.core.status import Status
from jaxgd.diagnostics.doubts import FAILED, Kind, has_doubt
from jaxgd.diagnostics.offsets import offsets_of
from jaxgd.diagnostics.patterns import Patterns, has_several_outputs, patterns_in
from jaxgd.diagnostics.poles import Poles, may_have_poles, poles_of
from jaxgd.diagnostics.verdict import diagnose
from jaxgd.policy import rules
from jaxgd.policy.solver import Shifted, Solver, starts_to_draw
from jaxgd.policy.tolerances import NEGLIGIBLE_CHI2
from jaxgd.problem import FULL_PRECISION, Problem, Settings, no_guess
from jaxgd.runtime.program import Lanes
from jaxgd.search.canonical import may_have_strayed
from jaxgd.search.driver import find_minima
from jaxgd.search.host_trials import tried_on_host
from jaxgd.search.plain_starts import listed_starts, nearest_start, scattered_starts
from jaxgd.search.polish import merged, polished
from jaxgd.search.row_sampling import sampled_rows
from jaxgd.search.tolerances import SUBSAMPLE_ROWS
from jaxgd.search.twins import Twins, choose_twins
from jaxgd.solve.averaging import averaged
from jaxgd.solve.descent import descend, least_squares, mse_at
from jaxgd.solve.minima import rank_within_fit
from jaxgd.solve.scale import with_scale
from jaxgd.solve.solution import How, SearchSummary, Solution
from jaxgd.solve.surface import Surface
from jaxgd.solve.tolerances import ROUGH_SCALE_ROWS, SCALE_CLOSELY, SCALE_FAIRLY, SCALE_ROUGHLY
from jaxgd.solve.user_optimizer import descend_by_user_optimizer
from jaxgd.solve.warm_start import warm_start


def fit_separately(problem: Problem, settings: Settings) -> Solution:
    """Return the answer for each curve, with its verdict."""
    solver = SeparateSolver(problem, settings)
    return _by_user_optimizer(solver) if settings.has_user_optimizer else rules.solve(solver)


class SeparateSolver(Solver):
    draws_starts = True

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.problem = problem
        self.settings = settings
        self.parameters = self._surface = Surface(problem)
        self.fit_count = problem.curve_count
        self.flags_suffice = flags_suffice(problem)

    def descend(self, starts: Solution, fits: np.ndarray, patient: bool = False) -> Solution:
        problem = self.problem
        settings = self.settings
        if patient:
            return descend(problem, settings, Lanes(starts.params, scale=starts.scale), fits, patient=True)
        lanes, steps_before = self._prepared(starts.params, fits)
        ends = descend(problem, settings, lanes, fits)
        if not (ends.is_unflagged or settings.is_user_controlled or settings.tolerance > FULL_PRECISION):
            ends = averaged(problem, ends, fits)
        return ends.changed(steps=ends.steps + steps_before) if np.count_nonzero(steps_before) else ends

    def _prepared(self, starts: np.ndarray, fits: np.ndarray) -> tuple[Lanes, np.ndarray | int]:
        """Return the lanes of the last descent, with the likelihood's scale, and the steps that led to their starts."""
        is_user_controlled = self.settings.is_user_controlled
        if self.problem.estimates_scale:
            scaled = with_scale(self.problem, starts, fits, self._scale_tolerance())
            if is_user_controlled:
                return Lanes(starts, scale=scaled.scale), 0
            return Lanes(scaled.params, scale=scaled.scale), scaled.steps
        starts, steps = (starts, 0) if is_user_controlled else warm_start(self.problem, starts)
        return Lanes(starts), steps

    def _scale_tolerance(self) -> float:
        if self.problem.data.y.shape[1] > ROUGH_SCALE_ROWS:
            return SCALE_ROUGHLY
        return SCALE_CLOSELY if self.settings.tolerance <= FULL_PRECISION else SCALE_FAIRLY

    def search(self, fits: np.ndarray, local: Solution | None = None) -> Solution:
        problem = self.problem
        settings = self.settings
        if local is not None:
            minima = find_minima(with_linear_parameters_known(problem, settings), settings, fits, local=local.params)
            minima = minima[self._may_improve(local, minima, fits)[minima.fit_index]]
            return polished(problem, settings, minima.changed(fit_index=fits[minima.fit_index]), False)

        init = settings.init_of(fits)
        is_whole, drawn = starts_to_draw(settings, init)
        if drawn == 0:
            minima = listed_starts(init[:, is_whole])
        elif is_whole.any():
            minima = _together(listed_starts(init[:, is_whole]), find_minima(problem, settings, fits, drawn))
        else:
            minima = find_minima(problem, settings, fits, drawn)
        return polished(problem, settings, minima.changed(fit_index=fits[minima.fit_index]), bool(is_whole.any()))

    def _may_improve(self, local: Solution, minima: Solution, fits: np.ndarray) -> np.ndarray:
        """Return for each fit whether the search's rough best is worth a closer look."""
        problem = self.problem
        data = problem.data
        # Unless the search saw the same residuals as the fit, its rough best is no guide.
        if not problem.likelihood.is_quadratic or data.sigma_x or data.correlated or data.y.shape[1] > SUBSAMPLE_ROWS:
            return np.ones(len(fits), bool)
        mse = mse_at(problem, minima.params[rank_within_fit(minima.fit_index) == 0], fits)
        gains = (local.mse - mse) * local.n > NEGLIGIBLE_CHI2 * mse
        return gains | has_doubt(local, *set(FAILED) - {Kind.RUNNING_OFF})  # for which an equal minimum will do

    def diagnose(self, ends: Solution, starts: Solution, fits: np.ndarray) -> Solution:
        return diagnose(self._surface, self.settings, ends, starts.params, fits)

    def first_starts(self) -> Solution:
        problem = self.problem
        fits = np.arange(self.fit_count)
        starts = self.settings.init_of(fits)[:, 0]
        if problem.has_one_minimum:
            starts = problem.filled(starts, 0.0)
            if not problem.is_quadratic:  # least squares is cheap, and does not depend on units
                starts = least_squares(problem.as_least_squares(fits), starts, fits)
        return Solution(starts)

    def mse_at(self, points: Solution, fits: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return mse_at(self.problem, points.params, fits, scale)

    def patterns(self, ends: Solution, fits: np.ndarray) -> Patterns:
        return patterns_in(self.problem, ends, fits)

    def poles(self, ends: Solution, fits: np.ndarray) -> Poles:
        return poles_of(self.problem, ends, fits)

    def may_have_strayed(self, ends: Solution, starts: Solution) -> np.ndarray:
        lanes = 0 if len(ends) == 1 else slice(None)  # plain numbers are ten times quicker than arrays of one
        return may_have_strayed(self.problem.model, starts.params[lanes], ends.params[lanes])

    def preferred_forms(self, points: Solution, fits: np.ndarray) -> tuple[Solution, Twins]:
        """Any `twins` of the points are ends of a search, among which there may be true twins."""
        init = nearest_start(self.settings.init_of(fits), points.params)
        sample = sampled_rows(self.problem.as_least_squares(fits), np.random.default_rng(self.settings.seed), raw=True)
        twins = choose_twins(self.problem, sample, points.params, init, points.twins)
        return Solution(twins.params), twins

    def all_params(self, ends: Solution) -> np.ndarray:
        return ends.params

    def shifted(self, fits: np.ndarray) -> Shifted | None:
        if not len(fits := fits[offsets_of(self.problem, fits).offset.any(axis=1)]):
            return None
        offsets = offsets_of(self.problem, fits)
        problem = self.problem.on(offsets.subtracted_from(self.problem.data.curves(fits)))
        settings = Settings(no_guess(problem.model.size), self.settings.tolerance, seed=self.settings.seed)
        return Shifted(fits, offsets, SeparateSolver(with_linear_parameters_known(problem, settings), settings))


def flags_suffice(problem: Problem) -> bool:
    """Return whether a wrong minimum of this problem would show in the compiled tests of its end."""
    return not (has_several_outputs(problem) or may_have_poles(problem) or rules.needs_search_anyway(problem))


def with_linear_parameters_known(problem: Problem, settings: Settings) -> Problem:
    """Return the problem ready for a search. A host function shows its linear parameters only in trials."""
    if problem.model.numerical:
        with contextlib.suppress(Exception):  # the function may well refuse all the points that are tried
            return tried_on_host([problem], settings._replace(init=no_guess(problem.model.size)))[0]
    return problem


def _together(listed: Solution, searched: Solution) -> Solution:
    """Return the user's starts and then a search's minima for each fit, with what is known of the fit on every lane."""
    both = Solution.concatenate([listed.changed(twins=None), searched])
    both = both[np.argsort(both.fit_index, kind="stable")]
    of_fit = searched[np.searchsorted(searched.fit_index, both.fit_index)]
    summary = of_fit.search.changed(starts=of_fit.search.starts + listed.search.starts[0])
    return both.changed(search=summary, twins=of_fit.twins)


def _by_user_optimizer(solver: SeparateSolver) -> Solution:
    """Return the best end of the user's own rule from each start. It is judged, and left where it is."""
    problem = solver.problem
    settings = solver.settings
    fits = np.arange(solver.fit_count)
    init = problem.filled(settings.init_of(fits), 1.0)
    if more := (settings.starts or init.shape[1]) - init.shape[1]:
        init = np.concatenate([init, scattered_starts(problem, settings, more)], axis=1)
    starts_per_fit = init.shape[1]
    minima = starts = listed_starts(init)
    lanes = Lanes(starts.params)
    if problem.estimates_scale:
        lanes = lanes._replace(scale=with_scale(problem, init[:, 0], fits, SCALE_CLOSELY).scale[starts.fit_index])

    ends = descend_by_user_optimizer(problem, settings, lanes, starts.fit_index)
    if starts_per_fit > 1:
        minima = merged(starts, ends)
        mse = np.where(ends.status == Status.DIVERGED, np.inf, ends.mse).reshape(len(fits), starts_per_fit)
        best = fits * starts_per_fit + mse.argmin(axis=1)
        lanes = lanes.of(best)
        # Only a lone lane keeps a path, so the best descent is made again for that.
        ends = descend_by_user_optimizer(problem, settings, lanes, fits) if settings.record else ends[best]

    how = How.LINEAR if problem.has_one_minimum else How.SEARCH if starts_per_fit > 1 else How.LOCAL
    judged = solver.diagnose(ends, Solution(lanes.start), fits)
    return rules.with_poorer_minima(
        solver, judged.changed(search=SearchSummary.of_one_descent(how, judged.status)), minima
    )
