"""No interval or test claims more than the data hold."""

import pickle

import numpy as np
import pytest
from conftest import DECAY, LINE
from scipy import optimize, special, stats

import jaxgd

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::jaxgd.FitWarning")]

X = np.linspace(0.2, 6, 30)
NOISE = np.random.default_rng(0).normal(0, 0.05, 30)


def reloaded(fit, folder):
    fit.save(folder / "fit.json")
    return jaxgd.load(folder / "fit.json")


@pytest.mark.parametrize("method", ["wald", "profile"])
def test_the_interval_of_a_mean_count_near_zero_holds_the_truth(method, random):
    x = np.arange(8.0)
    fits = jaxgd.fit_many(LINE, x, random.poisson(3 * x + 0.5, (400, 8)), loss="poisson")
    low, high = fits.confint(method=method)["b"]
    assert np.mean((low <= 0.5) & (high >= 0.5)) > 0.93
    assert fits.params["b"].min() > -1e-8 and (method == "wald" or low.min() >= 0)


def test_counts_end_in_the_best_fit_that_has_no_negative_mean(random):
    x = np.arange(10.0)
    basis = np.vander(x, 3)
    counts = random.poisson(basis @ [0.4, 0.1, 0.1], (25, 10))
    fits = jaxgd.fit_many("a*x^2 + b*x + c", x, counts, loss="poisson")
    for y, fit in zip(counts, fits, strict=True):
        best = optimize.minimize(
            lambda w, y=y: 2 * special.kl_div(y, np.maximum(basis @ w, 1e-300)).sum(),
            [0.4, 0.1, 1],
            constraints=optimize.LinearConstraint(basis, 0),
            method="SLSQP",
            tol=1e-12,
        )
        assert fit.rss == pytest.approx(best.fun, abs=1e-4)


def test_a_level_with_no_count_has_the_error_that_its_likelihood_gives():
    x = np.arange(60.0)
    fit = jaxgd.fit("a*(x < 10) + b*(x >= 10)", x, np.where(x < 10, 7, 0), loss="poisson")
    assert fit.stderr == pytest.approx({"a": 0.7**0.5, "b": 1 / 50}, rel=0.01)
    assert fit.confint()["b"] == pytest.approx((0, stats.chi2.ppf(0.95, 1) / 100), rel=1e-3)


def test_a_band_is_infinite_just_where_the_data_leave_the_curve_open(tmp_path):
    table = {"u": X, "v": 1 - 3 * X, "y": 2 * X + NOISE}
    fit, new = jaxgd.fit("y ~ a*u + b*v + c", table), {"u": [9.0, 9.0], "v": [-26.0, -25.9]}
    expected = jaxgd.fit(LINE, X, table["y"]).interval(9.0)
    for each in fit, reloaded(fit, tmp_path), pickle.loads(pickle.dumps(fit)):
        low, high = each.interval(new)
        assert (low[0], high[0]) == pytest.approx(expected) and (low[1], high[1]) == (-np.inf, np.inf)
    assert np.isfinite(fit.interval()).all()


def test_a_term_that_no_row_shows_leaves_its_own_range_open():
    fit = jaxgd.fit("a*x + b*max(x - 8, 0)", X, 2 * X + NOISE)
    assert np.isfinite(fit.interval([7.0, 9.0]).high).tolist() == [True, False]
    assert fit.converged and fit.invert(15.99).high == np.inf


@pytest.mark.parametrize("kind", ["weights", "sigma"])
def test_a_new_observation_has_the_noise_of_the_rows_around_it(kind, random, tmp_path):
    x = np.repeat(np.geomspace(1, 300, 8), 4)

    def noise_at(x):
        return {kind: (0.04 * (2 * x + 1)) ** (1 if kind == "sigma" else -2)}

    fit, new = jaxgd.fit(LINE, x, (2 * x + 1) * random.normal(1, 0.04, 32), **noise_at(x)), np.array([1.5, 250, 500])
    stated = fit.interval(new, kind="prediction", **noise_at(new))
    for each in fit, reloaded(fit, tmp_path):
        np.testing.assert_allclose(each.interval(new, kind="prediction"), stated)
        np.testing.assert_allclose(each.invert(fit.predict(new)), fit.invert(fit.predict(new), **noise_at(new)))


def test_a_tie_takes_every_value_that_its_free_parameter_gives_it():
    fit = jaxgd.fit("a*x + b + 0*d", X, X + NOISE - np.polyfit(X, NOISE, 1)[1] + 1.001, fixed={"d": "5 - (b - 1)^2"})
    limits = fit.confint()
    assert 5 - np.array(limits["d"]) == pytest.approx([(limits["b"].high - 1) ** 2, 0], abs=1e-7)


@pytest.mark.parametrize("method", ["profile", "wald", "bootstrap"])
def test_a_fit_that_diverged_limits_nothing(method):
    fit = jaxgd.fit(DECAY, X, NOISE, init={"a": 1, "tau": -1e-4, "c": 0}, starts=1)
    assert fit.confint(method=method)["a"] == (-np.inf, np.inf)


def test_a_loaded_fit_keeps_its_bounds(tmp_path):
    fit = jaxgd.fit(LINE, X, X + NOISE, bounds={"a": (None, np.polyfit(X, X + NOISE, 1)[0] + 1e-3)})
    assert reloaded(fit, tmp_path).confint(method="wald") == fit.confint(method="wald")


@pytest.mark.parametrize("offset", [0, 1e6])
def test_a_difference_is_taken_on_the_scale_of_the_error(offset):
    fit = jaxgd.fit(LINE, X, X + offset + NOISE)
    found = fit.derive(lambda b: stats.logistic.cdf(b - offset, scale=0.1))
    assert found.stderr == pytest.approx(fit.derive(f"expit((b - {offset})/0.1)").stderr, rel=1e-4)


def test_each_model_is_tested_against_the_best_one_that_it_holds_in_any_order():
    y = 3 * np.exp(-X / 2) + 0.1 + NOISE
    formulas = [LINE, "a*exp(-x/tau)", DECAY, "a*x^2 + b*x + c", "A*exp(-(x/T)^n) + C", "a*x/(k + x) + c"]
    fits = {formula: jaxgd.fit(formula, X, y) for formula in formulas}
    expected = {DECAY: formulas[1], formulas[3]: LINE, formulas[4]: DECAY, formulas[5]: LINE}  # the last as a limit
    for results in [*fits.values()], [*fits.values()][::-1], pickle.loads(pickle.dumps([*fits.values()])):
        table = jaxgd.compare(*results)
        tested = table.dropna(subset="against")
        assert dict(zip(tested["model"], table["model"][tested["against"]], strict=True)) == expected
        assert table["p"].notna().tolist() == table["against"].notna().tolist()
        small, large = fits[formulas[1]], fits[DECAY]
        f = (small.rss - large.rss) / large.rss * 27
        assert table.set_index("model").loc[DECAY, "p"] == pytest.approx(stats.f.sf(f, 1, 27))


def test_a_model_that_only_comes_close_or_is_bounded_away_gets_no_p():
    y = 3 * np.exp(-X / 4) + NOISE
    small = jaxgd.fit("a*exp(-x/tau)", X, y)
    polynomial = jaxgd.fit("a + b*x + c*x^2 + d*x^3 + e*x^4 + f*x^5 + g*x^6", X, y)
    assert jaxgd.compare(small, polynomial, jaxgd.fit(DECAY, X, y, bounds={"c": (0.3, None)}))["p"].isna().all()


def test_fits_are_tested_only_if_their_weights_have_the_same_ratios():
    y, weights = 2 * X + NOISE, 1 + X
    table = jaxgd.compare(jaxgd.fit("a*x", X, y, weights=weights), jaxgd.fit(LINE, X, y, weights=weights[::-1]))
    assert table["p"].isna().all()
    small, large = jaxgd.fit("a*x", X, y, weights=weights), jaxgd.fit(LINE, X, y, weights=weights)
    table = jaxgd.compare(small, jaxgd.fit(LINE, X, y, weights=7 * weights))
    assert table["f"][1] == pytest.approx((small.rss / large.rss - 1) * 28)


def test_joint_fits_are_nested_by_what_they_share():
    Y = np.array([X + NOISE, 1.1 * X + NOISE[::-1], X + 0.2 - NOISE])
    fits = [jaxgd.fit_many(LINE, X, Y, shared=shared) for shared in ("a", "b", None)]
    table = jaxgd.compare(jaxgd.fit(LINE, np.tile(X, 3)[::-1], Y.ravel()[::-1]), *fits)
    assert table["against"].tolist()[1:] == [0, 0, 1 + int(fits[1].rss.sum() < fits[0].rss.sum())]


@pytest.mark.parametrize("model", [DECAY, "a*(x < m) + c"])
def test_a_gap_that_the_curve_may_cross_anywhere_has_an_infinite_band(model, tmp_path):
    x = np.repeat([0.0, 10.0], 15)
    fit = jaxgd.fit(model, x, np.where(x < 5, 4, 1) + NOISE)
    for each in fit, reloaded(fit, tmp_path):
        assert np.isfinite(each.interval([0.0, 4.0, 10.0]).high).tolist() == [True, False, True]
