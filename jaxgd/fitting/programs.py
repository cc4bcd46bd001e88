"""What gets compiled: the core's loop around a model's weighted residuals.

Each program works on one start and one data set, and `vmap` or `shard_map` does the rest. Arguments and results are
packed into single vectors, because on a small fit handing an array to JAX costs as much as a step does.
"""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd.core.bounds import Box
from jaxgd.core.curvature import Gram, Root, jacobian
from jaxgd.core.factors import times
from jaxgd.core.levenberg import levenberg_marquardt, rounding
from jaxgd.core.loop import State, advance, begin
from jaxgd.core.objective import Objective, Point
from jaxgd.core.optimizers import Optimizer
from jaxgd.core.path import Log
from jaxgd.core.rules import Transformation, scale_by_learning_rate, until_still, until_told
from jaxgd.fitting.loss import outlying, reshaped
from jaxgd.fitting.model import Model
from jaxgd.fitting.noise import squared_bends
from jaxgd.fitting.packing import Orders, pack_end
from jaxgd.fitting.problem import Rows

# Past this condition number of JᵀJ, Cholesky steps only crawl, and the descent is handed over to QR.
HAND_OVER = 1e12
# The true second derivative is taken by a difference of gradients over this part of a standard error.
NUDGE = 1e-3
# Residuals within this many times their rounding error are an exact fit.
EXACT = 256


class Variant(NamedTuple):
    """What a program is specialised to, beside its model and the shapes of its arguments."""

    bounded: bool
    loss: str
    exact: bool = False  # factorise by QR
    gtol: bool = False
    record: int = 0  # how many steps to make room for
    axis: str | None = None  # of the devices over which rows are split


def weighted(rows: Rows, misfit: Array) -> Array:
    return jnp.where(jnp.isnan(rows.y), 0, misfit if rows.weight is None else misfit * rows.weight)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Misfit:
    """The residuals that are minimised. To the core this is the model, and zero is what it should predict."""

    fixed: Any
    scale: Any
    model: Model = dataclasses.field(metadata={"static": True})
    loss: str = dataclasses.field(metadata={"static": True})

    def __call__(self, leaves: Any, rows: Rows) -> Array:
        raw = self.model.predict(leaves, self.fixed, rows.columns) - rows.y
        return reshaped(self.loss, weighted(rows, raw), self.scale)


def objective_of(model: Model, variant: Variant, orders: Orders, rows: Rows, blocks: Any) -> Objective:
    misfit = Misfit(orders.fixed, orders.scale, model, variant.loss)
    objective = Objective(misfit, rows, 0.0, 0.0, 1.0, None if blocks is None else blocks[0], variant.axis, model.split)
    count, squares = objective.total(lambda rows: (_present(rows), jnp.sum(weighted(rows, rows.y) ** 2)))
    return dataclasses.replace(objective, size=jnp.sqrt(squares / count), share=rows.y.shape[-1] / count)


def _present(rows: Rows) -> Array:
    return jnp.sum(jnp.where(jnp.isnan(rows.y), 0.0, 1.0))


def mark(residuals: Array, count: Any) -> Array:
    """A sum of the residuals with scrambled signs, about as large as one of them. Different curves differ in it."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], min(len(residuals), 4096))
    return jnp.sum(residuals * jnp.resize(signs, len(residuals))) / jnp.sqrt(count)


def box_of(variant: Variant, orders: Orders) -> Box | None:
    return Box(orders.low, orders.high) if variant.bounded else None


def _run(objective: Objective, rule: Any, start: State, variant: Variant, orders: Orders) -> tuple[State, Any]:
    """The last state, and the path as a table of parameters and MSE."""
    log = Log.open(start.point, variant.record) if variant.record else None
    gtol, box = orders.gtol if variant.gtol else None, box_of(variant, orders)
    end, log = advance(lambda _: (objective, rule), start, orders.limit.astype(jnp.int32), gtol=gtol, box=box, log=log)
    return end, log and jnp.column_stack(log.close(end.point, start.steps < 0))


def solve(model: Model, variant: Variant, numbers: Array, rows: Rows, blocks: Any = None) -> Any:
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
        bend = jnp.diag(jnp.where(jnp.any(within != 0, axis=1), 1.0, 0))
    else:
        bend = _bend(objective, point, within, jnp.maximum(NUDGE * jnp.sqrt(point.mse / count), 1e3 * residual_noise))
    bend += jnp.diag(jnp.where(held, 1.0, 0))

    packed = pack_end(
        params=point.params,
        gradient=point.grad,
        whitener=whitener,
        bend=bend,
        root=point.curvature.matrix if variant.exact else None,
        mse=point.mse,
        steps=end.steps,
        status=end.status,
        radius=end.rule.radius,
        count=count,
        noise=noise + (EXACT * residual_noise) ** 2,
        remaining=jnp.sum(times(within, point.grad / 2) ** 2),
        condition=point.curvature.condition(whitener),
        skew=jnp.linalg.norm(bend - jnp.eye(model.size)),
        **_statistics(model, variant, orders, objective, point, count),
    )
    return packed if path is None else (packed, path)


def _bend(objective: Objective, point: Point, whitener: Array, nudge: Array) -> Array:
    """The MSE's true curvature over the Gauss–Newton one: the identity at a regular minimum with small residuals."""
    nudge = jnp.maximum(nudge, 1e-150)

    def along(direction: Array) -> Array:
        return times(whitener, objective.measure(point.params + nudge * direction).grad - point.grad) / (2 * nudge)

    return lax.map(along, whitener)


def _statistics(
    model: Model, variant: Variant, orders: Orders, objective: Objective, point: Point, count: Array
) -> dict[str, Array]:
    def sums_for_means(rows: Rows) -> Any:
        weights = weighted(rows, jnp.ones_like(rows.y))
        return jnp.nansum(rows.y), jnp.sum(weights * weighted(rows, rows.y)), jnp.sum(weights**2)

    total, weighted_total, total_weight = objective.total(sums_for_means)

    def sums(rows: Rows) -> dict[str, Array]:
        raw = model.predict(objective.tree(point.params), orders.fixed, rows.columns) - rows.y
        flat = weighted(rows, weighted_total / total_weight - rows.y)
        found = {"tss": jnp.nansum((rows.y - total / count) ** 2), "flat_rss": jnp.sum(flat**2)}
        found["bends"], found["per_variance"] = squared_bends(rows.y, rows.weight, jnp)
        found["mark"] = mark(weighted(rows, raw), count)
        if rows.weight is not None or variant.loss != "squared":
            found["raw_rss"] = jnp.nansum(raw**2)
        if variant.loss != "squared":
            far = (outlying(variant.loss) * orders.scale) ** 2
            found["flat_rss"] = jnp.sum(jnp.minimum(flat**2, far))
            found["inlier_rss"] = jnp.sum(jnp.where(weighted(rows, raw) ** 2 < far, weighted(rows, raw) ** 2, 0))
            found |= _influence(partial(reshaped, variant.loss, scale=orders.scale), weighted(rows, raw), rows)
        return found

    found = {"raw_rss": point.mse * count, "inlier_rss": point.mse * count, "scatter": point.mse} | objective.total(sums)
    found["roughness"] = found.pop("bends") / found.pop("per_variance")
    if variant.loss != "squared":
        # Huber's variance of an M-estimate, for use with the curvature of the reshaped residuals.
        found["scatter"] = found.pop("pull") * found.pop("damping") / found.pop("stiffness") ** 2
    return found


def _influence(reshape: Any, residuals: Array, rows: Rows) -> dict[str, Array]:
    ones = jnp.where(jnp.isnan(rows.y), 0.0, 1.0)
    pull, stiffness = jax.jvp(jax.grad(lambda r: jnp.sum(reshape(r) ** 2) / 2), (residuals,), (ones,))
    damping = jax.jvp(reshape, (residuals,), (ones,))[1]
    return {"pull": jnp.sum(pull**2), "stiffness": jnp.sum(stiffness), "damping": jnp.sum(damping**2)}


def study(model: Model, variant: Variant, numbers: Array, rows: Rows, blocks: Any, method: Any, state: Any) -> Any:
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


def values(model: Model, variant: Variant, numbers: Array, rows: Rows, blocks: Any, points: Array) -> Array:
    """The MSE at each of `points`."""
    objective = objective_of(model, variant, Orders.unpack(model, numbers), rows, blocks)
    return lax.map(objective, points, batch_size=max(1, min(len(points), 2**14 // rows.y.shape[-1])))


def residuals(model: Model, variant: Variant, numbers: Array, rows: Rows, blocks: Any = None) -> Array:
    """Observation minus prediction, weighted, with NaN for an absent row."""
    orders = Orders.unpack(model, numbers)

    def of_block(rows: Rows) -> Array:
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
