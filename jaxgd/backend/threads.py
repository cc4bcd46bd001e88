"""Worker threads that serve for as long as any thread may fit."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any


class Pool(ThreadPoolExecutor):
    """Python closes every pool when the main thread ends. A job that comes later gets a thread of its own."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        try:
            return super().submit(function, *arguments, **named)
        except RuntimeError:
            future = Future[Any]()

        def work() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*arguments, **named))
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=work).start()
        return future
