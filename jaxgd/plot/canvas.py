"""Figures, panels and colours, and lettering that shows a user's text as it was typed."""

import contextlib
import functools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text
from matplotlib.ticker import ScalarFormatter

from jaxgd.errors import InputError

Entries = list[tuple[Any, str]]  # for a legend

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#F0E442")
INK, GREY, PALE = "#222222", "#777777", "#DDDDDD"
# Inches: a page's width, with a height to suit one panel or two; and one panel of two, or of more.
USUAL, TALL, HALF, PANEL = (7.0, 4.8), (7.0, 5.5), (5.0, 4.2), (3.7, 3.0)
BAND = 0.22  # the opacity at which points show through
# Matplotlib's arithmetic on limits and ticks overflows beyond this.
LARGEST = 1e150
# Up to so many curves have a clear colour each, and can share axes. Beyond so many panels none can be read.
FEW, MOST_PANELS = 6, 36


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def drawable(values: Any) -> np.ndarray:
    """`values`, with NaN for those that no axis can hold."""
    values = np.asarray(values, float)
    return np.where(np.abs(values) < LARGEST, values, np.nan)


def axes_or_new(ax: Any, size: tuple[float, float] = USUAL, **options: Any) -> Any:
    """A new figure is pyplot's where someone could show it. Otherwise it needs no backend, and is freed after use."""
    if ax is not None:
        return ax
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    if shell or hasattr(sys, "ps1") or "matplotlib.pyplot" in sys.modules:
        with contextlib.suppress(ImportError):  # the chosen backend needs a display, and there is none
            from matplotlib import pyplot

            return pyplot.figure(figsize=size, layout="constrained").add_subplot(**options)
    return Figure(size, layout="constrained").add_subplot(**options)


def panels_in(ax: Any, count: int, size: tuple[float, float] = PANEL) -> list[Any]:
    """`count` axes in the room that `ax` had, which becomes the first."""
    across = count if count <= 3 else math.ceil(math.sqrt(count))
    down = math.ceil(count / across)
    ax = axes_or_new(ax, (size[0] * across, size[1] * down))
    if (place := ax.get_subplotspec()) is None:
        raise InputError("This picture has panels, so ax must be a subplot, as from figure.subplots().")
    cells = place.subgridspec(down, across)
    ax.set_subplotspec(cells[0])
    return [ax, *(ax.figure.add_subplot(cells[at]) for at in range(1, count))]


def panel_below(ax: Axes) -> Axes:
    """Axes in the lowest quarter of the room that `ax` had, with the same x. A second call finds the first's."""
    options: dict[str, Any] = {"sharex": ax, "label": f"below {id(ax)}"}
    for sibling in ax.get_shared_x_axes().get_siblings(ax):
        if sibling.get_label() == options["label"]:
            return sibling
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


class _WholeOffset(ScalarFormatter):
    """Matplotlib rounds an axis's offset to ten digits, which would drop a timestamp's fraction of a second."""

    def format_data(self, value: float) -> str:
        return super().format_data(value) if f"{value:.10g}" == f"{value:.15g}" else self.fix_minus(f"{value:.15g}")


def as_typed(text: Text, words: str) -> None:
    """The settings are the text's own, so they hold whenever the figure is drawn, and no global one changes."""
    text.set(text=words, parse_math=False, usetex=False)
    if not words.isascii():
        own = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
        missing = frozenset(code for code in map(ord, words) if code > 127 and not own.get_char_index(code))
        text.set_fontfamily([*text.get_fontfamily(), *_families_with(missing)])


def name_axes(ax: Any, **names: str) -> None:
    """Label the axes given as ``x=``, ``y=`` and ``z=``."""
    for letter, name in names.items():
        as_typed((axis := getattr(ax, f"{letter}axis")).label, name)
        if type(axis.get_major_formatter()) is ScalarFormatter:
            axis.set_major_formatter(_WholeOffset())


def add_to_legend(ax: Axes, entries: Sequence[tuple[Any, str]], **options: Any) -> None:
    """Add (handle, label) pairs to those that the legend has. Entries with no label are left out."""
    old = ax.get_legend()
    before = zip(old.legend_handles, (text.get_text() for text in old.get_texts()), strict=True) if old else ()
    handles = {label: handle for handle, label in [*before, *entries] if label}
    if handles:
        # Matplotlib hides a label that begins with an underscore, so the words go in afterwards.
        usual: dict[str, Any] = {"loc": "best", "fontsize": "small", "framealpha": 0.9}
        legend = ax.legend(list(handles.values()), ["-"] * len(handles), **usual | options)
        for text, label in zip(legend.get_texts(), handles, strict=True):
            as_typed(text, label)


@functools.lru_cache(maxsize=256)
def _families_with(codes: frozenset[int]) -> tuple[str, ...]:
    """Installed font families that between them have these characters, or as many as can be had."""
    families: list[str] = []
    for entry in _installed() if codes else ():
        with contextlib.suppress(OSError, RuntimeError):  # a font that has been removed, or is damaged
            font = FT2Font(entry.fname)
            if found := {code for code in codes if font.get_char_index(code)}:
                families.append(entry.name)
                codes -= found
        if not codes:
            break
    return tuple(families)


def _installed() -> Iterator[font_manager.FontEntry]:
    """Upright fonts, the likeliest first. Matplotlib's list is cached, so those installed since then follow."""

    def usable(entries: list[font_manager.FontEntry]) -> list[font_manager.FontEntry]:
        # The Last Resort font claims every character, and draws a box for each.
        upright = [entry for entry in entries if entry.style == "normal" and "Last" not in entry.name]
        return sorted(upright, key=lambda e: (e.weight != 400, not any(w in e.name for w in ("JP", "Gothic")), e.name))

    manager = font_manager.fontManager
    yield from usable(manager.ttflist)
    known = len(manager.ttflist)
    for path in sorted(set(font_manager.findSystemFonts()) - {entry.fname for entry in manager.ttflist}):
        with contextlib.suppress(OSError, RuntimeError):
            manager.addfont(path)
    yield from usable(manager.ttflist[known:])


def distinct_words(values: Sequence[float] | np.ndarray, least: int = 3) -> list[str]:
    """Numbers with as few digits as tell them apart."""
    for digits in range(least, 17):
        words = [f"{float(f'{value:.{digits}g}'):.{max(digits, 5)}g}" for value in values]
        if len(set(words)) == len(set(values)):
            break
    return [word.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-") for word in words]
