"""What is fitted, and how."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxgd.backend.devices import Devices
from jaxgd.data.arrays import Data
from jaxgd.likelihood.base import SQUARED, Loss
from jaxgd.model.model import Model
from jaxgd.runtime.layout import Split, is_long

# Told how much of how much is done, and of what.
Progress = Callable[[int, int, str], None]

# The predicted gain, over the MSE, at which a descent is polished. The step left is then 1e-12 of the residuals.
POLISHED = 1e-24


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """A model, the curves that it is fitted to, and the loss between them."""

    model: Model
    data: Data
    fixed: np.ndarray
    low: np.ndarray
    high: np.ndarray
    devices: Devices
    loss: Loss = SQUARED
    loss_scale: float | None = None  # None has it estimated for each curve
    absolute: bool = False  # whether the size of the noise is known, as from sigma
    distributed: bool = False  # whether other processes hold more rows of the one curve
    units: np.ndarray | float = 1.0  # of the parameters, where they were rescaled to keep their squares finite
    room: int | None = None  # has a short curve laid out as a long one with this many blocks, to share its code
    input_names: tuple[str, ...] = ()  # of the columns, for messages
    flattened: bool = False  # whether the last two columns are the output and the number of each row: see `Flattening`

    @property
    def curves(self) -> int:
        return len(self.data.y)

    @property
    def row_wise(self) -> bool:
        """Whether rows can be padded, sampled and split."""
        return self.model.row_wise and not self.data.correlated

    @property
    def has_one_minimum(self) -> bool:
        return self.model.is_linear and self.loss.convex and not self.data.sigma_x

    @property
    def is_quadratic(self) -> bool:
        return self.model.is_linear and self.loss.quadratic and not self.data.sigma_x

    @property
    def estimates_scale(self) -> bool:
        return self.loss.tuning is not None and self.loss_scale is None

    @property
    def known(self) -> np.ndarray:
        return np.concatenate([self.fixed, self.model.numbers]) if len(self.fixed) else self.model.numbers

    @property
    def is_split(self) -> bool:
        """Whether a curve's rows are shared out among devices."""
        return self.distributed or bool(self.room) or (is_long(self.data.y.shape[1], self.devices) and self.row_wise)

    @functools.cached_property
    def split(self) -> Split:
        """The first curve, laid out once for all its descents."""
        return self.split_of(0)

    def split_of(self, curve: int) -> Split:
        return Split.of(self.data.curve(curve), self.model.size, self.devices, self.distributed, self.room)

    def on(self, data: Data, **changes: Any) -> "Problem":
        """The same on other curves, which this process holds whole."""
        whole: dict[str, Any] = {"data": data, "distributed": False, "room": None}
        return dataclasses.replace(self, **whole | changes)

    def as_least_squares(self, which: np.ndarray) -> "Problem":
        """The curves `which`, as a problem of plain least squares whose minimum is near this one's."""
        data = self.loss.as_least_squares(self.data if len(which) == self.curves else self.data.curves(which))
        return dataclasses.replace(self, data=data, loss=SQUARED, loss_scale=None)

    def detached(self) -> "Problem":
        """With a copy of the data, which the caller cannot change. A long curve was copied when it was laid out."""
        data = self.split.rows.stacked() if self.is_split and self.curves == 1 else self.data.map(np.array)
        return Problem(
            self.model,
            data,
            self.fixed,
            self.low,
            self.high,
            self.devices,
            self.loss,
            self.loss_scale,
            self.absolute,
            self.distributed,
        )

    def variance(self, dispersion: np.ndarray) -> np.ndarray:
        """What scales the covariance. Known noise is not rescaled, but outliers add to it even when discounted."""
        if not self.absolute:
            return dispersion
        return np.ones_like(dispersion) if self.loss.tuning is None else np.fmax(dispersion, 1)

    def with_fixed(self, params: np.ndarray) -> np.ndarray:
        """Free parameters along the last axis, followed by the fixed ones."""
        if not len(self.fixed):
            return params
        return np.concatenate([params, np.broadcast_to(self.fixed, (*params.shape[:-1], len(self.fixed)))], axis=-1)

    def filled(self, init: np.ndarray, missing: float) -> np.ndarray:
        """`init` as starts: with `missing` for each value that was not given, and within the bounds."""
        return np.minimum(np.maximum(np.where(np.isnan(init), missing, init), self.low), self.high)


class Settings(NamedTuple):
    """How to look for the minimum. `fit` and `fit_many` differ only in `tolerance`."""

    init: np.ndarray  # (curves or 1, starts, parameters), with NaN for a value that was not given
    tolerance: float = POLISHED
    starts: int | None = None
    rates: np.ndarray | None = None
    optimizer: Any = None
    gtol: float | None = None
    max_steps: int | None = None
    record: bool = False
    seed: int = 0
    progress: Progress | None = None

    @property
    def has_user_optimizer(self) -> bool:
        """Whether the user chose the step rule."""
        return self.rates is not None or self.optimizer is not None

    @property
    def is_user_controlled(self) -> bool:
        """Whether the user watches or limits the descent, so that no other may prepare or polish it."""
        return self.has_user_optimizer or self.record or self.gtol is not None or self.max_steps is not None

    @property
    def has_one_start(self) -> bool:
        """Whether init is whole, and no other descent is asked for."""
        return self.init.shape[1] == 1 and (self.starts or 1) == 1 and not np.count_nonzero(np.isnan(self.init))

    def init_of(self, which: np.ndarray) -> np.ndarray:
        """(curves, starts, parameters)."""
        return self.init if len(self.init) == len(which) == 1 else self.init.take(which, axis=0, mode="clip")
