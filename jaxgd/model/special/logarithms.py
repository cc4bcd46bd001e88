"""Logarithms to the bases 2 and 10 that can be recognised in a jaxpr.

JAX's own dissolve into a natural logarithm and a product. These stay calls with known names, so that `rounding` can
make floor(log10(1000)) come out as 3.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

# The start of each function's name in a jaxpr, which no function of a user's is likely to have.
NAME_PREFIX = "_jaxgd_"


@jax.jit
def _jaxgd_log2(value: Array) -> Array:
    return jnp.log(value) * (1 / math.log(2))


@jax.jit
def _jaxgd_log10(value: Array) -> Array:
    return jnp.log(value) * (1 / math.log(10))


log2 = _jaxgd_log2
log10 = _jaxgd_log10
