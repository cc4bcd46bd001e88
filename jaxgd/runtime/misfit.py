"""A model, its rows and a loss as the core's objective."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgd.core.batching import any_lane, where
from jaxgd.core.objective import Expansion
from jaxgd.data.arrays import Data
from jaxgd.likelihood.base import Loss, weighted
from jaxgd.model.elementary import finite
from jaxgd.model.model import Known, Model

# Each row's true x is found to this part of its error, which as a rule takes three to ten rounds.
SHIFT_TOLERANCE, SHIFT_ROUNDS = 1e-10, 100


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Misfit:
    """The residuals that are minimised. To the core this is the model, and zero is what it should predict."""

    known: Known
    scale: Any
    model: Model = dataclasses.field(metadata={"static": True})
    loss: Loss = dataclasses.field(metadata={"static": True})

    def __call__(self, params: Array, rows: Data) -> Array:
        rows = self._at_nearest_points(lax.stop_gradient(params), rows)
        return self.loss.residuals(self.model.predict(params, self.known, rows.columns), rows, self.scale)

    def expand(self, params: Array, rows: Data, places: Any = None) -> Expansion:
        """Where a residual is finite, so are its derivatives."""
        rows = self._at_nearest_points(params, rows)
        values, jacobian, _ = self.model.linearize(params, self.known, rows.columns, places)
        reshape = functools.partial(self.loss.residuals, rows=rows, scale=self.scale)
        if rows.correlated:
            return Expansion(reshape(values), weighted(rows, finite(jacobian)))
        residuals, slopes = jax.jvp(reshape, (values,), (jnp.ones_like(values),))
        information = self.loss.information(values, rows, self.scale)
        return Expansion(
            residuals, finite(jacobian * slopes), None if information is None else finite(jacobian * information)
        )

    def _at_nearest_points(self, params: Array, rows: Data) -> Data:
        """Rows with errors in x, as ordinary ones that have the same squared residuals and the same derivatives.

        Each row's x is moved by u of its errors, to where r² + u² is least. With g the slope of r in u, that least
        value is (r − g·u)²/(1 + g²). This is orthogonal distance regression, with the shifts solved for row by row.
        """
        if not rows.sigma_x:
            return rows

        def by_row(parts: Any) -> Array:
            return functools.reduce(jnp.add, [part.reshape(len(rows.y), -1).sum(axis=1) for part in parts])

        def times(factor: Array, part: Array) -> Array:
            return (factor * part.T).T

        def moved(shifts: Any) -> tuple[Array, ...]:
            return tuple(x + sigma * u for x, sigma, u in zip(rows.columns, rows.sigma_x, shifts, strict=True))

        def measure(shifts: Any) -> dict[str, Any]:
            r, pull_back = jax.vjp(
                lambda u: weighted(rows, self.model.predict(params, self.known, moved(u)) - rows.y), shifts
            )
            slopes = tuple(map(finite, pull_back(jnp.ones_like(r))[0]))
            along, steepness = by_row(map(jnp.multiply, slopes, shifts)), 1 + by_row(g**2 for g in slopes)
            step = tuple(times((along - r) / steepness, g) - u for g, u in zip(slopes, shifts, strict=True))
            cost = r**2 + by_row(u**2 for u in shifts)
            return {"shifts": shifts, "cost": cost, "step": step, "along": along, "steepness": steepness}

        def improve(carry: Any) -> Any:
            kept, length, rounds = carry
            trial = measure(tuple(u + times(length, du) for u, du in zip(kept["shifts"], kept["step"], strict=True)))
            better = (trial["cost"] <= kept["cost"] * (1 + 1e-12)) | (rounds == 0)  # equal within rounding
            kept = jax.tree.map(lambda new, old: where(better, new.T, old.T).T, trial, kept)
            return kept, jnp.where(better, length, length / 2), rounds + 1

        def unfinished(carry: Any) -> Array:
            kept, length, rounds = carry
            moving = jnp.any(length**2 * by_row(du**2 for du in kept["step"]) > SHIFT_TOLERANCE**2)
            return any_lane(moving | (rounds == 0)) & (rounds < SHIFT_ROUNDS)

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(measure, rows.sigma_x))
        found = lax.while_loop(unfinished, improve, (zeros, jnp.ones_like(rows.y), 0))[0]
        y = rows.y + found["along"] / rows.weight
        return Data(moved(found["shifts"]), y, rows.weight * lax.rsqrt(found["steepness"]))
