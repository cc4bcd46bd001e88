"""Starting points, coloured by the minimum that each reaches. `jaxgd.landscape.basins` makes the descents."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from jaxgd.core.objective import Params
from jaxgd.landscape.basins import NO_MINIMUM, Basins, BasinsSource, basins_of_attraction
from jaxgd.landscape.ranges import Ranges
from jaxgd.messages import counted
from jaxgd.plot.canvas import axes_or_new
from jaxgd.plot.lettering import LegendEntry, add_to_legend, distinct_numbers
from jaxgd.plot.parameter_axes import frame, mark_minima
from jaxgd.plot.style import COLOURS, GREY, PALE

# The area in square points that scattered starts share, which is most of the axes.
_TOTAL_MARKER_AREA = 6e4
# The area of one start, from just visible to that of an ordinary marker.
_START_AREAS = (2, 40)


class _Categories(NamedTuple):
    """The groups of starts that have a colour each."""

    labels: list[str]
    colours: list[str]
    of_starts: np.ndarray  # (starts,): the index of each start's category


def basins(
    source: BasinsSource,
    *names: str,
    ax: Axes | None = None,
    starts: Params | None = None,
    ranges: Ranges | None = None,
    side: int = 64,
) -> Axes:
    """Draw the basins of attraction: starting points, coloured by the minimum that a descent reaches from each.

    The starts are a grid over two parameters, with the others at their values in the `source`. From each, the default
    rule takes up to 300 steps and moves all the parameters. Ends that give the same curve are one minimum.

    Args:
        source: a `Fit`, or the arguments of `jaxgd.mse` as a tuple ``(model, params, x, y)``. It may also be a `Run`
            from `vmap`, to draw descents that you have made. Their minima are told apart by the MSE alone.
        *names: the parameters on the x and y axes, as in `contours`.
        ax: the axes to draw on. By default they are those of a new figure.
        starts: the pytree of parameters that a `Run` was mapped over. It goes with a `Run` only.
        ranges: the limits of the axes, as ``{name: (low, high)}``. One that is left out is three times the valley
            around the source's parameters, or the span of `starts`.
        side: the grid has `side` × `side` starts.

    Returns:
        The axes.

    Raises:
        InputError: if a name is not that of a free parameter, a `Run` comes without its `starts`, or the fit was loaded
            and so has no data.
    """
    result = basins_of_attraction(source, names, starts=starts, ranges=ranges, side=side)
    categories = _categories(result)
    ax = axes_or_new(ax)
    _draw_starts(ax, result.starts, categories)
    frame(ax, [f"starting {name}" for name in result.names], result.limits)
    entries = _legend_entries(categories) + mark_minima(ax, result.best, "best minimum")
    add_to_legend(ax, entries, loc="upper left", bbox_to_anchor=(1.01, 1), borderaxespad=0, frameon=False)
    return ax


def _categories(result: Basins) -> _Categories:
    """Return a category for the best minimum and each of the widest basins, one for the rest, and one for none."""
    minimum_count = len(result.mse)
    has_arrived = result.ranks != NO_MINIMUM
    basin_sizes = np.bincount(result.ranks[has_arrived], minlength=minimum_count)
    poorer_by_size = 1 + np.argsort(-basin_sizes[1:], kind="stable")
    coloured_count = min(minimum_count, len(COLOURS))
    coloured_ranks = sorted([0, *poorer_by_size][:coloured_count])

    other_minima = coloured_count
    not_converged = coloured_count + 1
    category_by_rank = np.full(minimum_count, other_minima)
    category_by_rank[coloured_ranks] = np.arange(coloured_count)
    of_starts = np.full(len(result.ranks), not_converged)
    of_starts[has_arrived] = category_by_rank[result.ranks[has_arrived]]

    labels = [f"MSE {text}" for text in distinct_numbers(result.mse[coloured_ranks])]
    return _Categories(
        labels=[*labels, f"{minimum_count - coloured_count:,} other minima", "not converged"],
        colours=[*COLOURS[:coloured_count], GREY, PALE],
        of_starts=of_starts,
    )


def _draw_starts(ax: Axes, starts: np.ndarray, categories: _Categories) -> None:
    """Draw the (starts, 2) `starts` as cells if they form a grid, and otherwise as dots."""
    colours = categories.colours
    style: dict[str, Any] = {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": len(colours) - 0.5}
    x, y = starts.T
    grid_x, columns = np.unique(x, return_inverse=True)
    grid_y, rows = np.unique(y, return_inverse=True)
    is_grid = min(len(grid_x), len(grid_y)) > 1 and len(grid_x) * len(grid_y) == len(starts)
    if is_grid:
        cells = np.full((len(grid_y), len(grid_x)), np.nan)
        cells[rows, columns] = categories.of_starts
        ax.pcolormesh(grid_x, grid_y, cells, rasterized=True, **style)
    else:
        area = float(np.clip(_TOTAL_MARKER_AREA / len(starts), *_START_AREAS))
        ax.scatter(x, y, c=categories.of_starts, s=area, linewidths=0, **style)


def _legend_entries(categories: _Categories) -> list[LegendEntry]:
    """Return an entry for each category that has any starts, with their number."""
    counts = np.bincount(categories.of_starts, minlength=len(categories.labels))
    return [
        LegendEntry(Patch(color=colour), f"{label}: {counted(count, 'start')}")
        for label, colour, count in zip(categories.labels, categories.colours, counts, strict=True)
        if count
    ]
