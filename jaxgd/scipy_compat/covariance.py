"""`pcov` by SciPy's conventions.

    pcov = s² (JᵀJ)⁺

J is the (points, p) Jacobian of the residuals in units of sigma. s² is 1 with `absolute_sigma`, and otherwise the sum
of squares over the degrees of freedom. This is usually `Fit.covariance`, but differs from it in three cases:

- SciPy takes no notice of a parameter that lies on its bound.
- Under a robust loss it scales each row of J, where `fit` uses Huber's variance of an M-estimate.
- With `absolute_sigma` and no sigma, it takes the noise to be 1.
"""

from typing import Any

import numpy as np

from jaxgd.likelihood import NORMAL
from jaxgd.numerics import principal_axes
from jaxgd.results.fit import Fit, internals
from jaxgd.runtime.evaluate import jacobian_at

# A singular value below this fraction of the largest is rounding error. It is the default of `np.linalg.pinv`.
_SCIPY_RANK_TOLERANCE = 1e-15


def scipy_covariance(fit: Fit, row_factors: np.ndarray | None, absolute_sigma: bool) -> np.ndarray:
    """Return the (p, p) covariance, which is infinite if the data does not determine the parameters or the noise.

    `row_factors` are the (points,) factors on the rows of J under a robust loss, or None for plain least squares.
    """
    size = len(fit.params)
    estimate = internals(fit).estimate
    variance = NORMAL.noise_variance(fit.rss, fit.n - size, absolute_sigma)
    if estimate.undetermined.any() or variance == np.inf:
        return np.full((size, size), np.inf)
    problem: Any = internals(fit).problem
    is_on_a_bound = np.any((estimate.values <= problem.low) | (estimate.values >= problem.high))
    if row_factors is None and problem.absolute == absolute_sigma and not is_on_a_bound:
        return fit.covariance
    jacobian = problem.data.weighted(jacobian_at(problem, estimate.values[0]))
    return variance * _inverse_gram(jacobian if row_factors is None else jacobian * row_factors)


def _inverse_gram(jacobian: np.ndarray) -> np.ndarray:
    """Return the (p, p) pseudo-inverse of JᵀJ, given the derivatives by each parameter as a (p, points) array."""
    lengths = np.maximum(np.linalg.norm(jacobian, axis=1), np.finfo(float).tiny)
    axes = principal_axes(jacobian.T, 1 / lengths)
    factor = axes.inverse_factor(is_null=axes.singular_values <= _SCIPY_RANK_TOLERANCE * axes.singular_values[0])
    return factor.T @ factor
