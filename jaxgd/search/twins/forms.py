"""Finds all the forms of each curve in a batch.

A search for twins costs far more than a fit, so it is made on one curve, the *probe*. The derivatives of the curve at a
twin and at the fit then show how the twin depends on the fit, as V' = V·ke/ka does. That relation gives every other
curve a start that is its twin already, or is near it.

Forms are (curves, forms, p). The fit itself comes first, and NaN stands for a form that was not reached.
"""

from typing import NamedTuple

import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.numerics import principal_axes
from jaxgd.problem import Problem
from jaxgd.search.canonical import canonical_form
from jaxgd.search.tolerances import IDENTIFIABLE_POWER, LARGEST_POWER, LINEAR_RELATION_TOLERANCE, SAME_FORM_POWER
from jaxgd.search.twins.alterations import altered_copies, copies_with_a_scale_negated
from jaxgd.search.twins.matching import damped_least_squares, matched
from jaxgd.search.twins.target import TargetCurves

# The most forms of a curve. A sum of n like terms that each have a twin has 2ⁿ.
MOST_FORMS = 16
# The starts that are scaled at random, for twins that no change of sign or order comes near.
RANDOM_STARTS = 24
# About as many starts as one search has. It takes no more than this many ends of the fit's search as further starts.
TYPICAL_STARTS = 64
# The pairs of parameters grow as p². Beyond this many, only single signs are tried, and only linear parameters adapt.
MOST_PARAMETERS_TO_ALTER = 16
# No search is made if its Jacobians would hold more numbers than this, as for a long curve whose model mixes rows.
MOST_JACOBIAN_ENTRIES = 2**22
# The probe is the best determined of this many curves, since in a degenerate fit some twins coincide.
PROBE_CANDIDATES = 5
# Curves that a probe's twins could not be carried to get another probe, up to this many in all.
MOST_PROBES = 5
# The curves that are matched at a time, which keeps their arrays in the processor's cache.
CURVES_AT_ONCE = 2048


def forms_of_curves(problem: Problem, sample: Data, params: np.ndarray, ends: np.ndarray | None) -> np.ndarray:
    """Return the forms of the (curves, p) fits in `params`. The arguments are those of `choose_twins`."""
    size = params.shape[1]
    forms = params[:, None].copy()
    points = 2 * size if problem.model.row_wise else sample.y.shape[1]
    if TYPICAL_STARTS * size * points > MOST_JACOBIAN_ENTRIES:
        return forms

    pending = np.flatnonzero(np.isfinite(params).all(axis=1))
    for _ in range(MOST_PROBES):
        if not len(pending) or (probe := _choose_probe(problem, sample, params, pending)) is None:
            break
        target = TargetCurves(problem, sample.curves([probe]), params[[probe]])
        twins = _search_for_twins(target, np.zeros((0, size)) if ends is None else ends[probe])
        known_count = forms.shape[1] - 1
        if not len(twins) or len(twins) < known_count:  # the pending curves lack the forms that others have
            break
        forms = np.pad(forms, ((0, 0), (0, len(twins) - known_count), (0, 0)), constant_values=np.nan)
        forms[probe, 1:] = twins

        if not len(pending := pending[pending != probe]):
            break
        relations = [_Relation.between(target, twin) for twin in twins]
        for first in range(0, len(pending), CURVES_AT_ONCE):
            curves = pending[first : first + CURVES_AT_ONCE]
            others = TargetCurves(problem, sample.curves(curves), params[curves])
            for number, relation in enumerate(relations, 1):
                forms[curves, number] = matched(others, relation.applied_to(others.params))
        pending = pending[np.isnan(forms[pending]).any(axis=(1, 2))]
    return forms


def _choose_probe(problem: Problem, sample: Data, params: np.ndarray, curves: np.ndarray) -> int | None:
    """Return the best determined of a few of the `curves`, or None if the Jacobian of each lacks full rank.

    Where some change of the parameters has no effect, a continuum of them gives the same curve, and none is a twin.
    """
    candidates = curves[np.unique(np.linspace(0, len(curves) - 1, PROBE_CANDIDATES).astype(int))]
    target = TargetCurves(problem, sample.curves(candidates), params[candidates])
    jacobians = np.nan_to_num(target.accurate_jacobian(target.params), posinf=0, neginf=0).swapaxes(1, 2)
    # The mismatch is in tolerances, so these units give each column a largest entry of about one.
    least_singular_values = principal_axes(jacobians, target.units * target.precision).singular_values[:, -1]
    _, points, size = jacobians.shape
    if points > size and least_singular_values.max() > target.precision**IDENTIFIABLE_POWER:
        return int(candidates[np.argmax(least_singular_values)])
    return None


def _search_for_twins(target: TargetCurves, ends: np.ndarray) -> np.ndarray:
    """Return the (twins, p) twins of a `target` of one curve. The (descents, p) `ends` are further starts.

    Each twin is searched from in turn, so it matters little which of the forms the fit happened to reach.
    """
    problem = target.problem
    no_init = np.full_like(target.params, np.nan)
    forms = [canonical_form(problem, target.params, no_init)[0]]
    searched = 0
    while searched < len(forms):
        matches = _matches_near(target, forms[searched], ends if searched == 0 else None)
        matches = canonical_form(problem, matches[np.isfinite(matches).all(axis=1)], no_init)
        for form in forms:
            matches = _other_than(form, matches, target)
        while len(matches) and len(forms) < MOST_FORMS:
            forms.append(matches[0])
            matches = _other_than(matches[0], matches, target)
        searched += 1
    return np.array(forms)[1:]


def _matches_near(target: TargetCurves, form: np.ndarray, ends: np.ndarray | None) -> np.ndarray:
    """Return the (starts, p) results of `matched` from altered copies of a `form`.

    The first form, which alone has `ends`, also gets those and some random starts.
    """
    problem = target.problem
    is_large = len(form) > MOST_PARAMETERS_TO_ALTER
    if is_large:
        starts = copies_with_a_scale_negated(problem, form)
    else:
        starts = altered_copies(problem, form, RANDOM_STARTS if ends is not None and target.in_numpy else 0)
    if ends is not None:
        starts = np.concatenate([starts, ends[np.isfinite(ends).all(axis=1)][:TYPICAL_STARTS]])
    if not len(starts):
        return starts
    return matched(target, starts, max_steps=0) if is_large else matched(target, starts)


def _other_than(form: np.ndarray, matches: np.ndarray, target: TargetCurves) -> np.ndarray:
    """Return those of the (matches, p) `matches` that are not this `form` again."""
    is_same = np.all(np.abs(matches - form) <= target.units * target.precision**SAME_FORM_POWER, axis=1)
    return matches[~is_same]


class _Relation(NamedTuple):
    """How one twin depends on the fit. Each of its values is a linear function of the fit's, or a product of powers.

    The coefficients and the powers are multiples of a half, so a relation of either kind is found exactly.
    """

    fit: np.ndarray  # (p,) of the probe
    twin: np.ndarray  # (p,)
    is_linear: np.ndarray  # (p,) flags for the twin's parameters
    coefficients: np.ndarray  # (p, p), with a row for each of the twin's parameters
    powers: np.ndarray  # (p, p), likewise

    @classmethod
    def between(cls, target: TargetCurves, twin: np.ndarray) -> "_Relation":
        """Return the relation between the one fit of a `target` and its `twin`."""
        fit = target.params[0]
        at_fit, at_twin = target.accurate_jacobian(np.stack([fit, twin]))
        # The twin must move the curve as the fit does, so J(twin)·d(twin) = J(fit)·d(fit).
        derivatives = damped_least_squares(np.broadcast_to(at_twin, (len(fit), *at_twin.shape)), at_fit).T
        coefficients = _nearest_half(derivatives)
        relative_effects = np.abs(at_twin).max(axis=1, keepdims=True) / np.abs(at_fit).max(axis=1)
        is_linear = np.all(np.abs(derivatives - coefficients) * relative_effects < LINEAR_RELATION_TOLERANCE, axis=1)
        log_derivatives = np.nan_to_num(derivatives * fit / twin[:, None], posinf=0, neginf=0)
        powers = np.where(np.abs(log_derivatives) < LARGEST_POWER, _nearest_half(log_derivatives), 0)
        return cls(fit=fit, twin=twin, is_linear=is_linear, coefficients=coefficients, powers=powers)

    def applied_to(self, fits: np.ndarray) -> np.ndarray:
        """Return the (curves, p) twins that it predicts for other `fits`, with the probe's value for any not finite."""
        twins = self.twin + (fits - self.fit) @ self.coefficients.T
        for index in np.flatnonzero(~self.is_linear):
            is_factor = self.powers[index] != 0
            ratios = fits[:, is_factor] / self.fit[is_factor]
            twins[:, index] = self.twin[index] * np.prod(ratios ** self.powers[index, is_factor], axis=1)
        return np.where(np.isfinite(twins), twins, self.twin)


def _nearest_half(values: np.ndarray) -> np.ndarray:
    return np.rint(values * 2) / 2
