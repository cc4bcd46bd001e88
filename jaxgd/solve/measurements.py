"""What is measured at the end of a descent, inside the same compiled program."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd.core.batching import any_lane
from jaxgd.core.linalg import norm, times
from jaxgd.core.objective import Objective, Point
from jaxgd.model.model import Model
from jaxgd.solve.loss import outlying, reshaped
from jaxgd.solve.misfit import Variant, weighted
from jaxgd.solve.noise import squared_bends
from jaxgd.solve.packing import Orders
from jaxgd.solve.problem import Data

# The true second derivative is taken by a difference of gradients over this part of a standard error.
NUDGE = 1e-3
# A direction that curves downward changes the gradient along the glance by about 1/√p. This share of that passes.
GLANCE = 0.3


def mark(residuals: Array, count: Any) -> Array:
    """A sum of the residuals with scrambled signs, about as large as one of them. Different curves differ in it."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], min(len(residuals), 4096))
    return jnp.sum(residuals * jnp.resize(signs, residuals.shape)) / jnp.sqrt(count)


def bend(objective: Objective, point: Point, whitener: Array, count: Array, noise: Array, glance: bool) -> Array:
    """The MSE's true curvature over the Gauss–Newton one: the identity at a regular minimum with small residuals.

    `noise` is a residual's rounding error. A `glance` first tries one direction that has a part of every other.
    """
    size = len(whitener)
    nudge = jnp.maximum(NUDGE * jnp.sqrt(point.mse / count), 1e3 * noise) + 1e-150
    regular = jnp.diag(jnp.where(jnp.any(whitener != 0, axis=1), 1.0, 0))
    mixed = (1 + np.arange(size) * 0.618 % 1) * (-1.0) ** np.arange(size)
    directions = jnp.asarray(np.vstack([np.eye(size), mixed / np.linalg.norm(mixed)]))

    def measure(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        found, at, _ = carry
        moved = point.params + nudge * times(whitener.T, directions[at])
        change = times(whitener, objective.measure(moved).grad - point.grad) / (2 * nudge)
        plain = (at < 0) & (norm(change - times(regular, directions[at])) < GLANCE / np.sqrt(size))
        return jnp.where((jnp.arange(size) == at)[:, None], change, found), at + 1, any_lane(~plain)

    start = regular, jnp.int32(-1 if glance else 0), jnp.bool_(True)
    return lax.while_loop(lambda carry: carry[2] & (carry[1] < size), measure, start)[0]


def statistics(
    model: Model, variant: Variant, orders: Orders, objective: Objective, point: Point, count: Array
) -> dict[str, Array]:
    """The fields of an `End` that take a pass over the rows."""
    robust = variant.loss != "squared"

    def sums_for_means(rows: Data) -> Any:
        if rows.weight is None:
            return jnp.nansum(rows.y), 0.0, 0.0
        squares = weighted(rows, rows.weight)
        return jnp.nansum(rows.y), jnp.nansum(squares * rows.y), jnp.sum(squares)

    total, weighted_total, total_weight = objective.total(sums_for_means)

    def sums(rows: Data) -> dict[str, Array]:
        raw = model.predict(objective.tree(point.params), orders.fixed, rows.columns) - rows.y
        residuals = weighted(rows, raw)
        flat = weighted(rows, (total / count if rows.weight is None else weighted_total / total_weight) - rows.y)
        found = {"flat_rss": jnp.sum(flat**2), "mark": mark(residuals, count)}
        found["bends"], found["per_variance"] = squared_bends(rows.y, rows.weight, jnp)
        if rows.weight is not None or robust:
            found |= {"tss": jnp.nansum((rows.y - total / count) ** 2), "raw_rss": jnp.nansum(raw**2)}
        if robust:
            far = (outlying(variant.loss) * orders.scale) ** 2
            found["flat_rss"] = jnp.sum(jnp.minimum(flat**2, far))
            found["inlier_rss"] = jnp.sum(jnp.where(residuals**2 < far, residuals**2, 0))
            found |= _influence(partial(reshaped, variant.loss, scale=orders.scale), residuals, rows)
        return found

    found, rss = objective.total(sums), point.mse * count
    found["roughness"] = found.pop("bends") / found.pop("per_variance")
    if robust:  # Huber's variance of an M-estimate, for use with the curvature of the reshaped residuals
        found["scatter"] = found.pop("pull") * found.pop("damping") / found.pop("stiffness") ** 2
    return {"tss": found["flat_rss"], "raw_rss": rss, "inlier_rss": rss, "scatter": point.mse} | found


def _influence(reshape: Any, residuals: Array, rows: Data) -> dict[str, Array]:
    ones = jnp.where(jnp.isnan(rows.y), 0.0, 1.0)
    pull, stiffness = jax.jvp(jax.grad(lambda r: jnp.sum(reshape(r) ** 2) / 2), (residuals,), (ones,))
    damping = jax.jvp(reshape, (residuals,), (ones,))[1]
    return {"pull": jnp.sum(pull**2), "stiffness": jnp.sum(stiffness), "damping": jnp.sum(damping**2)}
