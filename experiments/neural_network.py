"""Which step rule trains a small neural network best, given the same number of steps?"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from _common import begin

import jaxgd
from jaxgd import plot

figure, save = begin(__doc__, 12, 4.6)

UNITS, STEPS, NOISE = 10, 2000, 0.05
random = np.random.default_rng(0)
x = np.linspace(-3, 3, 256)
truth = np.sin(3 * x) * np.exp(-(x**2) / 4)
y = truth + random.normal(0, NOISE, len(x))
start = {
    "hidden": {"w": random.normal(0, 1, UNITS), "b": random.normal(0, 1, UNITS)},
    "output": {"w": random.normal(0, 0.1, UNITS), "b": 0.0},
}


def network(params, x):
    hidden, output = params["hidden"], params["output"]
    return jnp.tanh(x[:, None] * hidden["w"] + hidden["b"]) @ output["w"] + output["b"]


methods = {
    "default": {},
    "L-BFGS": {"optimizer": optax.lbfgs()},
    "Adam": {"optimizer": optax.adam(0.02)},
    "minibatch Adam": {
        "optimizer": optax.adam(optax.cosine_decay_schedule(0.04, STEPS)),
        "batch_size": 32,
        "key": jax.random.key(0),
    },
}
left, right = figure.subplots(1, 2)
left.plot(x, y, ".", color="0.6", markersize=4, label="data")

print(f"The noise's variance is {NOISE**2:g}. After at most {STEPS} steps:")
print(f"{'':16}{'MSE':>9}{'error from the true curve':>28}{'steps to twice the noise':>27}")
paths = {}
for name, options in methods.items():
    run = jaxgd.descend(network, start, x, y, max_steps=STEPS, record=True, **options)
    # A minibatch's path holds each batch's own MSE, so every path is measured again on all the rows.
    whole = jax.jit(jax.vmap(lambda params: jaxgd.mse(network, params, x, y)))(run.path.params)
    paths[name], curve = run.path._replace(mse=whole), network(run.params, x)
    close = np.flatnonzero(whole < 2 * NOISE**2)
    print(f"{name:16}{run.mse:9.5f}{np.sqrt(np.mean((curve - truth) ** 2)):28.4f}{close[0] if len(close) else '-':>27}")
    left.plot(x, curve, linewidth=1.4, label=name)

left.set(xlabel="x", ylabel="y", title=f"One hidden layer of {UNITS} tanh units")
left.legend()
plot.history(paths, right).set_title("The MSE on all rows. The dashed line is the noise")
right.axhline(NOISE**2, color="black", linestyle="--", linewidth=1)
save()
