"""Factorisations of small matrices, written in array operations so that `vmap` vectorises them across lanes."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

# Up to this many parameters, separate sums and elimination by whole-array operations beat BLAS and LAPACK, above all
# under `vmap`. Beyond it they only slow the compiler down.
UNROLLED = 12
# Up to this many terms, a sum that is written out fuses with its neighbours. Longer ones are slow to compile.
WRITTEN_OUT = 5


def inverse_cholesky(matrix: Array) -> Array:
    """L⁻¹, where LLᵀ is `matrix`. It holds a NaN or an infinity if the matrix is not positive definite."""
    size = len(matrix)
    identity = jnp.eye(size, dtype=matrix.dtype)
    if size > UNROLLED:
        return lax.linalg.triangular_solve(lax.linalg.cholesky(matrix), identity, left_side=True, lower=True)
    index = jnp.arange(size)

    def eliminate(k: Array, both: Array) -> Array:
        row = lax.dynamic_index_in_dim(both, k, keepdims=False)
        factors = jnp.where(index > k, row[:size] / lax.dynamic_index_in_dim(row, k, keepdims=False), 0)
        return both - factors[:, None] * row

    both = lax.fori_loop(0, size - 1, eliminate, jnp.concatenate([matrix, identity], axis=1))
    return both[:, size:] / jnp.sqrt(diagonal(both[:, :size]))[:, None]


def total(array: Array) -> Array:
    """The sum along the last axis. A short one is written out, which fuses where a reduction is a kernel of its own."""
    if not 0 < array.shape[-1] <= WRITTEN_OUT:
        return jnp.sum(array, axis=-1)
    return functools.reduce(jnp.add, [array[..., at] for at in range(array.shape[-1])])


def norm(vector: Array) -> Array:
    return jnp.sqrt(total(vector**2))


def diagonal(matrix: Array) -> Array:
    return total(jnp.where(jnp.eye(len(matrix), dtype=bool), matrix, 0))


def times(matrix: Array, vector: Array) -> Array:
    return total(matrix * vector)


def flat_below(dtype: Any) -> float:
    """The part of a unit vector that rounding alone can leave outside the span of others."""
    return 64 * float(jnp.finfo(dtype).eps)


def triangle(vectors: Array) -> Array:
    """R of the QR factorisation of the matrix whose columns are the rows of `vectors`."""
    count = len(vectors)
    if count > UNROLLED:
        upper = jnp.linalg.qr(vectors.T, mode="r")
        return jnp.pad(upper, ((0, count - len(upper)), (0, 0)))
    return _gram_schmidt(vectors, 0.0)[2]


def orthonormalise(vectors: Array) -> tuple[Array, Array]:
    """Orthonormal rows Q and the matrix W with Q = W·vectors. A row that adds nothing but rounding becomes zeros."""
    return _gram_schmidt(vectors, flat_below(vectors.dtype) ** 2 * total(vectors**2))[:2]


def _gram_schmidt(vectors: Array, floors: Any) -> tuple[Array, Array, Array]:
    """Modified Gram–Schmidt, whose R is as accurate as Householder's. Gives Q, W and R."""
    index = jnp.arange(len(vectors))
    floors = jnp.broadcast_to(floors, index.shape)

    def eliminate(k: Any, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rows, recipe, upper = carry
        overlaps = times(rows, rows[k])
        inverse = jnp.where(overlaps[k] <= floors[k], 0, lax.rsqrt(overlaps[k]))
        parts = jnp.where(index >= k, overlaps * inverse, 0)
        own = (index == k)[:, None]

        def reduce(matrix: Array) -> Array:
            unit = matrix[k] * inverse
            return jnp.where(own, unit, matrix - parts[:, None] * unit)

        return reduce(rows), reduce(recipe), jnp.where(own, parts, upper)

    identity = jnp.eye(len(vectors), dtype=vectors.dtype)
    carry = vectors, identity, jnp.zeros_like(identity)
    if len(vectors) > 4:  # longer chains are slow to compile
        return lax.fori_loop(0, len(vectors), eliminate, carry)
    for k in range(len(vectors)):
        carry = eliminate(k, carry)
    return carry
