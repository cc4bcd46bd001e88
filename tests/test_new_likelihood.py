"""A likelihood is one class. This one is known to no part of the package, and still reaches every result."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import jaxgd
from jaxgd import Message
from jaxgd.data.arrays import Data
from jaxgd.likelihood import LIKELIHOODS, Likelihood

pytestmark = pytest.mark.slow

SHAPE = 25
X = np.linspace(0, 4, 60)
Y = np.random.default_rng(0).gamma(SHAPE, 3 * np.exp(-X / 2) / SHAPE)
MODEL = "a*exp(-x/tau)"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Gamma(Likelihood):
    """Positive observations whose standard deviation is a fifth of their mean."""

    def validate(self, y):
        return {"y is not positive": y <= 0}

    def residuals(self, prediction, rows, scale):
        excess = jnp.nan_to_num(rows.y, nan=1.0) / prediction - 1
        is_small = jnp.abs(excess) < 1e-4
        safe = jnp.where(is_small, 1.0, excess)
        ratio = jnp.where(is_small, 1 - 2 * excess / 3, 2 * (safe - jnp.log1p(safe)) / safe**2)
        return jnp.where(jnp.isnan(rows.y), 0, -excess * jnp.sqrt(SHAPE * ratio))

    def information(self, prediction, rows, scale):
        return jnp.where(jnp.isnan(rows.y), 0, self.noise_weights(prediction, rows))

    def as_least_squares(self, data):
        return Data(data.columns, data.y, SHAPE**0.5 / np.nan_to_num(data.y, nan=1))

    def log_prob(self, data, mse, n, absolute):
        return np.nansum(stats.gamma.logpdf(data.y, SHAPE, scale=data.y / SHAPE), axis=1) - mse * n / 2

    def variance(self, mean):
        return mean**2 / SHAPE

    def noise_weights(self, prediction, rows, xp=np):
        return SHAPE**0.5 / prediction

    def simulate(self, mean, data, noise, random):
        return mean * random.gamma(SHAPE, 1 / SHAPE, noise.shape)

    def predictive_interval(self, mean, error, noise, quantile, level):
        return stats.gamma.interval(level, SHAPE, scale=mean / SHAPE)

    def misfit_message(self, chi2, dof):
        return Message("The deviance is {chi2:.4g}.", code="gamma_misfit", chi2=chi2)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(
        LIKELIHOODS,
        "gamma",
        Gamma(name="gamma", measure="density", is_convex=False, fixes_noise=True, restricts_y=True),
    )


def minus_log_likelihood(a, tau):
    return -stats.gamma.logpdf(Y, SHAPE, scale=a * np.exp(-X / tau) / SHAPE).sum()


def test_it_gives_the_maximum_likelihood_fit_with_no_guess_and_its_intervals():
    fit = jaxgd.fit(MODEL, X, Y, loss="gamma")
    best = optimize.minimize(lambda w: minus_log_likelihood(*w), [3, 2], method="Nelder-Mead", tol=1e-10)
    assert list(fit.params.values()) == pytest.approx(best.x, rel=1e-6)
    assert fit.aic == pytest.approx(2 * best.fun + 4)

    for tau in fit.confint()["tau"]:
        profiled = optimize.minimize_scalar(minus_log_likelihood, bounds=(1, 6), args=(tau,)).fun
        assert 2 * (profiled - best.fun) == pytest.approx(stats.chi2.ppf(0.95, 1), rel=1e-4)
    assert fit.confint(method="bootstrap")["tau"] == pytest.approx(fit.confint()["tau"], rel=0.02)
    mean = fit.predict([1.0])
    np.testing.assert_allclose(
        fit.interval([1.0], kind="prediction"), stats.gamma.interval(0.95, SHAPE, scale=mean / SHAPE)
    )
    assert fit.invert(mean[0]).stderr == pytest.approx(fit.params["tau"] / 5, rel=0.05)


def test_it_serves_batches_and_joint_fits():
    alone = jaxgd.fit(MODEL, X, Y, loss="gamma")
    joint = jaxgd.fit_many(MODEL, X, [Y, 2 * Y], loss="gamma", shared="tau")
    assert joint.params["a"] == pytest.approx(alone.params["a"] * np.array([1, 2]), rel=1e-5)
    assert joint.stderr["tau"] == pytest.approx(alone.stderr["tau"] / 2**0.5, rel=1e-5)


def test_its_own_checks_and_words_are_used():
    with pytest.raises(jaxgd.InputError, match="y is not positive"):
        jaxgd.fit(MODEL, X, Y - 1, loss="gamma")
    with pytest.warns(jaxgd.FitWarning, match="The deviance is"):
        jaxgd.fit(MODEL, X, Y * np.resize([1, 3], 60), loss="gamma")
