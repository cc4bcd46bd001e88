"""What the experiments share: float64, the blog's data and its line, and where a figure goes."""

import argparse
import sys
from pathlib import Path

import jax
import numpy as np
from matplotlib import cycler, rcParams
from matplotlib.figure import Figure

from jaxgd import plot

BLOG = Path(__file__).parent / "data" / "blog.csv"
VIEWS, USERS = np.loadtxt(BLOG, delimiter=",", skiprows=1).T
START = {"a": 1.0, "b": 1.0}
# The rates that the blog's author found by hand.
RATES = {"a": 2e-7, "b": 2e-3}


def line(params, x):
    return params["a"] * x + params["b"]


def begin(question, width, height):
    """Read the command line and turn float64 on. Returns an empty figure, and a function that saves it."""
    parser = argparse.ArgumentParser(description=question)
    parser.add_argument("--out", type=Path, default=Path("figures"), help="folder for the PNG (default: figures)")
    path = parser.parse_args().out / f"{Path(sys.argv[0]).stem}.png"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot write to {path.parent}: {error.strerror}")
    jax.config.update("jax_enable_x64", True)
    rcParams.update({"axes.prop_cycle": cycler(color=plot.COLOURS), "axes.titlesize": 11, "legend.fontsize": "small"})
    figure = Figure(figsize=(width, height), layout="constrained")

    def save():
        figure.savefig(path, dpi=100)
        print(f"Saved {path}", file=sys.stderr)

    return figure, save
