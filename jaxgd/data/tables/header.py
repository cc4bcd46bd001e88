"""The ways to read a line as the names of columns, and to line those up with the fields of the rows."""

import re
from collections.abc import Iterator

from jaxgd.data.tables.cells import GAP, NUMBER, WORD
from jaxgd.data.tables.marks import COMMENT_MARKS, split_mark, stands_apart
from jaxgd.data.tables.rows import SPACES, UNIT, Row, Run, filled_width
from jaxgd.names import fold

UNFIT, FROM_ONE_END, EXACT = range(3)  # how names and fields line up
_LABEL = re.compile(r"\s*(#[A-Z]\s|[^:=]*[:=]\s*)")  # as in "Data:  y  x"
# The names of last columns that rows often leave out.
_REMARKS = re.compile(r"(comment|note|remark|annotation|description|message|event|marker|label|flag|status)s?", re.I)
_NOT_IN_NAMES = ("#", "//", "!", ";")  # marks that are no part of a name that they touch, as the % of %RH is


def is_units(row: Row, above: list[Row]) -> bool:
    texts = [cell.strip() for cell in row.cells if cell.strip()]
    units = sum(bool(UNIT.fullmatch(text)) for text in texts)
    return (
        row.holds_formats
        or units == len(texts)
        or (units > 1 and any(other.width == row.width for other in above[-1:]))
    )


def spellings(row: Row, run: Run, separator: str, hints: list[str]) -> Iterator[list[str]]:
    """The ways to read a line as names, likeliest first: without a label or a mark, or split otherwise."""
    first, *rest = row.cells
    mark, unmarked = ("", first) if fold(first) in hints else split_mark(first)
    unmarked = unmarked.strip('"')
    is_label = bool(_LABEL.fullmatch(unmarked)) and not all(map(_LABEL.fullmatch, rest))
    is_prefix = bool(rest) and (is_label or (bool(mark) and not unmarked))
    if is_prefix or (_is_keyword(mark, unmarked, hints) and filled_width(rest) == run.width > 0):
        yield rest
    # Between spaces a prefix is never a name. In a cell of its own it may head a column, as # does the rows' numbers.
    may_be_name = not is_prefix or separator != SPACES or fold(first) in hints
    if may_be_name:
        is_without_mark = mark in _NOT_IN_NAMES or stands_apart(first) or fold(unmarked) in hints
        yield [unmarked if is_without_mark and unmarked else first, *rest]
    if (label := _LABEL.match(unmarked)) and fold(unmarked[label.end() :]) in hints:
        yield [unmarked[label.end() :], *rest]
    if mark and rest and unmarked:
        yield [cell.lstrip(f"{mark} ") for cell in row.cells]
    if separator == SPACES or row.width == 1:
        text = row.text if rest else first
        if may_be_name or not is_label:
            yield from _split_otherwise(split_mark(text)[1])
        if label := _LABEL.match(text):
            yield from _split_otherwise(text[label.end() :])


def _is_keyword(mark: str, word: str, hints: list[str]) -> bool:
    """Whether a mark and a word, such as ~A or $DATA, may open the line of names and be none of them.

    After a comment's mark a longer word is rather the first name, as in "#time".
    """
    return bool(mark) and fold(word) not in hints and (len(word) == 1 or mark not in COMMENT_MARKS)


def _split_otherwise(text: str) -> Iterator[list[str]]:
    """Names that have spaces in them, or commas between them."""
    for gap in r"\s{2,}|\t", r"\s+(?![\s(\[])", r"\s*[,;]\s*":
        if len(names := re.split(gap, text.strip())) > 1:
            yield [name.strip('"') for name in names]


def lined_up(names: list[str], run: Run, separator: str) -> tuple[list[str], int]:
    """A name for each field, and how well they fit."""
    named, fields = filled_width(names), len(run.kinds)
    if 0 < run.width <= len(names) and 0 < named <= fields and (named > 1 or run.width == 1):
        return names[: max(named, run.width)], EXACT
    names = names[: named or 1]
    if named > fields > 1 and (separator != SPACES or _ends_in_remarks(names, run)):
        return names, FROM_ONE_END
    if run.width == named + 1 > 2:
        labels = [row.cells[0].strip() for row in run.rows]
        if _are_row_names(labels, run, separator):
            return ["", *names], FROM_ONE_END
        if run.kinds[named] != NUMBER and not all(map(str.isdigit, labels)) and separator != SPACES:
            return [*names, ""], FROM_ONE_END
    return names, UNFIT


def _ends_in_remarks(names: list[str], run: Run) -> bool:
    """Whether the names that no field is left for are of last columns that the rows leave out.

    Between spaces this needs proof, since one name may be two words, or the first word may be a label.
    """
    return run.widest_remark == len(names) or all(map(_REMARKS.fullmatch, names[len(run.kinds) :]))


def may_be_shifted(names: list[str], run: Run, used: frozenset[int]) -> bool:
    """Of more names than fields: whether the first could be a label, as well as the last a column left out."""
    has_proof = 0 in used or run.widest >= len(names) or run.kinds.startswith(GAP) or _ends_in_remarks(names, run)
    return not has_proof


def _are_row_names(labels: list[str], run: Run, separator: str) -> bool:
    """Whether the first fields only name their rows, as R and pandas write them, or only indent them."""
    # Between commas, whole numbers may be the two halves of a decimal.
    if len(set(labels)) < len(labels) or (separator == "," and not any("." in row.text for row in run.rows)):
        return not any(labels)
    counts = any(labels == [str(i) for i in range(start, start + len(labels))] for start in (0, 1))
    is_quoted = run.rows[0].text.lstrip().startswith('"') and (labels[0].isdigit() or separator == SPACES)
    may_end_in_flag = separator != SPACES and run.kinds[run.width - 1] != NUMBER
    return run.kinds[0] in (WORD, GAP) or is_quoted or (counts and not may_end_in_flag)
