"""The traced stand-in for a function on the host: a callback that asks Python for values and derivatives.

The program holds only a number that identifies the function, as its first argument. So all functions of one size share
their compiled code, and that code keeps none of them alive.

A request carries a *point*: the parameters and then the columns, flattened into one vector. Its answer is
(1 + differentiated entries, rows), with the values first. The callback runs on one of XLA's threads, which only
queues the request and waits. `Host.serve` answers it on the user's thread.
"""

import dataclasses
import functools
import itertools
import queue
import weakref
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd.backend.forward_mode import with_jacobians
from jaxgd.backend.tracing import Traced, TracedProgram, trace
from jaxgd.model.model import placeholder
from jaxgd.model.parameters import Shape


class HostRequest(NamedTuple):
    """What compiled code asks of a function."""

    point: bytes  # of float64, which can be hashed in this form
    differentiated: tuple[int, ...]  # the arguments by which derivatives are wanted
    reply: queue.SimpleQueue[Any]  # where the answer goes


class Server(Protocol):
    """Whatever answers requests."""

    requests: queue.SimpleQueue[HostRequest | None]


# Identifiers are floats, so that one can travel with the point.
_SERVERS = weakref.WeakValueDictionary[float, Server]()
_IDENTIFIERS = itertools.count(1)


def traced_callback(server: Server, shapes: tuple[Shape, ...], rows: int) -> Traced:
    """Return a traced function from arguments of these `shapes` to (rows,) values, which it requests from `server`."""
    identifier = float(next(_IDENTIFIERS))
    _SERVERS[identifier] = server
    return Traced([np.array(identifier)], _program(shapes, rows))


@dataclasses.dataclass(frozen=True)
class _Callback:
    """The Python end of the callback. Equal instances let JAX share compiled code.

    Floats go both ways as pairs of 32-bit words, since JAX would round them on a thread without 64-bit mode.
    """

    differentiated: tuple[int, ...]
    answer_shape: Shape

    def __call__(self, words: Array) -> np.ndarray:
        """Return (..., *answer_shape, 2) words for (..., 1 + entries of a point, 2), with the identifier first."""
        *batch_shape, length, _ = words.shape
        vectors = np.ascontiguousarray(words).view(np.float64).reshape(-1, length)
        answers = np.empty((len(vectors), *self.answer_shape))
        reply = queue.SimpleQueue[Any]()
        for lane, vector in enumerate(vectors):
            server = _SERVERS[vector[0]]
            server.requests.put(
                HostRequest(point=vector[1:].tobytes(), differentiated=self.differentiated, reply=reply)
            )
            answers[lane] = reply.get()
        return answers.view(np.uint32).reshape(*batch_shape, *self.answer_shape, 2)


@functools.lru_cache(maxsize=32)
def _program(shapes: tuple[Shape, ...], rows: int) -> TracedProgram:
    """Return the program that takes an identifier and then arguments of these `shapes`."""

    def jacobians(differentiated: tuple[int, ...], *inputs: Array) -> tuple[list[Array], list[list[Array]]]:
        moving = [inputs[position] for position in differentiated]
        block_ends = np.cumsum([1, *(value.size for value in moving)])
        answer_shape = int(block_ends[-1]), rows
        words = jax.pure_callback(
            _Callback(tuple(position - 1 for position in differentiated), answer_shape),  # less the identifier
            jax.ShapeDtypeStruct((*answer_shape, 2), np.uint32),
            lax.bitcast_convert_type(jnp.concatenate([*map(jnp.ravel, inputs)]), np.uint32),
            vmap_method="broadcast_all",
        )
        values, *blocks = jnp.split(lax.bitcast_convert_type(words, np.float64), block_ends[:-1])
        return [values[0]], [[block.T.reshape(rows, *value.shape) for block, value in zip(blocks, moving, strict=True)]]

    def values_only(*inputs: Array) -> list[Array]:
        outputs, _ = jacobians((), *inputs)
        return outputs

    function = with_jacobians(values_only, jacobians)
    with jax.enable_x64(True):
        return trace(lambda *inputs: function(*inputs)[0], *map(placeholder, ((), *shapes))).program
