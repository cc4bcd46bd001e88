"""Runs the search's descents, on which the linear parameters are solved exactly at every step."""

import numpy as np

from jaxgd.core.status import Status
from jaxgd.search.projection import MSE, PARAMS, STATUS, STEPS, explore
from jaxgd.solve.problem import Data, Problem
from jaxgd.solve.runner import Lanes, Program, run

# Close enough to tell minima apart. The one that wins is polished afterwards.
TOLERANCE = 1e-9
# Inputs this many times further from zero than they are wide, as timestamps are, need QR.
FAR_OFF = 300


class Explorer:
    """Results are arrays whose last axis is laid out as `projection.explore` says."""

    def __init__(self, problem: Problem, curves: Data) -> None:
        self.problem, linear, first = problem.on(curves), problem.model.linear, curves.columns[0][0]
        bounded = bool(np.isfinite(problem.low[linear]).any() or np.isfinite(problem.high[linear]).any())
        options = ("bounded", bounded), ("by_qr", bool(np.abs(first).max() > FAR_OFF * np.ptp(first)))
        self.program = Program(explore, options, unblocked=True, always_many=True)

    def descend(self, which: np.ndarray, starts: np.ndarray, limit: int) -> np.ndarray:
        """From (curves, candidates, parameters) `starts`. With a `limit` of zero it only scores them."""
        lanes = Lanes(starts.reshape(-1, starts.shape[-1]), limit=limit, tolerance=TOLERANCE)
        found = np.array(run(self.problem, self.program, lanes, np.repeat(which, starts.shape[1])))
        found[:, MSE] = np.where(np.isfinite(found).all(axis=1), found[:, MSE], np.inf)
        return found.reshape(*starts.shape[:2], -1)

    def resume(self, which: np.ndarray, found: np.ndarray, limit: int, chosen: np.ndarray | None = None) -> None:
        """Take up to `limit` more steps in the `chosen` lanes, or else in the unfinished ones."""
        curve, lane = np.nonzero(found[..., STATUS] == Status.OUT_OF_STEPS if chosen is None else chosen)
        if len(curve):
            further = self.descend(which[curve], found[curve, lane, None, PARAMS:], limit)[:, 0]
            further[:, STEPS] += found[curve, lane, STEPS]
            found[curve, lane] = further


def best_of(found: np.ndarray, count: int) -> np.ndarray:
    """Each curve's `count` lowest, in order."""
    return np.take_along_axis(found, np.argsort(found[..., MSE], axis=1, kind="stable")[:, :count, None], 1)
