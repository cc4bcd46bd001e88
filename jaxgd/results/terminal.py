"""The terminal: text that shows as it was typed, columns that line up, and a progress bar."""

import codecs
import sys
import time
from collections.abc import Sequence
from typing import Any, Self

from jaxgd.errors import escaped, visible

_SPELLED = {"±": "+/-", "²": "^2", "χ": "chi", "×": "x", "−": "-", "…": "..."}


def _spell(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    missing = error.object[error.start : error.end]
    return "".join(_SPELLED.get(mark) or escaped(mark) for mark in missing), error.end


codecs.register_error("jaxgd.spell", _spell)


def printable(text: str) -> str:
    """`visible`, and with whatever standard output cannot encode spelled out."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return visible(text).encode(encoding, "jaxgd.spell").decode(encoding)


def aligned(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    """A line for each row. `sides` has a ``<`` or a ``>`` for each column."""
    from rich.cells import cell_len

    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(cell: str, side: str, room: int) -> str:
        gap = " " * (room - cell_len(cell))
        return cell + gap if side == "<" else gap + cell

    return ["  ".join(map(padded, row, sides, widths)).rstrip() for row in cells]


DELAY = 2.0  # seconds before a bar appears, so that an ordinary fit shows none
REDRAW = 0.1  # seconds between two drawings, which are slow


class ProgressBar:
    """Call it with how much of how much is done, and of what."""

    def __enter__(self) -> Self:
        self._due = time.monotonic() + DELAY
        self._bar: Any = None
        return self

    def __call__(self, done: int, total: int, what: str) -> None:
        if self._bar is None and time.monotonic() >= self._due:
            self._open()
        if self._bar is not None:
            self._bar.update(self._task, completed=done, total=total, description=what, refresh=self._overdue())

    def _overdue(self) -> bool:
        overdue = time.monotonic() >= self._due
        self._due += overdue * REDRAW
        return overdue

    def _open(self) -> None:
        from rich import console, progress

        screen = console.Console(stderr=True)
        if not (screen.is_jupyter or (sys.stderr and sys.stderr.isatty())):
            self._due = float("inf")
            return
        if screen.is_jupyter:
            self._bar = _Line()
        else:
            columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TextColumn("{task.description}")
            self._bar = progress.Progress(*columns, progress.TimeElapsedColumn(), console=screen, transient=True)
        self._bar.start()
        self._task = self._bar.add_task("")

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.stop()


class _Line:
    """The same calls as rich's bar, for a notebook, where that one needs ipywidgets."""

    def start(self) -> None:
        self.width = 0

    def add_task(self, description: str) -> None:
        return None

    def update(self, task: None, completed: int, total: int, description: str, refresh: bool) -> None:
        if refresh:
            text = f"{completed:,}/{total:,} {description}"
            self.width = max(self.width, len(text))
            print(f"\r{text:{self.width}}", end="", flush=True)

    def stop(self) -> None:
        print(f"\r{'':{self.width}}\r", end="", flush=True)
