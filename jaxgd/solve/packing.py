"""The two vectors that go into and come out of a compiled descent."""

import math
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.core.status import Status
from jaxgd.model.model import Model
from jaxgd.solve.problem import Problem

# Past this condition number of JᵀJ, error bars by Cholesky have under seven digits.
ILL = 1e7
# A point is no minimum if a step lowers the MSE by this much of itself.
GAIN = 1e-6


class Orders(NamedTuple):
    """A descent's start and settings. None of them is compiled in, so changing one never compiles again."""

    start: Array
    fixed: Array
    low: Array
    high: Array
    scale: Array  # of a robust loss
    radius: Array
    limit: Array
    tolerance: Array
    gtol: Array

    @classmethod
    def unpack(cls, model: Model, numbers: Array) -> Self:
        free, total = model.size, model.parameters.total
        edges = [0, free, total, total + free, total + 2 * free]
        return cls(*(numbers[a:b] for a, b in zip(edges, edges[1:], strict=False)), *numbers[edges[-1] :])


def pack_orders(
    problem: Problem,
    start: np.ndarray,
    limit: float = 0,
    tolerance: float = 0.0,
    *,
    scale: Any = None,
    radius: float | None = None,
    gtol: float | None = None,
) -> np.ndarray:
    """`Orders` as a vector, or as a row for each row of `start`. `scale` may differ from row to row."""
    if radius is None:
        radius = math.inf if problem.model.is_linear and problem.loss == "squared" else -1.0
    rest = problem.fixed, problem.low, problem.high, (problem.loss_scale or 1.0, radius, limit, tolerance, gtol or 0.0)
    if start.ndim == 1:
        numbers = np.concatenate((start, *rest))
    else:
        shared = np.concatenate(rest)
        numbers = np.concatenate((start, np.broadcast_to(shared, (len(start), len(shared)))), axis=1)
    if scale is not None:
        numbers[..., -5] = scale
    return numbers


_SCALARS = (
    *("mse", "steps", "status", "radius", "count", "noise", "remaining", "condition", "skew"),
    *("tss", "flat_rss", "raw_rss", "inlier_rss", "scatter", "mark", "roughness"),
)


def pack_end(params: Array, gradient: Array, whitener: Array, bend: Array, root: Any, **scalars: Array) -> Array:
    matrices = [matrix.ravel() for matrix in (whitener, bend, root) if matrix is not None]
    return jnp.concatenate([jnp.stack([scalars[name] for name in _SCALARS]), params, gradient, *matrices])


class End:
    """The end of one descent, or along a leading axis of many."""

    mse: Any
    steps: Any
    status: Any
    radius: Any
    count: Any  # of rows
    noise: Any  # the MSE's rounding error
    remaining: Any  # the gain that an undamped step predicts
    condition: Any  # of JᵀJ with unit columns
    skew: Any  # how far `bend` is from the identity
    tss: Any  # the raw sum of squares about the mean
    flat_rss: Any  # the weighted one, with a limit on each term under a robust loss
    inlier_rss: Any  # the weighted sum of squared residuals, without the rows that a robust loss discounts
    raw_rss: Any
    scatter: Any  # the MSE, or what stands for it in the covariance under a robust loss
    mark: Any  # tells curves of equal MSE apart
    roughness: Any  # the noise's variance, from neighbouring rows
    path: np.ndarray | None = None  # a row of parameters and MSE for each point

    def __init__(self, packed: np.ndarray, size: int) -> None:
        self.packed, self.size = packed, size
        head = len(_SCALARS)
        self.__dict__.update(zip(_SCALARS, packed[:head].tolist() if packed.ndim == 1 else packed.T, strict=False))
        self.params = packed[..., head : head + size]
        self.gradient = packed[..., head + size : head + 2 * size]

    def _matrix(self, number: int) -> np.ndarray:
        start = len(_SCALARS) + 2 * self.size + number * self.size**2
        return self.packed[..., start : start + self.size**2].reshape(*self.packed.shape[:-1], self.size, self.size)

    @property
    def whitener(self) -> np.ndarray:
        """W, where WᵀW is the inverse of JᵀJ/n."""
        return self._matrix(0)

    @property
    def bend(self) -> np.ndarray:
        """The MSE's true curvature over the Gauss–Newton one, along the rows of the whitener."""
        return self._matrix(1)

    @property
    def root(self) -> np.ndarray:
        """R, where RᵀR is JᵀJ/n. Only a descent by QR has it."""
        return self._matrix(2)

    @property
    def exact(self) -> bool:
        return self.packed.shape[-1] == len(_SCALARS) + 2 * self.size + 3 * self.size**2

    def __getitem__(self, index: Any) -> "End":
        return End(self.packed[index], self.size)

    def is_minimum(self) -> bool:
        """Whether one end is a proper minimum. Poor ones have large residuals, and are far from `is_sound`."""
        near = self.remaining <= GAIN * self.mse + self.noise and self.condition < (1e20 if self.exact else 1e12)
        return bool(near and self.status != Status.DIVERGED and _is_regular(self.bend, 1e-3))

    def is_sound(self) -> Any:
        """Whether this is plainly a minimum with usable error bars. If not, the verdict takes a closer look.

        With the true curvature at least a tenth of the modelled one, no step gains over ten times the predicted gain.
        """
        near = (self.status != Status.DIVERGED) & (self.remaining <= GAIN / 10 * self.mse + self.noise)
        near &= self.condition < (1e20 if self.exact else ILL)
        if self.packed.ndim == 1:
            return near and (self.skew < 0.9 or bool(_is_regular(self.bend)))
        sound, unclear = near & (self.skew < 0.9), near & (self.skew >= 0.9)
        sound[unclear] = _is_regular(self.bend[unclear])
        return sound


def _is_regular(bend: np.ndarray, least: float = 0.1) -> np.ndarray:
    bend = np.where(np.abs(bend) < 1e9, bend, 1e9)
    values = np.linalg.eigvalsh((bend + np.swapaxes(bend, -1, -2)) / 2)
    return (values[..., 0] > least) & (values[..., -1] < 1 / least)
