"""Compares the names that users type with those that exist, and suggests the nearest."""

import unicodedata
from collections.abc import Iterable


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
