"""Turns the arrays or the groups of a `fit_many` call into batches of curves of one length."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxgd.data.cleaning import aligned, clean, dropped_rows, weight_from
from jaxgd.data.source import Source, column_named
from jaxgd.errors import InputError
from jaxgd.solve.dataset import standard_length
from jaxgd.solve.problem import Data

# Groups are padded to the longest if that makes no more points than this, which saves compiling for each length.
PADDED_POINTS = 2**20


class Piece(NamedTuple):
    """Curves of one length. Arrays are (curves or 1, rows, ...), with a y of NaN for an absent row."""

    numbers: np.ndarray  # of each curve among all
    curves: Data
    origin: np.ndarray | None  # each row's place in the data as given, unless that is its own place


class Curves(NamedTuple):
    pieces: list[Piece]
    counts: np.ndarray  # of usable rows in each curve
    faults: dict[int, str]  # why a curve cannot be fitted
    groups: np.ndarray | None
    doubts: tuple[str, ...]


def from_arrays(source: Source, noise: tuple[str, np.ndarray] | None) -> Curves:
    """Each row of Y is a curve. A curve with an infinity or an impossible sigma is set aside."""
    y = source.y
    if y.ndim != 2 or not y.size:
        raise InputError(
            f"Y must have a row for each curve and a column for each point, but has shape {y.shape}. "
            "For one curve use fit, and for groups in a table pass by=."
        )

    def per_curve(array: np.ndarray, what: str) -> np.ndarray:
        if array.shape[:2] == y.shape or (array.shape[:2] == (1, y.shape[1])):
            return array
        if array.shape[:1] == y.shape[1:]:
            return array[None]
        turned = " Curves are the rows of Y, so pass Y.T." if array.shape[:1] == y.shape[:1] else ""
        raise InputError(
            f"{what} has shape {array.shape} and Y has shape {y.shape}, which are unequal lengths. Give {what} one "
            f"value for each of the {y.shape[1]:,} points, or a row of them for each curve.{turned}"
        )

    columns = [per_curve(column, "x") for column in source.columns]
    faults: dict[int, str] = {}
    absent = np.zeros((1, 1), bool)

    def set_aside(wrong: np.ndarray, cause: str) -> None:
        if len(wrong) < len(y) and wrong.any():
            raise InputError(f"{cause.capitalize()}, at point {int(np.argmax(wrong[0]))} of every curve.")
        faults.update(dict.fromkeys(np.flatnonzero(wrong.any(axis=1)).tolist(), cause))

    weight = None
    if noise is not None:
        what, values = noise
        spread = values.ndim == 0 or values.shape == (len(y), 1)
        values = np.broadcast_to(values, (values.size, y.shape[1])) if spread else per_curve(values, what)
        weight, wrong = weight_from(what, values)
        wrong = wrong & ~np.isnan(y) if wrong.any() and len(wrong) == len(y) else wrong
        set_aside(wrong, "sigma is not above zero" if what == "sigma" else "a weight is negative or infinite")
        absent = absent | ~(weight > 0)
        weight = np.where(np.isfinite(weight), weight, 0)
    for at, column in enumerate(columns):
        if not np.isfinite(column).all():
            cells = column.reshape(*column.shape[:2], -1)
            set_aside(np.isinf(cells).any(axis=2), "x is infinite")
            gaps = ~np.isfinite(cells).all(axis=2)
            absent = absent | gaps
            usable = np.where(gaps, np.argmin(gaps, axis=1)[:, None], np.arange(y.shape[1]))
            columns[at] = column[np.arange(len(column))[:, None], usable]
    counts = np.full(len(y), y.shape[1])
    if absent.any() or not np.isfinite(y).all():
        faults.update(dict.fromkeys(np.flatnonzero(np.isinf(y).any(axis=1)).tolist(), "y is infinite"))
        y = np.where(absent, np.nan, y) if absent.any() else y
        counts = counts - np.isnan(y).sum(axis=1)
    return Curves([Piece(np.arange(len(y)), Data(tuple(columns), y, weight), None)], counts, faults, None, ())


def from_groups(source: Source, noise: tuple[str, np.ndarray] | None, by: Any) -> Curves:
    """Each distinct label is a curve, in order of first appearance."""
    import pandas

    if isinstance(by, str) and source.table is None:
        raise InputError(f'by="{by}" names a column, but the data is not a table. Pass the labels themselves.')
    labels = source.table.labels(column_named(source.table, by)) if source.table and isinstance(by, str) else by
    given = aligned(source, noise)[0]
    total = len(given.y)
    if np.shape(labels) != (total,):
        raise InputError(f"by must be a column's name, or one label for each of the {total:,} rows.")
    codes, groups = pandas.factorize(labels if isinstance(labels, np.ndarray) else np.asarray(labels, object))
    if not len(groups):
        raise InputError("The data is empty: there is no group to fit.")
    wrong = np.any([np.isinf(array).reshape(total, -1).any(axis=1) for array in (*given.columns, given.y)], axis=0)
    if noise is not None:
        wrong |= weight_from(noise[0], given.weight)[1] & ~np.isnan(given.y)
    faults = {
        int(codes[row]): f"{source.place(row)} has an infinity, or an impossible sigma or weight"
        for row in np.flatnonzero(wrong & (codes >= 0))[::-1].tolist()
    }
    rows, kept, doubts = clean(source, noise, None if len(faults) == len(groups) else wrong)
    if (unlabelled := codes < 0).any():
        name = by if isinstance(by, str) else "by"
        doubts += (dropped_rows(int(unlabelled.sum()), total, [name], source.place(int(np.argmax(unlabelled)))),)
    kept = np.arange(total) if kept is None else kept
    codes = codes[kept]
    order = np.argsort(codes, kind="stable")[np.sum(codes < 0) :]
    counts = np.bincount(codes[order], minlength=len(groups))
    firsts, longest = np.cumsum(counts) - counts, int(counts.max())

    lengths = np.full(len(groups), longest)
    if longest * len(groups) > PADDED_POINTS:
        standard = np.array([standard_length(count, 16) for count in range(longest + 1)])[counts]
        for length in np.unique(standard):
            lengths[standard == length] = counts[standard == length].max()
    pieces = []
    for length in np.unique(lengths[counts > 0]):
        index = np.flatnonzero((lengths == length) & (counts > 0))
        present = np.arange(length) < counts[index, None]
        taken = order[firsts[index, None] + np.arange(length) * present]
        curves = rows.map(lambda array, taken=taken: array[taken])  # type: ignore[misc]
        pieces.append(Piece(index, curves._replace(y=np.where(present, curves.y, np.nan)), kept[taken]))
    return Curves(pieces, counts, faults, np.asarray(groups), doubts)


def usable_part(piece: Piece, usable: np.ndarray) -> Piece:
    chosen = usable[piece.numbers]
    if chosen.all():
        return piece
    origin = None if piece.origin is None else piece.origin[chosen]
    return Piece(piece.numbers[chosen], piece.curves.curves(chosen), origin)


def without_gaps(piece: Piece) -> Iterator[Piece]:
    """The curves sorted by their exact length, with no absent row, for a function that mixes rows."""
    present = ~np.isnan(piece.curves.y)
    if present.all():
        yield piece
        return
    counts = present.sum(axis=1)
    for count in np.unique(counts):
        chosen = np.flatnonzero(counts == count)
        places = np.nonzero(present[chosen])[1].reshape(len(chosen), count)

        def pick(array: np.ndarray, chosen: np.ndarray = chosen, places: np.ndarray = places) -> np.ndarray:
            return array[chosen[:, None] * (len(array) > 1), places]

        yield Piece(
            piece.numbers[chosen], piece.curves.map(pick), places if piece.origin is None else pick(piece.origin)
        )
