"""Docstrings for the fields of the public named tuples."""

import inspect
import re
from typing import TypeVar

_Class = TypeVar("_Class", bound=type)

# One entry of an "Attributes:" section: its name, and its text with any further lines, which are indented more.
_ATTRIBUTE = re.compile(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)


def documented_fields(named_tuple: _Class) -> _Class:
    """Give each field its entry in the class's "Attributes:" section, in place of "Alias for field number 0"."""
    _, _, section = inspect.cleandoc(named_tuple.__doc__ or "").partition("Attributes:")
    for name, text in _ATTRIBUTE.findall(section):
        sentence = " ".join(text.split())
        getattr(named_tuple, name).__doc__ = sentence[0].upper() + sentence[1:]
    return named_tuple
