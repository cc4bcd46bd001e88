"""Reduces a long curve to about a thousand weighted rows, on which a search finds the same minima.

A random sample would miss a narrow peak. So a curve with one input is averaged over bins that are narrow wherever y has
detail, and wide elsewhere. The bins come from the largest coefficients of the Haar wavelet transform, which looks at
every row and at every scale. Each bin's mean has the weight of all its rows.

A random sample is taken where bins will not do: for several inputs, for a signal that has detail everywhere, such as a
fast wave, and where outliers must not be smeared over their neighbours.
"""

import math

import numpy as np

from jaxgd.backend.devices import from_all_processes
from jaxgd.data.arrays import Data
from jaxgd.problem import Problem
from jaxgd.search.tolerances import MOST_SIGNAL_LOST, NOISE_MARGIN, SUBSAMPLE_ROWS

# Rows as they are hold more noise than means do, so a single curve keeps this many of them.
RAW_ROWS = 4 * SUBSAMPLE_ROWS
# However flat a curve looks, it is cut into up to this many bins of equal count, which keep a weak and broad signal.
EVEN_BINS = 256
# The noise is estimated from at most this many pairs of adjacent rows, which gives it to a few percent.
NOISE_PAIRS = 4096
# The median of χ² with one degree of freedom.
MEDIAN_CHI2 = 0.455
# Each process of a distributed fit sends the others at most this many of its rows.
MOST_ROWS_SENT = 2**16


def sampled_rows(problem: Problem, random: np.random.Generator, raw: bool = False) -> Data:
    """Return the problem's curves with few rows each. If `raw`, those are rows of the data, and never means.

    The result is the problem's own data if it `keeps_all_rows`.
    """
    data = _rows_of_all_processes(problem.data) if problem.distributed else problem.data
    curve_count, row_count = data.y.shape
    if not _needs_reducing(problem, row_count):
        return data

    length = min(row_count, RAW_ROWS if raw and curve_count == 1 else SUBSAMPLE_ROWS)
    samples = []
    for curve in range(curve_count):
        rows = data.rows(curve)
        rows = _random_rows(rows, min(length, len(rows.y)), random) if raw else _condensed(rows, random)
        samples.append(_padded(rows, length))
    return Data(
        columns=tuple(np.stack(inputs) for inputs in zip(*(sample.columns for sample in samples), strict=True)),
        y=np.stack([sample.y for sample in samples]),
        weight=np.stack([sample.weight for sample in samples]),
    )


def keeps_all_rows(problem: Problem) -> bool:
    """Return whether `sampled_rows` leaves the problem's data as they are."""
    return not problem.distributed and not _needs_reducing(problem, problem.data.y.shape[1])


def _needs_reducing(problem: Problem, row_count: int) -> bool:
    """Return whether the curves are long, and the model can do without some rows, which one that mixes them cannot."""
    return row_count > SUBSAMPLE_ROWS and problem.model.row_wise


def _random_rows(rows: Data, count: int, random: np.random.Generator) -> Data:
    """Return `count` of one curve's `rows`, in their order."""
    chosen = np.sort(random.choice(len(rows.y), count, replace=False))
    return rows.map(lambda array: array[chosen])


def _padded(rows: Data, length: int) -> Data:
    """Return one curve's `rows` with weights, and with absent rows added up to `length`."""
    if rows.weight is None:
        rows = rows._replace(weight=np.ones(len(rows.y)))
    padded = rows.map(lambda array: array.take(range(length), axis=0, mode="clip"))
    padded.y[len(rows.y) :] = np.nan
    return padded


def _rows_of_all_processes(data: Data) -> Data:
    """Return evenly spread rows from each process's part of the one curve. The result is the same in all of them."""
    row_counts = from_all_processes(np.array(data.y.shape[1]))
    stride = math.ceil(row_counts.max() / MOST_ROWS_SENT)
    sent_counts = [math.ceil(count / stride) for count in row_counts]

    def gathered(array: np.ndarray) -> np.ndarray:
        sent = array[0, ::stride]
        buffer = np.zeros((max(sent_counts), *array.shape[2:]))  # every process must send the same shape
        buffer[: len(sent)] = sent
        received = zip(from_all_processes(buffer), sent_counts, strict=True)
        return np.concatenate([part[:count] for part, count in received])[None]

    return data.map(gathered)


def _condensed(rows: Data, random: np.random.Generator) -> Data:
    """Return at most `SUBSAMPLE_ROWS` for one curve: means over bins if those keep the signal, or else random rows."""
    if len(rows.y) <= SUBSAMPLE_ROWS:
        return rows
    if len(rows.columns) == 1 and rows.columns[0].ndim == 1:
        x = rows.columns[0]
        if np.any(x[1:] < x[:-1]):
            order = np.argsort(x)
            rows = rows.map(lambda array: array[order])
        y = rows.y - rows.y[0]  # a large offset would cost the sums their digits
        bin_starts, noise_variance = _haar_bins(y, rows.weight)
        if _keeps_the_signal(y, rows.weight, bin_starts, noise_variance):
            return _bin_means(rows, bin_starts)
    return _random_rows(rows, SUBSAMPLE_ROWS, random)


def _haar_bins(y: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, float]:
    """Return the first row of each bin, and an estimate of the variance of the weighted noise. `y` is (rows,).

    Adjacent blocks of rows are joined in pairs, level by level, up to the whole curve. The boundary within each pair is
    a possible *cut*. Its gain, the squared Haar coefficient, is the sum of squares that separate means on its two sides
    would explain. The cuts of the highest priority are made.
    """
    # For each block: the sum of its squared weights, its weighted sum of y, and the largest gain of a cut inside it.
    masses = np.ones(len(y)) if weight is None else weight**2
    sums = y if weight is None else y * masses
    largest_gains = np.zeros(len(y))
    block_length = 1
    noise_variance = 0.0
    cuts_by_level = []
    priorities_by_level = []
    while len(sums) > 1:
        if len(sums) % 2:  # add an empty block
            sums, masses, largest_gains = (np.append(array, 0.0) for array in (sums, masses, largest_gains))
        left_mass = masses[::2]
        right_mass = masses[1::2]
        masses = left_mass + right_mass
        with np.errstate(all="ignore"):
            contrasts = sums[::2] * right_mass - sums[1::2] * left_mass
            gains = np.nan_to_num(contrasts**2 / (left_mass * right_mass * masses))
        if block_length == 1:  # most adjacent rows differ only by noise
            noise_variance = float(np.median(gains[:: len(gains) // NOISE_PAIRS + 1])) / MEDIAN_CHI2

        # A cut isolates a feature only together with the coarser cuts around it, so those inherit its gain.
        largest_gains = np.maximum(gains, np.maximum(largest_gains[::2], largest_gains[1::2]))
        is_coarse = len(gains) <= EVEN_BINS // 2
        priorities = np.where(right_mass > 0, np.inf if is_coarse else largest_gains, -1)
        pairs = _indices_of_largest(priorities, SUBSAMPLE_ROWS)
        cuts_by_level.append((2 * pairs + 1) * block_length)
        priorities_by_level.append(priorities[pairs])
        sums = sums[::2] + sums[1::2]
        block_length *= 2

    # Among equal priorities, the coarser cut comes first.
    cuts = np.concatenate(cuts_by_level[::-1])
    priorities = np.concatenate(priorities_by_level[::-1])
    chosen = np.argsort(-priorities, kind="stable")[: SUBSAMPLE_ROWS - 1]
    chosen = chosen[priorities[chosen] >= 0]
    return np.concatenate([[0], np.sort(cuts[chosen])]), noise_variance


def _indices_of_largest(values: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(values, -count)[-count:] if len(values) > count else np.arange(len(values))


def _keeps_the_signal(y: np.ndarray, weight: np.ndarray | None, bin_starts: np.ndarray, noise_variance: float) -> bool:
    """Return whether the scatter within the bins, beyond that of the noise, is small beside that between them."""
    means = _bin_means(Data(columns=(), y=y, weight=weight), bin_starts)
    masses = means.weight**2
    between_bins = np.sum((means.y - np.average(means.y, weights=masses)) ** 2 * masses)
    within_bins = np.sum(y**2 * (1 if weight is None else weight**2)) - np.sum((means.y * means.weight) ** 2)
    margin = 1 + NOISE_MARGIN / np.sqrt(min(len(y), 2 * NOISE_PAIRS))
    lost_signal = within_bins - margin * noise_variance * len(y)
    return lost_signal < MOST_SIGNAL_LOST * between_bins and noise_variance * len(y) < np.inf


def _bin_means(rows: Data, bin_starts: np.ndarray) -> Data:
    """Return one row for each bin, with the weighted means of its inputs and of y, and with the weight of that mean."""
    row_masses = None if rows.weight is None else rows.weight**2
    masses = np.diff(bin_starts, append=len(rows.y)) if row_masses is None else np.add.reduceat(row_masses, bin_starts)

    def mean(array: np.ndarray) -> np.ndarray:
        return np.add.reduceat(array if row_masses is None else array * row_masses, bin_starts) / masses

    return Data(columns=tuple(map(mean, rows.columns)), y=mean(rows.y), weight=np.sqrt(masses))
