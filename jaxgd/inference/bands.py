"""Pointwise confidence and prediction bands about a fitted curve.

The standard error of the curve at a row is √(gᵀ C g) by the delta method, where g is the gradient of the model by the
free parameters and C is their covariance. A confidence band reaches `quantile` such errors each way. A prediction band
adds the noise of a new observation. The likelihood makes the limits from these, since those of counts are skewed.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxgd.errors import InputError, warn
from jaxgd.inference.data_summary import noise_levels
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.fitted import Fitted
from jaxgd.inference.model_and_data import Columns, ModelAndData
from jaxgd.inference.new_noise import NoiseLevels, given_noise, require_kind
from jaxgd.inference.prediction import WantedRows, mean_at, read_inputs
from jaxgd.inference.quantities import Interval, IntervalKind

# Takes a curve's index, its inputs and its (rows,) predictions, and gives the standard deviation of new observations.
NoiseModel = Callable[[int, Columns, np.ndarray], Any]


def require_level(level: object) -> None:
    """Raise `InputError` unless `level` is a probability that an interval can have."""
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise InputError(
            "{option.level} must be between 0 and 1, such as 0.95, not {level!r}.", code="bad_level", level=level
        )


def quantile(estimate: Estimate, level: float) -> np.ndarray:
    """Return (curves,): how many standard errors a two-sided interval at `level` reaches each way.

    It is the quantile of Student's t, or of the normal distribution if the size of the noise is known.
    """
    from scipy.special import ndtri, stdtrit

    require_level(level)
    probability = (1 + level) / 2
    if estimate.metadata.absolute:
        return np.full(len(estimate), ndtri(probability))
    return stdtrit(estimate.dof, probability)


def band(fitted: Fitted, data: Any, level: float, kind: IntervalKind, sigma: Any, weights: Any) -> Interval[Any]:
    """Return the band of one curve, in the shape of the inputs. The arguments are those of `Fit.interval`."""
    require_kind(kind)
    multiplier = quantile(fitted.estimate, level)[0]
    inputs = read_inputs(fitted, data)
    mean = mean_at(fitted, inputs)
    errors = _standard_errors(fitted, inputs)[inputs.wanted]
    likelihood = fitted.estimate.metadata.likelihood
    if kind == "confidence":
        low, high = likelihood.confidence_interval(mean, errors, multiplier)
    else:
        noise = functools.partial(_new_noise, fitted, data, inputs, mean, sigma, weights)
        low, high = likelihood.predictive_interval(mean, errors, noise, multiplier, level)
    return Interval(inputs.reshaped(low), inputs.reshaped(high))


def _standard_errors(fitted: Fitted, inputs: WantedRows) -> np.ndarray:
    """Return the (rows,) standard errors of the curve, which are infinite where the data do not determine it."""
    if fitted.estimate.wholly_undetermined[0]:
        return np.full(len(inputs.columns[0]), np.inf)
    model_at = functools.partial(fitted.model_at, inputs.columns, function=inputs.function)
    errors = model_at(factor=fitted.estimate.factor)
    degeneracy = fitted.degeneracies.get(0)
    return errors if degeneracy is None else degeneracy.widened(errors, model_at)


def _new_noise(fitted: Fitted, data: Any, inputs: WantedRows, mean: np.ndarray, sigma: Any, weights: Any) -> Any:
    """Return the standard deviation of a new observation at each wanted row, or one number for them all."""
    estimate = fitted.estimate
    if sigma is None and weights is None:
        fitted_weights = fitted.rows().weight if data is None else None
        if fitted_weights is not None:
            return estimate.noise[0] / fitted_weights[inputs.wanted]
        return _noise_model(estimate, fitted.noise_levels)(0, inputs.columns, mean)
    flattening = fitted.flattening if inputs.function is None else inputs.function.flattening
    if flattening:
        positions = inputs.columns[-1][inputs.wanted].astype(int)
        if sigma is not None:
            sigma = flattening.spread(np.asarray(sigma), "sigma")[positions]
        if weights is not None:
            weights = flattening.spread(np.asarray(weights), "weights")[positions]
    return given_noise(estimate.metadata.description, estimate.noise, len(mean), sigma, weights, data)[0]


def unstated_noise(estimate: Estimate, model_and_data: ModelAndData) -> NoiseModel:
    """Return the noise of new observations that come with no sigma or weights: that of the fitted rows nearby."""
    return _noise_model(estimate, noise_levels(estimate, model_and_data))


def _noise_model(estimate: Estimate, levels_by_curve: dict[int, NoiseLevels] | None) -> NoiseModel:
    if levels_by_curve is None:
        warn(
            "This saved fit does not tell how its weights change along the curve, so the new observations get those "
            "of a typical row. Give their own {option.sigma} or {option.weights}, or fit again.",
            code="noise_along_curve_not_saved",
        )

    def deviation(curve: int, columns: Columns, predictions: np.ndarray) -> Any:
        levels = (levels_by_curve or {}).get(curve)
        relative = levels.deviations_at(columns, predictions) if levels else 1 / estimate.typical_weight[curve]
        return estimate.noise[curve] * relative

    return deviation
