"""Minibatches: the same loop, resumed once an epoch on freshly shuffled rows, and judged on all of them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgd.core.batching import any_lane, where
from jaxgd.core.loop import RUNNING, State, advance, everywhere
from jaxgd.core.objective import Objective
from jaxgd.core.path import Log
from jaxgd.core.rules import Transformation, stands_still, until_told
from jaxgd.core.status import Status


def advance_in_batches(
    whole: Objective,
    batch: Objective,
    optimizer: Callable[[Objective], Transformation],
    state: State,
    limit: Any,
    *,
    key: Array,
    gtol: Any,
    log: Log | None,
) -> tuple[State, Log | None]:
    """Like `advance`. `batch` is `whole` traced for one batch, and `optimizer` gives the rule for a batch.

    Rows that do not fill an epoch's last batch sit that epoch out. The shuffle depends only on `key` and the epoch's
    number, so a resumed descent sees the same batches. The path holds each batch's own MSE.
    """
    rows, size = len(whole.y), len(batch.y)
    per_epoch = rows // size

    def epoch(carry: tuple[State, Any]) -> tuple[State, Any]:
        start, log = carry
        number = (start.steps + 1) // per_epoch
        order = jax.random.permutation(jax.random.fold_in(key, number), rows)

        def now(state: State) -> tuple[Objective, Any]:
            chosen = lax.dynamic_slice_in_dim(order, (state.steps + 1) % per_epoch * size, size)
            x, y = jax.tree.map(lambda leaf: leaf[chosen], (whole.x, whole.y))
            objective = dataclasses.replace(batch, x=x, y=y)
            return objective, until_told(optimizer(objective))

        end, log = advance(now, start, jnp.minimum((number + 1) * per_epoch - 1, limit), log=log)
        point = whole.measure(end.point.params)
        if gtol is None:
            moved = jax.tree.map(jnp.subtract, end.trial, start.point.params)
            arrived = stands_still(point, moved, whole.size) & (end.steps > start.steps + 1)
        else:
            arrived = everywhere(lambda g: jnp.abs(g) < gtol, point.grad)
        status = jnp.where((end.status == RUNNING) & arrived, Status.CONVERGED, end.status).astype(jnp.int32)
        return where(start.running(limit), end._replace(point=point, status=status), start), log

    return lax.while_loop(lambda carry: any_lane(carry[0].running(limit)), epoch, (state, log))
