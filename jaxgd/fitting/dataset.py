"""One data set, laid out for the compiled programs: padded to a standard length, or in blocks across devices."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding

from jaxgd.fitting import devices
from jaxgd.fitting.devices import AXIS, SPLIT, WHOLE, Place
from jaxgd.fitting.problem import Problem, Rows
from jaxgd.fitting.programs import Variant

# Rows in a block. On a CPU a block's Jacobian stays in cache, and on a GPU it keeps every core busy.
CPU_BLOCK, GPU_BLOCK = 4096, 2**20
# Up to this many rows, launching operations costs more than doing them.
ONE_KERNEL = 1024


def standard_length(rows: int, least: int = 64, factor: int = 4) -> int:
    """The next of a few lengths, so that data sets of many lengths share compiled code."""
    while least < rows:
        least *= factor
    return least


def padded(rows: Rows, length: int, axis: int = 0) -> Rows:
    """`rows` with absent ones added. They repeat the first row's inputs, at which the model is known to be usable."""
    count = rows.y.shape[axis]
    if count == length:
        return rows
    index = np.arange(length)
    index[count:] = 0
    longer = rows.map(lambda array: array.take(index, axis))
    longer.y[..., count:] = np.nan
    return longer


def processes() -> int:
    return jax.process_count() if jax.distributed.is_initialized() else 1


def from_all_processes(array: np.ndarray) -> np.ndarray:
    """Each process's `array`, stacked. They must have one shape."""
    if processes() == 1:
        return array[None]
    from jax.experimental import multihost_utils

    with jax.enable_x64(True):
        return np.asarray(multihost_utils.process_allgather(array))


class Dataset:
    """With `shared`, and under `jax.distributed`, the rows of all processes together are the data set."""

    def __init__(
        self, problem: Problem, rows: Rows, shared: bool = False, least: int = 64, room_of: "Dataset | None" = None
    ) -> None:
        """It is padded to at `least` that many rows. With the `room_of` a larger one, it shares that one's code."""
        self.problem, self.rows, self.shared = problem, rows, shared and processes() > 1
        self.count = len(rows.y)
        self.place = devices.choose(problem.device)
        self.home, self.blocks = self.place.devices[0], None
        block = CPU_BLOCK if self.place.on_cpu else GPU_BLOCK
        if self.shared or (problem.model.row_wise and self.count > block):
            self._split(block, room_of.room if room_of else 1)
            return
        self.place = self.place.first
        self.arrays = padded(rows, standard_length(self.count, least)) if problem.model.row_wise else rows

    def _split(self, block: int, least: int) -> None:
        local = len(self.place.devices)
        share = math.ceil(self.count / local)
        longest = share
        if self.shared:
            counts = from_all_processes(np.array([self.count, share]))
            self.count, longest = int(counts[:, 0].sum()), int(counts[:, 1].max())
            self.place = Place(tuple(jax.devices(self.place.devices[0].platform)))
        # On a CPU, memory that is never touched costs nothing, so the room can grow in few, large steps.
        self.room: int = standard_length(math.ceil(longest / block), least, 16 if self.place.on_cpu else 2)
        parts = [slice(device * share, (device + 1) * share) for device in range(local)]
        counts = np.array([math.ceil(len(self.rows.y[part]) / block) for part in parts], np.int32)

        def laid_out(array: np.ndarray, absent: bool = False) -> Any:
            return self._put([_in_blocks(array[part], self.room, block, absent) for part in parts])

        columns, y, weight = self.rows
        self.arrays = Rows(
            tuple(map(laid_out, columns)), laid_out(y, True), None if weight is None else laid_out(weight)
        )
        self.blocks = self._put(list(counts[:, None]))

    def _put(self, parts: list[np.ndarray]) -> Any:
        own = [device for device in self.place.devices if device.process_index == jax.process_index()]
        with jax.enable_x64(True):
            shards = [jax.device_put(part, device) for part, device in zip(parts, own, strict=True)]
            if len(self.place.devices) == 1:
                return shards[0]
            shape = (len(self.place.devices) * len(parts[0]), *parts[0].shape[1:])
            return jax.make_array_from_single_device_arrays(shape, NamedSharding(self.place.mesh, SPLIT), shards)

    def run(
        self, program: Callable[..., Any], variant: Variant, numbers: np.ndarray, *more: Any, plain: bool = True
    ) -> Any:
        """Call one of `programs` on this data. `plain` says that `more` brings in nothing but arithmetic."""
        model, place = self.problem.model, self.place
        tiny = plain and self.blocks is None and len(self.arrays.y) <= ONE_KERNEL
        key = program, variant, place, tiny
        if key not in model.derived:
            function = partial(program, model, variant._replace(axis=AXIS if len(place.devices) > 1 else None))
            if tiny and model.simple and place.on_cpu:
                function = devices.as_one_kernel(function)
            model.derived[key] = devices.compile_for(place, function, (WHOLE, SPLIT, SPLIT, *[WHOLE] * len(more)))
        return devices.call(model.derived[key], numbers, self.arrays, self.blocks, *more)


def _in_blocks(array: np.ndarray, room: int, block: int, absent: bool) -> np.ndarray:
    """`array` at the start of `room` blocks, aligned so that JAX takes the memory as it is and makes no second copy."""
    size = room * block * math.prod(array.shape[1:])
    memory = np.empty(size + 8)
    aligned = memory[-memory.ctypes.data % 64 // 8 :][:size].reshape(room * block, *array.shape[1:])
    aligned[: len(array)] = array
    if len(array) % block:
        aligned[len(array) : math.ceil(len(array) / block) * block] = np.nan if absent else array[0]
    return aligned.reshape(room, block, *array.shape[1:])
