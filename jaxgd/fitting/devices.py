"""Where work runs, and how it is compiled for that place."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxgd.errors import InputError, counted, listed

AXIS = "devices"
SPLIT, WHOLE = PartitionSpec(AXIS), PartitionSpec()


class Place(NamedTuple):
    """One or more devices of one kind."""

    devices: tuple[Any, ...]

    @property
    def on_cpu(self) -> bool:
        return bool(self.devices[0].platform == "cpu")

    @property
    def first(self) -> "Place":
        return Place(self.devices[:1])

    @property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (AXIS,))

    def __str__(self) -> str:
        kind = "CPU" if self.on_cpu else self.devices[0].device_kind
        processes = len({device.process_index for device in self.devices})
        spread = f"{kind} × {len(self.devices)}" if len(self.devices) > 1 else kind
        return spread + (f" in {processes} processes" if processes > 1 else "")


def choose(device: Any) -> Place:
    """This process's devices for `device`: None, ``"gpu"``, ``"gpu:1"`` or a `jax.Device`."""
    return _choose(jax.config.jax_default_device if device is None else device)


@functools.lru_cache(maxsize=16)
def _choose(device: Any) -> Place:
    if isinstance(device, jax.Device):
        return Place((device,))
    platform, _, number = str(device or "").lower().partition(":")
    try:
        devices = jax.local_devices(backend=platform or None)
        return Place((devices[int(number)],) if number else tuple(devices))
    except (RuntimeError, ValueError, IndexError):
        found = jax.local_devices()
        raise InputError(
            f'There is no device "{device}". JAX has {counted(len(found), "device")} here: '
            f"{listed(f'{each.platform}:{index}' for index, each in enumerate(found))}."
        ) from None


def compile_for(place: Place, function: Callable[..., Any], splits: Any = WHOLE, result: Any = WHOLE) -> Any:
    """`jax.jit` for a place. On several devices each runs `function` on its own part of the `SPLIT` arguments."""
    # XLA stops at 256 bits unless asked, and ignores this where the processor has no wider vectors.
    options = {"xla_cpu_prefer_vector_width": 512} if place.on_cpu else None
    if len(place.devices) > 1:
        function = jax.shard_map(function, mesh=place.mesh, in_specs=splits, out_specs=result, check_vma=False)
    return jax.jit(function, out_shardings=NamedSharding(place.mesh, result if len(place.devices) > 1 else WHOLE), compiler_options=options)


def as_one_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Have XLA's CPU backend emit `function`, loops and all, as one native function.

    On a few rows, launching each operation costs several times more than doing it. Only for plain arithmetic.
    """

    def call(*arguments: Any) -> Any:
        return set_xla_metadata(jax.jit(function)(*arguments), xla_cpu_small_call="true", inlineable="false")

    return call


def call(program: Any, *arguments: Any) -> Any:
    """Run a compiled program in float64, whatever the caller's setting is."""
    with jax.enable_x64(True):
        return program(*arguments)
