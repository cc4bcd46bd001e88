"""Runs the policy on each problem of a `Plan`, and turns the solutions into one `Estimate`."""

from collections.abc import Iterator

import numpy as np

from jaxgd.data.pieces import Piece
from jaxgd.errors import InputError
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.estimation import estimate_of, gathered, in_users_units, joint_estimates
from jaxgd.pipeline.planning import Plan
from jaxgd.policy.joint import fit_jointly
from jaxgd.policy.separate import fit_separately
from jaxgd.problem import Problem
from jaxgd.search.plain_starts import typical_values
from jaxgd.solve.joint import JointProblem
from jaxgd.solve.units import rescaled


def solve_piece(plan: Plan, problem: Problem, piece: Piece) -> Estimate:
    """Return the estimate of the curves of one piece, each fitted by itself.

    Numbers of an extreme magnitude are solved in other units, unless that would change the problem: a learning rate is
    in the user's units, and counts cannot be rescaled.
    """
    settings = plan.settings
    if len(settings.init) > 1:
        settings = settings._replace(init=settings.init[piece.curve_indices])
    if not piece.extreme or settings.has_user_optimizer or problem.likelihood.fixes_noise:
        return estimate_of(plan.metadata, problem, fit_separately(problem, settings), piece.source_rows)

    scaled, units = rescaled(problem, typical_values(problem, settings))
    solution = fit_separately(scaled, settings._replace(init=settings.init / units.params))
    return in_users_units(estimate_of(plan.metadata, scaled, solution, piece.source_rows), units, problem.fixed)


def solve_batch(plan: Plan, counts: np.ndarray) -> Estimate:
    """Return one estimate of all the curves, with those that cannot be fitted. `counts` has each one's rows."""
    if plan.shared and plan.pieces:
        estimates = _solve_jointly(plan)
    else:  # one piece at a time, so that the working arrays of only one are held
        estimates = (solve_piece(plan, *pair) for pair in zip(plan.problems, plan.pieces, strict=True))
    curve_indices = [piece.curve_indices for piece in plan.pieces]
    return gathered(plan.metadata, plan.fixed, counts, plan.faults, zip(curve_indices, estimates, strict=True))


def _solve_jointly(plan: Plan) -> Iterator[Estimate]:
    """Return the estimate of each piece, from one fit in which all the curves share some parameters."""
    if any(piece.extreme for piece in plan.pieces):
        raise InputError(
            "A joint fit needs numbers from about 1e-60 to 1e60. Change the units of the data.",
            code="joint_fit_of_extreme_numbers",
        )
    joint = JointProblem(tuple(plan.problems), plan.metadata.parameters.flags(plan.shared))
    curves = np.concatenate([piece.curve_indices for piece in plan.pieces])
    end = fit_jointly(joint, plan.settings._replace(init=plan.settings.init_of(curves)), curves)
    return joint_estimates(plan.metadata, joint, end, plan.shared, [piece.source_rows for piece in plan.pieces])
