"""Fits made again from near their minima, with parameters held or on other data."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxgd.errors import InputError
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.model_and_data import ModelAndData, require_unchanged
from jaxgd.problem import Problem, Settings
from jaxgd.runtime.program import Lanes
from jaxgd.solve.descent import descend
from jaxgd.solve.joint import JointProblem, descend_jointly
from jaxgd.solve.tolerances import REFIT_STEPS
from jaxgd.solve.units import rescaled


class Refit(NamedTuple):
    """Some fits, in units in which their squares are finite. A joint fit has its curves' vectors end to end."""

    numbers: np.ndarray  # (fits, the curves of each), among all
    problems: tuple[Problem, ...]
    params: np.ndarray
    scale: np.ndarray  # of a robust loss
    dof: np.ndarray
    shared: np.ndarray  # a flag for each of a curve's parameters

    def tiled(self, name: str) -> np.ndarray:
        """The problem's `low`, `high` or `units`, for each entry of a fit's vector."""
        return np.resize(getattr(self.problems[0], name), self.params.shape[1])

    def by_curve(self) -> Iterator[tuple[Problem, np.ndarray, np.ndarray]]:
        """Each problem, with the parameters and the scale of its curves."""
        params, scale = self.params.reshape(self.numbers.size, -1), self.scale.repeat(self.numbers.shape[1])
        edges = np.cumsum([problem.curve_count for problem in self.problems])[:-1]
        return zip(self.problems, np.split(params, edges), np.split(scale, edges), strict=True)

    def descend(self, starts: np.ndarray, held: Any, which: np.ndarray, within: float) -> tuple[np.ndarray, ...]:
        """The parameters, `within` this part of an error of each minimum; the sum of squares; and its gradient."""
        first, (fits, curves) = self.problems[0], self.numbers.shape
        starts = np.minimum(np.maximum(starts, self.tiled("low")), self.tiled("high"))
        low, high = (np.where(held, starts, self.tiled(side)) for side in ("low", "high"))
        if curves == 1:
            settings = Settings(starts[:, None], within**2 / first.data.y.shape[1], max_steps=REFIT_STEPS)
            ends = descend(first, settings, Lanes(starts, low, high, scale=self.scale[which]), which)
            return ends.params, ends.mse * ends.n, ends.gradient * ends.n[:, None]
        shape = len(which), curves, -1
        # The joint problem numbers its curves problem by problem, and each problem holds some of every fit's.
        counts = [problem.curve_count // fits for problem in self.problems]
        firsts = np.cumsum([0, *counts[:-1]]) * fits
        numbers = np.hstack(
            [first + np.arange(fits * count).reshape(fits, count) for first, count in zip(firsts, counts, strict=True)]
        )
        ends, members = descend_jointly(
            JointProblem(self.problems, self.shared),
            starts.reshape(shape),
            curves=numbers[which],
            low=low.reshape(shape),
            high=high.reshape(shape),
            scale=self.scale[0],
        )
        gradient = members.gradient * members.n[..., None]
        gradient = np.where(self.shared, gradient.sum(axis=1, keepdims=True), gradient)
        return members.params.reshape(starts.shape), ends.mse * ends.n, gradient.reshape(starts.shape)


def refits(estimate: Estimate, subject: ModelAndData, most: int) -> Iterator[Refit]:
    """The curves that have an answer, each on its own and at `most` so many at a time."""
    parameters, joint = estimate.metadata.parameters, estimate.metadata.joint
    answered = np.isfinite(estimate.values).all(axis=1)
    if not subject.parts and answered.any():
        raise InputError(
            "A loaded fit does not hold its data, which a profile or a bootstrap needs. "
            'Ask for the intervals before saving, fit again, or use confint(method="wald").'
        )
    if any(part.problem.model.numerical for part in subject.parts):
        require_unchanged(estimate, subject)
    shared = parameters.flags(joint.shared if joint else ())
    for numbers, whole, extreme in subject.parts:
        usable = np.flatnonzero(answered[numbers])
        for own in (usable[start : start + most] for start in range(0, len(usable), most)):
            problem, at = whole if len(own) == len(numbers) else whole.on(whole.data.curves(own)), numbers[own]
            params, residual = estimate.values[at, : parameters.size], 1.0
            if extreme and not problem.likelihood.fixes_noise:
                problem, (_, _, residual) = rescaled(problem, np.median(params, axis=0))
            scale = np.nan_to_num(estimate.loss_scale[at] / residual, nan=1.0)
            yield Refit(at[:, None], (problem,), params / problem.units, scale, estimate.dof[at], shared)


def joined(estimate: Estimate, subject: ModelAndData) -> Iterator[Refit]:
    """The curves of a joint fit as one, if it has an answer."""
    if parts := list(refits(estimate, subject, len(estimate.n))):
        numbers, params = (np.concatenate([part[at] for part in parts]).reshape(1, -1) for at in (0, 2))
        problems = tuple(part.problems[0] for part in parts)
        yield Refit(numbers, problems, params, parts[0].scale[:1], parts[0].dof[:1], parts[0].shared)
