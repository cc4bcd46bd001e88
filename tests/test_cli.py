"""The commands, run in this process."""

import csv
import inspect
import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
from conftest import BLOG, REFERENCE
from scipy import stats

import jaxgd
from jaxgd.cli import flags
from jaxgd.cli.commands import app, run
from jaxgd.cli.spelling import FLAGS, as_flag, for_command
from jaxgd.messages import Message, Option, sentences

LINE = "users ~ a*views + b"
SAVED = Path(__file__).parent / "saved" / "format-1.json"


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in a folder that holds blog.csv and blog.json, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(BLOG, "blog.csv")
    shutil.copy(SAVED, "blog.json")
    return lambda *arguments: (run(list(map(str, arguments))), *capsys.readouterr())


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def column(rows, name):
    return np.array([float(row[name] or "nan") for row in rows])


def test_the_blog_line_needs_no_options(cli):
    status, out, err = cli("fit", "blog.csv", "users ~ views")
    assert (status, err) == (0, "")
    assert "0.617436916" in out
    assert "-130.7308135" in out


def test_the_default_rule_takes_few_steps_and_json_is_the_saved_fit(cli):
    status, out, _ = cli("fit", "blog.csv", LINE, "--init", "a=1,b=1", "--json", "--save", "fit.json", "--record")
    fit = json.loads(out)
    assert (status, fit["converged"], out) == (0, True, Path("fit.json").read_text())
    assert fit["steps"] <= 10
    assert fit["params"] == pytest.approx({"a": 0.617436916, "b": -130.7308135})
    assert fit["path"]["params"]["a"][0] == 1


def test_hand_tuned_rates_take_the_published_steps(cli):
    status, out, _ = cli("fit", "blog.csv", LINE, "--learning-rate", "a=2e-7,b=2e-3", "--gtol", 0.1, "--json")
    assert (status, json.loads(out)["steps"]) == (0, 5950)


def test_too_large_a_rate_diverges_and_says_why_once(cli):
    status, out, err = cli("fit", "blog.csv", LINE, "--learning-rate", 0.001, "--json")
    assert (status, err.count("4.63e-07"), err.count("\n")) == (1, 1, 1)
    assert np.isfinite(list(json.loads(out)["params"].values())).all()


@pytest.mark.skipif(not REFERENCE.is_dir(), reason=f"no reference problems in {REFERENCE}")
def test_the_textbook_run_is_reproduced_and_has_not_converged(cli):
    options = "--init", "a=0", "--init", "b=0", "--learning-rate", 0.01 / 2, "--max-steps", 1500, "--json"
    status, out, err = cli("fit", REFERENCE / "textbook" / "food_trucks.csv", "profit ~ a*population + b", *options)
    assert status == 1
    assert json.loads(out)["params"] == pytest.approx({"a": 1.1664, "b": -3.6303}, abs=5e-5)
    assert "--max-steps" in err


def test_every_keyword_of_fit_has_a_flag_that_reaches_it(cli, monkeypatch):
    keywords = [name for name, p in inspect.signature(jaxgd.fit).parameters.items() if p.kind == p.KEYWORD_ONLY]
    seen = {}
    monkeypatch.setattr(jaxgd, "fit", lambda *arguments, **options: seen.update(options) or jaxgd.load(SAVED))
    line = "--init a=1 --bounds a=0: --fixed b=2 --sigma s --weights w --loss huber --loss-scale 3 --starts 4 --seed 5"
    line += " --sigma-x 0.5 --where views>1"
    cli("fit", "blog.csv", LINE, *f"{line} --gtol 6 --max-steps 7 --record --device cpu --learning-rate 8".split())
    assert seen == {
        "init": [{"a": 1}],
        "bounds": {"a": (0, None)},
        "fixed": {"b": 2},
        "sigma": "s",
        "sigma_x": 0.5,
        "where": "views>1",
        "weights": "w",
        "loss": "huber",
        "loss_scale": 3,
        "starts": 4,
        "seed": 5,
        "gtol": 6,
        "max_steps": 7,
        "record": True,
        "device": "cpu",
        "learning_rate": 8,
    }
    cli("fit", "blog.csv", LINE, "--optimizer", "sgd", "--learning-rate", 0.5)
    assert set(seen) == set(keywords)
    assert seen["optimizer"].update(np.float32(4), seen["optimizer"].init(0.0))[0] == -2


def test_values_by_name_are_read_in_each_form():
    assert flags.parse_init(["a=1, b=-2e3", "a=3"]) == [{"a": 1, "b": -2000}, {"a": 3}]
    texts = ["where(x >= 1, x, 0)=2,`time (s)`=3,c=minimum(a, (1 + b)),d=0"]
    assert flags.parse_named_values("--fixed", texts, "") == {
        "where(x >= 1, x, 0)": 2,
        "time (s)": 3,
        "c": "minimum(a, (1 + b))",
        "d": 0,
    }
    expected = {"a": (0, 1), "b": (None, -2), "c": (3, None)}
    for texts in ["a=0:1,b=:-2,c=3:"], ["a=0,1,b=,-2", "c=3,"], ["a=(0, 1)", "b=None,-2", "c=[3,]"]:
        assert flags.parse_bounds(texts) == expected


@pytest.mark.parametrize(
    ("option", "flag"),
    [
        (Option("max_steps"), "--max-steps"),
        (Option("loss", "poisson"), "--loss poisson"),
        (Option("fixed", {"a": 1.0, "b": "2*a"}), "--fixed a=1,b=2*a"),
        (Option("fixed", key="a"), "--fixed a"),
        (Option("bounds", {"a": (0, None)}), "--bounds a=0:"),
        (Option("shared", ["a", "b"]), "--shared a,b"),
        (Option("by", "plant name"), '--by "plant name"'),
        (Option("record", True), "--record"),
        (Option("method", "wald"), "--confint wald"),
        (Option("within"), "--within LOW:HIGH"),
        (Option("group", "a"), 'group="a"'),
    ],
)
def test_an_option_is_written_as_its_flag_if_it_has_one(option, flag):
    assert as_flag(option) == flag


def test_messages_name_only_flags_that_exist_and_know_each_keyword():
    commands = typer.main.get_command(app).commands.values()
    assert set(FLAGS.values()) <= {flag for command in commands for param in command.params for flag in param.opts}
    parameters = inspect.signature(jaxgd.fit).parameters.values()
    assert {parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY} <= set(FLAGS)


def test_messages_speak_of_flags_but_keep_the_users_names():
    message = Message("Only 1 of 9 starts moved {name}. Raise {option.starts} or {option.gtol}.", name="gtol {0}")
    assert for_command(message) == "Only 1 of 9 starts moved gtol {0}. Raise --starts or --gtol."
    assert for_command("Raise max_steps {0}.") == "Raise max_steps {0}."


def test_the_commands_own_advice_survives_being_wrapped_and_extended():
    warning = Message("In Python, pass weights.", code="chi2_too_large", chi2=250.0, dof=6)
    extended = sentences(warning, Message("Or raise {option.starts}.", code="other"))
    text = for_command(Message("Group {label}: {cause}", code=warning.code, label="a", cause=extended))
    assert text.startswith("Group a: χ² is far too large for the given sigma: 250 on 6 degrees of freedom.")
    assert text.endswith("give --weights a column of 1/sigma² instead. Or raise --starts.")


def test_too_small_a_sigma_gets_advice_that_the_command_can_follow(cli):
    _, _, err = cli("fit", "blog.csv", LINE, "--sigma", 0.01, "--json")
    assert "give --weights a column of 1/sigma²" in err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fit", "absent.csv", LINE], "no such file"),
        (["fit", "blog.csv", "usres ~ views"], 'Did you mean "users"'),
        (["fit", "blog.csv", "users ~ a*"], "formula"),
        (["fit", "blog.csv"], "FORMULA"),
        (["fit", "blog.csv", LINE, "--init", "a"], "a=1.5"),
        (["fit", "blog.csv", LINE, "--init", "a=1,5"], "decimal points"),
        (["fit", "blog.csv", LINE, "--init", "c=1"], '--init names "c"'),
        (["fit", "blog.csv", LINE, "--bounds", "a=1:1"], "--fixed a=1"),
        (["fit", "blog.csv", LINE, "--fixed", "a=1,a=2"], "twice"),
        (["fit", "blog.csv", LINE, "--learning-rate", "-1"], "--learning-rate must be"),
        (["fit", "blog.csv", LINE, "--optimizer", "adam"], "--learning-rate"),
        (["fit", "blog.csv", LINE, "--optimizer", "chain"], "adam"),
        (["fit", "blog.csv", LINE, "--device", "abacus"], "no device"),
        (["fit", "blog.csv", LINE, "--by", "views", "--record"], "--by"),
        (["fit", "blog.csv", "users", "~", "views"], "in quotes"),
        (["fit", "blog.csv", LINE, "--shared", "a"], "needs --by"),
        (["fit", "blog.csv", LINE, "--confint", "boot"], 'bootstrap, not "boot"'),
        (["fit", "blog.csv", LINE, "--level", 0.9], "--confint or --derive"),
        (["fit", "blog.csv", LINE, "--derive", "a/b"], "half_life="),
        (["fit", "blog.csv", LINE, "--sigma-x", 1], "--sigma-x needs --sigma"),
        (["fit", "blog.csv", LINE, "--where", "views < 0"], "--where leaves none"),
        (["fit", "blog.csv", LINE, "--fixed", "a=2*c"], '--fixed a names "c"'),
        (["fit", "blog.csv", LINE, "--loss", "poisson", "--sigma", 1], "With --loss poisson"),
        (["fit", "blog.csv", LINE, "users ~ a*views", "--bounds", "c=0:"], '--bounds names "c"'),
        (["fit", "blog.csv", LINE, "log(users) ~ a*views + b"], "different data"),
        (["predict", "blog.json", "blog.csv", "--within", "0:1"], "--invert"),
        (["predict", "blog.csv", "blog.json"], "not a saved fit"),
        (["predict", "blog.json", "blog.csv", "--level", 95], "--level must be"),
        (["predict", "blog.json", "blog.csv", "--interval=wide"], "confidence or prediction"),
        (["predict", "blog.json", "blog.csv", "-o", "blog.json"], "never overwrites an input"),
        (["predict", "blog.json", "blog.csv", "-o", "./blog.csv"], "never overwrites an input"),
    ],
)
def test_unusable_input_gets_its_cause_and_status_2(cli, arguments, cause):
    status, out, err = cli(*arguments)
    assert (status, out) == (2, "")
    assert cause in err


@pytest.mark.parametrize(
    ("outputs", "cause"),
    [
        ("--save link.png", "never overwrites an input"),
        ("--plot link.png", "never overwrites an input"),
        ("--save out.png --plot ./out.png", "its own file"),
        ("--save absent/fit.json", "no folder"),
        ("--save .", "is a folder"),
        ("--plot out.doc", ".png"),
    ],
)
def test_bad_outputs_are_refused_before_fitting(cli, monkeypatch, outputs, cause):
    monkeypatch.setattr(jaxgd, "fit", pytest.fail)
    Path("link.png").symlink_to("blog.csv")
    status, _, err = cli("fit", "blog.csv", LINE, *outputs.split())
    assert status == 2
    assert cause in err


def test_a_fault_of_our_own_is_one_line(cli, monkeypatch):
    monkeypatch.setattr(jaxgd, "fit", lambda *arguments, **options: 1 / 0)
    status, _, err = cli("fit", "blog.csv", LINE)
    assert (status, err.count("\n")) == (3, 1)


def test_the_readers_options_apply_to_standard_input(cli, monkeypatch):
    text = "# 計測\n1,000:3\n2,000:5\n3,000:7,5\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode("shift_jis"))))
    options = "--encoding shift_jis --decimal , --separator : --names views,users --json"
    assert json.loads(cli("fit", "-", LINE, *options.split())[1])["params"]["a"] == pytest.approx(2.25)


def test_a_plot_is_written(cli):
    assert cli("fit", "blog.csv", LINE, "--plot", "fit.png")[::2] == (0, "")
    assert Path("fit.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "level", "noise"), [(["--interval"], 0.95, 0), (["--interval", "prediction", "--level", 0.8], 0.8, 1)]
)
def test_predictions_have_the_textbook_intervals_and_keep_gaps(cli, blog, options, level, noise):
    Path("new.csv").write_text("note,Views\na,-100.1\nb,\nc,2000\n")
    status, out, err = cli("predict", *options, "blog.json", "new.csv")
    (x, y), new, rows = blog, np.array([-100.1, np.nan, 2000]), rows_of(out)
    line = np.polyfit(x, y, 1)
    variance = np.sum((np.polyval(line, x) - y) ** 2) / 6 * (noise + 1 / 8 + (new - x.mean()) ** 2 / (8 * x.var()))
    assert (status, list(rows[0])) == (0, ["views", "prediction", "low", "high"])
    expected = stats.t.interval(level, 6, np.polyval(line, new), np.sqrt(variance))
    np.testing.assert_allclose([column(rows, "low"), column(rows, "high")], expected)
    np.testing.assert_array_equal(column(rows, "prediction"), jaxgd.load(SAVED).predict(new))
    assert "1 row" in err
    assert cli("predict", "blog.json", "new.csv", *options, "--output", "out.csv")[1] == ""
    assert Path("out.csv").read_text() == out


@pytest.mark.parametrize("gap", ["", '""', "NA"])
def test_a_gap_in_a_single_column_keeps_its_place(cli, gap):
    Path("new.csv").write_text(f"views\n1\n{gap}\n3\n\n")
    np.testing.assert_equal(column(rows_of(cli("predict", "blog.json", "new.csv")[1]), "views"), [1, np.nan, 3])


def test_groups_are_fitted_saved_drawn_and_predicted_with_their_names_as_text(cli):
    slopes = {"=1+1": -2.0, "-5": 3.0, "@$a$ [red]": 4.0}
    lines = [f"{name},{x},{slope * x + 1}" for name, slope in slopes.items() for x in range(5)]
    Path("groups.csv").write_text("\n".join(["+g,views,users", *lines, "lone,1,1"]))
    status, out, err = cli("fit", "groups.csv", LINE, "--by", "+g", "--save", "groups.json", "--plot", "groups.svg")
    rows = rows_of(out)
    assert (status, err.count("Warning")) == (1, 1)
    assert [row["'+g"] for row in rows] == ["'=1+1", "-5", "'@$a$ [red]", "lone"]
    np.testing.assert_allclose(column(rows, "a"), [*slopes.values(), np.nan])
    assert "+g @$a$ [red]" in Path("groups.svg").read_text()

    assert [fit["group"] for fit in json.loads(Path("groups.json").read_text())["groups"]] == [*slopes, "lone"]
    assert jaxgd.load("groups.json", group="=1+1").params["a"] == pytest.approx(-2)
    with pytest.raises(jaxgd.InputError, match="group="):
        jaxgd.load("groups.json")

    Path("new.csv").write_text("views,+g\n10,-5\n10,new\n10,=1+1\n20,-5\n")
    status, out, err = cli("predict", "groups.json", "new.csv")
    np.testing.assert_allclose(column(rows_of(out), "prediction"), [31, np.nan, -19, 61])
    assert "no fit for +g new" in err


def test_rows_patterns_and_ties_reach_the_fit(cli, blog):
    options = "--where", "views > 900", "--bounds", "[ab]*=-1000:", "--fixed", "b=maximum(-100*a, -900)", "--json"
    x, y = (each[blog[0] > 900] for each in blog)
    slope = (x - 100) @ y / np.sum((x - 100) ** 2)
    assert json.loads(cli("fit", "blog.csv", LINE, *options)[1])["params"] == pytest.approx(
        {"a": slope, "b": -100 * slope}
    )


def test_a_shared_slope_has_the_intervals_of_a_linear_model_and_notes_go_to_standard_error(cli, random):
    x, second = np.tile(np.arange(6.0), 2), np.arange(12) // 6
    y = 2 * x + 3 * second + random.normal(size=12)
    lines = (f"{g},2024-05-0{day + 1:.0f},{each}" for g, day, each in zip(second, x, y, strict=True))
    Path("days.csv").write_text("\n".join(["g,views,users", *lines]))
    options = "--by g --shared a --confint --level 0.9 --derive weekly=7*a --save days.json"
    status, out, err = cli("fit", "days.csv", LINE, *options.split())
    design = np.column_stack([x, 1 - second, second])
    (slope, first, _), (rss,), *_ = np.linalg.lstsq(design, y)
    limits = stats.t.interval(0.9, 9, slope, np.sqrt(rss / 9 * np.linalg.inv(design.T @ design)[0, 0]))
    row = rows_of(out)[1]
    assert [float(row[name]) for name in ("a_low", "a_high", "weekly")] == pytest.approx([*limits, 7 * slope], rel=1e-3)
    assert (status, err) == (0, "Note: views is in days since 2024-05-01.\n")

    Path("new.csv").write_text("g,views\n0,01/06/2024\n0,02/06/2024\n")
    rows = rows_of(cli("predict", "days.json", "new.csv", "--dates", "dmy", "--lines", "1:2")[1])
    assert [(row["views"], float(row["prediction"])) for row in rows] == [
        ("2024-06-01", pytest.approx(first + 31 * slope, rel=1e-4))
    ]


def test_flat_and_one_row_groups_give_strict_json(cli):
    Path("groups.csv").write_text("g,views,users\nflat,1,5\nflat,2,5\nflat,3,5\nlone,1,1\n")
    status, out, _ = cli("fit", "groups.csv", LINE, "--by", "g", "--json")
    flat, lone = json.loads(out, parse_constant=pytest.fail)["groups"]
    assert (status, flat["params"]["b"], lone["converged"]) == (1, pytest.approx(5), False)


def test_several_formulas_are_compared_and_the_best_is_kept(cli, blog):
    options = "--bounds", "b=:0", "--save", "best.json", "--plot", "both.svg"
    status, out, _ = cli("fit", "blog.csv", "users ~ a*views", LINE, *options)
    line, best = stats.linregress(*blog), json.loads(Path("best.json").read_text())
    t = line.intercept / line.intercept_stderr
    assert (status, best["params"]["b"]) == (0, pytest.approx(line.intercept))
    assert (best["comparison"][1]["f"], best["comparison"][1]["p"]) == pytest.approx((t**2, 2 * stats.t.cdf(t, 6)))
    assert f"{t**2:.5g}" in out.splitlines()[2]
    assert Path("both.svg").read_text().count("users ~ a*views") == 2
    assert jaxgd.load("best.json").params == best["params"]


def test_a_measurement_is_read_off_a_calibration_where_the_band_holds_it(cli, blog):
    cli("fit", "blog.csv", "log(users) ~ a*views + b", "--save", "log.json")
    Path("unknown.csv").write_text("name,users\na,700\nb,\n")
    status, out, _ = cli("predict", "log.json", "unknown.csv", "--invert")
    rows, (slope, intercept) = rows_of(out), np.polyfit(blog[0], np.log(blog[1]), 1)
    assert (status, list(rows[0])) == (0, ["name", "users", "views", "low", "high"])
    np.testing.assert_allclose(column(rows, "views"), [(np.log(700) - intercept) / slope, np.nan])
    band = jaxgd.load("log.json").interval([float(rows[0]["low"]), float(rows[0]["high"])], kind="prediction")
    assert (band.high[0], band.low[1]) == pytest.approx([np.log(700)] * 2)


def test_predict_takes_one_number_as_sigma(cli):
    status, out, _ = cli("predict", "blog.json", "blog.csv", "--interval", "prediction", "--sigma", 40)
    views = column(rows_of(out), "views")
    expected = jaxgd.load("blog.json").interval(views, kind="prediction", sigma=40).high
    assert status == 0 and column(rows_of(out), "high") == pytest.approx(expected)


@pytest.mark.slow
def test_predict_names_the_input_that_varies(cli):
    jaxgd.fit("y ~ gain*a*t + b", {"gain": [2.0] * 4, "t": [0, 1, 2, 3], "y": [1, 3.1, 4.9, 7]}).save("fit.json")
    Path("new.csv").write_text("y\n4\n")
    assert column(rows_of(cli("predict", "fit.json", "new.csv", "--invert")[1]), "t") == pytest.approx([1.5])


def test_a_typo_in_derive_is_found_before_the_fit(cli, monkeypatch):
    monkeypatch.setattr(jaxgd, "fit", None)
    status, out, err = cli("fit", "blog.csv", LINE, "--derive", "zero=-bb/a")
    assert (status, out) == (2, "") and 'Did you mean "b"?' in err


def test_a_derived_value_that_is_refused_does_not_cost_the_fit(cli):
    status, out, err = cli("fit", "blog.csv", LINE, "--derive", "total=a*views", "--save", "fit.json")
    assert status == 2 and "no one value" in err and "0.617436916" in out and jaxgd.load("fit.json").converged
