"""The landscape of the arguments of `jaxgd.mse`: any JAX function, a pytree of parameters, x and y.

It is computed by `jaxgd.core` alone and in the caller's precision, as `jaxgd.descend` is.
"""

import jax
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from numpy.typing import ArrayLike

from jaxgd.core.descend import Run, as_floats, descend
from jaxgd.core.objective import Inputs, Model, Params, mse, residuals
from jaxgd.errors import InputError
from jaxgd.landscape.base import Landscape
from jaxgd.landscape.names import named_entries
from jaxgd.landscape.tolerances import EXACT_RUN_ROUNDINGS, MOST_RESIDUALS_AT_ONCE, PICTURE_DESCENT_STEPS
from jaxgd.solve.flags import residual_hash
from jaxgd.solve.solution import Solution


class ModelLandscape(Landscape):
    """The centre is `params`. If that is a `Run`, it is where the descent ended."""

    def __init__(self, model: Model, params: Params | Run, x: Inputs, y: ArrayLike) -> None:
        run = params if isinstance(params, Run) else None
        if run and run.mse.ndim:
            raise InputError(
                "params must be one point, but this Run holds many. Pass it as {option.paths}=, or to basins.",
                code="centre_is_many_runs",
            )
        params, self._x, self._y = as_floats(run.params if run else params, x, y)
        vector, self._unravel = ravel_pytree(params)
        self._model = model
        self._dtype = vector.dtype
        self._compiled_mse = jax.jit(self._traced_mse)

        self.labels = list(named_entries(params))
        self.preference = list(range(len(self.labels)))
        self.centre = np.asarray(vector, float)
        self.low = np.full(vector.size, -np.inf)
        self.high = np.full(vector.size, np.inf)
        self.null_mse = float(np.var(self._y))
        self.minima = [self.centre] if run and run.converged else []
        self.descent = run if run and run.path is not None else None

    def _traced_mse(self, vectors: Array, x: Inputs, y: Array) -> Array:
        def mse_of(vector: Array) -> Array:
            return mse(self._model, self._unravel(vector), x, y)

        return lax.map(mse_of, vectors, batch_size=max(1, MOST_RESIDUALS_AT_ONCE // y.size))

    def mse(self, params: np.ndarray) -> np.ndarray:
        return np.asarray(self._compiled_mse(params.astype(self._dtype), self._x, self._y))

    def descend_from(self, starts: np.ndarray) -> Solution:
        def descend_once(start: Array) -> tuple[Run, Array]:
            run = descend(self._model, self._unravel(start), self._x, self._y, max_steps=PICTURE_DESCENT_STEPS)
            last_residuals = residuals(self._model, run.params, self._x, self._y)
            return run, residual_hash(last_residuals.ravel(), self._y.size)

        runs, hashes = jax.jit(jax.vmap(descend_once))(starts.astype(self._dtype))
        return solution_of_runs(runs).changed(
            residual_hash=np.asarray(hashes, float),
            rounding=np.full(len(starts), _relative_rounding(runs) * float(np.mean(self._y**2))),
        )


def solution_of_runs(runs: Run) -> Solution:
    """Return a `Run` from `vmap` as a `Solution` with a lane for each descent, as `Landscape.descend_from` does.

    A `Run` holds no data, so two things differ. The residual hashes are all zero, and minima are told apart by their
    MSE alone. And the MSE of the poorest minimum stands in for the mean square of y, on which the rounding depends.
    """
    final_mse = np.asarray(runs.mse, float).ravel()
    poorest_mse = final_mse[np.ravel(runs.converged)].max(initial=0)
    relative_rounding = _relative_rounding(runs)
    # If even the poorest minimum is only the rounding of numbers near one, they are all the same exact fit.
    are_all_exact = poorest_mse < relative_rounding
    rounding = poorest_mse if are_all_exact else relative_rounding * poorest_mse
    entries = named_entries(runs.params, runs.mse.ndim)
    return Solution(
        params=np.column_stack([values.ravel() for values in entries.values()]),
        mse=final_mse,
        status=np.ravel(runs.status),
        residual_hash=np.zeros(len(final_mse)),
        rounding=np.full(len(final_mse), rounding),
    )


def _relative_rounding(runs: Run) -> float:
    """Return the MSE that an exact fit may leave in the precision of these `runs`, over the mean square of y."""
    return float(EXACT_RUN_ROUNDINGS * np.finfo(runs.mse.dtype).eps) ** 2
