"""Which inputs lie so far from zero that a fit may fail for that alone, and what to subtract from them.

In a*exp(k*x), a is the curve's value at x = 0. With x near 45,000 that is 1e-977 for k = 0.05, which no float holds.
"""

from typing import NamedTuple

import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.diagnostics.tolerances import FAR_FROM_ZERO_SPANS
from jaxgd.model.graph import Graph
from jaxgd.problem import Problem


class Offsets(NamedTuple):
    """Arrays are (curves or 1, columns)."""

    low: np.ndarray  # the range of each input
    high: np.ndarray
    offset: np.ndarray  # a round number at the end nearer zero, or zero for an input that is not far off

    @classmethod
    def for_ranges(cls, low: np.ndarray, high: np.ndarray) -> "Offsets":
        nearest_to_zero = np.clip(0, low, high)
        span = high - low
        is_far = (span > 0) & (np.abs(nearest_to_zero) > FAR_FROM_ZERO_SPANS * span)
        unit = 10 ** np.floor(np.log10(np.where(is_far, span, 1)))
        return cls(low, high, np.where(is_far, np.trunc(nearest_to_zero / unit) * unit, 0))

    def subtracted_from(self, data: Data) -> Data:
        columns = [
            column - self.offset[:, [index]] if self.offset[:, index].any() else column
            for index, column in enumerate(data.columns)
        ]
        return data._replace(columns=tuple(columns))


def offsets_of(problem: Problem, curves: np.ndarray) -> Offsets:
    """Return the offsets for these `curves`. An input that cannot be shifted has a range of zero."""
    data = problem.data.curves(curves)
    low = np.zeros((len(curves), len(data.columns)))
    high = np.zeros(low.shape)
    for index in _shiftable_columns(problem):
        x = np.where(np.isnan(data.y), np.nan, data.columns[index])
        low[:, index] = np.fmin.reduce(x, axis=1)
        high[:, index] = np.fmax.reduce(x, axis=1)
    return Offsets.for_ranges(low, high)


def _shiftable_columns(problem: Problem) -> list[int]:
    """Return the inputs of one number a row, unless the model already measures them from an origin of its own."""
    if problem.distributed or (problem.flattened and not problem.model.row_wise):  # such a function holds its own x
        return []
    inputs = problem.inputs
    graph = problem.model.graph
    return [index for index, column in enumerate(inputs) if column.ndim == 2 and not _has_own_origin(graph, index)]


def _has_own_origin(graph: Graph, column: int) -> bool:
    """Return whether the model uses a column only in sums and differences, such as x - x0."""
    users = [
        graph.nodes[user]
        for index, node in enumerate(graph.nodes)
        if node.op == "column" and node.value[0] == column
        for user in graph.users[index]
    ]
    return all(user.op in ("add", "sub") for user in users)
