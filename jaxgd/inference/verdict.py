"""Whether an answer can be trusted, and if not, why not, in plain words."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxgd.core.status import Status
from jaxgd.errors import counted, listed
from jaxgd.inference.probes import Probes
from jaxgd.solve.dataset import Dataset
from jaxgd.solve.packing import End
from jaxgd.solve.problem import Problem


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
UNDETERMINED = "undetermined"
# How many suspect parameters are followed up one by one, which takes several descents each.
MOST_FOLLOWED = 8


def explains_nothing(misfit: Any, flat_misfit: Any, rows: Any, parameters: int) -> Any:
    """Whether a model beats a constant by less than its extra parameters would on pure noise, by the BIC."""
    return (misfit * rows ** ((parameters - 1) / rows) >= flat_misfit * (1 - 1e-9)) & (flat_misfit > 0)


def plain_doubts(problem: Problem, end: End) -> dict[str, Any]:
    """Which of the doubts that need no closer look apply: a flag of each kind, or for many ends an array of them."""
    size, rss = problem.model.size, end.inlier_rss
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
    labels, freedom = problem.model.parameters.labels, int(end.count) - problem.model.size
    if kind == ON_BOUND:
        sides = [(at, "lower") for at in np.flatnonzero(end.params <= problem.low)]
        sides += [(at, "upper") for at in np.flatnonzero((end.params >= problem.high) & (end.params > problem.low))]
        parts = [f"{labels[at]} is on its {side} bound ({end.params[at]:.6g})" for at, side in sorted(sides)]
        text = f"{listed(parts)}, so the best fit may lie beyond, and the standard errors hold only roughly."
        return Doubt(kind, f"{text} Widen the bound, or fix the parameter there.")
    if kind == EMPTY:
        return Doubt(
            kind,
            f"The model explains no more than the mean does (R² = {1 - end.raw_rss / end.tss:.3g}), so the "
            f"values of {listed(labels[: problem.model.size])} mean little. "
            "Check the formula against a plot of the data.",
        )
    if kind == MISFIT:
        return Doubt(
            kind,
            f"χ² is far too large for the given sigma: {end.inlier_rss:.4g} on {counted(freedom, 'degree')} of "
            "freedom. The model does not describe the data or sigma is too small, so the standard errors are too "
            "small. If sigma is only relative, pass weights=1/sigma**2 instead.",
        )
    return Doubt(
        kind,
        "There are as many parameters as rows, so the noise and the standard errors are unknown. Add rows or sigma.",
    )


def judge(data: Dataset, end: End, start: np.ndarray | None = None) -> Verdict:
    """The verdict on a finite `end`, which is sound or else has its `root`."""
    verdict = Verdict(Status.CONVERGED, [], end.whitener) if end.is_sound() else _closer_look(data, end, start)
    return with_plain_doubts(data.problem, end, verdict)


def with_plain_doubts(problem: Problem, end: End, verdict: Verdict) -> Verdict:
    for kind, applies in plain_doubts(problem, end).items():
        if applies and (verdict.status == Status.CONVERGED or kind == EMPTY):
            verdict.doubts.append(_worded(problem, end, kind))
    return verdict


def _closer_look(data: Dataset, end: End, start: np.ndarray | None) -> Verdict:
    """Ask in turn: is it a plateau, a valley to infinity, short of the minimum, or a minimum that is not a point?"""
    labels, probes = data.problem.model.parameters.labels, Probes(data, end)
    whitener, suspects = probes.determined_part()
    idle = [at for at in suspects if probes.is_idle(at)]
    stopped = Status.OUT_OF_STEPS if end.status == Status.OUT_OF_STEPS else Status.STUCK

    def verdict(status: Status, *doubts: Doubt) -> Verdict:
        return Verdict(status, list(doubts), whitener, np.isin(np.arange(len(end.params)), suspects))

    if plateau := _on_plateau(probes, idle):
        return verdict(Status.STUCK, _plateau(labels, end, plateau, start))

    lowest = probes.lowest_nearby()
    # A descent that was cut short says nothing about where its valley leads.
    cut_short = lowest.is_lower and stopped == Status.OUT_OF_STEPS and end.steps < 1000
    escapes = [] if cut_short else list(filter(None, map(probes.escape, suspects[:MOST_FOLLOWED])))
    if escapes:
        growing = sorted({at for escape in escapes for at in escape.growing})
        suspects = [*suspects, *growing, *(at for escape in escapes for at in escape.shrinking)]
        falling = lowest.is_lower or any(escape.is_lower for escape in escapes)
        return verdict(stopped if falling else Status.CONVERGED, _running_off(labels, end, growing))
    if lowest.is_lower:
        movers = listed(labels[at] for at in lowest.movers)
        return verdict(stopped, _not_there_yet(end, stopped, lowest.mse, movers, lowest.is_saddle))

    doubts = [_flat(labels[at], *probes.flat_range(at)) for at in idle[:MOST_FOLLOWED]]
    if tangled := [labels[at] for at in suspects if at not in idle]:
        doubts.append(_tangled(tangled))
    return verdict(Status.CONVERGED, *doubts)


def _on_plateau(probes: Probes, idle: list[int]) -> list[int]:
    """Those of the parameters without effect that show the fit to be stuck, and not merely undetermined."""
    end = probes.end
    if idle and (end.inlier_rss >= end.flat_rss * (1 - 1e-9) > 0 or probes.lowest_across(idle).is_lower):
        return idle if end.mse > end.noise else []
    return [at for at in idle[:MOST_FOLLOWED] if end.mse > end.noise and probes.flat_range(at) == (-math.inf, math.inf)]


def _values(labels: list[str], end: End, places: list[int]) -> str:
    return listed(f"{labels[at]} = {end.params[at]:.4g}" for at in places)


def _plateau(labels: list[str], end: End, places: list[int], start: np.ndarray | None) -> Doubt:
    unmoved = listed(labels[at] for at in places if start is not None and end.params[at] == start[at])
    return Doubt(
        "stuck",
        f"Stuck on a plateau: around {_values(labels, end, places)}, changing {listed(labels[at] for at in places)} "
        f"has no effect on the fit{unmoved and f', and {unmoved} never moved from the start'}. "
        "Start nearer the answer, or leave out init and starts to have jaxgd search.",
    )


def _running_off(labels: list[str], end: End, places: list[int]) -> Doubt:
    return Doubt(
        "running off",
        f"{listed(labels[at] for at in places)} {'is' if len(places) == 1 else 'are'} running off to infinity "
        f"({_values(labels, end, places)}): the fit is as good or better still further out, so the data do not "
        "determine the parameters involved. Set a bound, or use a simpler model.",
    )


def _flat(name: str, low: float, high: float) -> Doubt:
    reach = f"any value from {low:.4g} to {high:.4g} fits equally" if high > low else "the fit has no slope in it there"
    reach = "no value fits better than another" if (low, high) == (-math.inf, math.inf) else reach
    return Doubt(UNDETERMINED, f"{name} is not determined by the data: {reach}. Fix it, or add data.")


def _tangled(names: list[str]) -> Doubt:
    if len(names) == 1:
        text = "is not determined by the data, so its standard error is infinite. Fix it, or add data."
        return Doubt(UNDETERMINED, f"{names[0]} {text}")
    return Doubt(
        UNDETERMINED,
        f"{listed(names)} cannot be told apart by the data: a change in one is made up for by the "
        f"other{'s' * (len(names) > 2)}, so their standard errors are infinite. Fix one, or simplify the model.",
    )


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
