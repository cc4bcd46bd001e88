"""The two entry points: `open_table` gives the package a lazy `Table`, and `read_table` gives users a DataFrame."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from jaxgd.data.tables.errors import AmbiguousTime, NotANumber
from jaxgd.data.tables.files import read_file
from jaxgd.data.tables.options import ReadOptions, name_list
from jaxgd.data.tables.table import Table
from jaxgd.data.tables.typed_table import as_table
from jaxgd.data.tables.values import to_numbers
from jaxgd.errors import InputError
from jaxgd.names import fold

if TYPE_CHECKING:
    import pandas
    from numpy.typing import ArrayLike


def open_table(data: object, hints: Sequence[str] = (), **reading: Any) -> Table:
    """Return a file, standard input (``"-"``) or a table in memory as a `Table`.

    Args:
        data: a path, a mapping of columns, a structured array, a data frame, or a `Table`, which is returned as it is.
        hints: the names that may be columns, the formula's target first. They help to find the header and the sheet.
        **reading: the options of `read_table`, except for `columns`.
    """
    if type(data) is dict and not reading:  # the commonest case in a loop of small fits
        return as_table(data)
    if isinstance(data, Table):
        return data
    options = ReadOptions(list(hints), **reading)
    if isinstance(data, str | os.PathLike):
        path = os.fsdecode(data)
        table = read_file(path, options)
        table.path = None if path == "-" else os.path.abspath(os.path.expanduser(path))
    elif options.lines is None:
        table = as_table(data)
    else:
        raise InputError(
            "A table in memory has no lines. Leave out {option.lines}, and take a slice of it.",
            code="table_has_no_lines",
        )
    table.time_style = options.time_style
    return table


def read_table(
    source: "str | os.PathLike[str] | pandas.DataFrame | Mapping[str, ArrayLike] | np.ndarray",
    *,
    sheet: str | int | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    names: Sequence[str] | None = None,
    separator: str | None = None,
    lines: str | tuple[int | None, int | None] | None = None,
    dates: str | None = None,
    columns: Sequence[str] | None = None,
) -> "pandas.DataFrame":
    """Read a file into a pandas DataFrame, by the same rules as `fit`.

    The format, the encoding, the separator, the header and the decimal mark are found from the contents. Titles, units,
    comments and footers are left out. Use this function to see what `fit` would read, or to give an option that a file
    needs, and then pass the result to `fit`.

    Args:
        source: the path of a CSV, TSV, aligned text, Excel, ``.ods``, ``.npz`` or Parquet file, or ``"-"`` for standard
            input. A table in memory is accepted too, which is a way to apply `dates` to its columns of text.
        sheet: the sheet of a workbook, by name or by position from 1. The default is the one visible sheet that holds a
            table, or the one that has `columns`.
        decimal: the decimal mark, for a file in which a number such as ``1,234`` could be read in two ways.
        encoding: the name of the codec, such as ``"shift_jis"``, for text that is neither UTF-8, Windows-1252, nor
            Unicode with a byte order mark.
        names: a name for each column, for a file with no header or to replace its header. A list, or one string with
            commas between the names.
        separator: the character between cells, or ``"tab"`` or ``"space"``. By default a comma, a semicolon, ``|``, a
            tab and spaces are tried.
        lines: the first and the last line to read, counted from 1 and both included: ``"12:80"``, ``"12:"`` or
            ``(12, 80)``. The header may stand above them. In a workbook these are the numbers of the rows.
        dates: how to read dates and times. Where ``01/02/2024`` is ambiguous, give ``"dmy"``, ``"mdy"``, ``"ymd"`` or a
            format of strptime such as ``"%d.%m.%Y"``. Where times of day step back, ``"clock"`` adds a day and
            ``"elapsed"`` does not. One of each can be joined, as in ``"dmy,clock"``.
        columns: the names of the columns to keep, in the order wanted and in any letter case. They also help to find
            the header, and the other columns are not converted. The default is all of them.

    Returns:
        A DataFrame with one row for each row of data, and the default index. Numbers are float64, with NaN for a
        missing value. Durations and times of day are float64 seconds. Dates are datetime64, in UTC if they had a zone.
        Any other column is text. So is a column of ambiguous dates, unless `columns` or `dates` is given.
        If lines were left out or anything was assumed, ``attrs["note"]`` says so.

    Raises:
        InputError: if the file cannot be read, or could be read in two ways. The message names the file, the line, the
            column and the cause.

    Examples:
        >>> import pathlib, tempfile
        >>> import jaxgd
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "decay.csv")
        ...     _ = path.write_text("Run 4\\n\\ntime;signal\\n0;9,5\\n0,5;5,75\\n1;NA\\n")
        ...     frame = jaxgd.read_table(path)
        >>> frame
           time  signal
        0   0.0    9.50
        1   0.5    5.75
        2   1.0     NaN
        >>> frame.attrs["note"].startswith("Read lines 4 to 6 of")
        True
    """
    import pandas

    wanted_names = [] if columns is None else name_list(columns)
    table = open_table(
        source,
        wanted_names,
        sheet=sheet,
        decimal=decimal,
        encoding=encoding,
        names=names,
        separator=separator,
        lines=lines,
        dates=dates,
    )
    if columns is None:
        indices = list(range(len(table.names)))
    else:
        indices = [table.index(_name_in_table(table, name)) for name in wanted_names]
    arrays = [_frame_column(table, index, refuses_ambiguous_times=bool(wanted_names or dates)) for index in indices]
    table_names = [table.names[index] for index in indices]
    _require_equal_lengths(table.source, table_names, arrays)

    frame = pandas.DataFrame(dict(enumerate(arrays)), copy=False)  # keyed by position, since names may repeat
    if table.note:
        frame.attrs["note"] = table.note
    return frame.set_axis(wanted_names or table_names, axis="columns")


def _name_in_table(table: Table, name: str) -> str:
    """Return the table's spelling of `name`, which may differ in letter case, or `name` itself if it has none."""
    if name in table.names:
        return name
    return next((spelling for spelling in table.names if fold(spelling) == fold(name)), name)


def _frame_column(table: Table, index: int, *, refuses_ambiguous_times: bool) -> np.ndarray:
    """Return a column as `read_table` gives it: durations in seconds, and text if it cannot be converted."""
    try:
        values = table.read_at(index).values
    except NotANumber as error:
        if refuses_ambiguous_times and isinstance(error, AmbiguousTime):
            raise
        return table.labels_at(index)
    if values.dtype.kind == "m":
        values, _ = to_numbers(values)
    return values


def _require_equal_lengths(source: str, names: list[str], arrays: list[np.ndarray]) -> None:
    """Raise `InputError` unless all the arrays have one shape (rows,). Those of an ``.npz`` file need not."""
    if any(array.ndim != 1 or array.shape != arrays[0].shape for array in arrays):
        raise InputError(
            "{source} is not one table: its shapes are {shapes:list}. Choose some with {option.columns}=[...].",
            code="not_one_table",
            source=source,
            shapes=[f'"{name}" {array.shape}' for name, array in zip(names, arrays, strict=True)],
        )
