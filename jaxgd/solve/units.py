"""A change of units for numbers so large or small that their squares are not finite."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxgd.problem import Problem
from jaxgd.runtime.evaluate import standard_errors

# Rows that are enough to tell the size of a parameter's effect.
_SAMPLED_ROWS = 4096


class Units(NamedTuple):
    """What one stands for in a rescaled problem. Each is a power of two, so that a change and back loses nothing."""

    params: np.ndarray  # (p,)
    y: float
    residual: float  # once it is weighted


def rescaled(problem: Problem, typical: np.ndarray) -> tuple[Problem, Units]:
    """Return the problem in units in which y and each parameter's effect are about one, and those units.

    `typical` is a (p,) vector with a value of the right size for each nonlinear parameter.
    """
    model = problem.model
    data = problem.data
    y_unit = float(_power_of_two(np.nanmax(np.abs(data.y))))
    start = np.where(model.linear, 0, typical)
    param_units = _power_of_two(np.where(model.linear, y_unit / _largest_derivatives(problem, start), np.abs(start)))

    residual_unit = y_unit
    if data.weight is not None:
        weight_unit = 1 / y_unit if problem.absolute else float(_power_of_two(np.max(np.abs(data.weight))))
        data = data._replace(weight=data.weight / weight_unit)
        residual_unit = y_unit * weight_unit
    unit_of = model.parameters.split(param_units)
    scaled = dataclasses.replace(
        problem,
        model=model.through(lambda named: named | {name: named[name] * unit_of[name] for name in unit_of}, 1 / y_unit),
        data=data._replace(y=data.y / y_unit),
        low=problem.low / param_units,
        high=problem.high / param_units,
        loss_scale=problem.loss_scale and problem.loss_scale / residual_unit,
        units=param_units,
    )
    return scaled, Units(params=param_units, y=y_unit, residual=residual_unit)


def _power_of_two(sizes: np.ndarray) -> np.ndarray:
    """Return the power of two at or just below each size, or one for a size that is zero or not finite."""
    return np.where((sizes > 0) & (sizes < np.inf), np.ldexp(0.5, np.frexp(sizes)[1]), 1.0)


def _largest_derivatives(problem: Problem, params: np.ndarray) -> np.ndarray:
    """Return the largest size that the first curve's derivative by each parameter has on a sample of the rows."""
    model = problem.model
    stride = problem.data.y.shape[1] // _SAMPLED_ROWS + 1 if model.row_wise else 1
    columns = [column[:1, ::stride] for column in problem.data.columns]
    values = np.tile(problem.with_fixed(params), (model.size, 1))
    # An error of one in a single parameter gives the size of the derivative by it.
    return np.nanmax(standard_errors(model, values, columns, problem.devices, np.eye(model.size)[:, None]), axis=1)
