"""Poles of a fitted curve: where it goes to infinity among the rows, or just beyond them.

A model with a denominator can use a pole to reach a few stray rows and leave the rest of the curve as it was. That
lowers the MSE and leaves no pattern, yet the curve is useless nearby. Rational approximation knows this as a spurious
pole, or Froissart doublet. A pole that shapes the whole curve, as in the Curie–Weiss law, is what its model is for.

The method has three steps, all in NumPy:
1. The model's graph gives the factors of its denominators that can change sign along x.
2. Each is evaluated on a grid over the rows, and each change of sign is narrowed to a zero.
3. The curve just beside a zero shows whether that is a pole, and gives the pole's own term. The pole is spurious if
   that term is small along the curve as a whole, and stands out of the noise in only a few rows.

A *lane* is the end of one descent, with the (lanes, p) `params`, on the curve ``curves[lane]``. An array of x has a
first axis with an entry for each lane, or with one entry if the lanes share their rows.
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

# A zero is a pole if the curve beside it is over this many times the largest y. That of sin(x)/x is not.
_POLE_HEIGHT_RATIO = 2
# Each round narrows the cell that holds a zero by this factor,
_SECTIONS = 4
# and so many rounds narrow it by 2⁵², which is to its rounding.
_ROUNDS = 26


class Poles(NamedTuple):
    """The poles of the curves of some lanes. Each array is (lanes,)."""

    is_among_rows: np.ndarray  # whether any pole lies between the first row and the last
    spurious_at: np.ndarray  # the x of a spurious pole, or NaN


class _Denominator(NamedTuple):
    """A factor of something that the model divides by."""

    node: int  # its index in the model's graph
    is_monotone: bool  # in x, so that the two ends of a range show whether it has a zero there


def may_have_poles(problem: Problem) -> bool:
    """Return whether the model has one input, and divides by something that its parameters can make zero along it."""
    columns = problem.data.columns
    return len(columns) == 1 and columns[0].ndim == 2 and not problem.distributed and bool(_denominators(problem.model))


def poles_of(problem: Problem, ends: Solution, curves: np.ndarray) -> Poles:
    """Return the poles of the curve that each of the `ends` gives, in or near the rows of ``curves[lane]``."""
    poles = Poles(is_among_rows=np.zeros(len(ends), bool), spurious_at=np.full(len(ends), np.nan))
    if not may_have_poles(problem):
        return poles
    first_x, last_x = _x_ranges(problem, ends, curves)
    low, high = _with_surroundings(first_x, last_x)
    for denominator in _denominators(problem.model):
        grid = np.linspace(low, high, 2 if denominator.is_monotone else POLE_GRID_POINTS, axis=1)
        lanes, zeros = _zeros(problem, denominator.node, ends.params, grid)
        if len(lanes):
            is_pole, is_spurious = _classify_zeros(problem, ends[lanes], curves[lanes], zeros)
            is_inside = (zeros > _select(first_x, lanes)) & (zeros < _select(last_x, lanes))
            poles.is_among_rows[lanes[is_pole & is_inside]] = True
            poles.spurious_at[lanes[is_spurious]] = zeros[is_spurious]
    return poles


def _select(array: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the entries of `array` at `indices`, or its one entry if that is shared."""
    return array if len(array) == 1 else array[indices]


def _x_ranges(problem: Problem, ends: Solution, curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest x among the rows that are present, each as (lanes or 1,)."""
    x = _select(problem.data.columns[0], curves)
    if np.any(ends.n < x.shape[1]):
        x = np.where(np.isnan(_select(problem.data.y, curves)), np.nan, x)
    return np.fmin.reduce(x, axis=1), np.fmax.reduce(x, axis=1)


def _with_surroundings(first_x: np.ndarray, last_x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the low and the high end of the range in which a pole is near the rows from `first_x` to `last_x`.

    The range never crosses zero unless the rows do. So the pole of a saturation curve, at a negative x, is never near.
    """
    span = last_x - first_x
    scale_below = np.where(first_x >= 0, np.minimum(span, first_x), span)
    scale_above = np.where(last_x <= 0, np.minimum(span, -last_x), span)
    return first_x - POLE_REACH * scale_below, last_x + POLE_REACH * scale_above


def _as_function(problem: Problem, node: int, params: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a `node` of the model's graph as a function from a (lanes or 1, points) x to (lanes, points) values."""
    graph = problem.model.graph
    parameter_values = [*params.T[:, :, None], *problem.fixed]
    input_nodes = [index for index, candidate in enumerate(graph.nodes) if candidate.op == "column"]
    return lambda x: graph.value(node, parameter_values, dict.fromkeys(input_nodes, x), np.asarray)


def _zeros(problem: Problem, node: int, params: np.ndarray, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lane and the x of each change of sign of a `node`, between points of the (lanes or 1, points) `grid`.

    Both arrays have an entry for each zero, so a lane may appear several times or not at all.
    """
    values = _as_function(problem, node, params)(grid)
    lanes, cells = np.nonzero(values[:, :-1] * values[:, 1:] < 0)
    if not len(lanes):
        return lanes, np.zeros(0)
    grid = np.broadcast_to(grid, values.shape)
    function = _as_function(problem, node, params[lanes])
    left_sign = np.sign(values[lanes, cells, None])

    def has_left_sign(x: np.ndarray) -> np.ndarray:
        return np.sign(function(x)) == left_sign

    zeros = last_where(has_left_sign, grid[lanes, cells], grid[lanes, cells + 1], sections=_SECTIONS, rounds=_ROUNDS)
    return lanes, zeros


def _classify_zeros(
    problem: Problem, ends: Solution, curves: np.ndarray, zeros: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each zero of a denominator is a pole, and whether it is a spurious one. Each has a lane."""
    data = problem.likelihood.as_least_squares(problem.data.curves(curves))
    curve = _as_function(problem, problem.model.graph.output, ends.params)
    x = np.where(np.isnan(data.y), np.nan, data.columns[0])
    pole_x = zeros[:, None]
    step = BESIDE_POLE * (np.nanmax(x, axis=1, keepdims=True) - np.nanmin(x, axis=1, keepdims=True))
    left_value = curve(pole_x - step)
    right_value = curve(pole_x + step)
    height = np.fmax(np.abs(left_value), np.abs(right_value))[:, 0]
    is_pole = height > _POLE_HEIGHT_RATIO * np.nanmax(np.abs(data.y), axis=1)

    # The principal part of the Laurent series, for a pole of the first order (which is odd) or the second (even).
    nearness = step / (x - pole_x)
    pole_term = (right_value - left_value) / 2 * nearness + (right_value + left_value) / 2 * nearness**2
    is_small = _interquartile_range(pole_term) < SPURIOUS_POLE_SHARE * _interquartile_range(curve(x))
    effect = np.abs(pole_term - _quantile(pole_term, 0.5)[:, None]) * (1 if data.weight is None else data.weight)
    affected_rows = np.sum(effect > SPURIOUS_POLE_DEVIATIONS * np.sqrt(ends.mse)[:, None], axis=1)
    return is_pole, is_pole & is_small & (affected_rows <= SPURIOUS_POLE_ROWS)


def _quantile(values: np.ndarray, fraction: float) -> np.ndarray:
    """Return the (lanes,) quantiles of (lanes, rows) `values`, without NaNs. `np.nanquantile` would loop in Python."""
    counts = np.sum(~np.isnan(values), axis=1, keepdims=True)
    ranks = np.rint(fraction * (counts - 1)).astype(int)
    return np.take_along_axis(np.sort(values, axis=1), ranks, axis=1)[:, 0]


def _interquartile_range(values: np.ndarray) -> np.ndarray:
    return _quantile(values, 0.75) - _quantile(values, 0.25)


@once_per_model
def _denominators(model: Model) -> list[_Denominator]:
    """Return the factors of all that the model divides by, if they hold x and a free parameter and can change sign."""
    graph = model.graph
    if not (model.row_wise and graph.in_numpy):
        return []
    never_negative = _never_negative_nodes(graph)
    pending = _divisors(graph)
    factors = set()
    while pending:
        index = pending.pop()
        node = graph.nodes[index]
        if not (node.has_data and node.parameters):
            continue
        if node.op in _ZERO_WITH_AN_OPERAND:
            pending += set(node.inputs)
        elif index not in never_negative:
            factors.add(index)
    return [_Denominator(node=index, is_monotone=_is_monotone(graph, index)) for index in sorted(factors)]


def _divisors(graph: Graph) -> list[int]:
    """Return the indices of the nodes that the model divides by, or raises to a negative whole power."""
    nodes = (graph.nodes[index] for index in graph.ancestry(graph.output))
    return [node.inputs[-1] for node in nodes if node.op == "div" or (node.op == "integer_pow" and node.value < 0)]


def _never_negative_nodes(graph: Graph) -> set[int]:
    """Return the indices of the nodes that no parameters can make negative, such as 1 + x² and 1 + exp(x)."""
    indices: set[int] = set()
    for index, node in enumerate(graph.nodes):
        is_such_a_constant = node.op == "constant" and node.value >= 0
        is_even_power = node.op == "integer_pow" and node.value % 2 == 0
        is_made_of_such_nodes = node.op in ("add", "mul", "div") and indices.issuperset(node.inputs)
        if node.op in _NEVER_NEGATIVE or is_such_a_constant or is_even_power or is_made_of_such_nodes:
            indices.add(index)
    return indices


def _is_monotone(graph: Graph, index: int) -> bool:
    """Return whether x enters the node at `index` once, and through operations that keep or reverse its order."""
    while (node := graph.nodes[index]).op != "column":
        operands_with_x = [operand for operand in node.inputs if graph.nodes[operand].has_data]
        has_x_in_numerator = node.op == "div" and operands_with_x == [node.inputs[0]]
        if len(operands_with_x) > 1 or not (node.op in _MONOTONE or has_x_in_numerator):
            return False
        index = operands_with_x[0]
    return True
