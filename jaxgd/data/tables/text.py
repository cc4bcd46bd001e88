"""Text files. The csv module splits their lines, except that pandas parses a long run of rows that are all alike."""

import contextlib
import csv
import io
import itertools
import mmap
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxgd.data.tables import cells
from jaxgd.data.tables.grid import Grid, Options
from jaxgd.data.tables.layout import HEAD_LINES, Layout
from jaxgd.data.tables.marks import FIRST_CHARACTERS, stands_apart
from jaxgd.data.tables.rows import SPACES, Row
from jaxgd.errors import InputError

Bytes = bytes | mmap.mmap
SEPARATORS = (",", ";", SPACES, "\t", "|")
MOST_COLUMNS = 20_000  # more than a spreadsheet holds
_DECLARATION = re.compile(r'"?sep=([,;\t| :])"?[,;\s]*', re.IGNORECASE)
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_COMMENT = re.compile(rb"#(?<![^\r\n]#)#*(?:[ \t][^\r\n]*)?(?![^\r\n])")  # a whole line; #N/A and #3 are cells
# Between spaces, a comment that follows two or more numbers on their line.
_COMMENT_AFTER_NUMBERS = re.compile(r"^((?:[-+.\d]\S* +){2,})(?:#|!|//) .*")
_TAIL_BYTES = 2**16  # enough for a footer, or for the last few rows of a very wide table
_BLOCK = 2**18  # bytes compared at a time, to stay in the processor's cache
_NO_MARK = "\x01"  # a decimal mark that no number has, so that only integers are read
# Bytes that are no text have control codes in about a tenth of their places. This many are looked at.
SNIFFED, MOST_CONTROLS = 2000, 1 / 25


def read_text(data: Bytes, path: str | None, source: str, options: Options) -> Grid:
    """`path` is where the bytes lie on disk, if they do: from there pandas parses on several threads."""
    # Below its first block a long file is mostly plain ASCII, which is ready as it is.
    end = len(data) if options.encoding or np.frombuffer(data, np.int8)[_BLOCK:].min(initial=1) <= 0 else _BLOCK
    if (start := _as_utf8(given := data[:end], source, options.encoding)) != given:
        data, path = start + data[end:], None
    head = list(itertools.islice(_lines(data), options.span.start + HEAD_LINES))
    if options.span.start >= len(head) > 0:
        raise InputError(f"{source} ends at line {len(head):,}, before the first of --lines.")
    if not any(map(str.strip, head)):
        raise InputError(f"{source} is empty" + ("." if len(head) < HEAD_LINES else f" for {HEAD_LINES} lines."))
    # The semicolon is tried even where there is none: it keeps a single column of decimal commas whole.
    text = "".join(head).replace("\t", "\t ")
    separators = [mark for mark in SEPARATORS if mark == ";" or mark in text]
    if declared := _DECLARATION.fullmatch(head[0]):
        separators = [declared[1]]
    layouts = [
        options.layout((row for at, part in options.head(head) for row in _split(part, mark, at)), mark)
        for mark in ([options.separator] if options.separator else separators)
    ]
    layout = max(layouts, key=lambda layout: (layout.merit, layout.separator != SPACES))
    if not (layout.run.rows or any(layout.names)):
        raise InputError(f"{source} holds no table in its first {HEAD_LINES} lines. Name a later one with --lines.")
    if len(layout.names) > MOST_COLUMNS:
        raise InputError(f"{source} has more than {MOST_COLUMNS:,} columns, which is the limit.")
    if len(head) == options.span.start + HEAD_LINES:
        with contextlib.suppress(ValueError):  # whatever is irregular is explained below, with its line
            return Parsed(source, layout, options, data, path, head)
    return Split(source, layout, options, data)


def _as_utf8(data: bytes, source: str, encoding: str | None) -> bytes:
    """The same text in UTF-8. A NUL is made visible, since pandas would end a number there."""
    try:
        text = data.decode(encoding or "ascii") if encoding or data.isascii() else _decoded(data)
    except UnicodeError:
        raise InputError(f"{source} is not valid {encoding}. Give another --encoding, or leave it out.") from None
    if len(re.findall("[\0-\x08\x0e-\x19]", text[:SNIFFED])) > MOST_CONTROLS * len(text[:SNIFFED]) + 1:
        raise InputError(f"{source} is damaged, or is not text. If it is text, give its --encoding, such as utf-16-le.")
    return text.removeprefix("\ufeff").replace("\0", "\u2400").encode(errors="replace")


def _decoded(data: bytes) -> str:
    from bs4 import UnicodeDammit

    return UnicodeDammit(data, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup or ""


def _lines(data: Bytes, offset: int = 0) -> Iterator[str]:
    return (line[0].decode(errors="replace") for line in _LINE.finditer(data, offset))


def _split(lines: Iterable[str], separator: str, first: int, where: str | None = None) -> Iterator[Row]:
    """The records on these lines. An unclosed quote is refused if `where` is given, to place it."""
    taken: list[str] = []

    def fed() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            line = line.replace("\t", " ").strip() if separator == SPACES else line.rstrip("\r\n")
            if separator == SPACES and ("# " in line or "! " in line or "// " in line):
                line = _COMMENT_AFTER_NUMBERS.sub(r"\1", line).rstrip()
            if '"' in line and len(taken) == 1 and _quotes_nothing(line, separator):
                line = line.replace('"', "")
            yield line + "\n"

    try:
        for fields in csv.reader(fed(), delimiter=separator, skipinitialspace=True):
            row = Row(first, fields, "".join(taken))
            runs_on = len(taken) > 1 or (fields and fields[-1].endswith("\n"))
            if where and runs_on and not _is_closed(row, taken, separator):
                raise csv.Error
            first += len(taken)
            taken.clear()
            yield row
    except csv.Error:
        if where:
            raise InputError(f'{where} {first + 1}: unclosed quote. Close the " on this line, or remove it.') from None


def _quotes_nothing(line: str, separator: str) -> bool:
    """Whether this is a comment, in which a lone quote must not open a cell that swallows the lines below."""
    is_marked = stands_apart(line) and not line.startswith(separator)
    return line.startswith("# ") or (is_marked and line.count('"') % 2 == 1)


def _is_closed(row: Row, lines: list[str], separator: str) -> bool:
    """A cell may span lines. Two stray quotes look the same, but swallow lines that are shaped like rows."""
    alone = _split((line.replace('"', "") for line in lines), separator, 0)
    shape = row.kinds.replace(cells.GAP, cells.WORD)
    alike = sum(line.kinds.replace(cells.GAP, cells.WORD) == shape for line in alone)
    is_strict = list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    return bool(is_strict) and (alike < 2 or cells.NUMBER not in shape)


class Text(Grid):
    advice = " If the names look garbled, give the file's encoding, as in --encoding shift_jis."

    def rows_in(self, lines: Iterable[str], first: int) -> Iterator[Row]:
        return self.layout.body(_split(lines, self.layout.separator, first, self.where), self.where)

    def holds_more(self, lines: Iterable[str]) -> bool:
        """Whether these lines, which are no rows, hold more than the header."""
        return _filled_count(lines) > bool(self.layout.header)


def _filled_count(lines: Iterable[str]) -> int:
    return sum(bool(line.strip(' \t\r\n,;"')) for line in filter(None, lines))


class Split(Text):
    """Any file, line by line."""

    def __init__(self, source: str, layout: Layout, options: Options, data: Bytes) -> None:
        super().__init__(source, layout, options)
        lines = io.StringIO(bytes(data).decode(), newline="").readlines()
        self._rows, numbers = [], []
        for row in self.rows_in(lines[layout.start : options.span.stop], layout.start):
            self._rows.append(tuple(row.cells))
            numbers.append(row.line)
            span = row.text.count("\n", 0, -1) + 1
            lines[row.line : row.line + span] = [""] * span
        among = lines[numbers[0] : numbers[-1]] if numbers else []
        self.hold(numbers, self._rows, self._rows, self.holds_more(lines), _filled_count(among))

    def cells(self, index: int) -> list[str]:
        return [row[index] if index < len(row) else "" for row in self._rows]


class Parsed(Text):
    """A long file whose rows have a line each and one width. Plain numbers become floats at once."""

    _file: str | bytes

    def __init__(
        self, source: str, layout: Layout, options: Options, data: Bytes, path: str | None, head: list[str]
    ) -> None:
        """Raises ValueError for any other file."""
        super().__init__(source, layout, options)
        self._width = len(layout.run.kinds)
        first = list(self.rows_in(head[layout.start :], layout.start))
        tail = list(_lines(data, max(len(data) - _TAIL_BYTES, 0)))[1:][-HEAD_LINES:]
        ending = itertools.chain(first[-1:], _split(tail, layout.separator, len(head), self.where))
        last = list(layout.body(ending, self.where))[1:]
        if not first or not last or options.span.stop < len(data):
            raise ValueError
        if layout.separator == SPACES and _COMMENT_AFTER_NUMBERS.match(" ".join(first[0].text.split())):
            raise ValueError  # pandas refuses a later row that is too wide, but would take this one to have an index
        above, below = head[: first[0].line], tail[last[-1].line - len(head) + 1 :]
        start, stop = len("".join(above).encode()), len(data) - len("".join(below).encode())
        has_quotes, comments = data.find(b'"', start, stop) >= 0, 0
        # pandas counts the lines that it skips as we do only if they have no quotes and end in newlines.
        if path and not below and data.find(b"#", start) < 0 and not re.search('"|\r(?!\n)', "".join(above)):
            self._file, self._skipped, codes = path, len(above), np.frombuffer(data, np.uint8)[start:]
        else:
            text, comments = _COMMENT.subn(b" ", data[start:stop])
            self._file, self._skipped, codes = text, 0, np.frombuffer(text, np.uint8)
        if comments and layout.header and data.find(layout.header.text.encode(), start) >= 0:
            raise ValueError

        self.edges = dict(enumerate(row.cells for row in first))
        columns = self._parse_plain()
        if self._may_hold_comments(columns, data, start):
            raise ValueError
        self._rows = self._filled(columns, codes, has_quotes)
        self._floats = {i: column[self._rows] for i, column in enumerate(columns) if column.dtype.kind == "f"}
        every = range(len(above), len(above) + len(columns[0]))
        lines = every if isinstance(self._rows, slice) else np.flatnonzero(self._rows) + every.start
        left_out = comments > 0 or self.holds_more(above + below)
        self.hold(lines, [row.cells for row in first], [row.cells for row in last], left_out, comments)

    def _parse_plain(self) -> list[np.ndarray]:
        """With the decimal mark under which most of the wanted columns are plain numbers."""
        marks = [mark for mark in (".", ",", _NO_MARK) if mark != self.layout.separator]
        plain = {mark: [i for i in self.wanted if self._is_plain(i, mark)] for mark in marks}
        mark = max(marks, key=lambda mark: len(plain[mark]))
        if not plain[mark]:  # then nothing would stop pandas at a line of words
            raise ValueError
        return self._parse(plain[mark], float, decimal=mark, na_values=cells.GAPS)

    def _is_plain(self, index: int, mark: str) -> bool:
        """Whether a column begins with plain numbers, and even a later 1.234 in it would be read with this mark."""
        numeral = re.compile(rf"[+-]?(\d*[{mark}]?\d*(e[+-]?\d+)?|inf)", re.ASCII)
        texts = [cells.plain(row[index]) if index < len(row) else "?" for row in self.edges.values()]
        return all(map(numeral.fullmatch, texts)) and (mark == _NO_MARK or self.mark([*texts, f"1{mark}234"]) == mark)

    def _parse(self, indices: Sequence[int], dtype: type, **options: Any) -> list[np.ndarray]:
        """Every line, with these columns as `dtype` and the first byte of each other cell."""
        import pandas

        frame = pandas.read_csv(
            self._file if isinstance(self._file, str) else io.BytesIO(self._file),
            sep=r"\s+" if self.layout.separator == SPACES else self.layout.separator,
            header=None,
            names=range(self._width),
            dtype=dict.fromkeys(range(self._width), "S1") | dict.fromkeys(indices, dtype),
            skiprows=self._skipped,
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            compression=None,
            **options,
        )
        return [column.to_numpy() for _, column in frame.items()]

    def _may_hold_comments(self, columns: list[np.ndarray], data: Bytes, start: int) -> bool:
        """Whether a line from byte `start` on may begin with a mark.

        pandas stops at one only if it reads the first column as numbers. Of any other it keeps the first bytes.
        """
        run = self.layout.run
        indent = len(run.kinds) - len(run.kinds.lstrip(cells.GAP))
        marks = FIRST_CHARACTERS.replace(run.label_mark[:1], "").encode()
        for column in columns[: indent + 1]:
            first_bytes = b"" if column.dtype.kind == "f" else column.astype("S1", copy=False).tobytes()
            if any(mark in first_bytes for mark in marks) or (b"-" in first_bytes and data.find(b"-- ", start) >= 0):
                return True
        return False

    def _filled(self, columns: list[np.ndarray], codes: np.ndarray, has_quotes: bool) -> slice | np.ndarray:
        """Which lines are not empty. pandas pads a short line in silence, so the separators must add up."""
        separator, short = self.layout.separator, _blank(columns[-1])
        empty = np.logical_and.reduce([_blank(column) for column in columns]) if short.any() else short
        is_regular = all(_blank(column).all() for column in columns[len(self.names) :])
        if has_quotes:
            is_regular &= _count(codes[:-1], "\n", False) + 1 == len(empty)
        if separator == SPACES:
            is_regular &= np.array_equal(short, empty) and (self._width > 1 or not empty.any())
        elif short.any():
            separators = int(np.count_nonzero(~empty)) * (self._width - 1)
            is_regular &= separators > 0 and _count(codes, separator, has_quotes) == separators
        if not is_regular:
            raise ValueError
        return ~empty if empty.any() else slice(None)

    def cells(self, index: int) -> list[str]:
        if index >= self._width:
            return [""] * len(self.lines)
        return self._parse([index], object, na_filter=False)[index][self._rows].tolist()

    def values(self, index: int) -> np.ndarray:
        return self._floats[index] if index in self._floats else super().values(index)


def _blank(column: np.ndarray) -> np.ndarray:
    """Where a column of floats or of first bytes may have an empty cell."""
    return np.isnan(column) if column.dtype.kind == "f" else column.astype("S1", copy=False).view(np.uint8) <= ord(" ")


def _count(codes: np.ndarray, character: str, outside_quotes: bool) -> int:
    """As bytes.count, several times faster."""
    total, is_open = 0, False
    for start in range(0, len(codes), _BLOCK):
        block = codes[start : start + _BLOCK]
        found = block == ord(character)
        if outside_quotes:
            inside = np.logical_xor.accumulate(block == ord('"')) ^ is_open
            found, is_open = found & ~inside, bool(inside[-1])
        total += int(np.count_nonzero(found))
    return total
