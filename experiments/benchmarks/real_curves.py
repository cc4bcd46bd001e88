"""Batches of noisy or nearly degenerate curves, with default settings, against a loop over curve_fit.

Both start from the middle of each range, and jaxgd also from nothing: `real_curves.py [start] [none] [NAME ...]`.
"""

import statistics
import sys
import warnings

import numpy as np
from scipy.optimize import OptimizeWarning, curve_fit
from timing import clock, seconds

import jaxgd

CURVES, LOOPED = 20_000, 600
NAMES = {"exp": np.exp, "sin": np.sin, "cos": np.cos, "abs": np.abs, "sqrt": np.sqrt}
PEAK = "a*exp(-(x - m)**2/(2*s**2)) + c"

# The formula, the points, the noise, and the range of each parameter, on x from 0.05 to 10.
FAMILIES = {
    "strong peak": (PEAK, 64, 0.2, {"a": (5, 10), "m": (4.5, 5.5), "s": (0.8, 1.2), "c": (0, 1)}),
    "weak peak": (PEAK, 64, 0.3, {"a": (0.3, 1.5), "m": (4.5, 5.5), "s": (0.8, 1.2), "c": (0, 1)}),
    "diffusion MRI": (
        "s*(f*exp(-x*p) + (1 - f)*exp(-x*d))",
        16,
        0.02,
        {"s": (0.9, 1.1), "f": (0.1, 0.3), "p": (1.5, 4), "d": (0.05, 0.15)},
    ),
    "Ramsey fringes": (
        "a*exp(-x/t)*cos(w*x + p) + c",
        100,
        0.1,
        {"a": (0.8, 1.2), "t": (4, 8), "w": (2.9, 3.1), "p": (-0.3, 0.3), "c": (0, 0.2)},
    ),
    "dose-response": (
        "b + (t - b)/(1 + (e/x)**h)",
        12,
        0.05,
        {"b": (0, 0.2), "t": (0.9, 1.1), "e": (2, 5), "h": (1.5, 3)},
    ),
    "enzyme kinetics": ("v*x/(k + x)", 10, 0.05, {"v": (0.8, 1.5), "k": (0.5, 3)}),
    "two lifetimes": (
        "a*exp(-x/t1) + b*exp(-x/t2) + c",
        128,
        0.02,
        {"a": (0.5, 1), "t1": (0.3, 0.6), "b": (0.3, 0.8), "t2": (2, 3.5), "c": (0, 0.05)},
    ),
    "inversion recovery": ("a*(1 - b*exp(-x/t))", 10, 0.04, {"a": (0.8, 1.2), "b": (1.7, 2), "t": (0.8, 2.5)}),
    "ODMR doublet": (
        "c - a1/(1 + ((x - m1)/g)**2) - a2/(1 + ((x - m2)/g)**2)",
        120,
        0.02,
        {"c": (0.95, 1.05), "a1": (0.1, 0.2), "m1": (3.6, 4.2), "g": (0.4, 0.6), "a2": (0.1, 0.2), "m2": (5.8, 6.4)},
    ),
    "qPCR": ("f/(1 + exp(-(x - m)/k)) + b", 40, 0.02, {"f": (0.8, 1.5), "m": (4, 7), "k": (0.3, 0.6), "b": (0, 0.1)}),
    "stretched echo": (
        "a*exp(-(x/t)**n) + c",
        50,
        0.04,
        {"a": (0.8, 1.2), "t": (2.5, 5), "n": (1, 2.5), "c": (0, 0.1)},
    ),
}


def compare(name, modes):
    """The ratio in each mode."""
    formula, points, noise, ranges = FAMILIES[name]
    function = eval(f"lambda x, {', '.join(ranges)}: {formula}", NAMES)
    random, x = np.random.default_rng(0), np.linspace(0.05, 10, points)
    limits = np.transpose(list(ranges.values()))
    y = function(x, *random.uniform(*limits, (CURVES, len(ranges))).T[:, :, None])
    y += noise * random.normal(size=y.shape)

    def peer(row):
        try:
            return np.sum((function(x, *curve_fit(function, x, row, limits.mean(axis=0))[0]) - row) ** 2)
        except RuntimeError:
            return np.inf

    rss, _, took = clock(lambda: np.array([peer(row) for row in y[:LOOPED]]), 1)
    each = took / LOOPED - clock(lambda: np.sum((function(x, *limits[0]) - y[0]) ** 2), 50)[2]
    line, ratios = f"{name:19} curve_fit {seconds(each):>7}", {}
    for mode in modes:
        init = dict(zip(ranges, limits.mean(axis=0), strict=True)) if mode == "start" else None

        def ours(init=init):
            fits = jaxgd.fit_many(formula, x, y, init=init)
            return fits, fits.params, fits.stderr

        (fits, *_), _, took = clock(ours, 2)
        worse = np.sum((fits.rss[:LOOPED] > rss * (1 + 1e-6)) & ~fits.doubtful[:LOOPED])
        ratios[mode] = each * CURVES / took
        line += f" | {mode} {ratios[mode]:5.1f}×, {fits.doubtful.mean():5.1%} in doubt, {worse} worse unflagged"
    print(line, flush=True)
    return ratios


def main(*chosen):
    for category in jaxgd.FitWarning, OptimizeWarning, RuntimeWarning:
        warnings.simplefilter("ignore", category)
    modes = [mode for mode in ("start", "none") if mode in chosen] or ["start", "none"]
    found = [compare(name, modes) for name in [name for name in FAMILIES if name in chosen] or FAMILIES]
    for mode in modes:
        ratios = [each[mode] for each in found]
        print(f"{mode}: geometric mean {statistics.geometric_mean(ratios):.1f}×, worst {min(ratios):.1f}×")


if __name__ == "__main__":
    main(*sys.argv[1:])
