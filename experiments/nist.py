"""How many digits of NIST's certified answers does jaxgd get, beside SciPy and lmfit, all with default settings?

Give it a folder of the .dat files of NIST's 27 nonlinear regression problems. They are published at
https://www.itl.nist.gov/div898/strd/nls/nls_main.shtml, each under "Data File (ASCII Format)".
"""

import argparse
import importlib.util
import json
import re
import statistics
import time
import warnings
from pathlib import Path

import numpy as np
from scipy.optimize import curve_fit

import jaxgd


def read_problem(path):
    """The model, the two starts and the certified values of one of NIST's files, and its columns."""
    head, _, data = path.read_text().rpartition("Data:")
    names, *rows = data.strip().splitlines()
    left, right = re.search(r"^ *(y|log\[y\]) += (.*?)\+ +e *$", head, re.MULTILINE | re.DOTALL).groups()
    formula = " ".join(f"{left} ~ {right}".replace("[", "(").replace("]", ")").split())
    lines = re.findall(r"^ *(b\d+) += (.*)$", head, re.MULTILINE)
    values = np.array([numbers.split() for _, numbers in lines], float).T.tolist()
    *starts, params, stderr = (dict(zip(dict(lines), column, strict=True)) for column in values)
    rss = float(re.search(r"Residual Sum of Squares: *(\S+)", head)[1])
    case = {"name": path.stem, "formula": formula, "starts": starts, "params": params, "stderr": stderr, "rss": rss}
    return case, dict(zip(names.split(), np.loadtxt(rows).T, strict=True))


def digits(found, certified):
    """Of the worst parameter, from 0 to 11."""
    errors = [abs(found[name] - value) / (abs(value) or 1) for name, value in certified.items()]
    return float(np.nan_to_num(np.clip(-np.log10(np.max([*errors, 1e-11])), 0, 11)))


def in_numpy(case, table):
    """The formula as a function of the parameters, and its left side."""
    left, right = (compile(side.strip(), case["name"], "eval") for side in case["formula"].split("~"))
    names = vars(np) | {name: np.asarray(table[name]) for name in table}
    return lambda params: eval(right, names | params), eval(left, names)


def by_scipy(case, table, start):
    curve, y = in_numpy(case, table)
    found = curve_fit(lambda _, *values: curve(dict(zip(start, values, strict=True))), y, y, list(start.values()))[0]
    return dict(zip(start, found, strict=True))


def by_lmfit(case, table, start):
    import lmfit

    curve, y = in_numpy(case, table)
    return lmfit.minimize(
        lambda params: curve(params.valuesdict()) - y, lmfit.create_params(**start)
    ).params.valuesdict()


def peer_digits(peer, case, table, start):
    try:
        return digits(peer(case, table, start), case["params"])
    except (RuntimeError, ValueError):  # it gave up
        return 0.0


def nonlinear(paths):
    peers = {"curve_fit": by_scipy} | ({"lmfit": by_lmfit} if importlib.util.find_spec("lmfit") else {})
    scores, errors, searches = {name: [] for name in ["jaxgd", *peers]}, [], []
    print(f"{'digits':16}", *(f"{name:>10}" for name in [*scores, "its errors"]))
    for case, table in map(read_problem, paths):
        for number, start in enumerate(case["starts"], 1):
            fit = jaxgd.fit(case["formula"], table, init=start, starts=1)
            row = [
                digits(fit.params, case["params"]),
                *(peer_digits(peer, case, table, start) for peer in peers.values()),
            ]
            for column, score in zip(scores.values(), row, strict=True):
                column.append(score)
            row.append(digits(fit.stderr, case["stderr"]))
            errors += row[-1:] * (case["name"] != "Lanczos1")  # whose residuals are rounding
            print(f"{case['name']:14}{number:2}", *(f"{score:10.1f}" for score in row))
        for seed in range(5):
            began = time.perf_counter()
            rss = jaxgd.fit(case["formula"], table, seed=seed).rss
            searches.append((rss <= 1.0001 * case["rss"] + 1e-20, seed, time.perf_counter() - began))
    for name, column in scores.items():
        reached = sum(score >= 8 for score in column)
        print(f"{name}: {reached} of {len(column)} to 8 digits, mean {np.mean(column):.2f}, worst {min(column):.1f}")
    print(f"jaxgd's standard errors: worst {min(errors):.1f} digits")
    times = [took for _, seed, took in searches if seed]  # the first includes compiling
    solved = f"{sum(found for found, *_ in searches)} of {len(searches)} over 5 seeds"
    print(f"With no guess: {solved}, median {statistics.median(times):.3f} s, longest {max(times):.2f} s")


def linear(folder):
    print(f"\n{'digits':16}", *(f"{name:>10}" for name in ["from zeros", "no init", "lstsq"]))
    for case in json.loads((folder / "cases.json").read_text()):
        table = jaxgd.read_table(folder / f"{case['name']}.csv")
        names, (curve, y) = list(case["params"]), in_numpy(case, table)
        found = [jaxgd.fit(case["formula"], table, init=init).params for init in (dict.fromkeys(names, 0), None)]
        design = np.transpose([curve({name: float(name == one) for name in names}) for one in names])
        found.append(dict(zip(names, np.linalg.lstsq(design, y)[0], strict=True)))
        print(f"{case['name']:16}", *(f"{digits(params, case['params']):10.1f}" for params in found))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of NIST's .dat files")
    parser.add_argument("names", nargs="*", help="only these problems")
    parser.add_argument(
        "--linear",
        type=Path,
        help="also a folder of linear problems: NAME.csv for each, and cases.json with their name, formula and params",
    )
    given = parser.parse_args()
    paths = [path for path in sorted(given.folder.glob("*.dat")) if not given.names or path.stem in given.names]
    if not paths:
        parser.error(f"{given.folder} has no .dat file of these problems. --help says where to get them.")
    warnings.simplefilter("ignore", RuntimeWarning)
    nonlinear(paths)
    if given.linear:
        linear(given.linear)
