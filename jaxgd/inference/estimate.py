"""`Estimate`: what a fit found, for any number of curves, as plain data.

It holds the values, their covariance, the statistics and the verdicts, and neither the model nor the rows. It is the
one record behind `Fit`, `Fits`, the report and a saved fit. `jaxgd.inference.estimation` makes it from a `Solution`.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from jaxgd.core.path import Path
from jaxgd.core.status import Status
from jaxgd.data.description import Description
from jaxgd.diagnostics.doubts import Doubt
from jaxgd.inference.identifiability import Degeneracy
from jaxgd.inference.new_noise import NoiseLevels
from jaxgd.inference.signature import Signature
from jaxgd.likelihood import LIKELIHOODS, Likelihood
from jaxgd.model.parameters import Parameters
from jaxgd.model.ties import derivatives_by_free
from jaxgd.problem import Problem, Settings
from jaxgd.records import Record
from jaxgd.solve.solution import PoorerMinimum, SearchSummary


class Joint(NamedTuple):
    """The totals over all the curves of a joint fit."""

    shared: tuple[str, ...]
    n: int
    rss: float
    deviance: float


class Metadata(NamedTuple):
    """What all the curves of a fit have in common."""

    description: Description
    parameters: Parameters
    weighting: str  # "none", "sigma" or "weights"
    loss: str
    rule: str  # of the steps: "Levenberg-Marquardt", "learning rate" or "optimizer"
    device: str
    warnings: tuple[str, ...] = ()  # about the data as a whole
    signature: Signature | None = None  # of a saved function
    joint: Joint | None = None
    bounds: tuple[Any, Any] = (-np.inf, np.inf)  # of the free parameters
    has_numerical_derivatives: bool = False  # whether the model was differentiated by finite differences

    @classmethod
    def of(cls, description: Description, problem: Problem, settings: Settings, warnings: tuple[str, ...]) -> Self:
        rule = "Levenberg-Marquardt"
        if settings.has_user_optimizer:
            rule = "optimizer" if settings.optimizer else "learning rate"
        return cls(
            description=description,
            parameters=problem.model.parameters,
            weighting="none" if problem.data.weight is None else "sigma" if problem.absolute else "weights",
            loss=problem.likelihood.name,
            rule=rule,
            has_numerical_derivatives=problem.model.numerical,
            device=(problem.devices.spread(True) if problem.distributed else problem.devices).name,
            warnings=warnings,
            bounds=(problem.low, problem.high),
        )

    @property
    def likelihood(self) -> Likelihood:
        return LIKELIHOODS[self.loss]

    @property
    def absolute(self) -> bool:
        """Whether the size of the noise was known, and not estimated."""
        return self.weighting == "sigma" or self.likelihood.fixes_noise


@dataclasses.dataclass(eq=False)
class DataSummary(Record):
    """What is still needed of each curve's rows once they are gone."""

    ranges: np.ndarray  # (curves, inputs, 2)
    digest: np.ndarray  # a sum of hashes, so that it is the same however the rows are ordered and grouped
    log_weight: np.ndarray  # summed. NaN if nothing is known of the rows
    # (curves, 2): the same sum with a factor from each row's hash, which shows which row has which weight; and the sum
    # of those factors.
    weight_digest: np.ndarray


class Question(NamedTuple):
    """Its answer is (curves, 2, parameters) for intervals, and (curves, 4, ...) for a derived quantity."""

    kind: str  # "derived", or the method of the intervals
    name: str  # of a derived quantity, and empty for intervals
    level: float

    @property
    def is_derived(self) -> bool:
        return self.kind == "derived"


@dataclasses.dataclass(eq=False, kw_only=True)
class Estimate(Record):
    """Arrays have a leading axis of curves, and dicts an entry for some. Vectors are in the order of `Parameters`."""

    metadata: Metadata
    values: np.ndarray  # of all the parameters
    gradient: np.ndarray  # of the MSE, by the p free ones
    factor: np.ndarray  # (curves, p, p): F, where FᵀF is their covariance over the directions that the data determine
    undetermined: np.ndarray  # the free ones whose errors are infinite
    n: np.ndarray
    dof: np.ndarray
    mse: np.ndarray
    rmse: np.ndarray
    r2: np.ndarray
    tss: np.ndarray
    deviance: np.ndarray  # −2·log-likelihood, up to a constant
    noise: np.ndarray  # the standard deviation of a new observation of weight one
    typical_weight: np.ndarray  # on a residual: that of a row of average variance
    loss_scale: np.ndarray  # NaN unless the likelihood has a scale
    steps: np.ndarray
    status: np.ndarray
    search: SearchSummary
    doubts: dict[int, list[Doubt]]
    minima: dict[int, list[PoorerMinimum]]  # the poorer ones, with the values of all the parameters
    discounted: dict[int, np.ndarray]  # the rows that a robust loss treats as outliers, from 0 in the data as given
    twins: np.ndarray | None = None  # (curves, twins, p) padded with NaN, if they were looked for
    path: Path | None = None  # of a lone curve, with the (points, p) free parameters
    asked: tuple[tuple[Question, np.ndarray], ...] = ()  # with the answers, the latest last
    # These are worked out from the data when they are needed, and kept only by a fit that leaves its data behind.
    data_summary: DataSummary | None = None
    noise_levels: dict[int, NoiseLevels] | None = None  # of the curves whose rows differ in weight
    degeneracies: dict[int, Degeneracy] | None = None  # of those with undetermined parameters

    def __len__(self) -> int:
        return len(self.n)

    def __getitem__(self, curves: Any) -> Self:
        selected = Record.__getitem__(self, curves)
        selected.asked = tuple((question, answer[curves]) for question, answer in self.asked)
        return selected

    @property
    def errors(self) -> np.ndarray:
        """The standard errors of all the parameters: zero for a fixed one."""
        factor, undetermined = self.whole_factor()
        errors = np.hypot.reduce(factor, axis=1, initial=0.0)
        if np.count_nonzero(undetermined):
            errors[undetermined] = np.inf
            errors[self.status == Status.UNUSABLE, : self.gradient.shape[1]] = np.nan
        return errors

    @property
    def wholly_undetermined(self) -> np.ndarray:
        """The curves that have no covariance at all, as after a descent that diverged."""
        return np.asarray(self.undetermined.any(axis=1) & ~self.factor.any(axis=(1, 2)))

    @property
    def partly_undetermined(self) -> np.ndarray:
        """The curves of which the data fix some directions in the parameters, and not others."""
        return np.asarray(self.undetermined.any(axis=1) & self.factor.any(axis=(1, 2)))

    def whole_factor(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `factor` and `undetermined` over all the parameters. A tied one has the errors of those it follows."""
        if not self.metadata.parameters.fixed:
            return self.factor, self.undetermined
        derivatives = self.derivatives_by_free()
        return self.factor @ derivatives, np.any(self.undetermined[:, :, None] & (derivatives != 0), axis=1)

    def derivatives_by_free(self) -> np.ndarray:
        """Return (curves or 1, p, all parameters): the derivative of each parameter by each free one."""
        return derivatives_by_free(self.metadata.parameters, self.values)

    def covariance(self) -> np.ndarray:
        """Return each curve's covariance matrix, in the order in which the user wrote the parameters."""
        factor, undetermined = self.whole_factor()
        covariance = self._products(factor, undetermined)
        np.einsum("cii->ci", covariance)[undetermined] = np.inf
        return self._in_users_order(covariance)

    def correlation(self) -> np.ndarray:
        """Return each curve's correlation matrix, in the same order."""
        factor, undetermined = self.whole_factor()
        with np.errstate(all="ignore"):
            unit_columns = np.nan_to_num(factor / np.hypot.reduce(factor, axis=1, initial=0.0)[:, None])
        correlation = np.clip(self._products(unit_columns, undetermined), -1, 1)
        np.einsum("cii->ci", correlation)[:] = 1
        return self._in_users_order(correlation)

    def _products(self, factor: np.ndarray, undetermined: np.ndarray) -> np.ndarray:
        """Return FᵀF, with NaN between an undetermined parameter and any that varies."""
        with np.errstate(all="ignore"):
            products = factor.swapaxes(1, 2) @ factor
        varies = undetermined | (np.arange(factor.shape[2]) < self.metadata.parameters.size)
        is_unknown = undetermined[:, None] & varies[:, :, None]
        products[is_unknown | is_unknown.swapaxes(1, 2)] = np.nan
        return products

    def _in_users_order(self, matrices: np.ndarray) -> np.ndarray:
        order = self.metadata.parameters.order
        return matrices[:, order[:, None], order]

    def criterion(self, name: str) -> np.ndarray:
        """Return the AIC or the BIC. Parameters count as in `dof`.

        Each curve of a joint fit has that of the whole. A curve that could not be fitted has NaN.
        """
        whole = self.metadata.joint or self
        penalty = 2 if name == "aic" else np.log(np.maximum(whole.n, 1))
        return np.where(self.status == Status.UNUSABLE, np.nan, whole.deviance + penalty * (whole.n - self.dof))
