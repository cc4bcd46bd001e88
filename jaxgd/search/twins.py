"""Finds the other parameter sets that give the same curve, and chooses the one that a person meant.

Twins are found by fitting the model to its own curve, at the rows and between them, from many altered copies of the
parameters. That is done for one curve. How each twin depends on the parameters then carries it to the other curves.
"""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxgd.data.arrays import Data
from jaxgd.problem import Problem
from jaxgd.runtime.evaluate import evaluate
from jaxgd.search.canonical import canonical_form, is_convention, periods, symmetries_of
from jaxgd.search.roles import roles_of
from jaxgd.search.subsample import samples

# Two curves are the same within this part of their range. Compiled code may hold a solver with a tolerance of its own.
EXACT, ROUGH = 1e-10, 1e-6
# Powers of that precision: a finite difference's step, the least effect of a determined parameter, and one form's size.
NUDGE, DETERMINED, ONE_FORM = 0.7, 0.6, 0.35
ROUNDING = 1e-13  # of a curve's values, after some hundred operations
ALIKE = 1e-4  # values of two forms that are this close are the same
# Rows that are compared, besides two for each parameter: far more than could agree by chance.
ROWS = 8
_GOLDEN = 0.618  # spreads numbers so that no two are in a simple ratio
# Altered copies that are drawn at random, for twins that no change of sign or order comes near.
DRAWN = 24
# Steps towards a twin, and how many of them may pass without halving the mismatch. Near one they square it.
STEPS, PATIENCE = 30, 3
# The first damping, the factor by which it changes, and the damping that holds a value for the first steps.
DAMPING, EASING, HELD, HELD_STEPS = 1e-4, 40, 1e6, 2
# With more parameters than this only single signs are tried, and only the linear parameters make up for them.
MOST_REFITTED = 16
MOST_FORMS = 16  # n like terms with a twin each have 2ⁿ forms
MOST_VALUES = 2**22  # in one array, which bounds the memory and the work on a model that needs all of its rows
PROBES = 5  # curves of a batch, of which the best determined one is searched
# Part of an init is a rough guess, so it chooses a form only if that is nearer by this factor. A guess that lies
# between two forms would otherwise pick one for some curves of a batch, and the other for the rest.
CLEARLY_NEARER = 2.0
# A baseline under this share of its size in another form is zero but for noise, and its sign chooses nothing.
NEARLY_ZERO = 0.1
BLOCK = 2048  # curves that are carried at a time, to stay in the processor's cache
LANES = 64  # about as many starts as one search for twins has, and the most ends that it takes


class Twins(NamedTuple):
    params: np.ndarray  # (curves, parameters): the chosen form
    others: (
        np.ndarray
    )  # (curves, twins, parameters): the rest that the bounds allow, any tied one first, padded with NaN
    tied: np.ndarray  # (curves,): whether no rule prefers the chosen form to all the others


def choose_twins(
    problem: Problem, curves: Data, params: np.ndarray, init: np.ndarray, ends: np.ndarray | None = None
) -> Twins:
    """`init` is (curves or 1, parameters), and `ends` (curves, descents, parameters). Both may hold NaN."""
    params = canonical_form(problem, params, init)
    usable = np.flatnonzero(np.isfinite(params).all(axis=1))
    forms = params[:, None]
    with np.errstate(all="ignore"):
        if len(usable) and not problem.model.is_linear:
            forms = _all_forms(problem, curves, params, usable, ends)
        if forms.shape[1] == 1:
            return Twins(params, forms[:, 1:], np.zeros(len(params), bool))
        for at in range(1, forms.shape[1]):
            forms[:, at] = canonical_form(problem, forms[:, at], init)
        return _chosen(problem, forms, init)


@np.errstate(all="ignore")
def twins_of(problem: Problem, params: np.ndarray) -> np.ndarray:
    """Return the (curves, twins, p) other forms of each curve's `params`, padded with NaN."""
    curves = samples(problem.on(problem.data.uncorrelated()), np.random.default_rng(0), raw=True)
    return choose_twins(problem, curves, params, params).others


class _Target:
    """Curves to be matched. Arrays of parameters have a row for each of some `lanes`, or any number for one curve."""

    def __init__(self, problem: Problem, curves: Data, params: np.ndarray) -> None:
        self.problem, self.params, model = problem, params, problem.model
        self.columns = _telling_rows(curves, ROWS + 2 * model.size) if model.row_wise else curves.columns
        self.features = model.graph.features(self.columns) if model.graph.in_numpy else None
        self.precision = EXACT if model.graph.in_numpy else ROUGH
        values = self._values(params, slice(None))
        self.finite = np.isfinite(values)
        self.values = np.where(self.finite, values, 0)
        self.tolerance = self.precision * np.ptp(self.values, axis=1) + ROUNDING * np.abs(self.values).max(axis=1)

    def _values(self, params: np.ndarray, lanes: Any) -> np.ndarray:
        model, at = self.problem.model, functools.partial(_of, lanes=lanes)
        if self.features is None:
            return _compiled_values(self.problem, params, tuple(map(at, self.columns)))
        vector = [*np.moveaxis(params[..., None], -2, 0), *self.problem.fixed]
        values = model.graph.value(model.graph.output, vector, self.features, at)
        return np.broadcast_to(values, (*params.shape[:-1], self.columns[0].shape[1]))

    def misfit(self, params: np.ndarray, lanes: Any = slice(None)) -> np.ndarray:
        """The difference from the target at each row, in tolerances."""
        difference = np.where(_of(self.finite, lanes), self._values(params, lanes) - _of(self.values, lanes), 0)
        return difference / _of(self.tolerance, lanes)[:, None]

    def slopes(self, params: np.ndarray, lanes: Any, places: Any, nudges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The misfit, and its (lanes, places, rows) finite differences."""
        moves = np.eye(params.shape[1])[places][:, None] * nudges
        misfits = self.misfit(np.concatenate([params[None], params + moves]), lanes)
        return misfits[0], np.swapaxes(misfits[1:] - misfits[0], 0, 1) / nudges[:, places, None]

    @functools.cached_property
    def units(self) -> np.ndarray:
        """The change in each parameter that would move the curve by about its range."""
        nudges = np.where(self.params == 0, 1, np.abs(self.params)) * self.precision**NUDGE
        for _ in range(4):  # a value of nearly zero says nothing of its scale
            sizes = np.abs(self.slopes(self.params, slice(None), slice(None), nudges)[1]).max(axis=2)
            if not (unseen := sizes * nudges < 0.01).any():
                break
            nudges = np.where(unseen, nudges * 1e6, nudges)
        return np.where(sizes > 0, 1 / (sizes * self.precision), 1)

    def jacobian(self, params: np.ndarray) -> np.ndarray:
        """By central differences, as (lanes, parameters, rows)."""
        nudges = self.nudges(params, slice(None)) * 10
        return np.mean([self.slopes(params, slice(None), slice(None), side)[1] for side in (nudges, -nudges)], axis=0)

    def nudges(self, params: np.ndarray, lanes: Any) -> np.ndarray:
        units = _of(self.units, lanes)
        return np.clip(np.abs(params), 1e-2 * units, units) * self.precision**NUDGE + ROUNDING * np.abs(params)

    def matched(self, starts: np.ndarray, steps: int) -> np.ndarray:
        """From each start, parameters that give the target, or NaN. Damped Gauss–Newton with variable projection."""
        params, lanes, linear = starts.copy(), np.arange(len(starts)), self.problem.model.linear
        errors = np.abs(self.misfit(params)).max(axis=1)
        if len(lanes := lanes[~(errors <= 1)]):
            params[lanes], errors[lanes] = self._with_best_amounts(params[lanes], lanes)
        damping, history = np.full(len(starts), DAMPING), [np.full(len(starts), np.inf)] * PATIENCE
        altered = (starts != self.params) & (len(self.params) == 1)
        for step in range(steps):
            lanes = lanes[(errors[lanes] > 1) & (errors[lanes] < history[-PATIENCE][lanes] / 2)]
            if not len(lanes):
                break
            history += [errors.copy()] * (step >= HELD_STEPS)
            misfit, slopes = self.slopes(params[lanes], lanes, slice(None), self.nudges(params[lanes], lanes))
            # At first the values that were altered stay, so that the others make up for them.
            stiffness = (damping[lanes, None] + HELD * altered[lanes] * (step < HELD_STEPS)) * ~linear
            trial, error = self._stepped(params[lanes], -_least_squares(slopes, misfit, stiffness), lanes)
            better = error < errors[lanes]
            params[lanes[better]], errors[lanes[better]] = trial[better], error[better]
            damping[lanes] = np.where(better, damping[lanes] / EASING, np.maximum(damping[lanes], DAMPING) * EASING)
        return np.where(errors[:, None] <= 1, params, np.nan)

    def _stepped(self, params: np.ndarray, step: np.ndarray, lanes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The better of a step and its form for a divisor, which shrinks a value and never takes it through zero."""
        shrunk = np.where(step * params < 0, params / (1 - step / params), params + step)
        trials, errors = self._with_best_amounts(np.concatenate([params + step, shrunk]), np.tile(lanes, 2))
        chosen = np.arange(len(lanes)) + len(lanes) * ~(
            errors[: len(lanes)] <= np.nan_to_num(errors[len(lanes) :], nan=np.inf)
        )
        return trials[chosen], errors[chosen]

    def _with_best_amounts(self, params: np.ndarray, lanes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`params` with the linear ones solved, and the root mean square of the misfit."""
        linear = self.problem.model.linear
        if linear.any():
            misfit, slopes = self.slopes(params, lanes, linear, np.abs(params) + _of(self.units, lanes))
            params[:, linear] -= _least_squares(slopes, misfit, 0)
        return params, np.sqrt(np.mean(self.misfit(params, lanes) ** 2, axis=1))


def _of(array: np.ndarray, lanes: Any) -> np.ndarray:
    return array if len(array) == 1 else array[lanes]


def _least_squares(slopes: np.ndarray, misfit: np.ndarray, damping: Any) -> np.ndarray:
    gram = slopes @ np.swapaxes(slopes, 1, 2)
    scale = np.einsum("lii->li", gram) ** -0.5
    gram = np.nan_to_num(gram * scale[:, None] * scale[..., None], posinf=0, neginf=0)
    np.einsum("lii->li", gram)[:] += damping + ROUNDING
    scale = np.where(np.isfinite(scale), scale, 0)
    return np.linalg.solve(gram, slopes @ misfit[..., None] * scale[..., None])[..., 0] * scale


def _telling_rows(curves: Data, count: int) -> tuple[np.ndarray, ...]:
    """Inputs between evenly spread rows, where an alias differs, and at the extremes of y, where a narrow peak is."""
    absent = np.isnan(curves.y)
    last = np.maximum(np.sum(~absent, axis=1, keepdims=True) - 1, 0)
    order = np.argsort(absent, axis=1, kind="stable") if absent.any() else None
    y = curves.y if order is None else np.take_along_axis(curves.y, order, 1)
    deviation = np.fmax(np.abs(y - np.nanmean(y, axis=1, keepdims=True)), 0)
    most = min(count // 2, y.shape[1])
    extremes = np.argpartition(deviation, -most, axis=1)[:, -most:]
    fractions = np.arange(count) * _GOLDEN % 1
    spread = last * ((np.arange(count) + fractions) / count)
    position = np.clip(np.concatenate([spread, extremes + fractions[:most]], axis=1), 0, last)
    rows = [ends.astype(int) for ends in (position, np.ceil(position))]
    rows = rows if order is None else [np.take_along_axis(order, ends, 1) for ends in rows]

    def between(column: np.ndarray) -> np.ndarray:
        below, above = (column[np.arange(len(column))[:, None], ends] for ends in rows)
        return below + (above - below) * (position % 1).reshape(position.shape + (1,) * (column.ndim - 2))

    return tuple(map(between, curves.columns))


def _compiled_values(problem: Problem, params: np.ndarray, columns: tuple[np.ndarray, ...]) -> np.ndarray:
    """The model's values where NumPy cannot compute them."""
    flat = problem.with_fixed(params.reshape(-1, params.shape[-1]))
    columns = tuple(x if len(x) == 1 else x[np.arange(len(flat)) % len(x)] for x in columns)
    return evaluate(problem.model, flat, columns, problem.devices, rough=True).reshape(*params.shape[:-1], -1)


def _all_forms(problem: Problem, curves: Data, params: np.ndarray, pending: np.ndarray, ends: Any) -> np.ndarray:
    """(curves, forms, parameters), with `params` first and NaN where a form was not reached."""
    forms, size = params[:, None].copy(), params.shape[1]
    if size * (2 * size if problem.model.row_wise else curves.y.shape[1]) * LANES > MOST_VALUES:
        return forms
    for _ in range(PROBES):  # the curves that a probe's twins could not be carried to get a probe of their own
        if not len(pending) or (probe := _best_determined(problem, curves, params, pending)) is None:
            break
        target = _Target(problem, curves.curves([probe]), params[[probe]])
        twins = _forms_of(target, np.zeros((0, size)) if ends is None else ends[probe])[1:]
        if len(twins) < max(1, forms.shape[1] - 1):
            break
        forms = np.pad(forms, ((0, 0), (0, 1 + len(twins) - forms.shape[1]), (0, 0)), constant_values=np.nan)
        forms[probe, 1:], pending = twins, pending[pending != probe]
        maps = [_carrier(target, twin) for twin in twins if len(pending)]
        for block in (pending[first : first + BLOCK] for first in range(0, len(pending), BLOCK)):
            others = _Target(problem, curves.curves(block), params[block])
            forms[block, 1:] = np.stack([others.matched(carry(params[block]), STEPS) for carry in maps], axis=1)
        pending = pending[np.isnan(forms[pending]).any(axis=(1, 2))]
    return forms


def _best_determined(problem: Problem, curves: Data, params: np.ndarray, among: np.ndarray) -> int | None:
    """One of a few curves. Where a change of the parameters has no effect, endless sets fit and none is a twin."""
    probes = among[np.unique(np.linspace(0, len(among) - 1, PROBES).astype(int))]
    target = _Target(problem, curves.curves(probes), params[probes])
    slopes = np.nan_to_num(target.jacobian(target.params) * target.units[..., None], posinf=0, neginf=0)
    weakest = np.linalg.svd(slopes * target.precision, compute_uv=False)[:, -1]
    is_determined = weakest.max() > target.precision**DETERMINED and slopes.shape[2] > slopes.shape[1]
    return int(probes[np.argmax(weakest)]) if is_determined else None


def _forms_of(target: _Target, ends: np.ndarray) -> np.ndarray:
    """The target's parameters and then its twins. Twins are searched in turn, so it matters little which came first."""
    problem, size = target.problem, target.params.shape[1]
    unknown = np.full((1, size), np.nan)
    forms = [canonical_form(problem, target.params, unknown)[0]]
    for number, form in enumerate(forms):
        starts = _altered(problem, form, DRAWN if number == 0 and target.features is not None else 0)
        starts = np.concatenate([starts, ends[np.isfinite(ends).all(axis=1)][: 0 if number else LANES]])
        found = target.matched(starts, STEPS if size <= MOST_REFITTED else 0) if len(starts) else starts
        found = canonical_form(problem, found[np.isfinite(found).all(axis=1)], unknown)
        for known in forms:
            found = found[~_is_close(target, found, known)]
            if known is forms[-1] and len(found) and len(forms) < MOST_FORMS:
                forms.append(found[0])
    return np.array(forms)


def _is_close(target: _Target, found: np.ndarray, known: np.ndarray) -> np.ndarray:
    return np.all(np.abs(found - known) <= target.units * target.precision**ONE_FORM, axis=1)


def _altered(problem: Problem, params: np.ndarray, drawn: int) -> np.ndarray:
    """Copies with nonlinear parameters negated, inverted, exchanged or turned, and some scaled at random."""
    structure, places = symmetries_of(problem.model), np.flatnonzero(~problem.model.linear)
    copies = []

    def add(where: Any, *options: Any) -> None:
        for values in options:
            copies.append(params.copy())
            copies[-1][where] = values

    for place in places:
        add(place, -params[place])
    if len(params) > MOST_REFITTED:
        settled = np.any([np.zeros(len(params)), *(negated for negated, _ in structure.flips)], axis=0)
        return np.array(copies)[(structure.scales & ~settled)[places]]
    for place in places:
        add(place, 1 / params[place], -1 / params[place], (params[place] + np.pi) % (2 * np.pi) - np.pi)
    quarter = periods(problem, params[None])[0] / 4
    for pair in _pairs(problem, itertools.combinations(places, 2)):
        add(pair, *(params[pair] ** power * power[::-1] for power in ([1, -1], [-1, 1])))
        add(pair, -params[pair], params[pair[::-1]], -params[pair[::-1]])
        copies += [copies[-2] + quarter * part for part in (0.5, 1) if quarter.any()]
        # Two terms with the weights f and 1 - f change places only if their weights do.
        weights = [place for place in places if place not in pair and 0 < params[place] < 1]
        if weights:
            add([*pair, *weights], np.concatenate([params[pair[::-1]], 1 - params[weights]]))
    copies += _with_roles_exchanged(problem, params)
    add(places, -params[places], (params + quarter)[places], (params + 2 * quarter)[places])
    random = np.random.default_rng(0)
    add(
        places,
        *params[places]
        * random.lognormal(0, 1, (drawn, len(places)))
        * random.choice([1, 1, -1], (drawn, len(places))),
    )
    return np.array(copies)


def _pairs(problem: Problem, pairs: Iterable[tuple[Any, Any]]) -> list[list[int]]:
    """Without those that lie in two different like terms, whose exchange is a convention."""
    terms = (term for places in symmetries_of(problem.model).terms for term in places.tolist())
    owner = {place: term for term in terms for place in term}
    return [[a, b] for a, b in pairs if a not in owner or owner[a] is owner.get(b, owner[a])]


def _with_roles_exchanged(problem: Problem, params: np.ndarray) -> list[np.ndarray]:
    """Copies in which two values that meet the data alike change places, however they are made up: k and Cl/V, say."""
    graph, sites, copies = problem.model.graph, {site.index: site for site in roles_of(problem.model) if site.chain}, []

    def value_at(vector: np.ndarray) -> Callable[[int], Any]:
        return lambda index: graph.value(index, vector, {}, np.asarray)

    full = problem.with_fixed(params)
    for one, other in ((sites[a], sites[b]) for a, b in _pairs(problem, itertools.permutations(sites, 2))):
        if one.kind == other.kind and one.chain[-1] != other.chain[-1] and len(one.chain + other.chain) > 2:
            for sign, power in itertools.product((1, -1), {1, one.degree * other.degree}):
                copy = full.copy()
                for site, source in ((one, other), (other, one)):
                    handle = sign * value_at(full)(source.chain[-1]) ** power
                    copy[site.index] = site.parameter(graph, handle, value_at(copy))
                copies.append(copy[: len(params)])
    return copies


def _carrier(target: _Target, twin: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The function that gives other curves this twin. It is exact where that is a sum, or a product of powers."""
    params = target.params[0]
    before, after = target.jacobian(np.stack([params, twin]))
    slopes = _least_squares(np.broadcast_to(after, (len(params), *after.shape)), before, 0).T
    powers = np.nan_to_num(slopes * params / twin[:, None], posinf=0, neginf=0)
    factors, powers = np.rint(slopes * 2) / 2, np.where(np.abs(powers) < 8, np.rint(powers * 2) / 2, 0)
    effects = np.abs(after).max(axis=1, keepdims=True) / np.abs(before).max(axis=1)
    is_sum = np.all(np.abs(slopes - factors) * effects < ROUGH**0.5, axis=1)

    def carry(others: np.ndarray) -> np.ndarray:
        result = twin + (others - params) @ factors.T
        for place in np.flatnonzero(~is_sum):
            used = powers[place] != 0
            result[:, place] = twin[place] * np.prod((others[:, used] / params[used]) ** powers[place, used], axis=1)
        return np.where(np.isfinite(result), result, twin)

    return carry


def _chosen(problem: Problem, forms: np.ndarray, init: np.ndarray) -> Twins:
    """By bounds, then init, then names, then the fewest negative values. What follows only makes a tie repeatable.

    Each curve is judged by itself, so that its form is the same in any batch.
    """
    model, structure = problem.model, symmetries_of(problem.model)
    allowed = np.all((forms >= problem.low) & (forms <= problem.high), axis=2)
    allowed[:, 0] = True
    misordered = sum((forms[..., larger] < forms[..., smaller] for larger, smaller in structure.orders), 0 * allowed)
    negative = _is_negative(problem, forms)
    distance, margin = _distance(np.where(allowed[..., None], forms, forms[:, :1]), init)
    # Several `best` forms are a tie to warn of. The choice is among the `preferred`, for which a rough init must be
    # clearly nearer to count.
    best = _lowest(allowed, distance, misordered, negative.sum(axis=2))
    near = _lowest(allowed, np.maximum(distance - distance.min(axis=1, keepdims=True), margin))
    preferred = _lowest(near, misordered, negative.sum(axis=2))
    vector = [*np.moveaxis(forms, -1, 0), *problem.fixed]
    differences = [
        model.graph.value(index, vector, {}, np.asarray) < 0
        for index, node in enumerate(model.graph.nodes)
        if node.op == "sub" and not node.has_data and all(model.graph.nodes[part].parameters for part in node.inputs)
    ]
    signs = [negative[..., kind].sum(axis=2) for kind in (structure.scales, model.linear)]
    fast_first = np.moveaxis(np.where(structure.times, forms, -forms), -1, 0)
    fast_first = fast_first[np.lexsort((model.linear, ~structure.scales))]
    choice = _lowest(preferred, signs[0], sum(differences, 0 * allowed), signs[1], *fast_first).argmax(axis=1)
    params = forms[np.arange(len(forms)), choice]
    others = allowed & ~_is_rewritten(forms, params[:, None], structure.scales)
    order = np.lexsort((np.arcsinh(forms) @ np.arange(1.0, model.size + 1), ~best, ~others), axis=1)
    listed = np.take_along_axis(np.where(others[..., None], forms, np.nan), order[..., None], 1)
    return Twins(params, listed[:, : others.sum(axis=1).max()], (best & others).any(axis=1) & (best.sum(axis=1) > 1))


def _lowest(among: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """Which forms have the least first key, of those the least second one, and so on."""
    for key in keys:
        least = np.where(among, key, np.inf).min(axis=1, keepdims=True)
        among = among & ~(key > least + ROUGH * np.abs(least))
    return among


def _is_negative(problem: Problem, forms: np.ndarray) -> np.ndarray:
    model = problem.model
    is_baseline = model.linear & ~np.isin(np.arange(model.size), model.graph.amplitudes)
    largest = np.fmax.reduce(np.abs(forms), axis=1, keepdims=True)
    return forms < np.where(is_baseline, -NEARLY_ZERO * largest, 0)


def _distance(forms: np.ndarray, init: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each form is from `init`, and for each curve the margin within which two distances are a tie.

    It goes by ratio where all the forms have the sign of `init`, and otherwise against the largest value.
    """
    ratios = forms / init[:, None]
    by_ratio = np.all((ratios > 0) & (ratios < np.inf), axis=1, keepdims=True)
    plain = 2 * np.abs(forms - init[:, None]) / (np.abs(forms).max(axis=1, keepdims=True) + np.abs(init[:, None]))
    distance = 1 + np.nansum(np.where(by_ratio, np.abs(np.log(ratios)), plain), axis=2)
    missing = np.isnan(init[:, None])
    is_rough = missing.any(axis=2) & np.all(by_ratio | missing, axis=2)
    return distance, np.where(is_rough, np.log(CLEARLY_NEARER), ROUGH * distance.min(axis=1, keepdims=True))


def _is_rewritten(forms: np.ndarray, params: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Whether a form differs from `params` only by a convention that the graph did not show, or not at all."""
    same, opposite = (np.abs(forms - side) <= ALIKE * np.abs(params) for side in (params, -params))
    turns = [np.abs(forms - side) / np.pi for side in (params, -params)]
    turned = np.any([(part > 0.5) & (np.abs(part - np.rint(part)) < ALIKE) for part in turns], axis=0)
    signed = (same | opposite | turned).all(axis=2) & (is_convention(opposite & ~same, scales) | turned.any(axis=2))
    # Two values that change places are twins, as two rates can be. Two pairs of values that do are like terms.
    shuffled = np.isclose(np.sort(forms), np.sort(params), rtol=ALIKE, atol=0).all(axis=2) & (
        np.sum(~same, axis=2) >= 4
    )
    return signed | shuffled
