"""Each way in which an answer can be wrong gets its own message, and a good fit gets none."""

import numpy as np
import pytest
from conftest import DECAY, LINE, PEAK, WAVE, decay, peak

import jaxgd
from jaxgd import FitWarning, Status

X = np.linspace(0, 10, 50)


def doubted(words, *arguments, **options):
    with pytest.warns(FitWarning) as caught:
        fit = jaxgd.fit(*arguments, **options)
    assert [str(warning.message) for warning in caught] == fit.warnings
    assert words in fit.message and words in " ".join(str(fit).split())
    return fit


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1, 1e15, 1e-15])
def test_parameters_that_cannot_be_told_apart_have_infinite_errors(blog, scale):
    x, y = blog[0] * scale, blog[1] / scale
    fit, line = doubted("a and b cannot be told apart", "a*b*x + c", x, y), jaxgd.fit(LINE, x, y)
    assert fit.stderr == {"a": np.inf, "b": np.inf, "c": pytest.approx(line.stderr["b"])}
    assert fit.converged and len(fit.warnings) == 1 and fit.rss == pytest.approx(line.rss, rel=1e-9, abs=0)
    np.testing.assert_allclose(fit.interval(x), line.interval(x))


@pytest.mark.slow
def test_identical_columns_cannot_be_told_apart(blog):
    fit = doubted("u and v cannot be told apart", "y ~ u + v", {"u": blog[0], "v": 2 * blog[0], "y": blog[1]})
    assert fit.params["u"] + 2 * fit.params["v"] == pytest.approx(0.617436916) and abs(fit.params["u"]) < 10


def test_out_of_steps(decaying):
    fit = doubted("out of steps after 1", DECAY, *decaying, init={"a": 1, "tau": 1, "c": 0}, max_steps=1)
    assert fit.status == Status.OUT_OF_STEPS and not fit.converged and fit.minima == []


def test_a_loose_gtol_is_not_convergence(decaying):
    assert not doubted("Not converged", DECAY, *decaying, init={"a": 1, "tau": 1, "c": 0}, gtol=10).converged


def test_a_plateau_is_named_and_then_rescued():
    y, start = peak(X, 2, 6, 0.5, 1), {"a": 1, "m": 500, "s": 1, "c": 0}
    stuck = doubted("plateau", PEAK, X, y, init=start, starts=1)
    assert stuck.status == Status.STUCK and "never moved" in stuck.message
    rescued = jaxgd.fit(PEAK, X, y, init=start)
    assert rescued.params == pytest.approx({"a": 2, "m": 6, "s": 0.5, "c": 1}) and "search" in str(rescued)


def test_a_saddle_is_not_a_minimum():
    x = np.arange(-16, 17) / 4
    y = peak(x, 1, -2, 0.5, 0) + peak(x, 1, 2, 0.5, 0)
    fit = doubted("saddle", "a*exp(-(x - m)**2)", x, y, init={"a": 1, "m": 0}, starts=1)
    assert fit.status == Status.STUCK


def test_a_start_where_the_model_is_not_finite_diverges_and_is_rescued(decaying):
    start = {"a": 1, "tau": 0, "c": 0}
    assert doubted("Diverged at the start", DECAY, *decaying, init=start, starts=1).status == Status.DIVERGED
    assert jaxgd.fit(DECAY, *decaying, init=start).params["tau"] == pytest.approx(2, rel=0.1)


@pytest.mark.slow
def test_a_straight_valley_to_infinity_is_told_in_every_curve():
    x = np.linspace(0.1, 2, 12)
    y = 3 * x / (10 + x) + np.random.default_rng(0).normal(0, 0.03, (400, 12))
    with pytest.warns(jaxgd.FitWarning):
        fits = jaxgd.fit_many("Vm*x/(K + x)", x, y, init={"Vm": 3, "K": 10})
    far = np.flatnonzero(fits.params["K"] > 1e5)
    assert len(far) > 20
    assert all("running off" in fits[at].warnings[0] for at in far)


def test_a_decay_fitted_to_a_line_runs_off():
    assert np.isinf(doubted("running off to infinity", DECAY, X, 2 * X + 1).stderr["tau"])


@pytest.mark.slow
def test_noise_is_not_a_wave(random):
    doubted("explains no more than the mean", WAVE, X, random.normal(size=50))


def test_sigma_far_too_small(decaying):
    doubted("χ² is far too large", DECAY, *decaying, sigma=0.005)
    assert jaxgd.fit(DECAY, *decaying, sigma=0.05).reduced_chi2 == pytest.approx(1, abs=0.4)


def test_nothing_but_zeros_leaves_the_rate_undetermined():
    assert doubted("tau is not determined", DECAY, X, 0 * X).converged


def test_no_rows_to_spare():
    assert doubted("as many parameters as rows", LINE, [0, 1], [1, 3]).stderr["a"] == np.inf


def test_a_whole_init_stays_in_its_valley_and_is_told_of_a_far_better_one():
    y = peak(X, 3, 2, 0.6, 0) + peak(X, 2.5, 7, 0.6, 0)
    fit = doubted("a search finds", PEAK, X, y, init={"a": 2, "m": 7, "s": 0.5, "c": 0.4})
    assert fit.params["m"] == pytest.approx(7, abs=0.01) and "local" in str(fit)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "x", "y"),
    [
        (DECAY, X, decay(X, 3, 2, 1)),
        (DECAY, X, decay(X, 3, 2, 0)),
        (DECAY, X * 1e-15, decay(X, 3, 2, 1) * 1e15),
        (DECAY, X, decay(X, 3, 2, 1e9)),
        (DECAY, X, decay(X, 3, 300, 1) + 1e-7 * np.sin(X**3)),
        (PEAK, X - 5, peak(X, 3, 5, 1, 0)),
        (LINE, X, 0 * X),
        (LINE, X, 0 * X + 7),
        (LINE, X + 1.7e9, X + np.sin(X**3)),
        (WAVE, X * 100 + 1.7e9, np.sin(2 * X) + 0.05 * np.sin(X**3)),
    ],
)
def test_exact_and_ill_conditioned_fits_give_no_warning(model, x, y):
    fit = jaxgd.fit(model, x, y)
    assert fit.converged and np.isfinite(list(fit.stderr.values())).all()
