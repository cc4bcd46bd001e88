"""What can be asked of one fit or of many alike. The answers are kept, for the report, the table and the saved fit."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxgd.core.status import Status
from jaxgd.data.tables import as_numbers
from jaxgd.errors import InputError
from jaxgd.inference import delta
from jaxgd.inference.bootstrap import bootstrap_limits
from jaxgd.inference.delta import Peak, Quantity
from jaxgd.inference.estimate import Estimate, Question
from jaxgd.inference.fitted import Interval, ModelAndData, quantile
from jaxgd.inference.invert import inverted
from jaxgd.inference.profile import profile_limits
from jaxgd.model.ties import completed

# The points on each side of an estimate at which a tie is evaluated. On an open side they span so many times its size.
TIE_POINTS, TIE_REACH = 65, 10


class Questions:
    """For many curves each number in an answer is an array, with the curves along its first axis."""

    estimate: Estimate
    subject: ModelAndData

    def _shown(self, array: np.ndarray) -> Any:
        """A copy, as the user gets it."""
        return array.copy()

    def _keep(self, question: Question, answer: np.ndarray) -> None:
        """In place of an earlier answer to it. A derived quantity has one, whatever the level."""
        telling = 2 if question.name else 3
        others = [pair for pair in self.estimate.asked if pair[0][:telling] != question[:telling]]
        self.estimate = self.estimate.changed(asked=(*others, (question, answer)))

    @np.errstate(all="ignore")
    def confint(
        self, level: float = 0.95, method: str = "profile", *, resamples: int = 2000, seed: int = 0
    ) -> dict[str, Interval]:
        """``{name: (low, high)}``. A side that the data do not limit is infinite, or is the bound.

        Args:
            method: ``"profile"``, as in R; ``"wald"``, so many standard errors each way; or ``"bootstrap"``.
            resamples, seed: of the bootstrap.

        Warns:
            FitWarning: if profiling finds a better minimum.
        """
        if method not in ("profile", "wald", "bootstrap"):
            raise InputError(f'method must be "profile", "wald" or "bootstrap", not {method!r}.')
        estimate, subject, question = self.estimate, self.subject, Question(method, "", level)
        quantile(estimate, level)
        limits = None if subject.parts else dict(estimate.asked).get(question)
        if limits is None:
            whole, data, curve = subject.whole or (estimate, subject, None)
            limits = _limits(whole, data, method, level, resamples, seed)[slice(None) if curve is None else [curve]]
        self._keep(question, limits)
        named = estimate.metadata.parameters.split(limits)
        return {name: Interval(self._shown(both[:, 0]), self._shown(both[:, 1])) for name, both in named.items()}

    @np.errstate(all="ignore")
    def derive(self, formula: str | Callable[..., Any], level: float = 0.95, *, name: str | None = None) -> Quantity:
        """A formula such as ``"log(2)/k"``, or a function of parameters by name, with its error by the delta method.

        An input that has one value in all the fitted rows, such as a dose, may stand in it too.
        `name` is what the report, the table and the saved fit call it.
        """
        found = delta.derived(self.estimate, self.subject, formula, level)
        name = name or (formula if isinstance(formula, str) else self._unused_name(formula, found))
        self._keep(Question("derived", str(name), level), found)
        return Quantity(*map(self._shown, found.swapaxes(0, 1)))

    def _unused_name(self, function: Callable[..., Any], answer: np.ndarray) -> str:
        """The function's own, with a number after it if another quantity has that name."""
        earlier = {question.name: other[:, :2] for question, other in self.estimate.asked}
        name = stem = getattr(function, "__name__", "derived").replace("<lambda>", "derived")
        numbers = itertools.count(2)
        while name in earlier and not np.array_equal(earlier[name], answer[:, :2], equal_nan=True):
            name = f"{stem}{next(numbers)}"
        return name

    @np.errstate(all="ignore")
    def invert(
        self,
        y: Any,
        level: float = 0.95,
        kind: str = "prediction",
        *,
        within: Any = None,
        sigma: Any = None,
        weights: Any = None,
    ) -> Quantity:
        """The x at which the curve is `y`, and the interval in which its band holds `y`.

        Args:
            kind: ``"prediction"`` for a measured y, with its noise; or ``"confidence"`` for an exact one.
            within: ``(low, high)``, the x to search. Left out, it is the fitted range, and then well beyond.
            sigma, weights: of the measured y. Left out after a weighted fit, they are those of the rows near that x.

        Raises:
            InputError: if there is no such x, or several. Among many answers those are NaN, with a warning.
        """
        found = inverted(self.estimate, self.subject, as_numbers(y, "y"), level, kind, within, sigma, weights)
        return Quantity(*map(self._shown, found))

    @property
    def peaks(self) -> dict[str, Peak]:
        """The height and the full width at half maximum of each line shape in the formula, with 95% intervals."""
        return {
            label: Peak(*(Quantity(*map(self._shown, each)) for each in found.T))
            for label, found in delta.peaks(self.estimate, self.subject).items()
        }


def _limits(
    estimate: Estimate, subject: ModelAndData, method: str, level: float, resamples: int, seed: int
) -> np.ndarray:
    """(curves, 2, parameters)."""
    parameters, values, size = estimate.metadata.parameters, estimate.values, estimate.metadata.parameters.size
    limits = np.stack(delta.wald_limits(estimate, values, estimate.errors, level), axis=1)
    if method == "profile":
        limits[..., :size] = profile_limits(estimate, subject, level)
    elif method == "bootstrap":
        limits[..., :size] = bootstrap_limits(estimate, subject, level, resamples, seed)
    limits[estimate.wholly_undetermined & (estimate.status != Status.UNUSABLE), :, :size] = [[-np.inf], [np.inf]]
    limits[..., :size] = np.clip(limits[..., :size], *estimate.metadata.bounds)
    if parameters.ties and method != "wald":
        follows_one = np.count_nonzero(estimate.derivatives_by_free(), axis=1) == 1
        follows_one = follows_one & ~np.isnan(limits[..., :size]).any(axis=(1, 2))[:, None]
        ranges = _ranges_of_ties(estimate, limits[..., :size])
        limits[..., size:] = np.where(follows_one[:, None], ranges, limits)[..., size:]
    return limits


def _ranges_of_ties(estimate: Estimate, limits: np.ndarray) -> np.ndarray:
    """(curves, 2, parameters): the least and the most of each, as the free ones go through their `limits` together.

    For a tie to a single one that is its interval. It need not be monotonic: a square is least where its root is zero.
    """
    parameters = estimate.metadata.parameters
    centre, fixed = estimate.values[:, : parameters.size], estimate.values[0, parameters.size :]
    points = [limits[:, 0], limits[:, 1], *(np.clip(zero, limits[:, 0], limits[:, 1]) for zero in (-1e-300, 1e-300))]
    ends = np.where(
        np.isinf(limits), centre[:, None] + np.sign(limits) * TIE_REACH * (1 + np.abs(centre[:, None])), limits
    )
    inside = (centre + part * (ends[:, side] - centre) for side in (0, 1) for part in np.linspace(0, 1, TIE_POINTS))
    least = most = estimate.values
    for point in itertools.chain(points, inside):
        tied = completed(parameters, point, fixed)
        least, most = np.fmin(least, tied), np.fmax(most, tied)
    return np.stack([least, most], axis=1)
