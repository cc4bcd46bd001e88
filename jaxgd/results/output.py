"""Write a file whole or not at all, and never over an input.

The content goes to a temporary file in the same folder, which is flushed to disk and then renamed over the target. A
rename within one folder is atomic, so an interrupted write leaves the old file as it was. A pipe or a device cannot be
replaced, and is written to directly.
"""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from jaxgd.errors import InputError

FilePath = str | os.PathLike[str]

# The random bytes in the name of a temporary file: enough that two writers never choose the same.
_TEMPORARY_NAME_BYTES = 8


@contextlib.contextmanager
def atomic(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` if the block ends without an error.

    A symbolic link is followed, and a file that is replaced keeps its permissions.

    Raises:
        InputError: if it cannot be written.
    """
    require_writable(path)
    with _as_input_error(path):
        if _is_stream(path):
            with open(os.path.expanduser(path), "wb") as stream:
                yield stream
            return
        target = _resolved(path)
        temporary = os.path.join(os.path.dirname(target), f".jaxgd-{os.urandom(_TEMPORARY_NAME_BYTES).hex()}.tmp")
        try:
            with open(temporary, "xb") as file:
                with contextlib.suppress(FileNotFoundError):
                    shutil.copymode(target, temporary)
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, target)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(temporary)


def require_writable(path: FilePath) -> None:
    """Raise `InputError` if `atomic` could not write `path`. Call it before a long fit, so as to fail early."""
    with _as_input_error(path):
        if _is_stream(path):
            return
        target = _resolved(path)
        folder = os.path.dirname(target)
        if os.path.isdir(target) or os.fspath(path).endswith(os.sep):
            raise OSError(errno.EISDIR, "it is a folder. Give a file name")
        if not os.path.isdir(folder):
            raise OSError(errno.ENOENT, f"there is no folder {folder}. Make it first")
        is_read_only = os.path.exists(target) and not os.access(target, os.W_OK)
        if is_read_only or not os.access(folder, os.W_OK | os.X_OK):
            raise OSError(errno.EACCES, "permission denied. Choose another place")


def refuse_overwriting(output: FilePath, inputs: Iterable[FilePath | None]) -> None:
    """Raise `InputError` if `output` is one of the `inputs`.

    An input of ``"-"`` is standard input, which a shell may have opened on a file.
    """
    for source in inputs:
        if source is not None and same_file(output, "/dev/stdin" if source == "-" else source):
            raise InputError(
                "{path} is an input, and an output never overwrites an input. Choose another name.",
                code="output_is_an_input",
                path=os.fspath(output),
            )


def same_file(written: FilePath, other: FilePath) -> bool:
    """Return whether writing the first path would replace the `other`, also through a hard or a symbolic link."""
    if _is_stream(written):
        return False
    try:
        return os.path.samefile(os.path.expanduser(written), os.path.expanduser(other))
    except OSError:  # one of them does not exist yet
        return _resolved(written) == _resolved(other)


def _resolved(path: FilePath) -> str:
    return os.path.realpath(os.path.expanduser(path))


def _is_stream(path: FilePath) -> bool:
    """Return whether `path` is a pipe or a device."""
    path = os.path.expanduser(path)
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


@contextlib.contextmanager
def _as_input_error(path: FilePath) -> Iterator[None]:
    """Turn an `OSError` into an `InputError` that names `path`. A closed pipe is no fault of the input, and passes."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(
            "{path} cannot be written: {cause}.",
            code="output_not_writable",
            path=os.fspath(path),
            cause=error.strerror or str(error),
        ) from error
