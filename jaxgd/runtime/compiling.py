"""Compiling, with the one cache: the programs used last in memory, and more in a private folder between runs."""

import contextlib
import functools
import hashlib
import itertools
import os
import platform
import sys
import tempfile
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxgd.backend import unstable
from jaxgd.backend.devices import Devices, call, own_settings
from jaxgd.backend.threads import Pool

# Linux allows a process 65,530 memory maps. A program takes a few for each kernel, and has one or some hundred.
MOST_KERNELS, USUAL_KERNELS = 4000, 100
ONE_KERNEL_WEIGHT = 16  # such a program takes few maps, but still a megabyte or two
FOLDER_BYTES = 2**27  # several hundred models

_programs: dict[Hashable, "Compiled"] = {}
_lock, _clock = threading.Lock(), itertools.count()
_compilers = Pool(4, "jaxgd-compile")


class Recipe(NamedTuple):
    """How to compile a program that gives one array."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]  # only their shapes count
    devices: Devices
    identity: str | None  # tells it from all others in any run, or None if nothing can
    one_kernel: bool = False
    splits: Any = None  # on several devices, the `PartitionSpec` of each argument and of the result
    in_blocks: bool = False  # whether it is plain arithmetic on blocks of rows, each core with its own


class Compiled:
    """A program that is made in another thread, so that two can be under way at once and Ctrl-C is heard."""

    def __init__(self, key: Hashable, recipe: Recipe) -> None:
        self.key, self.used, self.kernels = key, next(_clock), ONE_KERNEL_WEIGHT if recipe.one_kernel else USUAL_KERNELS
        self._future, self._program = _compilers.submit(_make, recipe), None

    def __call__(self, *arguments: Any) -> np.ndarray:
        if self._program is None:
            if self._future.exception():
                _programs.pop(self.key, None)
            self._program = self._future.result()
        self.used = next(_clock)
        return call(self._program, *arguments)


def compiled(key: Hashable, recipe: Callable[[], Recipe]) -> Compiled:
    if (found := _programs.get(key)) is not None:
        return found
    with _lock:
        while sum(each.kernels for each in _programs.values()) > MOST_KERNELS:
            del _programs[min(_programs.values(), key=lambda each: each.used).key]
        return _programs.get(key) or _programs.setdefault(key, Compiled(key, recipe()))


def staged(recipe: Recipe) -> Any:
    """The recipe's function under `jax.jit`, placed on its devices."""
    function, devices = recipe.function, recipe.devices
    inputs, result = recipe.splits or (PartitionSpec(), PartitionSpec())
    options = unstable.cpu_options(recipe.one_kernel or recipe.in_blocks) if devices.on_cpu else {}
    if recipe.splits:
        function = jax.shard_map(function, mesh=devices.mesh, in_specs=inputs, out_specs=result, check_vma=False)
    placed = jax.tree.map(functools.partial(NamedSharding, devices.mesh), (inputs, result))
    return jax.jit(function, in_shardings=placed[0], out_shardings=placed[1], compiler_options=options)


def _make(recipe: Recipe) -> Any:
    with own_settings():
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), recipe.arguments)
        path = _path(recipe, shapes)
        if path and (content := _read(path)):
            return unstable.deserialize(content, recipe.devices.members)
        program = staged(recipe).lower(*shapes).compile()
        if path and (content := unstable.serialize(program)):
            _write(path, content)
        return program


def _path(recipe: Recipe, shapes: Any) -> Path | None:
    config: Any = jax.config
    wanted = os.environ.get("JAXGD_CACHE") != "0" and config.jax_enable_compilation_cache and unstable.ENABLED
    # A cache that the user has set up for JAX serves in place of this one.
    if recipe.identity is None or not wanted or config.jax_compilation_cache_dir or jax.distributed.is_initialized():
        return None
    devices = [(each.id, each.device_kind, each.client.platform_version) for each in recipe.devices.members]
    settings = sorted(config.values.items())  # some of JAX's change the code, as by leaving it unoptimised
    name = hashlib.sha256(repr((_build(), settings, recipe.identity, shapes, devices)).encode()).hexdigest()
    folder = _private_folder()
    return folder and folder / f"{name}-cache"


@functools.cache
def _build() -> str:
    """All that machine code depends on beside its recipe: our source, the libraries, XLA's flags and the processor."""
    source = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.parent.rglob("*.py")))))
    processor = [platform.node(), platform.machine()]
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        first = lines.read(8192).partition("\n\n")[0].splitlines()
        processor = [line for line in first if line.startswith(("model", "flags", "Features", "CPU "))] or processor
    versions = sys.version, jax.__version__, unstable.JAXLIB
    return repr((source.hexdigest(), versions, os.environ.get("XLA_FLAGS"), processor))


def _private_folder() -> Path | None:
    """The cache holds machine code, so nobody else may write there. One that cannot be had costs only time."""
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


def _read(path: Path) -> bytes | None:
    """An entry begins with the checksum of the rest, since damaged machine code would crash the process."""
    try:
        content = path.read_bytes()
        path.touch()
    except OSError:
        return None
    return content[32:] if content[:32] == hashlib.sha256(content[32:]).digest() else None


def _write(path: Path, content: bytes) -> None:
    with contextlib.suppress(OSError):  # the disk may be full, or another run may be trimming too
        handle, draft = tempfile.mkstemp(dir=path.parent, suffix="-cache")
        try:
            with open(handle, "wb") as file:
                file.write(hashlib.sha256(content).digest() + content)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
        trim(path.parent, FOLDER_BYTES)


def trim(folder: Path, limit: int) -> None:
    """Remove the entries that were used longest ago."""
    entries = [(entry.stat(), entry) for entry in folder.glob("*-cache")]
    for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
        limit -= status.st_size
        if limit < 0:
            entry.unlink()
