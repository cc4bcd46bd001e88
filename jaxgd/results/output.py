"""Writing: a file whole or not at all and never over an input, and columns as CSV."""

import contextlib
import csv
import errno
import io
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np

from jaxgd.errors import InputError, visible

FilePath = str | os.PathLike[str]


@contextlib.contextmanager
def atomic(path: FilePath) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path`, or of the file that it links to, if the block ends without error.

    Raises:
        InputError: if it cannot be written.
    """
    require_writable(path)
    with _explained(path):
        if _is_stream(path):
            with open(os.path.expanduser(path), "wb") as stream:
                yield stream
            return
        target = resolved(path)
        draft = os.path.join(os.path.dirname(target), f".jaxgd-{os.urandom(8).hex()}.tmp")
        try:
            with open(draft, "xb") as file:
                with contextlib.suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)


def require_writable(path: FilePath) -> None:
    """Refuse now what `atomic` could not write later."""
    with _explained(path):
        if _is_stream(path):
            return
        target = resolved(path)
        folder = os.path.dirname(target)
        if os.path.isdir(target) or os.fspath(path).endswith(os.sep):
            raise OSError(errno.EISDIR, "it is a folder. Give a file name")
        if not os.path.isdir(folder):
            raise OSError(errno.ENOENT, f"there is no folder {folder}. Make it first")
        if not os.access(folder, os.W_OK | os.X_OK) or (os.path.exists(target) and not os.access(target, os.W_OK)):
            raise OSError(errno.EACCES, "permission denied. Choose another place")


def refuse_overwriting(output: FilePath, inputs: Iterable[FilePath | None]) -> None:
    """An input of ``"-"`` is standard input, which a shell may have opened on a file."""
    for source in inputs:
        if source is not None and same_file(output, "/dev/stdin" if source == "-" else source):
            raise InputError(
                f"{os.fspath(output)} is an input, and an output never overwrites an input. Choose another name."
            )


def same_file(one: FilePath, other: FilePath) -> bool:
    """Whether writing one would replace the other, through a link of either kind too."""
    if _is_stream(one):
        return False
    try:
        return os.path.samefile(os.path.expanduser(one), os.path.expanduser(other))
    except OSError:
        return resolved(one) == resolved(other)


def resolved(path: FilePath) -> str:
    return os.path.realpath(os.path.expanduser(path))


def _is_stream(path: FilePath) -> bool:
    """A pipe or a device, which is written to and never replaced."""
    path = os.path.expanduser(path)
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


@contextlib.contextmanager
def _explained(path: FilePath) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{os.fspath(path)} cannot be written: {error.strerror or error}.") from error


ROWS_PER_BLOCK = 2**15  # so that the text of a long table is never held whole
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)

Columns = Sequence[tuple[str, np.ndarray]]


def distinct(columns: Columns) -> list[tuple[str, np.ndarray]]:
    """A name that an earlier column has gets a trailing underscore."""
    unique: dict[str, np.ndarray] = {}
    for name, column in columns:
        while name in unique:
            name += "_"
        unique[name] = column
    return list(unique.items())


def blocks(columns: Columns) -> Iterator[str]:
    """The header, and then the rows, in whole lines. A missing value is an empty cell."""
    yield _csv([np.array([name], dtype=object) for name, _ in columns])
    dated = [_dates(column) if column.dtype.kind == "M" else column for _, column in columns]
    for start in range(0, len(dated[0]), ROWS_PER_BLOCK):
        yield _csv([column[start : start + ROWS_PER_BLOCK] for column in dated])


def _csv(columns: list[np.ndarray]) -> str:
    texts = {
        i: list(map(_text, column.tolist())) for i, column in enumerate(columns) if column.dtype.kind not in "fiub"
    }
    cells = [
        texts.get(i) or np.where(column != column, np.array(None), column).tolist() for i, column in enumerate(columns)
    ]
    # Some spreadsheets also split at semicolons and tabs.
    may_split = any(re.search("[;\t]", "".join(column)) for column in texts.values())
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC if may_split else csv.QUOTE_MINIMAL)
    writer.writerows(zip(*cells, strict=True))
    return file.getvalue()


def _dates(column: np.ndarray) -> np.ndarray:
    """As ISO text, to the coarsest of a day, a second and the column's own unit that loses nothing."""
    known = column[~np.isnat(column)]
    unit = next((unit for unit in ("M8[D]", "M8[s]") if (known.astype(unit) == known).all()), column.dtype)
    return np.where(np.isnat(column), "", column.astype(unit).astype(str))


def _text(value: Any) -> str:
    """Safe in a spreadsheet, which would run a formula, and in a terminal, which a pipe or a file may end in."""
    text = "" if value is None else str(value)
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    return text if text.isprintable() else re.sub(r"[^\t\n]+", lambda part: visible(part[0]), text)
