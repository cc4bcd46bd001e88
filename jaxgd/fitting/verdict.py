"""Whether an answer can be trusted, and if not, why not, in plain words."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxgd.core.status import Status
from jaxgd.errors import counted, listed
from jaxgd.fitting.dataset import Dataset
from jaxgd.fitting.packing import End
from jaxgd.fitting.probes import Probes
from jaxgd.fitting.problem import Problem


class Doubt(NamedTuple):
    kind: str  # a few words, by which `fit_many` counts it
    text: str


class Verdict(NamedTuple):
    status: Status
    doubts: list[Doubt]
    whitener: np.ndarray  # over the directions that the data determine
    undetermined: np.ndarray | None = None  # the parameters whose errors are infinite

    @property
    def needs_rescue(self) -> bool:
        return any(doubt.kind not in (ON_BOUND, NO_FREEDOM) for doubt in self.doubts)


ON_BOUND, NO_FREEDOM, EMPTY, MISFIT = "on a bound", "no rows to spare", "explains nothing", "χ² too large"


def explains_nothing(misfit: Any, flat_misfit: Any, rows: Any, parameters: int) -> Any:
    """Whether a model beats a constant by less than its extra parameters would on pure noise, by the BIC."""
    return (misfit * rows ** ((parameters - 1) / rows) >= flat_misfit * (1 - 1e-9)) & (flat_misfit > 0)


def plain_doubts(problem: Problem, end: End) -> dict[str, Any]:
    """Which of the doubts that need no closer look apply: a flag of each kind, or for many ends an array of them."""
    size, rss = problem.model.size, end.mse * end.count
    freedom = end.count - size
    flags = {NO_FREEDOM: (freedom == 0) & (not problem.absolute)}
    if problem.bounded:
        flags[ON_BOUND] = np.any((end.params <= problem.low) | (end.params >= problem.high), axis=-1)
    if not problem.model.is_linear:
        flags[EMPTY] = explains_nothing(rss, end.flat_rss, end.count, size) & (end.mse > end.noise)
    if problem.absolute:  # double what it should be, and beyond what chance gives once in a million
        flags[MISFIT] = (rss > 2 * freedom) & (rss > freedom + 7 * abs(freedom) ** 0.5 + 17) & (freedom > 0)
    return flags


def _worded(problem: Problem, end: End, kind: str) -> Doubt:
    labels, freedom = problem.model.layout.labels, int(end.count) - problem.model.size
    if kind == ON_BOUND:
        sides = [(at, "lower") for at in np.flatnonzero(end.params <= problem.low)]
        sides += [(at, "upper") for at in np.flatnonzero((end.params >= problem.high) & (end.params > problem.low))]
        parts = [f"{labels[at]} is on its {side} bound ({end.params[at]:.6g})" for at, side in sorted(sides)]
        text = f"{listed(parts)}, so the best fit may lie beyond, and the standard errors hold only roughly."
        return Doubt(kind, f"{text} Widen the bound, or fix the parameter there.")
    if kind == EMPTY:
        return Doubt(
            kind,
            f"The model explains no more than the mean does (R² = {1 - end.mse * end.count / end.flat_rss:.3g}), so the "
            f"values of {listed(labels[: problem.model.size])} mean little. Check the formula against a plot of the data.",
        )
    if kind == MISFIT:
        return Doubt(
            kind,
            f"χ² is far too large for the given sigma: {end.mse * end.count:.4g} on {counted(freedom, 'degree')} of "
            "freedom. The model does not describe the data or sigma is too small, so the standard errors are too small. "
            "If sigma is only relative, pass weights=1/sigma**2 instead.",
        )
    return Doubt(
        kind,
        "There are as many parameters as rows, so the noise and the standard errors are unknown. Add rows or sigma.",
    )


def judge(data: Dataset, end: End, start: np.ndarray | None = None) -> Verdict:
    """The verdict on a finite `end`, which is sound or else has its `root`."""
    problem = data.problem
    verdict = Verdict(Status.CONVERGED, [], end.whitener) if end.is_sound() else _closer_look(data, end, start)
    for kind, applies in plain_doubts(problem, end).items():
        if applies and (verdict.status == Status.CONVERGED or kind == EMPTY):
            verdict.doubts.append(_worded(problem, end, kind))
    return verdict


def _closer_look(data: Dataset, end: End, start: np.ndarray | None) -> Verdict:
    labels = data.problem.model.layout.labels
    probes = Probes(data, end)
    whitener, suspects = probes.determined_part()
    lowest = probes.lowest_nearby()

    def named(places: Any) -> str:
        return listed(labels[at] for at in places)

    def valued(places: Any) -> str:
        return listed(f"{labels[at]} = {end.params[at]:.4g}" for at in places)

    def verdict(status: Status, *doubts: Doubt) -> Verdict:
        undetermined = np.isin(np.arange(len(end.params)), suspects)
        return Verdict(status, list(doubts), whitener, undetermined if len(suspects) else None)

    def is_are(places: Any) -> str:
        return "is" if len(places) == 1 else "are"

    stopped = Status.OUT_OF_STEPS if end.status == Status.OUT_OF_STEPS else Status.STUCK
    idle = [at for at in suspects if probes.is_idle(at)]
    # A descent that was cut short says nothing about where a valley leads, unless it has been going for long.
    cut_short = stopped == Status.OUT_OF_STEPS and end.steps < 1000
    fleeing = [] if cut_short and lowest.is_lower else [at for at in suspects[:8] if probes.runs_off(at)]
    elsewhere = probes.lowest_across(idle)

    doubts = []
    unmoved = [] if start is None else [at for at in idle if end.params[at] == start[at]]
    blind = [at for at in idle if probes.flat_range(at) == (-math.inf, math.inf) and end.mse > end.noise]
    if (
        plateau := idle
        if elsewhere.is_lower or (idle and end.mse * end.count >= end.flat_rss * (1 - 1e-9) > 0)
        else blind
    ):
        never = f" {named(unmoved)} never moved from the start." if unmoved else ""
        way_out = "Start nearer the answer, or leave out init and starts to have jaxgd search."
        text = (
            f"Stuck on a plateau: around {valued(plateau)}, changing {named(plateau)} has no effect on the fit.{never}"
        )
        return verdict(Status.STUCK, Doubt("stuck", f"{text} {way_out}"))
    if fleeing:
        doubts.append(
            Doubt(
                "runs off",
                f"{named(fleeing)} {is_are(fleeing)} running off to infinity ({valued(fleeing)}): the fit is as good or "
                "better still further out, so the data set no limit. Set a bound, or use a simpler model.",
            )
        )
    if lowest.is_lower and not fleeing:
        return verdict(stopped, _not_there_yet(end, stopped, lowest.mse, named(lowest.movers), lowest.is_saddle))
    for at in idle:
        if at not in fleeing:
            low, high = probes.flat_range(at)
            reach = (
                "no value fits better than another"
                if high - low == math.inf
                else f"any value from {low:.4g} to {high:.4g} fits equally"
            )
            reach = reach if high > low else "the fit has no slope in it there"
            doubts.append(
                Doubt("undetermined", f"{labels[at]} is not determined by the data: {reach}. Fix it, or add data.")
            )
    if (tangled := [at for at in suspects if at not in idle]) and not set(tangled) <= set(fleeing):
        if len(tangled) == 1:
            text = f"{named(tangled)} is not determined by the data, so its standard error is infinite. Fix it, or add data."
        else:
            text = (
                f"{named(tangled)} cannot be told apart by the data: a change in one is made up for by the "
                f"other{'s' * (len(tangled) > 2)}, so their standard errors are infinite. Fix one, or simplify the model."
            )
        doubts.append(Doubt("undetermined", text))
    return verdict(stopped if lowest.is_lower or probes.found_lower else Status.CONVERGED, *doubts)


def _not_there_yet(end: End, status: Status, lower: float, movers: str, saddle: bool) -> Doubt:
    gain = f"lowers the MSE from {end.mse:.7g} to {lower:.7g}"
    if status == Status.OUT_OF_STEPS:
        return Doubt(
            "out of steps",
            f"Not converged: out of steps after {int(end.steps):,}, and a further step in {movers} {gain}. "
            "Raise max_steps, or leave out the learning rate or optimizer if you gave one.",
        )
    if saddle:
        return Doubt(
            "stuck",
            f"Stuck on a saddle: the gradient is zero, but moving {movers} {gain}. Start from values that are not "
            "symmetric, or leave out init and starts to have jaxgd search.",
        )
    return Doubt(
        "stuck",
        f"Not converged: the descent is stuck short of the minimum after {counted(int(end.steps), 'step')}, since a "
        f"step in {movers} {gain}. Lower gtol or change the learning rate if you gave one, or start elsewhere.",
    )
