"""Load a file within the size limit, and pass it to the reader for its format.

The format is recognised by the first bytes, not by the file's name. A file with no known signature is read as text.
"""

import io
import mmap
import os
import sys
from collections.abc import Callable, Mapping
from typing import BinaryIO

import numpy as np

from jaxgd.data.tables.options import ReadOptions
from jaxgd.data.tables.records import FileBytes
from jaxgd.data.tables.table import Table
from jaxgd.data.tables.text import read_text
from jaxgd.data.tables.tolerances import SIZE_LIMIT
from jaxgd.data.tables.typed_table import TypedTable, as_table
from jaxgd.data.tables.workbook import read_workbook, refuse_huge_sheets
from jaxgd.errors import InputError

# A file of this many bytes is mapped into memory, because copying it would take half as long as parsing it.
_MIN_MAPPED_SIZE = 2**22
# The bytes read from a stream between two checks of the size limit: few reads, and little overshoot.
_STREAM_CHUNK_SIZE = 2**20
_BYTES_PER_GIB = 2**30
# What a value of a Parquet file takes once it is decoded, however well it was packed.
_BYTES_PER_VALUE = 8

_ZIP_SIGNATURE = b"PK\x03\x04"  # .xlsx, .ods and .npz
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # .xls
_PARQUET_SIGNATURE = b"PAR1\x15"
_COMPRESSED_SIGNATURES = (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf")  # gzip, xz, zstd and 7z
# No signature is longer than this.
_SIGNATURE_LENGTH = 8
# A file with one of these names must not be text. Instruments do write text under the name .xls.
_BINARY_SUFFIXES = (".xlsx", ".xlsm", ".ods", ".npz", ".parquet")

BinaryReader = Callable[[bytes, str, ReadOptions], Table]


def read_file(path: str, options: ReadOptions) -> Table:
    """Return the table in the file at `path`, or on standard input if that is "-"."""
    source = "standard input" if path == "-" else path
    data, mapped_path = _load(path, source)
    first_bytes = data[:_SIGNATURE_LENGTH]
    if not first_bytes:
        raise InputError("{source} is empty.", code="empty_file", source=source)
    if first_bytes.startswith(_COMPRESSED_SIGNATURES):
        raise InputError("{source} is compressed. Unpack it first.", code="compressed_file", source=source)
    binary_readers: dict[bytes, BinaryReader] = {
        _ZIP_SIGNATURE: _read_zip_archive,
        _OLE_SIGNATURE: read_workbook,
        _PARQUET_SIGNATURE: _read_parquet,
    }
    for signature, reader in binary_readers.items():
        if first_bytes.startswith(signature):
            return _read_binary(reader, bytes(data), source, options)
    if path.lower().endswith(_BINARY_SUFFIXES):
        raise InputError(
            "{source} is damaged, or is not the kind of file that its name says. Save it again.",
            code="damaged_file",
            source=source,
        )
    _refuse_sheet_option(source, options)
    return read_text(data, mapped_path, source, options)


def _load(path: str, source: str) -> tuple[FileBytes, str | None]:
    """Return the bytes of the file, and its absolute path if they are mapped into memory and not copied."""
    try:
        if path == "-":
            return _read_stream(sys.stdin.buffer, source), None
        with open(os.path.expanduser(path), "rb") as file:
            size = os.fstat(file.fileno()).st_size
            _refuse_over_size_limit(size, source)
            if size < _MIN_MAPPED_SIZE:
                return _read_stream(file, source), None
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), os.path.abspath(file.name)
    except FileNotFoundError:
        raise InputError("{source}: no such file.", code="no_such_file", source=source) from None
    except InputError:
        raise
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise InputError(
            "{source} cannot be read: {cause}.", code="unreadable_file", source=source, cause=cause
        ) from None


def _read_stream(stream: BinaryIO, source: str) -> bytes:
    """Return all the bytes of `stream`. The size is checked on the way, since a pipe does not say how long it is."""
    buffer = io.BytesIO()
    while chunk := stream.read(_STREAM_CHUNK_SIZE):
        buffer.write(chunk)
        _refuse_over_size_limit(buffer.tell(), source)
    return buffer.getvalue()


def _refuse_over_size_limit(size: int, source: str, *, is_unpacked_size: bool = False) -> None:
    if size > SIZE_LIMIT:
        raise InputError(
            "{source} {verb} over the size limit of {limit_gib:g} GiB. "
            "Keep only the columns that you need, or load it in Python and pass the arrays.",
            code="file_too_large",
            source=source,
            verb="unpacks to" if is_unpacked_size else "is",
            limit_gib=SIZE_LIMIT / _BYTES_PER_GIB,
        )


def _refuse_lines_option(source: str, options: ReadOptions) -> None:
    if options.lines is not None:
        raise InputError(
            "{source} is neither text nor a workbook, so it has no lines. Leave out --lines.",
            code="table_has_no_lines",
            source=source,
        )


def _refuse_sheet_option(source: str, options: ReadOptions) -> None:
    if options.sheet is not None:
        raise InputError(
            "{source} is not a workbook, so it has no sheets. Leave out --sheet.",
            code="table_has_no_sheets",
            source=source,
        )


def _read_binary(reader: BinaryReader, data: bytes, source: str, options: ReadOptions) -> Table:
    """Return the table that `reader` gives, and report any failure of its library as a damaged file.

    Those libraries raise errors of every type. A panic in Rust code is not even an `Exception`.
    """
    try:
        return reader(data, source, options)
    except (InputError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        raise InputError(
            "{source} is damaged, or is not a table ({cause}). Save it again.",
            code="damaged_file",
            source=source,
            cause=str(error),
        ) from None


def _read_zip_archive(data: bytes, source: str, options: ReadOptions) -> Table:
    """Return the arrays of an ``.npz`` file, without its scalars. Any other archive is read as a workbook."""
    import zipfile

    archive = zipfile.ZipFile(io.BytesIO(data))
    members = archive.infolist()
    _refuse_over_size_limit(sum(member.file_size for member in members), source, is_unpacked_size=True)
    if not all(member.filename.endswith(".npy") for member in members):
        refuse_huge_sheets(archive, source)
        return read_workbook(data, source, options)
    _refuse_lines_option(source, options)
    _refuse_sheet_option(source, options)
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        loaded = {member.filename.removesuffix(".npy"): _load_array(arrays, member.filename) for member in members}
    columns = {name: column for name, column in loaded.items() if getattr(column, "ndim", 1)}
    return TypedTable(columns, list(columns.values()), source)


def _load_array(arrays: Mapping[str, np.ndarray], filename: str) -> np.ndarray | InputError:
    """Return one array of an ``.npz`` file or, if it is pickled, the error to raise when that column is asked for."""
    try:
        return arrays[filename]
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
    return InputError(
        'column "{name}" holds pickled Python objects, which are never loaded. Save it as numbers.',
        code="pickled_column",
        name=filename.removesuffix(".npy"),
    )


def _read_parquet(data: bytes, source: str, options: ReadOptions) -> Table:
    """Return the table in a Parquet file. Its metadata gives the unpacked size before anything is unpacked."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError(
            '{source} is a Parquet file. To read it: pip install "jaxgd[parquet]"',
            code="parquet_not_installed",
            source=source,
        ) from None
    _refuse_lines_option(source, options)
    _refuse_sheet_option(source, options)
    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    size = sum(max(group.total_byte_size, _BYTES_PER_VALUE * group.num_rows * group.num_columns) for group in groups)
    _refuse_over_size_limit(size, source, is_unpacked_size=True)
    return as_table(file.read(), source)
