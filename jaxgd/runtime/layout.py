"""How rows and lanes are arranged for a compiled program."""

import functools
import math
import threading
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxgd.backend.devices import AXIS, Devices, from_all_processes, own_settings
from jaxgd.backend.threads import Pool
from jaxgd.data.arrays import Data, standard_length

# The rows that one call holds on a CPU, whether of one curve or of many. A longer curve is split among the cores.
ROOM = 2**16
# The lanes of a call that takes them in turn: enough to hide Python's part, and few enough for Ctrl-C to be heard.
IN_TURN = 512
# Up to this many lanes are taken in turn even where each operation is launched by itself, which saves compiling.
FEW = 64
# Rows in a block of a long curve. On a CPU its Jacobian stays in cache, and on a GPU it keeps every core busy.
CPU_BLOCK, GPU_BLOCK = 2**14, 2**20
# Lanes × rows under `vmap`. A CPU's share stays in cache and waits for few stragglers. A GPU's fills the card.
CPU_POINTS, GPU_POINTS = 2**14, 2**23
# The most calls among which a GPU's lanes are shared out before the next width, eight times as large, is compiled.
GPU_CALLS = 4
# From this many points, compiling for the curves' own length costs less than padding them, unless they are long.
WORTH_COMPILING, ONE_BLOCK = 2**15, 512
_ALIGNMENT = 64  # bytes: JAX reads such an array where it lies


class Layout(NamedTuple):
    """A program sees rows as (room, block). Each lane works on a run of blocks, or on a single one."""

    block: int
    room: int
    width: int  # the lanes of one call
    looped: bool  # whether a curve may take several blocks
    mapped: bool = False  # whether lanes run side by side under `vmap`, and not in turn
    one_kernel: bool = False
    split: bool = False  # whether each device has its own rows


def is_long(rows: int, devices: Devices) -> bool:
    return rows > (ROOM if devices.on_cpu else GPU_BLOCK)


@functools.lru_cache(maxsize=1024)
def layout_for(rows: int, lanes: int, curves: int, size: int, traits: tuple[bool, ...], devices: Devices) -> Layout:
    """`traits`: whether rows can be padded, the model is plain arithmetic, lanes go in turn, and rows unblocked."""
    row_wise, simple, in_turn, unblocked = traits
    count, simple = len(devices.members), simple and devices.on_cpu and rows <= ROOM
    if in_turn or lanes <= 1 or (devices.on_cpu and (lanes <= FEW or (simple and count == 1))):
        if not row_wise:
            block = rows
        elif unblocked or not devices.on_cpu:
            block = standard_length(rows, 16, 2 if curves > FEW or rows > ROOM else 4)
        elif simple and curves * rows >= WORTH_COMPILING and rows <= ONE_BLOCK:
            block, unblocked = -(-rows // 8) * 8, True
        else:  # each sum of a block ends in adding across a vector, so longer curves have longer blocks
            block = (32 if rows <= 32 else 64 if rows <= 2048 else 512) if simple else min(standard_length(rows), 4096)
        looped, simple = row_wise and not unblocked, simple and row_wise
        room = max(1, ROOM // block if row_wise else min(ROOM // block, FEW if block <= 256 else 1))
        return Layout(block, room, IN_TURN if simple and (curves > 1 or unblocked) else FEW, looped, one_kernel=simple)
    block = standard_length(rows, 16, 4 if devices.on_cpu else 2) if row_wise else rows
    points = (CPU_POINTS if devices.on_cpu else GPU_POINTS) // max(block, 64) // (1 + size // 12)
    width = 2 ** int(math.log2(max(1, points)))
    if devices.on_cpu:
        return Layout(block, width * count, width * count, looped=False, mapped=True)
    width = min(width, standard_length(math.ceil(lanes / count / GPU_CALLS), 256, 8)) * count
    # All the curves stay on a GPU if they can, so that later descents send only their starts.
    room = standard_length(curves, 1, 2)
    return Layout(block, room if room * block <= 8 * GPU_POINTS else width, width, looped=False, mapped=True)


def aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Zeros that JAX takes with no copy. On a CPU, memory that is never touched costs nothing."""
    memory = np.zeros(math.prod(shape) + _ALIGNMENT // 8)
    return memory[-memory.ctypes.data % _ALIGNMENT // 8 :][: math.prod(shape)].reshape(shape)


@functools.lru_cache(maxsize=64)
def scratch(owner: Any, shape: tuple[int, ...]) -> np.ndarray:
    """An array that `owner` gets again each time, which saves a small fit a tenth of its time."""
    return aligned(shape)


def laid_out(data: Data, curves: Any, count: int, layout: Layout) -> Data:
    """The `count` curves that the index `curves` picks, in blocks, with weights whether or not they have any.

    The arrays are this thread's own, and hold until it lays out others.
    """
    rows, inputs, thread = data.y.shape[1], len(data.columns), threading.get_ident()
    blocks, arrays = -(-rows // layout.block), []
    for at, source in enumerate((*data.columns, data.y, data.weight, *data.sigma_x)):
        tail = () if source is None else source.shape[2:]
        shape = (layout.room, layout.block, *tail)
        arrays.append(scratch((thread, at), shape) if layout.room * layout.block <= ROOM else aligned(shape))
        if source is None:
            arrays[at][: count * blocks] = 1.0
            continue
        target = arrays[at][: count * blocks].reshape(count, -1, *tail)
        target[:, :rows] = source if len(source) == 1 else source[curves]
        if rows % layout.block:  # with the first row's inputs, at which the model is known to be usable
            target[:, rows:] = np.nan if at == inputs else target[:, :1]
    return Data(tuple(arrays[:inputs]), arrays[inputs], arrays[inputs + 1], tuple(arrays[inputs + 2 :]))


class Split(NamedTuple):
    """One long curve, copied into blocks that the devices share out."""

    layout: Layout
    devices: Devices
    arrays: Data
    blocks: int  # that each device works on
    rows: Data  # the copy, as the host sees it

    @classmethod
    def of(cls, rows: Data, size: int, devices: Devices, distributed: bool, room: int | None) -> "Split":
        block = (CPU_BLOCK if devices.on_cpu else GPU_BLOCK) // (4 if size > 8 else 1)
        devices, count = devices.spread(distributed), len(rows.y)
        own = [device for device in devices.members if device.process_index == jax.process_index()]
        blocks = math.ceil(count / len(own) / block)
        blocks = int(from_all_processes(np.array(blocks)).max()) if distributed else blocks
        room = room or standard_length(blocks, 1, 16 if devices.on_cpu else 2)
        share = blocks * block

        def copied(array: np.ndarray) -> np.ndarray:
            copy = aligned(((len(own) - 1) * share + room * block, *array.shape[1:]))
            parts = [slice(min(at * share, count), min((at + 1) * share, count)) for at in range(len(own))]
            list(pool.map(lambda part: np.copyto(copy[part], array[part]), parts))
            copy[count : len(own) * share] = array[0] if count else 0
            return copy

        def placed(copy: np.ndarray) -> Any:
            parts = [copy[at * share :][: room * block].reshape(room, block, *copy.shape[1:]) for at in range(len(own))]
            shape = (len(devices.members) * room, *parts[0].shape[1:])
            sharding = NamedSharding(devices.mesh, PartitionSpec(AXIS) if len(devices.members) > 1 else PartitionSpec())
            return jax.make_array_from_single_device_arrays(shape, sharding, list(map(jax.device_put, parts, own)))

        with Pool(len(own)) as pool:
            copies = rows.map(copied)
        copies.y[count : len(own) * share] = np.nan
        with own_settings():
            layout = Layout(block, room, 1, looped=True, split=True)
            return cls(layout, devices, copies.map(placed), blocks, copies.map(lambda copy: copy[:count]))
