"""The report, on estimates whose numbers are written out here."""

import io
import math
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from rich.cells import cell_len

from jaxgd import Fit, Fits, Status
from jaxgd.cli.spelling import for_command
from jaxgd.data.description import Description
from jaxgd.diagnostics.doubts import Doubt, Kind
from jaxgd.inference.estimate import Estimate, Joint, Metadata
from jaxgd.inference.fitted import Fitted
from jaxgd.inference.model_and_data import ModelAndData
from jaxgd.messages import Message
from jaxgd.model.parameters import Parameters
from jaxgd.results import report
from jaxgd.results.fit import internals
from jaxgd.results.rounding import with_error
from jaxgd.solve.solution import How, PoorerMinimum, SearchSummary

LINE = Description("function", "y ~ a*x + b", "y", {"x": "x"})


def record_with(names=("a", "b"), shapes=None, fixed=(), description=LINE, weighting="none", loss="squared", **changes):
    """Values 1, 2, ... with errors of 0.1, on 10 rows whose squares sum to 40 of 400."""
    parameters = Parameters(names, shapes or ((),) * len(names), frozenset(fixed))
    size = parameters.size
    own = {"values": np.arange(1.0, parameters.total + 1), "gradient": np.zeros(size), "factor": np.eye(size) / 10}
    own |= {"undetermined": np.zeros(size, bool), "n": 10, "dof": 10 - size, "mse": 4.0, "rmse": 2.0, "r2": 0.9}
    own |= {"tss": 400.0, "deviance": 40.0, "noise": 2.0, "typical_weight": 1.0, "loss_scale": math.nan, "steps": 7}
    own |= {"status": Status.CONVERGED, "twins": np.zeros((0, size))}
    search = SearchSummary(*np.array(changes.pop("tally", (How.LINEAR, 1, 0, 0)))[:, None])
    sparse = {name: {0: changes.pop(name, [])} for name in ("doubts", "minima", "discounted")}
    method = Metadata(description, parameters, weighting, loss, "Levenberg-Marquardt", "CPU")
    arrays = {name: np.array([value]) for name, value in (own | changes).items()}
    return Fit(Fitted(Estimate(metadata=method, search=search, **arrays, **sparse), ModelAndData(None, [])))


@pytest.mark.parametrize(
    ("value", "error", "shown"),
    [
        (0.617436916, 0.03304, ("0.617", "0.033")),
        (-130.73, 48.54, ("-131", "49")),
        (12345.0, 1234.0, ("12300", "1200")),
        (1.23456, 0.0996, ("1.23", "0.10")),
        (-0.0001, 0.5, ("0.00", "0.50")),
        (6.174e-16, 3.3e-17, ("6.17e-16", "0.33e-16")),
        (6.174e15, 3.3e14, ("6.17e+15", "0.33e+15")),
        (2.0000000000000004, 3e-16, ("2", "3e-16")),
        (0.0, 0.0, ("0", "0")),
        (1.23456789, math.inf, ("1.23457", "inf")),
        (1e-300, 1e300, ("0.0e+300", "1.0e+300")),
        (math.nan, math.nan, ("nan", "nan")),
    ],
)
def test_a_value_is_rounded_to_two_digits_of_its_error(value, error, shown):
    assert with_error(value, error) == shown


def test_it_gives_the_names_the_method_and_the_quality():
    text = report.text(record_with(fixed=["a"], weighting="sigma"))
    for words in "Columns: y against x", "Parameters: a and b", "7 steps of Levenberg-Marquardt, on CPU", "(fixed)":
        assert words in text
    assert (
        f"n = 10   R² = 0.9   RMSE = 2   χ² = 40   reduced χ² = 4.444   AIC = 42   BIC = {40 + math.log(10):.4f}"
        in text
    )
    assert "χ²" not in report.text(record_with())


def test_a_nearly_perfect_fit_does_not_read_as_perfect():
    assert "R² = 0.9999975 " in report.text(record_with(r2=0.9999975))


def test_only_strong_correlations_are_listed():
    factor = np.linalg.cholesky([[1, -0.95, 0.1], [-0.95, 1, 0], [0.1, 0, 1]]).T
    assert "Strong correlations: a with b -0.9500." in report.text(record_with(("a", "b", "c"), factor=factor))
    assert "correlation" not in report.text(record_with())


def test_it_says_how_the_minimum_was_found():
    assert "local minimum, the one nearest init" in report.text(record_with(tally=(How.LOCAL, 1, 0, 0)))
    assert "from init failed, so the search took over" in report.text(record_with(tally=(How.RESCUE, 64, 0, 0)))
    others = [PoorerMinimum(np.zeros(2), 9.0, 10), PoorerMinimum(np.ones(2), 12.0, 4)]
    text = report.text(record_with(tally=(How.SEARCH, 64, 3, 0), minima=others))
    for words in "47 of 64 starts reached the best", "14 ended in 2 other minima", "3 did not converge":
        assert words in text
    assert "local" not in text


@pytest.mark.parametrize("show", [report.text, report.html])
def test_doubts_and_discounted_rows_are_shown(show):
    robust = {"loss": "huber", "loss_scale": 0.25, "discounted": np.array([2, 7])}
    shown = show(
        record_with(
            status=Status.STUCK,
            doubts=[Doubt.worded(Kind.SAVED, Message("One doubt.")), Doubt.worded(Kind.SAVED, Message("Another."))],
            **robust,
        )
    )
    for words in "Not converged", "One doubt.", "Another.", "huber, with scale 0.25", "2 rows discounted", "2 and 7":
        assert words in shown


def test_a_long_array_is_abbreviated_to_one_screen():
    text = report.text(record_with(("w", "b"), ((50,), ())))
    assert len(text.splitlines()) <= 24
    assert [line.split()[0] for line in text.splitlines() if "± 0.10" in line] == [
        "w[0]",
        "w[1]",
        "w[48]",
        "w[49]",
        "b",
    ]
    assert "46 more" in text


def test_wide_and_accented_names_line_up():
    lines = report.text(record_with(("売上係数", "e\u0301", "b"))).splitlines()
    assert len({cell_len(line.split("±")[0]) for line in lines if "±" in line}) == 1


def test_names_are_shown_as_typed_and_never_obeyed():
    name = "<b>$1$ & [red]\x1b[2J"
    record = record_with(
        (name, "b"),
        description=Description("function", name, name, {name: name}),
        doubts=[Doubt.worded(Kind.SAVED, Message(name))],
    )
    text, page = report.text(record), ElementTree.fromstring(report.html(record))
    assert "\x1b" not in text
    assert page.find(".//b") is None
    assert "tex2jax_ignore" in page.get("class")
    for shown in text, "".join(page.itertext()):
        assert shown.count("<b>$1$ & [red]\\x1b[2J") == 6


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "shift_jis"])
def test_it_prints_in_any_encoding(encoding, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), encoding))
    print(report.text(record_with(("売上", "é"), weighting="sigma")), flush=True)
    assert b"RMSE = 2" in stream.buffer.getvalue()


def test_the_command_shows_flags_in_every_line_that_names_an_option():
    doubt = Doubt.worded(Kind.OUT_OF_STEPS, Message("Raise {option.max_steps}.", code="out_of_steps"))
    fit = record_with(("init", "b"), tally=(How.LOCAL, 1, 0, 0), doubts=[doubt], twins=np.tile([-1.0, 2.0], (4, 1)))
    in_python, in_command = report.text(fit), report.text(fit, for_command)
    for words in "nearest init.", "4 twins in all. To get a twin instead, choose it with bounds or init.", " max_steps":
        assert words in in_python
    for words in "nearest --init.", "with init = -1.", "with --bounds or --init.", "Warning: Raise --max-steps.":
        assert words in in_command
    assert [warning.code for warning in fit.warnings] == ["out_of_steps"]


def test_the_summary_of_a_batch_has_a_code_and_a_form_for_the_command():
    doubt = Doubt.worded(Kind.TWIN, Message("Choose with {option.bounds}.", code="twin"))
    (summary,) = Fits(internals(record_with(doubts=[doubt])), np.array(["{A}"]), "sample").warnings
    counts = "1 of 1 group cannot be trusted, and 0 did not converge: 1 tied with a twin ({A})."
    assert summary.code == "doubtful_curves"
    assert summary == f"{counts} Each group's own message gives its cause. For group {{A}}: Choose with bounds."
    assert for_command(summary) == (
        f"{counts} With --json, each group's message gives its cause. For group {{A}}: Choose with --bounds."
    )


def test_all_the_minima_of_a_joint_fit_have_the_mse_of_the_whole():
    fitted = internals(record_with(tally=(How.SEARCH, 8, 0, 0), minima=[PoorerMinimum(np.zeros(2), 3.0, 2)]))
    joint = Joint(shared=("a",), n=30, rss=60.0, deviance=0.0)
    estimate = fitted.estimate.changed(metadata=fitted.estimate.metadata._replace(joint=joint))
    fit = Fit(Fitted(estimate, fitted.model_and_data))
    assert [(minimum.mse, minimum.count) for minimum in fit.minima] == [(2.0, 6), (3.0, 2)]
