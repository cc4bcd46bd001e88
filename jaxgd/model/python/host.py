"""Runs a function that cannot be traced in Python, on behalf of the compiled loop.

The same solver serves such a function as any other. Its program asks for values and derivatives through `callback`, and
a `Host` answers, with derivatives from `differences`. A descent tries wild points, at which a function may raise or
never return. Both give NaN, so the descent rejects that step and goes on.
"""

import contextlib
import functools
import itertools
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxgd.backend.threads import Pool
from jaxgd.backend.tracing import Traced
from jaxgd.errors import silenced
from jaxgd.model.parameters import Shape
from jaxgd.model.python import tolerances
from jaxgd.model.python.callback import HostRequest, traced_callback
from jaxgd.model.python.differences import Differentiator
from jaxgd.model.python.watchdog import TimedOut, call_within

# The loop asks again for the points at which its descents stand, so this many results are cached.
CACHED_POINTS = 64
# Threads that wait for compiled code. One is in use at a time, unless a model's function itself fits a model.
WAITING_THREADS = 4

_waiting_threads = Pool(WAITING_THREADS, "jaxgd-host")
# Compiled code such as LSODA keeps its state in globals, so only one thread at a time may be in a user's function.
_USER_CODE_LOCK = threading.RLock()


@contextlib.contextmanager
def calling() -> Iterator[None]:
    """Surround calls of a user's function: one thread at a time, in float64, and without its warnings.

    The wild points that cause those warnings are the solver's choice, and no fault of the user's.
    """
    with _USER_CODE_LOCK, jax.enable_x64(True), np.errstate(all="ignore"), silenced():
        yield


class Host:
    """Answers a compiled program's requests for one function.

    It works in *rough* mode for a search, where derivatives take one call each and slow calls are abandoned sooner.

    Attributes:
        evaluate: takes each parameter and then each column, and returns (rows,) real values. It may raise.
        calls: how often that has been called.
        requests: those of the program that is running. None says that it has ended.
    """

    def __init__(
        self,
        evaluate: Callable[..., np.ndarray],
        parameter_shapes: tuple[Shape, ...],
        column_shapes: tuple[Shape, ...],
    ) -> None:
        self.evaluate = evaluate
        self.calls = 0
        self.requests: queue.SimpleQueue[HostRequest | None] = queue.SimpleQueue()

        self._shapes = (*parameter_shapes, *column_shapes)
        self._rows = column_shapes[0][0]
        offsets = [0, *itertools.accumulate(map(math.prod, self._shapes))]
        self._spans = [slice(start, stop) for start, stop in itertools.pairwise(offsets)]  # of each argument in a point
        self._parameter_span = slice(offsets[len(parameter_shapes)])

        self._differentiator = Differentiator(self._values)
        self._cached_values = functools.lru_cache(CACHED_POINTS)(lambda point: self._values(np.frombuffer(point)))
        self._cached_answer = functools.lru_cache(CACHED_POINTS)(self._answer)
        self._rough = False
        self._last_error: Exception | None = None

        self._finished_calls = 0
        self._finished_seconds = 0.0
        self._abandoned_seconds = 0.0

    def traced(self) -> Traced:
        """Return what stands for the function in a compiled program."""
        return traced_callback(self, self._shapes, self._rows)

    def serve(self, rough: bool, program: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
        """Return the result of a compiled program, after answering all its requests.

        Another thread waits for the program, so that the function runs in this one, which is where Ctrl-C arrives.
        """
        with calling():
            requests: queue.SimpleQueue[HostRequest | None] = queue.SimpleQueue()
            self.requests = requests
            self._set_mode(rough)
            result = _waiting_threads.submit(program, *arguments)
            result.add_done_callback(lambda _: requests.put(None))
            request = None
            try:
                while request := requests.get():
                    request.reply.put(self._cached_answer(request.point, request.differentiated))
            except BaseException:  # a program cannot be cancelled, but NaN for all that it asks soon ends it
                while not result.done():
                    if request:
                        request.reply.put(np.nan)
                    request = requests.get()
                raise
        return result.result()

    def attempt(self, rough: bool, arguments: Sequence[np.ndarray]) -> tuple[np.ndarray, Exception | None]:
        """Return the (rows,) values for these parameters and columns, and what the function raised if they are NaN."""
        with calling():
            self._set_mode(rough)
            self._last_error = None
            values = self._cached_values(np.concatenate([*map(np.ravel, arguments)]).tobytes())
            return values, self._last_error

    def has_spent(self, curves: int) -> bool:
        """Return whether a search of so many curves has used up its budget, and should begin no further round."""
        seconds = self._finished_seconds + self._abandoned_seconds
        return self.calls > tolerances.SEARCH_CALLS * curves or seconds > tolerances.SEARCH_SECONDS * curves

    def _set_mode(self, rough: bool) -> None:
        if rough != self._rough:
            self._rough = rough
            self._cached_values.cache_clear()
            self._cached_answer.cache_clear()

    def _answer(self, point_bytes: bytes, differentiated: tuple[int, ...]) -> np.ndarray:
        """Return (1 + entries, rows): the values, and their derivative by each entry of these arguments."""
        values = self._cached_values(point_bytes)
        spans = [self._spans[argument] for argument in differentiated]
        indices = [index for span in spans for index in range(span.start, span.stop)]
        if not np.isfinite(values).any():
            return np.tile(values, (1 + len(indices), 1))
        point = np.frombuffer(point_bytes)
        slope = self._differentiator.rough_slope if self._rough else self._differentiator.slope
        return np.array([values, *(slope(point, values, index) for index in indices)])

    def _values(self, point: np.ndarray) -> np.ndarray:
        """Return the (rows,) values at a point, or NaN if the function fails there or takes too long."""
        if not np.isfinite(point[self._parameter_span]).all():
            return np.full(self._rows, np.nan)
        # The function gets copies, since it may change them. Indexing by () makes a number of a 0-d array.
        arguments = [
            point[span].reshape(shape).copy()[()] for span, shape in zip(self._spans, self._shapes, strict=True)
        ]
        timeout = self._timeout()
        self.calls += 1
        began = time.thread_time()
        try:
            values = call_within(timeout, self.evaluate, *arguments)
            self._finished_seconds += time.thread_time() - began
            self._finished_calls += 1
            return np.array(values)  # a copy, since the function may use its array again
        except TimedOut:
            self._abandoned_seconds += timeout
        except Exception as error:
            self._last_error = error
        return np.full(self._rows, np.nan)

    def _timeout(self) -> float:
        """Return the CPU seconds that the next call may take. There is no limit until one call has finished."""
        if not self._finished_calls:
            return math.inf
        by_mean = tolerances.TIMEOUT_IN_MEAN_CALLS * self._finished_seconds / self._finished_calls
        seconds = max(tolerances.MIN_TIMEOUT_SECONDS, by_mean)
        return seconds / tolerances.SEARCH_TIMEOUT_DIVISOR if self._rough else seconds
