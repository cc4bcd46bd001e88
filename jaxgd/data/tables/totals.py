"""Detect a row of totals or of means, which would be fitted as a large outlier if it were taken for data.

There are two tests. A *labelled* summary has a word such as Total or Average, and numbers that follow from the other
rows. The word alone is not enough, since it may name a category. An *unlabelled* total is a last row in which every
number is the sum of its column. Only the first and the last rows of a table are examined.
"""

import re
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxgd.data.tables.cells import NUMBER, kind_of
from jaxgd.data.tables.tolerances import (
    LABELLED_TOTAL_RTOL,
    LABELLED_TOTAL_STD_TOLERANCE,
    MIN_UNLABELLED_TOTAL_TERMS,
    UNLABELLED_TOTAL_RTOL,
)
from jaxgd.errors import InputError

if TYPE_CHECKING:
    from jaxgd.data.tables.grid import Grid

# What spreadsheets call a sum, in several languages.
_SUM_LABEL = re.compile(
    r"(grand |sub-? ?)?totals?|sum|summe|gesamt(summe)?|insgesamt|total[et]|totaal|somme|suma|итого|всего"
    r"|合計|合计|总计|総計|小計|합계"
)
# The same for any summary statistic.
_SUMMARY_LABEL = re.compile(
    rf"{_SUM_LABEL.pattern}|average|avg|mean|mittelwert|moyenne|平均|median|m(in|ax)(imum)?|sd|std?dev|std"
)
# Of the rows with one label, this many must be summaries. Two tell subtotals from a category of that name.
_ROWS_CHECKED_PER_LABEL = 2


class LabelledSummary(NamedTuple):
    """A row of the table, counted from 0, that summarises other rows, and its label in lower case."""

    row: int
    label: str


def find_labelled_summary(grid: "Grid") -> LabelledSummary | None:
    """Return the first row of `grid` whose label and numbers both show it to be a summary, or None."""
    words_by_row = {row: [cell.strip(" :*").casefold() for cell in cells] for row, cells in grid.sampled_rows.items()}
    label_by_row = {
        row: word for row, words in words_by_row.items() for word in words if _SUMMARY_LABEL.fullmatch(word)
    }
    for label in dict.fromkeys(label_by_row.values()):
        rows = [row for row in label_by_row if label_by_row[row] == label]
        label_begins_row = next(filter(None, words_by_row[rows[0]])) == label
        is_first_or_last_only = rows in ([0], [len(grid.row_lines) - 1])
        is_grand_total = bool(_SUM_LABEL.fullmatch(label)) and label_begins_row and is_first_or_last_only
        if all(
            _row_is_summary(grid, row, label, list(label_by_row), is_grand_total)
            for row in rows[:_ROWS_CHECKED_PER_LABEL]
        ):
            return LabelledSummary(row=rows[0], label=label)
    return None


def _row_is_summary(grid: "Grid", row: int, label: str, labelled_rows: list[int], is_grand_total: bool) -> bool:
    """Return whether `row` summarises the rows since the last labelled one, or all the rows that have no label.

    For a grand total one column is enough, since it may repeat others, such as the year.
    """
    section_start = max((other + 1 for other in labelled_rows if other < row), default=0)

    def column_agrees(index: int) -> bool:
        values = _numbers_or_nan(grid, index)
        sections = values[section_start:row], np.delete(values, labelled_rows)
        return any(_value_is_summary(values[row], section, label, is_grand_total) for section in sections)

    indices = _number_indices(grid, row)
    if is_grand_total:
        return any(map(column_agrees, indices))
    return bool(indices) and all(map(column_agrees, indices))


def _value_is_summary(value: float, section: np.ndarray, label: str, is_grand_total: bool) -> bool:
    """Return whether `value` is, up to rounding, the statistic that `label` names of `section`, of shape (rows,)."""
    section = section[np.isfinite(section)]
    if len(section) < 2:
        return False
    with np.errstate(all="ignore"):
        excess = value - _statistic(label, section)
        tolerance = LABELLED_TOTAL_RTOL * abs(value) + LABELLED_TOTAL_STD_TOLERANCE * section.std()
        may_include_hidden_rows = is_grand_total and excess > 0 and section.min() > 0
        return bool(abs(excess) <= tolerance or may_include_hidden_rows)


def _statistic(label: str, values: np.ndarray) -> float:
    """Return the sum, the minimum or the maximum of `values` if `label` names one of those, and otherwise the mean."""
    if _SUM_LABEL.fullmatch(label):
        return values.sum()
    if label.startswith("min"):
        return values.min()
    if label.startswith("max"):
        return values.max()
    return values.mean()


def ends_in_unlabelled_total(grid: "Grid", values: np.ndarray) -> bool:
    """Return whether the last row of `grid` has several numbers, and each is the sum of its column.

    `values`, of shape (rows,), is a column that is already converted. Others are converted only if it ends in its sum.
    """
    if not _ends_in_sum(values):
        return False
    indices = _number_indices(grid, len(values) - 1)
    return len(indices) > 1 and all(_ends_in_sum(_numbers_or_nan(grid, index)) for index in indices)


def _ends_in_sum(values: np.ndarray) -> bool:
    """Return whether the last of `values`, of shape (rows,), is the sum of the others, and those are not too few."""
    terms = values[:-1]
    total = values[-1]
    with np.errstate(all="ignore"):
        is_sum = abs(terms.sum(where=~np.isnan(terms)) - total) < UNLABELLED_TOTAL_RTOL * abs(total)
        return bool(is_sum and np.count_nonzero(abs(terms) > 0) >= MIN_UNLABELLED_TOTAL_TERMS)


def _number_indices(grid: "Grid", row: int) -> list[int]:
    """Return the columns with a number in `row`. The wanted ones come first, since they are the cheapest to check."""
    indices = [index for index, cell in enumerate(grid.sampled_rows[row]) if kind_of(cell) == NUMBER]
    wanted = set(grid.wanted_indices)
    return sorted(indices, key=lambda index: index not in wanted)


def _numbers_or_nan(grid: "Grid", index: int) -> np.ndarray:
    """Return a column as float64 of shape (rows,), which is all NaN if the column cannot be converted."""
    try:
        return grid.floats_at(index)
    except InputError:
        return np.full(len(grid.row_lines), np.nan)
