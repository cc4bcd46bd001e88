"""Chooses the devices that work runs on, and sets JAX's configuration around it.

Small work stays on the CPU even where there is a GPU. A plain CPU is presented as one device that stands for all its
cores, which `Devices.spread` turns into a device for each core when the rows are worth splitting.

jaxgd needs float64 and JAX's defaults, but never changes a global setting. It enters `own_settings` around its own
calls, which holds in that thread alone.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jaxgd.backend import unstable
from jaxgd.errors import InputError

# With more cores than this, threads mostly wait for Python.
MAX_CORES = 8
CORES = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, MAX_CORES)
# The name of the one axis of a mesh, along which rows are split among devices.
AXIS = "devices"
# On a GPU each step of a loop waits for the host, about as long as a CPU takes over this many points.
WORTH_A_GPU = 2**18

_config: Any = jax.config  # whose attributes are made at run time
_forked = False  # whether this process was forked from one in which JAX was running


class Devices(NamedTuple):
    """One or more devices of one kind."""

    members: tuple[Any, ...]  # each is a `jax.Device`
    name: str  # as a report shows it
    on_cpu: bool
    spare_cores: bool = False  # whether it is one core that stands for them all

    @classmethod
    def of(cls, members: Sequence[Any]) -> "Devices":
        """Return the record for these devices of JAX's, with a name such as "NVIDIA H100 × 8 in 2 processes"."""
        on_cpu = members[0].platform == "cpu"
        name = "CPU" if on_cpu else members[0].device_kind
        if len(members) > 1:
            name += f" × {len(members)}"
        process_count = len({member.process_index for member in members})
        if process_count > 1:
            name += f" in {process_count} processes"
        return cls(tuple(members), name=name, on_cpu=on_cpu)

    @property
    def first(self) -> "Devices":
        """The first of them by itself."""
        return self if len(self.members) == 1 else self.of(self.members[:1])

    @property
    def mesh(self) -> Mesh:
        """All of them along `AXIS`."""
        return Mesh(np.array(self.members), (AXIS,))

    def compile(self, jitted: Any, shapes: tuple[Any, ...]) -> Any:
        """Return the `jitted` function, which is placed on these devices, compiled for arguments of these `shapes`."""
        return jitted.lower(*shapes).compile()

    def put(self, arrays: Any, placement: Any) -> Any:
        """Return `arrays` on some of these devices, where they stay for later calls."""
        return jax.device_put(arrays, placement)

    def spread(self, processes: bool) -> "Devices":
        """Return the devices for rows that are worth splitting: every core, or those of all `processes`."""
        if processes:
            return self.of(jax.devices(self.members[0].platform))
        return Devices(unstable.cpu_cores(CORES), name=self.name, on_cpu=True) if self.spare_cores else self


def choose(device: Any, points: int) -> Devices:
    """Return this process's devices for work on so many data `points`.

    `device` is a platform such as ``"gpu"``, one device such as ``"gpu:1"`` or a `jax.Device`, or None to go by size.

    Raises:
        InputError: if there is no such device.
        RuntimeError: in a forked process, where JAX would hang.
    """
    if _forked:
        raise RuntimeError(
            "This process was forked from one that had started JAX, whose threads do not survive a fork. Start "
            'workers with multiprocessing.get_context("spawn"), or fit all the curves at once with fit_many.'
        )
    device = _config.jax_default_device if device is None else device
    is_small = device is None and points < WORTH_A_GPU and processes() == 1
    return _small() if is_small else _named(device)


@functools.cache
def _small() -> Devices:
    """Return the CPU, unless the user has told JAX which platforms to use."""
    return _named(None if jax.default_backend() == "cpu" or _config.jax_platforms else "cpu")


@functools.lru_cache(maxsize=16)
def _named(device: Any) -> Devices:
    """Return the devices that `device` names, or all of JAX's default platform for None."""
    if isinstance(device, Devices):
        return device
    if isinstance(device, jax.Device):
        return Devices.of([device])
    platform, _, number = str(device or "").lower().partition(":")
    try:
        members = jax.local_devices(backend=platform or None)
        is_plain_cpu = len(members) == 1 and members[0].platform == "cpu" and not number and processes() == 1
        if is_plain_cpu:
            return Devices(unstable.cpu_cores(CORES)[:1], name="CPU", on_cpu=True, spare_cores=True)
        return Devices.of([members[int(number)]] if number else members)
    except (RuntimeError, ValueError, IndexError):
        available = [f"{member.platform}:{index}" for index, member in enumerate(jax.local_devices())]
        raise InputError(
            'There is no device "{device}". JAX has {count:count device} here: {available:list}.',
            code="unknown_device",
            device=str(device),
            count=len(available),
            available=available,
        ) from None


def processes() -> int:
    """Return the number of processes that work together, without starting JAX's backends if there is one."""
    return jax.process_count() if jax.distributed.is_initialized() else 1


def from_all_processes(array: np.ndarray) -> np.ndarray:
    """Return each process's `array`, stacked as (processes, *shape). Every process must call it, with one shape."""
    with own_settings():
        return np.asarray(unstable.gather(array))


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """Use float64 and JAX's defaults in this thread, whatever the caller has set.

    JAX's checks for NaN and infinity must be off, since a descent often tries a point at which the model is not finite.
    """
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


def call(program: Callable[..., Any], *arguments: Any) -> np.ndarray:
    """Return the result of a compiled program as a NumPy array.

    Entering all of `own_settings` would take as long as a small fit, so it is done only if the caller has changed a
    setting that matters.
    """
    is_checking = _config.jax_debug_nans or _config.jax_debug_infs or jax.transfer_guard_host_to_device.value
    with own_settings() if is_checking or _config.jax_disable_jit else jax.enable_x64(True):
        return np.asarray(program(*arguments))


def _note_fork() -> None:
    """Record in a child process whether its parent had started JAX."""
    global _forked
    has_chosen_a_device = _named.cache_info().misses > 0
    _forked = has_chosen_a_device or unstable.has_started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
