"""Noise-free data for the test of nesting: the problems of a larger fit, with a smaller fit's curve as their y.

The rows are those that were fitted. A loaded fit does not hold them, so rows are then made up within its ranges.
"""

from typing import NamedTuple

import numpy as np

from jaxgd.backend import devices
from jaxgd.data.arrays import Data
from jaxgd.errors import InputError
from jaxgd.inference.fitted import Fitted
from jaxgd.inference.model_and_data import Part
from jaxgd.inference.tolerances import MADE_UP_ROWS
from jaxgd.problem import Problem
from jaxgd.runtime.evaluate import evaluate


class NoiseFreeTarget(NamedTuple):
    """Some curves of the larger fit, as a problem of least squares whose y is the smaller fit's prediction."""

    problem: Problem
    larger_curves: np.ndarray  # (curves,): the index of each in the larger fit
    smaller_curves: np.ndarray  # (curves,): the first curve of the smaller fit that gave each its y


def noise_free_targets(smaller: Fitted, larger: Fitted) -> list[NoiseFreeTarget]:
    """Return targets that hold all the curves of the `larger` fit, or raise `InputError` if no rows suit both fits."""
    if smaller.model_and_data.parts and larger.model_and_data.parts:
        return _on_fitted_rows(smaller, larger)
    return [_on_made_up_rows(smaller, larger)]


def _input_columns(fitted: Fitted) -> list[str]:
    """Return the name that each input has in the data."""
    return list(fitted.estimate.metadata.description.inputs.values())


# The fitted rows


def _on_fitted_rows(smaller: Fitted, larger: Fitted) -> list[NoiseFreeTarget]:
    """Return a target for each part of the larger fit.

    The two fits may group and order the same rows differently, so rows are paired by their rank in y and the inputs.
    """
    common_inputs = [name for name in _input_columns(smaller) if name in _input_columns(larger)]
    rank_in_larger = np.argsort(_row_order(larger, common_inputs))
    partners = _row_order(smaller, common_inputs)[rank_in_larger]  # for each row of the larger fit

    smaller_parts = smaller.model_and_data.parts
    predictions = _flatten_rows(smaller_parts, [_predictions(smaller, part) for part in smaller_parts])
    curve_of_row = _flatten_rows(smaller_parts, [part.curve_indices[:, None] for part in smaller_parts])

    parts = larger.model_and_data.parts
    y_by_part = _unflatten_rows(parts, predictions[partners])
    curves_by_part = _unflatten_rows(parts, curve_of_row[partners])
    targets = []
    for part, y, curves in zip(parts, y_by_part, curves_by_part, strict=True):
        problem = part.problem.as_least_squares(np.arange(part.problem.curve_count))
        problem = problem.on(problem.data._replace(y=y))
        smaller_curves = np.nanmin(curves, axis=1).astype(int)
        targets.append(NoiseFreeTarget(problem, larger_curves=part.curve_indices, smaller_curves=smaller_curves))
    return targets


def _predictions(fitted: Fitted, part: Part) -> np.ndarray:
    problem = part.problem
    return evaluate(problem.model, fitted.estimate.values[part.curve_indices], problem.data.columns, problem.devices)


def _row_order(fitted: Fitted, inputs: list[str]) -> np.ndarray:
    """Return the indices that sort the flattened rows by y, then by these `inputs`, and then by curve.

    An input with several numbers in each row is passed over.
    """
    parts = fitted.model_and_data.parts
    keys = [[part.curve_indices[:, None] for part in parts]]  # the last key counts most
    if fitted.estimate.metadata.description.form != "matrix":
        for index in map(_input_columns(fitted).index, inputs):
            column_by_part = [part.problem.data.columns[index] for part in parts]
            if column_by_part[0].ndim == 2:
                keys.append(column_by_part)
    keys.append([part.problem.data.y for part in parts])
    return np.lexsort([_flatten_rows(parts, key) for key in keys])


def _flatten_rows(parts: list[Part], arrays: list[np.ndarray]) -> np.ndarray:
    """Return one number for each fitted row of all the `parts`, from an array for each that broadcasts to its y."""
    flattened = []
    for part, array in zip(parts, arrays, strict=True):
        is_present = ~np.isnan(part.problem.data.y)
        flattened.append(np.broadcast_to(array, is_present.shape)[is_present])
    return np.concatenate(flattened)


def _unflatten_rows(parts: list[Part], values: np.ndarray) -> list[np.ndarray]:
    """Return an array shaped as each part's y, with the `values` in its fitted rows and NaN in the others."""
    arrays = []
    first = 0
    for part in parts:
        array = part.problem.data.y.copy()
        is_present = ~np.isnan(array)
        count = int(is_present.sum())
        array[is_present] = values[first : first + count]
        arrays.append(array)
        first += count
    return arrays


# Made-up rows


def _on_made_up_rows(smaller: Fitted, larger: Fitted) -> NoiseFreeTarget:
    """Return one target for all the curves, with inputs that are drawn over the ranges of the larger fit."""
    inputs = _input_columns(larger)
    smaller_inputs = _input_columns(smaller)
    if len(smaller_inputs) == len(inputs) == 1:  # a lone input is the same one, whatever it is called
        smaller_inputs = inputs
    ranges = larger.data_summary.ranges
    curves = np.arange(len(larger.estimate))
    is_flattened = smaller.estimate.metadata.description.shape or larger.estimate.metadata.description.shape
    has_inputs = set(smaller_inputs) <= set(inputs) and not np.isnan(ranges).any()
    if is_flattened or not has_inputs or len(smaller.estimate) not in (1, len(curves)):
        raise InputError(
            "A loaded fit holds no rows, and none can be made up that suit both. Fit them again.",
            code="no_rows_for_nesting",
        )

    columns = _random_columns(ranges)
    device = devices.choose(None, MADE_UP_ROWS)
    smaller_columns = [columns[inputs.index(name)] for name in smaller_inputs]
    smaller_curves = curves % len(smaller.estimate)
    smaller_model = smaller.model_for(tuple(column[0] for column in smaller_columns))
    y = evaluate(smaller_model, smaller.estimate.values[smaller_curves], smaller_columns, device)

    model = larger.model_for(tuple(column[0] for column in columns))
    low, high = larger.estimate.metadata.bounds
    fixed = larger.estimate.values[0, model.size :]
    problem = Problem(model=model, data=Data(columns, y), fixed=fixed, low=low, high=high, devices=device)
    return NoiseFreeTarget(problem, larger_curves=curves, smaller_curves=smaller_curves)


def _random_columns(ranges: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return a (curves, rows) column for each input, uniform over its entry in the (curves, inputs, 2) `ranges`."""
    fractions = np.random.default_rng(0).random((ranges.shape[1], MADE_UP_ROWS))
    fractions[0].sort()  # an ODE solver wants its times in order
    lows = ranges[..., :1]
    widths = ranges[..., 1:] - lows
    return tuple(lows[:, index] + widths[:, index] * of_input for index, of_input in enumerate(fractions))
