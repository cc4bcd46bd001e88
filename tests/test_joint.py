"""Joint fits follow the rules of a single fit."""

import numpy as np
import pytest
from conftest import DECAY, LINE, WAVE

import jaxgd

pytestmark = pytest.mark.filterwarnings("ignore::jaxgd.FitWarning")

X = np.linspace(0, 12, 50)
NOISE = np.random.default_rng(5).normal(0, 0.1, (4, 50))


def test_a_wrong_shared_frequency_in_init_is_rescued():
    init = {"a": 1.5, "w": 1.9, "phi": 0, "c": 0}
    fits = jaxgd.fit_many(WAVE, X, 1.5 * np.sin(2.7 * X + 1) + NOISE, init=init, shared=["w", "phi"])
    assert fits.params["w"] == pytest.approx(2.7, abs=0.01)


def test_sharing_everything_draws_the_warnings_of_the_pooled_fit():
    pooled = jaxgd.fit(DECAY, np.tile(X, 4), NOISE.ravel())
    assert pooled.warnings and jaxgd.fit_many(DECAY, X, NOISE, shared="*")[0].warnings == pooled.warnings


def test_a_shared_mean_count_of_zero_has_a_usable_error():
    counts = np.round(np.outer([1, 2], X))
    assert jaxgd.fit_many(LINE, X, counts, loss="poisson", shared="b").stderr["b"][0] > 0.01


def test_a_tied_parameter_is_shared_only_with_what_it_follows():
    Y = 2 * X + 1 + NOISE
    with pytest.raises(jaxgd.InputError, match="Share both"):
        jaxgd.fit_many(LINE, X, Y, fixed={"b": "a/2"}, shared="b")
    assert jaxgd.fit_many(LINE, X, Y, fixed={"b": "a/2"}, shared="*").params["b"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("shared", [True, 3, [0]])
def test_shared_takes_only_names(shared):
    with pytest.raises(jaxgd.InputError, match="takes names"):
        jaxgd.fit_many(LINE, X, NOISE, shared=shared)
