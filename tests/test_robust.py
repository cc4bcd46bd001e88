"""Robust losses."""

import numpy as np
import pytest
from conftest import DECAY, LINE, PEAK, decay, peak
from scipy.optimize import least_squares

import jaxgd

X = np.linspace(0, 10, 60)
LOSSES = ["huber", "soft_l1", "cauchy"]


def spoiled(y, random):
    wrong = np.sort(random.choice(len(y), len(y) // 10, replace=False))
    y = y + 0.03 * random.normal(size=len(y))
    y[wrong] += random.choice([-1, 1], len(wrong)) * random.uniform(3, 100, len(wrong))
    return y, wrong


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
def test_with_the_scale_set_it_matches_scipy(random, loss):
    y, _ = spoiled(decay(X, 3, 2, 1), random)
    theirs = least_squares(
        lambda p: decay(X, *p) - y, [3, 2, 1], loss=loss, f_scale=0.05, xtol=1e-15, ftol=1e-15, gtol=1e-15
    )
    fit = jaxgd.fit(DECAY, X, y, loss=loss, loss_scale=0.05, init={"a": 2, "tau": 1, "c": 0})
    assert list(fit.params.values()) == pytest.approx(theirs.x, rel=1e-6)
    assert fit.rss == pytest.approx(2 * theirs.cost)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["huber", "cauchy"])
def test_with_no_guess_it_finds_the_curve_and_the_wrong_rows_in_any_units(random, loss):
    for _ in range(5):
        y, wrong = spoiled(peak(X, 2, 6, 0.8, 1), random)
        fit, scaled = jaxgd.fit(PEAK, X, y, loss=loss), jaxgd.fit(PEAK, X * 1e-6, y * 1e9, loss=loss)
        assert fit.params == pytest.approx({"a": 2, "m": 6, "s": 0.8, "c": 1}, abs=0.1)
        assert set(wrong) <= set(fit.discounted) and len(fit.discounted) <= len(wrong) + 1
        assert scaled.params["s"] == pytest.approx(fit.params["s"] * 1e-6, rel=1e-5, abs=0)
        assert 0.005 < fit.stderr["a"] < 0.05  # as for the noise alone


def test_exact_data_with_a_wrong_row_and_a_gap():
    y = 2 * X + 1
    y[3], y[20] = np.nan, 500
    with pytest.warns(jaxgd.FitWarning, match="Dropped 1 row"):
        fit = jaxgd.fit(LINE, X, y, loss="huber")
    assert fit.params == pytest.approx({"a": 2, "b": 1}) and fit.discounted.tolist() == [20]


@pytest.mark.slow
def test_many_curves_each_get_their_own_scale(random):
    units = 10.0 ** np.arange(-6, 6)
    curves, wrong = zip(*(spoiled(peak(X, 2, 6, 0.8, 1), random) for _ in units), strict=True)
    fits = jaxgd.fit_many(PEAK, X, np.array(curves) * units[:, None], loss="cauchy")
    assert fits.params["a"] / units == pytest.approx(2, abs=0.1)
    assert set(wrong[3]) <= set(fits[3].discounted)
    assert fits.params["m"][3] == pytest.approx(jaxgd.fit(PEAK, X, curves[3], loss="cauchy").params["m"], abs=1e-4)
