"""Keeps compiled programs between runs, in a folder that only this user can write.

An entry's name is a hash of all that its machine code depends on. JAX's own cache is keyed by the lowered program, and
so still pays for tracing and lowering. This one is keyed by the recipe, and skips both.
"""

import contextlib
import functools
import hashlib
import os
import platform
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax

from jaxgd.backend import unstable
from jaxgd.backend.devices import Devices
from jaxgd.runtime.sizes import CACHE_BYTES

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def path_for(identity: str | None, shapes: Any, devices: Devices) -> Path | None:
    """Return where the program of this `identity` is kept, or None if it is not to be kept."""
    config: Any = jax.config
    is_wanted = os.environ.get("JAXGD_CACHE") != "0" and config.jax_enable_compilation_cache and unstable.ENABLED
    # A cache that the user has set up for JAX serves in place of this one.
    if identity is None or not is_wanted or config.jax_compilation_cache_dir or jax.distributed.is_initialized():
        return None
    hardware = [(device.id, device.device_kind, device.client.platform_version) for device in devices.members]
    settings = sorted(config.values.items())  # some of JAX's change the code, as by leaving it unoptimised
    name = hashlib.sha256(repr((_build(), settings, identity, shapes, hardware)).encode()).hexdigest()
    folder = _private_folder()
    return folder and folder / f"{name}-cache"


@functools.cache
def _build() -> str:
    """Return all that machine code depends on beside its recipe: our source, the libraries, flags and the processor."""
    source = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.parent.rglob("*.py")))))
    processor = [platform.node(), platform.machine()]
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        first_core = lines.read(8192).partition("\n\n")[0].splitlines()
        traits = [line for line in first_core if line.startswith(("model", "flags", "Features", "CPU "))]
        processor = traits or processor
    versions = sys.version, jax.__version__, unstable.JAXLIB
    return repr((source.hexdigest(), versions, os.environ.get("XLA_FLAGS"), processor))


def _private_folder() -> Path | None:
    """Return the folder, or None if it cannot be had. It holds machine code, so nobody else may write there."""
    home = os.environ.get("XDG_CACHE_HOME", "")
    folder = Path(home if os.path.isabs(home) else os.path.expanduser("~/.cache"), "jaxgd")
    try:
        if not folder.is_absolute():
            return None
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if hasattr(os, "getuid") and folder.stat().st_uid != os.getuid():
            return None
        folder.chmod(0o700)
    except OSError:
        return None
    return folder


def read(path: Path) -> bytes | None:
    """Return an entry, or None if it is missing or fails its checksum. Damaged machine code would crash the process."""
    try:
        entry = path.read_bytes()
        path.touch()
    except OSError:
        return None
    checksum = entry[:_CHECKSUM_BYTES]
    content = entry[_CHECKSUM_BYTES:]
    return content if checksum == hashlib.sha256(content).digest() else None


def write(path: Path, content: bytes) -> None:
    """Store an entry whole or not at all, and keep the folder within its size."""
    with contextlib.suppress(OSError):  # the disk may be full, or another run may be trimming too
        handle, draft = tempfile.mkstemp(dir=path.parent, suffix="-cache")
        try:
            with open(handle, "wb") as file:
                file.write(hashlib.sha256(content).digest() + content)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
        trim(path.parent, CACHE_BYTES)


def trim(folder: Path, most_bytes: int) -> None:
    """Remove the entries that were used longest ago, until the rest take no more than `most_bytes`."""
    entries = [(entry.stat(), entry) for entry in folder.glob("*-cache")]
    total_bytes = 0
    for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
        total_bytes += status.st_size
        if total_bytes > most_bytes:
            entry.unlink()
