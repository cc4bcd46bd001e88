"""The way into the search: from a problem to the distinct minima of each curve, roughly located."""

from typing import Any, NamedTuple

import numpy as np

from jaxgd.core.status import Status
from jaxgd.data.arrays import Data
from jaxgd.problem import Problem, Progress, Settings
from jaxgd.search import multistart as rounds
from jaxgd.search import sums as terms
from jaxgd.search.canonical import canonical_form
from jaxgd.search.outliers import subset_fits, without_outliers
from jaxgd.search.projection import MARK, MSE, PARAMS, STATUS, STEPS, Explorer
from jaxgd.search.roles import modulation_parameters
from jaxgd.search.starts import Draws
from jaxgd.search.subsample import SIGNIFICANT, Survey, samples
from jaxgd.solve import descent
from jaxgd.solve.minima import distinct_minima, rank_within_fit
from jaxgd.solve.solution import How, SearchSummary, Solution

# Up to this many curves are each searched as thoroughly as one, and up to the second with fair patience.
THOROUGH, PATIENT = 4, 64
# Up to this many, curves that start from a pilot's answer also try its rivals, and a doubted whole init gets the usual
# search. Either can double the time of a noisy batch, so a larger one does without.
CAREFUL = 2048
# Curves that are searched from nothing together, and rows of curves that share a pilot. Both bound the memory taken.
AT_ONCE, ROWS_AT_ONCE = 2048, 2**21
# The pilot of a batch is one curve in so many, within these numbers. It costs as much as the rest does.
PILOT_SHARE, PILOT = 256, (12, 48)
# With fewer nonlinear parameters in like terms, drawing all at once is as quick: for few curves, and for many.
TERMS_FROM = 6, 10
# The most minima of a curve that are polished and listed, and the rows × minima that this may take.
MOST_LISTED, MOST_WORK = 50, 4e6
# Whatever the cost, the first few minima are polished if their MSEs are within this factor of the best.
CLOSE_RIVALS, CLOSE = 3, 1.5
ENDS = 8  # of each curve, the best that are kept as they came


def listed_starts(starts: np.ndarray) -> Solution:
    """Return (curves, starts, p) `starts` as `search` returns its minima, each as if one descent had reached it."""
    count, per_curve, size = starts.shape
    zeros = np.zeros(count * per_curve, int)
    return Solution(
        params=starts.reshape(-1, size),
        steps=zeros,
        fit_index=np.arange(count).repeat(per_curve),
        reached=zeros + 1,
        search=SearchSummary(how=zeros + How.SEARCH, starts=zeros + per_curve, unconverged=zeros, unlisted=zeros),
        twins=np.zeros((len(zeros), 0, size)),
    )


class Ends(NamedTuple):
    """Of descents, by curve and best first. Every curve has one."""

    curve: np.ndarray
    table: np.ndarray

    @classmethod
    def of(cls, parts: list[tuple[np.ndarray, np.ndarray]]) -> "Ends":
        """From curves by number, each with its (descents, results). A place with a status of NaN is unused."""
        curve = np.concatenate([curves.repeat(found.shape[1]) for curves, found in parts])
        table = np.concatenate([found.reshape(-1, found.shape[2]) for _, found in parts])
        order = np.lexsort((table[:, MSE], curve))
        order = order[~np.isnan(table[order, STATUS]) | (rank_within_fit(curve[order]) == 0)]
        return cls(curve[order], table[order])

    @property
    def best(self) -> np.ndarray:
        return self.table[rank_within_fit(self.curve) == 0]


def search(
    problem: Problem, settings: Settings, which: np.ndarray, starts: int | None, local: np.ndarray | None = None
) -> Solution:
    """For the curves `which`, numbered by their place in it, with `starts` descents each or as many as it takes.

    The result has a lane for each distinct minimum, by curve and best first. Each lane also has the `search` summary of
    its curve, and as `twins` a few of that curve's best ends as they came, among which there may be true twins.
    `local` is where each one's descent from init ended, if there was one.
    """
    random = np.random.default_rng(settings.seed)
    descent.compile_ahead(problem, len(which))
    parts, at_once = [], AT_ONCE if starts else max(AT_ONCE, ROWS_AT_ONCE // problem.data.y.shape[1])
    for first in range(0, len(which), at_once):
        some = slice(first, first + at_once)
        found = _some(problem, settings, which[some], starts, random, None if local is None else local[some])
        parts.append(found.changed(fit_index=found.fit_index + first))
        if settings.progress and len(which) > at_once:
            settings.progress(first + len(which[some]), len(which), "curves searched")
    return Solution.concatenate(parts)


def _some(
    problem: Problem, settings: Settings, which: np.ndarray, starts: int | None, random: np.random.Generator, local: Any
) -> Solution:
    plain, init = problem.as_least_squares(which), settings.init_of(which)
    curves = samples(plain, random, raw=problem.likelihood.discounts_outliers)
    if problem.model.is_linear:
        if problem.data.sigma_x and curves is plain.data:  # unless the rows are a sample, they keep their errors in x
            curves = problem.data.curves(which)
        return listed_starts(subset_fits(problem, curves, random, problem.curve_count <= PATIENT))
    job = _Job(plain, init, starts, problem.curve_count, int(problem.curve_count <= PATIENT), random, settings.progress)
    if problem.likelihood.discounts_outliers:
        rough = job._replace(starts=None, patience=0)
        curves = without_outliers(problem, curves, lambda rows: _ends(rough, rough.survey(rows)).best[:, PARAMS:])
    survey = job.survey(curves)
    is_hurried = local is not None and job.batch > CAREFUL and not _sums(job)
    ends = _briefly_first(job, survey, local) if is_hurried else _ends(job, survey)
    candidates = _distinct(problem, ends, survey.floor)
    wanted = (
        init[candidates.fit_index, 0] if init.shape[1] == 1 else nearest(init[candidates.fit_index], candidates.params)
    )
    return candidates.changed(params=canonical_form(plain, candidates.params, wanted))


class _Job(NamedTuple):
    problem: Problem  # as least squares, with all the rows of the curves to be searched
    init: np.ndarray
    starts: int | None
    batch: int  # the curves in all, which set the effort for each
    patience: int
    random: np.random.Generator
    progress: Progress | None

    def survey(self, curves: Data) -> Survey:
        data = self.problem.data
        is_sample = len(data.y) == 1 and curves.y.size < data.y.size and not self.problem.distributed
        return Survey(self.problem.on(curves), curves, data.rows(0) if is_sample else None)

    def part(self, survey: Survey, which: np.ndarray) -> tuple["_Job", Survey]:
        if len(which) == len(self.init):
            return self, survey
        job = self._replace(problem=self.problem.on(self.problem.data.curves(which)), init=self.init[which])
        return job, job.survey(survey.curves.curves(which))


def _ends(job: _Job, survey: Survey) -> Ends:
    """Of a large batch a few curves are searched first, and then those that a start from theirs leaves in doubt."""
    rest, known, parts = np.arange(len(survey.y)), np.full(len(survey.y), np.inf), []
    if len(rest) > PATIENT and job.starts is None and np.array_equal(job.init[1:], job.init[:-1], equal_nan=True):
        pilot = np.sort(job.random.choice(rest, np.clip(len(rest) // PILOT_SHARE, *PILOT), replace=False))
        parts.append((pilot, _from_nothing(*job.part(survey, pilot), known[pilot])))
        rest = np.setdiff1d(rest, pilot)
        if found := rounds.from_neighbours(survey, pilot, parts[0][1][:, 0], rest, bool(_sums(job))):
            parts.append((rest, found[0][:, None]))
            if job.batch <= CAREFUL and not _sums(job):
                parts += rounds.from_rivals(survey, pilot, parts[0][1], rest, found[0])
            known[rest], rest = found[0][:, MSE], rest[found[1]]
    for first in range(0, len(rest), AT_ONCE):
        some = rest[first : first + AT_ONCE]
        parts.append((some, _from_nothing(*job.part(survey, some), known[some])))
    return Ends.of(parts)


def _briefly_first(job: _Job, survey: Survey, local: np.ndarray) -> Ends:
    """In a large batch, a curve whose `local` fit leaves only noise gets one small round, and more if that gains."""
    every = np.arange(len(local))
    own = Explorer(survey.problem, survey.curves).descend(every, local[:, None], 0)[:, 0]
    quiet = np.flatnonzero(survey.pattern(every, own[:, PARAMS:], own[:, MSE]) <= SIGNIFICANT)
    parts = []
    if len(quiet):
        part, sample = job.part(survey, quiet)
        found = rounds.search(
            sample, part.init, job.random, [rounds.brief_round(int(np.sum(~job.problem.model.linear)))], None
        )
        settled = (own[quiet, MSE] - found[:, 0, MSE]) * sample.count < rounds.SILENT_MISS * found[:, 0, MSE]
        parts.append((quiet := quiet[settled], found[settled]))
    if len(rest := np.setdiff1d(every, quiet)):
        more = _ends(*job.part(survey, rest))
        parts.append((rest[more.curve], more.table[:, None]))
    return Ends.of(parts)


def _sums(job: _Job) -> bool:
    return terms.nonlinear_in_sums(job.problem.model) >= TERMS_FROM[job.batch > THOROUGH]


def _from_nothing(job: _Job, survey: Survey, known: np.ndarray) -> np.ndarray:
    """(curves, descents, results), best first. `known` is the MSE that each curve has already reached."""
    model = job.problem.model
    if _sums(job):
        return terms.search(survey, job.init[:, 0], job.random, job.starts)
    nonlinear = int(np.sum(~model.linear))
    if model.sequential:
        effort = rounds.frugal_rounds(job.starts, nonlinear)
    elif job.batch <= THOROUGH:
        effort = rounds.thorough_rounds(job.starts, survey.y.shape[1])
    else:
        effort = rounds.escalating_rounds(job.starts, nonlinear, job.patience)
    found = rounds.search(
        survey, job.init, job.random, effort, None if job.starts else job.patience, job.progress, known, job.batch
    )
    if job.starts is None and model.row_wise and modulation_parameters(model.graph):
        doubtful = np.flatnonzero(rounds.may_miss_a_wave(survey, found[:, 0]))
        if len(doubtful):
            part, own = job.part(survey, doubtful)
            source = own.problem if part.problem.distributed else part.problem
            found = rounds.joined(found, doubtful, rounds.by_widening(own, source, job.random, effort[1]))
    return found


def _distinct(problem: Problem, found: Ends, floor: np.ndarray) -> Solution:
    """The ends that could be the best or a true minimum. A curve on which none was finite keeps its first."""
    made, lowest, rank = np.bincount(found.curve), found.best[:, MSE], rank_within_fit(found.curve)
    best = np.full((len(made), ENDS, problem.model.size), np.nan)
    best[found.curve[rank < ENDS], rank[rank < ENDS]] = found.table[rank < ENDS, PARAMS:]
    curve, ends = (part[np.isfinite(found.table[:, MSE]) | (rank == 0)] for part in found)
    chosen, reached = distinct_minima(curve, ends[:, MSE], ends[:, MARK], floor[curve])
    settled = distinct_minima(curve, ends[:, MSE], ends[:, MARK], floor[curve], ends[:, STATUS] == Status.CONVERGED)[1]
    hopeful = (settled > 0) | (rank_within_fit(curve[chosen]) < 2)
    curve, ends, reached = curve[chosen][hopeful], ends[chosen][hopeful], reached[hopeful]
    most = np.clip(MOST_WORK / problem.data.y.shape[1], 1, MOST_LISTED) if problem.curve_count <= PATIENT else 1
    listed = (rank_within_fit(curve) < most) | (
        (rank_within_fit(curve) < CLOSE_RIVALS) & (ends[:, MSE] < CLOSE * lowest[curve])
    )
    unlisted = np.bincount(curve[~listed], reached[~listed], len(made)).astype(int)
    params = problem.filled(np.where(np.isfinite(ends[:, :1]), ends[:, PARAMS:], np.nan), 1.0)
    steps = np.nan_to_num(ends[listed, STEPS])
    curve = curve[listed]
    summary = SearchSummary(how=np.full(len(made), How.SEARCH), starts=made, unconverged=0 * made, unlisted=unlisted)
    return Solution(
        params[listed],
        steps=steps.astype(int),
        fit_index=curve,
        reached=reached[listed],
        search=summary[curve],
        twins=best[curve],
    )


def nearest(init: np.ndarray, params: np.ndarray) -> np.ndarray:
    """For each row of `params`, the nearest of its own (starts, parameters) `init`."""
    distances = np.nansum(np.abs(params[:, None] - init) / (np.abs(params[:, None]) + np.abs(init)), axis=2)
    distances[np.broadcast_to(np.isnan(init).all(axis=2), distances.shape)] = np.inf
    return init[np.arange(len(params)), np.argmin(distances, axis=1)]


def typical_values(problem: Problem, settings: Settings) -> np.ndarray:
    """A value of about the right size for each nonlinear parameter: from init, or else as the search would draw it."""
    random, first = np.random.default_rng(settings.seed), np.zeros(1, int)
    plain = problem.as_least_squares(first)
    survey = Survey(plain, samples(plain, random, raw=True))
    drawn = np.median(np.abs(Draws(survey, first, 65, random, survey.deviation).draw()[0]), axis=0)
    return np.where(np.abs(settings.init[0, 0]) > 0, settings.init[0, 0], drawn)


def scattered_starts(problem: Problem, settings: Settings, count: int) -> np.ndarray:
    """(curves, count, parameters) for a rule of the user's, the linear ones between zero and twice their best value."""
    random, which = np.random.default_rng(settings.seed), np.arange(problem.curve_count)
    plain = problem.as_least_squares(which)
    plain = plain.on(samples(plain, random))
    survey = Survey(plain, plain.data)
    drawn = Draws(survey, which, count, random, survey.deviation).draw()
    if problem.model.is_linear:
        best = descent.least_squares(plain, plain.filled(0 * drawn[:, 0], 0.0), which)[:, None]
    else:
        best = Explorer(plain, plain.data).descend(which, drawn, 0)[..., PARAMS:]
    scattered = np.nan_to_num(best, nan=1, posinf=1, neginf=1) * random.uniform(0, 2, drawn.shape)
    return np.clip(np.where(problem.model.linear, scattered, drawn), problem.low, problem.high)
