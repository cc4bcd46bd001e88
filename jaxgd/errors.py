"""The one error and the one warning that jaxgd raises, and the pieces that their messages share."""

from collections.abc import Iterable


class InputError(ValueError):
    """The model, the data or an option cannot be used. The message gives the cause and the way out."""


class FitWarning(UserWarning):
    """A reason to doubt a fit. The same sentence stands in the fit's report."""


def listed(names: Iterable[object], most: int = 12) -> str:
    """``a, b and c``, cut short after `most` entries."""
    words = [str(name) for name in names]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(number: int, noun: str) -> str:
    """``1 row``, ``2,000 rows``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
