"""Recorded descents, from whichever result holds them, and their MSE against step."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from matplotlib.axes import Axes

from jaxgd.core.descend import Run
from jaxgd.core.path import Path
from jaxgd.errors import InputError
from jaxgd.plot.drawing.canvas import axes_or_new
from jaxgd.plot.drawing.lettering import add_to_legend, name_axes
from jaxgd.plot.drawing.trails import draw_histories
from jaxgd.result import Fit, Fits


class Trail(NamedTuple):
    label: str
    path: Path  # of one descent, in NumPy arrays


def trails_of(given: Any, label: str = "") -> list[Trail]:
    """From a `Fit`, a `Run`, a path, a `vmap` of runs, or a list or a dict of such. A dict's keys become labels."""
    if isinstance(given, Fit | Run | Path):
        path = given if isinstance(given, Path) else given.path
        if path is None:
            raise InputError(f"This {type(given).__name__} has no path to draw. Make it with record=True.")
        path, lanes = jax.tree.map(np.asarray, path), np.shape(path.mse)[:-1]
        rows = np.broadcast_to(np.asarray(given.steps) + 1 if isinstance(given, Run) else path.mse.shape[-1], lanes)
        return [
            Trail(f"{label} {list(lane)}" if label and lanes else label, _part(path, (*lane, slice(rows[lane]))))
            for lane in np.ndindex(lanes)
        ]
    if isinstance(given, Mapping):
        return [trail for key, each in given.items() for trail in trails_of(each, str(key))]
    if isinstance(given, list | tuple | Fits):
        return [trail for each in given for trail in trails_of(each, label)]
    raise InputError(f"A descent is a Fit, a Run or a path, or a list or a dict of them, not a {type(given).__name__}.")


def _part(path: Path, index: Any) -> Path:
    return jax.tree.map(lambda leaf: leaf[index], path)


def history(descents: Any, ax: Axes | None = None, *, above: float | None = None) -> Axes:
    """The MSE against the step, for descents made with ``record=True``.

    Args:
        descents: a `Fit`, a `Run` (also from `vmap`) or a path; a list of them; or a dict, whose keys name them.
        above: an MSE to subtract, as a rule the lowest. What is left shows the last digits being gained.
    """
    trails = trails_of(descents)
    if not trails:
        raise InputError("There is no descent to draw.")
    ready: Axes = axes_or_new(ax)
    lines = draw_histories(ready, [trail.path.mse.astype(float) - float(above or 0) for trail in trails])
    name_axes(ready, x="step", y="MSE" if above is None else f"MSE − {float(above):.6g}")
    add_to_legend(ready, [(line, trail.label) for line, trail in zip(lines, trails, strict=True)])
    return ready
