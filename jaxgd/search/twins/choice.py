"""Chooses, among the forms of a curve, the one that a person most likely meant.

The rules apply in turn, and each decides only among the forms that tie on those before it:

1. within the bounds;
2. nearest to `init`;
3. in the order that the names state, as `top` and `bottom` do;
4. with the fewest negative values.

If several forms are left, the fit warns of a tie, and arbitrary rules make the choice repeatable. Each curve is judged
by itself, so that its form is the same in any batch. Forms are (curves, forms, p), with NaN for one that is missing.
Flags and criteria are (curves, forms).
"""

from typing import NamedTuple

import numpy as np

from jaxgd.problem import Problem
from jaxgd.search.symmetries import is_convention, symmetries_of
from jaxgd.search.tolerances import AMBIGUITY_TOLERANCE, CLEARLY_NEARER_RATIO, NEGLIGIBLE_BASELINE, SAME_VALUE_TOLERANCE

# Two values that change places are twins, as two rates can be. If this many do, they are those of like terms.
VALUES_IN_EXCHANGED_TERMS = 4


class Twins(NamedTuple):
    """The chosen form of each curve's fit, and the others."""

    params: np.ndarray  # (curves, p): the chosen form
    others: (
        np.ndarray
    )  # (curves, twins, p): the rest within the bounds, with any equally good one first, padded with NaN
    is_ambiguous: np.ndarray  # (curves,): whether no rule prefers the chosen form to all the others


def choose_form(problem: Problem, forms: np.ndarray, init: np.ndarray) -> Twins:
    """Return the choice among `forms`, of which the first is the fit. `init` is (curves or 1, p), and may hold NaN."""
    symmetries = symmetries_of(problem.model)
    is_allowed = np.all((forms >= problem.low) & (forms <= problem.high), axis=2)
    is_allowed[:, 0] = True
    distance, margin = _distance_from_init(np.where(is_allowed[..., None], forms, forms[:, :1]), init)
    misordered = np.zeros(is_allowed.shape, int)
    for larger, smaller in symmetries.orders:
        misordered += forms[..., larger] < forms[..., smaller]
    is_negative = _is_negative(problem, forms)
    negatives = is_negative.sum(axis=2)

    # For the choice, distances within the margin are equal. For the warning, any nearer form settles a tie.
    excess_distance = np.maximum(distance - distance.min(axis=1, keepdims=True), margin)
    tie_breakers = _tie_breakers(problem, forms, is_negative)
    choice = _least(is_allowed, excess_distance, misordered, negatives, *tie_breakers).argmax(axis=1)
    params = forms[np.arange(len(forms)), choice]
    is_best = _least(is_allowed, distance, misordered, negatives)

    is_twin = is_allowed & ~_differs_only_by_convention(forms, params[:, None], symmetries.is_width_or_rate)
    repeatable_key = np.arcsinh(forms) @ np.arange(1.0, problem.model.size + 1)  # whatever order they were found in
    order = np.lexsort((repeatable_key, ~is_best, ~is_twin), axis=1)
    twins = np.take_along_axis(np.where(is_twin[..., None], forms, np.nan), order[..., None], axis=1)
    return Twins(
        params=params,
        others=twins[:, : is_twin.sum(axis=1).max()],
        is_ambiguous=(is_best & is_twin).any(axis=1) & (is_best.sum(axis=1) > 1),
    )


def _least(among: np.ndarray, *criteria: np.ndarray) -> np.ndarray:
    """Return flags for the least of the flagged forms `among`: by the first criterion, then by the next, and so on."""
    for criterion in criteria:
        least = np.where(among, criterion, np.inf).min(axis=1, keepdims=True)
        among = among & ~(criterion > least + AMBIGUITY_TOLERANCE * np.abs(least))
    return among


def _distance_from_init(forms: np.ndarray, init: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how far each form is from `init`, and the (curves, 1) margin within which two distances are a tie.

    A parameter counts by the logarithm of its ratio to `init` if it has the same sign in all the forms. Otherwise it
    counts by its difference, relative to its largest size.
    """
    init = init[:, None]
    ratios = forms / init
    is_by_ratio = np.all((ratios > 0) & (ratios < np.inf), axis=1, keepdims=True)
    relative_differences = 2 * np.abs(forms - init) / (np.abs(forms).max(axis=1, keepdims=True) + np.abs(init))
    # With one added, a relative tolerance also serves for distances near zero.
    distance = 1 + np.nansum(np.where(is_by_ratio, np.abs(np.log(ratios)), relative_differences), axis=2)

    is_missing = np.isnan(init)
    is_rough_guess = is_missing.any(axis=2) & np.all(is_by_ratio | is_missing, axis=2)
    margin = np.where(
        is_rough_guess, np.log(CLEARLY_NEARER_RATIO), AMBIGUITY_TOLERANCE * distance.min(axis=1, keepdims=True)
    )
    return distance, margin


def _is_negative(problem: Problem, forms: np.ndarray) -> np.ndarray:
    """Return (curves, forms, p) flags for the negative values, leaving out a baseline that is nearly zero."""
    model = problem.model
    is_baseline = model.linear & ~np.isin(np.arange(model.size), model.graph.amplitudes)
    largest = np.fmax.reduce(np.abs(forms), axis=1, keepdims=True)
    return forms < np.where(is_baseline, -NEGLIGIBLE_BASELINE * largest, 0)


def _tie_breakers(problem: Problem, forms: np.ndarray, is_negative: np.ndarray) -> list[np.ndarray]:
    """Return the criteria that settle a tie, in order.

    They prefer positive widths and rates, positive differences such as ka − ke, and positive linear parameters. Then
    the values themselves decide, widths and rates first: a faster rate, a shorter time, or else a larger value.
    """
    model = problem.model
    graph = model.graph
    symmetries = symmetries_of(model)
    all_params = [*np.moveaxis(forms, -1, 0), *problem.fixed]
    negative_differences = np.zeros(forms.shape[:2], int)
    for index, node in enumerate(graph.nodes):
        if node.op == "sub" and not node.has_data and all(graph.nodes[source].parameters for source in node.inputs):
            negative_differences += graph.value(index, all_params, {}, np.asarray) < 0

    slowness = np.moveaxis(np.where(symmetries.times, forms, -forms), -1, 0)
    widths_first = np.lexsort((model.linear, ~symmetries.is_width_or_rate))
    return [
        is_negative[..., symmetries.is_width_or_rate].sum(axis=2),
        negative_differences,
        is_negative[..., model.linear].sum(axis=2),
        *slowness[widths_first],
    ]


def _differs_only_by_convention(forms: np.ndarray, chosen: np.ndarray, is_width_or_rate: np.ndarray) -> np.ndarray:
    """Return flags for the forms that are the (curves, 1, p) `chosen` one, or that one written another way.

    These are the conventions of `canonical`, for a model whose graph does not show them: signs, half turns of a phase,
    and the order of like terms.
    """
    tolerance = SAME_VALUE_TOLERANCE * np.abs(chosen)
    is_same = np.abs(forms - chosen) <= tolerance
    is_opposite = np.abs(forms + chosen) <= tolerance
    is_turned = _is_whole_half_turns(forms - chosen) | _is_whole_half_turns(forms + chosen)
    has_same_magnitudes = (is_same | is_opposite | is_turned).all(axis=2)
    is_flipped = has_same_magnitudes & (is_convention(is_opposite & ~is_same, is_width_or_rate) | is_turned.any(axis=2))

    has_same_values = np.isclose(np.sort(forms), np.sort(chosen), rtol=SAME_VALUE_TOLERANCE, atol=0).all(axis=2)
    is_reordered = has_same_values & (np.sum(~is_same, axis=2) >= VALUES_IN_EXCHANGED_TERMS)
    return is_flipped | is_reordered


def _is_whole_half_turns(angles: np.ndarray) -> np.ndarray:
    """Return flags for the `angles` that are a multiple of π other than zero."""
    half_turns = np.abs(angles) / np.pi
    nearest = np.rint(half_turns)
    return (nearest > 0) & (np.abs(half_turns - nearest) < SAME_VALUE_TOLERANCE)
