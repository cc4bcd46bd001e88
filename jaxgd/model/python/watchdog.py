"""Ends a call of Python code that has taken too much processor time.

The call runs in the caller's own thread. One background thread watches the clocks of all such calls, and raises
`TimedOut` inside any that is late, through CPython's `PyThreadState_SetAsyncExc`. Unlike a signal, that works outside
the main thread. It cannot interrupt compiled code, and takes effect at the next line of Python.
"""

import ctypes
import functools
import gc
import math
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from jaxgd.model.python.tolerances import WATCHDOG_RETRY_SECONDS, WATCHDOG_TICK_SECONDS

Clock = Callable[[], float]
Result = TypeVar("Result")


class TimedOut(BaseException):
    """The time is up. It is no `Exception`, so that the function's own handlers let it through."""


class _Deadline(NamedTuple):
    clock: Clock
    reading: float  # of that clock, at which the time is up


_deadlines: dict[int, _Deadline] = {}  # by the identifier of the thread
_lock = threading.Lock()  # held to remove a deadline, and to act on one
_has_work = threading.Event()


def call_within(seconds: float, function: Callable[..., Result], *arguments: Any) -> Result:
    """Return ``function(*arguments)``.

    Raises:
        TimedOut: once it has used this many `seconds` of processor time. Waiting does not count.
    """
    if seconds == math.inf:
        return function(*arguments)
    _start_watching()
    clock = _clock_of_this_thread()
    was_collecting = gc.isenabled()
    gc.disable()  # a collection of JAX's many objects can take longer than the function is allowed
    try:
        return _call_with_deadline(clock, seconds, function, *arguments)
    finally:
        if was_collecting:
            gc.enable()


def _call_with_deadline(clock: Clock, seconds: float, function: Callable[..., Result], *arguments: Any) -> Result:
    try:
        try:
            _deadlines[threading.get_ident()] = _Deadline(clock, clock() + seconds)
            _has_work.set()
            return function(*arguments)
        finally:
            _remove_deadline()
    finally:  # again, since the exception may have arrived during the first try
        _remove_deadline()


def _remove_deadline() -> None:
    with _lock:  # so that the exception arrives by this point or not at all
        _deadlines.pop(threading.get_ident(), None)


def _clock_of_this_thread() -> Clock:
    """Return a clock of this thread's processor time that another thread can read.

    Only Linux offers that, so elsewhere it is the clock of the whole process.
    """
    if not hasattr(time, "pthread_getcpuclockid"):
        return time.process_time
    return functools.partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))


@functools.cache
def _start_watching() -> None:
    threading.Thread(target=_watch, name="jaxgd-watchdog", daemon=True).start()


def _watch() -> None:
    """Interrupt each thread that is past its deadline, forever. It sleeps while there is no deadline."""
    while _deadlines or _has_work.wait():
        _has_work.clear()
        time.sleep(WATCHDOG_TICK_SECONDS)
        with _lock:
            for thread, deadline in _deadlines.copy().items():
                if deadline.clock() > deadline.reading:
                    _deadlines[thread] = deadline._replace(reading=deadline.clock() + WATCHDOG_RETRY_SECONDS)
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(TimedOut))
