"""The textbook method, against the same loop in NumPy and against optimistix with optax."""

from pathlib import Path

import jax
import numpy as np
import optax
from timing import clock, report

import jaxgd

X, Y = np.loadtxt(Path(__file__).parent.parent / "data" / "blog.csv", delimiter=",", skiprows=1, unpack=True)
RATES = {"a": 2e-7, "b": 2e-3}


def line(params, x):
    return params["a"] * x + params["b"]


def in_numpy():
    a, b, slope = 1.0, 1.0, (1.0, 1.0)
    while max(map(abs, slope)) >= 0.1:
        error = a * X + b - Y
        slope = 2 * np.mean(error * X), 2 * np.mean(error)
        a, b = a - RATES["a"] * slope[0], b - RATES["b"] * slope[1]
    return np.mean((a * X + b - Y) ** 2)


def from_many_starts(count=1024, steps=5950):
    import optimistix

    random = np.random.default_rng(0)
    starts = {"a": random.uniform(-2, 2, count), "b": random.uniform(-200, 200, count)}
    optimizer = optax.multi_transform({name: optax.sgd(rate) for name, rate in RATES.items()}, {"a": "a", "b": "b"})

    def ours(start):
        return jaxgd.descend(line, start, X, Y, optimizer, gtol=0.0, max_steps=steps).mse

    def theirs(start):
        def loss(params, _=None):
            return jaxgd.mse(line, params, X, Y)

        solver = optimistix.OptaxMinimiser(optimizer, rtol=0.0, atol=0.0)
        return loss(optimistix.minimise(loss, solver, start, max_steps=steps, throw=False).value)

    with jax.enable_x64(True):
        compiled = [jax.jit(jax.vmap(descent)) for descent in (ours, theirs)]
        (mse, first, took), (peer_mse, _, peer_took) = (clock(lambda f=f: np.asarray(f(starts)), 5) for f in compiled)
    report(
        f"{steps:,} plain steps from {count:,} starts",
        first,
        took,
        "optimistix vmap",
        peer_took,
        np.max(mse / peer_mse),
    )


def main():
    fit, first, took = clock(lambda: jaxgd.fit("a*x + b", X, Y, learning_rate=RATES, gtol=0.1), 50)
    mse, _, peer_took = clock(in_numpy, 5)
    report(f"the blog's {fit.steps:,} steps through fit", first, took, "NumPy loop", peer_took, fit.mse / mse)
    from_many_starts()


if __name__ == "__main__":
    main()
