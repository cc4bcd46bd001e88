"""The interface of a landscape: the MSE of one model on one data set, as a function of a flat vector of p parameters.

`of_fit.FitLandscape` is that of a `Fit`, and `of_model.ModelLandscape` is that of the arguments of `jaxgd.mse`.
"""

import abc
from collections.abc import Sequence

import numpy as np

from jaxgd.landscape.paths import Descents
from jaxgd.landscape.tolerances import MOST_NUMBERS_AT_ONCE
from jaxgd.solve.solution import Solution


class Landscape(abc.ABC):
    """The MSE around a point. A subclass sets every attribute."""

    labels: list[str]  # the name of each parameter
    preference: list[int]  # the indices of the parameters, beginning with those that are most worth drawing
    centre: np.ndarray  # (p,): the point that the picture is about, at which parameters are held
    low: np.ndarray  # (p,) bounds
    high: np.ndarray
    null_mse: float  # of the best constant
    minima: list[np.ndarray]  # (p,) each: the known ones, best first
    descent: Descents | None  # the one that led to the centre, if it was recorded

    @abc.abstractmethod
    def mse(self, params: np.ndarray) -> np.ndarray:
        """Return the MSE at each row of the (points, p) `params`."""

    @abc.abstractmethod
    def descend_from(self, starts: np.ndarray) -> Solution:
        """Return the end of a descent by the default rule from each of the (lanes, p) `starts`.

        It has `params`, `mse`, `residual_hash`, `rounding` and a `status`, which is CONVERGED for an end that counts as
        a minimum.
        """

    def minima_along(self, indices: Sequence[int]) -> np.ndarray:
        """Return the (minima, d) values that the d parameters at `indices` have in the known minima."""
        return np.reshape([params[indices] for params in self.minima], (-1, len(indices)))

    def moved(self, indices: Sequence[int], points: np.ndarray) -> np.ndarray:
        """Return (points, p) copies of the centre, with the parameters at `indices` set to each row of `points`."""
        params = np.tile(self.centre, (len(points), 1))
        params[:, indices] = points
        return params

    def mse_along(self, indices: Sequence[int], points: np.ndarray) -> np.ndarray:
        """Return the MSE at each of the `moved` points. It is infinite where the model is undefined."""
        chunks = np.array_split(points, 1 + len(points) * self.centre.size // MOST_NUMBERS_AT_ONCE)
        with np.errstate(all="ignore"):
            mse = np.concatenate([self.mse(self.moved(indices, chunk)) for chunk in chunks], dtype=float)
        return np.where(np.isnan(mse), np.inf, mse)
