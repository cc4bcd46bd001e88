"""One fit from start to finish: where to start, when to search, and the record of the result."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from jaxgd.core.status import Status
from jaxgd.inference.divergence import diverged
from jaxgd.inference.record import Search
from jaxgd.inference.verdict import Doubt, Verdict, judge
from jaxgd.search.explorer import Explorer
from jaxgd.search.twins import may_have_strayed, natural_forms
from jaxgd.solve.batch import Batch
from jaxgd.solve.dataset import Dataset
from jaxgd.solve.descent import centred, descend, stage, warmed_up
from jaxgd.solve.minima import Valley, polished, worth_polishing
from jaxgd.solve.noise import misses_a_pattern
from jaxgd.solve.packing import GAIN, End
from jaxgd.solve.problem import Plan, Problem
from jaxgd.solve.robust import find_scale, outliers_of
from jaxgd.solve.starts import drawn_starts, sample_of, searched_valleys, valleys_from
from jaxgd.solve.study import Studied, study, study_many

# Another minimum fits about as well if its χ², scaled to the noise, is higher by less than this.
RIVAL = 2.0
# From within a valley the default rule needs fewer steps than this.
WANDERED = 25


class Outcome(NamedTuple):
    end: End
    verdict: Verdict
    search: Search
    others: tuple[Valley, ...] = ()
    discounted: np.ndarray | None = None


def fit_rows(data: Dataset, plan: Plan) -> Outcome:
    """Under a robust loss with no scale given, this leaves the scale that it found in `data.problem`."""
    problem = data.problem
    estimates_scale = problem.loss != "squared" and problem.loss_scale is None
    outcome = _studied(data, plan) if plan.studies_a_method else _by_default_rule(data, plan, estimates_scale)
    return outcome if problem.loss == "squared" else outcome._replace(discounted=outliers_of(data, outcome.end.params))


def _by_default_rule(data: Dataset, plan: Plan, estimates_scale: bool) -> Outcome:
    problem = data.problem
    if problem.model.is_linear:
        start = problem.filled(plan.init[0], 0.0)  # it has one valley, so any start will do
        if problem.loss != "squared":  # from least squares, which is cheap and does not depend on units
            start = stage(data, start, 20, 1e-8, problem=dataclasses.replace(problem, loss="squared")).params
        return _from_one_start(data, plan, start, estimates_scale, Search("linear"))
    if len(plan.init) != 1 or (plan.starts or 1) > 1 or math.isnan(sum(plan.init[0].tolist())):
        return _searched(data, plan, estimates_scale, "search")

    local = _from_one_start(data, plan, plan.init[0], estimates_scale, Search("local"))
    verdict = local.verdict
    cut_short = verdict.status == Status.OUT_OF_STEPS and plan.max_steps is not None
    if cut_short or (plan.gtol is not None and verdict.status == Status.STUCK and not np.any(verdict.undetermined)):
        return local
    stuck = verdict.needs_rescue
    poor = not stuck and problem.loss == "squared" and not data.shared and misses_a_pattern(local.end, data.rows)
    if plan.starts == 1:
        return _with_doubt(local, pattern_doubt(local.end)) if poor and not verdict.doubts else local
    # A long way from a start that explains nothing, the valley was reached by chance and not by the user's choice.
    by_chance = (
        not stuck and local.end.steps > WANDERED and stage(data, plan.init[0], 0).mse * data.count > local.end.flat_rss
    )
    if not (stuck or poor or by_chance):
        return local

    scale = problem.loss_scale
    found = _searched(data, plan, estimates_scale, "rescue")
    reached = stage(data, local.end.params, 0).mse if estimates_scale else local.end.mse
    better = found.end.mse < reached * (1 - GAIN) - found.end.noise
    cured = not found.verdict.doubts and found.end.mse <= reached * (1 + GAIN) + found.end.noise
    if (stuck and cured) or (better and (stuck or by_chance)):
        return found
    problem.loss_scale = scale
    return _with_doubt(local, _better_minimum_doubt(local.end, found.end)) if better else local


def _from_one_start(data: Dataset, plan: Plan, start: np.ndarray, estimates_scale: bool, search: Search) -> Outcome:
    problem, point, steps = data.problem, start, 0
    as_asked = plan.record or plan.gtol is not None or plan.max_steps is not None
    if estimates_scale:
        settled, taken = find_scale(data, start)
        point, steps = (start, 0) if as_asked else (settled, taken)
    elif not as_asked:
        point, steps = warmed_up(data, start)
    end = descend(data, point, plan.max_steps, gtol=plan.gtol, record=plan.record)
    if end.status == Status.DIVERGED:
        return Outcome(end, diverged(data, plan, start, 0), search._replace(unconverged=search.starts))
    if search.how == "local" and not as_asked and may_have_strayed(problem.model, start, end.params):
        sample = sample_of(data, np.random.default_rng(plan.seed)).stacked()
        nearer = natural_forms(
            problem, lambda: Explorer(problem, sample, 256), np.zeros(1, int), end.params[None], start
        )[0]
        if not np.array_equal(nearer, end.params):
            end, steps = descend(data, nearer), steps + int(end.steps)
    end = end if as_asked else centred(data, end)
    end.steps += steps
    verdict = judge(data, end, start)
    return Outcome(end, verdict, search if verdict.status == Status.CONVERGED else search._replace(unconverged=1))


def _searched(data: Dataset, plan: Plan, estimates_scale: bool, how: str) -> Outcome:
    problem = data.problem
    found, starts, naturally = searched_valleys(data, plan)
    chosen, unlisted = worth_polishing(found, data.count)
    if not chosen:
        start = problem.filled(plan.init[0], 1.0)
        return _from_one_start(data, plan, start, estimates_scale, Search(how, starts, starts - 1))
    naturally(chosen)
    if estimates_scale:
        chosen[0].params = find_scale(data, chosen[0].params)[0]
    if len(chosen) > 1:
        chosen = polished(data, chosen)
    best, *others = chosen
    if estimates_scale and others:
        best.params = find_scale(data, best.params)[0]
        best, *others = polished(data, chosen)

    end = descend(data, best.params, plan.max_steps, gtol=plan.gtol, record=plan.record)
    end.steps += 0 if plan.record else best.steps
    verdict = diverged(data, plan, best.params, 0) if end.status == Status.DIVERGED else judge(data, end)
    others = [
        valley for valley in others if valley.end and valley.end.is_minimum() and valley.mse > end.mse - end.noise
    ]
    reached = best.count if verdict.status == Status.CONVERGED else 0
    search = Search(how, starts, starts - reached - unlisted - sum(valley.count for valley in others), unlisted)
    outcome = Outcome(end, verdict, search, tuple(others))
    if verdict.needs_rescue:
        return outcome
    if others and (others[0].mse - end.mse) * end.count < RIVAL * _noise_variance(problem, end) + end.noise * end.count:
        outcome = _with_doubt(outcome, _rival_doubt(problem, end, others[0]))
    if best.count == 1 and starts > len(plan.init):
        text = f"Only 1 of {starts:,} starts reached the best minimum, so the search may have missed a better one."
        outcome = _with_doubt(outcome, Doubt("seldom reached", f"{text} Raise starts, or give bounds or init."))
    return outcome


def _studied(data: Dataset, plan: Plan) -> Outcome:
    """The user's own learning rate or optimizer, from each start. The best end is judged, and left where it is."""
    problem = data.problem
    starts = drawn_starts(data, plan)
    if problem.loss != "squared" and problem.loss_scale is None:
        find_scale(data, starts[0])
    start, others, reached = starts[0], [], 1
    if len(starts) > 1:
        ends = study_many(Batch(problem, data.rows.stacked(), len(starts)), plan, starts, np.zeros(len(starts), int))
        best = int(np.argmin(np.where(ends.status == Status.DIVERGED, np.inf, ends.mse)))
        found = valleys_from(data, ends.params[ends.status != Status.DIVERGED])
        own = [valley for valley in found[:1] if valley.mse <= ends.mse[best] * (1 + 1e-5) + 1e-300]
        start, others, reached = starts[best], found[len(own) :], own[0].count if own else 1
    run = study(data, plan, start)
    end, verdict = _judge_run(data, plan, start, run)
    end.steps, end.gradient, end.path = run.steps, run.gradient, run.path
    unconverged = len(starts) - reached * (verdict.status == Status.CONVERGED) - sum(valley.count for valley in others)
    how = "linear" if problem.model.is_linear else "local" if len(starts) == 1 else "search"
    return Outcome(end, verdict, Search(how, len(starts), unconverged), tuple(others))


def _judge_run(data: Dataset, plan: Plan, start: np.ndarray, run: Studied) -> tuple[End, Verdict]:
    end = descend(data, run.params, 0)
    end.status, end.steps, end.mse = run.status, run.steps, float(run.mse)
    growing = run.status == Status.OUT_OF_STEPS and not end.is_sound() and run.mse > 2 * stage(data, start, 0).mse
    if run.status == Status.DIVERGED or growing or not math.isfinite(end.remaining):
        return end, diverged(data, plan, start, int(run.steps) - growing)
    return end, judge(data, end, start)


def _noise_variance(problem: Problem, end: End) -> float:
    return 1.0 if problem.absolute else end.mse * end.count / max(end.count - problem.model.size, 1)


def _with_doubt(outcome: Outcome, doubt: Doubt) -> Outcome:
    return outcome._replace(verdict=outcome.verdict._replace(doubts=[*outcome.verdict.doubts, doubt]))


def pattern_doubt(end: End) -> Doubt:
    return Doubt(
        "misses a pattern",
        "The residuals are far larger than the scatter between neighbouring rows "
        f"(R² = {1 - end.raw_rss / end.tss:.3g}), "
        "so this is a poor local minimum or the model misses part of the data. Leave out starts to have jaxgd search.",
    )


def _better_minimum_doubt(local: End, better: End) -> Doubt:
    return Doubt(
        "not the best minimum",
        f"The minimum nearest init is a poor local one: its MSE is {local.mse:.4g}, and a search finds "
        f"{better.mse:.4g}. Leave out init to get that fit.",
    )


def _rival_doubt(problem: Problem, end: End, rival: Valley) -> Doubt:
    labels = problem.model.parameters.labels
    place = int(np.argmax(np.abs(rival.params - end.params) / (np.linalg.norm(end.whitener, axis=0) + 1e-300)))
    return Doubt(
        "has a rival",
        f"A different curve fits about as well: MSE {rival.mse:.6g} against {end.mse:.6g}, with {labels[place]} = "
        f"{rival.params[place]:.4g} in place of {end.params[place]:.4g}. "
        "See fit.minima, and choose with bounds or init.",
    )
