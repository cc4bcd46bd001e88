"""What the data allow of one parameter, or of two together, with the others fitted anew."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from jaxgd.errors import InputError
from jaxgd.inference.bands import quantile
from jaxgd.inference.profile import joint_region, profile_curves
from jaxgd.plot.canvas import COLOURS, GREY, INK, MOST_PANELS, add_to_legend, axes_or_new, panels_in
from jaxgd.plot.landscape import choose, framed, mark_minima
from jaxgd.plot.scene import one_fit
from jaxgd.results.fit import Fit, internals

# A profile is followed until this part of what its level leaves out remains, so that it shows past the crossing.
BEYOND = 0.2
# A thin region needs a fine grid. Its side is between these, and has about this many fits × rows where it can.
SIDES, POINTS = (41, 151), 2**22
# Of each region, so that the inner ones are darker.
OPACITY = 0.25


def profiles(fit: Fit, *names: str, ax: Axes | None = None, level: float = 0.95) -> Axes:
    """A panel for each parameter, with the interval of `Fit.confint` between the crossings. Returns the first axes.

    The height is the root of the rise in χ², which is a straight V where the standard error tells the whole story.
    """
    labels, reach = _free(fit), quantile(internals(fit).estimate, level)[0]
    if len(places := choose(labels, names, len(names) or len(labels))) > MOST_PANELS:
        raise InputError(f"Up to {MOST_PANELS} profiles are drawn, not {len(places):,}. Name those that you want.")
    curves = profile_curves(internals(fit), [labels[place] for place in places], 1 - BEYOND * (1 - level))
    axes = panels_in(ax, len(places))
    for place, own in zip(places, axes, strict=True):
        values, roots = curves[labels[place]]
        best, error = internals(fit).estimate.values[0, place], internals(fit).estimate.errors[0, place]
        entries = [(own.plot(values, np.abs(roots), color=COLOURS[0], linewidth=1.8, zorder=3)[0], "profile")]
        corners = np.array([values[0], best, values[-1]])
        entries += [(own.plot(corners, np.abs(corners - best) / error, "--", color=GREY, linewidth=1)[0], "std. error")]
        entries += [(own.axhline(reach, color=INK, linewidth=0.8), f"{100 * level:g}%")]
        framed(own, [labels[place], "|τ|"], np.array([own.get_xlim(), (0, 1.5 * reach)]))
    add_to_legend(axes[0], entries, loc="upper center")
    return axes[0]


def region(fit: Fit, *names: str, ax: Axes | None = None, levels: Sequence[float] = (0.68, 0.95)) -> Axes:
    """The joint confidence region of two parameters, at each of `levels`."""
    labels = _free(fit)
    if np.ndim(levels) != 1 or not len(levels):
        raise InputError(f"levels must be a list such as [0.68, 0.95], not {levels!r}.")
    places, levels = choose(labels, names, 2), sorted(levels)
    a, b = (labels[place] for place in places)
    found = joint_region(internals(fit), a, b, int(np.clip(np.sqrt(POINTS / fit.n), *SIDES)), levels)
    ready, entries = axes_or_new(ax), []
    # The root is nearly linear across a cell, and so gives the smoother outline.
    grid = found.a, found.b, np.sqrt(found.statistic.clip(0))
    for at, (level, edge) in enumerate(zip(levels, np.sqrt(found.thresholds), strict=True)):
        ready.contourf(*grid, [-1, edge], colors=[COLOURS[0]], alpha=OPACITY)
        ready.contour(*grid, [edge], colors=[COLOURS[0]], linewidths=1)
        entries.append((Patch(color=COLOURS[0], alpha=1 - (1 - OPACITY) ** (len(levels) - at)), f"{100 * level:g}%"))
    add_to_legend(ready, entries + mark_minima(ready, internals(fit).estimate.values[:, places], "fit"))
    return framed(ready, [a, b], np.array([np.quantile(values, (0, 1)) for values in grid[:2]]))


def _free(fit: Fit) -> list[str]:
    parameters = internals(one_fit(fit)).estimate.metadata.parameters
    return parameters.labels[: parameters.size]
