"""SciPy's robust losses, for `curve_fit`: their covariance, and the ones that `fit` has no loss for."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# From squared residuals z, in units of the scale: ρ(z) and its first two derivatives.
Rho = Callable[[np.ndarray], Any]


def _huber(z: np.ndarray) -> Any:
    root = np.sqrt(np.maximum(z, 1))
    return np.where(z <= 1, z, 2 * root - 1), 1 / root, np.where(z <= 1, 0, -0.5 / root**3)


RHO: dict[str, Rho] = {
    "huber": _huber,
    "soft_l1": lambda z: (2 * z / (1 + np.sqrt(1 + z)), (1 + z) ** -0.5, -0.5 * (1 + z) ** -1.5),
    "cauchy": lambda z: (np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2),
    "arctan": lambda z: (np.arctan(z), 1 / (1 + z**2), -2 * z / (1 + z**2) ** 2),
}


def curvature_weights(rho: Rho, residuals: np.ndarray, scale: float) -> np.ndarray:
    """What SciPy multiplies each row of the Jacobian by: the root of ρ′(z) + 2zρ″(z)."""
    z = (residuals / scale) ** 2
    _, slope, curvature = rho(z)
    return np.sqrt(np.maximum(slope + 2 * z * curvature, np.finfo(float).eps))


class FoldedLoss(NamedTuple):
    """A loss and a sigma as part of the model, so that plain least squares minimises what SciPy would."""

    function: Callable[..., Any]
    y: np.ndarray
    whitener: np.ndarray  # the inverse of sigma, or of a covariance's Cholesky factor
    rho: Rho
    scale: float

    def residuals(self, x: Any, *args: Any, **named: Any) -> np.ndarray:
        """The function's, divided by sigma."""
        misfit = np.asarray(self.function(x, *args, **named)) - self.y
        return self.whitener @ misfit if self.whitener.ndim > misfit.ndim else self.whitener * misfit

    def _shrinking(self, residuals: np.ndarray) -> np.ndarray:
        """The root of ρ(z)/z."""
        z = np.maximum((residuals / self.scale) ** 2, np.finfo(float).eps)
        return np.sqrt(self.rho(z)[0] / z)

    def slopes(self, residuals: np.ndarray) -> np.ndarray:
        """Of the folded model's residuals, by these."""
        return self.rho((residuals / self.scale) ** 2)[1] / self._shrinking(residuals)

    @property
    def sigma(self) -> float:
        """That of a typical row, which is the folded model's for all, so that its residuals are in the units of y."""
        return float(1 / np.median(np.diag(self.whitener) if self.whitener.ndim > self.y.ndim else self.whitener))

    def model(self) -> Callable[..., Any]:
        """It misses y by residuals whose squares, in units of `sigma`, sum to the loss."""

        @functools.wraps(self.function)
        def folded(x: Any, *args: Any, **named: Any) -> np.ndarray:
            residuals = self.residuals(x, *args, **named)
            return self.y + self.sigma * residuals * self._shrinking(residuals)

        return folded
