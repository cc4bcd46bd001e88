"""How fast intervals are beside lmfit and curve_fit, and how often the 95% ones hold the truth."""

import warnings

import lmfit
import numpy as np
from scipy.optimize import curve_fit
from timing import MODELS, clock, report, simulate

import jaxgd

RESAMPLES, CURVES = 2000, 2000
DECAY = MODELS["decay"][0]


def speed(name):
    formula, maker, ranges = MODELS[name]
    function, (x, (y,), (start,)) = maker(np), simulate(name, 1, 100)
    fit = jaxgd.fit(formula, x, y, init=dict(zip(ranges, start, strict=True)))
    theirs = lmfit.Model(function).fit(y, x=x, **fit.params)
    peer = clock(lambda: theirs.conf_interval(sigmas=[0.95]))[2]
    report(f"profile of a {name}", *clock(fit.confint)[1:], "lmfit", peer)

    best, random = list(fit.params.values()), np.random.default_rng(0)
    curve, left = fit.predict(), fit.residuals
    peer = clock(lambda: [curve_fit(function, x, curve + random.choice(left, 100), best) for _ in range(RESAMPLES)], 1)
    ours = clock(lambda: fit.confint(method="bootstrap", resamples=RESAMPLES))
    report(f"{RESAMPLES:,} resamples of a {name}", *ours[1:], "curve_fit", peer[2])


def coverage(name, rows, draw, a=3.0, **options):
    """`draw` gives noisy y from a function of x. A curve, a new y and its x are tried a fifth of the way along."""
    truth, x, at = {"a": a, "tau": 2.0, "c": 1.0}, np.linspace(0, 10, rows), rows // 5
    curve, every_x = lambda x: a * np.exp(-x / 2) + 1, np.tile(x, (CURVES, 1))
    fits = jaxgd.fit_many(DECAY, x, draw(curve, every_x), init=truth, **options)
    own = {key: options[key][at] for key in ("sigma", "weights") if np.ndim(options.get(key)) == 1}
    new = draw(lambda _: curve(every_x), every_x)[:, at]

    def held(low, high, value):
        return np.mean((low <= value) & (value <= high), where=~np.isnan(low))

    found = {}
    for method in "profile", "wald", "bootstrap":
        limits = fits.confint(method=method, resamples=199)
        found[method] = np.mean([held(*limits[key], value) for key, value in truth.items()])
    found["derive"] = held(*fits.derive("a*tau")[2:], 2 * a)
    found["invert"] = held(*np.hstack([fit.invert([y], **own)[2:] for fit, y in zip(fits, new, strict=True)]), x[at])
    found["curve"] = held(*np.transpose([fit.interval(x[at]) for fit in fits]), curve(x[at]))
    found["new y"] = held(*np.transpose([fit.interval(x[at], kind="prediction", **own) for fit in fits]), new)
    print(f"{name}: {', '.join(f'{kind} {100 * share:.1f}' for kind, share in found.items())}", flush=True)


def main():
    for name in MODELS:
        speed(name)
    warnings.simplefilter("ignore", jaxgd.FitWarning)
    random, sigma = np.random.default_rng(0), np.linspace(0.15, 0.03, 30)
    matrix = 0.01 * 0.6 ** np.abs(np.subtract.outer(np.arange(30), np.arange(30)))

    def outliers(f, x):
        return random.normal(f(x), np.where(random.random(x.shape) < 0.1, 1, 0.1))

    coverage("8 rows", 8, lambda f, x: random.normal(f(x), 0.1))
    coverage("weights", 30, lambda f, x: random.normal(f(x), sigma), weights=sigma**-2)
    coverage("sigma", 30, lambda f, x: random.normal(f(x), sigma), sigma=sigma)
    coverage("covariance", 30, lambda f, x: random.multivariate_normal(f(x)[0], matrix, CURVES), sigma=matrix)
    coverage("sigma_x", 30, lambda f, x: random.normal(f(random.normal(x, 0.1)), 0.05), sigma=0.05, sigma_x=0.1)
    coverage("counts", 100, lambda f, x: random.poisson(f(x)), a=10.0, loss="poisson")
    coverage("huber", 40, outliers, loss="huber")
    coverage("huber with sigma", 40, outliers, loss="huber", sigma=0.1)
    coverage("cauchy", 40, outliers, loss="cauchy")


if __name__ == "__main__":
    main()
