"""The one error and the one warning that jaxgd raises, and how they reach the user."""

import contextlib
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from jaxgd.messages import Message

# Control codes, lone surrogates, and the marks that break a line or reverse its direction.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class _Coded:
    """Gives an exception the code and the fields of its `Message`."""

    message: Message

    def __init__(self, text: object = "", /, code: str = "", **fields: Any) -> None:
        """`text` is a whole `Message`, or the template of one."""
        self.message = text if isinstance(text, Message) else Message(str(text), code, **fields)
        super().__init__(self.message)  # type: ignore[call-arg]

    @property
    def code(self) -> str:
        """A short name for the cause, which stays the same when the wording changes."""
        return self.message.code

    @property
    def fields(self) -> dict[str, Any]:
        """The names and figures in the message, by name."""
        return self.message.fields


class InputError(_Coded, ValueError):
    """The model, the data or an option cannot be used. The message gives the cause and the way out.

    Attributes:
        message: the text, as a `Message`. Its `code` and its `fields` are attributes here too.
    """


class FitWarning(_Coded, UserWarning):
    """A reason to doubt a fit. The same sentence stands in the fit's report.

    Attributes:
        message: the text, as a `Message`. Its `code` and its `fields` are attributes here too.
    """

    def __str__(self) -> str:
        """Return the text with control codes written out, so that a label in it cannot steer the terminal."""
        return visible(str(self.message))


def escaped(mark: str) -> str:
    return mark.encode("unicode_escape").decode()


def visible(text: str) -> str:
    """With each control code written out, as ``\\x1b``."""
    return _CONTROLS.sub(lambda found: escaped(found[0]), text)


def warn(text: str, /, code: str = "", **fields: Any) -> None:
    """Issue a `FitWarning` from the user's own line. `text` is a whole `Message`, or the template of one."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("jaxgd.", "numpy.")):
        level, frame = level + 1, frame.f_back
    warnings.warn(FitWarning(text, code, **fields), stacklevel=level)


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
