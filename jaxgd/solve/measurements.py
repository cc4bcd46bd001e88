"""What the verdict and the error bars need to know of the end of a descent, measured in the same compiled call.

That is the inverse factor W of the Gauss–Newton curvature, the true Hessian in the coordinates that W makes isotropic,
and some sums over the rows. JAX traces this for one lane, with p parameters.
"""

from typing import Any, NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd.core.batching import any_lane
from jaxgd.core.bounds import Box
from jaxgd.core.curvature import Curvature, Gram, Root
from jaxgd.core.levenberg import rounding
from jaxgd.core.linalg import norm, times, total
from jaxgd.core.objective import Objective, Point
from jaxgd.data.arrays import Data
from jaxgd.likelihood.weights import weighted
from jaxgd.runtime.program import Field, Lanes, Totals
from jaxgd.runtime.residuals import Residuals
from jaxgd.solve.flags import flags_of, neighbour_sums, residual_hash
from jaxgd.solve.tolerances import EXACT_FIT_ROUNDINGS, FEWEST_PATTERN_ROWS, HESSIAN_SCREEN_TOLERANCE, HESSIAN_STEP

_SCALARS = "n rounding predicted_fall condition scale tss raw_rss null_rss inlier_rss dispersion residual_hash"
_GOLDEN_RATIO = 0.618  # its multiples, less their whole parts, are in no simple ratio to each other


def measured_fields(size: int) -> tuple[Field, ...]:
    """Return the fields that `measurements` adds to those of a descent."""
    matrices = Field("inverse_factor", (size, size)), Field("hessian", (size, size))
    return *map(Field, _SCALARS.split()), Field("flags", dtype=int), Field("by_qr", dtype=bool), *matrices


def measurements(
    objective: Objective, lane: Lanes, totals: Totals, end: dict[str, Any], *, by_qr: bool, is_quadratic: bool, **_: Any
) -> dict[str, Any]:
    """Return the `end` of the default rule with its `measured_fields`."""
    curvature = (Root if by_qr else Gram)(end["curvature"])
    point = Point(end["params"], end["mse"], end["gradient"], curvature)
    is_free = lane.low < lane.high
    is_blocked = Box(lane.low, lane.high).blocks(point.params, -point.grad)
    inverse_factor, within_bounds = _inverse_factors(curvature, is_free, is_blocked)
    residual_rounding, mse_rounding = rounding(point, objective.size)

    hessian = jnp.diag(jnp.where(jnp.any(within_bounds != 0, axis=1), 1.0, 0))
    if not is_quadratic:
        step = hessian_step(point.mse, totals.n, residual_rounding)
        hessian = _whitened_hessian(objective, point, within_bounds, hessian, step, screens=not by_qr)
    hessian += jnp.diag(jnp.where(is_blocked, 1.0, 0))  # a bound holds such a direction, whatever its curvature is

    results = end | _sums_over_rows(objective, point, totals)
    results |= {
        "n": totals.n,
        "rounding": mse_rounding + (EXACT_FIT_ROUNDINGS * residual_rounding) ** 2,
        "predicted_fall": total(times(within_bounds, point.grad / 2) ** 2),
        "condition": curvature.condition(inverse_factor),
        "by_qr": by_qr,
        "scale": lane.scale,
        "inverse_factor": inverse_factor,
        "hessian": hessian,
    }
    results["flags"] = flags_of(
        results,
        fitted=jnp.sum(is_free),
        is_on_bound=jnp.any(is_free & ((point.params <= lane.low) | (point.params >= lane.high))),
        absolute=totals.absolute,
        is_linear=cast(Residuals, objective.model).model.is_linear,
    )
    return results


def hessian_step(mse: Any, n: Any, residual_rounding: Any, xp: Any = jnp) -> Any:
    """Return the length, along a row of W, of the step over which gradients are differenced. It is never zero."""
    return xp.maximum(HESSIAN_STEP * xp.sqrt(mse / n), residual_rounding / HESSIAN_STEP) + 1e-150


def _inverse_factors(curvature: Curvature, is_free: Array, is_blocked: Array) -> tuple[Array, Array]:
    """Return W over the free parameters, and over those that no bound blocks.

    They are the same unless a bound blocks a free one. A loop of one round or two compiles the factorisation once.
    """

    def factorise(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        over_free, _, round_number = carry
        factor = curvature.whitener(free=jnp.where(round_number == 0, is_free, ~is_blocked))
        return jnp.where(round_number == 0, factor, over_free), factor, round_number + 1

    zeros = jnp.zeros_like(curvature.matrix)
    rounds = 1 + any_lane(jnp.any(is_blocked & is_free))
    over_free, within_bounds, _ = lax.while_loop(
        lambda carry: carry[-1] < rounds, factorise, (zeros, zeros, jnp.array(0))
    )
    return over_free, within_bounds


class _HessianRows(NamedTuple):
    hessian: Array
    row: Array  # the next one to measure, or −1 for the screening direction
    goes_on: Array


def _whitened_hessian(
    objective: Objective, point: Point, inverse_factor: Array, expected: Array, step: Array, screens: bool
) -> Array:
    """Return W·H·Wᵀ/2 by differences of the gradient. At a minimum with small residuals that is `expected`.

    If it `screens`, it first tries one direction that has a part of every other, and stops there if all is well.
    """
    size = len(inverse_factor)
    generic = (1 + np.arange(size) * _GOLDEN_RATIO % 1) * (-1.0) ** np.arange(size)
    directions = jnp.asarray(np.vstack([np.eye(size), generic / np.linalg.norm(generic)]))

    def measure_row(state: _HessianRows) -> _HessianRows:
        direction = directions[state.row]
        moved = point.params + step * times(inverse_factor.T, direction)
        product = times(inverse_factor, objective.measure(moved).grad - point.grad) / (2 * step)
        is_as_expected = norm(product - times(expected, direction)) < HESSIAN_SCREEN_TOLERANCE / np.sqrt(size)
        hessian = jnp.where((np.arange(size) == state.row)[:, None], product, state.hessian)
        return _HessianRows(hessian, state.row + 1, any_lane(~((state.row < 0) & is_as_expected)))

    start = _HessianRows(expected, row=jnp.int32(-1 if screens else 0), goes_on=jnp.bool_(True))
    return lax.while_loop(lambda state: state.goes_on & (state.row < size), measure_row, start).hessian


def _sums_over_rows(objective: Objective, point: Point, totals: Totals) -> dict[str, Array]:
    """Return the measurements that take one more pass over the rows."""
    residuals = cast(Residuals, objective.model)
    model = residuals.model
    likelihood = residuals.likelihood

    def of_block(rows: Data) -> dict[str, Array]:
        prediction = model.predict(point.params, residuals.known, rows.columns)
        present = ~jnp.isnan(rows.y)
        sums = {
            "raw_rss": jnp.sum(jnp.where(present, prediction - rows.y, 0) ** 2),
            "tss": jnp.sum(jnp.where(present, totals.mean - rows.y, 0) ** 2),
            "residual_hash": residual_hash(weighted(rows, prediction - rows.y), totals.n),
        }
        sums |= likelihood.sums(prediction, totals.level, rows, residuals.scale)
        if model.is_linear or rows.correlated or len(rows.y) < FEWEST_PATTERN_ROWS:
            return sums
        return sums | neighbour_sums(likelihood.standardized_residuals(prediction, rows, residuals.scale, jnp), rows)

    sums = objective.total(of_block)
    sums["inlier_rss"], sums["dispersion"] = likelihood.dispersion(sums, point.mse, totals.n)
    return sums
