"""The fitted model of one curve, evaluated at new inputs or at the fitted rows.

Users give inputs in any form that `fit` takes. `read_inputs` turns them into columns of shape (rows, ...), the model
gives a value for each row, and `WantedRows.reshaped` gives those values the shape in which the inputs came.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxgd.data.new_data import flattened_for, inputs_for
from jaxgd.data.restore import binding_of
from jaxgd.inference.fitted import Fitted
from jaxgd.inference.model_and_data import Columns, call_function, require_unchanged
from jaxgd.inference.signature import Signature
from jaxgd.model.formula import coefficient, evaluate
from jaxgd.model.python.function import Function

# A flattening adds this many columns after the user's inputs. The last holds each row's position in the flat y.
_FLATTENING_COLUMNS = 2
_ALL_ROWS = slice(None)


class WantedRows(NamedTuple):
    """The rows at which a result is wanted."""

    columns: Columns
    wanted: np.ndarray | slice  # selects the rows of the result. The others are there for a function that mixes rows
    reshaped: Callable[[np.ndarray], Any]  # gives the values of the wanted rows the shape of the user's inputs
    function: Function | None = None  # bound to the new data, if the columns were flattened from it


def read_inputs(fitted: Fitted, data: Any) -> WantedRows:
    """Return the rows of `data`, which is given as to `fit`. With None they are the fitted rows."""
    if data is None:
        return _fitted_inputs(fitted)
    description = fitted.estimate.metadata.description
    model = fitted.model_and_data.model
    if description.shape and isinstance(model, Function):
        function = flattened_for(description, model, data, fitted.params.values())
        assert function.flattening is not None
        columns = tuple(function.flattening.columns())
        return WantedRows(
            columns, _ALL_ROWS, functools.partial(function.flattening.restored, rows=columns[-1]), function
        )
    columns, shape = inputs_for(description, data)
    return WantedRows(columns, _ALL_ROWS, lambda values: values.reshape(shape)[()])


def _fitted_inputs(fitted: Fitted) -> WantedRows:
    rows = fitted.rows()
    is_fitted = ~np.isnan(rows.y)
    if fitted.flattening is None:
        return WantedRows(rows.columns, is_fitted, np.asarray)
    reshaped = functools.partial(fitted.flattening.restored, rows=rows.columns[-1][is_fitted])
    return WantedRows(rows.columns, is_fitted, reshaped)


def mean_at(fitted: Fitted, inputs: WantedRows) -> np.ndarray:
    """Return the (wanted rows,) predictions, within the range that the likelihood allows for a mean."""
    return fitted.estimate.metadata.likelihood.clip_mean(_model_values(fitted, inputs))[inputs.wanted]


def _model_values(fitted: Fitted, inputs: WantedRows) -> np.ndarray:
    """Return the model at all the rows. A NumPy function is called itself, to give its own values and exceptions."""
    columns = inputs.columns
    function = fitted.model_and_data.model if inputs.function is None else inputs.function
    if isinstance(function, Function) and len(columns[0]) and np.isfinite(fitted.estimate.values).all():
        model = fitted.problem.model if fitted.problem else fitted.model_for(columns, inputs.function)
        if model.translated or model.numerical:
            require_unchanged(fitted.estimate, fitted.model_and_data)
            return call_function(function, fitted.params, columns)
    return fitted.model_at(columns, function=inputs.function)


def predict(fitted: Fitted, data: Any) -> Any:
    """Return the predictions at `data`, or at the fitted rows if that is None, in the shape of the inputs."""
    inputs = read_inputs(fitted, data)
    return inputs.reshaped(mean_at(fitted, inputs))


def residuals(fitted: Fitted) -> np.ndarray:
    """Return observed minus predicted for the fitted rows, in the shape of y."""
    observed = fitted.rows("Subtract predict(x) from your y.").y
    inputs = _fitted_inputs(fitted)
    return inputs.reshaped(observed[inputs.wanted] - mean_at(fitted, inputs))


def components(fitted: Fitted, data: Any) -> dict[str, np.ndarray]:
    """Return each additive term of a formula at `data`, by its text. A function is one term."""
    description = fitted.estimate.metadata.description
    if description.kind != "formula":
        return {description.text: predict(fitted, data)}
    params = fitted.params
    inputs = read_inputs(fitted, data)
    binding = binding_of(description, tuple(params))
    scope: dict[str, Any] = {}
    for name, value in params.items():
        scope[name] = scope[coefficient(name)] = np.float64(value)
    scope.update(zip(binding.inputs, inputs.columns, strict=True))
    # Adding this gives a constant term a value for each row, and gives every term NaN in a row with a gap.
    zero_or_nan = 0 * sum(inputs.columns)
    terms = {label: evaluate(term, scope, np) + zero_or_nan for label, term in binding.terms.items()}
    return {label: inputs.reshaped(values[inputs.wanted]) for label, values in terms.items()}


def signature_of(fitted: Fitted) -> Signature | None:
    """Return the values by which `load` recognises the fitted function. A formula is saved as text, and has none."""
    metadata = fitted.estimate.metadata
    if fitted.problem is None or metadata.description.kind == "formula":
        return metadata.signature
    columns = fitted.rows().columns
    row_wise = fitted.problem.model.row_wise
    if flattening := fitted.flattening:
        if not row_wise and len(flattening.points) != 1:
            return None  # such a function may accept nothing but a whole grid
        columns = columns[:-_FLATTENING_COLUMNS]
    return Signature.of(functools.partial(_one_number_per_row, fitted), columns, row_wise)


def matches_signature(fitted: Fitted, signature: Signature) -> bool:
    """Return whether the function of a loaded fit gives the values that were saved with it."""
    width = fitted.estimate.metadata.description.width
    return signature.matches(functools.partial(_one_number_per_row, fitted), width)


def _one_number_per_row(fitted: Fitted, columns: Columns) -> np.ndarray:
    """Return the (rows,) values of the model. Several outputs of one row are summed, each with another weight."""
    if not fitted.estimate.metadata.description.shape:
        return fitted.model_at(columns)
    function: Any = fitted.model_and_data.model
    outputs = predict(fitted, function.packed(columns)).reshape(len(columns[0]), -1).view(float)
    return outputs @ np.arange(1.0, outputs.shape[1] + 1)
