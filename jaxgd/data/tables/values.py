"""Convert values that are already in memory to NumPy arrays of numbers, times or labels.

The input may be a scalar, a nested list, a NumPy or JAX array, or a column of pandas, polars or pyarrow. The result has
the same shape. Each library has its own way to mark a missing value, and `np.asarray` alone would turn some of those
into ordinary numbers. Here a masked or null entry always becomes NaN, NaT or None. Text is never converted to numbers.
"""

import datetime
import decimal
import itertools
import numbers
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxgd.data.tables.cells import NUMBER, kind_of
from jaxgd.data.tables.column import Column
from jaxgd.data.tables.errors import NotANumber, located, quoted
from jaxgd.data.tables.midnight import across_midnight
from jaxgd.data.tables.times import DEFAULT_TIME_STYLE, TimeStyle, are_times, read_times
from jaxgd.errors import InputError
from jaxgd.messages import Message

_FLOAT64 = np.dtype(np.float64)
_DATE_TYPES = (datetime.date, np.datetime64)
_DURATION_TYPES = (datetime.timedelta, np.timedelta64, datetime.time)
_TIME_TYPES = _DATE_TYPES + _DURATION_TYPES
# The most dimensions that NumPy allows. It also ends the search through a list that contains itself.
_MAX_NESTING_DEPTH = 64
# Integer labels are held as int64 if their magnitudes are below this.
_INT64_LIMIT = 2**63


def as_numbers(values: object, what: str) -> np.ndarray:
    """Return `values` as float64 of the same shape, with NaN where one is missing. `what` names them in messages."""
    if type(values) is np.ndarray and values.dtype is _FLOAT64:
        return values
    try:
        return _to_floats(_to_array(values))
    except NotANumber as error:
        raise InputError(located(what, error.message)) from None


def as_column_values(values: object, what: str) -> np.ndarray:
    """Return what `as_numbers` does, but with dates as datetime64, durations as timedelta64, and complex128 allowed."""
    return read_values(values, what).values


def read_values(values: object, what: str) -> Column:
    """Return what `as_column_values` does, with the zone of any dates and whether times of day pass midnight."""
    try:
        return to_column(values)
    except NotANumber as error:
        raise InputError(located(what, error.message)) from None


def to_numbers(column: np.ndarray, origin: str | None = None) -> tuple[np.ndarray, str | None]:
    """Return `column` with durations as seconds and dates as days since `origin`, and return that origin.

    `origin` is an ISO 8601 date. If it is None, dates count from the earliest. Other dtypes pass through unchanged.
    """
    if column.dtype.kind not in "mM":
        return column, origin
    unit, _ = np.datetime_data(column.dtype)
    if unit in ("Y", "M", "generic"):  # NumPy cannot divide these by days or seconds
        column = column.astype(f"{column.dtype.kind}8[s]")
    if column.dtype.kind == "m":
        return column / np.timedelta64(1, "s"), origin
    if origin is None:
        present = column[~np.isnat(column)]
        origin = str(np.datetime_as_string(present.min(), unit="auto")) if present.size else "1970-01-01"
    return (column - np.datetime64(origin)) / np.timedelta64(1, "D"), origin


def to_column(values: object, style: TimeStyle = DEFAULT_TIME_STYLE) -> Column:
    """Return `values` as a `Column` of the same shape, or raise `NotANumber`. `style` applies to times in text."""
    if type(values) is np.ndarray and values.dtype is _FLOAT64:
        return Column(values)
    array = _to_array(values)
    dtype_kind = array.dtype.kind
    if dtype_kind == "M":
        return Column(array, utc_offsets=_utc_offsets(array, _time_zone(values)))
    if dtype_kind == "m":
        return Column(array)
    if dtype_kind == "c":
        return Column(array.astype(np.complex128, copy=False))
    if dtype_kind in "OUT":  # objects, and NumPy's two kinds of string
        return _objects_to_column(array, style)
    return Column(_to_floats(array))


def _objects_to_column(array: np.ndarray, style: TimeStyle) -> Column:
    """Return an array of objects or strings as a `Column`, whose dtype follows from the types of the entries."""
    entries = [None if _is_missing(entry) else entry for entry in array.flat]
    types = set(map(type, entries)) - {type(None)}
    if types and all(map(_is_time_type, types)):
        return _reshaped(_time_objects_to_column(entries, style), array.shape)
    if types and types <= {str, np.str_}:
        cells = [entry or "" for entry in entries]
        if are_times(cells, style):
            return _reshaped(read_times(cells, style), array.shape)
    has_complex = bool(types & {complex, np.complex64, np.complex128})
    if has_complex and all(issubclass(entry_type, numbers.Complex) for entry_type in types):
        flat = np.array([np.nan if entry is None else entry for entry in entries], complex)
        return Column(flat.reshape(array.shape))
    return Column(_to_floats(array))


def _is_time_type(entry_type: type) -> bool:
    return issubclass(entry_type, _TIME_TYPES) or entry_type.__name__ == "Period"  # of pandas


def _reshaped(column: Column, shape: tuple[int, ...]) -> Column:
    offsets = None if column.utc_offsets is None else column.utc_offsets.reshape(shape)
    return column._replace(values=column.values.reshape(shape), utc_offsets=offsets)


def _time_zone(values: object) -> datetime.tzinfo | str | None:
    """Return the time zone in the dtype of a pandas, polars or pyarrow column, or None."""
    dtype = getattr(values, "dtype", getattr(values, "type", None))
    dtype = getattr(dtype, "pyarrow_dtype", dtype)
    return getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None)


def _utc_offsets(dates_in_utc: np.ndarray, zone: datetime.tzinfo | str | None) -> np.ndarray | None:
    """Return local time minus UTC at each date, of shape (rows,), or None if there is no zone."""
    if zone is None:
        return None
    import pandas

    local_dates = pandas.DatetimeIndex(dates_in_utc, tz="UTC").tz_convert(zone).tz_localize(None)
    return local_dates.to_numpy() - dates_in_utc


def _time_objects_to_column(entries: list[Any], style: TimeStyle) -> Column:
    """Return objects such as `datetime`, `time` and `timedelta` as a flat `Column`. None is a missing value."""
    import pandas

    first = next(entry for entry in entries if entry is not None)
    try:
        if isinstance(first, _DURATION_TYPES):
            durations = [str(entry) if isinstance(entry, datetime.time) else entry for entry in entries]
            times = pandas.to_timedelta(durations)
        else:
            dates = [getattr(entry, "start_time", entry) for entry in entries]  # a Period stands for its start
            times = pandas.to_datetime(dates, utc=True).tz_localize(None)
    except (ValueError, TypeError) as error:
        raise NotANumber(
            "these are not all dates or all durations ({cause}).", code="mixed_dates_and_durations", cause=str(error)
        ) from None
    if isinstance(first, datetime.time):
        return across_midnight(times.to_numpy(), entries, style.step_back)

    offsets = [entry.utcoffset() if isinstance(entry, datetime.datetime) else None for entry in entries]
    if all(offset is None for offset in offsets):
        return Column(times.to_numpy())
    for row, (entry, offset) in enumerate(zip(entries, offsets, strict=True)):
        if entry is not None and offset is None:
            raise NotANumber(
                "{cell} has no time zone, though other rows have. Give every row a zone, or none.",
                code="missing_time_zone",
                row=row,
                cell=f"{entry}",
            )
    return Column(times.to_numpy(), utc_offsets=pandas.to_timedelta(offsets).to_numpy())


def to_labels(values: object) -> np.ndarray:
    """Return group labels of shape (rows,): as integers if all are, or else as objects with None for a missing one.

    Whole floats count as integers, since a spreadsheet or a missing value turns a column of integers into floats.
    """
    array = _to_array(values)
    if array.ndim != 1:
        raise NotANumber("group labels need one value per row.", code="labels_not_one_dimensional")
    if array.dtype.kind in "iub":
        return array
    entries = _exact_entries(values, array)
    labels = [None if _is_missing(entry) or (type(entry) is str and not entry) else entry for entry in entries]
    if all(label is None or type(label) is int or (type(label) is float and label.is_integer()) for label in labels):
        labels = [None if label is None else int(label) for label in labels]
        if all(label is not None and abs(label) < _INT64_LIMIT for label in labels):
            return np.array(labels, dtype=np.int64)
    return np.fromiter(labels, dtype=object, count=len(labels))


def _exact_entries(values: object, array: np.ndarray) -> Iterable[Any]:
    """Return the entries of `values`, whose conversion is `array`, with no long integer rounded to a float."""
    if array.dtype.kind in "mM":
        return array
    if array.dtype.kind == "f":
        for method in "to_pylist", "to_list", "tolist":
            if hasattr(values, method):
                return getattr(values, method)()
        if isinstance(values, list) and int in map(type, values):
            return values
    return array.tolist()


def _to_array(values: Any) -> np.ndarray:
    """Return any sequence or column as a plain array, in which a masked or null entry is NaN, NaT or None."""
    if isinstance(values, np.ndarray) and hasattr(values, "mask") and not values.dtype.names:
        return _fill_masked(values)
    is_arrow_categorical = hasattr(getattr(values, "type", None), "index_type")
    if is_arrow_categorical:  # in which a null would get the value of some category
        values = values.cast(values.type.value_type)
    if getattr(getattr(values, "dtype", None), "tz", None):  # pandas dates with a zone, which this gives in UTC
        return np.asarray(values, values.dtype.base)
    try:
        return _list_to_array(values) if isinstance(values, list | tuple) else np.asarray(values)
    except NotANumber:  # from a nested list
        raise
    except (ValueError, TypeError) as error:
        if "inhomogeneous" in str(error):
            raise NotANumber("the rows have different lengths.", code="ragged_array") from None
        raise NotANumber("not an array ({cause}).", code="not_an_array", cause=str(error)) from None


def _fill_masked(masked: Any) -> np.ndarray:
    """Return a masked array as a plain one, with NaN, NaT or None under its mask."""
    data = np.asarray(masked)
    if data.dtype.kind in "fiubc":
        return np.where(masked.mask, np.nan, data)
    return np.where(masked.mask, np.array(None, data.dtype if data.dtype.kind in "mM" else None), data)


def _list_to_array(values: Sequence[object]) -> np.ndarray:
    """Return nested lists or tuples as an array. Strings stay objects, or NumPy would turn [1, "a"] into text."""
    if _holds_nullable_arrays(values):
        values = [None if part is np.ma.masked else _to_array(part)[()] for part in values]
    array = np.asarray(values)
    return np.asarray(values, dtype=object) if array.dtype.kind in "US" else array


def _holds_nullable_arrays(level: Sequence[object]) -> bool:
    """Return whether nested lists hold arrays with a mask or with nulls, which `np.asarray` would lose."""
    for _ in range(_MAX_NESTING_DEPTH):
        types = set(map(type, level))
        if any(hasattr(part_type, "mask") or hasattr(part_type, "null_count") for part_type in types):
            return True
        if not any(issubclass(part_type, list | tuple) for part_type in types):
            break
        level = list(itertools.chain.from_iterable(part for part in level if isinstance(part, list | tuple)))
    return False


def _is_missing(value: object) -> bool:
    """Return whether `value` is None, NaN, NaT, NumPy's masked constant or pandas' NA."""
    if isinstance(value, float | np.floating | np.datetime64 | np.timedelta64 | datetime.datetime):
        return bool(value != value)
    return value is None or value is np.ma.masked or value is getattr(sys.modules.get("pandas"), "NA", None)


def _to_floats(array: np.ndarray) -> np.ndarray:
    """Return `array` as float64 of the same shape, or raise `NotANumber` with the flat index of a bad entry."""
    if array.dtype.kind in "fiub" or np.can_cast(array.dtype, np.float64):  # the second test is for bfloat16
        return array.astype(np.float64, copy=False)
    try:
        floats = [np.nan if _is_missing(entry) else float(entry) if _is_real(entry) else None for entry in array.flat]
    except (OverflowError, ValueError) as error:
        raise NotANumber(
            "a value does not fit a 64-bit float ({cause}).", code="value_out_of_range", cause=str(error)
        ) from None
    if None in floats:
        bad_rows = [row for row, value in enumerate(floats) if value is None]
        # One misspelled number makes a whole column text, so point to that one if there is one.
        row = next((row for row in bad_rows if kind_of(str(array.flat[row])) != NUMBER), bad_rows[0])
        raise NotANumber(why_value_is_not_a_number(array.flat[row]), row=row)
    return np.array(floats, dtype=np.float64).reshape(array.shape)


def _is_real(value: object) -> bool:
    """Return whether `value` is a real number, or an array of no dimensions that holds one."""
    if getattr(value, "shape", None) == () and hasattr(value, "dtype"):
        value = np.asarray(value)[()]
    return isinstance(value, numbers.Real | decimal.Decimal | np.bool_) and not isinstance(value, np.timedelta64)


def why_value_is_not_a_number(value: object) -> Message:
    """Return the cause and the remedy for an object that is not a real number."""
    if isinstance(value, _TIME_TYPES):
        return Message(
            "{value} is a date or a time, not a number. Give numbers here, such as days since the first date.",
            code="time_among_numbers",
            value=value,
        )
    if isinstance(value, str | bytes):
        advice = " Convert the values to numbers first." if kind_of(str(value)) == NUMBER else ""
        return Message("{cell} is text, not a number." + advice, code="text_among_numbers", cell=quoted(value))
    if isinstance(value, numbers.Complex):
        return Message(
            "{value} is a complex number. Fit its real part, its imaginary part or its magnitude.",
            code="complex_number",
            value=value,
        )
    if isinstance(value, list | tuple | np.ndarray):
        return Message(
            "the entries are sequences, perhaps of different lengths. Give one rectangular array.", code="ragged_array"
        )
    return Message(
        "a {type_name} is not a number or an array of numbers.", code="not_a_number", type_name=type(value).__name__
    )
