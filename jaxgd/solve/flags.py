"""The quick tests on the end of a descent. They run inside the program, so that a plain fit costs Python nothing."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.core.status import Status
from jaxgd.data.arrays import Data
from jaxgd.solve import neighbours
from jaxgd.solve.solution import GAIN, HOPELESS, ILL, REGULAR, Flag

# From within a valley the default rule needs fewer steps than this.
LONG_DESCENT = 24
# Below this condition number, rounding in the gradient leaves a minimum twelve digits.
FUZZY_FROM = 1e4
_SIGNS = np.random.default_rng(0).choice([-1.0, 1.0], 4096)


def of_end(end: dict[str, Any], bend: Array, size: Array, on_bound: Array, absolute: Array, linear: bool) -> Array:
    """The `Flag`s of one end, from the other columns of its `Solution`. It has `size` free parameters."""
    mse, count, rss = end["mse"], end["count"], end["inlier_rss"]
    freedom = count - size
    near = (end["status"] != Status.DIVERGED) & (end["remaining"] <= GAIN * REGULAR * mse + end["rounding"])
    found = {
        Flag.NOT_STATIONARY: ~(near & (end["condition"] < (HOPELESS if end["by_qr"] else ILL))),
        Flag.IRREGULAR_HESSIAN: ~(jnp.sum((bend - np.eye(len(bend))) ** 2) < (1 - REGULAR) ** 2),
        Flag.ON_BOUND: on_bound,
        # Double what it should be, and beyond what chance gives once in a million.
        Flag.CHI2_TOO_LARGE: absolute
        & (freedom > 0)
        & (rss > jnp.maximum(2 * freedom, freedom + 7 * freedom**0.5 + 17)),
        Flag.NO_FREEDOM: ~absolute & (freedom == 0),
        Flag.LONG_DESCENT: (end["steps"] >= LONG_DESCENT) | (end["status"] == Status.OUT_OF_STEPS),
        Flag.ILL_CONDITIONED: (end["condition"] > FUZZY_FROM) & (end["remaining"] <= end["rounding"]),
    }
    if not linear:
        found[Flag.EXPLAINS_NOTHING] = explains_nothing(rss, end["null_rss"], count, size) & (mse > end["rounding"])
    if not linear and "rises" in end:
        testable = neighbours.is_testable(mse, end["rounding"], end["null_rss"], count)
        found[Flag.PATTERN] = testable & neighbours.may_be_a_pattern(end["bends"], end["bends_if_noise"], count)
        out_of_order = jnp.any(neighbours.is_out_of_order(end["rises"], end["falls"]))
        found[Flag.UNSORTED] = testable & (out_of_order | (end["gaps"] > 0))
    return jnp.sum(jnp.where(jnp.stack(list(found.values())), np.array(list(found), float), 0))


def explains_nothing(misfit: Any, flat_misfit: Any, rows: Any, parameters: Array | int) -> Any:
    """Whether a model beats a constant by less than its extra parameters would on pure noise, by the BIC."""
    return (misfit * rows ** ((parameters - 1) / rows) >= flat_misfit * (1 - 1e-9)) & (flat_misfit > 0)


def neighbour_sums(residuals: Array, rows: Data) -> dict[str, Array]:
    """What tells whether the standardized `residuals` show a pattern, and whether adjacent rows are neighbours."""
    rises, falls = zip(
        *(neighbours.rises_and_falls(x, rows.y, jnp) for x in neighbours.leading_inputs(rows)), strict=True
    )
    absent = jnp.isnan(rows.y)
    return {
        "bends": neighbours.squared_bends(residuals, None, jnp)[0],
        "bends_if_noise": neighbours.bends_if_noise(residuals, jnp),
        "rises": jnp.stack(rises),
        "falls": jnp.stack(falls),
        "gaps": jnp.sum(jnp.where(absent[:-1] & ~absent[1:], 1.0, 0)),
    }


def mark(residuals: Array, count: Any) -> Array:
    """A sum of the residuals with scrambled signs, about as large as one of them. Different curves differ in it."""
    return jnp.sum(residuals * jnp.resize(_SIGNS[: len(residuals)], residuals.shape)) / jnp.sqrt(count)
