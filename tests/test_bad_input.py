"""Unusable input gets an InputError that gives the cause and the way out."""

import numpy as np
import pytest
from conftest import LINE

import jaxgd
from jaxgd import InputError

X, Y = np.arange(1.0, 7.0), np.array([1.0, 2.1, 2.9, 4.2, 4.8, 6.1])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((LINE, [], []), "empty"),
        ((LINE, X, Y[:-1]), "unequal lengths: x has 6 and y has 5"),
        ((LINE, X[:1], Y[:1]), r"fewer rows \(1\) than parameters \(2\)"),
        ((LINE, X, [*Y[:-1], np.inf]), 'row 5: "y" is infinite'),
        ((LINE, X, np.ones((6, 3))), "fit_many"),
        ((LINE, X), "Pass y"),
        ((LINE, X, ["1", "b"] * 3), "text"),
        ((LINE, 1.0, 2.0), "one number for each row"),
        (("a*t + b", X, Y), "uses no column.*called x"),
        (("y ~ a*veiws + b", {"views": X, "y": Y}), 'uses no column.*Did you mean "views"'),
        (("z ~ a*x", {"x": X, "y": Y}), 'no column "z"'),
        (("log(y) ~ a*x", X, Y - 1), r'row 0: "log\(y\)" is not finite where y = 0'),
        (("a*log(x) + b", X - 1, Y), "row 0.*not finite.*x = 0"),
        (("__import__('os').system('true')", X, Y), "not arithmetic|not a function"),
        (("a*x.real", X, Y), "x.real"),
        (("a*x[0]", X, Y), "not arithmetic"),
        (("a*np.exp(x)", X, Y), 'Did you mean "exp"'),
        (("2x + a", X, Y), r"operator such as \* is missing"),
        (("a*exp(x", X, Y), r'"\)" is missing'),
        (("a*x" + " + x" * 3000, X, Y), "limit is 10,000"),
        (("(" * 500 + "a*x" + ")" * 500, X, Y), "nested too deep"),
        (("-" * 5000 + "a*x", X, Y), "nested too deep"),
        ((lambda x, *p: p[0] * x, X, Y), "no names"),
        ((lambda x, a, b: a * x[0] + b * x[1], np.stack([X, X]), Y), r"\(columns, rows\)"),
        ((42, X, Y), "formula"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_bad_model_or_data(arguments, words):
    with pytest.raises(InputError, match=words):
        jaxgd.fit(*arguments)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sigma": [1, 1, 0, 1, 1, 1]}, "row 2: sigma is 0, but must be above zero"),
        ({"sigma": -1}, "above zero"),
        ({"sigma": [1, 1]}, "sigma has 2"),
        ({"weights": -X}, "cannot be negative"),
        ({"sigma": X, "weights": X}, "not both"),
        ({"init": {"slop": 1}}, 'init names "slop".*Did you mean "slope"'),
        ({"bounds": {"slop": (0, 1)}}, 'bounds names "slop".*Did you mean "slope"'),
        ({"fixed": {"slop": 1}}, 'fixed names "slop".*Did you mean "slope"'),
        ({"init": [1, 2]}, "by name"),
        ({"init": {"b": np.nan}}, "finite"),
        ({"init": {"b": [1, 2]}}, "use a function"),
        ({"init": {"b": 5}, "bounds": {"b": (0, 1)}}, r"b = 5 is outside its bounds \(0, 1\)"),
        ({"fixed": {"b": 5}, "bounds": {"b": (0, 1)}}, r"b = 5 is outside its bounds \(0, 1\)"),
        ({"bounds": {"b": (1, 0)}}, "Swap"),
        ({"bounds": {"b": 0}}, "pair"),
        ({"fixed": {"slope": 1, "b": 0}}, "nothing to fit"),
        ({"learning_rate": 0}, "positive"),
        ({"learning_rate": {"slope": 1e-3}}, "no rate for b"),
        ({"learning_rate": {"slope": 1e-3, "b": -1}}, "of b must be a positive"),
        ({"optimizer": "adam"}, "optax.adam"),
        ({"starts": 0}, "whole number from 1"),
        ({"starts": 10**12}, "GB"),
        ({"learning_rate": 1e-3, "starts": 10**5, "max_steps": 10**8, "record": True}, "GB"),
        ({"loss": "l1"}, "soft_l1"),
        ({"loss_scale": 1}, "robust loss"),
        ({"device": "tpu"}, "no device"),
    ],
    ids=str,
)
def test_bad_options(options, words):
    with pytest.raises(InputError, match=words):
        jaxgd.fit("slope*x + b", X, Y, **options)


@pytest.mark.parametrize(
    ("options", "code", "mentions"),
    [
        ({"sigma": X - 1}, "invalid_noise", ["sigma", "loss"]),
        ({"sigma": [1, 1]}, "unequal_lengths", ["sigma"]),
        ({"sigma_x": 1}, "sigma_x_without_sigma", ["sigma_x", "sigma"]),
        ({"where": "x < 0"}, "where_selects_nothing", ["where"]),
        ({"init": {"b": np.nan}}, "invalid_parameter_value", ["init"]),
        ({"bounds": {"b": (1, 1)}}, "bounds_out_of_order", ["fixed"]),
        ({"fixed": {"b": "2*c"}}, "unknown_parameter", ["fixed"]),
        ({"max_steps": -1}, "not_a_whole_number", ["max_steps"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_has_a_code_and_marks_the_options_that_it_mentions(options, code, mentions):
    with pytest.raises(InputError) as caught:
        jaxgd.fit("slope*x + b", X, Y, **options)
    marked = caught.value.message.spelled(lambda option: f"<{option.name}>")
    assert caught.value.code == code and all(f"<{name}>" in marked for name in mentions)


def test_braces_in_a_name_reach_the_message_as_they_are():
    with pytest.raises(InputError, match=r'init names "\{b\}"'):
        jaxgd.fit("slope*x + b", X, Y, init={"{b}": 1})


@pytest.mark.slow
def test_a_gap_in_the_errors_of_any_input_drops_its_row():
    u, v = np.random.default_rng(0).random((2, 8))
    table = {"u": u, "v": v, "y": u + 2 * v, "du": np.r_[np.nan, [0.1] * 7], "dv": np.r_[[0.1] * 7, np.nan]}
    with pytest.warns(jaxgd.FitWarning, match="2 rows of 8"):
        fit = jaxgd.fit("y ~ a*u + b*v", table, init={"a": 1, "b": 1}, sigma=0.1, sigma_x={"u": "du", "v": "dv"})
    assert fit.n == 6
