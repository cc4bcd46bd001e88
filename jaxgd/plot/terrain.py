"""The MSE over parameters, as contours, a surface or a section. `jaxgd.plot.landscape` explains their arguments."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.ticker import MaxNLocator

from jaxgd.errors import InputError
from jaxgd.plot.canvas import GREY, INK, TALL, add_to_legend, axes_or_new, distinct_words, name_axes
from jaxgd.plot.descents import draw_path
from jaxgd.plot.landscape import Cut, Ranges, framed, mark_minima

# Points along each side: enough for smooth contours and a smooth section, and as many as a surface's mesh can show.
CONTOUR_SIDE, SECTION_SIDE, SURFACE_SIDE = 181, 1024, 48
# The share of the picture below each contour. Placed by area, they show a bowl and a rippled plateau equally well.
AREAS = (0.004, 0.02, 0.06, 0.14, 0.28, 0.46, 0.66, 0.86)
# On a plateau a contour would trace only rounding, so each adds this part of the height so far, and of the MSE itself.
LEAST_GAP, ROUNDING = 0.01, 1e-13
# A contour's label needs this part of the picture clear around it.
LABEL_ROOM = 0.05
# Walls are cut off at this multiple of the surface's median height, beyond which they would flatten the valley.
HIGHEST_WALL = 12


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
    cut = Cut(source, names, 2, paths, ranges)
    ready, (x, y, mse) = framed(axes_or_new(ax), cut.names, cut.limits), _grid(cut, CONTOUR_SIDE)
    drawn = [(draw_path(ready, points, shown), label) for label, points, shown in cut.paths]
    drawn += mark_minima(ready, cut.minima[:1], "minimum") + mark_minima(ready, cut.minima[1:], "other minima", False)
    add_to_legend(ready, drawn)
    known = mse[np.isfinite(mse)]
    heights = _round_levels(known) if levels is None and len(known) else np.unique([] if levels is None else levels)
    if len(heights := heights[(heights > known.min(initial=np.inf)) & (heights < known.max(initial=0))]):
        shades = colormaps["bone_r"](np.linspace(0.36, 0.02, len(heights) + 1))
        ready.contourf(x, y, mse, [known.min(), *heights, known.max()], colors=shades, zorder=0)
        lines = ready.contour(x, y, mse, heights, colors=GREY, linewidths=0.7, zorder=1)
        words, places = dict(zip(heights, distinct_words(heights), strict=True)), _label_places(ready, lines)
        for text in ready.clabel(lines, fmt=words, fontsize=8, colors=INK, inline=False, manual=places):
            text.set(path_effects=[patheffects.withStroke(linewidth=2.5, foreground="white")], clip_on=True)
    return ready


def _grid(cut: Cut, side: int) -> np.ndarray:
    """Both parameters and the MSE, each with a row for each value of the second."""
    return cut.lifted(cut.mesh(side)).T.reshape(3, side, side)


def _round_levels(mse: np.ndarray) -> np.ndarray:
    """Levels at `AREAS`, each with no more digits than it needs to differ from the one below."""
    levels, top = [mse.min()], np.median(mse)
    for level in np.quantile(mse, AREAS):
        if (gap := level - levels[-1]) > LEAST_GAP * (min(level, top) - levels[0]) + ROUNDING * level:
            unit = 10.0 ** np.floor(np.log10(gap / 2))
            levels.append(np.floor(level / unit) * unit)
    return np.array(levels[1:])


def _label_places(ax: Axes, contours: Any) -> list[np.ndarray]:
    """A place on each contour, clear of the frame, the lines, the legend and the other labels."""
    to_axes, places = ax.transData + ax.transAxes.inverted(), []
    taken = [spot for line in ax.lines for spot in _along(to_axes.transform(line.get_xydata()))]
    if legend := ax.get_legend():
        corners = ax.transAxes.inverted().transform(legend.get_window_extent().get_points())
        taken += itertools.product(*np.linspace(corners[0], corners[1], 12).T)
    for vertices in (path.vertices for path in contours.get_paths() if len(path.vertices)):
        spots = to_axes.transform(vertices)
        apart = np.linalg.norm(spots[:, None] - np.reshape(taken, (-1, 2)), axis=2).min(axis=1, initial=1)
        room = np.minimum(apart, 1.5 * np.minimum(spots, 1 - spots).min(axis=1))
        if room.max() > LABEL_ROOM:
            taken.append(spots[room.argmax()])
            places.append(vertices[room.argmax()])
    return places


def _along(spots: np.ndarray) -> np.ndarray:
    """Points on a line, about as far apart as a label is wide."""
    spots = np.clip(spots[np.isfinite(spots).all(axis=1)], -1, 2)
    if len(spots) < 2:
        return spots
    length = np.cumsum(np.linalg.norm(np.diff(spots, axis=0, prepend=spots[:1]), axis=1))
    return np.column_stack([np.interp(np.linspace(0, length[-1], 40), length, side) for side in spots.T])


def surface(source: Any, *names: str, ax: Any = None, paths: Any = None, ranges: Ranges = None) -> Axes:
    """The MSE as a surface, with descents on it. `ax` must have been made with ``projection="3d"``."""
    if ax is not None and ax.name != "3d":
        raise InputError('A surface needs 3-D axes, as from figure.add_subplot(projection="3d").')
    cut = Cut(source, names, 2, paths, ranges)
    ax, (x, y, mse) = framed(axes_or_new(ax, TALL, projection="3d"), cut.names, cut.limits), _grid(cut, SURFACE_SIDE)
    lifted = [(label, cut.lifted(points), shown) for label, points, shown in cut.paths]
    reached = [np.nan_to_num(points[shown, 2]).max(initial=0) for _, points, shown in lifted]
    low, middle, high = np.nanquantile(mse, (0, 0.5, 1)) if np.isfinite(mse).any() else (0.0, 0.5, 1.0)
    high = min(high, max([low + HIGHEST_WALL * (middle - low), *reached])) or 1.0
    shades = ListedColormap(colormaps["bone_r"](np.linspace(0.8, 0.4, 256) ** 4 + 0.05))
    mse = np.where(mse <= high, mse, np.nan)
    ax.plot_surface(x, y, mse, cmap=shades, rstride=1, cstride=1, edgecolor=GREY, linewidth=0.1)
    if high > low:
        ax.set_zlim(low, high)
    _tidy_box(ax)
    drawn = [(draw_path(ax, np.where(at[:, 2:] <= high, at, np.nan), shown), label) for label, at, shown in lifted]
    add_to_legend(ax, drawn + mark_minima(ax, cut.lifted(cut.minima[:1])), loc="upper left")
    return ax


def _tidy_box(ax: Any) -> None:
    name_axes(ax, z="MSE")
    ax.computed_zorder = False  # so that a path is never hidden by the surface that it lies on
    ax.ticklabel_format(scilimits=(-2, 4))
    for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
        axis.set_major_locator(MaxNLocator(4))
        # In three dimensions a common factor or offset is printed over the label, so it joins the label instead.
        axis.get_major_formatter().set_locs(axis.get_majorticklocs())
        if offset := axis.get_major_formatter().get_offset():
            axis.label.set_text(f"{axis.label.get_text()}  ({'' if offset[0] in '+−' else '×'}{offset})")
            axis.get_offset_text().set_visible(False)
    ax.zaxis.set_rotate_label(False)
    ax.zaxis.label.set_rotation(90)
    ax.set_box_aspect(None, zoom=0.82)
    ax.tick_params(labelsize="small")


def section(source: Any, name: str | None = None, *, ax: Axes | None = None, ranges: Ranges = None) -> Axes:
    """The MSE against one parameter."""
    cut = Cut(source, [] if name is None else [name], 1, [], ranges)
    ready = framed(axes_or_new(ax), [*cut.names, "MSE"], cut.limits)
    ready.plot(*cut.lifted(cut.mesh(SECTION_SIDE)).T, color=INK, linewidth=1.4)
    mark_minima(ready, cut.lifted(cut.minima[:1]))
    return ready
