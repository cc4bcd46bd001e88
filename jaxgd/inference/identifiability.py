"""Identifiability: which functions of the parameters the data determine, when they do not determine them all.

The data can fix a*b though they fix neither factor, and can fix the curve at one x though not at another. There are two
tests, a local one and a global one:

- The directions that the data leave open are the null space of the Jacobian. A quantity is *estimable* if its gradient
  has no component in that space.
- Derivatives cannot show what lies across a plateau, as for a step that may be anywhere in a gap between two rows. A
  scan of the profile finds other parameters that fit equally well, and a prediction is undetermined if they change it.

The functions take a `problem` of one curve, its (p,) fitted `params`, the `scale` of its loss as an array of one, and
the (p, p) `factor` F of its covariance FᵀF. The verdict has given F a row of zeros for each open direction.
"""

from typing import NamedTuple, Protocol

import numpy as np

from jaxgd.inference import tolerances
from jaxgd.numerics import principal_axes
from jaxgd.problem import Problem
from jaxgd.runtime.evaluate import standard_errors
from jaxgd.runtime.program import Lanes
from jaxgd.solve.descent import measure_at, take_steps
from jaxgd.solve.tolerances import LEAST_GAIN, LONG_DESCENT_STEPS

# Stands for infinity in a matrix, where a true one would turn a zero into NaN. Its square is still finite.
_HUGE = 1e150

# The relative changes at which the scan holds a parameter: up and down by growing steps, and then ever nearer zero.
_SCAN_STEPS = 2.0 ** np.concatenate([np.arange(-6, 3, 0.5), np.arange(3, 40, 2)])
_SCAN_CHANGES = np.concatenate([_SCAN_STEPS, -_SCAN_STEPS, 4.0 ** -np.arange(1, 12) - 1])
# A model that must be called for one lane at a time is slow, and gets one in this many of those changes.
_SLOW_SCAN_STRIDE = 4


class CurveFunction(Protocol):
    """Evaluates a fitted model at some inputs."""

    def __call__(self, *, values: np.ndarray | None = None, factor: np.ndarray | None = None) -> np.ndarray:
        """Return the curve, at the fitted or at other `values`. With a `factor`, return its standard errors."""


class Degeneracy(NamedTuple):
    """What the data leave undetermined in one fit, or with a leading axis in each of several.

    The names of the fields are part of the format of a saved fit.
    """

    directions: np.ndarray  # (p, p), from `null_directions`
    equal_fits: np.ndarray  # (fits, all the parameters), from `equal_fits` and with the fixed values added

    def widened(self, errors: np.ndarray, curve: CurveFunction) -> np.ndarray:
        """Return the standard `errors` of the `curve`, made infinite at each input where it is undetermined."""
        is_undetermined = curve(factor=self.directions) > 1
        fitted = curve()
        allowed = tolerances.EQUAL_FIT_ERRORS * errors + tolerances.NULL_COMPONENT_TOLERANCE * np.abs(fitted)
        for values in np.moveaxis(self.equal_fits, -2, 0):
            is_undetermined |= np.abs(curve(values=values) - fitted) > allowed
        return np.where(is_undetermined, np.inf, errors)


# The local test


class _NullSpace(NamedTuple):
    """The directions that the data leave open, in parameters that are scaled to have equal effects."""

    basis: np.ndarray  # (open directions, p), orthonormal
    units: np.ndarray  # (p,): the change in each parameter alone that changes the RMS of the residuals by one


def _null_space(problem: Problem, params: np.ndarray, scale: np.ndarray, factor: np.ndarray) -> _NullSpace | None:
    """Return the orthogonal complement of the rows of `factor`, or None if the derivatives are not finite."""
    root = measure_at(problem, Lanes(params[None], scale=scale), np.zeros(1, int)).curvature_root[0]
    if not np.isfinite(root).all():
        return None
    units = 1 / np.maximum(np.linalg.norm(root, axis=0), 1 / _HUGE)
    determined = factor[factor.any(axis=1)] / units
    determined /= np.linalg.norm(determined, axis=1, keepdims=True)
    rank = len(determined)
    return _NullSpace(basis=principal_axes(determined, np.ones(len(units))).directions[rank:], units=units)


def is_estimable(
    problem: Problem, params: np.ndarray, scale: np.ndarray, factor: np.ndarray, gradients: np.ndarray
) -> np.ndarray:
    """Return (quantities,) flags for those that the data are known to determine, given (quantities, p) `gradients`."""
    null_space = _null_space(problem, params, scale, factor)
    if null_space is None or not len(null_space.basis):  # as for a parameter that runs off to infinity
        return np.zeros(len(gradients), bool)
    scaled = gradients * null_space.units
    null_component = np.linalg.norm(scaled @ null_space.basis.T, axis=1)
    return null_component < tolerances.NULL_COMPONENT_TOLERANCE * np.linalg.norm(scaled, axis=1)


def null_directions(problem: Problem, params: np.ndarray, scale: np.ndarray, factor: np.ndarray) -> np.ndarray | None:
    """Return a (p, p) matrix N such that a prediction with the gradient g is undetermined if ‖N·g‖ > 1.

    Its rows are the null vectors, padded with zeros. None is exactly null, so each is scaled by how much it still
    moves the fitted rows. Return None if the derivatives are not finite.
    """
    null_space = _null_space(problem, params, scale, factor)
    if null_space is None:
        return None
    rounding = tolerances.NULL_VECTOR_LEAK * _largest_change(problem, params, np.diag(null_space.units))
    directions = np.zeros_like(factor)
    for index, vector in enumerate(null_space.basis):
        step = np.where(np.abs(vector) < tolerances.NULL_VECTOR_ROUNDING, 0, vector) * null_space.units
        change_in_fitted_rows = max(_largest_change(problem, params, step[None]), rounding)
        directions[index] = step / (tolerances.UNOBSERVED_RATIO * change_in_fitted_rows)
    return np.nan_to_num(directions, posinf=_HUGE, neginf=-_HUGE)


def _largest_change(problem: Problem, params: np.ndarray, steps: np.ndarray) -> float:
    """Return the most that the (k, p) `steps` change any fitted row, to first order and added in quadrature."""
    square = np.pad(steps, ((0, len(params) - len(steps)), (0, 0)))  # the shape of a factor, whose program is compiled
    values = problem.with_fixed(params[None])
    changes = standard_errors(problem.model, values, problem.data.columns, problem.devices, square[None])
    return np.fmax.reduce(changes, axis=None, where=~np.isnan(problem.data.y), initial=0)


def coordinate_directions(undetermined: np.ndarray) -> np.ndarray:
    """Return what stands for `null_directions` without the data, from (p,) flags for the `undetermined` parameters.

    Whatever depends on one of those is then taken to be undetermined.
    """
    return np.diag(undetermined * _HUGE)


# The global test


def equal_fits(
    problem: Problem, params: np.ndarray, scale: np.ndarray, undetermined: np.ndarray, dof: int
) -> np.ndarray:
    """Return (fits, p) parameters that fit as well as `params` do, and lie as far from them as a scan can find.

    Each of the first few nonlinear parameters that are flagged as `undetermined` is held at many values while the
    others are refitted. Of the refits that are as good, those with the least and the most of each are returned.
    """
    scanned = np.flatnonzero(undetermined & ~problem.model.linear)[: tolerances.MOST_SCANNED_PARAMETERS]
    if not len(scanned):
        return np.zeros((0, len(params)))

    changes = _SCAN_CHANGES[::_SLOW_SCAN_STRIDE] if problem.model.sequential else _SCAN_CHANGES
    is_held = np.eye(len(params), dtype=bool)[scanned].repeat(len(changes), axis=0)
    sizes = np.where(params == 0, 1, params)
    starts = params + is_held * sizes * np.tile(changes, len(scanned))[:, None]
    # A first lane holds every parameter, and so measures the fit itself.
    starts = np.vstack([params, starts])
    is_held = np.vstack([np.ones(len(params), bool), is_held])
    lanes = Lanes(starts, max_steps=LONG_DESCENT_STEPS, tolerance=LEAST_GAIN, scale=scale[0])
    refits = take_steps(problem, lanes.holding(is_held, problem.low, problem.high), np.zeros(len(starts), int))

    n = refits.n[0]
    variance = problem.noise_variance(refits.dispersion[0] * n, max(dof, 1))
    is_as_good = refits.mse <= refits.mse[0] + tolerances.CLEAR_CHI2_DIFFERENCE * variance / n + refits.rounding[0]
    as_good = np.vstack([params, refits.params[is_as_good]])
    extremes = [*as_good[:, scanned].argmin(axis=0), *as_good[:, scanned].argmax(axis=0)]
    return np.unique(as_good[extremes], axis=0)
