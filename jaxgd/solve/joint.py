"""Descents in which curves share some parameters, in time and memory that grow linearly with the curves.

With the shared ones held, each curve's own descend as ever. What is left is a small problem in the shared ones. Its
gradient and curvature are sums over the curves of Schur complements, and the default rule takes its steps too.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.backend.devices import own_settings
from jaxgd.core.bounds import Box
from jaxgd.core.curvature import Gram
from jaxgd.core.levenberg import levenberg_marquardt
from jaxgd.core.loop import begin, step
from jaxgd.core.objective import Point
from jaxgd.core.status import Status
from jaxgd.data.arrays import standard_length
from jaxgd.problem import Problem
from jaxgd.runtime.lanes import Lanes
from jaxgd.solve.descent import advance
from jaxgd.solve.solution import Solution

# The shared parameters stop within this much χ² of their minimum, or this part of it, which rounding still shows.
CHI2_LEFT, PART_LEFT = 1e-10, 1e-12
# The own ones stop sooner, since what they have left to gain is allowed for.
OWN_TOLERANCE, OWN_STEPS, SHARED_STEPS = 1e-10, 200, 200
# Added to a curvature with ones on its diagonal, so that a singular one can still be solved.
RIDGE = 1e-14


class Reduced(NamedTuple):
    """Each curve's sum of squares as a function of the shared parameters alone, to second order."""

    rss: np.ndarray
    gradient: np.ndarray  # (lanes, shared)
    curvature: np.ndarray  # (lanes, shared, shared): JᵀJ less what the own parameters can make up for
    response: np.ndarray  # (lanes, own, shared): how the best own parameters follow the shared ones
    own: np.ndarray  # (lanes, own, own): their JᵀJ

    @classmethod
    def of(cls, ends: Solution, shared: np.ndarray, held: Any = False) -> "Reduced":
        """Own parameters that are `held` make up for nothing."""
        gram, gradient = ends.gram * ends.count[:, None, None], ends.gradient * ends.count[:, None]
        own, mixed = gram[:, ~shared][:, :, ~shared], gram[:, ~shared][:, :, shared]
        norms = np.sqrt(np.einsum("lii->li", own))
        scale = np.where((norms > 0) & ~np.broadcast_to(held, gradient.shape)[:, ~shared], 1 / norms, 0)[:, :, None]
        unit = np.nan_to_num(own * scale * scale.swapaxes(1, 2))
        np.einsum("lii->li", unit)[:] = 1 + RIDGE
        solved = scale * np.linalg.solve(unit, scale * np.concatenate([mixed, gradient[:, ~shared, None]], axis=2))
        response, newton = -solved[:, :, :-1], solved[:, :, -1]
        return cls(
            ends.mse * ends.count - np.sum(newton * gradient[:, ~shared], axis=1) / 4,
            gradient[:, shared] + np.einsum("los,lo->ls", response, gradient[:, ~shared]),
            gram[:, shared][:, :, shared] * (1 + 10 * RIDGE * np.eye(shared.sum()))
            + np.einsum("los,lot->lst", mixed, response),
            response,
            own,
        )


class JointEnds(NamedTuple):
    """Of several joint descents."""

    ends: Solution  # a lane for each curve of each, measured with the shared parameters held
    rss: np.ndarray
    steps: np.ndarray
    status: np.ndarray


def descend_jointly(
    parts: Sequence[tuple[np.ndarray, Problem]],
    shared: np.ndarray,
    starts: np.ndarray,
    which: np.ndarray,
    low: Any = None,
    high: Any = None,
    scale: float | None = None,
    limit: int = SHARED_STEPS,
) -> JointEnds:
    """From (descents, curves, parameters) `starts`, within bounds that broadcast to them.

    Each of `parts` is a problem with the numbers of its curves, and `which` gives the number for each lane, as
    (descents or 1, curves). `shared` has a flag for each parameter.
    """
    first, (count, curves, size) = parts[0][1], starts.shape
    low = np.broadcast_to(first.low if low is None else low, starts.shape)
    high = np.broadcast_to(first.high if high is None else high, starts.shape)
    which, kept = np.broadcast_to(which, (count, curves)), np.clip(starts, low, high)
    box = Box(low[:, :, shared].max(axis=1), high[:, :, shared].min(axis=1))
    trial = np.clip(kept[:, 0, shared], box.low, box.high)
    response = np.zeros((count, curves, size - shared.sum(), shared.sum()))
    running, rss = np.arange(count), np.full(count, np.inf)
    state: Any = None
    table: Any = None
    measured = [np.zeros((count, *[shared.sum()] * rank)) for rank in (0, 1, 2, 0, 0)]

    for _ in range(limit + 1):
        points = kept[running]
        shift = trial[running, None] - points[:, :, shared]
        points[:, :, ~shared] += np.einsum("dcos,dcs->dco", response[running], shift)
        points[:, :, shared] = np.asarray(trial)[running, None]
        points = np.clip(points, low[running], high[running])
        least, most = (np.where(shared, points, side[running]).reshape(-1, size) for side in (low, high))
        lanes = Lanes(points.reshape(-1, size), least, most, OWN_STEPS, OWN_TOLERANCE, scale=scale)
        ends = _own_descents(parts, lanes, which[running].ravel())
        reduced = Reduced.of(ends, shared, (ends.params <= least) | (ends.params >= most))
        sums = *reduced[:3], ends.count, ends.rounding * ends.count
        for whole, part in zip(measured, sums, strict=True):
            whole[running] = part.reshape(len(running), curves, *part.shape[1:]).sum(axis=1)

        state = _stepped(state, trial, box, *measured)
        moved = np.all(state.point.params[:count] == trial, axis=1)[running] | (table is None)
        table = np.empty((count, curves, ends.table.shape[1])) if table is None else table
        for whole, part in ((table, ends.table), (kept, ends.params), (response, np.nan_to_num(reduced.response))):
            whole[running[moved]] = part.reshape(len(running), *whole.shape[1:])[moved]
        rss[running[moved]] = np.nan_to_num(measured[0][running[moved]], nan=np.inf, posinf=np.inf)
        trial, running = state.trial[:count], running[state.status[running] == Status.OUT_OF_STEPS]
        if not len(running):
            break
    return JointEnds(Solution(table.reshape(count * curves, -1), size), rss, state.steps[:count], state.status[:count])


def _own_descents(parts: Sequence[tuple[np.ndarray, Problem]], lanes: Lanes, which: np.ndarray) -> Solution:
    tables, order = [], []
    for numbers, problem in parts:
        if len(own := np.arange(len(which)) if len(parts) == 1 else np.flatnonzero(np.isin(which, numbers))):
            tables.append(advance(problem, None, lanes.of(own), np.searchsorted(numbers, which[own])).table)
            order.append(own)
    table = tables[0] if len(parts) == 1 else np.concatenate(tables)[np.argsort(np.concatenate(order))]
    return Solution(table, lanes.start.shape[1])


def _stepped(state: Any, *arguments: Any) -> Any:
    """The loop's state after one step of each descent. Their number is padded, so that few lengths are compiled."""
    count = len(arguments[0])
    lanes = np.minimum(np.arange(standard_length(count, 16, 16)), count - 1)
    trial, *rest = jax.tree.map(lambda array: np.asarray(array)[lanes], arguments)
    with own_settings():
        return jax.tree.map(np.asarray, _step(_begin(trial) if state is None else state, *rest))


class _Measured(NamedTuple):
    point: Point

    def measure(self, params: Any, kind: Any) -> Point:
        return self.point


_begin = jax.jit(jax.vmap(functools.partial(begin, levenberg_marquardt(Gram, 0.0))))


@jax.jit
@jax.vmap
def _step(state: Any, box: Box, rss: Any, gradient: Any, curvature: Any, rows: Any, rounding: Any) -> Any:
    point = Point(state.trial, rss / rows, gradient / rows, Gram(curvature / rows))
    # The size of observations whose rounding would be that of the curves' MSEs together.
    size = rounding / (2 * np.finfo(float).eps * jnp.sqrt(rows * (rss + rounding)) + 1e-300)
    rule = levenberg_marquardt(Gram, size, tolerance=jnp.maximum(CHI2_LEFT / rows, PART_LEFT), box=box)
    moved = step(_Measured(point), rule, state, box=box)  # type: ignore[arg-type]
    return jax.tree.map(lambda new, old: jnp.where(state.status == Status.OUT_OF_STEPS, new, old), moved, state)
