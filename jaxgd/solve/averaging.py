"""One more digit for an ill-conditioned fit, by averaging out the rounding in its gradient.

Rounding leaves such a fit wandering in a small cloud of points. A Gauss–Newton step from anywhere in the cloud lands
somewhere else in it, so the mean of many landings is closer to the minimum than any one. NIST's Wampler4 and Wampler5
gain a digit by this.
"""

import numpy as np

from jaxgd.problem import Problem
from jaxgd.runtime.program import Lanes
from jaxgd.solve.descent import take_steps
from jaxgd.solve.solution import Flag, Solution
from jaxgd.solve.stages import continued

# The points from which a step is taken.
_POINTS = 32
# Up to this many rows, so many more passes cost next to nothing.
_MOST_ROWS = 4096
# A fit whose next step is under this fraction of each parameter has digits enough.
_SAFE_STEP = 1e-9


def averaged(problem: Problem, solution: Solution, curves: np.ndarray) -> Solution:
    """Return `solution` with each ill-conditioned minimum moved to the middle of its cloud."""
    if problem.data.y.shape[1] > _MOST_ROWS or problem.model.numerical:
        return solution
    is_wanted = solution.has(Flag.ILL_CONDITIONED) & ~solution.has(Flag.ON_BOUND) & solution.is_regular_minimum()
    for lane in np.flatnonzero(is_wanted)[:, None]:
        if middle := _middle_of_cloud(problem, solution[lane], curves[lane]):
            solution = solution.replaced(lane, middle)
    return solution


def _gauss_newton_landing(ends: Solution) -> np.ndarray:
    return ends.params - np.einsum("lij,lik,lk->lj", ends.inverse_factor, ends.inverse_factor, ends.gradient) / 2


def _middle_of_cloud(problem: Problem, end: Solution, curve: np.ndarray) -> Solution | None:
    """Return the better end for one lane, or None if it needs none or none is found."""
    scatter = _gauss_newton_landing(end) - end.params
    if not np.any(np.abs(scatter) > _SAFE_STEP * np.abs(end.params)):
        return None
    by_qr = bool(end.by_qr[0])
    points = Lanes(end.params + np.linspace(-1, 3, _POINTS)[:, None] * scatter, scale=end.scale[0])
    cloud = take_steps(problem, points, curve.repeat(_POINTS), by_qr=by_qr)
    params = end.params + np.mean(_gauss_newton_landing(cloud) - end.params, axis=0)
    middle = take_steps(problem, points._replace(start=params), curve, by_qr=by_qr)
    is_inside = np.all((params > problem.low) & (params < problem.high))
    if is_inside and middle.is_regular_minimum()[0] and middle.mse[0] <= end.mse[0] + end.rounding[0]:
        return continued(end, middle).changed(status=end.status)
    return None
