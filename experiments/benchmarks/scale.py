"""Peak memory, and the time at ten times the size. Each size runs in a process of its own."""

import resource
import subprocess
import sys

from timing import MODELS, clock, seconds, simulate


def measure(curves, points):
    import jaxgd

    formula, _, ranges = MODELS["Gaussian peak"]
    x, y, starts = simulate("Gaussian peak", curves, points)
    fit, y, starts = (jaxgd.fit, y[0], starts[0]) if curves == 1 else (jaxgd.fit_many, y, starts.T)
    init = dict(zip(ranges, starts, strict=True))
    took = clock(lambda: fit(formula, x, y, init=init, starts=1).rss, 2)[2]
    data, peak = (x.nbytes + y.nbytes) / 1e6, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(f"{curves:,} × {points:,} points: {seconds(took)}, {peak:,.0f} MB at peak for {data:,.0f} MB of data")


def main():
    for size in ((1, 10**6), (1, 10**7), (10**5, 64), (10**6, 64)):
        subprocess.run([sys.executable, __file__, *map(str, size)], check=True)


if __name__ == "__main__":
    measure(*map(int, sys.argv[1:])) if sys.argv[1:] else main()
