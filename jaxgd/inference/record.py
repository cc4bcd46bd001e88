"""A finished fit as plain data: all that reports, plots and saved files need."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from jaxgd.core.path import Path
from jaxgd.core.status import Status
from jaxgd.errors import counted
from jaxgd.model.model import Parameters


class Description(NamedTuple):
    """What was fitted, in words that suffice to rebuild a formula's model."""

    kind: str  # "formula" or "function"
    text: str  # the formula, or the function's name and arguments
    target: str  # what y is called
    inputs: dict[str, str]  # from each input's name in the model to its column in the data
    form: str = "columns"  # how a function takes them: "array", "mapping" or "matrix"
    width: tuple[int, ...] = ()  # the shape of one row of its input


class Minimum(NamedTuple):
    """A distinct minimum, and how many descents ended in it."""

    params: dict[str, Any]
    mse: float
    count: int  # type: ignore[assignment]


class Search(NamedTuple):
    """How the minimum was found."""

    how: str  # "linear", "local", "search" or "rescue", which is a search after the descent from init failed
    starts: int = 1
    unconverged: int = 0  # descents that ended in no minimum
    unlisted: int = 0  # descents that ended in poorer minima than those listed


@dataclasses.dataclass
class Record:
    """Vectors are in the layout's order: the free parameters, then in `values` the fixed ones."""

    description: Description
    layout: Parameters
    values: np.ndarray
    gradient: np.ndarray
    factor: np.ndarray  # F, where FᵀF is the covariance over the directions that the data determine
    undetermined: np.ndarray | None  # the parameters whose errors are infinite
    n: int
    dof: int
    mse: float
    raw_rss: float
    tss: float
    variance: float  # of a new observation of weight one
    typical_weight: float  # on a residual: that of a row of average variance
    weighting: str  # "none", "sigma" or "weights"
    loss: str
    loss_scale: float | None
    steps: int
    status: Status
    rule: str
    device: str
    search: Search
    doubts: list[str]
    others: list[tuple[np.ndarray, float, int]]  # the poorer minima, as values, MSE and count
    path: np.ndarray | None = None  # a row of free parameters and MSE for each point
    discounted: np.ndarray | None = None  # the rows that a robust loss treats as outliers, from 0 in the data as given

    @property
    def rss(self) -> float:
        return self.mse * self.n

    @property
    def rmse(self) -> float:
        return math.sqrt(self.raw_rss / max(self.n, 1))

    @property
    def r2(self) -> float:
        return 1 - self.raw_rss / self.tss if self.tss > 0 else math.nan

    @property
    def reduced_chi2(self) -> float:
        return self.rss / self.dof if self.dof > 0 else math.nan

    @property
    def message(self) -> str:
        opening = [f"Converged after {counted(self.steps, 'step')}."] if self.status == Status.CONVERGED else []
        return " ".join(opening + self.doubts)

    @property
    def criteria(self) -> dict[str, float]:
        return {"aic": self._criterion(2), "bic": self._criterion(math.log(max(self.n, 1)))}

    @property
    def named_gradient(self) -> dict[str, Any]:
        return self.layout.named(np.pad(self.gradient, (0, self.layout.total - self.layout.size)))

    @property
    def named_path(self) -> Path | None:
        if self.path is None:
            return None
        fixed = np.tile(self.values[self.layout.size :], (len(self.path), 1))
        return Path(self.layout.named(np.column_stack([self.path[:, :-1], fixed])), self.path[:, -1].copy())

    def _criterion(self, penalty: float) -> float:
        """−2·log-likelihood, up to a constant, plus `penalty` for each free parameter."""
        fit = self.rss if self.weighting == "sigma" else self.n * math.log(self.mse) if self.mse else -math.inf
        return fit + penalty * self.layout.size

    @property
    def errors(self) -> np.ndarray:
        """Standard errors, zero for a fixed parameter."""
        errors = np.hypot.reduce(self.factor, axis=0, initial=0.0)
        if self.undetermined is not None:
            errors[self.undetermined] = np.inf
        return np.pad(errors, (0, len(self.values) - len(errors))) if self.layout.fixed else errors

    def _pairs(self, free: np.ndarray, fixed: float, undetermined: float) -> np.ndarray:
        """A matrix over the free parameters, extended to all of them in the order that the user wrote them."""
        size, order = self.layout.size, self.layout.order
        if self.undetermined is not None:
            free[self.undetermined] = free[:, self.undetermined] = np.nan
            free[self.undetermined, self.undetermined] = undetermined
        whole = np.eye(self.layout.total) * fixed
        whole[:size, :size] = free
        return whole[np.ix_(order, order)]

    @property
    def covariance(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._pairs(self.factor.T @ self.factor, 0, np.inf)

    @property
    def correlation(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            unit = np.nan_to_num(self.factor / np.hypot.reduce(self.factor, axis=0, initial=0.0))
        free = np.clip(unit.T @ unit, -1, 1)
        np.fill_diagonal(free, 1)
        return self._pairs(free, 1, 1)

    @property
    def minima(self) -> list[Minimum]:
        """Best first. The fit's own point leads the list if it converged."""
        reached = self.search.starts - self.search.unconverged - self.search.unlisted - sum(n for *_, n in self.others)
        own = [(self.values, self.mse, reached)] if self.status == Status.CONVERGED else []
        return [Minimum(self.layout.named(values), mse, count) for values, mse, count in [*own, *self.others]]
