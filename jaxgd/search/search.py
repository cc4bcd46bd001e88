"""The way into the search: from a problem to the distinct minima of each curve, roughly located."""

from typing import NamedTuple

import numpy as np

from jaxgd.backend.devices import from_all_processes
from jaxgd.core.status import Status
from jaxgd.search import rounds
from jaxgd.search.candidates import Draws
from jaxgd.search.condense import ROWS, condense
from jaxgd.search.explorer import Explorer
from jaxgd.search.outliers import subset_fits, without_outliers
from jaxgd.search.projection import MARK, MSE, PARAMS, STATUS, STEPS
from jaxgd.search.summary import Survey
from jaxgd.search.twins import conventional
from jaxgd.solve import descent
from jaxgd.solve.minima import distinct, ranks
from jaxgd.solve.problem import Data, Problem, Settings

# Up to this many curves are each searched as thoroughly as one, and up to the second with fair patience.
THOROUGH, PATIENT = 4, 64
# Curves searched together. It bounds the memory that their candidates take.
AT_ONCE = 2048
# The most minima of a curve that are polished and listed, and the rows × minima that this may take.
MOST_LISTED, MOST_WORK = 50, 4e6
# Whatever the cost, the first few minima are polished if their MSEs are within this factor of the best.
CLOSE_RIVALS, CLOSE = 3, 1.5
# Each process hands the others at most this many of its rows.
GATHERED = 2**16


class Candidates(NamedTuple):
    """Starts that lie in distinct minima, by curve and best first."""

    curve: np.ndarray
    params: np.ndarray
    reached: np.ndarray  # how many descents ended there
    steps: np.ndarray
    starts: np.ndarray  # for each curve, the descents that were made
    unlisted: np.ndarray  # and those that ended in poorer minima than these
    ends: np.ndarray  # (curves, a few, parameters): the best ends as they came, which may be twins

    @classmethod
    def listed(cls, starts: np.ndarray) -> "Candidates":
        """From (curves, starts, parameters)."""
        (count, each, size), none = starts.shape, np.zeros(len(starts), int)
        curve = np.arange(count).repeat(each)
        return cls(curve, starts.reshape(-1, size), 0 * curve + 1, 0 * curve, none + each, none, starts[:, :0])

    def joined(self, other: "Candidates") -> "Candidates":
        order = np.argsort(np.concatenate([self.curve, other.curve]), kind="stable")
        each = (np.concatenate(pair)[order] for pair in zip(self[:4], other[:4], strict=True))
        return Candidates(*each, self.starts + other.starts, other.unlisted, other.ends)  # type: ignore[call-arg]


def search(problem: Problem, settings: Settings, which: np.ndarray, starts: int | None) -> Candidates:
    """For the curves `which`, numbered by their place in it, with `starts` descents each or as many as it takes."""
    random = np.random.default_rng(settings.seed)
    descent.prepare(problem, len(which))
    parts = []
    for first in range(0, len(which), AT_ONCE):
        found = _some(problem, settings, which[first : first + AT_ONCE], starts, random)
        parts.append(found._replace(curve=found.curve + first))
        if settings.progress and len(which) > AT_ONCE:
            settings.progress(first + len(found.starts), len(which), "curves searched")
    return Candidates(*map(np.concatenate, zip(*parts, strict=True)))


def _some(
    problem: Problem, settings: Settings, which: np.ndarray, starts: int | None, random: np.random.Generator
) -> Candidates:
    count, plain = len(which), problem.as_least_squares(which)
    curves = samples(plain, random, raw=problem.loss.tuning is not None)
    if problem.model.is_linear:
        return Candidates.listed(subset_fits(problem, curves, random, problem.curves <= PATIENT))
    init = settings.init_of(which)

    def run(curves: Data, starts: int | None, patience: int) -> tuple[np.ndarray, Survey]:
        whole = (
            plain.data.rows(0) if count == 1 and curves.y.size < plain.data.y.size and not plain.distributed else None
        )
        survey = Survey(plain.on(curves), curves, whole)
        if problem.curves <= THOROUGH:
            effort = rounds.thorough_rounds(starts, curves.y.shape[1])
        else:
            effort = rounds.escalating_rounds(starts, int(np.sum(~problem.model.linear)))
            effort = effort[2:] if patience and starts is None else effort
        waits = None if starts else patience
        return rounds.search(survey, Explorer(plain, curves), init, random, effort, waits, settings.progress), survey

    if problem.loss.tuning is not None:
        curves = without_outliers(problem, curves, lambda curves: run(curves, None, 0)[0][:, 0, PARAMS:])
    found, survey = run(curves, starts, int(problem.curves <= PATIENT))
    candidates = _distinct(problem, found, survey.floor)
    wanted = init[candidates.curve, 0] if init.shape[1] == 1 else nearest(init[candidates.curve], candidates.params)
    return candidates._replace(params=conventional(plain, curves.curves(candidates.curve), candidates.params, wanted))


def _distinct(problem: Problem, found: np.ndarray, floor: np.ndarray) -> Candidates:
    """The ends that could be the best or a true minimum. A curve on which none was finite keeps its first."""
    made = np.sum(~np.isnan(found[..., PARAMS]) | np.isfinite(found[..., MSE]), axis=1)
    curve, place = np.nonzero(np.isfinite(found[..., MSE]) | (np.arange(found.shape[1]) == 0))
    ends = found[curve, place]
    chosen, reached = distinct(curve, ends[:, MSE], ends[:, MARK], floor[curve])
    settled = distinct(curve, ends[:, MSE], ends[:, MARK], floor[curve], ends[:, STATUS] == Status.CONVERGED)[1]
    hopeful = (settled > 0) | (ranks(curve[chosen]) < 2)
    curve, ends, reached = curve[chosen][hopeful], ends[chosen][hopeful], reached[hopeful]
    most = np.clip(MOST_WORK / problem.data.y.shape[1], 1, MOST_LISTED) if problem.curves <= PATIENT else 1
    listed = (ranks(curve) < most) | ((ranks(curve) < CLOSE_RIVALS) & (ends[:, MSE] < CLOSE * found[curve, 0, MSE]))
    unlisted = np.bincount(curve[~listed], reached[~listed], len(found)).astype(int)
    params = problem.filled(np.where(np.isfinite(ends[:, :1]), ends[:, PARAMS:], np.nan), 1.0)
    best = np.full((len(found), 8, problem.model.size), np.nan)
    best[:, : found.shape[1]] = found[:, :8, PARAMS:]
    steps = np.nan_to_num(ends[listed, STEPS])
    return Candidates(curve[listed], params[listed], reached[listed], steps, np.maximum(made, 1), unlisted, best)


def nearest(init: np.ndarray, params: np.ndarray) -> np.ndarray:
    """For each row of `params`, the nearest of its own (starts, parameters) `init`."""
    distances = np.nansum(np.abs(params[:, None] - init) / (np.abs(params[:, None]) + np.abs(init)), axis=2)
    return init[np.arange(len(params)), np.argmin(distances, axis=1)]


def samples(problem: Problem, random: np.random.Generator, raw: bool = False) -> Data:
    """Each curve, or about a thousand weighted rows that stand for it. Means would smear outliers, so those stay `raw`."""
    data = _common_rows(problem.data) if problem.distributed else problem.data
    if data.y.shape[1] <= ROWS or not problem.model.row_wise:
        return data
    length, parts = min(data.y.shape[1], 4 * ROWS if raw and len(data.y) == 1 else ROWS), []
    for rows in map(data.rows, range(len(data.y))):
        chosen = np.sort(random.choice(len(rows.y), min(length, len(rows.y)), replace=False)) if raw else slice(None)
        rows = rows.map(lambda array, chosen=chosen: array[chosen]) if raw else condense(rows, random)  # type: ignore[misc]
        rows = rows._replace(weight=np.ones(len(rows.y))) if rows.weight is None else rows
        parts.append(rows.map(lambda array: array.take(range(length), axis=0, mode="clip")))
        parts[-1].y[len(rows.y) :] = np.nan
    columns, y, weight, _ = zip(*parts, strict=True)
    return Data(tuple(map(np.stack, zip(*columns, strict=True))), np.stack(y), np.stack(weight))


def _common_rows(data: Data) -> Data:
    """Rows that are the same in every process: an even part of each one's."""
    counts = from_all_processes(np.array(data.y.shape[1]))
    stride = -(-int(counts.max()) // GATHERED)

    def gathered(array: np.ndarray) -> np.ndarray:
        own = np.zeros((-(-int(counts.max()) // stride), *array.shape[2:]))
        own[: len(array[0, ::stride])] = array[0, ::stride]
        parts = zip(from_all_processes(own), counts, strict=True)
        return np.concatenate([part[: -(-count // stride)] for part, count in parts])[None]

    return data.map(gathered)


def typical_values(problem: Problem, settings: Settings) -> np.ndarray:
    """A value of about the right size for each nonlinear parameter: from init, or else as the search would draw it."""
    random, first = np.random.default_rng(settings.seed), np.zeros(1, int)
    plain = problem.as_least_squares(first)
    survey = Survey(plain, samples(plain, random, raw=True))
    drawn = np.median(np.abs(Draws(survey, first, 65, random, survey.deviation).draw()[0]), axis=0)
    return np.where(np.abs(settings.init[0, 0]) > 0, settings.init[0, 0], drawn)


def scattered_starts(problem: Problem, settings: Settings, count: int) -> np.ndarray:
    """(curves, count, parameters) for a rule of the user's, the linear ones between zero and twice their best value."""
    random, which = np.random.default_rng(settings.seed), np.arange(problem.curves)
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
