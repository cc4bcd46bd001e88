"""Comments, marks, formats, padding and settings are never read as data, and never shift a column."""

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal

from jaxgd import InputError, read_table

SEPARATORS = pytest.mark.parametrize("separator", [",", "\t", " "], ids=["commas", "tabs", "spaces"])


def numbers(count=6):
    """The columns f, u and v."""
    steps = np.arange(count)
    return np.column_stack([steps * 2.5 + 10, steps / 4 + 0.5, 9.5 - steps / 2])


def rows(count=6):
    return ["|".join(map(str, row)) for row in numbers(count).tolist()]


@pytest.fixture
def saved(tmp_path):
    def save(lines, separator=","):
        """A | in the lines stands for the separator."""
        path = tmp_path / "run.txt"
        path.write_text("\n".join(lines).replace("|", separator) + "\n")
        return path

    return save


@SEPARATORS
@pytest.mark.parametrize("mark", ["#", "!", "%", ";", "//", "*", "**", "!!", "$", ">", "'", "--"])
@pytest.mark.parametrize("text", [" paused", " gain set to|50|0.5", " at|50", ' a "note|1|2|3|4'])
def test_a_comment_is_skipped_wherever_it_stands(saved, separator, mark, text):
    comment = mark + text
    lines = [comment, "f|u|v", comment, *(line for row in rows() for line in (row, comment, comment))]
    for columns in ["u", "v"], None:
        table = read_table(saved(lines, separator), columns=columns)
        assert_array_equal(table[["u", "v"]], numbers()[:, 1:])
        assert "Skipped 10 comments among them." in table.attrs["note"]


@SEPARATORS
@pytest.mark.parametrize("comment", ["#7|8|9", "!7|8|9", "%gain|8|9", "//7|8|9", ";gain|8|9", "* gain|8|9", "-- a|8|9"])
@pytest.mark.parametrize(("count", "at"), [(6, 0), (6, 3), (6, 6), (9000, 3), (9000, 3000), (9000, 9000)])
def test_one_comment_in_the_shape_of_a_row_is_skipped(saved, separator, comment, count, at):
    lines = rows(count)
    lines.insert(at, comment)
    table = read_table(saved(["f|u|v", *lines], separator), columns=["u", "v"])
    assert_array_equal(table, numbers(count)[:, 1:])


@pytest.mark.parametrize("line", ["#ctrl|8|9", "% sand|8|9", "*ctrl|8|9"])
@pytest.mark.parametrize("at", [0, 3, 6])
def test_a_marked_line_among_labelled_rows_could_be_either(saved, line, at):
    def lines(extra):
        labelled = [f"rat{row}" for row in rows()]
        return ["f|u|v", *labelled[:at], extra, *labelled[at:]]

    with pytest.raises(InputError, match=f"line {at + 2}: .*comment or a row.*quotes"):
        read_table(saved(lines(line)), columns=["u", "v"])
    assert read_table(saved(lines('"' + line.replace("|", '"|', 1))))["u"][at] == 8
    assert len(read_table(saved(lines("# " + line)))) == 6


def test_the_comments_above_the_table_show_its_mark(saved):
    lines = ["! by the analyser", "f|u|v", *(line for row in rows() for line in (f"rat{row}", *["! gain|8|9"] * 2))]
    assert_array_equal(read_table(saved(lines), columns=["u", "v"]), numbers()[:, 1:])
    with pytest.raises(InputError, match="line 3: .*comment or a row"):
        read_table(saved(lines[1:]), columns=["u", "v"])


@pytest.mark.parametrize("line", [">LOQ|>LOQ|>LOQ", "***|***|***"])
def test_a_row_of_codes_is_not_taken_for_a_comment(saved, line):
    assert read_table(saved(["f|u|v", *rows(), line, *rows()]))["v"][6] == line.split("|")[2]


@pytest.mark.parametrize("count", [6, 900])
@pytest.mark.parametrize("label", ["#", "#A", "% ", "*", "$", "@"])
def test_labels_that_all_begin_with_a_mark_are_rows(saved, label, count):
    lines = ["f|u|v", *(label + row for row in rows(count))]
    assert_array_equal(read_table(saved(lines), columns=["u", "v"]), numbers(count)[:, 1:])


@pytest.mark.parametrize("cell", ["*", "****", "#N/A", "#REF!", ">100", ">LOQ", "<0.5", "~3", "-", "--"])
def test_a_value_that_could_not_be_written_costs_no_row(saved, cell):
    lines = ["f|u|v", *rows(), f"{cell}|8|9", *rows()]
    assert read_table(saved(lines), columns=["u", "v"])["u"][6] == 8


@SEPARATORS
@pytest.mark.parametrize("mark", ["~A|", "~ASCII|", "$DATA|", "#L|", "!|", "%|", "*|", ">|", "!", "%", ";", "//", "% "])
def test_a_mark_before_the_names_shifts_no_column(saved, separator, mark):
    path = saved(["Run 4", f"{mark}f|u|v", *rows()], separator)
    assert_array_equal(read_table(path, columns=["f", "u"]), numbers()[:, :2])
    assert_array_equal(read_table(path)[["u", "v"]], numbers()[:, 1:])


def test_a_mark_that_is_part_of_a_name_stays(saved):
    assert list(read_table(saved(["%RH|u|v", *rows()]))) == ["%RH", "u", "v"]
    assert list(read_table(saved(["#|u|v", *rows()]))) == ["#", "u", "v"]


@pytest.mark.parametrize("header", ["DATA f u v", "f Hz u v", "# f u", "Data: f u", "#time f u v"])
def test_names_that_do_not_match_the_fields_between_spaces_are_refused(saved, header):
    path = saved([header, *rows()], " ")
    with pytest.raises(InputError, match="--names"):
        read_table(path, columns=["f", "u"])
    assert_array_equal(read_table(path, names="f,u,v"), numbers())


@pytest.mark.parametrize(("name", "remark"), [("Comment", ""), ("state", " hot")])
def test_rows_between_spaces_may_leave_out_their_remarks(saved, name, remark):
    lines = rows()
    lines[2] += remark
    assert_array_equal(read_table(saved([f"f u v {name}", *lines], " "), columns=["f", "u", "v"]), numbers())


@SEPARATORS
@pytest.mark.parametrize("formats", ["5s|16N|10n", "I5|F8.3|E12.4", "%d|%8.3f|%g", "%|1/s|10^3/s", "int|float|float"])
def test_a_row_of_formats_or_units_is_not_data(saved, separator, formats):
    assert_array_equal(read_table(saved(["f|u|v", formats, *rows()], separator), columns=["u", "v"]), numbers()[:, 1:])


@SEPARATORS
@pytest.mark.parametrize("padding", [["0"] * 40, ["0"] * 900, [str(100 + step) for step in range(40)]], ids=len)
def test_rows_that_were_never_measured_do_not_outvote_the_others(saved, separator, padding):
    table = read_table(saved(["f|u|v", *rows(), *padding], separator), columns=["u", "v"])
    assert_array_equal(table.dropna(), numbers()[:, 1:])


@SEPARATORS
@pytest.mark.parametrize(
    "setting", ["Key{i}|{i}", "** Key{i}:|{i}", "!key{i}|{i}|2.5", "% {i}|{i}|2.5", "Key{i} = {i}"]
)
def test_settings_that_outnumber_the_rows_are_not_the_table(saved, separator, setting):
    settings = [setting.format(i=i) for i in range(200)]
    assert_array_equal(read_table(saved([*settings, "f|u|v", *rows()], separator))[["f", "u", "v"]], numbers())
    assert_array_equal(read_table(saved([*settings, "[End]", *rows()], separator), names="f,u,v"), numbers())


@pytest.mark.parametrize(
    ("declaration", "code", "is_missing"),
    [
        ("NULL.  -999.25 : no reading", "-999.250", True),
        ("# bad_flag = -9.990e-29", "-9.990e-29", True),
        ("Missing value|-32768", "-32768", True),
        ("Missing: 3", "3", False),
        ("Offset: -999", "-999", False),
        ("Tank fill: 999", "999", False),
        ("Missing: 99.5", "99.5", False),
    ],
)
def test_the_code_that_a_file_declares_for_a_missing_value_is_not_fitted(saved, declaration, code, is_missing):
    table = read_table(saved([declaration, "f|u|v", *rows(), f"30|2|{code}"]), columns=["u", "v"])
    assert_array_equal(table["v"], [*numbers()[:, 2], np.nan if is_missing else float(code)])
    assert ("is a missing value, as line 1 says" in table.attrs["note"]) == is_missing


def test_a_comment_in_a_workbook_is_skipped(tmp_path):
    book = openpyxl.Workbook()
    for row in ["f", "u", "v"], *numbers(3).tolist(), ["! gain", 8, 9], *numbers()[3:].tolist():
        book.active.append(row)
    book.save(tmp_path / "run.xlsx")
    assert_array_equal(read_table(tmp_path / "run.xlsx", columns=["u", "v"]), numbers()[:, 1:])


@pytest.mark.parametrize("count", [6, 900])
@pytest.mark.parametrize("commented", [slice(None), slice(1), slice(-1, None), slice(800, 801)], ids=str)
def test_between_spaces_a_comment_may_follow_the_numbers_of_a_row(saved, count, commented):
    lines = rows(count)
    lines[commented] = [f"{line} ! gain 5" for line in lines[commented]]
    assert_array_equal(read_table(saved(["f u v", *lines], " ")), numbers(count))


@pytest.mark.parametrize("label", ["Data", "[Data]", "#Fields", "+"])
def test_a_first_name_that_may_be_a_label_is_refused_whichever_columns_are_used(saved, label):
    path = saved([f"{label}|f|u|v", *rows()], "\t")
    for columns in ["f", "u"], None:
        with pytest.raises(InputError, match="line 1: .*3 fields.*4 names.*--names"):
            read_table(path, columns=columns)
    assert_array_equal(read_table(path, names="f,u,v"), numbers())


def test_rows_may_leave_out_a_last_column_if_the_first_is_known_to_be_one(saved):
    assert_array_equal(read_table(saved(["f|u|v|w", *rows()]), columns=["f", "u", "v"]), numbers())


@SEPARATORS
@pytest.mark.parametrize("above", [0, 100])
def test_settings_that_touch_the_rows_and_outnumber_them_are_not_rows(saved, separator, above):
    settings = [f"Key{i}|{i}" for i in range(100)]
    path = saved(["f|u|v", *settings[:above], *rows(), *settings[above:]], separator)
    assert_array_equal(read_table(path, columns=["u"])["u"], numbers()[:, 1])


@SEPARATORS
def test_settings_do_not_stand_in_for_a_table_with_no_names(saved, separator):
    with pytest.raises(InputError, match="--names"):
        read_table(saved(["Ship|Vega", "Station|18", "Operator|Lee", "END", *rows()], separator))
