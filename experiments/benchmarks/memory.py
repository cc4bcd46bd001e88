"""Do memory and memory maps level off over many different models and lengths? It needs Linux, which limits the maps."""

import argparse
import itertools
import os
import tempfile
import warnings
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import jaxgd

SHAPES = "exp(-x/b)", "b/(b + x)", "exp(-(x/b)**2)", "1/cosh(x/b)"
REPORTS = 10


def cases():
    """Each model and its number of rows, neither of which was seen before. One in six has to be compiled."""
    for number in itertools.count():
        rows, factor = 20 + number, 1 + number / 1000
        if number % 10 == 0:
            yield f"a*{SHAPES[number // 10 % len(SHAPES)]} + x/{number + 1000}", rows
        elif number % 14 == 1:  # it mixes rows, so each length has its own code
            yield (lambda x, a, b: a * jnp.exp(-(x - x.min()) / b)), rows
        else:
            yield closing_over(factor), rows


def closing_over(factor):
    return lambda x, a, b: a * jnp.exp(-factor * x / b)


def usage():
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    maps = Path("/proc/self/maps").read_text().count("\n")
    return f"{pages * os.sysconf('SC_PAGE_SIZE') / 1e6:,.0f} MB, {maps:,} maps"


def main(count):
    random = np.random.default_rng(0)
    warnings.simplefilter("ignore", jaxgd.FitWarning)  # some of the models do not suit the data
    for done, (model, rows) in enumerate(itertools.islice(cases(), count), 1):
        x = np.linspace(0, 10, rows)
        y = 3 * np.exp(-x / 2) + random.normal(0, 0.05, rows)
        jaxgd.fit(model, x, y, init={"a": 2, "b": 1.5}, starts=1)
        if done % max(count // REPORTS, 1) == 0:
            disk = sum(path.stat().st_size for path in Path(os.environ["XDG_CACHE_HOME"]).glob("*/*"))
            print(f"after {done:,} models: {usage()}, {disk / 1e6:.0f} MB on disk", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=1000, help="of models")
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        main(parser.parse_args().count)
