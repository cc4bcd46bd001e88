"""Loops that stay fast under `vmap`, where each descent is one lane of a batch."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxgd.memory import require_memory

Tree = TypeVar("Tree")

# Enough lanes to fill the vector units and hide the cost of launching each kernel.
BLOCK = 256


@custom_vmap
def any_lane(flag: Array) -> Array:
    """`flag`, or under `vmap` whether it holds in any lane.

    A loop whose condition differs between lanes selects between all of its old and new state at every step, path
    buffer included. With this condition it does not, and the body must leave finished lanes as they are.
    """
    return flag


@any_lane.def_vmap
def _any_lane_batched(lanes: int, batched: Any, flags: Array) -> tuple[Array, bool]:
    return any_lane(jnp.any(flags)), False


def in_blocks(function: Callable[[Any], Tree]) -> Callable[[Any], Tree]:
    """`function`, which under `vmap` on a CPU takes its lanes a block at a time.

    One wide `vmap` waits for its slowest lane and leaves the cache.
    """
    wrapped = custom_vmap(function)

    @wrapped.def_vmap
    def blockwise(lanes: int, batched: Any, argument: Any) -> tuple[Tree, Any]:
        leaves, structure = jax.tree.flatten(argument)
        varies = jax.tree.leaves(batched)

        def one(own: list[Any]) -> Tree:
            return function(
                jax.tree.unflatten(structure, [b if a is None else a for a, b in zip(own, leaves, strict=True)])
            )

        own = [leaf if flag else None for leaf, flag in zip(leaves, varies, strict=True)]
        if lanes <= BLOCK or jax.default_backend() != "cpu":
            result = jax.vmap(one)(own)
        else:
            jax.eval_shape(jax.vmap(one), own)  # lets `within_memory` see all the lanes
            order = jnp.minimum(jnp.arange(-(-lanes // BLOCK) * BLOCK), lanes - 1).reshape(-1, BLOCK)
            result = lax.map(lambda block: jax.vmap(one)(jax.tree.map(lambda leaf: leaf[block], own)), order)
            result = jax.tree.map(lambda leaf: leaf.reshape(order.size, *leaf.shape[2:])[:lanes], result)
        return result, jax.tree.map(lambda _: True, result)

    return wrapped


def where(flag: Array, yes: Tree, no: Tree) -> Tree:
    """`jnp.where` over pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), yes, no)


def within_memory(size: int, steps: int, lanes: int = 1) -> Callable[[Any], Any]:
    """The identity, unless a path of `size` bytes for each of its lanes would not fit in memory."""
    require_memory(
        size * lanes,
        f"Recording {steps:,} steps from {lanes:,} start{'s' * (lanes > 1)}",
        "Lower max_steps, use fewer starts, or leave out record.",
    )
    identity = custom_vmap(lambda tree: tree)
    identity.def_vmap(lambda more, batched, tree: (within_memory(size, steps, lanes * more)(tree), batched[0]))
    return identity
