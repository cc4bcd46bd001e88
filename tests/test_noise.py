"""Each model of the noise against another solver, and how often its 95% intervals hold the truth."""

import numpy as np
import pytest
from conftest import DECAY, LINE, REFERENCE, decay
from scipy import optimize, stats

import jaxgd

TRUE = {"a": 3.0, "tau": 2.0, "c": 1.0}
X = np.linspace(0, 10, 30)
SIGMA = np.linspace(0.15, 0.03, 30)
COVARIANCE = 0.01 * 0.6 ** np.abs(np.subtract.outer(np.arange(30), np.arange(30)))


def values(named):
    return list(named.values())


@pytest.mark.slow
def test_a_covariance_matrix_agrees_with_curve_fit(random):
    y = random.multivariate_normal(decay(X, **TRUE), COVARIANCE)
    best, covariance = optimize.curve_fit(decay, X, y, values(TRUE), COVARIANCE, absolute_sigma=True, ftol=1e-14)
    fit = jaxgd.fit(DECAY, X, y, init=TRUE, sigma=COVARIANCE)
    assert values(fit.params) == pytest.approx(best, rel=1e-6)
    assert fit.covariance == pytest.approx(covariance, rel=1e-4)


@pytest.mark.slow
def test_errors_in_x_agree_with_fitting_every_true_x(random):
    x, y = X + 0.2 * random.normal(size=30), decay(X, **TRUE) + SIGMA * random.normal(size=30)

    def misfit(w):
        return np.concatenate([(decay(w[3:], *w[:3]) - y) / SIGMA, (w[3:] - x) / 0.2])

    whole = optimize.least_squares(misfit, [*values(TRUE), *x], "3-point", xtol=1e-14, ftol=1e-14, gtol=1e-14)
    fit = jaxgd.fit(DECAY, x, y, init=TRUE, sigma=SIGMA, sigma_x=0.2)
    assert [*values(fit.params), fit.rss] == pytest.approx([*whole.x[:3], 2 * whole.cost], rel=1e-6)
    assert fit.covariance == pytest.approx(np.linalg.inv(whole.jac.T @ whole.jac)[:3, :3], rel=1e-5)


@pytest.mark.skipif(not REFERENCE.is_dir(), reason="no reference problems")
def test_pearsons_line_with_yorks_weights_agrees_with_odrpack():
    fit = jaxgd.fit(LINE, REFERENCE / "inference" / "pearson_york.csv", sigma="sy", sigma_x="sx")
    assert [*values(fit.params), fit.rss] == pytest.approx([-0.480533, 5.479910, 11.86635], rel=1e-5)
    assert values(fit.stderr) == pytest.approx([0.057985, 0.29497], rel=1e-4)


def test_counts_have_the_maximum_and_the_profile_of_the_poisson_likelihood(random):
    y = random.poisson(decay(X, 12, 2, 1))

    def deviance(w):
        return -2 * stats.poisson.logpmf(y, decay(X, *w)).sum()

    def least(function, start):
        return optimize.minimize(function, start, method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-11})

    best, fit = least(deviance, [12, 2, 1]), jaxgd.fit(DECAY, X, y, init=TRUE, loss="poisson")
    assert 0 in y and [*values(fit.params), fit.aic] == pytest.approx([*best.x, best.fun + 6], rel=1e-5)
    for tau in fit.confint()["tau"]:
        held = least(lambda w, tau=tau: deviance([w[0], tau, w[1]]), [12, 1])
        assert held.fun - best.fun == pytest.approx(stats.chi2.ppf(0.95, 1), rel=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxgd.FitWarning")
def test_counts_are_unbiased_at_a_few_a_bin_and_new_ones_fall_in_their_interval(random):
    x = np.linspace(0, 10, 400)
    Y = random.poisson(decay(x, 6, 2, 1), (1000, 400))
    fits = jaxgd.fit_many(DECAY, x, Y, init=TRUE, loss="poisson")
    assert [each.mean() for each in values(fits.params)] == pytest.approx([6, 2, 1], rel=0.02)
    low, high = fits[0].interval(x, kind="prediction")
    assert np.all(low == np.maximum(np.rint(low), 0)) and 0.95 < np.mean((low <= Y) & (high >= Y)) < 0.99


def with_outliers(random, mean):
    return mean + 0.1 * random.normal(size=mean.shape) * np.where(random.random(mean.shape) < 0.1, 10, 1)


NOISES = {
    "weights": ({"weights": SIGMA**-2}, lambda random, mean: random.normal(mean, SIGMA)),
    "covariance": (
        {"sigma": COVARIANCE},
        lambda random, mean: random.multivariate_normal(mean[0], COVARIANCE, len(mean)),
    ),
    "errors in x": (
        {"sigma": 0.05, "sigma_x": 0.1},
        lambda random, mean: random.normal(decay(random.normal(X, 0.1, mean.shape), **TRUE), 0.05),
    ),
    "outliers and sigma": ({"loss": "huber", "sigma": 0.1}, with_outliers),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxgd.FitWarning")
@pytest.mark.parametrize("noise", NOISES)
def test_intervals_hold_the_truth_19_times_in_20(noise, random):
    options, draw = NOISES[noise]
    fits = jaxgd.fit_many(DECAY, X, draw(random, np.tile(decay(X, **TRUE), (600, 1))), init=TRUE, **options)
    for method in "profile", "wald", "bootstrap":
        limits = fits.confint(method=method, resamples=79)
        held = [(low <= TRUE[name]) & (TRUE[name] <= high) for name, (low, high) in limits.items()]
        assert np.mean(held) == pytest.approx(0.95, abs=0.025), method
