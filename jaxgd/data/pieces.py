"""The third stage of taking in data: from `Curves` to rectangular batches that the solver can take.

The curves of one `Piece` are solved together, as arrays of shape (curves, rows, ...). Most calls give one piece. There
are several in these cases:

- The curves differ in length and cannot be padded to one length, or padding them would take too much memory.
- Some curves have values of an extreme magnitude, and must be solved in other units.
- There are more curves than the solver takes at once.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxgd.data.arrays import Data, standard_length
from jaxgd.data.curves import Curves
from jaxgd.data.tolerances import EXTREME_MAGNITUDE, MAX_CURVES_PER_PIECE, MAX_PADDED_POINTS, MIN_GROUP_LENGTH

_ONLY_CURVE = np.zeros(1, int)


class Piece(NamedTuple):
    """Curves that are solved together."""

    curve_indices: np.ndarray  # (curves,): the index of each among all the curves of the call
    data: Data
    source_rows: np.ndarray | None = None  # (curves, rows): each row's index as it was given, or None if none has moved
    extreme: bool = False  # whether the values are so large or small that the curves must be rescaled

    def select(self, index: np.ndarray | slice) -> "Piece":
        """Return the curves that `index` selects."""
        return Piece(
            curve_indices=self.curve_indices[index],
            data=self.data.curves(index),
            source_rows=None if self.source_rows is None else self.source_rows[index],
            extreme=self.extreme,
        )


def split_into_pieces(curves: Curves, usable: np.ndarray | None, row_wise: bool, many: bool) -> Iterator[Piece]:
    """Yield pieces that hold each usable curve once.

    Args:
        curves: all the curves of the call.
        usable: (curves,) flags for those that are to be fitted, or None for all.
        row_wise: whether the model takes each row by itself. Only then can absent rows be removed or added freely.
        many: whether the call is `fit_many`.
    """
    curve_count = len(curves.counts)
    if curves.is_clean and curve_count == 1 and usable is None:
        yield Piece(_ONLY_CURVE, curves.data)
        return
    if _can_stay_in_place(curves, row_wise, many):
        every_curve = Piece(np.arange(curve_count), curves.data)
        by_length = [every_curve.select(slice(None) if usable is None else usable)]
    else:
        curve_indices = np.arange(curve_count) if usable is None else np.flatnonzero(usable)
        by_length = list(_compact(curves, curve_indices, row_wise))
    for batch in by_length:
        for piece in [batch] if curves.is_clean else _split_by_magnitude(batch):
            for start in range(0, len(piece.curve_indices), MAX_CURVES_PER_PIECE):
                yield piece.select(slice(start, start + MAX_CURVES_PER_PIECE))


def _can_stay_in_place(curves: Curves, row_wise: bool, many: bool) -> bool:
    """Return whether the arrays can be fitted with no row moved.

    Groups must always be gathered from their table. The rows of Y keep their gaps if the model allows it, so that they
    can go on sharing one x.
    """
    if curves.group_of_row is not None:
        return False
    return curves.is_clean or (row_wise and many) or bool(curves.rows_for_model(row_wise).all())


def _compact(curves: Curves, curve_indices: np.ndarray, row_wise: bool) -> Iterator[Piece]:
    """Yield a piece for each class of length, with the rows that the model needs moved to the front of each curve."""
    needed = curves.rows_for_model(row_wise)
    counts = curves.count_by_curve(needed)
    flat_indices = _flat_indices_by_curve(curves, needed)
    offsets = np.cumsum(counts) - counts  # where each curve begins in `flat_indices`
    classes = _length_classes(counts[curve_indices], can_pad=row_wise)
    for length_class in np.unique(classes):
        members = curve_indices[classes == length_class]
        positions = np.arange(counts[members].max())
        present = positions < counts[members, None]
        entries = offsets[members, None] + positions * present  # padding repeats the first row of its curve
        yield _gather(curves.data, members, flat_indices[entries], present)


def _flat_indices_by_curve(curves: Curves, flags: np.ndarray) -> np.ndarray:
    """Return the indices into the ravelled y of the flagged rows: those of the first curve, then the second, ..."""
    if curves.group_of_row is None:
        return np.flatnonzero(flags)
    group_of_row = np.where(flags[0], curves.group_of_row, -1)
    return np.argsort(group_of_row, kind="stable")[np.sum(group_of_row < 0) :]


def _length_classes(lengths: np.ndarray, can_pad: bool) -> np.ndarray:
    """Return a (curves,) number for each curve, which is equal for those that are to be given one length."""
    if not can_pad:
        return lengths
    if lengths.max(initial=0) * len(lengths) <= MAX_PADDED_POINTS:
        return np.zeros_like(lengths)
    return np.array([standard_length(length, MIN_GROUP_LENGTH) for length in lengths.tolist()])


def _gather(data: Data, curve_indices: np.ndarray, flat_indices: np.ndarray, present: np.ndarray) -> Piece:
    """Return the piece whose rows are at the (curves, rows) `flat_indices`. Those not `present` are padding."""
    source_curves, source_rows = np.divmod(flat_indices, data.y.shape[1])
    gathered = data.map(lambda array: array[source_curves % len(array), source_rows])  # a shared array has length one
    if data.correlated:  # all the curves then have the same rows
        rows = source_rows[0]
        gathered = gathered._replace(weight=data.weight[:, rows[:, None], rows])
    return Piece(curve_indices, gathered._replace(y=np.where(present, gathered.y, np.nan)), source_rows)


def _split_by_magnitude(piece: Piece) -> Iterator[Piece]:
    """Yield the curves of an ordinary magnitude as one piece, and the extreme ones in pieces of similar magnitude."""
    data = piece.data
    arrays = (data.y, *data.columns) if data.weight is None else (data.y, *data.columns, data.weight)
    magnitudes = np.zeros((len(arrays), len(piece.curve_indices)))
    for index, array in enumerate(arrays):
        magnitudes[index] += _magnitude_class(array)
    if not magnitudes.any():
        yield piece
        return
    patterns, pattern_of_curve = np.unique(magnitudes, axis=1, return_inverse=True)
    for index, pattern in enumerate(patterns.T):
        yield piece.select(pattern_of_curve == index)._replace(extreme=bool(pattern.any()))


def _magnitude_class(array: np.ndarray) -> np.ndarray:
    """Return for each curve the power of `EXTREME_MAGNITUDE` that its largest value reaches. It is 0 if ordinary."""
    largest = np.fmax.reduce(np.abs(array).reshape(len(array), -1), axis=1, initial=0)
    return np.trunc(np.log(np.where(largest > 0, largest, 1)) / math.log(EXTREME_MAGNITUDE))
