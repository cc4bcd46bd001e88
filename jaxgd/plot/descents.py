"""Recorded descents as lines: across a landscape, and as the MSE against the step."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxgd.core.descend import Run
from jaxgd.core.path import Path
from jaxgd.errors import InputError
from jaxgd.plot.canvas import add_to_legend, axes_or_new, colour, drawable, name_axes
from jaxgd.results.fit import Fit

# Up to this many steps, each gets a dot.
FEW_STEPS = 60
# The view leaves out the part of a descent whose MSE has grown past this multiple of its first.
BLOWN_UP = 30
# Steps are logarithmic past the first figure, or past the second if one descent has the third times those of another.
MANY_STEPS, SOME_STEPS, UNEVEN = 1000, 300, 20
_TRAIL = "jaxgd descent"


def history(descents: Any, ax: Axes | None = None, *, above: float | None = None) -> Axes:
    """The MSE against the step, for descents made with ``record=True``.

    Args:
        descents: a `Fit`, a `Run` (also from `vmap`) or a path; a list of them; or a dict, whose keys name them.
        above: an MSE to subtract, as a rule the lowest. What is left shows the last digits being gained.
    """
    trails = [(label, path.mse.astype(float) - float(above or 0)) for label, path in paths_of(descents)]
    if not trails:
        raise InputError("There is no descent to draw.")
    ready: Axes = axes_or_new(ax)
    ready.set_yscale("log")
    all_rise = not any(mse[-1] < mse[0] for _, mse in trails)  # then the rise is what there is to see
    shown = drawable(np.concatenate([mse[all_rise | before_blowing_up(mse)] for _, mse in trails]))
    low, high = (shown[shown > 0].min(), shown[shown > 0].max()) if (shown > 0).any() else (1.0, 1.0)
    if ready.lines:
        low, high = min(low, ready.get_ylim()[0]), max(high, ready.get_ylim()[1])
    margin = max(np.exp(ready.margins()[1] * (np.log(high) - np.log(low))), 1.05)  # type: ignore[index]
    ready.set_ylim(low / margin, high * margin)
    entries = [(_line(ready, (np.arange(len(mse)), drawable(mse))), label) for label, mse in trails]
    lengths = [np.size(line.get_xdata()) for line in ready.lines if line.get_gid() == _TRAIL]
    if max(lengths) > np.clip(UNEVEN * min(lengths), SOME_STEPS, MANY_STEPS):
        ready.set_xscale("symlog", linthresh=1, linscale=0.4)
        ready.set_xlim(-0.1, 1.3 * max(lengths))
    else:
        ready.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    name_axes(ready, x="step", y="MSE" if above is None else f"MSE − {float(above):.6g}")
    add_to_legend(ready, entries)
    return ready


def paths_of(given: Any, label: str = "") -> list[tuple[str, Path]]:
    """A label and a path in NumPy arrays, for each descent in what `history` takes."""
    if isinstance(given, Mapping):
        return [trail for key, each in given.items() for trail in paths_of(each, str(key))]
    if not isinstance(given, Fit | Run | Path):
        if isinstance(given, list | tuple):
            return [trail for each in given for trail in paths_of(each, label)]
        raise InputError(f"A descent is a Fit, a Run or a path, or a list or dict of them, not {type(given).__name__}.")
    if (path := given if isinstance(given, Path) else given.path) is None:
        raise InputError(f"This {type(given).__name__} has no path to draw. Make it with record=True.")
    path, lanes = jax.tree.map(np.asarray, path), np.shape(path.mse)[:-1]
    rows = np.broadcast_to(np.asarray(given.steps) + 1 if isinstance(given, Run) else path.mse.shape[-1], lanes)

    def own(lane: tuple[int, ...]) -> Path:
        return jax.tree.map(lambda leaf: leaf[lane][: rows[lane]], path)

    return [(f"{label} {list(lane)}" if label and lanes else label, own(lane)) for lane in np.ndindex(lanes)]


def before_blowing_up(mse: np.ndarray) -> np.ndarray:
    """Which points of a descent the view should hold."""
    return drawable(mse) <= BLOWN_UP * drawable(mse[0])


def _line(ax: Any, coordinates: Any) -> Any:
    """A line in the next colour, beneath the earlier ones, so that the first that the user names stays in sight."""
    count = sum(line.get_gid() == _TRAIL for line in ax.lines)
    style = {"color": colour(count), "zorder": 4 + 1 / (2 + count), "markersize": 3.5, "linewidth": 1.6}
    marker = "o" if len(coordinates[0]) <= FEW_STEPS else ""
    return ax.plot(*coordinates, marker=marker, gid=_TRAIL, **style)[0]


def draw_path(ax: Any, points: np.ndarray, shown: np.ndarray) -> Any:
    """`points` has a row for each step, and is drawn to one past the last that is `shown`. A ring marks the first."""
    last = np.flatnonzero(shown).max(initial=0)
    line = _line(ax, drawable(points[: last + 2]).T)
    ax.plot(*drawable(points[:1]).T, "o", color=line.get_color(), markerfacecolor="white", markersize=7, zorder=5)
    return line
