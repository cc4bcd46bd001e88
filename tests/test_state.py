"""A result never depends on an earlier call, and never changes once it is returned."""

import numpy as np
import pytest
from conftest import DECAY

import jaxgd

X = np.linspace(0, 5, 40)
INIT = {"a": 2.0, "tau": 1.0, "c": 0.1}


def noisy(seed):
    return 3 * np.exp(-X / 1.5) + 0.5 + np.random.default_rng(seed).normal(0, 0.02, len(X))


def test_a_left_side_counts_in_every_call():
    y = noisy(0)
    slopes = [jaxgd.fit("sqrt(y) ~ a*x + b", X, y, init={"a": 0, "b": 0}).params["a"] for _ in range(3)]
    assert slopes == pytest.approx([np.polyfit(X, np.sqrt(y), 1)[0]] * 3)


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
