"""Special functions for JAX in float64, where JAX has none or an inaccurate one. All work elementwise.

Each stays in one piece in a jaxpr, so a model's graph has one node for it and its derivative is a closed form. Each is
computed in real arithmetic with no loop or lookup table, which XLA vectorises.
"""

from jaxgd.model.special.bessel import j0, j1
from jaxgd.model.special.faddeeva import NARROWEST_WIDTH, erfcx, voigt_profile
from jaxgd.model.special.logarithms import NAME_PREFIX, log2, log10

__all__ = ["NAME_PREFIX", "NARROWEST_WIDTH", "erfcx", "j0", "j1", "log2", "log10", "voigt_profile"]
