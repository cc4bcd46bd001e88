"""How soon and how often a sum of many like terms is found with no guess: `sums.py [COUNT [NAME ...]]`."""

import statistics
import sys
import time
import warnings

import numpy as np
from problems import GAUSSIAN, LORENTZIAN, solved_from, summed

import jaxgd

X = np.linspace(0, 100, 1000)


def peaks(random, count, widths):
    """Each centre lies anywhere in the middle of its share of the range, so that neighbours often overlap."""
    centres = 5 + 90 * (np.arange(count) + random.uniform(0.15, 0.85, count)) / count
    rows = zip(random.uniform(1, 5, count), centres, random.uniform(*widths, count) * 90 / count, strict=True)
    return {f"{name}{k}": value for k, row in enumerate(rows, 1) for name, value in zip("ams", row, strict=True)}


def waves(random, count):
    rows = zip(*(random.uniform(*ends, count) for ends in ((0.5, 3), (0.2, 6), (-3, 3))), strict=True)
    return {f"{name}{k}": value for k, row in enumerate(rows, 1) for name, value in zip("awp", row, strict=True)}


SUMS = {
    "6 Gaussians": (summed(GAUSSIAN, 6) + " + b*x", lambda random: peaks(random, 6, (0.1, 0.3)) | {"b": 0.01}),
    "11 Lorentzians": (summed(LORENTZIAN, 11) + " + b*x", lambda random: peaks(random, 11, (0.1, 0.3)) | {"b": 0.01}),
    "20 Gaussians": (summed(GAUSSIAN, 20) + " + b*x", lambda random: peaks(random, 20, (0.1, 0.3)) | {"b": 0.01}),
    "4 sines": (summed("a#*sin(w#*x + p#)", 4), lambda random: waves(random, 4)),
}


def generate(name, seed):
    formula, draw = SUMS[name]
    random = np.random.default_rng([seed, *name.encode()])
    return solved_from(formula, X, draw(random) | {"c": 1.0}, random, random.uniform(0.005, 0.02))


def main(count=10, *names):
    warnings.simplefilter("ignore", jaxgd.FitWarning)
    for name in names or SUMS:
        times, solved = [], 0
        for seed in range(int(count)):
            problem, began = generate(name, seed), time.process_time()
            solved += jaxgd.fit(problem.formula, problem.x, problem.y).rss <= 1.0001 * problem.rss
            times.append(time.process_time() - began)
        again = statistics.median(times[1:] or times)
        print(f"{name}: {solved} of {count}, first call {times[0]:.1f} CPU s, then {again:.2f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
