"""The MSE over a grid of two parameters: contours, a surface, and a map of basins."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from jaxgd.errors import counted
from jaxgd.plot.drawing.canvas import COLOURS, GREY, INK, LARGEST, PALE, drawable

# The share of the picture below each contour. Placed by area, they show a bowl and a rippled plateau equally well.
AREAS = (0.004, 0.02, 0.06, 0.14, 0.28, 0.46, 0.66, 0.86)
HALO = [patheffects.withStroke(linewidth=2.5, foreground="white")]


class Grid(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    mse: np.ndarray  # all three have a row for each y


def round_levels(mse: np.ndarray) -> np.ndarray:
    """Levels at `AREAS`, each with no more digits than it needs to differ from the one below."""
    values = mse[mse < LARGEST]
    if not len(values):
        return values
    levels, top = [values.min()], np.quantile(values, 0.5)
    for level in np.quantile(values, AREAS):
        # On a plateau, a contour that is barely above the last would trace only rounding.
        if (gap := level - levels[-1]) > 0.01 * (min(level, top) - levels[0]) + 1e-13 * level:
            unit = 10.0 ** np.floor(np.log10(gap / 2))
            levels.append(np.floor(level / unit) * unit)
    return np.array(levels[1:])


def distinct_words(values: Sequence[float] | np.ndarray, least: int = 3) -> list[str]:
    """Numbers with as few digits as tell them apart."""
    for digits in range(least, 17):
        words = [f"{float(f'{value:.{digits}g}'):.{max(digits, 5)}g}" for value in values]
        if len(set(words)) == len(set(values)):
            break
    return [word.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-") for word in words]


def frame(ax: Any, ranges: np.ndarray) -> None:
    """Fix the view. Few ticks leave room for the long numbers that parameters have."""
    ax.set(**dict(zip(("xlim", "ylim"), ranges, strict=False)))
    for letter in "xy":
        if getattr(ax, f"get_{letter}scale")() == "linear":
            ax.locator_params(letter, nbins=6)
            ax.ticklabel_format(axis=letter, scilimits=(-3, 5))


def draw_contours(ax: Axes, grid: Grid, levels: np.ndarray) -> None:
    mse = np.ma.masked_invalid(drawable(grid.mse))
    levels = levels[(levels > mse.min()) & (levels < mse.max())] if mse.count() else levels[:0]
    if not len(levels):
        return
    shades = colormaps["bone_r"](np.linspace(0.36, 0.02, len(levels) + 1))
    ax.contourf(grid.x, grid.y, mse, [mse.min(), *levels, mse.max()], colors=shades, zorder=0)
    lines = ax.contour(grid.x, grid.y, mse, levels, colors=GREY, linewidths=0.7, zorder=1)
    words = dict(zip(levels, distinct_words(levels), strict=True))
    for text in ax.clabel(lines, fmt=words, fontsize=8, colors=INK, inline=False, manual=_spread(ax, lines)):
        text.set(path_effects=HALO, clip_on=True)


def _spread(ax: Axes, lines: Any) -> list[np.ndarray]:
    """A place on each contour for its label, clear of the frame, the lines, the legend and the other labels."""
    to_axes = ax.transData + ax.transAxes.inverted()
    paths = [path.vertices for path in lines.get_paths() if len(path.vertices)]
    taken, places = [spot for line in ax.lines for spot in _along(to_axes.transform(line.get_xydata()))], []
    if legend := ax.get_legend():
        (left, bottom), (right, top) = ax.transAxes.inverted().transform(legend.get_window_extent().get_points())
        taken += itertools.product(np.linspace(left, right, 12), np.linspace(bottom, top, 6))
    for vertices in paths:
        spots = to_axes.transform(vertices)
        apart = np.linalg.norm(spots[:, None] - np.reshape(taken, (-1, 2)), axis=2).min(axis=1, initial=1)
        room = np.minimum(apart, 1.5 * np.minimum(spots, 1 - spots).min(axis=1))
        if room.max() > 0.05:
            taken.append(spots[room.argmax()])
            places.append(vertices[room.argmax()])
    return places


def _along(spots: np.ndarray) -> np.ndarray:
    """A few evenly spaced points on a line."""
    spots = np.clip(spots[np.isfinite(spots).all(axis=1)], -1, 2)
    if len(spots) < 2:
        return spots
    length = np.cumsum(np.linalg.norm(np.diff(spots, axis=0, prepend=spots[:1]), axis=1))
    return np.column_stack([np.interp(np.linspace(0, length[-1], 40), length, side) for side in spots.T])


def draw_surface(ax: Any, grid: Grid, reached: float) -> tuple[float, float]:
    """Walls are cut off where they would flatten the valley, but not below `reached`. Returns the heights in view."""
    values = grid.mse[grid.mse < LARGEST]
    low, high = (values.min(), values.max()) if len(values) else (0.0, 1.0)
    if len(values):
        high = min(high, max(low + 12 * (np.median(values) - low), reached)) or 1.0
    heights = np.where(grid.mse <= high, grid.mse, np.nan)
    shades = ListedColormap(colormaps["bone_r"](np.linspace(0.8, 0.4, 256) ** 4 + 0.05))
    ax.computed_zorder = False  # so that a path is never hidden by the surface that it lies on
    ax.plot_surface(grid.x, grid.y, heights, cmap=shades, rstride=1, cstride=1, edgecolor=GREY, linewidth=0.1)
    if high > low:
        ax.set_zlim(low, high)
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
    ax.view_init(elev=30, azim=-60)
    ax.set_box_aspect(None, zoom=0.82)
    ax.tick_params(labelsize="small")
    return low, high


def mark_minima(ax: Any, points: np.ndarray, label: str, best: bool = True) -> list[tuple[Any, str]]:
    """`points` has a row of coordinates for each. Returns the entries for a legend."""
    style = {"marker": "*", "markersize": 12} if best else {"marker": "D", "markersize": 5}
    lines = ax.plot(*drawable(points).T, linestyle="", color="white", markeredgecolor=INK, zorder=6, **style)
    return [(lines[0], label)] if len(points) else []


def draw_basins(ax: Axes, starts: np.ndarray, ranks: np.ndarray, mse: np.ndarray) -> list[tuple[Any, str]]:
    """Colour each start by its rank, where −1 is no minimum and `mse` has an entry for each of the others.

    The best minimum and the widest basins get a colour each, and the rest share one.
    """
    counts = np.bincount(ranks[ranks >= 0], minlength=len(mse))
    named = sorted([0, *(1 + np.argsort(-counts[1:], kind="stable"))][: min(len(mse), len(COLOURS))])
    labels = [f"MSE {word}" for word in distinct_words(mse[named])]
    labels += [f"{len(mse) - len(named):,} other minima", "not converged"]
    shades = [*COLOURS[: len(named)], GREY, PALE]
    code_of = np.full(len(mse) + 1, len(named))
    code_of[named], code_of[-1] = np.arange(len(named)), len(named) + 1
    codes = code_of[ranks]

    (xs, column), (ys, row) = (np.unique(values, return_inverse=True) for values in starts.T)
    style: dict[str, Any] = {"cmap": ListedColormap(shades), "vmin": -0.5, "vmax": len(shades) - 0.5}
    if min(len(xs), len(ys)) > 1 and len(xs) * len(ys) == len(starts):
        cells = np.full((len(ys), len(xs)), np.nan)
        cells[row, column] = codes
        ax.pcolormesh(xs, ys, cells, rasterized=True, **style)
    else:
        ax.scatter(
            starts[:, 0], starts[:, 1], c=codes, s=float(np.clip(6e4 / len(starts), 2, 40)), linewidths=0, **style
        )
    totals = np.bincount(codes, minlength=len(shades))
    return [
        (Patch(color=shade), f"{label}: {counted(total, 'start')}")
        for shade, label, total in zip(shades, labels, totals, strict=True)
        if total
    ]
