"""Does it matter where a descent starts? For a wave it decides the answer, and for a straight line it does not."""

import jax
import jax.numpy as jnp
import numpy as np
from _common import begin, line

import jaxgd
from jaxgd import plot

figure, save = begin(__doc__, 12, 7.2)
top, bottom = figure.subfigures(2, 1, height_ratios=(2, 3))
left, right = bottom.subplots(1, 2, width_ratios=(2, 1))

x = np.linspace(0, 4, 24)
y = np.sin(3 * x) + np.random.default_rng(0).normal(0, 0.1, len(x))


def wave(params, x):
    return jnp.sin(params["frequency"] * x + params.get("phase", 0))


def descend_from(model, starts, name):
    """One `vmap` over all starts. Prints what they found, and returns the run and each start's MSE, rounded."""
    run = jax.vmap(lambda start: jaxgd.descend(model, start, x, y, gtol=1e-4, max_steps=300))(starts)
    ends = np.where(run.converged, np.round(run.mse, 4), np.nan)
    minima, counts = np.unique(ends[np.isfinite(ends)], return_counts=True)
    best = ", ".join(f"{key} = {value[np.nanargmin(ends)]:.4f}" for key, value in run.params.items() if key != "phase")
    print(
        f"{name}: starts {len(ends)}, minima {len(minima)}, reached the best {counts[0]}, MSE {minima[0]:.4f}, {best}"
    )
    return run, ends


def grid(side, **ranges):
    values = np.meshgrid(*(np.linspace(low, high, side) for low, high in ranges.values()))
    return {name: value.ravel() for name, value in zip(ranges, values, strict=True)}


starts = grid(60, frequency=(-0.4, 8.4))
run, ends = descend_from(wave, starts, "One parameter")
ax = plot.section((wave, {"frequency": 3.0}, x, y), ax=top.subplots(), ranges={"frequency": (-0.6, 8.6)})
heights = jax.vmap(lambda start: jaxgd.mse(wave, start, x, y))(starts)
for minimum in np.unique(ends[np.isfinite(ends)]):
    (dots,) = ax.plot(starts["frequency"][ends == minimum], heights[ends == minimum], "o", markersize=5)
    ax.plot(run.params["frequency"][ends == minimum][0], minimum - 0.07, "^", color=dots.get_color(), markersize=9)
ax.set_title("sin(frequency·x): each start (dot) ends at the minimum (triangle) of its colour")

starts = grid(101, frequency=(0.2, 7), phase=(-np.pi, np.pi))
run, _ = descend_from(wave, starts, "Two parameters")
plot.basins(run, starts=starts, ax=left).set_title("sin(frequency·x + phase): many basins")

starts = grid(30, a=(-100, 100), b=(-100, 100))
run, _ = descend_from(line, starts, "Straight line")
plot.basins(run, starts=starts, ax=right).set_title("a·x + b: one basin")
save()
