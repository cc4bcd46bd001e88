"""Basins of attraction: the minimum that a descent reaches from each of many starts.

The starts differ in two parameters, and each descent moves all of them. Ends that give the same curve are one minimum,
by the test in `jaxgd.solve.minima`.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxgd.core.descend import Run
from jaxgd.core.objective import Params
from jaxgd.core.status import Status
from jaxgd.errors import InputError
from jaxgd.landscape.names import choose_parameters, coordinates, named_entries
from jaxgd.landscape.of_model import solution_of_runs
from jaxgd.landscape.ranges import Ranges, grid_points, is_within, limits_from
from jaxgd.landscape.sources import FitOrModel, landscape_of
from jaxgd.landscape.tolerances import BASINS_ZOOM
from jaxgd.landscape.valley import default_limits
from jaxgd.solve.minima import lowest_of_same_minimum
from jaxgd.solve.solution import Solution

# A `FitOrModel` to descend on, or the `Run` of descents that the user has made under `vmap`.
BasinsSource: TypeAlias = FitOrModel | Run

# The rank of a start whose descent reached no minimum.
NO_MINIMUM = -1


class Basins(NamedTuple):
    """Starts in the plane of two parameters, and the minima that they lead to."""

    names: list[str]  # of the two parameters
    limits: np.ndarray  # (2, 2)
    starts: np.ndarray  # (starts, 2)
    ranks: np.ndarray  # (starts,): the index in `mse` of the minimum that each reached, or `NO_MINIMUM`
    mse: np.ndarray  # (minima,), rising
    best: np.ndarray  # (1, 2): where the best minimum is, or (0, 2) if that is out of view


def basins_of_attraction(
    source: BasinsSource, names: Sequence[str], *, starts: Params | None, ranges: Ranges | None, side: int
) -> Basins:
    """Return the basins in the plane of the parameters `names`, to which others are added if there are not two.

    If `source` is a `Run`, `starts` is the pytree that it was mapped over. Otherwise the default rule descends from a
    grid of `side` × `side` starts. `ranges` has the user's limits for either parameter or both.
    """
    if isinstance(source, Run) != (starts is not None):
        raise InputError(
            "Pass a Run from vmap together with its {option.starts}=, or else a Fit or (model, params, x, y).",
            code="runs_and_starts_go_together",
        )
    if not isinstance(side, int) or side < 2:
        raise InputError(
            "{option.side} must be a whole number of at least 2, not {given!r}.", code="invalid_grid_side", given=side
        )
    if isinstance(source, Run):
        return _basins_of_runs(source, names, starts, ranges)
    return _basins_on_grid(source, names, ranges, side)


def _basins_on_grid(source: FitOrModel, names: Sequence[str], ranges: Ranges | None, side: int) -> Basins:
    landscape = landscape_of(source)
    indices = choose_parameters(landscape.labels, names, 2, landscape.preference)
    shown_names = [landscape.labels[index] for index in indices]
    limits = limits_from(ranges, shown_names, lambda: default_limits(landscape, indices, zoom=BASINS_ZOOM))
    points = grid_points(limits, side)
    with np.errstate(all="ignore"):
        ends = landscape.descend_from(landscape.moved(indices, points))
    ranks, mse = _ranked_minima(ends)
    best = _most_central(ends.params[ranks == 0][:, indices], landscape.centre[indices], limits)
    return Basins(names=shown_names, limits=limits, starts=points, ranks=ranks, mse=mse, best=best)


def _basins_of_runs(runs: Run, names: Sequence[str], starts: Params, ranges: Ranges | None) -> Basins:
    mapped_axes = runs.mse.ndim
    labels = list(named_entries(runs.params, mapped_axes))
    indices = choose_parameters(labels, names, 2)
    shown_names = [labels[index] for index in indices]
    points = coordinates(starts, shown_names, mapped_axes)
    ends = solution_of_runs(runs)
    if len(points) != len(ends):
        raise InputError(
            "There are {starts:,} starts, but the Run holds {descents:,} descents.",
            code="starts_unlike_runs",
            starts=len(points),
            descents=len(ends),
        )
    limits = limits_from(ranges, shown_names, lambda: np.quantile(points, (0, 1), axis=0).T)
    ranks, mse = _ranked_minima(ends)
    best = _most_central(ends.params[ranks == 0][:, indices], limits.mean(axis=1), limits)
    return Basins(names=shown_names, limits=limits, starts=points, ranks=ranks, mse=mse, best=best)


def _ranked_minima(ends: Solution) -> tuple[np.ndarray, np.ndarray]:
    """Return `Basins.ranks` and `Basins.mse` for these `ends`."""
    has_arrived = (ends.status == Status.CONVERGED) & np.isfinite(ends.mse)
    arrived = ends[has_arrived]
    fit_index = np.zeros(len(arrived), int)
    lowest = lowest_of_same_minimum(fit_index, arrived.mse, arrived.residual_hash, arrived.rounding)
    # Each minimum is known by its lowest end.
    minima = np.unique(lowest)
    minima = minima[np.argsort(arrived.mse[minima], kind="stable")]
    rank_by_end = np.empty(len(arrived), int)
    rank_by_end[minima] = np.arange(len(minima))
    ranks = np.full(len(ends), NO_MINIMUM)
    ranks[has_arrived] = rank_by_end[lowest]
    return ranks, arrived.mse[minima]


def _most_central(points: np.ndarray, centre: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return the one of the (points, 2) `points` in view that is nearest to the `centre`, as (1, 2) or (0, 2).

    One curve may have several sets of parameters, as with a phase plus 2π, and only one of them is marked.
    """
    in_view = points[is_within(limits, points)]
    # To weigh each offset by the other axis's width ranks as dividing by its own does, and is safe for a width of zero.
    distances = np.sum(np.abs(in_view - centre) * np.ptp(limits, axis=1)[::-1], axis=1)
    return in_view[np.argsort(distances)[:1]]
