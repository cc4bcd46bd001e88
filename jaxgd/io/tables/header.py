"""Finding the header among the first rows of a file, below titles, comments and export details."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from jaxgd.errors import InputError, counted, fold
from jaxgd.io.tables.cells import is_number, is_word, plain

HEAD_LINES = 500  # the header is looked for in these: several times the longest instrument preamble
JUDGES = 12  # rows of numbers that a candidate header is held against
_COMMENT = re.compile(r"\s*(#+(?!N/A|[A-Z/0]+[!?]|\d+$)|//|[%!]+(?=\s))\s*")  # not #N/A, #REF! or #3
_BRACKETED = re.compile(r"\(.*\)|\[.*\]")
_UNIT = re.compile(rf"{_BRACKETED.pattern}|[kmcnµμu]?([smglLAVWJNK]|Hz|Pa|mol)|min|h|-|%|°.*|\w+/\w+")
_RULE = re.compile(r"[-=_+:| ]*[-=_]{3}[-=_+:| ]*")

Merit = tuple[float, ...]


@dataclass
class Row:
    """One record of a file, on the lines from `line` up to `end`, counted from 0."""

    line: int
    end: int
    cells: list[str]
    text: str = ""  # the line as written, where spaces separate the cells

    @cached_property
    def width(self) -> int:
        return filled_width(self.cells)

    @cached_property
    def is_comment(self) -> bool:
        return bool(self.cells and _COMMENT.match(self.cells[0]))

    @cached_property
    def numeric(self) -> frozenset[int]:
        """The columns in which this row has a number."""
        return frozenset(() if self.is_comment else (i for i, cell in enumerate(self.cells) if is_number(cell)))


def filled_width(cells: Sequence[str]) -> int:
    """The number of cells without the empty ones that trailing separators leave."""
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1].strip()), 0)


@dataclass
class Layout:
    names: list[str]
    header: Row | None
    start: int  # the first line of the body
    merit: Merit  # compares the layouts that different separators or sheets give

    def column_names(self, source: str, given: Sequence[str] | None) -> tuple[str, ...]:
        width = filled_width(self.names) if self.header else len(self.names)
        if given is not None and len(given) != width:
            raise InputError(f"{source} has {counted(width, 'column')}, but --names gives {len(given)}.")
        if given is None and self.header is None and width != 2:
            raise InputError(
                f"{source}, line {self.start + 1}: no header stands above these {counted(width, 'column')}. "
                "Add a line of names, or give them with --names."
            )
        names = given or (self.names[:width] if self.header else ["x", "y"])
        return tuple(" ".join(str(name).split()) for name in names)


def find_layout(rows: Sequence[Row], hints: Sequence[str], named: bool) -> Layout:
    """The best reading of the first rows. `named` says that the user supplies the column names."""
    rows = [row for row in rows if row.width]
    hints = [] if named else [fold(hint) for hint in hints]
    data = [row for row in rows if row.numeric]
    bare = _without_header(rows, data, hints)
    _, best = max(
        _candidates(rows if data else rows[:JUDGES], data, hints, named), key=lambda c: c[0], default=((), bare)
    )
    # A header that fits no row is still the header if the formula names its columns: the rows are then ragged.
    fits, *match = best.merit[:3]
    is_last_resort = not named and len(bare.names) != 2 and filled_width(best.names) > 1
    return best if fits or any(match) or is_last_resort or not data else bare


def _candidates(rows: list[Row], data: list[Row], hints: list[str], named: bool) -> Iterator[tuple[Merit, Layout]]:
    """Each row that could be the header, with its rank among them."""
    seen, passed = set(), 0
    for position, row in enumerate(rows):
        above = data[max(passed - JUDGES, 0) : passed]
        passed += bool(row.numeric)
        below = data[passed : passed + JUDGES]
        if (row.numeric and (named or not _heads(row, below))) or tuple(row.cells) in seen:
            continue
        seen.add(tuple(row.cells))
        inside = _interrupts(above, below)
        for names in _spellings(row, hints):
            match, fit = _match(names, hints), _fit(names, below)
            if (inside and row.numeric) or (not any(match) and (inside or _is_title(row, fit, below, hints))):
                continue
            merit = _merit(names, match, fit, below, is_words=not row.numeric)
            words = {name.strip() for name in names if plain(name)}
            is_names = not all(_UNIT.fullmatch(word) or _RULE.fullmatch(word) for word in words)
            rank = (*merit[:4], not inside, not row.numeric, is_names, len(words), position if below else -position)
            yield rank, Layout(names, row, _body_start(row, rows[position + 1 :], below), merit)


def _heads(row: Row, below: list[Row]) -> bool:
    """Whether a row with numbers in it could be a header, as ``time,400,500`` is."""
    return bool(below) and any(i < row.width and is_word(row.cells[i]) for i in below[0].numeric)


def _interrupts(above: list[Row], below: list[Row]) -> bool:
    """Whether rows like those below have come before, so that the table has already begun."""
    if not below:
        return any(len(row.numeric) > 1 or len(row.numeric) == row.width for row in above)
    like = below[0]
    return any(len(r.cells) == len(like.cells) and (r.numeric == like.numeric or len(r.numeric) > 1) for r in above)


def _is_title(row: Row, fit: float, below: list[Row], hints: list[str]) -> bool:
    """Whether a row that names nothing in the formula is a remark above a table with no header."""
    return bool(below) and row.is_comment and (not fit or below[0].width == 2 and bool({"x", "y"} & set(hints)))


def _spellings(row: Row, hints: list[str]) -> Iterator[list[str]]:
    """The ways to read a row as names, likeliest first."""
    first, *rest = row.cells
    if row.is_comment and fold(first) not in hints:
        first = _COMMENT.sub("", first, count=1).strip('"')
        if not first and rest:
            yield rest
    yield [first or row.cells[0], *rest]
    if row.text:
        text = (_COMMENT.sub("", row.text, count=1) if row.is_comment else row.text).strip()
        yield re.split(r"\s{2,}|\t", text)
        yield re.split(r"\s+(?![\s(\[])", text)


def _match(names: list[str], hints: list[str]) -> tuple[bool, bool, bool]:
    """Matches are graded and not counted, since a title may well hold a formula's a, b and c."""
    found = {fold(name) for name in names}.intersection(hints)
    return bool(hints) and hints[0] in found, any(len(name) > 2 for name in found), bool(found)


def _fit(names: list[str], below: list[Row]) -> float:
    """The share of the rows below that have one cell for each name."""
    width = filled_width(names)
    most = len(names) if width > 1 else 1
    return sum(row.width <= most and width <= len(row.cells) for row in below) / max(len(below), 1)


def _merit(names: list[str], match: tuple[float, ...], fit: float, below: list[Row], is_words: bool) -> Merit:
    """Most telling first. Under a wrong separator, rows are not as wide as the header, or hold fewer numbers."""
    cells = sum(bool(plain(cell)) for row in below for cell in row.cells)
    numbers = sum(len(row.numeric) for row in below)
    is_split = len(names) > 1 or not re.search(r"[,;\t|]", "".join(names))
    return fit >= 0.5, *match, is_split, fit, is_words, numbers / max(cells, 1), len(names)


def _without_header(rows: list[Row], data: list[Row], hints: list[str]) -> Layout:
    below = data[:JUDGES]
    widths = [row.width for row in below]
    names = [""] * max(sorted(set(widths), reverse=True), key=widths.count, default=0)
    is_xy = len(names) == 2 and {"x", "y"} & set(hints) and all(row.numeric == {0, 1} for row in below)
    merit = _merit(names, (0, 0, 0.5 if is_xy else 0), _fit(["name"] * len(names), below), below, is_words=False)
    # Above the first number, only a row of gaps is data.
    body = (row for row in rows if row.numeric or not any(map(is_word, row.cells)))
    return Layout(names, None, next((row.line for row in body), 0), merit)


def _body_start(header: Row, after: list[Row], below: list[Row]) -> int:
    """The line after the header, or after the rule and the row of units below it."""
    start, has_units = header.end, False
    for row in after:
        if row.numeric:
            break
        if not all(_RULE.fullmatch(cell) for cell in row.cells if cell.strip()):
            if has_units or not below or not _is_units(row, below[0]):
                break
            has_units = True
        start = row.end
    return start


def _is_units(row: Row, first: Row) -> bool:
    """Whether a row holds units. One word repeated, or a slip such as 12o, is bad data instead."""
    words = {cell.strip() for i, cell in enumerate(row.cells) if i in first.numeric and is_word(cell)}
    if any(re.match(r"\W?\d(?!/\D)", word) for word in words):
        return False
    return len(words) > 1 or (bool(words) and all(_UNIT.fullmatch(cell.strip()) for cell in row.cells if cell.strip()))
