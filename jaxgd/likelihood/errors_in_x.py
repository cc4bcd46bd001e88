"""Normal errors in x as well as in y: orthogonal distance regression.

Each row's x is moved by u of its errors, to where r² + u² is least, with r the weighted residual there (Boggs, Byrd and
Schnabel, SIAM J. Sci. Stat. Comput. 8, 1987). The shifts are found row by row, by Gauss–Newton steps with halving. With
g the slope of r in u, the least value is (r − g·u)²/(1 + g²). That is the squared residual of an ordinary row with
another x, y and weight, so the rest of the program needs to know nothing of errors in x.

This is traced by JAX. Arrays have the rows of one block along their first axis.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgd.core.batching import any_lane, where
from jaxgd.data.arrays import Data
from jaxgd.likelihood.tolerances import MOST_SHIFT_ROUNDS, SAME_COST, SHIFT_TOLERANCE
from jaxgd.likelihood.weights import weighted
from jaxgd.model.elementary import finite

Shifts = tuple[Array, ...]  # u: one array for each column, in its shape


class _Trial(NamedTuple):
    """Shifts of all the rows, and what was measured there."""

    shifts: Shifts
    cost: Array  # r² + u²
    step: Shifts  # the Gauss–Newton step from here
    linear_change: Array  # g·u
    variance: Array  # 1 + g²


class _ShiftSearch(NamedTuple):
    best: _Trial
    step_length: Array  # for each row, the fraction of its step to try next
    rounds: Array


def at_nearest_points(predict: Callable[[Sequence[Array]], Array], rows: Data) -> Data:
    """Return ordinary rows with the squared residuals and the derivatives of `rows`. `predict` takes the columns."""

    def sum_by_row(parts: Iterable[Array]) -> Array:
        return functools.reduce(jnp.add, [part.reshape(len(rows.y), -1).sum(axis=1) for part in parts])

    def shifted_columns(shifts: Shifts) -> tuple[Array, ...]:
        return tuple(x + sigma * u for x, sigma, u in zip(rows.columns, rows.sigma_x, shifts, strict=True))

    def measure(shifts: Shifts) -> _Trial:
        residuals, pull_back = jax.vjp(lambda u: weighted(rows, predict(shifted_columns(u)) - rows.y), shifts)
        slopes = tuple(map(finite, pull_back(jnp.ones_like(residuals))[0]))
        linear_change = sum_by_row(map(jnp.multiply, slopes, shifts))
        variance = 1 + sum_by_row(g**2 for g in slopes)
        multiple = (linear_change - residuals) / variance
        step = tuple(_times_by_row(multiple, g) - u for g, u in zip(slopes, shifts, strict=True))
        cost = residuals**2 + sum_by_row(u**2 for u in shifts)
        return _Trial(shifts=shifts, cost=cost, step=step, linear_change=linear_change, variance=variance)

    def improve(state: _ShiftSearch) -> _ShiftSearch:
        pairs = zip(state.best.shifts, state.best.step, strict=True)
        trial = measure(tuple(u + _times_by_row(state.step_length, step) for u, step in pairs))
        is_better = (trial.cost <= state.best.cost * (1 + SAME_COST)) | (state.rounds == 0)
        best = jax.tree.map(lambda new, old: where(is_better, new.T, old.T).T, trial, state.best)
        return _ShiftSearch(best, jnp.where(is_better, state.step_length, state.step_length / 2), state.rounds + 1)

    def is_unfinished(state: _ShiftSearch) -> Array:
        squared_steps = state.step_length**2 * sum_by_row(step**2 for step in state.best.step)
        is_moving = jnp.any(squared_steps > SHIFT_TOLERANCE**2)
        return any_lane(is_moving | (state.rounds == 0)) & (state.rounds < MOST_SHIFT_ROUNDS)

    unshifted = jax.tree.map(jnp.zeros_like, jax.eval_shape(measure, rows.sigma_x))
    best = lax.while_loop(is_unfinished, improve, _ShiftSearch(unshifted, jnp.ones_like(rows.y), jnp.array(0))).best
    return Data(
        columns=shifted_columns(best.shifts),
        y=rows.y + best.linear_change / rows.weight,
        weight=rows.weight * lax.rsqrt(best.variance),
    )


def _times_by_row(factors: Array, array: Array) -> Array:
    return (factors * array.T).T
