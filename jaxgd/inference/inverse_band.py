"""The band about a fitted curve as a function of one input, for inverse prediction.

A *query* is one y on one curve. The methods take x of shape (queries, points), and return an array of that shape.
"""

import dataclasses
import functools

import numpy as np

from jaxgd.backend import devices
from jaxgd.inference.identifiability import Degeneracy
from jaxgd.likelihood import Likelihood
from jaxgd.model.model import Model
from jaxgd.records import ABSENT, Record
from jaxgd.runtime.evaluate import evaluate, standard_errors


@dataclasses.dataclass(eq=False, kw_only=True)
class Band(Record):
    """Each array has an entry for each query. Without `y` and `noise`, it has one for each curve."""

    model: Model
    likelihood: Likelihood
    values: np.ndarray  # (queries, all parameters)
    factor: np.ndarray  # (queries, p, p): F, where FᵀF is the covariance
    null_directions: np.ndarray  # (queries, p, p): those of a `Degeneracy`, or zeros if there is none
    equal_fits: np.ndarray  # (queries, fits, all parameters): the same, padded with each query's own `values`
    constants: np.ndarray  # (queries, inputs): the value of each input, or NaN for the one that is sought
    span: np.ndarray  # (queries, 2): the range of that one in which x is sought first
    quantile: np.ndarray  # the half-width of the band, in units of `error`
    y: np.ndarray = ABSENT
    noise: np.ndarray = ABSENT  # the standard deviation of y, or NaN if the likelihood has it from the curve

    def columns(self, x: np.ndarray) -> list[np.ndarray]:
        """Return all the model's inputs, with `x` as the one that is sought."""
        return [np.where(np.isnan(constant[:, None]), x, constant[:, None]) for constant in self.constants.T]

    def curve(self, x: np.ndarray, *, values: np.ndarray | None = None, factor: np.ndarray | None = None) -> np.ndarray:
        """Return the curve, at the fitted or at other `values`. With a `factor`, return its standard errors."""
        columns = self.columns(x)
        values = self.values if values is None else values
        if not self.model.row_wise:  # one x to a call, so that an x which the function refuses spoils no other
            columns = [column.reshape(-1, 1) for column in columns]
            values = values.repeat(x.shape[1], axis=0)
            factor = None if factor is None else factor.repeat(x.shape[1], axis=0)
        device = devices.choose(None, 1)
        if factor is None:
            return evaluate(self.model, values, columns, device).reshape(x.shape)
        return standard_errors(self.model, values, columns, device, factor).reshape(x.shape)

    def residual(self, x: np.ndarray) -> np.ndarray:
        """Return the curve less y."""
        return self.curve(x) - self.y[:, None]

    def error(self, x: np.ndarray) -> np.ndarray:
        """Return the standard deviation of `residual`, from the error of the curve and the noise of y."""
        errors = self.curve(x, factor=self.factor)
        if self.null_directions.any() or self.equal_fits.size:
            degeneracy = Degeneracy(directions=self.null_directions, equal_fits=self.equal_fits)
            errors = degeneracy.widened(errors, functools.partial(self.curve, x))
        noise = self.noise[:, None]
        if self.likelihood.fixes_noise:
            noise = np.where(np.isnan(noise), np.sqrt(self.likelihood.variance(self.curve(x))), noise)
        return np.hypot(errors, noise)

    def covers(self, x: np.ndarray) -> np.ndarray:
        """Return flags for the x at which the band holds y."""
        return np.abs(self.residual(x)) <= self.quantile[:, None] * self.error(x)
