"""What a fit found, for any number of curves: values, covariance and verdicts, as plain data."""

import enum
import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgd.backend.devices import own_settings
from jaxgd.core.status import Status
from jaxgd.data.description import Description
from jaxgd.diagnostics.doubts import Doubt, Kind
from jaxgd.diagnostics.verdict import Verdict
from jaxgd.inference.identifiability import Slack
from jaxgd.inference.new_noise import NoiseLevels
from jaxgd.inference.signature import Signature
from jaxgd.inference.sparse_counts import factor_for_counts
from jaxgd.likelihood.base import DISCOUNTED_FROM, spread
from jaxgd.model.model import with_ties
from jaxgd.model.parameters import Parameters
from jaxgd.problem import Problem, Settings
from jaxgd.runtime.evaluate import residuals
from jaxgd.solve.robust import is_outlier
from jaxgd.solve.solution import Solution
from jaxgd.solve.units import Units


class How(enum.IntEnum):
    """How a minimum was found."""

    LINEAR = 0
    LOCAL = 1
    SEARCH = 2
    RESCUE = 3  # by a search, after the descent from init was in doubt


class Minimum(NamedTuple):
    """A distinct minimum, and how many descents ended in it."""

    params: Any
    mse: float
    count: int  # type: ignore[assignment]


class Findings(NamedTuple):
    """The strategy's answer for each of some curves."""

    ends: Solution
    verdict: Verdict
    steps: np.ndarray  # with those that led up to the last descent
    tally: np.ndarray  # `How`; the descents made; those that ended in no minimum; those in minima that are not listed
    minima: dict[int, list[Minimum]]  # the poorer ones
    twins: np.ndarray | None = None  # (curves, twins, parameters) padded with NaN, if they were looked for

    @classmethod
    def local(cls, ends: Solution, verdict: Verdict, how: How, steps: Any) -> "Findings":
        """From one descent each, which had `steps` before it."""
        tally = np.empty((len(ends), 4), np.int32)
        tally[:] = how, 1, 0, 0
        if verdict.doubts:
            tally[:, 2] = verdict.status != Status.CONVERGED
        return cls(ends, verdict, ends.steps + steps, tally, {})

    def of(self, curves: np.ndarray) -> "Findings":
        verdict = Verdict(*(_taken(part, curves) for part in self.verdict))
        return Findings(self.ends[curves], verdict, *(_taken(part, curves) for part in self[2:]))

    def replaced(self, curves: np.ndarray, other: "Findings") -> "Findings":
        if len(curves) in (0, len(self.ends)):
            return other if len(curves) else self
        verdict = Verdict(*(_put(*pair, curves) for pair in zip(self.verdict, other.verdict, strict=True)))
        rest = (_put(*pair, curves) for pair in zip(self[2:-1], other[2:-1], strict=True))
        return Findings(self.ends.replaced(curves, other.ends), verdict, *rest)


def _taken(part: Any, curves: Any) -> Any:
    """Of an array with an entry for each curve, or of a dict with entries for some."""
    if isinstance(part, dict):
        return {new: part[old] for new, old in enumerate(np.asarray(curves).tolist()) if old in part}
    return None if part is None else part[curves]


def _put(part: Any, new: Any, curves: np.ndarray) -> Any:
    if isinstance(part, dict):
        gone = set(curves.tolist())
        return {at: part[at] for at in part.keys() - gone} | {int(curves[at]): entry for at, entry in new.items()}
    part = part.copy()
    part[curves] = new
    return part


class Joint(NamedTuple):
    """Of all the curves together, where they share parameters."""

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
    rule: str
    device: str
    absolute: bool = False  # whether the size of the noise was known, and not estimated
    warnings: tuple[str, ...] = ()  # about the data as a whole
    signature: Signature | None = None  # of a saved function
    joint: Joint | None = None
    bounds: tuple[Any, Any] = (-np.inf, np.inf)  # of the free parameters

    @classmethod
    def of(
        cls, description: Description, problem: Problem, settings: Settings, warnings: tuple[str, ...]
    ) -> "Metadata":
        weighting = "none" if problem.data.weight is None else "sigma" if problem.absolute else "weights"
        own_rule = "optimizer" if settings.optimizer else "learning rate"
        rule = own_rule if settings.has_user_optimizer else "Levenberg-Marquardt"
        rule += " with numerical derivatives" * problem.model.numerical
        device = (problem.devices.spread(True) if problem.distributed else problem.devices).name
        parameters, loss, bounds = problem.model.parameters, problem.loss.name, (problem.low, problem.high)
        return cls(description, parameters, weighting, loss, rule, device, problem.absolute, warnings, bounds=bounds)


class DataSummary(NamedTuple):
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
    name: str  # of a derived quantity
    level: float


class Estimate(NamedTuple):
    """Arrays have a leading axis of curves, and dicts an entry for some. Vectors are in the order of `Parameters`."""

    metadata: Metadata
    values: np.ndarray  # of all the parameters
    gradient: np.ndarray  # by the free ones
    factor: np.ndarray  # F, where FᵀF is their covariance over the directions that the data determine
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
    loss_scale: np.ndarray  # NaN unless the loss is robust
    steps: np.ndarray
    status: np.ndarray
    tally: np.ndarray  # as in `Findings`
    doubts: dict[int, list[Doubt]]
    minima: dict[int, list[Minimum]]  # the poorer ones, with the values of all the parameters
    discounted: dict[int, np.ndarray]  # the rows that a robust loss treats as outliers, from 0 in the data as given
    twins: np.ndarray | None = None  # (curves, twins, free parameters) padded with NaN, if they were looked for
    path: np.ndarray | None = None  # of a lone curve: a row of free parameters and MSE for each point
    census: DataSummary | None = None  # of a fit that has left its data behind
    asked: tuple[tuple[Question, np.ndarray], ...] = ()  # with the answers, the latest last
    # These two are worked out from the data when they are needed, and kept only by a fit that leaves its data behind.
    noise_levels: dict[int, NoiseLevels] | None = None  # of the curves whose rows differ in weight
    slack: dict[int, Slack] | None = None  # of those with undetermined parameters

    def of(self, curves: Any) -> "Estimate":
        census = self.census and DataSummary(*(part[curves] for part in self.census))
        asked = tuple((question, answer[curves]) for question, answer in self.asked)
        whole = {"metadata": self.metadata, "path": self.path, "census": census, "asked": asked}
        return Estimate._make(
            whole[name] if name in whole else _taken(part, curves) for name, part in self._asdict().items()
        )

    @property
    def errors(self) -> np.ndarray:
        """Standard errors of all the parameters: zero for a fixed one."""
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
        """`factor` and `undetermined` over all the parameters. A tied one has the errors of those that it follows."""
        if not self.metadata.parameters.fixed:
            return self.factor, self.undetermined
        slopes = self.following()
        return self.factor @ slopes, np.any(self.undetermined[:, :, None] & (slopes != 0), axis=1)

    def following(self) -> np.ndarray:
        """(curves or 1, free parameters, all): the slope of each parameter by each free one."""
        parameters = self.metadata.parameters
        if parameters.ties:
            return _tied_values(parameters, self.values, slopes=True)[:, :, : parameters.size].swapaxes(1, 2)
        return np.eye(parameters.size, parameters.total)[None]

    def pairs(self, scaled: bool) -> np.ndarray:
        """Covariance matrices, or if `scaled` correlations, in the order that the user wrote the parameters."""
        (factor, undetermined), order = self.whole_factor(), self.metadata.parameters.order
        with np.errstate(all="ignore"):
            factor = np.nan_to_num(factor / np.hypot.reduce(factor, axis=1, initial=0.0)[:, None]) if scaled else factor
            found = factor.swapaxes(1, 2) @ factor
        varies = undetermined | (np.arange(len(order)) < self.metadata.parameters.size)
        found[(undetermined[:, None] & varies[:, :, None]) | (undetermined[:, :, None] & varies[:, None])] = np.nan
        diagonal = np.einsum("cii->ci", found)
        diagonal[:] = 1 if scaled else np.where(undetermined, np.inf, diagonal)
        return (np.clip(found, -1, 1) if scaled else found)[:, order[:, None], order]

    def criterion(self, name: str) -> np.ndarray:
        """The AIC or the BIC: for each curve of a joint fit, that of the whole. Parameters count as in `dof`."""
        whole = self.metadata.joint or self
        return whole.deviance + (2 if name == "aic" else np.log(np.maximum(whole.n, 1))) * (whole.n - self.dof)


def completed(parameters: Parameters, params: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """Rows of free parameters, followed by the fixed and the tied ones."""
    if not parameters.fixed:
        return params
    values = np.concatenate([params, np.broadcast_to(fixed, (len(params), len(fixed)))], axis=1)
    return _tied_values(parameters, values) if parameters.ties else values


def _tied_values(parameters: Parameters, values: np.ndarray, slopes: bool = False) -> np.ndarray:
    with own_settings():
        return np.array(_tying(parameters, slopes)(values))


@functools.lru_cache(maxsize=16)
def _tying(parameters: Parameters, slopes: bool) -> Any:
    def complete(vector: Any) -> Any:
        named = with_ties(parameters.ties, parameters.split(vector))
        return jax.numpy.concatenate([named[name].ravel() for name in parameters.indices])

    return jax.jit(jax.vmap(jax.jacfwd(complete) if slopes else complete))


def estimate(
    method: Metadata,
    problem: Problem,
    found: Findings,
    origin: np.ndarray | None = None,
    pooled: tuple[float, int] | None = None,
) -> Estimate:
    """`origin` gives each row's place in the data as the user gave it, unless that is its own place.

    `pooled` is the variance and the degrees of freedom of a joint fit.
    """
    ends, verdict, data = found.ends, found.verdict, problem.data
    count, undetermined, parameters = ends.count, verdict.undetermined, method.parameters
    dof = count - ends.size
    if verdict.doubts:
        rank = np.count_nonzero(verdict.inverse_factor.any(axis=2), axis=1)
        dof = np.where(rank > 0, count - rank, dof)
    variance, dof = np.outer(pooled, np.ones(len(ends))) if pooled else (ends.dispersion * count / dof, dof)
    noise = np.sqrt(problem.variance(variance))
    factor = verdict.inverse_factor * (noise / np.sqrt(count))[:, None, None]
    if verdict.doubts and (unknown := ~(noise < np.inf)).any():
        factor[unknown], noise[unknown], undetermined = 0, np.inf, undetermined | unknown[:, None]
    if problem.loss.known_dispersion and not (pooled or problem.distributed):
        factor = factor_for_counts(problem, ends.params, factor)

    scale, discounted = ends.scale * math.nan, {}
    if problem.loss.tuning is not None:
        scale, left = ends.scale, residuals(problem, ends.params, np.arange(len(ends)))
        pool, fitted = (left.reshape(1, -1), int(count.sum() - dof[0])) if pooled else (left, ends.size)
        noise = np.where(noise < np.inf, 1 if problem.absolute else _inlier_noise(pool, fitted), noise)
        discounted = _rows_of(is_outlier(problem, left, scale), origin)
    minima = {at: _whole_minima(parameters, own, problem.fixed) for at, own in found.minima.items()}
    return Estimate(
        method,
        completed(parameters, ends.params, problem.fixed),
        ends.gradient,
        factor,
        undetermined,
        count.astype(int),
        dof.astype(int),
        ends.mse,
        np.sqrt(ends.raw_rss / count),
        1 - ends.raw_rss / (ends.tss / (ends.tss > 0) if verdict.doubts or not ends.tss.all() else ends.tss),
        ends.tss,
        problem.loss.deviance(data, ends.mse, count, problem.absolute),
        noise,
        _typical_weights(problem),
        scale,
        found.steps.astype(int),
        verdict.status,
        found.tally,
        verdict.doubts,
        minima,
        discounted,
        found.twins,
        ends.path,
    )


def in_units(found: Estimate, units: Units, fixed: np.ndarray) -> Estimate:
    """The estimate of a rescaled problem, in the user's own units. A square may overflow or underflow there."""
    parameters, square = found.metadata.parameters, units.residual * units.residual

    def natural(values: np.ndarray) -> np.ndarray:
        return completed(parameters, values[:, : parameters.size] * units.params, fixed)

    return found._replace(
        values=natural(found.values),
        gradient=found.gradient * units.residual / units.params * units.residual,
        factor=found.factor * units.params,
        mse=found.mse * square,
        rmse=found.rmse * units.y,
        tss=found.tss * units.y * units.y,
        deviance=found.deviance + 2 * found.n * math.log(units.y),
        noise=found.noise * units.residual,
        typical_weight=found.typical_weight * units.residual / units.y,
        loss_scale=found.loss_scale * units.residual,
        minima={
            at: [Minimum(natural(each.params[None])[0], each.mse * square, each.count) for each in own]
            for at, own in found.minima.items()
        },
        twins=None if found.twins is None else found.twins * units.params,
        path=None if found.path is None else found.path * np.append(units.params, square),
    )


def _whole_minima(parameters: Parameters, minima: list[Minimum], fixed: np.ndarray) -> list[Minimum]:
    return [each._replace(params=completed(parameters, each.params[None], fixed)[0]) for each in minima]


def _rows_of(flags: np.ndarray, origin: np.ndarray | None) -> dict[int, np.ndarray]:
    """The flagged rows of each curve that has any, as they are counted in the data as given."""
    curves = np.flatnonzero(flags.any(axis=1)).tolist()
    return {at: np.flatnonzero(flags[at]) if origin is None else origin[at, flags[at]] for at in curves}


def _inlier_noise(left: np.ndarray, fitted: int) -> np.ndarray:
    """The root mean square of the residuals that are not outliers. The median alone would waste two thirds of them."""
    inliers = np.abs(left) <= DISCOUNTED_FROM * spread(left, fitted)[:, None]
    return np.sqrt(np.sum(left**2, axis=1, where=inliers) / np.maximum(inliers.sum(axis=1) - fitted, 1))


def _typical_weights(problem: Problem) -> np.ndarray:
    if problem.data.weight is None:
        return np.ones(problem.curves)
    y, weight = problem.data.uncorrelated()[1:3]
    largest = weight.max(axis=1, keepdims=True, initial=0)
    variances = np.broadcast_to((weight / largest) ** -2, y.shape)
    return largest[:, 0] * np.mean(variances, axis=1, where=~np.isnan(y)) ** -0.5


def gathered(
    method: Metadata,
    fixed: np.ndarray,
    counts: np.ndarray,
    faults: dict[int, str],
    parts: Iterable[tuple[np.ndarray, Estimate]],
) -> Estimate:
    """One estimate from `parts`, each with the numbers of its curves. `faults` says why the others have none."""
    count, size = len(counts), method.parameters.size
    twins: list[tuple[np.ndarray, Any]] = []
    arrays: dict[str, Any] = {
        "values": np.empty((count, method.parameters.total)),
        "gradient": np.empty((count, size)),
        "factor": np.zeros((count, size, size)),
        "undetermined": np.ones((count, size), bool),
        "n": counts.copy(),
        **{name: np.zeros(count, int) for name in ("dof", "steps")},
        **{name: np.full(count, np.nan) for name in ("mse", "rmse", "r2", "tss", "deviance", "noise", "loss_scale")},
        "typical_weight": np.ones(count),
        "status": np.full(count, Status.UNUSABLE, np.int8),
        "tally": np.tile(np.array([How.LOCAL, 0, 0, 0], np.int32), (count, 1)),
    }
    unusable = list(faults)
    arrays["values"][unusable], arrays["gradient"][unusable] = np.concatenate([np.full(size, np.nan), fixed]), np.nan
    doubts = {at: [Doubt(Kind.UNUSABLE, f"This curve cannot be fitted: {cause}.")] for at, cause in faults.items()}
    sparse: dict[str, Any] = {"doubts": doubts, "minima": {}, "discounted": {}}
    for numbers, part in parts:
        for name, array in arrays.items():
            array[numbers] = getattr(part, name)
        for name, entries in sparse.items():
            entries.update({int(numbers[at]): entry for at, entry in getattr(part, name).items()})
        method, twins = part.metadata, [*twins, (numbers, part.twins)]
    return Estimate(method, **arrays, **sparse, twins=joined_twins(count, size, twins))


def joined_twins(count: int, size: int, parts: list[tuple[np.ndarray, Any]]) -> np.ndarray | None:
    if any(twins is None for _, twins in parts):
        return None
    whole = np.full((count, max((twins.shape[1] for _, twins in parts), default=0), size), np.nan)
    for numbers, twins in parts:
        whole[numbers, : twins.shape[1]] = twins
    return whole
