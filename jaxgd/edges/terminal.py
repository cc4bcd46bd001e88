"""Text that any terminal shows as it was typed, and in columns that line up."""

import codecs
import re
import sys
import unicodedata
from collections.abc import Sequence

# Control codes, lone surrogates, and the marks that break a line or reverse its direction.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SPELLED = {"±": "+/-", "²": "^2", "χ": "chi", "×": "x", "−": "-", "…": "..."}


def _spell(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    missing = error.object[error.start : error.end]
    return "".join(_SPELLED.get(mark) or _escaped(mark) for mark in missing), error.end


codecs.register_error("jaxgd.spell", _spell)


def _escaped(mark: str) -> str:
    return mark.encode("unicode_escape").decode()


def visible(text: str) -> str:
    """With each control code written out, as ``\\x1b``."""
    return _CONTROLS.sub(lambda found: _escaped(found[0]), text)


def printable(text: str) -> str:
    """`visible`, and with whatever standard output cannot encode spelled out."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return visible(text).encode(encoding, "jaxgd.spell").decode(encoding)


def width(text: str) -> int:
    """In terminal cells: two for a Japanese character, and none for a combining accent."""
    marks = (mark for mark in text if unicodedata.category(mark) not in ("Mn", "Me", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(mark) in "WF") for mark in marks)


def aligned(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    """A line for each row. `sides` has a ``<`` or a ``>`` for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]

    def padded(cell: str, side: str, room: int) -> str:
        gap = " " * (room - width(cell))
        return cell + gap if side == "<" else gap + cell

    return ["  ".join(map(padded, row, sides, widths)).rstrip() for row in cells]
