"""A landscape from a `Fit` or from the arguments of `jaxgd.mse`, and its parameters by name."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxgd.core.descend import Run, as_floats, descend
from jaxgd.core.objective import mse, residuals
from jaxgd.errors import InputError, listed, suggestion
from jaxgd.plot.landscape import BASIN_STEPS, Ends, Landscape, of_fit
from jaxgd.result import Fit
from jaxgd.solve.signs import mark

# Points × observations that are evaluated side by side.
AT_ONCE = 2**18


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
        raise InputError(
            f"A path or start has the parameters {listed(found)}, but the picture needs {listed(missing)}."
        )
    return np.column_stack([found[name].ravel() for name in names]).astype(float)


def landscape_of(source: Any) -> Landscape:
    if isinstance(source, Fit):
        if source.problem is None:
            raise InputError("This picture needs the data, which a loaded fit does not hold. Fit again to draw it.")
        return of_fit(source.problem, source.estimate)
    if isinstance(source, tuple | list) and len(source) == 4 and callable(source[0]):
        return _of_model(*source)
    raise InputError(f"This picture takes a Fit or a tuple (model, params, x, y), not a {type(source).__name__}.")


def _of_model(model: Any, params: Any, x: Any, y: Any) -> Landscape:
    """It computes in the caller's precision, as the core does. `params` may be a `Run`, for where that ended."""
    run = params if isinstance(params, Run) else None
    if run and run.mse.ndim:
        raise InputError("params must be one point, but this Run holds many. Pass it as paths=, or to basins.")
    params, x, y = as_floats(run.params if run else params, x, y)
    centre, unravel = ravel_pytree(params)

    @jax.jit
    def values(points: Any, x: Any, y: Any) -> Any:
        return lax.map(lambda w: mse(model, unravel(w), x, y), points, batch_size=max(1, AT_ONCE // y.size))

    def one_descent(start: Any) -> tuple[Run, Any]:
        run = descend(model, unravel(start), x, y, max_steps=BASIN_STEPS)
        return run, mark(residuals(model, run.params, x, y).ravel(), y.size)

    def ends(starts: np.ndarray) -> Ends:
        runs, marks = jax.jit(jax.vmap(one_descent))(_as(starts, centre.dtype))
        return ends_of(runs, marks, float(np.mean(y**2)))

    return Landscape(
        list(entries(params)),
        np.asarray(centre, float),
        lambda points: np.asarray(values(_as(points, centre.dtype), x, y)),
        ends,
        float(np.var(y)),
        minima=[np.asarray(centre, float)] if run and run.converged else [],
    )


def _as(points: np.ndarray, dtype: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        return points.astype(dtype)


def ends_of(run: Run, marks: Any = 0.0, squares: float | None = None) -> Ends:
    """From a `vmap` of runs. Without `marks`, minima are told apart by their MSE alone.

    An exact fit ends anywhere within the rounding of the observations, whose mean square is `squares`. If that is not
    known, the poorest minimum stands in for it, unless it is itself no more than the rounding of numbers near 1.
    """
    values, settled, eps = np.asarray(run.mse, float).ravel(), np.ravel(run.converged), np.finfo(run.mse.dtype).eps
    rounding, worst = float(100 * eps) ** 2, values[settled].max(initial=0)
    floor = rounding * squares if squares is not None else worst if worst < rounding else rounding * worst
    params = np.column_stack([entry.ravel() for entry in entries(run.params, run.mse.ndim).values()])
    return Ends(params, values, settled, np.broadcast_to(np.asarray(marks, float), values.shape), floor)


def choose(labels: list[str], names: Sequence[str], count: int, source: Any = None) -> list[int]:
    """The places of `names`, made up to `count`. Determined, nonlinear parameters go first: they shape the MSE."""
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
        raise InputError(
            f"This picture needs two free parameters, and there is only {listed(labels)}. Use plot.section."
        )
    rest = [place for place in range(len(labels)) if place not in chosen]
    if isinstance(source, Fit) and source.problem:
        errors, linear = source.estimate.errors[0], source.problem.model.linear
        rest.sort(key=lambda place: (not np.isfinite(errors[place]), linear[place]))
    return chosen + sorted(rest[: count - len(chosen)])


def given_ranges(ranges: Mapping[str, Any] | None, names: Sequence[str]) -> dict[int, np.ndarray]:
    """The user's ranges, by axis."""
    if not isinstance(ranges, Mapping | None):
        raise InputError(f'ranges is a dict such as {{"{names[0]}": (0, 1)}}.')
    found = {}
    for name, pair in (ranges or {}).items():
        if name not in names:
            raise InputError(f'ranges has "{name}", but the picture shows {listed(names)}.')
        if np.shape(pair) != (2,) or None in pair or not -np.inf < pair[0] < pair[1] < np.inf:
            raise InputError(f'The range of "{name}" must be (low, high), finite and in that order, not {pair}.')
        found[names.index(name)] = np.asarray(pair, float)
    return found
