"""What the data allow of one parameter, or of two together, with the others fitted again at each point.

`jaxgd.inference.profile` computes both. Its statistic τ² is the rise in the sum of squares over the noise variance, so
τ is the profile t of Bates and Watts (Nonlinear Regression Analysis and Its Applications, 1988, chapter 6).
"""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from jaxgd.errors import InputError
from jaxgd.inference.bands import quantile
from jaxgd.inference.profile import joint_region, profile_curves
from jaxgd.landscape.names import choose_parameters
from jaxgd.plot.canvas import axes_or_new, panels_in
from jaxgd.plot.lettering import LegendEntry, add_to_legend, as_percent
from jaxgd.plot.parameter_axes import frame, mark_minima
from jaxgd.plot.scene import require_one_fit
from jaxgd.plot.style import COLOURS, GREY, INK, Layer
from jaxgd.plot.tolerances import MOST_PANELS, PROFILE_TAIL_FRACTION, REGION_SIDES, REGION_WORK
from jaxgd.results.fit import Fit, internals

# A profile's panel is this many times as high as the line of its level, which leaves room for the legend.
_PROFILE_HEADROOM = 1.5
# The opacity of each region. They lie on one another, so the inner ones are darker.
_REGION_OPACITY = 0.25


def profiles(fit: Fit, *names: str, ax: Axes | None = None, level: float = 0.95) -> Axes:
    """Draw the likelihood profile of each parameter in a panel. It crosses the `level` at the limits of `Fit.confint`.

    The height |τ| is the root of the rise in χ², with the other parameters fitted again. A dashed V shows what the
    standard error alone would give. Where the two part, quote the interval.

    Args:
        fit: a fit that holds its data, and has more rows than parameters.
        *names: the parameters, such as ``"tau"`` or ``"w[3]"``, at most 36. By default they are all the free ones.
        ax: the subplot whose space the panels divide. By default they fill a new figure.
        level: the confidence level at which a line is drawn.

    Returns:
        The first of the panels.

    Raises:
        InputError: if a name is not that of a free parameter, or the fit was loaded and so has no data.
    """
    labels = _free_parameters(fit)
    fitted = internals(fit)
    threshold = quantile(fitted.estimate, level)[0]
    indices = choose_parameters(labels, names, len(names) or len(labels))
    if len(indices) > MOST_PANELS:
        raise InputError(
            "Up to {limit} profiles are drawn, not {count:,}. Name those that you want.",
            code="too_many_profiles_to_draw",
            limit=MOST_PANELS,
            count=len(indices),
        )
    outer_level = 1 - PROFILE_TAIL_FRACTION * (1 - level)
    curves = profile_curves(fitted, [labels[index] for index in indices], outer_level)

    panels = panels_in(ax, len(indices))
    for index, panel in zip(indices, panels, strict=True):
        values, tau = curves[labels[index]]
        (profile,) = panel.plot(values, np.abs(tau), color=COLOURS[0], linewidth=1.8, zorder=Layer.CURVE)
        best = fitted.estimate.values[0, index]
        corners = np.array([values[0], best, values[-1]])
        wald_tau = np.abs(corners - best) / fitted.estimate.errors[0, index]
        (wald,) = panel.plot(corners, wald_tau, "--", color=GREY, linewidth=1)
        crossing = panel.axhline(threshold, color=INK, linewidth=0.8)
        frame(panel, [labels[index], "|τ|"], np.array([panel.get_xlim(), (0, _PROFILE_HEADROOM * threshold)]))
    # The lines look the same in every panel, so those of the last serve for the legend in the first.
    entries = [
        LegendEntry(profile, "profile"),
        LegendEntry(wald, "std. error"),
        LegendEntry(crossing, as_percent(level)),
    ]
    add_to_legend(panels[0], entries, loc="upper center")
    return panels[0]


def region(fit: Fit, *names: str, ax: Axes | None = None, levels: Sequence[float] = (0.68, 0.95)) -> Axes:
    """Draw the joint confidence region of two parameters, with the others fitted again at each point.

    Args:
        fit: a fit that holds its data, and has more rows than parameters.
        *names: the parameters on the x and y axes, such as ``"tau"`` or ``"w[3]"``. For those that are left out, the
            first free ones are taken.
        ax: the axes to draw on. By default they are those of a new figure.
        levels: the confidence level of each region to draw.

    Returns:
        The axes.

    Raises:
        InputError: if a name is not that of a free parameter, or the fit was loaded and so has no data.
    """
    labels = _free_parameters(fit)
    if np.ndim(levels) != 1 or not len(levels):
        raise InputError(
            "{option.levels} must be a list such as [0.68, 0.95], not {given!r}.",
            code="invalid_region_levels",
            given=levels,
        )
    levels = sorted(levels)
    indices = choose_parameters(labels, names, 2)
    x_name, y_name = (labels[index] for index in indices)
    side = int(np.clip(np.sqrt(REGION_WORK / fit.n), *REGION_SIDES))
    grid = joint_region(internals(fit), x_name, y_name, side, levels)

    ax = axes_or_new(ax)
    # τ is nearly linear across a cell of the grid, and so gives a smoother outline than τ².
    tau = np.sqrt(grid.statistic.clip(0))
    entries = []
    for position, (level, edge) in enumerate(zip(levels, np.sqrt(grid.thresholds), strict=True)):
        ax.contourf(grid.a, grid.b, tau, [-1, edge], colors=[COLOURS[0]], alpha=_REGION_OPACITY)
        ax.contour(grid.a, grid.b, tau, [edge], colors=[COLOURS[0]], linewidths=1)
        overlapping = len(levels) - position  # this region and all the wider ones
        swatch = Patch(color=COLOURS[0], alpha=1 - (1 - _REGION_OPACITY) ** overlapping)
        entries.append(LegendEntry(swatch, as_percent(level)))
    entries += mark_minima(ax, internals(fit).estimate.values[:, indices], "fit")
    add_to_legend(ax, entries)
    frame(ax, [x_name, y_name], np.array([(values.min(), values.max()) for values in (grid.a, grid.b)]))
    return ax


def _free_parameters(fit: Fit) -> list[str]:
    """Return the names of the free parameters, or raise `InputError` if `fit` is no `Fit`."""
    require_one_fit(fit)
    parameters = internals(fit).estimate.metadata.parameters
    return parameters.labels[: parameters.size]
