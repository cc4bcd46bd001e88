"""Runs a program on any number of lanes: in turn or under `vmap`, a call at a time, from a few threads."""

import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec

from jaxgd.backend import devices
from jaxgd.backend.compiling import Recipe, compiled
from jaxgd.core.objective import Objective
from jaxgd.data.arrays import Data
from jaxgd.model.model import Known, Model
from jaxgd.solve.layout import IN_TURN, Layout, laid_out, layout_for, scratch
from jaxgd.solve.loss import Loss, weighted
from jaxgd.solve.misfit import Misfit
from jaxgd.solve.problem import Problem, Progress


class Lanes(NamedTuple):
    """What each descent is given. Any entry may be one for all. None is compiled in, so a change compiles nothing."""

    start: Any
    low: Any = None  # the problem's, if left out
    high: Any = None
    limit: Any = 0  # of steps
    tolerance: Any = 0.0
    gtol: Any = 0.0
    scale: Any = None  # of a robust loss
    state: Any = None  # from an earlier call

    def of(self, lanes: Any) -> "Lanes":
        """Some of them. Entries for each lane are told from those for all by having the axis that `start` has."""
        ranks = 2, 2, 2, 1, 1, 1, 1, 2
        return Lanes(*(each[lanes] if np.ndim(each) == rank else each for each, rank in zip(self, ranks, strict=True)))


class Totals(NamedTuple):
    """Of a curve's rows, whatever the parameters are."""

    count: Array
    mean: Array
    level: Array  # the weighted mean
    absolute: Array  # whether the size of the noise is known


# Called as ``function(objective, lane, totals, *more, **options)``, it gives a vector.
class Program(NamedTuple):
    function: Callable[..., Array]
    options: tuple[tuple[str, Any], ...] = ()  # compiled in
    more: tuple[Any, ...] = ()  # pytrees of arrays that all lanes share
    plain: bool = True  # whether it brings in nothing but arithmetic, and nothing of the user's
    alone: bool = False  # whether its result is too large to have room for many lanes
    always_many: bool = False  # whether a few lanes should share the code for many
    unblocked: bool = False  # whether it needs all the rows of a curve at once


# The columns of a lane's numbers that follow its vectors. The last three are the runner's own.
_SCALARS = "limit", "tolerance", "gtol", "scale", "absolute", "first", "stop", "used"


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


_helpers = ThreadPoolExecutor(max(devices.CORES, 2) - 1, "jaxgd-lanes")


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
    return not problem.devices.on_cpu and layout.mapped and problem.curves <= layout.room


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
    future, arguments = _prepared(problem, program, layout, lanes, which)
    return devices.call(future.result(), *arguments)[: len(which)]


def _prepared(
    problem: Problem, program: Program, layout: Layout, lanes: Lanes, which: np.ndarray
) -> tuple[Future[Any], tuple[Any, ...]]:
    rows, first, blocks, place = _rows(problem, layout, which)
    numbers = _numbers(problem, lanes, layout.width, len(which), first, blocks)
    model, arguments = problem.model, (numbers, rows, problem.model.arrays, *program.more)
    static = program.function, program.options, problem.loss, layout, model.key
    more = jax.tree.structure(program.more) if program.more else None
    shapes = numbers.shape, rows.weight is None or rows.weight.ndim, len(rows.sigma_x), rows.columns[0].shape

    def recipe() -> Recipe:
        axis = devices.AXIS if layout.split and len(place.members) > 1 else None
        one = functools.partial(_one_lane, program, model, problem.loss, layout, axis)
        whole, parts, splits = PartitionSpec(), PartitionSpec(devices.AXIS), None
        if len(place.members) > 1:
            ours = (whole, parts) if layout.split else (parts, whole)
            splits = (*ours, *[whole] * (len(arguments) - 2)), ours[0]
        identity = repr((program.function.__qualname__, static[1:]))
        lasting = program.plain and isinstance(model.key, str)
        function = functools.partial(_side_by_side if layout.mapped else _in_turn, one)
        return Recipe(function, arguments, place, identity if lasting else None, layout.one_kernel, splits)

    return compiled((static, more, shapes, place), recipe), arguments


def _rows(problem: Problem, layout: Layout, which: np.ndarray) -> tuple[Data, Any, int, devices.Devices]:
    """The rows of a call, the first block of each lane, how many it has, and the devices that take the call."""
    if layout.split:
        split = problem.split if which[0] == 0 else problem.split_of(which[0])
        return split.arrays, 0, split.blocks, split.devices
    place, blocks = problem.devices if layout.mapped else problem.devices.first, _blocks(problem, layout)
    if _holds_all(problem, layout):
        return _uploaded(problem, layout), which, 1, place
    if which[0] == which[-1] and (len(which) == 1 or (which == which[0]).all()):
        return laid_out(problem.data, slice(which[0], which[0] + 1), 1, layout), 0, blocks, place
    new = np.diff(which, prepend=-1) != 0
    return laid_out(problem.data, which[new], int(new.sum()), layout), (np.cumsum(new) - 1) * blocks, blocks, place


@functools.lru_cache(maxsize=2)
def _uploaded(problem: Problem, layout: Layout) -> Data:
    rows = laid_out(problem.data, slice(None), problem.curves, layout).map(np.array)
    with devices.own_settings():
        return jax.device_put(rows, NamedSharding(problem.devices.mesh, PartitionSpec()))


def _numbers(problem: Problem, lanes: Lanes, width: int, count: int, first: Any, blocks: int) -> np.ndarray:
    """A row for each lane: `_SCALARS`, the start, the bounds, what is known, and the state."""
    size, known, head = problem.model.size, problem.known, len(_SCALARS)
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


def _in_turn(one: Callable[..., Array], numbers: Array, *shared: Any) -> Array:
    """For small models on a CPU this is faster than `vmap`, compiles sooner, and never waits for a slow lane."""
    one = jax.jit(one)  # so that finding the shape and building the loop share one trace
    results = jnp.zeros((len(numbers), *one.eval_shape(numbers[0], *shared).shape))  # type: ignore[attr-defined]

    def step(at: Array, results: Array) -> Array:
        return lax.dynamic_update_index_in_dim(results, one(numbers[at], *shared), at, 0)

    return lax.fori_loop(0, numbers[0, _SCALARS.index("used")].astype(int), step, results)


def _side_by_side(one: Callable[..., Array], numbers: Array, *shared: Any) -> Array:
    """Spare lanes repeat the first, so that none holds up the others."""
    offset = lax.axis_index(devices.AXIS) * len(numbers) if jax.sharding.get_abstract_mesh().axis_names else 0
    spare = offset + jnp.arange(len(numbers)) >= numbers[0, _SCALARS.index("used")]
    return jax.vmap(lambda own: one(own, *shared))(jnp.where(spare[:, None], numbers[0], numbers))


def _one_lane(
    program: Program,
    model: Model,
    loss: Loss,
    layout: Layout,
    axis: str | None,
    numbers: Array,
    rows: Data,
    arrays: list[Array],
    *more: Any,
) -> Array:
    limit, tolerance, gtol, scale, absolute, first, stop, _ = jnp.unstack(numbers[: len(_SCALARS)])
    known = model.parameters.total - model.size + len(model.numbers)
    start, low, high, known, state = jnp.split(numbers[len(_SCALARS) :], np.cumsum([*[model.size] * 3, known]))
    blocks = (first.astype(int), stop.astype(int)) if layout.looped else None
    rows = rows if layout.looped else rows.map(lambda array: array[first.astype(int)])

    def sums(rows: Data) -> Array:
        present, ones, y = ~jnp.isnan(rows.y), weighted(rows, jnp.ones_like(rows.y)), weighted(rows, rows.y)
        return jnp.sum(jnp.stack([present, jnp.where(present, rows.y, 0), y * y, y * ones, ones * ones]), axis=1)

    objective = Objective(Misfit(Known(known, arrays), scale, model, loss), rows, 0.0, 0.0, 1.0, blocks, axis)
    count, total, squares, weighted_total, weights = jnp.unstack(objective.total(sums))
    objective = Objective(objective.model, rows, 0.0, jnp.sqrt(squares / count), layout.block / count, blocks, axis)
    lane = Lanes(start, low, high, limit.astype(jnp.int32), tolerance, gtol, scale, state)
    totals = Totals(count, total / count, weighted_total / weights, absolute > 0)
    return program.function(objective, lane, totals, *more, **dict(program.options))
