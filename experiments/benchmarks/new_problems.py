"""Families that were written after the search was, in the form of `problems.FAMILIES`."""

import numpy as np
from problems import summed


def many(f, count, extra):
    """Peaks by area, as the line shapes take them."""
    truth = f.peaks(count)
    for k in range(1, count + 1):
        truth[f"a{k}"] *= truth[f"s{k}"]
        truth |= extra(k, truth[f"s{k}"])
    return truth


def tone(f, k):
    return {f"a{k}": f.size(), f"w{k}": 2 * np.pi / f.length(0.06, 0.5), f"p{k}": f.random.uniform(-3, 3)}


def swept(f, low, high):
    return {"a": f.size(), "f": f.between(2, 8) / f.span, "k": f.between(low, high) / f.span**2}


NEW_FAMILIES = {
    "three Voigt lines": (
        summed("voigt(x, a#, m#, s#, g#)", 3),
        True,
        "even",
        lambda f: many(f, 3, lambda k, s: {f"g{k}": s * f.between(0.3, 1.5)}),
    ),
    "two tailing peaks": (
        summed("emg(x, a#, m#, s#, r#)", 2),
        True,
        "even",
        lambda f: many(f, 2, lambda k, s: {f"r{k}": f.between(0.3, 1) / s}),
    ),
    "five dips in a beam": (
        "c*(1 - " + " - ".join(f"a{k}/(1 + ((x - m{k})/s{k})**2)" for k in range(1, 6)) + ")",
        True,
        "even",
        lambda f: f.peaks(5) | {f"a{k}": f.between(0.2, 0.6) for k in range(1, 6)} | {"c": f.size(False)},
    ),
    "six lines of one width": (
        summed("a#*exp(-((x - m#)/s)**2)", 6),
        True,
        "even",
        lambda f: {name: w for name, w in f.peaks(6).items() if name[0] != "s"} | {"s": f.length(0.02, 0.05)},
    ),
    "peaks of both signs": (
        summed("a#*exp(-((x - m#)/s#)**2)", 4),
        True,
        "even",
        lambda f: f.peaks(4) | {f"a{k}": f.size() for k in range(1, 5)},
    ),
    "three ringing modes": (
        summed("a#*exp(-x/t#)*cos(w#*x + p#)", 3),
        False,
        "even",
        lambda f: (
            {"c": f.level()} | {n: w for k in (1, 2, 3) for n, w in (tone(f, k) | {f"t{k}": f.length(0.3, 2)}).items()}
        ),
    ),
    "chirp": (
        "a*sin(2*pi*(f*x + k*x**2) + p)",
        False,
        "even",
        lambda f: swept(f, 3, 10) | {"p": f.random.uniform(-3, 3)},
    ),
    "fading chirp": (
        "a*exp(-x/t)*cos(2*pi*(f*x + k*x**2)) + c",
        False,
        "even",
        lambda f: swept(f, 3, 10) | {"t": f.length(0.4, 2), "c": f.level()},
    ),
    "frequency modulation": (
        "a*sin(w*x + b*sin(v*x + q) + p)",
        False,
        "even",
        lambda f: (
            {"a": f.size(), "w": 2 * np.pi / f.length(0.06, 0.1), "v": 2 * np.pi / f.length(0.3, 0.8)}
            | {"b": f.between(1, 4), "q": f.random.uniform(-3, 3), "p": f.random.uniform(-3, 3)}
        ),
    ),
    "wave packet": (
        "a*exp(-((x - m)/s)**2)*cos(w*(x - m) + p) + c",
        True,
        "even",
        lambda f: (
            {"a": f.size(), "m": f.place(0.3, 0.7), "s": f.length(0.1, 0.25), "c": f.level()}
            | {"w": 2 * np.pi / f.length(0.06, 0.15), "p": f.random.uniform(-3, 3)}
        ),
    ),
    "Bessel fringes": (
        "a*j0(k*x)**2 + c",
        False,
        "even",
        lambda f: {"a": f.size(False), "k": f.between(5, 40) / f.span, "c": f.level()},
    ),
    "Fano resonance": (
        "a*(q + (x - m)/g)**2/(1 + ((x - m)/g)**2) + c",
        True,
        "even",
        lambda f: {
            "a": f.size(),
            "q": f.random.uniform(-3, 3),
            "m": f.place(),
            "g": f.length(0.02, 0.1),
            "c": f.level(),
        },
    ),
    "driven resonance": (
        "a/sqrt((w**2 - x**2)**2 + (g*x)**2)",
        False,
        "even",
        lambda f: {"a": f.size() * f.span**2, "w": f.place(0.3, 0.8), "g": f.length(0.02, 0.2)},
    ),
    "oral dose": (
        "ka/(V*(ka - ke))*(exp(-ke*x) - exp(-ka*x))",
        False,
        "even",
        lambda f: {"ka": 1 / f.length(0.02, 0.1), "ke": 1 / f.length(0.2, 0.8), "V": f.size(False)},
    ),
    "five-parameter logistic": (
        "d + (a - d)/(1 + (x/e)**h)**g",
        False,
        "logarithmic",
        lambda f: (
            {"d": (d := f.level()), "a": d + f.size(), "e": f.length(0.003, 0.03)}
            | {"h": f.between(1, 2.5), "g": f.between(0.6, 1.6)}
        ),
    ),
    "substrate inhibition": (
        "v*x/(k + x + x**2/i)",
        False,
        "logarithmic",
        lambda f: {"v": f.size(False), "k": f.length(0.002, 0.02), "i": f.length(0.1, 0.5)},
    ),
    "log-normal peak": (
        "a*exp(-(log(x/m)/s)**2) + c",
        False,
        "logarithmic",
        lambda f: {"a": f.size(), "m": f.length(0.002, 0.1), "s": f.between(0.3, 1.2), "c": f.level()},
    ),
    "season's rise and fall": (
        "a*(tanh((x - m)/s) - tanh((x - n)/u)) + c",
        True,
        "even",
        lambda f: (
            {"a": f.size(), "m": f.place(0.2, 0.4), "n": f.place(0.6, 0.8), "c": f.level()}
            | {"s": f.length(0.02, 0.08), "u": f.length(0.02, 0.08)}
        ),
    ),
}
