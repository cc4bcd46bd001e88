"""The MSE as a function of the parameters that a verdict is about.

The verdict tries points around an end. It does so through a `Surface`, so that the same
code judges a curve by itself and the shared parameters of a joint fit, for which `joint.JointSurface` overrides this.
"""

import numpy as np

from jaxgd.runtime.program import Lanes
from jaxgd.solve import descent
from jaxgd.solve.free_parameters import FreeParameters
from jaxgd.solve.solution import Solution


class Surface(FreeParameters):
    """The MSE of each curve of a problem, over all its free parameters. A fit is one curve."""

    def mse_at(self, points: np.ndarray, fits: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Return the MSE of ``fits[lane]`` at each of the (lanes, p) `points`, or infinity where it has none."""
        return descent.mse_at(self.problem, points, fits, scale)

    def take_steps(self, lanes: Lanes, fits: np.ndarray, by_qr: bool) -> Solution:
        """Return the `params` and the `mse` after up to each lane's `max_steps`."""
        return descent.take_steps(self.problem, lanes, fits, by_qr=by_qr)
