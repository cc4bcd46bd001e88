"""The number that a file says it writes for a missing value, as in "NULL. -999.25" or "missing_value = -9999"."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from jaxgd.data.tables.rows import Row

_DECLARATION = re.compile(
    r"(?<![a-z])(?:null|missing|no[ _]?data|(?:fill|bad)(?=[ _]?[a-z]))(?:[ _]?(?:values?|data|code|flag))?"
    r"""(?: is| are)?[\s.:=,;"]+(?P<number>[-+]?\d+(?:\.\d*)?(?:e[-+]?\d+)?)(?![\w.]|,\d)""",
    re.IGNORECASE,
)
# A code is made of nines, or is at least this large, as -32768 and 1e20 are. The 3 of "Missing: 3" is a count.
_SMALLEST_CODE_WITHOUT_NINES = 2**15 - 1
_NINES = re.compile(r"-9\.?9.*|\+?9\.?99+(?:\.9*0*)?(?:e.*)?", re.IGNORECASE)  # as -999.25 and 999.9, but not 99.5


class MissingCode(NamedTuple):
    value: float
    line: int  # where it is declared, counted from 0


def declared_missing_code(rows_above: Iterable[Row]) -> MissingCode | None:
    for row in rows_above:
        if declaration := _DECLARATION.search(row.text):
            value = float(declaration["number"])
            is_nines = _NINES.fullmatch(declaration["number"])
            if is_nines or abs(value) >= _SMALLEST_CODE_WITHOUT_NINES:
                return MissingCode(value, row.line)
    return None
