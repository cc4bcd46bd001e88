"""Read a text file: decode it, find its separator and layout, and choose how to parse its rows.

The first lines are split at each possible separator, and the separator whose layout has the highest merit wins. A long
file then goes to pandas (`long_text.py`). A short one, or one with anything irregular in it, is split line by line
(`text_grid.py`), which is slower and can name the line of each fault.
"""

import contextlib
import itertools
import re

import numpy as np

from jaxgd.data.tables.grid import Grid
from jaxgd.data.tables.layout import TableLayout
from jaxgd.data.tables.long_text import LongText
from jaxgd.data.tables.options import ReadOptions
from jaxgd.data.tables.records import FileBytes, iter_lines, split_records
from jaxgd.data.tables.rows import SPACES
from jaxgd.data.tables.text_grid import LineByLineText
from jaxgd.data.tables.tolerances import HEAD_LINES, MAX_COLUMNS, MAX_CONTROL_FRACTION, TEXT_SAMPLE_LENGTH
from jaxgd.errors import InputError

# The separators that are tried, in the order in which they win a tie. Spaces lose every tie.
_USUAL_SEPARATORS = (",", ";", SPACES, "\t", "|")
# Excel's way to declare the separator on the first line.
_SEPARATOR_DECLARATION = re.compile(r'"?sep=([,;\t| :])"?[,;\s]*', re.IGNORECASE)
# The bytes that are always decoded. They hold the header, which is often the only text that is not ASCII.
_ALWAYS_DECODED_SIZE = 2**18
# The control codes that text does not use. Tabs, line breaks, Ctrl-Z and the escape character are not among them.
_CONTROL_CODE = re.compile("[\0-\x08\x0e-\x19]")


def read_text(data: FileBytes, path: str | None, source: str, options: ReadOptions) -> Grid:
    """Return the table in the text `data`.

    Args:
        data: the contents of the file, in any encoding.
        path: where these bytes lie on disk, or None. From a path, pandas parses on several threads.
        source: what messages call the file.
        options: the user's options and hints.
    """
    size_to_decode = _size_to_decode(data, options.encoding)
    original = data[:size_to_decode]
    recoded = _as_utf8(original, source, options.encoding)
    if recoded != original:
        data = recoded + data[size_to_decode:]
        path = None

    full_head_length = options.line_range.start + HEAD_LINES
    head = list(itertools.islice(iter_lines(data), full_head_length))
    _refuse_empty_head(head, source, options)
    layout = _best_layout(head, source, options)
    if len(head) == full_head_length:
        with contextlib.suppress(ValueError):  # the file is irregular, and the slower parser will say where
            return LongText(source, layout, options, data=data, path=path, head=head)
    return LineByLineText(source, layout, options, data)


def _size_to_decode(data: FileBytes, encoding: str | None) -> int:
    """Return how many leading bytes need decoding. The rest is ASCII with no NUL, and so is UTF-8 already."""
    if encoding:
        return len(data)
    rest_is_ascii = np.frombuffer(data, np.int8)[_ALWAYS_DECODED_SIZE:].min(initial=1) > 0  # others are negative
    return _ALWAYS_DECODED_SIZE if rest_is_ascii else len(data)


def _as_utf8(data: bytes, source: str, encoding: str | None) -> bytes:
    """Return the same text in UTF-8, with no byte order mark. Raise `InputError` if it is not text."""
    try:
        text = data.decode(encoding or "ascii") if encoding or data.isascii() else _decode_unknown(data)
    except UnicodeError:
        raise InputError(
            "{source} is not valid {encoding}. Give another --encoding, or leave it out.",
            code="wrong_encoding",
            source=source,
            encoding=encoding,
        ) from None
    sample = text[:TEXT_SAMPLE_LENGTH]
    if len(_CONTROL_CODE.findall(sample)) > MAX_CONTROL_FRACTION * len(sample) + 1:
        raise InputError(
            "{source} is damaged, or is not text. If it is text, give its --encoding, such as utf-16-le.",
            code="not_text",
            source=source,
        )
    # A NUL becomes its visible symbol, because pandas would end a number there and drop the other digits.
    return text.removeprefix("\ufeff").replace("\0", "\u2400").encode(errors="replace")


def _decode_unknown(data: bytes) -> str:
    """Return the text by its byte order mark, or else in the first of the usual encodings that fits."""
    from bs4 import UnicodeDammit

    return UnicodeDammit(data, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup or ""


def _refuse_empty_head(head: list[str], source: str, options: ReadOptions) -> None:
    """Raise `InputError` if the first lines of the file end before the range to read, or are all blank."""
    if options.line_range.start >= len(head) > 0:
        raise InputError(
            "{source} ends at line {line_count:,}, before the first of --lines.",
            code="lines_beyond_end",
            source=source,
            line_count=len(head),
        )
    if any(map(str.strip, head)):
        return
    if len(head) < HEAD_LINES:
        raise InputError("{source} is empty.", code="empty_file", source=source)
    raise InputError(
        "{source} is empty for {line_count} lines.", code="empty_file", source=source, line_count=HEAD_LINES
    )


def _best_layout(head: list[str], source: str, options: ReadOptions) -> TableLayout:
    """Return the most plausible layout of the first lines of a file, over all the separators that it could have."""
    layouts = []
    for separator in _possible_separators(head, options):
        sections = options.head_sections(head)
        rows = (row for first_line, lines in sections for row in split_records(lines, separator, first_line))
        layouts.append(options.find_layout(rows, separator))
    best = max(layouts, key=lambda layout: (layout.merit, layout.separator != SPACES))
    if best.is_empty:
        raise InputError(
            "{source} holds no table in its first {line_count} lines. Name a later one with --lines.",
            code="no_table",
            source=source,
            line_count=HEAD_LINES,
        )
    if len(best.names) > MAX_COLUMNS:
        raise InputError(
            "{source} has more than {limit:,} columns, which is the limit.",
            code="too_many_columns",
            source=source,
            limit=MAX_COLUMNS,
        )
    return best


def _possible_separators(head: list[str], options: ReadOptions) -> list[str]:
    """Return the separator that the user gives or the file declares, or else the usual ones that occur in `head`."""
    if options.separator:
        return [options.separator]
    if declaration := _SEPARATOR_DECLARATION.fullmatch(head[0]):
        return [declaration[1]]
    text = "".join(head).replace("\t", "\t ")  # a tab counts as a space too
    # The semicolon is tried even where there is none, because it keeps a single column of decimal commas whole.
    return [separator for separator in _USUAL_SEPARATORS if separator == ";" or separator in text]
