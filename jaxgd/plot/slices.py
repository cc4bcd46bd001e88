"""The MSE over one or two parameters with the others held: as contours, as a surface, or as a section.

`jaxgd.landscape.slices` computes the grid, and chooses the view.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.ticker import MaxNLocator

from jaxgd.errors import InputError
from jaxgd.landscape.paths import Descents
from jaxgd.landscape.ranges import Ranges
from jaxgd.landscape.slices import Slice, mse_slice
from jaxgd.landscape.sources import FitOrModel
from jaxgd.plot.canvas import axes_or_new
from jaxgd.plot.contour_lines import draw_contours, round_levels
from jaxgd.plot.descents import draw_path
from jaxgd.plot.lettering import add_to_legend, name_axes
from jaxgd.plot.parameter_axes import frame, mark_minima
from jaxgd.plot.style import GREY, INK, TALL_FIGURE_SIZE
from jaxgd.plot.tolerances import CONTOUR_SIDE, HIGHEST_WALL, SECTION_SIDE, SURFACE_SIDE

if TYPE_CHECKING:
    from mpl_toolkits.mplot3d import Axes3D


def contours(
    source: FitOrModel,
    *names: str,
    ax: Axes | None = None,
    paths: Descents | None = None,
    levels: Sequence[float] | None = None,
    ranges: Ranges | None = None,
) -> Axes:
    """Draw labelled contours of the MSE over two parameters, with the known minima and the paths of descents.

    The other parameters are held at their values in the `source`. To have them fitted again, use `region`.

    Args:
        source: a `Fit`, or the arguments of `jaxgd.mse` as a tuple ``(model, params, x, y)``, in which `params` may be
            a `Run`.
        *names: the parameters on the x and y axes, such as ``"tau"``, ``"w[3]"`` or ``"hidden.w[3]"``. For those that
            are left out, a fit's nonlinear parameters come first.
        ax: the axes to draw on. By default they are those of a new figure.
        paths: descents to draw, as `history` takes them. By default it is the source's own, if that was recorded.
        levels: the MSEs at which to draw contours. By default they are round numbers, spread over the picture.
        ranges: the limits of the axes, as ``{name: (low, high)}``. One that is left out is chosen to show the valley,
            the paths and the nearer minima, within any bounds.

    Returns:
        The axes.

    Raises:
        InputError: if a name is not that of a free parameter, or the fit was loaded and so has no data.
    """
    if levels is not None and (np.ndim(levels) != 1 or not np.isfinite(levels).all()):
        raise InputError(
            "{option.levels} must be a list of MSEs, such as [1e3, 1e4, 1e5], not {given!r}.",
            code="invalid_contour_levels",
            given=levels,
        )
    view = mse_slice(source, names, dimensions=2, side=CONTOUR_SIDE, paths=paths, ranges=ranges)
    ax = axes_or_new(ax)
    frame(ax, view.names, view.limits)
    entries = [draw_path(ax, path) for path in view.paths]
    entries += mark_minima(ax, view.minima[:1], "minimum")
    entries += mark_minima(ax, view.minima[1:], "other minima", is_best=False)
    add_to_legend(ax, entries)
    draw_contours(ax, view.grid, view.mse, round_levels(view.mse) if levels is None else np.unique(levels))
    return ax


def section(
    source: FitOrModel, name: str | None = None, *, ax: Axes | None = None, ranges: Ranges | None = None
) -> Axes:
    """Draw the MSE against one parameter, with a star at the best known minimum.

    The other parameters are held at their values in the `source`. To have them fitted again, use `profiles`.

    Args:
        source: a `Fit`, or the arguments of `jaxgd.mse` as a tuple ``(model, params, x, y)``, in which `params` may be
            a `Run`.
        name: the parameter, such as ``"tau"`` or ``"w[3]"``. By default it is chosen as in `contours`.
        ax: the axes to draw on. By default they are those of a new figure.
        ranges: its limits, as ``{name: (low, high)}``. By default they show the valley and the nearer minima.

    Returns:
        The axes.

    Raises:
        InputError: if the name is not that of a free parameter, or the fit was loaded and so has no data.
    """
    names = [] if name is None else [name]
    view = mse_slice(source, names, dimensions=1, side=SECTION_SIDE, paths=[], ranges=ranges, with_heights=True)
    ax = axes_or_new(ax)
    frame(ax, [*view.names, "MSE"], view.limits)
    ax.plot(*view.grid, view.mse, color=INK, linewidth=1.4)
    mark_minima(ax, view.minima[:1])
    return ax


def surface(
    source: FitOrModel,
    *names: str,
    ax: Axes | None = None,
    paths: Descents | None = None,
    ranges: Ranges | None = None,
) -> Axes:
    """Draw the MSE over two parameters as a surface in three dimensions, with the paths of descents on it.

    The other parameters are held at their values in the `source`.

    Args:
        source: a `Fit`, or the arguments of `jaxgd.mse` as a tuple ``(model, params, x, y)``, in which `params` may be
            a `Run`.
        *names: the parameters on the x and y axes, as in `contours`.
        ax: axes that were made with ``projection="3d"``. By default they are those of a new figure.
        paths: descents to draw, as `history` takes them. By default it is the source's own, if that was recorded.
        ranges: the limits of the axes, as ``{name: (low, high)}``. One that is left out is chosen as in `contours`.

    Returns:
        The axes, which are an `Axes3D`.

    Raises:
        InputError: if `ax` is flat, a name is not that of a free parameter, or the fit was loaded and so has no data.
    """
    if ax is not None and ax.name != "3d":
        raise InputError('A surface needs 3-D axes, as from figure.add_subplot(projection="3d").', code="axes_not_3d")
    view = mse_slice(source, names, dimensions=2, side=SURFACE_SIDE, paths=paths, ranges=ranges, with_heights=True)
    ax = axes_or_new(ax, TALL_FIGURE_SIZE, projection="3d")
    frame(ax, view.names, view.limits)
    floor, ceiling = _height_limits(view)
    _draw_mesh(ax, view, floor, ceiling)
    _letter_box(ax)
    entries = []
    for path in view.paths:
        heights = path.points[:, -1:]
        entries.append(draw_path(ax, path._replace(points=np.where(heights <= ceiling, path.points, np.nan))))
    entries += mark_minima(ax, view.minima[:1])
    add_to_legend(ax, entries, loc="upper left")
    return ax


def _height_limits(view: Slice) -> tuple[float, float]:
    """Return the lowest MSE of a surface, and the height at which its walls are cut off, which is above the paths."""
    has_values = np.isfinite(view.mse).any()
    lowest, median, highest = np.nanquantile(view.mse, (0, 0.5, 1)) if has_values else (0.0, 0.5, 1.0)
    path_tops = [np.nan_to_num(path.points[path.is_shown, -1]).max(initial=0) for path in view.paths]
    wall_top = max([lowest + HIGHEST_WALL * (median - lowest), *path_tops])
    return lowest, min(highest, wall_top) or 1.0


def _draw_mesh(ax: "Axes3D", view: Slice, floor: float, ceiling: float) -> None:
    """Draw the part of the surface that is below the `ceiling`."""
    # The fourth power spends most of the greys near the floor, where the valley is.
    shades = ListedColormap(colormaps["bone_r"](np.linspace(0.8, 0.4, 256) ** 4 + 0.05))
    heights = np.where(view.mse <= ceiling, view.mse, np.nan)
    ax.plot_surface(*view.grid, heights, cmap=shades, rstride=1, cstride=1, edgecolor=GREY, linewidth=0.1)
    ax.computed_zorder = False  # so that a path is never hidden by the surface that it lies on
    if ceiling > floor:
        ax.set_zlim(floor, ceiling)


def _letter_box(ax: "Axes3D") -> None:
    """Set the ticks and the labels of 3-D axes so that they neither overlap nor leave the figure."""
    name_axes(ax, z="MSE")
    ax.ticklabel_format(scilimits=(-2, 4))
    for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
        axis.set_major_locator(MaxNLocator(4))
        # In three dimensions a common factor or offset is printed over the label, so it joins the label instead.
        formatter = axis.get_major_formatter()
        formatter.set_locs(axis.get_majorticklocs())
        if offset := formatter.get_offset():
            operator = "" if offset[0] in "+−" else "×"
            axis.label.set_text(f"{axis.label.get_text()}  ({operator}{offset})")
            axis.get_offset_text().set_visible(False)
    ax.zaxis.set_rotate_label(False)
    ax.zaxis.label.set_rotation(90)
    ax.set_box_aspect(None, zoom=0.82)
    ax.tick_params(labelsize="small")
