"""Named columns as CSV text that is safe to open in a spreadsheet and to print in a terminal.

Numbers keep all their digits, dates are ISO 8601, and a missing value is an empty cell. Labels come from the user's
data, so one that a spreadsheet would run as a formula gets a leading apostrophe, and control codes are written out.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence

import numpy as np

from jaxgd.errors import visible

# A name and a (rows,) array.
NamedColumn = tuple[str, np.ndarray]

# The text is made in blocks of this many rows, so that a long table is never held whole.
ROWS_PER_BLOCK = 2**15

# How a cell begins that a spreadsheet would take for a formula. Some also accept the full-width signs.
_FORMULA_START = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# Some spreadsheets split an unquoted cell at these, as well as at commas.
_OTHER_SEPARATORS = re.compile("[;\t]")


def distinct(columns: Sequence[NamedColumn]) -> list[NamedColumn]:
    """Return the `columns` with underscores appended to each name that an earlier column has."""
    by_name: dict[str, np.ndarray] = {}
    for name, values in columns:
        while name in by_name:
            name += "_"
        by_name[name] = values
    return list(by_name.items())


def blocks(columns: Sequence[NamedColumn]) -> Iterator[str]:
    """Yield the header, and then the rows in blocks of whole lines."""
    yield _lines([np.array([name], dtype=object) for name, _ in columns])
    arrays = [_dates_as_text(values) if values.dtype.kind == "M" else values for _, values in columns]
    for start in range(0, len(arrays[0]), ROWS_PER_BLOCK):
        yield _lines([values[start : start + ROWS_PER_BLOCK] for values in arrays])


def _lines(arrays: list[np.ndarray]) -> str:
    """Return a line of CSV for each row of the (rows,) `arrays`."""
    cell_columns = []
    quotes_all_text = False
    for values in arrays:
        if values.dtype.kind in "fiub":
            is_nan = values != values
            cell_columns.append(np.where(is_nan, np.array(None), values).tolist())
        else:
            cells = [_safe_text(value) for value in values.tolist()]
            quotes_all_text = quotes_all_text or bool(_OTHER_SEPARATORS.search("".join(cells)))
            cell_columns.append(cells)
    file = io.StringIO()
    writer = csv.writer(
        file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC if quotes_all_text else csv.QUOTE_MINIMAL
    )
    writer.writerows(zip(*cell_columns, strict=True))
    return file.getvalue()


def _dates_as_text(dates: np.ndarray) -> np.ndarray:
    """Return ISO text to the day, or else to the second, if that loses nothing. Otherwise it has the dates' unit."""
    is_missing = np.isnat(dates)
    known = dates[~is_missing]
    unit = next((unit for unit in ("M8[D]", "M8[s]") if (known.astype(unit) == known).all()), dates.dtype)
    return np.where(is_missing, "", dates.astype(unit).astype(str))


def _safe_text(value: object) -> str:
    """Return a cell that is no formula, and has no control codes other than tabs and line breaks."""
    text = "" if value is None else str(value)
    if _FORMULA_START.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    return text if text.isprintable() else re.sub(r"[^\t\n]+", lambda part: visible(part[0]), text)
