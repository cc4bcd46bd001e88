"""What can be asked of one fit or of many alike. The answers are kept, for the report, the table and the saved fit."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxgd.errors import InputError
from jaxgd.inference import delta
from jaxgd.inference.bootstrap import bootstrap_limits
from jaxgd.inference.delta import Peak, Quantity
from jaxgd.inference.estimate import Estimate, Question, completed
from jaxgd.inference.fitted import Interval, Subject, quantile
from jaxgd.inference.invert import inverted
from jaxgd.inference.profile import profile_limits
from jaxgd.io.tables import as_numbers


class Questions:
    """For many curves each number in an answer is an array, with the curves along its first axis."""

    estimate: Estimate
    subject: Subject

    def _shown(self, array: np.ndarray) -> Any:
        """A copy, as the user gets it."""
        return array.copy()

    def _keep(self, question: Question, answer: np.ndarray) -> None:
        """In place of an earlier answer to it. A derived quantity has one, whatever the level."""
        telling = 2 if question.name else 3
        others = [pair for pair in self.estimate.asked if pair[0][:telling] != question[:telling]]
        self.estimate = self.estimate._replace(asked=(*others, (question, answer)))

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
        named = estimate.method.parameters.split(limits)
        return {name: Interval(self._shown(both[:, 0]), self._shown(both[:, 1])) for name, both in named.items()}

    @np.errstate(all="ignore")
    def derive(self, formula: str | Callable[..., Any], level: float = 0.95, *, name: str | None = None) -> Quantity:
        """A formula such as ``"log(2)/k"``, or a function of parameters by name, with its error by the delta method.

        An input that has one value in all the fitted rows, such as a dose, may stand in it too.
        `name` is what the report, the table and the saved fit call it.
        """
        found = delta.derived(self.estimate, self.subject, formula, level)
        own = formula if isinstance(formula, str) else getattr(formula, "__name__", "derived")
        self._keep(Question("derived", str(name or own.replace("<lambda>", "derived")), level), found)
        return Quantity(*map(self._shown, found.swapaxes(0, 1)))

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
            sigma, weights: of the measured y, as in `interval`.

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


def _limits(estimate: Estimate, subject: Subject, method: str, level: float, resamples: int, seed: int) -> np.ndarray:
    """(curves, 2, parameters)."""
    parameters, values, size = estimate.method.parameters, estimate.values, estimate.method.parameters.size
    limits = np.stack(delta.wald_limits(estimate, values, estimate.errors, level), axis=1)
    if method == "profile":
        limits[..., :size] = profile_limits(estimate, subject, level)
    elif method == "bootstrap":
        limits[..., :size] = bootstrap_limits(estimate, subject, level, resamples, seed)
    for _, problem, _ in subject.parts[:1]:
        limits[..., :size] = np.clip(limits[..., :size], problem.low, problem.high)
    if parameters.ties and method != "wald":
        # One that rises or falls with a single free parameter has its limits where that one has.
        ends = completed(parameters, limits[..., :size].reshape(-1, size), values[0, size:])
        ends = np.sort(ends.reshape(limits.shape), axis=1)
        single = np.count_nonzero(estimate.following(), axis=1) == 1
        limits = np.where((single & (ends[:, 0] <= values) & (values <= ends[:, 1]))[:, None], ends, limits)
    return limits
