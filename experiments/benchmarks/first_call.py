"""The first fit of a fresh process, as a share of optimistix's. Imports are left out on both sides."""

import os
import statistics
import subprocess
import sys
import tempfile

from timing import seconds

PEAK = "a{0}*exp(-(x - m{0})**2/(2*s{0}**2))"
PEAKS = {"a1": 3, "m1": 2, "s1": 0.4, "a2": 2, "m2": 5, "s2": 0.6, "a3": 4, "m3": 8, "s3": 0.5, "c": 1}
MODELS = {
    "v*x/(k + x)": {"v": 3, "k": 2},
    "a*exp(-x/tau) + c": {"a": 3, "tau": 2, "c": 1},
    "a*exp(-k*x)*cos(w*x + p) + c": {"a": 2, "k": 0.2, "w": 1.5, "p": 0.5, "c": 1},
    " + ".join([*map(PEAK.format, "123"), "c"]): PEAKS,
}
SCRIPT = """
import time, jax, jax.numpy as jnp, numpy as np
formula, true = {formula!r}, {true!r}
x = np.linspace(0, 10, 100)
y = eval(formula, vars(np) | true | dict(x=x)) + np.random.default_rng(0).normal(0, 0.05, len(x))
init = {{name: 1.05 * value for name, value in true.items()}}
{imports}
began = time.perf_counter()
{work}
print(time.perf_counter() - began, float(mse))
"""
OURS = "from jaxgd import fit", "found = fit(formula, x, y, init={}); found.stderr; mse = found.mse"
THEIRS = (
    "import optimistix; from timing import optimistix_fit; jax.config.update('jax_enable_x64', True)",
    "curve = lambda x, *values: eval(formula, vars(jnp) | dict(zip(true, values), x=x))\n"
    "*_, mse = jax.device_get(jax.jit(optimistix_fit(curve))(np.array(list(init.values())), x, y))",
)


def run(formula, imports, work, cache):
    """The seconds and the MSE."""
    script = SCRIPT.format(formula=formula, true=MODELS[formula], imports=imports, work=work)
    environment = os.environ | {"XDG_CACHE_HOME": cache}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=os.path.dirname(__file__))
    return tuple(map(float, output.split()))


def main():
    shares = {}
    for formula, true in MODELS.items():
        theirs, best = run(formula, *THEIRS, "")
        print(f"{len(true)} parameters: optimistix {seconds(theirs)}", end="")
        for name, init in ("from init", "init"), ("with no guess", None):
            with tempfile.TemporaryDirectory() as cache:
                for label in name, f"{name}, run again":
                    took, mse = run(formula, OURS[0], OURS[1].format(init), cache)
                    shares.setdefault(label, []).append(took / theirs)
                    print(f"; {label} {took / theirs:.2f}{' (a poorer fit)' * (mse > 1.0001 * best)}", end="")
        print(flush=True)
    for label, each in shares.items():
        print(f"{label}: geometric mean {statistics.geometric_mean(each):.2f}, worst {max(each):.2f}")


if __name__ == "__main__":
    main()
