"""Values that are already in memory, as float64."""

import datetime
import decimal
import numbers
import sys
from typing import Any

import numpy as np

from jaxgd.errors import InputError

_FLOAT64 = np.dtype(np.float64)
_REAL = (numbers.Real, decimal.Decimal, np.bool_)
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
DATE_ADVICE = "Give times as numbers, such as days since the first one."


class NotANumber(InputError):
    """A column holds something other than numbers. `row` is the first place where it does."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


def as_numbers(values: Any, what: str) -> np.ndarray:
    """`values` as a float64 array of the same shape, with NaN where one is missing. `what` names them in messages."""
    try:
        return to_floats(values)
    except NotANumber as error:
        raise InputError(f"{what}: {error}") from None


def to_floats(values: Any) -> np.ndarray:
    if type(values) is np.ndarray and values.dtype is _FLOAT64:
        return values
    array = to_array(values)
    if array.dtype.kind in "fiub" or np.can_cast(array.dtype, np.float64):  # the latter for bfloat16
        return array.astype(np.float64, copy=False)
    if array.dtype.kind in "US":
        # NumPy turns all of [1, "a"] into text, which would blame the wrong entry.
        array = np.asarray(values, dtype=object)
    try:
        floats = [np.nan if is_missing(v) else float(v) if _is_real(v) else None for v in array.flat]
    except (OverflowError, ValueError) as error:
        raise NotANumber(f"a value does not fit a 64-bit float ({error}).") from None
    if None in floats:
        wrong = [row for row, value in enumerate(floats) if value is None]
        # In a column of numerals, the one that is misspelled is the reason why all are text.
        row = next((row for row in wrong if not _spells_number(array.flat[row])), wrong[0])
        raise NotANumber(_complaint(array.flat[row]), row)
    return np.array(floats, dtype=np.float64).reshape(array.shape)


def to_array(values: Any) -> np.ndarray:
    """Any sequence or column as a plain array, in which a masked entry is missing."""
    if isinstance(values, np.ndarray) and hasattr(values, "mask"):
        plain = np.asarray(values)
        return np.where(values.mask, np.nan if plain.dtype.kind in "fiub" else np.array(None), plain)
    try:
        return np.asarray(values)
    except (ValueError, TypeError) as error:
        cause = "the rows have different lengths" if "inhomogeneous" in str(error) else f"not an array ({error})"
        raise NotANumber(f"{cause}.") from None


def is_missing(value: Any) -> bool:
    """Whether `value` is None, NaN, or pandas' or NumPy's mark for a gap."""
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or value is np.ma.masked or value is getattr(sys.modules.get("pandas"), "NA", None)


def _is_real(value: Any) -> bool:
    if getattr(value, "shape", None) == () and hasattr(value, "dtype"):
        value = np.asarray(value)[()]
    return isinstance(value, _REAL) and not isinstance(value, np.timedelta64)


def _spells_number(value: Any) -> bool:
    try:
        float(value if isinstance(value, str) else "")
    except ValueError:
        return False
    return True


def _complaint(value: Any) -> str:
    if isinstance(value, _TIMES):
        return f"{value} is a date or a time, not a number. {DATE_ADVICE}"
    if isinstance(value, str | bytes):
        advice = " Convert the values to numbers first." if _spells_number(value) else ""
        return f"{quoted(value)} is text, not a number.{advice}"
    if isinstance(value, numbers.Complex):
        return f"{value} is a complex number. Fit its real part, its imaginary part or its magnitude."
    if isinstance(value, list | tuple | np.ndarray):
        return "the entries are sequences, perhaps of different lengths. Give one rectangular array."
    return f"a {type(value).__name__} is not a number or an array of numbers."


def quoted(value: object, most: int = 40) -> str:
    """A cell as messages show it: in quotes, on one line, and cut short."""
    text = str(value)
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:most])
    return f'"{shown}{"…" if len(text) > most else ""}"'
