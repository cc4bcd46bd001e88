"""Recorded descents as lines: the MSE against the step, and paths across a picture of the MSE."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from jaxgd.errors import InputError
from jaxgd.landscape.paths import Descents, is_before_blowing_up, recorded_paths
from jaxgd.landscape.ranges import drawable
from jaxgd.landscape.slices import ProjectedPath
from jaxgd.plot.canvas import axes_or_new
from jaxgd.plot.lettering import LegendEntry, add_to_legend, name_axes
from jaxgd.plot.style import Layer, colour
from jaxgd.plot.tolerances import ALWAYS_LINEAR_STEPS, MOST_DOTTED_POINTS, NEVER_LINEAR_STEPS, UNEVEN_STEPS_RATIO

# Marks the lines of descents, so that a later call on the same axes can count them.
_DESCENT_GID = "jaxgd descent"
# The view extends at least this factor beyond the MSEs, so that a constant one has a view too.
_LEAST_MSE_MARGIN = 1.05
# A logarithmic axis of steps extends this factor beyond the last, which keeps it off the frame.
_STEPS_MARGIN = 1.3


def history(descents: Descents, ax: Axes | None = None, *, above: float | None = None) -> Axes:
    """Draw the MSE against the step, on a logarithmic scale, for descents that were made with ``record=True``.

    Args:
        descents: a `Fit`, a `Run` (also one from `vmap`) or the `path` of either; a list of them; or a dict, whose keys
            go into the legend.
        ax: the axes to draw on. By default they are those of a new figure.
        above: an MSE to subtract, as a rule the lowest. What is left shows the last digits being gained.

    Returns:
        The axes.

    Raises:
        InputError: if there is no descent, or one was not recorded.
    """
    paths = recorded_paths(descents)
    if not paths:
        raise InputError("There is no descent to draw.", code="no_descent_to_draw")
    histories = [path.mse.astype(float) - float(above or 0) for path in paths]

    ax = axes_or_new(ax)
    ax.set_yscale("log")
    ax.set_ylim(_mse_limits(ax, histories))
    entries = []
    for path, mse in zip(paths, histories, strict=True):
        line = _draw_line(ax, np.column_stack([np.arange(len(mse)), mse]))
        entries.append(LegendEntry(line, path.label))
    _scale_steps(ax)
    name_axes(ax, x="step", y="MSE" if above is None else f"MSE − {float(above):.6g}")
    add_to_legend(ax, entries)
    return ax


def _mse_limits(ax: Axes, histories: list[np.ndarray]) -> tuple[float, float]:
    """Return limits for a logarithmic y that hold the `histories` until they blow up, and what `ax` shows already."""
    if any(mse[-1] < mse[0] for mse in histories):  # otherwise the rise is what there is to see
        histories = [mse[is_before_blowing_up(mse)] for mse in histories]
    values = drawable(np.concatenate(histories))
    positive = values[values > 0]
    low = positive.min() if len(positive) else 1.0
    high = positive.max() if len(positive) else 1.0
    if ax.lines:
        earlier_low, earlier_high = ax.get_ylim()
        low = min(low, earlier_low)
        high = max(high, earlier_high)
    margin = max(np.exp(ax.get_ymargin() * (np.log(high) - np.log(low))), _LEAST_MSE_MARGIN)
    return low / margin, high * margin


def _scale_steps(ax: Axes) -> None:
    """Make the axis of steps logarithmic if a descent is long, and otherwise give it whole numbers as ticks."""
    lengths = [np.size(line.get_xdata()) for line in _descent_lines(ax)]
    most_linear_steps = np.clip(UNEVEN_STEPS_RATIO * min(lengths), ALWAYS_LINEAR_STEPS, NEVER_LINEAR_STEPS)
    if max(lengths) > most_linear_steps:
        ax.set_xscale("symlog", linthresh=1, linscale=0.4)  # linear below one, so that the start shows at step zero
        ax.set_xlim(-0.1, _STEPS_MARGIN * max(lengths))
    else:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def draw_path(ax: Axes, path: ProjectedPath) -> LegendEntry:
    """Draw a `path` with a ring at its start, and return its legend entry.

    It is drawn to one point past the last that is shown, so that a descent which blows up is seen to leave the view.
    """
    last_shown = np.flatnonzero(path.is_shown).max(initial=0)
    line = _draw_line(ax, path.points[: last_shown + 2])
    start = drawable(path.points[:1])
    ax.plot(*start.T, "o", color=line.get_color(), markerfacecolor="white", markersize=7, zorder=Layer.PATH_STARTS)
    return LegendEntry(line, path.label)


def _descent_lines(ax: Axes) -> list[Line2D]:
    return [line for line in ax.lines if line.get_gid() == _DESCENT_GID]


def _draw_line(ax: Axes, points: np.ndarray) -> Line2D:
    """Draw a line through the rows of `points`, in the next colour, and return it.

    It goes beneath the earlier ones, so that the first descent that the user names stays in sight.
    """
    earlier_count = len(_descent_lines(ax))
    (line,) = ax.plot(
        *drawable(points).T,
        color=colour(earlier_count),
        linewidth=1.6,
        marker="o" if len(points) <= MOST_DOTTED_POINTS else "",
        markersize=3.5,
        zorder=Layer.PATHS + 1 / (2 + earlier_count),
        gid=_DESCENT_GID,
    )
    return line
