"""The landscape of a `Fit`: the MSE that it minimised, with its weights, its loss and its bounds.

A picture takes the MSE at some 30,000 points, or thousands of descents. For a long curve these are computed on a
subsample of about a thousand weighted rows. Its MSE is scaled and shifted so that it is exact at the centre.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxgd.core.status import Status
from jaxgd.errors import InputError
from jaxgd.landscape.base import Landscape
from jaxgd.landscape.tolerances import MOST_EXACT_ROWS, PICTURE_DESCENT_STEPS, SAME_MSE_ROUNDINGS
from jaxgd.problem import Problem
from jaxgd.results.fit import Fit, internals
from jaxgd.runtime.program import Lanes
from jaxgd.search.row_sampling import sampled_rows
from jaxgd.solve.descent import measure_at, mse_at, take_steps
from jaxgd.solve.minima import is_as_low
from jaxgd.solve.solution import Solution
from jaxgd.solve.tolerances import COMPARISON_TOLERANCE


class _StandIn(NamedTuple):
    """A problem that stands for a larger one, whose MSE is about ``shift + scale * mse``."""

    problem: Problem
    scale: float = 1.0
    shift: float = 0.0


class FitLandscape(Landscape):
    """The centre is the fitted point. A fit that diverged has none, so its centre is the minimum that it missed."""

    def __init__(self, fit: Fit) -> None:
        fitted = internals(fit)
        if fitted.problem is None:
            raise InputError(
                "This picture needs the data, which a loaded fit does not hold. Fit again to draw it.",
                code="picture_needs_data",
            )
        problem = dataclasses.replace(fitted.problem, loss_scale=fit.loss_scale)
        estimate = fitted.estimate
        size = problem.model.size

        self.labels = problem.model.parameters.labels[:size]
        # Determined parameters come first, and among them the nonlinear ones, along which the MSE is no parabola.
        is_undetermined = ~np.isfinite(estimate.errors[0, :size])
        self.preference = np.lexsort((problem.model.linear[:size], is_undetermined)).tolist()
        self.low = problem.low
        self.high = problem.high
        self.descent = None if estimate.path is None else fit

        if fit.status == Status.DIVERGED:
            start = np.ones(size) if estimate.path is None else estimate.path.params[0]
            lanes = Lanes(problem.filled(start, 1)[None], max_steps=PICTURE_DESCENT_STEPS)
            end = take_steps(problem, lanes, _only_curve(1))
            self.centre = end.params[0]
            self.minima = [self.centre] if end.is_regular_minimum()[0] else []
        else:
            self.centre = estimate.values[0, :size]
            poorer = [minimum.params[:size] for minimum in estimate.minima.get(0, ())]
            self.minima = [self.centre, *poorer] if fit.converged else poorer

        at_centre = measure_at(problem, Lanes(self.centre[None]), _only_curve(1))
        self.null_mse = at_centre.null_rss[0] / at_centre.n[0]
        self._needs_qr = bool(at_centre.by_qr[0])
        self._problem = problem
        self._grid_proxy = _subsampled(problem, self.centre) if at_centre.n[0] > MOST_EXACT_ROWS else _StandIn(problem)

    def mse(self, params: np.ndarray) -> np.ndarray:
        proxy = self._grid_proxy
        return proxy.shift + proxy.scale * mse_at(proxy.problem, params, _only_curve(len(params)))

    def descend_from(self, starts: np.ndarray) -> Solution:
        proxy = _subsampled(self._problem, self.centre)
        # The first lane starts at the centre, and shows how low the fit itself is on the proxy's rows.
        lanes = Lanes(np.vstack([self.centre, starts]), max_steps=PICTURE_DESCENT_STEPS, tolerance=COMPARISON_TOLERANCE)
        ends = take_steps(proxy.problem, lanes, _only_curve(len(lanes.start)), by_qr=self._needs_qr, patient=True)
        rounding = float(np.nan_to_num(SAME_MSE_ROUNDINGS * ends.rounding[0]))
        # If the data leave a parameter undetermined, no end is a regular minimum. Those as low as the fit still count.
        is_as_low_as_fit = (ends.status == Status.CONVERGED) & is_as_low(ends.mse, ends.mse[0], rounding)
        is_minimum = ends.is_regular_minimum() | is_as_low_as_fit
        return Solution(
            params=ends.params,
            mse=proxy.shift + proxy.scale * ends.mse,
            status=np.where(is_minimum, Status.CONVERGED, Status.STUCK),
            residual_hash=np.sqrt(proxy.scale) * ends.residual_hash,
            rounding=np.full(len(ends), proxy.scale * rounding),
        )[1:]


def _only_curve(lanes: int) -> np.ndarray:
    """Return the index of the curve for each of so many lanes. A `Fit` has one curve."""
    return np.zeros(lanes, int)


def _subsampled(problem: Problem, centre: np.ndarray) -> _StandIn:
    """Return about a thousand rows that stand for those of the `problem`, or all of them if no subsample can."""
    if problem.data.correlated or problem.data.sigma_x or problem.likelihood.fixes_noise:
        return _StandIn(problem)
    rows = sampled_rows(problem, np.random.default_rng(0), raw=not problem.likelihood.is_quadratic)
    subsample = problem.on(rows)
    scale = _mean_square_weight(problem) / _mean_square_weight(subsample)
    exact_mse = mse_at(problem, centre[None], _only_curve(1))[0]
    subsample_mse = mse_at(subsample, centre[None], _only_curve(1))[0]
    return _StandIn(subsample, scale=scale, shift=exact_mse - scale * subsample_mse)


def _mean_square_weight(problem: Problem) -> float:
    weight = problem.data.weight
    return 1.0 if weight is None else float(np.mean(weight**2))
