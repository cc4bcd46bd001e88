"""Whether the rows that `where` leaves out may belong to another series than the fitted ones.

A function that mixes rows needs all the rows of its series, and no others. A table can hold several series, one below
another or interleaved. The sign of that is that x is in order on the chosen rows, and not once the others are added.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.data.prepare import Curves


class Overlap(NamedTuple):
    """A curve in which rows that are left out cover the same x as the chosen ones."""

    curve: int
    rows: Data  # all that are passed to the function, with no leading axis
    overlapping: np.ndarray  # a flag for each


def overlaps(curves: Curves, wanted: np.ndarray | None) -> Iterator[Overlap]:
    """`wanted` has the flags of `where`. Order goes by the first input."""
    data = curves.data
    if wanted is None or curves.passed is None or data.columns[0].ndim > 2:
        return
    wanted = np.broadcast_to(wanted, data.y.shape)
    for curve in range(len(curves.counts)):
        at = curve if curves.codes is None else 0
        own = curves.passed[at] if curves.codes is None else curves.passed[0] & (curves.codes == curve)
        x, chosen = data.columns[0][at % len(data.columns[0])][own], wanted[at][own]
        if not chosen.any() or _is_in_order(x, strictly=True) or not _is_in_order(x[chosen], strictly=False):
            continue
        overlapping = ~chosen & (x >= x[chosen].min()) & (x <= x[chosen].max())
        if overlapping.any():
            rows = Data(data.columns, data.y).curve(at).map(lambda array, own=own: array[own])  # type: ignore[misc]
            yield Overlap(curve, rows, overlapping)


def _is_in_order(x: np.ndarray, strictly: bool) -> bool:
    steps = np.diff(x)
    rises_or_falls = (steps >= 0).all() or (steps <= 0).all()
    return bool(rises_or_falls and (steps.all() or not strictly))
