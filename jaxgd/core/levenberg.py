"""The default step rule: the gradient scaled by the damped inverse curvature (Levenberg–Marquardt).

    step = −(JᵀJ/n + λD²)⁻¹ ∇MSE / 2

D holds the largest effect that each parameter has had on the residuals so far, which makes the rule independent of
units. λ is the least damping that keeps ‖D·step‖ within a trust radius, and the radius follows how well the last step's
gain was predicted. See J. J. Moré, "The Levenberg–Marquardt algorithm: implementation and theory" (1978).

JᵀJ leaves out a part of the Hessian that grows with the residuals, so on noisy data a step would gain only a digit or
less. Near a minimum the last step measures that part along itself, and a BFGS update puts it in. See R. Fletcher and
C. Xu, "Hybrid methods for nonlinear least squares" (1987).
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgd.core.batching import any_lane, where
from jaxgd.core.bounds import Box
from jaxgd.core.curvature import Curvature, Gram
from jaxgd.core.linalg import norm, times, total
from jaxgd.core.objective import Point
from jaxgd.core.rules import Rule, Transformation

# A step may overshoot the radius by this factor: solving for λ more exactly gains nothing.
SLACK = 1.2
# Newton's method for λ converges from below, and rarely needs more than four rounds.
DAMPING_ROUNDS = 8
# An undamped step that gains less than this part of the MSE is near a minimum with large residuals.
NEARLY_THERE = 0.05
# The measured curvature is believed within this factor of the modelled one, and over this many rounding errors.
BELIEVED, ABOVE_ROUNDING = 20.0, 1e4
# Ratios of a step's gain to the predicted one: to be kept, to keep the radius, to double it, and the error to leap.
ACCEPTED, FAIR, GOOD, EXACT_WITHIN = 1e-4, 0.25, 0.75, 0.01


class Trust(NamedTuple):
    radius: Array  # negative until the first step has set it
    scale: Array  # D
    undamped: Array  # whether the step on trial is the full Gauss–Newton step
    settled: Array
    last: Array  # the last step, or zeros if it told nothing of the curvature
    missing: Array  # the change in half the gradient over it that JᵀJ does not account for


def levenberg_marquardt(kind: type[Curvature], size: Any, **options: Any) -> Rule:
    """The default rule, for a vector of parameters. `size` is the objective's, and `options` the transformation's."""
    transformation = scale_by_inverse_curvature(size=size, **options)
    return Rule(transformation, lambda state: state.settled, partial(_judge, size), kind)


def scale_by_inverse_curvature(
    tolerance: Any = None,
    box: Box | None = None,
    radius: Any = -1.0,
    scale: Any = 0.0,
    worst_condition: float | None = None,
    size: Any = 0.0,
) -> Transformation:
    """An optax transformation whose update takes the MSE as `value`, and the `curvature`.

    It settles once the undamped step would lower the MSE by under `tolerance` of itself, or when steps are lost in
    rounding. It also settles past `worst_condition`, for a caller that will go on with a better factorisation.
    `radius` and `scale` resume an earlier descent. A linear model can start with an infinite radius.
    A start with residuals below `size`, that of the observations, takes a cautious first step.
    """

    def init(params: Array) -> Trust:
        zeros, no = jnp.zeros_like(params), jnp.bool_(False)
        return Trust(jnp.asarray(radius, params.dtype), zeros + scale, no, no, zeros, zeros)

    def update(
        grad: Array, state: Trust, params: Array, *, value: Array, curvature: Curvature, **extra: Any
    ) -> tuple[Array, Trust]:
        eps = jnp.finfo(params.dtype).eps
        scale = jnp.maximum(state.scale, jnp.sqrt(curvature.squared_norms()))
        # At first the parameters may change by their own size, or by a little if they are all zero.
        misfit = jnp.sqrt(value)
        first = jnp.maximum(norm(scale * params), misfit / 100)
        # A curve that is already near the data moves by its misfit at most. A longer step can throw peaks together.
        first = jnp.where(misfit < size, jnp.minimum(first, misfit), first)
        radius = jnp.where(state.radius < 0, first, state.radius)
        found = _step_within(radius, scale, Point(params, value, grad, _updated(curvature, state)), box)
        arrived = found.remaining <= (eps**1.5 / 4 if tolerance is None else tolerance) * value
        if worst_condition is not None:
            arrived |= found.undamped & (found.condition > worst_condition)
        step = found.step * jnp.minimum(1, SLACK * radius / found.length)
        step = jnp.where(found.length > 0, step, 0)
        step = step if box is None else box.shorten(params, step)
        return step, state._replace(
            radius=radius, scale=scale, undamped=found.undamped, settled=state.settled | arrived
        )

    return Transformation(init, update)


def _updated(curvature: Curvature, state: Trust) -> Curvature:
    """With the curvature that was measured along the last step. A descent by QR is too ill-conditioned for that."""
    if not isinstance(curvature, Gram):
        return curvature
    modelled = times(curvature.matrix, state.last)
    measured = modelled + state.missing
    along, truly = total(modelled * state.last), total(measured * state.last)
    update = measured[:, None] * (measured / truly) - modelled[:, None] * (modelled / along)
    return Gram(curvature.matrix + jnp.where((truly > along / BELIEVED) & (truly < along * BELIEVED), update, 0))


class _Found(NamedTuple):
    step: Array
    length: Array
    remaining: Array  # the gain that the undamped step predicts
    condition: Array
    undamped: Array
    damping: Array
    free: Any
    done: Array


def _step_within(radius: Array, scale: Array, point: Point, box: Box | None) -> _Found:
    """The least damped step within the trust radius that takes no parameter on a bound through it."""

    def refine(carry: tuple[_Found, Array]) -> tuple[_Found, Array]:
        return _refine(*carry, radius, scale, point, box), carry[1] + 1

    def unfinished(carry: tuple[_Found, Array]) -> Array:
        return any_lane(~carry[0].done) & (carry[1] < DAMPING_ROUNDS)

    zero, no = jnp.zeros_like(point.mse), jnp.bool_(False)
    free = True if box is None else ~box.blocks(point.params, -point.grad)
    start = _Found(jnp.zeros_like(scale), zero, zero, zero, no, zero, free, no)
    return lax.while_loop(unfinished, refine, (start, jnp.int32(0)))[0]


def _refine(old: _Found, rounds: Array, radius: Array, scale: Array, point: Point, box: Box | None) -> _Found:
    """The step for the current damping, and the next damping to try. A lane that is done computes the same again."""
    whitener = point.curvature.whitener(old.damping * scale**2, old.free)
    white = times(whitener, point.grad / 2)
    step = -times(whitener.T, white)
    length = norm(scale * step)
    long = length > SLACK * radius
    slope = total(times(whitener, scale**2 * step / length) ** 2)
    damping = old.damping + jnp.where(long, (length / radius - 1) / slope, 0)
    free, done = old.free, ~long
    if box is not None:
        blocked = ~long & box.blocks(point.params, step) & free
        free, done = free & ~blocked, done & ~jnp.any(blocked)
    measures = where(rounds == 0, (total(white**2), point.curvature.condition(whitener)), old[2:4])
    return _Found(step, length, *measures, ~long & (old.damping == 0), damping, free, done)


def rounding(point: Point, size: Any) -> tuple[Array, Array]:
    """The rounding error of a residual and of the MSE. Terms that cancel count at their full size."""
    eps = jnp.finfo(point.mse.dtype).eps
    of_residual = eps * (size + total(jnp.sqrt(point.curvature.squared_norms()) * jnp.abs(point.params)))
    return of_residual, of_residual * (2 * jnp.sqrt(point.mse) + of_residual) + 8 * eps * point.mse


def _judge(size: Any, state: Trust, kept: Point, trial: Point) -> tuple[Trust, Array]:
    """Compare the trial step's gain with the predicted one, and set the radius by it."""
    step = trial.params - kept.params
    change = _updated(kept.curvature, state).along(step)
    predicted = -total(kept.grad * step) - change
    residual_noise, noise = rounding(kept, size)
    gained = kept.mse - trial.mse
    # A gain that the MSE is too coarse to show still shows in the gradient. This gives the last digits.
    too_fine = (predicted < 16 * noise) & (gained >= -noise)
    gained = jnp.where(too_fine, -total((kept.grad + trial.grad) * step) / 2, gained)
    ratio = jnp.where(predicted > 0, gained / predicted, -1)
    accepted = ratio > ACCEPTED

    length = jnp.minimum(norm(state.scale * step), SLACK * state.radius)
    longer = jnp.maximum(state.radius, length * jnp.where(jnp.abs(ratio - 1) < EXACT_WITHIN, 8, 2))
    radius = jnp.where(ratio > GOOD, longer, jnp.where(ratio >= FAIR, state.radius, length / 2))
    # A short step is no sign of arrival if only the damping or a bound made it short, unless even that one failed.
    lost = (change <= residual_noise**2) & ((state.undamped & (predicted < noise)) | ~accepted)
    state = state._replace(radius=radius, settled=lost)
    if isinstance(kept.curvature, Gram):
        near = accepted & state.undamped & (gained < NEARLY_THERE * kept.mse)
        telling = near & (change > (ABOVE_ROUNDING * residual_noise) ** 2)
        missing = (trial.grad - kept.grad - times(kept.curvature.matrix + trial.curvature.matrix, step)) / 2
        state = state._replace(last=jnp.where(telling, step, 0), missing=jnp.where(telling, missing, 0))
    return state, accepted
