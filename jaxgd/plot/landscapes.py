"""The MSE over one or two parameters, with the others held.

Each picture's `source` is a `Fit`, or the arguments of `jaxgd.mse` as a tuple ``(model, params, x, y)``, in which
`params` may be a `Run`. `names` are the parameters to vary, such as ``"tau"`` or ``"w[3]"``. `ranges` is
``{name: (low, high)}``, and one that is left out is chosen to show the valley, the paths and the nearer minima.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxgd.core.descend import Run
from jaxgd.errors import InputError
from jaxgd.plot.descents import trails_of
from jaxgd.plot.drawing import terrain
from jaxgd.plot.drawing.canvas import INK, axes_or_new, drawable
from jaxgd.plot.drawing.lettering import add_to_legend, name_axes
from jaxgd.plot.drawing.trails import before_blowing_up, draw_path
from jaxgd.plot.landscape import POINTS, basins_of, view
from jaxgd.plot.sources import choose, coordinates, ends_of, entries, given_ranges, landscape_of
from jaxgd.result import Fit

Ranges = Mapping[str, tuple[float, float]] | None

# Points along each side: as many as one evaluation holds for contours, and as a mesh can show for a surface.
CONTOUR_SIDE, SURFACE_SIDE = int(POINTS[1] ** 0.5), 48
# Basins are drawn over this many times the valley, since inside it every start agrees.
BASIN_ZOOM = 3


def contours(
    source: Any,
    *names: str,
    ax: Axes | None = None,
    paths: Any = None,
    levels: Sequence[float] | None = None,
    ranges: Ranges = None,
) -> Axes:
    """Labelled contours of the MSE, at `levels`, with descents on them.

    `paths` is what `history` takes. Left out, it is the source's own path, if that was recorded.
    """
    if levels is not None and (np.ndim(levels) != 1 or not np.isfinite(levels).all()):
        raise InputError(f"levels must be a list of MSEs, such as [1e3, 1e4, 1e5], not {levels!r}.")
    cut = _Cut(source, names, 2, paths, ranges)
    grid, ready = cut.grid(CONTOUR_SIDE), cut.framed(axes_or_new(ax))
    drawn = [(draw_path(ready, points, shown), label) for label, points, shown in cut.paths]
    best, others = cut.minima[:1], cut.minima[1:]
    drawn += terrain.mark_minima(ready, best, "minimum") + terrain.mark_minima(ready, others, "other minima", False)
    add_to_legend(ready, drawn)
    terrain.draw_contours(ready, grid, terrain.round_levels(grid.mse) if levels is None else np.unique(levels))
    return ready


def surface(source: Any, *names: str, ax: Any = None, paths: Any = None, ranges: Ranges = None) -> Axes:
    """The MSE as a surface, with descents on it. `ax` must have been made with ``projection="3d"``."""
    if ax is not None and ax.name != "3d":
        raise InputError('A surface needs 3-D axes, as from figure.add_subplot(projection="3d").')
    cut = _Cut(source, names, 2, paths, ranges)
    ready = cut.framed(axes_or_new(ax, 5.6, projection="3d"))
    name_axes(ready, z="MSE")
    lifted = [(label, cut.lifted(points), shown) for label, points, shown in cut.paths]
    reached = max((np.nan_to_num(points[shown, 2]).max(initial=0) for _, points, shown in lifted), default=0)
    _, top = terrain.draw_surface(ready, cut.grid(SURFACE_SIDE), reached)
    drawn = [
        (draw_path(ready, np.where(points[:, 2:] <= top, points, np.nan), shown), label)
        for label, points, shown in lifted
    ]
    add_to_legend(ready, drawn + terrain.mark_minima(ready, cut.lifted(cut.minima[:1]), ""), loc="upper left")
    return ready


def section(source: Any, name: str | None = None, *, ax: Axes | None = None, ranges: Ranges = None) -> Axes:
    """The MSE against one parameter."""
    cut = _Cut(source, [] if name is None else [name], 1, [], ranges)
    ready, (along,) = cut.framed(axes_or_new(ax)), cut.mesh(POINTS[0])
    ready.plot(*cut.lifted(along[:, None]).T, color=INK, linewidth=1.4)
    terrain.mark_minima(ready, cut.lifted(cut.minima[:1]), "")
    name_axes(ready, y="MSE")
    return ready


def basins(
    source: Any, *names: str, ax: Axes | None = None, starts: Any = None, ranges: Ranges = None, side: int = 64
) -> Axes:
    """Starting points, coloured by the minimum that each reaches.

    The default rule descends from a grid of `side` × `side` starts, moving all the parameters. Or `source` is a `Run`
    from `vmap`, and `starts` is what it was mapped over.
    """
    if isinstance(source, Run) != (starts is not None):
        raise InputError("Pass a Run from vmap together with its starts=, or else a Fit or (model, params, x, y).")
    if isinstance(source, Run):
        labels = list(entries(source.params, source.mse.ndim))
        chosen, ends = choose(labels, names, 2), ends_of(source)
        shown = [labels[place] for place in chosen]
        points = coordinates(starts, shown, source.mse.ndim)
        if len(points) != len(ends.mse):
            raise InputError(f"There are {len(points):,} starts, but the Run holds {len(ends.mse):,} descents.")
        limits = np.column_stack([points.min(axis=0), points.max(axis=0)])
        for axis, pair in given_ranges(ranges, shown).items():
            limits[axis] = pair
        centre = limits.mean(axis=1)
    else:
        if not isinstance(side, int) or side < 2:
            raise InputError(f"side must be a whole number of at least 2, not {side!r}.")
        cut = _Cut(source, names, 2, [], ranges, BASIN_ZOOM)
        chosen, shown, limits, centre = cut.chosen, cut.names, cut.ranges, cut.land.centre[cut.chosen]
        whole = cut.land.points(chosen, cut.mesh(side))
        points, ends = whole[:, chosen], cut.land.descend(whole)

    ranks, leaders = basins_of(ends)
    ready: Axes = axes_or_new(ax)
    drawn = terrain.draw_basins(ready, points, ranks, ends.mse[leaders])
    name_axes(ready, x=f"starting {shown[0]}", y=f"starting {shown[1]}")
    terrain.frame(ready, limits)
    best = ends.params[ranks == 0][:, chosen]
    best = best[_within(limits, best)]
    # The best curve may have several forms, such as with a phase plus 2π. The most central one is marked.
    central = np.argsort(np.sum(np.abs(best - centre) * np.ptp(limits, axis=1)[::-1], axis=1))[:1]
    drawn += terrain.mark_minima(ready, best[central], "best minimum")
    add_to_legend(ready, drawn, loc="upper left", bbox_to_anchor=(1.01, 1), borderaxespad=0, frameon=False)
    return ready


def _within(ranges: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.all((points >= ranges[:, 0]) & (points <= ranges[:, 1]), axis=1)


class _Cut:
    """A landscape along some of its parameters, with the paths and the minima in those coordinates."""

    def __init__(self, source: Any, names: Sequence[str], count: int, paths: Any, ranges: Ranges, zoom: float = 1):
        self.land = landscape_of(source)
        self.chosen = choose(self.land.labels, names, count, source)
        self.names = [self.land.labels[place] for place in self.chosen]
        if paths is None:
            own = source if isinstance(source, Fit) else source[1]
            paths = {"descent": own} if isinstance(own, Fit | Run) and own.path is not None else []
        self.paths = [
            (label, coordinates(path.params, self.names), before_blowing_up(path.mse))
            for label, path in trails_of(paths)
        ]
        given = given_ranges(ranges, self.names)
        visited = [points[shown] for _, points, shown in self.paths]
        self.ranges = view(self.land, self.chosen, visited, zoom) if len(given) < count else np.empty((count, 2))
        for axis, pair in given.items():
            self.ranges[axis] = pair
        if not np.isfinite(drawable(self.ranges)).all():
            raise InputError("The parameters are too large to choose a view around them. Give ranges= for each.")
        minima = np.reshape([point[self.chosen] for point in self.land.minima], (-1, count))
        self.minima = minima[_within(self.ranges, minima)] if _within(self.ranges, minima[:1]).any() else minima[:0]

    def mesh(self, side: int) -> Sequence[np.ndarray]:
        return np.meshgrid(*(np.linspace(low, high, side) for low, high in self.ranges))

    def grid(self, side: int) -> terrain.Grid:
        x, y = self.mesh(side)
        return terrain.Grid(x, y, self.land.at(self.chosen, (x, y)))

    def lifted(self, points: np.ndarray) -> np.ndarray:
        """`points` with the MSE as a last column, which is NaN outside the view."""
        heights = drawable(self.land.at(self.chosen, list(points.T))) if len(points) else np.zeros(0)
        return np.column_stack([points, np.where(_within(self.ranges, points), heights, np.nan)])

    def framed(self, ax: Any) -> Any:
        name_axes(ax, **dict(zip("xy", self.names, strict=False)))
        terrain.frame(ax, self.ranges)
        return ax
