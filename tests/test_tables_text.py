"""Text files as people save them give the numbers of a clean file, or a message that says what is wrong."""

import doctest
import io
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from jaxgd import InputError, read_table
from jaxgd.data.tables import files, open_table

HINTS = ["y", "a", "x", "b"]
X, Y = [1.5, 2.0, 1234.25], [-0.1, 7.0, 30.0]
CLEAN = "x,y\n1.5,-0.1\n2,7\n1234.25,30\n"
BODY = CLEAN.removeprefix("x,y\n")
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SPACED = BODY.replace(",", "   ")
NOTES = "x,y,note\n1.5,-0.1,{}\n2,7,{}\n1234.25,30,\n"
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=250)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def save(content):
        path = folder / "t.csv"
        path.unlink(missing_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


SAME = {
    "clean": CLEAN,
    **{f"separator {mark!r}": CLEAN.replace(",", mark) for mark in [";", "\t", "|", " ", ", ", " | ", " \t "]},
    **{f"line end {end!r}": CLEAN.replace("\n", end) for end in ["\r\n", "\r", "\n\n", ",\n", ",,\r\n", "\n  \n"]},
    **{code: NOTES.format("Zoë", "€").encode(code) for code in ["utf-8-sig", "utf-16", "utf-32", "cp1252"]},
    "no last line end": CLEAN.strip(),
    "decimal commas": GERMAN,
    "decimal commas and spaces": GERMAN.replace(";", " "),
    "quoted decimal commas": 'x,y\n"1,5","-0,1"\n2,7\n"1234,25",30\n',
    "thousands commas": CLEAN.replace("1234.25", '"1,234.25"'),
    **{f"thousands {mark!r}": GERMAN.replace("1234", f"1{mark}234") for mark in ".' \u00a0\u202f"},
    "unicode minus": CLEAN.replace("-", "−"),
    "full-width digits": CLEAN.replace("30", "３０"),
    "fortran exponent": CLEAN.replace("30", "3.0D+01"),
    "all quoted": '"x","y"\n"1.5","-0.1"\n"2","7"\n"1234.25","30"\n',
    "title": "Results, day 2\n\n" + CLEAN,
    "title with an inch mark": 'The 5" disk\n' + CLEAN,
    "padded title": "Results,\n,\n" + CLEAN,
    "title of parameter names": "a,b\n" + CLEAN,
    "title with the formula": "y = a x + b\nx y\n" + SPACED,
    "export details": "Device,K2400\nGain,1.5\nPoints,3\n" + CLEAN,
    "comments": "# run 4\n# 1,2\n" + CLEAN.replace("2,7\n", "# paused\n2,7\n") + "# end",
    "header behind #": "# made by hand\n#x,y\n" + BODY,
    "aligned header behind #": "# Run 4\n#   x   y\n" + "".join(f"  {line} \n" for line in SPACED.splitlines()),
    "excel's separator line": "sep=;\n" + GERMAN,
    "units": "x,y\ns,mV\n" + BODY,
    "units in brackets": "x,y\n[s],\n" + BODY,
    "rule": "x y\n--- ---\n" + SPACED,
    "markdown": "| x | y |\n|---|---|\n" + "".join(f"| {row.replace(',', ' | ')} |\n" for row in BODY.split()),
    "bare separators": CLEAN.replace("2,7\n", ",\n2,7\n") + ",\n,\n",
    "trailing separators on rows only": "x,y\n" + BODY.replace("\n", ",\n"),
    "stray spaces": " x , y \n" + BODY.replace(",", " ,"),
    "no header": BODY,
    "no header, a BOM": BODY.encode("utf-8-sig"),
    "no header, a comment": "# my data\n" + SPACED,
    "no header, decimal commas": GERMAN.removeprefix("x;y\n"),
    "unused text and dates": NOTES.format("2024-01-31", '"Lee, ""Al"""'),
    "a cell of two lines": NOTES.format('"one\ntwo"', "a\0"),
    "a name of two lines": NOTES.format("a", "b").replace("note", '"a\nnote"'),
    "a comment with one quote": '# the "best run\n' + CLEAN,
    "numbered samples": "id,x,y\n" + "".join(f"#{i},{row}\n" for i, row in enumerate(BODY.split())),
    "code fence": f"```csv\n{CLEAN}```\n",
    "unused duplicates": "n,x,y,n\n" + "".join(f"a,{row},b\n" for row in BODY.split()),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
@pytest.mark.parametrize("hints", [HINTS, []], ids=["formula", "no formula"])
def test_a_file_as_people_save_it_gives_the_clean_numbers(saved, content, hints):
    if not hints and content == SAME["no header, a comment"]:
        hints = ["x"]  # with no formula, two words above two columns are their names
    table = open_table(saved(content), hints)
    assert (table.numbers("x").tolist(), table.numbers("y").tolist()) == (X, Y)


REFUSED = {
    "ambiguous comma": ('x,y\n1,12\n2,"1,234"\n', 'line 3, column "y": "1,234" is ambiguous.*--decimal'),
    "ambiguous point": ("x;y\n1;931\n2;1.497\n", 'line 3, column "y".*1.497 or 1497'),
    "ambiguous point among tabs": ("x\ty\n1\t931\n2\t1.497\n", "line 3.*ambiguous"),
    "columns that disagree": ('x,y\n"0,5",931\n2,1.497\n', "line 3.*ambiguous"),
    "a version number beside it": ("version;x;y\n1.2;1;1,234\n", "line 2.*ambiguous"),
    "two marks": ("x;y\n1;1,5\n2;2.5\n", 'line 3, column "y".*decimal mark'),
    "text": ("Title\n\nx,y\n1,2\n\n2,12o\n", 'line 6, column "y": "12o" is not a number'),
    "text in the first row": ("x,y\n1o,2o\n2,3\n", 'line 2, column "y"'),
    "text after a long cell": ('n,x,y\n"a\nb",1,2\nc,2,abc\n', 'line 4, column "y"'),
    "python's underscore": ("x,y\n1,1_000\n", "not a number"),
    "superscript": ("x,y\n1,10²\n", "not a number"),
    "a NUL in a number": ("x,y\n1,12\x003\n2,3\n", "line 2.*not a number"),
    "truth values": ("x,y\n1,True\n2,False\n", "not a number"),
    "percent": ("x,y\n1,5%\n", "percent"),
    "date": ("x,y\n1,31.01.2024\n", 'line 2, column "y".*is a date'),
    "long row": ("x,y\n1,2\n3,4,5\n6,7\n", "line 3: ragged row.*3 fields"),
    "long first row": ("x,y\n1,2,3\n4,5\n6,7\n", "line 2: ragged"),
    "all rows long": ("x,y\n1,5,2,5\n2,5,3,5\n", "line 2: ragged"),
    "short row": ("x,y\n1,2\n3\n6,7\n", 'line 3: ragged row.*before column "y"'),
    "shifted row": ("x,y,note\n1,2,\n3,5,4,\n6,7,\n", "line 3: ragged"),
    "second table": (CLEAN + "\n" + CLEAN, "line 6: a second table.*--lines"),
    "second table behind #": (f"# x,y\n{BODY * 300}" * 2, "line 902: a second table"),
    "unclosed quote": (NOTES.format("a", '"b'), "line 3: unclosed quote"),
    "two unclosed quotes": (NOTES.format('"a', '"b'), "line 2: unclosed quote"),
    "ditto marks": (NOTES.format('"', '"'), "line 2: unclosed quote"),
    "labelled total": ("n,x,y\na,1,2\nb,2,5\nTotal:,3,7\n", "line 4.*totals row"),
    "labelled mean": ("n,x,y\na,1,2\nb,2,5\nc,4,6\nSD,1.5,2.1\nAverage,2.33,4.33\n", "line 6.*totals row"),
    "extremes": ("n,x,y\na,1,2\nb,2,5\n\nMin,1,2\nMax,2,5\n", "line 5.*totals row"),
    "bare total": (CLEAN + "1237.75,36.9\n", "line 5.*totals row"),
    "subtotals": ("n,x,y\n" + "a,1,2\nb,2,5\nTotal,3,7\n" * 2, "line 4.*totals row"),
    "duplicate": ("x,y,y\n1,2,3\n", 'line 1: duplicate column "y": columns 2 and 3'),
    "missing": ("x,yy\n1,2\n", 'no column "y".*"x" and "yy".*Did you mean "yy".*--encoding'),
    "three nameless columns": ("1,2,3\n4,5,6\n", "3 columns.*--names"),
    "empty": ("", "is empty"),
    "blank": ("\ufeff \n\n", "is empty"),
    "header only": ("x,y\n\n", "no rows"),
    "binary": (bytes(range(256)), "damaged"),
    "utf-16 with no BOM": (CLEAN.encode("utf-16-le"), "--encoding"),
    "gzip": (b"\x1f\x8b\x08\x00", "compressed"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_a_doubtful_file_gets_a_message_with_the_place_and_the_cause(saved, content, message):
    with pytest.raises(InputError, match=rf"t\.csv.*{message}"):
        open_table(saved(content), HINTS).numbers("y")


@pytest.mark.parametrize(
    ("content", "options", "y"),
    [
        ("x;y\n1;1,234\n", {"decimal": ","}, [1.234]),
        ("x;y\n1;1,234\n", {"decimal": "."}, [1234]),
        ("x,y\n1,1.234\n", {"decimal": ","}, [1234]),
        ("x;y\n0,5;1.234\n", {}, [1234]),
        ('x,y\n0.5,"1,234"\n', {}, [1234]),
        ("x\ty\n1\t1.234\n2\t5.678\n", {}, [1.234, 5.678]),
        ("y\n1,5\n2,25\n", {}, [1.5, 2.25]),
        ("x:y\n1:2\n", {"separator": ":"}, [2]),
        ("a,1,2\nb,3,4\n", {"names": ["n", "x", "y"]}, [2, 4]),
        ("t,u\n1,2\n", {"names": "x,y"}, [2]),
        ("y,400,500\n1,2,3\n", {}, [1]),
        ("time (s)  y\n1  2\n", {}, [2]),
        ("x,y\n1,1\n2,2\n3,3\n4,6\n", {}, [1, 2, 3, 6]),
        ("kind,y\ntotal,5\nfree,1\ntotal,7\nfree,2\n", {}, [5, 1, 7, 2]),
        ("x,y\nNA,NA\n1,\n\n2,#N/A\n3,-inf\n", {}, [np.nan, np.nan, np.nan, -np.inf]),
        ("時間,y\n1,2\n".encode("shift_jis"), {"encoding": "Shift-JIS"}, [2]),
        (CLEAN.encode("utf-16-le"), {"encoding": "utf-16-le"}, Y),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}, Y),
    ],
)
def test_options_and_the_rest_of_the_file_settle_a_doubt(saved, content, options, y):
    assert_array_equal(open_table(saved(content), HINTS, **options).numbers("y"), y)


@pytest.mark.parametrize(
    "options",
    [
        {"decimal": ";"},
        {"encoding": "klingon"},
        {"encoding": "ascii"},
        {"names": "x"},
        {"sheet": 1},
        {"separator": ""},
        {"dates": "%d%d"},
    ],
)
def test_an_option_that_cannot_apply_is_named(saved, options):
    with pytest.raises(InputError, match=f"--{next(iter(options))}"):
        open_table(saved(NOTES.format("é", "")), HINTS, **options)


def test_names_keep_their_script_and_match_in_any_case(saved):
    path = saved("Mesures\n時間;Durée  (s)\n1;2\n")
    assert open_table(path).names == ("時間", "Durée (s)")
    assert read_table(path, columns=["DURÉE (S)"]).to_dict("list") == {"DURÉE (S)": [2]}
    assert open_table(saved("時間,量①\n1,2\n".encode("cp932")), encoding="shift_jis").names == ("時間", "量①")


def test_labels_stay_as_written_unless_all_are_plain_integers(saved):
    table = open_table(saved("code,n,gaps,land\n007,1,1,NA\n7,-2,NA,ZA\n"))
    assert [table.labels(name).tolist() for name in table.names] == [["007", "7"], [1, -2], [1, None], ["NA", "ZA"]]
    assert table.labels("n").dtype == np.int64


def test_read_table_keeps_text_as_text_and_never_guesses(saved):
    path = saved("name;x;y\nAl;1;1,234\nBo;2;12\n")
    assert read_table(path, columns=["x", "name"]).to_dict("list") == {"x": [1, 2], "name": ["Al", "Bo"]}
    with pytest.raises(InputError, match="--decimal"):
        read_table(path)
    frame = read_table(saved("x;y\n1;1.234\n2;12o\n"))
    with pytest.raises(InputError, match='row 1, column "y": "12o" is text'):
        open_table(frame).numbers("y")


def test_an_error_has_the_code_of_its_cause_and_its_location_as_a_field(saved):
    path = saved("x,y\n1,2\n2,{y}\n3,4\n")
    with pytest.raises(InputError, match='"{y}" is not a number') as raised:
        open_table(path, HINTS).numbers("y")
    assert raised.value.code == "not_a_number"
    assert raised.value.fields["location"] == f'{path}, line 3, column "y"'


def test_the_example_in_the_docstring_of_read_table_runs():
    (example,) = doctest.DocTestFinder().find(read_table)
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted > 0
    assert outcome.failed == 0


def test_standard_input_is_read_up_to_the_size_limit(monkeypatch):
    monkeypatch.setattr(files, "SIZE_LIMIT", 100)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert open_table("-").place(2) == "standard input, line 4"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode() * 9)))
    with pytest.raises(InputError, match="standard input is over the size limit"):
        open_table("-")


def test_a_missing_file_a_folder_and_a_huge_file_are_refused(saved, tmp_path):
    os.truncate(huge := saved(CLEAN), 2**30 + 1)
    for path, message in (tmp_path / "no.csv", "no such file"), (tmp_path, "cannot be read"), (huge, "limit of 1 GiB"):
        with pytest.raises(InputError, match=message):
            open_table(path)


LONG = 300_000  # rows: past pandas' first block of 2**18, and enough bytes for its threads


@pytest.mark.slow
@pytest.mark.parametrize("note", ["a note of text", '"a note, quoted"'])
@pytest.mark.parametrize(
    ("row", "line", "message"),
    [
        (2**18, "1,5,2,c", "ragged"),
        (2**18, "1,5", "ragged"),
        (LONG - 9, "1,2o,c", "not a number"),
        (LONG - 1, "449998.5,749997.5,Total", "totals"),
    ],
)
def test_a_fault_deep_in_a_long_file_is_found_on_its_line(saved, note, row, line, message):
    good = f"1.5,2.5,{note}\n"
    path = saved(f"Title\nx,y,note\n{good * row}{line}\n{good * (LONG - row - 1)}")
    with pytest.raises(InputError, match=f"line {row + 3}.*{message}"):
        open_table(path, HINTS).numbers("y")


def test_what_changes_deep_in_a_long_file_is_still_read(saved):
    rows = "1;2;a note of some text\r\n" * LONG
    table = open_table(saved(f"x;y;note\r\n{rows}\r\n2;;b;\r\n3;1.234,5;é\r\n\r\n".encode("cp1252")), HINTS)
    assert_array_equal(table.numbers("y"), [2] * LONG + [np.nan, 1234.5])
    assert table.labels("note")[-1] == "é"


@pytest.mark.parametrize("first", ["1;931\n", "0,5;931\n"])
def test_a_point_that_first_appears_far_down_is_not_taken_for_a_decimal_mark(saved, first):
    table = open_table(saved("x;y\n" + first * 2000 + "2;1.497\n"), HINTS)
    if "," in first:
        assert table.numbers("y")[-1] == 1497
    else:
        with pytest.raises(InputError, match="line 2002.*ambiguous"):
            table.numbers("y")


NUMERALS = st.floats(allow_nan=False).map(repr) | st.from_regex(r"-?[0-9]{1,25}(\.[0-9]{4,30})?", fullmatch=True)


@pytest.mark.slow
@SEEDED
@given(
    rows=st.lists(
        st.tuples(NUMERALS, NUMERALS, st.sampled_from(["", "", "\n", "\n ", "\n# note"])), min_size=1, max_size=3
    ),
    style=st.sampled_from([",.", ";,", "\t,", "\t.", "|.", " .", " ,"]),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    minus=st.sampled_from("-−"),
    last=st.sampled_from(["", "\n"]),
)
def test_numbers_have_the_bits_of_pythons_float(saved, rows, style, end, minus, last):
    separator, mark = style
    lines = [f"x{separator}y{separator}z", *(f"{x}{separator}{y}{separator}0.5{after}" for x, y, after in rows)]
    text = ("\n".join(lines) + last).replace(".", mark).replace("-", minus).replace("\n", end)
    table = open_table(saved(text), HINTS)
    for column, name in enumerate("xy"):
        assert table.numbers(name).tobytes() == np.array([float(row[column]) for row in rows]).tobytes()


PIECES = [*(bytes([c]) for c in b'xy12,,;\t| ."#-\n\n\r\0\xff'), b"x,y\n", b"1,2\n", b"NA", b"Total", b"\xef\xbb\xbf"]


@SEEDED
@given(st.binary() | st.lists(st.sampled_from(PIECES), max_size=30).map(b"".join), st.sampled_from([HINTS, []]))
def test_any_bytes_give_a_table_or_a_message(saved, content, hints):
    try:
        table = open_table(saved(content), hints)
        for name in table.names:
            assert table.place(len(table.labels(name)) - 1)
            assert table.numbers(name).shape == table.labels(name).shape
    except InputError:
        pass


@pytest.mark.slow
def test_importing_the_reader_loads_no_other_library():
    code = "import sys, jaxgd.data.tables; print({'pandas', 'bs4', 'python_calamine', 'jax'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
