"""Estimates a likelihood's own parameter, its scale, in turn with the curve.

Each round takes the scale from the residuals and then descends at that scale, until the two agree. For a robust loss
this is the usual iteration for an M-estimate with the median absolute deviation as its scale.
"""

from collections.abc import Callable, Sequence

import numpy as np

from jaxgd.backend.devices import from_all_processes
from jaxgd.problem import Problem
from jaxgd.runtime.evaluate import weighted_residuals
from jaxgd.runtime.program import Lanes
from jaxgd.solve.descent import take_steps
from jaxgd.solve.joint import JointProblem, descend_jointly
from jaxgd.solve.solution import Solution
from jaxgd.solve.tolerances import MOST_SCALE_ROUNDS, SCALE_FAIRLY, STEPS_PER_SCALE_ROUND


def alternate(
    starts: np.ndarray,
    scale_of: Callable[[np.ndarray, np.ndarray], np.ndarray],
    descend_at: Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]],
    tolerance: float,
) -> Solution:
    """Return `params` and a `scale` that agree to the fraction `tolerance`, and the `steps` that this took.

    ``scale_of(params, lanes)`` gives the scales of some lanes. ``descend_at(params, scales, lanes)`` gives their new
    parameters and the steps taken.
    """
    params = starts.copy()
    scales = np.zeros(len(starts))
    steps = np.zeros(len(starts), int)
    moving = np.arange(len(starts))
    for _ in range(MOST_SCALE_ROUNDS):
        new_scales = scale_of(params[moving], moving)
        has_changed = np.abs(new_scales - scales[moving]) > tolerance * new_scales
        scales[moving] = new_scales
        if not len(moving := moving[has_changed]):
            break
        params[moving], more_steps = descend_at(params[moving], scales[moving], moving)
        steps[moving] += more_steps
    return Solution(params, scale=scales, steps=steps)


def with_scale(problem: Problem, starts: np.ndarray, curves: np.ndarray, tolerance: float) -> Solution:
    """Return the result of `alternate` for curves that each have a scale of their own."""

    def scale_of(params: np.ndarray, lanes: np.ndarray) -> np.ndarray:
        return scale_at(problem, params, curves[lanes])

    def descend_at(params: np.ndarray, scales: np.ndarray, lanes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        limits = Lanes(params, max_steps=STEPS_PER_SCALE_ROUND, tolerance=tolerance**2, scale=scales)
        ends = take_steps(problem, limits, curves[lanes])
        return ends.params, ends.steps

    return alternate(starts, scale_of, descend_at, tolerance)


def with_joint_scale(joint: JointProblem, starts: np.ndarray) -> Solution:
    """Return the result of `alternate` for one joint fit from (curves, p) `starts`. All its curves have one scale."""

    def scale_of(params: np.ndarray, _: np.ndarray) -> np.ndarray:
        return pooled_scale(joint.problems, joint.split(params[0]), joint.fitted)

    def descend_at(params: np.ndarray, scales: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ends, members = descend_jointly(joint, params, scale=scales[0])
        return members.params, ends.steps

    return alternate(starts[None], scale_of, descend_at, SCALE_FAIRLY)


def scale_at(problem: Problem, params: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """Return the likelihood's scale for the residuals that each row of `params` leaves on its curve."""
    residuals = weighted_residuals(problem, params, curves)
    scale = problem.likelihood.estimate_scale(residuals, _weighted_y(problem, curves), problem.model.size)
    return np.median(from_all_processes(scale), axis=0) if problem.distributed else scale


def pooled_scale(problems: Sequence[Problem], params: Sequence[np.ndarray], fitted: int) -> np.ndarray:
    """Return one scale, as an array of one, for all the curves of all `problems`. `fitted` parameters were free."""
    weighted_y = [_weighted_y(problem, np.arange(problem.curve_count)).reshape(1, -1) for problem in problems]
    return problems[0].likelihood.estimate_scale(pooled_residuals(problems, params), np.hstack(weighted_y), fitted)


def pooled_residuals(problems: Sequence[Problem], params: Sequence[np.ndarray]) -> np.ndarray:
    """Return the weighted residuals of all the curves of all `problems`, as one row."""
    pairs = zip(problems, params, strict=True)
    parts = [weighted_residuals(problem, rows, np.arange(problem.curve_count)) for problem, rows in pairs]
    return np.hstack([part.reshape(1, -1) for part in parts])


def _weighted_y(problem: Problem, curves: np.ndarray) -> np.ndarray:
    data = problem.data.curves(curves)
    return data.y if data.weight is None else data.y * data.weight
