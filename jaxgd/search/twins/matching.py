"""Descends from many starts to parameters that reproduce a target curve, by Levenberg–Marquardt in NumPy.

This is the only descent that does not use the rule in `jaxgd.core`, and it solves equations and fits no data. It exists
because the core's rule has to be compiled, for each number of parameters at the least. A fit from a complete `init`
looks for twins too, and would wait far longer for that compilation than this takes to run. It also does three things
that suit only this job:

- it holds the values that were altered for the first steps, or most starts would slide back to the fit they came from;
- it tries each step in the reciprocals of the parameters too, since a twin often has a rate in place of a time;
- it drops a start as soon as it converges slowly, since the residuals of a true twin are zero, and fall quadratically.

The linear parameters are solved exactly at each point, as in variable projection. Shapes are those of `target`.
"""

import collections

import numpy as np

from jaxgd.search.tolerances import ACCUMULATED_ROUNDING
from jaxgd.search.twins.target import TargetCurves, of_lanes

# The most steps towards a twin. Few starts get that far, since a slow one is dropped.
MATCHING_STEPS = 30
# A start is dropped if this many steps have not halved its mismatch.
STEPS_TO_HALVE = 3
# The first damping, relative to a curvature of one. It is small, as a start near a twin needs none.
FIRST_DAMPING = 1e-4
# The damping falls by this factor after a good step, and rises by it after a bad one. There are few steps to adapt in.
DAMPING_FACTOR = 40
# A damping that holds a parameter where it is.
HOLDING_DAMPING = 1e6
# The steps for which the altered values are held, so that the others make up for them.
HOLDING_STEPS = 2


def matched(target: TargetCurves, starts: np.ndarray, max_steps: int = MATCHING_STEPS) -> np.ndarray:
    """Return for each of the (lanes, p) `starts` the parameters that reproduce the `target`, or NaN if none is reached.

    The target has one curve, or one for each lane.
    """
    params = starts.copy()
    # A start is kept untouched only if it matches at every point. Any other is judged by the root mean square of its
    # mismatch, which is what the descent lowers. Both are in units of the tolerance.
    largest_mismatch = np.abs(target.mismatch(params)).max(axis=1)
    lanes = np.flatnonzero(~(largest_mismatch <= 1))
    rms = np.zeros(len(starts))
    if len(lanes):
        params[lanes], rms[lanes] = _with_linear_solved(target, params[lanes], lanes)

    is_nonlinear = ~target.problem.model.linear
    # With several curves, the starts are twins that were carried over, and nothing in them is to be held.
    is_altered = (starts != target.params) & (len(target.params) == 1)
    damping = np.full(len(starts), FIRST_DAMPING)
    recent_rms = collections.deque([np.full(len(starts), np.inf)] * STEPS_TO_HALVE, maxlen=STEPS_TO_HALVE)
    for number in range(max_steps):
        is_converging = rms[lanes] < recent_rms[0][lanes] / 2
        lanes = lanes[(rms[lanes] > 1) & is_converging]
        if not len(lanes):
            break
        dampings = damping[lanes, None]
        if number < HOLDING_STEPS:
            dampings = dampings + HOLDING_DAMPING * is_altered[lanes]
        else:
            recent_rms.append(rms.copy())

        current = params[lanes]
        mismatch, jacobian = target.linearized(current, lanes, target.difference_steps(current, lanes))
        step = -damped_least_squares(jacobian, mismatch, dampings * is_nonlinear)
        trials, trial_rms = _after_step(target, current, step, lanes)

        is_better = trial_rms < rms[lanes]
        params[lanes[is_better]] = trials[is_better]
        rms[lanes[is_better]] = trial_rms[is_better]
        raised = np.maximum(damping[lanes], FIRST_DAMPING) * DAMPING_FACTOR
        damping[lanes] = np.where(is_better, damping[lanes] / DAMPING_FACTOR, raised)
    return np.where(rms[:, None] <= 1, params, np.nan)


def damped_least_squares(jacobian: np.ndarray, values: np.ndarray, damping: np.ndarray | float = 0) -> np.ndarray:
    """Return the (lanes, k) coefficients of a (lanes, k, points) `jacobian` that best give (lanes, points) `values`.

    The normal equations are scaled to a unit diagonal, to which `damping` is added. A row of zeros gets a zero.
    """
    gram = jacobian @ jacobian.swapaxes(1, 2)
    inverse_norms = np.einsum("lii->li", gram) ** -0.5
    gram = np.nan_to_num(gram * inverse_norms[:, None] * inverse_norms[..., None], posinf=0, neginf=0)
    np.einsum("lii->li", gram)[:] += damping + ACCUMULATED_ROUNDING
    inverse_norms = np.where(np.isfinite(inverse_norms), inverse_norms, 0)
    return np.linalg.solve(gram, jacobian @ values[..., None] * inverse_norms[..., None])[..., 0] * inverse_norms


def _after_step(
    target: TargetCurves, params: np.ndarray, step: np.ndarray, lanes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the better of two trial points for each lane, and its root mean square mismatch.

    One takes the `step` as it is. The other takes it in the reciprocal of each value that it shrinks, which is right
    for a divisor, and never crosses zero.
    """
    count = len(lanes)
    direct = params + step
    by_reciprocals = np.where(step * params < 0, params / (1 - step / params), direct)
    trials, rms = _with_linear_solved(target, np.concatenate([direct, by_reciprocals]), np.tile(lanes, 2))
    is_direct_better = rms[:count] <= np.nan_to_num(rms[count:], nan=np.inf)
    chosen = np.arange(count) + np.where(is_direct_better, 0, count)
    return trials[chosen], rms[chosen]


def _with_linear_solved(target: TargetCurves, params: np.ndarray, lanes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Solve for the linear ones of `params` in place. Return them, and each lane's root mean square mismatch."""
    is_linear = target.problem.model.linear
    if is_linear.any():
        steps = np.abs(params) + of_lanes(target.units, lanes)  # a long step is exact here, and loses least to rounding
        mismatch, jacobian = target.linearized(params, lanes, steps, by=is_linear)
        params[:, is_linear] -= damped_least_squares(jacobian, mismatch)
    return params, np.sqrt(np.mean(target.mismatch(params, lanes) ** 2, axis=1))
