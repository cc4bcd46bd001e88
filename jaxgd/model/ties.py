"""The values of the parameters that are not fitted: the fixed ones, and those that a formula ties to others."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.backend.devices import own_settings
from jaxgd.model.model import with_ties
from jaxgd.model.parameters import Parameters


def completed(parameters: Parameters, params: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """Return each row of free `params`, followed by the `fixed` values with the tied ones among them worked out."""
    if not parameters.fixed:
        return params
    values = np.concatenate([params, np.broadcast_to(fixed, (len(params), len(fixed)))], axis=1)
    if not parameters.ties:
        return values
    with own_settings():
        return np.array(_tying(parameters, differentiates=False)(values))


def derivatives_by_free(parameters: Parameters, values: np.ndarray) -> np.ndarray:
    """Return (rows or 1, free parameters, all): each parameter's derivative by each free one, at `values`."""
    if not parameters.ties:
        return np.eye(parameters.size, parameters.total)[None]
    with own_settings():
        return np.array(_tying(parameters, differentiates=True)(values))[:, :, : parameters.size].swapaxes(1, 2)


@functools.lru_cache(maxsize=16)
def _tying(parameters: Parameters, differentiates: bool) -> Any:
    def complete(vector: Any) -> Any:
        named = with_ties(parameters.ties, parameters.split(vector))
        return jnp.concatenate([named[name].ravel() for name in parameters.indices])

    return jax.jit(jax.vmap(jax.jacfwd(complete) if differentiates else complete))
