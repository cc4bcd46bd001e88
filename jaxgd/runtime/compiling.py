"""Compiles programs, and keeps those that were used last in memory. `disk_cache` keeps more between runs."""

import functools
import itertools
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxgd.backend import unstable
from jaxgd.backend.devices import Devices, call, own_settings
from jaxgd.backend.threads import Pool
from jaxgd.runtime import disk_cache
from jaxgd.runtime.sizes import MOST_KERNELS, ONE_KERNEL_WEIGHT, USUAL_KERNELS

_programs: dict[Hashable, "Compiled"] = {}
_lock = threading.Lock()
_clock = itertools.count()
_compilers = Pool(4, "jaxgd-compile")


class Recipe(NamedTuple):
    """How to compile a function that returns one array."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]  # only their shapes count
    devices: Devices
    identity: str | None  # tells it from all others in any run, or None if nothing can
    one_kernel: bool = False  # whether it uses `as_one_kernel`
    partitions: Any = None  # on several devices, the `PartitionSpec` of each argument and of the result
    in_blocks: bool = False  # whether it is plain arithmetic on blocks of rows, each core with its own


class Compiled:
    """A program that is made in another thread, so that two can be under way at once and Ctrl-C is heard."""

    def __init__(self, key: Hashable, recipe: Recipe) -> None:
        self.key = key
        self.last_used = next(_clock)
        self.kernels = ONE_KERNEL_WEIGHT if recipe.one_kernel else USUAL_KERNELS
        self._future = _compilers.submit(_load_or_compile, recipe)
        self._program = None

    def __call__(self, *arguments: Any) -> np.ndarray:
        if self._program is None:
            if self._future.exception():  # so that the next call tries again
                _programs.pop(self.key, None)
            self._program = self._future.result()
        self.last_used = next(_clock)
        return call(self._program, *arguments)


def compiled(key: Hashable, recipe: Callable[[], Recipe]) -> Compiled:
    """Return the program of this `key`. If there is none, begin to make it by the `recipe`."""
    if (program := _programs.get(key)) is not None:
        return program
    with _lock:
        while sum(program.kernels for program in _programs.values()) > MOST_KERNELS:
            del _programs[min(_programs.values(), key=lambda program: program.last_used).key]
        return _programs.get(key) or _programs.setdefault(key, Compiled(key, recipe()))


def _load_or_compile(recipe: Recipe) -> Any:
    with own_settings():
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), recipe.arguments)
        path = disk_cache.path_for(recipe.identity, shapes, recipe.devices)
        if path and (content := disk_cache.read(path)):
            return unstable.deserialize(content, recipe.devices.members)
        program = recipe.devices.compile(_jitted(recipe), shapes)
        if path and (content := unstable.serialize(program)):
            disk_cache.write(path, content)
        return program


def _jitted(recipe: Recipe) -> Any:
    """Return the recipe's function under `jax.jit`, placed on its devices."""
    function = recipe.function
    mesh = recipe.devices.mesh
    of_arguments, of_result = recipe.partitions or (PartitionSpec(), PartitionSpec())
    if recipe.partitions:
        function = jax.shard_map(function, mesh=mesh, in_specs=of_arguments, out_specs=of_result, check_vma=False)
    inputs, outputs = jax.tree.map(functools.partial(NamedSharding, mesh), (of_arguments, of_result))
    options = unstable.cpu_options(recipe.one_kernel or recipe.in_blocks) if recipe.devices.on_cpu else {}
    return jax.jit(function, in_shardings=inputs, out_shardings=outputs, compiler_options=options)
