"""Many small fits, against a loop over curve_fit and a vmap of optimistix."""

import jax
import numpy as np
from scipy.optimize import curve_fit
from timing import MODELS, clock, optimistix_fit, report, simulate

import jaxgd

# The peers are timed on this many curves, and scaled up.
LOOPED, MAPPED = 2000, 20_000


def looped(name, x, y, starts):
    """Each curve's MSE, and the seconds for one."""
    function = MODELS[name][1](np)
    found, _, took = clock(lambda: [curve_fit(function, x, *pair)[0] for pair in zip(y, starts, strict=True)], 1)
    return np.mean((function(x, *np.transpose(found)[:, :, None]) - y) ** 2, axis=1), took / len(y)


def from_starts(name, curves, points):
    formula, _, ranges = MODELS[name]
    x, y, starts = simulate(name, curves, points)
    init = dict(zip(ranges, starts.T, strict=True))
    fits, first, ours = clock(lambda: jaxgd.fit_many(formula, x, y, init=init, starts=1))
    work = f"{curves:,} × {name} of {points} points ({curves / ours:,.0f} fits/s)"
    mse, each = looped(name, x, y[:LOOPED], starts[:LOOPED])
    report(work, first, ours, "curve_fit loop", each * curves, np.max(fits.mse[:LOOPED] / mse))
    count = min(curves, MAPPED if jax.default_backend() == "cpu" else 10 * MAPPED)
    with jax.enable_x64(True):
        mapped = jax.jit(jax.vmap(optimistix_fit(MODELS[name][1](jax.numpy)), (0, None, 0)))
        (*_, mse), _, took = clock(lambda: jax.device_get(mapped(starts[:count], x, y[:count])), 1)
    report(work, first, ours, "optimistix vmap", took / count * curves, np.max(fits.mse[:count] / mse))


def with_no_guess(curves=20_000):
    formula, function, _ = MODELS["Gaussian peak"]
    random, x = np.random.default_rng(1), np.linspace(0, 10, 64)
    truth = random.uniform([1, 0.5, 0.15, 0], [3, 9.5, 1, 1], (curves, 4))
    noise = random.normal(0, 0.1, (curves, 64))
    y = function(np)(x, *truth.T[:, :, None]) + noise
    fits, first, ours = clock(lambda: jaxgd.fit_many(formula, x, y), 2)
    right = np.mean(fits.mse <= np.mean(noise**2, axis=1))
    each = looped("Gaussian peak", x, y[:LOOPED], truth[:LOOPED])[1]
    report(
        f"{curves:,} scattered peaks, no guess, {right:.2%} right",
        first,
        ours,
        "curve_fit from the truth",
        each * curves,
    )


def main():
    scale = 1 if jax.default_backend() == "cpu" else 10
    from_starts("Gaussian peak", 100_000 * scale, 64)
    from_starts("decay", 50_000 * scale, 25)
    from_starts("damped wave", 5000 * scale, 500)
    with_no_guess()


if __name__ == "__main__":
    main()
