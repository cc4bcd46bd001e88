"""The MSE over one or two parameters with the others held: its values there, and where to look.

A picture's `source` is a `Fit`, or the arguments of `jaxgd.mse` as a tuple ``(model, params, x, y)``, in which
`params` may be a `Run`. `names` are the parameters to vary, such as ``"tau"`` or ``"w[3]"``. `ranges` is
``{name: (low, high)}``, and one that is left out is chosen to show the valley, the paths and the nearer minima.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxgd.core.descend import Run, as_floats
from jaxgd.core.objective import mse
from jaxgd.core.status import Status
from jaxgd.errors import InputError
from jaxgd.messages import listed
from jaxgd.names import suggestion
from jaxgd.plot.canvas import INK, Entries, drawable, name_axes
from jaxgd.plot.descents import before_blowing_up, paths_of
from jaxgd.problem import Problem
from jaxgd.results.fit import Fit, internals
from jaxgd.runtime.program import Lanes
from jaxgd.search.subsample import samples
from jaxgd.solve.descent import measure_at, mse_at, take_steps

Ranges = Mapping[str, tuple[float, float]] | None

# Distances tried from the centre, as multiples of its own value: enough for a timestamp, and for a value of about 0.
RUNGS = 4  # to a doubling
LADDER = 2.0 ** np.arange(-48, 80, 1 / RUNGS)
# The view reaches to where the MSE has risen by this part of what the model explains: there its shape shows.
RISE = 0.25
# The MSE has levelled off where it has begun to rise, and twice the distance raises it by less than this factor.
BEGUN, LEVELLED = 1e-3, 1.3
# A slanted valley is longer than its width along either axis. The rise is multiplied by up to this to follow it.
MOST_SLANT = 6.0
# So many minima are brought into view, up to this many of its widths away. Beyond, the valley would shrink to a dot.
NEAR_MINIMA, FURTHEST, MARGIN = 4, 6, 0.08
# Points × parameters in one evaluation, and points × observations that are evaluated side by side.
MOST_NUMBERS, AT_ONCE = 2**25, 2**18
# Up to this many rows a grid is evaluated on them all.
WHOLE_ROWS = 4096
# A descent that is made for a picture has this many steps to arrive.
STEPS = 300


class Landscape(NamedTuple):
    """A model and its data, as a function of rows of flat parameter vectors."""

    labels: list[str]
    centre: np.ndarray
    values: Callable[[np.ndarray], np.ndarray]
    flat: float  # the MSE of a constant
    minima: Sequence[np.ndarray]  # the known ones, best first
    problem: Problem | None = None
    ranking: Sequence[Any] = ()  # a key for each parameter, lower for those that shape the MSE more

    @classmethod
    def of(cls, source: Any) -> "Landscape":
        if isinstance(source, Fit):
            return _of_fit(source)
        if isinstance(source, tuple | list) and len(source) == 4 and callable(source[0]):
            return _of_model(*source)
        raise InputError(f"This picture takes a Fit or a tuple (model, params, x, y), not a {type(source).__name__}.")

    def moved(self, chosen: Sequence[int], points: np.ndarray) -> np.ndarray:
        """The centre, with the `chosen` parameters at each row of `points`."""
        whole = np.tile(self.centre, (len(points), 1))
        whole[:, chosen] = points
        return whole

    def at(self, chosen: Sequence[int], points: np.ndarray) -> np.ndarray:
        """The MSE there. It is infinite where the model is undefined."""
        parts = np.array_split(points, 1 + len(points) * self.centre.size // MOST_NUMBERS)
        with np.errstate(all="ignore"):
            found = np.concatenate([self.values(self.moved(chosen, part)) for part in parts], dtype=float)
        return np.where(np.isnan(found), np.inf, found)


def _of_fit(fit: Fit) -> Landscape:
    """One that diverged ended nowhere, so its centre is the minimum that it missed."""
    if (solved := internals(fit).problem) is None:
        raise InputError("This picture needs the data, which a loaded fit does not hold. Fit again to draw it.")
    problem, estimate = dataclasses.replace(solved, loss_scale=fit.loss_scale), internals(fit).estimate
    size, first = problem.model.size, np.zeros(1, int)
    centre = estimate.values[0, :size]
    found = [centre] * fit.converged + [each.params[:size] for each in estimate.minima.get(0, ())]
    if fit.status == Status.DIVERGED:
        start = problem.filled(np.ones(size) if estimate.path is None else estimate.path[0, 0, :size], 1)
        end = take_steps(problem, Lanes(start[None], max_steps=STEPS), first)
        centre, found = end.params[0], [end.params[0]] * int(end.is_regular_minimum()[0])
    own = measure_at(problem, Lanes(centre[None]), first)
    few, scale, shift = condensed(problem, centre) if own.n[0] > WHOLE_ROWS else (problem, 1.0, 0.0)

    def values(points: np.ndarray) -> np.ndarray:
        return shift + scale * mse_at(few, points, np.zeros(len(points), int))

    ranking = list(zip(~np.isfinite(estimate.errors[0]), problem.model.linear, strict=False))
    labels = problem.model.parameters.labels[:size]
    return Landscape(labels, centre, values, own.null_rss[0] / own.n[0], found, problem, ranking)


def condensed(problem: Problem, centre: np.ndarray) -> tuple[Problem, float, float]:
    """About a thousand rows that stand for many, and the scale and the shift that map their MSE onto the whole one."""
    if problem.data.correlated or problem.data.sigma_x or problem.likelihood.fixes_noise:
        return problem, 1.0, 0.0
    few = problem.on(samples(problem, np.random.default_rng(0), raw=not problem.likelihood.is_quadratic))
    whole, part = (1.0 if each.data.weight is None else np.mean(each.data.weight**2) for each in (problem, few))
    exact, rough = (mse_at(each, centre[None], np.zeros(1, int))[0] for each in (problem, few))
    return few, float(whole / part), exact - whole / part * rough


def _of_model(model: Any, params: Any, x: Any, y: Any) -> Landscape:
    """It computes in the caller's precision, as the core does."""
    run = params if isinstance(params, Run) else None
    if run and run.mse.ndim:
        raise InputError("params must be one point, but this Run holds many. Pass it as paths=, or to basins.")
    params, x, y = as_floats(run.params if run else params, x, y)
    vector, unravel = ravel_pytree(params)

    @jax.jit
    def mapped(points: Any, x: Any, y: Any) -> Any:
        return lax.map(lambda w: mse(model, unravel(w), x, y), points, batch_size=max(1, AT_ONCE // y.size))

    def values(points: np.ndarray) -> np.ndarray:
        return np.asarray(mapped(points.astype(vector.dtype), x, y))

    centre = np.asarray(vector, float)
    return Landscape(list(entries(params)), centre, values, float(np.var(y)), [centre] if run and run.converged else [])


def entries(params: Any, leading: int = 0) -> dict[str, np.ndarray]:
    """Each number of a pytree by its name, such as ``a``, ``w[3]`` or ``hidden.b[0]``, with its `leading` axes."""
    found = {}
    for path, leaf in jax.tree.flatten_with_path(params)[0]:
        name, leaf = jax.tree_util.keystr(path, simple=True, separator="."), np.asarray(leaf)
        name = f"params[{name}]" if name.isdecimal() else name or "params"
        for index in np.ndindex(leaf.shape[leading:]):
            found[name + (str(list(index)) if index else "")] = leaf[(..., *index)]
    return found


def coordinates(params: Any, names: Sequence[str], leading: int = 1) -> np.ndarray:
    """A row for each point in `params`, and a column for each name."""
    found = entries(params, leading)
    if missing := [name for name in names if name not in found]:
        raise InputError(f"A path or start has the parameters {listed(found)}, and not {listed(missing)}.")
    return np.column_stack([found[name].ravel() for name in names]).astype(float)


def choose(labels: list[str], names: Sequence[str], count: int, ranking: Sequence[Any] = ()) -> list[int]:
    """The places of `names`, made up to `count`."""
    places = {label.replace(" ", ""): place for place, label in enumerate(labels)}
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"A parameter is named by a string, not by a {type(name).__name__}. Pass axes as ax=.")
        if name.replace(" ", "") not in places:
            raise InputError(f'"{name}" is not among the free parameters, {listed(labels)}.{suggestion(name, labels)}')
    chosen = [places[name.replace(" ", "")] for name in names]
    if len(set(chosen)) < len(chosen) or len(chosen) > count:
        raise InputError(f"Name at most {count} of the parameters, each once, not {listed(names)}.")
    if len(labels) < count:
        raise InputError(f"This picture needs two free parameters, and there is only {labels[0]}. Use plot.section.")
    rest = sorted(set(places.values()) - set(chosen), key=lambda place: (ranking and ranking[place], place))
    return chosen + sorted(rest[: count - len(chosen)])


def limits_of(ranges: Ranges, names: Sequence[str], usual: Callable[[], np.ndarray]) -> np.ndarray:
    """(low, high) for each name: as the user gave it, or else as usual."""
    if not isinstance(ranges, Mapping | None):
        raise InputError(f'ranges is a dict such as {{"{names[0]}": (0, 1)}}.')
    limits = usual() if len(ranges or {}) < len(names) else np.empty((len(names), 2))
    for name, pair in (ranges or {}).items():
        if name not in names:
            raise InputError(f'ranges has "{name}", but the picture shows {listed(names)}.')
        if np.shape(pair) != (2,) or None in pair or not -np.inf < pair[0] < pair[1] < np.inf:
            raise InputError(f'The range of "{name}" must be (low, high), finite and in that order, not {pair}.')
        limits[names.index(name)] = pair
    if not np.isfinite(drawable(limits)).all():
        raise InputError("The parameters are too large to choose a view around them. Give ranges= for each.")
    return limits


class Cut:
    """A landscape along some of its parameters, with the paths and the minima in those coordinates."""

    def __init__(self, source: Any, names: Sequence[str], count: int, paths: Any, ranges: Ranges, zoom: float = 1):
        self.land = Landscape.of(source)
        self.chosen = choose(self.land.labels, names, count, self.land.ranking)
        self.names, self.centre = [self.land.labels[place] for place in self.chosen], self.land.centre[self.chosen]
        if paths is None:
            own = source if isinstance(source, Fit) else source[1]
            paths = {"descent": own} if isinstance(own, Fit | Run) and own.path is not None else []
        self.paths = [
            (label, coordinates(path.params, self.names), before_blowing_up(path.mse))
            for label, path in paths_of(paths)
        ]
        minima = np.reshape([point[self.chosen] for point in self.land.minima], (-1, count))
        self.limits = limits_of(ranges, self.names, lambda: self._view(minima[:NEAR_MINIMA], zoom))
        self.minima = minima[within(self.limits, minima) & within(self.limits, minima[:1]).any()]

    def mesh(self, side: int) -> np.ndarray:
        """A row for each point of a grid over the view."""
        sides = [np.linspace(low, high, side) for low, high in self.limits]
        return np.stack(np.meshgrid(*sides), axis=-1).reshape(-1, len(sides))

    def lifted(self, points: np.ndarray) -> np.ndarray:
        """`points` with the MSE as a last column, which is NaN outside the view."""
        heights = drawable(self.land.at(self.chosen, points)) if len(points) else np.zeros(0)
        return np.column_stack([points, np.where(within(self.limits, points), heights, np.nan)])

    @np.errstate(all="ignore")
    def _view(self, minima: np.ndarray, zoom: float) -> np.ndarray:
        """The valley times `zoom`, the nearer minima and the paths, within the bounds."""
        ranges = self.centre[:, None] + [-zoom, zoom] * self._valley()
        widths = np.ptp(ranges, axis=1)
        near = minima[np.all(np.abs(minima - self.centre) < FURTHEST * widths, axis=1)]
        seen = np.vstack([self.centre, near - widths / 4, near + widths / 4, *(at[ok] for _, at, ok in self.paths)])
        margin, problem = MARGIN * np.ptp(seen, axis=0), self.land.problem
        sides = np.minimum(ranges[:, 0], seen.min(axis=0) - margin), np.maximum(ranges[:, 1], seen.max(axis=0) + margin)
        return np.transpose(np.clip(sides, problem.low[self.chosen], problem.high[self.chosen]) if problem else sides)

    def _valley(self) -> np.ndarray:
        """How far down and up it reaches along each axis."""
        land, chosen, centre = self.land, self.chosen, self.centre
        own = land.at(chosen, centre[None])[0]
        explained = max(abs(land.flat - own), own / 50) or 1.0
        rise = np.clip(3 * own, RISE * explained, explained)
        offsets = np.where(centre == 0, 2.0**-16, np.abs(centre))[:, None] * LADDER
        rises = [
            land.at([place], middle + np.outer([-1, 1], steps).reshape(-1, 1)).reshape(2, -1) - own
            for place, middle, steps in zip(chosen, centre, offsets, strict=True)
        ]

        def reach(rise: float) -> np.ndarray:
            return np.array([_reach(*along, rise) for along in zip(offsets, rises, strict=True)])

        if len(chosen) == 2:  # the slant is 1/(1 − ρ²) for the correlation ρ, from the rises along the diagonals
            corners = centre + reach(rise / 100).min(axis=1) * np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]])
            one, other = (land.at(chosen, corners) - own).reshape(2, 2).sum(axis=1)
            rise *= min(np.fmax((one + other) ** 2 / (4 * one * other), 1), MOST_SLANT)
        return reach(rise)


def _reach(offsets: np.ndarray, rises: np.ndarray, wanted: float) -> np.ndarray:
    """How far down and up to go for the `wanted` rise, or to where the MSE levels off below that."""
    further = np.pad(rises[:, RUNGS:], ((0, 0), (0, RUNGS)), "edge")
    ends = ~(rises < wanted) | ((rises > BEGUN * wanted) & (further / LEVELLED < rises))
    found, size = np.where(ends.any(axis=1), offsets[ends.argmax(axis=1)], np.inf), offsets[0] / LADDER[0]
    if np.isinf(found).all():  # the parameter changes nothing
        return np.full(2, size)
    return np.minimum(np.where(np.isinf(found), found.min(), found), 4 * max(found.min(), size))


def within(limits: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.all((points >= limits[:, 0]) & (points <= limits[:, 1]), axis=1)


def framed(ax: Any, names: Sequence[str], limits: np.ndarray) -> Any:
    """Name the axes and fix the view. Few ticks leave room for the long numbers that parameters have."""
    name_axes(ax, **dict(zip("xy", names, strict=False)))
    ax.set(**dict(zip(("xlim", "ylim"), limits, strict=False)))
    for letter in "xy":
        if getattr(ax, f"get_{letter}scale")() == "linear":
            ax.locator_params(letter, nbins=6)
            ax.ticklabel_format(axis=letter, scilimits=(-3, 5))
    return ax


def mark_minima(ax: Any, points: np.ndarray, label: str = "", best: bool = True) -> Entries:
    """`points` has a row of coordinates for each."""
    style = {"marker": "*", "markersize": 12} if best else {"marker": "D", "markersize": 5}
    lines = ax.plot(*drawable(points).T, linestyle="", color="white", markeredgecolor=INK, zorder=6, **style)
    return [(lines[0], label)] if len(points) else []
