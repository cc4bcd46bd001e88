"""Values that are already in memory, as arrays in which nothing that was missing has become a value."""

import datetime
import decimal
import itertools
import numbers
import sys
from typing import Any

import numpy as np

from jaxgd.data.tables import cells
from jaxgd.data.tables.cells import NotANumber, quoted
from jaxgd.data.tables.column import Column
from jaxgd.data.tables.durations import across_midnight
from jaxgd.data.tables.times import UNSTATED, TimeStyle, are_times, read_times
from jaxgd.errors import InputError

_FLOAT64 = np.dtype(np.float64)
_DATES, _DURATIONS = (datetime.date, np.datetime64), (datetime.timedelta, np.timedelta64, datetime.time)
DATE_ADVICE = "Give numbers here, such as days since the first date."


def as_numbers(values: Any, what: str) -> np.ndarray:
    """`values` as a float64 array of the same shape, with NaN where one is missing. `what` names them in messages."""
    if type(values) is np.ndarray and values.dtype is _FLOAT64:
        return values
    try:
        return _floats(_array(values))
    except NotANumber as error:
        raise InputError(f"{what}: {error}") from None


def as_column_values(values: Any, what: str) -> np.ndarray:
    """As `as_numbers`, but dates are datetime64, durations timedelta64 and complex numbers complex128."""
    return read_values(values, what).values


def read_values(values: Any, what: str) -> Column:
    """As `as_column_values`, with the zone of dates and whether times pass midnight."""
    try:
        return to_column(values)
    except NotANumber as error:
        raise InputError(f"{what}: {error}") from None


def to_numbers(column: np.ndarray, origin: str | None = None) -> tuple[np.ndarray, str | None]:
    """Durations as seconds, and dates as days since `origin`, or else since the earliest, which is then returned."""
    if column.dtype.kind not in "mM":
        return column, origin
    if np.datetime_data(column.dtype)[0] in ("Y", "M", "generic"):  # which are no whole number of days
        column = column.astype(f"{column.dtype.kind}8[s]")
    if column.dtype.kind == "m":
        return column / np.timedelta64(1, "s"), origin
    if origin is None:
        known = column[~np.isnat(column)]
        origin = str(np.datetime_as_string(known.min(), unit="auto")) if known.size else "1970-01-01"
    return (column - np.datetime64(origin)) / np.timedelta64(1, "D"), origin


def require_same_order(**named: Any) -> None:
    """Refuse pandas objects, also in a list or a dict, that would pair differently by label and by position."""
    if (pandas := sys.modules.get("pandas")) is None:
        return
    firsts: dict[int, tuple[str, Any]] = {}
    for what, given in named.items():
        is_list = isinstance(given, list | tuple) and given and hasattr(given[0], "__len__")
        parts = given.items() if isinstance(given, dict) else enumerate(given) if is_list else [(None, given)]
        for key, part in parts:
            if isinstance(part, pandas.Series | pandas.DataFrame):
                name, index = what if key is None else f"{what}[{key!r}]", part.index
                other, first = firsts.setdefault(len(index), (name, index))
                if not index.equals(first) and set(index) == set(first):
                    raise InputError(
                        f"{other} and {name} have the same index labels in another order. To pair them by label, use "
                        ".sort_index() on both or .reindex(). To pair them by position, pass .to_numpy()."
                    )


def to_column(values: Any, style: TimeStyle = UNSTATED) -> Column:
    if type(values) is np.ndarray and values.dtype is _FLOAT64:
        return Column(values)
    array = _array(values)
    if array.dtype.kind == "M":
        return Column(array, _utc_offsets(array, _zone_of(values)))
    if array.dtype.kind in "mc":
        return Column(array.astype(np.complex128, copy=False) if array.dtype.kind == "c" else array)
    if array.dtype.kind not in "OUT":
        return Column(_floats(array))
    entries = [None if _is_missing(entry) else entry for entry in array.flat]
    types = set(map(type, entries)) - {type(None)}
    if types and all(issubclass(kind, _DATES + _DURATIONS) or kind.__name__ == "Period" for kind in types):
        return _reshaped(_times(entries, style), array.shape)
    if types and types <= {str, np.str_} and are_times(texts := [entry or "" for entry in entries], style):
        return _reshaped(read_times(texts, style), array.shape)
    if types & {complex, np.complex64, np.complex128} and all(issubclass(kind, numbers.Complex) for kind in types):
        return Column(np.array([np.nan if entry is None else entry for entry in entries], complex).reshape(array.shape))
    return Column(_floats(array))


def _reshaped(column: Column, shape: tuple[int, ...]) -> Column:
    offsets = None if column.utc_offsets is None else column.utc_offsets.reshape(shape)
    return column._replace(values=column.values.reshape(shape), utc_offsets=offsets)


def _zone_of(values: Any) -> Any:
    """The time zone in the type of a pandas, polars or pyarrow column, or None."""
    stored_as = getattr(values, "dtype", getattr(values, "type", None))
    stored_as = getattr(stored_as, "pyarrow_dtype", stored_as)
    return getattr(stored_as, "tz", None) or getattr(stored_as, "time_zone", None)


def _utc_offsets(dates_in_utc: np.ndarray, zone: Any) -> np.ndarray | None:
    if zone is None:
        return None
    import pandas

    local = pandas.DatetimeIndex(dates_in_utc, tz="UTC").tz_convert(zone).tz_localize(None)
    return local.to_numpy() - dates_in_utc


def to_labels(values: Any) -> np.ndarray:
    """Integers if all are, though a gap or a spreadsheet makes floats of them, and otherwise objects or None."""
    array = _array(values)
    if array.ndim != 1:
        raise NotANumber("group labels need one value per row.")
    if array.dtype.kind in "iub":
        return array
    entries = array if array.dtype.kind in "mM" else array.tolist()
    if array.dtype.kind == "f":  # as which long integers would run together
        own = (getattr(values, name)() for name in ("to_pylist", "to_list", "tolist") if hasattr(values, name))
        entries = next(own, values if isinstance(values, list) and int in map(type, values) else entries)
    labels = [None if _is_missing(entry) or (type(entry) is str and not entry) else entry for entry in entries]
    if all(v is None or type(v) is int or (type(v) is float and v.is_integer()) for v in labels):
        labels = [None if v is None else int(v) for v in labels]
        if all(v is not None and abs(v) < 2**63 for v in labels):
            return np.array(labels, dtype=np.int64)
    return np.fromiter(labels, dtype=object, count=len(labels))


def _array(values: Any) -> np.ndarray:
    """Any sequence or column as a plain array, in which a masked or null entry is NaN, NaT or None."""
    if isinstance(values, np.ndarray) and hasattr(values, "mask") and not values.dtype.names:
        plain = np.asarray(values)
        kind = plain.dtype.kind
        gap = np.nan if kind in "fiubc" else np.array(None, plain.dtype if kind in "mM" else None)
        return np.where(values.mask, gap, plain)
    if hasattr(getattr(values, "type", None), "index_type"):  # Arrow gives a null among categories another's value
        values = values.cast(values.type.value_type)
    if getattr(getattr(values, "dtype", None), "tz", None):
        return np.asarray(values, values.dtype.base)
    try:
        if not isinstance(values, list | tuple):
            return np.asarray(values)
        if _holds_gaps(values):
            values = [None if part is np.ma.masked else _array(part)[()] for part in values]
        array = np.asarray(values)
        return np.asarray(values, dtype=object) if array.dtype.kind in "US" else array  # or [1, "a"] is all text
    except (ValueError, TypeError) as error:
        cause = "the rows have different lengths" if "inhomogeneous" in str(error) else f"not an array ({error})"
        raise (error if isinstance(error, NotANumber) else NotANumber(f"{cause}.")) from None


def _holds_gaps(level: Any) -> bool:
    """Whether nested lists hold arrays whose marks for a gap NumPy would drop."""
    for _ in range(64):  # NumPy's most dimensions
        types = set(map(type, level))
        if any(hasattr(kind, "mask") or hasattr(kind, "null_count") for kind in types):
            return True
        if not any(issubclass(kind, list | tuple) for kind in types):
            break
        level = list(itertools.chain.from_iterable(part for part in level if isinstance(part, list | tuple)))
    return False


def _is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating | np.datetime64 | np.timedelta64 | datetime.datetime):
        return bool(value != value)
    return value is None or value is np.ma.masked or value is getattr(sys.modules.get("pandas"), "NA", None)


def _times(entries: list[Any], style: TimeStyle) -> Column:
    """Objects such as `datetime`, `time` and `timedelta`, with None for a gap."""
    import pandas

    first = next(entry for entry in entries if entry is not None)
    try:
        if isinstance(first, _DURATIONS):
            times = pandas.to_timedelta([str(v) if isinstance(v, datetime.time) else v for v in entries])
        else:
            times = pandas.to_datetime([getattr(v, "start_time", v) for v in entries], utc=True).tz_localize(None)
    except (ValueError, TypeError) as error:
        raise NotANumber(f"these are not all dates or all durations ({error}).") from None
    if isinstance(first, datetime.time):
        return across_midnight(times.to_numpy(), entries, style.meaning)
    offsets = [entry.utcoffset() if isinstance(entry, datetime.datetime) else None for entry in entries]
    if all(offset is None for offset in offsets):
        return Column(times.to_numpy())
    for row, (entry, offset) in enumerate(zip(entries, offsets, strict=True)):
        if entry is not None and offset is None:
            raise NotANumber(f"{entry} has no time zone, though other rows have. Give every row a zone, or none.", row)
    return Column(times.to_numpy(), pandas.to_timedelta(offsets).to_numpy())


def _floats(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind in "fiub" or np.can_cast(array.dtype, np.float64):  # the latter for bfloat16
        return array.astype(np.float64, copy=False)
    try:
        floats = [np.nan if _is_missing(v) else float(v) if _is_real(v) else None for v in array.flat]
    except (OverflowError, ValueError) as error:
        raise NotANumber(f"a value does not fit a 64-bit float ({error}).") from None
    if None in floats:
        wrong = [row for row, value in enumerate(floats) if value is None]
        # In a column of numerals, the one that is misspelled is the reason why all are text.
        row = next((row for row in wrong if cells.kind(str(array.flat[row])) != cells.NUMBER), wrong[0])
        raise NotANumber(complaint(array.flat[row]), row)
    return np.array(floats, dtype=np.float64).reshape(array.shape)


def _is_real(value: Any) -> bool:
    if getattr(value, "shape", None) == () and hasattr(value, "dtype"):
        value = np.asarray(value)[()]
    return isinstance(value, numbers.Real | decimal.Decimal | np.bool_) and not isinstance(value, np.timedelta64)


def complaint(value: Any) -> str:
    """Why `value` is not a real number."""
    if isinstance(value, _DATES + _DURATIONS):
        return f"{value} is a date or a time, not a number. {DATE_ADVICE}"
    if isinstance(value, str | bytes):
        advice = " Convert the values to numbers first." if cells.kind(str(value)) == cells.NUMBER else ""
        return f"{quoted(value)} is text, not a number.{advice}"
    if isinstance(value, numbers.Complex):
        return f"{value} is a complex number. Fit its real part, its imaginary part or its magnitude."
    if isinstance(value, list | tuple | np.ndarray):
        return "the entries are sequences, perhaps of different lengths. Give one rectangular array."
    return f"a {type(value).__name__} is not a number or an array of numbers."
