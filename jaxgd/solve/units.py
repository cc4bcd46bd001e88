"""Numbers so large or small that their squares are not finite. Such a problem is solved in other units."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxgd.problem import Problem
from jaxgd.runtime.evaluate import evaluate

# Rows that are enough to tell the size of a parameter's effect.
SAMPLED = 4096


class Units(NamedTuple):
    """Powers of two, so that a change to them and back loses nothing."""

    params: np.ndarray
    y: float
    residual: float  # once it is weighted


def _power_of_two(sizes: np.ndarray) -> np.ndarray:
    return np.where((sizes > 0) & (sizes < np.inf), np.ldexp(0.5, np.frexp(sizes)[1]), 1.0)


def rescaled(problem: Problem, typical: np.ndarray) -> tuple[Problem, Units]:
    """The problem in units in which y and each parameter's effect are about one. `typical` gives the nonlinear ones."""
    model, data = problem.model, problem.data
    y = float(_power_of_two(np.nanmax(np.abs(data.y))))
    start = np.where(model.linear, 0, typical)
    columns = [column[:1, :: column.shape[1] // SAMPLED + 1 if model.row_wise else 1] for column in data.columns]
    values, one_each = np.tile(problem.with_fixed(start), (model.size, 1)), np.eye(model.size)[:, None]
    effects = np.nanmax(evaluate(model, values, columns, problem.devices, one_each), axis=1)
    params = _power_of_two(np.where(model.linear, y / effects, np.abs(start)))

    residual = y
    if data.weight is not None:
        largest = 1 / y if problem.absolute else float(_power_of_two(np.max(np.abs(data.weight))))
        data, residual = data._replace(weight=data.weight / largest), y * largest
    by_name = model.parameters.split(params)
    scaled = dataclasses.replace(
        problem,
        model=model.through(lambda named: named | {name: named[name] * by_name[name] for name in by_name}, 1 / y),
        data=data._replace(y=data.y / y),
        low=problem.low / params,
        high=problem.high / params,
        loss_scale=problem.loss_scale and problem.loss_scale / residual,
        units=params,
    )
    return scaled, Units(params, y, residual)
