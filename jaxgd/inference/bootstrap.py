"""The bootstrap: percentiles of the fits to data sets that are drawn from the fitted curve and its noise."""

import numpy as np

from jaxgd.errors import InputError
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.model_and_data import ModelAndData
from jaxgd.inference.refit import Refit, joined, refits
from jaxgd.problem import Problem
from jaxgd.runtime.evaluate import evaluate

# The numbers that are drawn at a time, and the part of a standard error that a refit may leave.
POINTS, WITHIN = 2**20, 0.03
MOST_RESAMPLES = 10**7  # all their parameters are held at once


def bootstrap_limits(estimate: Estimate, subject: ModelAndData, level: float, resamples: int, seed: int) -> np.ndarray:
    """(curves, 2, free parameters)."""
    least = round(2 / (1 - level))
    if not isinstance(resamples, int | np.integer) or not least <= resamples <= MOST_RESAMPLES:
        raise InputError(f"resamples must be a whole number from {least:,} to 10 million, not {resamples!r}.")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed must be a whole number from 0 up, not {seed!r}.")
    size, random = estimate.metadata.parameters.size, np.random.default_rng(seed)
    limits, most = np.full((len(estimate.n), 2, size), np.nan), 1 + POINTS // (resamples * size)
    for refit in joined(estimate, subject) if estimate.metadata.joint else refits(estimate, subject, most):
        draws = _draws(refit, resamples, random).reshape(len(refit.params), resamples, -1, size)
        found = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=1, method="weibull")
        limits[refit.numbers] = np.moveaxis(found, 0, 2)
    # A refit leaves an undetermined parameter where it starts, which would pass for precision.
    return np.where(estimate.undetermined[:, None], limits + [[-np.inf], [np.inf]], limits)


def _draws(refit: Refit, resamples: int, random: np.random.Generator) -> np.ndarray:
    """The fitted parameters of each resample of each fit."""
    first, fits, found = refit.problems[0], len(refit.params), []
    if first.distributed:
        raise InputError('Rows that several processes hold cannot be resampled. Use method="profile".')
    curves, left = [], []
    for own, params, _ in refit.by_curve():
        data, curve = own.data, evaluate(own.model, own.with_fixed(params), own.data.columns, own.devices)
        curves.append((own, curve))
        left.append(data.weighted(data.y - curve))
    edges, pool = np.cumsum([each.size // fits for each in left]), np.hstack([each.reshape(fits, -1) for each in left])
    lanes, known = np.arange(fits).repeat(resamples), not first.likelihood.resamples_residuals(first.absolute)
    work = edges[-1] + refit.params.shape[1] * first.model.size
    for which in np.array_split(lanes, min(len(lanes), 1 + len(lanes) * work // POINTS)):
        noise = random.standard_normal((len(which), edges[-1])) if known else _resampled(pool, refit.dof, which, random)
        parts = zip(curves, np.split(noise, edges[:-1], axis=1), strict=True)
        problems = tuple(
            _drawn(*own, np.arange(own[0].curve_count).reshape(fits, -1)[which].ravel(), part, random)
            for own, part in parts
        )
        drawn = refit._replace(numbers=refit.numbers[which], problems=problems, scale=refit.scale[which])
        found.append(drawn.descend(refit.params[which], False, np.arange(len(which)), WITHIN)[0])
    return np.concatenate(found) * refit.tiled("units")


def _resampled(residuals: np.ndarray, dof: np.ndarray, which: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Residuals of either sign. Each set is scaled by √(n/χ²), since they are smaller than the noise, whose size is
    itself in doubt. For a linear model that gives Student's interval, however few the rows.
    """
    own, at = residuals[which[0] : which[-1] + 1], which[:, None] - which[0]
    pool, count = np.sort(np.hstack([own, -own]), axis=1), np.sum(~np.isnan(own), axis=1)[at]  # absent rows go last
    picks = random.integers(2 * count.item(0) if len(own) == 1 else 2 * count, size=(len(which), own.shape[1]))
    picks += at * pool.shape[1]
    drawn = pool.take(picks, mode="clip")
    drawn *= np.sqrt(count / random.chisquare(np.maximum(dof[which, None], 1)))
    return drawn


def _drawn(
    problem: Problem, curve: np.ndarray, which: np.ndarray, noise: np.ndarray, random: np.random.Generator
) -> Problem:
    """A data set for each of the curves `which`, from `noise` of weight one."""
    data, noise = problem.data.curves(which), noise.reshape(len(which), -1)
    mean = (curve if len(curve) == 1 else curve[which]) + 0 * data.y  # absent rows stay so
    y = problem.likelihood.simulate(mean, data, noise, random)
    errors = zip(data.columns, data.sigma_x, strict=False)
    columns = tuple(x + sigma * random.standard_normal(y.shape + x.shape[2:]) for x, sigma in errors)
    return problem.on(data._replace(columns=columns or data.columns, y=y))
