"""Bootstrap intervals: percentiles of the fits to data sets that are drawn from the fitted curve and its noise.

- If the distribution of the noise is known, as with sigma or for counts, the likelihood simulates it. This is the
  parametric bootstrap.
- Otherwise the noise is drawn from the weighted residuals, with replacement. This is the residual bootstrap.

The inputs stay as they are, unless they have errors of their own. See Efron and Tibshirani, An Introduction to the
Bootstrap, 1993, chapters 6, 9 and 13.

A *resample* is one data set for one fit. Its noise is one row, with the rows of all that fit's curves end to end.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxgd.errors import InputError
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.model_and_data import ModelAndData
from jaxgd.inference.refit import Refit, separate_refits, whole_refit
from jaxgd.inference.tolerances import BOOTSTRAP_POINTS, BOOTSTRAP_REFIT_ACCURACY, MOST_RESAMPLES
from jaxgd.option_checks import whole_number
from jaxgd.problem import Problem
from jaxgd.runtime.evaluate import evaluate


def bootstrap_limits(
    estimate: Estimate, model_and_data: ModelAndData, level: float, resamples: int, seed: int
) -> np.ndarray:
    """Return (curves, 2, p): the lower and upper limits of the free parameters, with NaN for a curve with no answer."""
    fewest = round(2 / (1 - level))  # which puts one resample in each tail
    resamples = whole_number(resamples, "resamples", fewest, MOST_RESAMPLES)
    seed = whole_number(seed, "seed", 0)
    size = estimate.metadata.parameters.size
    random = np.random.default_rng(seed)
    limits = np.full((len(estimate), 2, size), np.nan)
    for refit in _refits(estimate, model_and_data, most_curves=1 + BOOTSTRAP_POINTS // (resamples * size)):
        params = _resampled_params(refit, resamples, random).reshape(refit.fit_count, resamples, -1, size)
        # By this rule the k-th of B values is the quantile k/(B + 1), so the coverage is right for any B.
        percentiles = np.quantile(params, [(1 - level) / 2, (1 + level) / 2], axis=1, method="weibull")
        limits[refit.curve_indices] = np.moveaxis(percentiles, 0, 2)
    # A refit leaves an undetermined parameter where it starts, which would pass for precision.
    return np.where(estimate.undetermined[:, None], limits + [[-np.inf], [np.inf]], limits)


def _refits(estimate: Estimate, model_and_data: ModelAndData, most_curves: int) -> Iterator[Refit]:
    """Yield a joint fit as a whole, and other curves in groups of up to `most_curves`."""
    if not estimate.metadata.joint:
        yield from separate_refits(estimate, model_and_data, most_curves)
    elif (whole := whole_refit(estimate, model_and_data)) is not None:
        yield whole


class _Simulator(NamedTuple):
    """One problem of a `Refit`, with what its data sets are drawn from."""

    problem: Problem
    mean: np.ndarray  # (curves, rows): the fitted values
    curves: np.ndarray  # (fits, curves of each in this problem): indices into `mean`
    residuals: np.ndarray  # (fits, rows of those curves): weighted, with NaN for an absent row

    @classmethod
    def of(cls, problem: Problem, params: np.ndarray, fit_count: int) -> "_Simulator":
        """Return the simulator of a `problem` whose curves have the (curves, p) estimates `params`."""
        data = problem.data
        mean = evaluate(problem.model, problem.with_fixed(params), data.columns, problem.devices)
        return cls(
            problem=problem,
            mean=mean,
            curves=np.arange(problem.curve_count).reshape(fit_count, -1),
            residuals=data.weighted(data.y - mean).reshape(fit_count, -1),
        )

    def simulate(self, fits: np.ndarray, noise: np.ndarray, random: np.random.Generator) -> Problem:
        """Return a problem with new curves for each resample, given its fit and its row of `noise` of weight one."""
        curves = self.curves[fits].ravel()
        data = self.problem.data.curves(curves)
        mean = (self.mean if len(self.mean) == 1 else self.mean[curves]) + 0 * data.y  # absent rows stay NaN
        y = self.problem.likelihood.simulate(mean, data, noise.reshape(len(curves), -1), random)
        columns = data.columns
        if data.sigma_x:
            with_errors = zip(columns, data.sigma_x, strict=False)
            columns = tuple(x + sigma * random.standard_normal(y.shape + x.shape[2:]) for x, sigma in with_errors)
        return self.problem.on(data._replace(columns=columns, y=y))


def _resampled_params(refit: Refit, resamples: int, random: np.random.Generator) -> np.ndarray:
    """Return (fits·resamples, P): the parameters that are fitted to each resample, fit by fit, in the user's units."""
    problem = refit.problem
    if problem.distributed:
        raise InputError(
            "Rows that several processes hold cannot be resampled. Use {option.method:profile}.",
            code="bootstrap_of_distributed_rows",
        )
    simulators = [_Simulator.of(curves.problem, curves.params, refit.fit_count) for curves in refit.by_problem()]
    residuals = np.hstack([simulator.residuals for simulator in simulators])
    edges = np.cumsum([simulator.residuals.shape[1] for simulator in simulators])[:-1]

    fit_of_resample = np.arange(refit.fit_count).repeat(resamples)
    numbers_per_resample = residuals.shape[1] + refit.params.shape[1] * problem.model.size  # rows and curvature
    batch_count = min(len(fit_of_resample), 1 + len(fit_of_resample) * numbers_per_resample // BOOTSTRAP_POINTS)
    fitted = []
    for fits in np.array_split(fit_of_resample, batch_count):
        if problem.likelihood.resamples_residuals(problem.absolute):
            noise = _draw_residuals(residuals, refit.dof, fits, random)
        else:
            noise = random.standard_normal((len(fits), residuals.shape[1]))
        with_noise = zip(simulators, np.split(noise, edges, axis=1), strict=True)
        simulated = refit._replace(
            curve_indices=refit.curve_indices[fits],
            problems=tuple(simulator.simulate(fits, its_noise, random) for simulator, its_noise in with_noise),
            params=refit.params[fits],
            scale=refit.scale[fits],
            dof=refit.dof[fits],
        )
        fitted.append(simulated.descend(simulated.params, False, np.arange(len(fits)), BOOTSTRAP_REFIT_ACCURACY).params)
    return np.concatenate(fitted) * refit.units


def _draw_residuals(
    residuals: np.ndarray, dof: np.ndarray, fits: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Return (resamples, rows) noise, drawn from the (fits, rows) `residuals` with either sign. `fits` is rising.

    Residuals are smaller than the noise, whose size is itself in doubt. So each resample is scaled by √(n/χ²), with a
    new draw of χ² on its fit's `dof`. For a linear model that gives Student's interval, however few the rows.
    """
    needed = residuals[fits[0] : fits[-1] + 1]
    pools = np.sort(np.hstack([needed, -needed]), axis=1)  # the NaN of absent rows go last, where no pick reaches
    pool_of_resample = fits[:, None] - fits[0]
    n = np.sum(~np.isnan(needed), axis=1)[pool_of_resample]

    pool_size = 2 * n.item(0) if len(needed) == 1 else 2 * n  # NumPy draws faster below one bound
    picks = random.integers(pool_size, size=(len(fits), needed.shape[1]))
    picks += pool_of_resample * pools.shape[1]
    noise = pools.take(picks, mode="clip")
    noise *= np.sqrt(n / random.chisquare(np.maximum(dof[fits, None], 1)))
    return noise
