"""The directions in the parameters that the data leave open, and what depends on them.

The data can fix a*b though they fix neither, and the curve at one x though not at another. The open directions are the
null space of the Jacobian, and a quantity is open if its gradient has a part in that space.

The functions take a problem of one curve, its p fitted `params`, the `scale` of its loss as an array of one, and the
(p, p) `factor` F of its covariance FᵀF, which has a row of zeros for each open direction.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxgd.problem import Problem
from jaxgd.runtime.evaluate import standard_errors
from jaxgd.runtime.program import Lanes
from jaxgd.solve.descent import measure_at, take_steps
from jaxgd.solve.tolerances import LEAST_GAIN

# A gradient with under this part of itself in the open directions has none there.
LEAK = 1e-6
# A prediction is open if the open directions move it this many times more than they move any fitted row.
UNSEEN = 10.0
# The part of an ordinary step's effect by which rounding lets a null vector move a fitted row.
ROUNDING = 1e-9
# An entry of a unit null vector below this is rounding, and is set to zero.
ABSENT = 1e-12
# Another fit is as good if its χ² is higher by less than this. The curve is open where that lies so many errors away.
AS_GOOD, ELSEWHERE = 0.01, 2.0
# The parameters along which such fits are looked for, and the steps that each refit may take.
MOST_FOLLOWED, REFIT_STEPS = 4, 24
# The relative changes at which a parameter is held: up and down by growing steps, and ever nearer zero.
_CHANGES = np.concatenate([*np.outer([1, -1], 2.0 ** np.r_[-6:3:0.5, 3:40:2]), 4.0 ** -np.arange(1, 12) - 1])
# Stands for a direction along which any change at all leaves a prediction open.
_ENDLESS = 1e150


def _open_axes(
    problem: Problem, params: np.ndarray, scale: np.ndarray, factor: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Orthonormal rows that the covariance's `factor` does not reach, and the parameters' units in which they are.

    A unit is the change in one parameter that moves the residuals by one. None if the derivatives are not finite.
    """
    root = measure_at(problem, Lanes(params[None], scale=scale), np.zeros(1, int)).curvature_root[0]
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
        """The most that these steps in the parameters change any fitted row, to first order."""
        padded = np.pad(steps, ((0, len(factor) - len(steps)), (0, 0)))[None]
        changes = standard_errors(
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


def equal_fits(
    problem: Problem, params: np.ndarray, scale: np.ndarray, undetermined: np.ndarray, dof: int
) -> np.ndarray:
    """(fits, p): those as good as this one that have the least and the most of each `undetermined` parameter.

    It scans the profile of the first few nonlinear ones.
    Derivatives cannot show what lies across a plateau, as for a step anywhere in a gap between two rows.
    """
    places = np.flatnonzero(undetermined & ~problem.model.linear)[:MOST_FOLLOWED]
    if not len(places):
        return np.zeros((0, len(params)))
    changes = _CHANGES[:: 4 if problem.model.sequential else 1]
    held = np.eye(len(params), dtype=bool)[places].repeat(len(changes), axis=0)
    starts = params + held * np.where(params == 0, 1, params) * np.tile(changes, len(places))[:, None]
    starts = np.clip(np.vstack([params, starts]), problem.low, problem.high)
    held = np.vstack([np.ones(len(params), bool), held])  # the first lane measures the fit itself
    low, high = np.where(held, starts, problem.low), np.where(held, starts, problem.high)
    ends = take_steps(
        problem, Lanes(starts, low, high, REFIT_STEPS, LEAST_GAIN, scale=scale[0]), np.zeros(len(starts), int)
    )
    variance = problem.noise_variance(ends.dispersion[0] * ends.n[0], max(dof, 1))
    equal = ends.params[ends.mse <= ends.mse[0] + AS_GOOD * variance / ends.n[0] + ends.rounding[0]]
    equal = np.vstack([params, equal])
    return np.unique(equal[[*equal[:, places].argmin(axis=0), *equal[:, places].argmax(axis=0)]], axis=0)


class Slack(NamedTuple):
    """What the data leave open in a fit, or with a leading axis in each of several."""

    directions: np.ndarray  # from `open_directions`
    equal_fits: np.ndarray  # with the values of all the parameters, the fixed ones too

    def widened(self, errors: np.ndarray, curve: Callable[..., np.ndarray]) -> np.ndarray:
        """The curve's `errors`, but infinite where it is open.

        ``curve(values=None, factor=None)`` gives it for other values, or its errors for another factor.
        """
        is_open = curve(factor=self.directions) > 1
        fitted = curve()
        for values in np.moveaxis(self.equal_fits, -2, 0):
            is_open |= np.abs(curve(values=values) - fitted) > ELSEWHERE * errors + LEAK * np.abs(fitted)
        return np.where(is_open, np.inf, errors)
