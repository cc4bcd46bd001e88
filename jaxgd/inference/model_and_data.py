"""What was fitted: the model, and the data as the problems that were solved.

An `Estimate` holds only numbers. Whatever must evaluate the model again, or fit again, also needs a `ModelAndData`.
The curves of a batch are solved in parts, such as one part for each length of curve, and are kept in those parts.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.data.source import ModelMaker
from jaxgd.errors import InputError
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.tolerances import EXACT_FIT_RMSE, MOST_RECHECKED_ROWS, UNCHANGED_TOLERANCE
from jaxgd.model.python.function import Function
from jaxgd.model.python.host import calling
from jaxgd.problem import Problem
from jaxgd.runtime.sizes import CPU_BLOCK
from jaxgd.search.host_trials import arguments_for

# The inputs of a model for one curve: an array of shape (rows, ...) for each.
Columns = tuple[np.ndarray, ...]


class Part(NamedTuple):
    """Curves that were solved together."""

    curve_indices: np.ndarray  # (curves of this part,), rising: the index of each among all the curves
    problem: Problem
    extreme: bool  # whether its numbers are so large or small that it was solved in other units


class JointCurve(NamedTuple):
    """One curve of a joint fit, as a reference to the whole. Its intervals need all the curves to be refitted."""

    estimate: Estimate
    model_and_data: "ModelAndData"
    curve_index: int


class ModelAndData(NamedTuple):
    """The model and the data of a fit. A loaded or unpickled fit has only the model, and no `parts`."""

    model: ModelMaker
    parts: list[Part]
    file: str | None = None  # that the data were read from, so that no output overwrites it
    whole: JointCurve | None = None  # set if this is one curve of a joint fit

    def of(self, curve: int) -> "ModelAndData":
        """Return the model with the data of one curve, or with no data if that curve could not be fitted.

        The curve's absent rows are dropped, unless the model or the noise mixes rows.
        """
        for part in self.parts:
            position = int(np.searchsorted(part.curve_indices, curve))
            if position < len(part.curve_indices) and part.curve_indices[position] == curve:
                problem = part.problem
                data = problem.data.rows(position).stacked() if problem.row_wise else problem.data.curves([position])
                return self._replace(parts=[Part(np.zeros(1, int), problem.on(data), part.extreme)])
        return self._replace(parts=[])


def call_function(function: Function, params: dict[str, Any], columns: Columns) -> np.ndarray:
    """Return the (rows,) values of the user's function itself, and not of its translation to JAX.

    Copies go in and come out, since the function may change its arguments or reuse its result.
    """
    arguments = [np.array(argument)[()] for argument in (*params.values(), *columns)]
    with calling():
        return np.array(function.values(*arguments))


def function_rmse(function: Function, estimate: Estimate, part: Part, position: int) -> float:
    """Return the RMS of the raw residuals that the function itself leaves on the curve at `position` in `part`.

    It is `Estimate.rmse` if the function agrees with the model that was fitted. A long curve is taken in blocks where
    the function allows it, which keeps the arrays in the processor's cache.
    """
    curve = part.curve_indices[position]
    rows = part.problem.data.curve(position)
    block_length = CPU_BLOCK if part.problem.row_wise and not function.flattening else len(rows.y) or 1
    sum_of_squares = 0.0
    for first in range(0, len(rows.y), block_length):
        span = slice(first, first + block_length)
        block = Data(tuple([column[span] for column in rows.columns]), rows.y[span])
        arguments = arguments_for(estimate.metadata.parameters, estimate.values[curve], block)
        residuals = block.y - function.values(*arguments)
        residuals[np.isnan(block.y)] = 0
        sum_of_squares += np.einsum("i,i", residuals, residuals)
    return np.sqrt(np.divide(sum_of_squares, estimate.n[curve]))


def require_unchanged(estimate: Estimate, model_and_data: ModelAndData) -> None:
    """Raise `InputError` if a NumPy function no longer gives the residuals that the first curve had.

    Call it before that function is used again. A fit keeps a copy of the function, but the copy shares classes, other
    libraries' objects and large arrays with the user's program, which may have changed them.
    """
    function = model_and_data.model
    if not (isinstance(function, Function) and model_and_data.parts):
        return
    part = model_and_data.parts[0]
    fitted_rmse = estimate.rmse[part.curve_indices[0]]
    if not (np.isfinite(fitted_rmse) and _can_recheck(part)):
        return

    def measure_rmse() -> float:
        with calling():
            return function_rmse(function, estimate, part, 0)

    rmse = measure_rmse()
    tolerance = UNCHANGED_TOLERANCE * (fitted_rmse + EXACT_FIT_RMSE * np.nanmax(np.abs(part.problem.data.y[0])))
    if abs(rmse - fitted_rmse) <= tolerance:
        return
    draws_random_numbers = not np.array_equal(rmse, measure_rmse(), equal_nan=True)
    if not draws_random_numbers:
        raise InputError(
            "{function} no longer gives the values that were fitted, so a class, an object or a large array that it "
            "reads has been changed. Put that back as it was, or fit again.",
            code="function_changed",
            function=estimate.metadata.description.text,
        )


def _can_recheck(part: Part) -> bool:
    """Return whether the model is a NumPy function whose RMSE can be measured again, cheaply and in this process."""
    problem = part.problem
    is_numpy_function = problem.model.translated or problem.model.numerical
    is_small = problem.data.y.shape[1] <= MOST_RECHECKED_ROWS
    return bool(is_numpy_function and is_small and not part.extreme and not problem.distributed)
