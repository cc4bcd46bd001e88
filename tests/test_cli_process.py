"""What only a whole process shows: imports, the compilation cache, signals and pipes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BLOG

import jaxgd
from jaxgd.runtime import disk_cache

pytestmark = pytest.mark.slow

SAVED = Path(__file__).parent / "saved" / "format-1.json"


@pytest.fixture
def start(tmp_path):
    def start(*arguments, python=(), **settings):
        inherited = {name: value for name, value in os.environ.items() if "CACHE" not in name}
        return subprocess.Popen(
            [sys.executable, *python, "-m", "jaxgd", *map(str, arguments)],
            env=inherited | {"XDG_CACHE_HOME": str(tmp_path)} | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


def imports_of(start, *arguments):
    out, err = start(*arguments, python=["-X", "importtime"]).communicate()
    return out, {line.split("|")[-1].strip().split(".")[0] for line in err.splitlines()}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["--help"], "Examples"), (["fit", "--help"], "Examples"), (["--version"], jaxgd.__version__)],
)
def test_help_imports_no_jax(start, arguments, words):
    out, modules = imports_of(start, *arguments)
    assert words in out
    assert "typer" in modules
    assert not modules & {"jax", "numpy"}


def test_a_plain_fit_imports_only_what_it_needs(start):
    out, modules = imports_of(start, "fit", BLOG, "users ~ views")
    assert "Converged" in out
    assert not modules & {"optax", "scipy", "matplotlib"}


def test_the_cache_is_private_and_mends_itself_in_silence(start, tmp_path):
    first = start("predict", SAVED, BLOG).communicate()
    entries = list((tmp_path / "jaxgd").iterdir())
    assert (first[1], bool(entries), (tmp_path / "jaxgd").stat().st_mode & 0o777) == ("", True, 0o700)
    for entry in entries:
        entry.write_bytes(b"damaged")
    assert start("predict", SAVED, BLOG).communicate() == first
    assert all(entry.read_bytes() != b"damaged" for entry in (tmp_path / "jaxgd").iterdir())


def test_the_users_own_cache_wins(start, tmp_path):
    start("predict", SAVED, BLOG, JAX_COMPILATION_CACHE_DIR=str(tmp_path / "own")).communicate()
    assert not (tmp_path / "jaxgd").exists()


def test_the_cache_drops_its_oldest_entries(tmp_path):
    for age in range(4):
        (entry := tmp_path / f"{age}-cache").write_bytes(bytes(100))
        os.utime(entry, (1e9 - age, 1e9 - age))
    disk_cache.trim(tmp_path, 250)
    assert sorted(os.listdir(tmp_path)) == ["0-cache", "1-cache"]


def test_a_closed_pipe_and_an_unusable_cache_folder_are_quiet(start):
    with start("predict", SAVED, BLOG, XDG_CACHE_HOME=str(BLOG)) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


def test_ctrl_c_is_quiet(start, tmp_path):
    os.mkfifo(pipe := tmp_path / "slow.csv")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a child inherits an ignored signal
    process = start("fit", pipe, "y ~ x", "--save", tmp_path / "fit.json")
    signal.signal(signal.SIGINT, before)
    with open(pipe, "w"):  # opens once the command is reading
        process.send_signal(signal.SIGINT)
    assert (process.communicate(), process.returncode) == (("", ""), 130)
    assert not (tmp_path / "fit.json").exists()
