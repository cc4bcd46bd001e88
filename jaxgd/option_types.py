"""The types of the keyword arguments of `fit` and `fit_many`, for editors and type checkers.

This module imports neither JAX nor any other part of jaxgd.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

from numpy.typing import ArrayLike

# Plain least squares, one of three robust losses, or the Poisson deviance for counts.
LossName: TypeAlias = Literal["squared", "huber", "soft_l1", "cauchy", "poisson"]

# The starting values of one descent, by parameter name. Those that are left out are searched for.
Start: TypeAlias = Mapping[str, ArrayLike]
# One start, or several.
Init: TypeAlias = Start | Sequence[Start]

# From a parameter's name, or a pattern such as "area*", to the pair (low, high). None leaves a side open.
Bounds: TypeAlias = Mapping[str, Sequence[ArrayLike | None] | ArrayLike]

# From a parameter's name to its value, or to a formula such as "2*s1" that ties it to other parameters.
Fixed: TypeAlias = Mapping[str, ArrayLike | str]

# One rate for all the parameters, or one for each by name.
LearningRate: TypeAlias = float | Mapping[str, ArrayLike]

# The names or patterns of the parameters that have one value for all the curves. "*" stands for every parameter.
Shared: TypeAlias = str | Sequence[str]

# For `sigma` and `weights`: the name of a column, one number, or an array.
Noise: TypeAlias = str | ArrayLike
# For `sigma_x`: the same, by the name of the input if there are several.
InputNoise: TypeAlias = Noise | Mapping[str, Noise]

# A test of columns such as "(x > 1) & (x < 5)", or True or False for each row.
Where: TypeAlias = str | ArrayLike
