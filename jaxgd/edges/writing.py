"""Writing a file whole or not at all, and never over an input."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from jaxgd.errors import InputError

FilePath = str | os.PathLike[str]


@contextlib.contextmanager
def atomic(path: FilePath) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path`, or of the file that it links to, if the block ends without error.

    Raises:
        InputError: if it cannot be written.
    """
    require_writable(path)
    with _explained(path):
        if _is_stream(path):
            with open(os.path.expanduser(path), "wb") as stream:
                yield stream
            return
        target = resolved(path)
        draft = os.path.join(os.path.dirname(target), f".jaxgd-{os.urandom(8).hex()}.tmp")
        try:
            with open(draft, "xb") as file:
                with contextlib.suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)


def require_writable(path: FilePath) -> None:
    """Refuse now what `atomic` could not write later."""
    with _explained(path):
        if _is_stream(path):
            return
        target = resolved(path)
        folder = os.path.dirname(target)
        if os.path.isdir(target) or os.fspath(path).endswith(os.sep):
            raise OSError(errno.EISDIR, "it is a folder. Give a file name")
        if not os.path.isdir(folder):
            raise OSError(errno.ENOENT, f"there is no folder {folder}. Make it first")
        if not os.access(folder, os.W_OK | os.X_OK) or (os.path.exists(target) and not os.access(target, os.W_OK)):
            raise OSError(errno.EACCES, "permission denied. Choose another place")


def refuse_overwriting(output: FilePath, inputs: Iterable[FilePath | None]) -> None:
    """An input of ``"-"`` is standard input, which a shell may have opened on a file."""
    for source in inputs:
        if source is not None and same_file(output, "/dev/stdin" if source == "-" else source):
            raise InputError(
                f"{os.fspath(output)} is an input, and an output never overwrites an input. Choose another name."
            )


def same_file(one: FilePath, other: FilePath) -> bool:
    """Whether writing one would replace the other, through a link of either kind too."""
    if _is_stream(one):
        return False
    try:
        return os.path.samefile(os.path.expanduser(one), os.path.expanduser(other))
    except OSError:
        return resolved(one) == resolved(other)


def resolved(path: FilePath) -> str:
    return os.path.realpath(os.path.expanduser(path))


def _is_stream(path: FilePath) -> bool:
    """A pipe or a device, which is written to and never replaced."""
    path = os.path.expanduser(path)
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


@contextlib.contextmanager
def _explained(path: FilePath) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{os.fspath(path)} cannot be written: {error.strerror or error}.") from error
