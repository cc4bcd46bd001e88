"""Refuses work that would not fit in this machine's memory."""

import functools
import os

from jaxgd.errors import InputError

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
            "{what} would need {needed:,.1f} GB of memory, and this machine has {total:,.1f} GB. {remedy}",
            code="too_much_memory",
            what=what,
            needed=2 * size / 1e9,
            total=total / 1e9,
            remedy=remedy,
        )
