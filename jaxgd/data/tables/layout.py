"""The record of where a table stands in a file, and the merit by which two such records are compared.

`layout_search.py` finds the layout from the first lines of a file. `body.py` then applies it to all the lines.
"""

from dataclasses import dataclass
from typing import NamedTuple

from jaxgd.data.tables.comments import Comments
from jaxgd.data.tables.header import Alignment, may_be_shifted
from jaxgd.data.tables.missing_code import MissingCode
from jaxgd.data.tables.rows import Row
from jaxgd.data.tables.runs import RowRun


class HintMatch(NamedTuple):
    """Which of the names that the caller is looking for a layout has. It compares as a tuple, and larger is better."""

    has_target: bool  # the first hint, which is the left side of the formula
    has_long_name: bool  # a hint that is too long to stand in a title by chance
    strength: float  # 1 for any hint in a header, ½ for x and y given to columns with no header, and otherwise 0


class Merit(NamedTuple):
    """How plausible a layout is. It compares as a tuple: the strongest evidence comes first, and larger is better."""

    is_aligned: bool  # whether the names line up with the fields at all
    hint_match: HintMatch
    is_split: bool  # false if there is only one name and it holds a separator, so that the wrong one was used
    hint_count: int  # how many hints are among the names, if those line up exactly
    run_score: float
    has_no_numbers: bool  # whether no cell of the header is a number
    alignment: Alignment


@dataclass(frozen=True)
class TableLayout:
    """One reading of a file: its separator, its header and the pattern of its rows.

    Attributes:
        names: the name of each field, or "" for a field that has none.
        header: the line that holds the names, or None if there is no header.
        run: the first rows below the header, which set the pattern for the others.
        comments: tells comments from rows.
        separator: the character between cells.
        first_line: the first line that may be data, counted from 0.
        merit: how plausible this reading is.
        assumption: a sentence for the fit's report if something had to be assumed, or "".
        hinted_indices: the columns that the caller is looking for.
        missing_code: the number that the file declares to stand for a missing value, if any.
    """

    names: list[str]
    header: Row | None
    run: RowRun
    comments: Comments
    separator: str
    first_line: int
    merit: Merit
    assumption: str = ""
    hinted_indices: frozenset[int] = frozenset()
    missing_code: MissingCode | None = None

    @property
    def is_empty(self) -> bool:
        """Whether it has neither rows nor names."""
        return not (self.run.rows or any(self.names))

    @property
    def has_too_many_names(self) -> bool:
        """Whether there are more names than fields, and nothing shows which of the names have no field."""
        if not self.run.rows or len(self.names) <= len(self.run.kinds):
            return False
        return not self.merit.is_aligned or may_be_shifted(self.names, self.run, self.hinted_indices)
