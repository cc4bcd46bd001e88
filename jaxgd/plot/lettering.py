"""The labels of axes, legends and numbers.

A user's text is shown as it was typed. Left to itself, matplotlib reads text between dollar signs as mathematics, hides
a legend's label that begins with an underscore, and draws a box for each character that its font lacks.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.text import Text
from matplotlib.ticker import ScalarFormatter

from jaxgd.plot.fonts import families_with

# Numbers have from this many digits, which read at a glance,
_FEWEST_DIGITS = 3
# up to all that float64 holds.
_MOST_DIGITS = 16
# Numbers of up to this many digits are shorter written out than with an exponent.
_WRITTEN_OUT_DIGITS = 5


class LegendEntry(NamedTuple):
    """Something that was drawn, and its name. With an empty label it is left out of the legend."""

    handle: Artist
    label: str


class _FullOffsetFormatter(ScalarFormatter):
    """Matplotlib rounds an axis's offset to ten digits, which would drop a timestamp's fraction of a second."""

    def format_data(self, value: float) -> str:
        in_full = f"{value:.15g}"
        return super().format_data(value) if f"{value:.10g}" == in_full else self.fix_minus(in_full)


def set_as_typed(text: Text, content: str) -> None:
    """Make `text` show `content` literally, in fonts that have its characters.

    The settings are those of this one text, so they hold whenever the figure is drawn, and no global one changes.
    """
    text.set(text=content, parse_math=False, usetex=False)
    if content.isascii():
        return
    font = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
    code_points = (ord(character) for character in content if not character.isascii())
    missing = frozenset(code_point for code_point in code_points if not font.get_char_index(code_point))
    text.set_fontfamily([*text.get_fontfamily(), *families_with(missing)])


def name_axes(ax: Axes, **names: str) -> None:
    """Label the axes whose names are given as ``x=``, ``y=`` or ``z=``."""
    for letter, name in names.items():
        axis = getattr(ax, f"{letter}axis")
        set_as_typed(axis.label, name)
        if type(axis.get_major_formatter()) is ScalarFormatter:  # and not one that the user has set
            axis.set_major_formatter(_FullOffsetFormatter())


def add_to_legend(ax: Axes, entries: Sequence[LegendEntry], **options: Any) -> None:
    """Add `entries` to the legend of `ax`. One replaces any earlier one of its label. `options` are matplotlib's."""
    handles = {entry.label: entry.handle for entry in [*_legend_entries(ax), *entries] if entry.label}
    if not handles:
        return
    defaults: dict[str, Any] = {"loc": "best", "fontsize": "small", "framealpha": 0.9}
    # The labels go in afterwards, so that one which begins with an underscore is not hidden.
    legend = ax.legend(list(handles.values()), ["-"] * len(handles), **defaults | options)
    for text, label in zip(legend.get_texts(), handles, strict=True):
        set_as_typed(text, label)


def _legend_entries(ax: Axes) -> list[LegendEntry]:
    legend = ax.get_legend()
    if legend is None:
        return []
    pairs = zip(legend.legend_handles, legend.get_texts(), strict=True)
    return [LegendEntry(handle, text.get_text()) for handle, text in pairs if handle is not None]


def distinct_numbers(values: np.ndarray) -> list[str]:
    """Return the `values` as text, with as few digits as tell them apart, and with short exponents such as 1e5."""
    for digits in range(_FEWEST_DIGITS, _MOST_DIGITS + 1):
        rounded = [float(f"{value:.{digits}g}") for value in values]
        texts = [f"{value:.{max(digits, _WRITTEN_OUT_DIGITS)}g}" for value in rounded]
        if len(set(texts)) == len(set(values)):
            break
    return [text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-") for text in texts]


def as_percent(level: float) -> str:
    """Return a confidence level of 0.95 as ``95%``."""
    return f"{100 * level:g}%"
