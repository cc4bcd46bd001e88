"""The MSE over one or two parameters with the others held: where to look, its values there, and its basins."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxgd.core.status import Status
from jaxgd.inference.record import Record
from jaxgd.search.condense import ROWS, condense
from jaxgd.solve import programs
from jaxgd.solve.batch import Batch
from jaxgd.solve.dataset import Dataset
from jaxgd.solve.descent import descend_many, stage, variant_of
from jaxgd.solve.minima import SAME_MSE, valleys
from jaxgd.solve.packing import ILL, pack_orders
from jaxgd.solve.problem import Data, Problem

# Distances tried from the centre, as multiples of its own value: enough for a timestamp, and for a value of about 0.
LADDER = 2.0 ** np.arange(-48, 80, 0.25)
# The view reaches to where the MSE has risen by this part of what the model explains: there its shape shows.
RISE = 0.25
# A slanted valley is longer than its width along either axis. The rise is multiplied by up to this to follow it.
MOST_SLANT = 6.0
# Other minima are brought into view up to this many of its widths away. Beyond, the valley would shrink to a dot.
FURTHEST = 6
# Points in one evaluation. A whole picture fits, and smaller requests are padded so that they share its code.
POINTS = 2**10, 2**15
# Points × parameters in one evaluation. Only a model of over a thousand parameters needs a second.
MOST_NUMBERS = 2**25
# Up to this many rows a grid is evaluated on them all.
WHOLE_ROWS = 4096
BASIN_STEPS = 300


class Ends(NamedTuple):
    """Where many descents ended."""

    params: np.ndarray
    mse: np.ndarray
    settled: np.ndarray
    marks: np.ndarray  # as `End.mark`
    floor: float  # MSEs closer than this are the same


@dataclasses.dataclass
class Landscape:
    """A model and its data, as functions of rows of flat parameter vectors."""

    labels: list[str]
    centre: np.ndarray
    values: Callable[[np.ndarray], np.ndarray]
    descend: Callable[[np.ndarray], Ends]
    flat: float  # the MSE of a constant
    low: Any = -np.inf
    high: Any = np.inf
    minima: Sequence[np.ndarray] = ()  # the known ones, best first

    def points(self, chosen: Sequence[int], coordinates: Sequence[np.ndarray]) -> np.ndarray:
        """The centre, with the `chosen` parameters moved to each of the `coordinates`."""
        points = np.tile(self.centre, (coordinates[0].size, 1))
        points[:, chosen] = np.column_stack([part.ravel() for part in coordinates])
        return points

    def at(self, chosen: Sequence[int], coordinates: Sequence[np.ndarray]) -> np.ndarray:
        """The MSE at those points, in one evaluation. It is infinite where the model is undefined."""
        parts = 1 + coordinates[0].size * self.centre.size // MOST_NUMBERS
        pieces = zip(*(np.array_split(part.ravel(), parts) for part in coordinates), strict=True)
        found = np.concatenate([self.values(self.points(chosen, piece)) for piece in pieces], dtype=float)
        return np.where(np.isnan(found), np.inf, found).reshape(coordinates[0].shape)


def view(land: Landscape, chosen: Sequence[int], visited: Sequence[np.ndarray] = (), zoom: float = 1) -> np.ndarray:
    """(low, high) for each chosen parameter: the valley times `zoom`, the nearer minima and all `visited` points."""
    centre = land.centre[chosen]
    own = float(land.at(chosen, list(centre[:, None]))[0])
    explained = max(abs(land.flat - own), own / 50) or 1.0
    rise = float(np.clip(3 * own, RISE * explained, explained))
    offsets = np.where(centre == 0, 2.0**-16, np.abs(centre))[:, None] * LADDER
    with np.errstate(all="ignore"):
        rises = [
            land.at([index], [middle + np.outer([-1, 1], steps)]) - own
            for index, middle, steps in zip(chosen, centre, offsets, strict=True)
        ]

    def reach(rise: float) -> np.ndarray:
        return np.array([_reach(*along, rise) for along in zip(offsets, rises, strict=True)])

    if len(chosen) == 2:
        rise *= _slant(land, chosen, reach(rise / 100).min(axis=1), own)
    ranges = centre[:, None] + [-zoom, zoom] * reach(rise)
    widths = np.ptp(ranges, axis=1)
    near = [point[chosen] for point in land.minima[:4] if np.all(np.abs(point[chosen] - centre) < FURTHEST * widths)]
    seen = np.vstack([centre, *visited, *(point + side * widths / 4 for point in near for side in (-1, 1))])
    margin = 0.08 * np.ptp(seen, axis=0)
    low, high = np.minimum(ranges[:, 0], seen.min(axis=0) - margin), np.maximum(ranges[:, 1], seen.max(axis=0) + margin)
    bounds = (np.broadcast_to(side, land.centre.shape)[chosen] for side in (land.low, land.high))
    return np.clip([low, high], *bounds).T


def _reach(offsets: np.ndarray, rises: np.ndarray, wanted: float) -> np.ndarray:
    """How far down and up to go for the `wanted` rise, or to where the MSE levels off below that."""
    further = np.pad(rises[:, 4:], ((0, 0), (0, 4)), "edge")  # at twice the distance
    ends = ~(rises < wanted) | ((rises > 1e-3 * wanted) & (further / 1.3 < rises))
    found, size = np.where(ends.any(axis=1), offsets[ends.argmax(axis=1)], np.inf), offsets[0] / LADDER[0]
    if np.isinf(found).all():  # the parameter changes nothing
        return np.full(2, size)
    found = np.where(np.isinf(found), found.min(), found)
    return np.minimum(found, 4 * max(found.min(), size))


def _slant(land: Landscape, chosen: Sequence[int], widths: np.ndarray, own: float) -> float:
    """1/(1 − ρ²) for the valley's correlation ρ, from the rises along the two diagonals."""
    corners = land.centre[chosen] + widths * np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]])
    with np.errstate(all="ignore"):
        one, other = (land.at(chosen, list(corners.T)) - own).reshape(2, 2).sum(axis=1)
        slant = (one + other) ** 2 / (4 * one * other)
    return float(min(slant, MOST_SLANT)) if slant >= 1 else 1.0


def basins_of(ends: Ends) -> tuple[np.ndarray, list[int]]:
    """The rank of the minimum that each descent reached, or −1, and the best descent of each minimum."""
    index = np.flatnonzero(ends.settled & np.isfinite(ends.mse))
    mse, marks = ends.mse[index], ends.marks[index]
    leaders = [int(valley.params) for valley in valleys(index, mse, marks, index >= 0, index * 0, ends.floor)]
    ranks, nearest = np.full(len(ends.mse), -1), np.full(len(index), np.inf)
    for rank, leader in enumerate(leaders):
        distance = np.abs(np.sqrt(mse) - np.sqrt(ends.mse[leader])) / SAME_MSE + np.abs(marks - ends.marks[leader])
        ranks[index[distance < nearest]], nearest = rank, np.minimum(nearest, distance)
    return ranks, leaders


def of_fit(problem: Problem, rows: Data, record: Record) -> Landscape:
    """The landscape around a fit. One that diverged ended nowhere, so its centre is the minimum that it missed."""
    size = problem.model.size
    data, centre = Dataset(problem, rows), record.values[:size]
    minima = [centre] * (record.status == Status.CONVERGED) + [values[:size] for values, *_ in record.others]
    if record.status == Status.DIVERGED:
        start = np.ones(size) if record.path is None else record.path[0, :size]
        end = stage(data, np.clip(start, problem.low, problem.high), BASIN_STEPS)
        centre, minima = end.params, [end.params] * bool(end.is_sound())
    own = stage(data, centre, 0)
    few = functools.cache(lambda: _Few(data, centre, own.mse))
    return Landscape(
        problem.model.parameters.labels[:size],
        centre,
        lambda points: _values(data, points) if data.count <= WHOLE_ROWS else few().values(points),
        lambda starts: few().descend(starts, exact=not own.condition < ILL),
        own.flat_rss / own.count,
        problem.low,
        problem.high,
        minima,
    )


def _values(data: Dataset, points: np.ndarray) -> np.ndarray:
    length = next((length for length in POINTS if length >= len(points)), len(points))
    padded = points.take(np.arange(length), axis=0, mode="clip")
    found = data.run(
        programs.values, variant_of(data.problem), pack_orders(data.problem, points[0]), padded, plain=False
    )
    return np.asarray(found)[: len(points)]


class _Few:
    """About a thousand rows that stand for a large data set. Their MSE is mapped onto the whole one's."""

    def __init__(self, data: Dataset, centre: np.ndarray, mse: float) -> None:
        problem, rows, random = data.problem, data.rows, np.random.default_rng(0)
        if problem.model.row_wise and problem.loss == "squared":
            rows = condense(rows, random)
        elif problem.model.row_wise and data.count > ROWS:  # the mean of a bin would blend its outliers in
            sample = random.choice(data.count, ROWS, replace=False)
            rows = rows.map(lambda array: array[sample])
        self.data, self.centre, self.scale, self.shift = data, centre, 1.0, 0.0
        if rows is not data.rows:
            self.data = Dataset(problem, rows)
            whole, part = (1.0 if each.weight is None else float(np.mean(each.weight**2)) for each in (data.rows, rows))
            self.scale = whole / part
            self.shift = mse - self.scale * _values(self.data, centre[None])[0]

    def values(self, points: np.ndarray) -> np.ndarray:
        return self.shift + self.scale * _values(self.data, points)

    def descend(self, starts: np.ndarray, exact: bool) -> Ends:
        batch, starts = (
            Batch(self.data.problem, self.data.rows.stacked(), len(starts)),
            np.vstack([self.centre, starts]),
        )
        end = descend_many(batch, starts, np.zeros(len(starts), int), BASIN_STEPS, 1e-12, exact=exact)
        with np.errstate(all="ignore"):
            floor = float(np.nan_to_num(4 * end.noise[0]))
            # With a parameter that the data leave open no end is sound, but those as low as the fit have arrived.
            as_low = (end.status == Status.CONVERGED) & (end.mse <= end.mse[0] * (1 + SAME_MSE) + floor)
            settled = end.is_sound() | as_low
            mse, marks = self.shift + self.scale * end.mse, end.mark * np.sqrt(self.scale)
        return Ends(end.params[1:], mse[1:], settled[1:], marks[1:], floor * self.scale)
