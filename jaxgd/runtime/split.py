"""Long curves, whose rows are shared out among cores, devices or processes.

Each device gets an equal run of blocks, and a program adds up the devices' sums at every step. A curve is copied into
that form once, for all its descents.
"""

import dataclasses
import math
import weakref
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxgd.backend.devices import AXIS, Devices, from_all_processes, own_settings
from jaxgd.backend.threads import Pool
from jaxgd.data.arrays import Data, standard_length
from jaxgd.problem import Problem
from jaxgd.runtime.layout import Layout, aligned
from jaxgd.runtime.sizes import CPU_BLOCK, CPU_CALL_ROWS, GPU_BLOCK


class Split(NamedTuple):
    """One long curve, in blocks on the devices."""

    layout: Layout
    devices: Devices
    arrays: Data  # (devices × capacity, block, ...)
    blocks: int  # that each device works on
    rows: Data  # the same copy as the host sees it, as (rows, ...)


_first_curves: weakref.WeakKeyDictionary[Problem, Split] = weakref.WeakKeyDictionary()


def is_split(problem: Problem) -> bool:
    """Return whether each curve's rows are shared out."""
    is_long = problem.data.y.shape[1] > (CPU_CALL_ROWS if problem.devices.on_cpu else GPU_BLOCK)
    return problem.distributed or bool(problem.split_capacity) or (is_long and problem.row_wise)


def split_curve(problem: Problem, curve: int = 0) -> Split:
    """Return one curve of the problem on its devices. The first is kept for as long as the problem is."""
    if curve:
        return _split(problem, curve)
    if problem not in _first_curves:
        _first_curves[problem] = _split(problem, 0)
    return _first_curves[problem]


def with_own_data(problem: Problem) -> Problem:
    """Return the problem with a copy of the data, which the caller cannot change. A split curve has one already."""
    is_copied = is_split(problem) and problem.curve_count == 1
    data = split_curve(problem).rows.stacked() if is_copied else problem.data.map(np.array)
    return dataclasses.replace(problem, data=data)


def _split(problem: Problem, curve: int) -> Split:
    rows = problem.data.curve(curve)
    n = len(rows.y)
    devices = problem.devices.spread(problem.distributed)
    local_devices = [device for device in devices.members if device.process_index == jax.process_index()]
    # Beyond eight parameters, the Jacobian of a whole block would not stay in cache.
    block = (CPU_BLOCK if devices.on_cpu else GPU_BLOCK) // (4 if problem.model.size > 8 else 1)
    blocks = math.ceil(n / len(local_devices) / block)
    if problem.distributed:
        blocks = int(from_all_processes(np.array(blocks)).max())
    capacity = problem.split_capacity or standard_length(blocks, 1, 16 if devices.on_cpu else 2)
    rows_per_device = blocks * block
    firsts = [index * rows_per_device for index in range(len(local_devices))]
    padding = slice(n, len(local_devices) * rows_per_device)

    def copied(array: np.ndarray) -> np.ndarray:
        """Each device's spare blocks overlap the rows of the next, which it never reads."""
        copy = aligned((firsts[-1] + capacity * block, *array.shape[1:]))
        parts = [slice(min(first, n), min(first + rows_per_device, n)) for first in firsts]
        list(pool.map(lambda part: np.copyto(copy[part], array[part]), parts))
        copy[padding] = array[0] if n else 0
        return copy

    def on_devices(copy: np.ndarray) -> Any:
        parts = [copy[first : first + capacity * block].reshape(capacity, block, *copy.shape[1:]) for first in firsts]
        shape = (len(devices.members) * capacity, *parts[0].shape[1:])
        sharding = NamedSharding(devices.mesh, PartitionSpec(AXIS) if len(devices.members) > 1 else PartitionSpec())
        return jax.make_array_from_single_device_arrays(shape, sharding, list(map(devices.put, parts, local_devices)))

    with Pool(len(local_devices)) as pool:
        copies = rows.map(copied)
    copies.y[padding] = np.nan
    with own_settings():
        return Split(
            layout=Layout(block=block, capacity=capacity, width=1, looped=True, split=True),
            devices=devices,
            arrays=copies.map(on_devices),
            blocks=blocks,
            rows=copies.map(lambda copy: copy[:n]),
        )
