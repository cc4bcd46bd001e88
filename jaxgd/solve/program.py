"""The compiled programs for one lane: the core's loop under each step rule, and the MSE at a point.

Each returns fields of a `Solution` by name. JAX traces them, with the p parameters of one lane as a vector.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.core.bounds import Box
from jaxgd.core.curvature import Gram, Root
from jaxgd.core.levenberg import levenberg_marquardt
from jaxgd.core.loop import State, advance, begin
from jaxgd.core.objective import Objective
from jaxgd.core.path import Log
from jaxgd.core.rules import Optimizer, Rule, scale_by_learning_rate, until_still, until_told
from jaxgd.core.status import Status
from jaxgd.runtime.program import Field, Lanes, Phase, Program, Totals
from jaxgd.solve.measurements import measured_fields, measurements
from jaxgd.solve.solution import Flag
from jaxgd.solve.tolerances import CHOLESKY_STEPS_UP_TO


@functools.lru_cache(maxsize=256)
def default_rule_program(size: int, by_qr: bool, is_quadratic: bool, has_gtol: bool, record: int) -> Program:
    """Return the Levenberg–Marquardt descent and its measurements. It keeps a path of up to `record` steps."""
    fields = (*_descent_fields(size, record), Field("curvature", (size, size)), Field("state", (1 + size,)))
    return Program(
        phases=(Phase(_default_rule, fields), Phase(measurements, (*fields, *measured_fields(size)))),
        options=(("by_qr", by_qr), ("is_quadratic", is_quadratic), ("has_gtol", has_gtol), ("record", record)),
        one_lane_a_call=bool(record),
    )


@functools.lru_cache(maxsize=64)
def first_state(size: int, is_quadratic: bool) -> np.ndarray:
    """Return the default rule's state at a start: the trust radius, and the scale of each parameter in it.

    A quadratic problem needs no trust region. A negative radius has the first step set it.
    """
    return np.array([np.inf if is_quadratic else -1.0, *[0.0] * size])


def user_rule_program(size: int, has_gtol: bool, record: int, is_arithmetic: bool) -> Program:
    """Return a descent that measures nothing. Its one argument is a vector of learning rates, or an `Optimizer`."""
    fields = (*_descent_fields(size, record), Field("scale"), Field("flags", dtype=int), Field("state", (-1,)))
    return Program(
        phases=(Phase(_user_rule, fields),),
        options=(("has_gtol", has_gtol), ("record", record)),
        is_arithmetic=is_arithmetic,
        one_lane_a_call=bool(record),
    )


def _mse_at_start(objective: Objective, lane: Lanes, totals: Totals) -> dict[str, Array]:
    return {"mse": objective(lane.start)}


MSE_PROGRAM = Program(phases=(Phase(_mse_at_start, (Field("mse"),)),))


def _descent_fields(size: int, record: int) -> tuple[Field, ...]:
    path = (Field("path_params", (record + 1, size)), Field("path_mse", (record + 1,))) if record else ()
    vectors = Field("params", (size,)), Field("gradient", (size,))
    return Field("mse"), Field("steps", dtype=int), Field("status", dtype=int), *vectors, *path


def _descend(
    objective: Objective, rule: Rule, start: State, lane: Lanes, has_gtol: bool, record: int
) -> tuple[State, dict[str, Array]]:
    """Run the one loop. Return its last state, and the `_descent_fields` of that."""
    log = Log.open(start.point, record) if record else None
    gtol = lane.gtol if has_gtol else None
    end, log = advance(
        lambda _: (objective, rule), start, lane.max_steps, gtol=gtol, box=Box(lane.low, lane.high), log=log
    )
    results = {
        "mse": end.point.mse,
        "steps": end.steps,
        "status": end.status,
        "params": end.point.params,
        "gradient": end.point.grad,
    }
    if log:
        path = log.close(end.point, start.steps < 0)
        results |= {"path_params": path.params, "path_mse": path.mse}
    return end, results


def _default_rule(
    objective: Objective, lane: Lanes, totals: Totals, *, by_qr: bool, has_gtol: bool, record: int, **_: Any
) -> dict[str, Array]:
    rule = levenberg_marquardt(
        Root if by_qr else Gram,
        objective.size,
        tolerance=lane.tolerance,
        box=Box(lane.low, lane.high),
        radius=lane.state[0],
        scale=lane.state[1:],
        worst_condition=None if by_qr else CHOLESKY_STEPS_UP_TO,
    )
    end, results = _descend(objective, rule, begin(rule, lane.start), lane, has_gtol, record)
    state = jnp.concatenate([end.rule.radius[None], end.rule.scale])
    return results | {"curvature": end.point.curvature.matrix, "state": state}


def _user_rule(
    objective: Objective, lane: Lanes, totals: Totals, method: Any, *, has_gtol: bool, record: int
) -> dict[str, Any]:
    optimizer = method.on(objective) if isinstance(method, Optimizer) else scale_by_learning_rate(method)
    rule = until_told(optimizer) if has_gtol else until_still(optimizer, objective, Box(lane.low, lane.high))
    start = begin(rule, lane.start)
    if len(lane.state):
        start = _state_from_vector(lane.state, like=start)._replace(steps=jnp.int32(0), status=start.status)
    end, results = _descend(objective, rule, start, lane, has_gtol, record)
    flags = jnp.where(end.status == Status.OUT_OF_STEPS, int(Flag.LONG_DESCENT), 0)
    state = jnp.concatenate([_as_numbers(leaf).astype(float).ravel() for leaf in jax.tree.leaves(end)])
    return results | {"scale": lane.scale, "flags": flags, "state": state}


def _as_numbers(leaf: Array) -> Array:
    """Return a leaf of an optimizer's state as an ordinary array. A noisy optimizer holds a random key."""
    return jax.random.key_data(leaf) if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) else leaf


def _state_from_vector(vector: Array, like: State) -> State:
    """Return the state whose leaves lie end to end in `vector`, with the shapes and types of those in `like`."""
    templates, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, like))
    leaves = []
    start = 0
    for template in templates:
        numbers = _as_numbers(template)
        leaf = vector[start : start + numbers.size].reshape(numbers.shape).astype(numbers.dtype)
        leaves.append(leaf if leaf.dtype == template.dtype else jax.random.wrap_key_data(leaf))
        start += numbers.size
    return jax.tree.unflatten(structure, leaves)
