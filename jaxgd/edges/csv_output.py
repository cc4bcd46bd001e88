"""Columns as CSV: numbers to the last bit, and text that no spreadsheet takes for a formula."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

ROWS_PER_BLOCK = 2**15  # so that the text of a long table is never held whole
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_NEEDS_QUOTES = re.compile(r'[,";\t\r\n]')  # some spreadsheets split at semicolons and tabs

Columns = Sequence[tuple[str, np.ndarray]]


def distinct(columns: Columns) -> list[tuple[str, np.ndarray]]:
    """A name that an earlier column has gets a trailing underscore."""
    unique: dict[str, np.ndarray] = {}
    for name, column in columns:
        while name in unique:
            name += "_"
        unique[name] = column
    return list(unique.items())


def blocks(columns: Columns) -> Iterator[str]:
    """The header, and then the rows, in whole lines. A missing value is an empty cell."""
    yield ",".join(_text(name) for name, _ in columns) + "\n"
    for start in range(0, len(columns[0][1]), ROWS_PER_BLOCK):
        cells = [_cells(column[start : start + ROWS_PER_BLOCK]) for _, column in columns]
        yield "\n".join(map(",".join, zip(*cells, strict=True))) + "\n"


def _cells(column: np.ndarray) -> list[str]:
    if column.dtype.kind not in "fiub":
        return list(map(_text, column.tolist()))
    cells = list(map(repr, column.tolist()))
    for row in np.flatnonzero(np.isnan(column)).tolist():
        cells[row] = ""
    return cells


def _text(value: Any) -> str:
    text = "" if value is None else str(value)
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
