"""`Fit`: the result of fitting one curve, as users see it.

A `Fit` is a read-only view of a `Fitted`, whose arrays have a leading axis of one curve. It drops that axis, names the
parameters, and hands out copies. The computing is in `jaxgd.inference`.
"""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike

from jaxgd.core.path import Path
from jaxgd.core.status import Status
from jaxgd.docstrings import documented_fields
from jaxgd.errors import InputError
from jaxgd.inference import bands, prediction, questions
from jaxgd.inference.data_summary import self_contained
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.fitted import Fitted
from jaxgd.inference.quantities import Interval, IntervalKind, IntervalMethod, Peak, Quantity
from jaxgd.messages import Message, counted
from jaxgd.model.ties import completed
from jaxgd.option_types import Noise
from jaxgd.results import output

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from jaxgd.results.fits import Fits


@documented_fields
class Minimum(NamedTuple):
    """One of the distinct minima that a fit found.

    Attributes:
        params: the values of the parameters there, by name.
        mse: the mean squared error there. For a curve of a joint fit, it is that of all the curves together.
        count: how many descents ended there.
    """

    params: dict[str, Any]
    mse: float
    count: int  # type: ignore[assignment]  # it hides the method `tuple.count`


class Fit:
    """A model fitted to one curve, as `jaxgd.fit` and `jaxgd.load` return it. ``print(fit)`` is the report.

    A fit is read-only. Each dict, list and array that it returns is a copy, which you may edit.

    A parameter's value is a float, unless it was given as an array in `init`. A fit that is loaded, pickled or copied
    does not hold its data, so it has no `residuals` and needs inputs for `predict`. Nor does it hold code: a pickled
    or copied fit of a Python function cannot predict. Save it, and pass the function to `jaxgd.load`.
    """

    __slots__ = ("__weakref__", "_fitted")

    def __init__(self, fitted: Fitted) -> None:
        """Not for direct use: call `jaxgd.fit` or `jaxgd.load`, or index a `Fits`."""
        self._fitted = fitted

    @property
    def _estimate(self) -> Estimate:
        return self._fitted.estimate

    def _named(self, values: np.ndarray) -> dict[str, Any]:
        """Return copies by name of `values`, whose last axis runs over all the parameters."""
        return self._estimate.metadata.parameters.named(values)

    def _with_fixed(self, free_values: np.ndarray) -> np.ndarray:
        """Return (points, all parameters): the (points, p) `free_values`, followed by the fixed and the tied ones."""
        parameters = self._estimate.metadata.parameters
        return completed(parameters, free_values, self._estimate.values[0, parameters.size :])

    # The parameters

    @property
    def params(self) -> dict[str, Any]:
        """The fitted and the fixed values, in a dict by name. It can be passed as `init` to another fit."""
        return self._fitted.params

    @property
    def stderr(self) -> dict[str, Any]:
        """The standard errors, in a dict by name: 0 for a fixed parameter, and infinite for an undetermined one."""
        return self._named(self._estimate.errors[0])

    @property
    def covariance(self) -> np.ndarray:
        """The covariance matrix of all the entries of `params` in order, with arrays flattened. A fixed one has 0."""
        return self._estimate.covariance()[0]

    @property
    def correlation(self) -> np.ndarray:
        """The correlation matrix of the parameters, in the order of `covariance`."""
        return self._estimate.correlation()[0]

    # The quality of the fit

    @property
    def n(self) -> int:
        """The number of rows that were fitted."""
        return self._estimate.n.item()

    @property
    def dof(self) -> int:
        """The degrees of freedom: the rows, less the number of parameters that the data determine.

        A curve of a joint fit has those of the whole.
        """
        return self._estimate.dof.item()

    @property
    def rss(self) -> float:
        """The sum of squared residuals that was minimised. It is χ² under `sigma`, and the deviance for counts."""
        return self.mse * self.n

    @property
    def mse(self) -> float:
        """The mean squared error that was minimised, ``rss / n``."""
        return self._estimate.mse.item()

    @property
    def reduced_chi2(self) -> float:
        """``rss / dof``, or NaN with no degree of freedom. For a curve of a joint fit, it is that of the whole."""
        joint = self._estimate.metadata.joint
        rss = joint.rss if joint else self.rss
        return rss / self.dof if self.dof > 0 else np.nan

    @property
    def rmse(self) -> float:
        """The root mean square of the raw residuals, with no weights and no loss, in the units of y."""
        return self._estimate.rmse.item()

    @property
    def r2(self) -> float:
        """The coefficient of determination R² of the raw residuals, with no weights and no loss."""
        return self._estimate.r2.item()

    @property
    def aic(self) -> float:
        """Akaike's information criterion: −2·log-likelihood, plus 2 for each parameter that the data determine.

        A curve of a joint fit has that of the whole.
        """
        return self._estimate.criterion("aic").item()

    @property
    def bic(self) -> float:
        """The Bayesian information criterion: −2·log-likelihood, plus ln(n) for each parameter that the data determine.

        A curve of a joint fit has that of the whole.
        """
        return self._estimate.criterion("bic").item()

    @property
    def residuals(self) -> np.ndarray:
        """The array of observed minus fitted values, for the fitted rows. A loaded fit raises `InputError`."""
        return prediction.residuals(self._fitted)

    @property
    def loss_scale(self) -> float | None:
        """The scale of a robust loss, as it was given or estimated. It is None for any other loss."""
        scale = self._estimate.loss_scale.item()
        return None if np.isnan(scale) else scale

    @property
    def discounted(self) -> np.ndarray | None:
        """The rows that a robust loss treats as outliers, counted from 0 in the data as given. Otherwise None."""
        if self.loss_scale is None:
            return None
        return self._estimate.discounted.get(0, np.zeros(0, int)).copy()

    # The verdict

    @property
    def status(self) -> Status:
        """How the fit ended, as a `Status`."""
        return Status(self._estimate.status.item())

    @property
    def converged(self) -> bool:
        """Whether this is a minimum: it is finite, no trial step lowers the MSE, and no direction curves downward."""
        return self.status == Status.CONVERGED

    @property
    def warnings(self) -> list[Message]:
        """Each reason to doubt this fit. A `Message` is a string that also has a stable `code`, and `fields`."""
        about_data = [as_message(text) for text in self._estimate.metadata.warnings]
        return about_data + [as_message(doubt.message) for doubt in self._estimate.doubts.get(0, ())]

    @property
    def message(self) -> str:
        """The verdict in words: that the fit converged, if it did, and then each of the `warnings`."""
        opening = [f"Converged after {counted(self.steps, 'step')}."] if self.converged else []
        return " ".join([*opening, *self.warnings])

    # The descent and the search

    @property
    def steps(self) -> int:
        """The number of steps in the descent that gave this fit."""
        return self._estimate.steps.item()

    @property
    def gradient(self) -> dict[str, Any]:
        """The last gradient of the MSE that was evaluated, in a dict by name. It is 0 for a fixed parameter."""
        parameters = self._estimate.metadata.parameters
        return self._named(np.pad(self._estimate.gradient[0], (0, parameters.total - parameters.size)))

    @property
    def path(self) -> Path | None:
        """With ``record=True``, the `Path` from the start to the last step, with its `params` by name. Else None."""
        if (path := self._estimate.path) is None:
            return None
        return Path(params=self._named(self._with_fixed(path.params)), mse=path.mse.copy())

    @property
    def device(self) -> str:
        """The name of the device on which the fit was computed, such as ``"CPU"``."""
        return self._estimate.metadata.device

    @property
    def minima(self) -> list[Minimum]:
        """Each distinct `Minimum` that was found, best first. The first is this fit, if it converged."""
        poorer = [
            Minimum(params=self._named(minimum.params), mse=minimum.mse, count=minimum.count)
            for minimum in self._estimate.minima.get(0, ())
        ]
        if not self.converged:
            return poorer
        search = self._estimate.search
        in_listed_minima = (search.starts - search.unconverged - search.unlisted).item()
        count = in_listed_minima - sum(minimum.count for minimum in poorer)
        joint = self._estimate.metadata.joint
        mse = joint.rss / joint.n if joint else self.mse
        return [Minimum(params=self.params, mse=mse, count=count), *poorer]

    @property
    def twins(self) -> list[dict[str, Any]]:
        """The other sets of parameters that give the same curve, such as with two terms exchanged, as dicts by name."""
        padded = self._fitted.twins[0]
        return [self._named(twin) for twin in self._with_fixed(padded[np.isfinite(padded).all(axis=1)])]

    # Predictions

    @overload
    def predict(self, data: float) -> Any: ...
    @overload
    def predict(self, data: Any = None) -> np.ndarray: ...
    def predict(self, data: Any = None) -> Any:
        """Return the model's values at new inputs, or at the fitted rows.

        Args:
            data: the inputs, in any form that `jaxgd.fit` takes, or one number. Left out, they are the fitted rows.

        Returns:
            An array with the values for each row, and NaN for a row with a gap. One number gives that row's value.

        Examples:
            >>> import jaxgd
            >>> fit = jaxgd.fit("a*x + b", [0, 1, 2, 3, 4, 5], [1.1, 2.9, 5.2, 6.8, 9.1, 10.9])
            >>> fit.predict([6, 10]).round(2)
            array([12.92, 20.83])
        """
        return prediction.predict(self._fitted, data)

    @overload
    def interval(
        self,
        data: float,
        level: float = 0.95,
        kind: IntervalKind = "confidence",
        *,
        sigma: Noise | None = None,
        weights: Noise | None = None,
    ) -> Interval[Any]: ...
    @overload
    def interval(
        self,
        data: Any = None,
        level: float = 0.95,
        kind: IntervalKind = "confidence",
        *,
        sigma: Noise | None = None,
        weights: Noise | None = None,
    ) -> Interval[np.ndarray]: ...
    def interval(
        self,
        data: Any = None,
        level: float = 0.95,
        kind: IntervalKind = "confidence",
        *,
        sigma: Noise | None = None,
        weights: Noise | None = None,
    ) -> Interval[Any]:
        """Return a pointwise confidence band for the curve, or a prediction band for new observations.

        Args:
            data: the inputs, as for `predict`.
            level: the probability that the band holds the true value at any one input.
            kind: ``"confidence"`` for the curve, or ``"prediction"`` for a new observation, which also has noise.
            sigma, weights: those of the new observations, after a weighted fit. Left out, they are taken from the
                fitted rows nearby.

        Returns:
            ``(low, high)``, each in the shape of ``predict(data)``. They are infinite where the data do not determine
            the curve.

        Examples:
            >>> import jaxgd
            >>> fit = jaxgd.fit("a*x + b", [0, 1, 2, 3, 4, 5], [1.1, 2.9, 5.2, 6.8, 9.1, 10.9])
            >>> low, high = fit.interval(10.0)
            >>> print(f"{low:.1f} to {high:.1f}")
            20.0 to 21.7
        """
        return bands.band(self._fitted, data, level, kind, sigma, weights)

    def components(self, data: Any = None) -> dict[str, np.ndarray]:
        """Return the values of each additive term of a formula, in a dict by its text. A function is one term.

        The terms sum to ``predict(data)``.
        """
        return prediction.components(self._fitted, data)

    # Inference

    def confint(
        self, level: float = 0.95, method: IntervalMethod = "profile", *, resamples: int = 2000, seed: int = 0
    ) -> dict[str, Interval[Any]]:
        """Return a confidence interval for each parameter. The report and the saved fit then show them too.

        Args:
            level: the probability that an interval holds the true value.
            method: ``"profile"`` for profile-likelihood intervals, as in R; ``"wald"`` for a multiple of the standard
                error each way; or ``"bootstrap"``.
            resamples, seed: the number of refits and the random seed of the bootstrap.

        Returns:
            ``{name: (low, high)}``, with the ends in the shape of the parameter. A side that the data do not limit is
            infinite, or is the parameter's bound.

        Warns:
            FitWarning: if profiling finds a better minimum.

        Examples:
            >>> import jaxgd
            >>> fit = jaxgd.fit("a*x + b", [0, 1, 2, 3, 4, 5], [1.1, 2.9, 5.2, 6.8, 9.1, 10.9])
            >>> low, high = fit.confint()["a"]
            >>> print(f"{low:.2f} to {high:.2f}")
            1.87 to 2.09
        """
        return questions.confint(self._fitted, _only_curve, level=level, method=method, resamples=resamples, seed=seed)

    @overload
    def derive(self, formula: str, level: float = 0.95, *, name: str | None = None) -> Quantity[float]: ...
    @overload
    def derive(self, formula: Callable[..., Any], level: float = 0.95, *, name: str | None = None) -> Quantity[Any]: ...
    def derive(
        self, formula: str | Callable[..., Any], level: float = 0.95, *, name: str | None = None
    ) -> Quantity[Any]:
        """Return a function of the parameters, with its error by the delta method.

        The report and the saved fit then show it too.

        Args:
            formula: a formula such as ``"log(2)/k"``, or a function that takes parameters by name. It may also use an
                input that has one value in all the fitted rows, such as a dose.
            level: the probability of the interval.
            name: what the report and the saved fit call it. Left out, it is the formula or the function's name.

        Returns:
            A `Quantity` of floats. Its fields are arrays if the result is one, as from a parameter that is an array.

        Examples:
            >>> import jaxgd
            >>> fit = jaxgd.fit("a*x + b", [0, 1, 2, 3, 4, 5], [1.1, 2.9, 5.2, 6.8, 9.1, 10.9])
            >>> root = fit.derive("-b/a")
            >>> print(f"{root.value:.2f} +/- {root.stderr:.2f}")
            -0.53 +/- 0.07
        """
        return questions.derive(self._fitted, _only_curve, formula, level=level, name=name)

    @overload
    def invert(
        self,
        y: float,
        level: float = 0.95,
        kind: IntervalKind = "prediction",
        *,
        within: Sequence[Any] | np.ndarray | None = None,
        sigma: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Quantity[float]: ...
    @overload
    def invert(
        self,
        y: Sequence[float] | np.ndarray,
        level: float = 0.95,
        kind: IntervalKind = "prediction",
        *,
        within: Sequence[Any] | np.ndarray | None = None,
        sigma: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Quantity[np.ndarray]: ...
    @overload
    def invert(
        self,
        y: ArrayLike,
        level: float = 0.95,
        kind: IntervalKind = "prediction",
        *,
        within: Sequence[Any] | np.ndarray | None = None,
        sigma: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Quantity[Any]: ...
    def invert(
        self,
        y: ArrayLike,
        level: float = 0.95,
        kind: IntervalKind = "prediction",
        *,
        within: Sequence[Any] | np.ndarray | None = None,
        sigma: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Quantity[Any]:
        """Return the x at which the curve equals `y`, as when a sample is read off a calibration curve.

        Args:
            y: one value, or an array of them.
            level: the probability of the interval, which is the range of x in which the curve's band holds `y`.
            kind: ``"prediction"`` for a measured y, which has noise, or ``"confidence"`` for an exact one.
            within: ``(low, high)``, the x to search. Left out, it is the fitted range, and then well beyond that.
            sigma, weights: those of the measured y. Left out after a weighted fit, they are taken from the fitted
                rows near that x.

        Returns:
            A `Quantity` of floats for one `y`, and of arrays for several. If x was dates, it holds dates.

        Raises:
            InputError: if there is no such x, or more than one. For an array `y` such an entry is NaN, with a warning.

        Examples:
            >>> import jaxgd
            >>> fit = jaxgd.fit("a*x + b", [0, 1, 2, 3, 4, 5], [1.1, 2.9, 5.2, 6.8, 9.1, 10.9])
            >>> x = fit.invert(6.0)
            >>> print(f"{x.value:.2f}, from {x.low:.2f} to {x.high:.2f}")
            2.50, from 2.25 to 2.75
        """
        return questions.invert(
            self._fitted, _only_curve, y, level=level, kind=kind, within=within, sigma=sigma, weights=weights
        )

    @property
    def peaks(self) -> dict[str, Peak[float]]:
        """The `height` and the `fwhm` of each line shape in the formula, as a `Peak` in a dict by its label."""
        return questions.peaks(self._fitted, _only_curve)

    # Output

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw the data, the curve and its band, with the residuals below, and return the Matplotlib axes.

        It draws on `ax`, or on a new figure. The `options` are those of `jaxgd.plot.fit`.
        """
        from jaxgd import plot

        return plot.fit(self, ax=ax, **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to `path` as JSON, for `jaxgd.load`, and return None. The data are not saved.

        Raises:
            InputError: if `path` is the file of the data, or cannot be written. An older file there is left whole.

        Examples:
            >>> import jaxgd, pathlib, tempfile
            >>> fit = jaxgd.fit("a*x + b", [0, 1, 2, 3, 4, 5], [1.1, 2.9, 5.2, 6.8, 9.1, 10.9])
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     fit.save(pathlib.Path(folder, "line.json"))
            ...     jaxgd.load(pathlib.Path(folder, "line.json")).params == fit.params
            True
        """
        from jaxgd.results import saved

        output.refuse_overwriting(path, [self._fitted.model_and_data.file])
        content = saved.dumps(self).encode()
        with output.atomic(path) as file:
            file.write(content)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle or copy the fit as a loaded one, with no data, since compiled code cannot be pickled."""
        estimate = self_contained(self._estimate, self._fitted.model_and_data)
        with contextlib.suppress(Exception):  # the user's function may fail, which is no reason to lose the numbers
            signature = prediction.signature_of(self._fitted)
            estimate = estimate.changed(metadata=estimate.metadata._replace(signature=signature))
        return restored_fit, (estimate,)

    def __repr__(self) -> str:
        """Return the report."""
        from jaxgd.results import report

        return report.text(self)

    def _repr_html_(self) -> str:
        from jaxgd.results import report

        return report.html(self)


def internals(result: "Fit | Fits") -> Fitted:
    """Return the estimate, the model and the data behind a `Fit` or a `Fits`. This is for the package, not users."""
    return result._fitted


def restored_fit(estimate: Estimate, function: Callable[..., Any] | None = None) -> Fit:
    """Return the `Fit` of a loaded or unpickled `estimate`. The fit of a Python `function` needs it again to predict.

    Raises:
        InputError: if `function` does not give the values that the fitted one gave.
    """
    fitted = Fitted.without_data(estimate, function)
    signature = estimate.metadata.signature
    if function is not None and signature and not prediction.matches_signature(fitted, signature):
        raise InputError(
            "This is not the function that was fitted: with the saved parameters, {function} gave other values. "
            "Pass the function as it was, or fit again.",
            code="not_the_fitted_function",
            function=estimate.metadata.description.text,
        )
    return Fit(fitted)


def as_message(text: str) -> Message:
    """Return `text` itself if it is a `Message`, and otherwise a message with that text and no code."""
    return text if isinstance(text, Message) else Message(text)


def _only_curve(array: np.ndarray) -> Any:
    """Return the entry of a (1, ...) array: a Python float if it is a single number, and otherwise a copy."""
    return array.item() if array.ndim == 1 and array.dtype == float else array[0].copy()
