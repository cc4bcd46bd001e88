"""Finding columns."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxgd.data.tables import (
    Table,
    as_column_values,
    as_numbers,
)
from jaxgd.errors import InputError
from jaxgd.messages import listed
from jaxgd.model.formula import match_column


def is_table(data: Any) -> bool:
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    if isinstance(data, dict | str | os.PathLike | Table | Mapping):
        return True
    return hasattr(data, "columns") or hasattr(data, "column_names")


def column_named(table: Table, name: str) -> str:
    if (found := match_column(name, table.names)) is None:
        raise table.missing(name)
    return found


def array_columns(x: np.ndarray, many: bool = False) -> dict[str, np.ndarray]:
    """A formula's names for a bare array: x, or x1, x2 and so on for the columns of a matrix."""
    if x.ndim < 2 + many:
        return {"x": x}
    return {"x": x[..., 0]} if x.shape[-1] == 1 else {f"x{at + 1}": x[..., at] for at in range(x.shape[-1])}


def _observations(y: Any, table: Table | None, may_be_complex: bool = False) -> np.ndarray:
    if y is None:
        raise InputError(
            "There is nothing to fit to. Pass y as the third argument"
            + (', or name its column, as in "signal ~ a*x + b" or y="signal".' if table else ", after x.")
        )
    if isinstance(y, str) and table is not None:
        name = column_named(table, y)
        return table.column(name) if may_be_complex and np.iscomplexobj(table.column(name)) else table.numbers(name)
    if may_be_complex and (values := as_column_values(y, "y")).dtype.kind in "fc":
        return values
    return as_numbers(y, "y")


def refuse_columns_by_rows(x: np.ndarray, rows: int) -> None:
    if x.ndim == 2 and len(x) != rows == x.shape[1]:
        raise InputError(
            f"x has shape {x.shape}, which is (columns, rows) as curve_fit takes it. Here rows come first: "
            "pass np.transpose(x), and use x[:, 0] for the first column."
        )


def function_columns(form: str, columns: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    if form != "matrix":
        return tuple(columns)
    if len({len(column) for column in columns}) > 1:
        raise InputError(f"The columns have unequal lengths: {listed(len(column) for column in columns)}.")
    return (np.column_stack(columns),)
