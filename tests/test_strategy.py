"""One policy: a curve has the same minimum and verdict alone and in a batch, and a whole init follows one rule."""

import numpy as np
import pytest
from conftest import DECAY, PEAK, WAVE, decay, peak

import jaxgd
from jaxgd.diagnostics.doubts import Kind
from jaxgd.results.fit import internals

pytestmark = pytest.mark.filterwarnings("ignore::jaxgd.FitWarning")

X = np.linspace(0, 10, 50)
NOISE = np.random.default_rng(4).normal(size=(7, 50))
INIT = {"a": 20, "tau": 1, "c": 5}
CURVES = {
    "good": decay(X, 30, 2, 10),
    "slow": decay(X, 20, 6, 8),
    "with outliers": decay(X, 30, 2, 10) + 25 * np.isin(np.arange(50), [9, 31]),
    "with a gap": np.where(np.arange(50) == 3, np.nan, decay(X, 40, 1, 6)),
    "bent the wrong way": 30 - X - 0.02 * X**2,
    "with a bump": decay(X, 30, 2, 10) + peak(X, 6, 6, 0.7, 0),
    "noise": 10 + 0 * X,
}
OPTIONS = {
    "no init": {},
    "part of an init": {"init": {"tau": 1}},
    "a whole init": {"init": INIT},
    "one start": {"init": INIT, "starts": 1},
    "listed starts": {"init": [INIT, INIT | {"tau": 5}]},
    "more starts": {"init": INIT, "starts": 60},
    "bounds": {"init": INIT, "bounds": {"tau": (0.5, 4)}},
    "bounds and no init": {"bounds": {"tau": (0.5, 4)}},
    "fixed": {"init": {"a": 20, "tau": 1}, "fixed": {"c": 10}},
    "sigma": {"init": INIT, "sigma": 0.5},
    "weights": {"init": INIT, "weights": 1 + X},
    "huber": {"init": INIT, "loss": "huber"},
    "poisson": {"init": INIT, "loss": "poisson"},
    "max_steps": {"init": INIT, "max_steps": 1},
    "learning_rate": {"init": INIT, "learning_rate": 0.002, "max_steps": 200},
}


def verdict(fit):
    return fit.status, {doubt.kind for doubt in internals(fit).estimate.doubts.get(0, ())}


@pytest.mark.slow
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_a_curve_has_the_same_minimum_and_verdict_alone_and_in_a_batch(options):
    Y = np.array(list(CURVES.values())) + 0.5 * NOISE
    together = dict(zip(CURVES, jaxgd.fit_many(DECAY, X, Y, **options), strict=True))
    alone = {name: jaxgd.fit(DECAY, X, y, **options) for name, y in zip(CURVES, Y, strict=True)}
    assert {name: verdict(fit) for name, fit in together.items()} == {name: verdict(fit) for name, fit in alone.items()}
    for name, fit in alone.items():
        assert together[name].rss == pytest.approx(fit.rss, rel=1e-3), name
        for parameter, error in fit.stderr.items():
            assert not fit.converged or abs(together[name].params[parameter] - fit.params[parameter]) <= 0.01 * error


@pytest.fixture(params=["alone", "in a batch"])
def fit(request):
    def in_a_batch(model, x, y, **options):
        return jaxgd.fit_many(model, x, np.stack([y, y]), **options)[1]

    return jaxgd.fit if request.param == "alone" else in_a_batch


TWO_PEAKS = peak(X, 5, 2.5, 0.5, 1) + peak(X, 4, 7.5, 0.5, 0) + 0.05 * NOISE[0]
NEAR_THE_SMALLER = {"a": 3, "m": 7.3, "s": 0.6, "c": 1}


@pytest.mark.slow
def test_an_init_at_a_wrong_frequency_moves_to_the_right_one(fit):
    y = 2 * np.sin(3.1 * X + 0.4) + 1 + 0.1 * NOISE[0]
    init = {"a": 2, "w": 2.2, "phi": 0, "c": 1}
    assert abs(fit(WAVE, X, y, init=init, starts=1).params["w"] - 3.1) > 0.5
    moved = fit(WAVE, X, y, init=init)
    assert moved.params["w"] == pytest.approx(3.1, abs=0.03) and not moved.warnings


def test_an_init_on_the_smaller_of_two_peaks_stays_and_warns(fit):
    stayed = fit(PEAK, X, TWO_PEAKS, init=NEAR_THE_SMALLER)
    assert stayed.params["m"] == pytest.approx(7.5, abs=0.05) and Kind.NOT_THE_BEST in verdict(stayed)[1]


def test_listed_starts_are_all_that_is_tried(fit):
    found = fit(PEAK, X, TWO_PEAKS, init=[NEAR_THE_SMALLER, NEAR_THE_SMALLER | {"m": 7.7}])
    assert found.params["m"] == pytest.approx(7.5, abs=0.05)


@pytest.mark.slow
def test_a_sound_minimum_is_never_traded_for_one_that_runs_off(fit):
    """A rise at the edge fits far better than the peak does, but only as the foot of an ever taller one."""
    y = peak(X, 3, 3, 0.5, 1) + 20 / (11 - X) ** 4 + 0.05 * NOISE[0]
    found = fit(PEAK, X, y, init={"a": 3, "m": 3, "s": 0.5, "c": 2})
    assert found.converged and found.params["m"] == pytest.approx(3, abs=0.1) and found.warnings
