"""From a file name to a table: the size limit, and the choice of format by what the bytes begin with."""

import io
import mmap
import os
import sys
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

from jaxgd.data.tables.grid import Options
from jaxgd.data.tables.table import Columns, Table, in_memory
from jaxgd.data.tables.text import Bytes, read_text
from jaxgd.data.tables.workbook import read_workbook, refuse_vast_sheets
from jaxgd.errors import InputError

SIZE_LIMIT = 2**30  # bytes, packed or unpacked: reading takes several times as much memory
_MAPPED_FROM = 2**22  # bytes: copying a larger file into memory takes half as long as parsing it
_ZIP, _OLE, _PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1\x15"
_BINARY_SUFFIXES = (".xlsx", ".xlsm", ".ods", ".npz", ".parquet")
_PACKED = (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf")


def read_file(path: str, options: Options) -> Table:
    source = "standard input" if path == "-" else path
    data, on_disk = _load(path, source)
    start = data[:8]
    if not start:
        raise InputError(f"{source} is empty.")
    if start.startswith(_PACKED):
        raise InputError(f"{source} is compressed. Unpack it first.")
    for signature, read in (_ZIP, _read_archive), (_OLE, read_workbook), (_PARQUET, _read_parquet):
        if start.startswith(signature):
            return _guarded(read, bytes(data), source, options)
    if path.lower().endswith(_BINARY_SUFFIXES):
        raise InputError(f"{source} is damaged, or is not the kind of file that its name says. Save it again.")
    _refuse_sheet(source, options)
    return read_text(data, on_disk, source, options)


def _load(path: str, source: str) -> tuple[Bytes, str | None]:
    """The bytes, and the full path if they are mapped from a file."""
    try:
        if path == "-":
            return _read_stream(sys.stdin.buffer, source), None
        with open(os.path.expanduser(path), "rb") as file:
            size = os.fstat(file.fileno()).st_size
            _refuse_large(size, source)
            if size < _MAPPED_FROM:
                return _read_stream(file, source), None
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), os.path.abspath(file.name)
    except FileNotFoundError:
        raise InputError(f"{source}: no such file.") from None
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"{source} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def _read_stream(stream: BinaryIO, source: str) -> bytes:
    """A pipe does not say how long it is."""
    data = io.BytesIO()
    while block := stream.read(2**20):
        data.write(block)
        _refuse_large(data.tell(), source)
    return data.getvalue()


def _refuse_large(size: int, source: str, verb: str = "is") -> None:
    if size > SIZE_LIMIT:
        raise InputError(
            f"{source} {verb} over the size limit of {SIZE_LIMIT / 2**30:g} GiB. "
            "Keep only the columns that you need, or load it in Python and pass the arrays."
        )


def _refuse_sheet(source: str, options: Options, has_lines: bool = True) -> None:
    if options.lines is not None and not has_lines:
        raise InputError(f"{source} is neither text nor a workbook, so it has no lines. Leave out --lines.")
    if options.sheet is not None:
        raise InputError(f"{source} is not a workbook, so it has no sheets. Leave out --sheet.")


def _guarded(read: Callable[[bytes, str, Options], Table], data: bytes, source: str, options: Options) -> Table:
    """The libraries for binary formats report damage with errors of every kind, and Rust's panic is no Exception."""
    try:
        return read(data, source, options)
    except (InputError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        raise InputError(f"{source} is damaged, or is not a table ({error}). Save it again.") from None


def _read_archive(data: bytes, source: str, options: Options) -> Table:
    import zipfile

    archive = zipfile.ZipFile(io.BytesIO(data))
    members = archive.infolist()
    _refuse_large(sum(member.file_size for member in members), source, "unpacks to")
    if not all(member.filename.endswith(".npy") for member in members):
        refuse_vast_sheets(archive, source)
        return read_workbook(data, source, options)
    _refuse_sheet(source, options, has_lines=False)
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        columns = {member.filename[:-4]: _stored_array(arrays, member.filename) for member in members}
    kept = {name: column for name, column in columns.items() if getattr(column, "ndim", 1)}
    return Columns(kept, list(kept.values()), source)


def _stored_array(arrays: Any, name: str) -> Any:
    try:
        return arrays[name]
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
    return InputError(f'column "{name[:-4]}" holds pickled Python objects, which are never loaded. Save it as numbers.')


def _read_parquet(data: bytes, source: str, options: Options) -> Table:
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError(f'{source} is a Parquet file. To read it: pip install "jaxgd[parquet]"') from None
    _refuse_sheet(source, options, has_lines=False)
    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    size = sum(max(group.total_byte_size, 8 * group.num_rows * group.num_columns) for group in groups)
    _refuse_large(size, source, "unpacks to")
    return in_memory(file.read(), source)
