"""Which inputs lie so far from zero that a fit may fail for that alone, and what to subtract from them.

In a*exp(k*x), a is the curve's value at x = 0. With x near 45,000 that is 1e-977 for k = 0.05, which no float holds.
"""

from typing import NamedTuple

import numpy as np

from jaxgd.model.graph import Graph
from jaxgd.problem import Data, Problem

# An input is far from zero if its nearest value is this many times its span away. Closer in, an exponential would have
# to change by a factor of 1e30 across the rows before its square overflows.
FAR = 5


class Offsets(NamedTuple):
    """Arrays are (curves, columns)."""

    low: np.ndarray  # the range of each input
    high: np.ndarray
    offset: np.ndarray  # a round number at the end nearer zero, or zero for an input that is not far off

    def subtracted_from(self, data: Data) -> Data:
        columns = [
            column - self.offset[:, [index]] if self.offset[:, index].any() else column
            for index, column in enumerate(data.columns)
        ]
        return data._replace(columns=tuple(columns))


def offsets_of(problem: Problem, which: np.ndarray) -> Offsets:
    """For the curves `which`."""
    data = problem.data.curves(which)
    low, high = np.zeros((2, len(which), len(data.columns)))
    for index in _shiftable_columns(problem):
        x = np.where(np.isnan(data.y), np.nan, data.columns[index])
        low[:, index], high[:, index] = np.fmin.reduce(x, axis=1), np.fmax.reduce(x, axis=1)
    nearest, span = np.clip(0, low, high), high - low
    is_far = (span > 0) & (np.abs(nearest) > FAR * span)
    unit = 10 ** np.floor(np.log10(np.where(is_far, span, 1)))
    return Offsets(low, high, np.where(is_far, np.trunc(nearest / unit) * unit, 0))


def _shiftable_columns(problem: Problem) -> list[int]:
    """The inputs of one number a row, unless the model already measures them from an origin of its own."""
    if problem.distributed or (problem.flattened and not problem.model.row_wise):  # such a function holds its own x
        return []
    inputs = problem.data.columns[:-2] if problem.flattened else problem.data.columns
    graph = problem.model.graph
    return [index for index, column in enumerate(inputs) if column.ndim == 2 and not _has_own_origin(graph, index)]


def _has_own_origin(graph: Graph, column: int) -> bool:
    """Whether the model uses a column only in sums and differences, such as x - x0."""
    users = [
        graph.nodes[user]
        for index, node in enumerate(graph.nodes)
        if node.op == "column" and node.value[0] == column
        for user in graph.users[index]
    ]
    return all(user.op in ("add", "sub") for user in users)
