"""What the special functions are built from: new JAX primitives, polynomials, and complex numbers as real pairs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters import ad, batching, mlir

from jaxgd.backend.tracing import new_primitive


class Complex(NamedTuple):
    """A complex array as two real ones, whose arithmetic XLA vectorises."""

    real: Any
    imag: Any

    def times(self, other: "Complex") -> "Complex":
        """Return the complex product."""
        return Complex(
            real=self.real * other.real - self.imag * other.imag,
            imag=self.real * other.imag + self.imag * other.real,
        )


def polynomial(coefficients: Sequence[Any], x: Any) -> Any:
    """Return c₀ + c₁x + c₂x² + …, by Horner's rule."""
    return functools.reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))


def elementwise_primitive(
    name: str, compute: Callable[..., Array], *slopes: Callable[..., Array]
) -> Callable[..., Array]:
    """Define a JAX primitive, and return a function that broadcasts its arguments and applies it.

    `compute` gives its value, and each of the `slopes` its derivative by one argument. All take every argument.
    """
    primitive = new_primitive(name)

    def call(*values: Any) -> Array:
        dtype = jnp.result_type(*values, float)
        return primitive.bind(*jnp.broadcast_arrays(*(jnp.asarray(value, dtype) for value in values)))

    def batched(values: Sequence[Array], axes: Sequence[int | None]) -> tuple[Array, int]:
        return call(*map(_with_batch_axis_first, values, axes)), 0

    def derivative_rule(slope: Callable[..., Array]) -> Callable[..., Array]:
        return lambda tangent, *values: tangent * slope(*values)

    primitive.def_impl(jax.jit(compute))
    primitive.def_abstract_eval(lambda first, *_: first)
    mlir.register_lowering(primitive, mlir.lower_fun(compute, multiple_results=False))
    batching.primitive_batchers[primitive] = batched
    ad.defjvp(primitive, *map(derivative_rule, slopes))
    return call


def _with_batch_axis_first(value: Array, axis: int | None) -> Array:
    return value[None] if axis is None else jnp.moveaxis(value, axis, 0)
