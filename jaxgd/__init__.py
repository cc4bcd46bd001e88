"""Fit models to data by gradient descent on JAX, with no learning rate and no starting guess."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxgd.errors import FitWarning, InputError

__version__ = "0.2.0"

# Names load on first use, so that `jaxgd --help` does not wait for JAX.
_HOMES = {
    "Fit": "results.fit",
    "Fits": "results.fits",
    "Run": "core.descend",
    "Status": "core.status",
    "check_gradient": "core.gradient_check",
    "compare": "api",
    "curve_fit": "scipy_compat",
    "descend": "core.descend",
    "fit": "api",
    "fit_many": "api",
    "load": "api",
    "mse": "core.objective",
    "read_table": "data.tables",
}

if TYPE_CHECKING:
    from jaxgd import plot
    from jaxgd.api import compare, fit, fit_many, load
    from jaxgd.core.descend import Run, descend
    from jaxgd.core.gradient_check import check_gradient
    from jaxgd.core.objective import mse
    from jaxgd.core.status import Status
    from jaxgd.data.tables import read_table
    from jaxgd.results.fit import Fit
    from jaxgd.results.fits import Fits
    from jaxgd.scipy_compat import curve_fit

__all__ = [
    "Fit",
    "FitWarning",
    "Fits",
    "InputError",
    "Run",
    "Status",
    "check_gradient",
    "compare",
    "curve_fit",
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
