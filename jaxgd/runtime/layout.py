"""How rows and lanes are arranged for a compiled program.

A program sees each array of rows as (capacity, block, ...). A curve takes one block or a run of them, and is padded
with absent rows. Sizes are rounded up to a few standard ones, so that data of many shapes share compiled code.
"""

import functools
import math
import threading
from typing import Any, NamedTuple

import numpy as np

from jaxgd.backend.devices import Devices
from jaxgd.data.arrays import Data, standard_length
from jaxgd.runtime.sizes import (
    CPU_CALL_ROWS,
    CPU_POINTS,
    FEW_LANES,
    GPU_CALLS,
    GPU_POINTS,
    GPU_RESIDENT_POINTS,
    IN_TURN_LANES,
    ONE_BLOCK_ROWS,
    WORTH_COMPILING_POINTS,
)

_ALIGNMENT = 64  # bytes: JAX reads such an array where it lies


class Layout(NamedTuple):
    """The shape of one call."""

    block: int  # the rows of a block
    capacity: int  # the blocks of a call
    width: int  # the lanes of a call
    looped: bool  # whether a curve may take several blocks
    mapped: bool = False  # whether lanes run side by side under `vmap`, and not in turn
    one_kernel: bool = False  # whether the whole call is one native function
    split: bool = False  # whether each device has its own rows of one curve


class Work(NamedTuple):
    """All that the choice of a layout depends on."""

    rows: int  # of a curve
    lanes: int
    curves: int
    parameters: int
    row_wise: bool  # whether rows can be padded
    is_arithmetic: bool  # whether the model and the program are plain arithmetic
    in_turn: bool  # whether lanes cannot run side by side
    needs_whole_curve: bool  # whether a curve must be one block
    devices: Devices


@functools.lru_cache(maxsize=1024)
def layout_for(work: Work) -> Layout:
    """Return the layout in which `work` runs fastest."""
    devices = work.devices
    fuses = work.is_arithmetic and devices.on_cpu and work.rows <= CPU_CALL_ROWS
    suits_a_loop = devices.on_cpu and (work.lanes <= FEW_LANES or (fuses and len(devices.members) == 1))
    if work.in_turn or work.lanes <= 1 or suits_a_loop:
        return _in_turn(work, fuses)
    return _side_by_side(work)


def _in_turn(work: Work, fuses: bool) -> Layout:
    """Return a layout for lanes in a loop. `fuses` says that XLA can make one native function of plain arithmetic."""
    rows = work.rows
    if not work.row_wise:  # the model takes its rows as they are, and only short curves share a call
        capacity = max(1, min(CPU_CALL_ROWS // rows, FEW_LANES if rows <= 256 else 1))
        return Layout(block=rows, capacity=capacity, width=FEW_LANES, looped=False)

    is_one_block = work.needs_whole_curve
    if is_one_block or not work.devices.on_cpu:
        block = standard_length(rows, 16, 2 if work.curves > FEW_LANES or rows > CPU_CALL_ROWS else 4)
    elif fuses and work.curves * rows >= WORTH_COMPILING_POINTS and rows <= ONE_BLOCK_ROWS:
        block = math.ceil(rows / 8) * 8  # whole vectors of the processor
        is_one_block = True
    elif fuses:  # each sum of a block ends in adding across a vector, so longer curves have longer blocks
        block = 32 if rows <= 32 else 64 if rows <= 2048 else 512
    else:
        block = min(standard_length(rows), 4096)
    return Layout(
        block=block,
        capacity=max(1, CPU_CALL_ROWS // block),
        width=IN_TURN_LANES if fuses and (work.curves > 1 or is_one_block) else FEW_LANES,
        looped=not is_one_block,
        one_kernel=fuses,
    )


def _side_by_side(work: Work) -> Layout:
    """Return a layout for lanes under `vmap`, each with a curve of one block."""
    on_cpu = work.devices.on_cpu
    device_count = len(work.devices.members)
    block = standard_length(work.rows, 16, 4 if on_cpu else 2) if work.row_wise else work.rows
    # A lane takes the memory of 64 rows at least, and more where a dozen parameters make its Jacobian large.
    lanes_that_fit = (CPU_POINTS if on_cpu else GPU_POINTS) // max(block, 64) // (1 + work.parameters // 12)
    width = 2 ** int(math.log2(max(1, lanes_that_fit)))
    if on_cpu:
        return Layout(block=block, capacity=width * device_count, width=width * device_count, looped=False, mapped=True)

    width = min(width, standard_length(math.ceil(work.lanes / device_count / GPU_CALLS), 256, 8)) * device_count
    # All the curves stay on a GPU if they can, so that later descents send only their starts.
    all_curves = standard_length(work.curves, 1, 2)
    capacity = all_curves if all_curves * block <= GPU_RESIDENT_POINTS else width
    return Layout(block=block, capacity=capacity, width=width, looped=False, mapped=True)


def aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Return zeros that JAX takes with no copy. On a CPU, memory that is never touched costs nothing."""
    memory = np.zeros(math.prod(shape) + _ALIGNMENT // 8)
    return memory[-memory.ctypes.data % _ALIGNMENT // 8 :][: math.prod(shape)].reshape(shape)


@functools.lru_cache(maxsize=64)
def scratch(owner: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return an array that `owner` gets again each time, which saves a small fit a tenth of its time."""
    return aligned(shape)


def laid_out(data: Data, curves: Any, count: int, layout: Layout) -> Data:
    """Return the `count` curves that the index `curves` picks, in blocks, with weights whether or not they have any.

    The arrays are this thread's own, and hold until it lays out others.
    """
    rows = data.y.shape[1]
    blocks_used = count * math.ceil(rows / layout.block)
    thread = threading.get_ident()

    def in_blocks(key: Any, source: np.ndarray | None, pads_with_nan: bool = False) -> np.ndarray:
        row_shape = () if source is None else source.shape[2:]
        shape = (layout.capacity, layout.block, *row_shape)
        array = scratch((thread, key), shape) if layout.capacity * layout.block <= CPU_CALL_ROWS else aligned(shape)
        if source is None:
            array[:blocks_used] = 1.0
            return array
        by_curve = array[:blocks_used].reshape(count, -1, *row_shape)
        by_curve[:, :rows] = source if len(source) == 1 else source[curves]
        if rows % layout.block:  # padding has the first row's inputs, at which the model is known to be usable
            by_curve[:, rows:] = np.nan if pads_with_nan else by_curve[:, :1]
        return array

    return Data(
        columns=tuple([in_blocks(index, column) for index, column in enumerate(data.columns)]),
        y=in_blocks("y", data.y, pads_with_nan=True),
        weight=in_blocks("weight", data.weight),
        sigma_x=tuple([in_blocks(("sigma_x", index), sigma) for index, sigma in enumerate(data.sigma_x)]),
    )
