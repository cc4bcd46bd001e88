"""The policy for curves that share parameters: where the shared ones start, and the errors of the joint fit.

With the shared parameters fixed the curves are ordinary ones, so `strategy` finds and judges each curve's own.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxgd.core.status import Status
from jaxgd.data.pieces import Piece
from jaxgd.diagnostics import doubts
from jaxgd.diagnostics.doubts import Doubt, Kind
from jaxgd.diagnostics.verdict import Verdict
from jaxgd.errors import InputError
from jaxgd.inference.estimate import Estimate, Findings, How, Joint, Metadata, estimate
from jaxgd.inference.fitted import twins_of
from jaxgd.likelihood.base import spread
from jaxgd.messages import counted, listed
from jaxgd.model.model import Model
from jaxgd.policy import rules as strategy
from jaxgd.problem import Problem, Settings
from jaxgd.runtime.evaluate import residuals
from jaxgd.solve.joint import SHARED_STEPS, JointEnds, Reduced, descend_jointly
from jaxgd.solve.robust import SCALE_ROUNDS, TINY
from jaxgd.solve.solution import GAIN, Flag, Solution

# The curves on which starts for the shared parameters are tried, and those of them whose own best values are starts.
SAMPLED, LONE_STARTS = 16, 4
# How often curves may move to a better minimum of their own, after each of which the shared parameters descend again.
ROUNDS = 3
# A whole init is kept unless the fit from it fails, or leaves more than this share of the curves in doubt.
MOSTLY_DOUBTED = 0.25
# A direction of the shared parameters is undetermined if the own ones make up for all but this part of its curvature.
LEFT_OVER = 1e-11
# A parameter takes part in such a direction if its share of the unit vector is over this, which is far above rounding.
INVOLVED = LEFT_OVER**0.25

Parts = list[tuple[np.ndarray, Problem]]


class _Joined(NamedTuple):
    """A joint descent, and the verdict on each curve's own parameters."""

    run: JointEnds
    verdict: Verdict
    scale: float | None


def fit_jointly(
    method: Metadata, pieces: list[Piece], problems: list[Problem], settings: Settings, names: tuple[str, ...]
) -> list[Estimate]:
    """An estimate for each piece, in which the parameters `names` have one value for all the curves."""
    if settings.has_user_optimizer or settings.gtol is not None:
        raise InputError("A joint fit takes the default rule, so leave out learning_rate, optimizer and gtol.")
    if any(piece.extreme for piece in pieces):
        raise InputError("A joint fit needs numbers from about 1e-60 to 1e60. Change the units of the data.")
    shared, edges = method.parameters.flags(names), np.cumsum([0, *(problem.curves for problem in problems)])
    parts = [(np.arange(edges[at], edges[at + 1]), problem) for at, problem in enumerate(problems)]
    settings = settings._replace(init=settings.init_of(np.concatenate([piece.curve_indices for piece in pieces])))

    joined = _from(parts, settings, shared, settings.init[:, 0]) if settings.has_one_start else None
    how = How.LINEAR if problems[0].has_one_minimum else How.LOCAL if joined else How.SEARCH
    may_search = how == How.LOCAL and settings.starts is None and settings.max_steps is None
    if joined is None or (may_search and _is_poor(joined, shared)):
        values, steps = _best_start(parts, settings, shared)
        searched = _from(parts, settings, shared, _with_own(parts, settings, shared, values), steps)
        if joined is None or searched.run.rss[0] < joined.run.rss[0] * (1 - GAIN):
            joined, how = searched, How.RESCUE if joined else how
    return list(_estimates(method, pieces, parts, joined, shared, how, names))


@functools.lru_cache(maxsize=16)
def _holding(model: Model, names: frozenset[str]) -> Model:
    parameters = dataclasses.replace(model.parameters, fixed=model.parameters.fixed | names)
    return dataclasses.replace(model, parameters=parameters)


def _own_fits(
    problem: Problem, settings: Settings, shared: np.ndarray, values: np.ndarray, init: np.ndarray
) -> Findings:
    """Of ordinary curves, with the shared parameters fixed at `values`."""
    parameters, whole = problem.model.parameters, problem.with_fixed(np.zeros(len(shared)))
    whole[np.flatnonzero(shared)] = values
    names = frozenset(name for name, at in parameters.indices.items() if shared[at.start : at.stop].any())
    model = _holding(problem.model, names)
    fixed = whole[[at for name in model.parameters.indices for at in parameters.indices[name]]][model.size :]
    own = dataclasses.replace(problem, model=model, fixed=fixed, low=problem.low[~shared], high=problem.high[~shared])
    return strategy.solve(own, settings._replace(init=init[:, :, ~shared], max_steps=None))


def _with_own(parts: Parts, settings: Settings, shared: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(curves, parameters): the shared `values`, with each curve's best own parameters for them."""
    starts = np.empty((sum(len(numbers) for numbers, _ in parts), len(shared)))
    starts[:, shared] = values
    for numbers, problem in parts if not shared.all() else ():
        found = _own_fits(problem, settings, shared, values, settings.init[numbers])
        starts[np.ix_(numbers, ~shared)] = found.ends.params
    return starts


def _best_start(parts: Parts, settings: Settings, shared: np.ndarray) -> tuple[np.ndarray, int]:
    """The shared values that do best on a few curves, and the steps that led there.

    The starts come from init, from the curves fitted apart, and from their rows pooled.
    """
    numbers, problem = max(parts, key=lambda part: part[1].data.y.size)
    if problem.has_one_minimum:
        return problem.filled(settings.init[0, 0], 0.0)[shared], 0
    chosen = np.unique(np.linspace(0, len(numbers) - 1, SAMPLED).astype(int))
    few = problem.on(problem.data.curves(chosen))
    settings = settings._replace(init=settings.init[numbers[chosen]], max_steps=None)
    apart = strategy.solve(few, settings)
    undetermined = apart.verdict.undetermined.any(axis=1)
    values = apart.ends.params[np.argsort(undetermined, kind="stable")]
    trusted = values[: max(1, np.sum(~undetermined))]
    starts = [np.median(trusted, axis=0), *values[:LONE_STARTS], *settings.init[0]]
    if few.row_wise:  # which helps where no curve by itself determines the shared parameters
        each = few.data.map(lambda array: np.broadcast_to(array, (len(chosen), *array.shape[1:])))
        pooled = each.map(lambda array: array.reshape(1, -1, *array.shape[2:]))
        starts += [strategy.solve(few.on(pooled), settings._replace(init=settings.init[:1])).ends.params[0]]
    every = np.arange(len(chosen))
    sample = [(every, few)]
    distinct = np.unique([start[shared] for start in starts if np.isfinite(start[shared]).all()], axis=0)
    points = np.array([_with_own(sample, settings, shared, values) for values in distinct])
    scale = float(np.median(apart.ends.scale))
    found = descend_jointly(sample, shared, points, every, scale=scale)
    # Of twins, the one nearest the curves' own values, which are in their natural form.
    ends, best = found.ends.params[:: len(chosen), shared], found.rss <= found.rss.min() * (1 + GAIN)
    distances = np.nansum(np.abs(ends - starts[0][shared]) / (np.abs(ends) + np.abs(starts[0][shared])), axis=1)
    nearest = np.argmin(np.where(best, distances, np.inf))
    return ends[nearest], int(found.steps[nearest])


def _from(parts: Parts, settings: Settings, shared: np.ndarray, starts: np.ndarray, steps: int = 0) -> _Joined:
    """Descend jointly, let each curve in doubt look for a better minimum of its own, and descend again if any did."""
    starts = np.where(shared, np.median(starts, axis=0), starts)
    for _ in range(ROUNDS):
        run, scale = _descended(parts, settings, shared, starts, steps)
        steps = int(run.steps[0])
        verdict, starts = _own_verdicts(parts, settings, shared, run.ends, scale)
        if np.array_equal(starts, run.ends.params):
            break
    return _Joined(run, verdict, scale)


def _descended(
    parts: Parts, settings: Settings, shared: np.ndarray, starts: np.ndarray, steps: int
) -> tuple[JointEnds, float | None]:
    """Under a robust loss the curves have one scale, which is found in turn with the fit."""
    first, every, scale = parts[0][1], np.arange(len(starts)), parts[0][1].loss_scale
    limit = SHARED_STEPS if settings.max_steps is None else settings.max_steps
    for _ in range(SCALE_ROUNDS if first.estimates_scale else 1):
        if first.estimates_scale:
            left = np.concatenate([residuals(problem, starts[at], np.arange(len(at))).ravel() for at, problem in parts])
            fitted = len(starts) * np.sum(~shared) + shared.sum()
            old, scale = scale or 0.0, max(float(first.loss.tuning * spread(left, fitted)), TINY)
            if abs(scale - old) <= strategy.SCALE_FAIRLY * scale:
                break
        run = descend_jointly(parts, shared, starts[None], every, scale=scale, limit=limit)
        starts, steps = run.ends.params, steps + int(run.steps[0])
    return run._replace(steps=np.array([steps])), scale


def _own_verdicts(
    parts: Parts, settings: Settings, shared: np.ndarray, ends: Solution, scale: float | None
) -> tuple[Verdict, np.ndarray]:
    """The verdict on each curve's own parameters, and all the parameters with any curve moved to a better minimum."""
    verdict, params = Verdict.sound(ends), ends.params.copy()
    unclear = (
        ends.has(~(Flag.NO_FREEDOM | Flag.ILL_CONDITIONED | Flag.LONG_DESCENT | Flag.IRREGULAR_HESSIAN))
        | ~ends.is_sound()
    ) & ~shared.all()
    for numbers, problem in parts:
        if len(at := np.flatnonzero(unclear[numbers])):
            own, curves = problem.on(problem.data.curves(at), loss_scale=scale), numbers[at]
            found = _own_fits(own, settings, shared, ends.params[0, shared], ends.params[curves, None])
            better = found.ends.mse < ends.mse[curves] * (1 - GAIN) - found.ends.rounding
            params[np.ix_(curves[better], ~shared)] = found.ends.params[better]
            verdict.status[curves] = found.verdict.status
            verdict.undetermined[np.ix_(curves, ~shared)] = found.verdict.undetermined
            for lane, doubted in found.verdict.doubts.items():
                if kept := [doubt for doubt in doubted if doubt.kind != Kind.NO_FREEDOM]:
                    verdict.doubts[int(curves[lane])] = kept
    return verdict, params


def _is_poor(joined: _Joined, shared: np.ndarray) -> bool:
    ends = joined.run.ends
    failed = joined.run.status[0] != Status.CONVERGED or _whitener(ends, shared)[1].any()
    return bool(failed or len(joined.verdict.doubts) > MOSTLY_DOUBTED * len(ends))


def _inverse_root(matrices: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """W with WᵀW the inverse over the directions that have curvature, and the entries that the others involve."""
    scale = np.where(squares > 0, squares**-0.5, 0)
    values, vectors = np.linalg.eigh(np.nan_to_num(matrices * scale[:, None] * scale[:, :, None]))
    flat = values < LEFT_OVER
    root = np.where(flat, 0, values**-0.5)[:, :, None] * vectors.swapaxes(1, 2) * scale[:, None]
    return root, np.linalg.norm(vectors * flat[:, None], axis=2) > INVOLVED


def _whitener(ends: Solution, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each curve, W with WᵀW its block of the inverse of the joint JᵀJ, and the undetermined parameters."""
    reduced, count = Reduced.of(ends, shared), shared.sum()
    squares = np.einsum("l,lii->li", ends.count, ends.gram)
    together = (np.nansum(part, axis=0, keepdims=True) for part in (reduced.curvature, squares[:, shared]))
    of_shared, open_ = _inverse_root(*together)
    of_own, undetermined = _inverse_root(reduced.own, squares[:, ~shared])
    whitener, flags = np.zeros((len(ends), len(shared), len(shared))), np.zeros((len(ends), len(shared)), bool)
    whitener[:, :count, shared], whitener[:, :count, ~shared] = of_shared, of_shared @ reduced.response.swapaxes(1, 2)
    whitener[:, count:, ~shared] = of_own
    pulls = np.abs(reduced.response) * np.sqrt(squares[:, ~shared, None] / squares[:, None, shared])
    flags[:, shared] = open_
    flags[:, ~shared] = undetermined | np.any((pulls > INVOLVED) & open_[:, None], axis=2)
    return np.nan_to_num(whitener), flags


def _shared_doubts(problem: Problem, run: JointEnds, shared: np.ndarray, undetermined: np.ndarray) -> list[Doubt]:
    if run.status[0] == Status.DIVERGED:
        text = "Diverged at the start: the model is not finite on some curve. Give other init values."
        return [Doubt(Kind.DIVERGED, text)]
    if run.status[0] != Status.CONVERGED:
        names = listed(problem.model.parameters.labels[at] for at in np.flatnonzero(shared))
        text = f"Not converged: the shared {names} still moved after {counted(int(run.steps[0]), 'step')}."
        return [Doubt(Kind.OUT_OF_STEPS, f"{text} Raise max_steps, or set a bound.")]
    found, first = [], run.ends[:1]
    if undetermined[0, shared].any():
        found.append(doubts.tangled(problem, np.flatnonzero(undetermined.any(axis=0)).tolist()))
    low, high = np.where(shared, problem.low, -np.inf), np.where(shared, problem.high, np.inf)
    if np.any((first.params <= low) | (first.params >= high)):
        found.append(doubts.on_bound(dataclasses.replace(problem, low=low, high=high), first))
    return found


def _estimates(
    method: Metadata,
    pieces: list[Piece],
    parts: Parts,
    joined: _Joined,
    shared: np.ndarray,
    how: How,
    names: tuple[str, ...],
) -> Iterator[Estimate]:
    """The noise is one for all the curves, and so are the degrees of freedom."""
    (run, verdict, _), first = joined, parts[0][1]
    ends, (whitener, undetermined) = run.ends, _whitener(run.ends, shared)
    ranks = np.count_nonzero(whitener, axis=2) > 0
    rows, rss = int(ends.count.sum()), float(ends.mse @ ends.count)
    dof = rows - int(ranks[0, : shared.sum()].sum() + ranks[:, shared.sum() :].sum())
    common = _shared_doubts(first, run, shared, undetermined)
    common += [doubts.no_freedom(first, ends)] if dof <= 0 and not first.absolute else []
    status = np.where(run.status[0] == Status.CONVERGED, verdict.status, run.status[0])
    told = {at: [*common, *verdict.doubts.get(at, ())] for at in range(len(ends))} if common else verdict.doubts
    verdict = Verdict(status, whitener * np.sqrt(ends.count)[:, None, None], undetermined | verdict.undetermined, told)
    found = Findings.local(ends.changed(steps=run.steps[0]), verdict, how, 0)

    mse = ends.mse if first.absolute else np.full(len(ends), rss / rows)
    deviance = sum(own.loss.deviance(own.data, mse[at], ends.count[at], own.absolute).sum() for at, own in parts)
    method = method._replace(joint=Joint(names, rows, rss, float(deviance)))
    variance = ends.dispersion @ ends.count / dof if dof > 0 else np.inf
    for piece, (numbers, problem) in zip(pieces, parts, strict=True):
        own = found.of(numbers)
        none = np.zeros((len(numbers), 0, len(shared)))
        twins = _joint_twins(problem, own.ends.params, shared) if len(parts) == 1 else none
        yield estimate(method, problem, own._replace(twins=twins), piece.source_rows, (variance, dof))


def _joint_twins(problem: Problem, params: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """Those twins of the curves that leave the shared parameters the same for all."""
    others = twins_of(problem, params)
    return others[:, np.isclose(others[:, :, shared], others[:1, :, shared], rtol=GAIN, atol=0).all(axis=(0, 2))]
