"""A wrong minimum is left or warned of, for every kind of data and noise, and a right one is passed in silence."""

import numpy as np
import pytest
from conftest import DECAY, LINE, decay
from scipy import optimize

import jaxgd
from jaxgd import FitWarning

pytestmark = pytest.mark.slow

X = np.linspace(0, 10, 60)
RIPPLE = "a*exp(-k*x) + b*sin(w*x + p)"
TRUTH = {"a": 5000, "k": 0.3, "b": 100, "w": 2.0, "p": 1.0}
WRONG_FREQUENCY = TRUTH | {"w": 3.4}
TWO_SITES = "q1*K1*x/(1 + K1*x) + q2*K2*x/(1 + K2*x)"


def ripple(x, a, k, b, w, p):
    return a * np.exp(-k * x) + b * np.sin(w * x + p)


@pytest.mark.parametrize(
    "options",
    [{}, {"weights": 1 + X}, {"sigma": 200}, {"loss": "huber"}, {"loss": "poisson"}, {"sigma": 200, "sigma_x": 0.001}],
    ids=["plain", "weights", "a generous sigma", "huber", "poisson", "sigma_x"],
)
def test_a_wrong_minimum_that_explains_over_99_percent_is_left(options, random):
    y = random.poisson(ripple(X, **TRUTH)) if options.get("loss") == "poisson" else random.normal(ripple(X, **TRUTH))
    fit = jaxgd.fit(RIPPLE, X, y, init=WRONG_FREQUENCY, **options)
    assert fit.params["w"] == pytest.approx(2, abs=0.05)


@pytest.mark.filterwarnings("ignore::jaxgd.FitWarning")
def test_that_holds_for_rows_in_any_order(random):
    x = random.permutation(X)
    y = random.normal(ripple(x, **TRUTH))
    stayed = jaxgd.fit(RIPPLE, x, y, init=WRONG_FREQUENCY, starts=1)
    assert abs(stayed.params["w"] - 2) > 0.5 and stayed.rss < 0.01 * np.sum((y - y.mean()) ** 2)
    assert jaxgd.fit(RIPPLE, x, y, init=WRONG_FREQUENCY).params["w"] == pytest.approx(2, abs=0.01)


def two_resonances(f, a, f1, b, f2):
    return a / (1 + 4j * (f - f1)) + b / (1 + 4j * (f - f2))


def two_channels(f, a, f1, b, f2):
    return np.stack([a / (1 + 16 * (f - f1) ** 2), b / (1 + 16 * (f - f2) ** 2)], axis=-1)


@pytest.mark.parametrize("model", [two_resonances, two_channels])
def test_each_of_several_outputs_is_tested_for_a_pattern(model, random):
    """The weak feature has a weaker neighbour, which the descent from init takes for it."""
    f = np.linspace(0, 10, 120)
    y = model(f, 1, 2, 0.08, 8) + model(f, 0, 2, 0.02, 5)
    y = y + 1e-4 * random.normal(size=y.shape)
    with pytest.warns(FitWarning, match="scatter between neighbouring rows"):
        fit = jaxgd.fit(model, f, y, init={"a": 1, "f1": 2, "b": 0.02, "f2": 5})
    assert fit.params["f2"] == pytest.approx(8, abs=0.1)


@pytest.mark.parametrize("rows", [10, 50])
@pytest.mark.parametrize("noise", ["none", "tiny", "white", "proportional"])
def test_right_fits_are_not_doubted(rows, noise, random):
    x = np.linspace(0, 10, rows)
    mean = decay(x, 100, 2, 5)
    size = {"none": 0, "tiny": 1e-9, "white": 1, "proportional": 0.05 * mean}[noise]
    Y = mean + size * random.normal(size=(500, rows))
    assert not jaxgd.fit_many(DECAY, x, Y, init={"a": 80, "tau": 1, "c": 0}).doubtful.any()


@pytest.mark.parametrize("init", [None, {"a": -8, "b": 0}])
@pytest.mark.filterwarnings("ignore:A different curve")
def test_a_line_with_errors_in_x_reaches_its_lowest_minimum(init):
    """York's χ² has the intercept in closed form, so a scan over the slope finds every minimum."""
    random, slopes = np.random.default_rng(2), np.tan(np.linspace(-1.56, 1.56, 4001))[:, None]
    for _ in range(25):
        true, sx, sy = random.uniform(0, 10, 10), random.uniform(0.1, 4, 10), random.uniform(0.1, 4, 10)
        x, y = random.normal(true, sx), random.normal(3 + true, sy)
        weights = 1 / (sy**2 + slopes**2 * sx**2)
        intercepts = np.average(y - slopes * x, axis=1, weights=weights, keepdims=True)
        lowest = np.min(np.sum(weights * (y - slopes * x - intercepts) ** 2, axis=1))
        assert jaxgd.fit(LINE, x, y, sigma=sy, sigma_x=sx, init=init).rss <= lowest * (1 + 1e-6)


def test_a_pole_that_serves_one_stray_row_is_named(random):
    x = np.linspace(1, 40, 24)
    y = random.normal(10 * x / (5 + x), 0.02) + np.r_[np.zeros(22), 0.08, 0.4]
    with pytest.warns(FitWarning, match="has a pole at x = 4[01]"):
        fit = jaxgd.fit(TWO_SITES, x, y)
    assert f"{-1 / min(fit.params['K1'], fit.params['K2']):.6g}" in fit.message


@pytest.mark.parametrize("pole", [-0.01, -3, 0.9, 10.2, 5.03])
def test_a_pole_that_shapes_the_curve_is_not_doubted(pole, random):
    x = np.linspace(1, 10, 20)
    fit = jaxgd.fit("C/(x - T) + c", x, random.normal(2 / (x - pole) + 1, 0.01))
    assert fit.params["T"] == pytest.approx(pole, rel=0.1, abs=0.05)


@pytest.mark.filterwarnings("ignore::jaxgd.FitWarning")
def test_a_broad_peak_under_two_narrow_ones_is_found():
    def peaks(x, *values):
        return sum(a * np.exp(-((x - m) ** 2) / (2 * s**2)) for a, m, s in np.reshape(values, (3, 3)))

    formula = " + ".join(f"a{i}*exp(-(x - m{i})**2/(2*s{i}**2))" for i in range(3))
    x, truth = np.linspace(0, 60, 200), [0.4, 22, 3, 0.25, 27, 5, 0.3, 33, 1.7]
    for seed in range(8):
        y = np.random.default_rng(seed).normal(peaks(x, *truth), 0.01)
        from_truth = np.sum((peaks(x, *optimize.curve_fit(peaks, x, y, truth, maxfev=20_000)[0]) - y) ** 2)
        assert jaxgd.fit(formula, x, y).rss <= from_truth * (1 + 1e-4)


def test_a_failed_init_of_a_host_function_gets_the_same_search_as_none(random):
    def on_the_host(x, a, m, s, b, tau):
        return float(a) * np.exp(-(((x - float(m)) / float(s)) ** 2)) + float(b) * np.exp(-x / float(tau))

    y = random.normal(on_the_host(X, 3, 6, 0.5, 20, 2), 0.1)
    fit = jaxgd.fit(on_the_host, X, y, init={"a": 1, "m": -40, "s": 0.01, "b": 1, "tau": 0.001})
    assert fit.params == pytest.approx({"a": 3, "m": 6, "s": 0.5, "b": 20, "tau": 2}, rel=0.1)


@pytest.mark.parametrize("rate", [0.05, -0.05])
@pytest.mark.parametrize("init", [None, {"a": 1, "k": 0.01}])
def test_an_input_far_from_zero_is_named_with_the_offset_that_cures_it(rate, init, random):
    table = {"day": 45_123 + np.arange(60.0), "y": random.normal(3 * np.exp(rate * np.arange(60)), 0.01)}
    with pytest.warns(FitWarning):
        message = jaxgd.fit("y ~ a*exp(k*day)", table, init=init).message
    assert "day is too far from 0" in message and "write (day - 45120)" in message
    assert jaxgd.fit("y ~ a*exp(k*(day - 45120))", table).params["k"] == pytest.approx(rate, rel=0.01)


def test_an_offset_is_not_advised_for_a_fault_that_it_would_not_cure(random):
    with pytest.warns(FitWarning, match="cannot be told apart"):
        assert "too far" not in jaxgd.fit("a*b*x + c", 45_000 + X, random.normal(X)).message
