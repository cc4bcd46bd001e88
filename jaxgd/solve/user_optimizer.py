"""Descents by a learning rate or an optimizer that the user chose. They are run as asked, and never rescued."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxgd.backend.devices import AXIS, own_settings
from jaxgd.core.descend import OPTIMIZER_STEPS
from jaxgd.core.objective import Objective
from jaxgd.core.rules import Transformation, trace_optimizer, with_extra_args
from jaxgd.core.status import Status
from jaxgd.model.model import Known, placeholder
from jaxgd.model.parameters import Parameters
from jaxgd.problem import Problem, Settings
from jaxgd.runtime.lanes import Lanes, Program
from jaxgd.runtime.layout import Layout
from jaxgd.runtime.misfit import Misfit
from jaxgd.runtime.runner import layout_of
from jaxgd.solve import program
from jaxgd.solve.descent import measured, mse_at, recorded_steps, resumed
from jaxgd.solve.solution import Solution

# A descent that runs out of steps at this many times its first MSE is on its way to overflow.
GROWN = 2


def descend_as_asked(problem: Problem, settings: Settings, lanes: Lanes, which: np.ndarray) -> Solution:
    """From each lane's start. The ends are measured as the default rule's are, and left where they are."""
    record = recorded_steps(problem.model.size) if settings.record and len(which) == 1 else 0
    options = ("gtol", settings.gtol is not None), ("record", record)
    rule = Program(program.own_rule, options, (settings.rates,), plain=settings.optimizer is None, alone=bool(record))
    if settings.optimizer is not None:
        rule = rule._replace(more=(_traced(problem, settings.optimizer, layout_of(problem, rule, len(which))),))
    limit = OPTIMIZER_STEPS if settings.max_steps is None else settings.max_steps
    lanes = lanes._replace(limit=limit, gtol=settings.gtol or 0.0)
    runs = resumed(problem, settings, rule, lanes, which, record, math.inf, 0.0)

    ends = measured(problem, Lanes(runs.params, scale=lanes.scale), which)
    grown = np.flatnonzero((runs.status == Status.OUT_OF_STEPS) & ~ends.is_sound())
    grown = grown[runs.mse[grown] > GROWN * mse_at(problem, lanes.start[grown], which[grown], runs.scale[grown])]
    ends = ends.changed(steps=runs.steps, status=np.where(np.isfinite(ends.remaining), runs.status, Status.DIVERGED))
    ends.status[grown], ends.gradient[:], ends.mse[:] = Status.DIVERGED, runs.gradient, runs.mse
    return Solution(ends.table, ends.size, runs.path)


def _traced(problem: Problem, optimizer: Any, layout: Layout) -> Any:
    """The optimizer, traced for the objective that a program of this layout gives it."""
    model, number, rows = problem.model, placeholder(()), problem.data
    if not layout.split and rows.weight is None:
        rows = rows._replace(weight=rows.y)
    rows = rows.map(lambda array: placeholder((*[layout.room] * layout.looped, layout.block, *array.shape[2:])))
    count = len(problem.split.devices.members) if layout.split else 1
    known = Known._make([problem.known, model.arrays])
    misfit = Misfit(known, number, model, problem.loss)
    blocks = (np.int64(0), np.int64(0)) if layout.looped else None
    objective = Objective(misfit, rows, 0.0, number, number, blocks, AXIS if count > 1 else None)
    with own_settings():
        by_name = _by_name(with_extra_args(optimizer), model.parameters)
        return trace_optimizer(by_name, placeholder((model.size,)), objective, [(AXIS, count)] if count > 1 else None)


def _by_name(optimizer: Any, parameters: Parameters) -> Transformation:
    """An optimizer for the vector that itself sees a dict, so that masks and labels can go by the parameters' names."""
    named = parameters.split

    def flat(tree: dict[str, Any]) -> Any:
        return jnp.concatenate([jnp.ravel(tree[name]) for name in parameters.indices if name in tree])

    def update(slope: Any, state: Any, params: Any, *, value: Any, value_fn: Any, **extra: Any) -> tuple[Any, Any]:
        extra = {"value": value, "grad": named(slope), "value_fn": lambda tree: value_fn(flat(tree))}
        step, state = optimizer.update(named(slope), state, named(params), **extra)
        return flat(step), state

    return Transformation(lambda params: optimizer.init(named(params)), update)
