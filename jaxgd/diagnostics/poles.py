"""Finds where a fitted curve goes to infinity among the rows, or just beyond them.

A model with a denominator can use a pole to reach a few stray rows and leave the rest of the curve as it was. That
lowers the MSE and leaves no pattern, yet the curve is useless nearby. Rational approximation knows this as a spurious
pole, or Froissart doublet. A pole that shapes the whole curve, as in the Curie–Weiss law, is what its model is for.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxgd.diagnostics.tolerances import (
    BESIDE_POLE,
    POLE_GRID_POINTS,
    POLE_REACH,
    SPURIOUS_POLE_DEVIATIONS,
    SPURIOUS_POLE_ROWS,
    SPURIOUS_POLE_SHARE,
)
from jaxgd.model.graph import Graph
from jaxgd.model.model import Model
from jaxgd.model.operations import Trait, primitives_with
from jaxgd.numerics import last_where
from jaxgd.problem import Problem
from jaxgd.search.roles import once_per_model
from jaxgd.solve.solution import Solution

_NEVER_NEGATIVE = primitives_with(Trait.NEVER_NEGATIVE)
_MONOTONE = primitives_with(Trait.MONOTONE)
_ZERO_WITH_AN_OPERAND = primitives_with(Trait.ZERO_WITH_AN_OPERAND)


class Poles(NamedTuple):
    """An entry for each end."""

    is_among_rows: np.ndarray  # whether any pole lies between the first row and the last
    spurious_at: np.ndarray  # the x of a spurious pole, or NaN


class _Denominator(NamedTuple):
    node: int
    is_monotone: bool  # in x, so that the two ends of a range show whether it has a zero there


def may_have_poles(problem: Problem) -> bool:
    """Whether the model has one input, and divides by something that its parameters can make zero along it."""
    columns = problem.data.columns
    return len(columns) == 1 and columns[0].ndim == 2 and not problem.distributed and bool(_denominators(problem.model))


def poles_of(problem: Problem, ends: Solution, curves: np.ndarray) -> Poles:
    """Of the curves that `ends` give, on the rows of the curves `curves`."""
    poles = Poles(np.zeros(len(ends), bool), np.full(len(ends), np.nan))
    if not may_have_poles(problem):
        return poles
    first, last = _ranges(problem, ends, curves)
    # Towards zero the reach shrinks, so a pole across zero from the data, as in a saturation curve, is never near.
    low = first - POLE_REACH * np.where(first >= 0, np.minimum(last - first, first), last - first)
    high = last + POLE_REACH * np.where(last <= 0, np.minimum(last - first, -last), last - first)
    for denominator in _denominators(problem.model):
        grid = np.linspace(low, high, 2 if denominator.is_monotone else POLE_GRID_POINTS, axis=1)
        lanes, zeros = _zeros(problem, denominator.node, ends.params, grid)
        if len(lanes):
            is_pole, is_spurious = _judged(problem, ends[lanes], curves[lanes], zeros)
            inside = (zeros > _of_lanes(first, lanes)) & (zeros < _of_lanes(last, lanes))
            poles.is_among_rows[lanes[is_pole & inside]] = True
            poles.spurious_at[lanes[is_spurious]] = zeros[is_spurious]
    return poles


def _of_lanes(array: np.ndarray, lanes: np.ndarray) -> np.ndarray:
    return array if len(array) == 1 else array[lanes]


def _ranges(problem: Problem, ends: Solution, curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest x of each curve's own rows, or one of each for all the curves."""
    x = _of_lanes(problem.data.columns[0], curves)
    if np.any(ends.n < x.shape[1]):
        x = np.where(np.isnan(_of_lanes(problem.data.y, curves)), np.nan, x)
    return np.fmin.reduce(x, axis=1), np.fmax.reduce(x, axis=1)


def _as_function(problem: Problem, node: int, params: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A node of the model's graph as a function of x, which is (lanes or 1, points), for (lanes, parameters)."""
    graph = problem.model.graph
    vector = [*params.T[:, :, None], *problem.fixed]
    columns = [index for index, each in enumerate(graph.nodes) if each.op == "column"]
    return lambda x: graph.value(node, vector, dict.fromkeys(columns, x), np.asarray)


def _zeros(problem: Problem, node: int, params: np.ndarray, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lane and the x of each change of sign of a node, between points of the (lanes or 1, points) `grid`."""
    values = _as_function(problem, node, params)(grid)
    lanes, cells = np.nonzero(values[:, :-1] * values[:, 1:] < 0)
    if not len(lanes):
        return lanes, np.zeros(0)
    grid = np.broadcast_to(grid, values.shape)
    function = _as_function(problem, node, params[lanes])
    first_sign = np.sign(values[lanes, cells, None])

    def has_first_sign(x: np.ndarray) -> np.ndarray:
        return np.sign(function(x)) == first_sign

    # These rounds narrow a cell by 2⁵², which is to its rounding.
    return lanes, last_where(has_first_sign, grid[lanes, cells], grid[lanes, cells + 1], sections=4, rounds=26)


def _judged(problem: Problem, ends: Solution, curves: np.ndarray, zeros: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether the zero of a denominator on each curve is a pole, unlike that of sin(x)/x, and a spurious one."""
    data = problem.likelihood.as_least_squares(problem.data.curves(curves))
    curve = _as_function(problem, problem.model.graph.output, ends.params)
    x, pole = np.where(np.isnan(data.y), np.nan, data.columns[0]), zeros[:, None]
    step = BESIDE_POLE * (np.nanmax(x, axis=1, keepdims=True) - np.nanmin(x, axis=1, keepdims=True))
    below, above = curve(pole - step), curve(pole + step)
    is_pole = np.fmax(np.abs(below), np.abs(above))[:, 0] > 2 * np.nanmax(np.abs(data.y), axis=1)

    # The principal part of the Laurent series, for a pole of the first or second order.
    nearness = step / (x - pole)
    term = (above - below) / 2 * nearness + (above + below) / 2 * nearness**2
    is_small = _interquartile_range(term) < SPURIOUS_POLE_SHARE * _interquartile_range(curve(x))
    effect = np.abs(term - _quantile(term, 0.5)[:, None]) * (1 if data.weight is None else data.weight)
    rows_that_show_it = np.sum(effect > SPURIOUS_POLE_DEVIATIONS * np.sqrt(ends.mse)[:, None], axis=1)
    return is_pole, is_pole & is_small & (rows_that_show_it <= SPURIOUS_POLE_ROWS)


def _quantile(values: np.ndarray, share: float) -> np.ndarray:
    """Along each row, leaving out NaNs. NumPy's own loops over the rows."""
    rank = np.rint(share * (np.sum(~np.isnan(values), axis=1, keepdims=True) - 1)).astype(int)
    return np.take_along_axis(np.sort(values, axis=1), rank, axis=1)[:, 0]


def _interquartile_range(values: np.ndarray) -> np.ndarray:
    return _quantile(values, 0.75) - _quantile(values, 0.25)


@once_per_model
def _denominators(model: Model) -> list[_Denominator]:
    """The factors of all that the model divides by, if they hold x and a free parameter, and can change sign."""
    graph = model.graph
    if not (model.row_wise and graph.in_numpy):
        return []
    pending = []
    for node in map(graph.nodes.__getitem__, graph.ancestry(graph.output)):
        if node.op == "div" or (node.op == "integer_pow" and node.value < 0):
            pending.append(node.inputs[-1])
    never_negative, factors = _never_negative(graph), set()
    while pending:
        node = graph.nodes[index := pending.pop()]
        if not (node.has_data and node.parameters):
            continue
        if node.op in _ZERO_WITH_AN_OPERAND:
            pending += set(node.inputs)
        elif index not in never_negative:
            factors.add(index)
    return [_Denominator(index, _is_monotone(graph, index)) for index in sorted(factors)]


def _never_negative(graph: Graph) -> set[int]:
    """The nodes that no parameters can make negative, such as 1 + x² and 1 + exp(x)."""
    nodes: set[int] = set()
    for index, node in enumerate(graph.nodes):
        is_constant = node.op == "constant" and node.value >= 0
        is_even_power = node.op == "integer_pow" and node.value % 2 == 0
        is_made_of_such = node.op in ("add", "mul", "div") and nodes.issuperset(node.inputs)
        if node.op in _NEVER_NEGATIVE or is_constant or is_even_power or is_made_of_such:
            nodes.add(index)
    return nodes


def _is_monotone(graph: Graph, index: int) -> bool:
    """Whether x enters the node once, and through operations that keep or reverse its order."""
    while (node := graph.nodes[index]).op != "column":
        with_data = [source for source in node.inputs if graph.nodes[source].has_data]
        is_numerator = node.op == "div" and with_data == [node.inputs[0]]
        if len(with_data) > 1 or not (node.op in _MONOTONE or is_numerator):
            return False
        index = with_data[0]
    return True
