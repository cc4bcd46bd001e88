"""Labels and legends that show a user's text as it was typed, in a font that has its characters."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text
from matplotlib.ticker import ScalarFormatter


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
