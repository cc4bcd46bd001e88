"""`curve_fit`, with SciPy's signature, meanings and results, as a thin layer over `fit`.

`arguments` translates SciPy's arguments, `losses` expresses its robust losses in terms of ours, and `covariance`
computes `pcov` by its conventions. The descent and the search are those of `fit`.
"""

from jaxgd.scipy_compat.interface import curve_fit

__all__ = ["curve_fit"]
