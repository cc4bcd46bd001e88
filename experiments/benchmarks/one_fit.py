"""One fit, small and large, against curve_fit, optimistix and scikit-learn."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import curve_fit
from timing import MODELS, clock, optimistix_fit, report, simulate

import jaxgd


def compare(name, points, repeats, as_function=False):
    formula, function, ranges = MODELS[name]
    x, (y,), (start,) = simulate(name, 1, points)
    model, init, theirs = function(jnp) if as_function else formula, dict(zip(ranges, start, strict=True)), function(np)

    def ours():
        fit = jaxgd.fit(model, x, y, init=init, starts=1)
        return fit.params, fit.stderr, fit.mse

    (*_, mse), first, took = clock(ours, repeats)
    (params, _), _, peer_took = clock(lambda: curve_fit(theirs, x, y, start), repeats if points < 1e6 else 1)
    work = f"{name} of {points:,} points{', as a function' * as_function}"
    report(work, first, took, "curve_fit", peer_took, mse / np.mean((theirs(x, *params) - y) ** 2))
    if points >= 1e6:
        with jax.enable_x64(True):
            compiled = jax.jit(optimistix_fit(function(jnp)))
            (*_, peer_mse), _, peer_took = clock(lambda: jax.device_get(compiled(start, x, y)), 1)
        report(work, first, took, "optimistix", peer_took, mse / peer_mse)


def linear(rows, columns):
    from sklearn.linear_model import LinearRegression

    random = np.random.default_rng(0)
    x = random.normal(size=(rows, columns))
    y = x @ random.normal(size=columns) + random.normal(size=rows)
    init = {"w": np.zeros(columns), "b": 0}
    fit, first, took = clock(lambda: jaxgd.fit(lambda X, w, b: X @ w + b, x, y, init=init, starts=1))
    peer, _, peer_took = clock(lambda: LinearRegression().fit(x, y), 2)
    excess = fit.mse / np.mean((peer.predict(x) - y) ** 2)
    report(f"linear, {rows:,} × {columns}", first, took, "LinearRegression", peer_took, excess)


def main():
    for name, points in (("Gaussian peak", 200), ("decay", 30), ("damped wave", 1500), ("decay", 40_000)):
        compare(name, points, 200_000 // points + 10)
    compare("Gaussian peak", 200, 300, as_function=True)
    compare("Gaussian peak", 10_000_000, 3)
    compare("damped wave", 2_000_000, 3)
    linear(1_000_000, 50)
    linear(200_000, 8)


if __name__ == "__main__":
    main()
