"""Figures, panels and colours."""

import contextlib
import sys
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#F0E442")
INK, GREY, PALE = "#222222", "#777777", "#DDDDDD"
# Matplotlib's arithmetic on limits and ticks overflows beyond this.
LARGEST = 1e150
_BELOW = "residuals"


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def drawable(values: Any) -> np.ndarray:
    """`values`, with NaN for those that no axis can hold."""
    values = np.asarray(values, float)
    return np.where(np.abs(values) < LARGEST, values, np.nan)


def axes_or_new(ax: Any, height: float = 4.8, **options: Any) -> Any:
    """`ax`, or the axes of a new figure."""
    return _figure(figsize=(7.0, height), layout="constrained").add_subplot(**options) if ax is None else ax


def _figure(**options: Any) -> Figure:
    """A figure of pyplot's where someone could show it. Otherwise one that needs no backend, and is freed after use."""
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    if shell or hasattr(sys, "ps1") or "matplotlib.pyplot" in sys.modules:
        with contextlib.suppress(ImportError):  # the chosen backend needs a display, and there is none
            from matplotlib import pyplot

            return pyplot.figure(**options)
    return Figure(**options)


def panel_below(ax: Axes) -> Axes:
    """Axes in the lowest quarter of the room that `ax` had, with the same x. A second call finds the first's."""
    for sibling in ax.get_shared_x_axes().get_siblings(ax):
        if sibling.get_label() == f"{_BELOW} {id(ax)}":
            return sibling
    options: dict[str, Any] = {"sharex": ax, "label": f"{_BELOW} {id(ax)}"}
    if (place := ax.get_subplotspec()) is None:
        left, bottom, width, height = ax.get_position().bounds
        ax.set_position((left, bottom + 0.3 * height, width, 0.7 * height))
        below = ax.figure.add_axes((left, bottom, width, 0.24 * height), **options)
    else:
        rows = place.subgridspec(2, 1, height_ratios=(3, 1))
        ax.set_subplotspec(rows[0])
        below = ax.figure.add_subplot(rows[1], **options)
    ax.tick_params(labelbottom=False)
    ax.xaxis.get_offset_text().set_visible(False)
    ax.figure.sca(ax)
    return below
