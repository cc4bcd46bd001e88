"""The mean squared error, and its value, gradient and curvature at a point."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgd.core.curvature import Curvature
from jaxgd.errors import InputError

Params = Any  # a pytree of arrays
Inputs = Any
Model = Callable[[Params, Inputs], Array]


def residuals(model: Model, params: Params, x: Inputs, y: Any) -> Array:
    """Prediction minus observation. A column of shape (n, 1) pairs up with (n,) row by row.

    A complex residual becomes two real ones, scaled so that their mean square is its squared size.
    """
    prediction, y = jnp.asarray(model(params, x)), jnp.asarray(y)
    if prediction.ndim and y.ndim:
        if jnp.squeeze(prediction).shape != jnp.squeeze(y).shape:
            raise InputError(
                "The model returns shape {model_shape}, but y has shape {y_shape}. Make them equal.",
                code="model_shape_differs_from_y",
                model_shape=prediction.shape,
                y_shape=y.shape,
            )
        prediction = prediction.reshape(y.shape)
    difference = prediction - y
    return 2**0.5 * jnp.stack([difference.real, difference.imag]) if jnp.iscomplexobj(difference) else difference


def mse(model: Model, params: Params, x: Inputs, y: Any) -> Array:
    """Return the mean squared error of ``model(params, x)`` against `y`, as a scalar JAX array.

    It is the one objective that every descent minimises, and JAX can differentiate it. A result of shape (n, 1) pairs
    up with a `y` of shape (n,) row by row. A complex residual counts by its squared modulus.

    Raises:
        InputError: if the model's result and `y` differ in shape in any other way.

    Examples:
        >>> import jaxgd, numpy as np
        >>> def line(params, x):
        ...     return params["a"] * x + params["b"]
        >>> x = np.arange(6.0)
        >>> print(f"{jaxgd.mse(line, {'a': 2.0, 'b': 4.0}, x, 2 * x + 1):.1f}")
        9.0
    """
    return jnp.mean(residuals(model, params, x, y) ** 2)


class Point(NamedTuple):
    """What one pass over the data tells about `params`."""

    params: Params
    mse: Array
    grad: Params
    curvature: Any = None  # only for a rule that asks for it
    extra: Any = None  # whatever else the objective wants kept with the point


class Expansion(NamedTuple):
    """Residuals to first order in the parameters. The gradient and the curvature then share one pass of the model."""

    residuals: Array
    jacobian: Array  # (parameters, rows)
    information: Array | None = None  # what stands for the Jacobian in the curvature, as in Fisher scoring

    def measure(self, share: Any, kind: type[Curvature] | None) -> tuple[Array, Array, Any]:
        """The MSE, its gradient and its curvature, for rows that stand for `share` of it."""
        no_step = jnp.zeros_like(self.jacobian[:, 0])
        value, grad = jax.value_and_grad(mse, 1)(_to_first_order, no_step, self[:2], no_step.dtype.type(0))
        columns = self.jacobian if self.information is None else self.information
        return share * value, share * grad, kind and kind.of(columns, share)


@jax.custom_jvp
def _to_first_order(step: Array, expansion: tuple[Array, Array]) -> Array:
    return expansion[0]  # the step is zero


_to_first_order.defjvps(lambda change, _, step, expansion: jnp.sum(expansion[1] * change[:, None], axis=0), None)


def expand(function: Callable[[Array], Array], params: Array, places: Any = slice(None)) -> Expansion:
    """`function` of a vector, with its derivatives by the entries at `places`, in forward mode."""
    directions = jnp.eye(len(params), dtype=params.dtype)[places]
    return Expansion(*jax.vmap(lambda one: jax.jvp(function, (params,), (one,)), out_axes=(None, 0))(directions))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Objective:
    """A model and its data: the MSE as a function of the parameters alone.

    Large data comes in blocks, along a leading axis of `x`, and on the devices of a `shard_map` axis. The MSE is then
    the sum of each block's MSE times its `share`, so no array as long as the data is ever formed.
    """

    model: Model
    x: Inputs
    y: Any
    size: Any  # the root mean square of the observations, which sets the rounding error of a residual
    share: Any = 1.0  # rows in a block, padding included, over rows in all
    blocks: Any = None  # the first block that holds data, and the one after the last; None if `x` is not split
    axis: str | None = dataclasses.field(default=None, metadata={"static": True})
    unravel: Callable[[Any], Params] | None = dataclasses.field(default=None, metadata={"static": True})

    def __call__(self, params: Params) -> Array:
        return _value(self, params) if self.blocks is not None else self.of_block(params, self.x)

    def tree(self, params: Params) -> Params:
        """The parameters as the model takes them, where the descent holds them as one vector."""
        return params if self.unravel is None else self.unravel(params)

    def of_block(self, params: Params, x: Inputs) -> Array:
        return self.share * mse(self.model, self.tree(params), x, self.y)

    def measure(self, params: Params, kind: type[Curvature] | None = None) -> Point:
        """The MSE, its gradient and, if a `kind` is given, its curvature, in one pass. A model may `expand` itself."""

        def on_block(x: Inputs) -> tuple[Array, Params, Any]:
            if hasattr(self.model, "expand"):
                return self.model.expand(params, x).measure(self.share, kind)
            if kind is None:
                return *jax.value_and_grad(self.of_block)(params, x), None
            flat = expand(lambda w: residuals(self.model, self.tree(w), x, self.y).ravel(), params)
            return flat.measure(self.share, kind)

        return Point(params, *self.total(on_block))

    def total(self, on_block: Callable[[Inputs], Any]) -> Any:
        """The sum of `on_block` over all blocks and devices."""
        if self.blocks is None:
            return on_block(self.x)

        def on(index: Any) -> Any:
            return on_block(jax.tree.map(lambda leaf: lax.dynamic_index_in_dim(leaf, index, keepdims=False), self.x))

        def add_block(index: Array, sums: Any) -> Any:
            return jax.tree.map(lambda a, b: a + b, sums, on(index), is_leaf=_is_curvature)

        on = jax.jit(on)  # so that finding the shapes and building the loop share one trace
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(on, self.blocks[0]))
        sums = lax.fori_loop(self.blocks[0], self.blocks[1], add_block, zeros)
        if self.axis is None:
            return sums
        return jax.tree.map(self._across_devices, sums, is_leaf=_is_curvature)

    def _across_devices(self, part: Any) -> Any:
        return part.across(self.axis) if _is_curvature(part) else lax.psum(part, self.axis)


def _is_curvature(part: Any) -> bool:
    return isinstance(part, Curvature)


@jax.custom_jvp
def _value(objective: Objective, params: Params) -> Array:
    return objective.total(partial(objective.of_block, params))


@_value.defjvp
def _value_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # A line search differentiates the MSE, and reverse mode cannot pass through a loop over a variable count of blocks.
    point = primals[0].measure(primals[1])
    return point.mse, dot(point.grad, tangents[1])


def dot(a: Params, b: Params) -> Array:
    """The inner product of two pytrees."""
    first, *rest = (jnp.sum(u * v) for u, v in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True))
    return sum(rest, first)
