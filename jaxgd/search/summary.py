"""What the search reads off the data before and between descents: order, landmarks, noise and frequencies."""

import functools

import numpy as np

from jaxgd.solve.problem import Data, Problem
from jaxgd.solve.signs import squared_bends

# The spacing counts as even if every step is this close to a whole number of the usual one. Printed dates are 12% off.
EVEN_WITHIN = 0.25
# The periodogram's grid is this much finer than the width of its peaks.
OVERSAMPLING = 4


class Survey:
    """Curves with their rows in order of the first input. Arrays are (curves, rows), or (1, rows) where shared."""

    def __init__(self, problem: Problem, curves: Data, source: Data | None = None) -> None:
        """`source` is all the rows of the one curve, if `curves` holds only a sample of them."""
        self.problem, self.curves, self.source, self.graph = problem, curves, source, problem.model.graph
        first = curves.columns[0].reshape(*curves.columns[0].shape[:2], -1)[:, :, 0]
        with np.errstate(all="ignore"):
            features = self.graph.features(curves.columns)
        shared = all(len(column) == 1 for column in curves.columns)
        order = np.argsort(first if shared else np.where(np.isnan(curves.y), np.inf, first), axis=1, kind="stable")

        def ordered(array: np.ndarray) -> np.ndarray:
            return array[:, order[0]] if shared else np.take_along_axis(array, order, 1)

        self.features = {index: ordered(values) for index, values in features.items()}
        self.y = ordered(curves.y)
        self.present = ~np.isnan(self.y)
        self.weight = np.where(self.present, 1.0 if curves.weight is None else ordered(curves.weight), 0)
        self.count = self.present.sum(axis=1)
        # How many rows, from the first, have inputs worth looking at.
        self.extent = np.full(len(self.y), self.y.shape[1]) if shared else self.count
        self._spacings: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def at(self, values: np.ndarray, which: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """`values` at the (curves, candidates) `rows` of the curves `which`."""
        return values[0].take(rows) if len(values) == 1 else values.take(rows + values.shape[1] * which[:, None])

    @functools.cached_property
    def deviation(self) -> np.ndarray:
        """y less its median, weighted, and zero for an absent row."""
        middle = np.take_along_axis(np.sort(self.y, axis=1), self.count[:, None] // 2, 1)
        return np.where(self.present, self.y - middle, 0) * self.weight

    @functools.cached_property
    def variance(self) -> np.ndarray:
        """The MSE of the best constant."""
        mean = np.sum(self.deviation * self.weight, axis=1) / np.sum(self.weight**2, axis=1)
        return np.sum((self.deviation - mean[:, None] * self.weight) ** 2, axis=1) / self.count

    @functools.cached_property
    def floor(self) -> np.ndarray:
        """MSEs closer than this are equal: fits that are exact differ only in how far they were polished."""
        return 1e-18 * self.variance + 1e-27 * np.nansum((self.y * self.weight) ** 2, axis=1) / self.count

    @functools.cached_property
    def roughness(self) -> np.ndarray:
        return np.divide(*squared_bends(self.y, self.weight))

    def residuals(self, which: np.ndarray, params: np.ndarray) -> np.ndarray:
        """Weighted, for one set of `params` for each curve. Zero where NumPy cannot evaluate the model."""
        vector = [*params.T[:, :, None], *self.problem.fixed]
        with np.errstate(all="ignore"):
            curve = self.graph.value(self.graph.output, vector, self.features, lambda v: v if len(v) == 1 else v[which])
            return np.nan_to_num((self.y[which] - curve) * self.weight[which], nan=0, posinf=0, neginf=0)

    def spacing(self, carrier: int) -> tuple[np.ndarray, np.ndarray]:
        """For each curve, the usual step between a feature's values, and whether they lie on an even grid."""
        if carrier not in self._spacings:
            values = self.features[carrier]
            if self.source is not None:
                values = self.graph.features(self.source.stacked().columns)[carrier]
            with np.errstate(all="ignore"):
                self._spacings[carrier] = _spacing(np.sort(values, axis=1))
        step, even = self._spacings[carrier]
        return np.broadcast_to(step, self.count.shape), np.broadcast_to(even, self.count.shape)

    def periodogram(self, carrier: int, which: np.ndarray, signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The power of `signal` at multiples of an angular frequency, and that frequency, for the curves `which`.

        Rows are binned on a grid for an FFT. Uneven ones get a finer grid, since they can show higher frequencies.
        """
        values = np.broadcast_to(self.features[carrier], self.y.shape)[which]
        step, even = (part[which] for part in self.spacing(carrier))
        offsets = values - values.min(axis=1, keepdims=True)
        span = offsets.max(axis=1)
        most = 2**19 if len(which) == 1 else 16 * values.shape[1]
        cell = np.maximum(np.where(even, step, step / 2), span / most)
        cells = np.nan_to_num(np.rint(offsets / cell[:, None]), nan=0, posinf=0).astype(int)
        length = OVERSAMPLING * 2 ** int(np.ceil(np.log2(cells.max() + 2)))
        weight = self.weight[which]
        for trend in (weight, weight * offsets - weight * np.average(offsets, 1, weight**2, keepdims=True)):
            share = np.sum(signal * trend, axis=1) / np.sum(trend**2, axis=1)
            signal = signal - np.nan_to_num(share)[:, None] * trend
        flat = (cells + length * np.arange(len(which))[:, None]).ravel()
        grid = np.bincount(flat, (signal * weight).ravel(), length * len(which)).reshape(len(which), length)
        return np.abs(np.fft.rfft(grid / np.abs(grid).max(axis=1, keepdims=True))) ** 2, 2 * np.pi / (length * cell)


def _spacing(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    span = ordered[:, -1] - ordered[:, 0]
    steps = np.diff(ordered, axis=1, append=ordered[:, -1:])
    distinct = steps > 1e-12 * span[:, None]
    ranked = np.sort(np.where(distinct, steps, np.inf), axis=1)
    usual, least = np.take_along_axis(ranked, distinct.sum(axis=1, keepdims=True) // 2, 1), ranked[:, :1]
    step, even = usual[:, 0], np.zeros(len(ordered), bool)
    for guess in (least, usual):  # with many gaps the grid's step is the least one
        multiples = np.rint(steps / guess)
        fits = np.all(~distinct | ((multiples > 0) & (np.abs(steps / guess - multiples) < EVEN_WITHIN)), axis=1)
        step, even = np.where(fits, span / multiples.sum(axis=1), step), even | fits
    return step, even


def pick(random: np.random.Generator, odds: np.ndarray, count: int) -> np.ndarray:
    """`count` positions along each row of `odds`, each as likely as its odds."""
    totals = np.cumsum(np.nan_to_num(odds, posinf=0) + 1e-300, axis=1)
    lift = np.arange(len(odds))[:, None]
    found = np.searchsorted((totals / totals[:, -1:] + lift).ravel(), random.random((len(odds), count)) + lift)
    return np.clip(found - lift * odds.shape[1], 0, odds.shape[1] - 1)
