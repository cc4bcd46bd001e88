"""The search for the shared parameters of a joint fit.

It works on a sample of the curves. Starts come from init, from ordinary searches of those curves one by one, and from
their rows pooled. A joint descent from each shows the distinct minima, and the best few go on to all the curves.
Starts for a whole joint fit are arrays of shape (curves, p).
"""

import numpy as np

from jaxgd.numerics import TINY
from jaxgd.policy.own_parameters import best_own_parameters
from jaxgd.policy.pooling import pooled
from jaxgd.policy.separate import fit_separately, with_linear_parameters_known
from jaxgd.policy.solver import starts_to_draw
from jaxgd.policy.tolerances import (
    JOINT_CONTENDER_CHI2,
    JOINT_SAMPLE_CURVES,
    MOST_JOINT_CONTENDERS,
    STARTS_FROM_SINGLE_CURVES,
)
from jaxgd.problem import Settings
from jaxgd.search.polish import merged
from jaxgd.search.row_sampling import sampled_rows
from jaxgd.search.subsample import Subsample
from jaxgd.solve.joint import JointProblem, descend_jointly
from jaxgd.solve.joint_measurements import joint_residual_hash, measure_jointly
from jaxgd.solve.minima import lowest_of_same_minimum
from jaxgd.solve.scale import pooled_scale, with_joint_scale
from jaxgd.solve.solution import How, SearchSummary, Solution


def as_start(joint: JointProblem, params: np.ndarray) -> Solution:
    """Return the start of one joint descent. Where the curves differ in a shared parameter, it takes their median."""
    params = np.where(joint.shared, np.median(params, axis=0), params)
    return Solution(params[:1, joint.shared], members={0: Solution(params)})


def search_jointly(joint: JointProblem, settings: Settings, is_rescue: bool) -> Solution:
    """Return the distinct minima, as `Solver.search` does. `settings.init` has every curve."""
    if is_rescue:  # a start with no values asks for a search, beside the descent from init
        settings = settings._replace(init=np.hstack([settings.init, np.nan * settings.init]), starts=None)
        joint = JointProblem(
            tuple(with_linear_parameters_known(part, settings) for part in joint.problems), joint.shared
        )
    chosen = _sampled_curves(joint, settings)
    sample = joint.of_curves(chosen)
    starts, typical = _starts(sample, settings._replace(init=settings.init[chosen], max_steps=None))

    scale = None
    if joint.first.estimates_scale:  # minima compare only at one scale, which is that of the best
        scale = min(float(pooled_scale(sample.problems, sample.split(start), sample.fitted)[0]) for start in starts)
    ends, members = descend_jointly(sample, starts, scale=scale)
    lanes, reached = _contenders(sample, ends, members, typical)
    if len(chosen) == joint.curve_count:
        params = [members.params[lane] for lane in lanes]
    else:
        params = [best_own_parameters(joint, settings, ends.params[lane]) for lane in lanes]

    count = len(lanes)
    summary = SearchSummary.of_one_descent(How.SEARCH, np.zeros(count, int))
    summary = summary.changed(starts=np.full(count, len(starts)), unlisted=np.full(count, len(starts) - reached.sum()))
    minima = Solution.concatenate([as_start(joint, each) for each in params])
    minima = minima.changed(steps=ends.steps[lanes], fit_index=np.zeros(count, int), reached=reached, search=summary)
    if count == 1:
        return minima
    if joint.first.estimates_scale:  # the one at which the best will end
        scale = float(with_joint_scale(joint, params[0]).scale[0])
    ends, members = descend_jointly(joint, np.array(params), scale=scale)
    measured = [measure_jointly(joint, ends[[lane]], members[lane]) for lane in range(count)]
    return merged(minima, Solution.concatenate(measured))


def _sampled_curves(joint: JointProblem, settings: Settings) -> np.ndarray:
    """Return the rising numbers of the curves that are searched.

    Half are those whose y varies most, since only a few curves may show the shared parameters at all. The others are
    spread evenly through that ranking, since the first half may vary only through noise or outliers.
    """
    if joint.curve_count <= JOINT_SAMPLE_CURVES:
        return np.arange(joint.curve_count)
    variances = []
    for problem in joint.problems:
        curves = problem.as_least_squares(np.arange(problem.curve_count))
        variances.append(Subsample(curves, sampled_rows(curves, np.random.default_rng(settings.seed))).y_variance)
    ranking = np.argsort(-np.concatenate(variances), kind="stable")
    half = JOINT_SAMPLE_CURVES // 2
    spread = np.linspace(half, joint.curve_count - 1, half).astype(int)
    return np.sort(np.concatenate([ranking[:half], ranking[spread]]))


def _starts(sample: JointProblem, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """Return (starts, curves, p), and shared values in the form that the curves by themselves prefer."""
    shared = sample.shared
    is_whole, drawn = starts_to_draw(settings, settings.init)
    listed = [as_start(sample, init).members[0].params for init in settings.init[:, is_whole].swapaxes(0, 1)]
    if drawn == 0:
        return np.array(listed), listed[0][0, shared]

    apart = Solution.concatenate(
        [
            fit_separately(problem, settings._replace(init=settings.init[numbers])).changed(twins=None)
            for problem, numbers in sample.parts()
        ]
    )
    is_undetermined = apart.undetermined.any(axis=1)
    unexplained = apart.mse * apart.n / (apart.null_rss + TINY)
    best_first = apart.params[np.lexsort((unexplained, is_undetermined))]
    typical = np.median(best_first[: max(1, np.sum(~is_undetermined))], axis=0)
    guesses = [typical, *best_first[:STARTS_FROM_SINGLE_CURVES], *settings.init[0, ~is_whole]]
    if (as_one_curve := pooled(sample, np.arange(sample.curve_count))) is not None:
        guesses.append(fit_separately(as_one_curve, settings._replace(init=settings.init[:1])).params[0])
    shared_values = np.unique([guess[shared] for guess in guesses if np.isfinite(guess[shared]).all()], axis=0)
    found = [best_own_parameters(sample, settings, values) for values in shared_values]
    return np.array([*listed, *found]), typical[shared]


def _contenders(
    sample: JointProblem, ends: Solution, members: Solution, typical: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a lane of `ends` for each minimum that could be the best, best first, and how many lanes reached it.

    Of the lanes in one minimum, which may be twins, it takes the one nearest the `typical` values.
    """
    hashes = np.array([joint_residual_hash(of_curves) for of_curves in members.residual_hash])
    rounding = np.nan_to_num(np.sum(members.rounding * members.n, axis=1) / ends.n, posinf=0)
    lowest = lowest_of_same_minimum(np.zeros(len(ends), int), ends.mse, hashes, 4 * rounding)
    distances = np.nansum(np.abs(ends.params - typical) / (np.abs(ends.params) + np.abs(typical)), axis=1)
    order = np.lexsort((distances, lowest))
    _, firsts, reached = np.unique(lowest[order], return_index=True, return_counts=True)
    lanes = order[firsts]

    by_mse = np.argsort(ends.mse[lanes], kind="stable")[:MOST_JOINT_CONTENDERS]
    rss = (ends.mse * ends.n)[lanes[by_mse]]
    best = lanes[by_mse[0]]
    variance = sample.first.noise_variance(
        np.nansum(members.dispersion[best] * members.n[best]), max(ends.n[0] - sample.fitted, 1)
    )
    kept = by_mse[(np.arange(len(rss)) == 0) | (rss - rss[0] < JOINT_CONTENDER_CHI2 * variance)]
    return lanes[kept], reached[kept]
