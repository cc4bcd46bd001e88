"""Starting points, coloured by the minimum that each reaches."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from jaxgd.core.descend import Run, as_floats, descend
from jaxgd.core.objective import residuals
from jaxgd.core.status import Status
from jaxgd.errors import InputError
from jaxgd.messages import counted
from jaxgd.plot import landscape
from jaxgd.plot.canvas import COLOURS, GREY, PALE, Entries, add_to_legend, axes_or_new, distinct_words
from jaxgd.problem import Problem
from jaxgd.runtime.program import Lanes
from jaxgd.solve import minima
from jaxgd.solve.descent import measure_at, take_steps
from jaxgd.solve.flags import residual_hash

# The view is this many times the valley, since inside it every start agrees.
ZOOM = 3
# The gain at which a descent stops: near enough to its minimum to tell that from any other.
TOLERANCE = 1e-12
# An exact fit ends anywhere within this many roundings of the observations.
ROUNDINGS = 100


class Ends(NamedTuple):
    """Where many descents ended."""

    params: np.ndarray
    mse: np.ndarray
    settled: np.ndarray
    marks: np.ndarray  # as `Solution.mark`
    floor: float  # MSEs closer than this are the same


def basins(
    source: Any,
    *names: str,
    ax: Axes | None = None,
    starts: Any = None,
    ranges: landscape.Ranges = None,
    side: int = 64,
) -> Axes:
    """The default rule descends from a grid of `side` × `side` starts, moving all the parameters.

    Or `source` is a `Run` from `vmap`, and `starts` is what it was mapped over.
    """
    if isinstance(source, Run) != (starts is not None):
        raise InputError("Pass a Run from vmap together with its starts=, or else a Fit or (model, params, x, y).")
    if not isinstance(side, int) or side < 2:
        raise InputError(f"side must be a whole number of at least 2, not {side!r}.")
    if isinstance(source, Run):
        labels = list(landscape.entries(source.params, source.mse.ndim))
        chosen, ends = landscape.choose(labels, names, 2), _of_runs(source)
        shown = [labels[place] for place in chosen]
        points = landscape.coordinates(starts, shown, source.mse.ndim)
        if len(points) != len(ends.mse):
            raise InputError(f"There are {len(points):,} starts, but the Run holds {len(ends.mse):,} descents.")
        limits = landscape.limits_of(ranges, shown, lambda: np.quantile(points, (0, 1), axis=0).T)
        centre = limits.mean(axis=1)
    else:
        cut = landscape.Cut(source, names, 2, [], ranges, ZOOM)
        chosen, shown, limits, centre, points = cut.chosen, cut.names, cut.limits, cut.centre, cut.mesh(side)
        land, whole = cut.land, cut.land.moved(chosen, points)
        with np.errstate(all="ignore"):
            ends = _of_problem(land.problem, land.centre, whole) if land.problem else _of_model(whole, *source)

    (ranks, leaders), ready = _ranked(ends), axes_or_new(ax)
    drawn = _draw(ready, points, ranks, ends.mse[leaders])
    landscape.framed(ready, [f"starting {name}" for name in shown], limits)
    best = ends.params[(ranks == 0) & landscape.within(limits, ends.params[:, chosen])][:, chosen]
    # The best curve may have several forms, such as with a phase plus 2π. The most central one is marked.
    central = np.argsort(np.sum(np.abs(best - centre) * np.ptp(limits, axis=1)[::-1], axis=1))[:1]
    drawn += landscape.mark_minima(ready, best[central], "best minimum")
    add_to_legend(ready, drawn, loc="upper left", bbox_to_anchor=(1.01, 1), borderaxespad=0, frameon=False)
    return ready


def _of_problem(problem: Problem, centre: np.ndarray, starts: np.ndarray) -> Ends:
    by_qr = bool(measure_at(problem, Lanes(centre[None]), np.zeros(1, int)).by_qr[0])
    few, scale, shift = landscape.condensed(problem, centre)
    lanes = Lanes(np.vstack([centre, starts]), max_steps=landscape.STEPS, tolerance=TOLERANCE)
    end = take_steps(few, lanes, np.zeros(len(lanes.start), int), by_qr=by_qr, patient=True)
    floor = float(np.nan_to_num(4 * end.rounding[0]))
    # With a parameter that the data leave open no end is sound, but those as low as the fit have arrived.
    as_low = (end.status == Status.CONVERGED) & minima.is_as_low(end.mse, end.mse[0], floor)
    settled = (end.is_regular_minimum() | as_low)[1:]
    return Ends(
        end.params[1:], shift + scale * end.mse[1:], settled, end.residual_hash[1:] * np.sqrt(scale), floor * scale
    )


def _of_model(starts: np.ndarray, model: Any, params: Any, x: Any, y: Any) -> Ends:
    params, x, y = as_floats(params.params if isinstance(params, Run) else params, x, y)
    vector, unravel = ravel_pytree(params)

    def one_descent(start: Any) -> tuple[Run, Any]:
        run = descend(model, unravel(start), x, y, max_steps=landscape.STEPS)
        return run, residual_hash(residuals(model, run.params, x, y).ravel(), y.size)

    runs, marks = jax.jit(jax.vmap(one_descent))(starts.astype(vector.dtype))
    return _of_runs(runs, marks, float(np.mean(y**2)))


def _of_runs(run: Run, marks: Any = 0.0, squares: float | None = None) -> Ends:
    """Without `marks`, minima are told apart by their MSE alone.

    `squares` is the mean square of the observations. If that is not known, the poorest minimum stands in for it,
    unless it is itself no more than the rounding of numbers near 1.
    """
    values, settled, eps = np.asarray(run.mse, float).ravel(), np.ravel(run.converged), np.finfo(run.mse.dtype).eps
    rounding, worst = float(ROUNDINGS * eps) ** 2, values[settled].max(initial=0)
    floor = rounding * squares if squares is not None else worst if worst < rounding else rounding * worst
    params = np.column_stack([entry.ravel() for entry in landscape.entries(run.params, run.mse.ndim).values()])
    return Ends(params, values, settled, np.broadcast_to(np.asarray(marks, float), values.shape), floor)


def _ranked(ends: Ends) -> tuple[np.ndarray, list[int]]:
    """The rank of the minimum that each descent reached, or −1, and the best descent of each minimum."""
    index = np.flatnonzero(ends.settled & np.isfinite(ends.mse))
    reached = index[minima.lowest_of_same_minimum(0 * index, ends.mse[index], ends.marks[index], ends.floor)]
    leaders = sorted(set(reached.tolist()), key=ends.mse.__getitem__)
    ranks = np.full(len(ends.mse), -1)
    ranks[leaders] = range(len(leaders))
    ranks[index] = ranks[reached]
    return ranks, leaders


def _draw(ax: Axes, starts: np.ndarray, ranks: np.ndarray, mse: np.ndarray) -> Entries:
    """Colour each start by its rank, where −1 is no minimum and `mse` has an entry for each of the others.

    The best minimum and the widest basins get a colour each, and the rest share one.
    """
    counts = np.bincount(ranks[ranks >= 0], minlength=len(mse))
    named = sorted([0, *(1 + np.argsort(-counts[1:], kind="stable"))][: min(len(mse), len(COLOURS))])
    labels = [f"MSE {word}" for word in distinct_words(mse[named])]
    labels += [f"{len(mse) - len(named):,} other minima", "not converged"]
    shades = [*COLOURS[: len(named)], GREY, PALE]
    code_of = np.full(len(mse) + 1, len(named))
    code_of[named], code_of[-1] = np.arange(len(named)), len(named) + 1
    codes = code_of[ranks]

    (xs, column), (ys, row) = (np.unique(values, return_inverse=True) for values in starts.T)
    style: dict[str, Any] = {"cmap": ListedColormap(shades), "vmin": -0.5, "vmax": len(shades) - 0.5}
    if min(len(xs), len(ys)) > 1 and len(xs) * len(ys) == len(starts):
        cells = np.full((len(ys), len(xs)), np.nan)
        cells[row, column] = codes
        ax.pcolormesh(xs, ys, cells, rasterized=True, **style)
    else:
        ax.scatter(
            starts[:, 0], starts[:, 1], c=codes, s=float(np.clip(6e4 / len(starts), 2, 40)), linewidths=0, **style
        )
    totals = np.bincount(codes, minlength=len(shades))
    return [
        (Patch(color=shade), f"{label}: {counted(total, 'start')}")
        for shade, label, total in zip(shades, labels, totals, strict=True)
        if total
    ]
