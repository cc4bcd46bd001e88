"""Curves that can be fitted."""

import functools
from typing import Any, NamedTuple

import numpy as np

from jaxgd.data.arrays import Data, as_column
from jaxgd.data.given import Given
from jaxgd.data.inputs import refuse_columns_by_rows
from jaxgd.data.noise import inverse_cholesky, weight_from
from jaxgd.data.source import Source
from jaxgd.errors import InputError
from jaxgd.messages import counted, listed

# Beyond this size or its inverse, sums of squares of products may overflow, and a curve is solved in other units.
EXTREME = 1e60

# A longer product wakes the threads of BLAS, which then spin on the cores that the descent needs.
ONE_BLAS_THREAD = 8192


class Curves(NamedTuple):
    data: Data  # with a y of NaN for each row that is left out
    codes: np.ndarray | None  # for the groups of a table: each row's group, or −1
    counts: np.ndarray  # of usable rows in each curve
    faults: dict[int, str]  # why a curve cannot be fitted
    warnings: tuple[str, ...]
    whole: bool  # whether every row is there, and of an ordinary size
    # Flags shaped as y, for the rows that are passed to a function which mixes rows, whether or not they are fitted.
    # None if those are just the fitted ones.
    passed: np.ndarray | None = None

    def rows_among(self, rows: np.ndarray) -> np.ndarray:
        """How many of the flagged rows each curve has."""
        if self.codes is None:
            return rows.sum(axis=1)
        return np.bincount(self.codes[rows[0] & (self.codes >= 0)], minlength=len(self.counts))

    @property
    def lengths(self) -> np.ndarray:
        """Of each curve, as a function that mixes rows sees it."""
        return self.counts if self.passed is None else self.rows_among(self.passed)

    def rows_for_model(self, row_wise: bool) -> np.ndarray:
        """Flags shaped as y. An ODE starts at the first time, fitted or not, so it needs the absent rows too."""
        return ~np.isnan(self.data.y) if row_wise or self.passed is None else self.passed


def one_curve(source: Source) -> Curves:
    data = _aligned(source).stacked()
    if _is_ordinary(source, data):
        return Curves(_weighted(source, data), None, np.array(data.y.shape[1:]), {}, (), True)
    passed = data.has_inputs
    data, gaps, wrong = _screened(source, data)
    for cause, rows in wrong.items():
        first, many = source.row_label(int(np.argmax(rows))), counted(int(rows.sum()), "row")
        raise InputError(f"{first}: {cause} ({many} in all). {_remedy(cause)}")
    return Curves(data, None, np.sum(~np.isnan(data.y), axis=1), {}, _dropped(source, gaps), False, passed)


def rows_of_y(source: Source) -> Curves:
    """Each row of Y is a curve. One with an infinity or an impossible sigma is set aside."""
    y = source.y
    if y.ndim != 2 or not y.size:
        raise InputError(
            f"Y must have a row for each curve and a column for each point, but has shape {y.shape}. "
            "For one curve use fit, and for groups in a table pass by=."
        )

    def per_curve(array: np.ndarray, what: str) -> np.ndarray:
        if what != "x" and (array.ndim == 0 or array.shape == (len(y), 1)):
            return np.broadcast_to(array.reshape(-1, 1), (array.size, y.shape[1]))
        if array.shape[:2] in (y.shape, (1, y.shape[1])):
            return array
        if array.shape[:1] == y.shape[1:]:
            return array[None]
        turned = " Curves are the rows of Y, so pass Y.T." if array.shape[:1] == y.shape[:1] else ""
        raise InputError(
            f"{what} has shape {array.shape} and Y has shape {y.shape}, which are unequal lengths. Give {what} one "
            f"value for each of the {y.shape[1]:,} points, or a row of them for each curve.{turned}"
        )

    noise = None if source.noise is None else per_curve(source.noise, source.weighting)
    sigma_x = tuple(per_curve(each, "sigma_x") for each in source.sigma_x)
    data = Data(tuple(per_curve(column, "x") for column in source.columns), y, noise, sigma_x)
    if _is_ordinary(source, data):
        return Curves(_weighted(source, data), None, np.full(len(y), y.shape[1]), {}, (), True)
    passed = data.has_inputs
    data, _, wrong = _screened(source, data)
    faults: dict[int, str] = {}
    for cause, cells in wrong.items():
        if len(y) > 1 and cells.all(axis=0).any():
            raise InputError(f"Point {int(np.argmax(cells.all(axis=0)))} of every curve: {cause}. {_remedy(cause)}")
        faults |= dict.fromkeys(np.flatnonzero(cells.any(axis=1)).tolist(), cause)
    return Curves(data, None, np.sum(~np.isnan(data.y), axis=1), faults, (), False, passed)


def groups_of(source: Source, by: Any) -> tuple[Curves, np.ndarray]:
    """Each distinct label is a curve, in order of first appearance. Also gives the labels."""
    import pandas

    labels, data = source.labels(by), _aligned(source).stacked()
    if np.shape(labels) != data.y.shape[1:]:
        raise InputError(f"by must be a column's name, or one label for each of the {data.y.size:,} rows.")
    if data.correlated:
        raise InputError("With by, sigma holds a value for each row. Fit each group with its own covariance matrix.")
    labels = labels if isinstance(labels, np.ndarray) else np.asarray(labels, object)
    kept = labels if source.selected is None else np.where(source.selected, labels, np.array(None))
    codes, groups = pandas.factorize(kept)
    passed = data.has_inputs
    data, gaps, wrong = _screened(source, data)
    unlabelled = (codes < 0) & (source.selected is None or source.selected)
    gaps |= {by if isinstance(by, str) else "by": unlabelled[None]} if unlabelled.any() else {}
    faults = {
        int(codes[row]): f"{source.row_label(row)}: {cause}"
        for cause, rows in wrong.items()
        for row in np.flatnonzero(rows[0] & (codes >= 0))[::-1].tolist()
    }
    if faults and len(faults) == len(groups):
        raise InputError(f"{faults[0]}. {_remedy(faults[0])}")
    counts = np.bincount(codes[(codes >= 0) & ~np.isnan(data.y[0])], minlength=len(groups))
    if source.selected is not None:  # the rows that it leaves out still belong to their groups
        codes = pandas.Index(groups, dtype=object).get_indexer(pandas.Index(labels.astype(object), dtype=object))
    groups = np.asarray(groups, labels.dtype) if labels.dtype.kind in "iub" else np.asarray(groups)
    return Curves(data, codes, counts, faults, _dropped(source, gaps), False, passed), groups


def _aligned(source: Source) -> Data:
    """The arrays of one table, checked to have one row count. The weight is still as it was given."""
    y, columns = as_column(source.y), source.columns
    if y.ndim != 1:
        many = " To fit each of its rows, use fit_many." if y.ndim == 2 else ""
        raise InputError(f"y must hold one number for each row, but has shape {y.shape}.{many}")

    def per_row(values: np.ndarray, what: str, shapes: tuple[Any, ...]) -> np.ndarray:
        if values.ndim == 0:
            return np.full(shapes[0], values)
        values = values if values.shape in shapes else as_column(values)
        if values.ndim > 1 and values.shape not in shapes:
            raise InputError(f"{what} must hold one number for each row, but has shape {values.shape}.")
        return values

    matrix = (y.shape * 2,) if source.weighting == "sigma" and len(y) > 1 else ()
    noise = None if source.noise is None else per_row(source.noise, source.weighting, (y.shape, *matrix))
    columns = tuple(map(as_column, columns)) if source.description.kind == "formula" else columns
    sigma_x = tuple(
        per_row(each, "sigma_x", (column.shape,)) for each, column in zip(source.sigma_x, columns, strict=False)
    )
    data = Data(columns, y, noise, sigma_x)
    for array in (*columns, y if noise is None else noise, *sigma_x):
        if array.shape[:1] != y.shape:
            refuse_columns_by_rows(array, len(y))
            lengths = (f"{name} has {len(each) if each.ndim else 1:,}" for name, each in _named(source, data))
            raise InputError(f"The data has unequal lengths: {listed(lengths)}. Each needs one value for each row.")
    return data


def _named(source: Source, data: Data) -> list[tuple[str, np.ndarray]]:
    description = source.description
    names = [*(["x"] if description.form == "matrix" else description.inputs.values())]
    named = [*zip(names + ["x"] * len(data.columns), data.columns, strict=False), (description.target, data.y)]
    return [
        *named,
        *[(source.weighting, data.weight)] * (data.weight is not None),
        *(("sigma_x", each) for each in data.sigma_x),
    ]


def _squares(array: np.ndarray) -> Any:
    """Each curve's sum of squares, which is not finite if any value is not."""
    if len(array) == 1 and array.size <= ONE_BLAS_THREAD:
        return np.vdot(array, array)
    return np.einsum("ij,ij->i", *[array.reshape(len(array), -1)] * 2)


def _is_ordinary(source: Source, data: Data) -> bool:
    """The quick test that most data passes: nothing missing, wrong, extreme or left out."""
    return not (source.selected is not None or data.sigma_x or source.validate_y or data.correlated) and _is_tame(data)


def _is_tame(data: Data) -> bool:
    """Whether every number is finite and of a size that can be squared, and every weight is positive."""
    for array in (*data.columns, data.y) if data.weight is None else (*data.columns, data.y, data.weight):
        squares = _squares(array)
        low, high = (squares, squares) if squares.size == 1 else (squares.min(), squares.max())
        if not (low > EXTREME**-2 and high < EXTREME**2):
            return False
    return data.weight is None or data.weight.min() > EXTREME**-1


def _weighted(source: Source, data: Data) -> Data:
    return data if data.weight is None else data._replace(weight=weight_from(source.weighting, data.weight))


def _screened(source: Source, data: Data) -> tuple[Data, dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The data with every unusable row absent; the rows with a gap, by column; and those that are wrong, by cause."""

    def rows(test: np.ndarray) -> np.ndarray:
        return np.broadcast_to(test.any(axis=tuple(range(2, test.ndim))), data.y.shape) & wanted

    wanted = np.ones((1, 1), bool) if source.selected is None else source.selected
    matrix, data = (data.weight[0], data._replace(weight=None)) if data.correlated else (None, data)
    named = _named(source, data)
    gaps = {name: found for name, array in named if (found := rows(np.isnan(array))).any()}
    absent = _any_of([~wanted, *gaps.values()], data.y.shape)
    tests = {f'"{name}" is infinite': np.isinf(array) for name, array in named}
    if data.weight is not None:
        weight = weight_from(source.weighting, data.weight)
        rule = "must be above zero" if source.weighting == "sigma" else "cannot be negative"
        impossible = rows(~np.isfinite(weight) | (weight < 0)) & ~absent
        first = np.broadcast_to(data.weight, data.y.shape)[impossible][:1].tolist() or [0]
        tests[f"{source.weighting} is {first[0]:g}, but {rule}"] = impossible
        data, absent = data._replace(weight=weight), absent | (weight == 0)  # which is how users leave a row out
    tests |= {"sigma_x is negative": _any_of([rows(each < 0) for each in data.sigma_x], data.y.shape)}
    tests |= source.validate_y(data.y) if source.validate_y else {}
    judged = ~absent | rows(np.isinf(data.y))
    wrong = {cause: found for cause, test in tests.items() if (found := rows(test) & judged).any()}
    absent = _any_of([absent, *wrong.values()], data.y.shape)
    if absent.any():
        data = data.map(_repaired)._replace(y=np.where(absent, np.nan, data.y))
    return data if matrix is None else data._replace(weight=inverse_cholesky(matrix, absent)[None]), gaps, wrong


def _any_of(masks: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    return functools.reduce(np.logical_or, masks, np.zeros(shape, bool))


def _repaired(array: np.ndarray) -> np.ndarray:
    """With the curve's first finite row in place of each other one, so that the model can be evaluated everywhere."""
    broken = ~np.isfinite(array).all(axis=tuple(range(2, array.ndim)))
    places = np.where(broken, np.argmin(broken, axis=1)[:, None], np.arange(array.shape[1]))
    return array[np.arange(len(array))[:, None], places] if broken.any() else array


def _remedy(cause: str) -> str:
    if "is infinite" in cause:
        return "Remove such rows, or mark them as missing with NaN or an empty cell."
    if "sigma is 0" in cause:
        return 'If y is a count and sigma its root, leave out sigma and pass loss="poisson". Otherwise correct sigma.'
    if "count is" in cause:
        return "Fit the raw counts, with any background in the model."
    return "Correct or remove such rows."


def _dropped(source: Source, gaps: dict[str, np.ndarray]) -> tuple[str, ...]:
    if not gaps:
        return ()
    rows = np.any(list(gaps.values()), axis=0)
    first, many = source.row_label(int(np.argmax(rows))), counted(int(rows.sum()), "row")
    return (f"Dropped {many} of {rows.size:,} with a missing value in {listed(gaps)}. The first is {first}.",)


def prepare_curves(source: Source, given: Given) -> tuple[Curves, np.ndarray | None]:
    if given.by is not None:
        return groups_of(source, given.by)
    return rows_of_y(source) if given.many else one_curve(source), None
