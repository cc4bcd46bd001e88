"""Descents as lines: across a landscape, and as MSE against step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxgd.plot.drawing.canvas import colour, drawable

# Up to this many steps, each gets a dot.
FEW_STEPS = 60
# The view leaves out the part of a descent whose MSE has grown past this multiple of its first.
BLOWN_UP = 30
_TRAIL = "jaxgd descent"


def before_blowing_up(mse: np.ndarray) -> np.ndarray:
    """Which points of a descent the view should hold."""
    return drawable(mse) <= BLOWN_UP * drawable(mse[0])


def _line(ax: Any, coordinates: Any) -> Any:
    """A line in the next colour, beneath the earlier ones, so that the first that the user names stays in sight."""
    count = sum(line.get_gid() == _TRAIL for line in ax.lines)
    style = {"color": colour(count), "zorder": 4 + 1 / (2 + count), "markersize": 3.5, "linewidth": 1.6}
    marker = "o" if len(coordinates[0]) <= FEW_STEPS else ""
    return ax.plot(*coordinates, marker=marker, gid=_TRAIL, **style)[0]


def draw_path(ax: Any, points: np.ndarray, shown: np.ndarray) -> Any:
    """`points` has a row for each step, and is drawn to one past the last that is `shown`. A ring marks the first."""
    last = np.flatnonzero(shown).max(initial=0)
    line = _line(ax, drawable(points[: last + 2]).T)
    ax.plot(*drawable(points[:1]).T, "o", color=line.get_color(), markerfacecolor="white", markersize=7, zorder=5)
    return line


def draw_histories(ax: Axes, histories: Sequence[np.ndarray]) -> list[Any]:
    """The MSE is logarithmic, and so are the steps if there are many, or one descent has far more than another."""
    ax.set_yscale("log")
    all_rise = not any(mse[-1] < mse[0] for mse in histories)  # then the rise is what there is to see
    shown = drawable(np.concatenate([mse if all_rise else mse[before_blowing_up(mse)] for mse in histories]))
    shown = shown[shown > 0]
    low, high = (shown.min(), shown.max()) if len(shown) else (1.0, 1.0)
    if ax.lines:
        low, high = min(low, ax.get_ylim()[0]), max(high, ax.get_ylim()[1])
    margin = max(np.exp(0.04 * (np.log(high) - np.log(low))), 1.05)
    ax.set_ylim(low / margin, high * margin)
    lines = [_line(ax, (np.arange(len(mse)), drawable(mse))) for mse in histories]
    lengths = [np.size(line.get_xdata()) for line in ax.lines if line.get_gid() == _TRAIL]
    if max(lengths) > max(20 * min(lengths), 300) or max(lengths) > 1000:
        ax.set_xscale("symlog", linthresh=1, linscale=0.4)
        ax.set_xlim(-0.1, 1.3 * max(lengths))
    else:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return lines
