"""What can be asked of one fit and of many alike: confidence intervals, derived values, inverses and peaks.

Every answer is computed with the curves along its first axis. The caller's `present` then turns each such array into
what its user gets: a number for a `Fit`, and a copy of the array for a `Fits`.

Intervals and derived values are kept in `Estimate.asked`, so that the report, the table and the saved fit show them.
"""

import itertools
import typing
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxgd.core.status import Status
from jaxgd.data.tables import as_numbers
from jaxgd.errors import InputError
from jaxgd.inference import delta
from jaxgd.inference.bands import require_level
from jaxgd.inference.bootstrap import bootstrap_limits
from jaxgd.inference.estimate import Estimate, Question
from jaxgd.inference.fitted import Fitted
from jaxgd.inference.invert import inverted
from jaxgd.inference.model_and_data import ModelAndData
from jaxgd.inference.profile import profile_limits
from jaxgd.inference.quantities import Interval, IntervalKind, IntervalMethod, Peak, Quantity
from jaxgd.inference.tolerances import NEARLY_ZERO, TIE_OPEN_SPAN, TIE_POINTS
from jaxgd.model.ties import completed

# Takes an array of shape (curves, ...), and returns a copy in the form that the user gets.
Presenter = Callable[[np.ndarray], Any]


@np.errstate(all="ignore")
def confint(
    fitted: Fitted, present: Presenter, *, level: float, method: IntervalMethod, resamples: int, seed: int
) -> dict[str, Interval[Any]]:
    """Return the confidence interval of each parameter, by name, and keep them. See `Fit.confint`."""
    if method not in typing.get_args(IntervalMethod):
        raise InputError(
            '{option.method} must be "profile", "wald" or "bootstrap", not {method!r}.',
            code="unknown_interval_method",
            method=method,
        )
    require_level(level)
    estimate = fitted.estimate
    model_and_data = fitted.model_and_data
    question = Question(kind=method, name="", level=level)
    earlier_answers = dict(estimate.asked)
    if not model_and_data.parts and question in earlier_answers:  # a loaded fit cannot compute them again
        limits = earlier_answers[question]
    elif whole := model_and_data.whole:
        limits = _limits(whole.estimate, whole.model_and_data, method, level, resamples, seed)[[whole.curve_index]]
    else:
        limits = _limits(estimate, model_and_data, method, level, resamples, seed)
    _keep(fitted, question, limits)
    by_name = estimate.metadata.parameters.split(limits)
    return {name: Interval(low=present(ends[:, 0]), high=present(ends[:, 1])) for name, ends in by_name.items()}


@np.errstate(all="ignore")
def derive(
    fitted: Fitted, present: Presenter, formula: str | Callable[..., Any], *, level: float, name: str | None
) -> Quantity[Any]:
    """Return a function of the parameters with its error by the delta method, and keep it. See `Fit.derive`."""
    answer = delta.derived(fitted.estimate, fitted.model_and_data, formula, level)
    if not name:
        name = formula if isinstance(formula, str) else _unused_name(fitted.estimate, formula, answer)
    _keep(fitted, Question(kind="derived", name=str(name), level=level), answer)
    return as_quantity(answer, present)


@np.errstate(all="ignore")
def invert(
    fitted: Fitted,
    present: Presenter,
    y: Any,
    *,
    level: float,
    kind: IntervalKind,
    within: Any,
    sigma: Any,
    weights: Any,
) -> Quantity[Any]:
    """Return the x at which each curve equals `y`, with its interval. See `Fit.invert`."""
    targets = as_numbers(y, "y")
    answer = inverted(fitted.estimate, fitted.model_and_data, targets, level, kind, within, sigma, weights)
    return Quantity._make(map(present, answer))


def peaks(fitted: Fitted, present: Presenter) -> dict[str, Peak[Any]]:
    """Return the height and the width of each line shape in the formula, by its label."""
    return {
        label: Peak(height=as_quantity(answer[..., 0], present), fwhm=as_quantity(answer[..., 1], present))
        for label, answer in delta.peaks(fitted.estimate, fitted.model_and_data).items()
    }


def as_quantity(answer: np.ndarray, present: Presenter) -> Quantity[Any]:
    """Return an `answer` of shape (curves, 4, ...) as a `Quantity`, whose fields lie along the second axis."""
    return Quantity._make(map(present, answer.swapaxes(0, 1)))


# The answers that are kept


class KeptIntervals(NamedTuple):
    """The confidence intervals of all the parameters."""

    method: str
    level: float
    low: np.ndarray  # (curves, all parameters)
    high: np.ndarray


class KeptValue(NamedTuple):
    """One derived number. A quantity that is an array gives one of these for each of its entries."""

    label: str
    level: float
    quantity: Quantity[np.ndarray]  # each field is (curves,)


def latest_intervals(estimate: Estimate) -> KeptIntervals | None:
    """Return the intervals from the last call of `confint`, or None if there has been no call."""
    for question, limits in reversed(estimate.asked):
        if not question.is_derived:
            return KeptIntervals(method=question.kind, level=question.level, low=limits[:, 0], high=limits[:, 1])
    return None


def derived_values(estimate: Estimate) -> Iterator[KeptValue]:
    """Yield a copy of each number that `derive` has given, with a label such as ``half_life`` or ``areas[0]``."""
    for question, answer in estimate.asked:
        if question.is_derived:
            for index in np.ndindex(answer.shape[2:]):
                label = question.name + (str(list(index)) if index else "")
                yield KeptValue(label, question.level, as_quantity(answer[:, :, *index], np.copy))


def _keep(fitted: Fitted, question: Question, answer: np.ndarray) -> None:
    """Store `answer` as the latest, in place of any that it supersedes."""
    others = [(earlier, kept) for earlier, kept in fitted.estimate.asked if not _supersedes(question, earlier)]
    fitted.estimate = fitted.estimate.changed(asked=(*others, (question, answer)))


def _supersedes(question: Question, earlier: Question) -> bool:
    """Intervals are kept for each method and level, but a derived quantity only once for its name."""
    return question.name == earlier.name if question.is_derived else question == earlier


def _unused_name(estimate: Estimate, function: Callable[..., Any], answer: np.ndarray) -> str:
    """Return the name of `function`, with a number after it if a different quantity has that name already."""
    kept_answers = {question.name: kept for question, kept in estimate.asked}
    stem = getattr(function, "__name__", "derived").replace("<lambda>", "derived")
    names = itertools.chain([stem], (f"{stem}{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in kept_answers or _is_same_quantity(kept_answers[name], answer))


def _is_same_quantity(one: np.ndarray, other: np.ndarray) -> bool:
    """Compare values and errors. The intervals may differ, since they depend on the level."""
    first = as_quantity(one, np.asarray)
    second = as_quantity(other, np.asarray)
    return np.array_equal([first.value, first.stderr], [second.value, second.stderr], equal_nan=True)


# The limits of the parameters


def _limits(
    estimate: Estimate, model_and_data: ModelAndData, method: IntervalMethod, level: float, resamples: int, seed: int
) -> np.ndarray:
    """Return (curves, 2, all parameters): the lower and the upper limits.

    A parameter that is tied to one other gets the range of its tie over that one's interval. One that is tied to
    several keeps its Wald interval.
    """
    parameters = estimate.metadata.parameters
    size = parameters.size
    limits = np.stack(delta.wald_limits(estimate, estimate.values, estimate.errors, level), axis=1)
    free_limits = limits[..., :size]  # a view
    if method == "profile":
        free_limits[:] = profile_limits(estimate, model_and_data, level)
    elif method == "bootstrap":
        free_limits[:] = bootstrap_limits(estimate, model_and_data, level, resamples, seed)
    has_no_covariance = estimate.wholly_undetermined & (estimate.status != Status.UNUSABLE)
    free_limits[has_no_covariance] = [[-np.inf], [np.inf]]
    free_limits[:] = np.clip(free_limits, *estimate.metadata.bounds)
    if parameters.ties and method != "wald":
        follows_one = np.count_nonzero(estimate.derivatives_by_free(), axis=1) == 1
        has_limits = ~np.isnan(free_limits).any(axis=(1, 2))
        takes_range = follows_one & has_limits[:, None]
        ranges = _ranges_of_ties(estimate, free_limits)
        limits[..., size:] = np.where(takes_range[:, None], ranges, limits)[..., size:]
    return limits


def _ranges_of_ties(estimate: Estimate, free_limits: np.ndarray) -> np.ndarray:
    """Return (curves, 2, all parameters): the least and the most of each, as the free ones sweep their limits.

    A tie need not be monotonic, so its values at the limits alone would not do.
    """
    parameters = estimate.metadata.parameters
    fixed = estimate.values[0, parameters.size :]
    least = most = estimate.values
    for point in _sweep(estimate.values[:, : parameters.size], free_limits):
        values = completed(parameters, point, fixed)
        least = np.fmin(least, values)
        most = np.fmax(most, values)
    return np.stack([least, most], axis=1)


def _sweep(centre: np.ndarray, limits: np.ndarray) -> Iterator[np.ndarray]:
    """Yield (curves, p) points within the (curves, 2, p) `limits`: those themselves, near zero, and evenly between."""
    low, high = limits.swapaxes(0, 1)
    yield np.clip(-NEARLY_ZERO, low, high)
    yield np.clip(NEARLY_ZERO, low, high)
    for limit in (low, high):
        yield limit
        end = np.where(np.isinf(limit), centre + np.sign(limit) * TIE_OPEN_SPAN * (1 + np.abs(centre)), limit)
        for fraction in np.linspace(0, 1, TIE_POINTS):
            yield centre + fraction * (end - centre)
