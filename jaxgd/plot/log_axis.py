"""A logarithmic x axis: when rows need one, and how it shows a control at zero to the left of a break."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.scale import SymmetricalLogTransform
from matplotlib.ticker import LogLocator

from jaxgd.plot.tolerances import (
    CROWDED_FRACTION,
    FEW_DECADES,
    FEWEST_DOSES,
    LEAST_DILUTION,
    PLAIN_NUMBERS,
    WIDE_SPAN_RATIO,
)

# Marks the scatter plots of rows, so that the axis can make room for those that are there already.
POINTS_GID = "jaxgd points"
_BREAK_MARK = "//"
# The linear part around zero is this many decades wide, which parts zero from the first dose,
_LINEAR_DECADES = 0.3
# and grows by a decade for each so many of the logarithmic part, so that it stays visible on a long axis.
_DECADES_PER_LINEAR_DECADE = 20
# Ticks go on to this multiple of the largest x, which is about where the frame is.
_LAST_TICK_RATIO = 1.1


def suits_log_axis(x: np.ndarray) -> bool:
    """Return whether a linear axis would crowd the rows at `x`, or they are a dilution series with a control."""
    positive = x[x > 0]
    if x.min() < 0 or not len(positive):
        return False
    has_control = x.min() == 0
    return _is_crowded(positive) or bool(has_control and _is_dilution_series(positive))


def _is_crowded(positive: np.ndarray) -> bool:
    spans_decades = positive.max() > WIDE_SPAN_RATIO * positive.min()
    return bool(spans_decades and np.median(positive) < CROWDED_FRACTION * positive.max())


def _is_dilution_series(positive: np.ndarray) -> bool:
    doses = np.unique(positive)
    return len(doses) >= FEWEST_DOSES and bool(np.all(doses[1:] > LEAST_DILUTION * doses[:-1]))


def set_log_axis(ax: Axes, x: np.ndarray) -> None:
    """Make the x axis logarithmic, for rows at `x` and any that `ax` shows already.

    If some are zero or negative, the axis turns linear closer to zero than any of the others.
    """
    earlier = [np.asarray(dots.get_offsets())[:, 0] for dots in ax.collections if dots.get_gid() == POINTS_GID]
    x = np.concatenate([x[np.isfinite(x)], *earlier])
    if np.all(x > 0):
        ax.set_xscale("log")
        return

    magnitudes = np.abs(x[x != 0]) if x.any() else np.ones(1)
    smallest = magnitudes.min()
    largest = magnitudes.max()
    linear_up_to = smallest / 2
    decades = np.log10(largest / smallest)
    ax.set_xscale("symlog", linthresh=linear_up_to, linscale=_LINEAR_DECADES + decades / _DECADES_PER_LINEAR_DECADE)
    if x.min() < 0:
        return

    def ticks_of(locator: LogLocator) -> list[float]:
        ticks = np.asarray(locator.tick_values(linear_up_to, largest))
        return [0, *ticks[(ticks > linear_up_to) & (ticks < _LAST_TICK_RATIO * largest)]]

    ax.set_xticks(ticks_of(LogLocator(subs=(1, 2, 5) if decades < FEW_DECADES else (1,), numticks=8)))
    ax.set_xticks(ticks_of(LogLocator(subs=range(1, 10), numticks=99)), minor=True)
    least_plain, most_plain = PLAIN_NUMBERS
    if least_plain <= smallest and largest <= most_plain:
        ax.xaxis.set_major_formatter("{x:g}")


def mark_break(ax: Axes) -> None:
    """Mark the break between zero and the logarithmic part of the x axis, if there is one. A second call moves it."""
    scale = ax.xaxis.get_transform()
    has_break = isinstance(scale, SymmetricalLogTransform) and ax.get_xticks()[0] == 0 < ax.dataLim.x1
    if not has_break:
        return
    mark = next((text for text in ax.texts if text.get_text() == _BREAK_MARK), None)
    if mark is None:
        background = {"facecolor": "white", "linewidth": 0, "pad": 0}
        mark = ax.text(0, 0, _BREAK_MARK, ha="center", va="center", bbox=background)
    mark.set(x=scale.linthresh / 2, transform=ax.get_xaxis_transform())  # type: ignore[attr-defined]
