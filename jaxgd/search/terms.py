"""The terms of a sum, evaluated in NumPy: how they overlap, and which new term would explain the most.

`sums` builds a sum of like terms with this. A new term is chosen as in orthogonal least squares: of many random
candidates, the one that lowers the sum of squares most once the terms so far have been allowed to adapt to it, to first
order. All the terms of one set have the same form, so they are all evaluated through the graph's nodes for the first.

There is one curve. `params` is (p,), a term's *curve* is the weighted (rows,) values that it adds to the model, and
terms are numbered through all the sets of like terms. Indices of parameters may also name the fixed ones, after the p.
"""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from jaxgd.model.like_terms import LikeTerms
from jaxgd.model.model import Model
from jaxgd.numerics import forward_differences
from jaxgd.search.starts import StartSampler
from jaxgd.search.subsample import Subsample
from jaxgd.search.tolerances import COSINE_RIDGE, LEAST_NEW_FRACTION, SPLIT_DIFFERENCE, TERM_DIFFERENCE_STEP

# The random candidates for a new term. They are cheap, since scoring one needs no descent.
TERM_CANDIDATES = 192

# The index of the one curve.
ONLY_CURVE = np.zeros(1, int)


def buildable_sums(model: Model) -> list[LikeTerms]:
    """Return the sets of like terms in which each term has a free amplitude, by which it can be switched off."""
    linear = np.flatnonzero(model.linear)
    return [like for like in model.graph.like_terms if np.isin(like.indices, linear).all(axis=0).any()]


def nonlinear_count_in_sums(model: Model) -> int:
    """Return the number of nonlinear parameters in terms that can be added one at a time."""
    if not model.graph.in_numpy:
        return 0
    nonlinear = np.flatnonzero(~model.linear)
    return sum(np.isin(like.indices, nonlinear).sum() for like in buildable_sums(model))


class SumTerm(NamedTuple):
    """One term of a sum."""

    like: LikeTerms  # the set that it belongs to
    indices: np.ndarray  # of the parameters that it has to itself
    amplitudes: np.ndarray  # of the linear ones among those


class Overlaps(NamedTuple):
    """How far the terms can stand in for each other."""

    cosines: np.ndarray  # (terms, terms), between their curves
    importance: np.ndarray  # (terms,) the squares of each curve that no combination of the others can make up for

    @property
    def largest_cosines(self) -> np.ndarray:
        """(terms,) the absolute cosine of each term to the one that is most like it."""
        return np.abs(self.cosines - np.eye(len(self.cosines))).max(axis=1)


class Linearization(NamedTuple):
    """A partial sum, to first order in its parameters."""

    residuals: np.ndarray  # (rows,)
    basis: np.ndarray  # (directions, rows), orthonormal: what small changes of the parameters can do to the residuals


class Proposal(NamedTuple):
    """A start that has one more term."""

    gain: float  # the predicted fall in the sum of squares
    params: np.ndarray


class TermModel:
    """A model on one curve, seen as like terms and a baseline.

    Attributes:
        terms: every term that can be switched off.
        baseline: the indices of the free parameters that belong to no single term.
        is_linear: flags over the free parameters and then the fixed ones, which are not.
    """

    def __init__(self, subsample: Subsample, random: np.random.Generator) -> None:
        self.subsample = subsample
        self.problem = subsample.problem
        self.random = random
        model = self.problem.model
        self.sums = buildable_sums(model)
        self.is_linear = np.append(model.linear, np.zeros(len(self.problem.fixed), bool))
        self.terms = [
            SumTerm(like=like, indices=indices, amplitudes=indices[self.is_linear[indices]])
            for like in self.sums
            for indices in like.indices
        ]
        self.baseline = np.setdiff1d(np.arange(model.size), np.concatenate([term.indices for term in self.terms]))
        self.weight = subsample.weight[0]
        self.weighted_y = np.nan_to_num(subsample.y[0] * self.weight)

    def bounds(self, sign: int, is_off: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the (p,) lower and upper bounds that hold the amplitudes of the terms flagged as off at zero.

        A `sign` of 1 or −1 also holds the other amplitudes to that sign, where the user's bounds allow both.
        """
        low = self.problem.low.copy()
        high = self.problem.high.copy()
        for number, term in enumerate(self.terms):
            amplitudes = term.amplitudes
            if is_off is not None and is_off[number]:
                low[amplitudes] = 0
                high[amplitudes] = 0
            elif sign and len(amplitudes) == 1 and low[amplitudes[0]] < 0 < high[amplitudes[0]]:
                side = low if sign > 0 else high
                side[amplitudes] = 0
        return low, high

    def draw(self, kept: np.ndarray, signal: np.ndarray, count: int) -> np.ndarray:
        """Return (count, p) starts that complete the (p,) `kept`, mostly where the (rows,) `signal` is large."""
        return StartSampler(self.subsample, ONLY_CURVE, count, self.random, signal[None]).draw(kept)[0]

    def overlaps(self, params: np.ndarray) -> Overlaps:
        """Return the overlaps of all the terms at `params`."""
        all_params = self.problem.with_fixed(params)
        curves = np.concatenate([self._term_curves(like, params, all_params[like.indices]) for like in self.sums])
        cosines = _unit_rows(curves) @ _unit_rows(curves).T
        variance_inflation = np.diag(np.linalg.inv(cosines + COSINE_RIDGE * np.eye(len(curves))))
        return Overlaps(cosines=cosines, importance=np.sum(curves**2, axis=1) / variance_inflation)

    def linearized(self, params: np.ndarray, is_off: np.ndarray) -> Linearization:
        """Return the sum at `params`, linearized in the baseline and in the terms that are not flagged as off."""
        fitted, baseline_changes = self._baseline_differences(params)
        changes = [baseline_changes]
        for like in self.sums:
            is_in_set = [term.like is like for term in self.terms]
            indices = like.indices[~is_off[is_in_set]]
            _, term_changes = self._term_differences(like, params, indices, is_varied=indices < len(params))
            changes.append(term_changes.swapaxes(0, 1).reshape(-1, len(fitted)))

        directions = _unit_rows(np.concatenate(changes))
        factor = np.linalg.cholesky(directions @ directions.T + COSINE_RIDGE * np.eye(len(directions)))
        return Linearization(residuals=_finite(self.weighted_y - fitted), basis=np.linalg.inv(factor) @ directions)

    def proposal(
        self, params: np.ndarray, term: SumTerm, current: Linearization, sign: int, init: np.ndarray
    ) -> Proposal:
        """Return the best of many random ways to switch on `term`, in the `current` sum at `params`.

        The term takes over its values in the (p,) `init`. `sign` is as for `bounds`.
        """
        shared = self._shared_to_draw(params, term)
        indices = np.concatenate([term.indices, shared])
        free_indices = indices[indices < len(params)]
        kept = params.copy()
        kept[free_indices] = init[free_indices]
        candidates = self.draw(kept, current.residuals, TERM_CANDIDATES)
        # A term may have several amplitudes, as a·sin + b·cos does. Their ratio is drawn, and their scale is solved.
        candidates[:, term.amplitudes] = self.random.normal(size=(TERM_CANDIDATES, len(term.amplitudes)))
        curves = self._term_curves(term.like, params, self.problem.with_fixed(candidates)[:, indices], shared)

        # Only what is orthogonal to the basis counts, both of the residuals and of a candidate's curve.
        residuals, basis = current
        products = curves @ (residuals - basis @ residuals @ basis)
        squares = np.einsum("cr,cr->c", curves, curves)
        new_squares = squares * (1 + LEAST_NEW_FRACTION) - np.sum((curves @ basis.T) ** 2, axis=1)
        gains = products**2 / new_squares
        amplitudes = _finite(candidates[:, term.amplitudes] * (products / squares)[:, None])

        low, high = self.bounds(sign)
        is_too_low = (amplitudes < 0) & (low[term.amplitudes] >= 0)
        is_too_high = (amplitudes > 0) & (high[term.amplitudes] <= 0)
        gains = np.where(np.isfinite(gains) & ~np.any(is_too_low | is_too_high, axis=1), gains, 0)
        best = np.argmax(gains)
        start = params.copy()
        start[free_indices] = candidates[best, free_indices]
        start[term.amplitudes] = amplitudes[best]
        return Proposal(gain=gains[best], params=start)

    def split(self, params: np.ndarray, term: SumTerm, spare: SumTerm) -> np.ndarray:
        """Return `params` with `term` split into two slightly different halves, one of which replaces `spare`."""
        all_params = self.problem.with_fixed(params).copy()
        values = all_params[term.indices]
        curve, changes = self._term_differences(term.like, params, term.indices[None], is_varied=True)
        # The change in each parameter that would alter the curve by its own size.
        units = TERM_DIFFERENCE_STEP * values * np.linalg.norm(curve[0]) / np.linalg.norm(changes[:, 0], axis=1)
        offsets = SPLIT_DIFFERENCE * _finite(units) * self.random.normal(size=len(values))
        is_amplitude = self.is_linear[term.indices]
        all_params[term.indices] = np.where(is_amplitude, values / 2, values + offsets)
        all_params[spare.indices] = np.where(is_amplitude, values / 2, values - offsets)
        return all_params[: len(params)]

    def _shared_to_draw(self, params: np.ndarray, term: SumTerm) -> np.ndarray:
        """Return the nonlinear parameters that all the terms share, such as one width, if no term is on yet."""
        if any(params[other.amplitudes].any() for other in self.terms):
            return np.zeros(0, int)
        used_by_term = np.concatenate([operand.indices for operand in term.like.first_term])
        return np.intersect1d(used_by_term, self.baseline[~self.is_linear[self.baseline]])

    def _node_value(self, node: int, all_params: list[Any], overrides: dict[int, Any] | None = None) -> np.ndarray:
        """Return a node's value in every row. `overrides` sets other nodes, each by a list with its one value."""
        features = self.subsample.features | (overrides or {})
        return self.subsample.graph.value(node, all_params, features, operator.itemgetter(0))

    def _term_curves(
        self, like: LikeTerms, params: np.ndarray, values: np.ndarray, shared: np.ndarray | tuple[()] = ()
    ) -> np.ndarray:
        """Return the (..., rows) curves of terms in the set `like`, with the rest of the model at `params`.

        The last axis of `values` has a term's own parameters, and then any whose indices are in `shared`.
        """
        all_params = [*params, *self.problem.fixed]
        # The model is linear in the sum, but may multiply it by something.
        output = self.subsample.graph.output
        with_sum_of_one = self._node_value(output, all_params, {like.root: [1.0]})
        multiplier = with_sum_of_one - self._node_value(output, all_params, {like.root: [0.0]})

        for position, index in enumerate([*like.indices[0], *shared]):
            all_params[index] = values[..., position, None]
        operands = (
            self._node_value(operand.node, all_params) * (operand.sign * multiplier * self.weight)
            for operand in like.first_term
        )
        curves = functools.reduce(operator.add, operands)
        curves[..., ~self.subsample.is_present[0]] = 0
        return curves

    def _term_differences(
        self, like: LikeTerms, params: np.ndarray, indices: np.ndarray, is_varied: np.ndarray | bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (terms, rows) curves of the terms with these (terms, k) `indices`, and their forward differences.

        The differences are (k, terms, rows), for a small relative step in each parameter that `is_varied`.
        """
        values = self.problem.with_fixed(params)[indices]
        factors = 1 + TERM_DIFFERENCE_STEP * np.eye(indices.shape[1])[:, None] * is_varied
        steps = values * factors - values
        return forward_differences(functools.partial(self._term_curves, like, params), values, steps)

    def _baseline_differences(self, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the model's weighted (rows,) values, and their (baseline, rows) forward differences."""
        all_params = list(self.problem.with_fixed(params))

        def fitted(baselines: np.ndarray) -> np.ndarray:
            for position, index in enumerate(self.baseline):
                all_params[index] = baselines[:, position, None]
            return np.atleast_2d(self._node_value(self.subsample.graph.output, all_params)) * self.weight

        # A linear parameter may be zero, and a step of any size gives its exact derivative.
        values = params[self.baseline]
        steps = np.abs(values) * TERM_DIFFERENCE_STEP + self.is_linear[self.baseline] * np.abs(self.weighted_y).max()
        return forward_differences(fitted, values, np.diag(steps))


def _finite(values: np.ndarray) -> np.ndarray:
    """Return `values` with zero for any that is not finite."""
    return np.nan_to_num(values, posinf=0, neginf=0)


def _unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Return each row scaled to a length of one, or zeros where that cannot be done."""
    vectors = _finite(vectors)
    return _finite(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
