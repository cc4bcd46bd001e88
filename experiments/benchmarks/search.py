"""How often a fit with no guess finds the best minimum, on generated problems: `search.py [COUNT [FIRST_SEED]]`."""

import statistics
import sys
import warnings

from problems import FAMILIES, generate
from timing import clock, seconds

import jaxgd


def main(count=20, first_seed=1000):
    warnings.simplefilter("ignore", jaxgd.FitWarning)
    missed = 0
    for family in FAMILIES:
        times, failures = [], []
        for seed in range(first_seed, first_seed + count):
            problem = generate(family, seed)
            fit, took, _ = clock(lambda p=problem: jaxgd.fit(p.formula, p.x, p.y), 0)
            times.append(took)
            failures += [seed] * (not fit.rss <= 1.0001 * problem.rss)
        missed += len(failures)
        print(
            f"{family}: {count - len(failures)} of {count}, median {seconds(statistics.median(times))}",
            *failures,
            flush=True,
        )
    total = count * len(FAMILIES)
    print(f"Solved {total - missed} of {total}: {1 - missed / total:.1%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
