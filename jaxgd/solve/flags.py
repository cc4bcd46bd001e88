"""The quick tests on the end of a descent.

They run inside the compiled program, so that an ordinary fit costs Python nothing. A joint fit runs the same tests on
its sums, in NumPy. `xp` is the array library, and every value is that of one lane.
"""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.core.status import Status
from jaxgd.data.arrays import Data
from jaxgd.solve import neighbours
from jaxgd.solve.solution import Flag
from jaxgd.solve.tolerances import (
    CHOLESKY_ERRORS_UP_TO,
    ILL_CONDITIONED_FROM,
    LEAST_GAIN,
    LONG_DESCENT_STEPS,
    QR_UP_TO,
    REGULAR_CURVATURE,
)

_RANDOM_SIGNS = np.random.default_rng(0).choice([-1.0, 1.0], 4096)


def flags_of(
    end: Mapping[str, Any],
    *,
    fitted: Any,
    constants: int = 1,
    is_on_bound: Any,
    absolute: Any,
    is_linear: bool,
    xp: Any = jnp,
) -> Any:
    """Return the sum of the `Flag`s of one `end`, which has the fields of a `Solution` and any `neighbour_sums`.

    `fitted` is the number of free parameters, and `constants` that of the model which leaves `null_rss`: one level for
    each curve.
    """
    mse = end["mse"]
    n = end["n"]
    dof = n - fitted
    identity = np.eye(len(end["hessian"]))
    is_stationary = end["predicted_fall"] <= LEAST_GAIN * REGULAR_CURVATURE * mse + end["rounding"]
    is_resolved = end["condition"] < (QR_UP_TO if end["by_qr"] else CHOLESKY_ERRORS_UP_TO)
    tests = {
        Flag.NOT_STATIONARY: ~((end["status"] != Status.DIVERGED) & is_stationary & is_resolved),
        Flag.IRREGULAR_HESSIAN: ~(xp.sum((end["hessian"] - identity) ** 2) < (1 - REGULAR_CURVATURE) ** 2),
        Flag.ON_BOUND: is_on_bound,
        Flag.CHI2_TOO_LARGE: absolute & (dof > 0) & _is_too_large(end["inlier_rss"], dof, xp),
        Flag.NO_FREEDOM: ~absolute & (dof == 0),
        Flag.LONG_DESCENT: (end["steps"] >= LONG_DESCENT_STEPS) | (end["status"] == Status.OUT_OF_STEPS),
        Flag.ILL_CONDITIONED: (end["condition"] > ILL_CONDITIONED_FROM) & (end["predicted_fall"] <= end["rounding"]),
    }
    if not is_linear:
        is_useless = explains_nothing(end["inlier_rss"], end["null_rss"], n, fitted - (constants - 1))
        tests[Flag.EXPLAINS_NOTHING] = is_useless & (mse > end["rounding"])
    if not is_linear and "rises" in end:
        is_testable = neighbours.is_testable(mse, end["rounding"], end["null_rss"], n)
        is_smooth = neighbours.is_smoother_than_noise(end["second_differences"], end["if_noise"], n)
        is_unsorted = xp.any(neighbours.is_out_of_order(end["rises"], end["falls"])) | (end["gaps"] > 0)
        tests[Flag.PATTERN] = is_testable & is_smooth
        tests[Flag.UNSORTED] = is_testable & is_unsorted
    return xp.sum(xp.where(xp.stack(list(tests.values())), np.array(list(tests), float), 0))


def _is_too_large(chi2: Any, dof: Any, xp: Any) -> Any:
    """Return whether χ² is double what it should be, and beyond what chance gives once in a million."""
    return chi2 > xp.maximum(2 * dof, dof + 7 * dof**0.5 + 17)


def explains_nothing(misfit: Any, null_misfit: Any, n: Any, fitted: Any) -> Any:
    """Return whether a model beats a constant by less than its other parameters would on pure noise, by the BIC."""
    return (misfit * n ** ((fitted - 1) / n) >= null_misfit * (1 - 1e-9)) & (null_misfit > 0)  # equal within rounding


def neighbour_sums(residuals: Array, rows: Data) -> dict[str, Array]:
    """Return the sums that tell whether standardized `residuals` are smooth, and whether the rows are in order."""
    steps = [neighbours.rises_and_falls(x, rows.y, jnp) for x in neighbours.leading_inputs(rows)]
    absent = jnp.isnan(rows.y)
    return {
        "second_differences": neighbours.second_differences(residuals, None, jnp)[0],
        "if_noise": neighbours.second_differences_if_noise(residuals, jnp),
        "rises": jnp.stack([rises for rises, _ in steps]),
        "falls": jnp.stack([falls for _, falls in steps]),
        "gaps": jnp.sum(jnp.where(absent[:-1] & ~absent[1:], 1.0, 0)),
    }


def residual_hash(residuals: Any, n: Any, xp: Any = jnp) -> Any:
    """Return a projection of the residuals on random signs. It is about as large as one of them."""
    return xp.sum(residuals * xp.resize(_RANDOM_SIGNS[: len(residuals)], residuals.shape)) / xp.sqrt(n)
