"""What text files and workbooks share: cells that people typed, with a decimal mark to settle and totals to refuse."""

import re
from abc import abstractmethod
from functools import cached_property

import numpy as np

from jaxgd.errors import InputError
from jaxgd.io.tables import cells as numerals
from jaxgd.io.tables.cells import NotANumber, quoted
from jaxgd.io.tables.header import Layout
from jaxgd.io.tables.options import Options
from jaxgd.io.tables.table import Table
from jaxgd.io.tables.values import to_labels

TAIL_ROWS = 4  # totals, a mean and the like stand among this many last rows
_TOTAL = re.compile(
    r"(grand |sub-? ?)?totals?|sum|summe|gesamt(summe)?|insgesamt|total[et]|totaal|somme|suma|итого|всего"
    r"|合計|合计|总计|総計|小計|합계|average|mean|mittelwert|moyenne|平均"
)
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,30}")


class Grid(Table):
    """A table of typed cells."""

    separator = ";"  # of the separators, this one says least about the decimal mark
    line = "line"  # what the user's editor calls one
    length: int
    sample: list[list[str]]  # the first rows, as text
    tail: list[list[str]]  # the last rows

    def __init__(self, source: str, layout: Layout, options: Options) -> None:
        self.source = source
        self.layout = layout
        self.decimal = options.decimal
        self.names = layout.column_names(source, options.names)

    @abstractmethod
    def cells(self, index: int) -> list[str]:
        """One column as text."""

    def values(self, index: int) -> np.ndarray:
        return self.convert(self.cells(index), index)

    def header_place(self) -> str:
        return f"{self.source}, {self.line} {self.layout.header.line + 1}" if self.layout.header else self.source

    def no_rows(self) -> InputError:
        return InputError(f"{self.header_place()}: there are no rows of data below this header.")

    def column_at(self, index: int) -> np.ndarray:
        self._refuse_labelled_total()
        if numerals.are_times([row[index] for row in self.tail if len(row) > index], None):
            return self.converted(index, numerals.times, self.cells(index), None)
        values = self.values(index)
        self._refuse_sums(values, index)
        return values

    def labels_at(self, index: int) -> np.ndarray:
        self._refuse_labelled_total()
        cells = [cell.strip() for cell in self.cells(index)]
        distinct = set(cells)
        # Among numbers NA is a gap. Among words it is Namibia, as None is a treatment.
        if all(_INTEGER.fullmatch(cell) or not numerals.plain(cell) for cell in distinct):
            return to_labels([int(cell) if numerals.plain(cell) else None for cell in cells])
        return to_labels([cell or None for cell in cells])

    def convert(self, cells: list[str], index: int) -> np.ndarray:
        texts = {cell: numerals.plain(cell) for cell in cells}
        mark = self.mark(list(texts.values()))
        known = {cell: numerals.value(text, mark or ".") for cell, text in texts.items()}
        if None in known.values():
            wrong = [cell for cell, value in known.items() if value is None]
            cell = next((cell for cell in wrong if not numerals.is_number(cell)), wrong[0])
            # A column of nothing but numbers is not a column of text, however they are written.
            kind = InputError if numerals.is_number(cell) else NotANumber
            raise kind(f"{self.cell(cells.index(cell), index)}: {numerals.complaint(cell, mark or '.')}")
        if mark is None:
            cell = next(cell for cell, text in texts.items() if numerals.is_ambiguous(text))
            small, large = sorted((numerals.value(texts[cell], mark) or 0 for mark in ".,"), key=abs)
            raise InputError(
                f"{self.cell(cells.index(cell), index)}: {quoted(cell)} is ambiguous: it could be {small:g} or "
                f'{large:g}. Give the decimal mark with --decimal . or --decimal , (in Python, decimal="." or ",").'
            )
        return np.fromiter(map(known.__getitem__, cells), np.float64, len(cells))

    def mark(self, texts: list[str]) -> str | None:
        """The decimal mark of a column: as given, or as it proves, or as the other columns do. None if in doubt."""
        if self.decimal:
            return self.decimal
        proof = next((marks for marks in map(numerals.marks, texts) if len(marks) == 1), None)
        doubtful = [] if proof else list(filter(numerals.is_ambiguous, texts))
        if not doubtful:
            return proof or "."
        has_comma = any("," in text for text in doubtful)
        # Other columns do not overrule the separator's custom: a version 1.2 must not make 1234 of a German 1,234.
        if self.proven == {"."} and not (has_comma and self.separator == ";"):
            return "."
        if self.proven == {","} and (has_comma or self.separator != ","):
            return ","
        if self.proven or has_comma or self.separator == ";":
            return None
        # A program that prints three decimals prints them in every row. 931 beside 1.497 looks like thousands.
        return "." if self.separator == "," or all("." in text for text in texts if text) else None

    @cached_property
    def proven(self) -> set[str]:
        """The decimal marks that some number in the first rows cannot be read without."""
        return {numerals.marks(numerals.plain(cell)) for row in self.sample for cell in row} & {".", ","}

    @cached_property
    def _total_labels(self) -> dict[int, str]:
        rows = dict(enumerate(self.sample)) | dict(enumerate(self.tail, self.length - len(self.tail)))
        return {i: cell for i, row in rows.items() for cell in row if _TOTAL.fullmatch(cell.strip(" :*").casefold())}

    def _refuse_labelled_total(self) -> None:
        """A word such as Total marks a totals row, unless it recurs as a category does."""
        labels = list(self._total_labels.values())
        for row, label in self._total_labels.items():
            if labels.count(label) == 1:
                raise self._total(self.place(row), f"it is labelled {quoted(label)}")

    def _refuse_sums(self, values: np.ndarray, index: int) -> None:
        """Subtotals under a recurring label, and a last row whose every number is the sum of its column."""
        rows = sorted(self._total_labels)
        blocks = [values[above + 1 : row + 1] for above, row in zip([-1, *rows], rows, strict=False)]
        if len(blocks) > 1 and all(_ends_in_sum(block, 2) for block in blocks[:2]):
            raise self._total(self.cell(rows[0], index), "it holds the sum of the rows above")
        if not _ends_in_sum(values, 3):
            return
        others = [
            i for i, cell in enumerate(self.tail[-1][: len(self.names)]) if i != index and numerals.is_number(cell)
        ]
        try:
            is_total = bool(others) and all(_ends_in_sum(self.values(i), 3) for i in others)
        except InputError:
            is_total = False
        if is_total:
            raise self._total(self.cell(len(values) - 1, index), "each of its numbers is the sum of those above")

    @staticmethod
    def _total(place: str, reason: str) -> InputError:
        return InputError(f"{place}: this looks like a totals row, since {reason}. Delete it: it is not a measurement.")


def _ends_in_sum(values: np.ndarray, fewest: int) -> bool:
    """Whether the last value is the sum of at least `fewest` before it. Fewer add up by chance, as 1, 2, 3 do."""
    if len(values) <= fewest or not 0 < abs(values[-1]) < np.inf:
        return False
    with np.errstate(all="ignore"):
        above = values[:-1]
        is_sum = abs(above.sum(where=above == above) - values[-1]) <= 1e-9 * abs(values[-1])
        return bool(is_sum and np.count_nonzero(abs(above) > 0) >= fewest)
