"""Each reason to doubt a fit, in plain words: the cause, the figure and the way out.

Every function takes the problem and one end, as a `Solution` of one row.
"""

import enum
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from jaxgd.core.status import Status
from jaxgd.messages import counted, listed
from jaxgd.problem import Problem, Settings
from jaxgd.runtime.lanes import Lanes
from jaxgd.solve.descent import measured
from jaxgd.solve.solution import Solution

TWINS_SHOWN = 100  # curves of a batch whose twin is spelled out
ALIKE = 1e-6  # values of two twins that are this close read the same in six digits
# A ratio of curvatures is given as a cause from here, and is only rounding beyond the second.
STEEP, SINGULAR = 100, 1e30


class Kind(enum.StrEnum):
    """The few words by which `fit_many` counts a doubt."""

    UNUSABLE = "unusable data"
    DIVERGED = "diverged"
    OUT_OF_STEPS = "out of steps"
    STUCK = "stuck"
    RUNNING_OFF = "running off"
    UNDETERMINED = "undetermined"
    ON_BOUND = "on a bound"
    NO_FREEDOM = "no rows to spare"
    EXPLAINS_NOTHING = "explains nothing"
    CHI2_TOO_LARGE = "χ² too large"
    PATTERN = "misses a pattern"
    POLE = "with a spurious pole"
    FAR_FROM_ZERO = "with x far from 0"
    NOT_THE_BEST = "not in the best minimum"
    RIVAL = "with a rival"
    SELDOM_REACHED = "seldom reached"
    TWIN = "tied with a twin"


_LINKS = dict.fromkeys([Kind.NO_FREEDOM, Kind.CHI2_TOO_LARGE], "with ")
_LINKS |= dict.fromkeys([Kind.EXPLAINS_NOTHING, Kind.PATTERN], "whose model ")


def after_count(kind: str) -> str:
    """The kind as it reads after a number of curves."""
    return _LINKS.get(Kind(kind), "") + kind


class Doubt(NamedTuple):
    kind: str
    text: "str | Later"


class Later:
    """The text of ``word(at)``. In a large batch, wording the common doubts would take longer than fitting."""

    def __init__(self, word: Callable[[int], Doubt], at: int) -> None:
        self.word, self.at = word, at

    def __str__(self) -> str:
        with np.errstate(all="ignore"):
            return str(self.word(self.at).text)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)


def _names(problem: Problem, places: Iterable[int]) -> str:
    return listed(problem.model.parameters.labels[at] for at in places)


def _values(problem: Problem, params: np.ndarray, places: Iterable[int]) -> str:
    labels, shown = problem.model.parameters.labels, params * problem.units
    return listed(f"{labels[at]} = {shown[at]:.4g}" for at in places)


def _input_name(problem: Problem, column: int) -> str:
    return problem.input_names[column] if column < len(problem.input_names) else "x"


def _r2(end: Solution) -> str:
    return f"R² = {1 - end.raw_rss[0] / end.tss[0]:.3g}"


def on_bound(problem: Problem, end: Solution) -> Doubt:
    labels, params = problem.model.parameters.labels, end.params[0]
    sides, values = np.where(params <= problem.low, "lower", "upper"), params * problem.units
    parts = [
        f"{labels[at]} is on its {sides[at]} bound ({values[at]:.6g})"
        for at in np.flatnonzero((params <= problem.low) | (params >= problem.high))
    ]
    text = f"{listed(parts)}, so the best fit may lie beyond, and the standard errors hold only roughly."
    return Doubt(Kind.ON_BOUND, f"{text} Widen the bound, or fix the parameter there.")


def explains_nothing(problem: Problem, end: Solution) -> Doubt:
    return Doubt(
        Kind.EXPLAINS_NOTHING,
        f"The model explains no more than the mean does ({_r2(end)}), so the values of "
        f"{_names(problem, range(end.size))} mean little. Check the formula against a plot of the data.",
    )


def chi2_too_large(problem: Problem, end: Solution) -> Doubt:
    figure = f"{end.inlier_rss[0]:.4g} on {counted(int(end.count[0]) - end.size, 'degree')} of freedom"
    if problem.loss.known_dispersion:
        return Doubt(
            Kind.CHI2_TOO_LARGE,
            f"The deviance is far too large for counts: {figure}. The model does not describe the data, or y is not "
            "a plain count, so the standard errors are too small. Fit the raw counts, or use weights.",
        )
    return Doubt(
        Kind.CHI2_TOO_LARGE,
        f"χ² is far too large for the given sigma: {figure}. The model does not describe the data or sigma is too "
        "small, so the standard errors are too small. If sigma is only relative, pass weights=1/sigma**2 instead.",
    )


def no_freedom(problem: Problem, end: Solution) -> Doubt:
    text = "There are as many parameters as rows, so the noise and the standard errors are unknown. Add rows or sigma."
    return Doubt(Kind.NO_FREEDOM, text)


def pattern(end: Solution, searched: bool) -> Doubt:
    cause = (
        "the model misses part of the data, or the search missed the best minimum. Look at the residuals in a plot, "
        "and extend the model, or give bounds or init."
        if searched
        else "this is a poor local minimum or the model misses part of the data. Leave out init and starts to have "
        "jaxgd search."
    )
    return Doubt(
        Kind.PATTERN,
        f"The residuals are far larger than the scatter between neighbouring rows ({_r2(end)}), so {cause}",
    )


def spurious_pole(problem: Problem, position: float) -> Doubt:
    return Doubt(
        Kind.POLE,
        f"The curve has a pole at {_input_name(problem, 0)} = {position:.6g}, among the data or just beyond. It serves "
        "only to reach the few rows beside it, and predictions near it are wild. Check those rows, use a simpler "
        "model, or set bounds that keep the denominator from zero.",
    )


def far_from_zero(problem: Problem, column: int, low: float, high: float, offset: float) -> Doubt:
    name = _input_name(problem, column)
    return Doubt(
        Kind.FAR_FROM_ZERO,
        f"{name} is too far from 0 for this model: it runs from {low:.10g} to {high:.10g}, so the parameters must be "
        f"extreme and make up for each other. Subtract an offset: write ({name} {'-' if offset > 0 else '+'} "
        f"{abs(offset):.15g}) in place of {name}. The parameters then describe the curve from there.",
    )


def not_the_best(mse: float, better: float) -> Doubt:
    return Doubt(
        Kind.NOT_THE_BEST,
        f"The minimum nearest init is a poor local one: its MSE is {mse:.4g}, and a search finds {better:.4g}. "
        "Leave out init to get that fit.",
    )


def rival(problem: Problem, end: Solution, params: np.ndarray, mse: float) -> Doubt:
    place = int(np.argmax(np.abs(params - end.params[0]) / (np.linalg.norm(end.inverse_factor[0], axis=0) + 1e-300)))
    return Doubt(
        Kind.RIVAL,
        f"A different curve fits about as well: MSE {mse:.6g} against {end.mse[0]:.6g}, with "
        f"{_values(problem, params, [place])} in place of {(end.params[0] * problem.units)[place]:.4g}. "
        "See fit.minima, and choose with bounds or init.",
    )


def seldom_reached(starts: int) -> Doubt:
    text = f"Only 1 of {starts:,} starts reached the best minimum, so the search may have missed a better one."
    return Doubt(Kind.SELDOM_REACHED, f"{text} Raise starts, or give bounds or init.")


def twins(problem: Problem, params: np.ndarray, others: np.ndarray, tied: list[int]) -> dict[int, Doubt]:
    """For the curves that are `tied`. In a large batch the later ones share a text, since wording outlasts fitting."""

    def differing(at: int) -> list[int]:
        return np.flatnonzero(~np.isclose(params[at], others[at], rtol=ALIKE, atol=0)).tolist()

    def between(one: str, other: str) -> Doubt:
        text = f"The data cannot choose between {one} and its twin, {other}: both give the same curve."
        return Doubt(Kind.TWIN, f"{text} Choose with bounds or init.")

    shown = {at: [_values(problem, form[at], differing(at)) for form in (params, others)] for at in tied[:TWINS_SHOWN]}
    rest = [between(f"this fit's {_names(problem, differing(at))}", "which is in twins") for at in tied[:1]]
    return {at: between(*shown[at]) if at in shown else rest[0] for at in tied}


def plateau(problem: Problem, end: Solution, places: list[int], start: np.ndarray) -> Doubt:
    unmoved = _names(problem, (at for at in places if end.params[0, at] == start[at]))
    return Doubt(
        Kind.STUCK,
        f"Stuck on a plateau: around {_values(problem, end.params[0], places)}, changing {_names(problem, places)} "
        f"has no effect on the fit{unmoved and f', and {unmoved} never moved from the start'}. "
        "Start nearer the answer, or leave out init and starts to have jaxgd search.",
    )


def running_off(problem: Problem, end: Solution, places: list[int]) -> Doubt:
    return Doubt(
        Kind.RUNNING_OFF,
        f"{_names(problem, places)} {'is' if len(places) == 1 else 'are'} running off to infinity "
        f"({_values(problem, end.params[0], places)}): the fit is as good or better still further out, so the data "
        "do not determine the parameters involved. Set a bound, or use a simpler model.",
    )


def flat(problem: Problem, place: int, reach: np.ndarray) -> Doubt:
    low, high = reach * np.broadcast_to(problem.units, problem.low.shape)[place]
    words = f"any value from {low:.4g} to {high:.4g} fits equally" if high > low else "the fit has no slope in it there"
    words = "no value fits better than another" if (low, high) == (-math.inf, math.inf) else words
    text = f"{_names(problem, [place])} is not determined by the data: {words}. Fix it, or add data."
    return Doubt(Kind.UNDETERMINED, text)


def tangled(problem: Problem, places: list[int]) -> Doubt:
    text = "is not determined by the data, so its standard error is infinite. Fix it, or add data."
    if len(places) > 1:
        text = (
            f"cannot be told apart by the data: a change in one is made up for by the other{'s' * (len(places) > 2)}, "
            "so their standard errors are infinite. Fix one, or simplify the model."
        )
    return Doubt(Kind.UNDETERMINED, f"{_names(problem, places)} {text}")


def not_there_yet(problem: Problem, end: Solution, lower: float, places: list[int], saddle: bool) -> Doubt:
    gain, steps = f"{_names(problem, places)} lowers the MSE from {end.mse[0]:.7g} to {lower:.7g}", int(end.steps[0])
    if end.status[0] == Status.OUT_OF_STEPS:
        return Doubt(
            Kind.OUT_OF_STEPS,
            f"Not converged: out of steps after {steps:,}, and a further step in {gain}. "
            "Raise max_steps, or leave out the learning rate or optimizer if you gave one.",
        )
    if saddle:
        return Doubt(
            Kind.STUCK,
            f"Stuck on a saddle: the gradient is zero, but moving {gain}. Start from values that are not "
            "symmetric, or leave out init and starts to have jaxgd search.",
        )
    return Doubt(
        Kind.STUCK,
        f"Not converged: the descent is stuck short of the minimum after {counted(steps, 'step')}, since a step in "
        f"{gain}. Lower gtol or change the learning rate if you gave one, or start elsewhere.",
    )


def diverged(
    problem: Problem, settings: Settings, ends: Solution, starts: np.ndarray, which: np.ndarray
) -> list[Doubt]:
    """For descents whose MSE grew without limit, or was never finite."""
    firsts = measured(problem, Lanes(starts, scale=ends.scale), which) if settings.has_user_optimizer else ends
    causes = (_why(problem, settings, firsts[[at]], starts[at], int(ends.steps[at])) for at in range(len(ends)))
    return [Doubt(Kind.DIVERGED, cause) for cause in causes]


def _why(problem: Problem, settings: Settings, first: Solution, start: np.ndarray, steps: int) -> str:
    if first.status[0] == Status.DIVERGED:
        return (
            f"Diverged at the start: the model or its derivative is not finite at "
            f"{_values(problem, start, range(len(start)))}. Look for a division by zero, an overflow, or a logarithm "
            "or root of a negative number, and give init values that avoid it."
        )
    opening, rates = f"Diverged at step {steps + 1:,}:", settings.rates
    if rates is None:
        return f"{opening} the optimizer's steps are too large. Lower its learning rate, or leave it out."

    # Plain descent is stable below 2 over the MSE's largest curvature, which is 2·JᵀJ/n.
    one_rate = bool(np.all(rates == rates[0]))
    _, strengths, directions = np.linalg.svd(first.curvature_root[0] * np.sqrt(rates))
    share, ratio = 1 / strengths[0] ** 2, (strengths[0] / strengths[-1]) ** 2
    opening += f" learning rate {rates[0]:g} is too large" if one_rate else " the learning rates are too large"
    way_out = "Leave out the learning rate to have the steps scaled for you."
    if share >= 1:
        return f"{opening} for a steeper region that the descent ran into. {way_out}"
    limit = f"{share * rates[0]:.3g}" if one_rate else f"{share:.3g} times these rates"
    where = "This problem is" if problem.model.is_linear else "At the start, this problem is"
    steepest = _names(problem, [int(np.argmax(np.abs(directions[0])))])
    why = f", because its curvature is {ratio:.1e} times steeper along {steepest} than the flattest way"
    return f"{opening}. {where} stable only below {limit}{why if STEEP < ratio < SINGULAR else ''}. {way_out}"
