"""Read a line as the names of columns, and align those names with the fields of the rows.

One line can be read in several ways: ``# Columns: t v`` may hold two, three or four names. `candidate_names` lists the
readings, and `align` says how well each fits the rows. `layout_search.py` chooses among them.

`hints` are always the names that the caller is looking for, folded with `jaxgd.names.fold`.
"""

import enum
import re
from collections.abc import Iterator

from jaxgd.data.tables.cells import MISSING, NUMBER, WORD
from jaxgd.data.tables.markers import COMMENT_MARKERS, has_detached_marker, split_marker
from jaxgd.data.tables.rows import SPACES, UNIT, Row, filled_width
from jaxgd.data.tables.runs import RowRun
from jaxgd.names import fold

# A caption in front of the names, as in "Data:  y  x", "VARIABLES = y x" or "#L y x".
_CAPTION = re.compile(r"\s*(#[A-Z]\s|[^:=]*[:=]\s*)")
# The usual names of a last column of remarks, which rows often leave out.
_REMARK_NAME = re.compile(
    r"(comment|note|remark|annotation|description|message|event|marker|label|flag|status)s?", re.IGNORECASE
)
# These markers are never part of a name that they touch. Others may be, as the % of %RH is.
_MARKERS_OUTSIDE_NAMES = ("#", "//", "!", ";")
# Other ways to split a header: at wide gaps, at spaces that precede no unit in brackets, and at commas or semicolons.
_OTHER_NAME_SEPARATORS = (r"\s{2,}|\t", r"\s+(?![\s(\[])", r"\s*[,;]\s*")


class Alignment(enum.IntEnum):
    """How well the names of a header line up with the fields of the rows. Larger is better."""

    NONE = 0
    FROM_ONE_END = 1  # the counts differ, and there is a plausible reason
    EXACT = 2


def is_units_row(row: Row, rows_above: list[Row]) -> bool:
    """Return whether `row` gives the units or the formats of the columns, and so is probably not the header."""
    filled_cells = [cell.strip() for cell in row.cells if cell.strip()]
    unit_count = sum(bool(UNIT.fullmatch(cell)) for cell in filled_cells)
    follows_row_of_same_width = bool(rows_above) and rows_above[-1].width == row.width
    return row.holds_formats or unit_count == len(filled_cells) or (unit_count > 1 and follows_row_of_same_width)


def candidate_names(row: Row, run: RowRun, separator: str, hints: list[str]) -> Iterator[list[str]]:
    """Yield the lists of names that `row` could stand for above `run`, the likeliest first."""
    first, *rest = row.cells
    marker, unmarked = ("", first) if fold(first) in hints else split_marker(first)
    unmarked = unmarked.strip('"')
    is_caption = bool(_CAPTION.fullmatch(unmarked)) and not all(map(_CAPTION.fullmatch, rest))
    is_lone_marker = bool(marker) and not unmarked
    is_prefix = bool(rest) and (is_caption or is_lone_marker)

    # Without the first cell: "Data: y x", "# y x" or "~A y x".
    if is_prefix or (_is_keyword(marker, unmarked, hints) and filled_width(rest) == run.width > 0):
        yield rest

    # With the first cell. Between spaces a prefix is never a name. In a cell of its own it may head a column, as #
    # heads the row numbers.
    first_may_be_name = not is_prefix or separator != SPACES or fold(first) in hints
    if first_may_be_name:
        drops_marker = marker in _MARKERS_OUTSIDE_NAMES or has_detached_marker(first) or fold(unmarked) in hints
        yield [unmarked if drops_marker and unmarked else first, *rest]

    # Without a caption inside the first cell: "Definition=y, x".
    caption = _CAPTION.match(unmarked)
    if caption and fold(unmarked[caption.end() :]) in hints:
        yield [unmarked[caption.end() :], *rest]

    # Without a marker before each name: "#y #x".
    if marker and rest and unmarked:
        yield [cell.lstrip(f"{marker} ") for cell in row.cells]

    # Split at other separators than the rows are.
    if separator == SPACES or row.width == 1:
        line = row.raw if rest else first
        if first_may_be_name or not is_caption:
            _, unmarked_line = split_marker(line)
            yield from _split_at_other_separators(unmarked_line)
        if caption := _CAPTION.match(line):
            yield from _split_at_other_separators(line[caption.end() :])


def _is_keyword(marker: str, word: str, hints: list[str]) -> bool:
    """Return whether a marker and a word, such as ~A or $DATA, may begin the header without being a name.

    After a comment marker, a word of several letters is more likely the first name, as in "#time".
    """
    return bool(marker) and fold(word) not in hints and (len(word) == 1 or marker not in COMMENT_MARKERS)


def _split_at_other_separators(line: str) -> Iterator[list[str]]:
    """Yield the names in `line`, supposing that they hold spaces or have commas between them."""
    for pattern in _OTHER_NAME_SEPARATORS:
        names = re.split(pattern, line.strip())
        if len(names) > 1:
            yield [name.strip('"') for name in names]


def align(names: list[str], run: RowRun, separator: str) -> tuple[list[str], Alignment]:
    """Return the names in the order of the fields of `run`, with "" for a field that has none, and how they fit."""
    name_count = filled_width(names)
    field_count = len(run.kinds)
    covers_filled_fields = 0 < run.width <= len(names)
    each_name_has_field = 0 < name_count <= field_count
    if covers_filled_fields and each_name_has_field and (name_count > 1 or run.width == 1):
        return names[: max(name_count, run.width)], Alignment.EXACT

    names = names[: name_count or 1]
    rows_omit_last_columns = name_count > field_count > 1 and (separator != SPACES or _ends_in_remarks(names, run))
    if rows_omit_last_columns:
        return names, Alignment.FROM_ONE_END

    has_one_unnamed_field = name_count > 1 and run.width == name_count + 1
    if has_one_unnamed_field:
        first_cells = [row.cells[0].strip() for row in run.rows]
        if _are_row_names(first_cells, run, separator):
            return ["", *names], Alignment.FROM_ONE_END
        ends_in_flag = run.kinds[name_count] != NUMBER and separator != SPACES
        if ends_in_flag and not all(map(str.isdigit, first_cells)):
            return [*names, ""], Alignment.FROM_ONE_END
    return names, Alignment.NONE


def _ends_in_remarks(names: list[str], run: RowRun) -> bool:
    """Return whether the names beyond the last field are those of remarks, which most rows leave out.

    Between spaces this needs evidence, since one name may be two words, or the first word may be a caption.
    """
    surplus_names = names[len(run.kinds) :]
    return run.max_remark_width == len(names) or all(map(_REMARK_NAME.fullmatch, surplus_names))


def may_be_shifted(names: list[str], run: RowRun, hinted_indices: frozenset[int]) -> bool:
    """Return whether, of more names than fields, the surplus one could be the first as well as the last."""
    first_is_a_name = 0 in hinted_indices or run.kinds.startswith(MISSING)
    last_is_left_out = run.max_line_width >= len(names) or _ends_in_remarks(names, run)
    return not (first_is_a_name or last_is_left_out)


def _are_row_names(first_cells: list[str], run: RowRun, separator: str) -> bool:
    """Return whether the first field only names the rows, as R and pandas write it, or only indents them."""
    has_repeats = len(set(first_cells)) < len(first_cells)
    may_be_split_decimals = separator == "," and not any("." in row.raw for row in run.rows)
    if has_repeats or may_be_split_decimals:
        return not any(first_cells)
    are_row_numbers = any(
        first_cells == [str(number) for number in range(start, start + len(first_cells))] for start in (0, 1)
    )
    are_quoted = run.rows[0].raw.lstrip().startswith('"') and (first_cells[0].isdigit() or separator == SPACES)
    may_end_in_flag = separator != SPACES and run.kinds[run.width - 1] != NUMBER
    return run.kinds[0] in (WORD, MISSING) or are_quoted or (are_row_numbers and not may_end_in_flag)
