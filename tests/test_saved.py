"""Saving and loading fits, and writing files safely."""

import copy
import json
import os
import pickle
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from conftest import BLOG, DECAY, decay

import jaxgd
from jaxgd.results.output import atomic

LINE = "users ~ a*views + b"
SAMPLE = Path(__file__).parent / "saved" / "format-1.json"
FIELDS = [name for name in dir(jaxgd.Fit) if name[0] != "_" and not callable(getattr(jaxgd.Fit, name))]
FIELDS = sorted(set(FIELDS) - {"residuals"})  # which needs the data
X = np.linspace(1, 5, 20)
Y = 3 + 2 * X + np.sin(7 * X) / 10
TABLE = {"time (s)": X, "x2": 2 + np.cos(X), "y": Y}
MATRIX = np.column_stack([X, np.cos(X)])


def plane(x, w, b):
    return x @ w + b


CASES = {
    "R-style, transformed, quoted": lambda: (jaxgd.fit("log(y) ~ `time (s)` + log(x2)", TABLE), TABLE, None),
    "diverged, with a path": lambda: (jaxgd.fit(LINE, BLOG, learning_rate=0.001, record=True), X, None),
    "sigma": lambda: (jaxgd.fit(LINE, {"views": X, "users": Y}, sigma=X / 10), X, None),
    "one of many": lambda: (jaxgd.fit_many("a*x + b", X, np.stack([Y, 2 * Y]))[1], X, None),
    "unusable": lambda: (jaxgd.fit_many("a*x + b", X, np.stack([Y, Y * np.nan]))[1], X, None),
    "function, array, fixed": lambda: (
        jaxgd.fit(plane, MATRIX, Y, init={"w": np.zeros(2)}, fixed={"b": 3}),
        MATRIX,
        plane,
    ),
}


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def assert_same(loaded, fit, new):
    assert {"params", "stderr", "covariance", "aic", "minima", "path", "message"} < set(FIELDS)
    for name in FIELDS:
        np.testing.assert_equal(getattr(loaded, name), getattr(fit, name), err_msg=name)
    assert str(loaded) == str(fit)
    np.testing.assert_array_equal(loaded.predict(new), fit.predict(new))
    for kind in "confidence", "prediction":
        np.testing.assert_array_equal(loaded.interval(new, kind=kind), fit.interval(new, kind=kind))


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_fit_is_the_same_to_the_last_bit(case, tmp_path):
    with warnings.catch_warnings(action="ignore", category=jaxgd.FitWarning):
        fit, new, model = CASES[case]()
    fit.save(path := tmp_path / "fit.json")
    path.write_text(json.dumps(strict(path.read_text()), sort_keys=True), "utf-16")  # as other tools may leave it
    assert_same(jaxgd.load(path, model), fit, new)
    if model:
        with pytest.raises(jaxgd.InputError, match="model="):
            jaxgd.load(path).predict(new)
        with pytest.raises(jaxgd.InputError, match="parameters"):
            jaxgd.load(path, lambda x, c: c * x)


def test_other_minima_outliers_and_infinite_errors_survive(tmp_path):
    document = strict(SAMPLE.read_text())
    document["minima"].append({"params": {"a": 1.0, "b": 2.0}, "mse": 7e3, "count": 4})
    document |= {"search": {"how": "search", "starts": 9, "unconverged": 2, "unlisted": 1}, "discounted": [3]}
    document |= {"undetermined": [True, False], "loss": "huber", "loss_scale": 2.0}
    (path := tmp_path / "fit.json").write_text(json.dumps(document))
    fit = jaxgd.load(path)
    assert [minimum.count for minimum in fit.minima] == [2, 4] and fit.discounted.tolist() == [3]
    fit.save(path)
    document = strict(path.read_text())
    assert (document["stderr"]["a"], document["covariance"][0]) == ("Infinity", ["Infinity", "NaN"])
    assert_same(jaxgd.load(path), fit, X)


def test_a_robust_fit_of_the_first_format_keeps_its_minima_and_outliers():
    path = SAMPLE.with_name("format-1-robust.json")
    fit, document = jaxgd.load(path), strict(path.read_text())
    assert [each._asdict() for each in fit.minima] == document["minima"] and len(fit.minima) == 2
    assert (fit.discounted.tolist(), fit.loss_scale) == ([5, 22], document["loss_scale"])
    assert fit.predict(X) == pytest.approx(document["params"]["a"] * np.sin(document["params"]["w"] * X))


def test_a_function_of_the_first_format_keeps_its_arrays_and_its_sigma():
    fit, design = jaxgd.load(SAMPLE.with_name("format-1-function.json"), plane), MATRIX / (X / 10)[:, None]
    assert fit.predict(MATRIX) == pytest.approx(3 + MATRIX @ np.linalg.lstsq(design, (Y - 3) / (X / 10))[0])
    assert fit.stderr["w"] == pytest.approx(np.sqrt(np.diag(np.linalg.inv(design.T @ design)))) and not fit.stderr["b"]


def test_a_saved_formula_that_is_too_long_to_fit_still_opens(tmp_path):
    content = SAMPLE.read_text()
    (tmp_path / "long.json").write_text(content.replace("a*views + b", "a*views + b" + " + 0*b" * 500))
    long = jaxgd.load(tmp_path / "long.json")
    assert "b + 0*b" in repr(long)
    assert long.predict([100.0]) == pytest.approx(jaxgd.load(SAMPLE).predict([100.0]))


def test_the_first_format_still_opens(blog):
    fit = jaxgd.load(SAMPLE)
    line, covariance = np.polyfit(*blog, 1, cov=True)
    np.testing.assert_allclose(fit.predict(X), np.polyval(line, X))
    np.testing.assert_allclose(fit.covariance, covariance)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not JSON"),
        (SAMPLE.read_bytes()[:300], "not JSON"),
        (b"\x80\x04\x95", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"[1]", "not a saved fit"),
        (b'{"format_version": 3}', "Upgrade"),
        (b'{"format_version": 1}', "damaged"),
        (SAMPLE.read_bytes().replace(b"a*views", b"c*views"), "damaged"),
        (SAMPLE.read_bytes().replace(b"a*views", b"__import__('os')"), "formula"),
    ],
    ids=range(9),
)
def test_a_foreign_file_is_refused(content, cause, tmp_path):
    (path := tmp_path / "fit.json").write_bytes(content)
    with pytest.raises(jaxgd.InputError, match=cause):
        jaxgd.load(path)


def test_any_damaged_field_gives_a_usable_fit_or_an_input_error(tmp_path):
    sample, path = strict(SAMPLE.read_text()), tmp_path / "fit.json"
    places = [(None, key) for key in sample] + [
        (part, key) for part in ("model", "params", "search") for key in sample[part]
    ]
    for part, key in places:
        for wrong in ..., None, "text", "NaN", -1, 0, 10**400, True, [], [[1], [2, 3]], [{}], {}:
            document = copy.deepcopy(sample)
            fields = document[part] if part else document
            fields.pop(key) if wrong is ... else fields.update({key: wrong})
            path.write_text(json.dumps(document))
            try:
                fit = jaxgd.load(path)
                str(fit), fit.interval(X, kind="prediction")
            except jaxgd.InputError:
                pass


def test_a_fit_is_never_saved_over_its_data(tmp_path, monkeypatch):
    shutil.copy(BLOG, data := tmp_path / "blog.csv")
    (tmp_path / "soft").symlink_to(data)
    (tmp_path / "hard").hardlink_to(data)
    monkeypatch.chdir(tmp_path)
    fit = jaxgd.fit(LINE, "blog.csv")
    monkeypatch.chdir(tmp_path.parent)
    for name in "blog.csv", "soft", "hard":
        with pytest.raises(jaxgd.InputError, match="never overwrites an input"):
            fit.save(tmp_path / name)
    assert data.read_bytes() == BLOG.read_bytes()


def test_an_interrupted_write_leaves_the_old_file_whole(tmp_path):
    (path := tmp_path / "old").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(path) as file:
        file.write(b"half of the n")
        raise KeyboardInterrupt
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["old"])


def test_a_write_keeps_the_link_and_the_mode(tmp_path):
    (path := tmp_path / "old").write_text("old")
    path.chmod(0o640)
    (link := tmp_path / "link").symlink_to(path)
    with atomic(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), path.read_text(), path.stat().st_mode & 0o777) == (True, "new", 0o640)


def test_a_weighted_fit_from_0_2_0_opens_whole_and_says_what_it_lacks():
    fit, x = jaxgd.load(SAMPLE.with_name("format-2.json")), np.arange(1.0, 9)
    line, covariance = np.polyfit(x, [3.1, 4.9, 7.2, 8.8, 11.3, 12.7, 15.4, 16.8], 1, w=x**-0.5, cov=True)
    assert list(fit.params.values()) == pytest.approx(line) and fit.covariance == pytest.approx(covariance)
    assert fit.confint()["a"] == pytest.approx(fit.confint(method="wald")["a"]) and "zero" in str(fit)
    with pytest.warns(jaxgd.FitWarning, match="typical row"):
        typical = fit.interval(2.0, kind="prediction")
    assert typical == pytest.approx(fit.interval(2.0, kind="prediction", weights=1 / x.mean()))


@pytest.mark.filterwarnings("ignore::jaxgd.FitWarning")
def test_a_loaded_warning_has_its_code_if_the_file_does(decaying, tmp_path):
    fit = jaxgd.fit(DECAY, *decaying, init={"a": 3, "tau": 2, "c": 1}, sigma=0.001)
    fit.save(path := tmp_path / "fit.json")
    assert [warning.code for warning in jaxgd.load(path).warnings] == ["chi2_too_large"]

    saved = json.loads(path.read_text()) | {"warnings": ["In {braces}."]}
    path.write_text(json.dumps(saved))
    assert jaxgd.load(path).warnings == ["In {braces}."]
    del saved["warning_codes"]
    path.write_text(json.dumps(saved))
    assert [(warning, warning.code) for warning in jaxgd.load(path).warnings] == [("In {braces}.", "")]


def test_a_pickled_fit_still_knows_its_function(decaying, tmp_path):
    fit = jaxgd.fit(decay, *decaying, init={"a": 3, "tau": 2, "c": 1})
    pickle.loads(pickle.dumps(fit)).save(path := tmp_path / "fit.json")
    assert jaxgd.load(path, model=decay).predict(1.0) == pytest.approx(fit.predict(1.0))
    with pytest.raises(jaxgd.InputError, match="not the function that was fitted"):
        jaxgd.load(path, model=lambda x, a, tau, c: a * x / tau + c)


def test_numerical_derivatives_are_saved_in_the_rule_and_reported_after_it(decaying, tmp_path):
    jaxgd.fit(DECAY, *decaying, init={"a": 3, "tau": 2, "c": 1}).save(path := tmp_path / "fit.json")
    rule = "learning rate with numerical derivatives"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"rule": rule}))
    loaded = jaxgd.load(path)
    assert "of plain gradient descent with numerical derivatives" in " ".join(repr(loaded).split())
    loaded.save(path)
    assert json.loads(path.read_text())["rule"] == rule
