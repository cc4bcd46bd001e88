"""The errors of converting a column, and the helpers that put a cell and its location into a message."""

from typing import Any

from jaxgd.errors import InputError
from jaxgd.messages import Message

# The characters of a cell that a message shows: enough to recognise it, and short enough for one line.
MAX_QUOTED_LENGTH = 40


class NotANumber(InputError):
    """A column holds something other than numbers or times. `read_table` returns such a column as text.

    Attributes:
        row: the first row that could not be converted, counted from 0. The table turns it into a line number.
    """

    def __init__(self, text: str, /, code: str = "", *, row: int = 0, **fields: Any) -> None:
        super().__init__(text, code, **fields)
        self.row = row


class AmbiguousTime(NotANumber):
    """A column of dates or durations could be read in two ways."""


def quoted(value: object) -> str:
    """Return a cell as messages show it: in quotes, with control characters escaped, and cut short."""
    text = str(value)
    shown = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text[:MAX_QUOTED_LENGTH])
    ellipsis = "…" if len(text) > MAX_QUOTED_LENGTH else ""
    return f'"{shown}{ellipsis}"'


def located(location: str, cause: Message) -> Message:
    """Return the message `cause` with `location` in front of it. The result keeps the code of `cause`."""
    return Message("{location}: {cause}", code=cause.code, location=location, cause=cause)
