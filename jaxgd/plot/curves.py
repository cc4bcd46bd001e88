"""Curves over the data: those of one fit, of the fits of several groups, and of a fit's other minima."""

from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from jaxgd.core.status import Status
from jaxgd.errors import InputError
from jaxgd.inference.quantities import IntervalKind
from jaxgd.landscape.rows import has_data, rows_to_draw, shaped_rows_to_draw
from jaxgd.messages import counted
from jaxgd.plot.canvas import axes_or_new, panels_in
from jaxgd.plot.components import draw_components
from jaxgd.plot.lettering import LegendEntry, add_to_legend, as_percent, set_as_typed
from jaxgd.plot.log_axis import mark_break
from jaxgd.plot.points import DATA_LABEL, visible_indices
from jaxgd.plot.scene import Scene, require_one_fit
from jaxgd.plot.shaped import ShapedPicture
from jaxgd.plot.style import BAND_OPACITY, FIGURE_SIZE, INK, TALL_FIGURE_SIZE, Layer, colour
from jaxgd.plot.tolerances import MOST_CURVE_OVERSHOOT, MOST_PANELS, MOST_SHARED_CURVES
from jaxgd.results.fit import Fit, internals
from jaxgd.results.fits import Fits

# Marks fitted curves and their bands, so that a later call can count them and tell them from the data.
_CURVE_GID = "jaxgd curve"


class CurveOptions(TypedDict, total=False):
    """The options of `fit` that `fits` passes on to it."""

    data: Any
    y: ArrayLike | str | None
    level: float | None
    kind: IntervalKind
    residuals: bool
    components: bool | None
    log_x: bool | None


def fit(
    fit: Fit,
    ax: Axes | None = None,
    *,
    data: Any = None,
    y: ArrayLike | str | None = None,
    level: float | None = 0.95,
    kind: IntervalKind = "confidence",
    residuals: bool = True,
    components: bool | None = None,
    label: str | None = None,
    log_x: bool | None = None,
) -> Axes:
    """Draw the data, the fitted curve and its band, with the residuals below.

    If several inputs vary, the picture is of observed against predicted. A complex y gives a Nyquist plot, several
    outputs get a curve each, and an image is drawn beside its fit and its residuals.

    Args:
        fit: the fit to draw.
        ax: the axes to draw on. By default they are those of a new figure. Fits on the same axes get a colour each.
        data: a table or an array x, given as to `jaxgd.fit`, to draw instead of the fitted rows. A loaded fit needs it.
        y: the observations that go with `data`, or the name of their column. By default it is the fitted column.
        level: the probability that the band holds. None leaves the band out.
        kind: ``"confidence"`` for the band of the curve, or ``"prediction"`` for that of a new observation.
        residuals: whether to draw them, in a panel that takes the lowest quarter of the space of `ax`.
        components: whether to draw a formula's terms. By default they are drawn for a sum of peaks or the like, if the
            fit is the first on its axes and has no `label`.
        label: the curve's name in the legend.
        log_x: whether x is logarithmic. By default it is for a dilution series, and if the rows would crowd one edge.

    Returns:
        The axes of the curve, or the first of the panels.

    Raises:
        InputError: if there are no rows to draw, as when a loaded fit is given no `data`.
    """
    require_one_fit(fit)
    if _is_shaped(fit):
        picture = ShapedPicture(fit, shaped_rows_to_draw(fit, data, y), residuals=residuals, level=level, kind=kind)
        return picture.draw(ax, log_x)

    rows = rows_to_draw(fit, data, y)
    ax = axes_or_new(ax, TALL_FIGURE_SIZE if residuals else FIGURE_SIZE)
    scene = Scene(fit, rows, ax, log_x)
    earlier_curves = _count_curves(ax)
    is_alone = not label and not earlier_curves
    curve_colour = colour(earlier_curves)
    point_colour = INK if is_alone else curve_colour

    entries = _draw_observations(scene, point_colour, is_alone)
    line = scene.draw_line(scene.curve(), color=curve_colour, linewidth=1.8, zorder=Layer.CURVE, gid=_CURVE_GID)
    entries.append(LegendEntry(line, _curve_label(scene, label)))
    if scene.is_along_input and fit.status != Status.DIVERGED:
        if level is not None:
            entries += _draw_band(scene, level, kind, curve_colour, is_named=not label)
        if components or (components is None and is_alone):
            entries += draw_components(scene, is_requested=bool(components), band_gid=_CURVE_GID)
    _set_view(ax)
    add_to_legend(ax, entries)

    if residuals:
        scene.points._replace(y=scene.rows.y - scene.predicted).draw_as_residuals(ax, point_colour)
    return ax


def _is_shaped(result: Fit | Fits) -> bool:
    """Return whether y is other than one real number for each row."""
    return bool(internals(result).estimate.metadata.description.shape)


def _count_curves(ax: Axes) -> int:
    return sum(line.get_gid() == _CURVE_GID for line in ax.lines)


def _draw_observations(scene: Scene, point_colour: str, is_alone: bool) -> list[LegendEntry]:
    """Draw the points, and return their legend entries. Beside other fits, the curve's entry stands for its dots."""
    if same_points := scene.points.already_drawn(scene.ax):
        same_points.set_color(INK)  # several fits share this data, so it has the colour of none
        return []
    entries = scene.points.draw(scene.ax, point_colour)
    return [entry for entry in entries if is_alone or entry.label != DATA_LABEL]


def _curve_label(scene: Scene, label: str | None) -> str:
    """Return the curve's name in the legend, which says so if the fit failed."""
    name = label or ("fit" if scene.is_along_input else "observed = predicted")
    if scene.fit.converged:
        return name
    return f"{name} (diverged)" if scene.fit.status == Status.DIVERGED else f"{name} (not converged)"


def _draw_band(scene: Scene, level: float, kind: IntervalKind, band_colour: str, is_named: bool) -> list[LegendEntry]:
    """Draw the band unless it is infinite everywhere, and return its legend entry if it `is_named`."""
    low, high = scene.fit.interval(scene.curve_inputs, level, kind)
    if not np.isfinite([low, high]).any():
        return []
    band = scene.draw_band(low, high, color=band_colour, alpha=BAND_OPACITY, gid=_CURVE_GID)
    return [LegendEntry(band, f"{as_percent(level)} {kind} band")] if is_named else []


def _set_view(ax: Axes) -> None:
    """Fit the view to what is drawn. Curves widen it only so far beyond the data, lest a pole flatten that."""
    data_spans = [
        collection.get_datalim(ax.transData).intervaly
        for collection in ax.collections
        if collection.get_gid() != _CURVE_GID
    ]
    overshoot = MOST_CURVE_OVERSHOOT * np.ptp(data_spans) if data_spans else 0
    if overshoot > 0:
        low = np.min(data_spans) - overshoot
        high = np.max(data_spans) + overshoot
        ax.dataLim.intervaly = np.clip(ax.dataLim.intervaly, low, high)
    ax.autoscale_view()
    mark_break(ax)


def fits(
    fits: Fits,
    ax: Axes | None = None,
    *,
    which: Sequence[int] | None = None,
    panels: bool | None = None,
    **options: Unpack[CurveOptions],
) -> Axes:
    """Draw the data and the fitted curve of each group, on shared axes or in a panel each.

    Args:
        fits: the result of `jaxgd.fit_many`.
        ax: the axes to draw on. By default they are those of a new figure.
        which: the positions of the curves to draw, at most 36. By default they are all drawn.
        panels: whether each curve has axes of its own. By default it has if there are more than 6, or if y is not one
            real number for each row.
        **options: those of `fit`, such as `level`, `kind`, `residuals`, `components` and `log_x`. Panels have no
            residuals by default.

    Returns:
        The shared axes, or the first of the panels.

    Raises:
        InputError: if there are more than 36 curves to draw, or the fits hold no data.
    """
    if not isinstance(fits, Fits):
        raise InputError(
            "This picture takes the Fits of fit_many, not a {type}.",
            code="picture_takes_fits",
            type=type(fits).__name__,
        )
    indices = range(len(fits)) if which is None else which
    if not 0 < len(indices) <= MOST_PANELS:
        raise InputError(
            "Up to {limit} curves are drawn, not {count:,}. Choose, as with {option.which}=range(12).",
            code="too_many_curves_to_draw",
            limit=MOST_PANELS,
            count=len(indices),
        )
    if not has_data(fits):
        raise InputError(
            "These fits hold no data: none could be fitted, or they are a copy. Fit again to draw them.",
            code="fits_have_no_data",
        )
    curves = [fits[index] for index in indices]
    names = [f"curve {index}" if fits.groups is None else f"{fits.by} {fits.groups[index]}" for index in indices]
    if panels is None:
        panels = len(curves) > MOST_SHARED_CURVES or _is_shaped(fits)
    draw = _draw_in_panels if panels else _draw_on_shared_axes
    return draw(curves, names, ax, options)


def _draw_on_shared_axes(curves: list[Fit], names: list[str], ax: Axes | None, options: CurveOptions) -> Axes:
    ax = axes_or_new(ax, TALL_FIGURE_SIZE)
    for curve, name in zip(curves, names, strict=True):
        if has_data(curve):
            fit(curve, ax, label=name, **options)
        else:
            (blank,) = ax.plot([], [], " ")
            add_to_legend(ax, [LegendEntry(blank, f"{name} (not fitted)")])
    return ax


def _draw_in_panels(curves: list[Fit], names: list[str], ax: Axes | None, options: CurveOptions) -> Axes:
    """Draw each curve in a panel, and return the first. Only that shows its legend, and any whose fit failed."""
    panels = panels_in(ax, len(curves))
    options = {"residuals": False, **options}
    for curve, name, panel in zip(curves, names, panels, strict=True):
        if not has_data(curve):
            panel.set_axis_off()
            panel.text(0.5, 0.5, "not fitted", horizontalalignment="center")
        elif legend := fit(curve, panel, **options).get_legend():
            legend.set_visible(panel is panels[0] or not curve.converged)
        set_as_typed(panel.title, name)
    return panels[0]


def minima(
    fit: Fit,
    ax: Axes | None = None,
    *,
    most: int = 5,
    data: Any = None,
    y: ArrayLike | str | None = None,
    log_x: bool | None = None,
) -> Axes:
    """Draw the best of `Fit.minima` as curves over the data, with the MSE of each and the starts that reached it.

    If several inputs vary, each minimum's predictions are drawn against those of the fit.

    Args:
        fit: the fit whose minima to draw.
        ax: the axes to draw on. By default they are those of a new figure.
        most: how many to draw at most.
        data: a table or an array x, given as to `jaxgd.fit`, to draw instead of the fitted rows. A loaded fit needs it.
        y: the observations that go with `data`, or the name of their column. By default it is the fitted column.
        log_x: whether x is logarithmic. The default is as in `fit`.

    Returns:
        The axes.

    Raises:
        InputError: if the fit found no minimum, or there are no rows to draw.
    """
    require_one_fit(fit)
    rows = rows_to_draw(fit, data, y)
    if not fit.minima:
        raise InputError("This fit found no minimum to draw. {verdict}", code="no_minimum_to_draw", verdict=fit.message)
    if most < 1:
        raise InputError("{option.most} must be at least 1.", code="too_few_minima_to_draw")

    ax = axes_or_new(ax)
    scene = Scene(fit, rows, ax, log_x)
    entries = scene.points.draw(ax)
    for rank, (minimum, values) in enumerate(zip(fit.minima[:most], _values_at_minima(fit), strict=False)):
        line = _draw_minimum(scene, values, is_best=rank == 0)
        entries.append(LegendEntry(line, f"{rank + 1}: MSE {minimum.mse:.4g}, {counted(minimum.count, 'start')}"))
    _set_view(ax)
    add_to_legend(ax, entries)
    return ax


def _values_at_minima(fit: Fit) -> list[np.ndarray]:
    """Return a vector of all the parameters for each of `Fit.minima`."""
    estimate = internals(fit).estimate
    poorer = [minimum.params for minimum in estimate.minima.get(0, ())]
    return [estimate.values[0], *poorer] if fit.converged else poorer


def _draw_minimum(scene: Scene, values: np.ndarray, is_best: bool) -> Line2D:
    """Draw the model with these `values` of all its parameters, in the next colour, and return the line."""
    style: dict[str, Any] = {"color": colour(_count_curves(scene.ax)), "gid": _CURVE_GID}
    if is_best:
        return scene.draw_line(scene.curve(values), linewidth=2.2, linestyle="-", zorder=Layer.CURVE, **style)
    if scene.is_along_input:
        return scene.draw_line(scene.curve(values), linewidth=1.2, linestyle="--", zorder=Layer.MINOR_CURVES, **style)
    predicted = internals(scene.fit).model_at(scene.rows.columns, values)
    shown = visible_indices(scene.ax, scene.x, predicted)
    (marks,) = scene.ax.plot(scene.x[shown], predicted[shown], "+", markersize=4, zorder=Layer.MINOR_CURVES, **style)
    return marks
