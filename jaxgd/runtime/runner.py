"""Runs a program on any number of lanes, one call at a time, from a few threads."""

import math
import threading
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxgd.backend.devices import AXIS, CORES, Devices, own_settings
from jaxgd.backend.threads import Pool
from jaxgd.data.arrays import Data
from jaxgd.problem import Problem, Progress
from jaxgd.runtime import packing
from jaxgd.runtime.compiling import Compiled, Recipe, compiled
from jaxgd.runtime.lanes import LaneFunction
from jaxgd.runtime.layout import Layout, Work, laid_out, layout_for
from jaxgd.runtime.program import Lanes, Program
from jaxgd.runtime.sizes import IN_TURN_LANES, LEAST_SHARED_LANES
from jaxgd.runtime.split import is_split, split_curve

# Beside the caller's. Even on one core there is one: on a GPU it prepares the next call while the last one runs.
_EXTRA_THREADS = max(CORES, 2) - 1
_threads = Pool(_EXTRA_THREADS, "jaxgd-lanes")
_uploads: weakref.WeakKeyDictionary[Problem, dict[Any, Data]] = weakref.WeakKeyDictionary()
_uploading = threading.Lock()


def run(
    problem: Problem,
    program: Program,
    lanes: Lanes,
    curves: np.ndarray,
    progress: Progress | None = None,
    label: str = "descents",
) -> dict[str, np.ndarray]:
    """Return the program's results by name, each with an entry for each lane. They may be read-only.

    Lane i works on the curve ``curves[i]``. `progress` is told of finished lanes, which it calls `label`.
    """
    layout = layout_of(problem, program, len(curves))
    parts = list(_calls(problem, layout, curves)) if len(curves) > 1 else []
    if len(parts) > 1:
        packed = _in_threads(problem, program, layout, lanes, curves, parts, progress, label)
    else:
        packed = _call(problem, program, layout, lanes, curves)
    return packing.unpack_results(packed, program.phases[-1].fields)


def compile_ahead(problem: Problem, program: Program, lanes: Lanes, count: int) -> None:
    """Begin to compile what `run` will need for `count` lanes, while other work goes on."""
    _prepared(problem, program, layout_of(problem, program, count), lanes, np.zeros(1, int))


def layout_of(problem: Problem, program: Program, count: int) -> Layout:
    """Return the layout in which `run` takes `count` lanes."""
    if is_split(problem) and not program.needs_whole_curve:
        return split_curve(problem).layout
    model = problem.model
    work = Work(
        rows=problem.data.y.shape[1],
        lanes=max(count, IN_TURN_LANES) if program.always_many else count,
        curves=problem.curve_count,
        parameters=model.size,
        row_wise=problem.row_wise,
        is_arithmetic=model.simple and program.is_arithmetic,
        in_turn=program.one_lane_a_call or model.sequential,
        needs_whole_curve=program.needs_whole_curve,
        devices=problem.devices,
    )
    layout = layout_for(work)
    return layout._replace(width=1) if program.one_lane_a_call or model.numerical else layout


def _blocks_per_curve(problem: Problem, layout: Layout) -> int:
    return math.ceil(problem.data.y.shape[1] / layout.block)


def _stays_on_device(problem: Problem, layout: Layout) -> bool:
    """Return whether all the curves are sent once, and serve every call."""
    return not (problem.devices.on_cpu or layout.split) and problem.curve_count <= layout.capacity


def _calls(problem: Problem, layout: Layout, curves: np.ndarray) -> Iterator[slice]:
    """Yield the lanes of each call: as many as it can hold, and can hold the curves of."""
    curve_rank = np.cumsum(np.diff(curves, prepend=curves[0]) != 0)
    if layout.split or _stays_on_device(problem, layout):
        most_curves = len(curves)
    else:
        most_curves = layout.capacity // _blocks_per_curve(problem, layout)
    width = layout.width
    if not layout.mapped:  # two calls for each core at least, since lanes take unequal times
        width = min(width, max(LEAST_SHARED_LANES, math.ceil(len(curves) / (2 * CORES))))
    start = 0
    while start < len(curves):
        stop = min(start + width, int(curve_rank.searchsorted(curve_rank[start] + most_curves)))
        yield slice(start, stop)
        start = stop


def _in_threads(
    problem: Problem,
    program: Program,
    layout: Layout,
    lanes: Lanes,
    curves: np.ndarray,
    parts: list[slice],
    progress: Progress | None,
    label: str,
) -> np.ndarray:
    """Return the packed results of all the `parts`. Each thread takes the next one that is pending."""
    results: list[Any] = [None] * len(parts)
    pending = iter(enumerate(parts))
    stopped = threading.Event()

    def work(reports_progress: bool) -> None:
        for number, part in pending:
            if stopped.is_set():
                return
            results[number] = _call(problem, program, layout, lanes.of(part), curves[part])
            if reports_progress and progress:
                progress(part.stop, len(curves), label)

    # A split curve keeps every core busy by itself, and a host function is served by the caller's thread.
    extra_threads = 0 if layout.split or problem.model.numerical else min(_EXTRA_THREADS, len(parts) - 1)
    futures = [_threads.submit(work, False) for _ in range(extra_threads)]
    try:
        work(True)
    except BaseException:  # Ctrl-C above all: the other threads end with their current call
        stopped.set()
        raise
    for future in futures:
        if not future.cancel():
            future.result()
    return np.concatenate(results)


def _call(problem: Problem, program: Program, layout: Layout, lanes: Lanes, curves: np.ndarray) -> np.ndarray:
    code, arguments = _prepared(problem, program, layout, lanes, curves)
    return problem.model.call(code, *arguments, rough=program.rough)[: len(curves)]


def _prepared(
    problem: Problem, program: Program, layout: Layout, lanes: Lanes, curves: np.ndarray
) -> tuple[Compiled, tuple[Any, ...]]:
    """Return the compiled program of one call, and its arguments."""
    model = problem.model
    rows, first_block, blocks, devices = _rows_of_call(problem, layout, curves)
    packed = packing.pack_arguments(problem, lanes, layout.width, len(curves), first_block, blocks)
    arguments = packed, rows, model.arrays, *program.arguments
    function = program.phases[0].function
    compiled_in = program.options, problem.likelihood.name, layout, model.key

    def recipe() -> Recipe:
        on_several_devices = len(devices.members) > 1
        is_lasting = program.is_arithmetic and isinstance(model.key, str)
        return Recipe(
            function=LaneFunction(program, model, problem.likelihood, layout, on_several_devices),
            arguments=arguments,
            devices=devices,
            identity=repr((function.__qualname__, compiled_in)) if is_lasting else None,
            one_kernel=layout.one_kernel,
            partitions=_partitions(layout, len(arguments)) if on_several_devices else None,
            in_blocks=layout.split and model.simple and program.is_arithmetic,
        )

    structure = jax.tree.structure(program.arguments) if program.arguments else None
    shapes = packed.shape, rows.weight is None or rows.weight.ndim, len(rows.sigma_x)
    return compiled((function, compiled_in, structure, shapes, devices), recipe), arguments


def _partitions(layout: Layout, argument_count: int) -> tuple[tuple[PartitionSpec, ...], PartitionSpec]:
    """Return how the arguments and the result lie on several devices, which share out the rows or else the lanes."""
    whole = PartitionSpec()
    of_lanes = whole if layout.split else PartitionSpec(AXIS)
    of_rows = PartitionSpec(AXIS) if layout.split else whole
    return (of_lanes, of_rows, *[whole] * (argument_count - 2)), of_lanes


class _RowsOfCall(NamedTuple):
    """The rows of one call."""

    data: Data
    first_block: Any  # of each lane's curve, or one for all
    blocks: int  # of a curve
    devices: Devices  # that take the call


def _rows_of_call(problem: Problem, layout: Layout, curves: np.ndarray) -> _RowsOfCall:
    if layout.split:
        split = split_curve(problem, curves[0])
        return _RowsOfCall(split.arrays, 0, split.blocks, split.devices)
    devices = problem.devices if layout.mapped else problem.devices.first
    if _stays_on_device(problem, layout):
        return _RowsOfCall(_uploaded(problem, layout, devices), curves, 1, devices)
    blocks = _blocks_per_curve(problem, layout)
    if problem.curve_count == 1:
        return _RowsOfCall(laid_out(problem.data, None, 1, layout), 0, blocks, devices)
    is_new_curve = np.diff(curves, prepend=-1) != 0
    data = laid_out(problem.data, curves[is_new_curve], int(is_new_curve.sum()), layout)
    return _RowsOfCall(data, (np.cumsum(is_new_curve) - 1) * blocks, blocks, devices)


def _uploaded(problem: Problem, layout: Layout, devices: Devices) -> Data:
    """Return all the rows on the devices. They are sent once for all calls and threads, and freed with the problem."""
    with _uploading, own_settings():
        uploads = _uploads.setdefault(problem, {})
        key = layout.capacity, layout.block, devices
        if key not in uploads:
            rows = laid_out(problem.data, slice(None), problem.curve_count, layout).map(np.array)
            uploads[key] = devices.put(rows, NamedSharding(devices.mesh, PartitionSpec()))
        return uploads[key]
