"""Reading x from y: where the curve has that value, and where the edges of its band do."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxgd.backend import devices
from jaxgd.errors import InputError, listed, warn
from jaxgd.inference.delta import Quantity
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.fitted import Fitted, Subject, census, new_noise, quantile
from jaxgd.io.tables import as_column_values, to_numbers
from jaxgd.model.model import Model
from jaxgd.solve.evaluate import evaluate

# The curve is looked at evenly over the range, and by ratios towards its lower end, for doses that span decades.
_WITHIN = np.union1d(np.linspace(0, 1, 513), np.geomspace(1e-12, 0.1, 111))
# And this many widths of the range beyond each end. Its band is followed that far, and x is sought up to BEYOND.
_OUTSIDE, BEYOND = np.geomspace(1e-3, 1e4, 150), 10
# Each round narrows a crossing 16 times, which ends in the last digits of x.
SECTIONS, ROUNDS = 16, 12
LANES = 1024  # pairs of a curve and a y that are worked on at a time


class _Band(NamedTuple):
    """Each lane is one y on one curve."""

    model: Model
    values: np.ndarray
    factor: np.ndarray
    constants: np.ndarray  # the value of each input, or NaN for the one that is sought
    y: np.ndarray
    noise: np.ndarray  # NaN for counts, whose variance is the curve

    def of(self, lanes: Any) -> "_Band":
        return _Band(self.model, *(part[lanes] for part in self[1:]))  # type: ignore[index]

    def _at(self, x: np.ndarray, factor: Any = None) -> np.ndarray:
        columns = [np.where(np.isnan(own[:, None]), x, own[:, None]) for own in self.constants.T]
        return evaluate(self.model, self.values, columns, devices.choose(None, 1), factor)

    def miss(self, x: np.ndarray) -> np.ndarray:
        return self._at(x) - self.y[:, None]

    def error(self, x: np.ndarray) -> np.ndarray:
        noise = self.noise[:, None]
        return np.hypot(self._at(x, self.factor), np.where(np.isnan(noise), np.sqrt(np.maximum(self._at(x), 0)), noise))


def _last_where(holds: Callable[[np.ndarray], np.ndarray], inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    """The point at which `holds` turns false, on the way from `inner` to `outer`."""
    lanes = np.arange(len(inner))
    for _ in range(ROUNDS):
        x = np.linspace(inner, outer, SECTIONS + 1, axis=1)
        last = np.cumprod(holds(x)[:, 1:-1], axis=1).sum(axis=1)
        inner, outer = x[lanes, last], x[lanes, last + 1]
    return inner


def _roots(band: _Band, grid: np.ndarray, beyond: bool) -> tuple[np.ndarray, np.ndarray]:
    """Lanes and their x: those in the range, or else the nearest past each end, unless a pole comes first."""
    miss, cell = band.miss(grid), np.arange(grid.shape[1] - 1) - len(_OUTSIDE)
    inside, sought = (cell >= 0) & (cell < len(_WITHIN) - 1), int(np.sum(_OUTSIDE <= BEYOND)) * beyond
    crossed = (np.sign(miss[:, :-1]) * np.sign(miss[:, 1:]) <= 0) & ((miss[:, 1:] != 0) | (cell == len(_WITHIN) - 2))
    above = np.cumsum(crossed & (cell >= len(_WITHIN) - 1), axis=1) == 1
    below = np.cumsum((crossed & (cell < 0))[:, ::-1], axis=1)[:, ::-1] == 1
    lane, at = np.nonzero(crossed & (inside | above | below) & (cell >= -sought) & (cell < len(_WITHIN) - 1 + sought))
    own, first = band.of(lane), miss[lane, at]
    x = _last_where(lambda x: own.miss(x) * np.sign(first)[:, None] > 0, grid[lane, at], grid[lane, at + 1])
    true = np.abs(own.miss(x[:, None])[:, 0]) <= 1e-6 * np.abs(first - miss[lane, at + 1]) + 1e-12 * np.abs(own.y)
    kept = true & (inside[at] | ~np.isin(lane, lane[true & inside[at]]))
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
    nudge = np.maximum(1e-3 * (grid[lanes, cell] - grid[lanes, cell - 1]), 1e-10 * np.abs(x))
    ends = x[:, None] + nudge[:, None] * [-1, 1]
    slope = np.diff(band.miss(ends))[:, 0] / np.diff(ends)[:, 0]
    return np.column_stack([x, band.error(x[:, None])[:, 0] / np.abs(slope), *limits])


def _input(estimate: Estimate, subject: Subject, within: Any) -> tuple[str, np.ndarray, np.ndarray]:
    """The column that is sought, its range for each curve, and the values of the others."""
    description, ranges = estimate.method.description, census(estimate, subject).ranges
    varies = np.any(ranges[..., 0] < ranges[..., 1], axis=0) | (len(description.inputs) == 1)
    if varies.sum() != 1 or description.width:
        raise InputError("invert needs a model with one input that varies, and one number in each row of it.")
    column, span = list(description.inputs.values())[varies.argmax()], ranges[:, varies.argmax()]
    if within is not None:
        span = np.tile(
            to_numbers(as_column_values(within, "within"), dict(description.origins).get(column))[0], (len(span), 1)
        )
    if span.shape[1] != 2 or not np.any((span[:, 0] < span[:, 1]) & np.isfinite(span).all(axis=1)):
        raise InputError(f"Give the range of {column} to search as within=(low, high), both finite.")
    return column, span, np.where(varies, np.nan, ranges[..., 0])


def inverted(
    estimate: Estimate, subject: Subject, y: np.ndarray, level: float, kind: str, within: Any, sigma: Any, weights: Any
) -> Quantity:
    """Arrays of shape (curves, *y.shape)."""
    (column, span, constants), reach = _input(estimate, subject, within), np.fmax(quantile(estimate, level), 1e-9)
    model = Fitted(estimate, subject).model_for((np.zeros(2),) * constants.shape[1])
    if not model.row_wise:
        raise InputError("invert needs a model whose value in each row depends on that row's x alone.")
    noise = new_noise(estimate, kind, y.size, sigma, weights)
    noise = np.where((estimate.undetermined.any(axis=1) & ~estimate.factor.any(axis=(1, 2)))[:, None], np.inf, noise)
    found, counts = np.full((noise.size, 4), np.nan), np.zeros(noise.size, int)
    for lanes in np.array_split(np.arange(noise.size), 1 + noise.size // LANES):
        curve, at = np.divmod(lanes, max(y.size, 1))
        band = _Band(
            model, estimate.values[curve], estimate.factor[curve], constants[curve], y.flat[at], noise[curve, at]
        )
        low, high = span[curve, :1], span[curve, 1:]
        grid = low + (high - low) * np.concatenate([-_OUTSIDE[::-1], _WITHIN, 1 + _OUTSIDE])
        grid[:, -len(_OUTSIDE) - 1] = high[:, 0]
        owner, roots = _roots(band, grid, within is None)
        counts[lanes] = np.bincount(owner, minlength=len(lanes))
        lone = counts[lanes][owner] == 1
        own = owner[lone]
        found[lanes[own]] = _quantities(band.of(own), grid[own], roots[lone], reach[curve[own]])
    origin = dict(estimate.method.description.origins).get(column)
    if y.ndim == 0 and len(span) == 1 and counts[0] != 1 and not np.isnan(y):
        ends = " and ".join(_spelled(span[0], origin)) + (
            ", or well beyond" if within is None and not len(roots) else ""
        )
        raise InputError(
            f"The curve is {y:g} at several values of {column}: {listed(_spelled(roots, origin))}. "
            "Choose one with within=(low, high)."
            if len(roots)
            else f"There is no {column} at which the curve is {y:g}, between {ends}."
        )
    value, asked = found[:, 0].reshape(noise.shape), np.outer(~np.isnan(estimate.mse), ~np.isnan(y)).ravel()
    for number, text in (
        (np.sum(asked & (counts == 0)), f"there is no such {column}, so the answer is NaN"),
        (
            np.sum(counts > 1),
            f"there are several such {column}, so the answer is NaN. Choose one with within=(low, high)",
        ),
        (np.sum((value < span[:, :1]) | (value > span[:, 1:])), f"{column} is extrapolated beyond the fitted range"),
    ):
        if number:
            warn(f"For {f'{number:,} of {noise.size:,} values of y' if noise.size > 1 else 'this y'}, {text}.")
    x, error, *limits = found.T.reshape(4, len(span), *y.shape)
    return Quantity(
        _dated(x, origin), error if origin is None else _duration(error), *(_dated(each, origin) for each in limits)
    )


def _duration(days: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(days), np.rint(days * 864e8), np.nan).astype("m8[us]")


def _dated(x: np.ndarray, origin: str | None) -> np.ndarray:
    return x if origin is None else np.datetime64(origin, "us") + _duration(x)


def _spelled(x: np.ndarray, origin: str | None) -> list[str]:
    return [f"{each:.6g}" if origin is None else str(each.astype("M8[s]")) for each in _dated(x, origin)]
