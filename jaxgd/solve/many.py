"""Many curves of one length, each started, rescued and judged as a single fit would be, but in batches."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxgd.core.status import Status
from jaxgd.inference.divergence import diverged
from jaxgd.inference.record import Search
from jaxgd.inference.verdict import EMPTY, Verdict, judge, plain_doubts, with_plain_doubts
from jaxgd.search.condense import ROWS, condense
from jaxgd.search.explorer import Explorer
from jaxgd.search.projection import MSE, PARAMS, STEPS
from jaxgd.search.rounds import escalating_rounds, search
from jaxgd.search.summary import Survey
from jaxgd.search.twins import may_have_strayed, natural_forms
from jaxgd.solve.batch import Batch
from jaxgd.solve.dataset import Dataset, padded, standard_length
from jaxgd.solve.descent import descend, descend_many
from jaxgd.solve.noise import misses_a_pattern
from jaxgd.solve.packing import GAIN, ILL, End
from jaxgd.solve.problem import Data, Plan, Problem
from jaxgd.solve.robust import fit_with_scale, outliers_of, without_outliers
from jaxgd.solve.single import Outcome, pattern_doubt
from jaxgd.solve.starts import more_starts
from jaxgd.solve.study import study_many

# The next step, in standard errors, at which a curve stops. Steps shrink fast, so all that is left is under 1e-3.
STEP_LEFT = 5e-4
# Curves searched together. It bounds the memory that their candidates take.
SEARCHED_AT_ONCE = 2048
# From this many points, compiling for the exact length costs less than padding to a standard one.
WORTH_COMPILING = 2**21


class Many:
    """`plan.init` is (curves or 1, starts, parameters) here."""

    def __init__(self, problem: Problem, plan: Plan, curves: Data) -> None:
        self.problem, self.plan, self.curves = problem, plan, curves
        self.count, rows = curves.y.shape
        self.all = np.arange(self.count)
        self.length = -(-rows // 8) * 8 if curves.y.size >= WORTH_COMPILING else standard_length(rows, 16)
        self.batch = Batch(problem, curves, self.count, self.length)
        self.tolerance = min(STEP_LEFT**2 / max(rows - problem.model.size, 1), GAIN / 50)
        self.random = np.random.default_rng(plan.seed)
        robust = problem.loss != "squared"
        self.scales = np.full(self.count, problem.loss_scale or 1.0) if robust else None
        self.estimates_scale = robust and problem.loss_scale is None
        self.searched, self.reached = np.zeros(self.count, int), np.ones(self.count, int)
        self.head_start = np.zeros(self.count)  # the steps that the search took
        self.pattern = np.zeros(self.count, bool)
        self._verdicts: dict[int, tuple[End, Verdict]] = {}

        self.start = self._given()[:, 0]
        self.whole = plan.init.shape[1] == 1 and (plan.starts or 1) == 1 and not np.isnan(plan.init).any()
        self.end, self.sound = self._studied() if plan.studies_a_method else self._by_default_rule()
        self.end.steps[:] += self.head_start * (self.searched > 0)
        self.status, self.kinds = self._judged()

    def _given(self) -> np.ndarray:
        """The starts of each curve, with a plain value for one that is missing."""
        problem, plan = self.problem, self.plan
        filler = 0.0 if problem.model.is_linear and not plan.studies_a_method else 1.0
        starts = problem.filled(plan.init, filler)
        return np.broadcast_to(starts, (self.count, *starts.shape[1:]))

    def _wanted(self, which: np.ndarray) -> np.ndarray:
        return self.plan.init if len(self.plan.init) == 1 else self.plan.init[which]

    def _descend(self, starts: np.ndarray, which: np.ndarray) -> tuple[End, np.ndarray, np.ndarray | None]:
        """The ends, which of them are sound, and their scales."""
        plan, scales = self.plan, None if self.scales is None else self.scales[which]
        if self.estimates_scale:
            starts, scales = fit_with_scale(self.batch, starts, which, 1e-4)
        limit = plan.max_steps
        end = descend_many(
            self.batch, starts, which, 300 if limit is None else limit, self.tolerance, plan.gtol, scales, "curves"
        )
        sound = end.is_sound()
        if len(ill := np.flatnonzero(~sound & (end.condition > ILL) & (end.status == Status.CONVERGED))):
            own = None if scales is None else scales[ill]
            exact = descend_many(
                self.batch,
                end.params[ill],
                which[ill],
                60 if limit is None else 0,
                self.tolerance,
                None,
                own,
                exact=True,
            )
            exact.steps += end.steps[ill]
            end.packed[ill], sound[ill] = exact.packed[:, : end.packed.shape[1]], exact.is_sound()
        return end, sound, scales

    def _by_default_rule(self) -> tuple[End, np.ndarray]:
        problem, plan = self.problem, self.plan
        start = self.start
        if problem.model.is_linear and self.scales is not None:
            squared = Batch(dataclasses.replace(problem, loss="squared"), self.curves, self.count, self.length)
            start = descend_many(squared, start, self.all, 20, 1e-8).params
        elif not (problem.model.is_linear or self.whole):
            start = self._search(self.all)
        end, sound, self.scales = self._descend(start, self.all)
        if problem.model.is_linear or not self.whole:
            return end, sound

        def replace(
            which: np.ndarray, starts: np.ndarray, keep: Callable[[End, np.ndarray, End], np.ndarray]
        ) -> np.ndarray:
            new, new_sound, scales = self._descend(starts, which)
            old = (
                end[which]
                if not self.estimates_scale
                else descend_many(self.batch, end.params[which], which, 0, 0, None, scales)
            )
            kept = keep(new, new_sound, old)
            end.packed[which[kept]], sound[which[kept]] = new.packed[kept], new_sound[kept]
            if self.scales is not None and scales is not None:
                self.scales[which[kept]] = scales[kept]
            return kept

        if len(strayed := np.flatnonzero(sound & may_have_strayed(problem.model, self.start, end.params))):
            forms = self._forms(strayed, end.params[strayed])
            if (moved := np.any(forms != end.params[strayed], axis=1)).any():
                replace(strayed[moved], forms[moved], lambda new, new_sound, old: new_sound)
        self.pattern = sound & misses_a_pattern(end, self.curves, many=True) & (self.scales is None)
        if plan.starts is not None:
            return end, sound
        stuck = ~sound & ((end.status != Status.OUT_OF_STEPS) | (plan.max_steps is None)) & (plan.gtol is None)
        failed = np.flatnonzero(
            stuck | (end.status == Status.DIVERGED) | plain_doubts(problem, end)[EMPTY] | self.pattern
        )
        if len(failed):

            def better(new: End, new_sound: np.ndarray, old: End) -> np.ndarray:
                return new.mse < old.mse * (1 + np.where(new_sound & ~sound[failed], GAIN, -GAIN))

            lost = failed[~replace(failed, self._search(failed), better)]
            self.searched[lost], self.reached[lost], self.pattern[:] = 0, 1, False
        return end, sound

    def _samples(self, which: np.ndarray) -> Data:
        curves = self.curves.curves(which)
        if curves.y.shape[1] <= ROWS or not self.problem.model.row_wise:
            return curves
        samples = [_condensed(self._rows(index), self.random, self.scales is not None) for index in which]
        columns = tuple(map(np.stack, zip(*(sample.columns for sample in samples), strict=True)))
        return Data(
            columns, np.stack([sample.y for sample in samples]), np.stack([sample.weight for sample in samples])
        )

    def _forms(self, which: np.ndarray, params: np.ndarray, explorer: Explorer | None = None) -> np.ndarray:
        def explorer_for() -> Explorer:
            return explorer or Explorer(self.problem, self._samples(which), 32 * self.count)

        return natural_forms(self.problem, explorer_for, np.arange(len(which)), params, self._wanted(which)[:, 0])

    def _search(self, which: np.ndarray) -> np.ndarray:
        """The best parameters that a search finds for each of these curves."""
        problem, plan = self.problem, self.plan
        rounds = escalating_rounds(plan.starts, int(np.sum(~problem.model.linear)))
        # With few curves there is time to be as thorough as for one.
        rounds = rounds[2:] if self.count <= 64 and plan.starts is None else rounds
        best = np.empty((len(which), problem.model.size))
        for start in range(0, len(which), SEARCHED_AT_ONCE):
            part = which[start : start + SEARCHED_AT_ONCE]

            def run(curves: Data, part: np.ndarray = part) -> tuple[np.ndarray, Explorer]:
                explorer = Explorer(problem, curves, 32 * self.count)
                patience = int(self.count <= 64) if plan.starts is None else None
                return search(
                    Survey(problem, curves), explorer, self._wanted(part), self.random, rounds, patience
                ), explorer

            curves = self._samples(part)
            if self.scales is not None:
                curves = without_outliers(problem, curves, lambda curves: run(curves)[0][:, 0, PARAMS:])
            found, explorer = run(curves)
            self.searched[part] = np.sum(~np.isnan(found[..., PARAMS]) | np.isfinite(found[..., MSE]), axis=1)
            self.reached[part] = np.sum(found[..., MSE] <= found[:, :1, MSE] * (1 + 1e-5), axis=1)
            self.head_start[part] = np.nan_to_num(found[:, 0, STEPS])
            params = np.where(np.isfinite(found[:, :1, MSE]), found[:, 0, PARAMS:], self.start[part])
            best[start : start + len(part)] = self._forms(part, params, explorer)
            if problem.progress:
                problem.progress(start + len(part), len(which), "curves searched")
        return best

    def _studied(self) -> tuple[End, np.ndarray]:
        plan, starts = self.plan, self._given()
        if more := (plan.starts or starts.shape[1]) - starts.shape[1]:
            drawn = more_starts(Survey(self.problem, self._samples(self.all)), more, self.random)
            starts = np.concatenate([starts, drawn], axis=1)
        each = starts.shape[1]
        runs = study_many(self.batch, plan, starts.reshape(self.count * each, -1), np.repeat(self.all, each))
        choice = np.argmin(np.where(runs.status == Status.DIVERGED, np.inf, runs.mse).reshape(-1, each), axis=1)
        self.start, best = starts[self.all, choice], self.all * each + choice
        end = descend_many(self.batch, runs.params[best], self.all, 0, 0.0)
        end.status[:], end.steps[:], end.gradient[:] = runs.status[best], runs.steps[best], runs.gradient[best]
        return end, end.is_sound()

    def _judged(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Each curve's status, and for each kind of doubt the curves that have it."""
        end = self.end
        status = np.where(self.sound, Status.CONVERGED, end.status).astype(np.int8)
        kinds = {kind: self.sound & flags for kind, flags in plain_doubts(self.problem, end).items()}
        kinds["misses a pattern"] = self.pattern
        kinds["diverged"] = status == Status.DIVERGED
        cut_short = self.plan.studies_a_method or self.plan.max_steps is not None
        kinds["out of steps"] = (status == Status.OUT_OF_STEPS) & (end.remaining > 100 * GAIN * end.mse) & cut_short
        unclear = np.flatnonzero(~(self.sound | kinds["diverged"] | kinds["out of steps"])).tolist()
        for done, index in enumerate(unclear):
            own, verdict = self.verdict(index)
            end.packed[index], status[index] = own.packed[: end.packed.shape[1]], verdict.status
            end.steps[index] = own.steps
            for doubt in verdict.doubts:
                kinds.setdefault(doubt.kind, np.zeros(self.count, bool))[index] = True
            if self.problem.progress:
                self.problem.progress(done, len(unclear), "doubtful curves examined")
        return status, {kind: flags for kind, flags in kinds.items() if flags.any()}

    def _rows(self, index: int) -> Data:
        rows = self.curves.map(lambda array: array[index if len(array) > 1 else 0])
        present = ~np.isnan(rows.y)
        return rows.map(lambda array: array[present])

    def dataset(self, index: int) -> Dataset:
        scale = None if self.scales is None else float(self.scales[index])
        return Dataset(dataclasses.replace(self.problem, loss_scale=scale, progress=None), self._rows(index))

    def verdict(self, index: int) -> tuple[End, Verdict]:
        """The close look that a single fit gets."""
        if index in self._verdicts:
            return self._verdicts[index]
        data, end, start = self.dataset(index), self.end[index], self.start[index]
        if self.sound[index]:
            verdict = with_plain_doubts(data.problem, end, Verdict(Status.CONVERGED, [], end.whitener))
            return end, verdict._replace(doubts=verdict.doubts + [pattern_doubt(end)] * int(self.pattern[index]))
        if end.status == Status.DIVERGED:
            return end, diverged(data, self.plan, start, int(end.steps))
        as_asked = self.plan.studies_a_method or self.plan.max_steps is not None or self.plan.gtol is not None
        own = descend(data, end.params, 0 if as_asked else 1000)
        own.steps += end.steps
        own.status = end.status if as_asked else own.status
        self._verdicts[index] = own, judge(data, own, start)
        return self._verdicts[index]

    def errors(self) -> np.ndarray:
        """Standard errors of the free parameters, for every curve."""
        end, size = self.end, self.problem.model.size
        with np.errstate(all="ignore"):
            spread = 1 / end.count if self.problem.absolute else end.scatter / (end.count - size)
            errors = np.sqrt(np.einsum("cij,cij->cj", end.whitener, end.whitener) * spread[:, None])
        errors[np.isnan(errors) | (self.status == Status.DIVERGED)[:, None]] = np.inf
        return errors

    @property
    def examined(self) -> list[int]:
        """The curves whose errors come from their own verdict."""
        return list(self._verdicts)

    def outcome(self, index: int) -> tuple[Dataset, Outcome]:
        data, (end, verdict) = self.dataset(index), self.verdict(index)
        how = (
            "linear"
            if self.problem.model.is_linear
            else "local"
            if not self.searched[index]
            else "rescue"
            if self.whole
            else "search"
        )
        starts = max(1, int(self.searched[index]))
        reached = int(self.reached[index])
        search = Search(how, starts, reached * (verdict.status != Status.CONVERGED), starts - reached)
        return data, Outcome(end, verdict, search, (), outliers_of(data, end.params))


def _condensed(rows: Data, random: np.random.Generator, raw: bool) -> Data:
    """Exactly `ROWS` weighted rows, some of them perhaps absent. Means would smear outliers, so those stay `raw`."""
    chosen = np.sort(random.permutation(len(rows.y))[:ROWS])
    rows = rows.map(lambda array: array[chosen]) if raw else condense(rows, random)
    return padded(rows if rows.weight is not None else rows._replace(weight=np.ones(len(rows.y))), ROWS)
