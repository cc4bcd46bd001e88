"""Normal noise: least squares, with weights or a covariance matrix if there are any."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxgd.data.arrays import Data
from jaxgd.errors import InputError
from jaxgd.likelihood.base import Likelihood, Limits
from jaxgd.likelihood.weights import log_weights, weighted
from jaxgd.messages import Message, Option


@dataclasses.dataclass(frozen=True, kw_only=True)
class Normal(Likelihood):
    """Noise that is added to the curve, and whose size is given by sigma or estimated from the residuals."""

    def validate_options(self, data: Data, loss_scale: object) -> None:
        super().validate_options(data, loss_scale)
        if data.correlated and data.sigma_x:
            raise mixed_rows_error(Option("sigma_x"))

    def residuals(self, prediction: Array, rows: Data, scale: Any) -> Array:
        return weighted(rows, prediction - rows.y)

    def as_least_squares(self, data: Data) -> Data:
        return data.uncorrelated()

    def log_prob(self, data: Data, mse: np.ndarray, n: np.ndarray, absolute: bool) -> np.ndarray:
        """An unknown variance takes its most likely value, which is the MSE."""
        unweighted = -0.5 * (mse * n if absolute else n * np.log(mse))
        return unweighted if data.weight is None else unweighted + log_weights(data)

    def noise_weights(self, prediction: Any, rows: Data, xp: Any = np) -> Any:
        return rows.weight

    def simulate(self, mean: np.ndarray, data: Data, noise: np.ndarray, random: np.random.Generator) -> np.ndarray:
        if data.correlated:
            return mean + np.linalg.solve(data.weight[0], noise.T).T
        return np.add(mean, noise if data.weight is None else noise / data.weight, out=noise)

    def predictive_interval(
        self, mean: np.ndarray, error: np.ndarray, noise: Callable[[], Any], quantile: float, level: float
    ) -> Limits:
        return self.confidence_interval(mean, np.hypot(error, noise()), quantile)

    def misfit_message(self, chi2: float, dof: int) -> Message:
        return Message(
            "χ² is far too large for the given sigma: {chi2:.4g} on {dof:count degree} of freedom. The model does not "
            "describe the data or sigma is too small, so the standard errors are too small. If sigma is only "
            "relative, pass weights=1/sigma**2 instead.",
            code="chi2_too_large",
            chi2=chi2,
            dof=dof,
        )


def mixed_rows_error(other: object) -> InputError:
    """Return the error for a covariance matrix beside something `other` that takes the rows one by one."""
    return InputError(
        "A covariance matrix mixes the rows, and {other} takes each by itself. Give {option.sigma} for each row.",
        code="covariance_mixes_rows",
        other=other,
    )


NORMAL = Normal(name="squared", measure="density", is_convex=True, is_quadratic=True)
