"""Any finite scale of x or y changes only the units of the answer."""

import numpy as np
import pytest
from conftest import DECAY, LINE, decay

import jaxgd

pytestmark = pytest.mark.slow

X = np.linspace(0, 10, 50)
Y = decay(X, 3, 2, 1) + 0.05 * np.random.default_rng(2).normal(size=50)
STRAIGHT = Y - decay(X, 3, 2, 1) + 2 * X + 1
NOISES = {
    "plain": lambda unit: {},
    "sigma": lambda unit: {"sigma": unit * (0.05 + X / 500)},
    "weights": lambda unit: {"weights": 1 + X},
    "huber": lambda unit: {"loss": "huber"},
    "cauchy": lambda unit: {"loss": "cauchy", "loss_scale": 0.1 * unit},
}


def assert_same_in(units, found, usual, within=1e-6):
    for name, unit in units.items():
        assert found.params[name] / unit == pytest.approx(usual.params[name], rel=within)
        assert found.stderr[name] / unit == pytest.approx(usual.stderr[name], rel=within)
    assert found.converged and found.r2 == pytest.approx(usual.r2)


@pytest.mark.parametrize("noise", NOISES)
def test_a_line_at_any_scale_of_y(noise):
    usual = jaxgd.fit(LINE, X, STRAIGHT, **NOISES[noise](1))
    for unit in (1e-300, 1e-170, 1e-40, 1e40, 1e170, 1e300) if noise == "plain" else (1e-200, 1e-30, 1e200):
        found = jaxgd.fit(LINE, X, STRAIGHT * unit, **NOISES[noise](unit))
        assert_same_in({"a": unit, "b": unit}, found, usual)
        band = np.divide(found.interval(X[:3], kind="prediction"), unit)
        assert band == pytest.approx(np.array(usual.interval(X[:3], kind="prediction")))


@pytest.mark.parametrize(("along", "up"), [(1, 1e-250), (1, 1e250), (1e-200, 1), (1e200, 1), (1e-30, 1e30)])
def test_a_decay_with_no_guess_at_any_scale(along, up):
    found = jaxgd.fit(DECAY, X * along, Y * up)
    assert_same_in({"a": up, "tau": along, "c": up}, found, jaxgd.fit(DECAY, X, Y))


def test_weights_of_any_scale_count_only_by_their_ratios():
    for unit in 1e-305, 1e305:
        found = jaxgd.fit(LINE, X, STRAIGHT, weights=unit * (1 + X))
        assert_same_in({"a": 1, "b": 1}, found, jaxgd.fit(LINE, X, STRAIGHT, weights=1 + X))


def test_curves_of_different_scales_share_a_batch():
    units = np.array([1e-280, 1e-160, 1, 1e160, 1e280])
    for found, unit in zip(jaxgd.fit_many(LINE, X, units[:, None] * STRAIGHT), units, strict=True):
        assert_same_in({"a": unit, "b": unit}, found, jaxgd.fit(LINE, X, STRAIGHT))
