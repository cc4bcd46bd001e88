"""Fits whose y is complex, has several outputs, or is an image."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxgd.data.new_data import flattened_for
from jaxgd.errors import InputError
from jaxgd.plot import canvas
from jaxgd.plot.canvas import FEW, GREY, INK, add_to_legend, axes_or_new, colour, drawable, name_axes
from jaxgd.plot.scene import SMOOTH, Points, logarithmic, mark_break, refined, suits_logarithm
from jaxgd.results.fit import Fit, internals

# Outputs whose sizes differ by more than this factor would flatten each other, and get a panel each.
UNEVEN = 20


class Shaped:
    """The observations and the predictions in the shape of y, and the inputs that lie along it."""

    def __init__(self, fit: Fit, data: Any, y: Any) -> None:
        self.fit, description, function = (
            fit,
            internals(fit).estimate.metadata.description,
            internals(fit).model_and_data.model,
        )
        self.predicted, self.names = fit.predict(data), [*description.inputs.values()]
        if data is None:
            own: Any = internals(fit).flattening
            rows = internals(fit).rows()
            self.observed = own.restored(rows.y, rows.columns[-1])
        else:
            own = flattened_for(description, function, data, fit.params.values()).flattening  # type: ignore[arg-type]
            self.observed = np.asarray(y)
        if self.observed.shape != self.predicted.shape:
            raise InputError(f"Pass the observations as y=, in the shape of the predictions: {self.predicted.shape}.")
        self.inputs, self.target = [np.asarray(each) for each in own.inputs], description.target

    def draw(self, ax: Any, residuals: bool, log_x: bool | None, **band: Any) -> Axes:
        shape, x, is_complex = self.observed.shape, self.inputs[0], np.iscomplexobj(self.observed)
        if len(self.inputs) == x.ndim == 1 and len(x) in (shape[0], shape[-1]) and self.observed.size <= FEW * len(x):
            log_x = suits_logarithm(x) if log_x is None else log_x
            return self._nyquist(ax, residuals, log_x) if is_complex else self._outputs(ax, residuals, log_x, band)
        grids = [each for each in self.inputs if each.ndim == 2]
        if not is_complex and len(grids) == len(self.inputs) == 2 and np.broadcast(*grids).size == self.observed.size:
            return self._images(ax, np.broadcast_arrays(*grids), self.names)
        if not is_complex and len(shape) == 2:
            return self._images(ax, np.indices(shape)[::-1], ["column", "row"])
        flat = (np.ravel([each.real, each.imag] if is_complex else each) for each in (self.predicted, self.observed))
        Points.plain(*flat).draw(ax := axes_or_new(ax))
        ax.axline(ax.dataLim.min[[0, 0]], slope=1, color=colour(0))
        name_axes(ax, x=f"predicted {self.target}", y=f"observed {self.target}")
        return ax

    def _each(self, values: np.ndarray, count: int) -> np.ndarray:
        """A row for each output, whether y has them along its last axis or its first."""
        return values.reshape(count, -1).T if len(self.observed) == len(self.inputs[0]) else values.reshape(-1, count)

    def _dense(self, log_x: bool) -> tuple[np.ndarray, np.ndarray]:
        """Where the curves are drawn, and the order of those places."""
        x, known = self.inputs[0], self._each(self.predicted, len(self.inputs[0]))
        between = (np.geomspace if log_x and x.min() > 0 else np.linspace)(x.min(), x.max(), SMOOTH)[1:-1]
        x = refined(x, between, lambda at: self._each(self.fit.predict(at), len(at)), known)
        return x, np.argsort(x)

    def _outputs(self, ax: Any, residuals: bool, log_x: bool, band: dict[str, Any]) -> Axes:
        x, (dense, order) = self.inputs[0], self._dense(log_x)
        observed, predicted = (self._each(each, len(x)) for each in (self.observed, self.predicted))
        edges = self.fit.interval(dense, **band) if band["level"] else ()
        curves = drawable([self._each(each, len(dense))[:, order] for each in (self.fit.predict(dense), *edges)])
        sizes = np.nanmax(np.abs(observed), axis=1)
        apart = sizes.max() > UNEVEN * sizes.min()
        axes = canvas.panels_in(ax, len(sizes)) if apart else [axes_or_new(ax, canvas.TALL)] * len(sizes)
        for at, own in enumerate(axes):
            name_axes(own, x=self.names[0], y=self.target)
            if log_x:
                logarithmic(own, x)
            Points.plain(x, observed[at]).draw(own, colour(at))
            add_to_legend(own, [(own.plot(dense[order], curves[0, at], color=colour(at))[0], f"output {at}")])
            if edges:
                own.fill_between(dense[order], *curves[1:, at], color=colour(at), alpha=canvas.BAND, linewidth=0)
            mark_break(own)
            if residuals:
                Points.plain(x, observed[at] - predicted[at]).draw_below(own, colour(at))
        return axes[0]

    def _nyquist(self, ax: Any, residuals: bool, log_x: bool) -> Axes:
        """As is usual for an impedance, the imaginary axis is turned over if the data lie below the real one."""
        axes = canvas.panels_in(ax, 2, size=canvas.HALF) if residuals else [axes_or_new(ax)]
        x, (dense, order), sign = self.inputs[0], self._dense(log_x), -1 if np.nanmean(self.observed.imag) < 0 else 1
        points, curves = self._each(self.observed, len(x)), self._each(self.fit.predict(dense), len(dense))[:, order]
        for at, (own, curve) in enumerate(zip(points, curves, strict=True)):
            entries = Points.plain(own.real, sign * own.imag).draw(axes[0], colour(at) if len(points) > 1 else INK)
            line = axes[0].plot(drawable(curve.real), drawable(sign * curve.imag), color=colour(at))[0]
            add_to_legend(axes[0], [(line, f"output {at}")] if len(points) > 1 else [*entries, (line, "fit")])
        axes[0].set_aspect("equal", adjustable="datalim")
        name_axes(axes[0], x=f"Re {self.target}", y=f"{'−' * (sign < 0)}Im {self.target}")
        for panel in axes[1:]:
            left = self._each(self.observed - self.predicted, len(x)).ravel()
            if log_x:
                logarithmic(panel, x)
            panel.axhline(0, color=GREY, linewidth=0.8)
            for at, (part, name) in enumerate([(left.real, "real"), (left.imag, "imaginary")]):
                ((dots, _),) = Points.plain(np.tile(x, len(points)), part).draw(panel, colour(at))
                add_to_legend(panel, [(dots, name)])
            name_axes(panel, x=self.names[0], y="residual")
        return axes[0]

    def _images(self, ax: Any, grids: Any, names: list[str]) -> Axes:
        """The data and the fit share one scale of colours, and the residuals have one that is centred on zero."""
        observed, predicted = (drawable(each).reshape(grids[0].shape) for each in (self.observed, self.predicted))
        reach, axes = np.nanmax(np.abs(np.nan_to_num(observed - predicted))), canvas.panels_in(ax, 3)
        shared = {"cmap": "viridis", "vmin": np.nanmin(observed), "vmax": np.nanmax(observed)}
        centred = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
        images = ("data", observed, shared), ("fit", predicted, shared), ("residual", observed - predicted, centred)
        for own, (title, image, style) in zip(axes, images, strict=True):
            own.figure.colorbar(own.pcolormesh(*grids, image, rasterized=True, **style), ax=own)
            own.set_title(title)
            name_axes(own, x=names[0], y=names[1])
        return axes[0]
