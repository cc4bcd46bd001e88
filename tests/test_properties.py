"""Invariances, on seeded random input."""

import warnings

import numpy as np
import pytest
from conftest import PEAK, peak
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import jaxgd
from jaxgd.model.formula import MissingColumn, bind, parse

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=15, suppress_health_check=list(HealthCheck)
)
seeds = st.integers(0, 10**6)


def a_peak(seed):
    random = np.random.default_rng(seed)
    x = np.linspace(0, 10, 30) + random.uniform(-0.1, 0.1, 30)
    return x, peak(x, *random.uniform([1, 2, 0.5, -1], [3, 8, 1.5, 1])) + 0.05 * random.normal(size=30), random


@pytest.mark.slow
@seeded
@given(seeds)
def test_row_order_and_duplicated_rows_do_not_change_the_answer(seed):
    x, y, random = a_peak(seed)
    expected = pytest.approx(jaxgd.fit(PEAK, x, y).params, rel=1e-8, abs=1e-10)
    for rows in (random.permutation(30), np.tile(np.arange(30), 2)):
        assert jaxgd.fit(PEAK, x[rows], y[rows]).params == expected


@seeded
@given(seeds, st.integers(-15, 15), st.integers(-15, 15))
def test_units_change_only_the_units(seed, along, up):
    x, y, _ = a_peak(seed)
    plain, scaled = jaxgd.fit(PEAK, x, y), jaxgd.fit(PEAK, x * 10.0**along, y * 10.0**up)
    for name, power in {"a": up, "m": along, "s": along, "c": up}.items():
        assert scaled.params[name] / 10.0**power == pytest.approx(plain.params[name], rel=1e-8, abs=1e-10)
        assert scaled.stderr[name] / 10.0**power == pytest.approx(plain.stderr[name], rel=1e-7)


@pytest.mark.slow
@seeded
@given(seeds)
def test_fit_many_agrees_with_fit(seed):
    x, y, random = a_peak(seed)
    curves = np.stack([y, y[::-1] + 0.05 * random.normal(size=30)])
    assert jaxgd.fit_many(PEAK, x, curves).rss == pytest.approx([jaxgd.fit(PEAK, x, row).rss for row in curves], 1e-6)


pieces = st.sampled_from([*"xyab2.+-*/^()~,<`&=e ", "exp(", "log(", "where(", "**", "1e999", "pi", "é"])


@settings(seeded, max_examples=1500)
@given(st.text() | st.lists(pieces, max_size=12).map("".join))
def test_any_string_binds_or_is_refused(text):
    try:
        binding = bind(parse(text), ("x", "y"), frozenset())
    except (jaxgd.InputError, MissingColumn):
        return
    assert binding.inputs and binding.parameters


expressions = st.recursive(
    st.sampled_from(["x", "a", "b", "0", "2", "1e999"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from([*"+-*/^<"]), inner)
        | st.builds("{}({})".format, st.sampled_from(["exp", "log", "sqrt", "sin", "floor", "-"]), inner)
    ),
    max_leaves=4,
)


@pytest.mark.slow
@settings(seeded, max_examples=4)
@given(expressions)
def test_any_arithmetic_gives_a_fit_or_an_input_error(text):
    x, y, _ = a_peak(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxgd.FitWarning)
        try:
            fit = jaxgd.fit(f"a*x + {text}", x, y)
        except jaxgd.InputError:
            return
    assert fit.converged or fit.warnings
