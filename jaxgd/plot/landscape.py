"""The MSE over one or two parameters with the others held: where to look, its values there, and its basins."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxgd.core.status import Status
from jaxgd.inference.estimate import Estimate
from jaxgd.search.search import samples
from jaxgd.solve import minima
from jaxgd.solve.descent import advance, measured, mse_at
from jaxgd.solve.problem import Problem
from jaxgd.solve.runner import Lanes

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
    reached = index[minima.leaders(0 * index, ends.mse[index], ends.marks[index], ends.floor)]
    leaders = sorted(set(reached.tolist()), key=ends.mse.__getitem__)
    ranks = np.full(len(ends.mse), -1)
    ranks[leaders] = range(len(leaders))
    ranks[index] = ranks[reached]
    return ranks, leaders


def of_fit(problem: Problem, estimate: Estimate) -> Landscape:
    """The landscape around a fit. One that diverged ended nowhere, so its centre is the minimum that it missed."""
    size, first = problem.model.size, np.zeros(1, int)
    problem = dataclasses.replace(
        problem, loss_scale=None if np.isnan(estimate.loss_scale[0]) else estimate.loss_scale[0]
    )
    centre, poorer = estimate.values[0, :size], [each.params[:size] for each in estimate.minima.get(0, ())]
    found = [centre] * int(estimate.status[0] == Status.CONVERGED) + poorer
    if estimate.status[0] == Status.DIVERGED:
        start = problem.filled(np.ones(size) if estimate.path is None else estimate.path[0, :size], 1)
        end = advance(problem, None, Lanes(start[None], limit=BASIN_STEPS), first)
        centre, found = end.params[0], [end.params[0]] * int(end.is_sound()[0])
    own = measured(problem, Lanes(centre[None]), first)
    few = functools.cache(lambda: _Few(problem, centre, own.mse[0]))
    return Landscape(
        problem.model.parameters.labels[:size],
        centre,
        lambda points: _values(problem, points) if own.count[0] <= WHOLE_ROWS else few().values(points),
        lambda starts: few().descend(starts, bool(own.by_qr[0])),
        own.flat_rss[0] / own.count[0],
        problem.low,
        problem.high,
        found,
    )


def _values(problem: Problem, points: np.ndarray) -> np.ndarray:
    return mse_at(problem, points, np.zeros(len(points), int))


class _Few:
    """About a thousand rows that stand for a large data set. Their MSE is mapped onto the whole one's."""

    def __init__(self, problem: Problem, centre: np.ndarray, mse: float) -> None:
        plain = not problem.data.correlated and not problem.data.sigma_x and not problem.loss.known_dispersion
        data = samples(problem, np.random.default_rng(0), raw=not problem.loss.quadratic) if plain else problem.data
        self.problem, self.centre, self.scale, self.shift = problem.on(data), centre, 1.0, 0.0
        if data is not problem.data:
            whole, part = (
                1.0 if each.weight is None else float(np.mean(each.weight**2)) for each in (problem.data, data)
            )
            self.scale = whole / part
            self.shift = mse - self.scale * _values(self.problem, centre[None])[0]

    def values(self, points: np.ndarray) -> np.ndarray:
        return self.shift + self.scale * _values(self.problem, points)

    def descend(self, starts: np.ndarray, by_qr: bool) -> Ends:
        lanes = Lanes(np.vstack([self.centre, starts]), limit=BASIN_STEPS, tolerance=1e-12)
        with np.errstate(all="ignore"):
            end = advance(self.problem, None, lanes, np.zeros(len(lanes.start), int), by_qr, patient=True)
            floor = float(np.nan_to_num(4 * end.rounding[0]))
            # With a parameter that the data leave open no end is sound, but those as low as the fit have arrived.
            as_low = (end.status == Status.CONVERGED) & (end.mse <= end.mse[0] * (1 + minima.SAME_MSE) + floor)
            mse, marks = self.shift + self.scale * end.mse, end.mark * np.sqrt(self.scale)
        return Ends(end.params[1:], mse[1:], (end.is_sound() | as_low)[1:], marks[1:], floor * self.scale)
