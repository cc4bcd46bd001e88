"""Finding the curve in spite of the outliers, which would lead a search by least squares astray."""

from collections.abc import Callable

import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.likelihood import CAUCHY
from jaxgd.likelihood.robust import robust_deviation
from jaxgd.problem import Problem
from jaxgd.runtime.evaluate import weighted_residuals
from jaxgd.solve.descent import least_squares, mse_at
from jaxgd.solve.scale import scale_at, with_scale

# A running median of this many rows is wrong 3 times in 1,000 if a tenth of the rows are.
WINDOW = 7
# Scales are compared only to choose among a few fits, so they need agree no more closely than this.
ROUGHLY = 0.05
# A row is left out of the search only if it lies this much further out than a discounted one.
MARGIN = 1.5
# Subsets of rows that a linear model is fitted through, for few curves and for many, and the best that are followed.
# With a third of the rows wrong and four parameters, 256 subsets all fail once in 1e15, and 32 once in a hundred.
SUBSETS, FEWER_SUBSETS, FOLLOWED = 256, 32, 4


def without_outliers(problem: Problem, curves: Data, best_fit: Callable[[Data], np.ndarray]) -> Data:
    """The curves with their gross outliers made absent.

    `best_fit` gives each curve's least-squares parameters. It is tried on the rows as they are, and without those that
    stand out in y, in x or from their neighbours. The result that, after robust steps, leaves the smallest typical
    residual says which rows are outliers.
    """
    cauchy = problem.on(curves, likelihood=CAUCHY, loss_scale=None)  # which all but ignores a far outlier
    masks = [_stands_out(curves.y), _stands_out(curves.columns[0].reshape(*curves.columns[0].shape[:2], -1)[..., 0])]
    versions = [curves.y, *(np.where(mask, np.nan, curves.y) for mask in masks if mask.any()), *_smoothed(curves)]
    starts = np.concatenate([best_fit(curves._replace(y=y)) for y in versions])
    which = np.tile(np.arange(len(curves.y)), len(versions))
    lanes = with_scale(cauchy, starts, which, ROUGHLY)
    found = weighted_residuals(cauchy, lanes.params, which)
    scales = np.where(np.isnan(found).all(axis=1), np.inf, lanes.scale)
    best = np.argmin(scales.reshape(len(versions), -1), axis=0) * len(curves.y) + np.arange(len(curves.y))
    return curves._replace(y=np.where(CAUCHY.is_outlier(found[best], MARGIN * scales[best]), np.nan, curves.y))


def subset_fits(problem: Problem, curves: Data, random: np.random.Generator, thorough: bool) -> np.ndarray:
    """(curves, starts, parameters) for a linear model: least squares, and the best fits through a few rows each."""
    count, size, whole = len(curves.y), problem.model.size, problem.on(curves)
    each = np.arange(count)
    plain = whole.as_least_squares(each)
    first = least_squares(plain, problem.filled(np.zeros((count, size)), 0.0), each)
    if problem.likelihood.is_convex and not curves.sigma_x:
        return first[:, None]
    subsets = SUBSETS if thorough else FEWER_SUBSETS
    which, present = each.repeat(subsets), np.argsort(np.isnan(curves.y), axis=1, kind="stable")
    places = random.random((len(which), size + 1)) * np.sum(~np.isnan(curves.y), axis=1)[which, None]
    chosen = present[which[:, None], places.astype(int)]
    if problem.model.row_wise:
        few = curves.map(lambda array: array[which[:, None] % len(array), chosen])
    else:
        few = curves.curves(which)._replace(y=np.full((len(which), curves.y.shape[1]), np.nan))
        np.put_along_axis(few.y, chosen, curves.y[which[:, None], chosen], axis=1)
    fits = least_squares(plain.on(few._replace(sigma_x=())), first[which], np.arange(len(which)))
    scores = scale_at(whole, fits, which) if problem.estimates_scale else mse_at(whole, fits, which)
    best = np.argsort(scores.reshape(count, -1), axis=1)[:, :FOLLOWED, None]
    return np.concatenate([np.take_along_axis(fits.reshape(count, -1, size), best, 1), first[:, None]], axis=1)


def _stands_out(values: np.ndarray) -> np.ndarray:
    """Beyond the middle 70% of the values by more than its own width."""
    low, high = np.nanquantile(values, [0.15, 0.85], axis=1, keepdims=True)
    return np.abs(values - (low + high) / 2) > 1.5 * (high - low)


def _smoothed(curves: Data) -> list[np.ndarray]:
    """y with the rows that stand out from a running median made absent, if there is one input to run along."""
    if len(curves.columns) > 1 or curves.columns[0].ndim > 2 or curves.y.shape[1] < 2 * WINDOW:
        return []
    order = np.argsort(np.where(np.isnan(curves.y), np.inf, curves.columns[0]), axis=1)
    y = np.take_along_axis(curves.y, order, 1)
    windows = np.sort(
        np.lib.stride_tricks.sliding_window_view(np.pad(y, ((0, 0), (WINDOW // 2,) * 2), "reflect"), WINDOW, 1)
    )
    middle = np.take_along_axis(windows, np.sum(~np.isnan(windows), axis=2, keepdims=True) // 2, 2)[..., 0]
    typical = robust_deviation(np.diff(y, axis=1))[:, None]
    cleaned = np.empty_like(y)
    np.put_along_axis(cleaned, order, np.where(np.abs(y - middle) > 3 * typical, np.nan, y), 1)
    return [cleaned]
