"""Where work runs, and how it is compiled for that place."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib import xla_client

from jaxgd.backend.tracing import usual_promotion
from jaxgd.errors import InputError, counted, listed

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
AXIS = "devices"
SPLIT, WHOLE = PartitionSpec(AXIS), PartitionSpec()


class Place:
    """One or more devices of one kind. `place_of` gives the same object for the same devices."""

    def __init__(self, devices: tuple[Any, ...]) -> None:
        self.devices, self.on_cpu = devices, devices[0].platform == "cpu"

    @functools.cached_property
    def first(self) -> "Place":
        return self if len(self.devices) == 1 else place_of(self.devices[:1])

    @property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (AXIS,))

    @property
    def by_core(self) -> "Place":
        """For work that is worth spreading over the cores of a CPU."""
        return place_of(_cores()) if self.devices == _cores()[:1] else self

    @functools.cached_property
    def name(self) -> str:
        if self.devices[0] in _cores():
            return "CPU"
        kind = "CPU" if self.on_cpu else self.devices[0].device_kind
        processes = len({device.process_index for device in self.devices})
        spread = f"{kind} × {len(self.devices)}" if len(self.devices) > 1 else kind
        return spread + (f" in {processes} processes" if processes > 1 else "")


@functools.cache
def place_of(devices: tuple[Any, ...]) -> Place:
    return Place(devices)


@functools.cache
def _cores() -> tuple[Any, ...]:
    """A device for each core, from a CPU client of our own, which needs no global setting.

    It also runs a program in the calling thread. JAX's own hands it to another, which takes longer than a small fit.
    """
    client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=min(CORES, 8))
    return tuple(client.devices())


def choose(device: Any) -> Place:
    """This process's devices for `device`: None, ``"gpu"``, ``"gpu:1"`` or a `jax.Device`."""
    return _choose(jax.config.jax_default_device if device is None else device)  # type: ignore[attr-defined]


@functools.lru_cache(maxsize=16)
def _choose(device: Any) -> Place:
    if isinstance(device, jax.Device):
        return place_of((device,))
    platform, _, number = str(device or "").lower().partition(":")
    try:
        devices = jax.local_devices(backend=platform or None)
        if len(devices) == 1 and devices[0].platform == "cpu" and not number and not jax.distributed.is_initialized():
            return place_of(_cores()[:1])
        return place_of((devices[int(number)],) if number else tuple(devices))
    except (RuntimeError, ValueError, IndexError):
        found = jax.local_devices()
        raise InputError(
            f'There is no device "{device}". JAX has {counted(len(found), "device")} here: '
            f"{listed(f'{each.platform}:{index}' for index, each in enumerate(found))}."
        ) from None


def compile_for(
    place: Place, function: Callable[..., Any], splits: Any = WHOLE, result: Any = WHOLE, one_kernel: bool = False
) -> Any:
    """`jax.jit` for a place. On several devices each runs `function` on its own part of the `SPLIT` arguments.

    With `one_kernel`, a CPU gets it as one native function, loops and all. That is only for plain arithmetic on a few
    rows, where launching each operation costs several times more than doing it.
    """
    # XLA stops at 256 bits unless asked, and ignores this where the processor has no wider vectors.
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512} if place.on_cpu else {}
    if len(place.devices) > 1:
        function = jax.shard_map(function, mesh=place.mesh, in_specs=splits, out_specs=result, check_vma=False)
    elif one_kernel and place.on_cpu:
        options["xla_cpu_experimental_ynn_fusion_type"] = ""  # such a function cannot call into that library
        # The first makes sums that are not vectorised, and the second would try to split the function among threads.
        options["xla_disable_hlo_passes"] = "tree_reduction_rewriter,cpu-parallel-task-assigner"
        function = functools.partial(_as_one_kernel, function)
    placed = NamedSharding(place.mesh, result if len(place.devices) > 1 else WHOLE)
    return jax.jit(usual_promotion(function), out_shardings=placed, compiler_options=options)


def _as_one_kernel(function: Callable[..., Any], *arguments: Any) -> Any:
    def reading_all(*arguments: Any) -> Any:
        # JAX 0.10's XLA aborts if an argument turns out unused, so a test that never holds reads each one.
        read = sum(leaf.ravel()[0].astype(float) for leaf in jax.tree.leaves(arguments))
        (first, *others), structure = jax.tree.flatten(function(*arguments))
        return jax.tree.unflatten(structure, [jnp.where(read == -1.234567e-301, jnp.nan, first), *others])

    return set_xla_metadata(jax.jit(reading_all)(*arguments), xla_cpu_small_call="true", inlineable="false")


def call(program: Any, *arguments: Any) -> Any:
    """Run a compiled program in float64, whatever the caller's setting is."""
    with jax.enable_x64(True):
        return program(*arguments)
