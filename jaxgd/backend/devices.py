"""Where work runs, and under which of JAX's settings."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jaxgd.backend import unstable
from jaxgd.errors import InputError
from jaxgd.messages import counted, listed

# Beyond eight, threads mostly wait for Python.
CORES = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 8)
AXIS = "devices"
# On a GPU each step of a loop waits for the host, about as long as a CPU takes over this many points.
WORTH_A_GPU = 2**18

_config: Any = jax.config
_forked = False


class Devices(NamedTuple):
    """One or more devices of one kind."""

    members: tuple[Any, ...]
    name: str
    on_cpu: bool
    spare_cores: bool = False  # whether it is one core that stands for them all

    @classmethod
    def of(cls, members: Any) -> "Devices":
        on_cpu = members[0].platform == "cpu"
        name = ("CPU" if on_cpu else members[0].device_kind) + (f" × {len(members)}" if len(members) > 1 else "")
        processes = len({member.process_index for member in members})
        return cls(tuple(members), name + (f" in {processes} processes" if processes > 1 else ""), on_cpu)

    @property
    def first(self) -> "Devices":
        return self if len(self.members) == 1 else self.of(self.members[:1])

    @property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.members), (AXIS,))

    def spread(self, processes: bool) -> "Devices":
        """For rows that are worth splitting: every core, or the devices of all `processes`."""
        if processes:
            return self.of(jax.devices(self.members[0].platform))
        return Devices(unstable.cpu_cores(CORES), self.name, True) if self.spare_cores else self


def choose(device: Any, points: int) -> Devices:
    """This process's devices for `device`, which is ``"gpu"``, ``"gpu:1"``, a `jax.Device`, or None to go by size."""
    if _forked:
        raise RuntimeError(
            "This process was forked from one that had started JAX, whose threads do not survive a fork. Start "
            'workers with multiprocessing.get_context("spawn"), or fit all the curves at once with fit_many.'
        )
    device = _config.jax_default_device if device is None else device
    return _named(device) if device is not None or points >= WORTH_A_GPU or processes() > 1 else _small()


@functools.cache
def _small() -> Devices:
    return _named(None if jax.default_backend() == "cpu" or _config.jax_platforms else "cpu")


@functools.lru_cache(maxsize=16)
def _named(device: Any) -> Devices:
    if isinstance(device, jax.Device):
        return Devices.of([device])
    platform, _, number = str(device or "").lower().partition(":")
    try:
        found = jax.local_devices(backend=platform or None)
        if len(found) == 1 and found[0].platform == "cpu" and not number and processes() == 1:
            return Devices(unstable.cpu_cores(CORES)[:1], "CPU", True, spare_cores=True)
        return Devices.of([found[int(number)]] if number else found)
    except (RuntimeError, ValueError, IndexError):
        found = jax.local_devices()
        raise InputError(
            f'There is no device "{device}". JAX has {counted(len(found), "device")} here: '
            f"{listed(f'{each.platform}:{index}' for index, each in enumerate(found))}."
        ) from None


def processes() -> int:
    return jax.process_count() if jax.distributed.is_initialized() else 1


def from_all_processes(array: np.ndarray) -> np.ndarray:
    """Each process's `array`, stacked. They must have one shape."""
    with own_settings():
        return np.asarray(unstable.gather(array))


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """float64 and JAX's defaults in this thread, whatever the caller has set. Trial points are often NaN."""
    with (
        jax.enable_x64(True),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.disable_jit(False),
        jax.transfer_guard("allow"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.set_mesh(None),
    ):
        yield


def call(program: Any, *arguments: Any) -> np.ndarray:
    """The result of a compiled program. Entering all of `own_settings` would take as long as a small fit."""
    watched = _config.jax_debug_nans or _config.jax_debug_infs or jax.transfer_guard_host_to_device.value
    with own_settings() if watched or _config.jax_disable_jit else jax.enable_x64(True):
        return np.asarray(program(*arguments))


def _note_fork() -> None:
    global _forked
    has_chosen_a_device = _named.cache_info().misses > 0
    _forked = has_chosen_a_device or unstable.has_started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
