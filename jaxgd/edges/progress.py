"""A progress bar that appears once work has taken two seconds, on a terminal or in a notebook."""

import sys
import time
from typing import Any, Self

DELAY = 2.0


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
        self._due += overdue * 0.1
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
