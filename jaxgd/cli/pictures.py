"""The picture for ``--plot``: one fit, or a panel for each group."""

import math
from typing import Any

from matplotlib.figure import Figure

from jaxgd.core.status import Status
from jaxgd.plot.drawing.lettering import as_typed
from jaxgd.result import Fit, Fits

PANEL = (4.4, 3.6)  # inches


def figure_of(result: Fit | Fits) -> Any:
    if isinstance(result, Fit):
        return result.plot().figure
    assert result.groups is not None
    across = math.ceil(math.sqrt(len(result)))
    down = math.ceil(len(result) / across)
    figure = Figure(figsize=(PANEL[0] * across, PANEL[1] * down), layout="constrained")
    for index, (label, fit) in enumerate(zip(result.groups.tolist(), result, strict=True)):
        ax = figure.add_subplot(down, across, index + 1)
        if fit.status == Status.UNUSABLE:
            ax.set_axis_off()
            ax.text(0.5, 0.5, "not fitted", horizontalalignment="center")
        else:
            fit.plot(ax)
        as_typed(ax.title, f"{result.by} {label}")
    return figure
