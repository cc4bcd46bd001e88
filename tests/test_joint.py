"""Joint fits follow the rules of a single fit: with the minimum and the warnings of one fit of all the rows."""

import numpy as np
import optax
import pytest
from conftest import DECAY, LINE, WAVE, decay
from scipy import linalg, optimize, stats

import jaxgd

pytestmark = pytest.mark.filterwarnings("ignore::jaxgd.FitWarning")

X = np.linspace(0, 12, 50)
NOISE = np.random.default_rng(5).normal(0, 0.1, (3, 50))
DECAYS = decay(X, 3, 2, 1) + NOISE
WAVES = 1.5 * np.sin(2.7 * X + 1) + NOISE
SPIKED = DECAYS + 3 * (np.arange(150).reshape(3, 50) % 23 == 0)
COUNTS = np.random.default_rng(6).poisson(decay(X, 9, 2, 0), (3, 50)).astype(float)
RAGGED = np.where(np.arange(50) < [[50], [9], [31]], DECAYS, np.nan)
INIT = {"a": 2, "tau": 1, "c": 0.5}
WRONG_WAVE = {"a": 1.5, "w": 1.9, "phi": 0, "c": 0}
COVARIANCE = 0.01 * 0.3 ** np.abs(np.arange(50) - np.arange(50)[:, None])


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


# A model, its curves and the options.
GRID = {
    "init": (DECAY, DECAYS, {"init": INIT}),
    "no guess": (DECAY, DECAYS, {}),
    "part of an init": (DECAY, DECAYS, {"init": {"tau": 5}}),
    "listed starts": (DECAY, DECAYS, {"init": [INIT, INIT | {"tau": -9}]}),
    "seed and starts": (DECAY, DECAYS, {"starts": 5, "seed": 3}),
    "pure noise": (DECAY, NOISE, {}),
    "running off": (DECAY, 9 - X / 2 - X**2 / 900 + NOISE / 9, {"init": INIT}),
    "on a bound": (DECAY, DECAYS, {"init": INIT, "bounds": {"tau": (0, 1.5)}}),
    "max_steps": (DECAY, DECAYS, {"init": INIT, "max_steps": 1}),
    "small sigma": (DECAY, DECAYS, {"init": INIT, "sigma": 0.01}),
    "weights and where": (DECAY, DECAYS, {"init": INIT, "weights": 1 + X, "where": "x < 9"}),
    "unequal lengths": (DECAY, RAGGED, {"init": INIT}),
    "a wrong frequency": slow(WAVE, WAVES, {"init": WRONG_WAVE}),
    "one start": slow(WAVE, WAVES, {"init": WRONG_WAVE, "starts": 1}),
    "a pattern": slow(DECAY, DECAYS + np.sin(X), {}),
    "collinear": slow("a*b*x + c", X + NOISE, {}),
    "fixed and tied": slow(DECAY, DECAYS, {"fixed": {"tau": 2, "c": "a/3"}}),
    "huber": slow(DECAY, SPIKED, {"init": INIT, "loss": "huber"}),
    "cauchy with a scale": slow(DECAY, SPIKED, {"loss": "cauchy", "loss_scale": 0.2}),
    "counts near zero": slow(DECAY, COUNTS, {"init": INIT, "loss": "poisson"}),
    "a covariance": slow(DECAY, DECAYS, {"init": INIT, "sigma": COVARIANCE}),
    "errors in x": slow(LINE, X + NOISE, {"sigma": 0.1, "sigma_x": 0.05}),
    "gtol": slow(DECAY, DECAYS, {"init": INIT, "gtol": 0.01}),
    "a learning rate": slow(LINE, X + NOISE, {"learning_rate": 0.5}),
    "an optimizer": slow(LINE, X + NOISE, {"optimizer": optax.adam(0.1), "max_steps": 30}),
}


def of_all_rows(options):
    """The options for the three curves end to end."""
    joined = {name: np.tile(value, 3) for name, value in options.items() if np.shape(value) == X.shape}
    if np.ndim(options.get("sigma")) == 2:
        joined["sigma"] = linalg.block_diag(*[options["sigma"]] * 3)
    return options | joined


def codes(fit):
    return [warning.code for warning in fit.warnings]


@pytest.mark.parametrize(("model", "Y", "options"), GRID.values(), ids=GRID)
def test_sharing_everything_gives_the_fit_of_the_pooled_rows(model, Y, options):
    present = ~np.isnan(Y.ravel())
    pooled = jaxgd.fit(model, np.tile(X, 3)[present], Y.ravel()[present], **of_all_rows(options))
    for curve in jaxgd.fit_many(model, X, Y, shared="*", **options):
        assert (curve.warnings, curve.status, curve.dof) == (pooled.warnings, pooled.status, pooled.dof)
        assert curve.params == pytest.approx(pooled.params, rel=1e-9)
        assert curve.stderr == pytest.approx(pooled.stderr, rel=1e-6)
        assert len(curve.minima) == len(pooled.minima) and curve.aic == pytest.approx(pooled.aic)


def on_host(x, a, tau, c):
    return a * stats.expon.sf(x, scale=abs(tau)) + c


@pytest.mark.slow
@pytest.mark.parametrize("case", ["init", "on a bound", "small sigma", "max_steps"])
def test_a_function_whose_rows_cannot_be_pooled_still_agrees(case):
    _, Y, options = GRID[case]
    pooled = jaxgd.fit(DECAY, np.tile(X, 3), Y.ravel(), **options)
    curve = jaxgd.fit_many(on_host, X, Y, shared="*", **options)[0]
    assert codes(curve) == codes(pooled)
    if pooled.converged:
        assert np.abs([*curve.params.values()]) == pytest.approx([*pooled.params.values()], rel=1e-5)
        assert curve.stderr == pytest.approx(pooled.stderr, rel=1e-3)


def with_dummy_columns(Y, **options):
    """The decay with an amplitude for each curve, as one fit."""
    table = {"x": np.tile(X, 3), "y": Y.ravel()} | {f"g{i}": np.repeat(np.arange(3) == i, 50) * 1.0 for i in range(3)}
    if "init" in options:
        options["init"] = {"tau": 1, "c": 0.5, "a0": 2, "a1": 2, "a2": 2}
    return jaxgd.fit("y ~ (a0*g0 + a1*g1 + a2*g2)*exp(-x/tau) + c", table, **of_all_rows(options))


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    ["init", "no guess", "on a bound", "weights and where", "small sigma", "huber", "counts near zero", "a pattern"],
)
def test_sharing_some_parameters_agrees_with_one_fit_on_dummy_columns(case):
    _, Y, options = getattr(GRID[case], "values", GRID[case])
    whole = with_dummy_columns(Y, **options)
    for number, curve in enumerate(jaxgd.fit_many(DECAY, X, Y, shared=["tau", "c"], **options)):
        assert (codes(curve), curve.status, curve.dof) == (codes(whole), whole.status, whole.dof)
        for name, other in ("a", f"a{number}"), ("tau", "tau"), ("c", "c"):
            assert curve.params[name] == pytest.approx(whole.params[other], abs=0.002 * whole.stderr[other])
            assert curve.stderr[name] == pytest.approx(whole.stderr[other], rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, slow(40)])
def test_a_wrong_shared_frequency_in_init_is_rescued(count):
    amplitudes = np.linspace(1, 2, count)[:, None]
    Y = amplitudes * np.sin(2.7 * X + 1) + np.random.default_rng(0).normal(0, 0.1, (count, 50))
    fits = jaxgd.fit_many(WAVE, X, Y, init=WRONG_WAVE, shared=["w", "phi"])

    def residuals(vector):
        w, phi, a, c = vector[0], vector[1], *vector[2:].reshape(2, count, 1)
        return (a * np.sin(w * X + phi) + c - Y).ravel()

    best = optimize.least_squares(residuals, np.r_[2.7, 1, amplitudes[:, 0], np.zeros(count)]).x
    assert fits.params["w"] == pytest.approx(best[0], rel=1e-6) and not fits.warnings
    assert fits.params["a"] == pytest.approx(best[2 : 2 + count], rel=1e-5)


@pytest.mark.slow
def test_a_wrong_shared_frequency_that_may_not_be_rescued_draws_a_warning():
    fits = jaxgd.fit_many(WAVE, X, WAVES, init=WRONG_WAVE, shared=["w", "phi"], starts=1)
    assert abs(fits.params["w"][0] - 2.7) > 0.3 and fits.doubtful.all()


@pytest.mark.slow
def test_a_shared_time_that_runs_off_to_infinity_is_said_to():
    Y = np.array([[1], [2], [3]]) * (9 - X / 2 - X**2 / 900) + NOISE / 9
    curve = jaxgd.fit_many(DECAY, X, Y, init=INIT, shared="tau", bounds={"tau": (0, None)})[0]
    assert "running_off" in codes(curve) and curve.stderr["tau"] == curve.stderr["a"] == np.inf


@pytest.mark.slow
def test_a_shared_factor_that_the_own_ones_make_up_for_is_undetermined():
    curve = jaxgd.fit_many("a*b*x + c", X, X + NOISE, init={"a": 1, "b": 2, "c": 0}, shared="b")[0]
    assert codes(curve) == ["collinear"] and curve.warnings[0].fields["names"] == ["a", "b"]
    assert curve.dof == 150 - 6 and np.isfinite(curve.stderr["c"])


@pytest.mark.slow
def test_ill_conditioned_own_parameters_keep_their_errors():
    t = X + 2000
    Y = np.sin(X) / 2 + 0.01 * X**2 + NOISE
    fits = jaxgd.fit_many("s*sin(x - 2000) + a*x^2 + b*x + c", t, Y, shared="s")
    design = np.column_stack([np.tile(np.sin(X), 3), linalg.block_diag(*[np.vander(X, 3)] * 3)])
    values, (rss,), _, _ = np.linalg.lstsq(design, Y.ravel())
    errors = np.sqrt(rss / 140 * np.diag(np.linalg.inv(design.T @ design)))
    assert not fits.warnings and fits.params["s"] == pytest.approx(values[0], rel=1e-6)
    assert [fits.stderr["s"][0], *fits.stderr["a"]] == pytest.approx(errors[[0, 1, 4, 7]], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "x", "y", "options"),
    [
        (LINE, X, 3 - X / 9 + NOISE[0], {"shared": "b", "bounds": {"a": (0, None)}}),
        (LINE, 1.7e9 + 300 * X, X + NOISE[0], {"shared": "a"}),
        (DECAY, X, SPIKED[0], {"shared": "tau", "loss": "cauchy", "init": INIT}),
    ],
    ids=["own parameter on a bound", "timestamps", "outliers"],
)
def test_a_joint_fit_of_one_curve_has_the_errors_of_its_single_fit(model, x, y, options):
    joint = jaxgd.fit_many(model, x, [y], **options)[0]
    single = jaxgd.fit(model, x, y, **{name: value for name, value in options.items() if name != "shared"})
    assert codes(joint) == codes(single)
    assert joint.params == pytest.approx(single.params, rel=1e-4) and joint.stderr == pytest.approx(
        single.stderr, rel=1e-3
    )


@pytest.mark.slow
def test_one_very_noisy_curve_does_not_spoil_the_errors_of_a_robust_joint_fit():
    Y = decay(X, 3, 2, 1) + NOISE * [[1], [1], [25]]
    whole = with_dummy_columns(Y, init=INIT, loss="huber")
    curve = jaxgd.fit_many(DECAY, X, Y, shared=["tau", "c"], init=INIT, loss="huber")[0]
    assert curve.stderr["tau"] == pytest.approx(whole.stderr["tau"], rel=0.02)
    assert curve.confint()["tau"] == pytest.approx(whole.confint()["tau"], rel=0.01)


@pytest.mark.slow
def test_an_offset_is_advised_for_a_joint_fit_too():
    fits = jaxgd.fit_many("a*exp(-k*x)", X + 45_000, DECAYS - 1, shared="k")
    assert "far_from_zero" in codes(fits[0])


@pytest.mark.slow
def test_a_shared_mean_count_of_zero_has_a_usable_error():
    counts = np.round(np.outer([1, 2], X))
    assert jaxgd.fit_many(LINE, X, counts, loss="poisson", shared="b").stderr["b"][0] > 0.01


def test_a_tied_parameter_is_shared_only_with_what_it_follows():
    Y = 2 * X + 1 + NOISE
    with pytest.raises(jaxgd.InputError, match="Share both"):
        jaxgd.fit_many(LINE, X, Y, fixed={"b": "a/2"}, shared="b")
    assert jaxgd.fit_many(LINE, X, Y, fixed={"b": "a/2"}, shared="*").params["b"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("shared", [True, 3, [0]])
def test_shared_takes_only_names(shared):
    with pytest.raises(jaxgd.InputError, match="takes names"):
        jaxgd.fit_many(LINE, X, NOISE, shared=shared)


@pytest.mark.parametrize("shared", [["tau"], ["a", "tau", "c"]])
def test_a_curve_with_no_rows_is_unusable_and_has_no_aic(shared):
    fits = jaxgd.fit_many(DECAY, X, [*DECAYS, np.full(50, np.nan)], init=INIT, shared=shared)
    assert fits[3].status == jaxgd.Status.UNUSABLE
    assert np.isnan([fits[3].aic, fits[3].bic]).all() and np.isfinite(fits[0].aic)
    with pytest.raises(jaxgd.InputError, match=r"cannot be fitted: it has (0|no) usable points"):
        _ = fits[3].residuals


def test_a_shared_frequency_that_few_of_many_curves_show_is_found():
    x = np.linspace(0, 10, 60)
    Y = np.random.default_rng(2).normal(0, 0.2, (150, len(x)))
    Y[[5, 62, 111]] += np.sin(2.7 * x + 1)
    fits = jaxgd.fit_many("a*sin(w*x + p)", x, Y, shared=["w", "p"])
    assert fits.params["w"][0] == pytest.approx(2.7, abs=0.05)


def test_repeated_sweeps_do_not_hide_a_pattern():
    x = np.linspace(0, 10, 30)
    Y = 3 * np.exp(-x / 2) + 1 + 0.5 * np.sin(2 * x) + np.random.default_rng(3).normal(0, 0.05, (3, len(x)))
    with pytest.warns(jaxgd.FitWarning):
        fits = jaxgd.fit_many(DECAY, x, Y, shared="*")
    assert [warning.code for warning in fits[0].warnings] == ["pattern_after_search"]
