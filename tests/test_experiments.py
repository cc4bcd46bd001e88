"""Each experiment runs as a user runs it, and prints an answer that agrees with one worked out here in NumPy."""

import re
import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT
from matplotlib.image import imread
from scipy.optimize import least_squares

pytestmark = pytest.mark.slow


@pytest.fixture
def experiment(tmp_path):
    """Runs one, checks that it saved a picture and warned of nothing, and returns a look-up of its lines."""

    def run(name):
        command = [sys.executable, ROOT / "experiments" / f"{name}.py", "--out", tmp_path / "out"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", check=False)
        assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
        assert imread(tmp_path / "out" / f"{name}.png")[..., :3].std() > 0.05
        return lambda start: next(line for line in done.stdout.splitlines() if line.startswith(start))[len(start) :]

    return run


def numbers(text):
    return [float(word) for word in re.findall(r"[-+]?\d+(?:\.\d+)?(?:e[-+]\d+)?", text)]


def mse(w, x, y):
    return np.mean((w[0] * x + w[1] - y) ** 2)


def gradient(w, x, y):
    error = w[0] * x + w[1] - y
    return np.array([2 * np.mean(error * x), 2 * np.mean(error)])


def test_blog_regression_gives_the_published_numbers_and_the_least_squares_line(experiment, blog):
    line = experiment("blog_regression")
    assert numbers(line("hand-tuned rates")) == [5950, 0.617423, -130.705293, 71.26]
    steps, *default = numbers(line("default rule"))
    assert steps <= 10
    for found in (default, numbers(line("closed form"))):
        assert found[:2] == pytest.approx(np.polyfit(*blog, 1), abs=1e-6)


def test_gradient_check_passes_the_right_derivation_and_explains_the_others(experiment, blog):
    line = experiment("gradient_check")
    for method in ("autodiff", "differences"):
        assert numbers(line(method)) == pytest.approx(gradient([1, 1], *blog))
    assert "matches" in line("2·mean:")
    assert f"constant factor of {len(blog[0]) // 2}" in line("sum:")
    assert "for a is wrong" in line("x forgotten:")


def test_local_minima_finds_several_for_a_wave_and_one_for_a_line(experiment):
    line = experiment("local_minima")
    x = np.linspace(0, 4, 24)
    y = np.sin(3 * x) + np.random.default_rng(0).normal(0, 0.1, len(x))
    scan = np.mean((np.sin(np.linspace(-0.4, 8.4, 2000)[:, None] * x) - y) ** 2, axis=1)
    _, minima, _, lowest, _ = numbers(line("One parameter"))
    assert minima == np.sum((scan[1:-1] < scan[:-2]) & (scan[1:-1] < scan[2:]))
    assert lowest == pytest.approx(scan.min(), abs=1e-4)

    starts, minima, best, _, frequency = numbers(line("Two parameters"))
    assert starts >= 10_000 and minima > 2 and 0 < best < starts
    assert frequency == pytest.approx(least_squares(lambda w: np.sin(w[0] * x + w[1]) - y, [3, 0]).x[0], abs=2e-4)

    starts, minima, best, _, *params = numbers(line("Straight line"))
    assert (minima, best) == (1, starts)
    assert params == pytest.approx(np.polyfit(x, y, 1), abs=1e-4)


def test_learning_rates_measures_the_edge_that_the_curvature_predicts(experiment, blog):
    line = experiment("learning_rates")
    design = np.vander(blog[0] / 1000, 2)
    edge = 2 / np.linalg.eigvalsh(2 * design.T @ design / len(design)).max()
    predicted, stable, unstable = numbers(line("Edge of stability"))
    assert predicted == pytest.approx(edge, abs=1e-4)
    assert 0.98 * edge < stable < edge < unstable < 1.02 * edge
    small, right, large = (numbers(line(name)) for name in ("too small", "right", "too large"))
    assert small[2] > 10 * right[2] and large[1] > 1e100


def test_error_slices_moves_against_the_slope_and_shows_two_different_updates(experiment, blog):
    line, data = experiment("error_slices"), (blog[0] / 1000, blog[1] / 1000)
    for opening, point, axis in [("a = 0.4", [0.4, -1], 0), ("a = 1.6", [1.6, -1], 0), ("b = 0 ", [1, 0], 1)]:
        slope, before, after = numbers(line(f"At {opening}"))
        assert (slope, before) == pytest.approx((gradient(point, *data)[axis], mse(point, *data)), abs=1e-4)
        assert after < before and ("decrease" in line(f"At {opening}")) == (slope > 0)
    a, b = [1, -1] - 0.2 * gradient([1, -1], *data)
    assert numbers(line("together"))[:2] == pytest.approx([a, b], abs=1e-4)
    later = -1 - 0.2 * gradient([a, -1], *data)[1]
    assert numbers(line("one after the other"))[:2] == pytest.approx([a, later], abs=1e-4)


def test_epidemic_finds_the_rates_within_their_errors(experiment):
    line = experiment("epidemic")
    for name in ("infection", "recovery", "first"):
        value, error, true = numbers(line(name))
        assert abs(value - true) < 3 * error < true


def test_optimizers_counts_the_steps_that_a_numpy_loop_takes(experiment, blog):
    line = experiment("optimizers")
    goal = mse(np.polyfit(*blog, 1), *blog) * (1 + 1e-6)
    for name, rates, momentum in [("per-parameter rates", np.array([2e-7, 2e-3]), 0), ("momentum", 8e-7, 0.998)]:
        w, velocity, steps = np.ones(2), 0, 0
        while mse(w, *blog) > goal:
            velocity = momentum * velocity + gradient(w, *blog)
            w, steps = w - rates * velocity, steps + 1
        assert numbers(line(name))[0] == pytest.approx(steps, abs=1)
    assert numbers(line("default"))[0] <= 10 and numbers(line("L-BFGS"))[0] < 100 < numbers(line("Adam"))[0]
    assert "not reached" in line("plain descent")


def test_neural_network_learns_the_curve_down_to_the_noise_with_every_rule(experiment):
    line = experiment("neural_network")
    found = {name: numbers(line(name)) for name in ("default", "L-BFGS", "Adam", "minibatch Adam")}
    for final, error, _ in found.values():
        assert 0.7 * 0.05**2 < final < 2 * 0.05**2 and error < 0.05
    assert found["default"][2] < found["Adam"][2]


def test_enzyme_variants_share_a_k_whose_interval_is_lopsided(experiment):
    line = experiment("enzyme_variants")
    x, y = np.loadtxt(ROOT / "experiments" / "data" / "enzymes.csv", delimiter=",", skiprows=1, usecols=(1, 2)).T

    def rss(k):
        return np.linalg.lstsq((x / (k + x))[:10, None], y.reshape(3, 10).T)[1].sum()

    (k,), (low, high) = numbers(line("K:")), numbers(line("profile:"))
    assert numbers(line("K shared:"))[:2] == pytest.approx([rss(k), 26], abs=1e-3)
    assert [rss(low), rss(high)] == pytest.approx([rss(k) * (1 + 2.0555**2 / 26)] * 2, rel=1e-4)
    assert high - k > 1.3 * (k - low)
