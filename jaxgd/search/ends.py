"""Holds and sorts the *ends* of the search: the points at which its descents stopped.

Ends are a `Solution` with five fields: `params`, `mse`, `steps`, `status` and `residual_hash`. The MSE is infinite, and
never NaN, for a descent that failed. They come in two layouts.

- A *table* has the leading axes (curves, descents). A curve that had fewer descents than the others is padded with
  entries whose status is `UNUSED`. In a table that is sorted, ``table[:, 0]`` is each curve's best end.
- A *list* has one leading axis, and `fit_index` gives the curve of each end.
"""

from typing import Any

import numpy as np

from jaxgd.search.tolerances import LEAST_PROGRESS
from jaxgd.solve.solution import Solution

# The status of an entry that only pads a table. No `Status` has this value.
UNUSED = -1


def unused_table(curve_count: int, descents: int, size: int) -> Solution:
    """Return a (curve_count, descents) table of nothing but padding, for a model with `size` parameters."""
    shape = curve_count, descents
    return Solution(
        params=np.full((*shape, size), np.nan),
        mse=np.full(shape, np.inf),
        steps=np.zeros(shape, int),
        status=np.full(shape, UNUSED),
        residual_hash=np.full(shape, np.nan),
    )


def as_table(ends: Solution, curve_count: int) -> Solution:
    """Return a table from `ends` that have one leading axis, with equally many for each curve in turn."""
    return ends.map(lambda array: array.reshape(curve_count, -1, *array.shape[1:]))


def picked(table: Solution, positions: np.ndarray) -> Solution:
    """Return the table that has, for each curve, the ends at its row of the (curves, count) `positions`."""
    return table[np.arange(len(table))[:, None], positions]


def best_first(table: Solution, count: int | None = None) -> Solution:
    """Return the table with each curve's ends sorted by MSE. Only the `count` lowest are kept, if that is given."""
    return picked(table, np.argsort(table.mse, axis=1, kind="stable")[:, :count])


def extended(table: Solution, curves: np.ndarray, new: Solution) -> Solution:
    """Return the sorted `table` with `new` sorted into it. `new` has a row for each of the rising `curves`."""
    if len(curves) == len(table):
        return best_first(Solution.concatenate([table, new], axis=1))
    padding = unused_table(len(table), new.mse.shape[1], table.size)
    wider = Solution.concatenate([table, padding], axis=1)
    wider[curves] = best_first(Solution.concatenate([table[curves], new], axis=1))
    return wider


def as_list(table: Solution, curves: np.ndarray) -> Solution:
    """Return a table, which has a row for each of the `curves`, as a list. Its padding stays in."""
    ends = table.map(lambda array: array.reshape(-1, *array.shape[2:]))
    return ends.changed(fit_index=curves.repeat(table.mse.shape[1]))


def sorted_list(lists: list[Solution]) -> Solution:
    """Return the ends of several lists as one with no padding, by curve and best first."""
    ends = Solution.concatenate(lists)
    order = np.lexsort((ends.mse, ends.fit_index))
    return ends[order[ends.status[order] != UNUSED]]


def makes_progress(mse: Any, previous: Any, rounding: Any) -> Any:
    """Return whether `mse` is far enough below the `previous` best to be a reason to search on."""
    return mse < previous * (1 - LEAST_PROGRESS) - rounding
