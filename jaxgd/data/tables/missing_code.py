"""Find the number that a file declares as its code for a missing value.

Instruments and archives write lines such as ``NULL. -999.25`` or ``missing_value = -9999`` above the table. The reader
replaces that number with NaN. A number that is never declared is always taken as data.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from jaxgd.data.tables.rows import Row
from jaxgd.data.tables.tolerances import MIN_MISSING_CODE_WITHOUT_NINES

# A phrase such as "null", "no data" or "fill value", then punctuation, then the number.
_DECLARATION = re.compile(
    r"(?<![a-z])(?:null|missing|no[ _]?data|(?:fill|bad)(?=[ _]?[a-z]))(?:[ _]?(?:values?|data|code|flag))?"
    r"""(?: is| are)?[\s.:=,;"]+(?P<number>[-+]?\d+(?:\.\d*)?(?:e[-+]?\d+)?)(?![\w.]|,\d)""",
    re.IGNORECASE,
)
# The customary codes made of nines: -999.25 and 999.9, but not 99.5.
_NINES = re.compile(r"-9\.?9.*|\+?9\.?99+(?:\.9*0*)?(?:e.*)?", re.IGNORECASE)


class MissingCode(NamedTuple):
    """A number that stands for a missing value, and the line that declares it, counted from 0."""

    value: float
    line: int


def declared_missing_code(rows_above: Iterable[Row]) -> MissingCode | None:
    """Return the first plausible code that the lines above a table declare, or None."""
    for row in rows_above:
        if declaration := _DECLARATION.search(row.raw):
            value = float(declaration["number"])
            if _NINES.fullmatch(declaration["number"]) or abs(value) >= MIN_MISSING_CODE_WITHOUT_NINES:
                return MissingCode(value=value, line=row.line)
    return None
