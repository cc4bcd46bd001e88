"""What help(), an editor and a type checker show of the public names, and that results cannot be changed."""

import ast
import copy
import dataclasses
import doctest
import enum
import importlib
import inspect
import pickle
import pydoc
import re
import subprocess
import sys
import typing

import numpy as np
import pytest
from conftest import LINE, ROOT

import jaxgd
from jaxgd.likelihood import LIKELIHOODS
from jaxgd.option_types import LossName

SOURCES = sorted((ROOT / "jaxgd").rglob("*.py"))
PUBLIC = {name: getattr(jaxgd, name) for name in jaxgd.__all__}
CLASSES = [name for name, item in PUBLIC.items() if inspect.isclass(item)]
X = [0, 1, 2, 3, 4, 5]
CURVES = [[1.1, 2.9, 5.2, 6.8, 9.1, 10.9], [0.1, 0.9, 2.1, 3.0, 3.9, 5.1]]

FIT_NAMES = """
    params stderr covariance correlation n dof rss mse reduced_chi2 rmse r2 aic bic converged status message warnings
    steps gradient minima twins residuals peaks path loss_scale discounted device
    predict interval components confint derive invert plot save
""".split()
FITS_NAMES = """
    params stderr n dof rss mse rmse r2 steps converged status doubtful groups by warnings peaks
    columns to_frame confint derive invert plot
""".split()
WITH_EXAMPLES = """
    fit fit_many compare load descend mse check_gradient
    Fit.predict Fit.interval Fit.confint Fit.derive Fit.invert Fit.save Fits.to_frame
""".split()


@pytest.fixture(scope="module")
def fit():
    return jaxgd.fit(LINE, X, CURVES[0])


@pytest.fixture(scope="module")
def fits():
    return jaxgd.fit_many(LINE, X, CURVES)


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def public_names(item):
    return {name for name in dir(item) if not name.startswith("_")}


@pytest.mark.parametrize("name", [module_name(path) for path in SOURCES if b">>> " in path.read_bytes()])
def test_the_examples_in_docstrings_give_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(importlib.import_module(name), verbose=False)
    assert results.attempted and not results.failed


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_main_functions_have_an_example(name):
    assert ">>> " in pydoc.locate(f"jaxgd.{name}").__doc__


def test_every_public_name_has_a_docstring():
    pictures = {f"plot.{name}": getattr(jaxgd.plot, name) for name in jaxgd.plot.__all__ if name != "COLOURS"}
    assert not [name for name, item in (PUBLIC | pictures).items() if not item.__doc__]


@pytest.mark.parametrize("name", CLASSES)
def test_every_field_and_method_has_a_docstring(name):
    """A plain attribute can hold none of its own, so the docstring of its class must list it."""
    cls = PUBLIC[name]
    ours = [base for base in cls.__mro__ if base.__module__.startswith("jaxgd")]
    members = {name: member for base in ours for name, member in vars(base).items() if not name.startswith("_")}
    fields = {name for base in ours for name in inspect.get_annotations(base)}
    if issubclass(cls, enum.Enum):
        fields |= set(cls.__members__)
    listed = set(re.findall(r"^ +(\w+): \w", cls.__doc__, re.MULTILINE))
    assert not fields - listed
    assert not [name for name in members.keys() - fields if not getattr(cls, name).__doc__]
    if issubclass(cls, tuple):
        assert "Alias for field" not in pydoc.render_doc(cls)


def test_results_show_their_documented_names_and_no_internals(fit, fits):
    reference = set(re.findall(r"`(\w+)", (ROOT / "docs" / "api.md").read_text(encoding="utf-8")))
    for result, names in (fit, FIT_NAMES), (fits, FITS_NAMES):
        assert public_names(result) == public_names(type(result)) == set(names) <= reference
        assert type(result).__bases__ == (object,)


def test_the_package_shows_only_its_public_names():
    assert dir(jaxgd) == sorted(jaxgd.__all__)
    assert not hasattr(jaxgd, "fitt")


def test_results_are_of_the_exported_types(fit):
    assert isinstance(fit.derive("a + b"), jaxgd.Quantity) and type(fit.derive("a + b").value) is float
    assert isinstance(fit.interval(X), jaxgd.Interval) and isinstance(fit.minima[0], jaxgd.Minimum)


def test_no_field_of_a_result_can_be_set_deleted_or_added(fit, fits):
    for result in fit, fits, fit.minima[0]:
        for name in *public_names(result), "note":
            with pytest.raises(AttributeError):
                setattr(result, name, 0)
            with pytest.raises(AttributeError):
                delattr(result, name)
    assert jaxgd.Run.__dataclass_params__.frozen
    with pytest.raises(dataclasses.FrozenInstanceError):
        jaxgd.GradientCheck(True, "").ok = False


def scribble_on(value):
    """Overwrite whatever can be overwritten in `value`."""
    if isinstance(value, np.ndarray) and value.flags.writeable:
        value[...] = 0
    elif isinstance(value, dict | list | tuple):
        for entry in value.values() if isinstance(value, dict) else value:
            scribble_on(entry)
        if not isinstance(value, tuple):
            value.clear()


def test_what_a_result_hands_out_cannot_change_it(fit, fits):
    for result, names in (fit, FIT_NAMES), (fits, FITS_NAMES):
        answers = result.confint(method="wald"), result.derive("a + b")
        fields = [name for name in names if isinstance(getattr(type(result), name), property)]
        before = copy.deepcopy([repr(result), *(getattr(result, name) for name in fields)])
        scribble_on([*answers, *(getattr(result, name) for name in fields)])
        np.testing.assert_equal([repr(result), *(getattr(result, name) for name in fields)], before)


def test_programs_written_for_earlier_releases_still_work(fit, fits):
    start = fit.params
    start["a"] += 1
    assert jaxgd.fit(LINE, X, CURVES[0], init=start).params == pytest.approx(fit.params)
    assert fit.minima[0].count == 1
    assert [name for name, _ in fits.columns()] == list(fits.to_frame())
    for result in fit, fits:
        assert repr(pickle.loads(pickle.dumps(result))) == repr(copy.copy(result)) == repr(result)


def test_the_type_of_loss_names_every_likelihood():
    assert set(typing.get_args(LossName)) == set(LIKELIHOODS)


def name_of(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


def has_code(call):
    """Whether a call is given `code=`, or else a ready `Message`: one argument that is not text made on the spot."""
    if any(keyword.arg == "code" for keyword in call.keywords):
        return not (call.args and isinstance(call.args[0], ast.JoinedStr))
    if len(call.args) != 1:
        return False
    return is_ready_message(call.args[0])


def is_ready_message(node):
    if isinstance(node, ast.IfExp):
        return is_ready_message(node.body) and is_ready_message(node.orelse)
    if isinstance(node, ast.Call) and name_of(node.func) == "Message":
        return has_code(node)
    if isinstance(node, ast.Call) and name_of(node.func) == "sentences":
        return is_ready_message(node.args[0])
    if isinstance(node, ast.Call):
        return name_of(node.func) not in ("str", "join", "format")
    return not isinstance(node, ast.Constant | ast.JoinedStr | ast.BinOp)


def test_every_error_and_warning_has_a_code():
    trees = {path.relative_to(ROOT): ast.parse(path.read_bytes()) for path in SOURCES}
    classes = [node for tree in trees.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    coded = {"InputError", "FitWarning"}
    while more := {node.name for node in classes if coded & set(map(name_of, node.bases))} - coded:
        coded |= more

    def needs_code(function):
        is_our_warn = isinstance(function, ast.Name) and function.id == "warn"
        return is_our_warn or name_of(function) in coded

    uncoded = [
        f"{path}:{node.lineno}"
        for path, tree in trees.items()
        if path.as_posix() != "jaxgd/errors.py"  # where `warn` passes its own arguments on
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and needs_code(node.func) and not has_code(node)
    ]
    assert not uncoded, " ".join(uncoded)


USER_SCRIPT = """\
from typing import Any, assert_type

import numpy as np

import jaxgd

x = np.arange(6.0)
fit = jaxgd.fit("a*x + b", x, 2 * x, init={"a": 1}, bounds={"a": (0, None)}, fixed={"b": "a/2"}, loss="huber")
fits = jaxgd.fit_many("a*x + b", x, [x, x], shared="a", sigma=0.1, init=fit.params)
assert_type(fit, jaxgd.Fit)
assert_type(fits[0], jaxgd.Fit)
assert_type(fit.rss, float)
assert_type(fit.status, jaxgd.Status)
assert_type(fit.warnings[0].code, str)
assert_type(fit.minima[0].count, int)
assert_type(fit.predict(x), np.ndarray)
assert_type(fit.interval(x).low, np.ndarray)
assert_type(fit.confint()["a"], jaxgd.Interval[Any])
assert_type(fit.derive("a/b").value, float)
assert_type(fit.invert(1.0), jaxgd.Quantity[float])
assert_type(fit.invert([1.0, 2.0]).value, np.ndarray)
assert_type(fit.peaks["gauss(x)"].fwhm.value, float)
assert_type(fits.derive("a/b").value, np.ndarray)
assert_type(fits.confint()["a"].low, np.ndarray)
jaxgd.plot.fit(fit)

jaxgd.fitt("a*x + b", x, x)  # rejected
jaxgd.plot.fitt(fit)  # rejected
jaxgd.fit("a*x + b", x, x, loss="hubber")  # rejected
fit.confint(method="profil")  # rejected
fit.interval(x, kind="predict")  # rejected
fit.params = {}  # rejected
fit.estimate  # rejected
fits.param  # rejected
"""


@pytest.mark.slow
def test_a_type_checker_knows_the_results_and_rejects_mistakes(tmp_path):
    assert (ROOT / "jaxgd" / "py.typed").exists()
    (script := tmp_path / "script.py").write_text(USER_SCRIPT)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", f"--cache-dir={tmp_path}/cache", str(script)]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600).stdout
    rejected = {int(line) for line in re.findall(r"script\.py:(\d+): error", output)}
    expected = {number for number, line in enumerate(USER_SCRIPT.splitlines(), 1) if line.endswith("# rejected")}
    assert rejected == expected, output
