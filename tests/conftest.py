"""Shared paths and fixtures."""

import json
import os
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
REFERENCE = Path(os.environ.get("JAXGD_REFERENCE", ROOT.parent / "shared" / "reference"))
BLOG = ROOT / "experiments" / "data" / "blog.csv"


def pytest_configure(config):
    """One cache of compiled code for the whole run, and never the user's. Workers and subprocesses inherit it.

    It begins empty, unless JAXGD_TEST_CACHE names a folder that several runs share.
    """
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job is started deaf to Ctrl-C
    if not hasattr(config, "workerinput"):
        folder, environment = tempfile.TemporaryDirectory(ignore_cleanup_errors=True), pytest.MonkeyPatch()
        environment.setenv("XDG_CACHE_HOME", os.environ.get("JAXGD_TEST_CACHE", folder.name))
        environment.delenv("JAXGD_CACHE", raising=False)
        environment.setenv("OPENBLAS_NUM_THREADS", "1")  # the workers have the cores
        config.add_cleanup(folder.cleanup)
        config.add_cleanup(environment.undo)


def reference_cases(*folders):
    """Pytest parameters for the reference problems, each with its table's `path`, or a skip if they are absent."""
    if not REFERENCE.is_dir():
        reason = f"no reference problems in {REFERENCE}: set JAXGD_REFERENCE to their folder"
        return [pytest.param(None, marks=pytest.mark.skip(reason=reason))]
    return [
        pytest.param({**case, "path": REFERENCE / folder / f"{case['name']}.csv"}, id=case["name"])
        for folder in folders
        for case in json.loads((REFERENCE / folder / "cases.json").read_text())
    ]


@pytest.fixture
def blog():
    """Views and users."""
    return tuple(np.loadtxt(BLOG, delimiter=",", skiprows=1).T)


@pytest.fixture
def random():
    return np.random.default_rng(1)


@pytest.fixture
def float64():
    import jax

    with jax.enable_x64(True):
        yield


_COMPILED = []


@pytest.fixture
def compilations():
    """A list that grows by one whenever JAX compiles."""
    import jax

    if not _COMPILED:
        _COMPILED.append([])
        jax.monitoring.register_event_duration_secs_listener(
            lambda event, seconds, **_: event.endswith("backend_compile_duration") and _COMPILED[0].append(seconds)
        )
    _COMPILED[0].clear()
    return _COMPILED[0]


# Models that many tests share, since each new one takes a second or two to compile.
LINE, DECAY, PEAK, WAVE = "a*x + b", "a*exp(-x/tau) + c", "a*exp(-(x - m)**2/(2*s**2)) + c", "a*sin(w*x + phi) + c"


def decay(x, a, tau, c):
    return a * np.exp(-x / tau) + c


def peak(x, a, m, s, c):
    return a * np.exp(-((x - m) ** 2) / (2 * s**2)) + c


@pytest.fixture
def decaying(random):
    """A noisy decay with a = 3, tau = 2 and c = 1."""
    x = np.linspace(0, 10, 50)
    return x, decay(x, 3, 2, 1) + 0.05 * random.normal(size=50)
