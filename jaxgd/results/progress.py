"""The progress bar of a long fit. It shows in a terminal or a notebook, and never in a file or a pipe."""

import math
import sys
import time
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from rich.console import Console

# The seconds before a bar appears, so that an ordinary fit shows none and never imports rich.
DELAY = 2.0
# The seconds between two drawings, since drawing is slow.
REDRAW_INTERVAL = 0.1


class ProgressBar:
    """A context manager that serves as a `jaxgd.problem.Progress`. The bar is erased when the block ends."""

    def __enter__(self) -> Self:
        self._next_drawing = time.monotonic() + DELAY
        self._display: _TerminalBar | _NotebookLine | None = None
        return self

    def __call__(self, done: int, total: int, what: str) -> None:
        """Note that `done` of `total` are finished. `what` names the things that are counted."""
        is_due = time.monotonic() >= self._next_drawing
        if is_due:
            self._display = self._display or _open_display()
            self._next_drawing += REDRAW_INTERVAL if self._display else math.inf
        if self._display:
            self._display.update(done, total, what, redraw=is_due)

    def __exit__(self, *error: object) -> None:
        if self._display:
            self._display.close()


def _open_display() -> "_TerminalBar | _NotebookLine | None":
    """Return the display that suits the user's screen, or None if standard error is not a screen."""
    from rich.console import Console

    console = Console(stderr=True)
    if console.is_jupyter:
        return _NotebookLine()
    return _TerminalBar(console) if sys.stderr and sys.stderr.isatty() else None


class _TerminalBar:
    """A bar that rich draws on standard error, with the count and the time that has passed."""

    def __init__(self, console: "Console") -> None:
        from rich import progress

        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.description}"),
            progress.TimeElapsedColumn(),
            console=console,
            transient=True,
        )
        self._bar.start()
        self._task = self._bar.add_task("")

    def update(self, done: int, total: int, what: str, redraw: bool) -> None:
        self._bar.update(self._task, completed=done, total=total, description=what, refresh=redraw)

    def close(self) -> None:
        self._bar.stop()


class _NotebookLine:
    """One line of text that is written over. In a notebook, rich's bar would need ipywidgets."""

    def __init__(self) -> None:
        self._width = 0  # of the longest text so far, which a shorter one must cover

    def update(self, done: int, total: int, what: str, redraw: bool) -> None:
        if redraw:
            text = f"{done:,}/{total:,} {what}"
            self._width = max(self._width, len(text))
            print("\r" + text.ljust(self._width), end="", flush=True)

    def close(self) -> None:
        print("\r" + " " * self._width + "\r", end="", flush=True)
