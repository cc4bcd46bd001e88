"""Many curves at once."""

import _thread
import threading
import time

import jax.numpy as jnp
import numpy as np
import pandas
import pytest
from conftest import LINE, PEAK, peak

import jaxgd
from jaxgd import FitWarning, InputError, Status

X = np.linspace(0, 10, 64)


def scattered(random, count):
    truth = {"a": random.uniform(1, 3, count), "m": random.uniform(1, 9, count), "s": random.uniform(0.15, 1, count)}
    truth["c"] = random.uniform(0, 1, count)
    clean = peak(X, **{name: values[:, None] for name, values in truth.items()})
    return truth, clean, clean + 0.1 * random.normal(size=clean.shape)


@pytest.mark.slow
@pytest.mark.parametrize("init", [None, {"a": 1, "m": 5, "s": 1, "c": 0}], ids=["no guess", "one shared start"])
def test_scattered_peaks_are_found(random, init):
    _, clean, y = scattered(random, 1000)
    fits = jaxgd.fit_many(PEAK, X, y, init=init)
    assert np.mean(fits.rss <= np.sum((y - clean) ** 2, axis=1)) >= 0.995
    assert fits.converged.all() and (fits.params["s"] > 0).all()


def test_it_agrees_with_fit_within_a_thousandth_of_an_error(random):
    truth, _, y = scattered(random, 1000)
    fits = jaxgd.fit_many(PEAK, X, y, init=truth, starts=1)
    for index in (0, 500, -1):
        alone = jaxgd.fit(PEAK, X, y[index])
        for name, value in alone.params.items():
            assert abs(fits.params[name][index] - value) < 1e-3 * alone.stderr[name]
            assert fits.stderr[name][index] == pytest.approx(alone.stderr[name], rel=1e-3)
        assert fits[index].stderr == pytest.approx(alone.stderr, rel=1e-3)
        assert fits[index].predict(X) == pytest.approx(alone.predict(X), abs=1e-3)


def test_very_many_curves_in_wide_blocks(random):
    y = random.normal(size=(40_000, 64))
    assert jaxgd.fit_many(LINE, X, y).params["a"] == pytest.approx(np.polyfit(X, y.T, 1)[0], abs=1e-9)


def test_bad_curves_spoil_nothing_and_get_one_warning(random):
    _, _, y = scattered(random, 1000)
    clean = jaxgd.fit_many(PEAK, X, y)
    y[0], y[1, 3:], y[2, 5], y[3], y[4, ::5] = np.nan, np.nan, np.inf, 1.0, np.nan
    with pytest.warns(FitWarning, match="4 of 1,000 curves cannot be trusted") as caught:
        fits = jaxgd.fit_many(PEAK, X, y)
    assert (
        len(caught) == 1
        and fits.status[:3].tolist() == [Status.UNUSABLE] * 3
        and fits.doubtful[:5].tolist() == [1, 1, 1, 1, 0]
    )
    assert np.isnan(fits.params["a"][:3]).all() and "3 usable points" in fits[1].message and "infinite" in str(fits[2])
    assert fits.n[4] == 51 and np.isinf(fits.stderr["m"][3])
    assert fits.rss[5:] == pytest.approx(clean.rss[5:], rel=1e-6)


def test_groups_of_unequal_length_with_sigma(random):
    labels = random.permutation(np.repeat(["b", "a", "=c", "tiny"], [30, 5, 12, 1]))
    table = pandas.DataFrame({"g": labels, "x": random.uniform(0, 9, 48), "err": random.uniform(0.5, 2, 48)})
    table["y"] = 2 * table.x + table.err * random.normal(size=48)
    with pytest.warns(FitWarning, match=r"1 unusable data \(tiny\)"):
        frame = jaxgd.fit_many("y ~ a*x + b", table, by="g", sigma="err").to_frame()
    assert frame.g.tolist() == table.g.unique().tolist()
    for row in frame[frame.converged].itertuples():
        own = table[table.g == row.g]
        best, covariance = np.polyfit(own.x, own.y, 1, w=1 / own.err, cov="unscaled")
        assert [row.a, row.b, row.a_stderr] == pytest.approx([*best, covariance[0, 0] ** 0.5])


def test_one_bad_group_spoils_no_other():
    table = {"g": list("AAABBBCCC"), "x": [1, 2, 3] * 3, "y": [1, 2, 3.1, 1, np.inf, 3, 1, 2, 3], "e": [1] * 8 + [0]}
    with pytest.warns(FitWarning, match=r"2 unusable data \(B and C\)"):
        fits = jaxgd.fit_many(LINE, table, by="g", sigma="e")
    assert fits.params["a"][0] == pytest.approx(1.05) and "row 4" in fits[1].message


def test_each_curve_may_have_its_own_x_even_timestamps(random):
    x = 1.7e9 + random.uniform(0, 100, (5, 12))
    x[2, 4] = np.nan
    y = 3 * (x - 1.7e9) + random.normal(size=x.shape)
    slopes = [np.polyfit(a[~np.isnan(a)] - 1.7e9, b[~np.isnan(a)], 1)[0] for a, b in zip(x, y, strict=True)]
    assert jaxgd.fit_many(LINE, x, y).params["a"] == pytest.approx(slopes, rel=1e-6)


@pytest.mark.slow
def test_a_function_that_mixes_rows_sees_its_whole_x_and_no_padding(random):
    y = random.normal(size=(3, 64))
    y[1, :9] = np.nan
    fits = jaxgd.fit_many(lambda x, p: p[0] * (x - jnp.mean(x)) + p[1], X, y, init={"p": np.zeros(2)})
    assert fits.params["p"][:, 1] == pytest.approx(
        [np.polyfit((X - X.mean())[~np.isnan(row)], row[~np.isnan(row)], 1)[1] for row in y]
    )


def test_a_learning_rate_is_run_as_asked_on_each_curve():
    x = np.array([np.linspace(-1, 1, 8), np.linspace(-100, 100, 8)])
    with pytest.warns(FitWarning, match=r"1 diverged \(1\)"):
        fits = jaxgd.fit_many(LINE, x, 2 * x + 3, learning_rate=0.1)
    assert fits.params["b"][0] == pytest.approx(3) and "too large" in fits[1].message


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((X, X), {}, "use fit"),
        ((X, np.ones((64, 3))), {}, "Y.T"),
        ((X, np.ones((3, 64))), {"record": True}, "no paths"),
    ],
)
def test_bad_input(arguments, options, words):
    with pytest.raises(InputError, match=words):
        jaxgd.fit_many(LINE, *arguments, **options)


@pytest.mark.slow
def test_ctrl_c_stops_work_that_would_take_hours():
    x = np.linspace(-1, 1, 8)
    threading.Timer(4, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        jaxgd.fit_many(LINE, x, np.tile(x, (5000, 1)) * 2, learning_rate=1e-12, max_steps=10**9)
    time.sleep(0.1)
    assert not [thread for thread in threading.enumerate() if "ThreadPool" in thread.name]


def test_progress_shows_on_a_terminal_after_two_seconds(monkeypatch, capsys):
    from jaxgd.results import progress

    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    for delay, shown in ((60, False), (0, True)):
        monkeypatch.setattr(progress, "DELAY", delay)
        with progress.ProgressBar() as bar:
            bar(3, 10, "curves")
        assert ("curves" in capsys.readouterr().err) == shown
