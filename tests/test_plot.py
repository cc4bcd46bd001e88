"""What the pictures hold, read back from their artists and compared with NumPy."""

import inspect
import io
import os
import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import optax
import pytest
from conftest import BLOG, DECAY
from matplotlib.collections import LineCollection, PathCollection, PolyCollection, QuadMesh
from matplotlib.contour import ContourSet
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from scipy import stats

import jaxgd
from jaxgd import plot
from jaxgd.plot.fonts import families_with

LINE = "a*x + b"
X = np.linspace(0, 4, 24)
WAVE = np.sin(3 * X) + 0.8 * np.sin(7 * X)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.fixture
def line(blog):
    return jaxgd.fit(LINE, *blog, init={"a": 1, "b": 1}, record=True)


def straight(params, x):
    return params["a"] * x + params["b"]


def artists(ax, kind):
    return [each for each in ax.collections if isinstance(each, kind)]


def dots(ax, index=0):
    return np.asarray(artists(ax, PathCollection)[index].get_offsets())


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def render(ax):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ax.figure.savefig(io.BytesIO(), format="png", dpi=40)


def contour_lines(ax):
    (lines,) = (each for each in artists(ax, ContourSet) if not each.filled)
    return zip(lines.levels, (path.vertices for path in lines.get_paths()), strict=True)


def line_mse(points, x, y):
    return np.mean((points[:, :1] * x + points[:, 1:] - y) ** 2, axis=1)


def test_a_fit_shows_the_data_the_line_its_band_and_the_residuals(blog):
    x, y = blog
    ax = jaxgd.fit("users ~ a*views + b", BLOG).plot()
    below, best = ax.figure.axes[1], np.polyfit(x, y, 1)
    assert (below.get_xlabel(), ax.get_ylabel()) == ("views", "users")
    np.testing.assert_array_equal(dots(ax), np.column_stack(blog))
    np.testing.assert_allclose(ax.lines[0].get_ydata(), np.polyval(best, ax.lines[0].get_xdata()))
    np.testing.assert_allclose(dots(below)[:, 1], y - np.polyval(best, x))

    at, edge = artists(ax, PolyCollection)[0].get_paths()[0].vertices.T
    spread = np.std(y - np.polyval(best, x), ddof=2) * np.sqrt((1 + (at - x.mean()) ** 2 / x.var()) / 8)
    np.testing.assert_allclose(np.abs(edge - np.polyval(best, at)), stats.t.ppf(0.975, 6) * spread)


def test_sigma_becomes_error_bars(blog):
    sigma = np.linspace(60, 90, 8)
    bars = artists(jaxgd.fit(LINE, *blog, sigma=sigma).plot(), LineCollection)[0].get_segments()
    np.testing.assert_allclose(np.ptp(np.array(bars)[:, :, 1], axis=1), 2 * sigma)


def test_errors_in_x_and_counts_have_bars(blog):
    bars = artists(jaxgd.fit(LINE, *blog, sigma=70, sigma_x=30).plot(), LineCollection)[1].get_segments()
    np.testing.assert_allclose(np.array(bars)[:, :, 0], blog[0][:, None] + [-30, 30])
    counts = np.array([3, 0, 4, 6, 9])
    bars = artists(jaxgd.fit(LINE, np.arange(5), counts, loss="poisson").plot(), LineCollection)[0].get_segments()
    np.testing.assert_allclose(stats.poisson.cdf(counts, np.array(bars)[:, 1, 1]), stats.norm.cdf(-1))


@pytest.mark.parametrize(
    ("x", "log_x", "scale"),
    [
        ([0, 0, 1, 3, 10, 30], None, "symlog"),
        ([0, 1, 2, 3, 4, 5], True, "symlog"),
        ([0, 1, 2, 4, 6, 8], None, "linear"),
    ],
)
def test_a_control_at_zero_stays_in_view_and_is_named(line, decaying, x, log_x, scale):
    assert line.plot(data=x, y=x).get_xscale() == "linear"
    decay = jaxgd.fit(DECAY, *decaying, init={"a": 3, "tau": 2, "c": 1})
    render(ax := decay.plot(data=x, y=np.arange(6), log_x=log_x, residuals=False))
    assert (ax.get_xscale(), dots(ax)[:, 0].tolist()) == (scale, x)
    assert ax.get_xlim()[0] < 0 == ax.lines[0].get_xdata()[0]
    assert [text.get_text() for text in ax.texts] == ["//"] * (scale == "symlog")
    assert "0" in [text.get_text() for text in ax.get_xticklabels()]


def test_dates_are_drawn_as_dates(blog):
    days = np.datetime64("2024-02-27") + 9 * np.arange(8)
    render(ax := jaxgd.fit(LINE, days, blog[1]).plot())
    np.testing.assert_array_equal(dots(ax)[:, 0], date2num(days))
    np.testing.assert_array_equal(ax.lines[0].get_xdata()[[0, -1]], date2num(days[[0, -1]]))
    assert "Apr" in [text.get_text() for text in ax.figure.axes[1].get_xticklabels()]


@pytest.mark.slow
def test_peaks_stand_on_the_baseline_and_a_constant_input_is_held(random):
    x = np.linspace(0, 10, 80)
    y = 3 * stats.norm.pdf(x, 3, 0.5) + 2 * stats.norm.pdf(x, 6, 1) + 14 + random.normal(0, 1e-4, 80)
    init = {"area1": 3, "center1": 3, "sigma1": 0.5, "area2": 2, "center2": 6, "sigma2": 1, "b": 2}
    fit = jaxgd.fit("y ~ gaussian(x) + gaussian(x) + b*dose", {"x": x, "y": y, "dose": 0 * x + 7}, init=init)
    (at, _), (_, first), (_, second), (_, baseline) = (line.get_data() for line in fit.plot().lines)
    expected = [3 * stats.norm.pdf(at, 3, 0.5), 2 * stats.norm.pdf(at, 6, 1), 0 * at]
    np.testing.assert_allclose([first, second, baseline], np.add(expected, 14), atol=1e-3)
    assert len(fit.plot(components=False).lines) == 1


def test_a_few_groups_share_axes_more_get_panels_and_too_many_are_refused(random):
    curves = np.arange(40)[:, None] * X + random.normal(size=(40, len(X)))
    fits = jaxgd.fit_many(LINE, X, curves)
    with pytest.raises(jaxgd.InputError, match="Up to 36"):
        fits.plot()
    assert legend(ax := fits.plot(which=[3, 5])) == ["curve 3", "curve 5"]
    np.testing.assert_array_equal(dots(ax, 1)[:, 1], curves[5])
    for at, panel in zip(range(7), fits.plot(which=range(7)).figure.axes, strict=True):
        x, y = panel.lines[0].get_data()
        np.testing.assert_allclose(y, np.polyval(np.polyfit(X, curves[at], 1), x), atol=1e-6)


def test_the_profile_of_a_line_is_a_v_and_its_region_an_ellipse(line, blog):
    known = stats.linregress(*blog)
    values, heights = plot.profiles(line, "b", "a").figure.axes[1].lines[0].get_data()
    np.testing.assert_allclose(heights, np.abs(values - known.slope) / known.stderr, atol=1e-4)
    ((_, outline),) = contour_lines(plot.region(line, levels=[0.9]))
    np.testing.assert_allclose(line_mse(outline, *blog), line.mse * (1 + stats.f.ppf(0.9, 2, 6) / 3), rtol=0.02)


def test_discounted_rows_are_marked_even_after_a_gap(random):
    y = 2 * X + random.uniform(-0.1, 0.1, len(X))
    y[[2, 9, 20]] += [np.nan, 5, -5]
    with pytest.warns(jaxgd.FitWarning):
        ax = jaxgd.fit(LINE, X, y, loss="huber", init={"a": 2, "b": 0}).plot()
    np.testing.assert_array_equal(dots(ax, 1)[:, 0], X[[9, 20]])


def test_a_million_rows_are_thinned_without_losing_a_single_spike(line, random):
    x, y = np.linspace(0, 3000, 10**6), random.normal(size=10**6)
    y[123_457] = 50
    shown = dots(line.plot(data=x, y=y, residuals=False))
    assert len(shown) < 100_000 and shown[:, 1].max() == 50


@pytest.mark.slow
def test_several_inputs_give_observed_against_predicted_and_array_entries_have_names(random):
    x = random.normal(size=(30, 2))
    y = x @ [1, 2] + random.normal(0, 0.1, 30)
    fit, best = jaxgd.fit(lambda x, w: x @ w, x, y, init={"w": np.zeros(2)}), np.linalg.lstsq(x, y)[0]
    np.testing.assert_allclose(dots(fit.plot()), np.column_stack([x @ best, y]))
    along, heights = plot.section(fit, "w[1]").lines[0].get_data()
    np.testing.assert_allclose(heights, np.mean((best[0] * x[:, 0] + along[:, None] * x[:, 1] - y) ** 2, axis=1))


@pytest.mark.slow
def test_a_function_that_mixes_rows_is_drawn_at_those_rows_only(blog):
    x, y = blog
    curve = jaxgd.fit(lambda x, a: a * jnp.cumsum(x), x, y).plot().lines[0]
    sums = np.cumsum(x)
    np.testing.assert_allclose(curve.get_xydata(), np.column_stack([x, sums * (sums @ y) / (sums @ sums)])[x.argsort()])


@pytest.mark.slow
def test_a_function_that_needs_its_whole_input_is_smooth_unless_it_takes_only_that_many_rows():
    y, offsets = X + WAVE, np.arange(len(X))
    x, curve = jaxgd.fit(lambda x, a: a * (x - x.min()) ** 2, X, y).plot().lines[0].get_data()
    np.testing.assert_allclose(curve, x**2 * (X**2 @ y) / np.sum(X**4), atol=1e-12)
    assert len(x) > 10 * len(X)
    np.testing.assert_array_equal(
        jaxgd.fit(lambda x, a: a * x + offsets, X, y + offsets).plot().lines[0].get_xdata(), X
    )


def test_a_diverged_fit_and_one_with_no_error_bars_can_still_be_drawn(blog):
    with pytest.warns(jaxgd.FitWarning):
        diverged, bare = jaxgd.fit(LINE, *blog, learning_rate=1e-3, record=True), jaxgd.fit(LINE, [0, 1], [1, 3])
    render(bare.plot())
    render(plot.history(diverged))
    render(ax := diverged.plot())
    assert "fit (diverged)" in legend(ax) and ax.get_ylim()[1] < 2 * blog[1].max()
    render(ax := plot.contours(diverged))
    assert 0 < ax.get_xlim()[0] < np.polyfit(*blog, 1)[0] < ax.get_xlim()[1] < 2


def test_a_loaded_fit_asks_for_data_and_takes_it(tmp_path, blog):
    jaxgd.fit("log(users) ~ a*views + b", BLOG).save(tmp_path / "fit.json")
    loaded = jaxgd.load(tmp_path / "fit.json")
    for picture in (plot.fit, plot.contours):
        with pytest.raises(jaxgd.InputError, match="loaded"):
            picture(loaded)
    np.testing.assert_allclose(dots(loaded.plot(data=BLOG))[:, 1], np.log(blog[1]))


def test_two_fits_share_one_panel_of_residuals(line):
    ax = Figure().subplots(1, 2)[0]
    assert line.plot(ax, label="_first") is line.plot(ax, label="second") is ax
    assert len(ax.figure.axes) == 3 and legend(ax) == ["_first", "second"]


def test_names_are_shown_as_typed(blog):
    x, y = "$\\nonsense{$ <b>", "=_[red]$x^$"
    fit = jaxgd.fit(f"`{y}` ~ a*`{x}` + b", dict(zip((x, y), blog, strict=True)))
    ax = fit.plot(label="_$^$", residuals=False)
    render(ax)
    assert (ax.get_xlabel(), ax.get_ylabel(), legend(ax)) == (x, y, ["_$^$"])


def test_japanese_names_find_their_glyphs_when_saved_later(blog):
    if not families_with(frozenset(map(ord, "閲覧"))):
        pytest.skip("no Japanese font is installed")
    fit = jaxgd.fit("利用者 ~ 傾き*閲覧 + b", {"閲覧": blog[0], "利用者": blog[1]})
    before = matplotlib.rcParams["font.family"].copy()
    render(fit.plot(label="ブログ"))
    assert matplotlib.rcParams["font.family"] == before


@pytest.mark.slow
def test_drawing_needs_no_display_whatever_the_backend():
    code = """
import sys, jaxgd
assert "matplotlib" not in sys.modules
from jaxgd.plot.canvas import axes_or_new
import io, matplotlib
axes_or_new(None).figure.savefig(io.BytesIO())
assert "matplotlib.pyplot" not in sys.modules and matplotlib.get_backend() == "TkAgg"
from matplotlib import pyplot
pyplot.switch_backend("agg")
assert axes_or_new(None).figure is pyplot.gcf()
"""
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"MPLBACKEND": "TkAgg", "DISPLAY": ""}, check=True)


def test_contours_lie_at_their_levels_and_carry_the_path(line, blog):
    ax = plot.contours(line, "b", "a", levels=[1e4, 1e5])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("b", "a")
    assert [text.get_text() for text in ax.texts] == ["10000", "1e5"]
    for level, points in contour_lines(ax):
        np.testing.assert_allclose(line_mse(points[:, ::-1], *blog), level, rtol=0.01)
    np.testing.assert_allclose(ax.lines[0].get_xydata()[[0, -1]], [[1, 1], np.polyfit(*blog, 1)[::-1]])


def test_changing_units_changes_only_the_units_of_the_view(blog):
    plain, scaled = (plot.contours(jaxgd.fit(LINE, blog[0] * kx, blog[1] * ky)) for kx, ky in [(1, 1), (1e9, 1e-12)])
    np.testing.assert_allclose(scaled.get_xlim(), np.multiply(plain.get_xlim(), 1e-21), rtol=1e-6)
    np.testing.assert_allclose(scaled.get_ylim(), np.multiply(plain.get_ylim(), 1e-12), rtol=1e-6)


def test_an_axis_far_from_zero_keeps_every_digit_of_its_offset(line):
    render(ax := plot.section(line, "b", ranges={"b": (1.7e9 + 0.300, 1.7e9 + 0.301)}))
    assert ax.xaxis.get_offset_text().get_text().endswith("+1700000000.3")


def test_a_descent_in_float32_is_drawn_without_warnings():
    run = jaxgd.descend(straight, {"a": 1, "b": 1}, X, WAVE, optax.sgd(0.1), max_steps=5, record=True)
    ax = plot.contours((straight, run, X, WAVE))
    np.testing.assert_allclose(line_mse(ax.lines[0].get_xydata(), X, WAVE), run.path.mse, rtol=1e-5)


def test_contours_of_large_data_are_those_of_all_its_rows(random):
    x = random.uniform(0, 1, 10_000)
    y = 3 * x + random.normal(size=len(x))
    for level, points in contour_lines(plot.contours(jaxgd.fit(LINE, x, y))):
        np.testing.assert_allclose(line_mse(points[::20], x, y), level, rtol=0.01)


def test_a_path_on_the_surface_is_at_the_height_of_the_mse(line, blog):
    render(ax := plot.surface(line))
    a, b, height = ax.lines[0].get_data_3d()
    np.testing.assert_allclose(height, line_mse(np.column_stack([a, b]), *blog))


def test_the_runs_of_a_vmap_are_drawn_one_by_one_up_to_their_own_last_step(float64):
    starts = {"a": np.array([0.0, 3.0]), "b": np.array([0.1, -2.0])}
    runs = jax.vmap(lambda w: jaxgd.descend(straight, w, X, WAVE, optax.sgd(0.1), gtol=0.1, max_steps=99, record=True))(
        starts
    )
    histories = plot.history(runs).lines
    paths = plot.contours((straight, {"a": 0, "b": 0}, X, WAVE), paths=runs).lines[:4:2]
    for history, path, steps in zip(histories, paths, runs.steps, strict=True):
        assert len(history.get_ydata()) == steps + 1 < 100
        np.testing.assert_allclose(history.get_ydata(), line_mse(path.get_xydata(), X, WAVE))


def test_each_minimum_is_a_curve_and_has_its_own_basin():
    fit = jaxgd.fit("a*sin(w*x)", X, WAVE, init=[{"a": 1, "w": 3}, {"a": 1, "w": 7}], starts=2)
    for curve, minimum in zip(plot.minima(fit).lines, fit.minima, strict=True):
        x, y = curve.get_data()
        np.testing.assert_allclose(y, minimum.params["a"] * np.sin(minimum.params["w"] * x), atol=1e-12)
    ax = plot.basins(fit, "w", "a", ranges={"w": (3, 7), "a": (0.8, 1)}, side=2)
    np.testing.assert_array_equal(artists(ax, QuadMesh)[0].get_array(), [[0, 1], [0, 1]])


@pytest.mark.slow
def test_basins_of_the_core_count_starts_that_diverged_apart(float64):
    def root(params, x):
        return jnp.sqrt(params["a"]) * x + params["b"]

    starts = {"a": np.array([-1.0, 1, 2, 3, -2]), "b": np.arange(5.0)}
    run = jax.vmap(lambda w: jaxgd.descend(root, w, X, X + WAVE))(starts)
    lowest = f"MSE {line_mse(np.polyfit(X, X + WAVE, 1)[None], X, X + WAVE)[0]:.3g}"
    assert legend(plot.basins(run, starts=starts))[:2] == [f"{lowest}: 3 starts", "not converged: 2 starts"]
    ax = plot.basins((root, {"a": 1, "b": 0}, X, X + WAVE), ranges={"a": (-1, 3)}, side=4)
    assert legend(ax)[:2] == [f"{lowest}: 12 starts", "not converged: 4 starts"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: plot.contours(fit, "c"), "not among the free parameters, a and b"),
        (lambda fit: plot.contours(fit, "a", "a"), "each once"),
        (lambda fit: plot.contours(fit, ranges={"a": (1, 0)}), "in that order"),
        (lambda fit: plot.contours(fit, levels=5), "list of MSEs"),
        (lambda fit: plot.surface(fit, ax=Figure().subplots()), "3-D axes"),
        (lambda fit: plot.basins(fit, starts={"a": [1]}), "Run from vmap"),
        (lambda fit: plot.history(jaxgd.fit(LINE, X, X + WAVE)), "record=True"),
        (lambda fit: plot.fit([fit]), "takes a Fit"),
        (lambda fit: fit.plot(data=X), "y="),
    ],
)
def test_a_request_that_cannot_be_drawn_gets_a_reason(line, call, message):
    with pytest.raises(jaxgd.InputError, match=message) as raised:
        call(line)
    assert raised.value.code


@pytest.mark.parametrize("name", sorted(set(plot.__all__) - {"COLOURS"}))
def test_help_describes_each_argument_and_the_result(name):
    function = getattr(plot, name)
    described = [line.strip().lstrip("*").split(":")[0] for line in function.__doc__.splitlines() if ":" in line]
    assert {*inspect.signature(function).parameters, "Returns"} <= set(described)


@pytest.mark.slow
def test_complex_data_lie_on_the_semicircle_of_a_nyquist_plot(random):
    w = np.geomspace(0.01, 100, 30)
    z = 4 / (1 + 2j * w) + random.normal(0, 1e-4, 30)
    ax = jaxgd.fit(lambda w, r, tau: r / (1 + 1j * w * tau), w, z, init={"r": 3, "tau": 1}).plot()
    np.testing.assert_array_equal(dots(ax), np.column_stack([z.real, -z.imag]))
    curve = ax.lines[0].get_xydata()
    np.testing.assert_allclose(np.hypot(*((curve[1:] + curve[:-1]) / 2 - [2, 0]).T), 2, rtol=1e-3)


@pytest.mark.slow
def test_each_output_has_its_points_and_its_curve():
    y = np.column_stack([2 * X + WAVE, WAVE - X])
    ax = jaxgd.fit(lambda x, a, b: jnp.stack([a * x, b * x], -1), X, y).plot()
    for at, (x, curve) in enumerate(line.get_data() for line in ax.lines):
        np.testing.assert_array_equal(dots(ax, at)[:, 1], y[:, at])
        np.testing.assert_allclose(curve, x * (X @ y[:, at]) / (X @ X))
    assert legend(ax) == ["output 0", "output 1"]


def test_an_image_is_drawn_beside_its_fit_and_its_residuals_with_its_gaps(random):
    u, v = np.meshgrid(np.arange(9.0), np.arange(7.0))
    image = 2 * u * v + random.normal(size=u.shape)
    image[2, 3] = np.nan
    with pytest.warns(jaxgd.FitWarning):
        fit = jaxgd.fit(lambda xy, a: a * xy[0] * xy[1], (u, v), image)
    model = u * v * np.nansum(u * v * image) / np.sum((u * v)[~np.isnan(image)] ** 2) + 0 * image
    for ax, expected in zip(fit.plot().figure.axes[:3], (image, model, image - model), strict=True):
        np.testing.assert_allclose(artists(ax, QuadMesh)[0].get_array().filled(np.nan), expected)
