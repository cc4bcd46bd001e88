"""The parameters that a verdict is about: all the free ones of a curve, or the shared ones of a joint fit."""

from typing import Any

import numpy as np

from jaxgd.problem import Problem


class FreeParameters:
    """Their names, bounds and units. Each property has an entry for each of them.

    Attributes:
        problem: for what holds of the model as a whole.
        indices: picks them from among the problem's free parameters.
        fitted: the number of parameters that one fit has in all, which in a joint fit includes the curves' own.
    """

    def __init__(self, problem: Problem, indices: Any = slice(None), fitted: int | None = None) -> None:
        self.problem = problem
        self.indices = indices
        self.fitted = problem.model.size if fitted is None else fitted

    @property
    def low(self) -> np.ndarray:
        return self.problem.low[self.indices]

    @property
    def high(self) -> np.ndarray:
        return self.problem.high[self.indices]

    @property
    def units(self) -> np.ndarray:
        return np.broadcast_to(self.problem.units, self.problem.low.shape)[self.indices]

    @property
    def linear(self) -> np.ndarray:
        return self.problem.model.linear[self.indices]

    @property
    def labels(self) -> list[str]:
        labels = self.problem.model.parameters.labels
        return [labels[index] for index in np.arange(self.problem.model.size)[self.indices]]

    def is_blocked(self, params: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Return flags for the `params` that lie on a bound through which the MSE's `gradient` would take them."""
        return np.where(gradient > 0, params <= self.low, params >= self.high)
