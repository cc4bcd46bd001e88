"""The ends of descents, as one table: on a small fit, handing JAX an array costs as much as a step does."""

import dataclasses
import enum
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.core.status import Status

# Past this condition number of JᵀJ, error bars by Cholesky have under seven digits. QR lasts to its square or so.
ILL, HOPELESS = 1e7, 1e20
# A point is no minimum if a step lowers the MSE by this much of itself.
GAIN = 1e-6
# With the true curvature at least this part of the modelled one, no step gains over ten times the predicted gain.
REGULAR = 0.1
# Poor minima have large residuals, and are only this regular.
BARELY_REGULAR = 1e-3


class Flag(enum.IntFlag):
    """What the program noticed about an end. Most ends have none, and need no further look."""

    NOT_STATIONARY = enum.auto()  # a step would still gain, or the curvature is too ill-conditioned to tell
    IRREGULAR_HESSIAN = enum.auto()  # the true curvature is unlike the modelled one
    ON_BOUND = enum.auto()
    EXPLAINS_NOTHING = enum.auto()
    CHI2_TOO_LARGE = enum.auto()
    NO_FREEDOM = enum.auto()
    PATTERN = enum.auto()  # the residuals are larger than the scatter between neighbouring rows
    UNSORTED = enum.auto()  # they may be, but the rows must be sorted and their gaps closed to tell
    LONG_DESCENT = enum.auto()  # the descent took many steps, or is not finished
    ILL_CONDITIONED = enum.auto()  # rounding in the gradient may cost digits


class _Column:
    names: list[str] = []

    def __set_name__(self, owner: type, name: str) -> None:
        self.index = len(self.names)
        self.names.append(name)

    def __get__(self, solution: Any, owner: type) -> np.ndarray:
        return solution.table[:, self.index]


@dataclasses.dataclass(frozen=True, slots=True)
class Solution:
    """A row for each lane. Every attribute is a view of `table`."""

    table: np.ndarray
    size: int
    path: np.ndarray | None = None  # of a lone lane: a row of parameters and MSE for each point

    mse = _Column()
    steps = _Column()
    status = _Column()
    flags = _Column()
    count = _Column()  # of rows
    rounding = _Column()  # the MSE's rounding error
    remaining = _Column()  # the gain that an undamped step predicts
    condition = _Column()  # of JᵀJ with unit columns
    by_qr = _Column()
    scale = _Column()  # of a robust loss
    tss = _Column()  # the raw sum of squares about the mean
    raw_rss = _Column()
    null_rss = _Column()  # what the best constant leaves, weighted
    inlier_rss = _Column()  # what the model leaves, without the rows that a robust loss discounts
    dispersion = _Column()  # the MSE, or what stands for it in the covariance
    residual_hash = _Column()  # tells curves of equal MSE apart

    @property
    def params(self) -> np.ndarray:
        return self.table[:, _HEAD : _HEAD + self.size]

    @property
    def gradient(self) -> np.ndarray:
        return self.table[:, _HEAD + self.size : _HEAD + 2 * self.size]

    def _matrix(self, number: int) -> np.ndarray:
        start = _HEAD + 2 * self.size + number * self.size**2
        return self.table[:, start : start + self.size**2].reshape(-1, self.size, self.size)

    @property
    def inverse_factor(self) -> np.ndarray:
        """W, where WᵀW is the inverse of JᵀJ/n."""
        return self._matrix(0)

    @property
    def whitened_hessian(self) -> np.ndarray:
        """The MSE's true Hessian over the Gauss–Newton one, along the rows of the whitener."""
        bend = np.nan_to_num(np.clip(self._matrix(1), -1e6, 1e6), nan=1e6)  # so that it has eigenvalues
        return (bend + bend.swapaxes(1, 2)) / 2

    @property
    def gram(self) -> np.ndarray:
        """JᵀJ/n."""
        matrix = self._matrix(2)
        return (
            np.where(self.by_qr[:, None, None], matrix.swapaxes(1, 2) @ matrix, matrix) if self.by_qr.any() else matrix
        )

    @property
    def curvature_root(self) -> np.ndarray:
        """R, where RᵀR is JᵀJ/n."""
        root, gram = self._matrix(2).copy(), self._matrix(2)[self.by_qr == 0]
        norms = np.sqrt(np.diagonal(gram, axis1=1, axis2=2))
        values, vectors = np.linalg.eigh(np.nan_to_num(gram / norms[:, None] / norms[:, :, None]))
        root[self.by_qr == 0] = np.sqrt(np.maximum(values, 0))[:, :, None] * vectors.swapaxes(1, 2) * norms[:, None]
        return root

    @property
    def rest(self) -> np.ndarray:
        """The path if one was recorded, and then the state that resumes the descent."""
        return self.table[:, _HEAD + 2 * self.size + 3 * self.size**2 :]

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, lanes: Any) -> "Solution":
        return Solution(self.table[lanes], self.size)

    def replaced(self, lanes: Any, other: "Solution") -> "Solution":
        table = self.table.copy()
        table[lanes] = other.table
        return Solution(table, self.size, self.path if other.path is None else other.path)

    def changed(self, **columns: Any) -> "Solution":
        copy = Solution(self.table.copy(), self.size, self.path)
        for name, values in columns.items():
            getattr(copy, name)[:] = values
        return copy

    def has(self, signs: int) -> np.ndarray:
        return self.flags.astype(int) & int(signs) != 0

    @property
    def is_unflagged(self) -> bool:
        """Whether every lane is a minimum with nothing to look into."""
        return not np.count_nonzero(self.flags)

    def is_sound(self) -> np.ndarray:
        """Whether each end is plainly a minimum with usable error bars. If not, the verdict takes a closer look."""
        return self._regular(~self.has(Flag.NOT_STATIONARY), REGULAR)

    def is_minimum(self) -> np.ndarray:
        """The same for a poorer minimum, which needs no error bars."""
        near = (self.remaining <= GAIN * self.mse + self.rounding) & (self.status != Status.DIVERGED)
        return self._regular(near & (self.condition < np.where(self.by_qr, HOPELESS, HAND_OVER)), BARELY_REGULAR)

    def _regular(self, near: np.ndarray, least: float) -> np.ndarray:
        if len(bent := np.flatnonzero(near & self.has(Flag.IRREGULAR_HESSIAN))):
            values = np.linalg.eigvalsh(self[bent].whitened_hessian)
            near[bent] = (values[:, 0] > least) & (values[:, -1] < 1 / least)
        return near


_HEAD = len(_Column.names)
# Past this condition number Cholesky steps only crawl, and the descent is handed over to QR.
HAND_OVER = 1e12


def packed(columns: dict[str, Any], *arrays: Array) -> Array:
    """A row of the table. `arrays` are the parameters, the gradient, the three matrices and the rest."""
    head = [jnp.asarray(columns.get(name, 0), float) for name in _Column.names]
    return jnp.concatenate([jnp.stack(head), *(array.ravel() for array in arrays)])
