"""Text files. pandas parses the body; the csv module finds the header and says what is wrong with a line."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from jaxgd.edges.tables import numerals
from jaxgd.edges.tables.grid import TAIL_ROWS, Grid
from jaxgd.edges.tables.header import HEAD_LINES, Layout, Row, filled_width, find_layout
from jaxgd.edges.tables.options import Options
from jaxgd.errors import InputError, counted

SEPARATORS = (",", ";", "\t", "|", " ")  # a space stands for any run of spaces and tabs
MOST_COLUMNS = 20_000  # more than a spreadsheet holds
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_REMARK = re.compile(rb'(?<![^\r\n])(?:#+(?: [^"\r\n]*)?|```\w*)(?![^\r\n])')
_ENCODING = " If the names look garbled, give the file's encoding, as in --encoding shift_jis."


def read_text(data: bytes, source: str, options: Options) -> Grid:
    data = _decode(data, source, options.encoding).replace("\0", "\ufffd").encode(errors="replace")
    head = _first_lines(data)
    if not data or data.isspace():
        raise InputError(f"{source} is empty.")
    if len(re.findall("[\0-\x08\x0e-\x19\ufffd]", data[:2000].decode(errors="ignore"))) > len(data[:2000]) / 25 + 1:
        raise InputError(f"{source} is damaged, or is not text. If it is text, give its --encoding, such as utf-16-le.")
    separators: Sequence[str] = SEPARATORS
    lines = list(head)
    if declared := re.fullmatch(rb'"?sep=([,;\t| :])"?[,;\s]*', head[0], re.IGNORECASE):
        separators, lines[0] = [declared[1].decode()], b""
    readings = []
    for separator in [options.separator] if options.separator else separators:
        rows = list(split(lines, separator))
        readings.append((find_layout(rows, options.hints, options.names is not None), separator, rows))
    layout, separator, rows = max(readings, key=lambda reading: reading[0].merit)
    if not layout.names:
        raise InputError(f"{source} holds no table in its first {HEAD_LINES} lines.")
    return Delimited(data[sum(map(len, head[: layout.start])) :], source, layout, options, separator, rows)


def _decode(data: bytes, source: str, encoding: str | None) -> str:
    from bs4 import UnicodeDammit

    wanted = [encoding] if encoding else []
    decoded = UnicodeDammit(data, wanted, user_encodings=["utf-8", "cp1252"])
    if wanted and decoded.original_encoding not in (*wanted, decoded.detector.sniffed_encoding or ""):
        raise InputError(f"{source} is not valid {encoding}. Give another --encoding, or leave it out.")
    return decoded.unicode_markup or ""


def split(lines: Sequence[bytes], separator: str, strict: bool = False) -> Iterator[Row]:
    """The records on these lines. One that cannot be read comes last, with no cells and an end beyond the lines."""
    texts: Iterable[str] = (line.decode().rstrip("\r\n") + "\n" for line in lines)
    if separator == " ":
        texts = (text.replace("\t", " ").strip(" \n") + "\n" for text in texts)
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 0
    try:
        for cells in reader:
            yield Row(line, reader.line_num, cells, lines[line].decode() if separator == " " else "")
            line = reader.line_num
    except csv.Error:
        yield Row(line, len(lines) + 1, [])


class Delimited(Grid):
    """The body of a text file. A record is what pandas sees, and a row is a record that is not empty."""

    advice = _ENCODING

    def __init__(
        self, body: bytes, source: str, layout: Layout, options: Options, separator: str, head: list[Row]
    ) -> None:
        super().__init__(source, layout, options)
        self.separator = separator
        self._body = _REMARK.sub(b"", body) if b"`" in body[-9:] or b"#" in body else body
        sample = [row for row in split(_first_lines(self._body), separator) if row.width]
        self.sample = [row.cells for row in sample]
        self._usual = Counter(map(len, self.sample)).most_common(1)[0][0] if sample else 0
        self._width = max([len(self.names), *map(len, self.sample)])
        if not self._body or self._body.isspace():
            raise self.no_rows()
        self._check(sample[:-1])
        self._floats, self._records = self._parse()
        self.length = len(self._records)
        if not self.length:
            raise self.no_rows()
        last = self._body[-65536:].decode(errors="ignore").encode().splitlines()[-HEAD_LINES:]
        tail = (row.cells for line in reversed(last) for row in split([line], separator) if row.width)
        self.tail = list(itertools.islice(tail, min(TAIL_ROWS, self.length)))[::-1] or [[]]

    def place(self, row: int) -> str:
        return self._line_place(self._starts[self._records[row]])

    def header_place(self) -> str:
        return f"{self.source}, line {self.layout.header.line + 1}" if self.layout.header else self.source

    def cells(self, index: int) -> list[str]:
        return self._read(dtype=object, na_filter=False)[index].to_numpy()[self._records].tolist()

    def values(self, index: int) -> np.ndarray:
        return self._floats[index] if index in self._floats else super().values(index)

    def _line_place(self, line: int) -> str:
        return f"{self.source}, line {self.layout.start + line + 1}"

    def _read(self, **options: Any) -> Any:
        import pandas

        if self._width > MOST_COLUMNS:
            raise InputError(f"{self.source} has more than {MOST_COLUMNS:,} columns, which is the limit.")
        return pandas.read_csv(
            io.BytesIO(self._body),
            sep=r"\s+" if self.separator == " " else self.separator,
            header=None,
            names=range(self._width),
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            **options,
        )

    def _plain_columns(self, mark: str) -> list[int]:
        """The columns that begin with plain numbers, and in which even 1.234 would be read with this mark."""
        numeral = re.compile(rf"[+-]?\d*[{mark}]?\d*(e[+-]?\d+)?|[+-]?inf", re.ASCII | re.IGNORECASE)
        found = []
        for index in range(len(self.names)):
            cells = [row[index].strip() for row in self.sample if index < len(row) and row[index] not in numerals.GAPS]
            texts = [*map(numerals.plain, cells), f"1{mark}234"]
            if all(map(numeral.fullmatch, cells)) and self.mark(texts) == mark:
                found.append(index)
        return found

    def _parse(self) -> tuple[dict[int, np.ndarray], np.ndarray]:
        """The columns of plain numbers, and the records that are not empty. Any other column waits as text."""
        mark = self.decimal or ("," if self.proven == {","} else ".")
        mark = "." if mark == self.separator else mark
        plain = self._plain_columns(mark)
        frame = self._typed(plain, mark)
        if frame is None:
            self._width = max([self._width, *self._check(split(self._lines, self.separator))])
            frame = self._typed(plain, mark)
        if frame is None:
            raise InputError(f"{self.source} is damaged: its lines cannot be split into columns.")
        columns = [column.to_numpy() for _, column in frame.items()]
        self._count = len(frame)
        # pandas pads a short line in silence, so a line whose last cell is empty needs a second look.
        suspect = _blank(columns[len(self.names) - 1])
        for extra in columns[len(self.names) :]:
            suspect |= ~_blank(extra)
        keep = np.ones(len(frame), dtype=bool)
        if b'"' in self._body and self._body.count(b"\n") + (not self._body.endswith(b"\n")) != len(frame):
            suspect[:] = True
        if len(suspects := np.flatnonzero(suspect)):
            starts = self._starts
            lines = [line for i in suspects.tolist() for line in self._lines[starts[i] : starts[i + 1]]]
            for record, row in zip(suspects.tolist(), split(lines, self.separator), strict=False):
                keep[record] = row.width > 0
                self._check_width(row, starts[record])
        rows = slice(None) if keep.all() else keep
        return {i: c[rows] for i, c in enumerate(columns) if c.dtype.kind == "f"}, np.flatnonzero(keep)

    def _typed(self, plain: list[int], mark: str) -> Any:
        """The body with these columns as floats and one byte of the others, or None if a line cannot be split."""
        from pandas.errors import ParserError

        types = dict.fromkeys(range(self._width), "S1") | dict.fromkeys(plain, "float64")
        try:
            return self._read(dtype=types, decimal=mark, na_values=numerals.GAPS)
        except ParserError:
            return None
        except ValueError:
            if not plain:
                raise
            return self._typed([], mark)

    @cached_property
    def _lines(self) -> list[bytes]:
        return self._body.splitlines()

    @cached_property
    def _starts(self) -> Sequence[int]:
        """The line on which each record starts, and the line after the last."""
        if len(self._lines) == self._count:
            return range(self._count + 1)
        rows = list(split(self._lines, self.separator))
        self._check(rows)
        if len(rows) != self._count:
            raise InputError(f"{self.source} is damaged: its lines cannot be split into rows.")
        return [*(row.line for row in rows), len(self._lines)]

    def _check(self, rows: Iterable[Row]) -> set[int]:
        """Refuse the first unclosed quote or ragged line, and return the numbers of cells that lines have."""
        widths = set()
        for row in rows:
            if row.end > row.line + 1 or (row.cells and row.cells[-1].endswith("\n")):
                self._check_quotes(row)
            self._check_width(row, row.line)
            widths.add(len(row.cells))
        return widths

    def _check_quotes(self, row: Row) -> None:
        """A cell may span lines. Two stray quotes look the same, but swallow lines that are shaped like rows."""
        lines = self._lines[row.line : row.end]
        is_closed = row.cells and all(again.cells for again in split(lines, self.separator, strict=True))
        alone = list(split([line.replace(b'"', b"") for line in lines], self.separator))
        shapes = {(len(line.cells), line.numeric) for line in alone}
        if not is_closed or (len(alone) > 1 and shapes == {(len(row.cells), row.numeric)} and row.numeric):
            raise InputError(f'{self._line_place(row.line)}: unclosed quote. Close the " on this line, or remove it.')

    def _check_width(self, row: Row, line: int) -> None:
        count, named = len(row.cells), len(self.names)
        if not row.width or count == named:
            return
        if count > named and (row.width <= named or count <= len(self.layout.names)):
            # One more separator than usual is harmless, unless it has pushed a cell into a column with gaps.
            if count <= self._usual or row.width < named or all(filled_width(c) >= named for c in self.sample):
                return
        if count > named:
            advice = "Look for a stray separator, or put quotes around a cell that holds one."
        elif row.numeric:
            advice = f'It ends before column "{self.names[count]}". Write NA for a missing value.'
        else:
            advice = 'If this line is a note, delete it or begin it with "# ".'
        raise InputError(
            f"{self._line_place(line)}: ragged row: it has {counted(count, 'field')}, "
            f"but the table has {counted(named, 'column')}. {advice}"
        )


def _first_lines(data: bytes) -> list[bytes]:
    return [line[0] for line in itertools.islice(_LINE.finditer(data), HEAD_LINES)]


def _blank(column: np.ndarray) -> np.ndarray:
    """Where a column of floats or of first bytes may have an empty cell."""
    return np.isnan(column) if column.dtype.kind == "f" else column.astype("S1", copy=False).view(np.uint8) <= ord(" ")
