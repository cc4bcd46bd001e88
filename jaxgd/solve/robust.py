"""Robust fits: finding the curve in spite of the outliers, and the scale beyond which a row counts as one."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxgd.solve import programs
from jaxgd.solve.batch import Batch
from jaxgd.solve.dataset import Dataset, from_all_processes
from jaxgd.solve.descent import descend, descend_many
from jaxgd.solve.loss import ROBUST, outlying, spread
from jaxgd.solve.misfit import Variant
from jaxgd.solve.packing import pack_orders
from jaxgd.solve.problem import Data, Problem

# The scale and the fit are found in turn, and usually agree within a few rounds.
SCALE_ROUNDS = 40
# A running median of this many rows is wrong 3 times in 1,000 if a tenth of the rows are.
WINDOW = 7


def residuals_of(batch: Batch, params: np.ndarray, which: np.ndarray) -> np.ndarray:
    """A row of weighted residuals for each row of `params`."""
    problem = batch.problem
    found = batch.run(programs.residuals, Variant(False, "squared"), lambda at: pack_orders(problem, params[at]), which)
    return found[:, : batch.curves.y.shape[1]]


def scale_of(problem: Problem, residuals: np.ndarray, rows: Data) -> np.ndarray:
    """The loss's scale for these residuals. Where most are exactly zero it stays just above their rounding."""
    y = np.abs(rows.y if rows.weight is None else rows.y * rows.weight)
    floor = 1e-11 * np.nanmean(y, axis=-1) + 1e-100
    with np.errstate(invalid="ignore"):
        found = ROBUST[problem.loss].tuning * spread(residuals, problem.model.size)
    return np.where(np.isfinite(found), np.maximum(found, floor), 1.0)


def is_outlier(problem: Problem, residuals: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    return np.abs(residuals) > outlying(problem.loss) * np.asarray(scale)[..., None]


def fit_with_scale(
    batch: Batch, starts: np.ndarray, which: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Parameters and scales that agree with each other to within `tolerance`, for each of `starts`."""
    params, scales = starts.copy(), np.zeros(len(starts))
    moving = np.arange(len(starts))
    for _ in range(SCALE_ROUNDS):
        found = scale_of(
            batch.problem, residuals_of(batch, params[moving], which[moving]), batch.curves.curves(which[moving])
        )
        changed, scales[moving] = np.abs(found - scales[moving]) > tolerance * found, found
        moving = moving[changed]
        if not len(moving):
            break
        params[moving] = descend_many(
            batch, params[moving], which[moving], 60, tolerance**2, scales=scales[moving]
        ).params
    return params, scales


def _residuals(data: Dataset, params: np.ndarray) -> np.ndarray:
    """Of this process's rows."""
    own = (
        Dataset(dataclasses.replace(data.problem, device=data.home), data.rows) if len(data.place.devices) > 1 else data
    )
    found = own.run(programs.residuals, Variant(False, "squared"), pack_orders(data.problem, params))
    return np.asarray(found).ravel()[: len(data.rows.y)]


def outliers_of(data: Dataset, params: np.ndarray) -> np.ndarray | None:
    """The rows that a robust loss discounts."""
    if data.problem.loss_scale is None:
        return None
    return np.flatnonzero(is_outlier(data.problem, _residuals(data, params), data.problem.loss_scale))


def find_scale(data: Dataset, start: np.ndarray) -> tuple[np.ndarray, int]:
    """Set the problem's scale to that of the residuals which a fit with that scale leaves. Gives that fit."""
    problem, steps = data.problem, 0
    closely = 1e-9 if data.count < 1e5 else 1e-3  # a scale is known only to 1/√n anyway
    problem.loss_scale = 0.0
    for _ in range(SCALE_ROUNDS):
        own = scale_of(problem, _residuals(data, start), data.rows)
        scale = float(np.median(from_all_processes(own)) if data.shared else own)
        settled, problem.loss_scale = abs(scale - problem.loss_scale) <= closely * scale, scale
        if settled:
            break
        end = descend(data, start, 100, closely**2)
        start, steps = end.params, steps + int(end.steps)
    return start, steps


def without_outliers(problem: Problem, curves: Data, best_fit: Callable[[Data], np.ndarray]) -> Data:
    """The curves with their gross outliers made absent, so that a search by least squares is not led astray.

    `best_fit` gives each curve's least-squares parameters. It is tried on y as it is, smoothed, and clipped. The result
    that, after robust steps, leaves the smallest typical residual says which rows are outliers.
    """
    cauchy = dataclasses.replace(problem, loss="cauchy", progress=None)  # which all but ignores a far outlier
    versions = [curves.y, _clipped(curves.y), *_smoothed(curves)]
    starts = np.concatenate([best_fit(curves._replace(y=y)) for y in versions])
    batch, which = Batch(cauchy, curves, len(starts)), np.tile(np.arange(len(curves.y)), len(versions))
    params, scales = fit_with_scale(batch, starts, which, 0.05)
    residuals = residuals_of(batch, params, which)
    scales = np.where(np.isnan(residuals).all(axis=1), np.inf, scales)
    best = np.argmin(scales.reshape(len(versions), -1), axis=0) * len(curves.y) + np.arange(len(curves.y))
    return curves._replace(y=np.where(is_outlier(cauchy, residuals[best], 1.5 * scales[best]), np.nan, curves.y))


def _clipped(y: np.ndarray) -> np.ndarray:
    low, high = np.nanquantile(y, [0.15, 0.85], axis=1, keepdims=True)
    return np.where(np.abs(y - (low + high) / 2) > 1.5 * (high - low), np.nan, y)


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
    typical = spread(np.diff(y, axis=1))[:, None]
    cleaned = np.empty_like(y)
    np.put_along_axis(cleaned, order, np.where(np.abs(y - middle) > 3 * typical, np.nan, y), 1)
    return [cleaned]
