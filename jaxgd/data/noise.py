"""Reading sigma and weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxgd.data.description import Description
from jaxgd.data.given import Given
from jaxgd.data.inputs import array_columns, column_named
from jaxgd.data.source import Source
from jaxgd.data.tables import (
    Table,
    as_column_values,
    as_numbers,
    to_numbers,
)
from jaxgd.data.time_units import SECONDS_PER_DAY, keeps_its_unit
from jaxgd.errors import InputError
from jaxgd.messages import listed
from jaxgd.model.formula import match_column, names_in
from jaxgd.model.python.flattening import Flattening


def numbers_of(values: Any, what: str, table: Table | None, flattening: Flattening | None = None) -> np.ndarray:
    """From a column's name or from the numbers themselves."""
    if flattening and (len(flattening.shape) > 1 or flattening.is_complex):
        values = numbers_of(values, what, table) if isinstance(values, str) else as_column_values(values, what)
        return flattening.spread(values, what)
    if not isinstance(values, str):
        return as_numbers(values, what)
    if table is None:
        raise InputError(f'{what}="{values}" names a column, but the data is not a table. Pass the values themselves.')
    return table.numbers(column_named(table, values))


def sigma_of_y(values: Any, description: Description, table: Table | None) -> np.ndarray:
    """From a column's name or from the values themselves, which may be durations if y is a time."""
    target = description.formula.target if description.kind == "formula" else ()
    dates = [name for name, _ in description.origins]
    of_dates = any(match_column(name, dates) for name in names_in(target))
    return _deviations(values, "sigma", table, of_dates if keeps_its_unit(target) else None)


def _deviations(values: Any, what: str, table: Table | None, of_dates: bool | None) -> np.ndarray:
    """Standard deviations. A duration is in days `of_dates`, and else in seconds. With None it is refused."""
    if isinstance(values, str):
        column = None if table is None else table.column(column_named(table, values))
    else:
        column = as_column_values(values, what)
    if column is not None and column.dtype == np.float64:
        return column
    if column is None or column.dtype.kind != "m":
        return numbers_of(values, what, table)
    if of_dates is None:
        raise InputError(
            f"{what} is a duration, but the left side has a unit of its own. Give {what} as numbers in that."
        )
    return to_numbers(column)[0] / (SECONDS_PER_DAY if of_dates else 1)


def _errors_in_x(source: Source, given: Given) -> tuple[np.ndarray, ...]:
    """One array for each input. With several inputs, `sigma_x` goes by name, or is shaped as the matrix x."""
    if given.sigma is None:
        raise InputError(
            "sigma_x needs sigma too, since the fit depends on their ratio. Give both, in their own units."
        )
    inputs, errors = source.description.inputs, given.sigma_x
    dated = dict(source.description.origins)
    if not isinstance(errors, Mapping):
        errors = _deviations(errors, "sigma_x", source.table, set(inputs.values()) <= set(dated))
        if len(source.columns) == 1:
            return (errors,)
        errors = array_columns(errors, given.many) if source.table is None and errors.ndim > 1 else {None: errors}
    if not set(errors) <= {*inputs, *inputs.values()} or len(inputs) != len(source.columns):
        raise InputError(
            f'With several inputs sigma_x goes by name, as {{"{next(iter(inputs))}": 0.1}}. They are {listed(inputs)}.'
        )
    return tuple(
        _deviations(errors.get(name, errors.get(column, 0.0)), "sigma_x", source.table, column in dated)
        for name, column in inputs.items()
    )


# A covariance matrix is symmetric to this part of its entries, as one that was computed or printed is.
SYMMETRIC_WITHIN = 1e-6


def weight_from(weighting: str, values: np.ndarray) -> np.ndarray:
    """What multiplies each residual."""
    return 1 / values if weighting == "sigma" else np.sqrt(values)


def inverse_cholesky(covariance: np.ndarray, absent: np.ndarray) -> np.ndarray:
    """The inverse Cholesky factor over the rows that are there, and the identity for the others."""
    if (absent != absent[0]).any():
        raise InputError("With a covariance matrix as sigma, all the curves must have the same points. Fit them apart.")
    covariance = np.where(absent[0] | absent[0, :, None], np.eye(len(covariance)), covariance)
    sigma = np.sqrt(np.diag(covariance))
    correlation = covariance / sigma / sigma[:, None]
    try:
        if not np.all(np.abs(correlation - correlation.T) < SYMMETRIC_WITHIN):
            raise np.linalg.LinAlgError
        return np.tril(np.linalg.inv(np.linalg.cholesky(correlation))) / sigma
    except np.linalg.LinAlgError:
        raise InputError(
            "sigma is a matrix, but no covariance: it must be finite, symmetric and positive definite."
        ) from None


def read_noise(weighting: str, values: Any, description: Description, table: Table | None) -> np.ndarray:
    return sigma_of_y(values, description, table) if weighting == "sigma" else numbers_of(values, weighting, table)
