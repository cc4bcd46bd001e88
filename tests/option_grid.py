"""Seeded fits over a grid of models and options. As a script, it prints each one's answer to the last bit."""

import json
import warnings

import jax.numpy as jnp
import numpy as np
from scipy import stats

import jaxgd

X = np.linspace(0.1, 6, 36)
RANDOM = np.random.default_rng(7)
MEAN = 30 * np.exp(-X / 1.5) + 2
Y, COUNTS = MEAN + RANDOM.normal(0, 0.3, 36), RANDOM.poisson(MEAN - 1.9)
SIGMA, INIT = 0.2 + 0.03 * X, {"a": 20.0, "tau": 1.0, "c": 1.0}
DECAY = "a*exp(-x/tau) + c"


def translated(x, a, tau, c):
    return a * np.exp(-x / tau) + c


def native(x, a, tau, c):
    return a * jnp.exp(-(x - x[0]) / tau) + c


def on_host(x, a, tau, c):
    return a * stats.expon.sf(x, scale=tau) + c


CALLS = {
    "init": lambda: jaxgd.fit(DECAY, X, Y, init=INIT),
    "search": lambda: jaxgd.fit(DECAY, X, Y),
    "left side": lambda: jaxgd.fit("log(y) ~ a*x + b", X, Y, init={"a": 0, "b": 0}),
    "sigma and bounds": lambda: jaxgd.fit(DECAY, X, Y, init=INIT, sigma=SIGMA, bounds={"c": (0, 1.5)}),
    "weights and where": lambda: jaxgd.fit(DECAY, X, Y, weights=SIGMA**-2, where="x > 1"),
    "tie": lambda: jaxgd.fit(DECAY, X, Y, init={"a": 20, "tau": 1}, fixed={"c": "a/15"}),
    "huber": lambda: jaxgd.fit(DECAY, X, Y, init=INIT, loss="huber"),
    "poisson": lambda: jaxgd.fit(DECAY, X, COUNTS, init=INIT, loss="poisson"),
    "covariance": lambda: jaxgd.fit(DECAY, X, Y, init=INIT, sigma=0.1 * 0.5 ** np.abs(X - X[:, None])),
    "learning rate": lambda: jaxgd.fit("a*x + b", X, Y, learning_rate=0.01),
    "voigt": lambda: jaxgd.fit("voigt(x) + b", X, 5 / (1 + (X - 3) ** 2) + (Y - MEAN) / 9, init=VOIGT),
    "14 parameters": lambda: jaxgd.fit(lambda x, w: x @ w, np.cos(np.outer(X / 2, range(14))), Y, init=WEIGHTS),
    "translated": lambda: jaxgd.fit(translated, X, Y, init=INIT),
    "native": lambda: jaxgd.fit(native, X, np.where(X < 0.2, np.nan, Y), init=INIT),
    "host": lambda: jaxgd.fit(on_host, X, Y, init=INIT),
    "batch": lambda: jaxgd.fit_many(DECAY, X, [Y, 2 * Y, Y + 1]),
    "joint": lambda: jaxgd.fit_many(DECAY, X, [Y, 2 * Y, Y + 1], init=INIT, shared="tau"),
}
VOIGT, WEIGHTS = {"area1": 15, "center1": 3, "sigma1": 0.2, "gamma1": 1, "b": 0}, {"w": np.zeros(14)}


def answer(name):
    with warnings.catch_warnings(action="ignore"):
        fit = CALLS[name]()
    numbers = np.hstack([np.ravel(each) for each in (*fit.params.values(), *fit.stderr.values(), fit.rss, fit.steps)])
    return [*(number.hex() for number in numbers.tolist()), *fit.warnings]


if __name__ == "__main__":
    print(json.dumps({name: answer(name) for name in CALLS}))
