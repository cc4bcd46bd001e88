"""An estimate together with its model and its data: what predictions, intervals and pictures are made from."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxgd.backend import devices
from jaxgd.core.path import Path
from jaxgd.core.status import Status
from jaxgd.data.arrays import Data
from jaxgd.data.new_data import flattened_for, inputs_for
from jaxgd.data.restore import binding_of
from jaxgd.data.source import ModelMaker
from jaxgd.errors import InputError, warn
from jaxgd.inference import identifiability
from jaxgd.inference.estimate import DataSummary, Estimate
from jaxgd.inference.estimation import joined_twins
from jaxgd.inference.identifiability import Slack
from jaxgd.inference.new_noise import NoiseLevels, given_noise, require_kind
from jaxgd.inference.signature import Signature
from jaxgd.likelihood.normal import log_weights
from jaxgd.messages import counted
from jaxgd.model.formula import coefficient
from jaxgd.model.formula import evaluate as evaluate_expression
from jaxgd.model.model import Model, tied
from jaxgd.model.python.flattening import Flattening
from jaxgd.model.python.function import Function
from jaxgd.model.python.host import calling
from jaxgd.model.ties import completed
from jaxgd.problem import Problem
from jaxgd.runtime.evaluate import evaluate, standard_errors
from jaxgd.search.twins import twins_of
from jaxgd.solve.solution import Minimum

Columns = tuple[np.ndarray, ...]
# A function is as it was if the size of its residuals is the same to this part. With more rows that is not checked.
UNCHANGED, RECHECKED_ROWS = 1e-3, 2**16
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio: a product with it spreads each bit upwards


class _NewColumns(tuple):
    """Flattened from new data, with the function that holds that data."""

    function: Any

    @classmethod
    def of(cls, function: Any) -> "_NewColumns":
        columns = cls(function.flattening.columns())
        columns.function = function
        return columns


class _Inputs(NamedTuple):
    """Where a result is wanted."""

    columns: Columns
    wanted: Any  # an index of their rows. The others are there for a function that mixes rows
    shaped: Callable[[np.ndarray], Any]  # gives the values of the wanted rows the shape that the inputs came in


class Part(NamedTuple):
    """Curves that were solved together."""

    numbers: np.ndarray  # of each among all
    problem: Problem
    extreme: bool  # whether it had to be solved in other units


class ModelAndData(NamedTuple):
    """What was fitted. A loaded fit has only the model."""

    model: ModelMaker
    parts: list[Part]
    file: str | None = None
    whole: "tuple[Estimate, ModelAndData, int] | None" = None  # the joint fit of which this is one curve, and which

    def of(self, curve: int) -> "ModelAndData":
        """One curve. Its absent rows stay only if the model or the noise mixes rows."""
        for numbers, problem, extreme in self.parts:
            if (at := int(np.searchsorted(numbers, curve))) < len(numbers) and numbers[at] == curve:
                data = problem.data.rows(at).stacked() if problem.row_wise else problem.data.curves([at])
                return self._replace(parts=[Part(np.zeros(1, int), problem.on(data), extreme)])
        return self._replace(parts=[])


def with_twins(estimate: Estimate, subject: ModelAndData) -> Estimate:
    """A descent from init looks for no twins, so that a fit which nobody asks about them costs nothing."""
    if estimate.twins is not None:
        return estimate
    size, found = estimate.metadata.parameters.size, []
    for numbers, problem, _ in subject.parts:
        params = np.where(estimate.status[numbers, None] == Status.CONVERGED, estimate.values[numbers, :size], np.nan)
        found.append((numbers, twins_of(problem, params)))
    return estimate.changed(twins=joined_twins(len(estimate.n), size, found))


def data_summary(estimate: Estimate, subject: ModelAndData) -> DataSummary:
    """From the rows, or as it was kept of them."""
    if estimate.data_summary is not None:
        return estimate.data_summary
    count, inputs = len(estimate.n), len(estimate.metadata.description.inputs)
    found = DataSummary(
        np.full((count, inputs, 2), np.nan),
        np.zeros(count, np.uint64),
        np.full(count, np.nan),
        np.full((count, 2), np.nan),
    )
    for numbers, problem, _ in subject.parts:
        data, present = problem.data, ~np.isnan(problem.data.y)
        for at, column in enumerate(data.columns[:inputs]):
            if column.ndim == 2:
                column = np.where(present, column, np.nan)
                found.ranges[numbers, at] = np.column_stack([np.fmin.reduce(column, 1), np.fmax.reduce(column, 1)])
        errors = (sigma.reshape(*sigma.shape[:2], -1).sum(axis=2) for sigma in data.sigma_x)
        hashes = sum(map(_hashed, errors), _hashed(data.y))
        found.digest[numbers] = np.sum(hashes, axis=1, where=present)
        found.log_weight[numbers] = log_weights(data)
        weights = np.diagonal(data.weight, axis1=1, axis2=2) if data.correlated else data.weight
        logarithms = 0.0 if weights is None else np.log(np.where(present, weights, 1))
        shares = np.where(present, hashes.view(np.int64) / 2**63, 0)
        found.weight_digest[numbers] = np.column_stack([np.sum(logarithms * shares, axis=1), shares.sum(axis=1)])
    return found


def _hashed(values: np.ndarray) -> np.ndarray:
    """Of each value's first ten digits or so, since two readers of one file may differ in the last."""
    bits = ((values + 0.0).view(np.uint64) + np.uint64(2**19)) >> np.uint64(20)
    bits = bits * _MIXER
    return (bits ^ (bits >> np.uint64(32))) * _MIXER


@np.errstate(all="ignore")
def noise_levels(estimate: Estimate, subject: ModelAndData) -> dict[int, NoiseLevels] | None:
    """For each curve whose rows differ in weight. None for a saved fit that does not tell."""
    if estimate.metadata.weighting == "none" or estimate.metadata.description.shape:
        return {}
    if not subject.parts:
        return estimate.noise_levels
    found = {}
    for numbers, problem, _ in subject.parts:
        data = problem.data.uncorrelated()
        fitted = evaluate(problem.model, estimate.values[numbers], data.columns, problem.devices)
        for at, curve in enumerate(numbers.tolist()):
            rows, values = data.rows(at), fitted[at, ~np.isnan(data.y[at])]
            if np.ptp(rows.weight) and np.isfinite(values).all():
                found[curve] = NoiseLevels.of(rows, values)
    return found


def unstated_noise(estimate: Estimate, subject: ModelAndData) -> Callable[[int, Columns, np.ndarray], Any]:
    """The standard deviation of new observations with no sigma or weights, by curve, inputs and the curve's values."""
    if (levels := noise_levels(estimate, subject)) is None:
        warn(
            "This saved fit does not tell how its weights change along the curve, so the new observations get those "
            "of a typical row. Give their own sigma or weights, or fit again."
        )

    def deviation(curve: int, columns: Columns, fitted: np.ndarray) -> Any:
        own = (levels or {}).get(curve)
        return estimate.noise[curve] * (own.at(columns, fitted) if own else 1 / estimate.typical_weight[curve])

    return deviation


@np.errstate(all="ignore")
def slack(estimate: Estimate, subject: ModelAndData) -> dict[int, Slack]:
    """For each curve of which the data fix some directions and not others."""
    if estimate.slack is not None:
        return estimate.slack
    found, parameters = {}, estimate.metadata.parameters
    for curve in np.flatnonzero(estimate.partly_undetermined).tolist():
        (params, fixed), undetermined = (
            np.split(estimate.values[curve], [parameters.size]),
            estimate.undetermined[curve],
        )
        directions, others = None, np.zeros((0, parameters.total))
        for problem in (part.problem for part in subject.of(curve).parts if not part.extreme):
            scale = np.nan_to_num(estimate.loss_scale[[curve]], nan=1.0)
            directions = identifiability.open_directions(problem, params, scale, estimate.factor[curve])
            if not estimate.metadata.joint:  # whose other curves would have to be refitted too
                others = identifiability.equal_fits(problem, params, scale, undetermined, estimate.dof[curve])
                others = completed(parameters, others, fixed)
        found[curve] = Slack(identifiability.along_each(undetermined) if directions is None else directions, others)
    return found


def _own_values(function: Function, params: dict[str, Any], columns: Columns) -> np.ndarray:
    """What the function itself gives. Copies go in and come out, since it may change its arrays or use them again."""
    with calling():
        return np.array(function.values(*(np.array(each)[()] for each in (*params.values(), *columns))))


def require_unchanged(estimate: Estimate, subject: ModelAndData) -> None:
    """Before a fit calls its NumPy function again: that its first curve still has the residuals that it had.

    The fit's copy of the function shares classes, other libraries' objects and large arrays with the user's.
    """
    function = subject.model
    if not (isinstance(function, Function) and subject.parts):
        return
    (numbers, problem, extreme), model = subject.parts[0], subject.parts[0].problem.model
    rows, rmse = problem.data.curve(0), estimate.rmse[numbers[0]]
    can_tell = np.isfinite(rmse) and not (extreme or problem.distributed) and len(rows.y) <= RECHECKED_ROWS
    if not (can_tell and (model.translated or model.numerical)):
        return

    def rmse_now() -> float:
        values = _own_values(function, estimate.metadata.parameters.named(estimate.values[numbers[0]]), rows.columns)
        return np.sqrt(np.mean((rows.y - values) ** 2, where=~np.isnan(rows.y)))

    now = rmse_now()
    has_changed = not abs(now - rmse) <= UNCHANGED * (rmse + UNCHANGED**2 * np.nanmax(np.abs(rows.y)))
    if has_changed and np.array_equal(now, rmse_now(), equal_nan=True):  # or else it draws random numbers
        raise InputError(
            f"{estimate.metadata.description.text} no longer gives the values that were fitted, so a class, an object "
            "or a large array that it reads has been changed. Put that back as it was, or fit again."
        )


def self_contained(estimate: Estimate, subject: ModelAndData) -> Estimate:
    """With all that would otherwise be worked out from the data when it is asked for."""
    return with_twins(estimate, subject).changed(
        data_summary=data_summary(estimate, subject),
        noise_levels=noise_levels(estimate, subject),
        slack=slack(estimate, subject),
    )


def quantile(estimate: Estimate, level: float) -> np.ndarray:
    """How many standard errors an interval reaches: by Student's t, or by the normal where the noise is known."""
    from scipy.special import ndtri, stdtrit

    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    share = (1 + level) / 2
    return np.full(len(estimate.n), ndtri(share)) if estimate.metadata.absolute else stdtrit(estimate.dof, share)


class Interval(NamedTuple):
    low: Any
    high: Any


def _number(name: str, doc: str) -> Any:
    return property(lambda fit: getattr(fit.estimate, name).item(), doc=doc)


class Fitted:
    """The view of one curve, which hands out copies. `jaxgd.Fit` adds what writes and draws it."""

    def __init__(self, estimate: Estimate, subject: ModelAndData) -> None:
        self.estimate, self.subject = estimate, subject

    n: int = _number("n", "The number of rows that were fitted.")
    dof: int = _number("dof", "Rows less the parameters that the data determine.")
    mse: float = _number("mse", "rss / n.")
    rmse: float = _number("rmse", "The root mean square of the raw residuals.")
    r2: float = _number("r2", "R² of the raw residuals.")
    steps: int = _number("steps", "The steps of the descent that gave this fit.")

    @property
    def params(self) -> dict[str, Any]:
        """The fitted and the fixed values, by name."""
        return self.estimate.metadata.parameters.named(self.estimate.values[0])

    @property
    def stderr(self) -> dict[str, Any]:
        """Standard errors by name: zero for a fixed parameter, and infinite for one that the data do not determine."""
        return self.estimate.metadata.parameters.named(self.estimate.errors[0])

    @property
    def covariance(self) -> np.ndarray:
        """Over all entries of `params`, in order. Zero for a fixed one."""
        return self.estimate.covariance()[0]

    @property
    def correlation(self) -> np.ndarray:
        return self.estimate.correlation()[0]

    @property
    def rss(self) -> float:
        """The sum of the squared residuals that were minimised: χ² under sigma, and the deviance for counts."""
        return self.mse * self.n

    @property
    def reduced_chi2(self) -> float:
        return (self.estimate.metadata.joint or self).rss / self.dof if self.dof > 0 else np.nan

    @property
    def aic(self) -> float:
        return self.estimate.criterion("aic").item()

    @property
    def bic(self) -> float:
        return self.estimate.criterion("bic").item()

    @property
    def status(self) -> Status:
        return Status(self.estimate.status.item())

    @property
    def converged(self) -> bool:
        """Whether this is a minimum: finite, with no trial step that lowers the MSE and no downward curve."""
        return self.status == Status.CONVERGED

    @property
    def warnings(self) -> list[str]:
        """Each reason to doubt this fit."""
        return [*self.estimate.metadata.warnings, *[doubt.message for doubt in self.estimate.doubts.get(0, ())]]

    @property
    def message(self) -> str:
        """The verdict in words."""
        return " ".join([f"Converged after {counted(self.steps, 'step')}."] * self.converged + self.warnings)

    @property
    def device(self) -> str:
        return self.estimate.metadata.device

    @property
    def gradient(self) -> dict[str, Any]:
        """The last gradient of the MSE that was evaluated. Zero for a fixed parameter."""
        parameters = self.estimate.metadata.parameters
        return parameters.named(np.pad(self.estimate.gradient[0], (0, parameters.total - parameters.size)))

    @property
    def loss_scale(self) -> float | None:
        """The scale of a robust loss, as given or estimated."""
        return None if np.isnan(scale := self.estimate.loss_scale.item()) else scale

    @property
    def discounted(self) -> np.ndarray | None:
        """The rows that a robust loss treats as outliers, from 0."""
        return None if self.loss_scale is None else self.estimate.discounted.get(0, np.zeros(0, int)).copy()

    @property
    def minima(self) -> list[Minimum]:
        """The distinct minima that were found, best first. The fit's own leads the list if it converged."""
        poorer, search = self.estimate.minima.get(0, []), self.estimate.search
        reached = (search.starts - search.unconverged - search.unlisted).item() - sum(each.count for each in poorer)
        found = [Minimum(self.estimate.values[0], self.mse, reached)] * self.converged + poorer
        return [each._replace(params=self.estimate.metadata.parameters.named(each.params)) for each in found]

    @property
    def twins(self) -> list[dict[str, Any]]:
        """The other parameter sets that give the same curve."""
        return [self.estimate.metadata.parameters.named(each) for each in self._twin_values]

    @functools.cached_property
    def _twin_values(self) -> np.ndarray:
        others = with_twins(self.estimate, self.subject).twins[0]  # type: ignore[index]
        return self._completed(others[np.isfinite(others).all(axis=1)])

    @property
    def path(self) -> Path | None:
        """With ``record=True``, `params` and `mse` from the start to the last step."""
        if (path := self.estimate.path) is None:
            return None
        (path,) = path
        return Path(self.estimate.metadata.parameters.named(self._completed(path[:, :-1])), path[:, -1].copy())

    def _completed(self, params: np.ndarray) -> np.ndarray:
        parameters = self.estimate.metadata.parameters
        return completed(parameters, params, self.estimate.values[0, parameters.size :])

    @property
    def problem(self) -> Problem | None:
        """What was fitted, unless this fit was loaded."""
        return self.subject.parts[0].problem if self.subject.parts else None

    def rows(self, wanted_for: str = "Pass the x or the table to predict for.") -> Data:
        """The rows that the model was given. Those that were not fitted have a y of NaN."""
        if self.problem is None:
            raise InputError(f"A loaded fit does not hold its data. {wanted_for}")
        return self.problem.data.uncorrelated().map(lambda array: array[0])

    def model_for(self, columns: Columns) -> Model:
        """The model as it was fitted, if it can take these columns, and otherwise traced for them."""
        parameters, problem = self.estimate.metadata.parameters, self.problem
        widths = tuple(column.shape[1:] for column in columns)
        same_widths = problem and widths == tuple(column.shape[2:] for column in problem.data.columns)
        same_rows = problem and len(columns[0]) == problem.data.y.shape[1] and not isinstance(columns, _NewColumns)
        if problem and same_widths and (problem.model.row_wise or same_rows):
            return problem.model
        make = columns.function if isinstance(columns, _NewColumns) else self.subject.model
        model = make(parameters.shapes, parameters.fixed, len(columns[0]), widths)
        return tied(model, parameters.ties) if parameters.ties else model

    def at(self, columns: Columns, values: np.ndarray | None = None, factor: np.ndarray | None = None) -> np.ndarray:
        """The model at `columns`, with the fitted or other `values`. With a `factor`, its standard error."""
        values, problem = self.estimate.values if values is None else values[None], self.problem
        factor = None if factor is None else factor.reshape(1, *factor.shape[-2:])
        place = problem.devices if problem else devices.choose(None, len(columns[0]))
        arguments = self.model_for(columns), values, [column[None] for column in columns], place
        return (evaluate(*arguments) if factor is None else standard_errors(*arguments, factor))[0]

    def signature(self) -> Signature | None:
        """What tells the fitted function from another. A formula needs none."""
        if self.problem is None or self.estimate.metadata.description.kind == "formula":
            return self.estimate.metadata.signature
        columns, row_wise, flattening = self.rows().columns, self.problem.model.row_wise, self.flattening
        if flattening and not (row_wise or len(flattening.points) == 1):
            return None  # it may take nothing but a whole grid
        return Signature.of(self.curve, columns[:-2] if flattening else columns, row_wise)

    @property
    def flattening(self) -> Flattening | None:
        """How x and y lie in the rows, if y is complex, has several outputs or is an image, or x is a tuple."""
        return getattr(self.subject.model, "flattening", None)

    def curve(self, inputs: Columns) -> np.ndarray:
        """One number for each row of the inputs, to which all of its outputs add."""
        if not self.estimate.metadata.description.shape:
            return self.at(inputs)
        function: Any = self.subject.model
        values = self.predict(function.packed(inputs)).reshape(len(inputs[0]), -1).view(float)
        return values @ np.arange(1.0, values.shape[1] + 1)

    def _inputs(self, data: Any) -> _Inputs:
        description, function, every = self.estimate.metadata.description, self.subject.model, slice(None)
        if data is None:
            rows, own = self.rows(), self.flattening
            fitted = ~np.isnan(rows.y)
            shaped = functools.partial(own.restored, rows=rows.columns[-1][fitted]) if own else np.asarray
            return _Inputs(rows.columns, fitted, shaped)
        if description.shape and isinstance(function, Function):
            new = _NewColumns.of(flattened_for(description, function, data, self.params.values()))
            return _Inputs(new, every, functools.partial(new.function.flattening.restored, rows=new[-1]))
        columns, shape = inputs_for(description, data)
        return _Inputs(columns, every, lambda values: values.reshape(shape)[()])

    def _predicted(self, columns: Columns) -> np.ndarray:
        return self.estimate.metadata.likelihood.clip_mean(self._model_values(columns))

    def _model_values(self, columns: Columns) -> np.ndarray:
        """A function that is written for NumPy is itself called, so that its own values and exceptions come back."""
        function = columns.function if isinstance(columns, _NewColumns) else self.subject.model
        if isinstance(function, Function) and len(columns[0]) and np.isfinite(self.estimate.values).all():
            model = self.problem.model if self.problem else self.model_for(columns)
            if model.translated or model.numerical:
                require_unchanged(self.estimate, self.subject)
                return _own_values(function, self.params, columns)
        return self.at(columns)

    def predict(self, data: Any = None) -> np.ndarray:
        """The model at new inputs, given as to `fit`, or at the fitted rows. A row with a gap gives NaN."""
        columns, wanted, shaped = self._inputs(data)
        return shaped(self._predicted(columns)[wanted])

    @property
    def residuals(self) -> np.ndarray:
        """Observed minus fitted, for the fitted rows."""
        observed = self.rows("Subtract predict(x) from your y.").y
        columns, wanted, shaped = self._inputs(None)
        return shaped((observed - self._predicted(columns))[wanted])

    def components(self, data: Any = None) -> dict[str, np.ndarray]:
        """The additive terms of a formula, which sum to ``predict(data)``. A function is one term."""
        description = self.estimate.metadata.description
        if description.kind != "formula":
            return {description.text: self.predict(data)}
        params, (columns, wanted, shaped) = self.params, self._inputs(data)
        binding = binding_of(description, tuple(params))
        named: Any = {key: np.float64(value) for name, value in params.items() for key in (name, coefficient(name))}
        named |= dict(zip(binding.inputs, columns, strict=True))
        gaps = 0 * sum(columns)
        terms = {label: evaluate_expression(term, named, np) + gaps for label, term in binding.terms.items()}
        return {label: shaped(values[wanted]) for label, values in terms.items()}

    def interval(
        self, data: Any = None, level: float = 0.95, kind: str = "confidence", *, sigma: Any = None, weights: Any = None
    ) -> Interval:
        """``(low, high)`` for the curve, or with ``kind="prediction"`` for a new observation.

        It is infinite where the data leave the curve open. After a weighted fit, `sigma` or `weights` give the new
        observations' own. Left out, they are those of the fitted rows nearby.
        """
        require_kind(kind)
        reach, inputs = quantile(self.estimate, level)[0], self._inputs(data)
        centre, error = self._predicted(inputs.columns)[inputs.wanted], self._errors(inputs.columns)[inputs.wanted]
        likelihood = self.estimate.metadata.likelihood
        if kind == "confidence":
            return Interval(*map(inputs.shaped, likelihood.confidence_interval(centre, error, reach)))
        noise = functools.partial(self._new_noise, data, inputs, centre, sigma, weights)
        return Interval(*map(inputs.shaped, likelihood.predictive_interval(centre, error, noise, reach, level)))

    @functools.cached_property
    def _slack(self) -> Slack | None:
        return slack(self.estimate, self.subject).get(0)

    @functools.cached_property
    def _unstated_noise(self) -> Callable[[int, Columns, np.ndarray], Any]:
        return unstated_noise(self.estimate, self.subject)

    def _errors(self, columns: Columns) -> np.ndarray:
        """The standard error of the curve at each row."""
        if self.estimate.wholly_undetermined[0]:
            return np.full(len(columns[0]), np.inf)
        errors = self.at(columns, factor=self.estimate.factor)
        return errors if self._slack is None else self._slack.widened(errors, functools.partial(self.at, columns))

    def _new_noise(self, data: Any, inputs: _Inputs, centre: np.ndarray, sigma: Any, weights: Any) -> Any:
        """The standard deviation of a new observation at each wanted row."""
        columns, wanted, _ = inputs
        if sigma is None and weights is None:
            if data is None and (own := self.rows().weight) is not None:
                return self.estimate.noise[0] / own[wanted]
            return self._unstated_noise(0, columns, centre)
        if flattening := columns.function.flattening if isinstance(columns, _NewColumns) else self.flattening:
            rows = columns[-1][wanted].astype(int)
            sigma, weights = (
                None if given is None else flattening.spread(np.asarray(given), "sigma")[rows]
                for given in (sigma, weights)
            )
        return given_noise(self.estimate.metadata.description, self.estimate.noise, len(centre), sigma, weights, data)[
            0
        ]
