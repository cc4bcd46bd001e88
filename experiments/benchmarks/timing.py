"""What the benchmarks share: models, a clock and a line of results."""

import time

import numpy as np

# The formula, the same as a function of an array library, and the range of each true parameter on x from 0 to 10.
MODELS = {
    "Gaussian peak": (
        "a*exp(-(x - m)**2/(2*s**2)) + c",
        lambda xp: lambda x, a, m, s, c: a * xp.exp(-((x - m) ** 2) / (2 * s**2)) + c,
        {"a": (1, 3), "m": (3, 7), "s": (0.5, 1.2), "c": (0.1, 1)},
    ),
    "decay": (
        "a*exp(-x/tau) + c",
        lambda xp: lambda x, a, tau, c: a * xp.exp(-x / tau) + c,
        {"a": (1, 3), "tau": (1, 3), "c": (0.1, 1)},
    ),
    "damped wave": (
        "a*exp(-k*x)*cos(w*x + p) + c",
        lambda xp: lambda x, a, k, w, p, c: a * xp.exp(-k * x) * xp.cos(w * x + p) + c,
        {"a": (1, 3), "k": (0.1, 0.3), "w": (1, 2), "p": (0.2, 1), "c": (0.1, 1)},
    ),
}


def simulate(name, curves, points, seed=0):
    """x, a row of y for each curve, and a row of starting values for each that is about 10% off."""
    _, function, ranges = MODELS[name]
    random = np.random.default_rng(seed)
    truth = random.uniform(*np.transpose(list(ranges.values())), (curves, len(ranges)))
    x, y = np.linspace(0, 10, points), random.normal(0, 0.05, (curves, points))
    for start in range(0, curves, 10_000):
        y[start : start + 10_000] += function(np)(x, *truth[start : start + 10_000].T[:, :, None])
    return x, y, truth * random.uniform(0.9, 1.1, truth.shape)


def clock(work, repeats=3):
    """The result, the seconds of the first call, and the least seconds of the later ones."""
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return result, times[0], min(times[1:] or times)


def seconds(value):
    return f"{value:.3g} s" if value >= 0.1 else f"{value * 1e3:.3g} ms" if value >= 1e-3 else f"{value * 1e6:.3g} µs"


def report(work, first, ours, peer, theirs, excess=None):
    """`excess` is our MSE over the peer's, at worst."""
    check = "" if excess is None else f"; our MSE over theirs is at most {excess:.7f}"
    print(
        f"{work}: {seconds(ours)} (first call {seconds(first)}); {peer} {seconds(theirs)}; {theirs / ours:.1f}×{check}"
    )


def optimistix_fit(function):
    """Levenberg–Marquardt from optimistix, giving the parameters, their standard errors and the MSE."""
    import jax
    import jax.numpy as jnp
    import optimistix

    def fit(start, x, y):
        def residuals(params, _=None):
            return function(x, *params) - y

        solver = optimistix.LevenbergMarquardt(rtol=1e-8, atol=1e-8)
        params = optimistix.least_squares(residuals, solver, start, throw=False).value
        slopes, mse = jax.jacfwd(residuals)(params), jnp.mean(residuals(params) ** 2)
        return params, jnp.sqrt(jnp.diag(jnp.linalg.inv(slopes.T @ slopes)) * mse), mse

    return fit
