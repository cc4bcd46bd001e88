"""Each reason to doubt a fit, in plain words: the cause, the figure and the way out.

These functions only format what has been measured. `end` is a `Solution` of one lane, and `flags` marks some of the
`parameters`. Values are shown in the user's own units.
"""

import math

import numpy as np

from jaxgd.core.status import Status
from jaxgd.diagnostics.tolerances import SAME_WHEN_PRINTED, SINGULAR_CURVATURE_RATIO, STEEP_CURVATURE_RATIO
from jaxgd.messages import Message
from jaxgd.numerics import TINY
from jaxgd.problem import Problem
from jaxgd.solve.free_parameters import FreeParameters
from jaxgd.solve.solution import Solution


def _names(parameters: FreeParameters, flags: np.ndarray) -> list[str]:
    return [label for label, is_flagged in zip(parameters.labels, flags, strict=True) if is_flagged]


def _values(parameters: FreeParameters, params: np.ndarray, flags: np.ndarray) -> list[str]:
    values = (params * parameters.units)[flags]
    return [f"{name} = {value:.4g}" for name, value in zip(_names(parameters, flags), values, strict=True)]


def _only(parameters: FreeParameters, index: int | np.intp) -> np.ndarray:
    return np.arange(len(parameters.low)) == index


def _input_name(problem: Problem, column: int) -> str:
    return problem.input_names[column] if column < len(problem.input_names) else "x"


def _r2(end: Solution) -> float:
    return float(1 - end.raw_rss[0] / end.tss[0])


# What the quick tests found


def on_bound(parameters: FreeParameters, end: Solution) -> Message:
    params = end.params[0]
    flags = (params <= parameters.low) | (params >= parameters.high)
    sides = np.where(params <= parameters.low, "lower", "upper")[flags]
    triples = zip(_names(parameters, flags), sides, (params * parameters.units)[flags], strict=True)
    return Message(
        "{bounds:list}, so the best fit may lie beyond, and the standard errors hold only roughly. Widen the bound, "
        "or fix the parameter there.",
        code="on_bound",
        bounds=[f"{name} is on its {side} bound ({value:.6g})" for name, side, value in triples],
        names=_names(parameters, flags),
    )


def explains_nothing(parameters: FreeParameters, end: Solution) -> Message:
    return Message(
        "The model explains no more than the mean does (R² = {r2:.3g}), so the values of {names:list} mean little. "
        "Check the formula against a plot of the data.",
        code="explains_nothing",
        r2=_r2(end),
        names=FreeParameters(parameters.problem).labels,
    )


def chi2_too_large(parameters: FreeParameters, end: Solution) -> Message:
    return parameters.problem.likelihood.misfit_message(float(end.inlier_rss[0]), int(end.n[0]) - parameters.fitted)


def no_freedom(parameters: FreeParameters, end: Solution) -> Message:
    return Message(
        "There are as many parameters as rows, so the noise and the standard errors are unknown. Add rows or "
        "{option.sigma}.",
        code="no_freedom",
    )


# Signs of a wrong minimum


def pattern(end: Solution, was_searched: bool) -> Message:
    opening = "The residuals are far larger than the scatter between neighbouring rows (R² = {r2:.3g}), so "
    if was_searched:
        return Message(
            opening + "the model misses part of the data, or the search missed the best minimum. Look at the "
            "residuals in a plot, and extend the model, or give {option.bounds} or {option.init}.",
            code="pattern_after_search",
            r2=_r2(end),
        )
    return Message(
        opening + "this is a poor local minimum or the model misses part of the data. Leave out {option.init} and "
        "{option.starts} to have jaxgd search.",
        code="pattern",
        r2=_r2(end),
    )


def spurious_pole(problem: Problem, position: float) -> Message:
    return Message(
        "The curve has a pole at {name} = {position:.6g}, among the data or just beyond. It serves only to reach the "
        "few rows beside it, and predictions near it are wild. Check those rows, use a simpler model, or set bounds "
        "that keep the denominator from zero.",
        code="spurious_pole",
        name=_input_name(problem, 0),
        position=position,
    )


def far_from_zero(problem: Problem, column: int, low: float, high: float, offset: float) -> Message:
    return Message(
        "{name} is too far from 0 for this model: it runs from {low:.10g} to {high:.10g}, so the parameters must be "
        "extreme and make up for each other. Subtract an offset: write ({name} {sign} {size:.15g}) in place of "
        "{name}. The parameters then describe the curve from there.",
        code="far_from_zero",
        name=_input_name(problem, column),
        low=low,
        high=high,
        sign="-" if offset > 0 else "+",
        size=abs(offset),
    )


def not_the_best(mse: float, best_mse: float) -> Message:
    return Message(
        "The minimum nearest {option.init} is a poor local one: its MSE is {mse:.4g}, and a search finds "
        "{best_mse:.4g}. Leave out {option.init} to get that fit.",
        code="not_the_best_minimum",
        mse=mse,
        best_mse=best_mse,
    )


def competing_minimum(parameters: FreeParameters, end: Solution, params: np.ndarray, mse: float) -> Message:
    """It names the parameter that differs by the most standard errors."""
    errors = np.linalg.norm(end.inverse_factor[0], axis=0) + TINY
    index = np.argmax(np.abs(params - end.params[0]) / errors)
    return Message(
        "A different curve fits about as well: MSE {mse:.6g} against {best_mse:.6g}, with {other} in place of "
        "{value:.4g}. See fit.minima, and choose with {option.bounds} or {option.init}.",
        code="competing_minimum",
        mse=mse,
        best_mse=end.mse[0],
        other=_values(parameters, params, _only(parameters, index))[0],
        value=(end.params[0] * parameters.units)[index],
    )


def seldom_reached(end: Solution) -> Message:
    return Message(
        "Only 1 of {starts:,} starts reached the best minimum, so the search may have missed a better one. Raise "
        "{option.starts}, or give {option.bounds} or {option.init}.",
        code="seldom_reached",
        starts=int(end.search.starts[0]),
    )


def tied_twin(parameters: FreeParameters, end: Solution) -> Message:
    params = end.params[0]
    twin = end.twins[0, 0]
    differs = ~np.isclose(params, twin, rtol=SAME_WHEN_PRINTED, atol=0)
    return Message(
        "The data cannot choose between {values:list} and its twin, {twin:list}: both give the same curve. Choose "
        "with {option.bounds} or {option.init}.",
        code="tied_twin",
        values=_values(parameters, params, differs),
        twin=_values(parameters, twin, differs),
    )


# What the probes found


def plateau(parameters: FreeParameters, end: Solution, flags: np.ndarray, start: np.ndarray) -> Message:
    unmoved = _names(parameters, flags & (end.params[0] == start))
    return Message(
        "Stuck on a plateau: around {values:list}, changing {names:list} has no effect on the fit"
        + (", and {unmoved:list} never moved from the start" if unmoved else "")
        + ". Start nearer the answer, or leave out {option.init} and {option.starts} to have jaxgd search.",
        code="plateau",
        values=_values(parameters, end.params[0], flags),
        names=_names(parameters, flags),
        unmoved=unmoved,
    )


def running_off(parameters: FreeParameters, end: Solution, flags: np.ndarray) -> Message:
    return Message(
        "{names:list} {verb} running off to infinity ({values:list}): the fit is as good or better still further "
        "out, so the data do not determine the parameters involved. Set a bound, or use a simpler model.",
        code="running_off",
        names=_names(parameters, flags),
        verb="is" if flags.sum() == 1 else "are",
        values=_values(parameters, end.params[0], flags),
    )


def no_effect(parameters: FreeParameters, index: int, flat_range: np.ndarray) -> Message:
    low, high = flat_range * parameters.units[index]
    if (low, high) == (-math.inf, math.inf):
        finding = "no value fits better than another"
    elif high > low:
        finding = "any value from {low:.4g} to {high:.4g} fits equally"
    else:
        finding = "the fit has no slope in it there"
    template = "{name} is not determined by the data: " + finding + ". Fix it, or add data."
    return Message(template, code="no_effect", name=parameters.labels[index], low=low, high=high)


def collinear(parameters: FreeParameters, flags: np.ndarray) -> Message:
    names = _names(parameters, flags)
    if len(names) == 1:
        template = "{names:list} is not determined by the data, so its standard error is infinite. Fix it, or add data."
        return Message(template, code="undetermined", names=names)
    return Message(
        "{names:list} cannot be told apart by the data: a change in one is made up for by the {others}, so their "
        "standard errors are infinite. Fix one, or simplify the model.",
        code="collinear",
        names=names,
        others="others" if len(names) > 2 else "other",
    )


def not_converged(
    parameters: FreeParameters, end: Solution, lower_mse: float, flags: np.ndarray, is_saddle: bool
) -> Message:
    """`flags` marks the parameters of a step that leads to `lower_mse`."""
    gain = "{names:list} lowers the MSE from {mse:.7g} to {lower_mse:.7g}. "
    if end.status[0] == Status.OUT_OF_STEPS:
        code = "out_of_steps"
        opening = "Not converged: out of steps after {steps:,}, and a further step in "
        advice = "Raise {option.max_steps}, or leave out the learning rate or optimizer if you gave one."
    elif is_saddle:
        code = "saddle"
        opening = "Stuck on a saddle: the gradient is zero, but moving "
        advice = (
            "Start from values that are not symmetric, or leave out {option.init} and {option.starts} to have jaxgd "
            "search."
        )
    else:
        code = "stuck"
        opening = "Not converged: the descent is stuck short of the minimum after {steps:count step}, since a step in "
        advice = "Lower {option.gtol} or change the learning rate if you gave one, or start elsewhere."
    names = _names(parameters, flags)
    steps = int(end.steps[0])
    return Message(opening + gain + advice, code=code, names=names, mse=end.mse[0], lower_mse=lower_mse, steps=steps)


# Divergence


def diverged(parameters: FreeParameters, rates: np.ndarray | None, end: Solution, first: Solution) -> Message:
    """`first` is the start of the descent, as it was measured. `rates` are those of plain gradient descent."""
    if first.status[0] == Status.DIVERGED:
        return Message(
            "Diverged at the start: the model or its derivative is not finite at {values:list}. Look for a division "
            "by zero, an overflow, or a logarithm or root of a negative number, and give {option.init} values that "
            "avoid it.",
            code="diverged_at_start",
            values=_values(parameters, first.params[0], np.ones(first.size, bool)),
        )
    step = int(end.steps[0]) + 1
    if rates is None:
        return Message(
            "Diverged at step {step:,}: the optimizer's steps are too large. Lower its learning rate, or leave it out.",
            code="optimizer_diverged",
            step=step,
        )
    return _rate_too_large(parameters, rates, first, step)


def _rate_too_large(parameters: FreeParameters, rates: np.ndarray, first: Solution, step: int) -> Message:
    """Plain descent is stable at rates below 2 over the MSE's largest curvature, which is that of 2·JᵀJ/n."""
    _, singular_values, directions = np.linalg.svd(first.curvature_root[0] * np.sqrt(rates))
    stable_fraction = 1 / singular_values[0] ** 2
    ratio = (singular_values[0] / singular_values[-1]) ** 2
    has_one_rate = bool(np.all(rates == rates[0]))

    template = "Diverged at step {step:,}: "
    template += "learning rate {rate:g} is too large" if has_one_rate else "the learning rates are too large"
    if stable_fraction >= 1:
        template += " for a steeper region that the descent ran into"
    else:
        template += ". This problem is" if parameters.problem.model.is_linear else ". At the start, this problem is"
        template += " stable only below {limit:.3g}" + ("" if has_one_rate else " times these rates")
        if STEEP_CURVATURE_RATIO < ratio < SINGULAR_CURVATURE_RATIO:
            template += ", because its curvature is {ratio:.1e} times steeper along {steepest} than the flattest way"
    return Message(
        template + ". Leave out the learning rate to have the steps scaled for you.",
        code="learning_rate_too_large",
        step=step,
        rate=rates[0],
        limit=stable_fraction * rates[0] if has_one_rate else stable_fraction,
        ratio=ratio,
        steepest=parameters.labels[int(np.argmax(np.abs(directions[0])))],
    )
