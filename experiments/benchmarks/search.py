"""How often a fit with no guess finds the best minimum: `search.py [new] [COUNT [FIRST_SEED [FAMILY ...]]]`."""

import statistics
import sys
import warnings

from new_problems import NEW_FAMILIES
from problems import FAMILIES, generate
from timing import clock, seconds

import jaxgd


def main(families, count=20, first_seed=1000, *chosen):
    warnings.simplefilter("ignore", jaxgd.FitWarning)
    misses, seeds = [], range(int(first_seed), int(first_seed) + int(count))
    for family in chosen or families:
        times, own = [], []
        for seed in seeds:
            problem = generate(family, seed, families)
            fit, took, _ = clock(lambda p=problem: jaxgd.fit(p.formula, p.x, p.y), 0)
            times.append(took)
            if not fit.rss <= 1.0001 * problem.rss:
                own.append(f"[{seed}: {fit.rss / problem.rss:.3f} times the RSS{'' if fit.warnings else ', silent'}]")
        misses += own
        print(
            f"{family}: {len(seeds) - len(own)} of {count}, median {seconds(statistics.median(times))}",
            *own,
            flush=True,
        )
    total, silent = len(seeds) * len(chosen or families), sum("silent" in miss for miss in misses)
    print(f"Solved {total - len(misses)} of {total}: {1 - len(misses) / total:.1%}. Missed in silence: {silent}")


if __name__ == "__main__":
    new = sys.argv[1:2] == ["new"]
    main(NEW_FAMILIES if new else FAMILIES, *sys.argv[1 + new :])
