"""Derivatives of a minimum with respect to the data, without differentiating the steps that led to it.

At a minimum ∇MSE(w, data) = 0, so H·dw = −∂∇MSE/∂data · d(data), where H is the MSE's Hessian.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxgd.backend.tracing import usual_promotion
from jaxgd.core.objective import Objective, Params

# Beyond this many parameters H is not formed, and conjugate gradients solve the system.
DENSE = 500


@jax.custom_jvp
def at_minimum(objective: Objective, params: Params, value: Array) -> tuple[Params, Array]:
    """`params` and `value` unchanged, but with the derivatives that they have as a minimum of `objective`."""
    return params, value


@at_minimum.defjvp
@usual_promotion
def _at_minimum_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    objective, moved = primals[0], tangents[0]
    params, value = at_minimum(*primals)
    vector, unravel = ravel_pytree(params)

    def measure(objective: Objective, vector: Array) -> tuple[Array, Array]:
        return jax.value_and_grad(lambda w: objective(unravel(w)))(vector)

    def slope(vector: Array) -> Array:
        return measure(objective, vector)[1]

    _, (value_change, slope_change) = jax.jvp(lambda changed: measure(changed, vector), (objective,), (moved,))
    if len(vector) <= DENSE:
        hessian = jax.jacfwd(slope)(vector)
        unit = jax.lax.stop_gradient(jnp.abs(jnp.diag(hessian)))
        unit = jnp.where(unit > 0, unit**-0.5, 1)  # so that the pseudo-inverse's cut-off does not depend on units
        inverse = jnp.linalg.pinv(hessian * unit * unit[:, None], hermitian=True) * unit * unit[:, None]
        change = jnp.matmul(inverse, slope_change, precision="highest")
    else:
        curve = jax.linearize(slope, vector)[1]
        tolerance = float(jnp.finfo(vector.dtype).eps) ** 0.6

        def solve(matvec: Any, target: Array) -> Array:
            return jax.scipy.sparse.linalg.cg(matvec, target, tol=tolerance)[0]

        change = jax.lax.custom_linear_solve(curve, slope_change, solve, symmetric=True)
    return (params, value), (unravel(-change), value_change.astype(value.dtype))
