"""What gets compiled: the core's loop around a model's weighted residuals.

Each program works on one start and one data set, and `vmap` or `shard_map` does the rest. Arguments and results are
packed into single vectors, because on a small fit handing an array to JAX costs as much as a step does.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxgd.core.curvature import Gram, Root, jacobian
from jaxgd.core.levenberg import levenberg_marquardt, rounding
from jaxgd.core.linalg import times
from jaxgd.core.loop import State, advance, begin
from jaxgd.core.objective import Objective
from jaxgd.core.path import Log
from jaxgd.core.rules import Optimizer, Transformation, scale_by_learning_rate, until_still, until_told
from jaxgd.model.model import Model
from jaxgd.solve.measurements import bend, statistics
from jaxgd.solve.misfit import Variant, box_of, objective_of
from jaxgd.solve.packing import Orders, pack_end
from jaxgd.solve.problem import Data

# Past this condition number of JᵀJ, Cholesky steps only crawl, and the descent is handed over to QR.
HAND_OVER = 1e12
# Residuals within this many times their rounding error are an exact fit.
EXACT = 256


def _run(objective: Objective, rule: Any, start: State, variant: Variant, orders: Orders) -> tuple[State, Any]:
    """The last state, and the path as a table of parameters and MSE."""
    log = Log.open(start.point, variant.record) if variant.record else None
    gtol, box = orders.gtol if variant.gtol else None, box_of(variant, orders)
    end, log = advance(lambda _: (objective, rule), start, orders.limit.astype(jnp.int32), gtol=gtol, box=box, log=log)
    return end, log and jnp.column_stack(log.close(end.point, start.steps < 0))


def solve(model: Model, variant: Variant, numbers: Array, rows: Data, blocks: Any = None) -> Any:
    """Descend by the default rule, then take the measurements that the verdict and the error bars need."""
    orders = Orders.unpack(model, numbers)
    objective, box = objective_of(model, variant, orders, rows, blocks), box_of(variant, orders)
    rule = levenberg_marquardt(
        Root if variant.exact else Gram,
        objective.size,
        tolerance=orders.tolerance,
        box=box,
        radius=orders.radius,
        worst_condition=None if variant.exact else HAND_OVER,
    )
    end, path = _run(objective, rule, begin(rule, orders.start), variant, orders)
    point, count = end.point, jnp.round(rows.y.shape[-1] / objective.share)

    whitener = point.curvature.whitener()
    held = jnp.zeros(model.size, bool) if box is None else box.blocks(point.params, -point.grad)
    within = whitener if box is None else point.curvature.whitener(free=~held)
    residual_noise, noise = rounding(point, objective.size)
    if model.is_linear and variant.loss == "squared":
        bent = jnp.diag(jnp.where(jnp.any(within != 0, axis=1), 1.0, 0))
    else:
        bent = bend(objective, point, within, count, residual_noise, variant.glance and not variant.exact)
    bent += jnp.diag(jnp.where(held, 1.0, 0))

    packed = pack_end(
        params=point.params,
        gradient=point.grad,
        whitener=whitener,
        bend=bent,
        root=point.curvature.matrix if variant.exact else None,
        mse=point.mse,
        steps=end.steps,
        status=end.status,
        radius=end.rule.radius,
        count=count,
        noise=noise + (EXACT * residual_noise) ** 2,
        remaining=jnp.sum(times(within, point.grad / 2) ** 2),
        condition=point.curvature.condition(whitener),
        skew=jnp.linalg.norm(bent - jnp.eye(model.size)),
        **statistics(model, variant, orders, objective, point, count),
    )
    return packed if path is None else (packed, path)


def study(model: Model, variant: Variant, numbers: Array, rows: Data, blocks: Any, method: Any, state: Any) -> Any:
    """Descend by the user's own `method`: a vector of learning rates, or an optimizer. Also returns the state."""
    orders = Orders.unpack(model, numbers)
    objective = objective_of(model, variant, orders, rows, blocks)
    optimizer: Transformation = (
        method.on(objective) if isinstance(method, Optimizer) else scale_by_learning_rate(method)
    )
    rule = until_told(optimizer) if variant.gtol else until_still(optimizer, objective)
    end, path = _run(objective, rule, state or begin(rule, orders.start), variant, orders)
    summary = jnp.concatenate([jnp.stack([end.point.mse, end.steps, end.status]), end.point.params, end.point.grad])
    return summary, path, end


def values(model: Model, variant: Variant, numbers: Array, rows: Data, blocks: Any, points: Array) -> Array:
    """The MSE at each of `points`."""
    objective = objective_of(model, variant, Orders.unpack(model, numbers), rows, blocks)
    return lax.map(objective, points, batch_size=max(1, min(len(points), 2**14 // rows.y.shape[-1])))


def residuals(model: Model, variant: Variant, numbers: Array, rows: Data, blocks: Any = None) -> Array:
    """Observation minus prediction, weighted, with NaN for an absent row."""
    orders = Orders.unpack(model, numbers)

    def of_block(rows: Data) -> Array:
        raw = rows.y - model.predict(model.split(orders.start), orders.fixed, rows.columns)
        return raw if rows.weight is None else raw * rows.weight

    if blocks is None:
        return of_block(rows)

    def fill(index: Array, found: Array) -> Array:
        return found.at[index].set(of_block(rows.map(lambda array: array[index])))

    return lax.fori_loop(jnp.zeros_like(blocks[0]), blocks[0], fill, jnp.empty_like(rows.y))


def curve(model: Model, vector: Array, columns: Any, factor: Array | None) -> Array:
    """The model's values or, given a `factor` F of the covariance FᵀF, their standard errors."""

    def predict(leaves: Any) -> Array:
        return model.predict(leaves, vector[model.size :], columns)

    leaves = model.split(vector[: model.size])
    if factor is None:
        return predict(leaves)
    return jnp.linalg.norm(jnp.column_stack(jacobian(predict, leaves)) @ factor.T, axis=1)
