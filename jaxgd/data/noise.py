"""Reading `sigma`, `weights` and `sigma_x`, and turning them into the factors that whiten the residuals.

    sigma, one for each row        residual / sigma
    weights, one for each row      residual · √weight
    sigma, a covariance C = LLᵀ    L⁻¹ · residuals          (generalised least squares)

Each option may hold numbers or name a column. A standard deviation of a date or a time may also be a duration, which
is converted to the unit of that quantity: days for dates, and seconds otherwise.
"""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from jaxgd.data.description import Description
from jaxgd.data.given import Given
from jaxgd.data.inputs import array_columns, column_named
from jaxgd.data.source import Source, Weighting
from jaxgd.data.tables import Table, as_column_values, as_numbers, to_numbers
from jaxgd.data.time_units import SECONDS_PER_DAY, keeps_its_unit
from jaxgd.data.tolerances import SYMMETRY_TOLERANCE
from jaxgd.errors import InputError
from jaxgd.messages import Message, Option
from jaxgd.model.formula import match_column, names_in
from jaxgd.model.python.flattening import Flattening

# The unit of a quantity, for converting a duration that is given as its standard deviation.
_TimeUnit = Literal["days", "seconds", "unknown"]

_ERRORS_IN_X_NOTE = Message(
    "Errors in x are given by {option.sigma_x}: this is orthogonal distance regression.", code="errors_in_x"
)


def with_noise(source: Source, given: Given) -> Source:
    """Return the source with the values of `sigma` or `weights`, and of `sigma_x`, in the shapes that they have."""
    if given.sigma is not None and given.weights is not None:
        raise InputError(
            "Give {option.sigma} or {option.weights}, not both: sigma is the noise itself, and weights are only "
            "relative.",
            code="sigma_and_weights",
        )
    values = given.weights if given.sigma is None else given.sigma
    if values is not None:
        weighting: Weighting = "weights" if given.sigma is None else "sigma"
        if source.flattening is None:
            noise = read_noise(weighting, values, source.description, source.table)
        else:
            noise = _read_flattened_noise(weighting, values, source.table, source.flattening)
        source = source._replace(weighting=weighting, noise=noise)
    if given.sigma_x is None:
        return source
    description = source.description._replace(notes=(*source.description.notes, _ERRORS_IN_X_NOTE))
    return source._replace(description=description, sigma_x=_read_errors_in_x(source, given))


def read_noise(keyword: str, values: Any, description: Description, table: Table | None) -> np.ndarray:
    """Return the numbers of the option `keyword`, which is "sigma" or "weights", for a fit or for new observations.

    `values` holds them, or names a column of the `table`. The result has the shape that they have.
    """
    if keyword == "sigma":
        return _read_deviations(keyword, values, table, _unit_of_y(description))
    return _read_numbers(keyword, values, table)


def _read_flattened_noise(keyword: str, values: Any, table: Table | None, flattening: Flattening) -> np.ndarray:
    """Return sigma or the weights for a flattened y, with one value for each real number in it."""
    if len(flattening.shape) <= 1 and not flattening.is_complex:  # y is in rows already, and sigma may be a matrix
        return _read_numbers(keyword, values, table)
    array = _read_numbers(keyword, values, table) if isinstance(values, str) else as_column_values(values, keyword)
    return flattening.spread(array, keyword)


def _read_numbers(keyword: str, values: Any, table: Table | None) -> np.ndarray:
    """Return `values` as float64, or the column of the `table` that it names."""
    if not isinstance(values, str):
        return as_numbers(values, keyword)
    if table is None:
        raise InputError(
            "{argument} names a column, but the data is not a table. Pass the values themselves.",
            code="column_without_table",
            argument=Option(keyword, values),
        )
    return table.numbers(column_named(table, values))


def _unit_of_y(description: Description) -> _TimeUnit:
    """Return the unit that y has if it is a time. That of a left side such as ``24*(end - start)`` is unknown."""
    left_side = description.formula.target if description.kind == "formula" else ()
    if not keeps_its_unit(left_side):
        return "unknown"
    date_columns = [name for name, _ in description.origins]
    return "days" if any(match_column(name, date_columns) for name in names_in(left_side)) else "seconds"


def _read_deviations(keyword: str, values: Any, table: Table | None, unit: _TimeUnit) -> np.ndarray:
    """Return standard deviations as float64, with durations converted to the `unit`."""
    if isinstance(values, str):
        column = None if table is None else table.column(column_named(table, values))
    else:
        column = as_column_values(values, keyword)
    if column is not None and column.dtype == np.float64:
        return column
    if column is None or column.dtype.kind != "m":
        return _read_numbers(keyword, values, table)  # which words the error for values that are not numbers
    if unit == "unknown":
        raise InputError(
            "{keyword} is a duration, but the left side has a unit of its own. Give {keyword} as numbers in that.",
            code="duration_in_unknown_unit",
            keyword=Option(keyword),
        )
    seconds, _ = to_numbers(column)
    return seconds / SECONDS_PER_DAY if unit == "days" else seconds


def _read_errors_in_x(source: Source, given: Given) -> tuple[np.ndarray, ...]:
    """Return an array of standard deviations for each input.

    With several inputs, `sigma_x` goes by name or has the shape of the matrix x. An input that it leaves out is exact.
    """
    if given.sigma is None:
        raise InputError(
            "{option.sigma_x} needs {option.sigma} too, since the fit depends on their ratio. Give both, in their own "
            "units.",
            code="sigma_x_without_sigma",
        )
    inputs = source.description.inputs
    date_columns = dict(source.description.origins)

    def read(values: Any, *columns: str) -> np.ndarray:
        are_dates = all(column in date_columns for column in columns)
        return _read_deviations("sigma_x", values, source.table, "days" if are_dates else "seconds")

    if isinstance(given.sigma_x, Mapping):
        by_name: Mapping[str, Any] = given.sigma_x
    else:
        deviations = read(given.sigma_x, *inputs.values())
        if len(source.columns) == 1:
            return (deviations,)
        if source.table is not None or deviations.ndim <= 1:
            raise _sigma_x_needs_names(inputs)
        by_name = array_columns(deviations, given.many)
    if not set(by_name) <= {*inputs, *inputs.values()} or len(inputs) != len(source.columns):
        raise _sigma_x_needs_names(inputs)
    return tuple(read(by_name.get(name, by_name.get(column, 0.0)), column) for name, column in inputs.items())


def _sigma_x_needs_names(inputs: Mapping[str, str]) -> InputError:
    return InputError(
        "With several inputs {option.sigma_x} goes by name, as {example}. They are {inputs:list}.",
        code="sigma_x_needs_names",
        example=Option("sigma_x", {next(iter(inputs)): 0.1}),
        inputs=list(inputs),
    )


def weight_from(keyword: str, values: np.ndarray) -> np.ndarray:
    """Return the factor on each residual: 1/sigma if `keyword` is "sigma", and else the square root of the weights."""
    return 1 / values if keyword == "sigma" else np.sqrt(values)


def inverse_cholesky(covariance: np.ndarray, absent: np.ndarray) -> np.ndarray:
    """Return L⁻¹ of shape (rows, rows), where LLᵀ is the `covariance` of the rows that are present.

    `absent` has (curves, rows) flags. An absent row gets its row and column of the identity matrix. The correlation
    matrix is what is factorised, so that the test of symmetry does not depend on the units of y.
    """
    absent_rows = absent[0]
    if (absent != absent_rows).any():
        raise InputError(
            "With a covariance matrix as {option.sigma}, all the curves must have the same points. Fit them apart.",
            code="covariance_with_unequal_gaps",
        )
    covariance = np.where(absent_rows | absent_rows[:, None], np.eye(len(covariance)), covariance)
    sigma = np.sqrt(np.diag(covariance))
    correlation = covariance / sigma / sigma[:, None]
    if not np.all(np.abs(correlation - correlation.T) < SYMMETRY_TOLERANCE):
        raise _not_a_covariance()
    try:
        return np.tril(np.linalg.inv(np.linalg.cholesky(correlation))) / sigma
    except np.linalg.LinAlgError:
        raise _not_a_covariance() from None


def _not_a_covariance() -> InputError:
    return InputError(
        "{option.sigma} is a matrix, but no covariance: it must be finite, symmetric and positive definite.",
        code="invalid_covariance",
    )
