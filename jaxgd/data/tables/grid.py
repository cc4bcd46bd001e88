"""What text files and workbooks share: the user's options, a decimal mark to settle, and totals to refuse."""

import codecs
import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxgd.data.tables import cells
from jaxgd.data.tables.cells import NUMBER, NotANumber, quoted
from jaxgd.data.tables.column import Column
from jaxgd.data.tables.layout import HEAD_LINES, Layout, find_layout
from jaxgd.data.tables.rows import Row, filled_width
from jaxgd.data.tables.table import Table
from jaxgd.data.tables.times import TimeStyle, are_times, read_times
from jaxgd.data.tables.values import to_labels
from jaxgd.errors import InputError
from jaxgd.messages import counted
from jaxgd.names import fold

TAIL_ROWS = 4  # totals, a mean and the like stand among this many last rows
ROUNDING = 0.005  # the relative error of a total that is printed with three digits
CLOSE = 0.05  # in standard deviations of its column: further than this, a mean was not just rounded
_SUM = re.compile(
    r"(grand |sub-? ?)?totals?|sum|summe|gesamt(summe)?|insgesamt|total[et]|totaal|somme|suma|итого|всего"
    r"|合計|合计|总计|総計|小計|합계"
)
_SUMMARY = re.compile(rf"{_SUM.pattern}|average|avg|mean|mittelwert|moyenne|平均|median|m(in|ax)(imum)?|sd|std?dev|std")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,30}")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " ", "comma": ",", "semicolon": ";"}


def name_list(names: str | Sequence[str]) -> list[str]:
    """Names from a list, or from one string with commas between them."""
    return [" ".join(str(name).split()) for name in (names.split(",") if isinstance(names, str) else names)]


@dataclass
class Options:
    """How to read a file. `hints` are the names in the formula, its target first."""

    hints: Sequence[str]
    sheet: str | int | None = None
    decimal: str | None = None
    encoding: str | None = None
    names: Sequence[str] | None = None
    separator: str | None = None
    lines: Any = None
    dates: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f'--decimal is "." or ",", not "{self.decimal}".')
        self.time_style = TimeStyle.of(self.dates)
        if self.separator is not None:
            mark = self.separator = _SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(mark) != 1 or mark not in ",;\t| :~^&@!/=*$":
                raise InputError(f'--separator is one mark such as "," or ";", or tab or space, not "{mark}".')
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
            except (LookupError, ValueError):
                raise InputError(f'--encoding "{self.encoding}" is not known. Try cp1252 or shift_jis.') from None
            # What Windows calls Shift-JIS has more characters, such as ① and ㎡, than the standard.
            self.encoding = "cp932" if codecs.lookup(self.encoding).name == "shift_jis" else self.encoding
        given = ":".join(str(end or "") for end in self.lines) if isinstance(self.lines, tuple | list) else self.lines
        ends = re.fullmatch(r"([1-9]\d{0,15})?:([1-9]\d{0,15})?", ":" if given is None else str(given).strip())
        if not ends or int(ends[1] or 1) > int(ends[2] or 2**62):
            raise InputError(f'--lines is FIRST:LAST, counted from 1, as in 12:80, 12: or :80, not "{self.lines}".')
        self.span = range(int(ends[1] or 1) - 1, int(ends[2] or 2**62))

    def head(self, lines: Sequence[Any]) -> list[tuple[int, Sequence[Any]]]:
        """The stretches of `lines` in which the header and the first rows are looked for, and where each begins."""
        start, stop = self.span.start, min(self.span.stop, self.span.start + HEAD_LINES)
        near = max(start - HEAD_LINES, min(start, HEAD_LINES))
        return [(a, lines[a:b]) for a, b in ((0, min(start, HEAD_LINES)), (near, start), (start, stop))]

    def layout(self, rows: Iterable[Row], separator: str) -> Layout:
        return find_layout(rows, separator, self.hints, self.names is not None, self.span.start)


class Grid(Table):
    """A table of cells that people or programs typed."""

    line = "line"  # what the user's editor calls one
    lines: Sequence[int] | np.ndarray  # of each row, counted from 0
    edges: dict[int, Sequence[str]]  # the first and the last rows by their numbers, with a cell for each name

    def __init__(self, source: str, layout: Layout, options: Options) -> None:
        self.source, self.layout, self.options = source, layout, options
        self.time_style = options.time_style
        self.where = f"{source}, {self.line}"
        names, columns = layout.names, counted(len(layout.names), "column")
        if options.names is not None:
            given, every = name_list(options.names), range(len(names))
            filled = [i for i in every if layout.run.kinds[i : i + 1].strip(cells.GAP)]
            choices = every, [i for i in every if names[i]], filled
            if (places := next((places for places in choices if len(places) == len(given)), None)) is None:
                raise InputError(f"{source} has {columns}, but --names gives {len(given)}.")
            names = [dict(zip(places, given, strict=True)).get(i, "") for i in every]
            names = names[: max(len(layout.run.kinds), filled_width(names))]  # the header may have been longer
        elif not any(names):
            raise InputError(
                f"{self.where} {layout.run.rows[0].line + 1}: no header stands above the {columns}. "
                "Add a line of names, or give them with --names."
            )
        elif layout.header and layout.has_too_many_names:
            fields = len(layout.run.kinds)
            raise InputError(
                f'{self.header_place()}: the rows end before column "{names[fields]}": they have '
                f"{counted(fields, 'field')}, and {quoted(layout.header.text.strip())} has {len(names)} names. "
                "Give a name for each field with --names."
            )
        self.names = tuple(name_list(names))
        hints = set(map(fold, options.hints or self.names))
        self.wanted = [i for i, name in enumerate(self.names) if fold(name) in hints]

    def hold(
        self, lines: Sequence[int] | np.ndarray, first: list[Any], last: list[Any], left_out: bool, comments: int
    ) -> None:
        """Take rows on these lines. `first` and `last` are the cells of some at either end.

        `left_out` says whether the file holds anything else, and `comments` is the number of those among the rows.
        """
        if not len(lines):
            raise InputError(f"{self.header_place()}: there are no rows of data below this header.")
        last = last[-TAIL_ROWS:]
        ends = [*enumerate(first[:HEAD_LINES]), *enumerate(last, len(lines) - len(last))]
        self.lines, self.edges = lines, {row: texts[: len(self.names)] for row, texts in ends}
        notes = [f"Read {self.line}s {lines[0] + 1} to {lines[-1] + 1} of {self.source}."] if left_out else []
        if comments:
            notes.append(f"Skipped {counted(comments, 'comment')} among them.")
        if self.layout.assumption:
            notes.append(self.layout.assumption)
        if code := self.layout.missing_code:
            notes.append(f"{code.value:g} is a missing value, as {self.line} {code.line + 1} says.")
        self.note = " ".join(notes)

    @abstractmethod
    def cells(self, index: int) -> list[str]:
        """One column as text."""

    def values(self, index: int) -> np.ndarray:
        return self.convert(self.cells(index), index)

    def header_place(self) -> str:
        return f"{self.where} {self.layout.header.line + 1}" if self.layout.header else self.source

    def place(self, row: int) -> str:
        return f"{self.where} {self.lines[row] + 1}"

    def positions(self) -> np.ndarray:
        return np.asarray(self.lines) - (self.lines[0] if self.note else self.layout.start)

    def read_at(self, index: int) -> Column:
        self._refuse_totals()
        sample = [row[index] for row in self.edges.values() if index < len(row)]
        if not sample and self.options.hints:
            raise InputError(
                f'{self.header_place()}: the rows end before column "{self.names[index]}". '
                "If the names do not stand above their columns, give them with --names."
            )
        if are_times(sample, self.time_style):
            return self.converted(index, read_times, self.cells(index), self.time_style)
        values = self.values(index)
        last = len(values) - 1
        others = self._numbers_in(last) if _ends_in_sum(values) else []
        if len(others) > 1 and all(_ends_in_sum(self._readable(i)) for i in others):
            raise self._total(last, "each of its numbers is the sum of those above")
        code = self.layout.missing_code
        return Column(values if code is None else np.where(values == code.value, np.nan, values))

    def labels_at(self, index: int) -> np.ndarray:
        self._refuse_totals()
        column = [cell.strip() for cell in self.cells(index)]
        texts = {cell: cells.plain(cell) for cell in set(column)}
        # Among numbers NA is a gap. Among words it is Namibia, as None is a treatment.
        if all(_INTEGER.fullmatch(cell) or not text for cell, text in texts.items()):
            return to_labels([int(cell) if texts[cell] else None for cell in column])
        return np.array([cell or None for cell in column], dtype=object)

    def convert(self, column: list[str], index: int) -> np.ndarray:
        texts = {cell: cells.plain(cell) for cell in column}
        mark = self.mark(list(texts.values()))
        known = {cell: cells.value(text, mark or ".") for cell, text in texts.items()}
        if None in known.values():
            wrong = [cell for cell, value in known.items() if value is None]
            cell = next((cell for cell in wrong if cells.kind(cell) != NUMBER), wrong[0])
            # A column of nothing but numbers is not a column of text, however they are written.
            error = InputError if cells.kind(cell) == NUMBER else NotANumber
            raise error(f"{self.cell(column.index(cell), index)}: {cells.complaint(cell, mark or '.')}")
        if mark is None:
            cell = next(cell for cell, text in texts.items() if cells.is_ambiguous(text))
            small, large = sorted((cells.value(texts[cell], mark) or 0 for mark in ".,"), key=abs)
            raise InputError(
                f"{self.cell(column.index(cell), index)}: {quoted(cell)} is ambiguous: it could be {small:g} or "
                f'{large:g}. Give the decimal mark with --decimal . or --decimal , (in Python, decimal="." or ",").'
            )
        return np.fromiter(map(known.__getitem__, column), np.float64, len(column))

    def mark(self, texts: list[str]) -> str | None:
        """The decimal mark of a column: as given, or as it proves, or as the other columns do. None if in doubt."""
        if self.options.decimal:
            return self.options.decimal
        proof = next((marks for marks in map(cells.marks, texts) if len(marks) == 1), None)
        doubtful = [] if proof else list(filter(cells.is_ambiguous, texts))
        if not doubtful:
            return proof or "."
        has_comma, separator = any("," in text for text in doubtful), self.layout.separator
        # Other columns do not overrule the separator's custom: a version 1.2 must not make 1234 of a German 1,234.
        if self.proven == {"."} and not (has_comma and separator == ";"):
            return "."
        if self.proven == {","} and (has_comma or separator != ","):
            return ","
        if self.proven or has_comma or separator == ";":
            return None
        # A program that prints three decimals prints them in every row. 931 beside 1.497 looks like thousands.
        return "." if separator == "," or all("." in text for text in texts if text) else None

    @cached_property
    def proven(self) -> set[str]:
        """The decimal marks that some number in the first rows cannot be read without."""
        return {cells.marks(cells.plain(cell)) for row in self.edges.values() for cell in row} & {".", ","}

    def _numbers_in(self, row: int) -> list[int]:
        """The columns with a number in this row, first those that are parsed already."""
        columns = [i for i, cell in enumerate(self.edges[row]) if cells.kind(cell) == NUMBER]
        return sorted(columns, key=set(self.wanted).__contains__, reverse=True)

    def _readable(self, index: int) -> np.ndarray:
        try:
            return self.values(index)
        except InputError:
            return np.full(len(self.lines), np.nan)

    def _refuse_totals(self) -> None:
        if self._labelled_total:
            row, word = self._labelled_total
            raise self._total(row, f"it is labelled {quoted(word)} and its numbers follow from the others")

    @cached_property
    def _labelled_total(self) -> tuple[int, str] | None:
        """A word such as Total or Average may be a category, so the row's numbers must bear it out."""
        words = {row: [text.strip(" :*").casefold() for text in texts] for row, texts in self.edges.items()}
        labels = {row: word for row, texts in words.items() for word in texts if _SUMMARY.fullmatch(word)}
        for word in dict.fromkeys(labels.values()):
            rows = [row for row in labels if labels[row] == word]
            # A grand total leads its row. It may keep a column such as the year, and cover rows that are not shown.
            leads = bool(_SUM.fullmatch(word)) and next(filter(None, words[rows[0]])) == word
            is_grand = leads and rows in ([0], [len(self.lines) - 1])
            if all(self._bears_out(word, row, list(labels), is_grand) for row in rows[:2]):
                return rows[0], word
        return None

    def _bears_out(self, word: str, row: int, labelled: list[int], is_grand: bool) -> bool:
        """Whether the row summarises the rows since the last such one, or all the others."""
        start = max((other + 1 for other in labelled if other < row), default=0)
        columns = self._numbers_in(row)
        agree = (
            any(
                _summarises(word, values[row], part, is_grand)
                for part in (values[start:row], np.delete(values, labelled))
            )
            for values in map(self._readable, columns)
        )
        return any(agree) if is_grand else bool(columns) and all(agree)

    def _total(self, row: int, reason: str) -> InputError:
        return InputError(
            f"{self.place(row)}: this looks like a totals row, since {reason}. "
            "Delete it, or name the lines to read with --lines."
        )


def _summarises(word: str, value: float, part: np.ndarray, may_exceed: bool) -> bool:
    if len(part := part[np.isfinite(part)]) < 2:
        return False
    with np.errstate(all="ignore"):
        summary = part.sum if _SUM.fullmatch(word) else {"min": part.min, "max": part.max}.get(word[:3], part.mean)
        excess = value - summary()
        return bool(
            abs(excess) <= ROUNDING * abs(value) + CLOSE * part.std() or (may_exceed and excess > 0 < part.min())
        )


def _ends_in_sum(values: np.ndarray) -> bool:
    """Whether the last value is the sum of at least three before it. Fewer add up by chance, as 1, 2, 3 do."""
    with np.errstate(all="ignore"):
        above = values[:-1]
        is_sum = abs(above.sum(where=above == above) - values[-1]) < 1e-9 * abs(values[-1])
        return bool(is_sum and np.count_nonzero(abs(above) > 0) >= 3)
