"""Each curve's own parameters in a joint fit.

With the shared parameters fixed, the curves are ordinary ones. So the policy for separate curves finds their own
parameters, judges them, and moves one that is in a wrong minimum. Arrays of parameters are (curves, p).
"""

import dataclasses
import functools

import numpy as np

from jaxgd.core.status import Status
from jaxgd.diagnostics.doubts import FAILED, Kind, has_doubt
from jaxgd.model.model import Model
from jaxgd.policy.separate import fit_separately, flags_suffice
from jaxgd.problem import Problem, Settings
from jaxgd.solve.joint import JointProblem
from jaxgd.solve.minima import is_lower
from jaxgd.solve.solution import Flag, How, Solution

# These say nothing against a curve's own parameters. Its degrees of freedom are those of the whole.
_HARMLESS_FLAGS = Flag.NO_FREEDOM | Flag.ILL_CONDITIONED | Flag.LONG_DESCENT | Flag.IRREGULAR_HESSIAN


def best_own_parameters(joint: JointProblem, settings: Settings, shared_values: np.ndarray) -> np.ndarray:
    """Return the `shared_values` with each curve's best own parameters for them. `settings.init` has every curve."""
    params = np.empty((joint.curve_count, len(joint.shared)))
    params[:, joint.shared] = shared_values
    if not joint.shared.all():
        for problem, numbers in joint.parts():
            own = _fit_own(problem, settings, joint.shared, shared_values, settings.init[numbers])
            params[np.ix_(numbers, ~joint.shared)] = own.params
    return params


def judge_own_parameters(joint: JointProblem, settings: Settings, members: Solution) -> tuple[Solution, np.ndarray]:
    """Return `members` with the verdict on their own parameters, and parameters with any moved to a better minimum."""
    shared = joint.shared
    params = members.params.copy()
    judged = members.changed(
        status=np.full(len(members), Status.CONVERGED), undetermined=np.zeros(params.shape, bool), doubts={}
    )
    if shared.all():
        return judged, params
    is_unclear = members.has(~_HARMLESS_FLAGS) | ~members.is_regular_minimum()
    for problem, numbers in joint.parts():
        if not len(curves := np.flatnonzero(is_unclear[numbers] | (not flags_suffice(problem)))):
            continue
        lanes = numbers[curves]
        scale = float(members.scale[0]) if problem.likelihood.has_scale else None
        unclear = problem.on(problem.data.curves(curves), loss_scale=scale)
        own = _fit_own(unclear, settings, shared, params[0, shared], params[lanes, None])
        # Unless the user's init chose a minimum, the best one is wanted, however small the gain.
        if not settings.has_one_start and len(outdone := np.flatnonzero(has_doubt(own, Kind.NOT_THE_BEST))):
            init = np.stack([params[lanes[outdone]], np.full((len(outdone), len(shared)), np.nan)], axis=1)
            best = _fit_own(unclear.on(unclear.data.curves(outdone)), settings, shared, params[0, shared], init)
            own = own.replaced(outdone, best)
        moves = is_lower(own.mse, members.mse[lanes], own.rounding) | (own.search.how == How.RESCUE) & ~has_doubt(
            own, *FAILED
        )
        params[np.ix_(lanes[moves], ~shared)] = own.params[moves]
        judged.status[lanes] = own.status
        judged.undetermined[np.ix_(lanes, ~shared)] = own.undetermined
        for index, doubts in own.doubts.items():
            if doubts := [doubt for doubt in doubts if doubt.kind != Kind.NO_FREEDOM]:
                judged.doubts[int(lanes[index])] = doubts
    return judged, params


def _fit_own(
    problem: Problem, settings: Settings, shared: np.ndarray, shared_values: np.ndarray, init: np.ndarray
) -> Solution:
    """Return the fits of the own parameters alone, from a (curves, starts, p) `init`."""
    own_settings = settings._replace(init=init[:, :, ~shared], max_steps=None)
    return fit_separately(_with_shared_fixed(problem, shared, shared_values), own_settings)


def _with_shared_fixed(problem: Problem, shared: np.ndarray, shared_values: np.ndarray) -> Problem:
    indices = problem.model.parameters.indices
    values = problem.with_fixed(np.zeros(len(shared)))
    values[np.flatnonzero(shared)] = shared_values
    model = _fixing(problem.model, frozenset(name for name, at in indices.items() if shared[at.start : at.stop].any()))
    # The fixed parameters come last in a vector, so the new model has its own order.
    reordered = values[[index for name in model.parameters.indices for index in indices[name]]]
    return dataclasses.replace(
        problem, model=model, fixed=reordered[model.size :], low=problem.low[~shared], high=problem.high[~shared]
    )


@functools.lru_cache(maxsize=16)
def _fixing(model: Model, names: frozenset[str]) -> Model:
    parameters = dataclasses.replace(model.parameters, fixed=model.parameters.fixed | names)
    return dataclasses.replace(model, parameters=parameters)
