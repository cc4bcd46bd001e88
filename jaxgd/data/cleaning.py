"""Checks the arrays of a fit, and drops the rows that have a gap."""

from typing import Any, NamedTuple

import numpy as np

from jaxgd.data.source import Source, refuse_columns_by_rows
from jaxgd.errors import InputError, counted, listed
from jaxgd.solve.problem import Data


class Cleaned(NamedTuple):
    rows: Data
    kept: np.ndarray | None = None  # each row's place in the data as given, unless none was dropped
    doubts: tuple[str, ...] = ()


def noise_column(source: Source, sigma: Any, weights: Any) -> tuple[str, np.ndarray] | None:
    if sigma is not None and weights is not None:
        raise InputError("Give sigma or weights, not both: sigma is the noise itself, and weights are only relative.")
    what, given = ("weights", weights) if sigma is None else ("sigma", sigma)
    return None if given is None else (what, source.column(given, what))


def weight_from(what: str, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What multiplies each residual, and where the values are not allowed."""
    with np.errstate(all="ignore"):
        weight = 1 / values if what == "sigma" else np.sqrt(values)
    return weight, (values < 0) | np.isinf(values) | np.isinf(weight)


def as_column(array: np.ndarray) -> np.ndarray:
    return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array


def aligned(source: Source, noise: tuple[str, np.ndarray] | None) -> tuple[Data, list[str]]:
    """The arrays with one row count, and their names in the order of `Rows`. The weight is still as given."""
    y, description = as_column(source.y), source.description
    if y.ndim != 1:
        many = " To fit each of its rows, use fit_many." if y.ndim == 2 else ""
        raise InputError(f"y must hold one number for each row, but has shape {y.shape}.{many}")
    columns = tuple(map(as_column, source.columns)) if description.kind == "formula" else source.columns
    names = ["x"] if description.form == "matrix" else list(description.inputs.values())
    names, arrays = [*names, description.target], [*columns, y]
    if noise is not None:
        values = np.full(len(y), noise[1]) if noise[1].ndim == 0 else as_column(noise[1])
        if values.ndim != 1:
            raise InputError(f"{noise[0]} must hold one number for each row, but has shape {values.shape}.")
        names, arrays = [*names, noise[0]], [*arrays, values]
    for array in arrays:
        if array.shape[:1] != y.shape:
            refuse_columns_by_rows(array, len(y))
            lengths = (f"{name} has {len(a) if a.ndim else 1:,}" for name, a in zip(names, arrays, strict=True))
            raise InputError(f"The data has unequal lengths: {listed(lengths)}. Each needs one value for each row.")
    return Data(columns, y, None if noise is None else arrays[-1]), names


def clean(source: Source, noise: tuple[str, np.ndarray] | None, excused: np.ndarray | None = None) -> Cleaned:
    """Rows that are `excused` are not checked: the caller will not use them."""
    rows, names = aligned(source, noise)
    if excused is not None and excused.any():
        rows = rows.map(lambda array: np.where(excused.reshape(-1, *[1] * (array.ndim - 1)), 1.0, array))
    arrays = [*rows.columns, rows.y] if noise is None else [*rows.columns, rows.y, rows.weight]
    gaps: dict[str, np.ndarray] = {}
    for name, array in zip(names, arrays, strict=True):
        if np.count_nonzero(np.isfinite(array)) == array.size:
            continue
        cells = array.reshape(len(array), -1)
        if (infinite := np.isinf(cells).any(axis=1)).any():
            raise InputError(
                f'{source.place(int(np.argmax(infinite)))}: "{name}" is infinite '
                f"({counted(int(infinite.sum()), 'row')} in all). "
                "Remove such rows, or mark them as missing with NaN or an empty cell."
            )
        if (missing := np.isnan(cells).any(axis=1)).any():
            gaps[name] = missing

    dropped = np.any(list(gaps.values()), axis=0) if gaps else None
    doubts = (
        ()
        if dropped is None
        else (dropped_rows(int(dropped.sum()), len(dropped), gaps, source.place(int(np.argmax(dropped)))),)
    )
    if noise is not None:
        weight, wrong = weight_from(noise[0], rows.weight)
        if (wrong := wrong if dropped is None else wrong & ~dropped).any():
            row = int(np.argmax(wrong))
            rule = "must be above zero" if noise[0] == "sigma" else "cannot be negative"
            raise InputError(
                f"{source.place(row)}: {noise[0]} is {rows.weight[row]:g}, but {rule}. Correct or remove the row."
            )
        rows = rows._replace(weight=weight)
        if not weight.all():  # a weight of zero is how users leave a row out
            dropped = weight == 0 if dropped is None else dropped | (weight == 0)
    if dropped is None:
        return Cleaned(rows)
    kept = np.flatnonzero(~dropped)
    return Cleaned(rows.map(lambda array: array[kept]), kept, doubts)


def dropped_rows(count: int, total: int, names: Any, first: str) -> str:
    return (
        f"Dropped {counted(count, 'row')} of {total:,} with a missing value in {listed(names)}. The first is {first}."
    )


def refuse_rows(source: Source, rows: Data, kept: np.ndarray | None, impossible: np.ndarray) -> None:
    """Raise if there are rows at which no parameters can make the model finite."""
    if len(impossible):
        row, names = int(impossible[0]), source.description.inputs.values()
        inputs = listed(f"{name} = {column[row]}" for name, column in zip(names, rows.columns, strict=False))
        raise InputError(
            f"{source.place(row if kept is None else int(kept[row]))}: the model is not finite where {inputs} "
            f"({counted(len(impossible), 'row')} in all). Remove such rows, or change the model."
        )


def require_rows(rows: int, parameters: int, doubts: tuple[str, ...]) -> None:
    if rows < max(parameters, 1):
        cause = f"There are fewer rows ({rows}) than parameters ({parameters}). Add data, or fix some parameters."
        raise InputError(" ".join([cause if rows else "The data is empty: there is no row to fit.", *doubts]))
