"""The directions in the parameters that the data leave open, and what depends on them.

The data can fix a*b though they fix neither, and the curve at one x though not at another. The open directions are the
null space of the Jacobian, and a quantity is open if its gradient has a part in that space.

Each function takes a problem of one curve, its p fitted `params`, the `scale` of its loss as an array of one, and the
(p, p) `factor` F of its covariance FᵀF, which has a row of zeros for each open direction.
"""

import numpy as np

from jaxgd.solve.descent import measured
from jaxgd.solve.evaluate import evaluate
from jaxgd.solve.lanes import Lanes
from jaxgd.solve.problem import Problem

# A gradient with under this part of itself in the open directions has none there.
LEAK = 1e-6
# A prediction is open if the open directions move it this many times more than they move any fitted row.
UNSEEN = 10.0
# A null vector moves a fitted row by this part of what an ordinary step does, and has entries up to the second that
# should be zero.
ROUNDING, ABSENT = 1e-9, 1e-12
# Stands for a direction along which any change at all leaves a prediction open.
_ENDLESS = 1e150


def _open_axes(
    problem: Problem, params: np.ndarray, scale: np.ndarray, factor: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Orthonormal rows that the covariance's `factor` does not reach, and the parameters' units in which they are.

    A unit is the change in one parameter that moves the residuals by one. None if the derivatives are not finite.
    """
    root = measured(problem, Lanes(params[None], scale=scale), np.zeros(1, int)).root[0]
    if not np.isfinite(root).all():
        return None
    units, determined = 1 / np.maximum(np.linalg.norm(root, axis=0), 1 / _ENDLESS), factor[factor.any(axis=1)]
    determined = determined / units
    determined /= np.linalg.norm(determined, axis=1, keepdims=True)
    return np.linalg.svd(determined)[2][len(determined) :], units


def is_determined(
    problem: Problem, params: np.ndarray, scale: np.ndarray, factor: np.ndarray, gradients: np.ndarray
) -> np.ndarray:
    """For (quantities, parameters) `gradients`, whether the data are known to fix each quantity."""
    found = _open_axes(problem, params, scale, factor)
    if found is None or not len(found[0]):  # as for a parameter that runs off to infinity
        return np.zeros(len(gradients), bool)
    axes, units = found
    scaled = gradients * units
    return np.linalg.norm(scaled @ axes.T, axis=1) < LEAK * np.linalg.norm(scaled, axis=1)


def open_directions(problem: Problem, params: np.ndarray, scale: np.ndarray, factor: np.ndarray) -> np.ndarray | None:
    """A matrix N, shaped as the `factor`, such that a prediction with the gradient g is open if |N·g| > 1."""
    if (found := _open_axes(problem, params, scale, factor)) is None:
        return None
    axes, units = found

    def largest_change(steps: np.ndarray) -> float:
        padded = np.pad(steps, ((0, len(factor) - len(steps)), (0, 0)))[None]
        changes = evaluate(
            problem.model, problem.with_fixed(params[None]), problem.data.columns, problem.devices, padded
        )
        return np.fmax.reduce(changes, axis=None, where=~np.isnan(problem.data.y), initial=0)

    rounding = ROUNDING * largest_change(np.diag(units))
    directions = np.zeros_like(factor)
    for at, axis in enumerate(axes):
        step = np.where(np.abs(axis) < ABSENT, 0, axis) * units
        directions[at] = step / (UNSEEN * max(largest_change(step[None]), rounding))
    return np.nan_to_num(directions, posinf=_ENDLESS, neginf=-_ENDLESS)


def along_each(undetermined: np.ndarray) -> np.ndarray:
    """The same matrix without the data: whatever depends on an undetermined parameter is taken to be open."""
    return np.diag(undetermined * _ENDLESS)
