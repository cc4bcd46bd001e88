"""Whole descents: resumed until they end, by Cholesky and then by QR where that was not enough."""

import functools
import math
from typing import Any

import numpy as np

from jaxgd.core.descend import DEFAULT_RULE_STEPS
from jaxgd.core.status import Status
from jaxgd.problem import POLISHED, Problem, Settings
from jaxgd.runtime.lanes import Lanes, Program
from jaxgd.runtime.runner import compile_ahead, layout_of, run
from jaxgd.solve import program
from jaxgd.solve.flags import LONG_DESCENT
from jaxgd.solve.solution import ILL, Flag, Solution

# Rows × parameters × steps in one call: about a third of a second, after which Ctrl-C and progress get their turn.
WORK_PER_CALL = 2e8
# The numbers of a path that one call holds.
RECORDED_PER_CALL = 2**15
# A descent that gains less χ² than this in a whole stage is crawling along a valley, and is examined before it goes on.
STALL = 1e-3
# For finite differences. The last step is then 1e-4 of a standard error, and more would drown in a solver's noise.
NUMERICAL_TOLERANCE = 1e-10
# A long curve takes its first steps on this many rows, which leaves only two or three to take on all of them.
WARM_UP_ROWS, WARM_UP_STEPS, ROUGHLY = 2**15, 200, 1e-8
# The sample is trusted if the model lowers its χ² by this much. A feature that it barely sees may lead it astray.
CLEARLY_SEEN = 1000
# Up to this many rows, some thirty more passes for the last digit cost next to nothing.
CENTRED_ROWS, CENTRED_POINTS = 4096, 32
# The Poisson loss takes its scale as a factor on LEAST_MEAN. With this one, a mean may dip 1e-4 below zero.
SOFT_WALL = 1e6


def descend(problem: Problem, settings: Settings, lanes: Lanes, which: np.ndarray, patient: bool = False) -> Solution:
    """From each lane's start to its end, by the default rule. Only a `patient` descent goes on once it crawls."""
    limit = DEFAULT_RULE_STEPS if settings.max_steps is None else settings.max_steps
    lanes = lanes._replace(limit=limit, tolerance=settings.tolerance, gtol=settings.gtol or 0.0)
    ends = advance(problem, settings, lanes, which, patient=patient)
    if ends.is_unflagged or not len(ill := np.flatnonzero(needs_qr(ends))):
        return ends
    before, told = ends[ill], np.abs(ends.gradient[ill]).max(axis=1) < lanes.gtol
    stopped = told | (before.status == Status.STUCK)
    lanes = lanes.of(ill)._replace(start=before.params, limit=np.where(stopped, 0, limit - before.steps))
    after = advance(problem, settings, lanes, which[ill], by_qr=True, patient=patient)
    after = after.changed(steps=after.steps + before.steps, status=np.where(stopped, before.status, after.status))
    after.gradient[told] = before.gradient[told]
    _mark_long_descents(after)
    path = None if ends.path is None else np.concatenate([ends.path, after.path[1:]])  # type: ignore[index]
    return ends.replaced(ill, Solution(after.table, after.size, path))


def needs_qr(ends: Solution) -> np.ndarray:
    return ~(ends.condition < ILL) & (ends.status != Status.DIVERGED) & (ends.by_qr == 0)


def advance(
    problem: Problem,
    settings: Settings | None,
    lanes: Lanes,
    which: np.ndarray,
    by_qr: bool = False,
    patient: bool = False,
) -> Solution:
    """Up to each lane's limit of steps, with one factorisation. Of `settings`, gtol, record and progress count."""
    size = problem.model.size
    record = recorded_steps(size) if settings and settings.record and len(which) == 1 else 0
    rule = _default_rule(by_qr, problem.is_quadratic, bool(settings and settings.gtol is not None), record)
    tolerance = max(lanes.tolerance, NUMERICAL_TOLERANCE) if problem.model.numerical else lanes.tolerance
    lanes = lanes._replace(state=_fresh_state(size, problem.is_quadratic), tolerance=tolerance)
    stall = 0.0 if patient else STALL
    # QR only ever continues a descent, and a recorded path must be that of one loss.
    if by_qr or record or not _may_meet_a_wall(problem, lanes):
        return resumed(problem, settings, rule, lanes, which, record, LONG_DESCENT, stall)
    soft = lanes._replace(scale=SOFT_WALL, tolerance=max(tolerance, ROUGHLY))
    first = resumed(problem, settings, rule, soft, which, record, LONG_DESCENT, stall)
    rest = lanes._replace(start=first.params, limit=lanes.limit - first.steps)
    ends = resumed(problem, settings, rule, rest, which, record, LONG_DESCENT, stall)
    ends = ends.changed(steps=ends.steps + first.steps)
    _mark_long_descents(ends)
    return ends


def _may_meet_a_wall(problem: Problem, lanes: Lanes) -> bool:
    """The mean of an empty row cannot be negative. A descent that runs into that wall cannot slide along it or leave
    it, since the deviance is so stiff there. So it first descends with a soft wall, as a penalty method does.
    """
    has_empty_rows = problem.loss.known_dispersion and (problem.distributed or (problem.data.y == 0).any())
    return bool(has_empty_rows and np.any(lanes.limit))


def prepare(problem: Problem, count: int) -> None:
    """Begin to compile the descent of `count` lanes."""
    lanes = Lanes(np.zeros(problem.model.size), state=_fresh_state(problem.model.size, False))
    compile_ahead(problem, _default_rule(False, problem.is_quadratic, False, 0), lanes, count)


@functools.cache
def _default_rule(by_qr: bool, quadratic: bool, gtol: bool, record: int) -> Program:
    options = ("by_qr", by_qr), ("quadratic", quadratic), ("gtol", gtol), ("record", record)
    return Program(program.default_rule, options, alone=bool(record), then=program.measurements)


@functools.lru_cache(maxsize=64)
def _fresh_state(size: int, quadratic: bool) -> np.ndarray:
    return np.array([math.inf if quadratic else -1.0, *[0.0] * size])


def recorded_steps(size: int) -> int:
    return max(LONG_DESCENT, RECORDED_PER_CALL // (size + 1))


def resumed(
    problem: Problem,
    settings: Settings | None,
    rule: Program,
    lanes: Lanes,
    which: np.ndarray,
    record: int,
    first_stage: float,
    stall: float,
) -> Solution:
    """Run `rule` in stages, each as long as all before it, so that the few slow lanes are gathered into calls of their
    own. A lane that gains under `stall` in a stage ends as stuck.
    """
    size, progress, limit = problem.model.size, settings and settings.progress, lanes.limit
    at_once = 1 if len(which) == 1 else min(len(which), layout_of(problem, rule, len(which)).width)
    work = at_once * max(problem.data.y.shape[1], 64) * size * (1 + size / 16)
    longest = min(max(8, int(WORK_PER_CALL / work)), record or math.inf)
    stage, path_length = min(first_stage, longest), (record + 1) * (size + 1) if record else 0

    def path_of(ends: Solution) -> Any:
        return ends.rest[0, :path_length].reshape(-1, size + 1)[: int(ends.steps[0]) + 1] if record else None

    def without_path(ends: Solution) -> np.ndarray:
        start = ends.table.shape[1] - ends.rest.shape[1]
        return np.delete(ends.table, slice(start, start + path_length), axis=1) if record else ends.table

    first = min(limit, stage) if type(limit) is int else np.minimum(limit, stage)
    ends = Solution(run(problem, rule, lanes._replace(limit=first), which, progress), size)
    if not record and (ends.is_unflagged or not (ends.status == Status.OUT_OF_STEPS).any()):
        return ends
    paths, ends, taken = [path_of(ends)], Solution(np.array(without_path(ends)), size), stage
    while len(slow := np.flatnonzero((ends.status == Status.OUT_OF_STEPS) & (ends.steps < limit))):
        before, stage = ends[slow], min(taken, longest)
        own = lanes.of(slow)
        own = own._replace(start=before.params, state=before.rest, limit=np.minimum(own.limit - before.steps, stage))
        after = Solution(run(problem, rule, own, which[slow], progress, "slow descents"), size)
        paths.append(record and path_of(after)[1:])
        crawling = (after.steps >= LONG_DESCENT) & ((before.mse - after.mse) * after.count < stall * after.mse)
        ends.table[slow] = without_path(after)
        ends.status[slow[crawling & (after.status == Status.OUT_OF_STEPS) & bool(stall)]] = Status.STUCK
        ends.steps[slow] += before.steps
        taken += stage
        if progress and len(which) == 1:
            progress(int(taken), int(np.max(limit)), "steps")
    _mark_long_descents(ends)
    return Solution(ends.table, size, np.concatenate(paths) if record else None)


def _mark_long_descents(ends: Solution) -> None:
    """In place. The program sees only the steps of its own call, and a descent may take several calls."""
    ends.flags[:] = ends.flags.astype(int) | Flag.LONG_DESCENT * (ends.steps >= LONG_DESCENT)


def measured(problem: Problem, lanes: Lanes, which: np.ndarray) -> Solution:
    """What a descent that ended at each start would report."""
    return descend(problem, Settings(lanes.start[:, None], max_steps=0), lanes, which)


def least_squares(problem: Problem, starts: np.ndarray, which: np.ndarray) -> np.ndarray:
    """The parameters of a linear model under the squared loss, well enough to start from."""
    return advance(problem, None, Lanes(starts, limit=LONG_DESCENT, tolerance=ROUGHLY), which).params


def mse_at(
    problem: Problem, points: np.ndarray, which: np.ndarray, scale: Any = None, rough: bool = False
) -> np.ndarray:
    """Infinite where the model is not finite."""
    if not len(which):
        return np.zeros(0)
    found = run(problem, Program(program.value, rough=rough), Lanes(points, scale=scale), which)[:, 0]
    return np.where(np.isnan(found), np.inf, found)


def warmed_up(problem: Problem, starts: np.ndarray) -> tuple[np.ndarray, Any]:
    """Where a descent on a sample of one long curve ends, and in how many steps. Or `starts`, if that is in doubt."""
    stride = problem.data.y.shape[1] // WARM_UP_ROWS
    if stride < 8 or not problem.is_split or problem.distributed or problem.model.is_linear or problem.curves > 1:
        return starts, 0
    chosen = np.arange(WARM_UP_ROWS) * stride + np.random.default_rng(0).integers(stride, size=WARM_UP_ROWS)
    sample = problem.on(problem.data.map(lambda array: array[:, chosen]), room=problem.split.layout.room)
    end = advance(sample, None, Lanes(starts, limit=WARM_UP_STEPS, tolerance=ROUGHLY), np.zeros(1, int))
    trusted = end.is_sound() & (end.null_rss > (1 + CLEARLY_SEEN / end.count) * end.inlier_rss)
    return (end.params, end.steps) if trusted[0] else (starts, 0)


def centred(problem: Problem, settings: Settings, ends: Solution, which: np.ndarray) -> Solution:
    """The middle of the cloud of points between which rounding in the gradient leaves an ill-conditioned fit wandering.

    Each step from within the cloud lands somewhere else in it, so their mean is closer to the minimum than any one.
    """

    def landing(ends: Solution) -> np.ndarray:
        return ends.params - np.einsum("lij,lik,lk->lj", ends.inverse_factor, ends.inverse_factor, ends.gradient) / 2

    if settings.tolerance > POLISHED or problem.data.y.shape[1] > CENTRED_ROWS or problem.model.numerical:
        return ends
    for lane in np.flatnonzero(ends.has(Flag.ILL_CONDITIONED) & ~ends.has(Flag.ON_BOUND) & ends.is_sound())[:, None]:
        end = ends[lane]
        scatter, by_qr = landing(end) - end.params, bool(end.by_qr[0])
        if np.any(np.abs(scatter) > 1e-9 * np.abs(end.params)):  # or nine digits are safe already
            points = Lanes(end.params + np.linspace(-1, 3, CENTRED_POINTS)[:, None] * scatter, scale=end.scale[0])
            cloud = advance(problem, None, points, which[lane].repeat(CENTRED_POINTS), by_qr)
            middle = end.params + np.mean(landing(cloud) - end.params, axis=0)
            found = advance(problem, None, points._replace(start=middle), which[lane], by_qr)
            inside = np.all((middle > problem.low) & (middle < problem.high))
            if inside and found.is_sound()[0] and found.mse[0] <= end.mse[0] + end.rounding[0]:
                ends = ends.replaced(lane, found.changed(steps=end.steps, status=end.status))
                _mark_long_descents(ends)
    return ends
