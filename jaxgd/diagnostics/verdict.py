"""The verdict on the ends of descents: whether each is a minimum that the data determine, and if not, why not.

An end with no flag passes at once. One that is not plainly a regular minimum is probed. The questions are, in turn:
is it on a plateau, in a valley that leads to infinity, short of the minimum, or in a minimum that is not a point?
"""

import functools

import numpy as np

from jaxgd.core.status import Status
from jaxgd.diagnostics import wording
from jaxgd.diagnostics.doubts import Doubt, Kind, doubting, with_doubts
from jaxgd.diagnostics.probes import Probes
from jaxgd.diagnostics.tolerances import CONCLUSIVE_STEPS, MOST_SUSPECTS, NO_GAIN
from jaxgd.messages import Message
from jaxgd.problem import Settings
from jaxgd.runtime.program import Lanes
from jaxgd.solve.descent import measure_at
from jaxgd.solve.solution import Flag, Solution
from jaxgd.solve.surface import Surface

# The flags that need no probe to be doubts.
_PLAIN_DOUBTS = (
    (Flag.NO_FREEDOM, Kind.NO_FREEDOM, wording.no_freedom),
    (Flag.ON_BOUND, Kind.ON_BOUND, wording.on_bound),
    (Flag.EXPLAINS_NOTHING, Kind.EXPLAINS_NOTHING, wording.explains_nothing),
    (Flag.CHI2_TOO_LARGE, Kind.CHI2_TOO_LARGE, wording.chi2_too_large),
)


def diagnose(surface: Surface, settings: Settings, ends: Solution, starts: np.ndarray, fits: np.ndarray) -> Solution:
    """Return `ends` with the verdict: `status`, `inverse_factor`, `undetermined` and `doubts`.

    Lane i descended from ``starts[i]`` on the fit ``fits[i]`` of the `surface`.
    """
    judged = ends.changed(status=np.zeros(len(ends), int), undetermined=np.zeros(ends.params.shape, bool))
    if ends.is_unflagged and not settings.has_user_optimizer:
        return judged

    has_diverged = ends.status == Status.DIVERGED
    if len(lanes := np.flatnonzero(has_diverged)):
        judged = _with_verdicts(judged, lanes, _of_diverged(surface, settings, ends[lanes], starts[lanes], fits[lanes]))
    if len(lanes := np.flatnonzero(~ends.is_regular_minimum() & ~has_diverged)):
        judged = _with_verdicts(judged, lanes, _by_probes(Probes(surface, ends[lanes], fits[lanes]), starts[lanes]))

    has_converged = judged.status == Status.CONVERGED
    for flag, kind, word in _PLAIN_DOUBTS:
        applies = ~has_diverged if kind == Kind.EXPLAINS_NOTHING else has_converged
        judged = doubting(judged, ends.has(flag) & applies, kind, functools.partial(word, surface))
    return judged


def _with_verdicts(judged: Solution, lanes: np.ndarray, verdicts: Solution) -> Solution:
    """Return `judged` with the `verdicts` on some `lanes`. To spare a large batch, few fields are copied."""
    fields = {name: getattr(judged, name).copy() for name in ("status", "inverse_factor", "undetermined")}
    for name, array in fields.items():
        array[lanes] = getattr(verdicts, name)
    doubts = {int(lanes[index]): doubts for index, doubts in verdicts.doubts.items()}
    return judged.changed(**fields, doubts=judged.doubts | doubts)


def _of_diverged(
    surface: Surface, settings: Settings, ends: Solution, starts: np.ndarray, fits: np.ndarray
) -> Solution:
    """Return the verdict on descents whose MSE grew without limit, or was never finite."""
    if settings.has_user_optimizer:
        firsts = measure_at(surface.problem, Lanes(starts, scale=ends.scale), fits)
    else:  # the default rule can diverge only at its start
        firsts = ends.changed(params=starts)

    def word(end: Solution, lane: int) -> Message:
        return wording.diverged(surface, settings.rates, end, firsts[[lane]])

    judged = ends.changed(inverse_factor=np.zeros(ends.inverse_factor.shape), undetermined=np.ones(starts.shape, bool))
    return doubting(judged, np.ones(len(ends), bool), Kind.DIVERGED, word, np.arange(len(ends)))


def _by_probes(probes: Probes, starts: np.ndarray) -> Solution:
    """Return the verdict on the ends of `probes`. Arrays of flags are (lanes,) or (lanes, p)."""
    surface = probes.surface
    ends = probes.ends
    inverse_factor, suspects = probes.determined_part()
    has_no_effect = suspects & probes.has_no_effect
    tested = np.nonzero(_first_few(has_no_effect))
    flat_ranges = np.zeros((*suspects.shape, 2))
    flat_ranges[tested] = probes.flat_ranges(*tested)
    on_plateau = _on_plateau(probes, has_no_effect, tested, is_endless=np.asarray(np.isinf(flat_ranges).all(axis=2)))
    is_stuck = np.asarray(on_plateau.any(axis=1))

    is_out_of_steps = ends.status == Status.OUT_OF_STEPS
    was_cut_short = is_out_of_steps & (ends.steps < CONCLUSIVE_STEPS)
    valleys = probes.valleys(
        _first_few(suspects | probes.is_weakly_determined()) & ~(is_stuck | was_cut_short)[:, None]
    )
    is_running_off = np.asarray(valleys.growing.any(axis=1))

    lowest = probes.lowest_nearby(np.flatnonzero(~(is_stuck | is_running_off)))
    unconverged_status = np.where(is_out_of_steps & ~is_stuck, Status.OUT_OF_STEPS, Status.STUCK)
    status = np.where(is_stuck | lowest.is_lower | valleys.is_falling, unconverged_status, Status.CONVERGED)

    # The doubts are worded from the status with which each descent itself ended.
    judged = doubting(ends, is_stuck, Kind.STUCK, functools.partial(wording.plateau, surface), on_plateau, starts)
    judged = doubting(
        judged, is_running_off, Kind.RUNNING_OFF, functools.partial(wording.running_off, surface), valleys.growing
    )
    not_converged = functools.partial(wording.not_converged, surface)
    for kind, flags in ((Kind.OUT_OF_STEPS, is_out_of_steps), (Kind.STUCK, ~is_out_of_steps)):
        judged = doubting(
            judged, lowest.is_lower & flags, kind, not_converged, lowest.mse, lowest.moved, lowest.is_saddle
        )
    is_minimum = ~(is_stuck | is_running_off | lowest.is_lower)[:, None]
    judged = _with_undetermined(judged, surface, has_no_effect & is_minimum, suspects & is_minimum, flat_ranges)

    undetermined = suspects | valleys.growing | valleys.shrinking
    return judged.changed(status=status, inverse_factor=inverse_factor, undetermined=undetermined)


def _on_plateau(
    probes: Probes, has_no_effect: np.ndarray, tested: tuple[np.ndarray, ...], is_endless: np.ndarray
) -> np.ndarray:
    """Return those of the parameters with no effect that show the fit to be stuck, and not merely undetermined."""
    ends = probes.ends
    is_useless = (ends.inlier_rss >= ends.null_rss * (1 - NO_GAIN)) & (ends.null_rss > 0)
    could_be_better = is_useless | probes.is_lower_across(*tested)
    flags = np.where(could_be_better[:, None], has_no_effect, is_endless)
    return flags & (ends.mse > ends.rounding)[:, None] & (not probes.surface.problem.has_one_minimum)


def _with_undetermined(
    ends: Solution, surface: Surface, has_no_effect: np.ndarray, suspects: np.ndarray, flat_ranges: np.ndarray
) -> Solution:
    """Return `ends` with a doubt for each parameter that has no effect, and one for the other `suspects` together."""

    def no_effect(pair: tuple[int, int]) -> Message:
        return wording.no_effect(surface, pair[1], flat_ranges[pair])

    pairs = [(lane, index) for lane, index in np.argwhere(_first_few(has_no_effect)).tolist()]
    ends = with_doubts(ends, ((pair[0], Doubt(Kind.UNDETERMINED, no_effect, pair)) for pair in pairs))
    others = suspects & ~has_no_effect
    is_collinear = np.asarray(others.any(axis=1))
    return doubting(ends, is_collinear, Kind.UNDETERMINED, lambda _, flags: wording.collinear(surface, flags), others)


def _first_few(flags: np.ndarray) -> np.ndarray:
    return flags & (np.cumsum(flags, axis=1) <= MOST_SUSPECTS)
