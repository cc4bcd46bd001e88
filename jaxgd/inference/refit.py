"""Fits that are made again from near their minima, with some parameters held or on other data.

Profiles and the bootstrap need thousands of such descents, and work alike for every kind of fit through `Refit`:

- For curves that were fitted apart, a *fit* is one curve, and its vector has that curve's p free parameters.
- A joint fit is one fit of all its curves. Its vector has theirs end to end, so a shared value appears once for each.

Either way the length of that vector is called P.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxgd.errors import InputError
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.model_and_data import ModelAndData, Part, require_unchanged
from jaxgd.problem import Problem, Settings
from jaxgd.runtime.program import Lanes
from jaxgd.solve.descent import descend
from jaxgd.solve.joint import JointProblem, descend_jointly
from jaxgd.solve.solution import Solution
from jaxgd.solve.tolerances import REFIT_STEPS
from jaxgd.solve.units import rescaled


class FittedCurves(NamedTuple):
    """The curves of one problem, at their estimates."""

    problem: Problem
    params: np.ndarray  # (curves, p)
    scale: np.ndarray  # (curves,), of the likelihood


class Refit(NamedTuple):
    """Some fits with their data. Extreme numbers are in other `units`, in which their squares are finite."""

    curve_indices: np.ndarray  # (fits, curves of each): the index of each curve in the `Estimate`
    # There are several only for a joint fit of curves of different lengths. Each then holds some curves of every fit.
    problems: tuple[Problem, ...]
    params: np.ndarray  # (fits, P): the estimates
    scale: np.ndarray  # (fits,), of the likelihood
    dof: np.ndarray  # (fits,)
    shared: np.ndarray  # (p,) flags

    @property
    def fit_count(self) -> int:
        return len(self.curve_indices)

    @property
    def problem(self) -> Problem:
        """The first problem, which stands for all in the model, the bounds and the likelihood."""
        return self.problems[0]

    @property
    def low(self) -> np.ndarray:
        """The (P,) lower bounds."""
        return self.for_each_curve(self.problem.low)

    @property
    def high(self) -> np.ndarray:
        """The (P,) upper bounds."""
        return self.for_each_curve(self.problem.high)

    @property
    def units(self) -> np.ndarray:
        """The (P,) factors that turn a vector into the user's units."""
        return self.for_each_curve(self.problem.units)

    def for_each_curve(self, values: np.ndarray | float) -> np.ndarray:
        """Return (p,) `values` repeated to the length P."""
        return np.resize(values, self.params.shape[1])

    def by_problem(self) -> Iterator[FittedCurves]:
        """Yield each problem with the estimates of its curves."""
        params = self.params.reshape(self.curve_indices.size, -1)
        scale = self.scale.repeat(self.curve_indices.shape[1])
        first = 0
        for problem in self.problems:
            curves = slice(first, first + problem.curve_count)
            yield FittedCurves(problem=problem, params=params[curves], scale=scale[curves])
            first = curves.stop

    def descend(self, starts: np.ndarray, is_held: np.ndarray | bool, fits: np.ndarray, accuracy: float) -> Solution:
        """Return the ends of descents, with at least `params`, `mse`, `n` and `gradient`.

        Args:
            starts: (lanes, P).
            is_held: flags for the parameters that stay at their start. They broadcast to `starts`.
            fits: (lanes,): the fit that each lane works on.
            accuracy: the fraction of a standard error that a lone curve may stop short of its minimum.
        """
        lanes = Lanes(starts, scale=self.scale[fits]).holding(is_held, self.low, self.high)
        if self.curve_indices.shape[1] > 1:
            return self._descend_jointly(lanes, fits)
        tolerance = accuracy**2 / self.problem.data.y.shape[1]  # a gain g over n rows is √(g·n) standard errors
        settings = Settings(init=lanes.start[:, None], tolerance=tolerance, max_steps=REFIT_STEPS)
        return descend(self.problem, settings, lanes, fits)

    def _descend_jointly(self, lanes: Lanes, fits: np.ndarray) -> Solution:
        """Return the same for a joint fit. Each copy of a shared parameter gets the gradient over all the curves."""
        by_curve = *self.curve_indices[fits].shape, -1
        ends, members = descend_jointly(
            JointProblem(self.problems, self.shared),
            lanes.start.reshape(by_curve),
            curves=self._curves_in_joint_problem()[fits],
            low=lanes.low.reshape(by_curve),
            high=lanes.high.reshape(by_curve),
            scale=self.scale[0],
        )
        rss_gradient = members.gradient * members.n[..., None]
        rss_gradient = np.where(self.shared, rss_gradient.sum(axis=1, keepdims=True), rss_gradient)
        gradient = rss_gradient.reshape(lanes.start.shape) / ends.n[:, None]
        return ends.changed(params=members.params.reshape(lanes.start.shape), gradient=gradient)

    def _curves_in_joint_problem(self) -> np.ndarray:
        """Return (fits, curves of each) indices as a `JointProblem` has them: problem by problem, then fit by fit."""
        joint = JointProblem(self.problems, self.shared)
        return np.hstack([indices.reshape(self.fit_count, -1) for _, indices in joint.parts()])


def separate_refits(estimate: Estimate, model_and_data: ModelAndData, most_curves: int) -> Iterator[Refit]:
    """Yield the curves that have an answer, each as a fit by itself, and up to `most_curves` of them at a time.

    Raises:
        InputError: if the fit was loaded and has no data, or its function has changed.
    """
    has_answer = np.isfinite(estimate.values).all(axis=1)
    if not model_and_data.parts and has_answer.any():
        raise InputError(
            "A loaded fit does not hold its data, which a profile or a bootstrap needs. "
            "Ask for the intervals before saving, fit again, or use confint({option.method:wald}).",
            code="refit_without_data",
        )
    if any(part.problem.model.numerical for part in model_and_data.parts):
        require_unchanged(estimate, model_and_data)
    for part in model_and_data.parts:
        positions = np.flatnonzero(has_answer[part.curve_indices])
        for first in range(0, len(positions), most_curves):
            yield _refit_of(estimate, part, positions[first : first + most_curves])


def _refit_of(estimate: Estimate, part: Part, positions: np.ndarray) -> Refit:
    """Return the curves at these `positions` in a `part`, each as a fit by itself."""
    parameters = estimate.metadata.parameters
    joint = estimate.metadata.joint
    curves = part.curve_indices[positions]
    problem = part.problem
    if len(positions) < problem.curve_count:
        problem = problem.on(problem.data.curves(positions))
    params = estimate.values[curves, : parameters.size]
    scale = estimate.loss_scale[curves]
    if part.extreme and not problem.likelihood.fixes_noise:
        problem, units = rescaled(problem, np.median(params, axis=0))
        scale = scale / units.residual
    return Refit(
        curve_indices=curves[:, None],
        problems=(problem,),
        params=params / problem.units,
        scale=np.nan_to_num(scale, nan=1.0),
        dof=estimate.dof[curves],
        shared=parameters.flags(joint.shared if joint else ()),
    )


def whole_refit(estimate: Estimate, model_and_data: ModelAndData) -> Refit | None:
    """Return all the curves as one fit, or None if none has an answer. They are a joint fit, or a single curve."""
    parts = list(separate_refits(estimate, model_and_data, len(estimate)))
    if not parts:
        return None
    return Refit(
        curve_indices=np.concatenate([part.curve_indices for part in parts]).reshape(1, -1),
        problems=tuple(part.problem for part in parts),
        params=np.concatenate([part.params for part in parts]).reshape(1, -1),
        scale=parts[0].scale[:1],
        dof=parts[0].dof[:1],
        shared=parts[0].shared,
    )
