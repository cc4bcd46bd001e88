"""The formula language, and which names are columns."""

import numpy as np
import pytest
from scipy.special import erf

import jaxgd
from jaxgd import FitWarning, InputError
from jaxgd.model.binding import bind
from jaxgd.model.formula import parse
from jaxgd.model.operations import FUNCTIONS, evaluate

X = np.linspace(0.1, 0.9, 9)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2", -(X**2)),
        ("2^-x", 2**-X),
        ("2**x**2", 2 ** (X**2)),
        ("1 - x - 1e-1/x/2", 1 - X - 0.1 / X / 2),
        ("(x > 0.5) + (x > .25)", (X > 0.5) * 1.0 + (X > 0.25)),
        ("where((x > 0.2) & (x <= 0.6), erf(x), pi)", np.where((X > 0.2) & (X <= 0.6), erf(X), np.pi)),
        ("maximum(ln(x), −1) × 2", np.maximum(np.log(X), -1) * 2),
    ],
)
def test_arithmetic_is_read_as_python_reads_it(text, expected):
    np.testing.assert_allclose(evaluate(parse(text).body, {"x": X}, np), expected)


def test_every_function_is_the_same_in_jax_and_numpy(float64):
    import jax.numpy as jnp

    for name, (_, operands) in FUNCTIONS.items():
        body = parse(f"{name}({', '.join(['x', '0.5', '0.7'][:operands])})").body
        np.testing.assert_allclose(
            evaluate(body, {"x": jnp.asarray(X)}, jnp), evaluate(body, {"x": X}, np), err_msg=name
        )


@pytest.mark.parametrize(
    ("text", "available", "declared", "inputs", "parameters"),
    [
        ("y ~ a*exp(-t/T)", ("t", "y"), (), ("t",), ("a", "T")),
        ("y ~ a*x + b", ("A", "B", "x", "Y"), (), ("x",), ("a", "b")),
        ("y ~ a*x + b", ("A", "B", "X", "Y"), (), ("x",), ("a", "b")),
        ("users ~ a*views + b", ("Views", "USERS"), (), ("views",), ("a", "b")),
        ("y ~ a*x + b", ("a", "x", "y"), ("a",), ("x",), ("a", "b")),
        ("y ~ lambda*`time (s)` + τ", ("time (s)", "y"), (), ("time (s)",), ("lambda", "τ")),
        ("売上 ~ a*気温 + Sepal.Length", ("気温", "売上", "Sepal.Length"), (), ("気温", "Sepal.Length"), ("a",)),
        ("y ~ x1 + log(x2)", ("x1", "x2", "y"), (), ("x1", "x2"), ("x1", "log(x2)", "intercept")),
        ("y ~ x", ("x", "y"), ("x", "intercept"), ("x",), ("x", "intercept")),
    ],
)
def test_names_are_columns_or_parameters(text, available, declared, inputs, parameters):
    binding = bind(parse(text), available, frozenset(declared))
    assert (binding.inputs, binding.parameters) == (inputs, parameters)


def test_a_sum_of_columns_is_a_linear_model_and_the_left_side_may_be_an_expression(random):
    table = {"x1": random.normal(size=20), "x2": random.uniform(1, 5, 20), "y": random.uniform(1, 9, 20)}
    design = np.column_stack([table["x1"], np.log(table["x2"]), np.ones(20)])
    best = np.linalg.lstsq(design, np.log(table["y"]))[0]
    fit = jaxgd.fit("log(y) ~ x1 + log(x2)", table)
    assert fit.params == pytest.approx(dict(zip(["x1", "log(x2)", "intercept"], best, strict=True)))


@pytest.mark.parametrize(
    ("text", "explicit"), [("y ~ x1 - 1", '"y ~ b1*x1"'), ("y ~ x1*x2", '"y ~ b0 + b1*x1 + b2*x2 + b3*x1*x2"')]
)
def test_what_r_reads_differently_is_refused_with_the_explicit_formula(text, explicit):
    with pytest.raises(InputError) as error:
        jaxgd.fit(text, {"x1": X, "x2": X, "y": X})
    assert explicit in str(error.value)


def test_a_near_miss_of_an_unused_column_is_pointed_out(random):
    with pytest.warns(FitWarning, match='"presure" is fitted as a parameter.*"pressure"'):
        jaxgd.fit("y ~ a*x + presure", {"x": X, "pressure": X**2, "y": X + 0.01 * random.normal(size=9)})
