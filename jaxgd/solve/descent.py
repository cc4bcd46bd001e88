"""Descents by the default rule: by Cholesky, and on by QR where that was not enough."""

from typing import Any

import numpy as np

from jaxgd.core.descend import DEFAULT_RULE_STEPS
from jaxgd.core.status import Status
from jaxgd.solve import programs
from jaxgd.solve.batch import Batch
from jaxgd.solve.dataset import Dataset
from jaxgd.solve.misfit import Variant
from jaxgd.solve.packing import End, pack_orders
from jaxgd.solve.problem import Problem

# The predicted gain, over the MSE, at which a single fit stops. The step left is then 1e-12 of the residuals.
POLISHED = 1e-24
# Rows × parameters × steps in one call: about a third of a second, after which Ctrl-C and progress get their turn.
WORK_PER_CALL = 2e8
RECORDED_PER_CALL = 256
# A large fit takes its first steps on this many rows, which leaves only two or three to take on all of them.
WARM_UP_ROWS = 2**15
# Up to this many rows, some thirty more passes for the last digit cost next to nothing.
CENTRED_ROWS = 4096


def variant_of(problem: Problem, **options: Any) -> Variant:
    return Variant(problem.bounded, problem.loss, **options)


def descend(
    data: Dataset,
    start: np.ndarray,
    limit: int | None = None,
    tolerance: float = POLISHED,
    gtol: float | None = None,
    record: bool = False,
) -> End:
    """One whole descent. Unless its end is sound, that end has the `root` that the verdict needs."""
    limit = DEFAULT_RULE_STEPS if limit is None else limit
    end = stage(data, start, limit, tolerance, gtol, record)
    if end.status == Status.DIVERGED or end.is_sound():
        return end
    told_to_stop = gtol is not None and np.abs(end.gradient).max() < gtol
    left = 0 if told_to_stop else limit - int(end.steps)
    further = _joined(end, stage(data, end.params, left, tolerance, gtol, record, exact=True))
    if told_to_stop:
        further.status, further.gradient = end.status, end.gradient
    return further


def centred(data: Dataset, end: End) -> End:
    """The middle of the cloud of points between which rounding in the gradient leaves an ill-conditioned fit wandering.

    Each step from within the cloud lands somewhere else in it, so their mean is closer to the minimum than any one.
    """
    if end.condition < 1e4 or end.remaining > end.noise or data.count > CENTRED_ROWS or data.problem.bounded:
        return end

    def landing(end: End) -> np.ndarray:
        return end.params - end.whitener.T @ (end.whitener @ end.gradient) / 2

    scatter = landing(end) - end.params
    if not np.any(np.abs(scatter) > 1e-9 * np.abs(end.params)) or not end.is_sound():
        return end
    points = end.params + np.linspace(-1, 3, 32)[:, None] * scatter
    middle = np.mean([landing(stage(data, point, 0, exact=end.exact)) - end.params for point in points], axis=0)
    found = stage(data, end.params + middle, 0, exact=end.exact)
    found.steps, found.status = end.steps, end.status
    return found if found.is_sound() and found.mse <= end.mse + end.noise else end


def stage(
    data: Dataset,
    start: np.ndarray,
    limit: int,
    tolerance: float = POLISHED,
    gtol: float | None = None,
    record: bool = False,
    exact: bool = False,
    problem: Problem | None = None,
) -> End:
    """Up to `limit` steps with one factorisation. `problem` can put other bounds in place of the data set's."""
    problem = problem or data.problem
    size = problem.model.size
    variant = Variant(
        problem.bounded or exact, problem.loss, exact, gtol is not None, RECORDED_PER_CALL * record, data.is_large
    )
    per_call = RECORDED_PER_CALL if record else max(8, int(WORK_PER_CALL / (data.count * size * (1 + size / 16))))
    end, taken, radius = None, 0, None
    while True:
        numbers = pack_orders(problem, start, min(per_call, limit - taken), tolerance, radius=radius, gtol=gtol)
        result = data.run(programs.solve, variant, numbers)
        part = End(np.asarray(result[0] if record else result), size)
        if record:
            part.path = np.asarray(result[1])[: int(part.steps) + 1]
        end = part if end is None else _joined(end, part)
        start, taken, radius = end.params, int(end.steps), end.radius
        if end.status != Status.OUT_OF_STEPS or taken >= limit:
            return end
        if problem.progress:
            problem.progress(taken, limit, "steps")


def _joined(first: End, second: End) -> End:
    second.steps += first.steps
    if first.path is not None and second.path is not None:
        second.path = np.concatenate([first.path, second.path[1:]])
    return second


def warmed_up(data: Dataset, start: np.ndarray) -> tuple[np.ndarray, int]:
    """Where a descent on a sample of a large data set ends, and in how many steps. Or `start`, if that is in doubt."""
    if data.count < 8 * WARM_UP_ROWS or not data.is_large or data.shared or data.problem.model.is_linear:
        return start, 0
    stride = data.count // WARM_UP_ROWS
    chosen = np.arange(WARM_UP_ROWS) * stride + np.random.default_rng(0).integers(stride, size=WARM_UP_ROWS)
    sample = Dataset(data.problem, data.rows.map(lambda array: array[chosen]), room_of=data)
    end = stage(sample, start, 200, 1e-8)
    # A feature that the sample barely sees explains little of it, and may have led the descent astray.
    trusted = end.is_sound() and end.flat_rss > (1 + 1000 / end.count) * end.inlier_rss
    return (end.params, int(end.steps)) if trusted else (start, 0)


def descend_many(
    batch: Batch,
    starts: np.ndarray,
    which: np.ndarray,
    limit: int | None,
    tolerance: float,
    gtol: float | None = None,
    scales: np.ndarray | None = None,
    label: str | None = None,
    exact: bool = False,
) -> End:
    """A descent with one factorisation from each of `starts`, on the curve that `which` gives for it."""
    problem = batch.problem
    limit = DEFAULT_RULE_STEPS if limit is None else limit
    variant = variant_of(problem, exact=exact, gtol=gtol is not None, glance=True)

    def run(lanes: Any, points: np.ndarray, steps: int, label: str | None) -> np.ndarray:
        own = None if scales is None else scales[lanes]

        def numbers(block: np.ndarray) -> np.ndarray:
            scale = None if own is None else own[block]
            return pack_orders(problem, points[block], steps, tolerance, gtol=gtol, scale=scale)

        return batch.run(programs.solve, variant, numbers, which[lanes], label)

    # Under `vmap` a block waits for its slowest lane, so the few slow ones are gathered into blocks of their own.
    taken = min(limit, 300 if batch.in_turn else 12)
    end = End(run(slice(None), starts, taken, label), problem.model.size)
    while taken < limit and len(slow := np.flatnonzero(end.status == Status.OUT_OF_STEPS)):
        more = min(limit - taken, 3 * taken + 1, 1000)
        end.packed[slow] = run(slow, end.params[slow], more, label and "slow " + label)
        end.steps[slow] += taken
        taken += more
    return end
