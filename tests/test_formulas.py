"""The formula language, and which names are columns."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats
from scipy.special import erf

import jaxgd
from jaxgd import FitWarning, InputError
from jaxgd.model.formula import FUNCTIONS, MissingColumn, bind, evaluate, parse
from jaxgd.model.special import erfcx, j0, j1, voigt_profile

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
    for name, function in FUNCTIONS.items():
        body = parse(f"{name}({', '.join(['x', '0.5', '0.7', '0.4', '0.3'][: function.arity])})").body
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
    ("text", "explicit"),
    [
        *((f"y ~ {body}", '"y ~ b1*x1"') for body in ("x1 - 1", "-1 + x1", "0 + x1", "x1 + 0", "1 + x1 + -1")),
        *((f"y ~ {body}", '"y ~ b0 + b1*x1"') for body in ("1 + x1", "x1 - 0", "0 + x1 + 1", "x1 - x2", "x1^2")),
        *((f"y ~ {body}", '"y ~ b0 + b1*x1 + b2*x2 + b3*x1*x2"') for body in ("x1*x2", "(x1 + x2)^2")),
        ("y ~ x1 - 1 + log(x2)", '"y ~ b1*x1 + b2*log(x2)"'),
        ("y ~ x1/x2", '"y ~ b0 + b1*x1 + b2*x1*x2"'),
        ("y ~ x1*x2 - x1", '"y ~ b0 + b1*x2 + b2*x1*x2"'),
        ("y ~ 2*x1", "coefficients out."),
    ],
)
def test_what_r_reads_differently_is_refused_with_the_explicit_formula(text, explicit):
    with pytest.raises(InputError) as error:
        jaxgd.fit(text, {"x1": X, "x2": X, "y": X})
    assert explicit in str(error.value)


def test_a_near_miss_of_an_unused_column_is_pointed_out(random):
    with pytest.warns(FitWarning, match='"presure" is fitted as a parameter.*"pressure"'):
        jaxgd.fit("y ~ a*x + presure", {"x": X, "pressure": X**2, "y": X + 0.01 * random.normal(size=9)})


def bound(text, *declared, available=("x", "z", "y")):
    return bind(parse(text), available, frozenset(declared))


@pytest.mark.parametrize("body", ["x + year", "log(year) + x", "x + I(year^2) - 1", "x*z + year", "x + c + year"])
def test_an_unknown_word_in_a_sum_of_columns_is_a_missing_column_unless_it_is_declared(body):
    with pytest.raises(MissingColumn, match="year"):
        bound(f"y ~ {body}")
    assert "year" in bound(f"y ~ {body}", "year").parameters


@pytest.mark.parametrize("body", ["x + c", "a*x + year", "exp(-x/tau)", "exp(-x/tau) + year", "x - year", "(x/e)^b"])
def test_an_unknown_name_in_arithmetic_is_a_parameter(body):
    assert bound(f"y ~ {body}").inputs == ("x",)


@pytest.mark.parametrize("body", ["a*e^(-x/2)", "a + (e)**x", "pow(e, k*x)", "x*e^-k", "a*E^(-x)"])
def test_e_is_not_fitted_as_the_base_of_a_power_unless_it_is_declared(body):
    with pytest.raises(InputError, match="exp"):
        bound(body)
    assert {"e", "E"} & set(bound(body, "e", "E").parameters)


def test_the_limits_allow_forty_peaks_and_refuse_what_would_not_compile():
    peaks = " + ".join(f"a{i}/(s{i}*sqrt(2*pi))*exp(-(x - m{i})**2/(2*s{i}**2))" for i in range(40))
    assert len(bound(f"{peaks} + k*x + b").parameters) == 122
    assert len(bound("+".join(["voigt(x)"] * 30)).parameters) == 120
    product = "*".join(f"(x + a{i})" for i in range(150))
    for text in (product, "a" + "*x" * 4000, "+".join(f"a{i}*x" for i in range(300)), "+".join(["voigt(x)"] * 45)):
        with pytest.raises(InputError, match="limit"):
            bound(text)


WIDE = np.r_[np.linspace(-26, 40, 331), np.logspace(-12, 6, 55)]


def test_bessel_functions_and_their_derivatives_match_scipy(float64):
    for order, function in enumerate((j0, j1)):
        found = jax.jit(jax.vmap(jax.value_and_grad(function)))(WIDE)
        expected = special.jv(order, WIDE), special.jvp(order, WIDE)
        np.testing.assert_allclose(found, expected, rtol=0, atol=3e-15)


def test_erfcx_keeps_its_digits_where_the_textbook_derivative_cancels(float64):
    value, slope = jax.vmap(jax.value_and_grad(erfcx))(WIDE)
    np.testing.assert_allclose(value, special.erfcx(WIDE), rtol=1e-13)
    nodes, weights = np.polynomial.laguerre.laggauss(60)  # the slope is -4/√π ∫ t exp(-t² - 2xt) dt
    x = WIDE[WIDE > 3]
    expected = -np.exp(-((nodes / (2 * x[:, None])) ** 2)) @ (weights * nodes) / (np.sqrt(np.pi) * x**2)
    np.testing.assert_allclose(slope[WIDE > 3], expected, rtol=1e-11)


def test_the_voigt_profile_and_its_derivatives_hold_from_gaussian_to_lorentzian(float64):
    profile = jax.jit(jax.vmap(jax.value_and_grad(voigt_profile, (0, 1, 2)), (0, None, None)))
    for widths in [(1.0, 0.0), (1.0, 1e-12), (1.0, 0.3), (0.1, 5.0), (0.0, 1.0)]:
        np.testing.assert_allclose(profile(WIDE, *widths)[0], special.voigt_profile(WIDE, *widths), 1e-12, 1e-290)
    nodes, weights = np.polynomial.hermite_e.hermegauss(100)
    for sigma in (0.0, 1e-9, 0.2):  # the Lorentzian's own derivatives, averaged over the Gaussian
        z = WIDE[:, None] - sigma * nodes + 1j
        expected = np.real([-1j / z**2, 2j * sigma / z**3, 1 / z**2]) @ weights / (np.pi * weights.sum())
        np.testing.assert_allclose(profile(WIDE, sigma, 1.0)[1], expected, rtol=1e-8, atol=1e-15)


DENSITIES = {
    "gaussian": ([0.7], lambda x, sigma: stats.norm.pdf(x, 0, sigma)),
    "lorentzian": ([0.7], lambda x, gamma: stats.cauchy.pdf(x, 0, gamma)),
    "voigt": ([0.7, 0.4], special.voigt_profile),
    "pseudo_voigt": (
        [0.7, 0.4],
        lambda x, fwhm, part: (
            part * stats.cauchy.pdf(x, 0, fwhm / 2) + (1 - part) * stats.norm.pdf(x, 0, fwhm / np.sqrt(8 * np.log(2)))
        ),
    ),
    "emg": ([0.7, 0.4], lambda x, sigma, rate: stats.exponnorm.pdf(x, 1 / (sigma * rate), 0, sigma)),
}


@pytest.mark.slow
@pytest.mark.parametrize("shape", DENSITIES)
def test_a_line_shape_is_its_area_times_a_density_with_a_known_height_and_width(shape, float64):
    widths, density = DENSITIES[shape]
    binding, x = bound(f"b - 2*{shape}(x)"), np.r_[WIDE, -WIDE]
    params = dict(zip(binding.parameters, [0.0, 3.0, 1.0, *widths], strict=True))
    curve = jax.jit(lambda x: evaluate(binding.body, params | {"x": x}, jnp))(x)
    np.testing.assert_allclose(curve, -6 * density(x - 1, *widths), rtol=1e-11, atol=1e-290)

    def size(widths):
        top = optimize.minimize_scalar(lambda x: -density(x, *widths), (-1, 1), tol=1e-12)
        left, right = (optimize.brentq(lambda x: density(x, *widths) + top.fun / 2, top.x, end) for end in (-9, 9))
        return np.array([6 * top.fun, right - left])

    def measured(widths):
        [peak] = binding.peaks.values()
        return jnp.array(peak(params | dict(zip(binding.parameters[3:], widths, strict=True))))

    slopes = [(size(widths + step) - size(widths - step)) / 2e-5 for step in 1e-5 * np.eye(len(widths))]
    np.testing.assert_allclose(measured(widths), size(widths), rtol=1e-10)
    np.testing.assert_allclose(jax.jacrev(measured)(jnp.array(widths)).T, slopes, rtol=1e-5, atol=1e-6)


def test_shapes_name_their_own_parameters_whatever_the_columns_are():
    binding = bound("y ~ gaussian(x) + pseudo_voigt(x) + emg(x, a, z, s, 1/tau)", available=("x", "y", "z", "area1"))
    assert binding.parameters[:7] == ("area1", "center1", "sigma1", "area2", "center2", "fwhm2", "fraction2")
    assert binding.natural_bounds == dict.fromkeys(["sigma1", "fwhm2", "s"], (0, None)) | {"fraction2": (0, 1)}
    assert list(binding.peaks) == ["gaussian(x)", "pseudo_voigt(x)"]


def test_terms_keep_their_signs_and_sum_to_the_formula():
    binding = bound("y ~ gaussian(x) + voigt(x) + gaussian(x) - (m*x - b)")
    assert list(binding.terms) == ["gaussian(x) #1", "voigt(x)", "gaussian(x) #3", "-m*x", "b"]
    values = {name: 1 + place / 7 for place, name in enumerate(binding.parameters)} | {"x": X}
    total = sum(evaluate(term, values, np) for term in binding.terms.values())
    np.testing.assert_allclose(total, evaluate(binding.body, values, np))
