"""All that depends on the kind of noise.

`base.Likelihood` is the interface, and each kind of noise is a file. No other folder asks which one it has.
"""

from jaxgd.likelihood.base import Likelihood
from jaxgd.likelihood.normal import NORMAL
from jaxgd.likelihood.poisson import POISSON
from jaxgd.likelihood.robust import CAUCHY, HUBER, SOFT_L1

# By the name that the option `loss` takes.
LIKELIHOODS: dict[str, Likelihood] = {each.name: each for each in (NORMAL, HUBER, SOFT_L1, CAUCHY, POISSON)}

__all__ = ["CAUCHY", "LIKELIHOODS", "NORMAL", "Likelihood"]
