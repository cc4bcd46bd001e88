"""Fits curves that share parameters. There is one fit, and its parameters are the shared ones.

Its `Solution` has one lane, whose `members` hold every curve with all its parameters. The policy and the verdict are
those of a single curve. If all the parameters are shared, the pooled rows are such a curve, and are fitted as one.
"""

import numpy as np

from jaxgd.core.status import Status
from jaxgd.diagnostics import wording
from jaxgd.diagnostics.doubts import Doubt, Kind, has_doubt
from jaxgd.diagnostics.offsets import Offsets, offsets_of
from jaxgd.diagnostics.patterns import Patterns, joint_pattern
from jaxgd.diagnostics.poles import Poles, poles_of
from jaxgd.diagnostics.tolerances import CONCLUSIVE_STEPS
from jaxgd.diagnostics.verdict import diagnose
from jaxgd.errors import InputError
from jaxgd.policy import rules
from jaxgd.policy.joint_search import as_start, search_jointly
from jaxgd.policy.own_parameters import best_own_parameters, judge_own_parameters
from jaxgd.policy.pooling import pooled
from jaxgd.policy.separate import fit_separately, with_linear_parameters_known
from jaxgd.policy.solver import Shifted, Solver
from jaxgd.policy.tolerances import MANY_CURVES, MOST_JOINT_MOVES, SAME_SHARED_VALUE
from jaxgd.problem import FULL_PRECISION, Problem, Settings, no_guess
from jaxgd.runtime.program import Lanes
from jaxgd.search.canonical import may_have_strayed
from jaxgd.search.plain_starts import nearest_start
from jaxgd.search.row_sampling import sampled_rows
from jaxgd.search.twins import Twins, choose_twins, twins_of
from jaxgd.solve.descent import mse_at
from jaxgd.solve.free_parameters import FreeParameters
from jaxgd.solve.joint import JointProblem, JointSurface, descend_jointly
from jaxgd.solve.joint_measurements import inverse_factors_of_members, measure_jointly
from jaxgd.solve.scale import with_joint_scale
from jaxgd.solve.solution import Solution
from jaxgd.solve.tolerances import REFIT_STEPS

# A doubt of these kinds about the shared parameters does not cover one about a curve's own.
_ABOUT_PARTICULAR_PARAMETERS = {Kind.ON_BOUND, Kind.RUNNING_OFF, Kind.STUCK, Kind.OUT_OF_STEPS}


def fit_jointly(joint: JointProblem, settings: Settings, order: np.ndarray) -> Solution:
    """Return the answer, with its verdict. `settings.init` has every curve, and `order` their order in the user's data.

    The answer's members have their verdicts too, their `twins`, and their blocks of the joint inverse factor.
    """
    if joint.shared.all() and (as_one_curve := pooled(joint, order)) is not None:
        end = _fit_pooled(joint, as_one_curve, settings)
        twins = np.broadcast_to(end.twins, (joint.curve_count, *end.twins.shape[1:]))
    elif settings.has_user_optimizer or settings.gtol is not None:
        raise InputError(
            "A joint fit takes the default rule, so leave out {option.learning_rate}, {option.optimizer} and "
            "{option.gtol}.",
            code="joint_fit_with_user_optimizer",
        )
    else:
        end = rules.solve(JointSolver(joint, settings))
        params = end.members[0].params
        twins = _common_twins(
            joint, [twins_of(*pair) for pair in zip(joint.problems, joint.split(params), strict=True)]
        )
    return end.changed(members={0: _with_joint_verdict(joint, end).changed(twins=twins)})


def _fit_pooled(joint: JointProblem, problem: Problem, settings: Settings) -> Solution:
    end = fit_separately(
        problem, settings._replace(init=np.median(settings.init, axis=0)[None], tolerance=FULL_PRECISION)
    )
    if end.twins is None:
        end = end.changed(
            twins=twins_of(problem, np.where(end.status[:, None] == Status.CONVERGED, end.params, np.nan))
        )
    lanes = Lanes(end.params.repeat(joint.curve_count, axis=0), scale=end.scale[0])
    members = joint.take_steps(lanes.holding(True, -np.inf, np.inf), np.arange(joint.curve_count))
    return end.changed(members={0: judge_own_parameters(joint, settings, members)[0]})


def _with_joint_verdict(joint: JointProblem, end: Solution) -> Solution:
    """Return the members of `end`, each with the doubts about the whole before those about its own parameters."""
    members = end.members[0]
    inverse_factors, undetermined = inverse_factors_of_members(joint, end)
    doubts = members.doubts
    if common := end.doubts.get(0):
        said = {doubt.kind for doubt in common} - _ABOUT_PARTICULAR_PARAMETERS
        doubts = {
            curve: [*common, *(doubt for doubt in doubts.get(curve, ()) if doubt.kind not in said)]
            for curve in range(len(members))
        }
    return members.changed(
        status=np.where(end.status == Status.CONVERGED, members.status, end.status),
        inverse_factor=inverse_factors,
        undetermined=undetermined | members.undetermined,
        doubts=doubts,
    )


class JointSolver(Solver):
    """Each method takes and returns one lane, so `fits` is always the same."""

    fit_count = 1
    flags_suffice = False  # those of the whole do not show a pattern
    draws_starts = False

    def __init__(self, joint: JointProblem, settings: Settings) -> None:
        self.joint = joint
        self.problem = joint.first
        self.settings = settings
        self.parameters = FreeParameters(joint.first, joint.shared, joint.fitted)

    def descend(self, starts: Solution, fits: np.ndarray, patient: bool = False) -> Solution:
        """Each curve in doubt then looks for a better minimum of its own. If any finds one, all descend again."""
        default_steps = CONCLUSIVE_STEPS if patient else REFIT_STEPS
        max_steps = default_steps if self.settings.max_steps is None else self.settings.max_steps
        params = starts.members[0].params
        steps = 0
        for rounds_left in range(MOST_JOINT_MOVES, -1, -1):
            end, members = self._descend_at_one_scale(params, max_steps)
            steps += int(end.steps[0])
            # In the last round none may move, so that each verdict is about the point that is returned.
            settings = self.settings if rounds_left else self.settings._replace(starts=1)
            members, params = judge_own_parameters(self.joint, settings, members)
            if np.array_equal(params, members.params):
                break
        is_crawling = (end.status == Status.OUT_OF_STEPS) & (self.settings.max_steps is None and not patient)
        end = end.changed(steps=np.array([steps]), status=np.where(is_crawling, Status.STUCK, end.status))
        return measure_jointly(self.joint, end, members)

    def _descend_at_one_scale(self, params: np.ndarray, max_steps: int) -> tuple[Solution, Solution]:
        """Return the end and its members. If the likelihood has a scale, all the curves have the same."""
        joint = self.joint
        start = Solution(params[None], scale=np.array([self.problem.loss_scale or 1.0]), steps=np.zeros(1, int))
        if self.problem.estimates_scale:
            scaled = with_joint_scale(joint, params)
            start = start.changed(scale=scaled.scale) if self.settings.is_user_controlled else scaled
        end, members = descend_jointly(joint, start.params, scale=start.scale[0], max_steps=max_steps)
        return end.changed(steps=end.steps + start.steps), members[0]

    def search(self, fits: np.ndarray, local: Solution | None = None) -> Solution:
        return search_jointly(self.joint, self.settings, is_rescue=local is not None)

    def diagnose(self, ends: Solution, starts: Solution, fits: np.ndarray) -> Solution:
        judged = diagnose(JointSurface(self.joint, ends.members[0].params), self.settings, ends, starts.params, fits)
        if not has_doubt(judged, Kind.UNDETERMINED)[0]:
            return judged
        # What makes up for a shared parameter may be the curves' own ones, which the verdict does not see.
        _, undetermined = inverse_factors_of_members(self.joint, judged)
        involved = np.asarray(undetermined.any(axis=0))
        if not involved[~self.joint.shared].any():
            return judged
        collinear = Doubt.worded(Kind.UNDETERMINED, wording.collinear(FreeParameters(self.problem), involved))
        others = [doubt for doubt in judged.doubts[0] if doubt.kind != Kind.UNDETERMINED]
        return judged.changed(doubts={0: [collinear, *others]})

    def first_starts(self) -> Solution:
        joint = self.joint
        if self.settings.has_one_start:
            return as_start(joint, self.settings.init[:, 0])
        shared_values = self.problem.filled(self.settings.init[0, 0], 0.0)[joint.shared]
        return as_start(joint, best_own_parameters(joint, self.settings, shared_values))

    def mse_at(self, points: Solution, fits: np.ndarray, scale: np.ndarray) -> np.ndarray:
        params = points.members[0].params
        rss = 0.0
        n = 0
        for problem, numbers in self.joint.parts():
            rows = np.sum(~np.isnan(problem.data.y), axis=1)
            rss += mse_at(problem, params[numbers], np.arange(len(numbers)), scale[0]) @ rows
            n += rows.sum()
        return np.array([rss / n])

    def patterns(self, ends: Solution, fits: np.ndarray) -> Patterns:
        """Doubts about many of the curves count as a pattern too: a reason to search, though not to warn."""
        members = ends.members[0]
        pattern = joint_pattern(self.joint, ends)
        return pattern._replace(is_present=pattern.is_present | (len(members.doubts) > MANY_CURVES * len(members)))

    def poles(self, ends: Solution, fits: np.ndarray) -> Poles:
        """The whole has a pole if many of its curves do."""
        members = ends.members[0]
        parts = [
            poles_of(problem, members[numbers], np.arange(len(numbers))) for problem, numbers in self.joint.parts()
        ]
        is_among_rows = np.concatenate([part.is_among_rows for part in parts])
        positions = np.concatenate([part.spurious_at for part in parts])
        positions = positions[~np.isnan(positions)]
        return Poles(
            is_among_rows=np.array([is_among_rows.mean() > MANY_CURVES]),
            spurious_at=positions[:1] if len(positions) > MANY_CURVES * len(members) else np.array([np.nan]),
        )

    def may_have_strayed(self, ends: Solution, starts: Solution) -> np.ndarray:
        return np.array(
            [np.any(may_have_strayed(self.problem.model, starts.members[0].params, ends.members[0].params))]
        )

    def preferred_forms(self, points: Solution, fits: np.ndarray) -> tuple[Solution, Twins]:
        """Each curve chooses its form. That is taken if all then still agree in the shared parameters."""
        joint = self.joint
        params = points.members[0].params
        choices = []
        for problem, numbers in joint.parts():
            curves = problem.as_least_squares(np.arange(len(numbers)))
            sample = sampled_rows(curves, np.random.default_rng(self.settings.seed), raw=True)
            choices.append(
                choose_twins(
                    problem, sample, params[numbers], nearest_start(self.settings.init[numbers], params[numbers])
                )
            )
        chosen = np.concatenate([choice.params for choice in choices])
        if not _agree(joint, chosen[:, None])[0]:
            start = as_start(joint, params)
            return start, Twins(start.params, np.zeros((1, 0, start.size)), np.zeros(1, bool))

        start = as_start(joint, chosen)
        twins = _common_twins(joint, [choice.others for choice in choices])[:1, :, joint.shared]
        twins = twins[:, ~np.isclose(twins[0], start.params, rtol=SAME_SHARED_VALUE, atol=0).all(axis=1)]
        is_ambiguous = twins.size > 0 and all(choice.is_ambiguous.all() for choice in choices)
        return start, Twins(start.params, twins, np.array([is_ambiguous]))

    def all_params(self, ends: Solution) -> np.ndarray:
        return np.array([ends.members[lane].params for lane in range(len(ends))])

    def shifted(self, fits: np.ndarray) -> Shifted | None:
        """All the curves get the same offset, so that the shared parameters still mean the same in each."""
        parts = [offsets_of(problem, np.arange(problem.curve_count)) for problem in self.joint.problems]
        low = np.min(np.concatenate([part.low for part in parts]), axis=0, keepdims=True)
        high = np.max(np.concatenate([part.high for part in parts]), axis=0, keepdims=True)
        offsets = Offsets.for_ranges(low, high)
        if not offsets.offset.any():
            return None
        init = no_guess(self.problem.model.size).repeat(self.joint.curve_count, axis=0)
        settings = Settings(init, self.settings.tolerance, seed=self.settings.seed)
        problems = (problem.on(offsets.subtracted_from(problem.data)) for problem in self.joint.problems)
        ready = tuple(with_linear_parameters_known(problem, settings) for problem in problems)
        return Shifted(fits, offsets, JointSolver(JointProblem(ready, self.joint.shared), settings))


def _agree(joint: JointProblem, forms: np.ndarray) -> np.ndarray:
    """Return for each of the (curves, forms, p) `forms` whether its shared parameters are the same in all curves."""
    shared_values = forms[:, :, joint.shared]
    return np.asarray(np.isclose(shared_values, shared_values[:1], rtol=SAME_SHARED_VALUE, atol=0).all(axis=(0, 2)))


def _common_twins(joint: JointProblem, parts: list[np.ndarray]) -> np.ndarray:
    """Return (curves, twins, p): those twins of each part's curves that are twins of the whole."""
    count = min(part.shape[1] for part in parts)
    twins = np.concatenate([part[:, :count] for part in parts])
    return twins[:, _agree(joint, twins)]
