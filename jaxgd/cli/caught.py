"""Collect the library's warnings, so that the command can print each of them once and in its own words."""

import contextlib
import warnings
from collections.abc import Iterator

from jaxgd.errors import FitWarning
from jaxgd.messages import Message


@contextlib.contextmanager
def caught_warnings() -> Iterator[list[Message]]:
    """Hide all warnings in the block. When it ends, the list holds the distinct messages of the `FitWarning`s."""
    messages: list[Message] = []
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always", FitWarning)
        yield messages
    messages += dict.fromkeys(record.message.message for record in records if isinstance(record.message, FitWarning))
