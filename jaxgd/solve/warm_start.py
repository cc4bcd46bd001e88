"""A start for one long curve, from a descent on a sample of its rows.

That leaves only two or three steps to take on all of them. The sample has one row at random from each of many equal
stretches, and is laid out as the whole curve is, so that the two share a compiled program.
"""

import numpy as np

from jaxgd.problem import Problem
from jaxgd.runtime.program import Lanes
from jaxgd.runtime.split import is_split, split_curve
from jaxgd.solve.descent import take_steps
from jaxgd.solve.tolerances import REFIT_STEPS, ROUGH_TOLERANCE

# The rows of the sample.
_WARM_START_ROWS = 2**15
# A sample saves time only if the curve is this many times as long.
_LEAST_STRIDE = 8
# It is trusted if the model lowers its χ² by this much. A feature that it barely sees may lead it astray.
_CLEAR_CHI2 = 1000


def warm_start(problem: Problem, starts: np.ndarray) -> tuple[np.ndarray, int]:
    """Return better (1, p) starts and the steps that led there, or else `starts` and zero."""
    stride = problem.data.y.shape[1] // _WARM_START_ROWS
    if stride < _LEAST_STRIDE or problem.curve_count > 1:
        return starts, 0
    if not is_split(problem) or problem.distributed or problem.model.is_linear:
        return starts, 0
    rows = np.arange(_WARM_START_ROWS) * stride + np.random.default_rng(0).integers(stride, size=_WARM_START_ROWS)
    capacity = split_curve(problem).layout.capacity
    sample = problem.on(problem.data.map(lambda array: array[:, rows]), split_capacity=capacity)
    end = take_steps(sample, Lanes(starts, max_steps=REFIT_STEPS, tolerance=ROUGH_TOLERANCE), np.zeros(1, int))
    is_trusted = end.is_regular_minimum() & (end.null_rss > (1 + _CLEAR_CHI2 / end.n) * end.inlier_rss)
    return (end.params, int(end.steps[0])) if is_trusted[0] else (starts, 0)
