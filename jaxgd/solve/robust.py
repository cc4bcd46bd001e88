"""Under a robust loss: the scale beyond which a row counts as an outlier."""

import numpy as np

from jaxgd.backend.devices import from_all_processes
from jaxgd.likelihood.base import DISCOUNTED_FROM, spread
from jaxgd.problem import Problem
from jaxgd.runtime.evaluate import residuals
from jaxgd.runtime.lanes import Lanes
from jaxgd.solve.descent import advance

# The scale and the fit are found in turn, and usually agree within a few rounds of a few steps.
SCALE_ROUNDS, STEPS_PER_ROUND = 40, 100
# Where most residuals are exactly zero the scale stays at this part of y, just above their rounding.
LEAST_SCALE = 1e-11
TINY = 1e-100  # and at this where y is zero too


def scale_at(problem: Problem, params: np.ndarray, which: np.ndarray) -> np.ndarray:
    """The loss's scale for the residuals of each lane."""
    data = problem.data.curves(which)
    floor = LEAST_SCALE * np.nanmean(np.abs(data.y if data.weight is None else data.y * data.weight), axis=1) + TINY
    found = problem.loss.tuning * spread(residuals(problem, params, which), problem.model.size)
    found = np.where(np.isfinite(found), np.maximum(found, floor), 1.0)
    return np.median(from_all_processes(found), axis=0) if problem.distributed else found


def with_scale(problem: Problem, starts: np.ndarray, which: np.ndarray, closely: float) -> tuple[Lanes, np.ndarray]:
    """Parameters and scales that agree with each other to within `closely`, and the steps that this took."""
    params, scales, steps = starts.copy(), np.zeros(len(starts)), np.zeros(len(starts))
    moving = np.arange(len(starts))
    for _ in range(SCALE_ROUNDS):
        found = scale_at(problem, params[moving], which[moving])
        changed, scales[moving] = np.abs(found - scales[moving]) > closely * found, found
        if not len(moving := moving[changed]):
            break
        lanes = Lanes(params[moving], limit=STEPS_PER_ROUND, tolerance=closely**2, scale=scales[moving])
        ends = advance(problem, None, lanes, which[moving])
        params[moving], steps[moving] = ends.params, steps[moving] + ends.steps
    return Lanes(params, scale=scales), steps


def is_outlier(problem: Problem, weighted_residuals: np.ndarray, scales: np.ndarray) -> np.ndarray:
    assert problem.loss.tuning is not None
    return np.abs(weighted_residuals) > DISCOUNTED_FROM / problem.loss.tuning * scales[:, None]
