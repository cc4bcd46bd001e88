"""Runs descents in stages, each as long as all before it.

Most lanes end in the first stage. The few slow ones are then gathered into calls of their own, so that they hold up no
others. No call takes more than about a third of a second, after which Ctrl-C and the progress bar get their turn.
"""

import math
from typing import Any

import numpy as np

from jaxgd.core.path import Path
from jaxgd.core.status import Status
from jaxgd.problem import Problem, Progress
from jaxgd.runtime.program import Lanes, Program
from jaxgd.runtime.runner import layout_of, run
from jaxgd.solve.solution import Flag, Solution
from jaxgd.solve.tolerances import LONG_DESCENT_STEPS, STALL_CHI2

# Rows × parameters × steps in one call, which is about a third of a second.
_WORK_PER_CALL = 2e8
# However large the problem, a call takes this many steps, since each also measures its end.
_LEAST_STEPS_PER_CALL = 8
# The numbers of a path that one call holds.
_RECORDED_PER_CALL = 2**15


def recorded_steps(size: int) -> int:
    """Return the steps of a path that one call holds, for `size` parameters."""
    return max(LONG_DESCENT_STEPS, _RECORDED_PER_CALL // (size + 1))


def run_in_stages(
    problem: Problem,
    program: Program,
    lanes: Lanes,
    curves: np.ndarray,
    *,
    first_stage: float,
    record: int,
    progress: Progress | None,
    stops_if_stalled: bool,
) -> Solution:
    """Return the ends of `program`, after up to each lane's `max_steps`.

    `record` is the steps of a path that the program holds, or zero. A lane that gains next to nothing in a long stage
    ends as stuck, if it `stops_if_stalled`.
    """
    max_steps = lanes.max_steps
    longest_stage = min(_steps_per_call(problem, program, len(curves)), record or math.inf)
    steps_taken = min(first_stage, longest_stage)
    first_limit = min(max_steps, steps_taken) if type(max_steps) is int else np.minimum(max_steps, steps_taken)
    solution = _stage(problem, program, lanes._replace(max_steps=first_limit), curves, progress, "descents")
    if solution.is_unflagged or not (solution.status == Status.OUT_OF_STEPS).any():
        return solution

    solution = solution.map(np.array)  # a copy, to be written in place
    while len(slow := np.flatnonzero((solution.status == Status.OUT_OF_STEPS) & (solution.steps < max_steps))):
        before = solution[slow]
        stage = min(steps_taken, longest_stage)
        resumed = lanes.of(slow)
        steps_left = resumed.max_steps - before.steps
        resumed = resumed._replace(start=before.params, state=before.state, max_steps=np.minimum(steps_left, stage))
        after = _stage(problem, program, resumed, curves[slow], progress, "slow descents")
        if stops_if_stalled:
            after.status[_has_stalled(before, after)] = Status.STUCK
        after = continued(before, after)
        if len(slow) == len(solution):
            solution = after.map(np.array)
        else:
            solution[slow] = after
        steps_taken += stage
        if progress and len(curves) == 1:
            progress(int(steps_taken), int(np.max(max_steps)), "steps")
    return solution


def continued(before: Solution, after: Solution) -> Solution:
    """Return `after` as the end of one descent that went through `before`: with the steps and the path of both."""
    steps = before.steps + after.steps
    flags = after.flags | int(Flag.LONG_DESCENT) * (steps >= LONG_DESCENT_STEPS)
    path = None
    if before.path and after.path:  # the second begins at the last point of the first
        params = np.concatenate([before.path.params, after.path.params[1:]])
        path = Path(params=params, mse=np.concatenate([before.path.mse, after.path.mse[1:]]))
    return after.changed(steps=steps, flags=flags, path=path)


def _steps_per_call(problem: Problem, program: Program, count: int) -> int:
    size = problem.model.size
    lanes_per_call = 1 if count == 1 else min(count, layout_of(problem, program, count).width)
    # A step costs at least as much as one of 64 rows. Its curvature takes as long as its Jacobian at 16 parameters.
    work_per_step = lanes_per_call * max(problem.data.y.shape[1], 64) * size * (1 + size / 16)
    return max(_LEAST_STEPS_PER_CALL, int(_WORK_PER_CALL / work_per_step))


def _stage(
    problem: Problem, program: Program, lanes: Lanes, curves: np.ndarray, progress: Progress | None, label: str
) -> Solution:
    results: dict[str, Any] = run(problem, program, lanes, curves, progress, label)
    if "path_mse" in results:  # of the one lane
        points = results["steps"][0] + 1
        results["path"] = Path(params=results.pop("path_params")[0, :points], mse=results.pop("path_mse")[0, :points])
    return Solution(**results)


def _has_stalled(before: Solution, after: Solution) -> np.ndarray:
    gains_little = (before.mse - after.mse) * after.n < STALL_CHI2 * after.mse
    return (after.status == Status.OUT_OF_STEPS) & (after.steps >= LONG_DESCENT_STEPS) & gains_little
