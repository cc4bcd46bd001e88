"""Choosing rows by text, dates and durations, and what the report then says."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxgd

X = np.arange(8.0)
Y = X**2
TABLE = {
    "x": X,
    "y": Y,
    "state": ["treated", "control"] * 4,
    "day": np.arange("2024-05-01", "2024-05-09", dtype="M8[D]"),
    "lap": [f"0:0{minute}:00" for minute in range(8)],
}


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("state == 'treated'", X % 2 == 0),
        ('"treated" != state', X % 2 == 1),
        ("(state=='control') & (x > 1)", (X % 2 == 1) & (X > 1)),
        ("day >= '2024-05-04'", X >= 3),
        ("'2024-05-04T12:00' > day", X <= 3),
        ("(day != '2024-05-02') & (lap < '0:06:00')", (X != 1) & (X < 6)),
    ],
)
def test_quoted_values_choose_the_same_rows_in_memory_and_in_a_file(where, rows, tmp_path):
    lines = [",".join(map(str, row)) for row in (TABLE, *zip(*TABLE.values(), strict=True))]
    (path := tmp_path / "table.csv").write_text("\n".join(lines))
    for data in TABLE, path:
        fit = jaxgd.fit("y ~ a*x + b", data, where=where)
        assert [*fit.params.values()] == pytest.approx(np.polyfit(X[rows], Y[rows], 1))


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("state != 'treatd'", 'Did you mean "treated"'),
        ("state < 'treated'", "not a number"),
        ("state == treated", "text goes in quotes"),
        ("x > '3'", "without quotes"),
        ("day > 'soon'", "It holds dates"),
        ("'3' == -x", "Compare a column with the text"),
    ],
)
def test_a_test_that_cannot_be_meant_is_refused(where, cause):
    with pytest.raises(jaxgd.InputError, match=cause):
        jaxgd.fit("y ~ a*x + b", TABLE, where=where)


def test_a_column_vector_y_selects_the_same_rows_as_a_flat_one():
    fit = jaxgd.fit("a*x + b", X, Y[:, None], where="y > 3")
    assert [*fit.params.values()] == pytest.approx(np.polyfit(X[Y > 3], Y[Y > 3], 1))


def test_a_model_takes_no_text():
    with pytest.raises(jaxgd.InputError, match="is not arithmetic"):
        jaxgd.fit("y ~ a*(state == 'treated')", TABLE)


def test_the_report_gives_the_sum_of_squares_and_names_errors_in_x():
    assert "RSS = 168 " in str(jaxgd.fit("a*x + b", X, Y))
    report = str(jaxgd.fit("a*x + b", X, Y, sigma=5, sigma_x=0.2))
    assert "sigma_x" in report and "χ² = " in report and "1 of 1" not in report


START = pd.date_range("2024-05-01", periods=8)
WAITS = np.array([9, 3, 7, 4, 8, 2, 6, 5])  # days
JOBS = {"x": X, "y": 2.0 * WAITS, "start": START, "end": START + pd.to_timedelta(WAITS, "D")}


def test_the_time_between_two_columns_of_dates_is_kept_in_a_fit_and_in_its_file(tmp_path):
    fit = jaxgd.fit("y ~ a*(end - start) + b", JOBS)
    assert fit.params == pytest.approx({"a": 2, "b": 0}, abs=1e-9)
    fit.save(tmp_path / "fit.json")
    new = {"start": ["2030-01-01"], "end": ["2030-01-11"]}
    assert jaxgd.load(tmp_path / "fit.json").predict(new) == pytest.approx([20])


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("end > due", X + WAITS > 9),
        ("due == end", X + WAITS == 9),
        ("end - start > 4", WAITS > 4),
        ("start + allowed < end", WAITS > 5.5),
        ("abs(start - end) / allowed < 1", WAITS < 5.5),
        ("end - start > allowed/86400", WAITS > 5.5),
    ],
)
def test_dates_and_durations_are_compared_as_times(where, rows):
    table = JOBS | {"due": ["2024-05-10"] * 8, "allowed": ["132:00:00"] * 8}
    fit = jaxgd.fit("y ~ a*x", table, where=where)
    assert (fit.n, fit.params["a"]) == (rows.sum(), pytest.approx(JOBS["y"][rows] @ X[rows] / (X[rows] @ X[rows])))


HOURS = pd.date_range("2024-03-30 20:00", periods=40, freq="h", tz="Europe/Paris")  # into summer time
ZONED = {
    "pandas": pd.Series,
    "objects": list,
    "polars": lambda times: pl.from_pandas(pd.Series(times)),
    "pyarrow": pa.array,
    "text": lambda times: [time.isoformat() for time in times],
}


@pytest.mark.parametrize("store", ZONED.values(), ids=ZONED)
@pytest.mark.parametrize("time", ["2024-03-31", "2024-04-01", "2024-03-31 12:00Z", "2024-03-31 12:00+09:00"])
def test_a_date_with_no_zone_is_in_the_zone_of_its_column(store, time):
    fit = jaxgd.fit("y ~ a*t + b", {"t": store(HOURS), "y": np.arange(40.0)}, where=f"t < '{time}'")
    assert fit.n == (time > HOURS).sum()
    assert "t is in days since 2024-03-30T19:00 UTC." in str(fit)


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("zoned > start", "zoned has a time zone and start has none"),
        ("start > '2024-05-02 10:00+09:00'", "Leave out the zone"),
        ("clock > '01:00:00'", "add 24 hours"),
        ("start + clock < end", "count the same days again.*--dates elapsed"),
    ],
)
def test_times_on_different_clocks_are_not_compared(where, cause):
    table = JOBS | {"zoned": START.tz_localize("Asia/Tokyo"), "clock": [f"{hour % 24}:00:00" for hour in range(20, 28)]}
    with pytest.raises(jaxgd.InputError, match=cause):
        jaxgd.fit("y ~ a*x + b", table, where=where)


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["y ~ a*(end - start - pause)", "end - pause ~ a*x + b"])
def test_a_formula_does_not_add_seconds_to_days(formula):
    table = JOBS | {"pause": ["12:00:00"] * 8}
    with pytest.raises(jaxgd.InputError, match="pause/86400"):
        jaxgd.fit(formula, table)
    assert jaxgd.fit("y ~ a*(end - start - pause/86400) + b", table).params == pytest.approx({"a": 2, "b": 1})


@pytest.mark.slow
@pytest.mark.parametrize("model", ["a*x + b", lambda x, a, b: a * x + b])
def test_new_dates_are_on_the_clock_of_the_fit(model, tmp_path):
    hours = np.arange(40.0)
    for arguments in (HOURS, hours), ({"x": HOURS, "y": hours},):
        jaxgd.fit(model, *arguments, where="x < '2024-04-01'").save(tmp_path / "fit.json")
        fit = jaxgd.load(tmp_path / "fit.json", model=model)
        for new in HOURS[5:6].tz_convert("Asia/Tokyo"), ["2024-03-31 00:00Z"], np.array(["2024-03-31"], "M8[D]"):
            assert fit.predict(new) == pytest.approx([5])
        assert fit.n == (HOURS < "2024-04-01").sum()
        with pytest.raises(jaxgd.InputError, match="had a time zone"):
            fit.predict(["2024-03-31"])
    with pytest.raises(jaxgd.InputError, match="had no time zone"):
        jaxgd.fit(model, HOURS.tz_localize(None), hours).predict(HOURS)


def test_a_new_time_of_day_says_which_side_of_midnight_it_is_on():
    fit = jaxgd.fit("a*x + b", [f"{hour % 24}:00:00" for hour in range(20, 28)], X)
    assert fit.predict(["25:00:00"]) == pytest.approx([5])
    with pytest.raises(jaxgd.InputError, match="add 24 hours"):
        fit.predict(["1:00:00"])


@pytest.mark.parametrize("error", [np.timedelta64(6, "h"), "lag"])
def test_a_duration_is_the_error_of_a_date_in_days(error):
    days, y = np.arange(8.0), 2 * np.arange(8.0) + np.sin(np.arange(8.0))
    table = {"day": np.datetime64("2024-05-01") + np.arange(8), "y": y, "lag": ["6:00:00"] * 8, "n": days}
    dated = jaxgd.fit("y ~ a*day + b", table, sigma=0.5, sigma_x=error)
    assert dated.stderr == pytest.approx(jaxgd.fit("y ~ a*n + b", table, sigma=0.5, sigma_x=0.25).stderr)
    assert jaxgd.fit("day ~ a*n + b", table, sigma=error).stderr["a"] == pytest.approx(0.25 / 42**0.5)


def test_a_scaled_duration_is_still_a_time_and_so_is_a_new_sigma():
    start = np.datetime64("2024-05-01T00") + np.zeros(8, "m8[h]")
    table = {"start": start, "end": start + np.arange(1, 9) * np.timedelta64(1, "h"), "x": np.arange(8.0)}
    table |= {"y": np.sin(table["x"]), "limit": ["2:15:00"] * 8}
    for where in "end - start < 2*limit", "(end - start)/2 < limit", "(end - start)*24 < limit/3600*2":
        assert jaxgd.fit("y ~ a*x + b", table, where=where).n == 4
    fit = jaxgd.fit("end - start ~ a*x + b", table, sigma="limit")
    np.testing.assert_allclose(fit.interval(table, kind="prediction", sigma="limit"), fit.interval(kind="prediction"))
    with pytest.raises(jaxgd.InputError, match="unit of its own"):
        jaxgd.fit("(end - start)*24 ~ a*x + b", table, sigma="limit")
