"""The rows, the model and the statistics are those that were meant."""

import numpy as np
import pandas as pd
import pytest
from conftest import DECAY, LINE, PEAK, decay, peak
from scipy import optimize, stats

import jaxgd

X = np.linspace(0, 10, 50)


@pytest.mark.slow
def test_a_constant_column_named_as_a_parameter_is_mentioned_only_if_freeing_it_helps(decaying):
    table = dict(zip("xy", decaying, strict=True))
    with pytest.warns(jaxgd.FitWarning) as told:
        jaxgd.fit(f"y ~ {DECAY}", table | {"tau": np.full(50, 5.0)})
    assert any("tau" in str(each.message) and "column" in str(each.message) for each in told)
    assert set(jaxgd.fit(f"y ~ {DECAY}", table | {"tau": np.full(50, 2.0)}).params) == {"a", "c"}


@pytest.mark.parametrize("init", [None, {"a": -1.4, "b": 4}])
def test_a_cauchy_line_ignores_outliers_with_leverage(init, random):
    x = np.hstack([X, random.uniform(38, 42, 8)])
    y = np.hstack([4 - 1.5 * X, np.full(8, 20.0)]) + 0.1 * random.normal(size=58)
    fit = jaxgd.fit(LINE, x, y, loss="cauchy", init=init)
    assert fit.params["a"] == pytest.approx(-1.5, abs=0.02) and set(range(50, 58)) <= set(fit.discounted)


def test_aic_is_that_of_the_weighted_likelihood_whatever_the_scale_of_the_weights(random):
    weights = 1 / (0.1 + X) ** 2
    y = 2 * X + random.normal(size=50) / np.sqrt(weights)
    plain, weighted, rescaled = (jaxgd.fit(LINE, X, y, weights=each) for each in (None, weights, 1e4 * weights))
    by_plain = stats.norm.logpdf(plain.residuals, scale=np.sqrt(plain.mse)).sum()
    by_weighted = stats.norm.logpdf(weighted.residuals, scale=np.sqrt(weighted.mse / weights)).sum()
    assert weighted.aic - plain.aic == pytest.approx(-2 * (by_weighted - by_plain))
    assert (rescaled.aic, rescaled.bic) == pytest.approx((weighted.aic, weighted.bic))


@pytest.mark.slow
def test_aic_counts_only_the_parameters_that_the_data_determine(blog):
    with pytest.warns(jaxgd.FitWarning, match="told apart"):
        redundant = jaxgd.fit("a*x + b + c", *blog)
    line = jaxgd.fit(LINE, *blog)
    assert (redundant.dof, redundant.aic, redundant.bic) == pytest.approx((line.dof, line.aic, line.bic))


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["huber", "cauchy"])
def test_a_robust_prediction_interval_of_clean_rows_is_the_normal_one(loss, random):
    x = np.linspace(0, 10, 20_000)
    fit = jaxgd.fit(LINE, x, 2 * x + 0.3 * random.normal(size=len(x)), loss=loss)
    low, high = fit.interval(5.0, kind="prediction")
    assert (high - low) / 2 == pytest.approx(1.96 * 0.3, rel=0.025)


@pytest.mark.parametrize("model", [LINE, DECAY])
def test_a_flat_curve_and_a_group_of_one_row_spoil_no_other(model, decaying):
    x, y = decaying
    table = {"x": [*x, *x, 1], "y": [*y, *[7] * 50, 1], "g": ["good"] * 50 + ["flat"] * 50 + ["lone"]}
    with pytest.warns(jaxgd.FitWarning):
        fits = jaxgd.fit_many(model, table, by="g")
    best = np.polyfit(x, y, 1) if model == LINE else optimize.curve_fit(decay, x, y)[0]
    assert list(fits[0].params.values()) == pytest.approx(best, rel=1e-4)
    assert fits[1].predict(x) == pytest.approx(7) and fits.status[2] == jaxgd.Status.UNUSABLE
    assert all(map(str, fits)) and len(fits.to_frame()) == 3


def test_where_is_a_fit_of_those_rows(random):
    chosen = (X > 1) & (X < 8)
    y = np.where(chosen, 2 * X + random.normal(size=50), 1e6)
    for where in "(x > 1) & (x < 8)", chosen:
        for fit in jaxgd.fit(LINE, {"x": X, "y": y}, "y", where=where), jaxgd.fit_many(LINE, X, [y], where=where)[0]:
            assert list(fit.params.values()) == pytest.approx(np.polyfit(X[chosen], y[chosen], 1))
            assert fit.n == chosen.sum()


def test_dates_are_days_since_the_first_in_a_fit_and_in_its_file(random, tmp_path):
    days = np.sort(random.choice(400, 50, replace=False))
    table = pd.DataFrame({"day": pd.Timestamp("2023-11-05") + pd.to_timedelta(days, "D")})
    table["mass"] = 3 + days / 20 + random.normal(size=50)
    fit = jaxgd.fit("mass ~ a*day + b", table)
    assert list(fit.params.values()) == pytest.approx(np.polyfit(days - days[0], table["mass"], 1))
    fit.save(tmp_path / "fit.json")
    later, expected = np.array(["2025-11-05"], "datetime64[D]"), np.polyval(np.polyfit(days, table["mass"], 1), 731)
    for each in fit, jaxgd.load(tmp_path / "fit.json"):
        assert each.predict(later) == pytest.approx([expected]) and str(table["day"][0].date()) in str(each)


def test_a_tie_is_the_model_with_the_relation_written_in(decaying):
    fit = jaxgd.fit(DECAY, *decaying, init={"a": 2, "tau": 1}, fixed={"c": "a/3"})
    (a, tau), covariance = optimize.curve_fit(lambda x, a, tau: decay(x, a, tau, a / 3), *decaying, [2, 1])
    errors = np.sqrt(np.diag(covariance))
    assert fit.params == pytest.approx({"a": a, "tau": tau, "c": a / 3}, rel=1e-6) and fit.dof == 48
    assert fit.stderr == pytest.approx({"a": errors[0], "tau": errors[1], "c": errors[0] / 3}, rel=1e-4)


def test_a_pattern_in_bounds_holds_each_name_that_it_matches(random):
    y = 3 * X - 2 + random.normal(size=50)
    with pytest.warns(jaxgd.FitWarning, match="bound"):
        fit = jaxgd.fit("k1*x + k2", X, y, bounds={"k*": (0, None)})
    assert list(fit.params.values()) == pytest.approx(optimize.nnls(np.vander(X, 2), y)[0])


def test_components_are_the_terms_of_the_formula(random):
    fit = jaxgd.fit(PEAK, X, peak(X, 3, 5, 1, 2) + 0.05 * random.normal(size=50), init={"m": 5})
    bump, base = fit.components(X).values()
    assert bump == pytest.approx(peak(X, **fit.params | {"c": 0})) and base == pytest.approx(fit.params["c"])


def test_a_row_that_is_zero_over_zero_is_named():
    with pytest.raises(jaxgd.InputError, match="not finite|not a number|undefined"):
        jaxgd.fit("a*(1 - exp(-k*x))/x", X, 1 / (1 + X), init={"a": 1, "k": 1})


def test_load_refuses_another_function_with_the_same_arguments(blog, tmp_path):
    jaxgd.fit(lambda x, a, b: a * x + b, *blog).save(path := tmp_path / "fit.json")
    line = jaxgd.load(path, lambda x, a, b: b + x * a).predict(blog[0])
    assert line == pytest.approx(np.polyval(np.polyfit(*blog, 1), blog[0]))
    with pytest.raises(jaxgd.InputError, match="not the function"):
        jaxgd.load(path, lambda x, a, b: a * x - b)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "weights", "poisson", "bounds"])
def test_a_joint_fit_of_ragged_groups_is_one_large_least_squares(kind, random):
    group = np.repeat([0, 1, 2], [50, 23, 36])
    x, weights = random.uniform(0, 10, len(group)), random.uniform(1, 3, len(group)) ** (kind == "weights")
    y = random.poisson(decay(x, 300 + 100 * group, 2, 200 + 20 * group)).astype(float)
    options = {"weights": {"weights": weights}, "poisson": {"loss": kind}, "bounds": {"bounds": {"c": (0, 225)}}}
    table, init = {"x": x, "y": y, "g": group}, {"a": 300, "tau": 1, "c": 150}
    with pytest.warns(jaxgd.FitWarning, match="on a bound") if kind == "bounds" else np.errstate():
        fits = jaxgd.fit_many(DECAY, table, by="g", shared="tau", init=init, **options.get(kind, {}))

    def residuals(values):
        mean = decay(x, values[group], values[6], values[3 + group])
        if kind == "poisson":
            return np.sign(mean - y) * np.sqrt(2 * (mean - y + y * np.log(y / mean)))
        return (mean - y) * np.sqrt(weights)

    high = [np.inf] * 3 + [225 if kind == "bounds" else np.inf] * 3 + [np.inf]
    best = optimize.least_squares(residuals, [300] * 3 + [150] * 3 + [1], "3-point", (0, high), ftol=1e-14, xtol=1e-14)
    variance = 1 if kind == "poisson" else 2 * best.cost / (len(x) - 7)
    errors = np.sqrt(variance * np.diag(np.linalg.inv(best.jac.T @ best.jac)))
    found, stderr = (np.hstack([each["a"], each["c"], each["tau"][0]]) for each in (fits.params, fits.stderr))
    assert np.abs((found - best.x) / errors).max() < 0.01
    assert kind == "bounds" or stderr == pytest.approx(errors, rel=0.03 if kind == "poisson" else 1e-3)
