"""Giving the arrays of a `Source` a curve axis and a common number of rows.

    `align_rows`     y is (rows,)           one curve, or a table that is later split into groups
    `align_curves`   y is (curves, rows)    the Y of `fit_many`

Both return a `Data` whose arrays are (curves or 1, rows, ...). One number for sigma, the weights or sigma_x is repeated
for each row. No value is checked here, and `Data.weight` still holds sigma or the weights as they were given.
"""

import numpy as np

from jaxgd.data.arrays import Data, as_column
from jaxgd.data.inputs import refuse_transposed_x
from jaxgd.data.source import Source
from jaxgd.errors import InputError
from jaxgd.messages import Message, Option
from jaxgd.model.parameters import Shape


def align_rows(source: Source) -> Data:
    """Return the arrays of one table with the shape (1, rows, ...). A covariance matrix is (1, rows, rows)."""
    y = as_column(source.y)
    if y.ndim != 1:
        raise InputError(
            "y must hold one number for each row, but has shape {shape}.{advice}",
            code="y_shape",
            shape=y.shape,
            advice=" To fit each of its rows, use fit_many." if y.ndim == 2 else "",
        )
    noise = None
    if source.noise is not None:
        may_be_covariance = source.weighting == "sigma" and len(y) > 1
        shapes = (y.shape, (len(y), len(y))) if may_be_covariance else (y.shape,)
        noise = _for_each_row(source.noise, source.weighting, shapes)
    columns = tuple(map(as_column, source.columns)) if source.description.kind == "formula" else source.columns
    sigma_x = tuple(
        _for_each_row(deviations, "sigma_x", (column.shape,))
        for deviations, column in zip(source.sigma_x, columns, strict=False)
    )
    data = Data(columns, y, noise, sigma_x)
    for array in (*columns, y if noise is None else noise, *sigma_x):
        if array.shape[:1] != y.shape:
            refuse_transposed_x(array, len(y))
            raise _unequal_lengths(source, data)
    return data.stacked()


def _for_each_row(values: np.ndarray, keyword: str, shapes: tuple[Shape, ...]) -> np.ndarray:
    """Return the `values` of an option in one of the allowed `shapes`, or as a vector whose length is checked later.

    One number is repeated to fill the first of the shapes.
    """
    if values.ndim == 0:
        return np.full(shapes[0], values)
    if values.shape not in shapes:
        values = as_column(values)
    if values.ndim > 1 and values.shape not in shapes:
        raise InputError(
            "{keyword} must hold one number for each row, but has shape {shape}.",
            code="noise_shape",
            keyword=Option(keyword),
            shape=values.shape,
        )
    return values


def _unequal_lengths(source: Source, data: Data) -> InputError:
    lengths = [
        Message("{name} has {length:,}", code="array_length", name=name, length=len(array) if array.ndim else 1)
        for name, array in named_arrays(source, data)
    ]
    return InputError(
        "The data has unequal lengths: {lengths:list}. Each needs one value for each row.",
        code="unequal_lengths",
        lengths=lengths,
    )


def align_curves(source: Source) -> Data:
    """Return the arrays of `fit_many` with the shape (curves or 1, rows, ...), where each row of Y is a curve."""
    y = source.y
    if y.ndim != 2 or not y.size:
        raise InputError(
            "Y must have a row for each curve and a column for each point, but has shape {shape}. "
            "For one curve use fit, and for groups in a table pass {option.by}=.",
            code="batch_shape",
            shape=y.shape,
        )
    noise = None if source.noise is None else _noise_for_each_curve(source.noise, source.weighting, y.shape)
    sigma_x = tuple(_noise_for_each_curve(deviations, "sigma_x", y.shape) for deviations in source.sigma_x)
    columns = tuple(_with_curve_axis(column, "x", y.shape) for column in source.columns)
    return Data(columns, y, noise, sigma_x)


def _noise_for_each_curve(values: np.ndarray, keyword: str, y_shape: Shape) -> np.ndarray:
    """Return the values of an option as (curves or 1, rows). They may also be one number, or (curves, 1)."""
    curves, rows = y_shape
    if values.ndim == 0 or values.shape == (curves, 1):
        return np.broadcast_to(values.reshape(-1, 1), (values.size, rows))
    return _with_curve_axis(values, Option(keyword), y_shape)


def _with_curve_axis(array: np.ndarray, name: str | Option, y_shape: Shape) -> np.ndarray:
    """Return an array of shape (rows, ...) or (curves or 1, rows, ...) in the latter shape."""
    curves, rows = y_shape
    if array.shape[:2] in ((curves, rows), (1, rows)):
        return array
    if array.shape[:1] == (rows,):
        return array[None]
    raise InputError(
        "{name} has shape {shape} and Y has shape {y_shape}, which are unequal lengths. Give {name} one value for "
        "each of the {points:,} points, or a row of them for each curve.{advice}",
        code="unequal_batch_lengths",
        name=name,
        shape=array.shape,
        y_shape=y_shape,
        points=rows,
        advice=" Curves are the rows of Y, so pass Y.T." if array.shape[:1] == (curves,) else "",
    )


def named_arrays(source: Source, data: Data) -> list[tuple[str | Option, np.ndarray]]:
    """Return each array of `data` with its name in messages: that of its column, or the option that gave it."""
    description = source.description
    input_names = ["x"] if description.form == "matrix" else list(description.inputs.values())
    input_names += ["x"] * (len(data.columns) - len(input_names))  # for the index columns of a `Flattening`
    arrays: list[tuple[str | Option, np.ndarray]] = list(zip(input_names, data.columns, strict=False))
    arrays.append((description.target, data.y))
    if data.weight is not None:
        arrays.append((Option(source.weighting), data.weight))
    return arrays + [(Option("sigma_x"), deviations) for deviations in data.sigma_x]
