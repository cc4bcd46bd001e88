"""When two descents ended in the same minimum."""

from typing import Any

import numpy as np

# Descents stop within about 1e-9 of their minimum's MSE, and slow ones within this.
SAME_MSE = 1e-5
# The marks of different curves differ by about one residual, and so seldom by less than this part of one.
SAME_MARK = 0.1


def leaders(curve: np.ndarray, mse: np.ndarray, mark: np.ndarray, floor: Any) -> np.ndarray:
    """For each end, the index of the lowest end of its minimum. MSEs closer than `floor` are equal.

    Two ends are one minimum if they give the same curve: if their MSEs agree and so do their marks.
    """
    floor = np.broadcast_to(floor, mse.shape)
    order = np.lexsort((mse, curve))
    low, high = order[:-1], order[1:]
    apart = (curve[high] != curve[low]) | ~(mse[high] <= mse[low] * (1 + SAME_MSE) + floor[low])
    level = np.cumsum(np.concatenate([[False], apart]))[: len(mse)]
    ranks = np.lexsort((mark[order], level))
    low, high = order[ranks[:-1]], order[ranks[1:]]
    close = mark[high] - mark[low] <= SAME_MARK * np.sqrt(mse[low]) + 100 * np.sqrt(floor[low])
    begins = np.concatenate([[True], (np.diff(level[ranks]) > 0) | ~close])[: len(mse)]
    found = np.empty(len(mse), int)
    found[order[ranks]] = order[np.minimum.reduceat(ranks, np.flatnonzero(begins))][np.cumsum(begins) - 1]
    return found


def distinct(
    curve: np.ndarray, mse: np.ndarray, mark: np.ndarray, floor: Any, count: Any = 1
) -> tuple[np.ndarray, np.ndarray]:
    """The lowest end of each minimum, by curve and best first, and the sum of `count` over each one's ends."""
    found = leaders(curve, mse, mark, floor)
    chosen = np.flatnonzero(found == np.arange(len(found)))
    chosen = chosen[np.lexsort((mse[chosen], curve[chosen]))]
    return chosen, np.bincount(found, np.broadcast_to(count, found.shape), len(found))[chosen].astype(int)


def ranks(curve: np.ndarray) -> np.ndarray:
    """Each entry's place among those of its curve, which stand together."""
    return np.arange(len(curve)) - np.searchsorted(curve, curve)
