"""A result never depends on an earlier call, and never changes once it is returned."""

import json
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import option_grid
import pytest
from conftest import DECAY
from jax.experimental.ode import odeint

import jaxgd
from jaxgd.results import saved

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


@pytest.mark.slow
def test_a_function_sees_what_has_changed_around_it():
    def decay(x, a, tau, c):
        return gain * a * shape(-x / tau) + c

    gain, shape = 1.5, np.exp
    first = jaxgd.fit(decay, X, noisy(0), init=INIT).params
    gain = 3.0
    assert jaxgd.fit(decay, X, noisy(0), init=INIT).params["a"] == pytest.approx(first["a"] / 2)
    shape = np.exp2
    assert jaxgd.fit(decay, X, noisy(0), init=INIT).params["tau"] == pytest.approx(first["tau"] * np.log(2))


@pytest.mark.slow
def test_each_call_of_the_grid_gives_the_same_answer_again_and_in_a_fresh_process():
    first = {name: option_grid.answer(name) for name in option_grid.CALLS}
    assert {name: option_grid.answer(name) for name in reversed(option_grid.CALLS)} == first
    with_the_cache_it_left = subprocess.check_output([sys.executable, option_grid.__file__], timeout=600)
    assert json.loads(with_the_cache_it_left) == first


def test_editing_what_a_fit_hands_out_changes_nothing():
    fit = jaxgd.fit(DECAY, X, noisy(0) + (X == 0), init=INIT, loss="huber", record=True)
    before = saved.dumps(fit)
    for named in fit.params, fit.stderr, fit.path.params, fit.minima[0].params:
        named["a"] *= 1000
    for array in fit.covariance, fit.residuals, fit.discounted, fit.path.mse:
        array *= 2
    fit.warnings.append("edited")
    assert saved.dumps(fit) == before and fit.params["a"] < 4


def test_the_arrays_of_a_batch_are_read_only():
    fits = jaxgd.fit_many(DECAY, X, [noisy(0), noisy(1)], init=INIT)
    for array in fits.params["a"], fits.stderr["a"], fits.mse, fits.n, fits.status, dict(fits.columns())["a"]:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


CONFIG = types.ModuleType("config")


class Instrument:
    def __init__(self):
        self.gain = 1.0

    def __call__(self, x, a, b):
        return self.gain * a * (x - x[0]) + b

    def through_a_method(self, x, a, b):
        return self.from_a_module() * a * x + b

    def from_a_module(self):
        return CONFIG.gain


def models_with_a_gain():
    """Each with a function that doubles its gain."""
    gain, settings, table, instrument = 1.0, {"gain": 1.0}, np.ones(1), Instrument()

    CONFIG.gain = 1.0

    def rebind():
        nonlocal gain
        gain = 2.0

    return {
        "row by row": (lambda x, a, b: gain * a * x + b, rebind),
        "mixing": (lambda x, a, b: settings["gain"] * a * (x - x.min()) + b, lambda: settings.update(gain=2.0)),
        "host": (lambda x, a, b: table[0] * float(a) * x + b, lambda: table.fill(2)),
        "jax": (lambda x, a, b: gain * a * jnp.subtract(x, x[0]) + b, rebind),
        "module": (instrument.through_a_method, lambda: setattr(CONFIG, "gain", 2.0)),
        "object": (instrument, lambda: setattr(instrument, "gain", 2.0)),
    }


@pytest.mark.slow
@pytest.mark.parametrize("kind", models_with_a_gain())
def test_a_fit_keeps_its_function_as_it_was_and_the_next_one_sees_the_change(kind):
    (model, double), y = models_with_a_gain()[kind], 2 * X + noisy(0) - noisy(1)
    line, init = np.polyfit(X, y, 1), {"a": 1, "b": 1}
    fit = jaxgd.fit(model, X, y, init=init, starts=1)
    double()
    assert fit.predict(X[:7]) == pytest.approx(np.polyval(line, X[:7]))
    assert np.mean(fit.confint()["a"]) == pytest.approx(line[0], rel=1e-4)
    assert jaxgd.fit(model, X, y, init=init, starts=1).params["a"] == pytest.approx(line[0] / 2)


@pytest.mark.slow
@pytest.mark.parametrize("inside", ["jit", "scan", "odeint"])
def test_a_closed_over_float_may_change_inside_what_jax_remembers(inside):
    @jax.jit
    def scaled(x):
        return gain * x

    def step(carry, x):
        return carry, gain * x

    def rate(y, t):
        return gain

    def model(x, a, b):
        ways = {"jit": scaled, "scan": lambda x: jax.lax.scan(step, 0, x)[1], "odeint": lambda x: odeint(rate, 0.0, x)}
        return a * ways[inside](x) + b

    for gain in 1.0, 4.0:
        assert jaxgd.fit(model, X, 2 * X + 1, init={"a": 1, "b": 0}).params["a"] == pytest.approx(2 / gain)


def test_unnamed_derived_functions_are_kept_side_by_side():
    fits = jaxgd.fit_many(DECAY, X, [noisy(0), noisy(1)], init=INIT)
    for function in (lambda a: 2 * a), (lambda tau: 1 / tau), (lambda a: 2 * a):
        fits.derive(function)
    table = fits.to_frame()
    assert table["derived"].tolist() == (2 * table["a"]).tolist() and "derived3" not in table
    assert table["derived2"].tolist() == (1 / table["tau"]).tolist()


def test_a_saved_fit_whose_factor_lost_a_row_is_refused(tmp_path):
    document = json.loads(saved.dumps(jaxgd.fit(DECAY, X, noisy(0), init=INIT)))
    (tmp_path / "fit.json").write_text(json.dumps(document | {"factor": document["factor"][:2]}))
    with pytest.raises(jaxgd.InputError, match="damaged"):
        jaxgd.load(tmp_path / "fit.json")


@pytest.mark.slow
@pytest.mark.parametrize("number", [lambda a: a, float], ids=["translated", "host"])
def test_a_fit_refuses_a_function_that_changed_beyond_the_reach_of_its_copy(number):
    class Settings:
        gain = 1.0

    fit = jaxgd.fit(lambda x, a, b: Settings.gain * number(a) * x + b, X, 2 * X + 1, init={"a": 1, "b": 0})
    Settings.gain = 2.0
    with pytest.raises(jaxgd.InputError, match="no longer gives"):
        fit.predict(1.0)
    Settings.gain = 1.0
    assert fit.predict(1.0) == pytest.approx(3)
