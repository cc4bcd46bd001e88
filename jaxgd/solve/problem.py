"""A fitting problem, as plain records."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxgd.model.model import Model

# Told how much of how much is done, and of what. It is how the front shows progress without this layer doing I/O.
Progress = Callable[[int, int, str], None]


class Data(NamedTuple):
    """One data set, or with a leading axis many. That axis has length one where they share an array.

    A row whose `y` is NaN is absent. That is also how rows are padded.
    """

    columns: tuple[Any, ...]
    y: Any
    weight: Any = None  # multiplies each residual: 1/sigma, or the root of a relative weight

    def map(self, function: Callable[[Any], Any]) -> "Data":
        weight = None if self.weight is None else function(self.weight)
        return Data(tuple(map(function, self.columns)), function(self.y), weight)

    def curves(self, index: Any) -> "Data":
        """Some of many data sets."""
        return self.map(lambda array: array if len(array) == 1 else array[index])

    def stacked(self) -> "Data":
        """One data set as many."""
        return self.map(lambda array: array[None])


@dataclasses.dataclass
class Problem:
    """What to minimise, on whichever rows."""

    model: Model
    fixed: np.ndarray
    low: np.ndarray
    high: np.ndarray
    bounded: bool
    absolute: bool = False  # whether the weights come from sigma, and so fix the size of the noise
    loss: str = "squared"
    loss_scale: float | None = None
    device: Any = None  # None spreads the work over JAX's default devices
    progress: Progress | None = None

    def filled(self, init: np.ndarray, missing: float) -> np.ndarray:
        """`init` as starts: with `missing` for each value that was not given, and within the bounds."""
        starts = np.where(np.isnan(init), missing, init)
        return np.clip(starts, self.low, self.high) if self.bounded else starts


@dataclasses.dataclass
class Plan:
    """How to look for the minimum."""

    init: np.ndarray  # a row for each start that was given, with NaN for a value that was not
    starts: int | None = None
    rates: np.ndarray | None = None
    optimizer: Any = None
    gtol: float | None = None
    max_steps: int | None = None
    record: bool = False
    seed: int = 0

    @property
    def studies_a_method(self) -> bool:
        return self.rates is not None or self.optimizer is not None
