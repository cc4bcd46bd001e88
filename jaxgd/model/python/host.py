"""Calls a function that cannot be traced from inside the compiled loop, and takes its derivatives by differences.

The program holds only a number that stands for the function. So all functions of one size share their compiled code,
and that code keeps none of them alive.
"""

import contextlib
import dataclasses
import functools
import itertools
import math
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd.backend.forward_mode import with_jacobians
from jaxgd.backend.threads import Pool
from jaxgd.backend.tracing import Program, Traced, trace
from jaxgd.errors import silenced
from jaxgd.model.model import placeholder
from jaxgd.model.parameters import Shape
from jaxgd.model.python.watchdog import TimedOut, call_within

# A step of this share of a parameter's scale, about the cube root of the rounding error, gives the most digits.
STEP = 1e-5
# A step is too long, or in the noise, if the slopes on its two sides differ by more than this share.
BEND = 3e-3
# A step is too short if it changes the values by less than this share, since rounding then leaves under 5 digits.
ROUNDING = 1e-11
# A step is looked for by leaps and refined by the smaller factor. Five leaps span the units in use.
LEAP, FACTOR, TRIES = 1e5, 30.0, 5
# The loop asks again for the points where its lanes stand, so this many results are kept.
REMEMBERED = 64
# A solver can run for hours at a wild point. A call is given up after this many times the mean, or these CPU seconds.
PATIENCE, LEAST_SECONDS = 200, 1.0
# A search meets many such points and can spare any one, so it waits this many times less.
HURRY = 20
# What a search may spend on a curve before it settles for the rounds so far: calls, and CPU seconds in the function.
SEARCH_CALLS, SEARCH_SECONDS = 100_000, 20.0


class _Difference(NamedTuple):
    slope: np.ndarray
    step: float
    bend: float  # from 0 where the function is straight over the step, to 1
    too_short: bool

    @property
    def usable(self) -> bool:
        return self.bend < 0.5 and not self.too_short


class _Request(NamedTuple):
    point: bytes
    moved: tuple[int, ...]
    reply: queue.SimpleQueue[Any]


class Host:
    """`evaluate` takes the parameters and the columns, and gives a real number for each row. It may raise."""

    def __init__(self, evaluate: Callable[..., np.ndarray], shapes: tuple[Shape, ...], columns: tuple[Shape, ...]):
        self.evaluate, self._shapes, self._rows = evaluate, (*shapes, *columns), columns[0][0]
        ends = [0, *itertools.accumulate(map(math.prod, self._shapes))]
        self._parts = [slice(*pair) for pair in itertools.pairwise(ends)]
        self._size = ends[len(shapes)]
        self._steps: dict[int, tuple[float, float]] = {}  # the last value of each parameter, and the step that suited
        self._value = functools.lru_cache(REMEMBERED)(lambda point: self._values(np.frombuffer(point)))
        self.answer = functools.lru_cache(REMEMBERED)(self._answer)
        self.calls, self._finished, self._seconds, self._lost = 0, 0, 0.0, 0.0
        self._rough = False
        self._error: Exception | None = None
        self.requests: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()

    def traced(self) -> Traced:
        _HOSTS[handle := float(next(_HANDLES))] = self
        return Traced([np.array(handle)], _program(self._shapes, self._rows))

    def serve(self, rough: bool, program: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
        """Have another thread wait for compiled code, while this one, which hears Ctrl-C, answers its requests."""
        with calling():
            requests = self.requests = queue.SimpleQueue()
            self._set(rough)
            result = _waiters.submit(program, *arguments)
            result.add_done_callback(lambda _: requests.put(None))
            request = None
            try:
                while request := requests.get():
                    request.reply.put(self.answer(request.point, request.moved))
            except BaseException:  # NaN for all that it still asks, which soon ends it
                while not result.done():
                    if request:
                        request.reply.put(np.nan)
                    request = requests.get()
                raise
        return result.result()

    def _set(self, rough: bool) -> None:
        if rough != self._rough:
            self._rough = rough
            self._value.cache_clear()
            self.answer.cache_clear()

    def attempt(self, rough: bool, arguments: Sequence[np.ndarray]) -> tuple[np.ndarray, Exception | None]:
        """The values, or NaN and what the function raised."""
        with calling():
            self._set(rough)
            self._error = None
            return self._value(np.concatenate([*map(np.ravel, arguments)]).tobytes()), self._error

    def _values(self, point: np.ndarray) -> np.ndarray:
        """NaN wherever the function fails. It gets copies, since it may change them."""
        arguments = [
            point[part].reshape(shape).copy()[()] for part, shape in zip(self._parts, self._shapes, strict=True)
        ]
        limit = max(LEAST_SECONDS, PATIENCE * self._seconds / self._finished) if self._finished else math.inf
        limit /= HURRY if self._rough else 1
        try:
            if np.isfinite(point[: self._size]).all():
                self.calls, began = self.calls + 1, time.thread_time()
                values = call_within(limit, self.evaluate, *arguments)
                self._seconds, self._finished = self._seconds + time.thread_time() - began, self._finished + 1
                return np.array(values)  # a copy, since the function may use its array again
        except TimedOut:
            self._lost += limit
        except Exception as error:
            self._error = error
        return np.full(self._rows, np.nan)

    def _answer(self, key: bytes, moved: tuple[int, ...]) -> np.ndarray:
        """The values, and below them their derivative by each entry of the `moved` arguments."""
        point, centre = np.frombuffer(key), self._value(key)
        places = [place for at in moved for place in range(self._parts[at].start, self._parts[at].stop)]
        if not np.isfinite(centre).any():
            return np.tile(centre, (1 + len(places), 1))
        slope = self._rough_slope if self._rough else self._slope
        return np.array([centre, *(slope(point, centre, place) for place in places)])

    def _rough_slope(self, point: np.ndarray, centre: np.ndarray, place: int) -> np.ndarray:
        """One call to one side, unless that fails or goes too far. Zero is where a search holds a linear parameter."""
        moved = point.copy()
        moved[place] += (step := STEP * abs(point[place]) / 10 or 1.0)
        change = self._values(moved) - centre
        if np.isfinite(change).all() and (not point[place] or np.abs(change).max() <= BEND * np.abs(centre).max()):
            return change / step
        return self._slope(point, centre, place)

    def has_spent(self, curves: int) -> bool:
        """Whether a search of so many curves should begin no further round."""
        return self.calls > SEARCH_CALLS * curves or self._seconds + self._lost > SEARCH_SECONDS * curves

    def _slope(self, point: np.ndarray, centre: np.ndarray, place: int) -> np.ndarray:
        """A parameter's size is only a guess at its scale, and none at zero, so the step is fitted to the function."""
        difference, value = functools.partial(self._difference, point, centre, place), point[place]
        last, step = self._steps.get(place, (math.inf, 0.0))
        best = _usable(difference, step if 2 * STEP * abs(value - last) < step else STEP * abs(value) or STEP)
        for factor in (1 / FACTOR, FACTOR):
            for _ in range(TRIES):
                if best.bend < BEND or best.too_short:
                    break
                if (trial := difference(best.step * factor)).too_short or trial.bend >= best.bend:
                    break
                best = trial
        if best.usable:
            self._steps[place] = value, best.step
        return best.slope

    def _difference(self, point: np.ndarray, centre: np.ndarray, place: int, step: float) -> _Difference:
        """Central, or of the same order to one side if the function fails on the other, as it may beyond a bound."""
        step = (point[place] + step) - point[place]  # one that can be taken exactly
        finite = np.isfinite(centre)

        def change(steps: int) -> np.ndarray:
            moved = point.copy()
            moved[place] += steps * step
            return np.where(finite, self._values(moved) - centre, 0)

        up, down = change(1), change(-1)
        if not np.isfinite(down).all():
            down = change(2) - 3 * up  # on the parabola through the other three points
        elif not np.isfinite(up).all():
            up = change(-2) - 3 * down
        size = np.abs(up).max() + np.abs(down).max()
        if not np.isfinite(size):
            return _Difference(np.zeros_like(centre), step, 1.0, False)
        too_short = size <= ROUNDING * np.abs(centre[finite]).max()
        slope = (up - down) / (2 * step or 1)
        return _Difference(slope, step, np.abs(up + down).max() / size if size else 0.0, too_short)


def _usable(difference: Callable[[float], _Difference], step: float) -> _Difference:
    """Leap from `step` until one is too short and one too long, then bisect. The first stands if none is usable."""
    first = trial = difference(step)
    short, long = 0.0, math.inf
    for _ in range(TRIES):
        short, long = (step, long) if trial.too_short else (short, step)
        if trial.usable or long < FACTOR * short:
            break
        step = max(step * LEAP, STEP) if long == math.inf else math.sqrt(short * long) or step / LEAP
        trial = difference(step)
    return trial if trial.usable else first


_HOSTS = weakref.WeakValueDictionary[float, Host]()
_HANDLES = itertools.count(1)
_waiters = Pool(4, "jaxgd-host")
# Compiled code such as LSODA keeps its state in globals, so only one thread at a time may be in a user's function.
_LOCK = threading.RLock()


@contextlib.contextmanager
def calling() -> Iterator[None]:
    """Around a call of a user's function. Wild points are ours, and so are the warnings that they cause."""
    with _LOCK, jax.enable_x64(True), np.errstate(all="ignore"), silenced():
        yield


@dataclasses.dataclass(frozen=True)
class _Callback:
    """Floats go both ways as pairs of 32-bit words, since JAX would round them on a thread without 64-bit mode."""

    moved: tuple[int, ...]
    shape: Shape  # of one answer

    def __call__(self, words: Array) -> np.ndarray:
        lanes = np.ascontiguousarray(words).view(np.float64).reshape(-1, words.shape[-2])
        answers, reply = np.empty((len(lanes), *self.shape)), queue.SimpleQueue[Any]()
        for at, lane in enumerate(lanes):
            _HOSTS[lane[0]].requests.put(_Request(lane[1:].tobytes(), self.moved, reply))
            answers[at] = reply.get()
        return answers.view(np.uint32).reshape(*words.shape[:-2], *answers.shape[1:], 2)


@functools.lru_cache(maxsize=32)
def _program(shapes: tuple[Shape, ...], rows: int) -> Program:
    def jacobians(moved: tuple[int, ...], *inputs: Array) -> tuple[list[Array], list[list[Array]]]:
        ends = np.cumsum([1, *(inputs[at].size for at in moved)])
        words = jax.pure_callback(
            _Callback(tuple(at - 1 for at in moved), (int(ends[-1]), rows)),
            jax.ShapeDtypeStruct((ends[-1], rows, 2), np.uint32),
            lax.bitcast_convert_type(jnp.concatenate([*map(jnp.ravel, inputs)]), np.uint32),
            vmap_method="broadcast_all",
        )
        values, *slopes = jnp.split(lax.bitcast_convert_type(words, np.float64), ends[:-1])
        return [values[0]], [[part.T.reshape(rows, *inputs[at].shape) for part, at in zip(slopes, moved, strict=True)]]

    function = with_jacobians(lambda *inputs: jacobians((), *inputs)[0], jacobians)
    with jax.enable_x64(True):
        return trace(lambda *inputs: function(*inputs)[0], *map(placeholder, ((), *shapes))).program
