"""Settings for the whole process, which the command may make and the library may not."""

import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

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
