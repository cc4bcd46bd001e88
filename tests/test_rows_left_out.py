"""Leaving a row out of the sum does not change the model."""

import jax.numpy as jnp
import numpy as np
import pytest
from conftest import DECAY
from jax.experimental.ode import odeint
from scipy import integrate, interpolate, optimize

import jaxgd

pytestmark = pytest.mark.slow

T = np.linspace(0, 8, 33)
NOISE = np.random.default_rng(3).normal(0, 0.03, 33)
OUT = np.isin(np.arange(33), [0, 1, 14, 32])
INIT = {"a": 4.0, "tau": 2.0, "c": 0.5}
KERNEL = np.array([0.1, 0.2, 0.4, 0.2, 0.1])

MODELS = {
    "formula": DECAY,
    "from the first time": lambda t, a, tau, c: a * np.exp(-(t - t[0]) / tau) + c,
    "convolution": lambda t, a, tau, c: np.convolve(a * np.exp(-t / tau), KERNEL, "same") + c,
    "template": lambda t, a, tau, c: a * np.exp(-T / tau) + c,
    "scipy ode": lambda t, a, tau, c: integrate.odeint(lambda y, t: -y / tau, a, t, rtol=1e-11, atol=1e-11)[:, 0] + c,
    "jax ode": lambda t, a, tau, c: odeint(lambda y, t: -y / tau, a, t) + c,
}
OPTIONS = {
    "init": {"init": INIT},
    "bounds": {"init": INIT, "bounds": {"tau": (0.1, 9)}},
    "fixed": {"init": {"a": 4.0, "tau": 2.0}, "fixed": {"c": 1.0}},
    "huber": {"init": INIT, "loss": "huber", "loss_scale": 0.02},
    "search": {},
}
GRID = [(model, "init") for model in MODELS]
GRID += [(model, options) for model in ("formula", "convolution", "scipy ode") for options in list(OPTIONS)[1:]]


def observed(model):
    return (MODELS[model] if model == "convolution" else MODELS["template"])(T, 5, 2.5, 1) + NOISE


def values(fit):
    return np.array(list(fit.params.values()))


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize(("model", "options"), GRID)
def test_a_row_left_out_in_any_way_gives_what_a_tiny_weight_gives(model, options):
    y, weights = observed(model) + 0.2 * OUT, 1 / (1 + T)

    def fitted(y, weights, **more):
        return values(jaxgd.fit(MODELS[model], T, y, weights=weights, **OPTIONS[options], **more))

    expected = pytest.approx(fitted(y, np.where(OUT, 1e-14, weights)), rel=1e-5)
    assert fitted(y, np.where(OUT, 0, weights)) == expected
    assert fitted(y, weights, where=~OUT) == expected
    assert fitted(np.where(OUT, np.nan, y), weights) == expected
    assert fitted(y, np.where(OUT, np.nan, weights)) == expected


@pytest.mark.parametrize("model", ["convolution", "scipy ode"])
def test_batches_groups_and_joint_fits_keep_the_rows_too(model):
    function, y = MODELS[model], observed(model)
    expected = optimize.curve_fit(lambda t, *p: function(t, *p)[~OUT], T, y[~OUT], [5, 2.5, 1])[0]
    table = {"t": np.tile(T, 2), "y": np.tile(y, 2), "run": np.repeat(["A", "B"], 33)}
    batch = jaxgd.fit_many(function, T, [y, np.where(OUT, np.nan, y)], init=INIT)
    groups = jaxgd.fit_many(function, table, by="run", where=np.r_[np.ones(33, bool), ~OUT], init=INIT)
    joint = jaxgd.fit_many(function, table, by="run", where=np.tile(~OUT, 2), init=INIT, shared="tau")
    for fit in batch[1], groups[1], joint[1]:
        assert values(fit) == pytest.approx(expected, rel=1e-4) and fit.n == 29
        assert fit.residuals == pytest.approx((y - function(T, **fit.params))[~OUT])


def test_what_follows_a_fit_sees_the_same_function(tmp_path):
    function, y = MODELS["template"], observed("template")
    fit = jaxgd.fit(function, T, y, where=~OUT, init=INIT, sigma=0.03)
    same = jaxgd.fit(DECAY, T[~OUT], y[~OUT], init=INIT, sigma=0.03)
    assert fit.predict() == pytest.approx(same.predict())
    np.testing.assert_allclose(fit.interval(kind="prediction"), same.interval(kind="prediction"), rtol=1e-6)
    assert fit.confint()["tau"] == pytest.approx(same.confint()["tau"], rel=1e-5)
    assert fit.confint(method="bootstrap")["tau"] == pytest.approx(same.confint()["tau"], rel=0.01)
    assert fit.plot().lines[0].get_ydata() == pytest.approx(function(T, **fit.params))
    fit.save(tmp_path / "fit.json")
    assert jaxgd.load(tmp_path / "fit.json", function).predict(T)[~OUT] == pytest.approx(fit.predict())


@pytest.mark.parametrize("order", [np.arange(66), np.arange(66).reshape(2, 33).T.ravel()], ids=["blocks", "mixed"])
@pytest.mark.parametrize("model", ["scipy ode", "convolution"])
def test_where_may_choose_one_series_by_its_label_and_part_of_that(model, order):
    y = observed(model)
    table = {"t": np.tile(T, 2)[order], "y": np.r_[9 * y, y][order], "run": np.repeat(["A", "B"], 33)[order]}
    fit = jaxgd.fit(MODELS[model], table, where="(run == 'B') & (t > 1)", init=INIT)
    alone = jaxgd.fit(MODELS[model], T, y, where=T > 1, init=INIT)
    assert values(fit) == pytest.approx(values(alone), rel=1e-5) and "only those with the label" in str(fit)


def test_a_function_that_refuses_the_rows_left_out_is_given_the_others():
    shape = interpolate.interp1d([0, 3, 5], [0, 3, 4])
    y = 2 * np.interp(T, [0, 3, 5], [0, 3, 4]) + NOISE
    fit = jaxgd.fit(lambda t, a: a * shape(t), T, y, where="t <= 5")
    assert fit.params["a"] == pytest.approx(2, abs=0.01) and "given only those" in str(fit)


def test_a_row_with_no_x_is_not_given_to_the_function():
    y, t = observed("scipy ode"), np.where(np.arange(33) == 5, np.nan, T)
    with pytest.warns(jaxgd.FitWarning, match="Dropped 1 row"):
        fit = jaxgd.fit(MODELS["scipy ode"], t, y, init=INIT)
    assert values(fit) == pytest.approx(values(jaxgd.fit(DECAY, T, y, where=~np.isnan(t))), rel=1e-5)


def test_jax_odeint_takes_replicates_at_the_first_time():
    t, y = np.repeat(T[::3], 3), 5 * np.exp(-np.repeat(T[::3], 3) / 2.5) + 1 + NOISE
    fit = jaxgd.fit(MODELS["jax ode"], t, y, init=INIT)
    assert values(fit) == pytest.approx(values(jaxgd.fit(DECAY, t, y, init=INIT)), rel=1e-5)


def test_a_batch_with_correlated_noise_leaves_rows_out_of_its_covariance():
    covariance, y = 1e-3 * 0.7 ** np.abs(T - T[:, None]), 2 * T + 1 + NOISE
    design, inverse = np.c_[T, np.ones(33)][~OUT], np.linalg.inv(covariance[~OUT][:, ~OUT])
    expected = np.linalg.solve(design.T @ inverse @ design, design.T @ inverse @ y[~OUT])
    fits = jaxgd.fit_many("a*x + b", T, [y, y], sigma=30 * covariance, where=~OUT)
    assert values(fits[1]) == pytest.approx(expected) and len(fits[1].residuals) == 29


def test_the_flags_of_a_batch_are_for_its_points():
    y = np.c_[2 * T, 3 * T] + NOISE[:, None]
    fits = jaxgd.fit_many(lambda t, a, b: jnp.stack([a * t, b * t], 1), T, np.stack([y] * 3), where=~OUT)
    assert fits.n.tolist() == [58] * 3
    with pytest.raises(jaxgd.InputError, match="for each row"):
        jaxgd.fit_many("a*x", T, y.T, where=[True, False])


def test_rows_that_could_be_another_series_are_refused_only_if_they_matter():
    sweeps, last = np.tile(T, 2), np.arange(66) >= 33
    y, charge = 3 * np.cumsum(sweeps), lambda u, a: a * np.cumsum(u)
    with pytest.raises(jaxgd.InputError, match="weight of 0"):
        jaxgd.fit(charge, sweeps, y, where=last)
    assert jaxgd.fit(charge, sweeps, y, weights=1.0 * last).params["a"] == pytest.approx(3)
    assert jaxgd.fit(lambda u, a: float(a) * u, sweeps, 3 * sweeps, where=last).params["a"] == pytest.approx(3)


def test_only_the_label_that_puts_x_in_order_withholds_rows():
    def charge(t, a):
        return a * np.cumsum(t)

    table = {"t": np.r_[T + 20, T], "y": np.r_[T, charge(T, 3)], "run": np.repeat(["A", "B"], 33)}
    table["ok"] = np.tile(1 - OUT, 2)
    assert jaxgd.fit(charge, table, where="(run == 'B') & (ok == 1)").params["a"] == pytest.approx(3)
    with pytest.raises(jaxgd.InputError, match="select its rows"):
        jaxgd.fit(charge, table | {"t": np.tile(2 + np.sin(T), 2)}, where="run == 'B'")
