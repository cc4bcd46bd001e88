"""The process, which the command may set up and the library may not: its settings, its signals and its streams."""

import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from jaxgd.errors import visible
from jaxgd.results.terminal import printable

INTERRUPTED, PIPE_CLOSED = 130, 141  # as a shell reports those signals
interrupted = threading.Event()


@contextlib.contextmanager
def prepared() -> Iterator[None]:
    """JAX and matplotlib read these settings when they are first imported."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes 75% of a GPU for any fit
    os.environ["MPLBACKEND"] = "agg"
    gc.set_threshold(500_000)  # importing JAX makes many objects and little garbage
    with _interruptible():
        try:
            yield
        finally:
            gc.freeze()  # or Python walks them all once more on its way out


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """On Ctrl-C, unwind, so that drafts are removed, and then leave without waiting for JAX's threads."""

    def interrupt(*signal_and_frame: Any) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        # Python swallows an exception in a garbage-collection callback, and JAX has one.
        sys.unraisablehook = lambda swallowed: os._exit(INTERRUPTED)
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # as it is for a script's background job
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        if interrupted.is_set():
            os._exit(INTERRUPTED)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the work is done


def tell(kind: str, message: str) -> None:
    print(f"{kind}: {visible(message)}", file=sys.stderr)


def emit(blocks: Iterable[str]) -> None:
    """UTF-8 to a pipe, and what is safe to show to a terminal."""
    if sys.stdout.isatty():
        sys.stdout.writelines("\n".join(map(printable, block.split("\n"))) for block in blocks)
    else:
        sys.stdout.buffer.writelines(block.encode(errors="replace") for block in blocks)
    sys.stdout.flush()
