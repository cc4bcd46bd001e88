"""A fit's rows laid along one axis, and how they are drawn as points."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes

from jaxgd.data.arrays import Data
from jaxgd.data.new_data import read_new_rows
from jaxgd.errors import InputError
from jaxgd.inference.model_and_data import Columns
from jaxgd.plot.canvas import COLOURS, GREY, INK, Entries, drawable, name_axes, panel_below
from jaxgd.results.fit import Fit, internals

# Past this many points, those that would hide behind another are left out. Error bars merge into a block sooner.
MANY_POINTS, MANY_BARS = 5000, 500
# Cells across the axes, each a little smaller than a small marker; and points along a curve, besides those at rows.
CELLS, SMOOTH = 400, 800
# A linear axis crowds rows that span this factor, if half of them lie in this first part of it.
WIDE_SPAN, CROWDED = 300, 0.05
# A dilution series has at least this many doses, each about twice the last or more.
DOSES, DILUTION = 4, 1.7
# A curve that correlates this well with x is a line, or nearly.
STRAIGHT = 0.99
# Doses in this range read better as plain numbers than as powers of ten.
PLAIN = 1e-3, 1e4
POINTS = "jaxgd points"


class Points(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    discounted: np.ndarray  # a flag for each
    bars: np.ndarray  # how far each reaches left, right, down and up, or NaN

    @classmethod
    def plain(cls, x: np.ndarray, y: np.ndarray) -> "Points":
        return cls(x, y, np.zeros(len(x), bool), np.full((4, len(x)), np.nan))

    def draw_below(self, ax: Axes, shade: str) -> None:
        """As residuals, in a panel that takes over the label of x."""
        self.draw(below := panel_below(ax), shade)
        below.axhline(0, color=GREY, linewidth=0.8, zorder=3)
        name_axes(below, x=ax.get_xlabel(), y="residual")
        mark_break(below)
        ax.xaxis.label.set_visible(False)

    def draw(self, ax: Any, shade: str = INK) -> Entries:
        many, entries = len(self.x) > MANY_POINTS, []
        size = float(np.clip(200 / np.sqrt(len(self.x)), 3, 24))
        usual = {"color": GREY if many and shade == INK else shade, "s": size, "linewidths": 0}
        crosses = {"color": COLOURS[1] if shade == INK else shade, "s": 1.5 * size, "marker": "x", "linewidths": 1}
        for chosen, label, style in ((~self.discounted, "data", usual), (self.discounted, "discounted", crosses)):
            if chosen.any():
                x, y = self.x[chosen], self.y[chosen]
                shown = visible(ax, x, y)
                entries.append((ax.scatter(x[shown], y[shown], zorder=2, rasterized=many, gid=POINTS, **style), label))
        x, y, left, right, down, up = (each[:: -(-len(self.x) // MANY_BARS)] for each in (self.x, self.y, *self.bars))
        for draw, at, low, high in ((ax.vlines, x, y - down, y + up), (ax.hlines, y, x - left, x + right)):
            if np.isfinite(high).any():
                draw(at, low, high, color=GREY if shade == INK else shade, linewidth=0.7, alpha=0.7, zorder=1.5)
        return entries


def visible(ax: Axes, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The indices of one point in each occupied cell of the picture, which then looks as it would with them all."""
    index = np.flatnonzero(np.isfinite(x) & np.isfinite(drawable(y)))
    if len(index) <= MANY_POINTS:
        return index
    placed = ax.xaxis.get_transform().transform(x[index]), y[index]
    across, up = (((v - v.min()) / (np.ptp(v) or 1) * (CELLS - 1)).astype(int) for v in placed)
    cells = np.full((CELLS, CELLS), -1)
    cells[across, up] = index
    return cells[cells >= 0]


class Scene:
    """The rows lie along the one input that varies, or else along their predictions."""

    def __init__(self, fit: Fit, rows: Data, ax: Axes, log_x: bool | None, fitted: bool) -> None:
        self.fit, self.rows, self.ax, description = fit, rows, ax, internals(fit).estimate.metadata.description
        self.predicted = drawable(internals(fit).model_at(rows.columns))
        varying = [at for at, column in enumerate(rows.columns) if np.ptp(column, axis=0).any()] or [0]
        along = len(varying) == 1 and rows.columns[varying[0]].size == len(rows.y) and not description.shape
        self.place = varying[0] if along else None
        self.x, self.shift, name = self.predicted, 0.0, f"predicted {description.target}"
        if self.place is not None:
            self.x, name = rows.columns[self.place].ravel(), list(description.inputs.values())[self.place]
        origin = dict(description.origins).get(name)
        if log_x is None:
            suits = self.place is not None and not origin and suits_logarithm(self.x) and not self._is_calibration()
            log_x = ax.get_xscale() != "linear" or (suits and not ax.has_data())
        if log_x:
            logarithmic(ax, self.x)
        elif origin:
            self.shift = dates.date2num(np.datetime64(origin))
            ax.xaxis_date()
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
        name += f" (days since {origin})" if origin and log_x else ""
        name_axes(ax, x=name, y=("observed " if self.place is None else "") + description.target)
        self.points = Points(self.x + self.shift, rows.y, self._discounted(fitted), self._bars())

    @np.errstate(all="ignore")
    def _is_calibration(self) -> bool:
        """Standards are a dilution series with a blank too, but their line should look like one."""
        return self.x.min() == 0 and abs(np.corrcoef(self.x, self.predicted)[0, 1]) > STRAIGHT

    def _discounted(self, fitted: bool) -> np.ndarray:
        """`Fit.discounted` counts in the data as given, gaps included. They are the rows that lie furthest out."""
        if not fitted or self.fit.discounted is None or not len(self.fit.discounted):
            return np.zeros(len(self.x), bool)
        distance = np.abs((self.rows.y - self.predicted) * (1 if self.rows.weight is None else self.rows.weight))
        return distance >= np.sort(np.nan_to_num(distance))[-len(self.fit.discounted)]

    def _bars(self) -> np.ndarray:
        (_, y, weight, sigma_x), method = self.rows, internals(self.fit).estimate.metadata
        bars = np.full((4, len(y)), np.nan)
        if sigma_x and self.place is not None:
            bars[:2] = sigma_x[self.place].ravel()
        if weight is not None and method.weighting == "sigma":
            bars[2:] = 1 / np.where(np.isnan(y), np.nan, weight)
        elif own_bars := method.likelihood.error_bars(y):
            bars[2:] = own_bars
        return bars

    @functools.cached_property
    def dense(self) -> np.ndarray:
        """Where along x the curves are drawn."""
        x, scale = self.x, self.ax.xaxis.get_transform()
        if not len(usable := x[np.isfinite(x)]):
            return usable
        low, high = scale.transform(np.quantile(usable, (0, 1)))
        between = scale.inverted().transform(np.linspace(low, high, SMOOTH)[1:-1])
        if self.place is None or internals(self.fit).model_for(self.rows.columns).row_wise:
            return np.union1d(between, x[visible(self.ax, x, self.predicted)])
        return refined(x, between, lambda at: internals(self.fit).model_at(self._columns_at(at)), self.predicted)

    def _columns_at(self, x: np.ndarray) -> Columns:
        return tuple(
            x.reshape(-1, *column.shape[1:]) if at == self.place else column[:1].repeat(len(x), 0)
            for at, column in enumerate(self.rows.columns)
        )

    @property
    def columns(self) -> Columns:
        """The model's inputs at `dense`."""
        return self._columns_at(self.dense)

    @property
    def inputs(self) -> Any:
        """The same, as `Fit.predict` takes them."""
        names = internals(self.fit).estimate.metadata.description.inputs.values()
        return self.columns[0] if len(self.columns) == 1 else dict(zip(names, self.columns, strict=True))

    def line(self, y: np.ndarray, **style: Any) -> Any:
        order = np.argsort(self.dense)
        return self.ax.plot(self.dense[order] + self.shift, drawable(y)[order], **style)[0]

    def band(self, low: np.ndarray, high: np.ndarray, **style: Any) -> Any:
        order = np.argsort(self.dense)
        low, high = drawable(low)[order], drawable(high)[order]
        return self.ax.fill_between(self.dense[order] + self.shift, low, high, linewidth=0, zorder=1, **style)


def refined(x: np.ndarray, between: np.ndarray, model: Callable[[np.ndarray], Any], known: np.ndarray) -> np.ndarray:
    """`x` with the points `between`, unless those change the `model`'s `known` values at `x`, as with a running sum."""
    finer = np.union1d(x, between)
    with contextlib.suppress(Exception):  # a user's function may take only as many rows as it was fitted to
        unseen = np.nanstd(known) / CELLS
        if len(x) < SMOOTH and np.allclose(model(finer)[..., finer.searchsorted(x)], known, 0, unseen):
            return finer
    return x


def suits_logarithm(x: np.ndarray) -> bool:
    """Whether a linear axis would crowd the rows into its left edge, or they are a dilution series with a control."""
    if x.min() < 0 or not len(positive := x[x > 0]):
        return False
    if positive.max() > WIDE_SPAN * positive.min() and np.median(positive) < CROWDED * positive.max():
        return True
    doses = np.unique(positive) if x.min() == 0 else positive[:0]
    return len(doses) >= DOSES and bool(np.all(doses[1:] > DILUTION * doses[:-1]))


def logarithmic(ax: Any, x: np.ndarray) -> None:
    """If there are rows at zero, the axis turns linear below the smallest other one."""
    earlier = (np.asarray(each.get_offsets())[:, 0] for each in ax.collections if each.get_gid() == POINTS)
    x = np.concatenate([x[np.isfinite(x)], *earlier])
    if np.all(x > 0):
        ax.set_xscale("log")
        return
    least, most = np.quantile(np.abs(x[x != 0]) if x.any() else 1.0, (0, 1))
    edge, decades = least / 2, np.log10(most / least)
    ax.set_xscale("symlog", linthresh=edge, linscale=0.3 + decades / 20)
    if x.min() == 0:
        for minor, subs in enumerate([(1, 2, 5) if decades < 2 else (1,), range(1, 10)]):
            ticks = np.asarray(ticker.LogLocator(subs=subs, numticks=(8, 99)[minor]).tick_values(edge, most))
            ax.set_xticks([0, *ticks[(ticks > edge) & (ticks < 1.1 * most)]], minor=bool(minor))
        if PLAIN[0] <= least and most <= PLAIN[1]:
            ax.xaxis.set_major_formatter("{x:g}")


def mark_break(ax: Any) -> None:
    """Between zero and the logarithmic part of the axis."""
    if ax.get_xscale() == "symlog" and ax.get_xticks()[0] == 0 < ax.dataLim.x1:
        style = {"ha": "center", "va": "center", "bbox": {"facecolor": "white", "linewidth": 0, "pad": 0}}
        mark = next((text for text in ax.texts if text.get_text() == "//"), None) or ax.text(0, 0, "//", **style)
        mark.set(x=ax.xaxis.get_transform().linthresh / 2, transform=ax.get_xaxis_transform())


def one_fit(fit: Any) -> Fit:
    if not isinstance(fit, Fit):
        raise InputError(f"This picture takes a Fit, not a {type(fit).__name__}. For one of many fits, pass fits[i].")
    return fit


def rows_of(fit: Fit, data: Any, y: Any) -> Data:
    """The fitted rows, or others that the user passes, less those with a gap that the model can do without."""
    if data is None:
        rows = internals(fit).rows("Pass data=table, or data=x, y=y.")
        rows = rows._replace(sigma_x=tuple(each[0] for each in internals(fit).problem.data.sigma_x))  # type: ignore[union-attr]
    else:
        rows = read_new_rows(internals(fit).estimate.metadata.description, fit.params, data, y)
    whole = rows.has_inputs & np.isfinite(rows.y)
    if not whole.any():
        raise InputError("There is no row to draw: the data is empty, or every row has a gap.")
    if whole.all():
        return rows
    kept = whole if internals(fit).model_for(rows.columns).row_wise else rows.has_inputs
    return rows._replace(y=np.where(whole, rows.y, np.nan)).map(lambda array: array[kept])
