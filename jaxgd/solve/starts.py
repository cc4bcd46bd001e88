"""Where one fit's descents start, and the valleys that many of them find."""

from collections.abc import Callable

import numpy as np

from jaxgd.core.status import Status
from jaxgd.search.candidates import Draws
from jaxgd.search.condense import ROWS, condense
from jaxgd.search.explorer import Explorer
from jaxgd.search.projection import MARK, MSE, PARAMS, STATUS, STEPS
from jaxgd.search.rounds import search, thorough_rounds
from jaxgd.search.summary import Survey
from jaxgd.search.twins import natural_forms
from jaxgd.solve.batch import Batch
from jaxgd.solve.dataset import Dataset, from_all_processes
from jaxgd.solve.descent import descend_many
from jaxgd.solve.minima import Valley, valleys
from jaxgd.solve.packing import End
from jaxgd.solve.problem import Data, Plan
from jaxgd.solve.robust import without_outliers

# Each process hands the others at most this many of its rows for the search.
GATHERED = 2**16


def common_rows(data: Dataset) -> Data:
    """Rows that are the same in every process: all of them, or an even part of each one's."""
    if not data.shared:
        return data.rows
    counts = from_all_processes(np.array(len(data.rows.y)))
    stride = -(-int(counts.max()) // GATHERED)
    room = -(-int(counts.max()) // stride)

    def gathered(array: np.ndarray) -> np.ndarray:
        own = np.zeros((room, *array.shape[1:]))
        own[: len(array[::stride])] = array[::stride]
        return np.concatenate(
            [part[: -(-n // stride)] for part, n in zip(from_all_processes(own), counts, strict=True)]
        )

    return data.rows.map(gathered)


def sample_of(data: Dataset, random: np.random.Generator) -> Data:
    return condense(common_rows(data), random) if data.problem.model.row_wise else data.rows


def searched_valleys(data: Dataset, plan: Plan) -> tuple[list[Valley], int, Callable[[list[Valley]], None]]:
    """The valleys, best first; how many descents were made; and a function that puts valleys in their natural form."""
    problem, random = data.problem, np.random.default_rng(plan.seed)
    whole = plan.init[~np.isnan(plan.init).any(axis=1)]
    rescue = len(whole) == len(plan.init) == 1 and plan.starts is None
    whole = whole[:0] if rescue else whole
    wanted = None if plan.starts is None else plan.starts - len(whole)
    given = plan.init[None]

    def surveyed(sample: Data, source: Data | None = None) -> tuple[Survey, Explorer]:
        return Survey(problem, sample, source), Explorer(problem, sample, 2048)

    def run(survey: Survey, explorer: Explorer, wanted: int | None, patience: int | None) -> np.ndarray:
        rounds = thorough_rounds(wanted, explorer.batch.length)
        return search(survey, explorer, given, random, rounds, None if wanted else patience)[0]

    rows = common_rows(data)
    if problem.loss != "squared":
        if problem.model.row_wise and len(rows.y) > ROWS:
            chosen = np.sort(random.choice(len(rows.y), min(len(rows.y), 4 * ROWS), replace=False))
            sample = rows.map(lambda array: array[chosen])
        else:
            sample = rows
        sample = without_outliers(
            problem, sample.stacked(), lambda curves: run(*surveyed(curves), None, 0)[:1, PARAMS:]
        )
    else:
        sample = (condense(rows, random) if problem.model.row_wise else rows).stacked()
    survey, explorer = surveyed(sample, rows if sample.y.size < rows.y.size else None)

    ends = []
    if len(whole):
        own = descend_many(
            Batch(problem, rows.stacked(), len(whole)),
            whole,
            np.zeros(len(whole), int),
            plan.max_steps,
            1e-10,
            plan.gtol,
            label="starts",
        )
        scored = explorer.descend(np.zeros(1, int), own.params[None], 0)[0]
        scored[:, STATUS], scored[:, STEPS] = own.status, own.steps
        ends.append(scored)
    if wanted or (wanted is None and len(whole) < len(plan.init)):
        ends.append(run(survey, explorer, wanted, 1))
    found = np.concatenate(ends)
    settled = found[:, STATUS] == Status.CONVERGED

    def naturally(chosen: list[Valley]) -> None:
        params = np.array([valley.params for valley in chosen])
        forms = natural_forms(
            problem, lambda: explorer, np.zeros(len(params), int), params, _nearest(plan.init, params)
        )
        for valley, form in zip(chosen, forms, strict=True):
            valley.params = form

    grouped = valleys(
        found[:, PARAMS:], found[:, MSE], found[:, MARK], settled, found[:, STEPS], float(survey.floor[0])
    )
    return grouped, len(found), naturally


def _nearest(init: np.ndarray, params: np.ndarray) -> np.ndarray:
    """For each row of `params`, the row of `init` that is nearest to it."""
    with np.errstate(all="ignore"):
        distances = np.nansum(np.abs(params[:, None] - init) / (np.abs(params[:, None]) + np.abs(init)), axis=2)
    return init[np.argmin(distances, axis=1)]


def drawn_starts(data: Dataset, plan: Plan) -> np.ndarray:
    """For a method under study: those given, with 1 for a missing value, and more drawn up to `starts`."""
    problem = data.problem
    starts = problem.filled(plan.init, 1.0)
    if more := (plan.starts or len(starts)) - len(starts):
        random = np.random.default_rng(plan.seed)
        survey = Survey(problem, sample_of(data, random).stacked())
        starts = np.concatenate([starts, more_starts(survey, more, random)[0]])
    return starts


def more_starts(survey: Survey, count: int, random: np.random.Generator) -> np.ndarray:
    """(curves, count, parameters), with the linear ones anywhere between zero and twice their best value."""
    problem, which = survey.problem, np.arange(len(survey.y))
    drawn = Draws(survey, which, count, random, survey.deviation).draw()
    if problem.model.is_linear:
        best = descend_many(Batch(problem, survey.curves, len(which)), 0 * drawn[:, 0], which, 20, 1e-6).params[:, None]
    else:
        best = Explorer(problem, survey.curves, count * len(which)).descend(which, drawn, 0)[..., PARAMS:]
    scattered = np.nan_to_num(best, nan=1, posinf=1, neginf=1) * random.uniform(0, 2, drawn.shape)
    return np.clip(np.where(problem.model.linear, scattered, drawn), problem.low, problem.high)


def valleys_from(data: Dataset, points: np.ndarray) -> list[Valley]:
    """The minima among `points`, as they are."""
    if not len(points):
        return []
    batch = Batch(data.problem, data.rows.stacked(), len(points))
    ends: End = descend_many(batch, points, np.zeros(len(points), int), 0, 0.0)
    ends = ends[ends.is_sound()]
    floor = 4 * float(ends.noise.max(initial=0))
    return valleys(ends.params, ends.mse, ends.mark, np.ones(len(ends.mse), bool), ends.steps, floor)
