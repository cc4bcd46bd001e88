"""The process in which the command runs: its environment, its signals, its streams and its exit status.

The library never touches any of these, because they belong to the program that imports it.
"""

import contextlib
import enum
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Literal

from jaxgd.cli.spelling import for_command
from jaxgd.errors import visible
from jaxgd.results.terminal import printable

# The allocations between two garbage collections. Importing JAX makes many objects and little garbage, so Python's far
# lower default would only slow the start.
GC_THRESHOLD = 500_000

# Set once the user has pressed Ctrl-C.
interrupted = threading.Event()


class ExitStatus(enum.IntEnum):
    """The ways in which a command can end."""

    SUCCESS = 0
    NOT_CONVERGED = 1
    UNUSABLE_INPUT = 2
    INTERNAL_ERROR = 3
    INTERRUPTED = 130  # as a shell reports SIGINT
    PIPE_CLOSED = 141  # as a shell reports SIGPIPE


@contextlib.contextmanager
def prepared() -> Iterator[None]:
    """Set up the process for one command. Enter this before JAX and matplotlib are imported and read their settings."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes 75% of a GPU for any fit
    os.environ["MPLBACKEND"] = "agg"
    gc.set_threshold(GC_THRESHOLD)
    with _interruptible():
        try:
            yield
        finally:
            gc.freeze()  # or Python visits every object once more as it exits


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """On Ctrl-C, unwind the stack so that partly written files are removed. Then exit without waiting for JAX."""

    def on_interrupt(signal_number: int, frame: FrameType | None) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C ends the process at once
        # Python swallows an exception that is raised in a garbage-collection callback, and JAX has such a callback.
        sys.unraisablehook = lambda swallowed: os._exit(ExitStatus.INTERRUPTED)
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # it stays ignored in a script's background job
        signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield
    finally:
        if interrupted.is_set():
            os._exit(ExitStatus.INTERRUPTED)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the work is done, so a late Ctrl-C has nothing to stop


def tell(kind: Literal["Error", "Warning", "Note"], message: str) -> None:
    """Write one line to standard error, with options spelled as flags and control codes escaped."""
    print(f"{kind}: {visible(for_command(message))}", file=sys.stderr)


def emit(blocks: Iterable[str]) -> None:
    """Write blocks of text to standard output: as UTF-8 to a pipe or a file, and made safe to show to a terminal."""
    if sys.stdout.isatty():
        sys.stdout.writelines("\n".join(map(printable, block.split("\n"))) for block in blocks)
    else:
        sys.stdout.buffer.writelines(block.encode(errors="replace") for block in blocks)
    sys.stdout.flush()
