"""Shrinks a large data set to about a thousand weighted rows for the search, without losing a narrow feature."""

import numpy as np

from jaxgd.solve.problem import Data

ROWS = 1024
# However flat the data looks, it is cut into at least this many bins of equal count.
LEAST_BINS = 256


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
            noise = float(np.median(gain[:: len(gain) // 4096 + 1])) / 0.455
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
    lost = total - np.sum((binned.y * binned.weight) ** 2) - (1 + 16 / np.sqrt(min(len(y), 8192))) * noise * len(y)
    return edges if lost < 0.05 * explained and noise * len(y) < np.inf else None


def _binned(rows: Data, edges: np.ndarray) -> Data:
    squares = None if rows.weight is None else rows.weight**2
    masses = np.diff(edges, append=len(rows.y)) if squares is None else np.add.reduceat(squares, edges)

    def mean(array: np.ndarray) -> np.ndarray:
        return np.add.reduceat(array if squares is None else array * squares, edges) / masses

    return Data(tuple(map(mean, rows.columns)), mean(rows.y), np.sqrt(masses))
