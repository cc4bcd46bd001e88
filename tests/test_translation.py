"""The function that is fitted is the one that was given: what is not plainly safe to translate runs on the host."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from conftest import decay
from numpy import zeros
from scipy import optimize, special

import jaxgd
from jaxgd.model.python.function import Function
from jaxgd.pipeline.function_checks import is_translation_faithful
from jaxgd.results.fit import internals

X = np.linspace(0.5, 6, 24)
NOISE = np.random.default_rng(0).normal(0, 0.01, 24)
INIT = {"a": 1.5, "b": 0.5}


def model_of(function):
    return Function.of(function, ())(((), ()), frozenset(), len(X), ((),))


def through_a_slice(x, a, b):
    y = a * x + b
    tail = y[10:]
    tail *= 2
    return y


def under_a_view(x, a, b):
    y = a * x
    reversed_y = y[::-1]
    y += b
    return reversed_y


def into_a_plain_array(x, a, b):
    y = np.arange(24.0)
    np.add(y, a * x + b, out=y)
    return y


def cleaned_in_place(x, a, b):
    y = np.log(a * x - 2) + b
    np.nan_to_num(y, copy=False)
    return y


def sorted_in_place(x, a, b):
    y = b - a * x
    y.sort()
    return y


def catching(x, a, b):
    try:
        return math.exp(a) * x + b
    except:  # noqa: E722
        return a * x + b


def piece_that_mixes_rows(x, a, b):
    return np.piecewise(x, [x > 3], [lambda own: a * (own - own.mean()), b])


def add_line(y, x, a):
    y += a * x


def filled_by_a_helper(x, a, b):
    y = zeros(x.shape)
    add_line(y, x, a)
    return y + b


def by_another_name(x, a, b):
    x = np.asarray(x)
    y = same = a * x
    same += b
    return y


def partly_jax(x, a, b):
    rest = x[:]
    rest -= b
    return jnp.exp(a) * rest


UNSAFE = [through_a_slice, under_a_view, into_a_plain_array, cleaned_in_place, sorted_in_place, catching]
SAFE = [filled_by_a_helper, by_another_name, partly_jax, lambda x, a, b: special.log_expit(a * x - b)]


@pytest.mark.parametrize("function", [*UNSAFE, piece_that_mixes_rows])
def test_what_a_translation_would_change_runs_on_the_host(function):
    assert model_of(function).numerical


@pytest.mark.parametrize("function", SAFE)
def test_what_is_safe_is_compiled_and_gives_the_functions_values(function, float64):
    model = model_of(function)
    assert not model.numerical
    found = [model.traced(2.0, 1.0, x[None])[0] for x in X[:3]] if model.row_wise else model.traced(2.0, 1.0, X)[:3]
    assert np.array(found) == pytest.approx(np.array(function(X.copy(), 2.0, 1.0))[:3])


@pytest.mark.slow
def test_a_branch_that_a_trace_cannot_see_is_found_in_any_curve_of_a_batch():
    def capped(x, a, b):
        return np.minimum(a * x + b, 20) if isinstance(x, np.ndarray) else a * x + b

    slopes = np.r_[np.linspace(1, 2, 41), 5, np.linspace(1, 2, 60)]
    fits = jaxgd.fit_many(capped, X, [capped(X, slope, 1) + NOISE for slope in slopes], init=INIT, starts=1)
    assert fits.params["a"] == pytest.approx(slopes, abs=0.01)


def test_predict_and_derive_give_the_functions_own_values():
    def wave(x, a, b):
        return a * np.sin(x) + b

    def total(a, b):
        parts = np.arange(3.0)
        np.multiply(parts, a, out=parts)
        return parts.sum() + b

    fit, far = jaxgd.fit(wave, X, wave(X, 2, 1) + NOISE), np.array([1e17, 3.0])
    assert fit.predict(far).tolist() == wave(far, **fit.params).tolist()
    assert fit.derive(total)[:2] == pytest.approx(fit.derive("3*a + b")[:2])
    with pytest.raises(jaxgd.InputError, match="complex"):
        fit.derive(lambda a, b: a + 1j * b)


@pytest.mark.slow
def test_a_vectorized_function_keeps_the_names_of_its_parameters():
    function = np.vectorize(lambda x, a, b: a * math.sqrt(x) + b)
    assert jaxgd.fit(function, X, function(X, 2, 1), init=INIT).params == pytest.approx({"a": 2, "b": 1})


def test_compiled_code_that_meets_a_proxy_prints_nothing(capfd):
    model_of(lambda x, a, b: optimize.fsolve(lambda u: u**3 + b * u - a * x, np.arange(24.0)))
    assert not capfd.readouterr().err


@pytest.mark.parametrize("name", ["log2", "sinc", "ndtr", "ndtri", "gamma", "copysign"])
def test_a_function_of_each_entry_is_seen_to_work_row_by_row(name):
    function = getattr(np, name, None) or getattr(special, name)
    assert model_of(lambda x, a, b: a * function(*[x / 7] * getattr(function, "nin", 1)) + b).row_wise


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "x", "exact"),
    [
        ("floor(log10(x))", 10.0 ** np.arange(-6, 16), np.arange(-6, 16)),
        ("floor(log2(x))", 2.0 ** np.arange(-9, 40), np.arange(-9, 40)),
        ("ceil(x^0.5)", np.arange(1.0, 60) ** 2, np.arange(1, 60)),
        ("mod(10^x, 7)", np.arange(14.0), 10 ** np.arange(14) % 7),
        ("mod(exp2(x), 7)", np.arange(40.0), 2 ** np.arange(40) % 7),
        ("floor(x/49)", 49 * np.arange(40.0), np.arange(40)),
        ("(x*0.1 - 3 > 0)", np.arange(60.0), np.arange(60) > 30),
    ],
)
def test_a_step_falls_where_numpy_has_it(text, x, exact):
    fit = jaxgd.fit(f"a*{text} + b", x, 2.0 * exact + 1)
    assert fit.params == pytest.approx({"a": 2, "b": 1}) and fit.predict(x) == pytest.approx(2.0 * exact + 1)


def test_a_remainder_keeps_its_slope():
    fit = jaxgd.fit("a*mod(x/b, 1)", X, 2 * np.mod(X / 2.7, 1), init={"a": 1.9, "b": 2.701}, starts=1)
    assert fit.params == pytest.approx({"a": 2, "b": 2.7})


@pytest.mark.slow
def test_a_vector_as_long_as_the_batch_is_refused_only_if_the_function_takes_vectors():
    def polynomial(x, w):
        return np.sum(w * x[:, None] ** np.arange(np.size(w)), axis=1)

    Y = [2 * X + 1, 3 * X + 1]
    with pytest.raises(jaxgd.InputError, match=r"shape \(2, 2\)"):
        jaxgd.fit_many(polynomial, X, Y, init={"w": [1.0, 1.0]})
    fits = jaxgd.fit_many(polynomial, X, Y, init={"w": np.ones((2, 2))})
    assert fits.params["w"] == pytest.approx(np.array([[1, 2], [1, 3]]))
    assert jaxgd.fit_many(by_another_name, X, Y, init={"a": [2, 3], "b": 0}).params["a"] == pytest.approx([2, 3])


def test_a_part_of_extreme_numbers_does_not_vouch_for_the_others(decaying):
    fitted = internals(jaxgd.fit(decay, *decaying, init={"a": 3, "tau": 2, "c": 1}))
    function = fitted.model_and_data.model
    (ordinary,) = fitted.model_and_data.parts
    extreme = ordinary._replace(extreme=True)
    mistranslated = fitted.estimate.changed(rmse=2 * fitted.estimate.rmse)
    assert is_translation_faithful(function, mistranslated, [extreme])
    assert not is_translation_faithful(function, mistranslated, [extreme, ordinary])
