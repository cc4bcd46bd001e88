"""Contours of the MSE: the choice of their levels, and of a clear position for each one's label.

Positions are compared in the coordinates of the axes, in which the frame runs from 0 to 1 each way.
"""

import itertools

import numpy as np
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.contour import ContourSet

from jaxgd.plot.lettering import distinct_numbers
from jaxgd.plot.style import GREY, INK, Layer
from jaxgd.plot.tolerances import CONTOUR_AREAS, CONTOUR_ROUNDING, LABEL_CLEARANCE, LEAST_CONTOUR_GAP

# A line that labels must avoid is stood for by so many points, which are closer together than a label is wide.
_POINTS_ON_A_LINE = 40
# The legend is stood for by a grid with so many points along each side, for the same reason.
_POINTS_ACROSS_LEGEND = 12
# A label may be this many times nearer to the frame than to a line or another label, since nothing is hidden there.
_FRAME_NEARNESS = 1.5


def round_levels(mse: np.ndarray) -> np.ndarray:
    """Return rising levels at the `CONTOUR_AREAS` of the finite values in `mse`.

    Each has no more digits than it needs to differ from the one below, and one too close to that is left out.
    """
    finite = mse[np.isfinite(mse)]
    if not len(finite):
        return finite
    lowest = finite.min()
    median = np.median(finite)
    levels = [lowest]
    for level in np.quantile(finite, CONTOUR_AREAS):
        gap = level - levels[-1]
        least_gap = LEAST_CONTOUR_GAP * (min(level, median) - lowest) + CONTOUR_ROUNDING * level
        if gap > least_gap:
            last_digit = 10.0 ** np.floor(np.log10(gap / 2))
            levels.append(np.floor(level / last_digit) * last_digit)
    return np.array(levels[1:])


def draw_contours(ax: Axes, grid: np.ndarray, mse: np.ndarray, levels: np.ndarray) -> None:
    """Draw shaded and labelled contours of the (side, side) `mse` on the (2, side, side) `grid`, at rising `levels`.

    The labels avoid the lines and the legend that `ax` has, so those should be drawn first.
    """
    finite = mse[np.isfinite(mse)]
    levels = levels[(levels > finite.min(initial=np.inf)) & (levels < finite.max(initial=0))]
    if not len(levels):
        return
    shades = colormaps["bone_r"](np.linspace(0.36, 0.02, len(levels) + 1))  # pale greys, darkest at the bottom
    ax.contourf(*grid, mse, [finite.min(), *levels, finite.max()], colors=shades, zorder=Layer.SHADING)
    lines = ax.contour(*grid, mse, levels, colors=GREY, linewidths=0.7, zorder=Layer.CONTOURS)
    texts = dict(zip(levels, distinct_numbers(levels), strict=True))
    for label in ax.clabel(lines, fmt=texts, fontsize=8, colors=INK, inline=False, manual=_label_positions(ax, lines)):
        label.set(path_effects=[patheffects.withStroke(linewidth=2.5, foreground="white")], clip_on=True)


def _label_positions(ax: Axes, contours: ContourSet) -> list[np.ndarray]:
    """Return the clearest point on each contour that has room for a label, in the coordinates of the data."""
    to_axes = ax.transData + ax.transAxes.inverted()
    obstacles = _obstacles(ax)
    positions = []
    for contour in contours.get_paths():
        vertices = np.asarray(contour.vertices)
        if not len(vertices):
            continue
        candidates = to_axes.transform(vertices)
        to_obstacle = np.linalg.norm(candidates[:, None] - obstacles, axis=2).min(axis=1, initial=1)
        to_frame = np.minimum(candidates, 1 - candidates).min(axis=1)
        clearance = np.minimum(to_obstacle, _FRAME_NEARNESS * to_frame)
        clearest = clearance.argmax()
        if clearance[clearest] > LABEL_CLEARANCE:
            positions.append(vertices[clearest])
            obstacles = np.vstack([obstacles, candidates[clearest]])
    return positions


def _obstacles(ax: Axes) -> np.ndarray:
    """Return (points, 2) that cover the lines and the legend of `ax`."""
    to_axes = ax.transData + ax.transAxes.inverted()
    points = [point for line in ax.lines for point in _evenly_along(to_axes.transform(line.get_xydata()))]
    if legend := ax.get_legend():
        lower_left, upper_right = ax.transAxes.inverted().transform(legend.get_window_extent().get_points())
        points += itertools.product(*np.linspace(lower_left, upper_right, _POINTS_ACROSS_LEGEND).T)
    return np.reshape(points, (-1, 2))


def _evenly_along(vertices: np.ndarray) -> np.ndarray:
    """Return evenly spaced points on the line through the (points, 2) `vertices`."""
    # A vertex far outside the frame would draw all the points to itself.
    vertices = np.clip(vertices[np.isfinite(vertices).all(axis=1)], -1, 2)
    if len(vertices) < 2:
        return vertices
    arc_lengths = np.cumsum(np.linalg.norm(np.diff(vertices, axis=0, prepend=vertices[:1]), axis=1))
    even_lengths = np.linspace(0, arc_lengths[-1], _POINTS_ON_A_LINE)
    return np.column_stack([np.interp(even_lengths, arc_lengths, coordinate) for coordinate in vertices.T])
