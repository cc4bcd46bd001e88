"""Derivatives of a minimum with respect to the data, without differentiating the steps that led to it.

At a minimum ∇MSE(w, data) = 0, so H·dw = −∂∇MSE/∂data · d(data), where H is the MSE's Hessian. Anywhere else the
derivative depends on the steps, and is given as NaN.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxgd.backend.tracing import usual_promotion
from jaxgd.core.batching import where
from jaxgd.core.objective import Objective, Params
from jaxgd.core.rules import least_gain

# Beyond this many parameters H is not formed, and conjugate gradients solve the system.
DENSE = 500
# They stop at this power of the rounding error, which they can still reach when H is ill-conditioned.
CG_POWER = 0.6
# At a minimum, Newton's step moves the predictions by under this share of the residuals. For exact data, the
# residuals count as at least this share of y's spread.
CLOSE = 1e-3


@jax.custom_jvp
def at_minimum(objective: Objective, method: Any, found: tuple[Params, Array], others: Any) -> Any:
    """`found` and `others` unchanged, but with derivatives.

    `found` is the parameters and the MSE. If they are a minimum, they follow `objective` and not the `method`, which
    is the start and the optimizer. The `others` have no known derivative.
    """
    return found, others


@at_minimum.defjvp
@usual_promotion
def _at_minimum_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    objective, ((params, value), others) = primals[0], at_minimum(*primals)
    vector, unravel = ravel_pytree(params)

    def measure(objective: Objective, vector: Array) -> tuple[Array, Array]:
        return jax.value_and_grad(lambda w: objective(unravel(w)))(vector)

    (_, slope), (value_change, slope_change) = jax.jvp(lambda data: measure(data, vector), (objective,), tangents[:1])
    solve = _inverse_hessian(lambda w: measure(objective, w)[1], vector)
    size = jnp.sqrt(jnp.mean(jnp.abs(objective.y) ** 2))
    allowed = CLOSE**2 * (value + CLOSE**2 * jnp.var(objective.y)) + least_gain(value, size)
    arrived = jnp.abs(jnp.sum(slope * solve(slope))) / 2 <= allowed

    known = unravel(-solve(slope_change)), value_change.astype(value.dtype)
    unknown = _unknown(tangents[:2], tangents[2:])
    return ((params, value), others), (where(arrived, known, unknown[0]), unknown[1])


def _inverse_hessian(slope: Callable[[Array], Array], vector: Array) -> Callable[[Array], Array]:
    if len(vector) > DENSE:
        tolerance = float(jnp.finfo(vector.dtype).eps) ** CG_POWER
        curve = jax.linearize(slope, vector)[1]
        return lambda target: lax.custom_linear_solve(
            curve, target, lambda matvec, b: jax.scipy.sparse.linalg.cg(matvec, b, tol=tolerance)[0], symmetric=True
        )
    hessian = jax.jacfwd(slope)(vector)
    unit = lax.stop_gradient(jnp.abs(jnp.diag(hessian)))
    unit = jnp.where(unit > 0, unit, 1) ** -0.5  # so that the pseudo-inverse's cut-off does not depend on units
    inverse = jnp.linalg.pinv(hessian * unit * unit[:, None], hermitian=True) * unit * unit[:, None]
    return lambda target: jnp.matmul(inverse, target, precision="highest")


def _unknown(causes: Any, like: Any) -> Any:
    """Tangents shaped as `like`, which are NaN if any of the `causes` moves.

    Zero stays zero in both modes, so a lane of a `vmap` or a field of the result that is not used spoils nothing.
    """

    def spoil(change: Array) -> Array:
        return lax.custom_linear_solve(lambda v: v, change, lambda _, v: jnp.where(v == 0, v, jnp.nan), symmetric=True)

    def moves(leaf: Any) -> bool:
        return leaf.dtype != jax.dtypes.float0

    total = sum(jnp.sum(spoil(leaf)).real for leaf in jax.tree.leaves(causes) if moves(leaf))
    return jax.tree.map(lambda leaf: spoil(jnp.full(leaf.shape, total, leaf.dtype)) if moves(leaf) else leaf, like)
