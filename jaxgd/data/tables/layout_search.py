"""Find the table among the first lines of a text file or a sheet.

A file may hold a title, settings, units and other tables besides the one that is wanted. The search has three steps:

1. Group the lines that hold values into runs.
2. Try each line that is not data as the header of the run below it, in each way that it can be split into names. Also
   try the run with the highest score as a table with no header.
3. Keep the layout with the highest `Merit`. Above all, its names should line up with the fields and include the hints.

`hints` are the names that the caller is looking for. For a fit they are the names in the formula, its target first.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from jaxgd.data.tables.cells import MISSING, NUMBER, TIME, kind_of
from jaxgd.data.tables.comments import Comments
from jaxgd.data.tables.header import Alignment, align, candidate_names, is_units_row
from jaxgd.data.tables.layout import HintMatch, Merit, TableLayout
from jaxgd.data.tables.markers import COMMENT_MARKERS
from jaxgd.data.tables.missing_code import declared_missing_code
from jaxgd.data.tables.rows import RULE_CHARACTERS, SPACES, Row, value_indices
from jaxgd.data.tables.runs import RowRun
from jaxgd.data.tables.tolerances import HEADER_CONTEXT_LINES, MAX_SHORT_NAME_LENGTH
from jaxgd.names import fold

# The names of the columns of a table that has no header.
_DEFAULT_NAMES = ("x", "y", "column3")
# Default names that match the hints rank between a header that matches them, 1, and one that does not, 0.
_DEFAULT_NAME_STRENGTH = 0.5


def find_layout(
    rows: Iterable[Row], separator: str, hints: Sequence[str], *, names_are_given: bool, first_line: int
) -> TableLayout:
    """Return the most plausible layout of `rows`, which were split at `separator`.

    Args:
        rows: the records in which to look, in the order of the file.
        separator: the character at which they were split.
        hints: the names to look for.
        names_are_given: whether the user supplies the names, so that the hints say nothing about the header.
        first_line: the first line that may be data, counted from 0. The header may stand above it.
    """
    rows = [row for row in rows if row.width]
    hints = [] if names_are_given else [fold(hint) for hint in hints]
    runs = _find_runs([row for row in rows if row.line >= first_line and not _is_ignored_in_runs(row)])
    main_run = max(runs, key=lambda run: (len(run.value_indices) > 1, run.score), default=RowRun())

    headerless = _headerless_layout(main_run, separator, hints, first_line, names_are_given)
    with_header = _best_layout_with_header(rows, runs, headerless, hints, names_are_given)
    keeps_header = not runs or _header_is_preferred(with_header, headerless, names_are_given)
    layout = with_header if keeps_header else headerless

    rows_above = [row for row in rows if layout.run.rows and row.line < layout.run.rows[0].line]
    return replace(layout, comments=Comments(layout.run, rows_above), missing_code=declared_missing_code(rows_above))


def _is_ignored_in_runs(row: Row) -> bool:
    """Return whether a run continues across this line. A marker that begins no comment may begin a new section."""
    return row.is_all_missing or (row.is_plain_comment and row.marker in COMMENT_MARKERS)


def _find_runs(rows: list[Row]) -> list[RowRun]:
    """Return the runs of consecutive rows that hold values, in the order of the file."""
    groups = itertools.groupby(rows, lambda row: bool(value_indices(row.kinds)))
    runs = [RowRun(list(group), all_rows=rows) for has_values, group in groups if has_values]
    _discount_settings(runs)
    return runs


def _discount_settings(runs: list[RowRun]) -> None:
    """Set the score of each block of settings to 0 if there is a table of numbers, which may be shorter than they."""
    tables = [run for run in runs if len(run.value_indices) > 1 and len(run.rows) > 1 and not run.may_be_settings]
    if not tables:
        return
    for run in runs:
        is_below_tables = run.rows[0].line > tables[-1].rows[0].line
        may_be_labelled_data = run.label_marker and is_below_tables  # rows such as #A1, below a preamble of numbers
        if run.may_be_settings and not may_be_labelled_data:
            run.score = 0


def _header_is_preferred(with_header: TableLayout, headerless: TableLayout, names_are_given: bool) -> bool:
    """Return whether to take the best layout with a header, and not the one without."""
    # A header that has a hint is kept even if it fits no row. The rows are then reported as ragged.
    if with_header.merit.hint_match.strength:
        return True
    heads_settings = with_header.run is not headerless.run and with_header.run.may_be_settings
    is_only_source_of_names = not (names_are_given or any(headerless.names))
    if is_only_source_of_names and len(with_header.names) > 1 and not heads_settings:
        return True
    return with_header.merit >= headerless.merit


def _headerless_layout(
    run: RowRun, separator: str, hints: list[str], first_line: int, names_are_given: bool
) -> TableLayout:
    """Return the layout in which `run` is the table and has no header.

    Two columns are named x and y. If the hints ask for x or y, so are two columns among empty ones, and the first two
    of three columns between spaces, as gnuplot reads them.
    """
    is_x_y_error = separator == SPACES and run.kinds == NUMBER * 3
    is_x_y = run.kinds.strip(MISSING) in (NUMBER * 2, TIME + NUMBER)
    matches_hints = bool({"x", "y"} & set(hints)) and (is_x_y_error or is_x_y)
    default_indices = (0, 1) if run.width == 2 else ()
    named_indices = run.value_indices if matches_hints else default_indices
    name_by_index = dict(zip(named_indices, _DEFAULT_NAMES, strict=False))

    # Settings must not outscore a table that has another separator. If names are given, they may be what is wanted.
    is_settings = run.may_be_settings and (not names_are_given or run.rows[0].is_assignment)
    strength = _DEFAULT_NAME_STRENGTH if matches_hints else 0
    merit = Merit(
        is_aligned=bool(run.rows),
        hint_match=HintMatch(has_target=False, has_long_name=False, strength=strength),
        is_split=True,
        hint_count=0,
        run_score=0 if is_settings else run.score,
        has_no_numbers=False,
        alignment=Alignment.EXACT,
    )
    ignores_third_column = matches_hints and is_x_y_error
    return TableLayout(
        names=[name_by_index.get(index, "") for index in range(run.width)],
        header=None,
        run=run,
        comments=Comments(run),
        separator=separator,
        first_line=first_line,
        merit=merit,
        assumption="With no header, the first two columns were taken as x and y." if ignores_third_column else "",
    )


class _CandidateLayout(NamedTuple):
    """A layout with a header, and what the position of that header says about it."""

    layout: TableLayout
    is_inside_table: bool  # whether rows of the same table stand above the header
    is_units: bool
    nearness: int  # larger for a header that is nearer to the rows

    def rank(self) -> tuple[object, ...]:
        """Return the key by which candidates are compared: the merit, refined by the position."""
        merit = self.layout.merit
        distinct_name_count = len(set(self.layout.names) - {""})
        return (
            merit.is_aligned,
            merit.hint_match,
            merit.is_split,
            merit.hint_count,
            not self.is_inside_table,
            merit.run_score,
            merit.has_no_numbers,
            merit.alignment,
            not self.is_units,
            distinct_name_count,
            self.nearness,
        )


def _best_layout_with_header(
    rows: list[Row], runs: list[RowRun], headerless: TableLayout, hints: list[str], names_are_given: bool
) -> TableLayout:
    """Return the best layout in which one of `rows` names the run below it, or `headerless` if none can."""
    candidates = []
    for index, row in enumerate(rows if runs else rows[:HEADER_CONTEXT_LINES]):
        run_below = next((run for run in runs if run.rows[-1].line > row.line), RowRun())
        if _is_data(row, run_below, names_are_given):
            continue
        rows_above = rows[max(index - HEADER_CONTEXT_LINES, 0) : index]
        rows_below = rows[index + 1 : index + HEADER_CONTEXT_LINES]
        if run_below.rows:
            is_inside_table = any(
                run_below.matches_strictly(other) for other in rows_above if other.line >= headerless.first_line
            )
        else:
            is_inside_table = bool(runs)  # a footer
        for layout in _layouts_with_header(row, run_below, headerless.separator, hints, headerless.first_line):
            if _is_title(row, layout, rows_below, headerless):
                continue
            if layout.merit.hint_match.strength or not is_inside_table:
                candidate = _CandidateLayout(
                    layout=layout,
                    is_inside_table=is_inside_table,
                    is_units=is_units_row(row, rows_above),
                    nearness=index if runs else -index,  # with no rows at all, the first line is the header
                )
                candidates.append(candidate)
    return max(candidates, key=_CandidateLayout.rank).layout if candidates else headerless


def _is_data(row: Row, run_below: RowRun, names_are_given: bool) -> bool:
    """Return whether `row` cannot be a header. One with values needs a word where `run_below` has a value."""
    if not value_indices(row.kinds):
        return False
    return not run_below.word_indices(row) or (names_are_given and NUMBER in row.kinds)


def _layouts_with_header(
    header: Row, run: RowRun, separator: str, hints: list[str], first_line: int
) -> Iterator[TableLayout]:
    """Yield a layout for each way in which `header` can be read as the names of `run`."""
    has_no_numbers = NUMBER not in map(kind_of, header.cells)
    for written_names in candidate_names(header, run, separator, hints):
        names, alignment = align(written_names, run, separator if header.width > 1 else SPACES)
        hinted_indices = frozenset(index for index, name in enumerate(names) if fold(name) in hints)
        matched_hints = {fold(names[index]) for index in hinted_indices}
        hint_match = HintMatch(
            has_target=bool(hints) and hints[0] in matched_hints,
            has_long_name=any(len(hint) > MAX_SHORT_NAME_LENGTH for hint in matched_hints),
            strength=1 if matched_hints else 0,
        )
        merit = Merit(
            is_aligned=alignment > Alignment.NONE,
            hint_match=hint_match,
            is_split=len(names) > 1 or not re.search(r"[,;\t|]", names[0]),
            hint_count=len(matched_hints) if alignment == Alignment.EXACT else 0,
            run_score=run.score,
            has_no_numbers=has_no_numbers,
            alignment=alignment,
        )
        assumption = ""
        if alignment == Alignment.FROM_ONE_END:
            end = "left" if names[0] == written_names[0] else "right"
            assumption = f"The names were lined up with the fields from the {end}."
        yield TableLayout(
            names=names,
            header=header,
            run=run,
            comments=Comments(run),
            separator=separator,
            first_line=max(header.line + header.line_count, first_line),
            merit=merit,
            assumption=assumption,
            hinted_indices=hinted_indices,
        )


def _is_title(header: Row, layout: TableLayout, rows_below: list[Row], headerless: TableLayout) -> bool:
    """Return whether the `header` of `layout` is really a title, an equation, a setting or a remark."""
    if "=" in layout.names:  # "y = a x + b"
        return True
    run = layout.run
    if not run.rows:
        return False

    default_names_match = bool(headerless.merit.hint_match.strength)
    if layout.merit.hint_match.strength:  # a sentence may mention x or y
        is_sentence = " ".join(layout.names).count(" ") > len(headerless.names)
        return default_names_match and not layout.merit.is_aligned and is_sentence

    is_row_of_missing_values = header.is_all_missing and 2 * len(run.word_indices(header)) < len(run.value_indices)
    if is_row_of_missing_values:
        return True

    rows_between = [row for row in rows_below if row.line < run.rows[0].line]
    is_setting = NUMBER in header.kinds and (bool(rows_between) or header.cells[0].endswith(":"))
    if is_setting:
        return True

    has_text_between = any(
        len(row.cells) < len(layout.names) and row.raw.strip(RULE_CHARACTERS + "\r\n") for row in rows_between
    )
    if has_text_between and any(headerless.names):
        return True

    may_be_remark = (
        header.is_plain_comment or NUMBER in header.kinds or ":" in header.raw or header.line < headerless.first_line
    )
    return (default_names_match and may_be_remark) or (header.is_plain_comment and not layout.merit.is_aligned)
