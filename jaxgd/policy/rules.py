"""The one policy: where descents start, when to search, and which minimum is the answer. For one curve or many."""

import contextlib
from typing import NamedTuple

import numpy as np

from jaxgd.core.status import Status
from jaxgd.diagnostics import doubts
from jaxgd.diagnostics.doubts import Kind
from jaxgd.diagnostics.offsets import offsets_of
from jaxgd.diagnostics.patterns import has_several_outputs, patterns_in
from jaxgd.diagnostics.poles import may_have_poles, poles_of
from jaxgd.diagnostics.verdict import Verdict, diagnose
from jaxgd.inference.estimate import Findings, How, Minimum
from jaxgd.inference.function_checks import tried_on_host
from jaxgd.problem import POLISHED, Data, Problem, Settings
from jaxgd.runtime.lanes import Lanes
from jaxgd.search.canonical import may_have_strayed
from jaxgd.search.search import Candidates, nearest, scattered_starts, search
from jaxgd.search.subsample import ROWS, samples
from jaxgd.search.twins import choose_twins
from jaxgd.solve.descent import advance, centred, descend, least_squares, mse_at, needs_qr, warmed_up
from jaxgd.solve.minima import distinct, ranks
from jaxgd.solve.robust import scale_at, with_scale
from jaxgd.solve.solution import GAIN, Flag, Solution
from jaxgd.solve.user_optimizer import descend_as_asked

# Another minimum fits about as well if its χ², scaled to the noise, is higher by less than this.
RIVAL = 2.0
# A better minimum takes over from a sound one if it leaves under this part of what that one leaves beyond the noise.
MOSTLY_EXPLAINED = 1 / 3
# A fit is about as good as one that failed within this factor of its MSE, which rounding may have flattered.
ABOUT_AS_GOOD = 1.1
# A gain of less χ² than this is no reason to look closely at another minimum.
NEGLIGIBLE = 0.01
# A robust minimum is chasing outliers if its typical residual is this many times that of a poorer one.
LURED = 1.5
# Enough to tell minima apart, and the steps that it takes from where the search left them.
APART, POLISHING_STEPS = 1e-12, 30
# How closely a robust scale and its fit must agree. On long curves, and to compare minima, 1/√n or so is enough.
SCALE_CLOSELY, SCALE_FAIRLY, SCALE_ROUGHLY, LONG_CURVE = 1e-9, 1e-4, 1e-3, 100_000

# After these the end is no answer at all. After the poor ones it is a minimum, but perhaps not the one to have.
_FAILED = Kind.DIVERGED, Kind.OUT_OF_STEPS, Kind.STUCK, Kind.RUNNING_OFF, Kind.UNDETERMINED
_POOR = Kind.EXPLAINS_NOTHING, Kind.CHI2_TOO_LARGE


def solve(problem: Problem, settings: Settings) -> Findings:
    every = np.arange(problem.curves)
    if settings.has_user_optimizer:
        return _by_own_rule(problem, settings, every)
    found = _by_default_rule(problem, settings, every)
    return _with_offsets_advised(problem, settings, found) if found.verdict.doubts else found


def _by_default_rule(problem: Problem, settings: Settings, every: np.ndarray) -> Findings:
    if problem.has_one_minimum:
        starts = problem.filled(settings.init_of(every)[:, 0], 0.0)
        if not problem.is_quadratic:  # from least squares, which is cheap and does not depend on units
            starts = least_squares(problem.as_least_squares(every), starts, every)
        return _from_starts(problem, settings, starts, every, How.LINEAR)
    if not settings.has_one_start:
        return _from_many(problem, settings, every)

    starts = settings.init_of(every)[:, 0]
    found = _from_starts(problem, settings, starts, every, How.LOCAL)
    found = _in_form_nearest_init(problem, settings, found, starts)
    if found.ends.is_unflagged and not _needs_more_than_signs(problem):
        return found
    return _rescue(problem, settings, found, starts)


def _needs_more_than_signs(problem: Problem) -> bool:
    """Whether a minimum can be wrong in a way that the compiled tests of its end do not show."""
    return has_several_outputs(problem) or may_have_poles(problem) or _hides_its_minima(problem)


def _from_starts(problem: Problem, settings: Settings, starts: np.ndarray, which: np.ndarray, how: How) -> Findings:
    """One descent for each curve, to the last digit that is wanted, and the verdict on it."""
    lanes = Lanes(starts)
    steps: np.ndarray | int = 0
    if problem.estimates_scale:
        closely = SCALE_CLOSELY if settings.tolerance <= POLISHED else SCALE_FAIRLY
        lanes, steps = with_scale(
            problem, starts, which, SCALE_ROUGHLY if problem.data.y.shape[1] > LONG_CURVE else closely
        )
        lanes, steps = (lanes._replace(start=starts), 0) if settings.is_user_controlled else (lanes, steps)
    elif problem.is_split and not settings.is_user_controlled:
        warm, steps = warmed_up(problem, starts)
        lanes = Lanes(warm)
    ends = descend(problem, settings, lanes, which)
    if ends.is_unflagged:
        return Findings.local(ends, Verdict.sound(ends), how, steps)

    ends = ends if settings.is_user_controlled else centred(problem, settings, ends, which)
    found = Findings.local(ends, diagnose(problem, settings, ends, starts, which), how, steps)
    # A crawl that was broken off goes on, unless it turned out to lead to infinity.
    if len(slow := np.flatnonzero((ends.status == Status.STUCK) & found.verdict.having(Kind.STUCK))):
        further = descend(
            problem, settings, Lanes(ends.params[slow], scale=ends.scale[slow]), which[slow], patient=True
        )
        verdict = diagnose(problem, settings, further, starts[slow], which[slow])
        found = found.replaced(slow, Findings.local(further, verdict, how, found.steps[slow]))
    return found


def _in_form_nearest_init(problem: Problem, settings: Settings, found: Findings, starts: np.ndarray) -> Findings:
    """A descent can cross into another form of its minimum, as when a width changes sign."""
    lone = 0 if len(starts) == 1 else slice(None)  # plain numbers are ten times quicker than arrays of one
    strayed = may_have_strayed(problem.model, starts[lone], found.ends.params[lone])
    if settings.is_user_controlled or not np.count_nonzero(strayed):
        return found
    which = np.flatnonzero(strayed & (found.verdict.status == Status.CONVERGED))
    params = found.ends.params[which]
    forms = (
        choose_twins(problem, _sample(problem, settings, which), params, starts[which]).params if len(which) else params
    )
    if not (moved := np.any(forms != params, axis=1)).any():
        return found
    again = _from_starts(problem, settings, forms[moved], which[moved], How.LOCAL)
    return found.replaced(which[moved], again._replace(steps=again.steps + found.steps[which[moved]]))


def _sample(problem: Problem, settings: Settings, which: np.ndarray) -> Data:
    return samples(problem.as_least_squares(which), np.random.default_rng(settings.seed), raw=True)


def _rescue(problem: Problem, settings: Settings, local: Findings, starts: np.ndarray) -> Findings:
    """The rule for a whole init: search where its descent is in doubt, and move if that finds a far better minimum."""
    ends, verdict, every = local.ends, local.verdict, np.arange(problem.curves)
    failed = verdict.having(*_FAILED)
    patterns, poles = patterns_in(problem, ends, every), poles_of(problem, ends, every)
    local = _with_poles(problem, local, poles.spurious_at)
    if settings.starts == 1:
        return _with_patterns(local, patterns.glaring, searched=False)
    by_chance = _reached_by_chance(problem, ends, starts, ~failed) | _hides_its_minima(problem)
    poor = patterns.present | poles.among_rows | local.verdict.having(*_POOR, Kind.POLE)
    if not len(which := np.flatnonzero((failed | poor | by_chance) & ~_stopped_as_asked(settings, verdict))):
        return local

    candidates = search(_with_linear_parameters_known(problem, settings), settings, which, None, ends.params[which])
    which, candidates = _promising(problem, local, which, candidates)
    if not len(which):
        return _with_patterns(local, patterns.glaring, searched=True)
    found = _best_of(problem, settings, candidates, which, How.RESCUE)
    old = mse_at(problem, ends.params[which], which, found.ends.scale) if problem.estimates_scale else ends.mse[which]
    gain = _Gain.of(problem, found, old, which)
    moves = np.where(failed[which], gain.replaces_a_failure, gain.replaces_a_minimum(by_chance[which]))
    outdone = np.flatnonzero(~moves & gain.shows_a_poor_minimum(patterns.present[which]))
    told = {int(which[at]): doubts.not_the_best(old[at], found.ends.mse[at]) for at in outdone}
    local = _with_patterns(local._replace(verdict=local.verdict.adding(told)), patterns.glaring, searched=True)
    return local.replaced(which[moves], found.of(np.flatnonzero(moves)))


class _Gain(NamedTuple):
    """How the best end of a search compares with the end from init. Each field has a flag for each searched curve."""

    is_sound: np.ndarray  # whether the search ended in a minimum at all
    as_good: np.ndarray
    better: np.ndarray
    far_better: np.ndarray  # whether it removes most of what the old end left beyond the noise

    @classmethod
    def of(cls, problem: Problem, found: Findings, old_mse: np.ndarray, which: np.ndarray) -> "_Gain":
        new = found.ends
        better = new.mse < old_mse * (1 - GAIN) - new.rounding
        noise = new.mse * patterns_in(problem, new, which).noise_share
        return cls(
            is_sound=~found.verdict.having(*_FAILED),
            as_good=new.mse <= old_mse * (1 + GAIN) + new.rounding,
            better=better,
            far_better=better & (new.mse - noise < MOSTLY_EXPLAINED * (old_mse - noise)),
        )

    @property
    def replaces_a_failure(self) -> np.ndarray:
        return self.better | (self.as_good & self.is_sound)

    def replaces_a_minimum(self, reached_by_chance: np.ndarray) -> np.ndarray:
        """The user may have chosen that minimum by their init, so it takes a far better one."""
        return self.is_sound & (self.far_better | (self.better & reached_by_chance))

    def shows_a_poor_minimum(self, leaves_a_pattern: np.ndarray) -> np.ndarray:
        """Even a descent that failed shows that, if it explains the pattern."""
        return np.where(self.is_sound, self.better, self.far_better & leaves_a_pattern)


def _with_linear_parameters_known(problem: Problem, settings: Settings) -> Problem:
    """The search needs them. A host function shows them only in trials, which a whole init has skipped so far."""
    if problem.model.numerical:
        with contextlib.suppress(Exception):  # the function may well refuse all the points that are tried
            return tried_on_host([problem], settings._replace(init=np.full((1, 1, problem.model.size), np.nan)))[0]
    return problem


def _promising(
    problem: Problem, local: Findings, which: np.ndarray, candidates: Candidates
) -> tuple[np.ndarray, Candidates]:
    """Without the curves on which the search plainly found nothing better. It cannot tell if it saw other residuals."""
    if not problem.loss.quadratic or problem.data.sigma_x or problem.data.correlated or problem.data.y.shape[1] > ROWS:
        return which, candidates
    ends, found = local.ends[which], mse_at(problem, candidates.params[ranks(candidates.curve) == 0], which)
    kept = (ends.mse - found) * ends.count > NEGLIGIBLE * found
    kept |= local.verdict.having(*set(_FAILED) - {Kind.RUNNING_OFF})[which]  # for which an equal minimum will do
    return which[kept], candidates.of(kept)


def _reached_by_chance(problem: Problem, ends: Solution, starts: np.ndarray, among: np.ndarray) -> np.ndarray:
    """A long way from a start that fits worse than a constant, the valley was not the user's choice."""
    found = among & ends.has(Flag.LONG_DESCENT)
    which = np.flatnonzero(found)
    found[which] = mse_at(problem, starts[which], which, ends.scale[which]) * ends.count[which] > ends.null_rss[which]
    return found


def _hides_its_minima(problem: Problem) -> bool:
    """With errors in x even a line can have several minima. The poorer ones leave no pattern to give them away.

    They come from single rows with small errors, which a long curve outweighs.
    """
    return problem.model.is_linear and bool(problem.data.sigma_x) and problem.data.y.shape[1] <= ROWS


def _stopped_as_asked(settings: Settings, verdict: Verdict) -> np.ndarray:
    by_steps = (verdict.status == Status.OUT_OF_STEPS) & (settings.max_steps is not None)
    return by_steps | (
        (verdict.status == Status.STUCK) & ~verdict.undetermined.any(axis=1) & (settings.gtol is not None)
    )


def _with_poles(problem: Problem, found: Findings, positions: np.ndarray) -> Findings:
    """`positions` has the x of each curve's spurious pole, or NaN. A failed descent has no curve worth describing."""
    if np.isnan(positions).all():
        return found
    lanes = np.flatnonzero(~np.isnan(positions) & ~found.verdict.having(*_FAILED)).tolist()
    return found._replace(
        verdict=found.verdict.adding({at: doubts.spurious_pole(problem, positions[at]) for at in lanes})
    )


def _with_patterns(found: Findings, pattern: np.ndarray, searched: bool) -> Findings:
    """A pattern is mentioned only where nothing else has said that the fit is poor."""
    if not pattern.any():
        return found
    lanes = np.flatnonzero(
        pattern & ~found.verdict.having(*_FAILED, *_POOR, Kind.NOT_THE_BEST, Kind.ON_BOUND, Kind.RIVAL)
    ).tolist()
    return found._replace(
        verdict=found.verdict.adding({at: doubts.pattern(found.ends[[at]], searched) for at in lanes})
    )


def _with_offsets_advised(problem: Problem, settings: Settings, found: Findings) -> Findings:
    """Says that an input is too far from zero, where the fit went wrong and one with an offset subtracted does not."""
    if problem.model.numerical and settings.starts == 1:  # a search would show only that the one start was bad
        return found
    failed = found.verdict.having(*_FAILED) & ~_stopped_as_asked(settings, found.verdict)
    poor = found.verdict.having(*_POOR, Kind.PATTERN) & (not problem.has_one_minimum)
    which = np.flatnonzero(failed | poor)
    if not len(which) or not len(which := which[offsets_of(problem, which).offset.any(axis=1)]):
        return found

    offsets = offsets_of(problem, which)
    shifted = problem.on(offsets.subtracted_from(problem.data.curves(which)))
    no_guess = Settings(np.full((1, 1, problem.model.size), np.nan), settings.tolerance, seed=settings.seed)
    trial = _by_default_rule(_with_linear_parameters_known(shifted, no_guess), no_guess, np.arange(len(which)))
    to_beat = found.ends.mse[which] * np.where(failed[which], ABOUT_AS_GOOD, MOSTLY_EXPLAINED)
    cured = ~trial.verdict.having(*_FAILED) & ~(trial.ends.mse > to_beat + trial.ends.rounding)

    verdict = found.verdict
    for column in range(offsets.offset.shape[1]):
        advice = {
            int(which[at]): doubts.far_from_zero(
                problem, column, offsets.low[at, column], offsets.high[at, column], offsets.offset[at, column]
            )
            for at in np.flatnonzero(cured & (offsets.offset[:, column] != 0))
        }
        verdict = verdict.adding(advice)
    return found._replace(verdict=verdict)


def _from_many(problem: Problem, settings: Settings, every: np.ndarray) -> Findings:
    """The listed starts, and a search if any is partial or more are asked for."""
    init = settings.init_of(every)
    listed = ~np.isnan(init).any(axis=(0, 2))
    wanted = None if settings.starts is None else settings.starts - int(listed.sum())
    searches = bool(wanted) or (wanted is None and not listed.all())
    candidates = Candidates.listed(init[:, listed])
    if searches:
        found = search(problem, settings, every, wanted)
        candidates = candidates.joined(found) if listed.any() else found
    return _best_of(problem, settings, candidates, every, How.SEARCH, listed.any(), searches)


def _best_of(
    problem: Problem,
    settings: Settings,
    candidates: Candidates,
    which: np.ndarray,
    how: How,
    listed: bool = False,
    searches: bool = True,
) -> Findings:
    """The best minimum in its natural form, and the poorer ones."""
    init = settings.init_of(which)
    candidates, rough = _polished(problem, settings, candidates, which, as_asked=listed)
    best = ranks(candidates.curve) == 0
    params = candidates.params[best]
    twins = choose_twins(problem, _sample(problem, settings, which), params, nearest(init, params), candidates.ends)
    found = _from_starts(problem, settings, twins.params, which, how)
    found = found._replace(steps=found.steps + candidates.steps[best] * (not settings.record), twins=twins.others)
    found = _with_minima(problem, found, candidates, rough)

    trusted = ~found.verdict.having(*_FAILED, *_POOR)
    once = (candidates.reached[best] == 1) & (candidates.starts > 1)
    alone = np.flatnonzero(trusted & once & (searches and not problem.model.is_linear))
    tied = np.flatnonzero(twins.tied & ~found.verdict.having(*_FAILED)).tolist()
    verdict = found.verdict.adding({at: doubts.seldom_reached(candidates.starts[at]) for at in alone.tolist()})
    verdict = verdict.adding(
        doubts.twins(problem, found.ends.params, twins.others[:, :1].reshape(len(which), -1), tied)
    )
    found = _with_poles(problem, found._replace(verdict=verdict), poles_of(problem, found.ends, which).spurious_at)
    if not searches:  # listed starts ask for the best of their own minima, whatever that leaves
        return found
    return _with_patterns(found, patterns_in(problem, found.ends, which).glaring, searched=True)


def _polished(
    problem: Problem, settings: Settings, candidates: Candidates, which: np.ndarray, as_asked: bool
) -> tuple[Candidates, Solution | None]:
    """The candidates after some steps on all the rows, with those that then coincide merged, and their ends."""
    curve = candidates.curve
    if len(curve) == len(which):
        return candidates, None
    lanes, on = Lanes(candidates.params), which[curve]
    if problem.estimates_scale:  # minima compare only at one scale, which is that of the best
        lanes = with_scale(problem, lanes.start, on, SCALE_ROUGHLY)[0]
        lanes = lanes._replace(scale=np.minimum.reduceat(lanes.scale, np.flatnonzero(ranks(curve) == 0))[curve])
    if as_asked:
        ends = descend(problem, settings._replace(tolerance=max(APART, settings.tolerance), record=False), lanes, on)
    else:
        lanes = lanes._replace(limit=POLISHING_STEPS, tolerance=max(APART, settings.tolerance))
        ends = advance(problem, None, lanes, on)
        # Unless the best needs QR, an ill-conditioned poorer one is degenerate, and not worth compiling for.
        if len(ill := np.flatnonzero(needs_qr(ends) & needs_qr(ends)[np.searchsorted(curve, curve)])):
            ends = ends.replaced(
                ill, advance(problem, None, lanes.of(ill)._replace(start=ends.params[ill]), on[ill], by_qr=True)
            )
        if problem.loss.tuning is not None:
            kept = ~_lured(problem, curve, ends, on)
            candidates, ends = Candidates._make([*(part[kept] for part in candidates[:4]), *candidates[4:]]), ends[kept]
    return _merged(candidates, ends)


def _lured(problem: Problem, curve: np.ndarray, ends: Solution, on: np.ndarray) -> np.ndarray:
    """A far outlier still costs much under Huber's loss, so a curve can gain by leaving the other rows for it."""
    typical = scale_at(problem, ends.params, on)
    closest = np.lexsort((np.where(ends.mse < np.inf, typical, np.inf), curve))[np.searchsorted(curve, curve)]
    return (typical > LURED * typical[closest]) & (ends.mse < ends.mse[closest])


def _merged(candidates: Candidates, ends: Solution) -> tuple[Candidates, Solution]:
    mse = np.where(ends.status == Status.DIVERGED, np.inf, ends.mse)
    kept, reached = distinct(
        candidates.curve, mse, ends.residual_hash, 4 * np.nan_to_num(ends.rounding, posinf=0), candidates.reached
    )
    own = {"curve": candidates.curve, "params": ends.params, "steps": candidates.steps + ends.steps}
    return candidates._replace(reached=reached, **{name: values[kept] for name, values in own.items()}), ends[kept]


def _with_minima(problem: Problem, found: Findings, candidates: Candidates, rough: Solution | None) -> Findings:
    """With the poorer minima, how the descents ended, and a doubt where the next minimum fits about as well."""
    ends, curve, best = found.ends, candidates.curve, ranks(candidates.curve) == 0
    minima: dict[int, list[Minimum]] = {}
    counted = best & (found.verdict.status == Status.CONVERGED)[curve]
    if rough is not None:
        poorer = ~best & rough.is_minimum() & (rough.mse > (ends.mse - ends.rounding)[curve])
        counted |= poorer
        for at in np.flatnonzero(poorer).tolist():
            entry = Minimum(rough.params[at], float(rough.mse[at]), int(candidates.reached[at]))
            minima.setdefault(int(curve[at]), []).append(entry)
    unconverged = candidates.starts - candidates.unlisted - np.bincount(curve, candidates.reached * counted)
    tally = np.column_stack([found.tally[:, 0], candidates.starts, unconverged, candidates.unlisted]).astype(np.int32)

    variance = 1.0 if problem.absolute else ends.dispersion * ends.count / np.maximum(ends.count - ends.size, 1)
    close = np.where(
        found.verdict.having(*_FAILED, *_POOR), -np.inf, ends.mse + RIVAL * variance / ends.count + ends.rounding
    )
    rivals = {
        at: doubts.rival(problem, ends[[at]], *own[0][:2]) for at, own in minima.items() if own[0].mse < close[at]
    }
    return found._replace(minima=minima, tally=tally, verdict=found.verdict.adding(rivals))


def _by_own_rule(problem: Problem, settings: Settings, every: np.ndarray) -> Findings:
    """The user's learning rate or optimizer, from each start. The best end is judged, and left where it is."""
    starts = problem.filled(settings.init_of(every), 1.0)
    if more := (settings.starts or starts.shape[1]) - starts.shape[1]:
        starts = np.concatenate([starts, scattered_starts(problem, settings, more)], axis=1)
    candidates = Candidates.listed(starts)
    lanes, rough = Lanes(candidates.params), None
    if problem.estimates_scale:
        scales = with_scale(problem, starts[:, 0], every, SCALE_CLOSELY)[0].scale
        lanes = lanes._replace(scale=scales[candidates.curve])
    ends = descend_as_asked(problem, settings, lanes, candidates.curve)
    if starts.shape[1] > 1:
        mse = np.where(ends.status == Status.DIVERGED, np.inf, ends.mse).reshape(len(every), -1)
        best = every * starts.shape[1] + mse.argmin(axis=1)
        (candidates, rough), lanes, ends = _merged(candidates, ends), lanes.of(best), ends[best]
        ends = descend_as_asked(problem, settings, lanes, every) if settings.record else ends
    how = How.LINEAR if problem.has_one_minimum else How.LOCAL if rough is None else How.SEARCH
    found = Findings.local(ends, diagnose(problem, settings, ends, lanes.start, every), how, 0)
    return _with_minima(problem, found, candidates, rough)._replace(verdict=found.verdict)
