"""The descents of the search, by variable projection.

Write the residuals as r(θ) + Φ(θ)·c, where c holds the linear parameters and θ the nonlinear ones. For any θ the best c
is a linear least-squares solution, so only θ has to be drawn and to descend (Golub and Pereyra, SIAM Journal on
Numerical Analysis 10, 1973). The Jacobian is that by θ with c held, projected off the columns of Φ (Kaufman, BIT 15,
1975). The steps are those of the default rule, in the one loop of `jaxgd.core`.

Results are the ends that `ends` describes. Inside the program, Φ and the Jacobian are (parameters, rows).
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd.core.bounds import Box
from jaxgd.core.curvature import Curvature, Gram, Root
from jaxgd.core.levenberg import levenberg_marquardt
from jaxgd.core.linalg import orthonormalise, times
from jaxgd.core.loop import State, advance, begin
from jaxgd.core.objective import Expansion, Objective, Point
from jaxgd.core.rules import Rule
from jaxgd.core.status import Status
from jaxgd.problem import Problem
from jaxgd.runtime.program import Field, Lanes, Phase, Program, Totals
from jaxgd.runtime.runner import run
from jaxgd.search.ends import as_table
from jaxgd.search.tolerances import DESCENT_TOLERANCE, QR_FROM_OFFSET
from jaxgd.solve.descent import mse_at, take_steps
from jaxgd.solve.flags import residual_hash
from jaxgd.solve.solution import Solution

# The linear parameters are solved again at most this many times after some have been held on their bounds. Each pass
# holds all that violate them, so few are needed.
MOST_BOUND_PASSES = 3


class VariableProjection:
    """Runs descents on the curves of one least-squares problem. The linear parameters of a start are ignored."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        is_linear = problem.model.linear
        x = problem.data.columns[0][0]
        has_linear_bounds = np.isfinite(problem.low[is_linear]).any() or np.isfinite(problem.high[is_linear]).any()
        options = (
            ("is_linear", tuple(is_linear.tolist())),
            ("has_linear_bounds", bool(has_linear_bounds)),
            ("by_qr", bool(np.abs(x).max() > QR_FROM_OFFSET * np.ptp(x))),
        )
        fields = (
            Field("mse"),
            Field("steps", dtype=int),
            Field("status", dtype=int),
            Field("residual_hash"),
            Field("params", (problem.model.size,)),
        )
        stages = (Phase(_projected_descent, fields),)
        self.program = Program(stages, options, needs_whole_curve=True, always_many=True, rough=True)

    def descend_each(self, curves: np.ndarray, starts: np.ndarray, max_steps: int) -> Solution:
        """Return one end for each of the (lanes, p) `starts`, of which lane i is on the curve ``curves[i]``."""
        lanes = Lanes(starts, max_steps=max_steps, tolerance=DESCENT_TOLERANCE)
        ends = Solution(**run(self.problem, self.program, lanes, curves))  # type: ignore[arg-type]
        is_finite = np.isfinite(ends.mse) & np.isfinite(ends.residual_hash) & np.isfinite(ends.params).all(axis=1)
        ends.mse = np.where(is_finite, ends.mse, np.inf)
        return ends

    def descend(self, curves: np.ndarray, starts: np.ndarray, max_steps: int) -> Solution:
        """Return the table of ends from (curves, descents, p) `starts`. Its arrays may be read-only."""
        _, descents, size = starts.shape
        return as_table(self.descend_each(curves.repeat(descents), starts.reshape(-1, size), max_steps), len(curves))

    def score(self, curves: np.ndarray, starts: np.ndarray) -> Solution:
        """Return the table of ends after no step, which has the MSE of each start with its best linear parameters."""
        model = self.problem.model
        if not model.sequential or model.linear.any():
            return self.descend(curves, starts, max_steps=0)
        # Each call of this model is slow, and with nothing to solve for it needs no derivative.
        shape = starts.shape[:2]
        mse = mse_at(self.problem, starts.reshape(-1, model.size), curves.repeat(shape[1]), rough=True)
        return Solution(
            params=starts,
            mse=mse.reshape(shape),
            steps=np.zeros(shape, int),
            status=np.full(shape, Status.OUT_OF_STEPS),
            residual_hash=np.zeros(shape),
        )

    def resume(self, curves: np.ndarray, ends: Solution, is_chosen: np.ndarray, max_steps: int) -> None:
        """Take up to `max_steps` more from the flagged entries of the table `ends`, and overwrite those in place."""
        rows, columns = np.nonzero(is_chosen)
        if len(rows):
            further = self.descend_each(curves[rows], ends.params[rows, columns], max_steps)
            further.steps = further.steps + ends.steps[rows, columns]
            ends[rows, columns] = further


def descend_unprojected(problem: Problem, curves: np.ndarray, lanes: Lanes) -> Solution:
    """Return one end for each lane by the fit's ordinary descent, which moves the linear parameters like the others.

    The fit needs that program in any case, so nothing more is compiled.
    """
    ends = take_steps(problem, lanes._replace(tolerance=DESCENT_TOLERANCE), curves)
    return Solution(
        params=ends.params,
        mse=np.where(ends.mse >= 0, ends.mse, np.inf),
        steps=ends.steps,
        status=ends.status,
        residual_hash=ends.residual_hash,
    )


class _Byproducts(NamedTuple):
    """What else is known at a trial point. The loop keeps it with an accepted one, as `Point.extra`."""

    residual_hash: Array
    coefficients: Array  # the linear parameters


class _ProjectedObjective(NamedTuple):
    """The objective over the nonlinear parameters, already expanded at one trial point."""

    expansion: Expansion
    share: Array  # as in `Objective`
    byproducts: _Byproducts

    def measure(self, params: Array, kind: type[Curvature]) -> Point:
        return Point(params, *self.expansion.measure(self.share, kind), self.byproducts)


def _projected_descent(
    objective: Objective,
    lane: Lanes,
    totals: Totals,
    *,
    is_linear: tuple[bool, ...],
    has_linear_bounds: bool,
    by_qr: bool,
) -> dict[str, Array]:
    """Descend from the nonlinear part of one lane's start, and return the fields of its end. JAX traces this."""
    linear = np.flatnonzero(is_linear)
    nonlinear = np.flatnonzero(np.logical_not(is_linear))
    model_order = np.argsort(np.concatenate([nonlinear, linear]))
    box = Box(_entries(lane.low, nonlinear), _entries(lane.high, nonlinear))

    def all_params(nonlinear_values: Array, coefficients: Array) -> Array:
        return _entries(jnp.concatenate([nonlinear_values, coefficients]), model_order)

    def expand(nonlinear_values: Array, coefficients: Array, by: np.ndarray) -> Expansion:
        """Return the residuals, and their derivatives by the parameters with the indices `by`."""
        params = all_params(nonlinear_values, coefficients)
        return objective.model.expand(params, objective.x, by)  # type: ignore[attr-defined]

    def rule_for(size: Any) -> Rule:
        return levenberg_marquardt(Root if by_qr else Gram, size, tolerance=lane.tolerance, box=box)

    def at_trial_point(state: State) -> tuple[Any, Rule]:
        """Return the objective and the rule for one step of the loop."""
        coefficients = jnp.zeros(len(linear))
        size = objective.size  # of the numbers that make up a residual, which sets its rounding error
        if len(linear):
            offset, terms, _ = expand(state.trial, coefficients, by=linear)
            linear_box = Box(_entries(lane.low, linear), _entries(lane.high, linear)) if has_linear_bounds else None
            coefficients, basis = _bounded_least_squares(terms, -offset, linear_box)
            size += jnp.sum(jnp.abs(coefficients) * jnp.sqrt(jnp.mean(terms**2, axis=1) * objective.share))
        residuals, jacobian, _ = expand(state.trial, coefficients, by=nonlinear)
        if len(linear):
            projected = _projected_off(jnp.concatenate([residuals[None], jacobian]), basis)
            residuals = projected[0]
            jacobian = projected[1:]
        byproducts = _Byproducts(residual_hash(residuals, totals.n), coefficients)
        return _ProjectedObjective(Expansion(residuals, jacobian), objective.share, byproducts), rule_for(size)

    start = begin(rule_for(0), _entries(lane.start, nonlinear))
    start = start._replace(point=start.point._replace(extra=_Byproducts(jnp.zeros(()), jnp.zeros(len(linear)))))
    end, _ = advance(at_trial_point, start, lane.max_steps, box=box)
    params = all_params(end.point.params, end.point.extra.coefficients)
    return {
        "mse": end.point.mse,
        "steps": end.steps,
        "status": end.status,
        "residual_hash": end.point.extra.residual_hash,
        "params": params,
    }


def _entries(vector: Array, indices: np.ndarray) -> Array:
    """Return ``vector[indices]`` from static slices, so that the program needs no gather."""
    return jnp.concatenate([vector[index : index + 1] for index in indices.tolist()])


def _projected_off(vectors: Array, basis: Array) -> Array:
    """Return the (vectors, rows) `vectors` less their parts along the orthonormal (terms, rows) `basis`."""
    components = jnp.sum(vectors[:, None] * basis, axis=-1)
    return vectors - jnp.sum(components[:, :, None] * basis, axis=1)


def _least_squares(terms: Array, target: Array) -> tuple[Array, Array]:
    """Return the coefficients of the (terms, rows) `terms` that best give `target`, and their orthonormal basis."""
    basis, transform = orthonormalise(terms)
    return times(transform.T, times(basis, target)), basis


def _bounded_least_squares(terms: Array, target: Array, box: Box | None) -> tuple[Array, Array]:
    """Return the same within a `box`. A coefficient that leaves it is held on its bound, and is not in the basis.

    This is an active-set method that never frees a coefficient again, so the result is feasible but not always best.
    """
    if box is None:
        return _least_squares(terms, target)

    def solve_for_the_free(_: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        previous, _, is_held = carry
        free_terms = jnp.where(is_held[:, None], 0, terms)
        coefficients, basis = _least_squares(free_terms, target - times(terms.T, jnp.where(is_held, previous, 0)))
        coefficients = jnp.where(is_held, previous, coefficients)
        return box.clip(coefficients), basis, is_held | (box.clip(coefficients) != coefficients)

    none_held = jnp.zeros(len(terms)), jnp.zeros_like(terms), jnp.zeros(len(terms), bool)
    passes = 1 + min(len(terms), MOST_BOUND_PASSES)
    coefficients, basis, _ = lax.fori_loop(0, passes, solve_for_the_free, none_held)
    return coefficients, basis
