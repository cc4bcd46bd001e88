"""A lane is one start on one curve. Here are what it is given, and how a compiled function takes many of them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd.backend import unstable
from jaxgd.backend.devices import AXIS
from jaxgd.core.objective import Objective
from jaxgd.data.arrays import Data
from jaxgd.likelihood.base import Loss, weighted
from jaxgd.model.model import Known, Model
from jaxgd.runtime.layout import Layout
from jaxgd.runtime.misfit import Misfit

# A lane's numbers are these, the start, the bounds, what is known, and the state. The last three place it in its call.
SCALARS = "limit", "tolerance", "gtol", "scale", "absolute", "first", "stop", "used"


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

    rows: Array
    mean: Array
    level: Array  # the weighted mean
    absolute: Array  # whether the size of the noise is known


class Program(NamedTuple):
    """``function(objective, lane, totals, *more, **options)`` gives a vector for one lane."""

    function: Callable[..., Array]
    options: tuple[tuple[str, Any], ...] = ()  # compiled in
    more: tuple[Any, ...] = ()  # pytrees of arrays that all lanes share
    plain: bool = True  # whether it brings in nothing but arithmetic, and nothing of the user's
    alone: bool = False  # whether its result is too large to have room for many lanes
    always_many: bool = False  # whether a few lanes should share the code for many
    unblocked: bool = False  # whether it needs all the rows of a curve at once
    rough: bool = False  # whether a few digits of a numerical derivative will do
    then: Callable[..., Array] | None = None  # a second stage, which takes the first one's vector after `totals`


def over_lanes(
    program: Program, model: Model, loss: Loss, layout: Layout, spread: bool, numbers: Array, *shared: Any
) -> Array:
    """A row of results for each row of `numbers`. `spread` says that it runs on several devices."""
    axis, found = AXIS if spread and layout.split else None, list[Array]()
    for stage in filter(None, (program.function, program.then)):
        one = functools.partial(_one_lane, functools.partial(stage, **dict(program.options)), model, loss, layout, axis)
        many = functools.partial(_side_by_side, spread, one) if layout.mapped else functools.partial(_in_turn, one)
        # As kernels of their own, the stages compile side by side.
        found = [(unstable.as_one_kernel(many) if layout.one_kernel else many)([numbers, *found], *shared)]
    return found[0]


def _in_turn(one: Callable[..., Array], own: list[Array], *shared: Any) -> Array:
    """For small models on a CPU this is faster than `vmap`, compiles sooner, and never waits for a slow lane."""
    once: Any = jax.jit(one)  # so that finding the shape and building the loop share one trace
    results = jnp.zeros((len(own[0]), *once.eval_shape([each[0] for each in own], *shared).shape))

    def step(at: Array, results: Array) -> Array:
        found = once([lax.dynamic_index_in_dim(each, at, keepdims=False) for each in own], *shared)
        return lax.dynamic_update_index_in_dim(results, found, at, 0)

    return lax.fori_loop(0, own[0][0, SCALARS.index("used")].astype(int), step, results)


def _side_by_side(spread: bool, one: Callable[..., Array], own: list[Array], *shared: Any) -> Array:
    """Spare lanes repeat the first, so that none holds up the others."""
    width = len(own[0])
    spare = jnp.arange(width) + (lax.axis_index(AXIS) * width if spread else 0) >= own[0][0, SCALARS.index("used")]
    return jax.vmap(lambda lane: one(lane, *shared))([jnp.where(spare[:, None], each[0], each) for each in own])


def _one_lane(
    stage: Callable[..., Array],
    model: Model,
    loss: Loss,
    layout: Layout,
    axis: str | None,
    own: list[Array],
    rows: Data,
    arrays: list[Array],
    *more: Any,
) -> Array:
    numbers, *earlier = own
    limit, tolerance, gtol, scale, absolute, first, stop, _ = jnp.unstack(numbers[: len(SCALARS)])
    constants = model.parameters.total - model.size + len(model.numbers)
    start, low, high, known, state = jnp.split(numbers[len(SCALARS) :], np.cumsum([*[model.size] * 3, constants]))
    blocks = (first.astype(int), stop.astype(int)) if layout.looped else None
    rows = rows if layout.looped else rows.map(lambda array: array[first.astype(int)])

    def sums(rows: Data) -> Array:
        present, ones, y = ~jnp.isnan(rows.y), weighted(rows, jnp.ones_like(rows.y)), weighted(rows, rows.y)
        terms = [present * 1.0, jnp.where(present, rows.y, 0), y * y, y * ones, ones * ones]
        # One sum costs a short curve less, and a long block is quicker summed where it lies.
        return jnp.stack(list(map(jnp.sum, terms))) if layout.split else jnp.sum(jnp.stack(terms), axis=1)

    objective = Objective(Misfit(Known(known, arrays), scale, model, loss), rows, 0.0, 0.0, 1.0, blocks, axis)
    count, total, squares, weighted_total, weights = jnp.unstack(objective.total(sums))
    objective = Objective(objective.model, rows, 0.0, jnp.sqrt(squares / count), layout.block / count, blocks, axis)
    lane = Lanes(start, low, high, limit.astype(jnp.int32), tolerance, gtol, scale, state)
    totals = Totals(count, total / count, weighted_total / weights, absolute > 0)
    return stage(objective, lane, totals, *earlier, *more)
