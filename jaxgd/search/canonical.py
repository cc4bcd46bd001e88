"""Puts fitted parameters in canonical form: positive widths, small phases, and like terms in order.

Many parameter vectors give exactly the same curve, through the symmetries that `symmetries` proves on the model's
graph. They hold for any data, so nothing has to be fitted again. Among the equivalent forms this module prefers, in
turn, one that is within the bounds, one that is near the user's `init`, and one that follows the usual conventions.

Each form gets a penalty, and each flip is made if it lowers that. Like terms are then sorted by pairwise exchanges.
Parameters are (curves, size) throughout.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from jaxgd.model.model import Model
from jaxgd.problem import Problem
from jaxgd.search.roles import once_per_model, roles_of
from jaxgd.search.symmetries import phase_rate, symmetries_of
from jaxgd.search.tolerances import (
    GIVEN_PHASE_PENALTY,
    GIVEN_SIGN_PENALTY,
    NEAR_PHASE,
    OUT_OF_BOUNDS_PENALTY,
    PHASE_PENALTY,
    WIDTH_SIGN_PENALTY,
)


def canonical_form(problem: Problem, params: np.ndarray, init: np.ndarray) -> np.ndarray:
    """Return (curves, size) parameters that give the same curves as `params`, in the preferred form.

    `init` has a row for each curve or one for all, with NaN for a value that was not given.
    """
    if problem.model.is_linear:
        return params
    like_terms = symmetries_of(problem.model).terms
    init = np.broadcast_to(init, params.shape)
    with np.errstate(all="ignore"):
        params = _with_best_signs(problem, params, init)
        for indices in like_terms:
            params = _with_terms_in_order(problem, indices, params, init)
        # A term that has moved is compared with other values of `init`.
        return _with_best_signs(problem, params, init) if like_terms else params


def periods(problem: Problem, params: np.ndarray) -> np.ndarray:
    """Return the (curves, size) period of each parameter, which is zero for one that is no phase."""
    result = np.zeros_like(params)
    for index, phase in symmetries_of(problem.model).phases.items():
        result[:, index] = 2 * np.pi / phase_rate(problem.model.graph, phase, [*params.T, *problem.fixed])
    return result


def may_have_strayed(model: Model, start: np.ndarray, end: np.ndarray) -> Any:
    """Return whether the end of a descent could have an equivalent form that is nearer its start.

    `start` and `end` are (size,) or (curves, size), and the result has a flag for each curve. It is a quick screen,
    which spares most fits the search for such a form.
    """
    watched = _watched(model)
    # For one curve, Python's floats are quicker than NumPy's.
    before = start.tolist() if end.ndim == 1 else start.T
    after = end.tolist() if end.ndim == 1 else end.T
    changes = [before[index] * after[index] < 0 for index in watched.signs]
    changes += [abs(before[index] - after[index]) > NEAR_PHASE for index in watched.phases]
    changes += [(before[one] - before[other]) * (after[one] - after[other]) < 0 for one, other in watched.pairs]
    return sum(changes) > 0


class _Watched(NamedTuple):
    """The indices of the parameters in which the equivalent forms of a model could differ."""

    signs: list[int]  # those whose sign could
    phases: list[int]
    pairs: list[tuple[int, int]]  # those whose order could


@once_per_model
def _watched(model: Model) -> _Watched:
    symmetries = symmetries_of(model)
    roles = [role for role in roles_of(model) if role.index not in symmetries.phases]
    signs = {role.index for role in roles if role.kind != "shift"}
    signs.update(index for flip in symmetries.flips for index in np.flatnonzero(flip.negated).tolist())

    pairs = [pair for indices in symmetries.terms for pair in itertools.combinations(indices[:, 0].tolist(), 2)]
    # Two parameters with the same kind of role may be exchangeable in a way that the graph does not show.
    in_like_terms = {index for indices in symmetries.terms for index in indices.flat}
    others = [role for role in roles if role.index not in in_like_terms]
    pairs += [(one.index, other.index) for one, other in itertools.combinations(others, 2) if one.kind == other.kind]
    return _Watched(
        signs=sorted(signs.difference(symmetries.phases)),
        phases=list(symmetries.phases),
        pairs=[pair for pair in pairs if max(pair) < model.size],  # a like term may hold fixed parameters
    )


def _with_best_signs(problem: Problem, params: np.ndarray, init: np.ndarray) -> np.ndarray:
    """Return `params` after each flip that lowers the penalty, with each phase wrapped towards `init` or zero."""
    symmetries = symmetries_of(problem.model)
    if not symmetries.flips and not symmetries.phases:
        return params
    phases = list(symmetries.phases)
    period = periods(problem, params)
    is_given = ~np.isnan(init)
    target = np.nan_to_num(init)
    sign_penalty = np.where(is_given & (target != 0), GIVEN_SIGN_PENALTY, 1)
    sign_penalty = sign_penalty * np.where(symmetries.is_width_or_rate, WIDTH_SIGN_PENALTY, 1)
    sign_penalty[:, phases] = 0
    phase_penalty = np.where(is_given[:, phases], GIVEN_PHASE_PENALTY, PHASE_PENALTY)

    def wrapped(form: np.ndarray) -> np.ndarray:
        """Return the form with each phase as near its target as whole periods and its bounds allow."""
        if not phases:
            return form
        fewest_periods = np.ceil((problem.low - form) / period)
        most_periods = np.floor((problem.high - form) / period)
        moved = form + period * np.clip(np.rint((target - form) / period), fewest_periods, most_periods)
        return np.where(np.isfinite(moved), moved, form)

    def penalty_of(form: np.ndarray) -> np.ndarray:
        """Return a penalty for each curve."""
        has_wrong_sign = np.where(target < 0, form > 0, form < 0)
        periods_away = np.abs(form - target)[:, phases] / period[:, phases]
        is_outside = (form < problem.low) | (form > problem.high)
        return (
            OUT_OF_BOUNDS_PENALTY * is_outside.sum(axis=1)
            + np.sum(sign_penalty * has_wrong_sign, axis=1)
            + np.sum(periods_away * phase_penalty, axis=1)
        )

    params = wrapped(params)
    penalty = penalty_of(params)
    for flip in symmetries.flips:
        if not penalty.any():
            break
        flipped = wrapped(np.where(flip.negated, -params, params) + flip.half_turned * period / 2)
        flipped_penalty = penalty_of(flipped)
        is_better = flipped_penalty < penalty
        params = np.where(is_better[:, None], flipped, params)
        penalty = np.where(is_better, flipped_penalty, penalty)
    return params


def _with_terms_in_order(problem: Problem, indices: np.ndarray, params: np.ndarray, init: np.ndarray) -> np.ndarray:
    """Return `params` with one set of like terms exchanged, whose (terms, parameters) `indices` are given.

    The order is that nearest `init`, or else the one that the names state, or else rising in the first parameter.
    """
    symmetries = symmetries_of(problem.model)
    size = problem.model.size
    # A fixed parameter has its own value as both bounds, so its term is exchanged only with one that has the same.
    values = problem.with_fixed(params).copy()
    targets = problem.with_fixed(init)
    low = problem.with_fixed(problem.low)
    high = problem.with_fixed(problem.high)
    is_width_or_rate = [
        any(index < size and symmetries.is_width_or_rate[index] for index in column) for column in indices.T
    ]

    def disorder(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return a number for each curve that is positive if the two terms are against the stated or rising order."""
        counterparts = [set(pair) for pair in zip(first, second, strict=True)]
        for larger, smaller in reversed(symmetries.orders):
            if {larger, smaller} in counterparts:
                return values[:, smaller] - values[:, larger]
        return values[:, first[0]] - values[:, second[0]]

    def approach_to_init(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return (curves, parameters): how much an exchange would lower the squared distance to `init`, if given."""
        one, other, for_one, for_other = (
            np.where(is_width_or_rate, np.log(np.abs(part)), part)  # compared by their ratio
            for part in (values[:, first], values[:, second], targets[:, first], targets[:, second])
        )
        in_first = np.nan_to_num((one - for_one) ** 2 - (other - for_one) ** 2)
        in_second = np.nan_to_num((other - for_other) ** 2 - (one - for_other) ** 2)
        return in_first + in_second

    def fits_bounds_of(source: np.ndarray, destination: np.ndarray) -> np.ndarray:
        return np.all((values[:, source] >= low[destination]) & (values[:, source] <= high[destination]), axis=1)

    def should_exchange(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return a flag for each curve. The first parameter for which `init` makes a difference decides."""
        gain = disorder(first, second)
        for approach in approach_to_init(first, second).T[::-1]:
            gain = np.where(approach != 0, approach, gain)
        return (gain > 0) & fits_bounds_of(first, second) & fits_bounds_of(second, first)

    for _ in range(len(indices)):  # a bound on the passes, since these preferences need not be transitive
        before = values.copy()
        for first, second in itertools.combinations(indices, 2):
            curves = np.flatnonzero(should_exchange(first, second))[:, None]
            values[curves, first], values[curves, second] = values[curves, second], values[curves, first]
        if np.array_equal(before, values, equal_nan=True):
            break
    return values[:, :size]
