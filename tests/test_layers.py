"""Imports point down, and JAX's unstable interfaces stay in one file that a fit can do without."""

import ast
import json
import os
import subprocess
import sys

import pytest
from conftest import ROOT

PACKAGE = ROOT / "jaxgd"
LAYERS = (
    "docstrings messages names errors memory option_types option_checks numerics records backend core model data "
    "likelihood problem runtime solve search diagnostics policy inference options results pipeline landscape plot api "
    "scipy_compat cli __main__"
).split()
# `Fit.plot` and `Fits.plot` hand their result to the pictures, which they import only when they are called.
UPWARD = {("results.fit", "jaxgd.plot"), ("results.fits", "jaxgd.plot")}
UNSTABLE = "jax._src", "jax.experimental", "jax.lib", "jaxlib"
# The modules that run descents or serve only for that, and the few within them that hold nothing but records.
SOLVER = "core.descend core.loop runtime solve search policy pipeline api".split()
SOLVER_RECORDS = "solve.free_parameters", "solve.solution", "solve.tolerances"
SCRIPT = """
import json, numpy as np, jaxgd
from jaxgd.backend import unstable
x, model, init = np.linspace(0, 10, 50), "a*exp(-x/tau) + c", {"a": 2, "tau": 1, "c": 0}
Y = 3 * np.exp(-x / 2) + 1 + 0.05 * np.random.default_rng(0).normal(size=(100, 50))
fits = jaxgd.fit(model, x, Y[0], init=init), jaxgd.fit(model, x, Y[1]), jaxgd.fit_many(model, x, Y, init=init)
numbers = np.hstack([each[name] for fit in fits for each in (fit.params, fit.stderr) for name in init])
print(json.dumps([unstable.ENABLED, numbers.tolist()]))
"""


def modules():
    """Each module's name within the package, and all its nodes. The package's own __init__ gathers every layer."""
    for path in sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}):
        yield ".".join(path.relative_to(PACKAGE).with_suffix("").parts), list(ast.walk(ast.parse(path.read_bytes())))


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def within(name, package):
    return f"{name}.".startswith(f"{package}.")


def layer(name):
    return next(height for height, each in enumerate(LAYERS) if within(name, each))


def test_imports_point_down():
    upward = [
        (module, name)
        for module, nodes in modules()
        for name in imported(nodes)
        if name.startswith("jaxgd.") and name != "jaxgd.__version__"
        if layer(name.removeprefix("jaxgd.")) > layer(module)
    ]
    assert not set(upward) - UPWARD


@pytest.mark.parametrize("part", ["plot", "diagnostics.wording", "results.report"])
def test_pictures_and_messages_do_not_run_the_solver(part):
    nodes = [node for module, nodes in modules() if within(module, part) for node in nodes]
    assert nodes
    assert not [
        name
        for name in imported(nodes)
        if any(within(name, f"jaxgd.{module}") for module in SOLVER)
        if not any(within(name, f"jaxgd.{module}") for module in SOLVER_RECORDS)
    ]
    assert not {"take_steps", "mse_at"} & {node.attr for node in nodes if isinstance(node, ast.Attribute)}


def test_pictures_handle_no_problem_and_their_numbers_need_no_matplotlib():
    for module, nodes in modules():
        if within(module, "plot"):
            assert not any(within(name, "jaxgd.problem") for name in imported(nodes)), module
            assert not any(isinstance(node, ast.Attribute) and node.attr == "problem" for node in nodes), module
        elif within(module, "landscape"):
            assert not any(within(name, "matplotlib") for name in imported(nodes)), module


def test_unstable_interfaces_are_in_one_file():
    def is_unstable(name):
        return name.startswith("xla_") or any(within(name, each) for each in UNSTABLE)

    def names(nodes):
        yield from imported(nodes)
        yield from (ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute))
        yield from (node.value for node in nodes if isinstance(node, ast.Constant) and str(node.value)[:4] == "xla_")

    assert {module for module, nodes in modules() if any(map(is_unstable, names(nodes)))} == {"backend.unstable"}


@pytest.mark.slow
def test_a_fit_a_search_and_a_batch_agree_without_those_interfaces():
    def run(plain):
        environment = os.environ | {"JAXGD_PLAIN_JAX": plain}
        return json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, timeout=300))

    (_, usual), (enabled, plain) = run("0"), run("1")
    assert not enabled and plain == pytest.approx(usual, rel=1e-6)
