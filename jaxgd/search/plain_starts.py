"""Starting values that go through no search: those that the user listed, and plain random draws.

`init` and `starts` are (curves, starts, p). NaN stands for a value that was not given.
"""

import numpy as np

from jaxgd.problem import Problem, Settings
from jaxgd.search.projection import VariableProjection
from jaxgd.search.row_sampling import sampled_rows
from jaxgd.search.starts import StartSampler
from jaxgd.search.subsample import Subsample
from jaxgd.solve.descent import least_squares
from jaxgd.solve.solution import How, SearchSummary, Solution

# The draws whose median is a parameter's typical size. This many give its order of magnitude reliably.
TYPICAL_VALUE_DRAWS = 65


def listed_starts(starts: np.ndarray) -> Solution:
    """Return `starts` in the form in which `find_minima` returns minima, each as if one descent had reached it."""
    curve_count, starts_per_curve, size = starts.shape
    zeros = np.zeros(curve_count * starts_per_curve, int)
    summary = SearchSummary(how=zeros + How.SEARCH, starts=zeros + starts_per_curve, unconverged=zeros, unlisted=zeros)
    return Solution(
        params=starts.reshape(-1, size),
        steps=zeros,
        fit_index=np.arange(curve_count).repeat(starts_per_curve),
        reached=zeros + 1,
        search=summary,
        twins=np.zeros((len(zeros), 0, size)),
    )


def nearest_start(init: np.ndarray, params: np.ndarray) -> np.ndarray:
    """Return for each row of the (curves, p) `params` the start in `init` that is nearest, by relative differences."""
    differences = np.abs(params[:, None] - init) / (np.abs(params[:, None]) + np.abs(init))
    distances = np.nansum(differences, axis=2)
    is_empty = np.isnan(init).all(axis=2)
    distances[np.broadcast_to(is_empty, distances.shape)] = np.inf
    return init[np.arange(len(params)), np.argmin(distances, axis=1)]


def typical_values(problem: Problem, settings: Settings) -> np.ndarray:
    """Return (p,) values of about the right size for the first curve: from init, or else as the search would draw them.

    A linear parameter that init does not give has the value one.
    """
    random = np.random.default_rng(settings.seed)
    first_curve = np.zeros(1, int)
    plain = problem.as_least_squares(first_curve)
    subsample = Subsample(plain, sampled_rows(plain, random, raw=True))
    drawn = StartSampler(subsample, first_curve, TYPICAL_VALUE_DRAWS, random, subsample.deviation).draw()[0]
    given = settings.init[0, 0]
    return np.where(np.abs(given) > 0, given, np.median(np.abs(drawn), axis=0))


def scattered_starts(problem: Problem, settings: Settings, count: int) -> np.ndarray:
    """Return (curves, count, p) random starts for the user's optimizer.

    The nonlinear parameters are drawn as for a search. Each linear one lies between zero and twice its best value.
    """
    random = np.random.default_rng(settings.seed)
    curves = np.arange(problem.curve_count)
    plain = problem.as_least_squares(curves)
    subsample = Subsample(plain, sampled_rows(plain, random))
    drawn = StartSampler(subsample, curves, count, random, subsample.deviation).draw()
    if problem.model.is_linear:
        zeros = problem.filled(np.zeros_like(drawn[:, 0]), 0.0)
        best = least_squares(subsample.problem, zeros, curves)[:, None]
    else:
        best = VariableProjection(subsample.problem).descend(curves, drawn, max_steps=0).params
    scattered = np.nan_to_num(best, nan=1, posinf=1, neginf=1) * random.uniform(0, 2, drawn.shape)
    return np.clip(np.where(problem.model.linear, scattered, drawn), problem.low, problem.high)
