"""Pictures of fits whose y is complex, has several outputs, or is an image.

| y                                  | picture                               |
|------------------------------------|---------------------------------------|
| complex, along one input           | a Nyquist plot                        |
| a few real outputs along one input | a curve and a band for each           |
| real, in two dimensions            | the data, the fit and the residuals   |
| any other                          | observed against predicted            |
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxgd.data.description import Description
from jaxgd.inference.quantities import IntervalKind
from jaxgd.landscape.ranges import drawable
from jaxgd.landscape.rows import ShapedRows
from jaxgd.plot.canvas import axes_or_new, panels_in
from jaxgd.plot.lettering import LegendEntry, add_to_legend, name_axes
from jaxgd.plot.log_axis import mark_break, set_log_axis, suits_log_axis
from jaxgd.plot.points import Points
from jaxgd.plot.scene import refined_x
from jaxgd.plot.style import BAND_OPACITY, GREY, INK, LARGE_PANEL_SIZE, TALL_FIGURE_SIZE, colour
from jaxgd.plot.tolerances import CURVE_POINTS, MOST_SHARED_CURVES, UNEVEN_OUTPUTS_RATIO
from jaxgd.results.fit import Fit, internals


@dataclasses.dataclass(frozen=True)
class ShapedPicture:
    """A fit, its rows, and the options of `jaxgd.plot.fit` that apply to it."""

    fit: Fit
    rows: ShapedRows
    residuals: bool
    level: float | None
    kind: IntervalKind

    def draw(self, ax: Axes | None, log_x: bool | None) -> Axes:
        """Draw the picture that suits the shape of y, and return its first axes."""
        observed = self.rows.observed
        is_complex = np.iscomplexobj(observed)
        if self._is_along_one_input():
            log_x = suits_log_axis(self._x) if log_x is None else log_x
            return self._draw_nyquist(ax, log_x) if is_complex else self._draw_outputs(ax, log_x)
        if not is_complex and self._is_on_a_grid():
            return self._draw_images(ax, np.broadcast_arrays(*self.rows.inputs), self._input_names)
        if not is_complex and observed.ndim == 2:
            row_numbers, column_numbers = map(np.asarray, np.indices(observed.shape))
            return self._draw_images(ax, [column_numbers, row_numbers], ["column", "row"])
        return self._draw_against_predicted(ax)

    @property
    def _description(self) -> Description:
        return internals(self.fit).estimate.metadata.description

    @property
    def _input_names(self) -> list[str]:
        return list(self._description.inputs.values())

    @property
    def _x(self) -> np.ndarray:
        return self.rows.inputs[0]

    def _is_along_one_input(self) -> bool:
        """Return whether the one input is a vector along the first or the last axis of y, with few outputs for each."""
        if len(self.rows.inputs) != 1 or self._x.ndim != 1:
            return False
        shape = self.rows.observed.shape
        has_few_outputs = self.rows.observed.size <= MOST_SHARED_CURVES * len(self._x)
        return len(self._x) in (shape[0], shape[-1]) and has_few_outputs

    def _is_on_a_grid(self) -> bool:
        """Return whether the inputs are two matrices, as from `np.meshgrid`, with an entry for each observation."""
        inputs = self.rows.inputs
        are_two_matrices = [array.ndim for array in inputs] == [2, 2]
        return are_two_matrices and np.broadcast(*inputs).size == self.rows.observed.size

    # Along one input

    def _by_output(self, values: np.ndarray, point_count: int) -> np.ndarray:
        """Return `values`, which are laid out as y is, as (outputs, points)."""
        are_points_first = len(self.rows.observed) == len(self._x)
        return values.reshape(point_count, -1).T if are_points_first else values.reshape(-1, point_count)

    def _curves_at(self, x: np.ndarray) -> np.ndarray:
        """Return the (outputs, points) predictions at `x`."""
        return self._by_output(self.fit.predict(x), len(x))

    def _curve_x(self, log_x: bool) -> np.ndarray:
        """Return the x at which curves are drawn. If it is that of the rows alone, it is in their order."""
        x = self._x
        spaced = np.geomspace if log_x and x.min() > 0 else np.linspace
        between = spaced(x.min(), x.max(), CURVE_POINTS)[1:-1]
        return refined_x(x, between, self._curves_at, self._by_output(self.rows.predicted, len(x)))

    def _draw_outputs(self, ax: Axes | None, log_x: bool) -> Axes:
        """Draw each real output with its curve and its band. They get a panel each if their sizes differ greatly."""
        x = self._x
        observed = self._by_output(self.rows.observed, len(x))
        predicted = self._by_output(self.rows.predicted, len(x))
        curve_x = self._curve_x(log_x)
        order = np.argsort(curve_x)
        curves = drawable(self._curves_at(curve_x)[:, order])
        band = self.fit.interval(curve_x, self.level, self.kind) if self.level else ()
        edges = [drawable(self._by_output(edge, len(curve_x))[:, order]) for edge in band]

        sizes = np.nanmax(np.abs(observed), axis=1)
        are_uneven = sizes.max() > UNEVEN_OUTPUTS_RATIO * sizes.min()
        panels = panels_in(ax, len(sizes)) if are_uneven else [axes_or_new(ax, TALL_FIGURE_SIZE)] * len(sizes)
        for output, panel in enumerate(panels):
            output_colour = colour(output)
            name_axes(panel, x=self._input_names[0], y=self._description.target)
            if log_x:
                set_log_axis(panel, x)
            Points(x, observed[output]).draw(panel, output_colour)
            (line,) = panel.plot(curve_x[order], curves[output], color=output_colour)
            add_to_legend(panel, [LegendEntry(line, f"output {output}")])
            if edges:
                low, high = (edge[output] for edge in edges)
                panel.fill_between(curve_x[order], low, high, color=output_colour, alpha=BAND_OPACITY, linewidth=0)
            mark_break(panel)
            if self.residuals:
                Points(x, observed[output] - predicted[output]).draw_as_residuals(panel, output_colour)
        return panels[0]

    def _draw_nyquist(self, ax: Axes | None, log_x: bool) -> Axes:
        """Draw a complex y in its plane. As is usual for an impedance, data below the real axis are drawn above it."""
        if self.residuals:
            plane, residual_panel = panels_in(ax, 2, size=LARGE_PANEL_SIZE)
            self._draw_complex_residuals(residual_panel, log_x)
        else:
            plane = axes_or_new(ax)
        is_flipped = np.nanmean(self.rows.observed.imag) < 0
        sign = -1 if is_flipped else 1
        observed = self._by_output(self.rows.observed, len(self._x))
        curve_x = self._curve_x(log_x)
        curves = self._curves_at(curve_x)[:, np.argsort(curve_x)]

        is_alone = len(observed) == 1
        for output, (values, curve) in enumerate(zip(observed, curves, strict=True)):
            point_entries = Points(values.real, sign * values.imag).draw(plane, INK if is_alone else colour(output))
            (line,) = plane.plot(drawable(curve.real), drawable(sign * curve.imag), color=colour(output))
            entries = (
                [*point_entries, LegendEntry(line, "fit")] if is_alone else [LegendEntry(line, f"output {output}")]
            )
            add_to_legend(plane, entries)
        plane.set_aspect("equal", adjustable="datalim")
        target = self._description.target
        name_axes(plane, x=f"Re {target}", y=f"−Im {target}" if is_flipped else f"Im {target}")
        return plane

    def _draw_complex_residuals(self, ax: Axes, log_x: bool) -> None:
        """Draw the real and the imaginary residuals of all the outputs against x."""
        residuals = self._by_output(self.rows.observed - self.rows.predicted, len(self._x))
        x = np.tile(self._x, len(residuals))
        if log_x:
            set_log_axis(ax, self._x)
        ax.axhline(0, color=GREY, linewidth=0.8)
        for index, (label, part) in enumerate({"real": residuals.real, "imaginary": residuals.imag}.items()):
            (entry,) = Points(x, part.ravel()).draw(ax, colour(index))
            add_to_legend(ax, [entry._replace(label=label)])
        name_axes(ax, x=self._input_names[0], y="residual")

    # Other shapes

    def _draw_images(self, ax: Axes | None, grids: Sequence[np.ndarray], names: Sequence[str]) -> Axes:
        """Draw the data, the fit and the residuals over two matrices of coordinates, which have these `names`.

        The data and the fit share one scale of colours, and the residuals have one that is centred on zero.
        """
        observed = drawable(self.rows.observed).reshape(grids[0].shape)
        predicted = drawable(self.rows.predicted).reshape(grids[0].shape)
        residuals = observed - predicted
        largest_residual = np.max(np.abs(np.nan_to_num(residuals)))
        shared: dict[str, Any] = {"cmap": "viridis", "vmin": np.nanmin(observed), "vmax": np.nanmax(observed)}
        centred: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -largest_residual, "vmax": largest_residual}
        images = [("data", observed, shared), ("fit", predicted, shared), ("residual", residuals, centred)]

        panels = panels_in(ax, len(images))
        for panel, (title, image, colour_scale) in zip(panels, images, strict=True):
            mesh = panel.pcolormesh(*grids, image, rasterized=True, **colour_scale)
            panel.figure.colorbar(mesh, ax=panel)
            panel.set_title(title)
            name_axes(panel, x=names[0], y=names[1])
        return panels[0]

    def _draw_against_predicted(self, ax: Axes | None) -> Axes:
        """Draw each real number in y against its prediction, with the diagonal."""
        is_complex = np.iscomplexobj(self.rows.observed)

        def real_numbers(values: np.ndarray) -> np.ndarray:
            return np.ravel([values.real, values.imag] if is_complex else values)

        ax = axes_or_new(ax)
        Points(real_numbers(self.rows.predicted), real_numbers(self.rows.observed)).draw(ax)
        lowest = ax.dataLim.xmin  # the diagonal is given by a point in view, since that point widens the view
        ax.axline((lowest, lowest), slope=1, color=colour(0))
        target = self._description.target
        name_axes(ax, x=f"predicted {target}", y=f"observed {target}")
        return ax
