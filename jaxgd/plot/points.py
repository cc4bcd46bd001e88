"""Observations or residuals as points with error bars. Every array has an entry for each row.

A million markers take minutes to draw and look like a few thousand. So the picture is divided into cells smaller than a
marker, and one point is drawn in each cell that has any. Unlike a random sample, that keeps a single spike.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import Collection

from jaxgd.landscape.ranges import drawable
from jaxgd.plot.canvas import panel_below
from jaxgd.plot.lettering import LegendEntry, name_axes
from jaxgd.plot.log_axis import POINTS_GID, mark_break
from jaxgd.plot.style import COLOURS, GREY, INK, Layer
from jaxgd.plot.tolerances import CELLS_ACROSS, MOST_ERROR_BARS, MOST_PLAIN_POINTS

# The label of the ordinary points in a legend.
DATA_LABEL = "data"
# A marker's area in square points is this over the root of the number of rows, so that many rows do not merge,
_MARKER_AREA_SCALE = 200
# within a range from just visible to a little under matplotlib's default.
_MARKER_AREAS = (3, 24)
# A cross has less ink than a dot, and gets this many times the area.
_CROSS_AREA_RATIO = 1.5


class Points(NamedTuple):
    """Rows to draw."""

    x: np.ndarray
    y: np.ndarray
    is_discounted: np.ndarray | None = None  # the outliers of a robust loss, which are drawn as crosses
    x_errors: np.ndarray | None = None  # how far a bar reaches to each side
    y_errors: tuple[np.ndarray, np.ndarray] | None = None  # how far it reaches down, and how far up

    def draw(self, ax: Axes, colour: str = INK) -> list[LegendEntry]:
        """Draw the points and their bars, and return a legend entry for the dots and one for any crosses.

        With the default `colour`, the crosses and the bars get colours of their own. With another they share it.
        """
        is_plain = colour == INK
        are_many = len(self.x) > MOST_PLAIN_POINTS
        area = float(np.clip(_MARKER_AREA_SCALE / np.sqrt(len(self.x)), *_MARKER_AREAS))
        is_discounted = np.zeros(len(self.x), bool) if self.is_discounted is None else self.is_discounted

        def scatter(is_chosen: np.ndarray, **style: Any) -> Collection:
            x = self.x[is_chosen]
            y = self.y[is_chosen]
            shown = visible_indices(ax, x, y)
            return ax.scatter(x[shown], y[shown], zorder=Layer.POINTS, rasterized=are_many, gid=POINTS_GID, **style)

        entries = []
        if not is_discounted.all():
            dots = scatter(~is_discounted, color=GREY if are_many and is_plain else colour, s=area, linewidths=0)
            entries.append(LegendEntry(dots, DATA_LABEL))
        if is_discounted.any():
            cross_colour = COLOURS[1] if is_plain else colour
            crosses = scatter(is_discounted, color=cross_colour, s=_CROSS_AREA_RATIO * area, marker="x", linewidths=1)
            entries.append(LegendEntry(crosses, "discounted"))
        self._draw_error_bars(ax, GREY if is_plain else colour)
        return entries

    def _draw_error_bars(self, ax: Axes, colour: str) -> None:
        """Draw the bars of up to `MOST_ERROR_BARS` evenly spaced rows."""
        style: dict[str, Any] = {"color": colour, "linewidth": 0.7, "alpha": 0.7, "zorder": Layer.ERROR_BARS}
        rows = slice(None, None, math.ceil(len(self.x) / MOST_ERROR_BARS))
        x = self.x[rows]
        y = self.y[rows]
        if self.y_errors is not None:
            down, up = self.y_errors
            if np.isfinite(y + up[rows]).any():
                ax.vlines(x, y - down[rows], y + up[rows], **style)
        if self.x_errors is not None:
            errors = self.x_errors[rows]
            if np.isfinite(x + errors).any():
                ax.hlines(y, x - errors, x + errors, **style)

    def draw_as_residuals(self, ax: Axes, colour: str) -> None:
        """Draw the points about a line at zero in the panel below `ax`, which takes over the label of x."""
        below = panel_below(ax)
        self.draw(below, colour)
        below.axhline(0, color=GREY, linewidth=0.8, zorder=Layer.CURVE)
        name_axes(below, x=ax.get_xlabel(), y="residual")
        mark_break(below)
        ax.xaxis.label.set_visible(False)

    def already_drawn(self, ax: Axes) -> Collection | None:
        """Return the scatter plot on `ax` that shows just these points, if there is one."""
        offsets = np.column_stack([self.x, self.y])[visible_indices(ax, self.x, self.y)]
        return next((dots for dots in ax.collections if np.array_equal(dots.get_offsets(), offsets)), None)


def visible_indices(ax: Axes, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the indices of the points to draw: all the finite ones, or if they are many, one in each cell."""
    indices = np.flatnonzero(np.isfinite(x) & np.isfinite(drawable(y)))
    if len(indices) <= MOST_PLAIN_POINTS:
        return indices
    columns = _cell_numbers(ax.xaxis.get_transform().transform(x[indices]))
    rows = _cell_numbers(y[indices])
    index_by_cell = np.full((CELLS_ACROSS, CELLS_ACROSS), -1)
    index_by_cell[columns, rows] = indices
    return index_by_cell[index_by_cell >= 0]


def _cell_numbers(positions: np.ndarray) -> np.ndarray:
    """Return the cell that each of the `positions` is in, along one axis that they span."""
    fractions = (positions - positions.min()) / (np.ptp(positions) or 1)
    return (fractions * (CELLS_ACROSS - 1)).astype(int)
