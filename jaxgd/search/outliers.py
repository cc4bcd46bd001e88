"""Finds the curve in spite of outliers, which would lead a search by least squares astray.

For a nonlinear model, `without_outliers` removes the gross outliers before the search. For a linear one, `subset_fits`
gives starts from fits through a few random rows each, some of which hold no outlier. That is the resampling of
Rousseeuw, "Least median of squares regression" (1984). Arrays of data are (curves, rows).
"""

from collections.abc import Callable

import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.likelihood import CAUCHY
from jaxgd.likelihood.robust import robust_deviation
from jaxgd.problem import Problem
from jaxgd.runtime.evaluate import weighted_residuals
from jaxgd.search.subsample import first_input
from jaxgd.search.tolerances import (
    BULK_QUANTILES,
    OUTLIER_MARGIN,
    OUTLIER_SCALE_TOLERANCE,
    SUSPECT_BULK_WIDTHS,
    SUSPECT_STEPS,
)
from jaxgd.solve.descent import least_squares, mse_at
from jaxgd.solve.scale import scale_at, with_scale

# A running median of this many rows is wrong 3 times in 1,000 if a tenth of the rows are.
MEDIAN_WINDOW = 7
# The random subsets for a linear model. With a third of the rows wrong and four parameters, all fail once in 1e15.
SUBSETS = 256
# The same in a large batch, where they all fail once in a hundred.
SUBSETS_IN_LARGE_BATCH = 32
# So many of the best fits through a subset become starts, since a score before any descent is only a rough guide.
BEST_SUBSETS = 4


def without_outliers(problem: Problem, data: Data, best_fit: Callable[[Data], np.ndarray]) -> Data:
    """Return `data` with its gross outliers made absent.

    `best_fit` returns the (curves, p) least-squares parameters for any such data. It is tried on a few versions of y,
    each without another kind of suspect row. Each result then descends on all the rows under the Cauchy loss, which all
    but ignores a far outlier. The one that leaves the smallest typical residual says which rows are outliers.
    """
    curve_count = len(data.y)
    versions = _versions_of_y(data)
    starts = np.concatenate([best_fit(data._replace(y=y)) for y in versions])
    curves = np.tile(np.arange(curve_count), len(versions))

    cauchy = problem.on(data, likelihood=CAUCHY, loss_scale=None)
    ends = with_scale(cauchy, starts, curves, OUTLIER_SCALE_TOLERANCE)
    residuals = weighted_residuals(cauchy, ends.params, curves)
    scales = np.where(np.isnan(residuals).all(axis=1), np.inf, ends.scale)
    best_versions = np.argmin(scales.reshape(len(versions), curve_count), axis=0)
    best_lanes = best_versions * curve_count + np.arange(curve_count)
    is_outlier = CAUCHY.is_outlier(residuals[best_lanes], OUTLIER_MARGIN * scales[best_lanes])
    return data._replace(y=np.where(is_outlier, np.nan, data.y))


def _versions_of_y(data: Data) -> list[np.ndarray]:
    """Return y as it is, and without the rows that stand out in y, in x, and from their neighbours."""
    versions = [data.y]
    for values in (data.y, first_input(data)):
        if (is_suspect := _is_far_from_bulk(values)).any():
            versions.append(np.where(is_suspect, np.nan, data.y))
    has_one_input = len(data.columns) == 1 and data.columns[0].ndim <= 2
    if has_one_input and data.y.shape[1] >= 2 * MEDIAN_WINDOW:
        versions.append(_without_spikes(data.columns[0], data.y))
    return versions


def _is_far_from_bulk(values: np.ndarray) -> np.ndarray:
    low, high = np.nanquantile(values, BULK_QUANTILES, axis=1, keepdims=True)
    return np.abs(values - (low + high) / 2) > SUSPECT_BULK_WIDTHS * (high - low)


def _without_spikes(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return `y` with NaN for the rows that stand out from its running median along `x`. This is a Hampel filter."""
    order = np.argsort(np.where(np.isnan(y), np.inf, x), axis=1)
    ordered = np.take_along_axis(y, order, axis=1)
    half = MEDIAN_WINDOW // 2
    padded = np.pad(ordered, ((0, 0), (half, half)), "reflect")
    windows = np.sort(np.lib.stride_tricks.sliding_window_view(padded, MEDIAN_WINDOW, axis=1))  # with NaN last
    present_counts = np.sum(~np.isnan(windows), axis=2, keepdims=True)
    medians = np.take_along_axis(windows, present_counts // 2, axis=2)[..., 0]
    typical_step = robust_deviation(np.diff(ordered, axis=1))[:, None]
    is_spike = np.abs(ordered - medians) > SUSPECT_STEPS * typical_step

    cleaned = np.empty_like(ordered)
    np.put_along_axis(cleaned, order, np.where(is_spike, np.nan, ordered), axis=1)
    return cleaned


def subset_fits(problem: Problem, data: Data, random: np.random.Generator, thorough: bool) -> np.ndarray:
    """Return (curves, starts, p) starts for a linear model on `data`.

    They are the best few fits through p + 1 random rows, and then the least-squares fit through all the rows.
    """
    curve_count = len(data.y)
    size = problem.model.size
    all_curves = np.arange(curve_count)
    robust = problem.on(data)
    plain = robust.as_least_squares(all_curves)
    through_all = least_squares(plain, problem.filled(np.zeros((curve_count, size)), 0.0), all_curves)
    if problem.likelihood.is_convex and not data.sigma_x:  # there is only one minimum
        return through_all[:, None]

    curves = all_curves.repeat(SUBSETS if thorough else SUBSETS_IN_LARGE_BATCH)
    subsets = _random_subsets(data, curves, size + 1, random, problem.model.row_wise)
    fits = least_squares(plain.on(subsets._replace(sigma_x=())), through_all[curves], np.arange(len(curves)))
    scores = scale_at(robust, fits, curves) if problem.estimates_scale else mse_at(robust, fits, curves)
    best = np.argsort(scores.reshape(curve_count, -1), axis=1)[:, :BEST_SUBSETS]
    best_fits = np.take_along_axis(fits.reshape(curve_count, -1, size), best[..., None], axis=1)
    return np.concatenate([best_fits, through_all[:, None]], axis=1)


def _random_subsets(data: Data, curves: np.ndarray, count: int, random: np.random.Generator, row_wise: bool) -> Data:
    """Return a curve for each entry of `curves`, with `count` of its rows, which are drawn with replacement."""
    is_absent = np.isnan(data.y)
    present_first = np.argsort(is_absent, axis=1, kind="stable")
    positions = random.random((len(curves), count)) * np.sum(~is_absent, axis=1)[curves, None]
    rows = present_first[curves[:, None], positions.astype(int)]
    if row_wise:
        return data.map(lambda array: array[curves[:, None] % len(array), rows])  # a shared array has one curve

    # A model that mixes rows needs all of its inputs, so the other rows are only made absent.
    y = np.full((len(curves), data.y.shape[1]), np.nan)
    np.put_along_axis(y, rows, data.y[curves[:, None], rows], axis=1)
    return data.curves(curves)._replace(y=y)
