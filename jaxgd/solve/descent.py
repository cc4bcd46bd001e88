"""Local descents by the default rule, on curves that are fitted apart.

Each lane is one start on the curve ``curves[lane]``. A descent uses the Cholesky factor of JᵀJ, which is fast, and goes
on by QR only where that lacks the digits (Björck, Numerical Methods for Least Squares Problems, 1996, chapter 2).
"""

from typing import Any

import numpy as np

from jaxgd.core.descend import DEFAULT_RULE_STEPS
from jaxgd.core.status import Status
from jaxgd.problem import Problem, Settings
from jaxgd.runtime import runner
from jaxgd.runtime.program import Lanes
from jaxgd.solve.program import MSE_PROGRAM, default_rule_program, first_state
from jaxgd.solve.solution import Solution
from jaxgd.solve.stages import continued, recorded_steps, run_in_stages
from jaxgd.solve.tolerances import CHOLESKY_ERRORS_UP_TO, LONG_DESCENT_STEPS, NUMERICAL_TOLERANCE, ROUGH_TOLERANCE


def descend(problem: Problem, settings: Settings, lanes: Lanes, curves: np.ndarray, patient: bool = False) -> Solution:
    """Return the end of a whole descent from each lane's start, with the tolerance and the limits in `settings`.

    A descent that crawls along a valley is broken off as stuck, unless it is `patient`.
    """
    max_steps = DEFAULT_RULE_STEPS if settings.max_steps is None else settings.max_steps
    lanes = lanes._replace(max_steps=max_steps, tolerance=settings.tolerance, gtol=settings.gtol or 0.0)
    solution = take_steps(problem, lanes, curves, settings=settings, patient=patient)
    if solution.is_unflagged or not len(ill := np.flatnonzero(needs_qr(solution))):
        return solution

    # A descent that has met gtol or was broken off takes no more steps, but QR still measures its end.
    before = solution[ill]
    has_met_gtol = np.abs(before.gradient).max(axis=1) < lanes.gtol
    has_stopped = has_met_gtol | (before.status == Status.STUCK)
    resumed = lanes.of(ill)._replace(start=before.params, max_steps=np.where(has_stopped, 0, max_steps - before.steps))
    after = take_steps(problem, resumed, curves[ill], settings=settings, by_qr=True, patient=patient)
    after = after.changed(
        status=np.where(has_stopped, before.status, after.status),
        gradient=np.where(has_met_gtol[:, None], before.gradient, after.gradient),
    )
    return solution.replaced(ill, continued(before, after))


def needs_qr(solution: Solution) -> np.ndarray:
    """Return for each lane whether it ended by Cholesky, and is too ill-conditioned for that."""
    return ~(solution.condition < CHOLESKY_ERRORS_UP_TO) & (solution.status != Status.DIVERGED) & ~solution.by_qr


def take_steps(
    problem: Problem,
    lanes: Lanes,
    curves: np.ndarray,
    *,
    settings: Settings | None = None,
    by_qr: bool = False,
    patient: bool = False,
) -> Solution:
    """Return the ends after up to each lane's `max_steps`, all with one kind of factorisation.

    Of `settings`, only gtol, record and progress count.
    """
    size = problem.model.size
    record = recorded_steps(size) if settings and settings.record and len(curves) == 1 else 0
    has_gtol = settings is not None and settings.gtol is not None
    program = default_rule_program(size, by_qr, problem.is_quadratic, has_gtol, record)
    tolerance = max(lanes.tolerance, NUMERICAL_TOLERANCE) if problem.model.numerical else lanes.tolerance
    lanes = lanes._replace(state=first_state(size, problem.is_quadratic), tolerance=tolerance)

    def run(lanes: Lanes) -> Solution:
        return run_in_stages(
            problem,
            program,
            lanes,
            curves,
            first_stage=LONG_DESCENT_STEPS,
            record=record,
            progress=settings.progress if settings else None,
            stops_if_stalled=not patient,
        )

    # QR only ever continues a descent, and a recorded path must be that of one loss.
    if by_qr or record:
        return run(lanes)
    relaxed_scale = problem.likelihood.relaxed_scale(None if problem.distributed else problem.data.y)
    if relaxed_scale is None or not np.any(lanes.max_steps):
        return run(lanes)
    relaxed = run(lanes._replace(scale=relaxed_scale, tolerance=max(tolerance, ROUGH_TOLERANCE)))
    return continued(relaxed, run(lanes._replace(start=relaxed.params, max_steps=lanes.max_steps - relaxed.steps)))


def compile_ahead(problem: Problem, count: int) -> None:
    """Begin to compile the descent of `count` lanes, while other work goes on."""
    size = problem.model.size
    program = default_rule_program(size, False, problem.is_quadratic, False, 0)
    runner.compile_ahead(problem, program, Lanes(np.zeros(size), state=first_state(size, False)), count)


def measure_at(problem: Problem, lanes: Lanes, curves: np.ndarray) -> Solution:
    """Return what a descent that ended at each lane's start would report."""
    return descend(problem, Settings(init=lanes.start[:, None], max_steps=0), lanes, curves)


def least_squares(problem: Problem, starts: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """Return the parameters of a linear model under the squared loss, well enough to start from."""
    return take_steps(problem, Lanes(starts, max_steps=LONG_DESCENT_STEPS, tolerance=ROUGH_TOLERANCE), curves).params


def mse_at(
    problem: Problem, points: np.ndarray, curves: np.ndarray, scale: Any = None, rough: bool = False
) -> np.ndarray:
    """Return the MSE at each of the (lanes, p) `points`. It is infinite where the model is not finite."""
    if not len(curves):
        return np.zeros(0)
    mse = runner.run(problem, MSE_PROGRAM._replace(rough=rough), Lanes(points, scale=scale), curves)["mse"]
    return np.where(np.isnan(mse), np.inf, mse)
