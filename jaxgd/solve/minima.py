"""When two descents ended in the same minimum, and when one ended lower than another.

Two ends are one minimum if they give the same curve, whatever their parameters are. That is tested without the curves:
their MSEs must agree, and so must their residual hashes. Arrays have an entry for each end, and `fit_index` says which
fit an end belongs to. `rounding` is the difference between MSEs that rounding alone can make.
"""

from typing import Any

import numpy as np

from jaxgd.solve.tolerances import LEAST_GAIN, SAME_HASH, SAME_MSE

# The hashes of two exact fits differ by up to this many times the rounding error of a residual.
_HASH_ROUNDINGS = 100


def is_lower(mse: Any, other: Any, rounding: Any) -> Any:
    """Return whether `mse` is below `other` by more than a converged descent has left to gain."""
    return mse < other * (1 - LEAST_GAIN) - rounding


def is_as_low(mse: Any, other: Any, rounding: Any) -> Any:
    """Return whether `mse` is no higher than that of a descent which has all but reached the minimum at `other`."""
    return mse <= other * (1 + SAME_MSE) + rounding


def lowest_of_same_minimum(fit_index: np.ndarray, mse: np.ndarray, hashes: np.ndarray, rounding: Any) -> np.ndarray:
    """Return for each end the index of the lowest end of its minimum."""
    count = len(mse)
    rounding = np.broadcast_to(rounding, mse.shape)

    # Sorted by MSE, the ends fall into levels within which each is as low as the one before.
    by_mse = np.lexsort((mse, fit_index))
    lower = by_mse[:-1]
    higher = by_mse[1:]
    begins_level = (fit_index[higher] != fit_index[lower]) | ~is_as_low(mse[higher], mse[lower], rounding[lower])
    level = np.cumsum(np.concatenate([[False], begins_level]))[:count]

    # Sorted by hash within a level, they fall into minima in the same way.
    mse_ranks = np.lexsort((hashes[by_mse], level))
    by_hash = by_mse[mse_ranks]
    before = by_hash[:-1]
    allowed = SAME_HASH * np.sqrt(mse[before]) + _HASH_ROUNDINGS * np.sqrt(rounding[before])
    has_same_hash = hashes[by_hash[1:]] - hashes[before] <= allowed
    begins_minimum = np.concatenate([[True], (np.diff(level[mse_ranks]) > 0) | ~has_same_hash])[:count]

    lowest_of_minimum = by_mse[np.minimum.reduceat(mse_ranks, np.flatnonzero(begins_minimum))]
    lowest = np.empty(count, int)
    lowest[by_hash] = lowest_of_minimum[np.cumsum(begins_minimum) - 1]
    return lowest


def distinct_minima(
    fit_index: np.ndarray, mse: np.ndarray, hashes: np.ndarray, rounding: Any, counts: Any = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the lowest end of each minimum, by fit and best first, and the sum of its ends' `counts`."""
    lowest = lowest_of_same_minimum(fit_index, mse, hashes, rounding)
    chosen = np.flatnonzero(lowest == np.arange(len(lowest)))
    chosen = chosen[np.lexsort((mse[chosen], fit_index[chosen]))]
    return chosen, np.bincount(lowest, np.broadcast_to(counts, lowest.shape), len(lowest))[chosen].astype(int)


def rank_within_fit(fit_index: np.ndarray) -> np.ndarray:
    """Return each end's position among those of its fit, from 0. `fit_index` must be rising."""
    return np.arange(len(fit_index)) - np.searchsorted(fit_index, fit_index)
