"""What the search sees of the data: about a thousand rows, and their order, landmarks, noise and frequencies."""

import functools

import numpy as np

from jaxgd.backend.devices import from_all_processes
from jaxgd.data.arrays import Data
from jaxgd.problem import Problem
from jaxgd.solve.neighbours import second_differences

# The spacing counts as even if every step is this close to a whole number of the usual one. Printed dates are 12% off.
EVEN_WITHIN = 0.25
# The periodogram's grid is this much finer than the width of its peaks.
OVERSAMPLING = 4
# The most cells of that grid for one curve, and for each row of a curve in a batch.
MOST_CELLS, CELLS_PER_ROW = 2**19, 16
# Residuals show a pattern if a measure of it is this many standard errors from what noise gives.
SIGNIFICANT = 3
ROUGHNESS_ERROR = 1.5  # the standard error of the MSE over the roughness, times the root of the rows
# Large data is shrunk to this many rows. However flat it looks, it is cut into so many bins of equal count.
ROWS, LEAST_BINS = 1024, 256
# Bins may average away this part of the signal. The noise is judged from so many pairs of rows.
MOST_LOST, NOISE_PAIRS = 0.05, 4096
_MEDIAN_CHI2 = 0.455  # with one degree of freedom
# Each process hands the others at most this many of its rows.
GATHERED = 2**16


class Survey:
    """Curves with their rows in order of the first input. Arrays are (curves, rows), or (1, rows) where shared."""

    def __init__(self, problem: Problem, curves: Data, source: Data | None = None) -> None:
        """`source` is all the rows of the one curve, if `curves` holds only a sample of them."""
        self.problem, self.curves, self.source, self.graph = problem, curves, source, problem.model.graph
        first = curves.columns[0].reshape(*curves.columns[0].shape[:2], -1)[:, :, 0]
        with np.errstate(all="ignore"):
            features = self.graph.features(curves.columns)
        # Rows that no curve has, as `where` leaves them for a function that mixes rows, are sorted to the end.
        shared = all(len(column) == 1 for column in curves.columns) and not np.isnan(curves.y).all(axis=0).any()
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
        return np.divide(*second_differences(self.y, self.weight))

    def pattern(self, which: np.ndarray, params: np.ndarray, mse: np.ndarray) -> np.ndarray:
        """By how many standard errors the fits are worse than noise: by the MSE, or by neighbouring residuals alike."""
        rest = self.residuals(which, params)
        # A wave of four rows to a cycle shows only in rows that are two apart.
        squares, *products = (np.einsum("cr,cr->c", rest[:, lag:], rest[:, : -lag or None]) for lag in range(3))
        alike = np.abs(products).max(axis=0) / (squares + 1e-300)
        excess = mse / (self.roughness[which] + self.floor[which]) - 1
        return np.where(
            mse > self.floor[which], np.fmax(alike, excess / ROUGHNESS_ERROR) * np.sqrt(self.count[which]), 0
        )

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
        most = MOST_CELLS if len(which) == 1 else CELLS_PER_ROW * values.shape[1]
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


def samples(problem: Problem, random: np.random.Generator, raw: bool = False) -> Data:
    """Each curve, or about a thousand weighted rows for it. Means would smear outliers, so those stay `raw`."""
    data = _common_rows(problem.data) if problem.distributed else problem.data
    if data.y.shape[1] <= ROWS or not problem.model.row_wise:
        return data
    length, parts = min(data.y.shape[1], 4 * ROWS if raw and len(data.y) == 1 else ROWS), []
    for rows in map(data.rows, range(len(data.y))):
        chosen = np.sort(random.choice(len(rows.y), min(length, len(rows.y)), replace=False)) if raw else slice(None)
        rows = rows.map(lambda array, chosen=chosen: array[chosen]) if raw else condense(rows, random)  # type: ignore[misc]
        rows = rows._replace(weight=np.ones(len(rows.y))) if rows.weight is None else rows
        parts.append(rows.map(lambda array: array.take(range(length), axis=0, mode="clip")))
        parts[-1].y[len(rows.y) :] = np.nan
    columns, y, weight, _ = zip(*parts, strict=True)
    return Data(tuple(map(np.stack, zip(*columns, strict=True))), np.stack(y), np.stack(weight))


def _common_rows(data: Data) -> Data:
    """Rows that are the same in every process: an even part of each one's."""
    counts = from_all_processes(np.array(data.y.shape[1]))
    stride = -(-int(counts.max()) // GATHERED)

    def gathered(array: np.ndarray) -> np.ndarray:
        own = np.zeros((-(-int(counts.max()) // stride), *array.shape[2:]))
        own[: len(array[0, ::stride])] = array[0, ::stride]
        parts = zip(from_all_processes(own), counts, strict=True)
        return np.concatenate([part[: -(-count // stride)] for part, count in parts])[None]

    return data.map(gathered)


def condense(rows: Data, random: np.random.Generator) -> Data:
    """Means over bins that are narrow wherever y has detail. Failing that, a random sample of rows.

    The bins are those of the largest Haar coefficients, which look at every row and at every scale.
    """
    count = len(rows.y)
    if count <= ROWS:
        return rows
    if len(rows.columns) == 1 and rows.columns[0].ndim == 1:
        x = rows.columns[0]
        if np.any(x[1:] < x[:-1]):
            order = np.argsort(x)
            rows = rows.map(lambda array: array[order])
        edges = _edges(rows.y, rows.weight)
        if edges is not None:
            return _binned(rows, edges)
    chosen = np.sort(random.choice(count, ROWS, replace=False))
    return rows.map(lambda array: array[chosen])


def _edges(y: np.ndarray, weight: np.ndarray | None) -> np.ndarray | None:
    """Where each bin begins, or None if this many bins would average away part of the signal."""
    sums = y - y[0] if weight is None else (y - y[0]) * weight**2
    masses = np.ones(len(y)) if weight is None else weight**2
    cuts, ranks = [], []
    below, width, noise = np.zeros(len(y)), 1, 0.0
    while len(sums) > 1:
        if len(sums) % 2:
            sums, masses, below = (np.append(array, 0.0) for array in (sums, masses, below))
        left, right = masses[::2], masses[1::2]
        with np.errstate(all="ignore"):  # the squares that cutting each pair apart would explain
            gain = np.nan_to_num((sums[::2] * right - sums[1::2] * left) ** 2 / (left * right * (left + right)))
        if width == 1:
            noise = float(np.median(gain[:: len(gain) // NOISE_PAIRS + 1])) / _MEDIAN_CHI2
        below = np.maximum(gain, np.maximum(below[::2], below[1::2]))  # a cut needs all the cuts above it
        rank = np.where(right > 0, np.inf if len(gain) <= LEAST_BINS // 2 else below, -1)
        top = np.argpartition(rank, -ROWS)[-ROWS:] if len(rank) > ROWS else np.arange(len(rank))
        cuts.append((2 * top + 1) * width)
        ranks.append(rank[top])
        sums, masses, width = sums[::2] + sums[1::2], left + right, 2 * width
    cut, rank = np.concatenate(cuts[::-1]), np.concatenate(ranks[::-1])
    order = np.argsort(-rank, kind="stable")[: ROWS - 1]
    edges = np.concatenate([[0], np.sort(cut[order][rank[order] >= 0])])

    binned = _binned(Data((), y - y[0], weight), edges)
    explained = np.sum((binned.y - np.average(binned.y, weights=binned.weight**2)) ** 2 * binned.weight**2)
    total = np.sum((y - y[0]) ** 2 * (1 if weight is None else weight**2))
    lost = (
        total
        - np.sum((binned.y * binned.weight) ** 2)
        - (1 + 16 / np.sqrt(min(len(y), 2 * NOISE_PAIRS))) * noise * len(y)
    )
    return edges if lost < MOST_LOST * explained and noise * len(y) < np.inf else None


def _binned(rows: Data, edges: np.ndarray) -> Data:
    squares = None if rows.weight is None else rows.weight**2
    masses = np.diff(edges, append=len(rows.y)) if squares is None else np.add.reduceat(squares, edges)

    def mean(array: np.ndarray) -> np.ndarray:
        return np.add.reduceat(array if squares is None else array * squares, edges) / masses

    return Data(tuple(map(mean, rows.columns)), mean(rows.y), np.sqrt(masses))
