"""The bytes of a text file, as lines and as records."""

import csv
import itertools
import mmap
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from jaxgd.errors import InputError
from jaxgd.io.tables.header import HEAD_LINES, Row

Bytes = bytes | mmap.mmap
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_BLOCK = 2**18  # bytes compared at a time, to stay in the processor's cache


def decode(data: bytes, encoding: str | None) -> tuple[str, str | None]:
    """The text, and the encoding that it turned out to have."""
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(data, [encoding] if encoding else [], user_encodings=["utf-8", "cp1252"])
    return decoded.unicode_markup or "", decoded.original_encoding


def as_utf8(data: Bytes, source: str, encoding: str | None) -> bytes:
    """The same text in UTF-8. A NUL is made visible, since pandas would end a number there."""
    text, found = decode(bytes(data), encoding)
    if encoding and not (found or "").startswith(encoding):
        raise InputError(f"{source} is not valid {encoding}. Give another --encoding, or leave it out.")
    if len(re.findall("[\0-\x08\x0e-\x19]", text[:2000])) > len(text[:2000]) / 25 + 1:
        raise InputError(f"{source} is damaged, or is not text. If it is text, give its --encoding, such as utf-16-le.")
    return text.replace("\0", "\u2400").encode(errors="replace")


def first_lines(data: Bytes, offset: int = 0, most: int = HEAD_LINES) -> list[bytes]:
    return [line[0] for line in itertools.islice(_LINE.finditer(data, offset), most)]


def count(data: Bytes, character: str, offset: int, outside_quotes: bool = False) -> int:
    """As bytes.count, several times faster."""
    codes = np.frombuffer(data, np.uint8)
    total, is_open = 0, False
    for start in range(offset, len(codes), _BLOCK):
        block = codes[start : start + _BLOCK]
        found = block == ord(character)
        if outside_quotes:
            inside = np.logical_xor.accumulate(block == ord('"')) ^ is_open
            found, is_open = found & ~inside, bool(inside[-1])
        total += int(np.count_nonzero(found))
    return total


def split(lines: Sequence[bytes], separator: str, strict: bool = False) -> Iterator[Row]:
    """The records on these lines. One that cannot be read comes last, with no cells and an end beyond the lines."""
    texts: Iterable[str] = (line.decode(errors="replace").rstrip("\r\n") + "\n" for line in lines)
    if separator == " ":
        texts = (text.replace("\t", " ").strip(" \n") + "\n" for text in texts)
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 0
    try:
        for cells in reader:
            yield Row(line, reader.line_num, cells, lines[line].decode(errors="replace") if separator == " " else "")
            line = reader.line_num
    except csv.Error:
        yield Row(line, len(lines) + 1, [])
