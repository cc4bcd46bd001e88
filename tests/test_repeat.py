"""A fit that reuses the plan of an earlier one gives what the whole pipeline gives."""

import numpy as np
import pytest

import jaxgd
from jaxgd import pipeline, repeat
from jaxgd.io import saved

X = np.linspace(0, 5, 40)
DECAY, INIT = "a*exp(-x/tau) + c", {"a": 2.0, "tau": 1.0, "c": 0.1}


def noisy(seed):
    return 3 * np.exp(-X / 1.5) + 0.5 + np.random.default_rng(seed).normal(0, 0.02, len(X))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (DECAY, {"init": INIT}),
        (DECAY, {"init": INIT, "sigma": np.linspace(0.02, 0.04, 40), "bounds": {"tau": (0, None)}}),
        (DECAY, {"init": {"tau": 1, "a": 2}, "fixed": {"c": "a/6"}}),
        ("a*x + b", {"init": {"a": 0, "b": 0}}),
        (lambda x, a, tau, c: a * np.exp(-x / tau) + c, {"init": INIT}),
    ],
)
def test_the_answer_is_the_pipelines(model, options, monkeypatch):
    repeat._plans.clear()
    whole = jaxgd.fit(model, X, noisy(1), **options)
    repeat._plans.clear()
    jaxgd.fit(model, X, noisy(0), **options)
    monkeypatch.delattr(pipeline, "read")
    y = noisy(1)
    again = jaxgd.fit(model, X, y, **options)
    y[:] = 0
    assert saved.dumps(again) == saved.dumps(whole)
    np.testing.assert_array_equal(again.residuals, whole.residuals)


def test_unusual_data_and_starts_are_still_checked():
    options, y = {"init": INIT, "bounds": {"tau": (0, None)}}, noisy(0)
    jaxgd.fit(DECAY, X, y, **options)
    with pytest.raises(jaxgd.InputError, match="outside its bounds"):
        jaxgd.fit(DECAY, X, y, **options | {"init": INIT | {"tau": -1.0}})
    with pytest.raises(jaxgd.InputError, match="infinite"):
        jaxgd.fit(DECAY, X, np.where(X > 4, np.inf, y), **options)
    with pytest.warns(jaxgd.FitWarning, match="running off"):
        jaxgd.fit(DECAY, X, 2 * X + 1, **options)


def test_a_function_sees_what_has_changed_around_it():
    def decay(x, a, tau, c):
        return gain * a * shape(-x / tau) + c

    gain, shape = 1.5, np.exp
    first = jaxgd.fit(decay, X, noisy(0), init=INIT).params
    gain = 3.0
    assert jaxgd.fit(decay, X, noisy(0), init=INIT).params["a"] == pytest.approx(first["a"] / 2)
    shape = np.exp2
    assert jaxgd.fit(decay, X, noisy(0), init=INIT).params["tau"] == pytest.approx(first["tau"] * np.log(2))
