"""A logarithm for compiled losses."""

import jax
from jax import Array

from jaxgd.model import elementary


@jax.custom_jvp
def log(value: Array) -> Array:
    """Return the logarithm by a polynomial that vectorises, where XLA's own calls the C library for each row."""
    return elementary.log(value)


log.defjvp(lambda primals, tangents: (log(*primals), tangents[0] / primals[0]))
