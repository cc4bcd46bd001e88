"""The textbook's numbers, through `fit`."""

import numpy as np
import optax
import pytest
from conftest import BLOG, LINE, reference_cases

import jaxgd
from jaxgd import FitWarning, Status

FORMULA = "users ~ a*views + b"


def test_the_hand_tuned_descent_takes_5950_steps():
    fit = jaxgd.fit(FORMULA, BLOG, init={"a": 1, "b": 1}, learning_rate={"a": 2e-7, "b": 2e-3}, gtol=0.1, record=True)
    assert fit.converged and fit.steps == 5950
    assert fit.params == pytest.approx({"a": 0.617423, "b": -130.705293}, abs=1e-6)
    assert fit.gradient == pytest.approx({"a": -0.099914, "b": 0.018306}, abs=1e-6)
    assert fit.mse == pytest.approx(5078.154092, abs=1e-6) and round(fit.rmse, 2) == 71.26
    assert len(fit.path.mse) == 5951 and fit.path.params["a"][0] == 1 and fit.path.params["b"][-1] == fit.params["b"]


def test_the_default_rule_needs_at_most_ten_steps():
    fit = jaxgd.fit(FORMULA, BLOG, init={"a": 1, "b": 1}, record=True)
    assert fit.steps <= 10 and len(fit.path.mse) == fit.steps + 1
    assert fit.params == pytest.approx({"a": 0.617436916, "b": -130.7308135}, rel=1e-9)


def test_too_large_a_rate_diverges_and_says_what_would_be_stable():
    with pytest.warns(FitWarning, match=r"Diverged.*0\.001 is too large.*4\.63e-07"):
        fit = jaxgd.fit(FORMULA, BLOG, learning_rate=0.001)
    assert fit.status == Status.DIVERGED and np.isfinite(list(fit.params.values())).all()


def test_a_slow_divergence_is_called_one():
    with pytest.warns(FitWarning, match=r"Diverged.*4\.63e-07"):
        assert jaxgd.fit(FORMULA, BLOG, learning_rate=4.7e-7, max_steps=500).status == Status.DIVERGED


@pytest.mark.parametrize("case", reference_cases("textbook"))
def test_the_courses_1500_steps_have_not_converged(case):
    x, y = np.loadtxt(case["path"], delimiter=",", skiprows=1).T
    with pytest.warns(FitWarning, match="out of steps"):
        fit = jaxgd.fit(LINE, x, y, init={"a": 0, "b": 0}, learning_rate=0.01 / 2, max_steps=1500)
    assert fit.params == pytest.approx({"b": -3.6303, "a": 1.1664}, abs=5e-5)
    assert fit.status == Status.OUT_OF_STEPS


def test_a_rate_too_small_to_move_is_not_convergence(blog):
    with pytest.warns(FitWarning, match="Not converged"):
        assert not jaxgd.fit(LINE, *blog, learning_rate=1e-40).converged


def test_a_long_recorded_run_is_one_path(blog):
    with pytest.warns(FitWarning, match="out of steps"):
        fit = jaxgd.fit(LINE, *blog, learning_rate=1e-7, record=True)
    assert fit.steps == 100_000 and len(fit.path.mse) == 100_001 and (np.diff(fit.path.mse) < 0).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer",
    [optax.lbfgs(), optax.multi_transform({"a": optax.sgd(2e-7), "b": optax.sgd(2e-3)}, {"a": "a", "b": "b"})],
    ids=["line search", "by name"],
)
def test_an_optax_optimizer_reaches_the_closed_form(blog, optimizer):
    fit = jaxgd.fit(LINE, *blog, optimizer=optimizer)
    assert list(fit.params.values()) == pytest.approx(np.polyfit(*blog, 1), rel=1e-7)


def test_every_start_of_a_line_agrees(blog):
    fit = jaxgd.fit(LINE, *blog, learning_rate={"a": 2e-7, "b": 2e-3}, starts=10)
    assert [minimum.count for minimum in fit.minima] == [10]
