"""The MSE as a function of the parameters that a verdict is about.

The verdict tries points around an end, and words what it finds. It does both through a `Surface`, so that the same
code judges a curve by itself and the shared parameters of a joint fit, for which `joint.JointSurface` overrides this.
"""

from typing import Any

import numpy as np

from jaxgd.problem import Problem
from jaxgd.runtime.program import Lanes
from jaxgd.solve import descent
from jaxgd.solve.solution import Solution


class Surface:
    """The MSE of each curve of a problem, over all its free parameters. A fit is one curve.

    Attributes:
        problem: for what holds of the model as a whole.
        indices: of the surface's parameters among the problem's free ones. `low`, `high`, `units` and `linear` have an
            entry for each.
        fitted: the number of parameters that one fit has in all.
    """

    def __init__(self, problem: Problem, indices: Any = slice(None)) -> None:
        self.problem = problem
        self.indices = indices
        self.fitted = problem.model.size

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

    def mse_at(self, points: np.ndarray, fits: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Return the MSE of ``fits[lane]`` at each of the (lanes, p) `points`, or infinity where it has none."""
        return descent.mse_at(self.problem, points, fits, scale)

    def take_steps(self, lanes: Lanes, fits: np.ndarray, by_qr: bool) -> Solution:
        """Return the `params` and the `mse` after up to each lane's `max_steps`."""
        return descent.take_steps(self.problem, lanes, fits, by_qr=by_qr)
