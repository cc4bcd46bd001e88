"""Recording the points of a descent."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgd.core.batching import within_memory
from jaxgd.core.objective import Params, Point
from jaxgd.docstrings import documented_fields


@documented_fields
class Path(NamedTuple):
    """Every point of a recorded descent, from the start to the last step.

    Attributes:
        params: the parameters, in their usual structure. Each has a leading axis with an entry for each point.
        mse: the mean squared error at each point, as an array: NumPy's from `fit`, and JAX's from `descend`.
    """

    params: Params
    mse: Any


class Log(NamedTuple):
    """A path being written. All lanes of a `vmap` write the same row, which lets the write happen in place."""

    path: Path
    row: Array

    @classmethod
    def open(cls, point: Point, steps: int) -> Self:
        """Room for `point`, for measuring it if that is still to do, and for `steps` more."""
        first = Path(point.params, point.mse)
        first = within_memory(steps * sum(leaf.nbytes for leaf in jax.tree.leaves(first)), steps)(first)
        return cls(jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (steps + 2, *leaf.shape)), first), jnp.int32(1))

    def write(self, point: Point) -> Self:
        def put(rows: Array, leaf: Array) -> Array:
            return lax.dynamic_update_index_in_dim(rows, leaf, self.row, 0)

        return type(self)(jax.tree.map(put, self.path, Path(point.params, point.mse)), self.row + 1)

    def close(self, last: Point, fresh: Any) -> Path:
        """The path, with `last` repeated to its end. A `fresh` descent's first row was never measured, and goes."""

        def finish(rows: Array, leaf: Array) -> Array:
            written = (jnp.arange(len(rows)) < self.row).reshape(-1, *[1] * leaf.ndim)
            rows = jnp.where(written, rows, leaf)
            return jnp.where(fresh, rows[1:], rows[:-1])

        return jax.tree.map(finish, self.path, Path(last.params, last.mse))
