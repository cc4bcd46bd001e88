"""Intervals, derived values, inversion and comparison, against closed forms, SciPy and R."""

import json
import math
import pickle

import numpy as np
import pytest
from conftest import DECAY, LINE, REFERENCE, decay
from scipy import optimize, stats

import jaxgd
from jaxgd import FitWarning, InputError
from jaxgd.cli.spelling import for_command
from jaxgd.inference.profile import joint_region, profile_curves
from jaxgd.results.fit import internals

TRUE = {"a": 3.0, "tau": 2.0, "c": 1.0}
SATURATION = "rate ~ Vm*conc/(K + conc)"
needs_reference = pytest.mark.skipif(not REFERENCE.is_dir(), reason="no reference problems")


def rss_holding(x, y, start, place, value):
    def misfit(others):
        return decay(x, *np.insert(others, place, value)) - y

    return 2 * optimize.least_squares(misfit, np.delete(start, place), xtol=1e-14, ftol=1e-14).cost


def student(fit, level=0.95):
    return stats.t.ppf((1 + level) / 2, fit.dof)


@pytest.fixture
def fit(decaying):
    return jaxgd.fit(DECAY, *decaying, init=TRUE)


@pytest.fixture
def barely_bent():
    """So little of a decay that a straight line would do."""
    x = np.linspace(0, 1, 12)
    return x, 1 - 0.5 * x + 0.1 * x**2 + 0.03 * np.cos(40 * x)


def test_a_profile_limit_is_where_the_refitted_rss_has_risen_by_the_quantile(fit, decaying):
    for place, limits in enumerate(fit.confint(0.99).values()):
        rises = [rss_holding(*decaying, list(fit.params.values()), place, end) - fit.rss for end in limits]
        assert np.sqrt(np.array(rises) / fit.reduced_chi2) == pytest.approx(student(fit, 0.99), rel=1e-5)


@pytest.mark.parametrize("method, within", [("profile", 1e-6), ("wald", 1e-9), ("bootstrap", 0.06)])
def test_every_interval_of_a_line_is_students_even_on_six_rows(method, within, random):
    x, y = np.arange(6.0), random.normal(size=6) + 5 * np.arange(6)
    line, (low, high) = stats.linregress(x, y), jaxgd.fit(LINE, x, y).confint(method=method, resamples=20_000)["a"]
    assert [line.slope - low, high - line.slope] == pytest.approx([stats.t.ppf(0.975, 4) * line.stderr] * 2, rel=within)


def test_a_side_is_open_where_a_line_would_do_and_the_other_keeps_to_its_valley(barely_bent):
    fit = jaxgd.fit(DECAY, *barely_bent, init={"a": 1, "tau": 2, "c": 0})
    limits = fit.confint()
    assert limits["a"].high == limits["tau"].high == -limits["c"].low == np.inf
    assert 0 < limits["a"].low < fit.params["a"]
    rise = rss_holding(*barely_bent, [0.5, 0.5, 0.5], 0, limits["a"].low) - fit.rss
    assert rise / fit.reduced_chi2 == pytest.approx(student(fit) ** 2, rel=1e-4)
    assert jaxgd.fit(DECAY, *barely_bent, init=fit.params, bounds={"tau": (0, 50)}).confint()["tau"].high == 50


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxgd.FitWarning")
def test_a_parameter_that_ran_off_has_its_limit_decades_below():
    conc = np.linspace(0.1, 1, 8)
    rate = conc + 0.3 * conc**2 + 0.06 * np.cos(40 * conc)
    fit = jaxgd.fit(SATURATION, {"conc": conc, "rate": rate}, init={"Vm": 2, "K": 1.5}, starts=1)
    low, high = fit.confint()["K"]
    (held,) = np.linalg.lstsq((conc / (low + conc))[:, None], rate)[1]
    assert fit.params["K"] > 1000 and high == np.inf
    assert (held - fit.rss) / fit.reduced_chi2 == pytest.approx(student(fit) ** 2, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["profile", "wald", "bootstrap"])
def test_intervals_respect_bounds_fixed_values_and_ties(method, decaying):
    bounded = jaxgd.fit(DECAY, *decaying, init=TRUE, bounds={"tau": (1.97, None)})
    assert bounded.confint(method=method)["tau"].low == 1.97
    tied = jaxgd.fit(DECAY, *decaying, init={"a": 3}, fixed={"c": "a/3", "tau": 2}).confint(method=method)
    assert tied["tau"] == (2, 2) and tied["c"] == pytest.approx(np.array(tied["a"]) / 3)


@pytest.mark.slow
def test_intervals_change_only_their_units_at_extreme_scales(fit, decaying):
    x, y = decaying
    huge = jaxgd.fit(DECAY, x, y * 1e200, init={"a": 3e200, "tau": 2, "c": 1e200})
    assert huge.confint()["a"] == pytest.approx(np.array(fit.confint()["a"]) * 1e200, rel=1e-6)


def test_profiling_tells_of_a_better_minimum_and_leaves_the_fit_as_it_was(decaying):
    with pytest.warns(FitWarning):
        early = jaxgd.fit(DECAY, *decaying, init={"a": 2, "tau": 1, "c": 1}, max_steps=1)
    before, best = (dict(early.params), early.warnings), optimize.curve_fit(decay, *decaying)[0]
    with pytest.warns(FitWarning, match=f"better minimum at a = {best[0]:.7g}"[:-3]):
        early.confint()
    assert (early.params, early.warnings) == before


def test_a_bootstrap_follows_its_seed(fit):
    first, again, other = (fit.confint(method="bootstrap", seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_the_profiles_and_the_joint_region_of_a_line_are_its_quadratic_form(decaying):
    line = jaxgd.fit(LINE, *decaying)
    values, tau = profile_curves(internals(line))["a"]
    assert tau == pytest.approx((values - line.params["a"]) / line.stderr["a"], abs=1e-6)
    region = joint_region(internals(line), "a", "b", side=5, levels=[0.9])
    away = np.stack(np.meshgrid(region.a - line.params["a"], region.b - line.params["b"]), -1)
    assert region.statistic == pytest.approx(np.sum(away @ np.linalg.inv(line.covariance) * away, -1), abs=1e-6)
    assert region.thresholds == pytest.approx(2 * stats.f.ppf(0.9, 2, line.dof))


@pytest.mark.slow
@pytest.mark.parametrize("curves", [3, 60])
def test_a_joint_profile_is_that_of_one_fit_of_all_the_curves(curves, random):
    x = np.linspace(0, 10, 12)
    Y = decay(x, random.uniform(2, 4, (curves, 1)), 2, 1) + 0.2 * random.normal(size=(curves, 12))
    fits = jaxgd.fit_many(DECAY, x, Y, init=TRUE, shared=["tau"])

    def rss(tau, a=None):
        basis = np.column_stack([np.exp(-x / tau), np.ones(12)])
        each = np.linalg.lstsq(basis, Y.T)[1]
        return each.sum() if a is None else each.sum() - each[1] + 12 * np.var(Y[1] - a * basis[:, 0])

    limits = fits.confint()
    held = [rss(end[1]) for end in limits["tau"]]
    held += [optimize.minimize_scalar(rss, (1.9, 2.1), args=(end[1],)).fun for end in limits["a"]]
    assert (np.array(held) / fits.rss.sum() - 1) * fits.dof[0] == pytest.approx(student(fits[0]) ** 2, rel=1e-3)
    assert fits[1].confint()["a"] == tuple(end[1] for end in limits["a"])
    drawn = fits.confint(method="bootstrap", resamples=250)["tau"]
    assert np.ptp(drawn) == pytest.approx(np.ptp(limits["tau"]), rel=0.2)


@pytest.mark.parametrize("given", ["a*sqrt(tau)", lambda tau, a: a * np.sqrt(tau), lambda a, tau: a * math.sqrt(tau)])
def test_derive_takes_the_gradient_through_the_covariance(given, fit):
    a, tau, _ = fit.params.values()
    gradient, found = np.array([tau**0.5, a / 2 / tau**0.5, 0]), fit.derive(given)
    value, error = a * tau**0.5, np.sqrt(gradient @ fit.covariance @ gradient)
    assert found == pytest.approx([value, error, value - student(fit) * error, value + student(fit) * error])


@pytest.mark.slow
def test_derive_is_undetermined_only_where_the_data_leave_it_so(decaying):
    with pytest.warns(FitWarning, match="told apart"):
        product = jaxgd.fit("a*b*x + c", *decaying, init={"a": 1, "b": 1, "c": 1})
    assert product.derive("a*b").stderr == pytest.approx(stats.linregress(*decaying).stderr)
    assert product.derive("a + b").stderr == np.inf and product.confint()["a"] == (-np.inf, np.inf)


@pytest.mark.slow
def test_a_peak_has_the_height_and_width_of_its_other_parametrisation(random):
    x = np.linspace(-5, 5, 60)
    y = 2 * np.exp(-(x**2)) + 0.05 * random.normal(size=60)
    fit = jaxgd.fit("gaussian(x)", x, y, init={"area1": 3, "center1": 0, "sigma1": 1})
    values, covariance = optimize.curve_fit(lambda x, h, w, m: h / 16 ** ((x - m) / w) ** 2, x, y, [2, 2, 0.1])
    (peak,) = fit.peaks.values()
    assert [peak.height.value, peak.fwhm.value] == pytest.approx(values[:2], rel=1e-5)
    assert [peak.height.stderr, peak.fwhm.stderr] == pytest.approx(np.sqrt(np.diag(covariance))[:2], rel=1e-4)
    assert "FWHM" in str(fit)
    with pytest.raises(InputError, match="several values of x"):
        fit.invert(1.0)
    assert fit.invert(peak.height.value / 2, within=(0, 5)).value == pytest.approx(values[2] + values[1] / 2, rel=1e-5)


@pytest.mark.parametrize("kind", ["prediction", "confidence"])
def test_invert_gives_where_the_curve_and_its_band_have_that_value(kind, fit):
    (a, tau, c), y = fit.params.values(), np.array([1.5, 3.0])
    found = fit.invert(y, kind=kind)
    assert found.value == pytest.approx(tau * np.log(a / (y - c)), rel=1e-10)
    assert fit.interval(found.low, kind=kind).low == pytest.approx(y)
    assert fit.interval(found.high, kind=kind).high == pytest.approx(y)


def test_invert_says_when_there_is_no_such_x_or_it_is_extrapolated(fit):
    with pytest.raises(InputError, match="no x at which the curve is 0.5"):
        fit.invert(0.5)
    with pytest.warns(FitWarning, match="1 of 2 values of y, there is no such x"):
        assert np.isnan(fit.invert([2, 0.5]).value).tolist() == [False, True]
    with pytest.warns(FitWarning, match="extrapolated"):
        assert fit.invert(fit.predict(12.0)).high == np.inf


def test_invert_reaches_below_doses_that_span_decades():
    x = np.geomspace(1e-9, 1e-3, 7)
    fit = jaxgd.fit("a*log(x) + b", x, np.log(x) + 0.1 * np.cos(np.arange(7)))
    with pytest.warns(FitWarning, match="extrapolated"):
        assert fit.invert(fit.predict(1e-10)).value == pytest.approx(1e-10, 1e-6, 0)


def test_a_format_1_file_inverts_within_a_given_range_and_is_not_compared(fit, tmp_path):
    fit.save(path := tmp_path / "fit.json")
    older = {key: value for key, value in json.loads(path.read_text()).items() if key != "rows"}
    path.write_text(json.dumps(older | {"format_version": 1}))
    assert (loaded := jaxgd.load(path)).invert(2.0, within=(0, 10)) == fit.invert(2.0)
    with pytest.raises(InputError, match="within="):
        loaded.invert(2.0)
    with pytest.raises(InputError, match="format 1"):
        jaxgd.compare(fit, loaded)


@pytest.mark.slow
def test_invert_takes_a_python_loop_but_not_a_function_that_mixes_its_rows(fit, decaying):
    def looped(x, a, tau, c):
        return np.array([a * math.exp(-each / tau) + c for each in x])

    assert jaxgd.fit(looped, *decaying, init=TRUE).invert(2.0) == pytest.approx(fit.invert(2.0), rel=1e-5)
    with pytest.raises(InputError, match="that row's x alone"):
        jaxgd.fit(lambda x, a: a * np.cumsum(x), np.arange(5.0), [0, 1.1, 3, 5.9, 10], init={"a": 1}).invert(2.0)


def test_invert_gives_dates_for_dates():
    days = np.datetime64("2024-01-01") + np.arange(5)
    found = jaxgd.fit(LINE, days, [0.1, 0.9, 2.0, 2.9, 4.1]).invert(2.0)
    assert found.low < found.value == np.datetime64("2024-01-03") < found.high
    assert found.low.dtype == "M8[s]" and found.stderr.dtype == "m8[s]"


@pytest.mark.slow
def test_a_joint_fit_counts_the_steps_of_its_search(random):
    x = np.linspace(0, 10, 50)
    Y = decay(x, np.array([[2.0], [3.0], [4.0]]), 2, 1) + random.normal(0, 0.05, (3, 50))
    assert jaxgd.fit_many(DECAY, x, Y, shared=["tau"]).steps.min() > 0


@pytest.mark.slow
def test_compare_gives_the_f_test_and_criteria_that_count_the_variance(fit, decaying):
    line = jaxgd.fit(LINE, *decaying)
    table, f = jaxgd.compare(line, fit), (line.rss - fit.rss) / fit.reduced_chi2
    assert [table.f[1], table.p[1]] == pytest.approx([f, stats.f.sf(f, 1, 47)], 1e-9, 0) and np.isnan(table.f[0])
    assert table.aic.tolist() == pytest.approx([line.aic, fit.aic])
    assert table.aicc[1] - table.aic[1] == pytest.approx(2 * 4 * 5 / (50 - 4 - 1))
    assert table.weight[0] / table.weight[1] == pytest.approx(np.exp((fit.aic - line.aic) / 2), 1e-9, 0)


def test_compare_puts_known_and_estimated_noise_on_one_scale(fit, decaying):
    known = jaxgd.fit(DECAY, *decaying, init=TRUE, sigma=0.06)
    estimated, given = (-2 * stats.norm.logpdf(fit.residuals, scale=scale).sum() for scale in (fit.rmse, 0.06))
    table = jaxgd.compare(fit, known)
    assert table.aic[0] - table.aic[1] == pytest.approx(estimated + 2 - given) and table.p.isna().all()


def test_compare_refuses_other_data_and_a_loss_that_is_no_likelihood(fit, decaying):
    x, y = decaying
    with pytest.raises(InputError, match="different data"):
        jaxgd.compare(fit, jaxgd.fit(LINE, x, np.log(y)))
    with pytest.raises(InputError, match="no likelihood"):
        jaxgd.compare(fit, jaxgd.fit(LINE, x, y, loss="huber"))
    assert len(jaxgd.compare(fit, jaxgd.fit(LINE, x[::-1], y[::-1]))) == 2


def test_compare_names_the_losses_that_are_on_different_scales(decaying):
    x, y = decaying
    counts = np.round(10 * y)
    with pytest.raises(InputError, match='fit 2 has loss="squared".*Use loss="poisson" in all') as raised:
        jaxgd.compare(jaxgd.fit(DECAY, x, counts, init=TRUE, loss="poisson"), jaxgd.fit(DECAY, x, counts, init=TRUE))
    assert raised.value.code == "compared_different_likelihoods"


def test_an_error_of_invert_has_a_code_and_names_the_flag_of_the_command(fit):
    with pytest.raises(InputError, match=r"as within=\(low, high\), both") as raised:
        fit.invert(2.0, within=(5, 1))
    assert raised.value.code == "invert_needs_a_range" and raised.value.fields["column"] == "x"
    assert "as --within LOW:HIGH, both" in for_command(pickle.loads(pickle.dumps(raised.value.message)))


def test_answers_are_reported_and_saved_and_a_loaded_fit_says_what_it_lacks(fit, tmp_path):
    limits, half_life = fit.confint(), fit.derive("tau*log(2)", name="half-life")
    fit.save(path := tmp_path / "fit.json")
    assert json.loads(path.read_text())["derived"] == [{"name": "half-life", "level": 0.95, **half_life._asdict()}]
    for loaded in jaxgd.load(path), pickle.loads(pickle.dumps(fit)):
        assert str(loaded) == str(fit) and "95% profile interval" in str(fit) and "half-life" in str(fit)
        assert loaded.confint() == limits and loaded.invert(2.0) == fit.invert(2.0)
        assert jaxgd.compare(fit, loaded).weight.tolist() == [0.5, 0.5]
        with pytest.raises(InputError, match="does not hold its data"):
            loaded.confint(0.9)


def test_many_curves_answer_as_each_does_alone_and_in_their_table(fit, decaying):
    x, y = decaying
    with pytest.warns(FitWarning, match="unusable"):
        fits = jaxgd.fit_many(DECAY, x, [y * np.nan, y], init=TRUE)
    fits.confint(), fits.derive("a*tau", name="area")
    table = fits.to_frame()
    assert table.loc[1, ["tau_low", "tau_high"]].tolist() == pytest.approx(fit.confint()["tau"], rel=1e-5)
    assert table.area_stderr[1] == pytest.approx(fit.derive("a*tau").stderr, rel=1e-4) and np.isnan(table.tau_low[0])
    assert fits.invert(2.0).high[1] == pytest.approx(fit.invert(2.0).high, rel=1e-5)


@pytest.mark.slow
@needs_reference
def test_puromycin_agrees_with_r():
    path, init = REFERENCE / "inference" / "puromycin.csv", {"Vm": 200, "K": 0.05}
    joint, apart = (jaxgd.fit_many(SATURATION, path, by="state", init=init, shared=each) for each in (["K"], None))
    assert apart[0].confint()["Vm"] == pytest.approx([197.3021, 229.2901], rel=1e-4)
    assert joint[0].confint()["K"] == pytest.approx([0.04599081, 0.07234273], rel=1e-4)
    table = jaxgd.compare(jaxgd.fit(SATURATION, path, init=init), joint, apart)
    assert table.f[1:].tolist() == pytest.approx([44.9433, 1.7182], rel=1e-4)
    assert np.diff(table.aic) == pytest.approx(np.diff([203.6803, 178.5913, 178.6001]), abs=2e-4)
    with pytest.raises(InputError, match="no conc"):  # though there is one beyond the pole at -K
        apart[0].invert(300)


@needs_reference
def test_a_dose_that_is_constant_in_each_group_can_stand_in_derive():
    formula = "conc ~ Dose*ka/(V*(ka - ke))*(exp(-ke*Time) - exp(-ka*Time))"
    init = {"ka": 1.5, "ke": 0.08, "V": 0.5}
    fits = jaxgd.fit_many(formula, REFERENCE / "grouped" / "theoph.csv", by="Subject", init=init)
    assert [part[0] for part in fits.derive("Dose/(V*ke)")[:2]] == pytest.approx([201.772, 25.67947], rel=1e-4)


@pytest.mark.slow
def test_a_batch_that_shares_its_errors_in_x_can_be_pickled(decaying):
    x, y = decaying
    fits = jaxgd.fit_many(DECAY, x, [y, y + 1], init=TRUE, sigma=0.1, sigma_x=0.1)
    assert pickle.loads(pickle.dumps(fits)).params["c"].tolist() == fits.params["c"].tolist()
    assert internals(fits).data_summary.digest[1] == internals(fits[1]).data_summary.digest[0]


def test_invert_warns_of_extrapolation_within_a_given_range(decaying):
    fit = jaxgd.fit(DECAY, *decaying, init=TRUE)
    with pytest.warns(FitWarning, match="extrapolated"):
        assert fit.invert(fit.predict(-1.0), within=(-2, 5)).value == pytest.approx(-1)


def test_invert_reaches_the_end_of_a_given_range_and_no_further(decaying):
    fit = jaxgd.fit(DECAY, *decaying, init=TRUE)
    assert fit.invert(fit.predict(4.0), within=(0, 4)).value == pytest.approx(4)
    with pytest.raises(InputError, match="There is no x"):
        fit.invert(fit.predict(4.002), within=(0, 4))


def test_new_observations_take_sigma_or_weights_and_not_both(decaying):
    fit = jaxgd.fit(DECAY, *decaying, init=TRUE)
    for ask in fit.interval, fit.invert:
        with pytest.raises(InputError, match="not both"):
            ask(2.0, kind="prediction", sigma=0.1, weights=4.0)


@pytest.mark.parametrize("option", [{"resamples": 39}, {"resamples": 100.5}, {"seed": -1}])
def test_the_bootstrap_checks_whole_numbers_as_a_fit_does(decaying, option):
    with pytest.raises(InputError, match=f"{next(iter(option))} must be a whole number") as raised:
        jaxgd.fit(DECAY, *decaying, init=TRUE).confint(method="bootstrap", **option)
    assert raised.value.code == "not_a_whole_number"


def test_new_weights_of_the_wrong_shape_are_called_weights(decaying):
    x, y = decaying
    fit = jaxgd.fit(lambda x, a: a * x[:, None] ** np.arange(2), x, np.column_stack([y, x]))
    with pytest.raises(InputError, match=r"^weights has shape \(3,\)"):
        fit.interval(kind="prediction", weights=np.ones(3))
