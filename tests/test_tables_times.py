"""Dates become days and durations seconds, however they are written or stored."""

import csv
import datetime

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxgd import InputError, read_table
from jaxgd.data.tables import as_column_values, open_table, to_numbers
from jaxgd.results.csv_text import blocks

WHEN = [datetime.datetime(2024, 3, 1, 18), None, datetime.datetime(2024, 2, 28)]
SPANS = [datetime.timedelta(minutes=10), None, datetime.timedelta(days=1, seconds=0.5)]


def saved(folder, cells):
    (path := folder / "t.csv").write_text("t;y\n" + "".join(f"{cell};1\n" for cell in cells), encoding="utf-8")
    return path


STORED = {
    "list": list,
    "pandas": pd.Series,
    "timestamps": lambda values: list(pd.Series(values)),
    "categories": pd.Categorical,
    "numpy": lambda values: pd.Series(values).to_numpy(),
    "masked": lambda values: np.ma.array(pd.Series(values).ffill().to_numpy(), mask=[0, 1, 0]),
    "polars": pl.Series,
    "pyarrow": pa.array,
    "text": lambda values: [value and str(value) for value in values],
}


@pytest.mark.parametrize("store", STORED.values(), ids=STORED)
def test_dates_are_days_since_the_earliest_and_durations_are_seconds(store):
    days, origin = to_numbers(as_column_values(store(WHEN), "x"))
    assert_array_equal(days, [2.75, np.nan, 0])
    assert origin == "2024-02-28"
    assert_array_equal(open_table({"t": store(SPANS)}).numbers("t"), [600, np.nan, 86400.5])


@pytest.mark.parametrize(
    ("values", "days"),
    [
        ([datetime.date(2024, 1, 3)], 2),
        (np.array(["2024-02"], "M8[M]"), 31),
        (pd.period_range("2024-02", periods=1, freq="M"), 31),
        (pd.Series(pd.to_datetime(["2024-01-01 21:00"]).tz_localize("Asia/Tokyo")), 0.5),
        ([pd.Timestamp("2024-01-01 21:00+09:00")], 0.5),
    ],
)
def test_days_count_from_a_given_origin_in_utc(values, days):
    assert to_numbers(as_column_values(values, "x"), "2024-01-01")[0].tolist() == [days]


@pytest.mark.parametrize(
    "form",
    "%Y-%m-%d|%Y/%m/%d %H:%M|%Y-%m-%dT%H:%M:%S.%fZ|%d/%m/%Y|%m/%d/%Y %I:%M:%S %p|%d.%m.%Y %H:%M:%S,%f|%m/%d/%y|"
    "%d %b %Y|%d-%b-%y|%B %d, %Y|%a %b %d %H:%M:%S %Y|%Y年%m月%d日".split("|"),
)
def test_dates_in_a_file_are_read_as_they_were_written(tmp_path, form):
    dates = pd.to_datetime(["2024-02-11 15:30", "2024-02-12 00:00", "2024-02-13 09:15"])
    expected = dates if "%M" in form else dates.normalize()
    assert read_table(saved(tmp_path, dates.strftime(form)))["t"].tolist() == expected.tolist()


def test_where_day_and_month_could_be_swapped_the_user_chooses(tmp_path):
    path = saved(tmp_path, ["01/01/2024", "01/02/2024"])
    with pytest.raises(InputError, match='line 3, column "t".*day and month could be swapped.*--dates dmy'):
        read_table(path, columns=["t"])
    assert read_table(path)["t"].tolist() == ["01/01/2024", "01/02/2024"]
    for dates, days in ("dmy", 31), ("mdy", 1), ("%d/%m/%Y", 31):
        assert to_numbers(open_table(path, dates=dates).column("t"))[0].tolist() == [0, days]
    assert read_table(saved(tmp_path, ["20240131"]), dates="%Y%m%d")["t"][0] == pd.Timestamp(2024, 1, 31)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["13/01/2024", "01/14/2024"], "cannot be read as a date"),
        (["2024-01-31", "2024-13-01"], "line 3.*cannot be read as a date"),
        (["2024-01-31", "2024-02-30"], "line 3.*cannot be read as a date"),
        (["2024-01-31", "5", "2024-02-01"], "line 3.*cannot be read as a date"),
        (["24/01/30", "24/01/31"], "ambiguous.*ymd"),
        (["0:10:00", "soon", "0:20:00"], "line 3.*cannot be read"),
        (["20/06/01", "21/06/01", "22/06/01"], "line 2.*year could come first or last.*--dates dmy or --dates ymd"),
        (["2024-01-31 10:00 IST"], '"IST", which does not name one time zone'),
        (["2024-01-31 10:00+25:00"], "does not name one time zone"),
        (["2024-01-31 10:00 AMT"], 'ends in "AMT"'),
        (["2024-01-31 10:00+01:00", "2024-01-31 11:00"], "line 3.*no time zone, though other rows have"),
        ([f"15-Jan-{year:02}" for year in range(100)], "Write the years with four digits"),
        (["59:30", "1:00:00", "0:30"], "hours and minutes, or minutes and seconds"),
        (["10:30", "10:45"], "hours and minutes, or minutes and seconds.*--dates"),
    ],
)
def test_a_doubtful_time_is_refused(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        open_table(saved(tmp_path, cells)).column("t")


@pytest.mark.parametrize(
    ("cells", "dates", "seconds"),
    [
        (["0:10:00", "", "49:00:01,5"], None, [600, np.nan, 176401.5]),
        (["59:30", "1:00:00"], None, [3570, 3600]),
        (["-0:30", "90:00"], "%M:%S", [-30, 5400]),
        (["10:30"], "%H:%M", [37800]),
        (["11:59:00 AM", "1:00:00 PM"], None, [43140, 46800]),
        (["23:59:00", "00:01:00"], None, [86340, 86460]),
        (["10:30", "10:30:15", "10:31"], None, [37800, 37815, 37860]),
        (["0:30", "1:00:00"], "%H:%M", [1800, 3600]),
        (["23:30", "00:30", "23:00"], "%H:%M,clock", [84600, 88200, 169200]),
        (["0:00:00", "23:00:00", "0:00:00"], "elapsed", [0, 82800, 0]),
    ],
)
def test_durations_in_a_file_are_seconds(tmp_path, cells, dates, seconds):
    assert_array_equal(read_table(saved(tmp_path, cells), dates=dates)["t"], seconds)


def test_a_workbook_and_parquet_keep_their_dates_and_durations(tmp_path):
    frame = pd.DataFrame({"when": WHEN, "span": SPANS, "clock": [datetime.time(0, 10)] * 3})
    frame.to_parquet(tmp_path / "t.parquet")
    book = openpyxl.Workbook()
    for row in list(frame), *zip(WHEN, SPANS, frame["clock"], strict=True):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    for name in "t.parquet", "t.xlsx":
        found = read_table(tmp_path / name)
        assert_array_equal(found["when"], frame["when"])
        assert_allclose(found[["span", "clock"]].T, [[600, np.nan, 86400.5], [600] * 3])


def test_csv_output_has_iso_dates_and_no_control_codes():
    labels = np.array(["\x1b[2Ja\r", 'b;=1,"c"\nd', None], dtype=object)
    columns = [
        ("t", np.array(["2024-01-31", "NaT", "2024-02-01"], "M8[ns]")),
        ("g\x9b", labels),
        ("y", np.r_[0.1, np.nan, 2]),
    ]
    assert list(csv.reader("".join(blocks(columns)).splitlines(keepends=True))) == [
        ["t", "g\\x9b", "y"],
        ["2024-01-31", "\\x1b[2Ja\\r", "0.1"],
        ["", labels[1], ""],
        ["2024-02-01", "", "2.0"],
    ]


@pytest.mark.parametrize(
    ("zone", "minutes_ahead"),
    [
        *[(zone, 0) for zone in ("Z", " UTC", " GMT", "+00:00")],
        *[(zone, 60) for zone in ("+01", " +0100", " GMT+1", " GMT+0100", " UTC+01:00", " UTC +1", " CET")],
        *[(zone, 60) for zone in (" +0100 CET", " GMT+0100 (Central European Time)", "+01:00[Europe/Paris]")],
        *[(zone, -300) for zone in ("-05:00", " GMT-5", " UTC−05:00", " EST")],
        (" GMT+5:30", 330),
        (" -0330", -210),
    ],
)
@pytest.mark.parametrize(
    "local", ["2024-01-31T15:00:00", "31.01.2024 15:00", "1/31/2024 3:00 PM", "Wed Jan 31 2024 15:00:00.000"]
)
def test_a_time_with_a_zone_counts_in_utc(tmp_path, local, zone, minutes_ahead):
    expected = datetime.datetime(2024, 1, 31, 15) - datetime.timedelta(minutes=minutes_ahead)
    assert read_table(saved(tmp_path, [local + zone]), columns=["t"])["t"].tolist() == [expected]


def test_the_format_that_is_advised_for_an_unclear_zone_reads_the_local_times(tmp_path):
    path = saved(tmp_path, ["2024-01-31 10:00:00 IST"])
    with pytest.raises(InputError, match="--dates '%Y-%m-%d %H:%M:%S IST'"):
        read_table(path, columns=["t"])
    assert read_table(path, dates="%Y-%m-%d %H:%M:%S IST")["t"].tolist() == [datetime.datetime(2024, 1, 31, 10)]


def test_objects_with_a_zone_and_without_are_not_mixed():
    with pytest.raises(InputError, match="row 1.*no time zone"):
        open_table({"t": [pd.Timestamp("2024-01-01 09:00+09:00"), pd.Timestamp("2024-01-02")]}).column("t")


@pytest.mark.parametrize(
    "years",
    [range(1960, 2000), range(1925, 2021, 5), range(2024, 1939, -1), [1970, 2024], [1955, 1956], [2030], [1945, 1980]],
    ids=str,
)
@pytest.mark.parametrize(("form", "dates"), [("%d/%m/%y", "dmy"), ("%d-%b-%y", None), ("%y%m%d", "%y%m%d")])
def test_years_of_two_digits_keep_their_series_together(tmp_path, years, form, dates):
    days = [datetime.datetime(year, 3, 15) for year in years]
    path = saved(tmp_path, [day.strftime(form) for day in days])
    if len(years) == 20:  # evenly spread over the whole century
        with pytest.raises(InputError, match="four digits"):
            read_table(path, dates=dates, columns=["t"])
    else:
        assert read_table(path, dates=dates)["t"].tolist() == days


def test_the_order_of_the_rows_or_the_option_tells_where_a_short_year_stands(tmp_path):
    path = saved(tmp_path, ["30/01/24", "31/01/24", "01/02/24"])
    assert read_table(path)["t"].tolist() == pd.date_range("2024-01-30", periods=3).tolist()
    for cells in ["20/06/01", "21/06/01"], ["20-Jun-01", "21-Jun-01"]:
        assert read_table(saved(tmp_path, cells), dates="ymd")["t"].dt.year.tolist() == [2020, 2021]


def clock_times(hours):
    return [datetime.time(int(hour % 24), round(hour % 1 * 60)) for hour in hours]


@pytest.mark.parametrize(
    "hours",
    [range(22, 27), range(8, 80), range(18, 60, 6), range(26, 20, -1), [23, 23, 24, 24], [22.5, 23, 27.25, 31]],
    ids=str,
)
def test_a_clock_runs_on_past_each_midnight(tmp_path, hours):
    for data in saved(tmp_path, clock_times(hours)), {"t": clock_times(hours)}:
        assert read_table(data)["t"].tolist() == [3600 * hour for hour in hours]


@pytest.mark.parametrize("hours", [[0, 1, 2] * 2, [3, 1, 2], [0.5, 9, 18, 0, 0, 0], [1, 23.5]], ids=str)
def test_times_that_cannot_have_passed_midnight_are_as_written(tmp_path, hours):
    assert read_table(saved(tmp_path, clock_times(hours)))["t"].tolist() == [3600 * hour for hour in hours]


@pytest.mark.parametrize("hours", [range(30), [0.5, 4, 18, 24.25, 28], [8, 14, 20, 32], [23, 25, 47, 49]], ids=str)
def test_a_step_back_that_may_be_midnight_is_left_to_the_user(tmp_path, hours):
    path = saved(tmp_path, clock_times(hours))
    with pytest.raises(InputError, match=r'line \d+, column "t".*next day.*--dates clock.*--dates elapsed'):
        read_table(path, columns=["t"])
    assert read_table(path, dates="clock")["t"].tolist() == [3600 * hour for hour in hours]
    assert read_table(path, dates="dmy,elapsed")["t"].tolist() == [3600 * (hour % 24) for hour in hours]
