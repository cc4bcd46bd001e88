"""Text files: choosing the separator, and having pandas parse the body."""

import codecs
import io
import itertools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxgd.errors import InputError, fold
from jaxgd.io.tables import cells as numerals
from jaxgd.io.tables.grid import TAIL_ROWS, Grid
from jaxgd.io.tables.header import HEAD_LINES, Layout, find_layout
from jaxgd.io.tables.options import Options
from jaxgd.io.tables.records import Records
from jaxgd.io.tables.text import Bytes, as_utf8, decode, first_lines, split

SEPARATORS = (",", ";", "\t", "|", " ")  # a space stands for any run of spaces and tabs
MOST_COLUMNS = 20_000  # more than a spreadsheet holds
_DECLARATION = re.compile(rb'"?sep=([,;\t| :])"?[,;\s]*', re.IGNORECASE)
_REMARK = re.compile(rb'#(?<![^\r\n]#)#*(?: [^"\r\n]*)?(?![^\r\n])')  # a whole line; #N/A and #3 are cells
_END_MARK = re.compile(rb"(?<=[\r\n])(```|\x1a)\s*\Z")  # the code fence of a pasted table, or the last byte from DOS
_NO_MARK = "\x01"  # a decimal mark that no number has, so that only integers are read


def read_text(data: Bytes, path: str | None, source: str, options: Options) -> Grid:
    """`path` is where the bytes lie on disk, if they do: from there pandas parses on several threads."""
    start = b"".join(first_lines(data, most=2 * HEAD_LINES))
    if len(start) == len(data) or decode(start, options.encoding)[1] != "utf-8" or data.find(b"\0") >= 0:
        data, path = as_utf8(data, source, options.encoding), None
    skipped = len(codecs.BOM_UTF8) if data[:3] == codecs.BOM_UTF8 else 0
    head = first_lines(data, skipped)
    if not any(line.strip() for line in head):
        raise InputError(f"{source} is empty" + ("." if len(head) < HEAD_LINES else f" for {HEAD_LINES} lines."))
    layout, separator = _best_reading(head, options)
    if not layout.names:
        raise InputError(f"{source} holds no table: no header and no numbers stand in its first {HEAD_LINES} lines.")
    above = head[: layout.start]
    offset = skipped + sum(map(len, above))
    has_remarks = (data.find(b"#", offset) >= 0 and _REMARK.search(data, offset)) or _END_MARK.search(data[-8:])
    # pandas counts the lines that it skips as we do only if their quotes are paired and their ends are newlines.
    if has_remarks or any(line.count(b'"') % 2 or line.endswith(b"\r") for line in above):
        body = _REMARK.sub(b" ", data[offset:])
        data, path, offset = b"\n" * len(above) + body[:-8] + _END_MARK.sub(b"", body[-8:]), None, len(above)
    return Delimited(data, offset, path, separator, source, layout, options)


def _best_reading(head: list[bytes], options: Options) -> tuple[Layout, str]:
    text = b"".join(head).replace(b"\t", b"\t ")
    # The semicolon is tried even where there is none: it keeps a single column of decimal commas whole.
    separators = [mark for mark in SEPARATORS if mark == ";" or mark.encode() in text]
    if declared := _DECLARATION.fullmatch(head[0]):
        separators, head = [declared[1].decode()], [b"", *head[1:]]
    readings = [
        (find_layout(list(split(head, separator)), options.hints, options.names is not None), separator)
        for separator in ([options.separator] if options.separator else separators)
    ]
    return max(readings, key=lambda reading: reading[0].merit)


class Delimited(Grid):
    """The body of a text file. A row is a record that is not empty."""

    advice = " If the names look garbled, give the file's encoding, as in --encoding shift_jis."

    def __init__(
        self, data: Bytes, offset: int, path: str | None, separator: str, source: str, layout: Layout, options: Options
    ) -> None:
        super().__init__(source, layout, options)
        self.separator = separator if len(self.names) > 1 else " "
        self._path, self._encoding = path, options.encoding
        self._records = records = Records(data, offset, separator, source, layout, self.names)
        self.sample = [row.cells for row in records.first]
        self._width = records.check(records.first)
        if offset == len(data):
            raise self.no_rows()
        hints = set(map(fold, options.hints))
        self._wanted = [i for i, name in enumerate(self.names) if not hints or fold(name) in hints]
        self._texts: dict[int, np.ndarray] = {}
        columns = self._parse()
        self._rows = self._filled_records(columns)
        self._floats = {i: column for i, column in enumerate(columns) if column.dtype.kind == "f"}
        self.length = self._rows.stop if isinstance(self._rows, slice) else len(self._rows)
        if not self.length:
            raise self.no_rows()
        tail = (row.cells for line in reversed(records.last_lines) for row in split([line], separator) if row.width)
        self.tail = list(itertools.islice(tail, min(TAIL_ROWS, self.length)))[::-1] or [[]]

    def positions(self) -> np.ndarray:
        return np.arange(self._records.total)[self._rows]

    def place(self, row: int) -> str:
        return self._records.place(self._records.starts[self.positions()[row]])

    def cells(self, index: int) -> list[str]:
        if index not in self._texts:
            indices = {index, *self._wanted} - (self._floats.keys() - {index}) - self._texts.keys()
            text = io.BytesIO(as_utf8(self._records.data, self.source, self._encoding))
            frame = self._read(text, indices, object, na_filter=False)
            self._texts |= {i: frame[i].to_numpy() for i in indices}
        return self._texts[index][self._rows].tolist()

    def values(self, index: int) -> np.ndarray:
        return self._floats[index][self._rows] if index in self._floats else super().values(index)

    def _read(self, file: str | io.BytesIO, indices: Iterable[int], dtype: type, **options: Any) -> Any:
        """Every record, with these columns as `dtype` and the first byte of each other cell."""
        import pandas

        if self._width > MOST_COLUMNS:
            raise InputError(f"{self.source} has more than {MOST_COLUMNS:,} columns, which is the limit.")
        return pandas.read_csv(
            file,
            sep=r"\s+" if self._records.separator == " " else self._records.separator,
            header=None,
            names=range(self._width),
            dtype=dict.fromkeys(range(self._width), "S1") | dict.fromkeys(indices, dtype),
            skiprows=self.layout.start,
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            compression=None,
            encoding_errors="replace",
            **options,
        )

    def _parse(self) -> list[np.ndarray]:
        """Columns of plain numbers become floats at once. Any other is read as text when it is asked for."""
        from pandas.errors import ParserError

        records = self._records
        marks = [mark for mark in (".", ",", _NO_MARK) if mark != records.separator]
        mark, plain = max(((mark, self._plain_columns(mark)) for mark in marks), key=lambda choice: len(choice[1]))
        while True:
            try:
                file = self._path or io.BytesIO(records.data)
                frame = self._read(file, plain, float, decimal=mark, na_values=numerals.GAPS)
            except ParserError:
                width = records.check(split(records.lines, records.separator))
                if width <= self._width:
                    raise records.damaged() from None
                self._width = width
            except ValueError:
                if not plain:
                    raise
                plain = []
            else:
                records.total = len(frame)
                return [column.to_numpy() for _, column in frame.items()]

    def _plain_columns(self, mark: str) -> list[int]:
        """The columns that begin with plain numbers, and in which even a later 1.234 would be read with this mark."""
        numeral = re.compile(rf"[+-]?(\d*[{mark}]?\d*(e[+-]?\d+)?|inf)", re.ASCII)
        found = []
        for index in self._wanted:
            cells = [row[index] for row in self.sample]
            if all(numeral.fullmatch(numerals.plain(cell)) for cell in cells) and (
                mark == _NO_MARK or self.mark([*map(numerals.plain, cells), f"1{mark}234"]) == mark
            ):
                found.append(index)
        return found

    def _filled_records(self, columns: list[np.ndarray]) -> slice | np.ndarray:
        """pandas pads a short line in silence, so a record that ends in an empty cell needs a second look."""
        records, named = self._records, len(self.names)
        end = records.total
        for line in reversed(records.last_lines):
            if line.strip(b" ") or not end or not all(_blank(column[end - 1 : end]) for column in columns):
                break
            end -= 1
        suspect = _blank(columns[named - 1][:end])
        if suspect.any() and records.are_full(end, self._width):
            for column in columns[:named]:
                suspect &= _blank(column[:end])
        for extra in columns[named:]:
            suspect |= ~_blank(extra[:end])
        if records.spans_lines():
            suspect[:] = True
        empty = records.empty_among(np.flatnonzero(suspect).tolist())
        return np.delete(np.arange(end), empty) if empty else slice(end)


def _blank(column: np.ndarray) -> np.ndarray:
    """Where a column of floats or of first bytes may have an empty cell."""
    return np.isnan(column) if column.dtype.kind == "f" else column.astype("S1", copy=False).view(np.uint8) <= ord(" ")
