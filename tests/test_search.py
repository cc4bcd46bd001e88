"""Fitting with no guess, and the minima that are reported."""

import jax.numpy as jnp
import numpy as np
import pytest
from conftest import DECAY, PEAK, WAVE, peak

import jaxgd
from jaxgd import FitWarning
from jaxgd.results.fit import internals

X = np.linspace(0, 10, 60)
TWO_PEAKS = "a1*exp(-((x - m1)/s1)**2) + a2*exp(-((x - m2)/s2)**2)"
# One peak fitted to two leaves the other as a pattern.
ONE_OF_TWO = pytest.mark.filterwarnings("ignore:.*neighbouring:jaxgd.FitWarning")


@pytest.fixture
def bumps(random):
    """A tall bump at 2 and a lower one at 7."""
    return peak(X, 3, 2, 0.5, 0) + peak(X, 2, 7, 0.5, 0) + 0.02 * random.normal(size=60)


@pytest.mark.parametrize(
    ("unit", "origin", "height"), [(1e-9, 0, 1e9), (1e9, 0, 1e-9), (5, 1950, 1), (3600, 1.7e9, 1e4)]
)
def test_a_peak_is_found_in_any_units(unit, origin, height):
    fit = jaxgd.fit(PEAK, origin + unit * X, height * peak(X, -2, 8, 0.2, 5))
    expected = {"a": -2 * height, "m": origin + 8 * unit, "s": 0.2 * unit, "c": 5 * height}
    assert fit.params == pytest.approx(expected, rel=1e-7, abs=0)


@pytest.mark.slow
def test_functions_are_searched_like_formulas():
    def packed(x, p):
        return p[0] * jnp.exp(-((x - p[1]) ** 2) / (2 * p[2] ** 2))

    def centred(x, a, k):
        return a * jnp.tanh(k * (x - x.mean()))

    x = 1e6 * X
    packed_params = jaxgd.fit(packed, x, peak(X, 2, 8, 0.3, 0), init={"p": np.ones(3)}).params["p"]
    assert packed_params == pytest.approx([2, 8e6, 3e5])
    assert jaxgd.fit(centred, x, 3 * np.tanh(X - 5)).params == pytest.approx({"a": 3, "k": 1e-6})


@ONE_OF_TWO
def test_minima_are_distinct_and_best_first(bumps):
    fit = jaxgd.fit(PEAK, X, bumps, starts=200)
    assert [round(minimum.params["m"]) for minimum in fit.minima[:1]] == [2]
    assert sum(abs(minimum.params["m"] - 7) < 0.1 and minimum.params["a"] > 0 for minimum in fit.minima) == 1
    assert (np.diff([minimum.mse for minimum in fit.minima]) > 0).all()
    for minimum in fit.minima:
        assert minimum.params["s"] > 0
        assert minimum.mse == pytest.approx(np.mean((peak(X, **minimum.params) - bumps) ** 2))
    search = internals(fit).estimate.search
    assert sum(minimum.count for minimum in fit.minima) + search.unconverged + search.unlisted == 200


@ONE_OF_TWO
def test_the_same_seed_gives_the_same_result(bumps):
    assert jaxgd.fit(PEAK, X, bumps, seed=3).minima == jaxgd.fit(PEAK, X, bumps, seed=3).minima


def test_listed_starts_are_the_only_descents(bumps):
    starts = [{"a": 1, "m": m, "s": 0.5, "c": 0} for m in (6.8, 7.2, 2.1)]
    minima = jaxgd.fit(PEAK, X, bumps, init=starts).minima
    assert [(round(minimum.params["m"]), minimum.count) for minimum in minima] == [(2, 1), (7, 2)]


@ONE_OF_TWO
def test_bounds_and_sigma_guide_the_search(bumps):
    assert jaxgd.fit(PEAK, X, bumps, bounds={"m": (5, 9), "a": (0, None)}).params["m"] == pytest.approx(7, abs=0.05)
    assert jaxgd.fit(PEAK, X, bumps, sigma=np.where(X < 4, 100, 0.02)).params["m"] == pytest.approx(7, abs=0.05)


def test_a_different_curve_that_fits_as_well_is_reported():
    with pytest.warns(FitWarning, match="A different curve fits about as well"):
        fit = jaxgd.fit(PEAK, X, peak(X, 1, 2, 0.4, 0) + peak(X, 1, 8, 0.4, 0), bounds={"a": (0, None)})
    assert sorted(round(minimum.params["m"]) for minimum in fit.minima[:2]) == [2, 8]


@pytest.mark.slow
def test_terms_are_in_order_or_as_init_has_them(bumps):
    plain = jaxgd.fit(TWO_PEAKS, X, bumps)
    assert plain.params["m1"] < plain.params["m2"] and min(plain.params["s1"], plain.params["s2"]) > 0
    assert sum(minimum.mse < 1.001 * plain.mse for minimum in plain.minima) == 1
    turned = jaxgd.fit(TWO_PEAKS, X, bumps, init={"m1": 6, "s2": -1})
    assert turned.params["m1"] == pytest.approx(plain.params["m2"]) and turned.params["s2"] < 0


@pytest.mark.parametrize("phase", [-3, -1, 0.5, 2.5])
def test_a_wave_has_a_positive_amplitude_the_lowest_frequency_and_the_smallest_phase(phase):
    y = 2 * np.sin(11 * X + phase) + 1
    assert jaxgd.fit(WAVE, X, y).params == pytest.approx({"a": 2, "w": 11, "phi": phase, "c": 1})
    assert jaxgd.fit(WAVE, X, y, init={"phi": phase + 6}).params["phi"] == pytest.approx(phase + 2 * np.pi)


def test_aliases_lose_on_rounded_dates_unless_bounds_call_for_one(random):
    months = np.arange(60) / 12
    y = np.sin(2 * np.pi * months) + 0.01 * random.normal(size=60)
    wide = jaxgd.fit(WAVE, months.round(2), y, bounds={"w": (0, 1000)})
    assert wide.params["w"] == pytest.approx(2 * np.pi, rel=1e-2)
    assert jaxgd.fit(WAVE, months, y, bounds={"w": (50, 1000)}).params["w"] == pytest.approx(22 * np.pi, rel=1e-3)


def test_a_linear_model_is_not_searched(decaying):
    assert jaxgd.fit(DECAY, *decaying, fixed={"tau": 2}).minima[0].count == 1


@pytest.mark.slow
@pytest.mark.parametrize(("height", "width"), [(30, 2e-4), (0.5, 0.03)], ids=["a few rows wide", "under the noise"])
def test_a_narrow_feature_of_large_data_is_found(random, height, width):
    x = random.permutation(np.linspace(0, 10, 200_000))
    fit = jaxgd.fit(PEAK, x, peak(x, height, 7.3, width, 1) + random.normal(size=len(x)))
    assert fit.params["m"] == pytest.approx(7.3, abs=width / 2) and fit.params["s"] == pytest.approx(width, rel=0.3)


@pytest.mark.slow
def test_a_fast_wave_in_large_data_is_found(random):
    x = np.linspace(0, 10, 100_000)
    fit = jaxgd.fit(WAVE, x, np.sin(4321 * x) + random.normal(size=len(x)))
    assert fit.params["w"] == pytest.approx(4321, abs=0.02)


@pytest.mark.slow
def test_many_overlapping_peaks_are_found_in_order_with_one_program(random, compilations):
    x = np.linspace(0, 100, 400)
    centres = np.array([12, 30, 38, 61, 70, 88])
    widths = np.array([3, 3, 4, 2, 5, 3])
    formula = " + ".join(f"a{k}*exp(-(x - m{k})**2/(2*s{k}**2))" for k in range(6)) + " + c"
    for heights in ([3, 2, 4, 1, 2, 5], [-3, -2, -4, -1, -2, -5], [3, -2, -4, 1, 2, -5]):
        compilations.clear()
        y = sum(map(peak, [x] * 6, heights, centres, widths, [0.1] * 6)) + 0.02 * random.normal(size=400)
        fit = jaxgd.fit(formula, x, y)
        by_kind = np.array([[fit.params[f"{name}{k}"] for k in range(6)] for name in "ams"])
        assert by_kind == pytest.approx(np.array([heights, centres, widths]), rel=0.03) and fit.twins == []
    assert not compilations


@pytest.mark.slow
def test_a_swept_wave_of_hundreds_of_cycles_is_found(random):
    x = np.linspace(3, 5, 2000)
    y = np.sin(2 * np.pi * (40 * (x - 3) + 30 * (x - 3) ** 2)) + 0.3 * random.normal(size=2000)
    fit = jaxgd.fit("a*sin(2*pi*(f*x + k*x**2) + phi)", x, y)
    assert (fit.params["f"], fit.params["k"]) in (pytest.approx(pair, abs=0.2) for pair in [(-140, 30), (140, -30)])


def test_a_curve_unlike_its_neighbours_is_still_found(random):
    centres = random.uniform(4.5, 5.5, 600)
    centres[[7, 300, 599]] = 0.8, 9.1, 2
    y = peak(X, 3, centres[:, None], 0.4, 1) + 0.1 * random.normal(size=(600, 60))
    assert jaxgd.fit_many(PEAK, X, y).params["m"] == pytest.approx(centres, abs=0.06)
