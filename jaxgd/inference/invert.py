"""Inverse prediction, or calibration: the x at which a fitted curve has a given y.

The estimate is the root of f(x) = y. Its interval comes from inverting the band: it is the stretch about that root in
which

    |f(x) − y| ≤ quantile · √(standard error of f(x)² + noise of y²)

For a straight line this is Fieller's interval. It need not be symmetric, and a side is infinite if the band never lets
go of y, as near a plateau. See Seber and Wild, Nonlinear Regression, 1989, chapter 5.

This file prepares the question and words the answer, and `crossings` finds the roots and the limits. Every y is sought
on every curve. Arrays are (curves, values of y), or are flattened in that order to one *query* for each pair.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxgd.data.tables import as_column_values, to_numbers
from jaxgd.errors import InputError, warn
from jaxgd.inference import tolerances
from jaxgd.inference.bands import NoiseModel, quantile, unstated_noise
from jaxgd.inference.crossings import Roots, find_roots, grid_for, with_interval
from jaxgd.inference.data_summary import data_summary, degeneracies
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.fitted import Fitted
from jaxgd.inference.inverse_band import Band
from jaxgd.inference.model_and_data import ModelAndData, require_unchanged
from jaxgd.inference.new_noise import given_noise, require_kind
from jaxgd.inference.quantities import IntervalKind, Quantity
from jaxgd.messages import Message, Option
from jaxgd.model.model import Model
from jaxgd.option_types import Noise

# The values of x at which a function is called both together and alone, to see whether it mixes its rows.
_POINTWISE_TRIALS = 5


class _AnyRange:
    """Stands for the value of `within` in a message that shows its form."""

    def __repr__(self) -> str:
        return "(low, high)"


_WITHIN = Option("within", _AnyRange())


class SoughtInput(NamedTuple):
    """The one input that varies."""

    column: str  # its name in the data
    span: np.ndarray  # (curves, 2): the range in which it is sought first
    fitted_range: np.ndarray  # (curves, 2): that of the fitted rows, or NaN if a saved fit does not say
    is_span_given: bool  # by the user, so that the search ends there
    constants: np.ndarray  # (curves, inputs): the value of each other input, and NaN for this one
    origin: str | None  # the date from which it counts days, if it is a column of dates


def inverted(
    estimate: Estimate,
    model_and_data: ModelAndData,
    y: np.ndarray,
    level: float,
    kind: IntervalKind,
    within: Any,
    sigma: Noise | None,
    weights: Noise | None,
) -> Quantity[np.ndarray]:
    """Return x for each curve and each `y`, in arrays of shape (curves, *y.shape). See `Fit.invert` for the options.

    Where there is no such x or there are several, the answer is NaN with a warning. For a lone answer it is an error.
    """
    sought = sought_input(estimate, model_and_data, within)
    bands = _band_of_each_curve(estimate, model_and_data, sought, level)
    noise, noise_model = _noise_of_y(estimate, model_and_data, kind, y.size, sigma, weights)
    beyond = 0 if sought.is_span_given else tolerances.EXTRAPOLATION_WIDTHS
    answer, roots = _invert_all(bands, y.ravel(), noise, noise_model, beyond)

    root_counts = np.bincount(roots.queries, minlength=noise.size).reshape(noise.shape)
    is_asked = np.outer(~np.isnan(estimate.mse), ~np.isnan(y))  # NaN in gives NaN out, with no warning
    if y.ndim == 0 and len(estimate) == 1 and is_asked.item() and root_counts.item() != 1:
        raise InputError(_no_single_root(sought, float(y), roots.x))
    _warn_of_doubts(sought, np.where(is_asked, root_counts, 1), answer.value.reshape(noise.shape))

    answer = Quantity._make(field.reshape(len(estimate), *y.shape) for field in answer)
    return answer if sought.origin is None else _as_dates(answer, sought.origin)


def _invert_all(
    bands: Band, y: np.ndarray, noise: np.ndarray, noise_model: NoiseModel | None, beyond: float
) -> tuple[Quantity[np.ndarray], Roots]:
    """Return the (queries,) answers, which are NaN unless a query has exactly one root, and all the roots."""
    answer: Quantity[np.ndarray] = Quantity._make(np.full(noise.size, np.nan) for _ in Quantity._fields)
    all_roots = []
    for queries in np.array_split(np.arange(noise.size), 1 + noise.size // tolerances.INVERSE_QUERIES):
        curves, y_indices = np.divmod(queries, max(len(y), 1))
        band = bands[curves].changed(y=y[y_indices], noise=noise[curves, y_indices])
        grid = grid_for(band)
        roots = find_roots(band, grid, beyond)
        all_roots.append(roots._replace(queries=queries[roots.queries]))

        is_only_root = np.bincount(roots.queries, minlength=len(queries))[roots.queries] == 1
        solved = roots.queries[is_only_root]
        x = roots.x[is_only_root]
        band = band[solved]
        if noise_model is not None:
            band = _with_noise_at(band, x, curves[solved], noise_model)
        for field, of_solved in zip(answer, with_interval(band, grid[solved], x), strict=True):
            field[queries[solved]] = of_solved
    return answer, Roots._make(map(np.concatenate, zip(*all_roots, strict=True)))


# The curve


def sought_input(estimate: Estimate, model_and_data: ModelAndData, within: Any) -> SoughtInput:
    """Return the input that inverse prediction solves for. `within` is the user's range for it, or None."""
    description = estimate.metadata.description
    ranges = data_summary(estimate, model_and_data).ranges
    lows = ranges[..., 0]
    varies = np.asarray(np.any(lows < ranges[..., 1], axis=0) | (len(description.inputs) == 1))
    if varies.sum() != 1 or description.width or description.shape:
        raise InputError(
            "invert needs a curve: one input that varies, and one real number in each row of x and of y.",
            code="invert_needs_a_curve",
        )
    index = varies.argmax()
    column = list(description.inputs.values())[index]
    origin = dict(description.origins).get(column)

    span = ranges[:, index]
    if within is not None:
        ends = to_numbers(as_column_values(within, "within"), origin)[0]
        span = np.tile(ends, (len(span), 1))
    if span.shape[1] != 2 or not np.any((span[:, 0] < span[:, 1]) & np.isfinite(span).all(axis=1)):
        raise InputError(
            "Give the range of {column} to search as {within}, both finite.",
            code="invert_needs_a_range",
            column=column,
            within=_WITHIN,
        )
    constants = np.where(varies, np.nan, lows)
    return SoughtInput(
        column=column,
        span=span,
        fitted_range=ranges[:, index],
        is_span_given=within is not None,
        constants=constants,
        origin=origin,
    )


def _band_of_each_curve(estimate: Estimate, model_and_data: ModelAndData, sought: SoughtInput, level: float) -> Band:
    """Return the bands at `level`, with no y yet."""
    quantiles = np.fmax(quantile(estimate, level), tolerances.LEAST_BAND_QUANTILE)
    model = _pointwise_model(estimate, model_and_data, sought)
    if model.numerical or not model.row_wise:  # any other was traced once and for all
        require_unchanged(estimate, model_and_data)

    degenerate = degeneracies(estimate, model_and_data)
    most_equal_fits = max((len(degeneracy.equal_fits) for degeneracy in degenerate.values()), default=0)
    null_directions = np.zeros_like(estimate.factor)
    equal_fits = estimate.values[:, None].repeat(most_equal_fits, axis=1)
    for curve, degeneracy in degenerate.items():
        null_directions[curve] = degeneracy.directions
        equal_fits[curve, : len(degeneracy.equal_fits)] = degeneracy.equal_fits
    return Band(
        model=model,
        likelihood=estimate.metadata.likelihood,
        values=estimate.values,
        factor=estimate.factor,
        null_directions=null_directions,
        equal_fits=equal_fits,
        constants=sought.constants,
        span=sought.span,
        quantile=quantiles,
    )


def _pointwise_model(estimate: Estimate, model_and_data: ModelAndData, sought: SoughtInput) -> Model:
    """Return the model for one row. A function that takes all its rows at once must give the same for each alone."""
    curve = int(np.argmax(~np.isnan(estimate.mse)))  # the first that was fitted
    fitted = Fitted(estimate[[curve]], model_and_data)
    low, high = sought.span[curve]
    constants = sought.constants[curve, :, None]
    columns = np.where(np.isnan(constants), np.linspace(low, high, _POINTWISE_TRIALS), constants)  # (inputs, rows)
    model = fitted.model_for(tuple(columns[:, :1]))
    if not model.row_wise:
        alone = [fitted.model_at(tuple(row[:, None]))[0] for row in columns.T]
        if not np.allclose(alone, fitted.model_at(tuple(columns)), rtol=tolerances.POINTWISE_TOLERANCE, atol=0):
            raise InputError(
                "invert needs a model whose value in each row depends on that row's x alone.",
                code="invert_of_mixed_rows",
            )
    return model


# The noise of y


def _noise_of_y(
    estimate: Estimate,
    model_and_data: ModelAndData,
    kind: IntervalKind,
    y_count: int,
    sigma: Noise | None,
    weights: Noise | None,
) -> tuple[np.ndarray, NoiseModel | None]:
    """Return the (curves, values of y) `Band.noise`, and a model of what is to be added to it once x is known."""
    require_kind(kind)
    noise = np.zeros((len(estimate), y_count))
    noise_model = None
    if kind == "prediction":
        if estimate.metadata.likelihood.fixes_noise:
            noise[:] = np.nan
        elif sigma is None and weights is None:
            noise_model = unstated_noise(estimate, model_and_data)
        else:
            noise = given_noise(estimate.metadata.description, estimate.noise, y_count, sigma, weights)
    noise[estimate.wholly_undetermined] = np.inf
    return noise, noise_model


def _with_noise_at(band: Band, x: np.ndarray, curves: np.ndarray, noise_model: NoiseModel) -> Band:
    """Return the `band` with the noise that each query's curve has at its `x`."""
    columns = band.columns(x[:, None])
    noise = band.noise.copy()
    for curve in np.unique(curves).tolist():
        of_curve = curves == curve
        noise[of_curve] += noise_model(curve, tuple(column[of_curve, 0] for column in columns), band.y[of_curve])
    return band.changed(noise=noise)


# Messages


def _no_single_root(sought: SoughtInput, y: float, roots: np.ndarray) -> Message:
    """Return the error for a lone y that has no root, or several."""
    if len(roots):
        return Message(
            "The curve is {y:g} at several values of {column}: {roots:list}. Choose one with {within}.",
            code="several_inverses",
            y=y,
            column=sought.column,
            roots=_spelled(roots, sought.origin),
            within=_WITHIN,
        )
    template = "There is no {column} at which the curve is {y:g}, between {span:list}"
    ending = "." if sought.is_span_given else ", or well beyond."
    span = _spelled(sought.span[0], sought.origin)
    return Message(template + ending, code="no_inverse", column=sought.column, y=y, span=span)


def _warn_of_doubts(sought: SoughtInput, root_counts: np.ndarray, x: np.ndarray) -> None:
    """Warn once of each kind of doubtful answer. Both arrays are (curves, values of y)."""

    def warn_if_any(flags: np.ndarray, template: str, code: str, **fields: Any) -> None:
        if flags.any():
            some = Message("{count:,} of {total:,} values of y", count=int(flags.sum()), total=x.size)
            warn(template, code=code, affected=some if x.size > 1 else "this y", column=sought.column, **fields)

    low, high = np.hsplit(sought.fitted_range, 2)
    warn_if_any(root_counts == 0, "For {affected}, there is no such {column}, so the answer is NaN.", "no_inverse")
    warn_if_any(
        root_counts > 1,
        "For {affected}, there are several such {column}, so the answer is NaN. Choose one with {within}.",
        "several_inverses",
        within=_WITHIN,
    )
    warn_if_any(
        (x < low) | (x > high),
        "For {affected}, {column} is extrapolated beyond the fitted range.",
        "inverse_extrapolated",
    )


def _spelled(x: np.ndarray, origin: str | None) -> list[str]:
    return [f"{value:.6g}" for value in x] if origin is None else [str(date) for date in _dates(x, origin, "s")]


# Dates


def _as_dates(days: Quantity[np.ndarray], origin: str) -> Quantity[np.ndarray]:
    """Return an answer in `days` since the `origin` as dates, with its error as a duration."""
    unit = "us" if np.any(days.stderr < tolerances.SUBSECOND_ERROR_DAYS) else "s"
    return Quantity(
        value=_dates(days.value, origin, unit),
        stderr=_durations(days.stderr, unit),
        low=_dates(days.low, origin, unit),
        high=_dates(days.high, origin, unit),
    )


def _dates(days: np.ndarray, origin: str, unit: str) -> np.ndarray:
    return np.array(origin, f"datetime64[{unit}]") + _durations(days, unit)


def _durations(days: np.ndarray, unit: str) -> np.ndarray:
    """Return `days` in whole ticks of a NumPy time `unit`, with NaT for a value that is not finite."""
    dtype = f"timedelta64[{unit}]"
    ticks_per_day = np.timedelta64(1, "D") / np.ones((), dtype)
    return np.where(np.isfinite(days), np.rint(days * ticks_per_day), np.nan).astype(dtype)
