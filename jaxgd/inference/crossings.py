"""Where a curve crosses a given y, and where the edges of its band do.

Nothing is assumed of the curve's shape. It is sampled on a grid, and each cell in which a test changes is narrowed by
repeated subdivision. A *query* is one y on one curve, as in `inverse_band`. A `grid` is (queries, points) and rising.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxgd.inference import tolerances
from jaxgd.inference.inverse_band import Band
from jaxgd.inference.quantities import Quantity
from jaxgd.numerics import central_difference, exact_step, last_where

# Doses may span decades, so the grid closes in by these ratios on the low end of the range, and on zero.
_RATIOS = np.geomspace(1e-12, 0.8, 120)
# Those and 512 even cells, as fractions of the range. Its high end is left out here, and is added exactly.
_INSIDE = np.union1d(np.linspace(0, 1, 513), _RATIOS)[:-1]
# Beyond each end, in widths of the range. A band that holds y all that way has no limit.
_OUTSIDE = np.geomspace(1e-3, 1e4, 150)


class Roots(NamedTuple):
    """Values of x at which the curves are y. A query may have none, or several."""

    queries: np.ndarray  # rising
    x: np.ndarray


def grid_for(band: Band) -> np.ndarray:
    """Return the (queries, points) x at which each curve is sampled."""
    low, high = np.hsplit(band.span, 2)
    about_range = low + (high - low) * np.concatenate([-_OUTSIDE, _INSIDE, 1 + _OUTSIDE])
    towards_zero = np.minimum(low, low * _RATIOS)
    return np.sort(np.hstack([about_range, towards_zero, high]), axis=1)


def find_roots(band: Band, grid: np.ndarray, beyond: float) -> Roots:
    """Return every root within each query's span. If there is none, return the nearest past each end.

    Those are sought up to `beyond` widths of the span away. One that lies behind a pole or a step is on another branch
    of the curve, and does not count.
    """
    residuals = band.residual(grid)
    low, high = np.hsplit(band.span, 2)
    cell_starts = grid[:, :-1]
    # The cell that begins at `high` lies outside the span. It counts only for a root at `high` itself.
    starts_at_root = np.abs(residuals[:, :-1]) <= tolerances.ROOT_ROUNDING * np.abs(band.y[:, None])
    is_above = (cell_starts > high) | ((cell_starts == high) & ~starts_at_root)
    is_inside = (cell_starts >= low) & ~is_above
    margin = beyond * (high - low)
    is_within_reach = is_inside | ((cell_starts >= low - margin) & (cell_starts < high + margin))

    # A root that is on a point of the grid belongs to the cell that begins there.
    changes_sign = (np.sign(residuals[:, :-1]) * np.sign(residuals[:, 1:]) <= 0) & (residuals[:, 1:] != 0)
    is_first_above = _only_first(changes_sign & is_above)
    is_first_below = _only_first((changes_sign & (cell_starts < low))[:, ::-1])[:, ::-1]
    queries, cells = np.nonzero(((changes_sign & is_inside) | is_first_above | is_first_below) & is_within_reach)

    candidates = band[queries]
    at_start = residuals[queries, cells]
    at_end = residuals[queries, cells + 1]

    def keeps_sign(x: np.ndarray) -> np.ndarray:
        return candidates.residual(x) * np.sign(at_start)[:, None] > 0

    x = _narrow(keeps_sign, grid[queries, cells], grid[queries, cells + 1])
    is_root = _is_true_root(candidates, x, change_across_cell=np.abs(at_start - at_end))
    has_root_inside = np.isin(queries, queries[is_root & is_inside[queries, cells]])
    is_kept = is_root & (is_inside[queries, cells] | ~has_root_inside)
    return Roots(queries=queries[is_kept], x=x[is_kept])


def _only_first(flags: np.ndarray) -> np.ndarray:
    """Return (queries, cells) `flags` with only the first of each query left set."""
    return flags & (np.cumsum(flags, axis=1) == 1)


def _is_true_root(band: Band, x: np.ndarray, change_across_cell: np.ndarray) -> np.ndarray:
    """Return whether the curve is y at each query's `x`. At a pole or a step, it changes sides and is never y."""
    allowed = tolerances.JUMP_FRACTION * change_across_cell + tolerances.ROOT_ROUNDING * np.abs(band.y)
    return np.abs(band.residual(x[:, None])[:, 0]) <= allowed


def with_interval(band: Band, grid: np.ndarray, x: np.ndarray) -> Quantity[np.ndarray]:
    """Return each query's root `x` with its interval, and with its standard error by the delta method."""
    is_outside_band = ~band.covers(grid)
    return Quantity(
        value=x,
        stderr=band.error(x[:, None])[:, 0] / np.abs(_slope(band, grid, x)),
        low=_edge_of_band(band, grid, is_outside_band, x, sign=-1),
        high=_edge_of_band(band, grid, is_outside_band, x, sign=1),
    )


def _edge_of_band(band: Band, grid: np.ndarray, is_outside_band: np.ndarray, x: np.ndarray, sign: int) -> np.ndarray:
    """Return where y first leaves the band on the way from `x` in the direction of `sign`, or infinity."""
    queries = np.arange(len(x))
    outwards = grid[:, ::sign]
    has_left = is_outside_band[:, ::sign] & (sign * (outwards - x[:, None]) > 0)
    first_outside = has_left.argmax(axis=1)
    # The point of the grid before that one is inside, unless it lies on the other side of x.
    last_inside = sign * np.maximum(sign * outwards[queries, first_outside - 1], sign * x)
    edge = _narrow(band.covers, last_inside, outwards[queries, first_outside])
    return np.where(has_left.any(axis=1), edge, sign * np.inf)


def _slope(band: Band, grid: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the derivative of each query's curve at its `x`, by a difference over a fraction of that cell."""
    queries = np.arange(len(x))
    cell_end = np.clip(np.sum(grid <= x[:, None], axis=1), 1, grid.shape[1] - 1)
    cell_width = grid[queries, cell_end] - grid[queries, cell_end - 1]
    wanted = np.maximum(tolerances.SLOPE_STEP_FRACTION * cell_width, tolerances.LEAST_SLOPE_STEP * np.abs(x))
    step = exact_step(np.abs(x), wanted)
    return central_difference(band.residual, x[:, None], step[:, None])[:, 0] / step


def _narrow(holds: Callable[[np.ndarray], np.ndarray], inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    """Return the last point at which the test `holds` on the way from `inner` to `outer`, to full precision."""
    return last_where(holds, inner, outer, tolerances.BRACKET_SECTIONS, tolerances.BRACKET_ROUNDS)
