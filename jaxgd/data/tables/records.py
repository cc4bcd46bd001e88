"""Split the bytes of a text file into lines, and its lines into records of cells.

The `csv` module does the splitting. This module keeps track of line numbers, and guards against a stray quote, which
would open a cell that swallows the rows below it.
"""

import csv
import mmap
import re
from collections.abc import Iterable, Iterator

from jaxgd.data.tables.cells import MISSING, NUMBER, WORD
from jaxgd.data.tables.markers import has_detached_marker
from jaxgd.data.tables.rows import SPACES, Row
from jaxgd.errors import InputError

# The contents of a file, copied or mapped into memory.
FileBytes = bytes | mmap.mmap

# In a file with spaces between cells, a comment that follows two or more numbers. The group holds the numbers.
COMMENT_AFTER_NUMBERS = re.compile(r"^((?:[-+.\d]\S* +){2,})(?:#|!|//) .*")
# One line with its ending, which may be \n, \r\n or \r.
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


def iter_lines(data: FileBytes, offset: int = 0) -> Iterator[str]:
    """Yield the lines of UTF-8 `data` from byte `offset` on, with their endings."""
    return (line[0].decode(errors="replace") for line in _LINE.finditer(data, offset))


def split_records(
    lines: Iterable[str], separator: str, first_line: int, line_prefix: str | None = None
) -> Iterator[Row]:
    """Yield the records on `lines`.

    Args:
        lines: consecutive lines of a file, with their endings.
        separator: the character between cells.
        first_line: the number of the first of them, counted from 0.
        line_prefix: what stands before a line's number in the `InputError` for an unclosed quote. If it is None, as it
            is while separators are still being tried, there is no such error.
    """
    record_lines: list[str] = []  # the lines that `csv` has consumed for the current record

    def cleaned_lines() -> Iterator[str]:
        for line in lines:
            record_lines.append(line)
            if separator == SPACES:
                line = line.replace("\t", " ").strip()
                if "# " in line or "! " in line or "// " in line:  # quicker than the pattern
                    line = COMMENT_AFTER_NUMBERS.sub(r"\1", line).rstrip()
            else:
                line = line.rstrip("\r\n")
            if '"' in line and len(record_lines) == 1 and _is_comment_with_quotes(line, separator):
                line = line.replace('"', "")
            yield line + "\n"

    line_number = first_line
    try:
        for cells in csv.reader(cleaned_lines(), delimiter=separator, skipinitialspace=True):
            row = Row(line_number, cells, "".join(record_lines))
            has_line_break_in_cell = len(record_lines) > 1 or (cells and cells[-1].endswith("\n"))
            if line_prefix and has_line_break_in_cell and not _quotes_are_closed(row, record_lines, separator):
                raise csv.Error
            line_number += len(record_lines)
            record_lines.clear()
            yield row
    except csv.Error:
        if line_prefix:
            raise InputError(
                '{location}: unclosed quote. Close the " on this line, or remove it.',
                code="unclosed_quote",
                location=f"{line_prefix} {line_number + 1}",
            ) from None


def _is_comment_with_quotes(line: str, separator: str) -> bool:
    """Return whether a line that holds a quote is a comment, in which the quote must not open a cell."""
    is_marked = has_detached_marker(line) and not line.startswith(separator)
    return line.startswith("# ") or (is_marked and line.count('"') % 2 == 1)


def _quotes_are_closed(row: Row, lines: list[str], separator: str) -> bool:
    """Return whether `row` has a cell that truly spans `lines`. This may also raise `csv.Error` if it has not.

    Two stray quotes on different lines look like such a cell. But then the lines are each shaped like a row.
    """
    pattern = row.kinds.replace(MISSING, WORD)
    unquoted_rows = split_records((line.replace('"', "") for line in lines), separator, 0)
    similar_count = sum(other.kinds.replace(MISSING, WORD) == pattern for other in unquoted_rows)
    strict_records = list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    return bool(strict_records) and (similar_count < 2 or NUMBER not in pattern)
