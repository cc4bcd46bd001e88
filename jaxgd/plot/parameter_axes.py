"""What the pictures with parameters on their axes share: the frame, and the marks for minima."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from jaxgd.landscape.ranges import drawable
from jaxgd.plot.lettering import LegendEntry, name_axes
from jaxgd.plot.style import INK, Layer

# Few ticks leave room for the long numbers that parameters have.
_MOST_TICK_INTERVALS = 6
# Ticks between these powers of ten are written out. Others share a factor.
_PLAIN_TICK_POWERS = (-3, 5)


def frame(ax: Axes, names: Sequence[str], limits: np.ndarray) -> None:
    """Name the x and y axes, and fix the view at `limits`. That is (2, 2), or (1, 2) to leave y to the data."""
    x_name, y_name = names
    name_axes(ax, x=x_name, y=y_name)
    ax.set_xlim(*limits[0])
    if len(limits) > 1:
        ax.set_ylim(*limits[1])
    if ax.get_xscale() == "linear":
        ax.locator_params("x", nbins=_MOST_TICK_INTERVALS)
        ax.ticklabel_format(axis="x", scilimits=_PLAIN_TICK_POWERS)
    if ax.get_yscale() == "linear":
        ax.locator_params("y", nbins=_MOST_TICK_INTERVALS)
        ax.ticklabel_format(axis="y", scilimits=_PLAIN_TICK_POWERS)


def mark_minima(ax: Axes, points: np.ndarray, label: str = "", *, is_best: bool = True) -> list[LegendEntry]:
    """Draw a star at each row of `points`, or a diamond for poorer minima. Return a legend entry if there are any."""
    (marks,) = ax.plot(
        *drawable(points).T,
        linestyle="",
        marker="*" if is_best else "D",
        markersize=12 if is_best else 5,
        color="white",
        markeredgecolor=INK,
        zorder=Layer.MINIMA,
    )
    return [LegendEntry(marks, label)] if len(points) else []
