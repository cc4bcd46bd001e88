"""One data set, laid out for the compiled programs: padded to a standard length, or in blocks across devices."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding

from jaxgd.backend import devices
from jaxgd.backend.devices import AXIS, SPLIT, WHOLE
from jaxgd.errors import InputError
from jaxgd.solve.misfit import Variant
from jaxgd.solve.problem import Data, Problem

# Rows in a block. On a CPU a block's Jacobian stays in cache, and on a GPU it keeps every core busy.
CPU_BLOCK, GPU_BLOCK = 2**14, 2**20
# On few rows, launching operations costs more than doing them. There a CPU runs the whole descent as one kernel, over
# small blocks in one of two sizes of room, so that all such lengths share two programs.
SMALL_BLOCK, SMALL_ROOMS = 64, (16, 256)
_COUNTS = list(np.arange(SMALL_ROOMS[1] + 1, dtype=np.int32)[:, None])
# From this many rows, a pass is long enough to share among the cores.
ALL_CORES = 2**16


def standard_length(rows: int, least: int = 64, factor: int = 4) -> int:
    """The next of a few lengths, so that data sets of many lengths share compiled code."""
    while least < rows:
        least *= factor
    return least


def padded(rows: Data, length: int, axis: int = 0) -> Data:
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
        self, problem: Problem, rows: Data, shared: bool = False, least: int = 64, room_of: "Dataset | None" = None
    ) -> None:
        """It is padded to at `least` that many rows. With the `room_of` a larger one, it shares that one's code."""
        self.problem, self.rows, self.shared = problem, rows, shared and processes() > 1
        self.count, model = len(rows.y), problem.model
        if self.shared and not model.row_wise:
            raise InputError("The function mixes rows, so its rows cannot be split among processes. Fit it in one.")
        self.place = place = devices.choose(problem.device)
        self.home, self.blocks = place.devices[0], None
        self.one_kernel = (
            model.simple and place.on_cpu and self.count <= SMALL_ROOMS[1] * SMALL_BLOCK and not self.shared
        )
        block = (CPU_BLOCK if place.on_cpu else GPU_BLOCK) // (4 if model.size > 8 else 1)
        self.is_large = self.shared or (model.row_wise and self.count > block and not self.one_kernel)
        if self.is_large:
            self.place = room_of.place if room_of else place.by_core if self.count > ALL_CORES else place
            self._split(block, room_of.room if room_of else 1)
            return
        self.place = place.first
        if self.one_kernel and (least >= 64 or self.count > 32):
            self.arrays, self.blocks = _in_small_blocks(rows), _COUNTS[-(-self.count // SMALL_BLOCK)]
        else:
            self.arrays = padded(rows, standard_length(self.count, least)) if model.row_wise else rows

    def _split(self, block: int, least: int) -> None:
        local = len(self.place.devices)
        share = math.ceil(self.count / local)
        longest = share
        if self.shared:
            counts = from_all_processes(np.array([self.count, share]))
            self.count, longest = int(counts[:, 0].sum()), int(counts[:, 1].max())
            self.place = devices.place_of(tuple(jax.devices(self.place.devices[0].platform)))
        # On a CPU, memory that is never touched costs nothing, so the room can grow in few, large steps.
        self.room: int = standard_length(math.ceil(longest / block), least, 16 if self.place.on_cpu else 2)
        parts = [slice(device * share, (device + 1) * share) for device in range(local)]
        counts = np.array([math.ceil(len(self.rows.y[part]) / block) for part in parts], np.int32)

        def laid_out(array: np.ndarray, absent: bool = False) -> Any:
            def one(part: slice) -> np.ndarray:
                return _in_blocks(array[part], _aligned((self.room * block, *array.shape[1:])), block, absent)

            with ThreadPoolExecutor(local) as pool:
                return self._put(list((pool.map if local > 1 else map)(one, parts)))

        columns, y, weight = self.rows
        self.arrays = Data(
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
        tiny = plain and self.one_kernel
        key = program, variant, place, tiny
        if key not in model.derived:
            function = partial(program, model, variant._replace(axis=AXIS if len(place.devices) > 1 else None))
            splits = WHOLE, SPLIT, SPLIT, *[WHOLE] * len(more)
            model.derived[key] = devices.compile_for(place, function, splits, one_kernel=tiny)
        return devices.call(model.derived[key], numbers, self.arrays, self.blocks, *more)


def _in_small_blocks(rows: Data) -> Data:
    room = SMALL_ROOMS[len(rows.y) > SMALL_ROOMS[0] * SMALL_BLOCK]

    def laid_out(array: np.ndarray, absent: bool = False) -> np.ndarray:
        return _in_blocks(array, np.empty((room * SMALL_BLOCK, *array.shape[1:])), SMALL_BLOCK, absent)

    weight = None if rows.weight is None else laid_out(rows.weight)
    return Data(tuple(map(laid_out, rows.columns)), laid_out(rows.y, True), weight)


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    """An empty array that JAX takes as it is, with no second copy."""
    memory = np.empty(math.prod(shape) + 8)
    return memory[-memory.ctypes.data % 64 // 8 :][: math.prod(shape)].reshape(shape)


def _in_blocks(array: np.ndarray, room: np.ndarray, block: int, absent: bool) -> np.ndarray:
    """`room`, cut into blocks, with `array` at its start and the last block that this touches filled up."""
    count = len(array)
    room[:count] = array
    if count % block:
        room[count : count + -count % block] = np.nan if absent else array[0]
    return room.reshape(-1, block, *array.shape[1:])
