"""Ends a call of Python code that has taken too much processor time."""

import ctypes
import functools
import gc
import math
import threading
import time
from collections.abc import Callable
from typing import Any

# Seconds between looks at the clock, and before another try if a bare `except` or a finalizer swallowed the exception.
TICK, AGAIN = 0.01, 0.5

Clock = Callable[[], float]

_deadlines: dict[int, tuple[Clock, float]] = {}  # for each thread, its clock and the reading at which its time is up
_lock, _wanted = threading.Lock(), threading.Event()


class TimedOut(BaseException):
    """No `Exception`, so that the function's own handlers let it through."""


def call_within(seconds: float, function: Callable[..., Any], *arguments: Any) -> Any:
    """Raises `TimedOut` at the first line of Python after the time is up. Waiting does not count."""
    if seconds == math.inf:
        return function(*arguments)
    _start()
    clock, was_collecting = _clock_of_this_thread(), gc.isenabled()
    gc.disable()  # a collection of JAX's many objects can take longer than the function is allowed
    try:
        return _timed(clock, seconds, function, *arguments)
    finally:
        if was_collecting:
            gc.enable()


def _timed(clock: Clock, seconds: float, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        try:
            _deadlines[threading.get_ident()] = clock, clock() + seconds
            _wanted.set()
            return function(*arguments)
        finally:
            _stop()
    finally:  # again, since the exception may have come in the first
        _stop()


def _clock_of_this_thread() -> Clock:
    """Its processor time, as another thread can read it. Only Linux offers that, so elsewhere it is the process's."""
    if not hasattr(time, "pthread_getcpuclockid"):
        return time.process_time
    return functools.partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))


def _stop() -> None:
    with _lock:  # so that the exception comes by now or not at all
        _deadlines.pop(threading.get_ident(), None)


@functools.cache
def _start() -> None:
    threading.Thread(target=_watch, name="jaxgd-watchdog", daemon=True).start()


def _watch() -> None:
    while _deadlines or _wanted.wait():
        _wanted.clear()
        time.sleep(TICK)
        with _lock:
            for thread, (clock, deadline) in _deadlines.copy().items():
                if clock() > deadline:
                    _deadlines[thread] = clock, clock() + AGAIN
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(TimedOut))
