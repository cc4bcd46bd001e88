"""Data as points, and models as curves over them."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from jaxgd.plot.drawing.canvas import COLOURS, GREY, INK, colour, drawable
from jaxgd.plot.drawing.lettering import add_to_legend

# Past this many points, those that would hide behind another are left out. Error bars merge into a block sooner.
MANY_POINTS, MANY_BARS = 5000, 500
# Cells across the axes, each a little smaller than a small marker.
CELLS = 400
_CURVE = "jaxgd curve"


class Points(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    sigma: np.ndarray | None = None
    discounted: np.ndarray | None = None  # a flag for each point


def suits_logarithm(x: np.ndarray) -> bool:
    """Whether most of `x` would crowd into the left edge of a linear axis, as doses do."""
    return bool(x.min() > 0 and x.max() > 300 * x.min() and np.median(x) < 0.05 * x.max())


def visible(x: np.ndarray, y: np.ndarray, log_x: bool) -> np.ndarray:
    """The indices of one point in each occupied cell of the picture, which then looks as it would with them all."""
    with np.errstate(all="ignore"):
        x = np.log(x) if log_x else x
    index = np.flatnonzero(np.isfinite(x) & np.isfinite(drawable(y)))
    if len(index) <= MANY_POINTS:
        return index
    across, up = (((v - v.min()) / (np.ptp(v) or 1) * (CELLS - 1)).astype(int) for v in (x[index], y[index]))
    cells = np.full((CELLS, CELLS), -1)
    cells[across, up] = index
    return cells[cells >= 0]


def curves_on(ax: Axes) -> int:
    return sum(line.get_gid() == _CURVE for line in ax.lines)


def draw_points(ax: Axes, points: Points, shade: str = INK) -> list[tuple[Any, str]]:
    """Returns the entries for a legend."""
    many, entries = len(points.x) > MANY_POINTS, []
    size = float(np.clip(200 / np.sqrt(len(points.x)), 3, 24))
    flags = np.zeros(len(points.x), bool) if points.discounted is None else points.discounted
    styles: list[tuple[np.ndarray, str, dict[str, Any]]] = [
        (~flags, "data", {"color": GREY if many and shade == INK else shade, "s": size, "linewidths": 0}),
        (flags, "discounted", {"color": COLOURS[1], "s": 1.5 * size, "marker": "x", "linewidths": 1}),
    ]
    for chosen, label, style in styles:
        if chosen.any():
            x, y = points.x[chosen], points.y[chosen]
            shown = visible(x, y, ax.get_xscale() == "log")
            entries.append((ax.scatter(x[shown], y[shown], zorder=2, rasterized=many, **style), label))
    if points.sigma is not None:
        x, y, sigma = (v[:: -(-len(v) // MANY_BARS)] for v in (points.x, points.y, points.sigma))
        ax.vlines(x, y - sigma, y + sigma, color=GREY, linewidth=0.8, zorder=1.5)
    return entries


def draw_curve(ax: Axes, x: np.ndarray, y: np.ndarray, label: str, **style: Any) -> tuple[Any, str]:
    """A curve in the next colour."""
    usual: dict[str, Any] = {"color": colour(curves_on(ax)), "linewidth": 1.8, "zorder": 3}
    order, style = np.argsort(x), usual | style
    return ax.plot(x[order], drawable(y[order]), gid=_CURVE, **style)[0], label


def draw_band(ax: Axes, x: np.ndarray, low: np.ndarray, high: np.ndarray, shade: str, label: str) -> tuple[Any, str]:
    order = np.argsort(x)
    x, low, high = (drawable(values[order]) for values in (x, low, high))
    return ax.fill_between(x, low, high, color=shade, alpha=0.22, linewidth=0, zorder=1, gid=_CURVE), label


def draw_residuals(ax: Axes, points: Points, shade: str) -> None:
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=3)
    draw_points(ax, points, shade)


def finish(ax: Axes, entries: list[tuple[Any, str]]) -> None:
    """Set the view and the legend. Curves widen the view only so far, so that a pole cannot flatten the data."""
    spans = [each.get_datalim(ax.transData).intervaly for each in ax.collections if each.get_gid() != _CURVE]
    if spans and (reach := np.ptp(spans) / 2) > 0:
        ax.dataLim.intervaly = np.clip(ax.dataLim.intervaly, np.min(spans) - reach, np.max(spans) + reach)
    ax.autoscale_view()
    add_to_legend(ax, entries)
