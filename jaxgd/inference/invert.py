"""Reading x from y: where the curve has that value, and where the edges of its band do."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxgd.backend import devices
from jaxgd.data.tables import as_column_values, to_numbers
from jaxgd.errors import InputError, warn
from jaxgd.inference.bands import quantile, unstated_noise
from jaxgd.inference.data_summary import data_summary, slack
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.fitted import Fitted
from jaxgd.inference.identifiability import Slack
from jaxgd.inference.model_and_data import ModelAndData, require_unchanged
from jaxgd.inference.new_noise import given_noise, require_kind
from jaxgd.inference.quantities import Quantity
from jaxgd.likelihood import Likelihood
from jaxgd.messages import listed
from jaxgd.model.model import Model
from jaxgd.runtime.evaluate import evaluate, standard_errors

# The curve is looked at evenly over the range, and by ratios towards its lower end and zero, as doses span decades.
_RATIOS = np.geomspace(1e-12, 0.8, 120)
_WITHIN = np.union1d(np.linspace(0, 1, 513), _RATIOS)
# And this many widths of the range beyond each end. Its band is followed that far, and x is sought up to BEYOND.
_OUTSIDE, BEYOND = np.geomspace(1e-3, 1e4, 150), 10
# Each round narrows a crossing 16 times, which ends in the last digits of x.
SECTIONS, ROUNDS = 16, 12
# A crossing is a pole or a step if it misses y by over this part of the change across its cell, and y's rounding.
JUMP, ROUNDING = 1e-6, 1e-12
# The slope is a difference over this part of a cell, or at least over this part of x, which rounding leaves six digits.
NUDGE, LEAST_NUDGE = 1e-3, 1e-10
LANES = 1024  # pairs of a curve and a y that are worked on at a time
# Dates come back in whole seconds, unless an error is below this many days, which is half a minute.
FINE_ERROR = 30 / 86_400
_CHOOSE = "Choose one with within=(low, high)"


class _Band(NamedTuple):
    """Each lane is one y on one curve."""

    model: Model
    likelihood: Likelihood
    values: np.ndarray
    factor: np.ndarray
    open_directions: np.ndarray  # zeros if there are none
    equal_fits: np.ndarray  # (lanes, fits, parameters), padded with each lane's own values
    constants: np.ndarray  # the value of each input, or NaN for the one that is sought
    y: np.ndarray
    noise: np.ndarray  # NaN where the likelihood has it from the curve

    def of(self, lanes: Any) -> "_Band":
        return _Band(self.model, self.likelihood, *(part[lanes] for part in self[2:]))  # type: ignore[index]

    def columns(self, x: np.ndarray) -> list[np.ndarray]:
        """The model's inputs, each of shape (lanes, points) as `x` is."""
        return [np.where(np.isnan(own[:, None]), x, own[:, None]) for own in self.constants.T]

    def _at(self, x: np.ndarray, factor: Any = None, values: Any = None) -> np.ndarray:
        columns = self.columns(x)
        values = self.values if values is None else values
        if not self.model.row_wise:  # one x to a call, so that an x which the function refuses spoils no other
            values, factor = (None if each is None else each.repeat(x.shape[1], axis=0) for each in (values, factor))
            columns = [column.reshape(-1, 1) for column in columns]
        arguments = self.model, values, columns, devices.choose(None, 1)
        return (evaluate(*arguments) if factor is None else standard_errors(*arguments, factor)).reshape(x.shape)

    def miss(self, x: np.ndarray) -> np.ndarray:
        return self._at(x) - self.y[:, None]

    def error(self, x: np.ndarray) -> np.ndarray:
        noise = self.noise[:, None]
        errors = self._at(x, self.factor)
        if self.open_directions.any() or self.equal_fits.size:
            errors = Slack(self.open_directions, self.equal_fits).widened(errors, functools.partial(self._at, x))
        if self.likelihood.fixes_noise:
            noise = np.where(np.isnan(noise), np.sqrt(self.likelihood.variance(self._at(x))), noise)
        return np.hypot(errors, noise)


def _last_where(holds: Callable[[np.ndarray], np.ndarray], inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    """The point at which `holds` turns false, on the way from `inner` to `outer`."""
    lanes = np.arange(len(inner))
    for _ in range(ROUNDS):
        x = np.linspace(inner, outer, SECTIONS + 1, axis=1)
        last = np.cumprod(holds(x)[:, 1:-1], axis=1).sum(axis=1)
        inner, outer = x[lanes, last], x[lanes, last + 1]
    return inner


def _grid(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    spread = low + (high - low) * np.concatenate([-_OUTSIDE, _WITHIN[:-1], 1 + _OUTSIDE])
    return np.sort(np.hstack([spread, np.minimum(low, low * _RATIOS), high]), axis=1)


def _roots(band: _Band, grid: np.ndarray, low: np.ndarray, high: np.ndarray, beyond: float) -> tuple[np.ndarray, ...]:
    """Lanes and their x: those in the range, or else the nearest past each end, unless a pole comes first."""
    miss, start = band.miss(grid), grid[:, :-1]
    crossed = (np.sign(miss[:, :-1]) * np.sign(miss[:, 1:]) <= 0) & (miss[:, 1:] != 0)
    inside, margin = (start >= low) & (start <= high), beyond * (high - low)
    above = np.cumsum(crossed & (start > high), axis=1) == 1
    below = np.cumsum((crossed & (start < low))[:, ::-1], axis=1)[:, ::-1] == 1
    lane, at = np.nonzero(crossed & (inside | above | below) & (start >= low - margin) & (start <= high + margin))
    own, first, inside = band.of(lane), miss[lane, at], inside[lane, at]
    x = _last_where(lambda x: own.miss(x) * np.sign(first)[:, None] > 0, grid[lane, at], grid[lane, at + 1])
    allowed = JUMP * np.abs(first - miss[lane, at + 1]) + ROUNDING * np.abs(own.y)
    true = np.abs(own.miss(x[:, None])[:, 0]) <= allowed
    kept = true & (inside | ~np.isin(lane, lane[true & inside]))
    return lane[kept], x[kept]


def _quantities(band: _Band, grid: np.ndarray, x: np.ndarray, reach: np.ndarray) -> np.ndarray:
    def covered(points: np.ndarray) -> np.ndarray:
        return np.abs(band.miss(points)) <= reach[:, None] * band.error(points)

    lanes, left, limits = np.arange(len(x)), ~covered(grid), []
    for sign in -1, 1:
        ordered = grid[:, ::sign]
        out = left[:, ::sign] & (sign * (ordered - x[:, None]) > 0)
        at = out.argmax(axis=1)
        inner = sign * np.maximum(sign * ordered[lanes, at - 1], sign * x)
        limits.append(np.where(out.any(axis=1), _last_where(covered, inner, ordered[lanes, at]), sign * np.inf))
    cell = np.clip(np.sum(grid <= x[:, None], axis=1), 1, grid.shape[1] - 1)
    nudge = np.maximum(NUDGE * (grid[lanes, cell] - grid[lanes, cell - 1]), LEAST_NUDGE * np.abs(x))
    ends = x[:, None] + nudge[:, None] * [-1, 1]
    slope = np.diff(band.miss(ends))[:, 0] / np.diff(ends)[:, 0]
    return np.column_stack([x, band.error(x[:, None])[:, 0] / np.abs(slope), *limits])


def sought_input(estimate: Estimate, subject: ModelAndData, within: Any) -> tuple[str, np.ndarray, np.ndarray]:
    """The column that is sought, its range for each curve, and the values of the others."""
    description, ranges = estimate.metadata.description, data_summary(estimate, subject).ranges
    varies = np.asarray(np.any(ranges[..., 0] < ranges[..., 1], axis=0) | (len(description.inputs) == 1))
    if varies.sum() != 1 or description.width or description.shape:
        raise InputError("invert needs a curve: one input that varies, and one real number in each row of x and of y.")
    column, span = list(description.inputs.values())[varies.argmax()], ranges[:, varies.argmax()]
    if within is not None:
        ends = to_numbers(as_column_values(within, "within"), dict(description.origins).get(column))[0]
        span = np.tile(ends, (len(span), 1))
    if span.shape[1] != 2 or not np.any((span[:, 0] < span[:, 1]) & np.isfinite(span).all(axis=1)):
        raise InputError(f"Give the range of {column} to search as within=(low, high), both finite.")
    return column, span, np.where(varies, np.nan, ranges[..., 0])


def _pointwise(estimate: Estimate, subject: ModelAndData, span: np.ndarray, constants: np.ndarray) -> Model:
    """The model for one row. A function that takes all its rows at once must give the same for each alone."""
    curve = int(np.argmax(estimate.mse >= 0))
    fit, x = Fitted(estimate[[curve]], subject), np.linspace(span[curve, 0], span[curve, 1], 5)
    columns = np.where(np.isnan(constants[curve, :, None]), x, constants[curve, :, None])
    if not (model := fit.model_for(tuple(columns[:, :1]))).row_wise:
        alone = [fit.model_at(tuple(row[:, None]))[0] for row in columns.T]
        if not np.allclose(alone, fit.model_at(tuple(columns)), rtol=1e-5, atol=0):
            raise InputError("invert needs a model whose value in each row depends on that row's x alone.")
    return model


def _stated_noise(estimate: Estimate, kind: str, count: int, sigma: Any, weights: Any) -> np.ndarray | None:
    """(curves, values of y), as in `_Band`. None if it depends on where each y lies on its curve."""
    require_kind(kind)
    if kind == "confidence" or estimate.metadata.likelihood.fixes_noise:
        return np.full((len(estimate.n), count), 0.0 if kind == "confidence" else np.nan)
    if sigma is None and weights is None:
        return None
    return given_noise(estimate.metadata.description, estimate.noise, count, sigma, weights)


def _slack_of_all(estimate: Estimate, subject: ModelAndData) -> Slack:
    """With a leading axis of curves, padded so that it leaves nothing more open."""
    each = slack(estimate, subject)
    most = max((len(own.equal_fits) for own in each.values()), default=0)
    found = Slack(np.zeros_like(estimate.factor), estimate.values[:, None].repeat(most, axis=1))
    for curve, own in each.items():
        found.directions[curve], found.equal_fits[curve, : len(own.equal_fits)] = own
    return found


def _with_noise_at(band: _Band, x: np.ndarray, curves: np.ndarray, deviation: Callable[..., Any]) -> _Band:
    """With the noise that each lane's curve has at its `x`."""
    columns, noise = band.columns(x[:, None]), band.noise.copy()
    for curve in np.unique(curves).tolist():
        own = curves == curve
        noise[own] += deviation(curve, tuple(column[own, 0] for column in columns), band.y[own])
    return band._replace(noise=noise)


def inverted(
    estimate: Estimate,
    subject: ModelAndData,
    y: np.ndarray,
    level: float,
    kind: str,
    within: Any,
    sigma: Any,
    weights: Any,
) -> Quantity:
    """Arrays of shape (curves, *y.shape)."""
    (column, span, constants), reach = sought_input(estimate, subject, within), np.fmax(quantile(estimate, level), 1e-9)
    model = _pointwise(estimate, subject, span, constants)
    if model.numerical or not model.row_wise:  # any other was traced once and for all
        require_unchanged(estimate, subject)
    noise = _stated_noise(estimate, kind, y.size, sigma, weights)
    unstated = unstated_noise(estimate, subject) if noise is None else None
    noise = np.zeros((len(span), y.size)) if noise is None else noise
    noise[estimate.wholly_undetermined] = np.inf
    directions, equal_fits = _slack_of_all(estimate, subject)

    found, counts = np.full((noise.size, 4), np.nan), np.zeros(noise.size, int)
    for lanes in np.array_split(np.arange(noise.size), 1 + noise.size // LANES):
        curve, at = np.divmod(lanes, max(y.size, 1))
        ends = span[curve, :1], span[curve, 1:]
        fit = estimate.values[curve], estimate.factor[curve], directions[curve], equal_fits[curve], constants[curve]
        band, grid = _Band(model, estimate.metadata.likelihood, *fit, y.flat[at], noise[curve, at]), _grid(*ends)
        owner, roots = _roots(band, grid, *ends, BEYOND if within is None else 0)
        counts[lanes] = np.bincount(owner, minlength=len(lanes))
        own = owner[lone := counts[lanes][owner] == 1]
        band = band.of(own) if unstated is None else _with_noise_at(band.of(own), roots[lone], curve[own], unstated)
        found[lanes[own]] = _quantities(band, grid[own], roots[lone], reach[curve[own]])
    origin, asked = dict(estimate.metadata.description.origins).get(column), np.outer(estimate.mse >= 0, ~np.isnan(y))
    if y.ndim == 0 and len(span) == 1 and asked.all() and counts[0] != 1:
        if len(roots):
            several = f"{column}: {listed(_spelled(roots, origin))}"
            raise InputError(f"The curve is {y:g} at several values of {several}. {_CHOOSE}.")
        searched = " and ".join(_spelled(span[0], origin)) + ", or well beyond" * (within is None)
        raise InputError(f"There is no {column} at which the curve is {y:g}, between {searched}.")
    _warn_of(column, np.where(asked, counts.reshape(asked.shape), 1), found[:, 0].reshape(asked.shape), span)
    x, error, low, high = found.T.reshape(4, len(span), *y.shape)
    if origin is None:
        return Quantity(x, error, low, high)
    unit = "us" if np.any(error < FINE_ERROR) else "s"
    x, low, high = (_dated(days, origin, unit) for days in (x, low, high))
    return Quantity(x, _duration(error, unit), low, high)


def _warn_of(column: str, counts: np.ndarray, x: np.ndarray, span: np.ndarray) -> None:
    doubts = {
        f"there is no such {column}, so the answer is NaN": counts == 0,
        f"there are several such {column}, so the answer is NaN. {_CHOOSE}": counts > 1,
        f"{column} is extrapolated beyond the fitted range": (x < span[:, :1]) | (x > span[:, 1:]),
    }
    for text, flags in doubts.items():
        if flags.any():
            warn(f"For {f'{flags.sum():,} of {x.size:,} values of y' if x.size > 1 else 'this y'}, {text}.")


def _duration(days: np.ndarray, unit: str) -> np.ndarray:
    ticks = np.rint(days * (np.timedelta64(1, "D") / np.ones((), f"m8[{unit}]")))
    return np.where(np.isfinite(days), ticks, np.nan).astype(f"m8[{unit}]")


def _dated(days: np.ndarray, origin: str, unit: str) -> np.ndarray:
    return np.array(origin, f"M8[{unit}]") + _duration(days, unit)


def _spelled(x: np.ndarray, origin: str | None) -> list[str]:
    return [f"{each:.6g}" for each in x] if origin is None else [str(each) for each in _dated(x, origin, "s")]
