"""Screening the rows of aligned data, whose arrays are (curves or 1, rows, ...).

Most data passes `is_clean`, which costs one sum of squares for each array. Other data goes through `screen_rows`, which
finds three kinds of row that cannot be fitted:

    left out   by `where` or by a weight of zero         dropped silently
    missing    a NaN in any of its arrays                dropped, with a warning if the data is a table or one curve
    invalid    an infinity, an impossible sigma or y     an error, or among many curves the end of its own curve

Each such row becomes absent: its y is set to NaN.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxgd.data.alignment import named_arrays
from jaxgd.data.arrays import Data
from jaxgd.data.noise import inverse_cholesky, weight_from
from jaxgd.data.source import Source
from jaxgd.data.tolerances import EXTREME_MAGNITUDE, MAX_SINGLE_THREAD_DOT
from jaxgd.messages import Message, Option
from jaxgd.model.parameters import Shape

_CORRECT_THE_ROWS = "Correct or remove such rows."
_MARK_AS_MISSING = "Remove such rows, or mark them as missing with NaN or an empty cell."
_USE_POISSON = Message(
    "If y is a count and sigma its root, leave out {option.sigma} and pass {option.loss:poisson}. Otherwise correct "
    "{option.sigma}.",
    code="zero_sigma_remedy",
)


class InvalidRows(NamedTuple):
    """The rows that are invalid for one reason."""

    flags: np.ndarray  # (curves, rows)
    cause: Message  # a clause, such as '"y" is infinite'
    remedy: str  # a sentence


class Screening(NamedTuple):
    """The outcome of `screen_rows`."""

    data: Data  # with finite inputs, the factors on the residuals in `weight`, and a y of NaN for each unusable row
    gaps: dict[str | Option, np.ndarray]  # (curves, rows) flags for the missing values of each array that has any
    invalid: list[InvalidRows]


def is_clean(source: Source, data: Data) -> bool:
    """Return whether the data can be fitted with no screening: no row is left out, missing, invalid or extreme."""
    if source.selected is not None or data.sigma_x or source.validate_y or data.correlated:
        return False
    arrays = (*data.columns, data.y) if data.weight is None else (*data.columns, data.y, data.weight)
    for array in arrays:
        squares = _sums_of_squares(array)  # a NaN or an infinity in the array fails the test below
        smallest = squares if squares.size == 1 else squares.min()
        largest = squares if squares.size == 1 else squares.max()
        if not (smallest > EXTREME_MAGNITUDE**-2 and largest < EXTREME_MAGNITUDE**2):
            return False
    return data.weight is None or data.weight.min() > EXTREME_MAGNITUDE**-1


def _sums_of_squares(array: np.ndarray) -> Any:
    """Return the sum of squares of each curve, as a NumPy scalar or a (curves,) array."""
    if len(array) == 1 and array.size <= MAX_SINGLE_THREAD_DOT:
        return np.vdot(array, array)
    by_curve = array.reshape(len(array), -1)
    return np.einsum("ij,ij->i", by_curve, by_curve)


def screen_rows(source: Source, data: Data) -> Screening:
    """Return the data with each unusable row made absent, and the reasons. `data` is as `alignment` returns it."""
    shape = data.y.shape
    selected = np.ones((1, 1), bool) if source.selected is None else source.selected
    covariance = None
    if data.correlated:  # it can be factorised only once the absent rows are known
        covariance = data.weight[0]
        data = data._replace(weight=None)

    arrays = named_arrays(source, data)
    gaps = _rows_by_name(arrays, np.isnan, shape, selected)
    absent = _union([~selected, *gaps.values()], shape)

    candidates = list(_infinite_values(arrays, shape))
    if data.weight is not None:
        weight = weight_from(source.weighting, data.weight)
        candidates.extend(_impossible_noise(source.weighting, data.weight, weight, ~absent))
        data = data._replace(weight=weight)
        absent = absent | (weight == 0)
    candidates.extend(_negative_sigma_x(data))
    candidates.extend(_impossible_observations(source, data.y))

    # The values in a dropped row do not matter, except that an infinite y is always reported.
    is_checked = ~absent | (np.isinf(data.y) & selected)
    invalid = [rows._replace(flags=flags) for rows in candidates if (flags := rows.flags & is_checked).any()]
    absent = _union([absent, *(rows.flags for rows in invalid)], shape)
    if absent.any():
        data = data.map(_with_finite_rows)._replace(y=np.where(absent, np.nan, data.y))
    if covariance is not None:
        data = data._replace(weight=inverse_cholesky(covariance, absent)[None])
    return Screening(data, gaps, invalid)


def _rows_by_name(
    arrays: Sequence[tuple[str | Option, np.ndarray]], test: np.ufunc, shape: Shape, among: np.ndarray | bool = True
) -> dict[str | Option, np.ndarray]:
    """Return flags for the rows in which `test` holds, under each name that has any. Arrays may share a name."""
    rows: dict[str | Option, np.ndarray] = {}
    for name, array in arrays:
        if (flags := _by_row(test(array), shape) & among).any():
            rows[name] = flags | rows.get(name, False)
    return rows


def _infinite_values(arrays: Sequence[tuple[str | Option, np.ndarray]], shape: Shape) -> Iterator[InvalidRows]:
    for name, flags in _rows_by_name(arrays, np.isinf, shape).items():
        yield InvalidRows(flags, Message('"{name}" is infinite', code="infinite_value", name=name), _MARK_AS_MISSING)


def _impossible_noise(
    keyword: str, noise: np.ndarray, weight: np.ndarray, present: np.ndarray
) -> Iterator[InvalidRows]:
    """Yield the `present` rows whose sigma or weights, in `noise`, give a `weight` that is negative or not finite."""
    flags = _by_row(~np.isfinite(weight) | (weight < 0), present.shape) & present
    if flags.any():
        first = float(np.broadcast_to(noise, flags.shape)[flags][0])
        rule = "must be above zero" if keyword == "sigma" else "cannot be negative"
        cause = Message(
            "{keyword} is {value:g}, but {rule}", code="invalid_noise", keyword=Option(keyword), value=first, rule=rule
        )
        yield InvalidRows(flags, cause, _USE_POISSON if keyword == "sigma" and first == 0 else _CORRECT_THE_ROWS)


def _negative_sigma_x(data: Data) -> Iterator[InvalidRows]:
    flags = _union([_by_row(deviations < 0, data.y.shape) for deviations in data.sigma_x], data.y.shape)
    if flags.any():
        yield InvalidRows(flags, Message("{option.sigma_x} is negative", code="negative_sigma_x"), _CORRECT_THE_ROWS)


def _impossible_observations(source: Source, y: np.ndarray) -> Iterator[InvalidRows]:
    """Yield the rows whose y the likelihood rules out."""
    for reason, flags in (source.validate_y(y) if source.validate_y else {}).items():
        if flags.any():
            cause = reason if isinstance(reason, Message) else Message(reason)
            yield InvalidRows(flags, cause, cause.fields.get("remedy", _CORRECT_THE_ROWS))


def _by_row(flags: np.ndarray, shape: Shape) -> np.ndarray:
    """Return flags of `shape`, which is (curves, rows), for the rows in which any of the `flags` is set."""
    return np.broadcast_to(flags.any(axis=tuple(range(2, flags.ndim))), shape)


def _union(masks: Iterable[np.ndarray], shape: Shape) -> np.ndarray:
    """Return the logical or of the `masks`, broadcast to `shape`."""
    return functools.reduce(np.logical_or, masks, np.zeros(shape, bool))


def _with_finite_rows(array: np.ndarray) -> np.ndarray:
    """Return a (curves, rows, ...) array with each row that is not finite replaced by its curve's first finite row.

    The model is evaluated at absent rows too, and a NaN there would spread through the gradient.
    """
    is_finite = np.isfinite(array).all(axis=tuple(range(2, array.ndim)))
    if is_finite.all():
        return array
    first_finite = np.argmax(is_finite, axis=1)
    row_indices = np.where(is_finite, np.arange(array.shape[1]), first_finite[:, None])
    return array[np.arange(len(array))[:, None], row_indices]
