"""A model and its rows as the core's objective: weighted, reshaped by the loss, and with absent rows left out."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgd.core.bounds import Box
from jaxgd.core.objective import Objective
from jaxgd.model.model import Model
from jaxgd.solve.loss import reshaped
from jaxgd.solve.packing import Orders
from jaxgd.solve.problem import Data


class Variant(NamedTuple):
    """What a program is specialised to, beside its model and the shapes of its arguments."""

    bounded: bool
    loss: str
    exact: bool = False  # factorise by QR
    gtol: bool = False
    record: int = 0  # how many steps to make room for
    glance: bool = False  # check the true curvature along one direction, and along all only if that is in doubt
    axis: str | None = None  # of the devices over which rows are split


def weighted(rows: Data, misfit: Array) -> Array:
    return jnp.where(jnp.isnan(rows.y), 0, misfit if rows.weight is None else misfit * rows.weight)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Misfit:
    """The residuals that are minimised. To the core this is the model, and zero is what it should predict."""

    fixed: Any
    scale: Any
    model: Model = dataclasses.field(metadata={"static": True})
    loss: str = dataclasses.field(metadata={"static": True})

    def __call__(self, leaves: Any, rows: Data) -> Array:
        def reshape(predictions: Array, rest: tuple[Data, Array]) -> Array:
            return reshaped(loss, weighted(rest[0], predictions - rest[0].y), rest[1])

        loss, derived = self.loss, self.model.derived
        if loss not in derived:
            derived[loss] = self.model.followed_by(reshape)
        return derived[loss](leaves, self.fixed, rows.columns, (rows, self.scale))


def objective_of(model: Model, variant: Variant, orders: Orders, rows: Data, blocks: Any) -> Objective:
    misfit = Misfit(orders.fixed, orders.scale, model, variant.loss)
    objective = Objective(misfit, rows, 0.0, 0.0, 1.0, None if blocks is None else blocks[0], variant.axis, model.split)
    count, squares = objective.total(lambda rows: (present(rows), jnp.sum(weighted(rows, rows.y) ** 2)))
    return dataclasses.replace(objective, size=jnp.sqrt(squares / count), share=rows.y.shape[-1] / count)


def present(rows: Data) -> Array:
    return jnp.sum(jnp.where(jnp.isnan(rows.y), 0.0, 1.0))


def box_of(variant: Variant, orders: Orders) -> Box | None:
    return Box(orders.low, orders.high) if variant.bounded else None
