"""Shared paths and fixtures."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
REFERENCE = Path(os.environ.get("JAXGD_REFERENCE", ROOT.parent / "shared" / "reference"))
BLOG = ROOT / "experiments" / "data" / "blog.csv"


def reference_cases(*folders):
    """Pytest parameters for the reference problems, each with the `path` of its table, or one skip if they are absent."""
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
