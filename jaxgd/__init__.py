"""Fit models to data by gradient descent on JAX, with no learning rate and no starting guess.

`fit` fits one curve and `fit_many` a batch. `compare` weighs fits against each other, `load` reads a saved one, and
`curve_fit` stands in for SciPy's. `descend` is the bare loop for any JAX model, and `plot` draws fits and descents.
"""

import importlib
from typing import TYPE_CHECKING, Any

from jaxgd.errors import FitWarning, InputError
from jaxgd.messages import Message

__version__ = "0.2.0"

__all__ = [
    "Fit",
    "FitWarning",
    "Fits",
    "GradientCheck",
    "InputError",
    "Interval",
    "Message",
    "Minimum",
    "Path",
    "Peak",
    "Quantity",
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

# The module of each name that is imported on first use, so that `jaxgd --help` does not wait for JAX.
_MODULES = {
    "Fit": "jaxgd.results.fit",
    "Fits": "jaxgd.results.fits",
    "GradientCheck": "jaxgd.core.gradient_check",
    "Interval": "jaxgd.inference.quantities",
    "Minimum": "jaxgd.results.fit",
    "Path": "jaxgd.core.path",
    "Peak": "jaxgd.inference.quantities",
    "Quantity": "jaxgd.inference.quantities",
    "Run": "jaxgd.core.descend",
    "Status": "jaxgd.core.status",
    "check_gradient": "jaxgd.core.gradient_check",
    "compare": "jaxgd.api",
    "curve_fit": "jaxgd.scipy_compat",
    "descend": "jaxgd.core.descend",
    "fit": "jaxgd.api",
    "fit_many": "jaxgd.api",
    "load": "jaxgd.api",
    "mse": "jaxgd.core.objective",
    "read_table": "jaxgd.data.tables",
}

# A type checker sees plain imports. If it saw `__getattr__`, it would accept any misspelt name.
if TYPE_CHECKING:
    from jaxgd import plot
    from jaxgd.api import compare, fit, fit_many, load
    from jaxgd.core.descend import Run, descend
    from jaxgd.core.gradient_check import GradientCheck, check_gradient
    from jaxgd.core.objective import mse
    from jaxgd.core.path import Path
    from jaxgd.core.status import Status
    from jaxgd.data.tables import read_table
    from jaxgd.inference.quantities import Interval, Peak, Quantity
    from jaxgd.results.fit import Fit, Minimum
    from jaxgd.results.fits import Fits
    from jaxgd.scipy_compat import curve_fit
else:

    def __getattr__(name: str) -> Any:
        if name == "plot":
            return importlib.import_module("jaxgd.plot")
        if name not in _MODULES:
            raise AttributeError(f"module 'jaxgd' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(_MODULES[name]), name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
