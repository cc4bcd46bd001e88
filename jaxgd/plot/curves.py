"""A fit and its other minima, as curves over the data."""

import functools
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxgd.core.status import Status
from jaxgd.errors import InputError, counted
from jaxgd.plot.drawing import curves
from jaxgd.plot.drawing.canvas import INK, axes_or_new, colour, drawable, panel_below
from jaxgd.plot.drawing.curves import Points
from jaxgd.plot.drawing.lettering import name_axes
from jaxgd.plot.observed import rows_of
from jaxgd.result import Fit

# Points along a curve, besides those at rows where it has detail.
SMOOTH = 800


def fit(
    fit: Fit,
    ax: Axes | None = None,
    *,
    data: Any = None,
    y: Any = None,
    level: float | None = 0.95,
    kind: str = "confidence",
    residuals: bool = True,
    label: str | None = None,
    log_x: bool | None = None,
) -> Axes:
    """The data, the fitted curve and its band. With several inputs, observed against predicted.

    Args:
        data, y: other rows to draw than the fitted ones, given as to `jaxgd.fit`. A loaded fit needs them.
        level, kind: of the band, as in `Fit.interval`. ``level=None`` leaves it out.
        residuals: draw them in a panel below, which takes a quarter of the room of `ax`.
        label: the curve's name in the legend.
        log_x: whether x is logarithmic. By default it is when the rows would otherwise crowd into one edge.
    """
    scene = _Scene(fit, data, y, log_x)
    band = None
    if level is not None and scene.along_input and fit.status != Status.DIVERGED:
        band = fit.interval(scene.dense.reshape(-1, *scene.rows.columns[0].shape[1:]), level, kind)
    ax = scene.axes(ax, 5.4 if residuals else 4.8)
    shade = colour(curves.curves_on(ax))
    dots = shade if label or curves.curves_on(ax) else INK
    entries = [entry for entry in curves.draw_points(ax, scene.points, dots) if dots == INK or entry[1] != "data"]

    name = label or ("fit" if scene.along_input else "observed = predicted")
    name += "" if fit.converged else " (diverged)" if fit.status == Status.DIVERGED else " (not converged)"
    entries.append(curves.draw_curve(ax, scene.dense, scene.curve(fit.estimate.values[0]), name))
    if band is not None and level is not None and np.isfinite(band.low).any():
        words = "" if label else f"{100 * level:g}% {kind} band"
        entries.append(curves.draw_band(ax, scene.dense, band.low, band.high, shade, words))
    curves.finish(ax, entries)

    if residuals:
        below = panel_below(ax)
        curves.draw_residuals(below, scene.points._replace(y=scene.residuals), dots)
        name_axes(below, x=scene.x_name, y="residual")
        ax.xaxis.label.set_visible(False)
    return ax


def minima(
    fit: Fit, ax: Axes | None = None, *, most: int = 5, data: Any = None, y: Any = None, log_x: bool | None = None
) -> Axes:
    """The best `most` of `Fit.minima` as curves over the data. `data`, `y` and `log_x` are as in `fit`.

    With several inputs, each minimum's predictions are drawn against those of the fit.
    """
    scene, record = _Scene(fit, data, y, log_x), fit.estimate
    found = fit.minima
    if not found or most < 1:
        raise InputError("most must be at least 1." if found else f"This fit found no minimum to draw. {fit.message}")
    ax = scene.axes(ax, 4.8)
    entries = curves.draw_points(ax, scene.points)
    vectors = [record.values[0]] * fit.converged + [each.params for each in record.minima.get(0, ())]
    for rank, (minimum, values) in enumerate(zip(found[:most], vectors, strict=False)):
        style: dict[str, Any] = {"linewidth": 1.2, "linestyle": "--", "zorder": 2.5} if rank else {"linewidth": 2.2}
        x, curve = scene.dense, scene.curve(values)
        if rank and not scene.along_input:
            x, curve = scene.points.x, scene.at(values, scene.rows.columns)
            shown = curves.visible(x, curve, scene.log_x)
            x, curve, style = x[shown], curve[shown], style | {"linestyle": "", "marker": "+", "markersize": 4}
        label = f"{rank + 1}: MSE {minimum.mse:.4g}, {counted(minimum.count, 'start')}"
        entries.append(curves.draw_curve(ax, x, curve, label, **style))
    curves.finish(ax, entries)
    return ax


class _Scene:
    """The rows of a fit, laid along its one input or else along its predictions."""

    def __init__(self, fit: Fit, data: Any, y: Any, log_x: bool | None) -> None:
        self.fit, self.rows = fit, rows_of(fit, data, y)
        description, (columns, observed, weight, _) = fit.estimate.method.description, self.rows
        self.predicted = self.at(fit.estimate.values[0], columns)
        self.residuals = observed - self.predicted
        self.along_input = len(columns) == 1 and columns[0].size == len(observed)
        self.x_name = next(iter(description.inputs.values())) if self.along_input else f"predicted {description.target}"
        self.y_name = description.target if self.along_input else f"observed {description.target}"
        x = columns[0].ravel() if self.along_input else self.predicted
        self.log_x = self.along_input and curves.suits_logarithm(x) if log_x is None else log_x

        discounted = None
        if data is None and fit.discounted is not None and len(fit.discounted):
            # `Fit.discounted` counts in the data as given, gaps included. They are the rows that lie furthest out.
            distance = np.abs(self.residuals * (1 if weight is None else weight))
            discounted = distance >= np.sort(distance)[-len(fit.discounted)]
        sigma = 1 / weight if weight is not None and fit.estimate.method.weighting == "sigma" else None
        self.points = Points(x, observed, sigma, discounted)

    def at(self, values: np.ndarray, columns: tuple[np.ndarray, ...]) -> np.ndarray:
        return drawable(self.fit.at(columns, values))

    @functools.cached_property
    def dense(self) -> np.ndarray:
        """Where along x the curves are drawn. A model that mixes rows is known only at the rows, in their order."""
        x = self.points.x
        if self.along_input and not self.fit.model_for(self.rows.columns).row_wise:
            return x
        usable = x[x > 0 if self.log_x else np.isfinite(x)]
        if not len(usable):
            return usable
        low, high = usable.min(), usable.max()
        even = np.geomspace(low, high, SMOOTH) if self.log_x else np.linspace(low, high, SMOOTH)
        return np.union1d(even, x[curves.visible(x, self.predicted, self.log_x)])

    def curve(self, values: np.ndarray) -> np.ndarray:
        return (
            self.at(values, (self.dense.reshape(-1, *self.rows.columns[0].shape[1:]),))
            if self.along_input
            else self.dense
        )

    def axes(self, ax: Axes | None, height: float) -> Axes:
        ready: Axes = axes_or_new(ax, height)
        if self.log_x:
            ready.set_xscale("log")
        name_axes(ready, x=self.x_name, y=self.y_name)
        return ready
