"""Parameter sets that give one curve: which is returned, and what is said of the others."""

import jax.numpy as jnp
import numpy as np
import pytest
from conftest import PEAK, WAVE, peak

import jaxgd
from jaxgd import FitWarning

X = np.linspace(0.1, 10, 60)
ORAL = "ka/(V*(ka - ke))*(exp(-ke*x) - exp(-ka*x))"
DOSE = "Bottom + (Top - Bottom)/(1 + (x/e)**h)"


def oral(ka, ke, V):
    return ka / (V * (ka - ke)) * (np.exp(-ke * X) - np.exp(-ka * X))


def flip_flop(ka, ke, V):
    return {"ka": ke, "ke": ka, "V": V * ke / ka}


@pytest.fixture
def noise(random):
    return 0.005 * random.normal(size=60)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_tie_is_shown_and_does_not_depend_on_the_seed(noise, seed):
    with pytest.warns(FitWarning, match="same curve"):
        fit = jaxgd.fit(ORAL, X, oral(1.5, 0.2, 0.5) + noise, seed=seed)
    assert fit.params == pytest.approx({"ka": 1.5, "ke": 0.2, "V": 0.5}, rel=0.02)
    assert fit.twins == [pytest.approx(flip_flop(**fit.params), rel=1e-6)]


def test_init_and_bounds_choose_a_twin(noise):
    y = oral(1.5, 0.2, 0.5) + noise
    assert jaxgd.fit(ORAL, X, y, init={"ka": 1}).params["ka"] == pytest.approx(1.5, rel=0.02)
    assert jaxgd.fit(ORAL, X, y, init={"ka": 0.1}).params["ka"] == pytest.approx(0.2, rel=0.02)
    bounded = jaxgd.fit(ORAL, X, y, bounds={"ka": (0, 1)})
    assert bounded.params["ka"] == pytest.approx(0.2, rel=0.02) and bounded.twins == []


def test_twins_are_found_after_a_whole_init(noise):
    fit = jaxgd.fit(ORAL, X, oral(1.5, 0.2, 0.5) + noise, init={"ka": 1, "ke": 0.1, "V": 1})
    assert fit.twins == [pytest.approx(flip_flop(**fit.params), rel=1e-6)]


def test_a_batch_uses_one_twin(random):
    truth = random.uniform([0.8, 0.05, 0.3], [9, 0.3, 0.8], (12, 3))
    fits = jaxgd.fit_many(ORAL, X, oral(*truth.T[..., None]), init={"ka": 1.3})
    assert np.column_stack([fits.params[name] for name in ("ka", "ke", "V")]) == pytest.approx(truth, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("h", [-2.5, 2.5])
def test_names_that_state_an_order_outweigh_signs(noise, h):
    fit = jaxgd.fit(DOSE, X, 0.5 + 7 / (1 + (X / 3) ** h) + noise)
    assert fit.params == pytest.approx({"Bottom": 0.5, "Top": 7.5, "e": 3, "h": h}, rel=0.02)
    assert [twin["Top"] for twin in fit.twins] == [pytest.approx(fit.params["Bottom"])]


@pytest.mark.slow
def test_the_fewest_negative_values_decide_for_a_function_too(noise):
    def adoption(t, M, p, q):
        return M * (p + q) ** 2 / p * jnp.exp(-(p + q) * t) / (1 + q / p * jnp.exp(-(p + q) * t)) ** 2

    fit = jaxgd.fit(adoption, X, np.asarray(adoption(X, 40, 0.01, 0.9)) + noise)
    M, p, q = fit.params.values()
    assert (M, p, q) == pytest.approx((40, 0.01, 0.9), rel=0.01)
    assert fit.twins == [pytest.approx({"M": -M * p / q, "p": -q, "q": -p}, rel=1e-6)]


@pytest.mark.slow
def test_conventions_and_aliases_are_not_twins(noise):
    assert jaxgd.fit(PEAK, X, peak(X, -2, 4, 1, 0) + noise).twins == []
    wave = jaxgd.fit(WAVE, X, -2 * np.sin(3 * X + 1) + noise)
    assert wave.twins == [] and wave.params["phi"] == pytest.approx(1 - np.pi, abs=0.01)


@pytest.mark.slow
def test_a_product_that_the_data_cannot_split_has_no_twin(noise):
    with pytest.warns(FitWarning):
        assert jaxgd.fit("a*b*x", X, 2 * X + noise).twins == []
