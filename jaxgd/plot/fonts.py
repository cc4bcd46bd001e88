"""Installed fonts for the characters that matplotlib's own font lacks, such as those of Japanese column names."""

import contextlib
import functools
from collections.abc import Iterator

from matplotlib import font_manager
from matplotlib.font_manager import FontEntry
from matplotlib.ft2font import FT2Font

# The weight of a font that is neither light nor bold.
_REGULAR_WEIGHT = 400
# Fonts with these words in their names have the Japanese forms of the characters that Chinese shares.
_PREFERRED_WORDS = ("JP", "Gothic")


@functools.lru_cache(maxsize=256)
def families_with(code_points: frozenset[int]) -> tuple[str, ...]:
    """Return the names of installed font families that between them have these characters, or as many as they can."""
    if not code_points:
        return ()
    families = []
    missing = set(code_points)
    for entry in _installed_fonts():
        with contextlib.suppress(OSError, RuntimeError):  # a font that has been removed, or is damaged
            font = FT2Font(entry.fname)
            if present := {code_point for code_point in missing if font.get_char_index(code_point)}:
                families.append(entry.name)
                missing -= present
        if not missing:
            break
    return tuple(families)


def _installed_fonts() -> Iterator[FontEntry]:
    """Yield the usable fonts. Matplotlib's list is cached, so those that were installed since then come last."""
    manager = font_manager.fontManager
    yield from _usable(manager.ttflist)

    listed_count = len(manager.ttflist)
    listed_paths = {entry.fname for entry in manager.ttflist}
    for path in sorted(set(font_manager.findSystemFonts()) - listed_paths):
        with contextlib.suppress(OSError, RuntimeError):
            manager.addfont(path)
    yield from _usable(manager.ttflist[listed_count:])


def _usable(entries: list[FontEntry]) -> list[FontEntry]:
    """Return the upright fonts among the `entries`, with the most suitable first."""

    def rank(entry: FontEntry) -> tuple[bool, bool, str]:
        is_preferred = any(word in entry.name for word in _PREFERRED_WORDS)
        return entry.weight != _REGULAR_WEIGHT, not is_preferred, entry.name

    # The Last Resort font claims every character, and draws a box for each.
    return sorted((entry for entry in entries if entry.style == "normal" and "Last" not in entry.name), key=rank)
