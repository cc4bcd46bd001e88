"""Descents by a learning rate or an optimizer that the user chose. They are run as asked, and never rescued."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.backend.devices import AXIS
from jaxgd.core.descend import OPTIMIZER_STEPS
from jaxgd.core.objective import Objective
from jaxgd.core.rules import Transformation, trace_optimizer, with_extra_args
from jaxgd.core.status import Status
from jaxgd.model.model import Parameters, placeholder
from jaxgd.solve import programs
from jaxgd.solve.batch import Batch
from jaxgd.solve.dataset import Dataset
from jaxgd.solve.descent import WORK_PER_CALL, variant_of
from jaxgd.solve.misfit import Misfit, Variant
from jaxgd.solve.packing import pack_orders
from jaxgd.solve.problem import Data, Plan, Problem

# Numbers of a path that one call can hold.
RECORDED_PER_CALL = 2**15


class Studied(NamedTuple):
    """The end of one descent, or along a leading axis of many."""

    mse: Any
    steps: Any
    status: Any
    params: np.ndarray
    gradient: np.ndarray
    path: np.ndarray | None

    @classmethod
    def unpack(cls, summary: np.ndarray, path: np.ndarray | None = None) -> "Studied":
        middle = (summary.shape[-1] + 3) // 2
        mse, steps, status = summary.T[:3]
        return cls(mse, steps, status, summary[..., 3:middle], summary[..., middle:], path)


def step_limit(plan: Plan) -> int:
    return OPTIMIZER_STEPS if plan.max_steps is None else plan.max_steps


def study(data: Dataset, plan: Plan, start: np.ndarray) -> Studied:
    """One descent."""
    problem = data.problem
    method = _method(problem, plan, data.arrays, data.blocks is not None, len(data.place.devices))

    def call(variant: Variant, numbers: np.ndarray, state: Any) -> Any:
        return data.run(programs.study, variant, numbers, method, state, plain=plan.optimizer is None)

    return Studied.unpack(*_to_the_end(problem, plan, start, data.count, call, problem.progress))


def study_many(batch: Batch, plan: Plan, starts: np.ndarray, which: np.ndarray) -> Studied:
    """A descent from each of `starts`, on the curve that `which` gives for it. No path is kept."""
    problem = batch.problem
    method = _method(problem, plan, batch.curves.map(lambda array: np.empty((batch.length, *array.shape[2:]))))

    def block(lanes: np.ndarray) -> np.ndarray:
        rows = batch.rows_of(which[lanes])

        def call(variant: Variant, numbers: np.ndarray, state: Any) -> Any:
            if batch.stopped.is_set():
                raise KeyboardInterrupt
            return batch.call(programs.study, variant._replace(record=0), numbers, rows, method, state)

        progress = problem.progress if len(starts) <= batch.width else None
        return _to_the_end(problem, plan, starts[lanes], batch.width * batch.length, call, progress)[0]

    return Studied.unpack(batch.each_block(block, len(starts), "descents"))


def _to_the_end(
    problem: Problem, plan: Plan, start: np.ndarray, rows: int, call: Callable[..., Any], progress: Any
) -> tuple[np.ndarray, np.ndarray | None]:
    """Resume the loop from its state, a fraction of a second at a time."""
    limit, size = step_limit(plan), problem.model.size
    per_call = max(1, int(WORK_PER_CALL / (max(rows, 64) * size)))
    room = max(16, RECORDED_PER_CALL // (size + 1)) if plan.record and start.ndim == 1 else 0
    variant = variant_of(problem, gtol=plan.gtol is not None, record=room)
    state, taken = None, 0
    paths: list[np.ndarray] = []
    while True:
        until = min(limit, taken + min(per_call, room or per_call))
        summary, path, state = call(variant, pack_orders(problem, start, until, gtol=plan.gtol), state)
        end = Studied.unpack(summary := np.asarray(summary))
        if room:
            paths.append(np.asarray(path)[bool(paths) : int(end.steps) - taken + 1])
        taken = until
        if taken >= limit or not np.any(end.status == Status.OUT_OF_STEPS):
            return summary, np.concatenate(paths) if room else None
        if progress:
            progress(taken, limit, "steps")


def _method(problem: Problem, plan: Plan, rows: Data, split: bool = False, devices: int = 1) -> Any:
    """The rates, or the optimizer traced for one device's part of `rows`, which may be `split` into blocks."""
    if plan.optimizer is None:
        return plan.rates
    model, number = problem.model, placeholder(())
    part = rows.map(lambda array: placeholder((len(array) // devices, *array.shape[1:])))
    misfit = Misfit(problem.fixed, number, model, problem.loss)
    axis = AXIS if devices > 1 else None
    objective = Objective(misfit, part, 0.0, number, number, np.int32(0) if split else None, axis, model.split)
    optimizer = _by_name(with_extra_args(plan.optimizer), model.parameters)
    with jax.enable_x64(True):
        return trace_optimizer(optimizer, placeholder((model.size,)), objective, axis and [(axis, devices)])


def _by_name(optimizer: Any, layout: Parameters) -> Transformation:
    """An optimizer for the vector that itself sees a dict, so that masks and labels can go by the parameters' names."""
    free = [name for name in layout.names if name not in layout.fixed]

    def named(vector: Any) -> dict[str, Any]:
        places = layout.places
        return {name: vector[places[name].start : places[name].stop].reshape(layout.shapes[name]) for name in free}

    def flat(tree: dict[str, Any]) -> Any:
        return jnp.concatenate([jnp.ravel(tree[name]) for name in free])

    def update(slope: Any, state: Any, params: Any, *, value: Any, value_fn: Any, **extra: Any) -> tuple[Any, Any]:
        extra = {"value": value, "grad": named(slope), "value_fn": lambda tree: value_fn(flat(tree))}
        step, state = optimizer.update(named(slope), state, named(params), **extra)
        return flat(step), state

    return Transformation(lambda params: optimizer.init(named(params)), update)
