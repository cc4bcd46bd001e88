"""Compiled code is kept between runs of the command, in JAX's persistent cache."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from typing import Any

LIMIT = 2**27  # bytes: several hundred models
_DAMAGED, _UNWRITABLE = "Error reading persistent compilation cache", "Error writing persistent compilation cache"


@contextlib.contextmanager
def enabled() -> Iterator[None]:
    """A cache that the user has set up is left alone, and one that cannot be used costs only time."""
    folder = None if "JAX_COMPILATION_CACHE_DIR" in os.environ else _private_folder()
    if folder is None:
        yield
        return
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    changed, show = os.stat(folder).st_mtime_ns, warnings.showwarning

    def show_or_mend(message: Any, *details: Any) -> None:
        if str(message).startswith(_DAMAGED):
            trim(folder, 0)  # JAX never replaces an entry that it cannot read
        elif not str(message).startswith(_UNWRITABLE):
            show(message, *details)

    warnings.showwarning = show_or_mend  # type: ignore[assignment]
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            if os.stat(folder).st_mtime_ns != changed:
                trim(folder, LIMIT)


def _private_folder() -> str | None:
    """The cache holds machine code, so nobody else may write there."""
    home = os.environ.get("XDG_CACHE_HOME", "")
    folder = os.path.join(home if os.path.isabs(home) else os.path.expanduser("~/.cache"), "jaxgd")
    if not os.path.isabs(folder):
        return None
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        os.chmod(folder, 0o700)
    except OSError:
        return None
    return folder


def trim(folder: str, limit: int) -> None:
    """Remove the entries that were used longest ago. JAX's own limit needs a lock file and one more package."""
    with contextlib.suppress(OSError):  # another run may be trimming too
        entries = [entry for entry in os.scandir(folder) if entry.name.endswith("-cache")]
        total = 0
        for entry in sorted(entries, key=lambda entry: -entry.stat().st_atime):
            total += entry.stat().st_size
            if total >= limit:
                os.unlink(entry.path)
