"""Small numerical methods in NumPy that several layers need, each written here alone.

- `forward_differences`, `central_difference`, `changes_to_both_sides` and their steps: finite differences, for what
  JAX cannot differentiate, or where compiling a derivative would take too long.
- `principal_axes`: the numerical rank and the null space of a Jacobian, by the SVD with unit columns.
- `last_where`: bracketing of the point at which a test turns false.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# No step is under this fraction of the value that it changes. Rounding then leaves a difference five digits.
LEAST_RELATIVE_STEP = 1e-11
# A parameter takes part in a direction if its entry in the unit vector exceeds this, which is far above rounding.
INVOLVEMENT_TOLERANCE = 1e-3
# Keeps a divisor from being zero, and changes no other.
TINY = 1e-300


def difference_step(value: Any, wanted: Any) -> np.ndarray:
    """About the `wanted` step, made large enough for rounding, and such that ``value + step`` is exact."""
    return exact_step(value, np.maximum(wanted, LEAST_RELATIVE_STEP * np.abs(value)))


def exact_step(value: Any, wanted: Any) -> Any:
    """Return the step nearest to the `wanted` one for which ``value + step`` is exact. It may be zero."""
    return (value + wanted) - value


def forward_differences(
    function: Callable[[np.ndarray], np.ndarray], point: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return f(point), and f(point + step) − f(point) for each step along the first axis of `steps`.

    `function` is called once, with all the points along a new first axis.
    """
    values = function(np.concatenate([point[None], point + steps]))
    return values[0], values[1:] - values[0]


def central_difference(function: Callable[[np.ndarray], np.ndarray], point: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Half of f(point + step) − f(point − step): the derivative along `step`, with an error of third order in it."""
    return (function(point + step) - function(point - step)) / 2


def changes_to_both_sides(
    moved_by: Callable[[float], np.ndarray], centre: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return f(step) − f(0) and f(−step) − f(0), where f is `moved_by` and `centre` is f(0).

    Their difference is twice the central difference, and their sum measures the curvature. If f is not finite on one
    side, as it may not be beyond a bound, that side is extrapolated from two steps to the other, which keeps the order
    of the error. An entry that is not finite at the centre has no change.
    """
    is_finite = np.isfinite(centre)

    def change(steps: int) -> np.ndarray:
        return np.where(is_finite, moved_by(steps * step) - centre, 0)

    up = change(1)
    down = change(-1)
    if not np.isfinite(down).all():
        down = change(2) - 3 * up  # on the parabola through the other three points
    elif not np.isfinite(up).all():
        up = change(-2) - 3 * down
    return up, down


class Axes(NamedTuple):
    """The SVD of Jacobians with scaled columns. Each array has a leading axis with an entry for each Jacobian."""

    singular_values: np.ndarray  # (..., p), falling
    directions: np.ndarray  # (..., p, p): a unit vector in each row, in scaled parameters
    units: np.ndarray  # (..., p): what a scaled parameter of one is in the parameter's own units

    def inverse_factor(self, is_null: np.ndarray) -> np.ndarray:
        """W, where WᵀW is the pseudo-inverse of JᵀJ. It has a row of zeros for each direction that `is_null`."""
        lengths = np.where(is_null, 0, 1 / np.maximum(self.singular_values, np.finfo(float).eps / 2))
        return self.directions * self.units[..., None, :] * lengths[..., None]

    def involved(self, is_null: np.ndarray) -> np.ndarray:
        """(..., p) flags for the parameters that take part in any direction that `is_null`."""
        return np.linalg.norm(self.directions * is_null[..., None], axis=-2) > INVOLVEMENT_TOLERANCE


def principal_axes(jacobians: np.ndarray, units: np.ndarray) -> Axes:
    """Of (..., rows, p) `jacobians`, or of any R with RᵀR = JᵀJ, once each column is multiplied by its unit.

    With units that give the columns a length of one, the singular values do not depend on the parameters' own units.
    The numerical rank is the number of them above the precision of the matrix.
    """
    rows, size = jacobians.shape[-2:]
    scaled = np.nan_to_num(jacobians * units[..., None, :])
    if rows < size:
        scaled = np.concatenate([scaled, np.zeros((*scaled.shape[:-2], size - rows, size))], axis=-2)
    _, singular_values, directions = np.linalg.svd(scaled, full_matrices=False)
    return Axes(singular_values, directions, units)


def last_where(
    holds: Callable[[np.ndarray], np.ndarray], inner: np.ndarray, outer: np.ndarray, sections: int, rounds: int
) -> np.ndarray:
    """For each bracket, the last point at which `holds` is true, on the way from `inner` to `outer`.

    `holds` takes (brackets, points). Each round narrows every bracket by the factor `sections`, so two is bisection.
    """
    brackets = np.arange(len(inner))
    for _ in range(rounds):
        points = np.linspace(inner, outer, sections + 1, axis=1)
        last = np.cumprod(holds(points)[:, 1:-1], axis=1).sum(axis=1)
        inner, outer = points[brackets, last], points[brackets, last + 1]
    return inner
