"""Lower and upper bounds on a vector of parameters."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Box(NamedTuple):
    """Infinite where a side is open. A parameter with equal bounds is held still."""

    low: Array
    high: Array

    def clip(self, params: Array) -> Array:
        return jnp.clip(params, self.low, self.high)

    def blocks(self, params: Array, direction: Array) -> Array:
        """Which parameters sit on a bound that `direction` would take them through."""
        at_low, at_high = params <= self.low, params >= self.high
        return (at_low & (direction < 0)) | (at_high & (direction > 0)) | (at_low & at_high)

    def shorten(self, params: Array, step: Array) -> Array:
        """`step`, cut off just past the first bound that it meets, so that `clip` lands exactly on that bound."""
        step = jnp.where(self.blocks(params, step), 0, step)
        room = jnp.where(step == 0, jnp.inf, (jnp.where(step > 0, self.high, self.low) - params) / step)
        return step * jnp.minimum(1, jnp.min(room) * (1 + 8 * jnp.finfo(step.dtype).eps))
