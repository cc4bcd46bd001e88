"""Choosing rows by text, dates and durations, and what the report then says."""

import numpy as np
import pytest

import jaxgd

X = np.arange(8.0)
Y = X**2
TABLE = {
    "x": X,
    "y": Y,
    "state": ["treated", "control"] * 4,
    "day": np.datetime64("2024-05-01") + np.arange(8),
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


def test_a_model_takes_no_text():
    with pytest.raises(jaxgd.InputError, match="is not arithmetic"):
        jaxgd.fit("y ~ a*(state == 'treated')", TABLE)


def test_the_report_gives_the_sum_of_squares_and_names_errors_in_x():
    assert "RSS = 168 " in str(jaxgd.fit("a*x + b", X, Y))
    report = str(jaxgd.fit("a*x + b", X, Y, sigma=5, sigma_x=0.2))
    assert "sigma_x" in report and "χ² = " in report and "1 of 1" not in report
