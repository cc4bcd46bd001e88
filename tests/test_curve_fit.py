"""`jaxgd.curve_fit` gives what SciPy's gives, for the same arguments."""

import numpy as np
import pandas
import pytest
from conftest import decay
from scipy import optimize

import jaxgd
from jaxgd.results.fit import internals

X = np.linspace(0.2, 10, 50)
Y = decay(X, 3, 2, 1) + np.random.default_rng(0).normal(0, 0.05, 50)
SIGMA, P0 = 0.02 + 0.01 * X, [2, 1.5, 0.5]
COVARIANCE = np.outer(SIGMA, SIGMA) * 0.5 ** np.abs(np.arange(50) - np.arange(50)[:, None])


class Holder:
    times = X


def assert_same(*arguments, **options):
    ours, theirs = (
        jaxgd.curve_fit(*arguments, **options),
        optimize.curve_fit(*arguments, **options, ftol=1e-14, xtol=1e-14),
    )
    assert ours[0] == pytest.approx(theirs[0], rel=1e-5) and ours[1] == pytest.approx(theirs[1], rel=1e-3)
    return ours, theirs


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"p0": None},
        {"sigma": SIGMA},
        {"sigma": np.where(X > 9, np.inf, SIGMA)},
        {"sigma": 0.1, "absolute_sigma": True},
        {"absolute_sigma": True},
        {"sigma": COVARIANCE / 100},
        {"sigma": COVARIANCE, "absolute_sigma": True},
        {"bounds": (0, [5, 5, np.inf]), "method": "dogbox", "x_scale": "jac", "max_nfev": 1000},
        {"bounds": optimize.Bounds([0] * 3, [10] * 3), "loss": "soft_l1", "f_scale": 0.05},
    ],
    ids=lambda options: ",".join(options),
)
def test_options_mean_what_they_mean_in_scipy(options):
    ours, theirs = assert_same(decay, X, Y, **{"p0": P0} | options, full_output=True)
    assert ours[2]["fvec"] == pytest.approx(theirs[2]["fvec"], abs=1e-4) and ours[4] in (1, 2, 3, 4)


def test_on_a_bound_it_warns_and_gives_scipys_covariance():
    with pytest.warns(jaxgd.FitWarning, match="bound"):
        assert_same(decay, X, Y, P0, bounds=(0, [5, 5, 0.95]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "xdata"),
    [
        (lambda x, *p: decay(x, *p), list(X)),
        (lambda x, a, tau, c, order=1: decay(x, a, tau, c * len(range(order))), X),
        (lambda x, a, tau, c: decay(x[0], a, tau, c * x[1]), (X, np.ones(50))),
        (lambda x, a, tau, c: decay(x.times, a, tau, c), Holder()),
        (lambda x, a, tau, c: decay(x.values, a, tau, c), pandas.Series(X)),
        (lambda x, a, tau, c: decay(x["t"], a, tau, c), pandas.DataFrame({"t": X, "note": "text"})),
        (lambda x, a, tau, c: np.append(decay(x, a, tau, c), decay(x + X[25] - X[0], a, tau, c)), X[:25]),
    ],
)
def test_any_function_and_any_xdata(function, xdata):
    assert_same(function, xdata, Y, P0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "xdata"),
    [(decay, pandas.Series(X)), (lambda x, a, tau, c: decay(x[0], a, tau, c * x[1]), (X, np.ones(50)))],
)
def test_a_series_and_stacked_columns_are_compiled_row_by_row(function, xdata):
    assert internals(jaxgd.curve_fit(function, xdata, Y, P0, full_output=True)[2]["fit"]).problem.model.row_wise


def test_nan_is_refused_unless_omitted():
    y = np.where(np.arange(50) == 3, np.nan, Y)
    assert_same(decay, X, y, P0, -SIGMA, nan_policy="omit")
    with pytest.raises(ValueError, match="nan_policy"):
        jaxgd.curve_fit(decay, X, y, P0)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxgd.FitWarning")
def test_failure_is_a_runtime_error_and_an_undetermined_covariance_is_infinite():
    with pytest.raises(RuntimeError, match="Optimal parameters not found"):
        jaxgd.curve_fit(decay, X, Y, [1, 30, 5], maxfev=2)
    with pytest.warns(optimize.OptimizeWarning, match="could not be estimated"):
        values, covariance = jaxgd.curve_fit(lambda x, a, b: (a + b) * x, X, Y)
    assert values.sum() == pytest.approx(X @ Y / (X @ X)) and np.isinf(covariance).all()


@pytest.mark.slow
def test_a_host_function_is_called_at_most_three_times_as_often():
    calls = []

    def counted(x, a, tau, c):
        calls.append(float(a))
        return decay(x, a, tau, c)

    theirs = optimize.curve_fit(counted, X, Y, P0, full_output=True) and len(calls)
    jaxgd.curve_fit(counted, X, Y, P0)
    assert len(calls) - theirs <= 3 * theirs


def geman_mcclure(z):
    return np.array([z / (1 + z), (1 + z) ** -2, -2 * (1 + z) ** -3])


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"loss": "arctan", "f_scale": 0.2},
        {"loss": geman_mcclure, "f_scale": 0.3, "sigma": 20 * SIGMA},
        {"loss": "huber", "sigma": COVARIANCE},
        {"max_nfev": np.inf},
        {"maxfev": 10**12},
    ],
    ids=["arctan", "function", "covariance", "endless", "huge"],
)
def test_any_loss_and_any_limit_of_scipys(options):
    ours, theirs = assert_same(decay, X, Y, [3, 2, 1], method="trf", full_output=True, **options)
    assert ours[2]["fvec"] == pytest.approx(theirs[2]["fvec"], abs=1e-3)


def test_without_p0_every_argument_is_a_parameter_up_to_a_mode():
    assert_same(lambda x, a, tau=np.int32(1), c=None: decay(x, a, tau, c), X, Y)  # noqa: B008
    assert len(jaxgd.curve_fit(lambda x, a, tau, c, mode="plain": decay(x, a, tau, c), X, Y)[0]) == 3


@pytest.mark.slow
def test_one_y_stands_for_every_value():
    assert_same(lambda xy, a, tau, c: decay(xy[0], a, tau, c) - xy[1] + 1, np.array([X, Y]), 1, P0)


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ((X[:2], Y[:2], P0), {}),
        ((X, Y, P0[:2]), {}),
        ((X, Y, P0), {"tolerance": 1}),
        ((X, Y, P0), {"args": ()}),
        ((X, Y, P0), {"method": "newton"}),
        ((X, Y, P0), {"method": "lm", "bounds": (0, 9)}),
        ((X, Y, P0), {"bounds": (3, 9)}),
        ((X, Y, P0), {"sigma": SIGMA[:9]}),
        (([], [], P0), {}),
    ],
)
def test_a_fault_raises_what_scipy_raises(arguments, options):
    with pytest.raises((TypeError, ValueError)) as theirs:
        optimize.curve_fit(decay, *arguments, **options)
    with pytest.raises(theirs.type):
        jaxgd.curve_fit(decay, *arguments, **options)


def test_a_function_may_remember_its_last_arguments():
    last = {}

    def remembering(x, a, tau, c):
        if last.get("tau") != tau:
            last.update(tau=tau, shape=np.exp(-x / tau))
        return a * last["shape"] + c

    def remembering_by_value(x, a, tau, c):
        if not np.array_equal(seen[-1], (a, tau, c)):
            seen.append((a, tau, c))
        return decay(x, *seen[-1])

    seen = [None]
    for function in remembering, remembering_by_value:
        for _ in range(2):
            assert_same(function, X, Y, P0)
