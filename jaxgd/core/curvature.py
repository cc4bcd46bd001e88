"""The Gauss–Newton curvature JᵀJ/n, which is half the MSE's second derivative when the residuals are small.

It is held either as that matrix (`Gram`), which is fast, or as its triangular root from QR (`Root`), which loses half
as many digits to ill-conditioning. Both give a *whitener*: a matrix W with WᵀW = (JᵀJ/n + diag(ridge))⁻¹.
"""

import abc
import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgd.core.linalg import UNROLLED, diagonal, inverse_cholesky, orthonormalise, times, total, triangle


@dataclasses.dataclass(frozen=True)
class Curvature(abc.ABC):
    matrix: Array

    @classmethod
    @abc.abstractmethod
    def of(cls, jacobian: Array, share: Any) -> Self:
        """From the Jacobian of one block of rows, which stands for `share` of the MSE."""

    @abc.abstractmethod
    def __add__(self, other: Self) -> Self:
        """The curvature of two blocks together."""

    @abc.abstractmethod
    def across(self, axis: Any) -> Self:
        """The curvature of all devices' rows together."""

    @abc.abstractmethod
    def squared_norms(self) -> Array:
        """For each parameter, the mean square of the residuals' derivative."""

    @abc.abstractmethod
    def along(self, step: Array) -> Array:
        """The mean square of the change that `step` makes to the residuals, to first order."""

    @abc.abstractmethod
    def _whitener(self, scale: Array, ridge: Array) -> Array:
        """The whitener in units in which the damped curvature has ones on its diagonal."""

    def whitener(self, ridge: Any = 0.0, free: Any = True) -> Array:
        """W over the `free` parameters. The others, and any that has no effect, get a column of zeros."""
        squares = self.squared_norms()
        free = free & (squares > 0)
        scale = jnp.where(free, lax.rsqrt(squares + ridge), 0)
        return self._whitener(scale, jnp.where(free, ridge * scale**2, 1)) * scale

    def condition(self, whitener: Array) -> Array:
        """About the condition number of JᵀJ with unit columns, given its undamped whitener."""
        return total(times(whitener**2, self.squared_norms()))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Gram(Curvature):
    @classmethod
    def of(cls, jacobian: Array, share: Any) -> Self:
        count, rows = jacobian.shape
        if count > UNROLLED:
            return cls(jnp.matmul(jacobian, jacobian.T, precision="highest") * (share / rows))
        return cls(jnp.sum(jacobian[:, None] * jacobian, axis=-1) * (share / rows))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.matrix + other.matrix)

    def across(self, axis: Any) -> Self:
        return type(self)(lax.psum(self.matrix, axis))

    def squared_norms(self) -> Array:
        return diagonal(self.matrix)

    def along(self, step: Array) -> Array:
        return jnp.maximum(total(times(self.matrix, step) * step), 0)

    def _whitener(self, scale: Array, ridge: Array) -> Array:
        # Rounding can push a singular matrix's smallest eigenvalue below zero, by about this much.
        floor = 8 * len(scale) * jnp.finfo(scale.dtype).eps
        on_diagonal = jnp.eye(len(scale), dtype=bool)
        return inverse_cholesky(jnp.where(on_diagonal, 1 + floor, self.matrix * scale * scale[:, None]))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Root(Curvature):
    @classmethod
    def of(cls, jacobian: Array, share: Any) -> Self:
        return cls(triangle(jacobian) * jnp.sqrt(share / jacobian.shape[1]))

    def __add__(self, other: Self) -> Self:
        return type(self)(triangle(jnp.concatenate([self.matrix, other.matrix]).T))

    def across(self, axis: Any) -> Self:
        return type(self)(triangle(lax.all_gather(self.matrix, axis, tiled=True).T))

    def squared_norms(self) -> Array:
        return total(self.matrix.T**2)

    def along(self, step: Array) -> Array:
        return total(times(self.matrix, step) ** 2)

    def _whitener(self, scale: Array, ridge: Array) -> Array:
        return orthonormalise(jnp.concatenate([self.matrix * scale, jnp.diag(jnp.sqrt(ridge))]).T)[1]
