"""The quick tests on the end of a descent. They run inside the program, so that a plain fit costs Python nothing."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.core.status import Status
from jaxgd.data.arrays import Data
from jaxgd.solve.solution import GAIN, HOPELESS, ILL, REGULAR, Sign

# A fit that leaves under this part of the variance, or has fewer rows, is not suspected of missing a pattern.
SUSPECT_FROM, FEWEST_NEIGHBOURS = 0.01, 8
# From within a valley the default rule needs fewer steps than this.
LONG_DESCENT = 24
# Below this condition number, rounding in the gradient leaves a minimum twelve digits.
FUZZY_FROM = 1e4
_SIGNS = np.random.default_rng(0).choice([-1.0, 1.0], 4096)


def of_end(end: dict[str, Any], bend: Array, size: Array, on_bound: Array, absolute: Array, linear: bool) -> Array:
    """The `Sign`s of one end, from the other columns of its `Solution`. It has `size` free parameters."""
    mse, count, rss = end["mse"], end["count"], end["inlier_rss"]
    freedom = count - size
    near = (end["status"] != Status.DIVERGED) & (end["remaining"] <= GAIN * REGULAR * mse + end["rounding"])
    found = {
        Sign.FAR: ~(near & (end["condition"] < (HOPELESS if end["by_qr"] else ILL))),
        Sign.BENT: ~(jnp.sum((bend - np.eye(len(bend))) ** 2) < (1 - REGULAR) ** 2),
        Sign.ON_BOUND: on_bound,
        # Double what it should be, and beyond what chance gives once in a million.
        Sign.CHI2_TOO_LARGE: absolute
        & (freedom > 0)
        & (rss > jnp.maximum(2 * freedom, freedom + 7 * freedom**0.5 + 17)),
        Sign.NO_FREEDOM: ~absolute & (freedom == 0),
        Sign.LONG: (end["steps"] >= LONG_DESCENT) | (end["status"] == Status.OUT_OF_STEPS),
        Sign.FUZZY: (end["condition"] > FUZZY_FROM) & (end["remaining"] <= end["rounding"]),
    }
    if not linear:
        found[Sign.EXPLAINS_NOTHING] = explains_nothing(rss, end["flat_rss"], count, size) & (mse > end["rounding"])
    if not linear and "rises" in end:
        suspect = (rss > SUSPECT_FROM * end["flat_rss"]) & (count >= FEWEST_NEIGHBOURS) & (mse > end["rounding"])
        found[Sign.PATTERN] = suspect & exceeds_scatter(mse, count, end["roughness"])
        found[Sign.UNSORTED] = suspect & (end["rises"] > 0) & (end["falls"] > 0)
    return jnp.sum(jnp.where(jnp.stack(list(found.values())), np.array(list(found), float), 0))


def explains_nothing(misfit: Any, flat_misfit: Any, rows: Any, parameters: Array | int) -> Any:
    """Whether a model beats a constant by less than its extra parameters would on pure noise, by the BIC."""
    return (misfit * rows ** ((parameters - 1) / rows) >= flat_misfit * (1 - 1e-9)) & (flat_misfit > 0)


def exceeds_scatter(mse: Any, rows: Any, roughness: Any) -> Any:
    """Whether the MSE is over twice the noise's variance, by more than the error of that estimate."""
    return mse > (2 + 10 / rows**0.5) * roughness


def squared_bends(y: Any, weight: Any, xp: Any = np) -> tuple[Any, Any]:
    """The sum of the squared second differences along the last axis, and what it would be for noise of variance one.

    Their ratio overestimates the noise, and the less so the smoother the curve is between neighbouring rows.
    """
    bends = (y[..., 2:] - 2 * y[..., 1:-1] + y[..., :-2]) * (1.0 if weight is None else weight[..., 1:-1])
    absent = xp.isnan(bends)
    return xp.sum(xp.where(absent, 0, bends) ** 2, axis=-1), xp.sum(xp.where(absent, 0.0, 6.0), axis=-1) + 1e-300


def neighbour_sums(rows: Data) -> dict[str, Array]:
    """What gives the scatter between neighbouring rows, if there is one input to run along."""
    if len(rows.columns) > 1 or rows.columns[0].ndim > 1 or rows.correlated or len(rows.y) < 3:
        return {}
    bends, per_variance = squared_bends(rows.y, rows.weight, jnp)
    x = jnp.where(jnp.isnan(rows.y), jnp.nan, rows.columns[0])
    rises, falls = (jnp.sum(jnp.where(test, 1.0, 0)) for test in (x[1:] > x[:-1], x[1:] < x[:-1]))
    return {"bends": bends, "per_variance": per_variance, "rises": rises, "falls": falls}


def mark(residuals: Array, count: Any) -> Array:
    """A sum of the residuals with scrambled signs, about as large as one of them. Different curves differ in it."""
    return jnp.sum(residuals * jnp.resize(_SIGNS[: len(residuals)], residuals.shape)) / jnp.sqrt(count)
