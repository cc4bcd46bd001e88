"""`Solution`: where descents ended, and all that is known of those ends.

It is the one record of a descent. The search, the verdict and the policy each fill in more of its fields, and
`jaxgd.inference.estimate` turns the last one into an `Estimate`.
"""

import dataclasses
import enum
from typing import Any, NamedTuple

import numpy as np

from jaxgd.core.path import Path
from jaxgd.core.status import Status
from jaxgd.records import ABSENT, Record
from jaxgd.solve.tolerances import (
    BARELY_REGULAR_CURVATURE,
    CHOLESKY_STEPS_UP_TO,
    LEAST_GAIN,
    QR_UP_TO,
    REGULAR_CURVATURE,
)

# Stands for an entry of a Hessian that is not finite, so that the matrix still has eigenvalues.
_HUGE_CURVATURE = 1e6


class Flag(enum.IntFlag):
    """What the quick tests noticed about an end. Most ends have none of these, and need no further look."""

    NOT_STATIONARY = enum.auto()  # a step would still gain, or the curvature is too ill-conditioned to tell
    IRREGULAR_HESSIAN = enum.auto()  # the true curvature is unlike the Gauss–Newton one
    ON_BOUND = enum.auto()
    EXPLAINS_NOTHING = enum.auto()  # the model does no better than a constant
    CHI2_TOO_LARGE = enum.auto()
    NO_FREEDOM = enum.auto()  # there are as many parameters as rows
    PATTERN = enum.auto()  # the residuals are larger than the scatter between neighbouring rows
    UNSORTED = enum.auto()  # they may be, but the rows must be sorted and their gaps closed to tell
    LONG_DESCENT = enum.auto()  # the descent took many steps, or is not finished
    ILL_CONDITIONED = enum.auto()  # rounding in the gradient may cost digits


class How(enum.IntEnum):
    """How a minimum was found."""

    LINEAR = 0  # there is only one
    LOCAL = 1  # by one descent from init
    SEARCH = 2
    RESCUE = 3  # by a search, after the descent from init was in doubt


class PoorerMinimum(NamedTuple):
    """A distinct minimum other than the best, and how many descents ended in it."""

    params: np.ndarray
    mse: float
    count: int  # type: ignore[assignment]


@dataclasses.dataclass(eq=False)
class SearchSummary(Record):
    """What became of all the descents that were made for each fit."""

    how: np.ndarray  # a `How`
    starts: np.ndarray  # the descents that were made
    unconverged: np.ndarray  # those that ended in no minimum
    unlisted: np.ndarray  # those that ended in minima too poor to be listed

    @classmethod
    def of_one_descent(cls, how: How, status: np.ndarray) -> "SearchSummary":
        """Return the summary of fits that each took one descent, which ended with this `status`."""
        zeros = np.zeros(len(status), int)
        unconverged = (status != Status.CONVERGED.value).astype(int)  # NumPy is slow to take an enum itself
        return cls(how=zeros + how.value, starts=zeros + 1, unconverged=unconverged, unlisted=zeros)


@dataclasses.dataclass(eq=False)
class Solution(Record):
    """Each array has an entry for each descent, or *lane*. With nothing but `params`, it is a set of starts.

    J is the Jacobian of the residuals by the p free parameters, over the n rows of the lane's curve.
    """

    params: np.ndarray  # (lanes, p)

    # From any descent
    mse: np.ndarray = ABSENT
    steps: np.ndarray = ABSENT
    status: np.ndarray = ABSENT  # a `Status`
    residual_hash: np.ndarray = ABSENT  # a random projection of the residuals, which tells curves of equal MSE apart
    scale: np.ndarray = ABSENT  # of the likelihood
    gradient: np.ndarray = ABSENT  # (lanes, p), of the MSE
    state: np.ndarray = ABSENT  # (lanes, any): what the step rule needs to resume
    path: Path | None = None  # of a lone lane that was recorded, with (points, p) parameters

    # Measured at the end of the default rule
    flags: np.ndarray = ABSENT  # a sum of `Flag`s
    n: np.ndarray = ABSENT
    rounding: np.ndarray = ABSENT  # the rounding error of the MSE
    predicted_fall: np.ndarray = ABSENT  # in the MSE, by an undamped step
    by_qr: np.ndarray = ABSENT  # whether `curvature` is a root, as QR gives it
    curvature: np.ndarray = ABSENT  # (lanes, p, p): JᵀJ/n, or by QR a root R of it
    condition: np.ndarray = ABSENT  # of JᵀJ with unit columns
    inverse_factor: np.ndarray = ABSENT  # (lanes, p, p): W, where WᵀW is the inverse of JᵀJ/n
    hessian: np.ndarray = ABSENT  # (lanes, p, p): W·H·Wᵀ/2 for the MSE's true Hessian H, as it was differenced
    tss: np.ndarray = ABSENT  # the raw sum of squares about the mean
    raw_rss: np.ndarray = ABSENT  # of the residuals with no weights and no likelihood
    null_rss: np.ndarray = ABSENT  # what the best constant leaves
    inlier_rss: np.ndarray = ABSENT  # what the model leaves, without the rows that a robust loss discounts
    dispersion: np.ndarray = ABSENT  # the MSE, or what stands for it in the covariance

    # Of a joint descent, whose `params` are the shared ones
    members: dict[int, "Solution"] = dataclasses.field(default_factory=dict)  # each lane's curves, with all parameters
    direct_sensitivities: np.ndarray = ABSENT  # (lanes, p): the lengths of J/√n's columns, before elimination

    # From a search, in which a fit has several lanes
    fit_index: np.ndarray = ABSENT  # rising. Within a fit, the best lane comes first
    reached: np.ndarray = ABSENT  # how many descents ended in this minimum

    # From the verdict, which also revises `status` and gives `inverse_factor` a row of zeros for each null direction
    undetermined: np.ndarray = ABSENT  # (lanes, p): the parameters whose errors are infinite
    doubts: dict[int, list[Any]] = dataclasses.field(default_factory=dict)  # the `Doubt`s of the lanes that have any

    # From the policy, which leaves one lane for each fit
    search: SearchSummary = ABSENT
    minima: dict[int, list[PoorerMinimum]] = dataclasses.field(default_factory=dict)  # the poorer ones, best first
    twins: np.ndarray = ABSENT  # (lanes, twins, p) padded with NaN: other parameters that give the same curve

    def __len__(self) -> int:
        return len(self.params)

    @property
    def size(self) -> int:
        """p."""
        return self.params.shape[-1]

    @property
    def whitened_hessian(self) -> np.ndarray:
        """`hessian`, made finite and symmetric. It is the identity where the Gauss–Newton curvature is the true one."""
        hessian = np.nan_to_num(np.clip(self.hessian, -_HUGE_CURVATURE, _HUGE_CURVATURE), nan=_HUGE_CURVATURE)
        return (hessian + hessian.swapaxes(1, 2)) / 2

    @property
    def gram(self) -> np.ndarray:
        """JᵀJ/n."""
        if not self.by_qr.any():
            return self.curvature
        return np.where(self.by_qr[:, None, None], self.curvature.swapaxes(1, 2) @ self.curvature, self.curvature)

    @property
    def curvature_root(self) -> np.ndarray:
        """R, where RᵀR is JᵀJ/n."""
        root = self.curvature.copy()
        gram = self.curvature[~self.by_qr]
        root[~self.by_qr] = root_of_gram(gram, np.sqrt(np.diagonal(gram, axis1=1, axis2=2)))
        return root

    def has(self, flags: int) -> np.ndarray:
        """Return for each lane whether it has any of these `Flag`s."""
        return self.flags & int(flags) != 0

    @property
    def is_unflagged(self) -> bool:
        """Whether every lane is a minimum with nothing to look into."""
        return not np.count_nonzero(self.flags)

    def is_regular_minimum(self) -> np.ndarray:
        """Return for each lane whether it is plainly a minimum with usable error bars."""
        return self._with_regular_hessian(~self.has(Flag.NOT_STATIONARY), REGULAR_CURVATURE)

    def is_minimum(self) -> np.ndarray:
        """Return the same by the looser test for a poorer minimum, which needs no error bars."""
        is_stationary = self.predicted_fall <= LEAST_GAIN * self.mse + self.rounding
        is_resolved = self.condition < np.where(self.by_qr, QR_UP_TO, CHOLESKY_STEPS_UP_TO)
        is_finite = self.status != Status.DIVERGED
        return self._with_regular_hessian(is_stationary & is_resolved & is_finite, BARELY_REGULAR_CURVATURE)

    def _with_regular_hessian(self, candidates: np.ndarray, least_ratio: float) -> np.ndarray:
        """Clear the flags of the `candidates` whose true curvature is off by more than `least_ratio` either way."""
        if len(lanes := np.flatnonzero(candidates & self.has(Flag.IRREGULAR_HESSIAN))):
            eigenvalues = np.linalg.eigvalsh(self[lanes].whitened_hessian)
            candidates[lanes] = (eigenvalues[:, 0] > least_ratio) & (eigenvalues[:, -1] < 1 / least_ratio)
        return candidates


def root_of_gram(gram: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """Return R with RᵀR = `gram` for (lanes, p, p) matrices, which may be singular. `norms` scale their columns."""
    eigenvalues, vectors = np.linalg.eigh(np.nan_to_num(gram / norms[:, None] / norms[:, :, None]))
    return np.sqrt(np.maximum(eigenvalues, 0))[:, :, None] * vectors.swapaxes(1, 2) * norms[:, None]
