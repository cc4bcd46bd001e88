"""Certified and published answers, with default settings."""

import warnings

import numpy as np
import pytest
from conftest import reference_cases

import jaxgd

pytestmark = pytest.mark.slow


def digits(found, certified):
    errors = [abs(found[name] - value) / (abs(value) or 1) for name, value in certified.items()]
    return -np.log10(max(*errors, 1e-11))


def solved(fit, case):
    return fit.rss <= 1.0001 * case["rss"] + 1e-20 * (case["name"] == "Lanczos1")


# One of each kind of model, since each search takes seconds to compile. experiments/nist.py searches all 27.
SEARCHED = "Bennett5 BoxBOD Chwirut1 Eckerle4 Gauss3 Hahn1 Lanczos1 MGH09 MGH10 Nelson Rat43".split()


@pytest.mark.parametrize("case", reference_cases("nist_nonlinear"))
def test_nist_nonlinear_from_both_starts_and_from_none(case):
    for start in case["starts"]:
        fit = jaxgd.fit(case["formula"], case["path"], init=start, starts=1)
        assert digits(fit.params, case["params"]) >= 8
        assert case["name"] == "Lanczos1" or digits(fit.stderr, case["stderr"]) >= 6
    if case["name"] not in SEARCHED:
        return
    for seed in range(3):
        assert solved(jaxgd.fit(case["formula"], case["path"], seed=seed), case)
    with warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always")
        from_ones = jaxgd.fit(case["formula"], case["path"], init=dict.fromkeys(case["params"], 1))
    assert solved(from_ones, case) or doubts


@pytest.mark.parametrize("case", reference_cases("nist_linear"))
def test_nist_linear(case):
    for init in (None, dict.fromkeys(case["params"], 0)):
        fit = jaxgd.fit(case["formula"], case["path"], init=init)
        assert digits(fit.params, case["params"]) >= (5.5 if case["name"] == "Wampler5" else 7)


EXPECTED = {
    "hard_step": "x0 is not determined by the data: any value from 62 to 64",
    "active_bound": "b is on its upper bound",
    "jennrich_sampson": "b1 and b2 cannot be told apart",
    "theoph_subject1": "cannot choose between lKe = -2.92 and lKa = 0.5752 and its twin",
}


@pytest.mark.parametrize("case", reference_cases("hard", "real"))
def test_hard_and_real_problems_with_no_guess(case):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxgd.FitWarning)
        fit = jaxgd.fit(case["formula"], case["path"], bounds=case.get("bounds"), sigma=case.get("sigma"))
    assert solved(fit, case) and fit.converged
    assert len(fit.warnings) == (case["name"] in EXPECTED) and EXPECTED.get(case["name"], "") in fit.message
    if case["name"] == "mauna_loa_co2":
        assert fit.params["period"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("case", reference_cases("grouped"))
def test_groups_match_and_share_one_form(case):
    with pytest.warns(jaxgd.FitWarning, match="tied with a twin"):
        fits = jaxgd.fit_many(case["formula"], case["path"], by=case["by"])
    assert fits.rss == pytest.approx([case["groups"][str(group)]["rss"] for group in fits.groups], rel=1e-6)
    assert (fits.params["lKe"] < fits.params["lKa"]).all()


@pytest.mark.parametrize("case", reference_cases("harder"))
def test_harder_problems_come_out_in_their_natural_form(case):
    if case["name"] == "sinc2_zero_row":
        with pytest.raises(jaxgd.InputError, match="line 42"):
            jaxgd.fit(case["formula"], case["path"])
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxgd.FitWarning)
        fit = jaxgd.fit(case["formula"], case["path"])
    assert fit.params == pytest.approx(case["params"], rel=1e-4)
    assert len(fit.twins) == (case["name"] != "chirp_fast") and len(fit.warnings) == (case["name"] == "fano")
