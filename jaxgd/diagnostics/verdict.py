"""Whether each answer can be trusted, and if not, why not."""

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxgd.core.status import Status
from jaxgd.diagnostics import doubts
from jaxgd.diagnostics.doubts import Doubt, Kind, Later
from jaxgd.diagnostics.probes import Probes
from jaxgd.problem import Problem, Settings
from jaxgd.solve.solution import GAIN, Flag, Solution

# How many suspect parameters are followed up one by one, which takes several descents each.
MOST_FOLLOWED = 8
# A descent that ran out of steps before this many says nothing about where its valley leads.
TOO_SHORT = 1000

_PLAIN_DOUBTS = (
    (Flag.NO_FREEDOM, Kind.NO_FREEDOM, doubts.no_freedom),
    (Flag.ON_BOUND, Kind.ON_BOUND, doubts.on_bound),
    (Flag.EXPLAINS_NOTHING, Kind.EXPLAINS_NOTHING, doubts.explains_nothing),
    (Flag.CHI2_TOO_LARGE, Kind.CHI2_TOO_LARGE, doubts.chi2_too_large),
)


class Verdict(NamedTuple):
    """On each of some ends."""

    status: np.ndarray
    inverse_factor: np.ndarray  # with a row of zeros for each direction that the data leave open
    undetermined: np.ndarray  # the parameters whose errors are infinite
    doubts: dict[int, list[Doubt]]  # of the ends that have any

    @classmethod
    def sound(cls, ends: Solution) -> "Verdict":
        return cls(np.zeros(len(ends), np.int8), ends.inverse_factor, np.zeros((len(ends), ends.size), bool), {})

    def having(self, *kinds: str) -> np.ndarray:
        flags = np.zeros(len(self.status), bool)
        flags[[at for at, own in self.doubts.items() for doubt in own if doubt.kind in kinds]] = True
        return flags

    def adding(self, more: dict[int, Doubt]) -> "Verdict":
        return self._replace(doubts=self.doubts | {at: [*self.doubts.get(at, ()), new] for at, new in more.items()})


def diagnose(problem: Problem, settings: Settings, ends: Solution, starts: np.ndarray, which: np.ndarray) -> Verdict:
    """The verdict on descents from `starts`, on the curves `which`."""
    if ends.is_unflagged and not settings.has_user_optimizer:
        return Verdict.sound(ends)
    verdict = Verdict.sound(ends)._replace(inverse_factor=ends.inverse_factor.copy(), doubts=defaultdict(list))
    diverged = ends.status == Status.DIVERGED
    if len(lanes := np.flatnonzero(diverged)):
        verdict.status[lanes], verdict.inverse_factor[lanes], verdict.undetermined[lanes] = Status.DIVERGED, 0, True
        causes = doubts.diverged(problem, settings, ends[lanes], starts[lanes], which[lanes])
        for lane, doubt in zip(lanes.tolist(), causes, strict=True):
            verdict.doubts[lane].append(doubt)
    if len(lanes := np.flatnonzero(~ends.is_sound() & ~diverged)):
        closer = _closer_look(Probes(problem, ends[lanes], which[lanes]), starts[lanes])
        verdict.status[lanes], verdict.inverse_factor[lanes], verdict.undetermined[lanes] = closer[:3]
        verdict.doubts.update({int(lanes[at]): own for at, own in closer.doubts.items()})
    converged = verdict.status == Status.CONVERGED
    for sign, kind, worded in _PLAIN_DOUBTS:
        lanes = np.flatnonzero(ends.has(sign) & (~diverged if kind == Kind.EXPLAINS_NOTHING else converged))
        words = functools.partial(_of_one, worded, problem, ends[lanes])
        for at, lane in enumerate(lanes.tolist()):
            verdict.doubts[lane].append(Doubt(kind, Later(words, at)))
    return verdict._replace(doubts=dict(verdict.doubts))


def _of_one(worded: Callable[[Problem, Solution], Doubt], problem: Problem, ends: Solution, at: int) -> Doubt:
    return worded(problem, ends[at : at + 1])


def _closer_look(probes: Probes, starts: np.ndarray) -> Verdict:
    """Ask in turn: is it a plateau, a valley to infinity, short of the minimum, or a minimum that is not a point?"""
    problem, ends = probes.problem, probes.ends
    whitener, suspects = probes.determined_part()
    idle = suspects & probes.idle
    pairs = np.nonzero(_first_few(idle))
    ranges = np.zeros((*idle.shape, 2))
    ranges[pairs] = probes.flat_ranges(*pairs)
    plateau = _on_plateau(probes, idle, pairs, np.isinf(ranges[..., 0]) & np.isinf(ranges[..., 1]))

    stuck, out_of_steps = np.asarray(plateau.any(axis=1)), ends.status == Status.OUT_OF_STEPS
    cut_short = out_of_steps & (ends.steps < TOO_SHORT)
    escapes = probes.escapes(_first_few(suspects | probes.loose()) & ~(stuck | cut_short)[:, None])
    running_off = np.asarray(escapes.growing.any(axis=1))
    lowest = probes.lowest_nearby(np.flatnonzero(~(stuck | running_off)))
    stopped = np.where(out_of_steps & ~stuck, Status.OUT_OF_STEPS, Status.STUCK)
    status = np.where(stuck | lowest.is_lower | escapes.is_lower, stopped, Status.CONVERGED)

    def worded(at: int) -> list[Doubt]:
        end = ends[at : at + 1]
        if stuck[at]:
            return [doubts.plateau(problem, end, _places(plateau[at]), starts[at])]
        if lowest.is_lower[at]:
            movers = _places(lowest.movers[at])
            return [doubts.not_there_yet(problem, end, lowest.mse[at], movers, lowest.is_saddle[at])]
        flat = [doubts.flat(problem, place, ranges[at, place]) for place in _places(idle[at])[:MOST_FOLLOWED]]
        tangled = _places(suspects[at] & ~idle[at])
        return [*flat, doubts.tangled(problem, tangled)] if tangled else flat

    def off(at: int) -> Doubt:
        return doubts.running_off(problem, ends[at : at + 1], _places(escapes.growing[at]))

    found = {at: own for at in _places(~running_off) if (own := worded(at))}
    found |= {at: [Doubt(Kind.RUNNING_OFF, Later(off, at))] for at in _places(running_off)}
    return Verdict(status, whitener, suspects | escapes.growing | escapes.shrinking, found)


def _on_plateau(probes: Probes, idle: np.ndarray, pairs: tuple[np.ndarray, ...], endless: np.ndarray) -> np.ndarray:
    """Those of the parameters without effect that show the fit to be stuck, and not merely undetermined."""
    ends = probes.ends
    useless = (ends.inlier_rss >= ends.null_rss * (1 - GAIN**1.5)) & (ends.null_rss > 0)
    stuck = np.where((useless | probes.is_lower_across(*pairs))[:, None], idle, endless)
    return stuck & (ends.mse > ends.rounding)[:, None] & (not probes.problem.has_one_minimum)


def _first_few(flags: np.ndarray) -> np.ndarray:
    return flags & (np.cumsum(flags, axis=1) <= MOST_FOLLOWED)


def _places(flags: np.ndarray) -> list[int]:
    return np.flatnonzero(flags).tolist()
