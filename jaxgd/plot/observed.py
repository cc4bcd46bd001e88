"""The rows that a picture of a fit shows: the fitted ones, or others that the user passes."""

from typing import Any

import numpy as np

from jaxgd.data.prepare import as_column
from jaxgd.data.reuse import inputs_for
from jaxgd.data.source import Given, column_named, is_table, read
from jaxgd.errors import InputError
from jaxgd.io.tables import as_numbers, open_table
from jaxgd.model.formula import parse
from jaxgd.result import Fit
from jaxgd.solve.problem import Data


def rows_of(fit: Fit, data: Any, y: Any) -> Data:
    """Those without a gap."""
    if not isinstance(fit, Fit):
        raise InputError(f"This picture takes a Fit, not a {type(fit).__name__}. For one of many fits, pass fits[i].")
    if data is None and fit.problem is None:
        raise InputError("This fit does not hold its data: a loaded one never does. Pass data=table, or data=x, y=y.")
    rows = fit.rows() if data is None else _given(fit, data, y)
    whole = np.isfinite(rows.y)
    for column in rows.columns:
        whole &= np.isfinite(column).all(axis=tuple(range(1, column.ndim)))
    if not whole.any():
        raise InputError("There is no row to draw: the data is empty, or every row has a gap.")
    return rows if whole.all() else rows.map(lambda array: array[whole])


def _given(fit: Fit, data: Any, y: Any) -> Data:
    columns, observed = inputs_for(fit.estimate.method.description, data)[0], as_column(_observations(fit, data, y))
    if observed.shape != (len(columns[0]),):
        raise InputError(
            f"y needs one number for each of the {len(columns[0]):,} rows, but has shape {observed.shape}."
        )
    return Data(columns, observed)


def _observations(fit: Fit, data: Any, y: Any) -> np.ndarray:
    description = fit.estimate.method.description
    if y is not None and not isinstance(y, str):
        return as_numbers(y, "y")
    if not is_table(data):
        raise InputError("data is not a table, so pass the observations too, as y=.")
    if y is None and description.kind == "formula" and parse(description.text).target:
        return read(description.text, Given(data), frozenset(fit.params) - set(description.inputs)).y
    table = open_table(data, [y or description.target])
    return table.numbers(column_named(table, y or description.target))
