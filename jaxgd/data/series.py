"""Whether the rows that `where` leaves out belong to another series than the fitted rows.

A function that mixes rows, such as an ODE solver or a cumulative sum, needs all the rows of its own series, fitted or
not, and no others. But a table can hold several series, one below another or interleaved. The sign of this is that x,
the first input, is not strictly monotonic.

- `labelled_series` finds a test in `where`, such as ``run == 'B'``, that makes x monotonic. The function is then given
  only the rows that pass it.
- `overlaps` finds the left-out rows that may still be of another series, so that the caller can test whether they
  change the function's values.
"""

import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.data.curves import Curves


class Overlap(NamedTuple):
    """A curve with left-out rows that have another label than the selected rows, or lie within their range of x."""

    curve: int
    rows: Data  # all the rows that the function is given, with no curve axis
    overlapping: np.ndarray  # (rows,) flags for those that may be of another series


class _UnorderedCurve(NamedTuple):
    """A curve whose x repeats or turns back, among the rows that the function is given."""

    curve: int
    array_index: int  # along the first axis of the data, which is 0 for every group of a table
    is_passed: np.ndarray  # flags along the second axis, for the rows that the function is given
    x: np.ndarray  # at those rows

    def restrict(self, flags: np.ndarray) -> np.ndarray:
        """Return the entries of (rows,) or (curves, rows) `flags` that go with `x`."""
        is_shared = flags.size == self.is_passed.size
        return (flags.ravel() if is_shared else flags[self.array_index])[self.is_passed]


def labelled_series(curves: Curves, label_tests: Sequence[np.ndarray]) -> np.ndarray | None:
    """Return flags for the rows of the series that `where` names, or None if no row has to be withheld.

    `label_tests` has the flags of each test of equality in `where`. In ``(run == 'B') & (ok == 1)`` only the first
    names a series, so the test that keeps the most rows and makes x strictly monotonic is chosen. With replicates no
    test can do that. Then all of them apply together, if that makes x monotonic apart from ties.
    """
    unordered = list(_unordered_curves(curves)) if label_tests else []
    if not unordered:
        return None
    widest_first = sorted(label_tests, key=np.count_nonzero, reverse=True)
    candidates = [(flags, True) for flags in widest_first]
    candidates.append((np.all(label_tests, axis=0), False))
    for flags, strictly in candidates:
        if all(_is_monotonic(curve.x[curve.restrict(flags)], strictly) for curve in unordered):
            keeps_every_row = all(curve.restrict(flags).all() for curve in unordered)
            return None if keeps_every_row else flags
    return None


def overlaps(curves: Curves, selected: np.ndarray | None, label_tests: Sequence[np.ndarray]) -> Iterator[Overlap]:
    """Yield each curve in which the function is given left-out rows that may be of another series.

    `selected` has the flags of `where`, and `label_tests` has those of each test of equality in it.
    """
    if selected is None:
        return
    for curve in _unordered_curves(curves):
        x = curve.x
        is_selected = curve.restrict(selected)
        if not is_selected.any():
            continue
        overlapping = ~curve.restrict(np.all(label_tests, axis=0)) if label_tests else np.zeros(len(x), bool)
        selected_x = x[is_selected]
        if _is_monotonic(selected_x, strictly=False):
            overlapping |= ~is_selected & (x >= selected_x.min()) & (x <= selected_x.max())
        if overlapping.any():
            all_rows = Data(curves.data.columns, curves.data.y).curve(curve.array_index)
            yield Overlap(curve.curve, all_rows.map(operator.itemgetter(curve.is_passed)), overlapping)


def _unordered_curves(curves: Curves) -> Iterator[_UnorderedCurve]:
    """Yield the curves whose x is not strictly monotonic. An x with several numbers in each row has no order."""
    if curves.passed is None or curves.data.columns[0].ndim > 2:
        return
    for curve in range(len(curves.counts)):
        if curves.group_of_row is None:
            array_index = curve
            is_passed = curves.passed[curve]
        else:
            array_index = 0
            is_passed = curves.passed[0] & (curves.group_of_row == curve)
        x = curves.data.curve(array_index).columns[0][is_passed]
        if not _is_monotonic(x, strictly=True):
            yield _UnorderedCurve(curve=curve, array_index=array_index, is_passed=is_passed, x=x)


def _is_monotonic(x: np.ndarray, strictly: bool) -> bool:
    steps = np.diff(x)
    never_turns = (steps >= 0).all() or (steps <= 0).all()
    return bool(never_turns and (steps.all() or not strictly))
