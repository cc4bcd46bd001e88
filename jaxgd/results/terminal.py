"""Text for a terminal: it prints in any encoding, holds no control codes, and lines up in columns."""

import codecs
import sys
from collections.abc import Sequence

from jaxgd.errors import escaped, visible

# What the report's own symbols become where the encoding lacks them. Any other character is written as an escape.
_ASCII_SPELLINGS = {"±": "+/-", "²": "^2", "χ": "chi", "×": "x", "−": "-", "…": "..."}
_ERROR_HANDLER = "jaxgd.spell"


def _spell_in_ascii(error: UnicodeError) -> tuple[str, int]:
    """Return what replaces the characters that cannot be encoded, and where to go on, as `codecs` asks."""
    assert isinstance(error, UnicodeEncodeError)
    characters = error.object[error.start : error.end]
    return "".join(_ASCII_SPELLINGS.get(character) or escaped(character) for character in characters), error.end


codecs.register_error(_ERROR_HANDLER, _spell_in_ascii)


def printable(text: str) -> str:
    """Return `text` with its control codes written out, and likewise whatever standard output cannot encode."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return visible(text).encode(encoding, _ERROR_HANDLER).decode(encoding)


def aligned(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    """Return a printable line for each row of cells. `sides` has ``<`` or ``>`` for each column, to align it.

    Widths are counted as a terminal shows them: an East Asian character takes two cells, and an accent none.
    """
    from rich.cells import cell_len

    printable_rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*printable_rows, strict=True)]

    def padded(cell: str, side: str, width: int) -> str:
        padding = " " * (width - cell_len(cell))
        return cell + padding if side == "<" else padding + cell

    return ["  ".join(map(padded, row, sides, widths)).rstrip() for row in printable_rows]
