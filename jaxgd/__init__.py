"""Fit models to data by gradient descent on JAX, with no learning rate and no starting guess."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxgd.errors import FitWarning, InputError

__version__ = "0.1.0"

# Names load on first use, so that `jaxgd --help` does not wait for JAX.
_HOMES = {
    "Fit": "result",
    "Fits": "results",
    "Run": "core.descend",
    "Status": "core.status",
    "check_gradient": "core.gradient_check",
    "descend": "core.descend",
    "fit": "api",
    "fit_many": "api_many",
    "load": "result",
    "mse": "core.objective",
    "read_table": "io.tables",
}

if TYPE_CHECKING:
    from jaxgd import plot
    from jaxgd.api import fit
    from jaxgd.api_many import fit_many
    from jaxgd.core.descend import Run, descend
    from jaxgd.core.gradient_check import check_gradient
    from jaxgd.core.objective import mse
    from jaxgd.core.status import Status
    from jaxgd.io.tables import read_table
    from jaxgd.result import Fit, load
    from jaxgd.results import Fits

__all__ = [
    "Fit",
    "FitWarning",
    "Fits",
    "InputError",
    "Run",
    "Status",
    "check_gradient",
    "descend",
    "fit",
    "fit_many",
    "load",
    "mse",
    "plot",
    "read_table",
]


def __getattr__(name: str) -> Any:
    if name == "plot":
        return importlib.import_module("jaxgd.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxgd' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"jaxgd.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
