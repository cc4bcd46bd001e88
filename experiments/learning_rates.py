"""How large can a learning rate be? A sweep in one `vmap`, against the prediction of 2 over the largest curvature."""

import jax
import numpy as np
import optax
from _common import USERS, VIEWS, begin, line

import jaxgd
from jaxgd import plot

figure, save = begin(__doc__, 13, 4.4)

# In thousands, the blog's valley is wide enough for one rate to serve both parameters.
x, y = VIEWS / 1000, USERS / 1000
start, LIMIT = {"a": 1.0, "b": 0.3}, 3000

curvature = jax.hessian(lambda w: jaxgd.mse(line, {"a": w[0], "b": w[1]}, x, y))(np.zeros(2))
flattest, steepest = np.linalg.eigvalsh(curvature)
edge, fastest = 2 / steepest, 2 / (steepest + flattest)

rates = np.geomspace(0.003, 1, 600)
runs = jax.vmap(
    lambda rate: jaxgd.descend(line, start, x, y, optax.sgd(rate), gtol=1e-6, max_steps=LIMIT, record=True)
)(rates)
steps, converged = np.asarray(runs.steps), np.asarray(runs.converged)
grew = ~np.asarray(runs.mse <= runs.path.mse[:, 0])
best = np.argmin(np.where(converged, steps, LIMIT))
print(f"Edge of stability: predicted {edge:.4f}, measured between {rates[~grew].max():.4f} and {rates[grew].min():.4f}")
print(f"Fastest rate: predicted {fastest:.4f}, measured {rates[best]:.4f}, with {steps[best]} steps")

cases = {"too small": edge / 40, "right": 0.7 * edge, "too large": 1.03 * edge}
lanes = {name: np.argmin(np.abs(rates - rate)) for name, rate in cases.items()}
paths = {}
for name, lane in lanes.items():
    print(f"{name}: rate {rates[lane]:.4f}, MSE {runs.mse[lane]:.4g} after {steps[lane]} steps")
    paths[f"{name}: {rates[lane]:.3f}"] = jax.tree.map(lambda rows, lane=lane: rows[lane, :41], runs.path)

left, middle, right = figure.subplots(1, 3)
first = {name: jax.tree.map(lambda rows: rows[:7], path) for name, path in paths.items()}
ranges = {"a": (-0.2, 1.4), "b": (-0.6, 0.7)}
plot.contours((line, start, x, y), ax=left, paths=first, ranges=ranges).set_title("The first 6 steps")
plot.history(paths, middle).set_title("The first 40 steps")
for name, chosen in {"out of steps": ~converged & ~grew, "converged": converged, "the MSE grew": grew}.items():
    right.loglog(rates[chosen], steps[chosen], ".", markersize=4, label=name)
right.axvline(edge, color="black", linestyle="--", linewidth=1, label=f"2 / largest curvature = {edge:.3f}")
right.set(xlabel="learning rate", ylabel="steps until it stopped", title=f"{len(rates)} rates at once")
right.legend(loc="lower left")
save()
