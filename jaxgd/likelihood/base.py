"""The interface of a likelihood.

A likelihood adds no second objective. It reshapes the residuals so that their sum of squares is −2·log-likelihood, up
to a constant, and the one MSE of `jaxgd.core` is then minimised as ever. For a generalised linear model these are the
deviance residuals (McCullagh and Nelder, Generalized Linear Models, 1989, section 2.4).

A likelihood may have one parameter of its own for each curve, its `scale`. That reaches the compiled program as data,
so a change compiles nothing. If `has_scale` is set, it is estimated in turn with the curve: see `jaxgd.solve.scale`.

Methods that take `rows` are traced by JAX and see one block of one curve, as arrays of shape (rows,). The others work
in NumPy, on arrays of shape (curves, rows) unless they say otherwise. An absent row has a y of NaN.
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.data.arrays import Data
from jaxgd.errors import InputError
from jaxgd.messages import Message

Limits = tuple[np.ndarray, np.ndarray]  # low and high


@dataclasses.dataclass(frozen=True, kw_only=True)
class Likelihood(abc.ABC):
    """A kind of noise. The abstract methods define it, and the others suit noise with no scale and no limits."""

    name: str  # as the option `loss` has it
    # Fits are compared only if their log-likelihoods are of one kind. None is a loss that is no likelihood.
    measure: Literal["density", "probability"] | None
    is_convex: bool  # whether a model that is linear in its parameters has one minimum, and so needs no search
    is_quadratic: bool = False  # whether the residuals are linear in the predictions, so that a line takes one step
    fixes_noise: bool = False  # whether the mean sets the variance, so that y cannot be weighted or rescaled
    restricts_y: bool = False  # whether `validate` can find fault with a finite y
    has_scale: bool = False  # whether `estimate_scale` applies, and the option `loss_scale`
    discounts_outliers: bool = False  # whether its minimum may lie far from that of least squares

    # What it accepts

    def validate(self, y: np.ndarray) -> dict[str, np.ndarray]:
        """Return each reason why an observation can be impossible, with flags for the observations that are."""
        return {}

    def validate_options(self, data: Data, loss_scale: object) -> None:
        """Raise `InputError` if the weights, the errors in x or a given scale do not go with this likelihood."""
        if loss_scale is not None and not self.has_scale:
            raise InputError(
                '{option.loss_scale} applies only to a robust loss. Add {option.loss:huber}, "soft_l1" or "cauchy".',
                code="scale_without_robust_loss",
            )

    # The descent

    @abc.abstractmethod
    def residuals(self, prediction: Array, rows: Data, scale: Any) -> Array:
        """Return the residuals whose mean square is minimised, with zero for an absent row."""

    def information(self, prediction: Array, rows: Data, scale: Any) -> Array | None:
        """Return the root of each row's Fisher information, or None if that is the slope of its residual."""
        return None

    def sums(self, prediction: Array, level: Array, rows: Data, scale: Any) -> dict[str, Array]:
        """Return the sums over a block that `dispersion` needs, and `null_rss`: what the constant `level` leaves."""
        return {"null_rss": jnp.sum(self.residuals(jnp.full_like(prediction, level), rows, scale) ** 2)}

    def dispersion(self, sums: dict[str, Array], mse: Array, n: Array) -> tuple[Array, Array]:
        """Return the sum of squares that compares with `null_rss`, and the mean square that scales the covariance."""
        return mse * n, mse

    def relaxed_scale(self, y: np.ndarray | None) -> float | None:
        """Return a scale at which to descend first, or None to go straight to the loss itself.

        `y` is None if other processes hold some of the rows.
        """
        return None

    @abc.abstractmethod
    def as_least_squares(self, data: Data) -> Data:
        """Return data on which plain weighted least squares comes near this likelihood's minimum."""

    # Its own parameter

    def estimate_scale(self, residuals: np.ndarray, weighted_y: np.ndarray, fitted: int) -> np.ndarray:
        """Return each curve's scale, from the weighted raw `residuals` that `fitted` parameters leave."""
        raise NotImplementedError(f"The loss {self.name} has no scale.")

    def is_outlier(self, residuals: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Return flags for the rows that it discounts, from the weighted raw `residuals` and each curve's scale."""
        return np.zeros(residuals.shape, bool)

    # The noise

    @abc.abstractmethod
    def log_prob(self, data: Data, mse: np.ndarray, n: np.ndarray, absolute: bool) -> np.ndarray:
        """Return each curve's log-likelihood, less a constant that depends on its number of rows alone."""

    def noise_variance(self, sum_of_squares: Any, dof: Any, absolute: bool) -> np.ndarray:
        """Return the variance of a residual of weight one, by which a covariance and a rise in χ² are scaled.

        It is one where the size of the noise is known, which `absolute` says. Otherwise it is estimated, and is
        infinite with no degree of freedom. `sum_of_squares` is the `dispersion` times the number of rows.
        """
        if absolute:
            return np.ones(np.shape(sum_of_squares))
        return np.where(np.greater(dof, 0), sum_of_squares / np.maximum(dof, 1), np.inf)

    def pooled_dispersion(
        self, of_curves: np.ndarray, n: np.ndarray, residuals: Callable[[], np.ndarray], scale: float
    ) -> float:
        """Return the `dispersion` of curves that have one noise. `residuals` gives all their rows as one curve."""
        return float(of_curves @ n / n.sum())

    def curvature_ratio(self, residuals: Callable[[], np.ndarray], scale: np.ndarray) -> np.ndarray:
        """Return for each curve the loss's true curvature over the Gauss–Newton one that `dispersion` goes with."""
        return np.ones(len(scale))

    def inlier_noise(self, noise: np.ndarray, residuals: np.ndarray, fitted: int, absolute: bool) -> np.ndarray:
        """Return the standard deviation of a new observation, given the root of `noise_variance` for each curve."""
        return noise

    def variance(self, mean: np.ndarray) -> np.ndarray:
        """Return the variance of an observation with this `mean`. It applies only if `fixes_noise` is set."""
        raise NotImplementedError(f"Under the loss {self.name}, the mean does not set the variance.")

    def boundary_rows(self, y: np.ndarray) -> np.ndarray | None:
        """Return flags for the rows whose fitted `variance` may reach zero, or None if there can be none."""
        return None

    @abc.abstractmethod
    def noise_weights(self, prediction: Any, rows: Data, xp: Any = np) -> Any:
        """Return the factors that give each row's noise one size, or None if it has that. `xp` is the array library."""

    def standardized_residuals(self, prediction: Any, rows: Data, scale: Any, xp: Any = np) -> Any:
        """Return Pearson's residuals, in which a pattern can be sought, with NaN for an absent row."""
        weights = self.noise_weights(prediction, rows, xp)
        return rows.y - prediction if weights is None else (rows.y - prediction) * weights

    # New observations

    def resamples_residuals(self, absolute: bool) -> bool:
        """Return whether a bootstrap must take its noise from the residuals, since the distribution is not known."""
        return not absolute

    @abc.abstractmethod
    def simulate(self, mean: np.ndarray, data: Data, noise: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return new observations about `mean`. `noise` has draws of weight one, which may be used and overwritten."""

    def clip_mean(self, mean: np.ndarray) -> np.ndarray:
        """Return the model's values as users get them."""
        return mean

    def clip_limits(self, limits: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Return the profile limits of parameters as users get them, given the standard error of each."""
        return limits

    def confidence_interval(self, mean: np.ndarray, error: np.ndarray, quantile: float) -> Limits:
        """Return the limits of a `mean` that has the standard `error`, at `quantile` such errors each way."""
        half_width = np.where(np.isinf(error), np.inf, quantile * error)
        centre = np.where(np.isinf(mean) & np.isinf(half_width), 0, mean)  # as after a descent that diverged
        return centre - half_width, centre + half_width

    @abc.abstractmethod
    def predictive_interval(
        self, mean: np.ndarray, error: np.ndarray, noise: Callable[[], Any], quantile: float, level: float
    ) -> Limits:
        """Return limits that hold a new observation with the probability `level`.

        `error` and `quantile` are as in `confidence_interval`. `noise` gives the new observations' standard deviation
        as the weights have it, for a likelihood that does not fix it.
        """

    def error_bars(self, y: np.ndarray) -> Limits | None:
        """Return how far a bar of one sigma reaches below and above each y, or None if y alone does not tell."""
        return None

    # Words

    @abc.abstractmethod
    def misfit_message(self, chi2: float, dof: int) -> Message:
        """Return the warning for a sum of squares that is far too large for the known noise."""

    def describe(self, rss: float, dof: int, scale: float | None, outliers: list[int]) -> list[str]:
        """Return the lines of a report that tell of this likelihood."""
        return []
