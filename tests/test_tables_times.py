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
from jaxgd.io.output import blocks
from jaxgd.io.tables import as_column_values, open_table, to_numbers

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
    "%d-%m-%y|%d %b %Y|%d-%b-%y|%B %d, %Y|%a %b %d %H:%M:%S %Y|%Y年%m月%d日".split("|"),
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
        (["0:00:00", "23:00:00", "0:00:00"], None, [0, 82800, 0]),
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
