"""Where the table stands in a file, by one rule for text and for sheets.

The table is the run of like rows below the line that holds the formula's names. Names and fields line up from whichever
end fits. What stands above, between and after is not data, but a line that interrupts the run is an error.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from jaxgd.data.tables.cells import GAP, NUMBER, TIME, WORD, kind
from jaxgd.data.tables.comments import Comments
from jaxgd.data.tables.header import EXACT, FROM_ONE_END, UNFIT, is_units, lined_up, may_be_shifted, spellings
from jaxgd.data.tables.marks import COMMENT_MARKS
from jaxgd.data.tables.missing_code import MissingCode, declared_missing_code
from jaxgd.data.tables.rows import RULE, SPACES, Row, Run, value_places
from jaxgd.errors import InputError
from jaxgd.messages import counted
from jaxgd.names import fold

HEAD_LINES = 500  # the header is looked for in these: several times the longest instrument preamble
NEAR = 12  # lines around a possible header that say whether it is one


class Merit(NamedTuple):
    """Compares the layouts that different headers, separators or sheets give. The most telling comes first."""

    fits: bool
    match: tuple[bool, bool, float]  # the formula's target; a longer name, since a title may hold a, b and c; any name
    is_split: bool  # whether the names hold no separator
    found: int  # how many of the formula's names
    size: float
    is_words: bool
    fit: int


@dataclass(frozen=True)
class Layout:
    names: list[str]  # one for each field
    header: Row | None
    run: Run
    comments: Comments
    separator: str
    start: int  # no line above this is data
    merit: Merit
    assumption: str = ""  # for the report
    used: frozenset[int] = frozenset()  # the columns that the formula names
    missing_code: MissingCode | None = None

    @property
    def has_too_many_names(self) -> bool:
        """Whether there are more names than fields, and nothing shows which names have no field."""
        if not self.run.rows or len(self.names) <= len(self.run.kinds):
            return False
        return not self.merit.fits or may_be_shifted(self.names, self.run, self.used)

    def body(self, rows: Iterable[Row], where: str) -> Iterator[Row]:
        """The rows of the table. `where` is followed by a line's number in messages."""
        last: Row | None = None
        aside: list[Row] = []  # the lines since `last`: damaged rows if the table goes on, and otherwise not data
        for row in (rest := iter(rows)):
            if last and row.line == last.line + 1 and self._is_usual(row):
                yield (last := row)
            elif self._is_skipped(row, is_above_rows=last is None):
                self._refuse_second_header([row] if last else [], where)
            elif not self._goes_on(row, aside, last):
                aside.append(row)
            elif last and self._heads_another(aside, last):
                break
            else:
                kept = aside if last else self._labelled(aside[::-1], row)[::-1]
                self._refuse_second_header(kept, where)
                yield from (self._checked(row, where) for row in (*kept, row))
                last, aside = row, []
        if last:
            self._refuse_second_header(itertools.chain(aside, rest), where)
            yield from (self._checked(row, where) for row in self._labelled(aside, last))

    def _is_usual(self, row: Row) -> bool:
        """A quick test that spares nearly all rows the others."""
        has_width = bool(self.run.values) and len(row.cells) == len(self.run.kinds) <= len(self.names)
        return has_width and row.cells[self.run.values[0]].lstrip(" -")[:1].isdigit() and self._is_unmarked(row)

    def _is_unmarked(self, row: Row) -> bool:
        return self.run.values[0] == 0 or row.text[0].isalnum() or not row.mark

    def _is_skipped(self, row: Row, is_above_rows: bool) -> bool:
        """Whether the line is no row, and no sign of damage or of the table's end either."""
        if row.line < self.start or not row.width or self.comments.is_comment(row):
            return True
        return is_above_rows and bool(self.header) and row.width >= self.run.least_width and row.holds_formats

    def _goes_on(self, row: Row, aside: list[Row], last: Row | None) -> bool:
        if last and aside and self.run.includes(row):
            return True
        is_over = last and aside and (len(aside) > 1 or aside[0].line > last.line + 1)
        return not is_over and self._is_row(row, last)

    def _heads_another(self, aside: list[Row], last: Row) -> bool:
        """Whether these lines hold the names of another table, and are set apart as a damaged row would not be."""
        run = self.run
        words = [{row.cells[i] for i in run.words_in(row)} if row.width <= len(run.kinds) else () for row in aside]
        are_names = [len(names) == max(len(run.values), 2) for names in words]
        return bool(self.header) and any(are_names) and (aside[0].line > last.line + 1 or not are_names[0])

    def _refuse_second_header(self, rows: Iterable[Row], where: str) -> None:
        names = self.header.cells[: self.header.width] if self.header else None
        for row in rows:
            if names and row.cells[: len(names)] == names and row.width == len(names):
                raise InputError(f"{where} {row.line + 1}: a second table has this header. Choose one with --lines.")

    def _is_row(self, row: Row, last: Row | None) -> bool:
        """Whether a line at either end of the table is a row, be it damaged."""
        run, words = self.run, self.run.words_in(row)
        values = set(run.values).intersection(value_places(row.kinds)).difference(words)
        touches = row.line == (last.line + 1 if last else self.start)
        if not run.values:
            return True
        if not self._fits(row):  # one field alone is a count or a time, with nothing measured
            has_pair = len(row.kinds.replace(GAP, "")) > 1 or (touches and not last)
            return bool(values and not words and has_pair and (last or self.header))
        if not (last or self.header):
            return bool(values) and run.values[0] not in words
        if words:  # a column that is not used may hold anything, but a line that begins with a word may be a setting
            is_label = next(i for i in run.values if row.kinds[i] != GAP) in words
            is_setting = row.cells[0].rstrip().endswith((":", "=")) or (0 in words and not touches)
            is_mostly_values = len(values) >= len(words) + bool(self.used.intersection(words))
            return not is_label or (is_mostly_values and not is_setting)
        is_remark = row.width == 1 or (bool(last) and run.kinds[0] == GAP and not self.names[0])
        return touches or not (is_remark and row.kinds[0] == WORD)

    def _labelled(self, lines: list[Row], edge: Row) -> list[Row]:
        """Rows beside the `edge` with a label for a value: one such as "blank", or groups. Settings all differ."""
        rows = list(itertools.takewhile(self._is_half_values, lines))
        labels = {row.cells[0].strip() for row in rows}
        is_one = len(rows) == 1 and abs(rows[0].line - edge.line) == 1 and not min(labels).endswith((":", "="))
        return rows if self.header and (is_one or len(labels) < len(rows)) else []

    def _is_half_values(self, row: Row) -> bool:
        return self._fits(row) and NUMBER in row.kinds and 2 * len(self.run.words_in(row)) <= len(self.run.values)

    def _fits(self, row: Row) -> bool:
        fields, named = len(self.run.kinds), len(self.names)
        # A stray separator or a decimal comma pushes a cell into a column that other rows leave empty or leave out.
        is_shifted = len(row.cells) > fields and row.width == named > self.run.least_width
        may_be_decimal = self.separator == "," and NUMBER in row.kinds[fields:] and "." not in row.text
        has_room = row.width <= named and (not is_shifted or (fields < named and not may_be_decimal))
        return has_room and len(row.cells) >= min(fields, named)

    def _checked(self, row: Row, where: str) -> Row:
        self.comments.refuse_doubt(row, where)
        if self._fits(row):
            return row
        cells, named = len(row.cells), min(len(self.names), len(self.run.kinds)) if self.merit.fits else len(self.names)
        advice = "Look for a stray separator, or put quotes around a cell that holds one."
        if not self.merit.fits:
            advice += " If the names do not stand above their columns, give one for each field with --names."
        if cells < named:
            advice = f'It ends before column "{self.names[cells]}". Write NA for a gap, or begin a note with "# ".'
        raise InputError(
            f"{where} {row.line + 1}: ragged row: it has {counted(cells, 'field')}, but the table has "
            f"{counted(named, 'column')}. {advice} To leave out lines, name those to read with --lines."
        )


def find_layout(rows: Iterable[Row], separator: str, hints: Sequence[str], named: bool, first: int) -> Layout:
    """The best reading of these rows, with data from line `first` on. `named` says that the user gives the names."""
    rows = [row for row in rows if row.width]
    hints = [] if named else [fold(hint) for hint in hints]
    lines = [row for row in rows if row.line >= first and not _is_transparent(row)]
    groups = itertools.groupby(lines, lambda row: bool(value_places(row.kinds)))
    runs = [Run(list(group), lines) for has_values, group in groups if has_values]
    _discount_settings(runs)
    largest = max(runs, key=lambda run: (len(run.values) > 1, run.size), default=Run())
    bare = _without_header(largest, separator, hints, first, named)
    best = _best_with_header(rows, runs, bare, hints, named)
    heads_settings = best.run is not largest and best.run.may_be_settings
    # A header that fits no row is still the header if the formula names its columns: the rows are then ragged.
    is_last_resort = not (named or any(bare.names)) and len(best.names) > 1 and not heads_settings
    layout = best if best.merit.match[2] or is_last_resort or best.merit >= bare.merit or not runs else bare
    above = [row for row in rows if layout.run.rows and row.line < layout.run.rows[0].line]
    return replace(layout, comments=Comments(layout.run, above), missing_code=declared_missing_code(above))


def _best_with_header(rows: list[Row], runs: list[Run], bare: Layout, hints: list[str], named: bool) -> Layout:
    """The best layout in which one of the rows names the run below it, or `bare` if none can."""
    separator, first = bare.separator, bare.start
    ranked = []
    for at, row in enumerate(rows if runs else rows[:NEAR]):
        run = next((run for run in runs if run.rows[-1].line > row.line), Run())
        if value_places(row.kinds) and (not run.words_in(row) or (named and NUMBER in row.kinds)):
            continue
        above, below = rows[max(at - NEAR, 0) : at], rows[at + 1 : at + NEAR]
        is_inside = any(run.includes(other) for other in above if other.line >= first) if run.rows else bool(runs)
        for layout in _with_header(row, run, separator, hints, first):
            if not _is_title(layout, below, bare) and (layout.merit.match[2] or not is_inside):
                tie = not is_units(row, above), len(set(layout.names) - {""}), at if runs else -at
                ranked.append(((layout.merit[:4], not is_inside, layout.merit[4:], tie), layout))
    return max(ranked, key=lambda pair: pair[0], default=((), bare))[1]


def _is_transparent(row: Row) -> bool:
    """Whether a run goes on across this line. A mark other than a comment's may divide the parts of a file."""
    return row.is_missing or (row.is_comment and row.mark in COMMENT_MARKS)


def _discount_settings(runs: list[Run]) -> None:
    """Settings may be longer than their table, so beside a table of numbers their size counts for nothing."""
    tables = [run for run in runs if len(run.values) > 1 and len(run.rows) > 1 and not run.may_be_settings]
    if not tables:
        return
    for run in runs:
        is_below_tables = run.rows[0].line > tables[-1].rows[0].line
        if run.may_be_settings and not (run.label_mark and is_below_tables):  # rows such as #A1 below a preamble
            run.size = 0


def _without_header(run: Run, separator: str, hints: list[str], first: int, named: bool) -> Layout:
    """Two columns are x and y. So are the first two of three between spaces, as in gnuplot, if they are asked for."""
    has_errors = separator == SPACES and run.kinds == NUMBER * 3
    asked = bool({"x", "y"} & set(hints)) and (has_errors or run.kinds.strip(GAP) in (NUMBER * 2, TIME + NUMBER))
    known = dict(zip(run.values if asked else (0, 1) if run.width == 2 else (), ("x", "y", "column3"), strict=False))
    # Settings must not outweigh a table that has another separator. With names given, they may be what is meant.
    is_settings = run.may_be_settings and (not named or run.rows[0].is_assignment)
    size = 0 if is_settings else run.size
    merit = Merit(bool(run.rows), (False, False, asked / 2), True, 0, size, False, EXACT)
    assumption = "With no header, the first two columns were taken as x and y." if asked and has_errors else ""
    names = [known.get(i, "") for i in range(run.width)]
    return Layout(names, None, run, Comments(run), separator, first, merit, assumption)


def _with_header(row: Row, run: Run, separator: str, hints: list[str], first: int) -> Iterator[Layout]:
    start = max(row.line + row.text.count("\n", 0, -1) + 1, first)
    is_words = NUMBER not in map(kind, row.cells)
    for spelling in spellings(row, run, separator, hints):
        names, fit = lined_up(spelling, run, separator if row.width > 1 else SPACES)
        used = frozenset(i for i, name in enumerate(names) if fold(name) in hints)
        found = {fold(names[i]) for i in used}
        match = bool(hints) and hints[0] in found, any(len(name) > 2 for name in found), bool(found)
        is_split = len(names) > 1 or not re.search(r"[,;\t|]", names[0])
        merit = Merit(fit > UNFIT, match, is_split, len(found) * (fit == EXACT), run.size, is_words, fit)
        end = "left" if names[0] == spelling[0] else "right"
        assumption = f"The names were lined up with the fields from the {end}." if fit == FROM_ONE_END else ""
        yield Layout(names, row, run, Comments(run), separator, start, merit, assumption, used)


def _is_title(layout: Layout, below: list[Row], bare: Layout) -> bool:
    """Whether what could be a header is rather an equation, a setting or a remark."""
    row, merit, is_xy_asked = layout.header, layout.merit, bool(bare.merit.match[2])
    if row is None or "=" in layout.names or not layout.run.rows:
        return "=" in layout.names
    if merit.match[2]:
        return is_xy_asked and not merit.fits and " ".join(layout.names).count(" ") > len(bare.names)
    if row.is_missing and 2 * len(layout.run.words_in(row)) < len(layout.run.values):
        return True
    between = [other for other in below if other.line < layout.run.rows[0].line]
    is_apart = any(len(other.cells) < len(layout.names) and other.text.strip(RULE + "\r\n") for other in between)
    if NUMBER in row.kinds and (between or row.cells[0].endswith(":")):
        return True
    is_remark = row.is_comment or NUMBER in row.kinds or ":" in row.text or row.line < bare.start
    return (any(bare.names) and is_apart) or (is_xy_asked and is_remark) or (row.is_comment and not merit.fits)
