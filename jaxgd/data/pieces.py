"""Curves that are solved together."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxgd.data.arrays import Data, standard_length
from jaxgd.data.curves import EXTREME, Curves

# Groups are padded to the longest if that makes no more points than this.
PADDED_POINTS = 2**22

# Curves that are solved together, which bounds the memory that the work takes.
AT_ONCE = 2**16


class Piece(NamedTuple):
    """Curves that are solved together."""

    curve_indices: np.ndarray  # of each curve among all
    data: Data
    source_rows: np.ndarray | None  # each row's place in the data as given, unless that is its own place
    extreme: bool = False

    def of(self, chosen: Any) -> "Piece":
        return Piece(
            self.curve_indices[chosen],
            self.data.curves(chosen),
            None if self.source_rows is None else self.source_rows[chosen],
            self.extreme,
        )


_FIRST = np.zeros(1, int)


def split_into_pieces(curves: Curves, usable: np.ndarray | None, row_wise: bool, many: bool) -> Iterator[Piece]:
    """The `usable` curves. Only for a `row_wise` model are absent rows removed or added as suits the solver."""
    count = len(curves.counts)
    if curves.whole and count == 1 and usable is None:
        yield Piece(_FIRST, curves.data, None)
        return
    if _can_stay_in_place(curves, row_wise, many):
        batches = [Piece(np.arange(count), curves.data, None).of(slice(None) if usable is None else usable)]
    else:
        numbers = np.arange(count) if usable is None else np.flatnonzero(usable)
        batches = list(_compacted(curves, curves.rows_for_model(row_wise), numbers, paddable=row_wise))
    for piece in batches:
        for part in [piece] if curves.whole else _by_size(piece):
            yield from (part.of(slice(at, at + AT_ONCE)) for at in range(0, len(part.curve_indices), AT_ONCE))


def _can_stay_in_place(curves: Curves, row_wise: bool, many: bool) -> bool:
    """Groups must be gathered from their table. The rows of Y keep their gaps, so that they can share one x."""
    if curves.codes is not None:
        return False
    return curves.whole or (row_wise and many) or bool(curves.rows_for_model(row_wise).all())


def _compacted(curves: Curves, kept: np.ndarray, numbers: np.ndarray, paddable: bool) -> Iterator[Piece]:
    """Each curve's `kept` rows moved to its front, with curves of about one length together."""
    data, counts, points = curves.data, curves.rows_among(kept), curves.data.y.shape[1]
    if curves.codes is None:
        order = np.flatnonzero(kept)
    else:
        codes = np.where(kept[0], curves.codes, -1)
        order = np.argsort(codes, kind="stable")[np.sum(codes < 0) :]
    firsts, lengths = np.cumsum(counts) - counts, counts[numbers]
    if paddable:
        is_few = lengths.max(initial=0) * len(numbers) <= PADDED_POINTS
        lengths = np.array([0 if is_few else standard_length(each, 16) for each in lengths.tolist()])
    for own in (numbers[lengths == length] for length in np.unique(lengths)):
        present = np.arange(counts[own].max()) < counts[own, None]
        curve, row = np.divmod(order[firsts[own, None] + np.arange(present.shape[1]) * present], points)
        taken = data.map(lambda array, curve=curve, row=row: array[curve % len(array), row])  # type: ignore[misc]
        if data.correlated:
            taken = taken._replace(weight=data.weight[:, row[0, :, None], row[0]])
        yield Piece(own, taken._replace(y=np.where(present, taken.y, np.nan)), row)


def _by_size(piece: Piece) -> Iterator[Piece]:
    """Curves of an extreme size apart from the others, and from each other unless they are of about one size."""
    data, classes = piece.data, []
    for array in (data.y, *data.columns, *[data.weight] * (data.weight is not None)):
        largest = np.fmax.reduce(np.abs(array).reshape(len(array), -1), axis=1, initial=0)
        classes.append(
            np.trunc(np.log(np.where(largest > 0, largest, 1)) / math.log(EXTREME)) + 0 * piece.curve_indices
        )
    if not np.any(classes):
        yield piece
        return
    kinds, kind = np.unique(classes, axis=1, return_inverse=True)
    yield from (piece.of(kind == at)._replace(extreme=bool(own.any())) for at, own in enumerate(kinds.T))
