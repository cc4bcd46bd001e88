"""Tables whose cells carry types: workbooks, .npz, Parquet and data in memory."""

import datetime
import sys
from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from jaxgd import InputError, read_table
from jaxgd.data.tables import as_column_values, as_numbers, files, open_table, require_same_order

DAY = datetime.datetime(2024, 1, 31)
COLUMNS = {"x": [1, None, 3], " y ": [0.1, 0.2, 1.234], "day": [DAY] * 3, "who": ["007", "7", None]}


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def parquet(path):
    pd.DataFrame(COLUMNS).to_parquet(path)
    return path


def spreadsheet(path):
    return workbook(path, Data=[["A title"], [], list(COLUMNS), *zip(*COLUMNS.values(), strict=True)])


TABLES = {
    "dict": lambda _: {**COLUMNS, "scalar": 3, "word": "abc"},
    "pandas": lambda _: pd.DataFrame(COLUMNS),
    "nullable pandas": lambda _: pd.DataFrame(COLUMNS).convert_dtypes(),
    "polars": lambda _: pl.DataFrame(COLUMNS),
    "pyarrow": lambda _: pa.table(COLUMNS),
    "records": lambda _: pd.DataFrame(COLUMNS).to_records(index=False),
    "parquet": lambda folder: parquet(folder / "t.parquet"),
    "xlsx": lambda folder: spreadsheet(folder / "t.xlsx"),
}


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_every_kind_of_table_gives_the_same_columns(tmp_path, make):
    table = open_table(make(tmp_path))
    assert table.names == ("x", "y", "day", "who")
    assert_array_equal(table.numbers("x"), [1, np.nan, 3])
    assert table.numbers("y").tolist() == [0.1, 0.2, 1.234]
    assert table.labels("who").tolist() == ["007", "7", None]
    assert table.labels("x").tolist() == [1, None, 3]
    with pytest.raises(InputError, match=r'row \d, column "day".*is a date'):
        table.numbers("day")
    assert open_table(table) is table


def test_float64_arrays_are_not_copied():
    x = np.arange(3.0)
    assert open_table({"x": x}).numbers("x") is x
    assert as_numbers(x, "x") is x


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (2, 2),
        ([[1, 2], [3, None]], [[1, 2], [3, np.nan]]),
        ([True, False], [1, 0]),
        ([2**70, Decimal("0.1")], [2.0**70, 0.1]),
        (np.float32([0.5]), [0.5]),
        (jnp.arange(2), [0, 1]),
        (jnp.ones(1, jnp.bfloat16), [1]),
        (np.ma.array([1, 2], mask=[False, True]), [1, np.nan]),
        (pd.Series([True, pd.NA], dtype="boolean"), [1, np.nan]),
        (pl.Series([1, None]), [1, np.nan]),
    ],
)
def test_numbers_of_any_type_become_float64(values, expected):
    assert_array_equal(as_numbers(values, "x"), np.array(expected, dtype=np.float64), strict=True)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([1, "a"], '"a" is text'),
        (pd.Series(["1.234"]), "is text"),
        (np.array(["2024-01-31"], "M8[ns]"), "date"),
        (pd.to_timedelta([1], unit="s"), "time"),
        (np.array([1j]), "complex"),
        ([[1, 2], [3]], "different lengths"),
        ([10**400], "64-bit"),
        ({"a": 1}, "dict"),
    ],
)
def test_what_is_not_a_real_number_is_refused(values, cause):
    with pytest.raises(InputError, match=f"sigma.*{cause}"):
        as_numbers(values, "sigma")


def test_an_array_without_names_is_not_a_table():
    with pytest.raises(InputError, match="no named columns"):
        open_table(np.ones((3, 2)))


def test_the_sheet_is_the_one_with_the_formulas_columns_or_the_one_named(tmp_path):
    path = workbook(tmp_path / "t.xlsx", Notes=[["Read me"]], A=[["t", "u"], [1, 2]], B=[["x", "y"], [3, 4]])
    assert open_table(path, ["y", "x"]).place(0).endswith('t.xlsx, sheet "B", row 2')
    assert open_table(path, sheet="a").names == open_table(path, sheet=2).names == ("t", "u")
    with pytest.raises(InputError, match='"A" and "B". Choose one with --sheet'):
        open_table(path)
    with pytest.raises(InputError, match='no sheet "Note".*Did you mean "Notes"'):
        open_table(path, sheet="Note")


def test_numbers_typed_as_text_in_a_workbook_follow_the_rules_of_text_files(tmp_path):
    table = open_table(workbook(tmp_path / "t.xlsx", A=[["x", "y"], [0.5, 0.5], ["−2", "1,234"]]))
    assert table.numbers("x").tolist() == [0.5, -2]
    with pytest.raises(InputError, match='row 3, column "y".*--decimal'):
        table.numbers("y")


def test_a_totals_row_in_a_workbook_is_refused(tmp_path):
    with pytest.raises(InputError, match="row 4.*totals row"):
        read_table(workbook(tmp_path / "t.xlsx", A=[["n", "y"], ["a", 1], ["b", 2], ["Total", 3]]))


def test_a_stray_cell_in_the_far_corner_is_refused_before_memory_runs_out(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="column XFD and row 1048576"):
        open_table(tmp_path / "t.xlsx")


def test_npz_ignores_scalars_and_never_unpickles(tmp_path):
    np.savez(tmp_path / "t.npz", x=[1, 2], gain=3.0, meta=np.array([{}, {}]), grid=np.ones((2, 2)))
    table = open_table(tmp_path / "t.npz")
    assert (table.names, table.numbers("x").tolist()) == (("x", "meta", "grid"), [1, 2])
    with pytest.raises(InputError, match='column "meta".*pickled'):
        table.numbers("meta")
    with pytest.raises(InputError, match="not one table"):
        read_table(tmp_path / "t.npz", columns=["x", "grid"])


def test_an_archive_is_judged_by_its_unpacked_size(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "SIZE_LIMIT", 10_000)
    np.savez_compressed(tmp_path / "t.npz", x=np.zeros(10_000))
    pd.DataFrame({"x": np.zeros(10_000)}).to_parquet(tmp_path / "t.parquet")
    for path in tmp_path / "t.npz", tmp_path / "t.parquet", workbook(tmp_path / "t.xlsx", A=[["x" * 20_000]]):
        with pytest.raises(InputError, match="unpacks to over the size limit"):
            open_table(path)


@pytest.mark.parametrize(("name", "make"), [("t.xlsx", spreadsheet), ("t.parquet", parquet)])
@pytest.mark.parametrize("part", [slice(-40), slice(40, None)])
def test_a_file_that_was_cut_short_is_called_damaged(tmp_path, name, make, part):
    path = make(tmp_path / name)
    path.write_bytes(path.read_bytes()[part])
    with pytest.raises(InputError, match=f"{name} is damaged"):
        open_table(path)


def test_parquet_without_pyarrow_names_the_extra(tmp_path, monkeypatch):
    path = parquet(tmp_path / "t.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(InputError, match=r"jaxgd\[parquet\]"):
        open_table(path)


MASKED = np.ma.masked_equal([1, -999, 3], -999)


@pytest.mark.parametrize("wrap", [lambda v: [v, v], lambda v: (v,), lambda v: [[v], (v,)], lambda v: [[4, 5, 6], v]])
@pytest.mark.parametrize("curve", [MASKED, list(MASKED), pa.array([1, None, 3]).dictionary_encode()], ids=type)
def test_a_mask_survives_any_nesting(wrap, curve):
    assert_array_equal(as_numbers(wrap(curve), "y"), np.array(wrap([1, np.nan, 3])))


def categories(values):
    return pd.DataFrame({"g": pd.Categorical(values)})


WITH_NULLS = {
    "list": lambda values: {"g": [np.nan if value is None else value for value in values]},
    "masked records": lambda values: np.ma.array(
        np.rec.fromarrays([values[::2] * 2], names="g")[[0, 0, 1]], mask=[0, 1, 0]
    ),
    "pandas categories": categories,
    "nullable pandas": lambda values: pd.DataFrame({"g": pd.array(values)}),
    "arrow in pandas": lambda values: pa.table(categories(values)).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow categories": lambda values: pa.table(categories(values)),
    "arrow dictionary": lambda values: {"g": pa.array(values).dictionary_encode()},
    "polars": lambda values: pl.from_pandas(categories(values)),
}


@pytest.mark.parametrize("make", WITH_NULLS.values(), ids=WITH_NULLS)
def test_a_null_stays_missing(make):
    for labels in ["A", None, "B"], [2**60 + 1, None, 2**60]:
        assert open_table(make(labels)).labels("g").tolist() == labels
    assert_array_equal(open_table(make([1.5, None, 2.5])).numbers("g"), [1.5, np.nan, 2.5])


def test_complex_columns_pass_through():
    assert_array_equal(as_column_values([1j, None, 2], "y"), np.array([1j, np.nan, 2]), strict=True)
    table = open_table({"z": np.complex64([1j])})
    assert table.column("z").dtype == np.complex128
    with pytest.raises(InputError, match='column "z".*complex'):
        table.numbers("z")


def test_the_same_labels_in_another_order_are_refused():
    x = pd.Series([1.0, 2.0, 3.0])
    require_same_order(x=x, y=2 * x, sigma=x.set_axis([7, 8, 9]), weights=None, by=x[::-1].to_numpy())
    for other in x[::-1], [x, x[::-1]], x[::-1].to_frame():
        with pytest.raises(InputError, match="x and y.* index.*sort_index.*to_numpy"):
            require_same_order(x=x, y=other)
    with pytest.raises(InputError, match="index"):
        open_table({"x": x, "y": x[::-1]})


def test_a_name_that_is_the_index_is_explained(tmp_path):
    frame = pd.DataFrame({"y": [1, 2]}, index=pd.RangeIndex(2001, 2003, name="year"))
    frame.to_parquet(tmp_path / "t.parquet")
    for table in open_table(frame), open_table(tmp_path / "t.parquet"):
        assert table.index_names == ("year",)
        assert "reset_index" in str(table.missing("year"))


def test_a_hidden_sheet_is_read_only_when_named_and_a_merged_cell_covers_its_rows(tmp_path):
    rows = [["Run 4"], ["g", "y"], ["A", 1], [None, 2], [None, 3], [], ["Checked by Lee"]]
    book = openpyxl.load_workbook(workbook(path := tmp_path / "t.xlsx", Data=rows, Old=[["g", "y"], ["Z", 9]]))
    book["Old"].sheet_state = "hidden"
    book["Data"].merge_cells("A1:B1")
    book["Data"].merge_cells("A3:A4")
    book.save(path)
    table = open_table(path, ["y", "g"])
    assert table.labels("g").tolist() == ["A", "A", None]
    assert table.note.startswith("Read rows 3 to 5 of")
    assert read_table(path, lines="4:")["y"].tolist() == [2, 3]
    assert read_table(path, sheet="Old")["y"].tolist() == [9]
