"""Whether the rows that `where` leaves out may belong to another series than the fitted ones.

A function that mixes rows needs all the rows of its series, and no others. A table can hold several series, one below
another or interleaved. Then x is out of order, and a test of a label in `where` may put it in order again. Order
goes by the first input.
"""

import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.data.curves import Curves


class Overlap(NamedTuple):
    """A curve in which rows that are left out cover the same x as the chosen ones, or have another label."""

    curve: int
    rows: Data  # all that are passed to the function, with no leading axis
    overlapping: np.ndarray  # a flag for each


class _Rows(NamedTuple):
    """The rows of one curve that are passed to the function."""

    at: int  # the index of the curve's arrays along their first axis, which is 0 for every group of a table
    own: np.ndarray  # flags along their second
    x: np.ndarray

    def of(self, flags: np.ndarray) -> np.ndarray:
        """Its part of `flags`, which all the curves may share."""
        return (flags.ravel() if flags.size == self.own.size else flags[self.at])[self.own]


def _out_of_order(curves: Curves) -> Iterator[tuple[int, _Rows]]:
    """The curves whose x repeats or turns back, by number."""
    if curves.passed is None or curves.data.columns[0].ndim > 2:
        return
    for curve in range(len(curves.counts)):
        at = curve if curves.codes is None else 0
        own = curves.passed[at] if curves.codes is None else curves.passed[0] & (curves.codes == curve)
        x = curves.data.curve(at).columns[0][own]
        if not _is_in_order(x, strictly=True):
            yield curve, _Rows(at, own, x)


def labelled_series(curves: Curves, labels: Sequence[np.ndarray]) -> np.ndarray | None:
    """Flags for the rows of the series that `where` names, or None if no row need be withheld.

    `labels` has the flags of each of its tests of equality. In ``(run == 'B') & (ok == 1)`` only the first names a
    series, so the widest test that puts x in order is enough. With replicates none can, and all of them count.
    """
    unordered = [rows for _, rows in _out_of_order(curves)] if labels else []
    if not unordered:
        return None
    together = np.all(labels, axis=0)
    trials = [(flags, True) for flags in sorted(labels, key=np.count_nonzero, reverse=True)] + [(together, False)]
    for flags, strictly in trials:
        if all(_is_in_order(rows.x[rows.of(flags)], strictly) for rows in unordered):
            return None if all(rows.of(flags).all() for rows in unordered) else flags
    return None


def overlaps(curves: Curves, wanted: np.ndarray | None, labels: Sequence[np.ndarray]) -> Iterator[Overlap]:
    """`wanted` has the flags of `where`, and `labels` those of its tests of equality."""
    if wanted is None:
        return
    for curve, rows in _out_of_order(curves):
        x, chosen = rows.x, rows.of(wanted)
        if not chosen.any():
            continue
        overlapping = ~rows.of(np.all(labels, axis=0)) if labels else np.zeros(len(x), bool)
        if _is_in_order(x[chosen], strictly=False):
            overlapping |= ~chosen & (x >= x[chosen].min()) & (x <= x[chosen].max())
        if overlapping.any():
            data = Data(curves.data.columns, curves.data.y).curve(rows.at)
            yield Overlap(curve, data.map(operator.itemgetter(rows.own)), overlapping)


def _is_in_order(x: np.ndarray, strictly: bool) -> bool:
    steps = np.diff(x)
    rises_or_falls = (steps >= 0).all() or (steps <= 0).all()
    return bool(rises_or_falls and (steps.all() or not strictly))
