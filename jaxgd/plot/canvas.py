"""Figures and panels. They are made without a display, and without changing matplotlib's backend or settings."""

import contextlib
import math
import sys

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxgd.errors import InputError
from jaxgd.plot.style import FIGURE_SIZE, PANEL_SIZE
from jaxgd.plot.tolerances import MOST_PANELS_IN_ONE_ROW

# The heights of a picture and of the panel below it, in a grid of subplots.
_HEIGHT_RATIOS = (3, 1)
# Axes that are placed by hand have no layout to part them. The picture keeps this fraction of their height,
_UPPER_HEIGHT = 0.7
# and the panel below gets this one, which leaves a gap.
_LOWER_HEIGHT = 0.24


def axes_or_new(ax: Axes | None, size: tuple[float, float] = FIGURE_SIZE, projection: str | None = None) -> Axes:
    """Return `ax`, or if that is None, the axes of a new figure of `size` inches."""
    return _new_figure(size).add_subplot(projection=projection) if ax is None else ax


def _new_figure(size: tuple[float, float]) -> Figure:
    """Return a figure of pyplot's if someone could show it. Any other needs no backend, and is freed after use."""
    if _could_be_shown():
        with contextlib.suppress(ImportError):  # the chosen backend needs a display, and there is none
            from matplotlib import pyplot

            return pyplot.figure(figsize=size, layout="constrained")
    return Figure(size, layout="constrained")


def _could_be_shown() -> bool:
    """Return whether this is a notebook, an interactive prompt, or a script that uses pyplot."""
    is_in_ipython = "IPython" in sys.modules and sys.modules["IPython"].get_ipython() is not None
    return is_in_ipython or hasattr(sys, "ps1") or "matplotlib.pyplot" in sys.modules


def panels_in(ax: Axes | None, count: int, size: tuple[float, float] = PANEL_SIZE) -> list[Axes]:
    """Return `count` axes that divide the space of `ax`, which becomes the first.

    With no `ax` they fill a new figure, and each is `size` inches.
    """
    columns = count if count <= MOST_PANELS_IN_ONE_ROW else math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    width, height = size
    ax = axes_or_new(ax, (width * columns, height * rows))
    subplot = ax.get_subplotspec()
    if subplot is None:
        raise InputError(
            "This picture has panels, so {option.ax} must be a subplot, as from figure.subplots().",
            code="axes_not_a_subplot",
        )
    cells = subplot.subgridspec(rows, columns)
    ax.set_subplotspec(cells[0])
    return [ax, *(ax.figure.add_subplot(cells[index]) for index in range(1, count))]


def panel_below(ax: Axes) -> Axes:
    """Return axes in the lowest quarter of the space of `ax`, with the same x. A second call returns the same axes."""
    label = f"below {id(ax)}"
    for sibling in ax.get_shared_x_axes().get_siblings(ax):
        if sibling.get_label() == label:
            return sibling

    subplot = ax.get_subplotspec()
    if subplot is None:
        left, bottom, width, height = ax.get_position().bounds
        ax.set_position((left, bottom + (1 - _UPPER_HEIGHT) * height, width, _UPPER_HEIGHT * height))
        below = ax.figure.add_axes((left, bottom, width, _LOWER_HEIGHT * height), sharex=ax, label=label)
    else:
        cells = subplot.subgridspec(2, 1, height_ratios=_HEIGHT_RATIOS)
        ax.set_subplotspec(cells[0])
        below = ax.figure.add_subplot(cells[1], sharex=ax, label=label)
    ax.tick_params(labelbottom=False)
    ax.xaxis.get_offset_text().set_visible(False)
    ax.figure.sca(ax)  # so that pyplot's next call, such as for a title, goes to the picture
    return below
