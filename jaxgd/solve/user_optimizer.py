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
from jaxgd.runtime.layout import Layout
from jaxgd.runtime.program import Lanes
from jaxgd.runtime.residuals import Residuals
from jaxgd.runtime.runner import layout_of
from jaxgd.runtime.split import split_curve
from jaxgd.solve.descent import measure_at, mse_at
from jaxgd.solve.program import user_rule_program
from jaxgd.solve.solution import Solution
from jaxgd.solve.stages import recorded_steps, run_in_stages
from jaxgd.solve.tolerances import DIVERGING_GROWTH


def descend_by_user_optimizer(problem: Problem, settings: Settings, lanes: Lanes, curves: np.ndarray) -> Solution:
    """Return the end from each lane's start. It is measured as the default rule's is, and left where it is."""
    size = problem.model.size
    record = recorded_steps(size) if settings.record and len(curves) == 1 else 0
    program = user_rule_program(size, settings.gtol is not None, record, is_arithmetic=settings.optimizer is None)
    if settings.optimizer is None:
        program = program._replace(arguments=(settings.rates,))
    else:
        layout = layout_of(problem, program, len(curves))
        program = program._replace(arguments=(_traced_optimizer(problem, settings.optimizer, layout),))
    max_steps = OPTIMIZER_STEPS if settings.max_steps is None else settings.max_steps
    ends = run_in_stages(
        problem,
        program,
        lanes._replace(max_steps=max_steps, gtol=settings.gtol or 0.0),
        curves,
        first_stage=math.inf,
        record=record,
        progress=settings.progress,
        stops_if_stalled=False,
    )

    measured = measure_at(problem, Lanes(ends.params, scale=lanes.scale), curves)
    status = np.where(np.isfinite(measured.predicted_fall), ends.status, Status.DIVERGED)
    unfinished = np.flatnonzero((ends.status == Status.OUT_OF_STEPS) & ~measured.is_regular_minimum())
    first_mse = mse_at(problem, lanes.start[unfinished], curves[unfinished], ends.scale[unfinished])
    status[unfinished[ends.mse[unfinished] > DIVERGING_GROWTH * first_mse]] = Status.DIVERGED
    return measured.changed(mse=ends.mse, gradient=ends.gradient, steps=ends.steps, status=status, path=ends.path)


def _traced_optimizer(problem: Problem, optimizer: Any, layout: Layout) -> Any:
    """Return the optimizer, traced for the objective that a program of this layout gives it."""
    model = problem.model
    number = placeholder(())
    rows = problem.data
    if not layout.split and rows.weight is None:  # such a layout always has weights
        rows = rows._replace(weight=rows.y)
    block_shape = (layout.capacity, layout.block) if layout.looped else (layout.block,)
    rows = rows.map(lambda array: placeholder((*block_shape, *array.shape[2:])))
    device_count = len(split_curve(problem).devices.members) if layout.split else 1
    objective = Objective(
        model=Residuals(Known._make([problem.known, model.arrays]), number, model, problem.likelihood),
        x=rows,
        y=0.0,
        size=number,
        share=number,
        blocks=(np.int64(0), np.int64(0)) if layout.looped else None,
        axis=AXIS if device_count > 1 else None,
    )
    axes = [(AXIS, device_count)] if device_count > 1 else None
    with own_settings():
        on_vector = _on_vector(with_extra_args(optimizer), model.parameters)
        return trace_optimizer(on_vector, placeholder((model.size,)), objective, axes)


def _on_vector(optimizer: Any, parameters: Parameters) -> Transformation:
    """Return an optimizer for the vector. The user's sees a dict, so that masks and labels can go by name."""
    by_name = parameters.split

    def as_vector(tree: dict[str, Any]) -> Any:
        return jnp.concatenate([jnp.ravel(tree[name]) for name in parameters.indices if name in tree])

    def update(gradient: Any, state: Any, params: Any, *, value: Any, value_fn: Any, **_: Any) -> tuple[Any, Any]:
        extra = {"value": value, "grad": by_name(gradient), "value_fn": lambda tree: value_fn(as_vector(tree))}
        step, state = optimizer.update(by_name(gradient), state, by_name(params), **extra)
        return as_vector(step), state

    return Transformation(lambda params: optimizer.init(by_name(params)), update)
