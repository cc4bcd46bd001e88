"""What gets compiled for one lane: the core's loop, and then what the verdict and the error bars need."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd.core.batching import any_lane
from jaxgd.core.bounds import Box
from jaxgd.core.curvature import Gram, Root
from jaxgd.core.levenberg import levenberg_marquardt, rounding
from jaxgd.core.linalg import norm, times, total
from jaxgd.core.loop import State, advance, begin
from jaxgd.core.objective import Objective, Point
from jaxgd.core.path import Log
from jaxgd.core.rules import Optimizer, Rule, scale_by_learning_rate, until_still, until_told
from jaxgd.core.status import Status
from jaxgd.data.arrays import Data
from jaxgd.likelihood.base import weighted
from jaxgd.runtime.lanes import Lanes, Totals
from jaxgd.runtime.misfit import Misfit
from jaxgd.solve import flags as signs
from jaxgd.solve.neighbours import FEWEST_ROWS, standardized_residuals
from jaxgd.solve.solution import HAND_OVER, packed

# Residuals within this many times their rounding error are an exact fit.
EXACT = 256
# The true second derivative is a difference of gradients over this part of a standard error, or at least over the
# inverse of this many rounding errors.
NUDGE = 1e-3
# A direction that curves downward changes the gradient along the glance by about 1/√p. This share of that passes.
GLANCE = 0.3
_GOLDEN = 0.618  # spreads numbers so that no two are in a simple ratio


def _descended(objective: Objective, rule: Rule, start: State, lane: Lanes, gtol: bool, record: int) -> Any:
    """The last state, and the path as a table of parameters and MSE."""
    log = Log.open(start.point, record) if record else None
    box, enough = Box(lane.low, lane.high), lane.gtol if gtol else None
    end, log = advance(lambda _: (objective, rule), start, lane.limit, gtol=enough, box=box, log=log)
    return end, jnp.column_stack(log.close(end.point, start.steps < 0)) if log else jnp.zeros(0)


def default_rule(
    objective: Objective, lane: Lanes, totals: Totals, *, by_qr: bool, gtol: bool, record: int, **_: bool
) -> Array:
    """The descent, for `measurements` to finish. The lane's state is the trust radius, and the scale of that."""
    box = Box(lane.low, lane.high)
    rule = levenberg_marquardt(
        Root if by_qr else Gram,
        objective.size,
        tolerance=lane.tolerance,
        box=box,
        radius=lane.state[0],
        scale=lane.state[1:],
        worst_condition=None if by_qr else HAND_OVER,
    )
    end, path = _descended(objective, rule, begin(rule, lane.start), lane, gtol, record)
    parts = (
        jnp.stack([end.point.mse, end.steps, end.status]),
        end.point.params,
        end.point.grad,
        end.point.curvature.matrix,
        path,
    )
    return jnp.concatenate([part.ravel() for part in (*parts, end.rule.radius, end.rule.scale)])


def measurements(
    objective: Objective, lane: Lanes, totals: Totals, end: Array, *, by_qr: bool, quadratic: bool, **_: int
) -> Array:
    """A row of a `Solution`, from the `end` of the default rule."""
    size, box = len(lane.start), Box(lane.low, lane.high)
    (mse, steps, status), params, grad, matrix, rest = jnp.split(end, np.cumsum([3, size, size, size**2]))
    point = Point(params, mse, grad, (Root if by_qr else Gram)(matrix.reshape(size, size)))
    free, held = lane.low < lane.high, box.blocks(point.params, -point.grad)
    whitener, within = _whiteners(point.curvature, free, held)
    of_residual, of_mse = rounding(point, objective.size)
    bend = jnp.diag(jnp.where(jnp.any(within != 0, axis=1), 1.0, 0))
    if not quadratic:
        nudge = jnp.maximum(NUDGE * jnp.sqrt(point.mse / totals.rows), of_residual / NUDGE) + 1e-150
        bend = _bend(objective, point, within, bend, nudge, glance=not by_qr)
    bend += jnp.diag(jnp.where(held, 1.0, 0))

    columns = _statistics(objective, point, totals) | {
        "mse": point.mse,
        "steps": steps,
        "status": status,
        "count": totals.rows,
        "rounding": of_mse + (EXACT * of_residual) ** 2,
        "remaining": total(times(within, point.grad / 2) ** 2),
        "condition": point.curvature.condition(whitener),
        "by_qr": by_qr,
        "scale": lane.scale,
    }
    on_bound = jnp.any(free & ((point.params <= lane.low) | (point.params >= lane.high)))
    linear = cast(Misfit, objective.model).model.is_linear
    columns["flags"] = signs.of_end(columns, bend, jnp.sum(free), on_bound, totals.absolute, linear)
    return packed(columns, point.params, point.grad, whitener, bend, matrix, rest)


def own_rule(objective: Objective, lane: Lanes, totals: Totals, method: Any, *, gtol: bool, record: int) -> Array:
    """The same, but unmeasured, by the user's `method`: a vector of learning rates, or an optimizer."""
    optimizer = method.on(objective) if isinstance(method, Optimizer) else scale_by_learning_rate(method)
    rule = until_told(optimizer) if gtol else until_still(optimizer, objective, Box(lane.low, lane.high))
    start = begin(rule, lane.start)
    if len(lane.state):
        start = _unflattened(lane.state, start)._replace(steps=jnp.int32(0), status=start.status)
    end, path = _descended(objective, rule, start, lane, gtol, record)
    columns = {"mse": end.point.mse, "steps": end.steps, "status": end.status, "scale": lane.scale}
    columns["flags"] = jnp.where(end.status == Status.OUT_OF_STEPS, int(signs.Flag.LONG_DESCENT), 0)
    state = (_as_numbers(leaf).astype(float) for leaf in jax.tree.leaves(end))
    return packed(columns, end.point.params, end.point.grad, jnp.zeros(3 * len(lane.start) ** 2), path, *state)


def value(objective: Objective, lane: Lanes, totals: Totals) -> Array:
    """The MSE at the start."""
    return objective(lane.start)[None]


def _as_numbers(leaf: Array) -> Array:
    return jax.random.key_data(leaf) if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) else leaf


def _unflattened(vector: Array, like: State) -> State:
    leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, like))
    plain = [_as_numbers(leaf) for leaf in leaves]
    parts = jnp.split(vector, np.cumsum([leaf.size for leaf in plain])[:-1])
    parts = [part.reshape(leaf.shape).astype(leaf.dtype) for part, leaf in zip(parts, plain, strict=True)]
    keyed = (p if p.dtype == leaf.dtype else jax.random.wrap_key_data(p) for p, leaf in zip(parts, leaves, strict=True))
    return jax.tree.unflatten(structure, keyed)


def _whiteners(curvature: Any, free: Array, held: Array) -> tuple[Array, Array]:
    """Over the `free` parameters, and over those that no bound holds. The loop mostly skips the second."""

    def again(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        found = curvature.whitener(free=jnp.where(carry[2] == 0, free, ~held))
        return jnp.where(carry[2] == 0, found, carry[0]), found, carry[2] + 1

    empty, rounds = jnp.zeros_like(curvature.matrix), 1 + any_lane(jnp.any(held & free))
    return lax.while_loop(lambda carry: carry[2] < rounds, again, (empty, empty, jnp.array(0)))[:2]


def _bend(objective: Objective, point: Point, whitener: Array, regular: Array, nudge: Array, glance: bool) -> Array:
    """The MSE's true Hessian over the Gauss–Newton one, which is `regular` at a minimum with small residuals.

    A `glance` first tries one direction that has a part of every other, and stops there if all is well.
    """
    size = len(whitener)
    mixed = (1 + np.arange(size) * _GOLDEN % 1) * (-1.0) ** np.arange(size)
    directions = jnp.asarray(np.vstack([np.eye(size), mixed / np.linalg.norm(mixed)]))

    def measure(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        found, at, _ = carry
        direction = directions[at]
        moved = point.params + nudge * times(whitener.T, direction)
        change = times(whitener, objective.measure(moved).grad - point.grad) / (2 * nudge)
        plain = (at < 0) & (norm(change - times(regular, direction)) < GLANCE / np.sqrt(size))
        return jnp.where((np.arange(size) == at)[:, None], change, found), at + 1, any_lane(~plain)

    start = regular, jnp.int32(-1 if glance else 0), jnp.bool_(True)
    return lax.while_loop(lambda carry: carry[2] & (carry[1] < size), measure, start)[0]


def _statistics(objective: Objective, point: Point, totals: Totals) -> dict[str, Array]:
    """The columns of a `Solution` that take one more pass over the rows."""
    misfit: Any = objective.model

    def sums(rows: Data) -> dict[str, Array]:
        prediction = misfit.model.predict(point.params, misfit.known, rows.columns)
        present = ~jnp.isnan(rows.y)
        found = {
            "raw_rss": jnp.sum(jnp.where(present, prediction - rows.y, 0) ** 2),
            "tss": jnp.sum(jnp.where(present, totals.mean - rows.y, 0) ** 2),
            "residual_hash": signs.mark(weighted(rows, prediction - rows.y), totals.rows),
        }
        found |= misfit.loss.sums(prediction, totals.level, rows, misfit.scale)
        if misfit.model.is_linear or rows.correlated or len(rows.y) < FEWEST_ROWS:
            return found
        residuals = standardized_residuals(misfit.loss, prediction, rows, misfit.scale, jnp)
        return found | signs.neighbour_sums(residuals, rows)

    found = objective.total(sums)
    found["inlier_rss"], found["dispersion"] = misfit.loss.summary(found, point.mse, totals.rows)
    return found
