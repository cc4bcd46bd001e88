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
