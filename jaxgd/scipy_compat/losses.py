"""SciPy's robust losses, expressed as something that `fit` can minimise.

SciPy minimises Σ C²·ρ(z), where z = (r/C)², r is a residual divided by sigma, and C is `f_scale`. There are two ways
to do the same here.

- If `fit` has that loss, it is used, with its scale fixed at C.
- Otherwise the loss is folded into the model. The folded model misses y by r·√(ρ(z)/z), whose square is C²·ρ(z), so
  plain least squares minimises the same sum. This serves "arctan", a user's own ρ, and any robust loss with a
  covariance matrix.

For its covariance, SciPy scales each row of the Jacobian by √(ρ′ + 2zρ″). See B. Triggs, P. McLauchlan, R. Hartley and
A. Fitzgibbon, "Bundle adjustment: a modern synthesis" (2000).
"""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from jaxgd.data.noise import inverse_cholesky, weight_from
from jaxgd.errors import InputError
from jaxgd.likelihood import LIKELIHOODS
from jaxgd.model.python.flattening import copied
from jaxgd.option_types import LossName
from jaxgd.results.fit import Fit, internals
from jaxgd.scipy_compat.arguments import is_covariance

ScipyLossName = Literal["linear", "huber", "soft_l1", "cauchy", "arctan"]

# Takes the (points,) values of z. Returns ρ(z), ρ′(z) and ρ″(z), as three arrays or as one of shape (3, points).
Rho = Callable[[np.ndarray], Any]

_Derivatives = tuple[np.ndarray, np.ndarray, np.ndarray]
_EPSILON = np.finfo(float).eps


def _huber(z: np.ndarray) -> _Derivatives:
    root = np.sqrt(np.maximum(z, 1))
    return np.where(z <= 1, z, 2 * root - 1), 1 / root, np.where(z <= 1, 0, -0.5 / root**3)


def _soft_l1(z: np.ndarray) -> _Derivatives:
    """ρ is 2(√(1 + z) − 1), written so that it does not cancel at small z."""
    return 2 * z / (1 + np.sqrt(1 + z)), (1 + z) ** -0.5, -0.5 * (1 + z) ** -1.5


def _cauchy(z: np.ndarray) -> _Derivatives:
    return np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2


def _arctan(z: np.ndarray) -> _Derivatives:
    return np.arctan(z), 1 / (1 + z**2), -2 * z / (1 + z**2) ** 2


_RHO_BY_NAME: dict[str, Rho] = {"huber": _huber, "soft_l1": _soft_l1, "cauchy": _cauchy, "arctan": _arctan}


def rho_of(loss: ScipyLossName | Rho) -> Rho | None:
    """Return the function ρ of SciPy's argument `loss`, or None for plain least squares."""
    if callable(loss):
        return loss
    if loss != "linear" and loss not in _RHO_BY_NAME:
        raise InputError(
            "{option.loss} must be a function or one of {choices:list}, not {value}.",
            code="unknown_loss",
            choices=[repr(name) for name in ("linear", *_RHO_BY_NAME)],
            value=repr(loss),
        )
    return _RHO_BY_NAME.get(loss)


class FoldedLoss(NamedTuple):
    """A robust loss and a sigma as part of the model, so that plain least squares minimises what SciPy would."""

    function: Callable[..., Any]
    y: np.ndarray
    whitening: np.ndarray  # 1/sigma in the shape of y, or the inverse Cholesky factor of a covariance matrix
    rho: Rho
    scale: float

    def residuals(self, x: Any, *params: Any, **named_params: Any) -> np.ndarray:
        """Return the function's values less y, in units of sigma and before the loss is applied."""
        misfit = np.asarray(self.function(x, *params, **named_params)) - self.y
        return self.whitening @ misfit if self.whitening.ndim > misfit.ndim else self.whitening * misfit

    def _shrinkage(self, residuals: np.ndarray) -> np.ndarray:
        """Return √(ρ(z)/z), the factor that turns each residual into a folded one."""
        z = np.maximum((residuals / self.scale) ** 2, _EPSILON)
        value, _, _ = self.rho(z)
        return np.sqrt(value / z)

    def slopes(self, residuals: np.ndarray) -> np.ndarray:
        """Return the derivative of each folded residual with respect to the plain one."""
        _, slope, _ = self.rho((residuals / self.scale) ** 2)
        return slope / self._shrinkage(residuals)

    @property
    def typical_sigma(self) -> float:
        """The median sigma. The folded model has it for every point, which keeps its residuals in the units of y."""
        weights = np.diag(self.whitening) if self.whitening.ndim > self.y.ndim else self.whitening
        return float(1 / np.median(weights))

    def model(self) -> Callable[..., Any]:
        """Return the folded model, which has the signature of the function."""
        typical_sigma = self.typical_sigma

        @functools.wraps(self.function)
        def folded(x: Any, *params: Any, **named_params: Any) -> np.ndarray:
            residuals = self.residuals(x, *params, **named_params)
            return self.y + typical_sigma * residuals * self._shrinkage(residuals)

        return folded


class FitArguments(NamedTuple):
    """The function, sigma and loss that `fit` is given, and what is needed to express its result in SciPy's terms."""

    function: Callable[..., Any]
    sigma: np.ndarray | float | None
    loss: LossName = "squared"
    loss_scale: float | None = None
    rho: Rho | None = None  # SciPy's loss, or None for plain least squares
    f_scale: float = 1.0
    folded: FoldedLoss | None = None

    def residuals(self, fit: Fit, x: Any, popt: np.ndarray) -> np.ndarray:
        """Return the (points,) residuals at the minimum as SciPy has them: the model less y, in units of sigma."""
        if self.folded is not None:
            return self.folded.residuals(copied(x), *popt).ravel()
        problem: Any = internals(fit).problem
        return problem.data.weighted(-fit.residuals.reshape(1, -1))[0]

    def jacobian_factors(self, residuals: np.ndarray) -> np.ndarray | None:
        """Return the (points,) factors that turn the fitted Jacobian into SciPy's, or None for plain least squares."""
        if self.rho is None:
            return None
        z = (residuals / self.f_scale) ** 2
        _, slope, curvature = self.rho(z)
        factors = np.sqrt(np.maximum(slope + 2 * z * curvature, _EPSILON))
        # The Jacobian of a folded model already has the slopes of the folding in it.
        return factors if self.folded is None else factors / self.folded.slopes(residuals)


def objective_for(
    function: Callable[..., Any],
    y: np.ndarray,
    sigma: np.ndarray | None,
    loss: ScipyLossName | Rho,
    rho: Rho | None,
    f_scale: float,
) -> FitArguments:
    """Return the objective that has the minimum of SciPy's `loss`, whose function is `rho`."""
    if rho is None:
        return FitArguments(function=function, sigma=sigma)
    fit_has_this_loss = not callable(loss) and loss in LIKELIHOODS
    if fit_has_this_loss and not is_covariance(sigma, y):
        name = cast(LossName, loss)
        return FitArguments(function=function, sigma=sigma, loss=name, loss_scale=f_scale, rho=rho, f_scale=f_scale)
    folded = FoldedLoss(function=function, y=y, whitening=_whitening(sigma, y), rho=rho, scale=f_scale)
    return FitArguments(function=folded.model(), sigma=folded.typical_sigma, rho=rho, f_scale=f_scale, folded=folded)


def _whitening(sigma: np.ndarray | None, y: np.ndarray) -> np.ndarray:
    """Return 1/sigma in the shape of y, or the (points, points) inverse Cholesky factor of a covariance matrix."""
    if sigma is None:
        return np.ones(y.shape)
    if is_covariance(sigma, y):
        return inverse_cholesky(sigma, absent=np.zeros((1, y.size), bool))
    return np.ones(y.shape) * weight_from("sigma", sigma)
