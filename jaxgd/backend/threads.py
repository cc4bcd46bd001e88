"""A pool of worker threads that keeps working after the main thread has ended.

Python shuts down every `ThreadPoolExecutor` when the main thread ends, yet other threads may still be fitting then.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any


class Pool(ThreadPoolExecutor):
    """A thread pool in which a job that comes after the shutdown gets a thread of its own."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        """Start ``function(*arguments, **named)``, and return the future of its result."""
        try:
            return super().submit(function, *arguments, **named)
        except RuntimeError:  # the pool has been shut down
            future = Future[Any]()

        def work() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*arguments, **named))
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=work).start()
        return future
