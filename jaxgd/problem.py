"""What is fitted, and how: the `Problem` and the `Settings` that every layer above takes.

Parameters are a vector of the p free ones, in the order of `Parameters`. A function that works on some of a problem's
curves takes `curves`, an array of their indices. An index may repeat, as it does for several starts on one curve.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxgd.backend.devices import Devices
from jaxgd.data.arrays import Data
from jaxgd.likelihood import NORMAL, Likelihood
from jaxgd.model.model import Model

# Is told how much is done, of how much, and of what.
Progress = Callable[[int, int, str], None]

# The predicted gain, over the MSE, at which a lone fit stops. The step that is left is then 1e-12 of the residuals.
FULL_PRECISION = 1e-24


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """A model, the curves that it is fitted to, and the likelihood between them."""

    model: Model
    data: Data
    fixed: np.ndarray  # the values of the parameters that are not fitted
    low: np.ndarray  # (p,) bounds
    high: np.ndarray
    devices: Devices
    likelihood: Likelihood = NORMAL
    loss_scale: float | None = None  # the likelihood's scale, or None to have it estimated for each curve
    absolute: bool = False  # whether the size of the noise is known, as from sigma
    distributed: bool = False  # whether other processes hold more rows of the one curve
    units: np.ndarray | float = 1.0  # of the parameters, where they were rescaled to keep their squares finite
    split_capacity: int | None = None  # lays a short curve out as a long one of so many blocks, to share its code
    input_names: tuple[str, ...] = ()  # of the columns, for messages
    flattened: bool = False  # whether the last two columns are the output and the number of each row: see `Flattening`

    @property
    def curve_count(self) -> int:
        return len(self.data.y)

    @property
    def row_wise(self) -> bool:
        """Whether each row stands by itself, so that rows can be padded, sampled and split."""
        return self.model.row_wise and not self.data.correlated

    @property
    def inputs(self) -> tuple[np.ndarray, ...]:
        """The columns that hold the user's own inputs."""
        return self.data.columns[:-2] if self.flattened else self.data.columns

    def output_numbers(self, data: Data) -> np.ndarray:
        """Return which of a flattened y's outputs each row of `data` holds."""
        return data.columns[-2]

    @property
    def has_one_minimum(self) -> bool:
        return self.model.is_linear and self.likelihood.is_convex and not self.data.sigma_x

    @property
    def is_quadratic(self) -> bool:
        """Whether the MSE is a quadratic function of the parameters."""
        return self.model.is_linear and self.likelihood.is_quadratic and not self.data.sigma_x

    @property
    def estimates_scale(self) -> bool:
        """Whether the likelihood has a scale that the user did not give."""
        return self.likelihood.has_scale and self.loss_scale is None

    @property
    def known(self) -> np.ndarray:
        """The numbers that the model takes beside its free parameters: see `Known`."""
        return np.concatenate([self.fixed, self.model.numbers]) if len(self.fixed) else self.model.numbers

    def on(self, data: Data, **changes: Any) -> "Problem":
        """Return the same problem on other curves, which this process holds whole."""
        fields: dict[str, Any] = {"data": data, "distributed": False, "split_capacity": None}
        return dataclasses.replace(self, **fields | changes)

    def as_least_squares(self, curves: np.ndarray) -> "Problem":
        """Return a problem of plain least squares on these `curves`, whose minimum is near this one's.

        Here the indices must be rising, and none may repeat.
        """
        data = self.data if len(curves) == self.curve_count else self.data.curves(curves)
        return dataclasses.replace(
            self, data=self.likelihood.as_least_squares(data), likelihood=NORMAL, loss_scale=None
        )

    def noise_variance(self, sum_of_squares: Any, dof: Any) -> np.ndarray:
        """Return `Likelihood.noise_variance` for this problem."""
        return self.likelihood.noise_variance(sum_of_squares, dof, self.absolute)

    def with_fixed(self, params: np.ndarray) -> np.ndarray:
        """Return the free `params`, which lie along the last axis, followed by the fixed ones."""
        if not len(self.fixed):
            return params
        return np.concatenate([params, np.broadcast_to(self.fixed, (*params.shape[:-1], len(self.fixed)))], axis=-1)

    def filled(self, init: np.ndarray, missing: float) -> np.ndarray:
        """Return `init` as starts: with `missing` for each value that was not given, and within the bounds."""
        return np.minimum(np.maximum(np.where(np.isnan(init), missing, init), self.low), self.high)


class Settings(NamedTuple):
    """How to look for the minimum. `fit` and `fit_many` differ only in `tolerance`."""

    init: np.ndarray  # (curves or 1, starts, p), with NaN for a value that was not given
    tolerance: float = FULL_PRECISION  # the predicted gain, over the MSE, at which a descent stops
    starts: int | None = None
    rates: np.ndarray | None = None  # (p,) learning rates for plain gradient descent
    optimizer: Any = None  # of optax
    gtol: float | None = None
    max_steps: int | None = None
    record: bool = False
    seed: int = 0
    progress: Progress | None = None

    @property
    def has_user_optimizer(self) -> bool:
        """Whether the user chose the step rule, by a learning rate or an optimizer."""
        return self.rates is not None or self.optimizer is not None

    @property
    def is_user_controlled(self) -> bool:
        """Whether the user watches or limits the descent, so that no other may prepare or polish it."""
        return self.has_user_optimizer or self.record or self.gtol is not None or self.max_steps is not None

    @property
    def has_one_start(self) -> bool:
        """Whether init gives every parameter, and no other descent is asked for."""
        return self.init.shape[1] == 1 and (self.starts or 1) == 1 and not np.count_nonzero(np.isnan(self.init))

    def init_of(self, curves: np.ndarray) -> np.ndarray:
        """Return the (curves, starts, p) starting values of these `curves`."""
        return self.init if len(self.init) == len(curves) == 1 else self.init.take(curves, axis=0, mode="clip")


def no_guess(size: int) -> np.ndarray:
    """Return a `Settings.init` that gives none of `size` parameters."""
    return np.full((1, 1, size), np.nan)
