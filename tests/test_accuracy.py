"""Ill-conditioned problems whose least-squares answers are known exactly, so that a loss of digits shows."""

import decimal
import math
import runpy

import numpy as np
import pytest
from conftest import ROOT

import jaxgd

NIST = runpy.run_path(str(ROOT / "experiments" / "nist.py"))
digits = NIST["digits"]
QUINTIC = "b0 + b1*x + b2*x**2 + b3*x**3 + b4*x**4 + b5*x**5"


@pytest.mark.filterwarnings("ignore:.*pattern")
@pytest.mark.parametrize("noise", [0, 50])
def test_a_quintic_in_whole_numbers(noise):
    """A sixth difference of any polynomial up to the fifth degree is zero, so such noise leaves the answer alone."""
    x, true = np.arange(21.0), {f"b{power}": power + 2.0 for power in range(6)}
    sixth = [(-1) ** at * math.comb(6, at) for at in range(7)]
    y = np.polyval(list(true.values())[::-1], x) + noise * np.tile(sixth, 3)
    for init in None, dict.fromkeys(true, 0):
        assert digits(jaxgd.fit(QUINTIC, x, y, init=init).params, true) >= 9


def exact_minimum(curve, x, y, near):
    """The parameters and their errors for these very doubles, by Gauss–Newton steps on residuals of 60 digits."""
    with decimal.localcontext(prec=60):
        x, y, values = (np.array([decimal.Decimal(float(each)) for each in array]) for array in (x, y, near))
        for _ in range(60):
            steps = np.diag(values) / decimal.Decimal("1e25")
            slopes = np.array([(curve(x, *values + step) - curve(x, *values)) / step.sum() for step in steps])
            residuals, inverse = y - curve(x, *values), inverted(slopes @ slopes.T)
            values = values + inverse @ (slopes @ residuals)
        variances = np.diag(inverse) * (residuals @ residuals) / (len(x) - len(values))
        return values.astype(float), np.sqrt(variances.astype(float))


def inverted(matrix):
    rows = np.hstack([matrix, np.eye(len(matrix), dtype=int).astype(object)])
    for at in range(len(rows)):
        pivot = rows[at] / rows[at, at]
        rows = rows - np.outer(rows[:, at], pivot)
        rows[at] = pivot
    return rows[:, len(matrix) :]


# The formula, x, the true parameters and the noise.
PROBLEMS = {
    "three close decays": (
        "b1*exp(-b2*x) + b3*exp(-b4*x) + b5*exp(-b6*x)",
        np.linspace(0, 1.5, 28),
        [0.2, 1.2, 0.9, 3.1, 1.4, 5.5],
        1e-6,
    ),
    "a pole far away": ("b1*exp(b2/(x + b3))", np.linspace(40, 130, 19), [0.004, 6500, 360], 2),
    "large residuals": ("b1/(1 + exp(b2 - b3*x))", np.linspace(1, 15, 15), [700, 5, 0.7], 60),
}


@pytest.mark.slow
@pytest.mark.parametrize("problem", PROBLEMS)
def test_a_nonlinear_minimum_and_its_errors_agree_with_long_arithmetic(problem, random):
    formula, x, true, noise = PROBLEMS[problem]
    names = [f"b{at + 1}" for at in range(len(true))]
    curve = eval(f"lambda x, {', '.join(names)}: {formula}", {"exp": np.exp})
    y = curve(x, *true) + noise * random.normal(size=len(x))
    params, errors = (dict(zip(names, each, strict=True)) for each in exact_minimum(curve, x, y, true))
    fit = jaxgd.fit(formula, x, y, init={name: 1.1 * value for name, value in params.items()}, starts=1)
    assert digits(fit.params, params) >= 10 and digits(fit.stderr, errors) >= 7


def test_a_file_in_nists_layout_is_read(tmp_path):
    (path := tmp_path / "Made.dat").write_text(
        "Data:   1 Response  (y = height)\n"
        "Model:  Exponential Class\n   log[y] = b1 *\n     exp[-b2*x]  +  e\n\n"
        "  b1 =  1  2   2.5E+00  1E-01\n  b2 =  3  4  -5.0E-01  2E-02\n"
        "Residual Sum of Squares:   1.5E-03\n"
        "Data:  y    x\n  1.0E0  2E0\n  3.0E0  4E0\n"
    )
    case, table = NIST["read_problem"](path)
    assert (case["formula"], case["rss"]) == ("log(y) ~ b1 * exp(-b2*x)", 0.0015) and table["x"].tolist() == [2, 4]
    assert case["starts"][1] == {"b1": 2, "b2": 4} and (case["params"]["b2"], case["stderr"]["b2"]) == (-0.5, 0.02)
