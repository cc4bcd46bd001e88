"""Where the table stands in a file, by one rule for text and for sheets.

The table is the run of like rows below the line that holds the formula's names. Names and fields line up from whichever
end fits. What stands above, between and after is not data, but a line that interrupts the run is an error.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from jaxgd.errors import InputError, counted, fold
from jaxgd.io.tables.cells import GAP, NUMBER, TIME, WORD, kind

HEAD_LINES = 500  # the header is looked for in these: several times the longest instrument preamble
NEAR = 12  # lines around a possible header that say whether it is one
SPACES = " "  # as a separator, any run of spaces and tabs
UNFIT, FROM_ONE_END, EXACT = range(3)  # how names and fields line up
_MARK = re.compile(r"\s*(#+(?!N/A|[A-Z/0]+[!?]|\d+\b)|//|[%!]+(?=\s))\s*")  # of a comment, unlike #N/A, #REF! and #3
_LABEL = re.compile(r"\s*(#[A-Z]\s|[^:=]*[:=]\s*)")  # as in "Data:  y  x"
_RULE = "-=_+:| "
_UNIT = re.compile(rf"\(.*\)|\[.*\]|[kmcnµμu]?([smglLAVWJNK]|Hz|Pa|mol)|min|h|%|(°|deg).*|\w+/\S+|[{_RULE}]+")


@dataclass
class Row:
    """One record, which begins on `line`, counted from 0."""

    line: int
    cells: list[str]
    text: str  # as it was written

    @cached_property
    def width(self) -> int:
        return _filled_width(self.cells)

    @cached_property
    def kinds(self) -> str:
        """A letter for each cell's kind. A comment is all words, but a row may begin with a label such as #A1."""
        kinds = "".join(map(kind, self.cells))
        is_comment = _MARK.match(self.text) and (re.match(r"\s*#+\s", self.text) or not _values(kinds[1:]))
        return WORD * len(kinds) if is_comment else kinds

    @property
    def is_missing(self) -> bool:
        """Whether it has NA or the like, and no value."""
        return not _values(self.kinds) and any(cell.strip() and kind(cell) == GAP for cell in self.cells)

    @property
    def is_comment(self) -> bool:
        return bool(_MARK.match(self.text)) and not _values(self.kinds)


def _filled_width(cells: Sequence[str]) -> int:
    """The number of cells without the empty ones that trailing separators leave."""
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1].strip()), 0)


def _values(kinds: str) -> list[int]:
    return [i for i, kind in enumerate(kinds) if kind in (NUMBER, TIME)]


def _purity(kinds: str) -> float:
    """Low for settings, and for lines that a wrong separator has split: both hold many words for their values."""
    return (len(_values(kinds)) / max(len(kinds.replace(GAP, "")), 1)) ** 2


class Run:
    """Rows with values that follow one another: their commonest shape, and those that are like it."""

    def __init__(self, rows: Sequence[Row] = (), everywhere: Sequence[Row] = ()) -> None:
        counts = Counter(row.kinds for row in rows)
        self.kinds = max(counts, key=lambda k: (counts[k] * _purity(k), -k.count(GAP), len(k) > 1, -len(k)), default="")
        self.values = _values(self.kinds)
        self.rows = list(filter(self.is_like, rows))
        widths = [row.width for row in self.rows if len(row.cells) == len(self.kinds)]
        self.width, self.least_width = max(widths, default=0), min(widths, default=0)
        self.size = sum(map(self.is_like, everywhere)) * len(self.values) * _purity(self.kinds)

    def is_like(self, row: Row) -> bool:
        """Whether the row has a value of the run's kind, or a gap, wherever the run has values."""
        if not self.values or len(row.cells) <= self.values[-1] or row.width > len(self.kinds):
            return False
        return all(row.kinds[i] in (self.kinds[i], GAP) for i in self.values) and bool(_values(row.kinds))

    def includes(self, row: Row) -> bool:
        """Whether a row at some distance is one of these."""
        keys = [0, *self.values[:1]] if self.kinds.startswith(GAP) else self.values[:1]
        return self.is_like(row) and all(row.kinds[i] == self.kinds[i] for i in keys)

    def words_in(self, row: Row) -> list[int]:
        """Where the row has a word, and not just a slip of the pen, in place of a value."""
        unlike = (i for i in self.values if row.kinds[i : i + 1] not in ("", GAP, NUMBER, self.kinds[i]))
        return [i for i in unlike if row.kinds[i] == TIME or not _is_slip(row.cells[i].strip())]


def _is_slip(text: str) -> bool:
    """Whether this is a damaged value, such as 12o or ?, and not a word or a unit."""
    return bool(re.match(r"\W*(\d|$)", text)) and not _UNIT.fullmatch(text)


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
    separator: str
    start: int  # no line above this is data
    merit: Merit
    assumption: str = ""  # for the report
    used: frozenset[int] = frozenset()  # the columns that the formula names

    def body(self, rows: Iterable[Row], where: str) -> Iterator[Row]:
        """The rows of the table. `where` is followed by a line's number in messages."""
        last: Row | None = None
        aside: list[Row] = []  # the lines since `last`: damaged rows if the table goes on, and otherwise not data
        for row in (rest := iter(rows)):
            if last and row.line == last.line + 1 and self._is_usual(row):
                yield (last := row)
            elif row.line < self.start or not row.width or row.is_comment:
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
            yield from self._labelled(aside, last)

    def _is_usual(self, row: Row) -> bool:
        """A quick test that spares nearly all rows the others."""
        has_width = bool(self.run.values) and len(row.cells) == len(self.run.kinds) <= len(self.names)
        return has_width and row.cells[self.run.values[0]].lstrip(" -")[:1].isdigit() and "#" not in row.text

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
        values = set(run.values).intersection(_values(row.kinds)).difference(words)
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
        if self._fits(row):
            return row
        cells, named = len(row.cells), min(len(self.names), len(self.run.kinds)) if self.merit.fits else len(self.names)
        advice = "Look for a stray separator, or put quotes around a cell that holds one."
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
    lines = [row for row in rows if row.line >= first and not (row.is_comment or row.is_missing)]
    groups = itertools.groupby(lines, lambda row: bool(_values(row.kinds)))
    runs = [Run(list(group), lines) for has_values, group in groups if has_values]
    bare = _without_header(
        max(runs, key=lambda run: (len(run.values) > 1, run.size), default=Run()), separator, hints, first
    )
    ranked = []
    for at, row in enumerate(rows if runs else rows[:NEAR]):
        run = next((run for run in runs if run.rows[-1].line > row.line), Run())
        if _values(row.kinds) and (not run.words_in(row) or (named and NUMBER in row.kinds)):
            continue
        above, below = rows[max(at - NEAR, 0) : at], rows[at + 1 : at + NEAR]
        is_inside = any(run.includes(other) for other in above if other.line >= first) if run.rows else bool(runs)
        for layout in _with_header(row, run, separator, hints, first):
            if not _is_title(layout, below, bare) and (layout.merit.match[2] or not is_inside):
                tie = not _is_units(row, above), len(set(layout.names) - {""}), at if runs else -at
                ranked.append(((layout.merit[:4], not is_inside, layout.merit[4:], tie), layout))
    best = max(ranked, key=lambda pair: pair[0], default=((), bare))[1]
    # A header that fits no row is still the header if the formula names its columns: the rows are then ragged.
    is_last_resort = not (named or any(bare.names)) and len(best.names) > 1
    return best if best.merit.match[2] or is_last_resort or best.merit >= bare.merit or not runs else bare


def _without_header(run: Run, separator: str, hints: list[str], first: int) -> Layout:
    """Two columns are x and y. So are the first two of three between spaces, as in gnuplot, if they are asked for."""
    has_errors = separator == SPACES and run.kinds == NUMBER * 3
    asked = bool({"x", "y"} & set(hints)) and (has_errors or run.kinds.strip(GAP) in (NUMBER * 2, TIME + NUMBER))
    known = dict(zip(run.values if asked else (0, 1) if run.width == 2 else (), ("x", "y", "column3"), strict=False))
    merit = Merit(bool(run.rows), (False, False, asked / 2), True, 0, run.size, False, EXACT)
    assumption = "With no header, the first two columns were taken as x and y." if asked and has_errors else ""
    return Layout([known.get(i, "") for i in range(run.width)], None, run, separator, first, merit, assumption)


def _with_header(row: Row, run: Run, separator: str, hints: list[str], first: int) -> Iterator[Layout]:
    start = max(row.line + row.text.count("\n", 0, -1) + 1, first)
    for spelling in _spellings(row, separator, hints):
        names, fit = _lined_up(spelling, run, separator if row.width > 1 else SPACES)
        used = frozenset(i for i, name in enumerate(names) if fold(name) in hints)
        found = {fold(names[i]) for i in used}
        match = bool(hints) and hints[0] in found, any(len(name) > 2 for name in found), bool(found)
        is_split = len(names) > 1 or not re.search(r"[,;\t|]", names[0])
        merit = Merit(fit > UNFIT, match, is_split, len(found) * (fit == EXACT), run.size, NUMBER not in row.kinds, fit)
        end = "left" if names[0] == spelling[0] else "right"
        assumption = f"The names were lined up with the fields from the {end}." if fit == FROM_ONE_END else ""
        yield Layout(names, row, run, separator, start, merit, assumption, used)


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
    is_apart = any(len(other.cells) < len(layout.names) and other.text.strip(_RULE + "\r\n") for other in between)
    if NUMBER in row.kinds and (between or row.cells[0].endswith(":")):
        return True
    is_remark = row.is_comment or NUMBER in row.kinds or ":" in row.text or row.line < bare.start
    return (any(bare.names) and is_apart) or (is_xy_asked and is_remark) or (row.is_comment and not merit.fits)


def _is_units(row: Row, above: list[Row]) -> bool:
    texts = [cell.strip() for cell in row.cells if cell.strip()]
    units = sum(bool(_UNIT.fullmatch(text)) for text in texts)
    return units == len(texts) or (units > 1 and any(other.width == row.width for other in above[-1:]))


def _spellings(row: Row, separator: str, hints: list[str]) -> Iterator[list[str]]:
    """The ways to read a line as names, likeliest first: without a label or a comment's mark, or split otherwise."""
    first, *rest = row.cells
    if (mark := _MARK.match(first + " ")) and fold(first) not in hints:
        first = first[mark.end() :].strip('"')
    if rest and (_LABEL.fullmatch(first) or (mark and not first)):
        yield rest
    yield [first or row.cells[0], *rest]
    if (label := _LABEL.match(first)) and fold(first[label.end() :]) in hints:
        yield [first[label.end() :], *rest]
    if mark and rest:
        yield [cell.lstrip("# ") for cell in row.cells]
    if separator == SPACES or row.width == 1:
        text = row.text if rest else row.cells[0]
        for prefix in _MARK.match(text), _LABEL.match(text):
            for gap in r"\s{2,}|\t", r"\s+(?![\s(\[])", r"\s*[,;]\s*":
                if len(names := re.split(gap, text[prefix.end() if prefix else 0 :].strip())) > 1:
                    yield [name.strip('"') for name in names]


def _lined_up(names: list[str], run: Run, separator: str) -> tuple[list[str], int]:
    """A name for each field, and how well they fit."""
    named, fields = _filled_width(names), len(run.kinds)
    if 0 < run.width <= len(names) and 0 < named <= fields and (named > 1 or run.width == 1):
        return names[: max(named, run.width)], EXACT
    names = names[: named or 1]
    if named > fields > 1 and separator != SPACES:  # between spaces, one name may be two words
        return names, FROM_ONE_END
    if run.width == named + 1 > 2:
        labels = [row.cells[0].strip() for row in run.rows]
        if _are_row_names(labels, run, separator):
            return ["", *names], FROM_ONE_END
        if run.kinds[named] != NUMBER and not all(map(str.isdigit, labels)) and separator != SPACES:
            return [*names, ""], FROM_ONE_END
    return names, UNFIT


def _are_row_names(labels: list[str], run: Run, separator: str) -> bool:
    """Whether the first fields only name their rows, as R and pandas write them, or only indent them."""
    # Between commas, whole numbers may be the two halves of a decimal.
    if len(set(labels)) < len(labels) or (separator == "," and not any("." in row.text for row in run.rows)):
        return not any(labels)
    counts = any(labels == [str(i) for i in range(start, start + len(labels))] for start in (0, 1))
    is_quoted = run.rows[0].text.lstrip().startswith('"') and (labels[0].isdigit() or separator == SPACES)
    may_end_in_flag = separator != SPACES and run.kinds[run.width - 1] != NUMBER
    return run.kinds[0] in (WORD, GAP) or is_quoted or (counts and not may_end_in_flag)
