"""What `fit` computes, against SciPy, closed forms and simulation."""

import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas
import polars
import pytest
from conftest import DECAY, LINE, decay
from scipy import stats
from scipy.optimize import curve_fit

import jaxgd
from jaxgd import FitWarning

START = {"a": 2.0, "tau": 1.0, "c": 0.0}
TIGHT = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}


def values(named):
    return list(named.values())


@pytest.mark.parametrize("weighting", [None, "sigma", "weights"])
def test_estimates_and_covariance_match_curve_fit(decaying, weighting):
    x, y = decaying
    sigma = None if weighting is None else np.linspace(0.04, 0.1, len(x))
    options = {} if weighting is None else {weighting: sigma if weighting == "sigma" else 7 / sigma**2}
    fit = jaxgd.fit(DECAY, x, y, init=START, **options)
    best, covariance = curve_fit(decay, x, y, [3, 2, 1], sigma, absolute_sigma=weighting == "sigma", **TIGHT)
    assert values(fit.params) == pytest.approx(best, rel=1e-7)
    np.testing.assert_allclose(fit.covariance, covariance, rtol=1e-5)
    np.testing.assert_allclose(fit.correlation * np.outer(*[values(fit.stderr)] * 2), covariance, rtol=1e-5)
    misfit = y - decay(x, *best)
    assert fit.rmse == pytest.approx(np.sqrt(np.mean(misfit**2)))
    assert fit.r2 == pytest.approx(1 - np.mean(misfit**2) / y.var())
    if weighting == "sigma":
        assert fit.rss == pytest.approx(np.sum((misfit / sigma) ** 2)) == fit.reduced_chi2 * 47
    if weighting is None:
        assert fit.aic == pytest.approx(50 * np.log(np.mean(misfit**2)) + 6)
        assert fit.bic - fit.aic == pytest.approx(3 * (np.log(50) - 2))


def test_intervals_of_a_line_are_the_closed_form(blog):
    x, y = blog
    fit, new = jaxgd.fit(LINE, x, y), np.array([0.0, 2000.0])
    leverage = 1 / 8 + (new - x.mean()) ** 2 / np.sum((x - x.mean()) ** 2)
    for kind, extra in (("confidence", 0), ("prediction", 1)):
        half = stats.t.ppf(0.95, 6) * np.sqrt(fit.rss / 6 * (leverage + extra))
        centre = np.polyval(np.polyfit(x, y, 1), new)
        np.testing.assert_allclose(fit.interval(new, 0.9, kind), [centre - half, centre + half])


def test_95_percent_intervals_cover_95_percent_of_the_time(random):
    x, covered = np.linspace(0, 10, 15), []
    for _ in range(1500):
        fit = jaxgd.fit(DECAY, x, decay(x, 3, 2, 1) + 0.05 * random.normal(size=15), init=START, starts=1)
        targets = {"confidence": decay(3.3, 3, 2, 1), "prediction": decay(3.3, 3, 2, 1) + 0.05 * random.normal()}
        bands = {kind: fit.interval(3.3, kind=kind) for kind in targets}
        covered.append([bands[kind].low < targets[kind] < bands[kind].high for kind in targets])
        covered[-1].append(abs(fit.params["tau"] - 2) < stats.t.ppf(0.975, 12) * fit.stderr["tau"])
    assert np.mean(covered, axis=0) == pytest.approx([0.95] * 3, abs=0.017)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x, y: (x.astype(int).tolist(), y.astype(int).tolist()),
        lambda x, y: (x.astype(np.int32), y.astype(np.float32)),
        lambda x, y: (x[:, None], y[:, None]),
        lambda x, y: (jnp.asarray(x), pandas.Series(y)),
        lambda x, y: (pandas.DataFrame({"x": x, "y": y, "note": "text"}),),
        lambda x, y: (polars.DataFrame({"X": x.astype(int), "out": y}), "out"),
    ],
)
def test_every_kind_of_input_is_computed_in_float64(blog, convert):
    assert values(jaxgd.fit(LINE, *convert(*blog)).params) == pytest.approx(np.polyfit(*blog, 1), rel=1e-13)


def test_rows_with_a_gap_are_dropped_and_counted(blog):
    table = {"x": [*blog[0], np.nan, 5], "y": [*blog[1], 1, None], "unused": [np.nan] * 10}
    with pytest.warns(FitWarning, match="Dropped 2 rows of 10"):
        fit = jaxgd.fit(LINE, table)
    assert fit.n == 8 and values(fit.params) == pytest.approx(np.polyfit(*blog, 1))


def test_a_fixed_parameter_is_kept_and_has_no_error(decaying):
    x, y = decaying
    fit = jaxgd.fit(DECAY, x, y, fixed={"tau": 2.5})
    best, covariance = np.polyfit(np.exp(-x / 2.5), y, 1, cov=True)
    assert values(fit.params) == pytest.approx([best[0], 2.5, best[1]])
    assert values(fit.stderr) == pytest.approx([covariance[0, 0] ** 0.5, 0, covariance[1, 1] ** 0.5])


@pytest.mark.parametrize("init", [None, START])
def test_an_optimum_on_a_bound_is_found_and_named(decaying, init):
    with pytest.warns(FitWarning, match="c is on its upper bound"):
        fit = jaxgd.fit(DECAY, *decaying, init=init, bounds={"c": (None, 0.9), "tau": (0, None)})
    best = curve_fit(lambda x, a, tau: decay(x, a, tau, 0.9), *decaying, [3, 2], **TIGHT)[0]
    assert fit.converged and fit.params["c"] == 0.9 and values(fit.params)[:2] == pytest.approx(best, rel=1e-7)


def test_an_optimum_just_inside_a_bound_is_found(decaying):
    x = decaying[0]
    fit = jaxgd.fit(DECAY, x, decay(x, 3, 2, 1e-12), init=START, bounds={"c": (0, None)})
    assert fit.params["c"] == pytest.approx(1e-12, rel=0.01, abs=0)


@pytest.mark.slow
def test_array_parameters_and_a_matrix_of_inputs(random):
    x = random.normal(size=(300, 20))
    y = x @ np.arange(20) + 5 + random.normal(size=300)
    fit = jaxgd.fit(lambda X, w, b: X @ w + b, x, y, init={"w": np.zeros(20), "b": 0})
    design = np.column_stack([x, np.ones(300)])
    best = np.linalg.lstsq(design, y)[0]
    np.testing.assert_allclose([*fit.params["w"], fit.params["b"]], best, rtol=1e-10)
    np.testing.assert_allclose(fit.covariance, np.linalg.inv(design.T @ design) * fit.rss / 279, atol=1e-14)
    np.testing.assert_allclose(fit.predict(x[:3]), design[:3] @ best)


def test_a_function_takes_the_columns_of_a_table_by_name(blog):
    table = pandas.DataFrame({"views": blog[0], "note": "text", "users": blog[1]})
    for function in (lambda views, a, b: a * views + b, lambda row, a, b: a * row["views"] + b):
        fit = jaxgd.fit(function, table, "users")
        assert fit.predict(table) == pytest.approx(np.polyval(np.polyfit(*blog, 1), blog[0]))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["a*x**n + sqrt(k*x) + k", lambda x, a, n, k: a * x**n + jnp.sqrt(k * x) + k])
def test_zero_to_a_power_and_the_root_of_zero_keep_their_derivatives(random, model):
    def truth(x, a, n, k):
        return a * x**n + np.sqrt(k * x) + k

    x = np.linspace(0, 4, 30)
    y = truth(x, 2, 1.5, 3) + 0.02 * random.normal(size=30)
    fit = jaxgd.fit(model, x, y, init={"a": 1, "n": 0.8, "k": 1}, starts=1)
    assert values(fit.params) == pytest.approx(curve_fit(truth, x, y, [2, 1.5, 3], **TIGHT)[0], rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mix", "rows"),
    [
        (lambda x: x - x.mean(), 5000),
        (lambda x: x.cumsum(), 37),
        (lambda x: x[::-1], 37),
        (lambda x: x - x[0], 5000),
        (lambda x: x / len(x), 37),
    ],
)
def test_a_function_that_mixes_rows_sees_them_all(random, mix, rows):
    x = random.uniform(1, 2, rows)
    y = 3 * mix(x) + 1 + 0.01 * random.normal(size=rows)
    assert values(jaxgd.fit(lambda x, a, b: a * mix(x) + b, x, y).params) == pytest.approx(np.polyfit(mix(x), y, 1))


@pytest.mark.slow
def test_a_changed_global_gives_the_new_answer_and_leaves_the_old_fit_alone(blog):
    table = np.array([1.0, 0.0])

    @jax.jit
    def model(x, a, b):
        return a * x * jnp.sum(table) + b

    first = jaxgd.fit(model, *blog)
    table[1] = 3
    second = jaxgd.fit(model, *blog)
    assert second.params["a"] == pytest.approx(first.params["a"] / 4)
    assert first.predict(100.0) == pytest.approx(second.predict(100.0))


GAIN = 1.0


def gained(x):
    return GAIN * x


def test_a_number_changed_behind_a_helper_or_in_a_closure_gives_the_new_answer(blog, monkeypatch):
    def model(x, a, b):
        return a * gained(x) + b + offset

    slope, intercept = np.polyfit(*blog, 1)
    for gain, offset in ((1.0, 0.0), (2.0, 0.0), (2.0, 5.0), (1.0, 0.0)):
        monkeypatch.setitem(globals(), "GAIN", gain)
        assert values(jaxgd.fit(model, *blog).params) == pytest.approx([slope / gain, intercept - offset])


@pytest.mark.slow
def test_a_closed_over_array_keeps_its_precision_whichever_way_it_was_traced_first(blog):
    gains = np.linspace(1, 2, 8) / 3

    def model(x, a, b):
        return a * x * gains + b

    own = jax.jit(lambda x: model(x, 1.0, 0.0))
    for _ in range(2):
        assert own(blog[0]).dtype == np.float32
        assert values(jaxgd.fit(model, *blog).params) == pytest.approx(np.polyfit(blog[0] * gains, blog[1], 1), 1e-12)
        assert jax.jit(lambda x: model(x, 2.0, 0.0))(blog[0]) == pytest.approx(2 * blog[0] * gains, rel=1e-6)


@pytest.mark.slow
def test_fitting_changes_no_setting_and_no_array():
    script = """
import jax, numpy as np
before = dict(jax.config.values)
import jaxgd
x = np.arange(5.0); y = 2 * x + np.resize([0.1, -0.1], 5); x.flags.writeable = y.flags.writeable = False
fit = jaxgd.fit("a*x + b", x, y)
assert dict(jax.config.values) == before and type(fit.params["a"]) is float and type(fit.predict(x)) is np.ndarray
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_fit_of_a_formula_can_be_pickled(blog):
    fit = jaxgd.fit(LINE, *blog)
    assert pickle.loads(pickle.dumps(fit)).interval(100.0) == fit.interval(100.0)


def test_strict_promotion_settings_are_no_obstacle(blog):
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        fit = jaxgd.fit(LINE, *blog)
        run = jaxgd.descend(lambda w, x: w[0] * x + w[1], np.ones(2), *blog)
    assert values(fit.params) == pytest.approx(run.params.tolist(), rel=1e-4)


def test_a_fit_is_not_changed_by_later_changes_to_its_arrays(blog):
    x, y = blog[0].copy(), blog[1].copy()
    fit = jaxgd.fit(LINE, x, y)
    before = fit.predict([1.0, 2.0])
    fit.params["a"] = 0
    x[:] = 0
    assert fit.predict([1.0, 2.0]) == pytest.approx(before)


def test_new_data_starts_and_rates_compile_only_a_few_times(random, compilations):
    for rows in range(20, 1020, 10):
        x = np.linspace(0, 10, rows)
        jaxgd.fit(
            DECAY, x, decay(x, 3, 2, 1) + 0.05 * random.normal(size=rows), init=START | {"a": rows / 300 + 1}, starts=1
        )
    assert len(compilations) <= 3
    x = np.linspace(-1, 1, 8)
    jaxgd.fit(LINE, x, 2 * x, learning_rate=0.1)
    compilations.clear()
    jaxgd.fit(LINE, x, 3 * x + 1, learning_rate=0.2, init={"a": 5})
    assert not compilations


@pytest.mark.slow
def test_a_large_fit_in_blocks_matches_curve_fit(random):
    x = random.uniform(0, 10, 300_001)
    y = decay(x, 3, 2, 1) + 0.3 * random.normal(size=len(x))
    best, covariance = curve_fit(decay, x, y, [3, 2, 1], **TIGHT)
    fit = jaxgd.fit(DECAY, x, y, init=START)
    assert values(fit.params) == pytest.approx(best, rel=1e-7) and fit.n == len(x)
    np.testing.assert_allclose(fit.covariance, covariance, rtol=1e-5)
