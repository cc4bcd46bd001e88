"""Every use of a private or unstable interface of JAX and XLA.

All but `gather` only save time, and a fit can do without them. They are used on the releases of jaxlib that they were
tested with, unless the environment has JAXGD_PLAIN_JAX=1.
"""

import functools
import os
import pickle
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

# The starts of the version numbers of jaxlib on which these interfaces are known to work.
TESTED = ("0.10.", "0.11.", "0.12.")
JAXLIB = jax.lib.__version__
ENABLED = JAXLIB.startswith(TESTED) and os.environ.get("JAXGD_PLAIN_JAX", "0") == "0"

# The widest vectors of any processor, in bits. XLA stops at 256 unless asked, and ignores what the processor lacks.
VECTOR_WIDTH = 512
# A number that no sum of real arguments will equal, though XLA cannot prove that.
_NEVER = -1.234567e-301


@functools.cache
def cpu_cores(count: int) -> tuple[Any, ...]:
    """Return a device for each of `count` cores, from a CPU client of our own, which needs no global setting.

    That client also runs a program in the calling thread. JAX's own hands it to another thread, which takes longer than
    a small fit.
    """
    if not ENABLED:
        return tuple(jax.local_devices(backend="cpu")[:1])
    from jaxlib import xla_client

    client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=count)
    return tuple(client.devices())


def cpu_options(plain_loops: bool) -> dict[str, Any]:
    """Return XLA's options for compiling a program for the CPU.

    `plain_loops` is for a program that uses `as_one_kernel`, or that already keeps every core busy.
    """
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": VECTOR_WIDTH}
    if plain_loops:
        options["xla_cpu_experimental_ynn_fusion_type"] = ""  # one kernel cannot call into the YNNPACK library
        # The first pass makes sums that are not vectorised, and the second would split the kernel among threads.
        options["xla_disable_hlo_passes"] = "tree_reduction_rewriter,cpu-parallel-task-assigner"
    return options if ENABLED else {}


def as_one_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` marked so that XLA compiles it, loops and all, into one native function on a CPU.

    It must return one array. This suits only plain arithmetic on few rows, where launching an operation costs several
    times more than doing it.
    """
    if not ENABLED:
        return function
    from jax.experimental.xla_metadata import set_xla_metadata

    def reading_all(*arguments: Any) -> Any:
        # JAX 0.10's XLA aborts if an argument turns out unused, so a test that never holds reads each one.
        first_entries = (leaf[(0,) * leaf.ndim].astype(float) for leaf in jax.tree.leaves(arguments) if leaf.size)
        checksum = sum(first_entries)
        result = function(*arguments)
        origin = (0,) * result.ndim
        corner = jax.lax.slice(result, origin, (1,) * result.ndim)
        corner = jnp.where(checksum == _NEVER, jnp.nan, corner)
        return jax.lax.dynamic_update_slice(result, corner, origin)

    def kernel(*arguments: Any) -> Any:
        return set_xla_metadata(jax.jit(reading_all)(*arguments), xla_cpu_small_call="true", inlineable="false")

    return kernel


def computed_once(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return ``function(*arguments)`` as a call that XLA does not inline.

    XLA takes a polynomial to be cheap, and would otherwise compute it again in every sum that uses it.
    """
    if not ENABLED:
        return function(*arguments)
    from jax.experimental.xla_metadata import set_xla_metadata

    return set_xla_metadata(jax.jit(function)(*arguments), inlineable="false")


def serialize(program: jax.stages.Compiled) -> bytes | None:
    """Return the program as bytes, or None unless it is certain to run in a process that has not compiled it.

    Machine code reaches a library, such as LAPACK or a GPU's solver, through a custom call, and JAX sets that library
    up while it lowers the program. A loaded program skips that step, so the library would be a null pointer. Only
    LAPACK is set up on loading, and a program that calls any other library is not kept.
    """
    from jax.experimental import serialize_executable

    text = program.as_text()
    if text is None:
        return None
    library_calls = re.findall(r'custom_call_target="([^"]*)"', text)
    if not all(name.startswith("lapack_") for name in library_calls):
        return None
    try:
        return pickle.dumps((serialize_executable.serialize(program), bool(library_calls)))
    except (ValueError, NotImplementedError):  # how JAX refuses, under some of its settings
        return None


def deserialize(content: bytes, devices: tuple[Any, ...]) -> jax.stages.Compiled:
    """Return the program that `serialize` stored, loaded onto these devices."""
    from jax.experimental import serialize_executable

    (code, arguments, results), calls_lapack = pickle.loads(content)
    if calls_lapack:
        from jaxlib.cpu import _lapack

        _lapack.initialize()
    return serialize_executable.deserialize_and_load(code, arguments, results, devices[0].client, list(devices))


def has_started() -> bool:
    """Return whether JAX is known to have threads running, which a forked process would wait for in vain."""
    if not ENABLED:
        return False
    from jax._src import xla_bridge

    return xla_bridge.backends_are_initialized()


def gather(array: Any) -> Any:
    """Return each process's `array`, stacked. Work across processes needs this, and it has no fallback."""
    from jax.experimental import multihost_utils

    return multihost_utils.process_allgather(array)
