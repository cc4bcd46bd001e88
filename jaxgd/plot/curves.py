"""A fit, the fits of several groups, and a fit's other minima, as curves over the data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxgd.core.status import Status
from jaxgd.data.restore import binding_of
from jaxgd.errors import InputError
from jaxgd.inference.quantities import IntervalKind
from jaxgd.messages import counted
from jaxgd.model.formula import names_in
from jaxgd.plot import canvas
from jaxgd.plot.canvas import FEW, GREY, INK, MOST_PANELS, Entries, axes_or_new, colour
from jaxgd.plot.scene import Scene, mark_break, one_fit, rows_of, visible
from jaxgd.plot.shaped import Shaped
from jaxgd.results.fit import Fit, internals

LONGEST_LABEL = 48  # characters of a term in a legend, which would otherwise cover the data
_CURVE = "jaxgd curve"


def fit(
    fit: Fit,
    ax: Axes | None = None,
    *,
    data: Any = None,
    y: Any = None,
    level: float | None = 0.95,
    kind: IntervalKind = "confidence",
    residuals: bool = True,
    components: bool | None = None,
    label: str | None = None,
    log_x: bool | None = None,
) -> Axes:
    """The data, the fitted curve and its band. With several inputs that vary, observed against predicted.

    Complex y gives a Nyquist plot, several outputs a curve each, and an image the data, the fit and the residuals.

    Args:
        data, y: other rows to draw than the fitted ones, given as to `jaxgd.fit`. A loaded fit needs them.
        level, kind: of the band, as in `Fit.interval`. ``level=None`` leaves it out.
        residuals: draw them in a panel below, which takes a quarter of the room of `ax`.
        components: draw a formula's terms. By default they are drawn for a sum of peaks or the like, with no `label`.
        label: the curve's name in the legend.
        log_x: whether x is logarithmic. By default it is for doses, and when the rows would crowd into one edge.
    """
    if internals(one_fit(fit)).estimate.metadata.description.shape:
        return Shaped(fit, data, y).draw(ax, residuals, log_x, level=level, kind=kind)
    rows = rows_of(fit, data, y)
    ready: Axes = axes_or_new(ax, canvas.TALL if residuals else canvas.USUAL)
    scene, earlier = Scene(fit, rows, ready, log_x, data is None), _curves_on(ready)
    shade, alone = colour(earlier), not (label or earlier)
    dots = INK if alone else shade
    if repeated := _same_points(ready, scene):  # several fits of the same data
        repeated.set_color(INK)
    entries = [] if repeated else [entry for entry in scene.points.draw(ready, dots) if alone or entry[1] != "data"]

    name = label or ("observed = predicted" if scene.place is None else "fit")
    name += "" if fit.converged else " (diverged)" if fit.status == Status.DIVERGED else " (not converged)"
    curve = scene.dense if scene.place is None else internals(fit).model_at(scene.columns)
    entries.append((scene.line(curve, color=shade, linewidth=1.8, zorder=3, gid=_CURVE), name))
    if scene.place is not None and fit.status != Status.DIVERGED:
        if level is not None and np.isfinite(band := fit.interval(scene.inputs, level, kind)).any():
            words = "" if label else f"{100 * level:g}% {kind} band"
            entries.append((scene.band(*band, color=shade, alpha=canvas.BAND, gid=_CURVE), words))
        if components or (components is None and alone):
            entries += _draw_components(scene, bool(components))
    _finish(ready, entries)

    if residuals:
        scene.points._replace(y=rows.y - scene.predicted).draw_below(ready, dots)
    return ready


def _curves_on(ax: Axes) -> int:
    return sum(line.get_gid() == _CURVE for line in ax.lines)


def _same_points(ax: Axes, scene: Scene) -> Any:
    own = np.column_stack(scene.points[:2])[visible(ax, *scene.points[:2])]
    return next((each for each in ax.collections if np.array_equal(each.get_offsets(), own)), None)


def _draw_components(scene: Scene, asked: bool) -> Entries:
    """Terms with a shape of their own, which takes two parameters, each stand on the sum of the others."""
    fit, description = scene.fit, internals(scene.fit).estimate.metadata.description
    if description.kind != "formula":
        return []
    names = {label: set(names_in(term)) for label, term in binding_of(description, tuple(fit.params)).terms.items()}
    varying = [label for label in names if names[label] & set(description.inputs)]
    shaped = [label for label in varying if len(names[label] & set(fit.params)) > 1]
    if len(shaped) < 2 and not asked:
        return []
    terms, shaped, entries = fit.components(scene.inputs), shaped or varying, []
    baseline = sum((terms[label] for label in terms if label not in shaped), np.zeros(len(scene.dense)))
    for at, label in enumerate(shaped):
        scene.band(baseline, baseline + terms[label], color=colour(at + 1), alpha=canvas.BAND / 2, gid=_CURVE)
        line = scene.line(baseline + terms[label], color=colour(at + 1), linewidth=1.1, zorder=2.5)
        entries.append((line, _shortened(label) if len(shaped) <= FEW else ""))
    if rest := " + ".join(label for label in terms if label not in shaped).replace("+ -", "- "):
        entries.append((scene.line(baseline, color=GREY, linewidth=1, linestyle="--", zorder=2.6), _shortened(rest)))
    return entries


def _shortened(label: str) -> str:
    return label if len(label) <= LONGEST_LABEL else f"{label[:LONGEST_LABEL]}…"


def _finish(ax: Axes, entries: Entries) -> None:
    """Set the view and the legend. Curves widen the view only so far, so that a pole cannot flatten the data."""
    spans = [each.get_datalim(ax.transData).intervaly for each in ax.collections if each.get_gid() != _CURVE]
    if spans and (reach := np.ptp(spans) / 2) > 0:
        ax.dataLim.intervaly = np.clip(ax.dataLim.intervaly, np.min(spans) - reach, np.max(spans) + reach)
    ax.autoscale_view()
    mark_break(ax)
    canvas.add_to_legend(ax, entries)


def fits(
    fits: Any, ax: Axes | None = None, *, which: Sequence[int] | None = None, panels: bool | None = None, **options: Any
) -> Axes:
    """Each group's data and curve. Returns the first axes.

    Args:
        which: the positions of the curves to draw. Left out, they are all drawn, and must be at most 36.
        panels: whether each has axes of its own. By default it has, if there are more than 6.
        options: those of `fit`. Panels have no residuals unless they are asked for.
    """
    if not hasattr(fits, "groups"):
        raise InputError(f"This picture takes the Fits of fit_many, not a {type(fits).__name__}.")
    which = range(len(fits)) if which is None else which
    if not 0 < len(which) <= MOST_PANELS:
        raise InputError(f"Up to {MOST_PANELS} curves are drawn, not {len(which):,}. Choose, as with which=range(12).")
    if not internals(fits).model_and_data.parts:
        raise InputError("These fits hold no data: none could be fitted, or they are a copy. Fit again to draw them.")
    names = [f"curve {at}" if fits.groups is None else f"{fits.by} {fits.groups[at]}" for at in which]
    if not (len(which) > FEW or internals(fits).estimate.metadata.description.shape if panels is None else panels):
        ready: Axes = axes_or_new(ax, canvas.TALL)
        for at, name in zip(which, names, strict=True):
            if internals(fits[at]).problem is None:
                canvas.add_to_legend(ready, [(ready.plot([], [], " ")[0], f"{name} (not fitted)")])
            else:
                fit(fits[at], ready, label=name, **options)
        return ready
    axes, options = canvas.panels_in(ax, len(which)), {"residuals": False} | options
    for at, name, own in zip(which, names, axes, strict=True):
        if internals(one := fits[at]).problem is None:
            own.set_axis_off()
            own.text(0.5, 0.5, "not fitted", horizontalalignment="center")
        else:
            legend = fit(one, own, **options).get_legend()
            if legend:
                legend.set_visible(own is axes[0] or not one.converged)
        canvas.as_typed(own.title, name)
    return axes[0]


def minima(
    fit: Fit, ax: Axes | None = None, *, most: int = 5, data: Any = None, y: Any = None, log_x: bool | None = None
) -> Axes:
    """The best `most` of `Fit.minima` as curves over the data. `data`, `y` and `log_x` are as in `fit`.

    With several inputs, each minimum's predictions are drawn against those of the fit.
    """
    rows = rows_of(one_fit(fit), data, y)
    if not (found := fit.minima) or most < 1:
        raise InputError("most must be at least 1." if found else f"This fit found no minimum to draw. {fit.message}")
    ready: Axes = axes_or_new(ax)
    scene = Scene(fit, rows, ready, log_x, data is None)
    entries = scene.points.draw(ready)
    vectors = [internals(fit).estimate.values[0]] * fit.converged + [
        each.params for each in internals(fit).estimate.minima.get(0, ())
    ]
    for rank, (minimum, values) in enumerate(zip(found[:most], vectors, strict=False)):
        style: dict[str, Any] = {"color": colour(_curves_on(ready)), "gid": _CURVE, "zorder": 2.5 if rank else 3}
        if rank and scene.place is None:
            shown = visible(ready, scene.x, predicted := internals(fit).model_at(rows.columns, values))
            line = ready.plot(scene.x[shown], predicted[shown], "+", markersize=4, **style)[0]
        else:
            curve = scene.dense if scene.place is None else internals(fit).model_at(scene.columns, values)
            line = scene.line(curve, linewidth=1.2 if rank else 2.2, linestyle="--" if rank else "-", **style)
        entries.append((line, f"{rank + 1}: MSE {minimum.mse:.4g}, {counted(minimum.count, 'start')}"))
    _finish(ready, entries)
    return ready
