"""Generates fitting problems with known answers, in random units and with random offsets."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.special import erf, j0, voigt_profile
from scipy.stats import exponnorm

NAMES = {"exp": np.exp, "sin": np.sin, "cos": np.cos, "tanh": np.tanh, "log": np.log, "pi": np.pi, "erf": erf}
NAMES |= {"where": np.where, "maximum": np.maximum, "sqrt": np.sqrt, "abs": np.abs, "j0": j0}
NAMES["voigt"] = lambda x, area, center, sigma, gamma: area * voigt_profile(x - center, abs(sigma), abs(gamma))
NAMES["emg"] = lambda x, area, center, sigma, rate: area * exponnorm.pdf(x, 1 / abs(sigma * rate), center, abs(sigma))


class Problem(NamedTuple):
    formula: str
    x: np.ndarray
    y: np.ndarray
    truth: dict
    rss: float  # of SciPy's fit from the true values


class Frame:
    """Where the data lies, and draws of each kind of parameter in its units."""

    def __init__(self, random, shifted):
        self.random = random
        self.span, self.height = 10 ** random.uniform(-9, 9, 2)
        self.origin = 0.0
        if shifted and random.random() < 0.5:
            years, timestamps = (1950.0, random.uniform(20, 70)), (1.7e9, 10 ** random.uniform(3, 7))
            self.origin, self.span = [years, timestamps, (self.span * random.uniform(-3, 30), self.span)][
                random.integers(3)
            ]

    def between(self, low, high):
        return float(np.exp(self.random.uniform(np.log(low), np.log(high))))

    def place(self, low=0.15, high=0.85):
        return self.origin + self.span * self.random.uniform(low, high)

    def length(self, low, high):
        return self.span * self.between(low, high)

    def size(self, signed=True):
        return self.height * self.between(0.4, 2) * (-1 if signed and self.random.random() < 0.3 else 1)

    def level(self):
        return self.height * self.random.uniform(-3, 3)

    def peaks(self, count):
        centres = np.linspace(0.1, 0.9, 2 * count + 1)[1::2] + self.random.uniform(-0.25, 0.25, count) / count
        truth = {}
        for k, centre in enumerate(centres, 1):
            truth |= {f"a{k}": self.size(count == 1), f"m{k}": self.origin + self.span * centre}
            truth[f"s{k}"] = self.length(0.015, 0.15 / count)
        return truth | {"c": self.level()}


def summed(term, count):
    return " + ".join(term.replace("#", str(k)) for k in range(1, count + 1)) + " + c"


def wave(f):
    return {"a": f.size(), "w": 2 * np.pi / f.length(0.06, 0.7), "phi": f.random.uniform(-3, 3), "c": f.level()}


GAUSSIAN, LORENTZIAN = "a#*exp(-(x - m#)**2/(2*s#**2))", "a#/(1 + ((x - m#)/s#)**2)"

# The formula, whether x may have an offset, how x is spaced, and the true parameters.
FAMILIES = {
    "one peak": (summed(GAUSSIAN, 1), True, "even", lambda f: f.peaks(1)),
    "two peaks": (summed(GAUSSIAN, 2), True, "even", lambda f: f.peaks(2)),
    "three peaks": (summed(GAUSSIAN, 3), True, "even", lambda f: f.peaks(3)),
    "three Lorentzians": (summed(LORENTZIAN, 3), True, "even", lambda f: f.peaks(3)),
    "overlapping peaks on a decay": (
        summed(GAUSSIAN, 3).replace(" c", " c*exp(-k*x)"),
        False,
        "even",
        lambda f: (
            f.peaks(3)
            | {f"s{k}": f.length(0.05, 0.13) for k in (1, 2, 3)}
            | {"c": 2 * f.size(False), "k": 1 / f.length(0.1, 0.5)}
        ),
    ),
    "peak on a slope": ("b*x + " + summed(GAUSSIAN, 1), True, "even", lambda f: f.peaks(1) | {"b": f.size() / f.span}),
    "decay": ("a*exp(-x/tau) + c", False, "even", lambda f: {"a": f.size(), "tau": f.length(0.03, 1), "c": f.level()}),
    "growth from an offset": (
        "a*exp(k*x) + c",
        True,
        "even",
        lambda f: {
            "k": (k := min(f.between(1, 4) / f.span, 200 / max(abs(f.origin), f.span))),
            "a": f.size() * np.exp(-k * f.place(1, 1)),
            "c": f.level(),
        },
    ),
    "two decays": (
        "a*exp(-k1*x) + b*exp(-k2*x)",
        False,
        "even",
        lambda f: {"a": f.size(False), "k1": 1 / f.length(0.02, 0.08), "b": f.size(False), "k2": 1 / f.length(0.3, 1)},
    ),
    "stretched decay": (
        "a*exp(-(x/tau)**b)",
        False,
        "even",
        lambda f: {"a": f.size(), "tau": f.length(0.1, 0.5), "b": f.between(0.4, 3)},
    ),
    "logistic": (
        "a/(1 + exp(-k*(x - x0))) + c",
        True,
        "even",
        lambda f: {"a": f.size(), "k": 1 / f.length(0.015, 0.12), "x0": f.place(0.25, 0.75), "c": f.level()},
    ),
    "Gompertz": (
        "a*exp(-exp(-(x - x0)/w))",
        True,
        "even",
        lambda f: {"a": f.size(), "x0": f.place(0.2, 0.6), "w": f.length(0.03, 0.2)},
    ),
    "dose-response": (
        "lo + (hi - lo)/(1 + (x/k)**n)",
        False,
        "logarithmic",
        lambda f: {"lo": (lo := f.level()), "hi": lo + f.size(), "k": f.length(0.003, 0.1), "n": f.between(0.7, 3)},
    ),
    "Hill": (
        "v*x**n/(k**n + x**n)",
        False,
        "even",
        lambda f: {"v": f.size(), "n": f.between(0.8, 4), "k": f.length(0.05, 0.5)},
    ),
    "power law": (
        "a*x**b + c",
        False,
        "logarithmic",
        lambda f: {
            "b": (b := f.between(0.3, 3) * f.random.choice([-0.3, 1])),
            "a": f.size() / f.span**b,
            "c": f.level(),
        },
    ),
    "sine": ("a*sin(w*x + phi) + c", True, "even", wave),
    "sine by period": (
        "a*cos(2*pi*(x - x0)/T) + c",
        True,
        "even",
        lambda f: {"a": f.size(), "x0": f.place(), "T": f.length(0.06, 0.7), "c": f.level()},
    ),
    "damped sine": ("a*exp(-x/tau)*cos(w*x + phi) + c", False, "even", lambda f: wave(f) | {"tau": f.length(0.15, 2)}),
    "two sines": (
        "a*sin(w*x + phi) + b*sin(v*x + psi) + c",
        False,
        "even",
        lambda f: wave(f) | {"b": f.size(), "v": 2 * np.pi / f.length(0.06, 0.7), "psi": f.random.uniform(-3, 3)},
    ),
    "breakpoint": (
        "c + b*(x - x0) + d*maximum(x - x0, 0)",
        True,
        "even",
        lambda f: {"c": f.level(), "b": f.size() / f.span, "x0": f.place(), "d": 3 * f.size() / f.span},
    ),
    "ramp to a plateau": (
        "where(x < x0, c + b*(x - x0), c)",
        True,
        "even",
        lambda f: {"x0": f.place(0.25, 0.8), "c": f.level(), "b": f.size() / f.span},
    ),
}


def generate(family, seed, families=FAMILIES):
    formula, shifted, spacing, draw = families[family]
    random = np.random.default_rng([seed, *family.encode()])
    frame = Frame(random, shifted)
    count = int(random.integers(70, 250))
    unit = np.linspace(0, 1, count) if random.random() < 0.6 else np.sort(random.random(count))
    x = frame.origin + frame.span * (1e-4 ** (1 - unit) if spacing == "logarithmic" else unit)
    return solved_from(formula, x, draw(frame), random, frame.between(0.002, 0.06))


def solved_from(formula, x, truth, random, level):
    """The problem with noise of this part of the curve's range."""
    code = compile(formula, "formula", "eval")

    def curve(values):
        return eval(code, NAMES | {"x": x} | dict(zip(truth, values, strict=True)))

    start = np.array(list(truth.values()))
    with np.errstate(all="ignore"):
        clean = curve(start)
        noise = np.ptp(clean) * level
        y = clean + noise * random.normal(size=len(x))
        # Each parameter in units of the change that moves the curve by the noise.
        nudges = np.diag(np.abs(start) * 1e-11)
        units = np.array(
            [
                n.sum()
                * noise
                / (np.std(curve(start + n) - clean) + np.abs(np.mean(curve(start + n) - clean)) + 1e-300)
                for n in nudges
            ]
        )
        best = least_squares(
            lambda z: (curve(start + (z - 1) * units) - y) / noise, np.ones(len(start)), diff_step=1e-3
        )
    return Problem(formula, x, y, truth, 2 * best.cost * noise**2)
