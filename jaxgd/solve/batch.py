"""Many descents at once: `vmap` over blocks of lanes, fed to the devices by a few threads."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.backend import devices
from jaxgd.backend.devices import CORES, SPLIT, WHOLE
from jaxgd.solve.dataset import padded, standard_length
from jaxgd.solve.misfit import Variant
from jaxgd.solve.problem import Data, Problem

# Lanes × rows in a block. A CPU's block stays in cache and waits for few stragglers. A GPU's fills the card.
CPU_POINTS, GPU_POINTS = 2**14, 2**23
IN_TURN_ROWS = 1024


class Batch:
    """Data sets of one length, with a leading axis. Each lane of a program works on one of them."""

    def __init__(self, problem: Problem, curves: Data, lanes: int, length: int | None = None) -> None:
        """About `lanes` lanes will be run at a time. Rows are padded to `length`, if the model allows."""
        self.problem, self.curves, self.place = problem, curves, devices.choose(problem.device)
        rows = curves.y.shape[1]
        self.length = (length or standard_length(rows, 16)) if problem.model.row_wise else rows
        # `vmap` vectorises across lanes. For small models on a CPU, one kernel that vectorises along the rows and takes
        # the lanes in turn is faster, compiles sooner, and never waits for a slow lane.
        count = len(self.place.devices)
        self.in_turn = problem.model.simple and self.place.on_cpu and count == 1 and self.length <= IN_TURN_ROWS
        points = CPU_POINTS if self.place.on_cpu else GPU_POINTS
        most = 2 ** int(math.log2(max(1, points // max(self.length, 64) // (1 + problem.model.size // 12))))
        self.width = count * (
            most if self.place.on_cpu else min(most, standard_length(math.ceil(lanes / count), 256, 8))
        )
        if self.in_turn and lanes >= 64 * self.width:  # longer calls, so that the threads seldom wait for Python
            self.width *= 4
        self._shared = padded(curves, self.length, axis=1).map(lambda a: a[0]) if len(curves.y) == 1 else None
        self._axes = curves.map(lambda array: None if len(array) == 1 else 0)
        self.stopped = threading.Event()

    def rows_of(self, which: np.ndarray | None) -> Data:
        """The data of the curves `which`. An array that all share has no leading axis."""
        if self._shared is not None:
            return self._shared
        block = padded(self.curves.curves(which), self.length, axis=1)
        return jax.tree.map(lambda own, source: own[0] if len(source) == 1 else own, block, self.curves)

    def call(self, program: Callable[..., Any], variant: Variant, numbers: np.ndarray, rows: Data, *more: Any) -> Any:
        """One block under `vmap`. `more` is nothing, or a method that all lanes share and a state for each."""
        model, key = self.problem.model, (program, variant, self.place, self._axes)
        if key not in model.derived:
            in_axes = (0, self._axes, None, None, 0)[: 3 + len(more)]
            splits = jax.tree.map(lambda axis: WHOLE if axis is None else SPLIT, in_axes, is_leaf=lambda a: a is None)
            function = jax.vmap(partial(program, model, variant), in_axes)
            model.derived[key] = devices.compile_for(self.place, function, splits, SPLIT)
        return devices.call(model.derived[key], numbers, rows, None, *more)

    def _call_in_turn(
        self, program: Callable[..., Any], variant: Variant, numbers: np.ndarray, rows: Data, used: int
    ) -> Any:
        model, key = self.problem.model, (program, variant, self.place, self._axes, "in turn")
        if key not in model.derived:
            function = partial(_in_turn, jax.jit(partial(program, model, variant)), self._axes)
            model.derived[key] = devices.compile_for(self.place, function, one_kernel=True)
        return devices.call(model.derived[key], numbers, rows, np.int32(used))

    def run(
        self, program: Callable[..., Any], variant: Variant, numbers: Any, which: np.ndarray, label: str | None = None
    ) -> np.ndarray:
        """A row of results for each lane. Lane i takes ``numbers(i)`` and the curve ``which[i]``."""

        def block(lanes: np.ndarray) -> np.ndarray:
            arguments = program, variant, numbers(lanes), self.rows_of(which[lanes])
            used = lanes[-1] - lanes[0] + 1
            return np.asarray(self._call_in_turn(*arguments, used) if self.in_turn else self.call(*arguments))

        return self.each_block(block, len(which), label)

    def each_block(self, task: Callable[[np.ndarray], np.ndarray], count: int, label: str | None = None) -> np.ndarray:
        """Join the results of `task` on full blocks of lane numbers. A `label` reports progress."""
        progress = self.problem.progress if label else None

        def result(start: int) -> np.ndarray:
            return task(np.minimum(np.arange(start, start + self.width), count - 1))[: count - start]

        first = result(0)  # alone, so that only one thread compiles
        if count <= self.width:
            return first.copy()
        results = np.empty((count, *first.shape[1:]))
        results[: self.width] = first
        starts = iter(range(self.width, count, self.width))

        def work(report: bool) -> None:
            for start in starts:
                if self.stopped.is_set():
                    return
                results[start : start + self.width] = result(start)
                if report and progress and label:
                    progress(start, count, label)

        # On a GPU a second thread prepares the next block while the first one's runs.
        helpers = min(CORES - 1 if self.place.on_cpu else 3, 7, count // self.width)
        with ThreadPoolExecutor(max(helpers, 1)) as pool:
            try:
                others = [pool.submit(work, False) for _ in range(helpers)]
                work(True)
                for other in others:
                    other.result()
            except BaseException:  # Ctrl-C above all: the other threads end with their current block
                self.stopped.set()
                raise
        return results


def _in_turn(program: Any, axes: Data, numbers: Any, rows: Data, used: Any) -> Any:
    """What `vmap` of `program` gives for the first `used` lanes."""

    def lane(at: Any) -> Any:
        own = jax.tree.map(lambda array, axis: array if axis is None else array[at], rows, axes)
        return program(numbers[at], own, None)

    shape = jax.eval_shape(lane, used)
    results = jnp.zeros((len(numbers), *shape.shape), shape.dtype)
    return jax.lax.fori_loop(
        jnp.zeros_like(used),
        used,
        lambda at, found: jax.lax.dynamic_update_index_in_dim(found, lane(at), at, 0),
        results,
    )
