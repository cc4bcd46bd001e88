"""A fit does not depend on what the caller does around it: arrays, JAX's settings, processes and the cache."""

import functools
import os
import pickle
import subprocess
import sys

import jax
import numpy as np
import pytest
from conftest import DECAY, LINE

import jaxgd

pytestmark = pytest.mark.slow

INIT = {"a": 2, "tau": 1, "c": 0}
FORKING = """
import multiprocessing, jaxgd
def slope():
    return jaxgd.fit("a*x + b", [0, 1, 2, 3], [1, 3.1, 4.9, 7]).params["a"]
slope()
with multiprocessing.get_context("fork").Pool(1) as pool:
    try:
        pool.apply_async(slope).get(60)
    except RuntimeError as error:
        print(error)
"""
# Each source is a module of the same name, as after an edit between two runs.
EDITED = """
import sys, numpy as np, jax.numpy as jnp, jaxgd
x = np.linspace(1, 2, 20)
for source in sys.argv[1:]:
    exec(source)
    print(jaxgd.fit(model, x, 6 * x + np.sin(40 * x) / 100).params["a"])
"""


def run(script, *arguments, **environment):
    command = [sys.executable, "-W", "ignore", "-c", script, *arguments]
    return subprocess.check_output(command, env=os.environ | environment, text=True, timeout=300)


@pytest.mark.parametrize("shape", [(50,), (70_000,), (3, 50)], ids=["short", "long", "many"])
def test_results_outlast_the_callers_arrays(shape, random):
    x, sigma = np.linspace(0, 10, shape[-1]), random.uniform(0.1, 0.2, shape)
    y = 2 * x + sigma * random.normal(size=shape)
    kept, result = (x.copy(), y.copy(), sigma.copy()), (jaxgd.fit_many if y.ndim > 1 else jaxgd.fit)
    result = result(LINE, x, y, sigma=sigma)
    x[:], y[:], sigma[:] = 1, 2, 3
    jaxgd.fit(LINE, kept[0], random.normal(size=len(x)) - kept[0])
    fit, (x, y, sigma) = result[-1] if y.ndim > 1 else result, (np.atleast_2d(each)[-1] for each in kept)
    line = np.polyval(np.polyfit(x, y, 1, w=1 / sigma), x)
    np.testing.assert_allclose(fit.residuals, y - line, atol=1e-6)
    np.testing.assert_allclose(fit.interval(kind="prediction"), fit.interval(x, kind="prediction", sigma=sigma))


SETTINGS = {
    "debug_nans": functools.partial(jax.debug_nans, True),
    "debug_infs": functools.partial(jax.debug_infs, True),
    "disable_jit": jax.disable_jit,
    "set_mesh": lambda: jax.set_mesh(jax.make_mesh((1,), ("batch",))),
    "transfer_guard": functools.partial(jax.transfer_guard, "disallow"),
}


@pytest.mark.parametrize("setting", SETTINGS)
def test_the_callers_jax_settings_change_nothing(setting, decaying):
    def answers(x, y):
        search, many = jaxgd.fit(DECAY, x, y), jaxgd.fit_many(DECAY, x, [y, 2 * y], init=INIT)
        function = jaxgd.fit(lambda x, a, tau, c: a * jax.numpy.exp(-x / tau) + c, x, y, init=INIT)
        return np.hstack([*search.interval(x), *many.params.values(), function.predict(x)])

    with SETTINGS[setting]():
        found = answers(*decaying)
    np.testing.assert_array_equal(found, answers(*decaying))


def test_a_batch_can_be_pickled(decaying):
    x, y = decaying
    table = {"x": np.tile(x, 2), "y": np.hstack([y, 2 * y]), "run": np.repeat(["A", "B"], 50)}
    fits = jaxgd.fit_many(DECAY, table, by="run", init=INIT)
    back = pickle.loads(pickle.dumps(fits))
    assert back.to_frame().equals(fits.to_frame())
    np.testing.assert_array_equal(back[1].interval(x), fits[1].interval(x))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_forked_worker_is_told_what_to_do_and_does_not_hang():
    assert "spawn" in run(FORKING)


def test_the_disk_cache_is_never_stale_after_an_edit(tmp_path):
    sources = "def model(x, a): return a*x*k\nk = {}", "def model(x, a): return a*x*jnp.full(20, k)\nk = {}"
    before = [sources[0].format(1.0), sources[1].format(1.0), "model = lambda x, a: a*(x + 3*x)"]
    after = [sources[0].format(2.0), sources[1].format(3.0), "model = lambda x, a: a*(x - 3*x)"]
    for edit, slopes in (before, [6, 6, 1.5]), (after, [3, 2, -3]):
        found = run(EDITED, *edit, XDG_CACHE_HOME=str(tmp_path)).split()
        assert list(map(float, found)) == pytest.approx(slopes, rel=1e-3) and any((tmp_path / "jaxgd").iterdir())


def test_with_the_cache_off_nothing_is_written(tmp_path):
    found = run(EDITED, "model = 'a*x'", XDG_CACHE_HOME=str(tmp_path), JAXGD_CACHE="0")
    assert float(found) == pytest.approx(6, rel=1e-3) and not any(tmp_path.iterdir())


LIBRARY_CALLS = """
import jax, jax.numpy as jnp, numpy as np, jaxgd
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, seconds, **_: event.endswith("backend_compile_duration") and compiled.append(seconds)
)
x = np.linspace(-1, 1, 40)
basis = np.polynomial.legendre.legvander(x, 13)
wide = jaxgd.fit(lambda basis, w: basis @ w, basis, np.exp(x), init={"w": np.zeros(14)})
def solved(x, a):
    return jnp.linalg.solve(jnp.array([[a, 1.0], [0.0, 2.0]]), jnp.stack([x, x]))[0]
print(wide.params["w"][0], jaxgd.fit(solved, x, x / 6, init={"a": 2}).params["a"], len(compiled))
"""


def test_kept_code_that_calls_lapack_runs_in_a_fresh_process(tmp_path):
    first, second = (run(LIBRARY_CALLS, XDG_CACHE_HOME=str(tmp_path)).split() for _ in range(2))
    assert list(map(float, second[:2])) == pytest.approx([np.sinh(1), 3])
    assert first[:2] == second[:2] and int(second[2]) < int(first[2])
