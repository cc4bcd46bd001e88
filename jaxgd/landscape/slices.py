"""The MSE on a grid of d parameters, where d is one or two, with all the others held at the centre.

This is a slice, and not a profile: nothing is fitted again. A path or a minimum that also differs from the centre in a
held parameter is projected onto the slice.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from jaxgd.landscape.names import choose_parameters, coordinates
from jaxgd.landscape.paths import Descents, is_before_blowing_up, recorded_paths
from jaxgd.landscape.ranges import Ranges, drawable, grid_points, is_within, limits_from
from jaxgd.landscape.sources import FitOrModel, landscape_of
from jaxgd.landscape.valley import default_limits


class ProjectedPath(NamedTuple):
    """A recorded descent in the coordinates of a slice."""

    label: str
    points: np.ndarray  # (points, d), or (points, d + 1) with heights
    is_shown: np.ndarray  # (points,): false where the descent has blown up


class Slice(NamedTuple):
    """The MSE over a view, and what lies on it."""

    names: list[str]  # of the d parameters
    limits: np.ndarray  # (d, 2)
    grid: np.ndarray  # (d, *shape): each parameter's value at each point
    mse: np.ndarray  # (side,), or (side, side) with a row for each value of the second parameter. NaN where undefined
    minima: np.ndarray  # (minima, d), or (minima, d + 1) with heights: those in view, best first
    paths: list[ProjectedPath]


def mse_slice(
    source: FitOrModel,
    names: Sequence[str],
    *,
    dimensions: Literal[1, 2],
    side: int,
    paths: Descents | None,
    ranges: Ranges | None,
    with_heights: bool = False,
) -> Slice:
    """Return the MSE of a `source` on a grid, with its minima and the paths of descents.

    Args:
        source: the model and the data.
        names: the parameters to vary. If there are fewer than `dimensions`, others are added.
        dimensions: d.
        side: the number of points along each parameter.
        paths: the descents to project. With None it is the source's own, if that was recorded.
        ranges: the user's limits for some or all of the parameters.
        with_heights: whether the minima and the paths get a last column with the slice's MSE at each of their points.
            It is NaN outside the view.
    """
    landscape = landscape_of(source)
    indices = choose_parameters(landscape.labels, names, dimensions, landscape.preference)
    shown_names = [landscape.labels[index] for index in indices]
    if paths is None:
        paths = [] if landscape.descent is None else {"descent": landscape.descent}
    projected = [
        ProjectedPath(path.label, points=coordinates(path.params, shown_names), is_shown=is_before_blowing_up(path.mse))
        for path in recorded_paths(paths)
    ]
    path_points = [path.points[path.is_shown] for path in projected]
    limits = limits_from(ranges, shown_names, lambda: default_limits(landscape, indices, path_points))

    def heights_at(points: np.ndarray) -> np.ndarray:
        mse = drawable(landscape.mse_along(indices, points)) if len(points) else np.zeros(0)
        return np.where(is_within(limits, points), mse, np.nan)

    def lifted(points: np.ndarray) -> np.ndarray:
        return np.column_stack([points, heights_at(points)]) if with_heights else points

    grid = grid_points(limits, side)
    shape = (side,) * dimensions
    return Slice(
        names=shown_names,
        limits=limits,
        grid=grid.T.reshape(dimensions, *shape),
        mse=heights_at(grid).reshape(shape),
        minima=lifted(_minima_in_view(landscape.minima_along(indices), limits)),
        paths=[path._replace(points=lifted(path.points)) for path in projected],
    )


def _minima_in_view(minima: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return the `minima` within the `limits`, or none if the best is outside, since another would be taken for it."""
    is_in_view = is_within(limits, minima)
    is_best_in_view = is_in_view[:1].any()
    return minima[is_in_view & is_best_in_view]
