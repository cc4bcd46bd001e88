"""The covariance of a fit to counts whose mean comes near zero.

A count of mean μ has variance μ, so the Fisher information gives its row the weight 1/μ. Where an empty row's fitted
mean is zero or nearly, that weight pins the curve, though one count more would move it by a whole count. The remedy is
that no row's variance is taken to be below the standard error of its own mean. For m empty rows on one level this
gives an error of 1/m, and so an upper limit of 1.96/m, where the likelihood has 1.92/m. Other fits keep Fisher's.
"""

import numpy as np

from jaxgd.likelihood.base import LEAST_MEAN
from jaxgd.problem import Problem
from jaxgd.runtime.evaluate import evaluate

# Such rows are left as they are if their leverages add up to less than this, which changes no error by over 1%.
LEAST_LEVERAGE = 0.02
# The variances and the errors are found in turn. Each round halves the logarithm of what is left.
ROUNDS = 10
# The derivatives that are held at a time.
MOST_NUMBERS = 2**22


def factor_for_counts(problem: Problem, params: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """F, where FᵀF is each curve's covariance, from Fisher's `factor` of shape (curves, parameters, parameters)."""
    curves = np.flatnonzero(np.any(problem.data.y == 0, axis=1) & factor.any(axis=(1, 2)))
    factor, at_once = factor.copy(), max(1, MOST_NUMBERS // (problem.data.y.shape[1] * problem.model.size))
    for some in (curves[first : first + at_once] for first in range(0, len(curves), at_once)):
        data, values = problem.data.curves(some), problem.with_fixed(params[some])
        mean = evaluate(problem.model, values, data.columns, problem.devices)
        # A leverage is at most one, so an error can exceed its mean only if that is below one.
        if len(low := np.flatnonzero(np.any((data.y == 0) & (mean < 1), axis=1))):
            own = problem.on(data.curves(low))
            factor[some[low]] = _widened(
                own.data.y, mean[low], _slopes(own, values[low], factor[some[low]]), factor[some[low]]
            )
    return factor


def _slopes(problem: Problem, values: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """(curves, directions, rows): the change in each mean along each row of the factor. Zero for an absent row."""
    model, data = problem.model, problem.data
    slopes = [
        evaluate(model, values, data.columns, problem.devices, factor[:, [at]], signed=True) for at in range(model.size)
    ]
    return np.where(np.isnan(data.y)[:, None], 0, np.stack(slopes, axis=1))


def _widened(counts: np.ndarray, mean: np.ndarray, slopes: np.ndarray, factor: np.ndarray) -> np.ndarray:
    mean, errors = np.fmax(mean, LEAST_MEAN), np.linalg.norm(slopes, axis=1)
    leverage = np.sum(errors**2 / mean, axis=1, where=(counts == 0) & (errors > mean))
    pinned = (leverage > LEAST_LEVERAGE) & np.isfinite(errors).all(axis=1)
    is_empty, mean, slopes = counts[pinned] == 0, mean[pinned], slopes[pinned]
    # A direction that the data leave open has a row of zeros in the factor. This keeps the triangle regular there.
    padding = np.eye(factor.shape[1]) * ~factor[pinned].any(axis=2)[:, None]

    errors = np.ones_like(mean)
    for _ in range(ROUNDS):
        variance = np.where(is_empty, np.maximum(mean, errors), mean)
        weighted = np.concatenate([slopes / np.sqrt(variance)[:, None], padding], axis=2)
        whitener = np.linalg.inv(np.linalg.qr(weighted.swapaxes(1, 2), mode="r")).swapaxes(1, 2)
        errors = np.linalg.norm(whitener @ slopes, axis=1)
    widened = factor.copy()
    widened[pinned] = whitener @ factor[pinned]
    return widened
