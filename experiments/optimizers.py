"""How many steps, and how much time, does each step rule need to bring the blog's line to the same accuracy?"""

import timeit

import jax
import numpy as np
import optax
from _common import RATES, START, USERS, VIEWS, begin, line

import jaxgd
from jaxgd import plot

figure, save = begin(__doc__, 12, 4.6)

ACCURACY, LIMIT = 1e-6, 100_000
lowest = np.mean((np.polyval(np.polyfit(VIEWS, USERS, 1), VIEWS) - USERS) ** 2)
# One rate must stay below 4.63e-07 here, and momentum doubles that limit.
optimizers = {
    "default": None,
    "L-BFGS": optax.lbfgs(),
    "Adam": optax.adam(0.1),
    "per-parameter rates": optax.multi_transform(
        {name: optax.sgd(RATES[name]) for name in RATES}, {"a": "a", "b": "b"}
    ),
    "momentum": optax.sgd(8e-7, momentum=0.998),
    "plain descent": optax.sgd(4e-7),
}

print(f"To within {ACCURACY:g} of the lowest MSE, {lowest:.4f}:")
paths, seconds = {}, {}
for name, optimizer in optimizers.items():
    descend = jax.jit(lambda steps, rule=optimizer: jaxgd.descend(line, START, VIEWS, USERS, rule, max_steps=steps).mse)
    run = jaxgd.descend(line, START, VIEWS, USERS, optimizer, max_steps=LIMIT, record=True)
    close = np.flatnonzero(np.asarray(run.path.mse) <= lowest * (1 + ACCURACY))
    steps = int(close[0]) if len(close) else LIMIT
    paths[name] = jax.tree.map(lambda rows, steps=steps: np.asarray(rows)[: steps + 1], run.path)
    if not len(close):
        print(f"{name:20} not reached in {LIMIT} steps: the MSE is still {run.mse:.1f}")
        continue
    # The first call compiles, and the quickest of the rest is the descent alone.
    seconds[name] = min(timeit.repeat(lambda f=descend, n=steps: f(n).block_until_ready(), number=1, repeat=10))
    print(f"{name:20}{steps:7} steps{1e3 * seconds[name]:9.3f} ms")

left, right = figure.subplots(1, 2, width_ratios=(2, 1))
plot.history(paths, left, above=lowest).set(ylim=(lowest * ACCURACY / 10, 1e7), title="Steps to the same accuracy")
left.axhline(lowest * ACCURACY, color="black", linestyle="--", linewidth=1)
shades = [plot.COLOURS[list(paths).index(name)] for name in seconds]
right.barh(list(seconds), [1e3 * value for value in seconds.values()], color=shades, log=True)
right.set(
    xlabel="milliseconds, once compiled",
    ylabel="step rule",
    xlim=(200 * min(seconds.values()), None),
    title="Time to the dashed line",
)
right.invert_yaxis()
save()
