"""The one error and the one warning that jaxgd raises, and what their checks and messages share."""

import contextlib
import functools
import os
import re
import sys
import threading
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

# Control codes, lone surrogates, and the marks that break a line or reverse its direction.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class InputError(ValueError):
    """The model, the data or an option cannot be used. The message gives the cause and the way out."""


class FitWarning(UserWarning):
    """A reason to doubt a fit. The same sentence stands in the fit's report."""


def escaped(mark: str) -> str:
    return mark.encode("unicode_escape").decode()


def visible(text: str) -> str:
    """With each control code written out, as ``\\x1b``."""
    return _CONTROLS.sub(lambda found: escaped(found[0]), text)


def warn(text: str) -> None:
    """Issue a `FitWarning` from the user's own line. It may quote a label, which must not steer their terminal."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("jaxgd.", "numpy.")):
        level, frame = level + 1, frame.f_back
    warnings.warn(visible(text), FitWarning, stacklevel=level)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Ignore the warnings of this thread. `warnings.catch_warnings` would swallow those of every other one too."""
    entry: Any = "ignore", _InThread(threading.get_ident()), Warning, None, 0
    filters: Any = warnings.filters
    filters.insert(0, entry)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # the filters were reset meanwhile
            filters.remove(entry)


class _InThread:
    """Stands in a filter for the pattern of a message, and matches whatever one thread issues."""

    def __init__(self, thread: int) -> None:
        self.thread = thread

    def match(self, message: str) -> bool:
        return threading.get_ident() == self.thread


def listed(names: Iterable[object], most: int = 12) -> str:
    """``a, b and c``, cut short after `most` entries."""
    words = [str(name) for name in names]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(number: int, noun: str) -> str:
    """``1 row``, ``2,000 rows``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tidy(name: str) -> str:
    """The name without stray spaces, in one Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).split())


def fold(name: str) -> str:
    """The name as it is compared when letter case is ignored."""
    return tidy(name).casefold()


def nearest(name: str, choices: Iterable[str], cutoff: float = 0.5) -> str | None:
    """The choice that is spelled most like `name`, if any comes close."""
    import difflib

    folded = {fold(choice): choice for choice in choices}
    matches = difflib.get_close_matches(fold(name), folded, n=1, cutoff=cutoff)
    return folded[matches[0]] if matches else None


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown name, or nothing."""
    match = nearest(name, choices)
    return "" if match is None else f' Did you mean "{match}"?'


# Where the system does not say how much memory it has.
ASSUMED_BYTES = 16 * 2**30


@functools.cache
def _total() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else ASSUMED_BYTES


def require_memory(size: float, what: str, remedy: str) -> None:
    """Raise `InputError` if `what`, of `size` bytes, would take over half the machine's memory.

    Half, because a result exists twice while it is handed over.
    """
    total = _total()
    if 2 * size > total:
        raise InputError(
            f"{what} would need {2 * size / 1e9:,.1f} GB of memory, and this machine has {total / 1e9:,.1f} GB. "
            + remedy
        )
