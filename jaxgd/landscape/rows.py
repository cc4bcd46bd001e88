"""The observations that a picture of a fit shows: the fitted ones, or others that the user passes.

`jaxgd.data.new_data` reads the user's data, in the way that the fitted data was read.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxgd.data.arrays import Data
from jaxgd.data.new_data import read_new_rows
from jaxgd.errors import InputError
from jaxgd.inference import prediction
from jaxgd.messages import Message
from jaxgd.results.fit import Fit, internals
from jaxgd.results.fits import Fits


class PlainRows(NamedTuple):
    """The rows of a fit whose y is one real number for each."""

    data: Data  # with no axis of curves
    predicted: np.ndarray  # (rows,)
    is_discounted: np.ndarray  # (rows,): the outliers of a robust loss


class ShapedRows(NamedTuple):
    """The rows of a fit whose y is complex, has several outputs or is an image."""

    inputs: list[np.ndarray]  # each in the shape in which it was given
    observed: np.ndarray  # in the shape of y, with NaN for an entry that was not fitted
    predicted: np.ndarray  # in the same shape


def has_data(result: Fit | Fits) -> bool:
    """Return whether a `result` holds any rows. A loaded one does not, nor does a curve that could not be fitted."""
    return bool(internals(result).model_and_data.parts)


def rows_to_draw(fit: Fit, data: Any, y: ArrayLike | str | None) -> PlainRows:
    """Return the rows of `data` and `y`, which are given as to `jaxgd.fit`, or the fitted rows if `data` is None."""
    fitted = internals(fit)
    if data is None:
        rows = fitted.rows(Message("Pass {option.data}=table, or {option.data}=x, {option.y}=y.", code="pass_data"))
        assert fitted.problem is not None
        rows = rows._replace(sigma_x=fitted.problem.data.curve(0).sigma_x)
    else:
        rows = read_new_rows(fitted.estimate.metadata.description, fit.params, data, y)
    rows = _without_gaps(fit, rows)
    predicted = fitted.model_at(rows.columns)
    outlier_count = 0 if data is not None or fit.discounted is None else len(fit.discounted)
    return PlainRows(data=rows, predicted=predicted, is_discounted=_is_furthest_out(rows, predicted, outlier_count))


def _without_gaps(fit: Fit, rows: Data) -> Data:
    """Return the `rows` that have no gap. A model that mixes rows needs every input, so there a missing y stays."""
    is_complete = rows.has_inputs & np.isfinite(rows.y)
    if not is_complete.any():
        raise InputError("There is no row to draw: the data is empty, or every row has a gap.", code="no_row_to_draw")
    if is_complete.all():
        return rows
    is_kept = is_complete if internals(fit).model_for(rows.columns).row_wise else rows.has_inputs
    return rows._replace(y=np.where(is_complete, rows.y, np.nan)).map(lambda array: array[is_kept])


def _is_furthest_out(rows: Data, predicted: np.ndarray, count: int) -> np.ndarray:
    """Return flags for the `count` rows with the largest weighted residuals.

    These are the rows in `Fit.discounted`. Its indices cannot be used here, since they count the gaps in the data too.
    """
    if not count:
        return np.zeros(len(rows.y), bool)
    distances = np.abs(rows.weighted(rows.y - predicted))
    return distances >= np.sort(np.nan_to_num(distances))[-count]


def shaped_rows_to_draw(fit: Fit, data: Any, y: ArrayLike | str | None) -> ShapedRows:
    """Return what `rows_to_draw` does, for a fit whose y was flattened into rows."""
    fitted = internals(fit)
    predicted = fit.predict(data)
    inputs = prediction.read_inputs(fitted, data)
    flattening = fitted.flattening if inputs.function is None else inputs.function.flattening
    assert flattening is not None
    observed = inputs.reshaped(fitted.rows().y[inputs.wanted]) if data is None else np.asarray(y)
    if observed.shape != predicted.shape:
        raise InputError(
            "Pass the observations as {option.y}=, in the shape of the predictions: {shape}.",
            code="observations_unlike_predictions",
            shape=predicted.shape,
        )
    return ShapedRows(inputs=[np.asarray(array) for array in flattening.inputs], observed=observed, predicted=predicted)
