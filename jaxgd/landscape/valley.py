"""The default view of a landscape: the valley around its centre, the nearer minima and the paths of descents.

Standard errors cannot set the view, since a `Run` has none and they may be zero or infinite. Instead the MSE is
evaluated along each of the d parameters on the axes, both ways, at distances that grow geometrically. The view ends
where the MSE has risen by a set amount, or has levelled off below that. So it does not depend on the parameters' units.

A *reach* is a (d, 2) array of how far the view extends below and above the centre. `jaxgd.landscape.tolerances` defines
the other terms.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxgd.landscape.base import Landscape
from jaxgd.landscape.tolerances import (
    DISTANCE_EXPONENTS,
    DISTANCES_PER_DOUBLING,
    FURTHEST_MINIMUM,
    LEAST_EXPLAINED,
    LEAST_PLATEAU_RISE,
    LEAST_RISE_OF_EXPLAINED,
    MINIMA_IN_VIEW,
    MINIMUM_MARGIN,
    MOST_LOPSIDED,
    MOST_SLANT,
    PLATEAU_GROWTH,
    RISE_OVER_MSE,
    SIZE_OF_ZERO,
    SLANT_PROBE_RISE,
    VIEW_MARGIN,
)

_RELATIVE_DISTANCES = 2.0 ** np.arange(*DISTANCE_EXPONENTS, 1 / DISTANCES_PER_DOUBLING)
# The two ends of one diagonal of a square, and then those of the other.
_DIAGONALS = np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]])


class _Scan(NamedTuple):
    """The MSE along one parameter."""

    size: float  # of the parameter at the centre
    distances: np.ndarray  # (distances,), rising
    rises: np.ndarray  # (2, distances): below the centre, and above it


@np.errstate(all="ignore")
def default_limits(
    landscape: Landscape, indices: Sequence[int], path_points: Sequence[np.ndarray] = (), zoom: float = 1
) -> np.ndarray:
    """Return the (d, 2) limits of a view along the parameters at `indices`, within their bounds.

    It holds the valley enlarged by `zoom`, the nearer minima, and each (points, d) array of `path_points`.
    """
    centre = landscape.centre[indices]
    valley = centre[:, None] + [-zoom, zoom] * _valley_reach(landscape, indices)
    widths = np.ptp(valley, axis=1)

    minima = landscape.minima_along(indices)[:MINIMA_IN_VIEW]
    near_minima = minima[np.all(np.abs(minima - centre) < FURTHEST_MINIMUM * widths, axis=1)]
    clearance = MINIMUM_MARGIN * widths
    points = np.vstack([centre, near_minima - clearance, near_minima + clearance, *path_points])

    margin = VIEW_MARGIN * np.ptp(points, axis=0)
    low = np.minimum(valley[:, 0], points.min(axis=0) - margin)
    high = np.maximum(valley[:, 1], points.max(axis=0) + margin)
    return np.clip([low, high], landscape.low[indices], landscape.high[indices]).T


def _valley_reach(landscape: Landscape, indices: Sequence[int]) -> np.ndarray:
    """Return the reach of the valley around the centre."""
    centre = landscape.centre[indices]
    centre_mse = landscape.mse_along(indices, centre[None])[0]
    scans = [_scan(landscape, index, centre_mse) for index in indices]
    wanted_rise = _wanted_rise(centre_mse, landscape.null_mse)

    def reach_for(rise: float) -> np.ndarray:
        return np.array([_reach_of_scan(scan, rise) for scan in scans])

    if len(indices) == 2:
        steps = reach_for(SLANT_PROBE_RISE * wanted_rise).min(axis=1)
        diagonal_rises = landscape.mse_along(indices, centre + steps * _DIAGONALS) - centre_mse
        wanted_rise *= _slant(diagonal_rises)
    return reach_for(wanted_rise)


def _wanted_rise(centre_mse: float, null_mse: float) -> float:
    """Return the rise at which the view should end."""
    explained = max(abs(null_mse - centre_mse), LEAST_EXPLAINED * centre_mse) or 1.0
    return np.clip(RISE_OVER_MSE * centre_mse, LEAST_RISE_OF_EXPLAINED * explained, explained)


def _scan(landscape: Landscape, index: int, centre_mse: float) -> _Scan:
    """Return the rises along the parameter at `index`."""
    value = landscape.centre[index]
    size = abs(value) or SIZE_OF_ZERO
    distances = size * _RELATIVE_DISTANCES
    points = value + np.concatenate([-distances, distances])[:, None]
    rises = landscape.mse_along([index], points).reshape(2, -1) - centre_mse
    return _Scan(size=size, distances=distances, rises=rises)


def _slant(diagonal_rises: np.ndarray) -> float:
    """Return 1/(1 − ρ²), up to `MOST_SLANT`, for the correlation ρ between two parameters.

    With steps that give equal rises along the two axes, the rises along the two `_DIAGONALS` are as 1 + ρ to 1 − ρ.
    """
    first, second = diagonal_rises.reshape(2, 2).sum(axis=1)
    return min(np.fmax((first + second) ** 2 / (4 * first * second), 1), MOST_SLANT)


def _reach_of_scan(scan: _Scan, wanted_rise: float) -> np.ndarray:
    """Return how far below and above the centre the MSE has the `wanted_rise`, or levels off short of it."""
    rises = scan.rises
    rises_twice_as_far = np.pad(rises[:, DISTANCES_PER_DOUBLING:], ((0, 0), (0, DISTANCES_PER_DOUBLING)), "edge")
    has_risen = ~(rises < wanted_rise)  # also where the rise is NaN
    has_levelled = (rises > LEAST_PLATEAU_RISE * wanted_rise) & (rises_twice_as_far / PLATEAU_GROWTH < rises)
    is_edge = has_risen | has_levelled
    reach = np.where(is_edge.any(axis=1), scan.distances[is_edge.argmax(axis=1)], np.inf)
    if np.isinf(reach).all():  # the parameter changes nothing
        return np.full(2, scan.size)
    shorter = reach.min()
    return np.minimum(np.where(np.isinf(reach), shorter, reach), MOST_LOPSIDED * max(shorter, scan.size))
