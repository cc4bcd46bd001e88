"""Functions written with NumPy, SciPy or plain Python, ODE solvers, custom derivatives, and y of any shape."""

import gc
import math
import os
import signal
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import decay
from jax.experimental.ode import odeint
from scipy import integrate, interpolate, optimize, special, stats

import jaxgd
from jaxgd.backend.tracing import trace
from jaxgd.model.python.fingerprint import fingerprint
from jaxgd.model.python.function import Function
from jaxgd.results.fit import internals

X = np.linspace(0.2, 10, 50)
NOISE = np.random.default_rng(0).normal(0, 0.02, 50)
Y = decay(X, 3, 2, 1) + NOISE
START = {"a": 2.0, "tau": 1.5, "c": 0.5}
SPLINE = interpolate.CubicSpline(np.linspace(-30, 30, 200), 1 / (1 + np.linspace(-30, 30, 200) ** 2))


def assert_as_scipy(fit, function, x, y, start, **options):
    values, covariance = optimize.curve_fit(function, x, y, start, xtol=1e-14, ftol=1e-14, **options)
    assert list(fit.params.values()) == pytest.approx(values, rel=1e-5)
    assert list(fit.stderr.values()) == pytest.approx(np.sqrt(np.diag(covariance)), rel=1e-2)


def model_of(function):
    function = Function.of(function, ())
    return function(((),) * len(function.names), frozenset(), len(X), ((),))


def bell(x, m, s):
    return np.exp(-(((np.asarray(x, dtype=float) - m) / s) ** 2))


def added_in_place(x, a, m, s):
    y = np.zeros_like(x)
    y += a * bell(x, m, s)
    return y


TRACEABLE = [
    added_in_place,
    lambda x, a, m, s: a * special.voigt_profile(x - m, s, 0.3) + special.j1(s * x) + special.erfcx(x * m),
    lambda x, a, m, s: a * special.erf((x - m) / s) + special.gammaln(s * x) + special.psi(x) * special.expm1(s),
    lambda x, a, m, s: np.piecewise(x, [x < m, x < s], [lambda x: a * np.sqrt(x), 7.0, lambda x: s * x]),
    lambda x, a, m, s: np.polyval([a, m, s], np.clip(x, 1, 8)) + np.sum([x, a * x], axis=0),
    lambda x, a, m, s: np.where(x > m, a * np.power(x, s), np.heaviside(x - s, 0.5)),
]


@pytest.mark.parametrize("function", TRACEABLE)
def test_numpy_and_special_functions_are_traced_row_by_row(function, float64):
    model = model_of(function)
    assert model.row_wise and not model.numerical
    found = jax.jit(jax.vmap(lambda x: model.traced(2.0, 4.0, 0.7, x[None])[0]))(X)
    assert np.asarray(found) == pytest.approx(function(X, 2.0, 4.0, 0.7), rel=1e-12)


def test_a_numpy_function_is_fitted_with_no_guess_and_left_as_it_was():
    y = added_in_place(X, 3, 6, 0.8) + NOISE
    fit = jaxgd.fit(added_in_place, X, y)
    assert_as_scipy(fit, added_in_place, X, y, [3, 6, 0.8])
    assert "numerical" not in repr(fit) and added_in_place.__globals__["np"] is np


def masked(x, a, m, s):
    y = np.zeros_like(x)
    y[x > m] = a * (1 - np.exp((m - x[x > m]) / s))
    return y


def stepped(x, a, k, first):
    y = [first]
    for step in np.diff(x):
        y.append(y[-1] + step * (a - k * float(y[-1])))
    return y


def scalar(x, a, tau, c):
    return c + a * math.exp(-x / tau) if x > 0 else a


def logistic(x, rate, top, first):
    solution = integrate.solve_ivp(lambda t, y: rate * y * (1 - y / top), (0, 10), [first], t_eval=x, rtol=1e-9)
    return solution.y[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "true", "searched"),
    [
        (lambda x, a, m, s: a * stats.norm.pdf(x, m, s), [5, 4, 0.7], True),
        (lambda x, a, m, c: a * SPLINE(x - m) + c, [3, 4, 1], True),
        (masked, [3, 2.1, 2], True),
        (scalar, [3, 2, 1], True),
        (stepped, [2, 0.6, 1], False),
        (logistic, [1, 4, 0.1], False),
    ],
)
def test_any_other_function_runs_on_the_host(function, true, searched):
    whole = np.vectorize(function) if function is scalar else function
    y = whole(X, *true) + NOISE
    init = None if searched else dict(zip(Function.of(function, ()).names, 1.2 * np.array(true), strict=True))
    fit = jaxgd.fit(function, X, y, init=init)
    assert_as_scipy(fit, whole, X, y, true)
    assert internals(fit).estimate.metadata.has_numerical_derivatives and fit.predict(X[:7]) == pytest.approx(
        whole(X[:7], *fit.params.values())
    )


def on_host(function):
    return lambda x, a, tau, c: function(x, float(a), float(tau), float(c))


@pytest.mark.parametrize("unit", [1e-12, 1e9])
def test_differences_suit_any_unit_and_a_parameter_at_zero(unit):
    x, init = (X - 5) * unit, {"a": 2, "tau": 0, "c": unit}
    fit = jaxgd.fit(on_host(lambda x, a, m, s: a * bell(x, m, s)), x, 3 * bell(X, 5.2, 1) + NOISE, init=init, starts=1)
    values, covariance = optimize.curve_fit(added_in_place, X - 5, 3 * bell(X, 5.2, 1) + NOISE, [3, 0.2, 1])
    assert [fit.params["tau"] / unit, fit.stderr["tau"] / unit] == pytest.approx(
        [values[1], covariance[1, 1] ** 0.5], 1e-4
    )


@pytest.mark.slow
def test_a_function_may_fail_beyond_a_bound_that_it_ends_on():
    function = on_host(lambda x, a, tau, c: decay(x, a, tau, math.sqrt(c) ** 2))
    with pytest.warns(jaxgd.FitWarning, match="bound"):
        fit = jaxgd.fit(function, X, Y - 1.05, init=START, bounds={"c": (0, None)})
    expected = optimize.curve_fit(lambda x, a, tau: decay(x, a, tau, 0), X, Y - 1.05, [3, 2])[0]
    assert list(fit.params.values()) == pytest.approx([*expected, 0], rel=1e-5)


def choosy(x, a, tau, c):
    if not 0.5 < tau < 20:
        raise ZeroDivisionError("not that tau")
    while tau > 10:  # as a stiff solver would
        pass
    return decay(x, a, tau, c)


def test_an_exception_or_a_hang_rejects_a_wild_point_but_the_users_start_shows_it():
    assert_as_scipy(jaxgd.fit(choosy, X, Y), decay, X, Y, [3, 2, 1])
    with pytest.raises(ZeroDivisionError, match="not that tau"):
        jaxgd.fit(choosy, X, Y, init=START | {"tau": 50})
    with pytest.raises(ValueError, match="t_eval"):
        jaxgd.fit(logistic, X, logistic(X, 1, 4, 0.1) + NOISE, init={"rate": 1, "top": 4, "first": 0.1}).predict(X + 1)
    with pytest.raises(NameError, match="misspelt"):
        jaxgd.fit(lambda x, a: a * misspelt(x), X, Y)  # noqa: F821


def test_ctrl_c_ends_a_fit_on_the_host():
    calls = []

    def interrupted(x, a, tau, c):
        calls.append(float(a))
        if len(calls) == 10:
            os.kill(os.getpid(), signal.SIGINT)
        return decay(x, a, tau, c)

    with pytest.raises(KeyboardInterrupt):
        jaxgd.fit(interrupted, X, Y, init=START)
    assert len(calls) < 15


def test_a_host_function_may_change_its_input_reuse_its_output_and_change_between_fits():
    buffer, shift, x = np.zeros(len(X)), [0.0], X.copy()

    def untidy(x, a, tau, c):
        x /= float(tau)
        buffer[:] = a * np.exp(-x) + c + shift[0]
        return buffer

    first = jaxgd.fit(untidy, x, Y, init=START)
    assert "numerical derivatives" in repr(first)
    assert_as_scipy(first, decay, X, Y, [3, 2, 1])
    shift[0] = 0.25
    assert jaxgd.fit(untidy, x, Y, init=START).params["c"] == pytest.approx(first.params["c"] - 0.25)
    assert np.array_equal(x, X)


def test_a_translation_that_gives_other_values_is_not_used():
    def through_a_view(x, a, tau, c):
        y = decay(x, a, tau, c)
        y[:10].__imul__(2)
        return y

    y = through_a_view(X, 3, 2, 1) + NOISE
    assert_as_scipy(jaxgd.fit(through_a_view, X, y, init=START), through_a_view, X, y, [3, 2, 1])


@pytest.mark.slow
def test_a_changing_number_compiles_nothing_and_no_function_is_kept(compilations):
    def shifted(by):
        return lambda x, a, tau, c: a * jnp.exp(-(x - by) / tau) + c

    first = jaxgd.fit(shifted(0.5), X, Y, init=START).params
    compilations.clear()
    assert jaxgd.fit(shifted(1.5), X, Y, init=START).params["a"] == pytest.approx(first["a"] / np.exp(1 / first["tau"]))
    assert not compilations
    for make in (shifted, lambda by: on_host(shifted(by))):
        kept = weakref.ref(function := make(2.5))
        model_of(function)
        del function
        gc.collect()
        assert kept() is None


def test_the_fingerprint_sees_all_that_a_function_reads_or_gives_up(monkeypatch):
    table = np.ones(3)

    def reading(x, a):
        return special.erf(bell(x, a, table[0])) * math.pi

    seen = [fingerprint(reading)]
    assert seen[0] is not None and fingerprint(reading) == seen[0]
    table[0] = 2
    seen.append(fingerprint(reading))
    monkeypatch.setattr(math, "pi", 3.0)
    seen.append(fingerprint(reading))
    monkeypatch.setitem(globals(), "bell", decay)
    assert len({*seen, fingerprint(reading)}) == 4
    for opaque in (lambda x, a: a * np.random.default_rng().random(), lambda x, a: SPLINE(x), lambda x, a: START["a"]):
        assert fingerprint(opaque) is None


def exp_with_rule(factor, reverse):
    if reverse:
        exp = jax.custom_vjp(lambda u: jax.lax.stop_gradient(jnp.exp(u)))
        exp.defvjp(lambda u: (jnp.exp(u), jnp.exp(u)), lambda value, by: (factor * value * by,))
    else:
        exp = jax.custom_jvp(lambda u: jnp.exp(u))
        exp.defjvp(lambda at, by: (jnp.exp(at[0]), factor * jnp.exp(at[0]) * by[0]))
    return lambda x, a, tau, c: a * exp(-x / tau) + c


@pytest.mark.slow
@pytest.mark.parametrize("reverse", [False, True])
def test_a_custom_rule_is_used_and_tells_programs_apart(reverse):
    for forward in (False, True):
        wrong, right, again = (
            trace(exp_with_rule(f, reverse), X, 1.0, 1.0, 1.0, forward=forward).program for f in (2, 1, 1)
        )
        assert wrong != right == again and wrong.digest != right.digest == again.digest is not None
    assert_as_scipy(jaxgd.fit(exp_with_rule(1, reverse), X, Y, init=START), decay, X, Y, [3, 2, 1])


def relaxing(x, a, tau, c):
    return odeint(lambda y, t: (c - y) / tau, a + c, jnp.append(0.0, x))[1:]


@pytest.mark.slow
def test_odeint_works_with_no_guess_in_batches_and_in_descend(float64):
    fit = jaxgd.fit(relaxing, X, Y)
    assert_as_scipy(fit, decay, X, Y, [3, 2, 1])
    fits = jaxgd.fit_many(relaxing, X, np.stack([Y, 2 * Y]), init=START)
    assert fits.params["a"] == pytest.approx(fit.params["a"] * np.array([1, 2]), rel=1e-4)
    run = jaxgd.descend(lambda params, x: relaxing(x, **params), START, X, Y)
    assert float(run.params["tau"]) == pytest.approx(fit.params["tau"], rel=1e-5)


@pytest.mark.slow
def test_diffrax_is_differentiated_forwards_and_gives_nan_where_it_gives_up(float64):
    diffrax = pytest.importorskip("diffrax")

    def solved(x, tau):
        term, control = diffrax.ODETerm(lambda t, y, _: -y / tau), diffrax.PIDController(1e-9, 1e-9)
        at = diffrax.SaveAt(ts=x)
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 10, None, 1.0, saveat=at, stepsize_controller=control).ys

    traced = model_of(solved).traced
    values, slopes = jax.vmap(lambda tau: jax.jvp(lambda tau: traced(tau, X), (tau,), (1.0,)))(np.array([2.0, 1e-9]))
    assert np.asarray(slopes[0]) == pytest.approx(X / 4 * np.exp(-X / 2), abs=1e-7) and np.isnan(values[1]).all()


def test_defaults_seed_the_search():
    def needle(x, a=2.0, tau=1234.5, c=0.0):
        return decay(x, a, 2 + 1e3 * (tau - 1234.5), c) if abs(tau - 1234.5) < 1e-3 else np.nan * x

    assert jaxgd.fit(needle, X, Y).params["a"] == pytest.approx(optimize.curve_fit(decay, X, Y)[0][0], rel=1e-5)


def impedance(w, a, tau, c):
    return c + a / (1 + 1j * w * tau)


def parts(z):
    return np.concatenate([z.real, z.imag])


@pytest.mark.slow
def test_complex_y_comes_back_complex_and_is_saved(random, tmp_path):
    z = impedance(X, 3, 2, 1) + NOISE + 0.02j * random.normal(size=50)
    fit = jaxgd.fit(impedance, X, z, sigma=0.02 * X)
    stacked, sigma = (lambda x, *p: parts(impedance(x, *p))), np.tile(0.02 * X, 2)
    assert_as_scipy(fit, stacked, X, parts(z), [3, 2, 1], sigma=sigma, absolute_sigma=True)
    assert internals(fit).problem.model.row_wise and fit.residuals == pytest.approx(z - impedance(X, **fit.params))
    low, high = fit.interval([1.0, 2.0])
    assert (low + high) / 2 == pytest.approx(impedance(np.array([1.0, 2.0]), **fit.params)) and all(
        parts(high - low) > 0
    )
    fit.save(tmp_path / "fit.json")
    assert jaxgd.load(tmp_path / "fit.json", impedance).predict(X) == pytest.approx(fit.predict())
    with pytest.raises(jaxgd.InputError, match="not the function"):
        jaxgd.load(tmp_path / "fit.json", lambda w, a, tau, c: impedance(-w, a, tau, c))
    fits = jaxgd.fit_many(impedance, X, np.stack([z, 2 * z]), sigma=0.02 * X, init=START)
    assert fits[1].predict() == pytest.approx(2 * fit.predict(), rel=1e-4)


def spot(grid, a, m, n, s):
    x, y = grid
    return a * np.exp(-((x - m) ** 2 + (y - n) ** 2) / s**2)


@pytest.mark.slow
def test_an_image_is_fitted_with_no_guess_from_a_tuple_of_grids(random):
    grid = np.meshgrid(X, X[:40], sparse=True)
    image = spot(grid, 3, 6, 2, 0.8) + random.normal(0, 0.1, (40, 50))
    fit = jaxgd.fit(spot, grid, image)
    assert_as_scipy(fit, lambda _, *p: spot(grid, *p).ravel(), None, image.ravel(), [3, 6, 2, 0.8])
    assert fit.predict() == pytest.approx(spot(grid, **fit.params))
    assert fit.predict(np.meshgrid(X[:3], X[:2])).shape == (2, 3) and internals(fit).problem.model.row_wise


@pytest.mark.slow
@pytest.mark.parametrize("axis", [0, 1])
def test_outputs_that_mix_rows_may_have_gaps(axis):
    def both(x, a, tau, c):
        return np.stack([decay(x, a, tau, c), np.cumsum(decay(x, 1, tau, 0))], axis)

    y = both(X, 3, 2, 1) + np.stack([NOISE, NOISE[::-1]], axis)
    y[1, 1] = np.nan
    with pytest.warns(jaxgd.FitWarning, match=r"y\[1, 1\]"):
        fit = jaxgd.fit(both, X, y, init=START)
    there = ~np.isnan(y)
    assert_as_scipy(fit, lambda x, *p: both(x, *p)[there], X, y[there], [3, 2, 1])
    assert np.array_equal(np.isnan(fit.residuals), ~there)
    assert fit.predict(2 * X) == pytest.approx(both(2 * X, **fit.params))
