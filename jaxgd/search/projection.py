"""The search's program: a descent on the nonlinear parameters, with the linear ones solved afresh at every step.

This is variable projection, with Kaufman's Jacobian: the residuals are projected off the span of the linear terms.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd.core.bounds import Box
from jaxgd.core.curvature import Gram, Root, jacobian
from jaxgd.core.levenberg import levenberg_marquardt
from jaxgd.core.linalg import orthonormalise, times
from jaxgd.core.loop import State, advance, begin
from jaxgd.core.objective import Objective
from jaxgd.core.rules import Rule
from jaxgd.model.model import Model
from jaxgd.solve.measurements import mark
from jaxgd.solve.misfit import Variant, objective_of
from jaxgd.solve.packing import Orders
from jaxgd.solve.problem import Data

# What `explore` returns before the parameters.
MSE, STEPS, STATUS, MARK, PARAMS = range(5)


def explore(model: Model, variant: Variant, numbers: Array, rows: Data, blocks: None = None) -> Array:
    """Descend from the nonlinear part of the start. `variant.bounded` says whether any linear parameter has a bound."""
    orders = Orders.unpack(model, numbers)
    whole = objective_of(model, variant, orders, rows, None)
    straight, curved = np.flatnonzero(model.linear), np.flatnonzero(~model.linear)
    is_straight = [bool(model.linear[leaf.places.start]) for leaf in model.leaves]
    leaves_of = {
        flag: [leaf for leaf, own in zip(model.leaves, is_straight, strict=True) if own == flag] for flag in (0, 1)
    }

    def pick(vector: Array, places: np.ndarray) -> Array:
        return jnp.stack([vector[place] for place in places])

    def residuals(shape: Any, amounts: Any) -> Array:
        sources = iter(shape), iter(amounts)
        return whole.model(tuple(next(sources[flag]) for flag in is_straight), rows)

    def solved(shape: Any) -> tuple[Array, Array, Array]:
        """The best linear parameters, an orthonormal basis of what they can absorb, and the size of their terms."""
        if not len(straight):
            return jnp.zeros(0), jnp.zeros((0, len(rows.y))), jnp.zeros(())
        zeros = model.split(jnp.zeros(len(straight)), leaves_of[1])
        terms = jnp.concatenate([c.reshape(len(c), -1).T for c in jacobian(lambda a: residuals(shape, a), zeros)])
        box = Box(pick(orders.low, straight), pick(orders.high, straight)) if variant.bounded else None
        amounts, basis = _least_squares(terms, -residuals(shape, zeros), box)
        return amounts, basis, jnp.sum(jnp.abs(amounts) * jnp.sqrt(jnp.mean(terms**2, axis=1) * whole.share))

    box = Box(pick(orders.low, curved), pick(orders.high, curved))

    def rule_for(size: Any) -> Rule:
        return levenberg_marquardt(Root if variant.exact else Gram, size, tolerance=orders.tolerance, box=box)

    def method(state: State) -> tuple[Objective, Rule]:
        amounts, basis, size = solved(model.split(state.trial, leaves_of[0]))

        def projected(shape: Any, _: Any) -> Array:
            rest = residuals(shape, model.split(amounts, leaves_of[1]))
            return rest - times(basis.T, times(basis, rest)) if len(straight) else rest

        objective = dataclasses.replace(whole, model=projected, unravel=lambda w: model.split(w, leaves_of[0]))
        return objective, rule_for(whole.size + size)

    end, _ = advance(method, begin(rule_for(0), pick(orders.start, curved)), orders.limit.astype(jnp.int32), box=box)
    shape = model.split(end.point.params, leaves_of[0])
    amounts = solved(shape)[0]
    sign = mark(residuals(shape, model.split(amounts, leaves_of[1])), len(rows.y) / whole.share)
    params = pick(jnp.concatenate([end.point.params, amounts]), np.argsort(np.concatenate([curved, straight])))
    return jnp.concatenate([jnp.stack([end.point.mse, end.steps, end.status, sign]), params])


def _least_squares(terms: Array, target: Array, box: Box | None) -> tuple[Array, Array]:
    """Amounts of the rows of `terms` that best give `target`. One that leaves the box is held on its bound."""

    def solve(terms: Array, target: Array) -> tuple[Array, Array]:
        basis, recipe = orthonormalise(terms)
        return times(recipe.T, times(basis, target)), basis

    if box is None:
        return solve(terms, target)

    def hold(_: Any, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        amounts, _, held = carry
        found, basis = solve(jnp.where(held[:, None], 0, terms), target - times(terms.T, jnp.where(held, amounts, 0)))
        found = jnp.where(held, amounts, found)
        return box.clip(found), basis, held | (box.clip(found) != found)

    start = jnp.zeros(len(terms)), jnp.zeros_like(terms), jnp.zeros(len(terms), bool)
    return jax.tree.map(jnp.asarray, lax.fori_loop(0, min(len(terms), 3) + 1, hold, start)[:2])
