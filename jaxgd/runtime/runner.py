"""Runs a program on any number of lanes: in turn or under `vmap`, a call at a time, from a few threads."""

import functools
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxgd.backend import devices
from jaxgd.backend.threads import Pool
from jaxgd.data.arrays import Data
from jaxgd.problem import Problem, Progress
from jaxgd.runtime.compiling import Compiled, Recipe, compiled
from jaxgd.runtime.lanes import SCALARS, Lanes, Program, over_lanes
from jaxgd.runtime.layout import IN_TURN, Layout, laid_out, layout_for, scratch


def run(
    problem: Problem,
    program: Program,
    lanes: Lanes,
    which: np.ndarray,
    progress: Progress | None = None,
    label: str = "descents",
) -> np.ndarray:
    """A row of results for each lane. Lane i works on the curve ``which[i]``."""
    layout, count = layout_of(problem, program, len(which)), len(which)
    if count == 1:
        return _call(problem, program, layout, lanes, which)
    calls = list(_calls(which, layout, _blocks(problem, layout), _holds_all(problem, layout)))
    if len(calls) == 1:
        return _call(problem, program, layout, lanes, which)
    results: list[Any] = [None] * len(calls)
    pending, stopped = iter(enumerate(calls)), threading.Event()

    def work(reports: bool) -> None:
        for number, part in pending:
            if stopped.is_set():
                return
            results[number] = _call(problem, program, layout, lanes.of(part), which[part])
            if reports and progress:
                progress(part.stop, count, label)

    # On a GPU a second thread prepares the next call while the first one's runs.
    helpers = 0 if layout.split or problem.model.numerical else min(max(devices.CORES, 2) - 1, len(calls) - 1)
    others = [_helpers.submit(work, False) for _ in range(helpers)]
    try:
        work(True)
    except BaseException:  # Ctrl-C above all: the other threads end with their current call
        stopped.set()
        raise
    for other in others:
        if not other.cancel():
            other.result()
    return np.concatenate(results)


_helpers = Pool(max(devices.CORES, 2) - 1, "jaxgd-lanes")


def compile_ahead(problem: Problem, program: Program, lanes: Lanes, count: int) -> None:
    """Begin to compile what `run` will need for `count` lanes, while other work goes on."""
    layout = layout_of(problem, program, count)
    _prepared(problem, program, layout, lanes, np.zeros(1, int))


def layout_of(problem: Problem, program: Program, count: int) -> Layout:
    if problem.is_split and not program.unblocked:
        return problem.split.layout
    model, data = problem.model, problem.data
    traits = problem.row_wise, model.simple and program.plain, program.alone or model.sequential, program.unblocked
    count = max(count, IN_TURN) if program.always_many else count
    layout = layout_for(data.y.shape[1], count, len(data.y), model.size, traits, problem.devices)
    return layout._replace(width=1) if program.alone or model.numerical else layout


def _blocks(problem: Problem, layout: Layout) -> int:
    """That one curve takes."""
    return -(-problem.data.y.shape[1] // layout.block)


def _holds_all(problem: Problem, layout: Layout) -> bool:
    return not (problem.devices.on_cpu or layout.split) and problem.curves <= layout.room


def _calls(which: np.ndarray, layout: Layout, blocks: int, holds_all: bool) -> Iterator[slice]:
    """As many lanes in each as it has room for, and for their curves."""
    slots, start = np.cumsum(np.diff(which, prepend=which[0]) != 0), 0
    curves = len(which) if holds_all or layout.split else layout.room // blocks
    # Two calls for each core at least, since lanes take unequal times.
    width = layout.width if layout.mapped else min(layout.width, max(16, -(-len(which) // (2 * devices.CORES))))
    while start < len(which):
        stop = min(start + width, int(slots.searchsorted(slots[start] + curves)))
        yield slice(start, stop)
        start = stop


def _call(problem: Problem, program: Program, layout: Layout, lanes: Lanes, which: np.ndarray) -> np.ndarray:
    code, arguments = _prepared(problem, program, layout, lanes, which)
    return problem.model.call(code, *arguments, rough=program.rough)[: len(which)]


def _prepared(
    problem: Problem, program: Program, layout: Layout, lanes: Lanes, which: np.ndarray
) -> tuple[Compiled, tuple[Any, ...]]:
    rows, first, blocks, place = _rows(problem, layout, which)
    numbers, model = _numbers(problem, lanes, layout.width, len(which), first, blocks), problem.model
    arguments = numbers, rows, model.arrays, *program.more
    static = program.options, problem.loss.name, layout, model.key
    more = jax.tree.structure(program.more) if program.more else None
    shapes = numbers.shape, rows.weight is None or rows.weight.ndim, len(rows.sigma_x)

    def recipe() -> Recipe:
        whole, parts, spread = PartitionSpec(), PartitionSpec(devices.AXIS), len(place.members) > 1
        ours = (whole, parts) if layout.split else (parts, whole)
        splits = ((*ours, *[whole] * (len(arguments) - 2)), ours[0]) if spread else None
        lasting = program.plain and isinstance(model.key, str)
        identity = repr((program.function.__qualname__, static)) if lasting else None
        function = functools.partial(over_lanes, program, model, problem.loss, layout, spread)
        in_blocks = layout.split and model.simple and program.plain
        return Recipe(function, arguments, place, identity, layout.one_kernel, splits, in_blocks)

    return compiled((program.function, static, more, shapes, place), recipe), arguments


def _rows(problem: Problem, layout: Layout, which: np.ndarray) -> tuple[Data, Any, int, devices.Devices]:
    """The rows of a call, the first block of each lane, how many it has, and the devices that take the call."""
    if layout.split:
        split = problem.split if which[0] == 0 else problem.split_of(which[0])
        return split.arrays, 0, split.blocks, split.devices
    place, blocks = problem.devices if layout.mapped else problem.devices.first, _blocks(problem, layout)
    if _holds_all(problem, layout):
        return _uploaded(problem, layout, place), which, 1, place
    if len(problem.data.y) == 1:
        return laid_out(problem.data, None, 1, layout), 0, blocks, place
    new = np.diff(which, prepend=-1) != 0
    return laid_out(problem.data, which[new], int(new.sum()), layout), (np.cumsum(new) - 1) * blocks, blocks, place


def _uploaded(problem: Problem, layout: Layout, place: devices.Devices) -> Data:
    """All the rows, sent once for all the calls of all threads, and freed with the problem."""
    with _uploading, devices.own_settings():
        own, key = _uploads.setdefault(problem, {}), (layout.room, layout.block, place)
        if key not in own:
            rows = laid_out(problem.data, slice(None), problem.curves, layout).map(np.array)
            own[key] = jax.device_put(rows, NamedSharding(place.mesh, PartitionSpec()))
        return own[key]


_uploads: weakref.WeakKeyDictionary[Problem, dict[Any, Data]] = weakref.WeakKeyDictionary()
_uploading = threading.Lock()


def _numbers(problem: Problem, lanes: Lanes, width: int, count: int, first: Any, blocks: int) -> np.ndarray:
    """A row for each lane, as `SCALARS` says."""
    size, known, head = problem.model.size, problem.known, len(SCALARS)
    state = 0 if lanes.state is None else lanes.state.shape[-1]
    numbers = scratch(threading.get_ident(), (width, head + 3 * size + len(known) + state))
    used, scale = numbers[:count], problem.loss_scale or 1.0 if lanes.scale is None else lanes.scale
    scalars = lanes.limit, lanes.tolerance, lanes.gtol, scale, problem.absolute, first, first + blocks, count
    if np.ndarray in map(type, scalars):
        for at, value in enumerate(scalars):
            used[:, at] = value
    else:
        used[:, :head] = scalars
    used[:, head : head + size] = lanes.start
    used[:, head + size : head + 2 * size] = problem.low if lanes.low is None else lanes.low
    used[:, head + 2 * size : head + 3 * size] = problem.high if lanes.high is None else lanes.high
    if len(known):
        used[:, head + 3 * size : head + 3 * size + len(known)] = known
    if state:
        used[:, -state:] = lanes.state
    return numbers
