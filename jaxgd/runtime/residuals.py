"""A model and a likelihood, in the form that the core's objective takes.

To the core, the residuals of the likelihood are the predictions, and zero is what they should be. So the MSE stays
written once. This is traced by JAX, for one block of rows of one lane.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgd.core.objective import Expansion
from jaxgd.data.arrays import Data
from jaxgd.likelihood import Likelihood
from jaxgd.likelihood.errors_in_x import at_nearest_points
from jaxgd.likelihood.weights import weighted
from jaxgd.model.elementary import finite
from jaxgd.model.model import Known, Model


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Residuals:
    """The residuals that are minimised, as a function of the (p,) free parameters and the rows."""

    known: Known
    scale: Any  # of the likelihood
    model: Model = dataclasses.field(metadata={"static": True})
    likelihood: Likelihood = dataclasses.field(metadata={"static": True})

    def __call__(self, params: Array, rows: Data) -> Array:
        rows = self._ordinary_rows(lax.stop_gradient(params), rows)
        return self.likelihood.residuals(self.model.predict(params, self.known, rows.columns), rows, self.scale)

    def expand(self, params: Array, rows: Data, indices: Any = None) -> Expansion:
        """Return the residuals, and their derivatives by all the parameters or by those at `indices`.

        Where a residual is finite, so are its derivatives.
        """
        rows = self._ordinary_rows(params, rows)
        prediction, jacobian, _ = self.model.linearize(params, self.known, rows.columns, indices)
        residuals_of = functools.partial(self.likelihood.residuals, rows=rows, scale=self.scale)
        if rows.correlated:
            return Expansion(residuals_of(prediction), weighted(rows, finite(jacobian)))
        residuals, slopes = jax.jvp(residuals_of, (prediction,), (jnp.ones_like(prediction),))
        information = self.likelihood.information(prediction, rows, self.scale)
        return Expansion(
            residuals, finite(jacobian * slopes), None if information is None else finite(jacobian * information)
        )

    def _ordinary_rows(self, params: Array, rows: Data) -> Data:
        """Return the rows with any errors in x folded into them."""
        if not rows.sigma_x:
            return rows
        return at_nearest_points(functools.partial(self.model.predict, params, self.known), rows)
