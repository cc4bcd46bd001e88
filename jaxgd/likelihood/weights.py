"""The weights of the rows, which any likelihood may have: from sigma, from relative weights, or from a covariance."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.data.arrays import Data


def weighted(rows: Data, values: Array) -> Array:
    """Return residuals or derivatives, along the last axis, as those of noise of weight one. Absent rows get zero."""
    if rows.correlated:
        return jnp.matmul(jnp.where(jnp.isnan(rows.y), 0, values), rows.weight.T, precision="highest")
    return jnp.where(jnp.isnan(rows.y), 0, values if rows.weight is None else values * rows.weight)


def log_weights(data: Data) -> np.ndarray:
    """Return for each curve the logarithm of the determinant of its weights."""
    if data.weight is None:
        return np.zeros(len(data.y))
    if data.correlated:
        return np.sum(np.log(np.diagonal(data.weight, axis1=1, axis2=2)), axis=1)
    return np.sum(np.broadcast_to(np.log(data.weight), data.y.shape), axis=1, where=~np.isnan(data.y))
