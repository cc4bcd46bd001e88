"""Files in the layouts that instruments and programs write give their table, and never lose a row in silence."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxgd import InputError, read_table
from jaxgd.data.tables import open_table

U, V = [0.25, 0.5, 0.75, 1.5], [9.5, 7.25, 4.5, 2.75]


def rows(form, repeats=1):
    return "".join(
        form.format(u=u, v=v, i=i + 1) + "\n" for i, (u, v) in enumerate(zip(U * repeats, V * repeats, strict=True))
    )


# What stands above the rows, one row, and what stands after them. The columns are u and v, or x and y with no header.
LAYOUTS = {
    "a marker below the header": ("Sweep 1\n  Points: 4\n  u\tgain\tv\nEnd of notes\n", "{u}\t1\t{v}", ""),
    "two rows of text below it": (
        '"LOG","hill"\n"at","u","v"\n"TS","V","K"\n"","Avg","Avg"\n',
        '"2024-05-01 10:00:00",{u},{v}',
        "",
    ),
    "settings beside the units": ("n,u,v,Start,Step,\nIndex,Volt,Volt,-1e-3,1e-6\n", "{i},{u},{v},", ""),
    "an empty last column left out": ("Rate\t5\t5\t\n***\t\t\t\nt\tu\tv\tComment\n", "\t{u}\t{v}", ""),
    "a label before the names": ("Model: v = a*u + b\n a =  1  2\n b =  3  4\n\nData:  v   u\n", "  {v}  {u}", ""),
    "a label in a comment": ("# Scan: 1\n#\n# Columns: u v flux\n#\n", "{u}  {v}  1.5", ""),
    "a letter after the mark": ("#S 1 ascan u 0 1\n#N 3\n#L u  flux count  v\n", "{u} 7 {v}", "#C done\n"),
    "an assignment of the names": ('TITLE = "run"\nVARIABLES = "u", "v"\nZONE I=4\n', "{u} {v}", ""),
    "names in one quoted cell": ('"Version 1"\n0,2,0,1\n4\n"  u   gain (dB)   v"\n', "{u},0,{v}", ""),
    "names with commas over spaces": ("# u, v\n", "{u} {v}", ""),
    "names with spaces over commas": ("u v\n", "{u},{v}", ""),
    "quoted row numbers": ('"u" "v"\n', '"{i}0" {u} {v}', ""),
    "bare row numbers": ("u\tv\n", "{i}\t{u}\t{v}", ""),
    "row names": ("u,v,kind\n", "rat {i},{u},{v},a", ""),
    "an unnamed flag": ("u,v\n", "{u},{v},OK", ""),
    "indented rows": ("u\tv\n", "\t{u}\t{v}", ""),
    "a footer": ("u,v\n", "{u},{v}", "Source: the lab\n"),
    "a count at the end": ("u v\n", "{u} {v}", "4\n"),
    "a footer of a query": (" u | v\n---+---\n", " {u} | {v}", "(4 rows)\n"),
    "a box": ("+---+---+\n| u | v |\n+---+---+\n", "| {u} | {v} |", "+---+---+\n"),
    "a rule at the end": ("u v\n--- ---\n", "{u} {v}", "--- ---\n"),
    "settings at the end": ("Blank,\nu,v,\n", "{u},{v},", "\nBlank\nScan rate,600\nBandwidth,2.0\n"),
    "statistics at the end": ("u\tv\n", "{u}\t{v}", "\nMin\t2.75\nMax\t9.5\n"),
    "a message at the end": ("at,u,v\n", "2024-05-01 10:00,{u},{v}", "Logging stopped,,\n"),
    "times that were not reached": ("Time\tu\tv\n", "0:0{i}:00\t{u}\t{v}", "0:00:00\n\nResults\n\t1\t2\nA\t0.5\t0.7\n"),
    "a wider table after it": (
        "A\tTABLE\n\tn\tu\tv\n\t#\ts\tV\n",
        "\t{i}\t{u}\t{v}",
        "E\tQUANT\t0.3\tRest\n\tn\tf\tr\ti\n" + "\t0\t1\t2\t3\n" * 20,
    ),
    "a table of its width after it": ("u,v\n", "{u},{v}", "\nPeak,Height\n1,2\n3,4\n"),
    "a table before it": ("Peak,Height\n1,2\n3,4\n\nu,v\n", "{u},{v}", ""),
    "settings with its names": ("Channel,u,v\nGain,1,2\nOffset,0,0\n\nt,u,v\n", "{i},{u},{v}", ""),
    "settings below the header": ("t,u,v\nUnit,V,V\nRange:,10,10\n\n", "{i},{u},{v}", ""),
    "several settings below it": ("u,v\nGain,10\nOffset,0\n", "{u},{v}", "Min,3\nPoints,4\n"),
    "results in the margin": (",u,v\n", ",{u},{v}", "\nSlope,1.9,0.3\n"),
    "a label in the first cell": ("Definition=u, v, n\n", "{u},{v},{i}", "</Segment>\n"),
    "a mark before each name": ("#u\t\t#v\n", "{u}\t{v}", ""),
    "no header, a column of settings": ("".join(f"{i}\n" for i in range(20)) + "DATA\n", "{u}\t{v}", ""),
    "no header, markers": ("Lamp file\nPixels: 4\n>>Begin Data<<\n", "{u}\t{v}", ">>End Data<<\n"),
    "no header, settings": (
        "XUNITS\tNM\nYUNITS\tABS\nFIRST\t0.25\nXYDATA\n",
        "{u}\t{v}",
        "\n##### More\n[Notes]\nPoints\t4\n",
    ),
    "no header, a count": ("Spectrum\n4\n", "{u} {v}", ""),
    "no header, keywords": ("##TITLE=run\n##NPOINTS=4\n##XYPOINTS=(XY..XY)\n", "{u}, {v}", "##END=\n"),
    "no header, a setting just above": ("Exposure,100\n", "{u},{v}", ""),
    "no header, many settings": (
        "".join(f"Setting {c};{i}\n" for i, c in enumerate("abcdefghijkl")) + "[Data]\n",
        "{u};{v}",
        "[End]\n",
    ),
    "no header, errors in a third column": ("", "{u} {v} 0.1 ", ""),
    "no header, empty columns first": ("", ",,,{u},{v},", ""),
}


@pytest.mark.parametrize("repeats", [1, 600], ids=["short", "long"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_the_table_is_the_run_of_like_rows_below_its_names(tmp_path, name, repeats):
    above, form, after = LAYOUTS[name]
    (path := tmp_path / "run.txt").write_text(above + rows(form.replace("0{i}", "01"), repeats) + after)
    frame = read_table(path, columns=["x", "y"] if name.startswith("no header") else ["u", "v"])
    assert_array_equal(frame, np.transpose([U * repeats, V * repeats]))
    first = above.count("\n") + 1
    if first > 2 or after:
        assert frame.attrs["note"].startswith(f"Read lines {first} to {first + 4 * repeats - 1} of {path}.")


@pytest.mark.parametrize(
    "damage", ["sensor error", "7", "?", "1 2 3 4 5 6 7 8", "1,2,3,4,5,6,7,8", "\nERR\nERR", "no signal\ntrying again"]
)
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_damaged_line_with_rows_after_it_is_an_error(tmp_path, name, damage):
    above, form, after = LAYOUTS[name]
    lines = rows(form).splitlines(keepends=True)
    for at in 1, 3:
        (path := tmp_path / "run.txt").write_text("".join([above, *lines[:at], damage, "\n", *lines[at:], after]))
        with pytest.raises(InputError):
            table = open_table(path, names := ["y", "x"] if name.startswith("no header") else ["v", "u"])
            print([table.numbers(name) for name in names])


@pytest.mark.parametrize("row", ["?,9.5", "0.25,over", "blank,9.5", "0.25,9.5,1", "1o,2o"])
@pytest.mark.parametrize("form", ["u,v\n{row}\n{rows}", "u,v\n{rows}{row}\n"], ids=["first", "last"])
def test_a_damaged_row_at_either_end_is_not_passed_over(tmp_path, form, row):
    (path := tmp_path / "run.txt").write_text(form.format(row=row, rows=rows("{u},{v}")))
    with pytest.raises(InputError, match="line [26]"):
        table = open_table(path, ["v", "u"])
        table.numbers("u"), table.numbers("v")


def test_a_code_in_an_unused_column_does_not_make_a_header_of_the_first_row(tmp_path):
    (path := tmp_path / "run.txt").write_text('"u" "v" "sex"\n' + rows('"rat {i}" {u} {v} 1').replace("5 1", "5 ?", 1))
    assert read_table(path)["v"].tolist() == V


def test_a_column_that_no_row_reaches_is_refused(tmp_path):
    (path := tmp_path / "run.txt").write_text("Data,u,v\n" + rows("{u},{v}"))
    with pytest.raises(InputError, match='line 1: the rows end before column "v".*--names'):
        read_table(path, columns=["u", "v"])
    assert read_table(path, names="u,v")["v"].tolist() == V


def test_labels_among_the_numbers_of_an_unused_column_cost_no_row(tmp_path):
    (path := tmp_path / "run.txt").write_text(
        "id,u,v\nblank,1,2\nctrl,1,2\n" + rows("{i},{u},{v}", 3) + "QC,1,2\nstd,1,2\n"
    )
    for columns in ["u", "v"], None:
        assert read_table(path, columns=columns)["v"].tolist() == [2, 2, *V * 3, 2, 2]


@pytest.mark.parametrize("between", ["", "\n"])
def test_groups_named_by_words_and_by_numbers_keep_all_their_rows(tmp_path, between):
    groups = ["blank", "ctrl", "0", "5", "10", "QC", "std"]
    (path := tmp_path / "run.txt").write_text("g,u,v\n" + between.join(rows(g + ",{u},{v}") for g in groups))
    assert open_table(path, ["v", "u", "g"]).labels("g").tolist() == np.repeat(groups, 4).tolist()


def test_a_plain_file_has_no_note(tmp_path):
    (path := tmp_path / "run.txt").write_text("\nu,v\n" + rows("{u},{v}") + ",\n\n")
    assert open_table(path).note == ""


@pytest.mark.parametrize(
    ("lines", "first", "last"),
    [(":5", 2, 5), ("3:4", 3, 4), ("7:", 8, 2407), ((8, 9), 8, 9), ("2400:", 2400, 2407), ("8:2000", 8, 2000)],
)
def test_lines_names_the_rows_and_the_header_may_stand_above_them(tmp_path, lines, first, last):
    text = "u,v\n" + rows("{i},{v}") + "\nu,v\n" + rows("{i},{u}", 600)
    (path := tmp_path / "run.txt").write_text(text)
    table = open_table(path, ["v", "u"], lines=lines)
    assert table.numbers("v").tolist() == [float(line.split(",")[1]) for line in text.splitlines()[first - 1 : last]]
    assert table.note == f"Read lines {first} to {last} of {path}."


@pytest.mark.parametrize("lines", ["0:3", "5:2", "3", "a:b", "99:", 7])
def test_lines_that_cannot_be_read_are_refused(tmp_path, lines):
    (path := tmp_path / "run.txt").write_text("u,v\n" + rows("{u},{v}"))
    with pytest.raises(InputError, match="--lines"):
        read_table(path, lines=lines)


@pytest.mark.parametrize("word", ["average", "Total", "sum", "mean"])
@pytest.mark.parametrize("at", range(4))
@pytest.mark.parametrize("form", ["{u},{v},@", "@,{u},{v}"])
def test_a_word_in_an_unused_column_is_not_a_total(tmp_path, word, at, form):
    text = (
        form.format(u="u", v="v")
        + "\n"
        + rows(form).replace("@", "good", at).replace("@", word, 1).replace("@", "poor")
    )
    (path := tmp_path / "run.txt").write_text(text.replace("0.25", "0.85"))
    assert read_table(path, columns=["v"])["v"].tolist() == V
