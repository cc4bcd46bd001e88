"""`descend`: the loop for any model, any pytree of parameters and any optax optimizer."""

import dataclasses
import functools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxgd.backend.tracing import trace, usual_promotion
from jaxgd.core.batching import any_lane, in_blocks, where
from jaxgd.core.curvature import Gram, Root
from jaxgd.core.implicit import at_minimum
from jaxgd.core.levenberg import levenberg_marquardt
from jaxgd.core.loop import RUNNING, State, advance, begin, everywhere
from jaxgd.core.objective import Inputs, Model, Objective, Params, Point
from jaxgd.core.path import Log, Path
from jaxgd.core.rules import (
    Optimizer,
    Transformation,
    is_lowest,
    stands_still,
    trace_optimizer,
    until_still,
    until_told,
    with_extra_args,
)
from jaxgd.core.status import Status
from jaxgd.errors import InputError

# The step limits of an optimizer and of the default rule, which takes tens of steps where the others take thousands.
OPTIMIZER_STEPS = 100_000
DEFAULT_RULE_STEPS = 5_000
# A step of the default rule costs rows × parameters², which past this is more than L-BFGS's extra steps.
CURVATURE_LIMIT = 500
# Up to this many, its curvature is factorised by QR, which keeps the digits of an ill-conditioned model.
QR_LIMIT = 32
# Minibatches give no usable curvature, so there the default is Adam, with this rate decaying to nothing in each call.
ADAM_RATE = 0.01
# Steps are counted in 32 bits.
MOST_STEPS = 2**31 - 3


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Run:
    """The end of a descent, as `descend` returns it. It is a pytree, so under `vmap` each array gains a leading axis.

    Attributes:
        params: the end point, as a pytree like the start.
        mse: the mean squared error there, as a scalar array.
        gradient: the last gradient of the MSE that was evaluated, as a pytree like `params`.
        steps: the number of steps, including those before the descent was resumed.
        status: how the descent ended, as an integer array to compare with `Status`.
        path: with ``record=True``, the `Path` of the descent. Otherwise None.
        state: what `descend` takes as `state`, to go on from here. Its structure is private.
        rule: the name of the step rule: ``"Levenberg-Marquardt"``, ``"L-BFGS"``, ``"Adam"`` or ``"optimizer"``.
    """

    params: Params
    mse: Array
    gradient: Params
    steps: Array
    status: Array
    path: Path | None
    state: Any
    rule: str = dataclasses.field(metadata={"static": True})

    @property
    def converged(self) -> Array:
        """Whether the stopping test fired, as a boolean array. Only `fit` goes on to check for a true minimum."""
        return self.status == Status.CONVERGED


def descend(
    model: Model,
    params: Params,
    x: Inputs,
    y: Any,
    optimizer: Any = None,
    *,
    gtol: float | Array | None = None,
    max_steps: int | Array | None = None,
    record: bool = False,
    batch_size: int | None = None,
    key: Array | None = None,
    state: Any = None,
) -> Run:
    """Descend the mean squared error of ``model(params, x)`` against `y`, starting from `params`, and return a `Run`.

    This is one descent, with no search and no standard errors. It works under `jit`, `vmap` and `grad`, computes in the
    caller's precision, and never warns.

    Args:
        model: a function ``model(params, x)`` that JAX can trace.
        params: the start, as any pytree of real numbers or arrays.
        x: the inputs, as any pytree.
        y: the observations, in the shape of the model's result.
        optimizer: any optax optimizer. Left out, it is Levenberg–Marquardt; or L-BFGS with over 500 parameters; or
            Adam with minibatches. `Run.rule` says which.
        gtol: stop once the largest absolute entry of the gradient is below this. That last step is still applied.
        max_steps: the step limit. Left out, it is 5,000 for Levenberg–Marquardt and 100,000 otherwise.
        record: keep `Run.path`. Under `jit` and `vmap` it has ``max_steps + 1`` rows, with the last point repeated.
        batch_size: take each step on this many rows. Convergence is still judged on all the rows.
        key: the JAX random key that shuffles the rows into minibatches.
        state: an earlier `Run.state` of the same descent, to go on for `max_steps` more.

    Returns:
        The `Run`, with the end point as `params`. A descent that fails gives one too: see `Run.status`.

    Raises:
        InputError: if the shapes do not agree, or an option cannot be used.

    Examples:
        >>> import jaxgd, numpy as np
        >>> def line(params, x):
        ...     return params["a"] * x + params["b"]
        >>> x = np.arange(6.0)
        >>> run = jaxgd.descend(line, {"a": 0.0, "b": 0.0}, x, 2 * x + 1)
        >>> print(f"a = {run.params['a']:.2f}, b = {run.params['b']:.2f}, converged: {run.converged}")
        a = 2.00, b = 1.00, converged: True
    """
    params, x, y = as_floats(params, x, y)
    count = sum(leaf.size for leaf in jax.tree.leaves(params))
    if count == 0 or y.size == 0:
        raise InputError("descend needs at least one parameter and one observation.", code="nothing_to_descend")
    rule = "optimizer"
    if optimizer is None:
        rule = "Adam" if batch_size else "L-BFGS" if count > CURVATURE_LIMIT else "Levenberg-Marquardt"
    whole = Objective(
        trace(model, params, x, hoist=True, forward=rule == "Levenberg-Marquardt"),
        x,
        y,
        jnp.finfo(y.dtype).dtype.type(0),
    )
    batch = _one_batch(model, params, whole, batch_size, key)
    if max_steps is None:
        max_steps = DEFAULT_RULE_STEPS if rule == "Levenberg-Marquardt" else OPTIMIZER_STEPS
    if isinstance(max_steps, jax.core.Tracer):
        if record:
            raise InputError(
                "{option.record}=True needs {option.max_steps} as a plain number, "
                "since it sets the length of the path.",
                code="record_needs_plain_max_steps",
            )
    elif not 0 <= max_steps <= MOST_STEPS:
        raise InputError(
            "{option.max_steps} must be from 0 to 2 billion, not {value}.",
            code="max_steps_out_of_range",
            value=max_steps,
        )
    else:
        max_steps = int(max_steps)
    if rule in ("Adam", "L-BFGS"):
        optimizer = _default_optimizer(rule, np.int32(0) if state is None else state.steps, max_steps)
    traced = None if optimizer is None else trace_optimizer(with_extra_args(optimizer), params, batch or whole)

    arguments = _Arguments(whole, batch, traced, params, state, max_steps, gtol, key if batch else None)
    path_steps: Any = max_steps if record else None  # never a tracer, as was checked above
    run = _compiled(jax.tree.structure(arguments), rule, path_steps)(arguments)
    if record and not isinstance(run.steps, jax.core.Tracer) and not isinstance(run.mse, jax.core.Tracer):
        rows = int(run.steps) + 1 - (0 if state is None else int(state.steps))
        run = dataclasses.replace(
            run, path=jax.tree.map(lambda leaf: jax.device_put(np.asarray(leaf)[:rows]), run.path)
        )
    return run


def _default_optimizer(rule: str, taken: Any, max_steps: Any) -> Any:
    import optax

    def rate(count: Array) -> Array:
        return ADAM_RATE * jnp.cos(jnp.pi / 2 * (count - taken) / jnp.maximum(max_steps, 1)) ** 2

    return optax.adam(rate) if rule == "Adam" else optax.lbfgs()


def as_floats(params: Params, x: Inputs, y: Any) -> tuple[Params, Inputs, Any]:
    """Real or complex arrays. Integers and plain numbers take the precision of the arrays beside them."""

    def is_column(node: Any) -> bool:
        return isinstance(node, list) and bool(node) and isinstance(node[0], numbers.Number | list)

    def as_array(leaf: Any) -> Any:
        return leaf if isinstance(leaf, jax.Array | int | float | complex) else np.asarray(leaf)

    def precision(leaf: Any) -> Any:
        settled = hasattr(leaf, "dtype") and not getattr(leaf, "weak_type", False)
        return jnp.finfo(jnp.result_type(leaf)).dtype if settled and jnp.issubdtype(leaf.dtype, jnp.inexact) else None

    def convert(leaf: Any) -> Any:
        dtype = precision(leaf) or common
        dtype = np.promote_types(dtype, np.complex64) if np.iscomplexobj(leaf) else dtype
        if not isinstance(leaf, jax.Array):
            return np.asarray(leaf, dtype)
        return leaf if precision(leaf) and dtype == leaf.dtype else lax.convert_element_type(leaf, dtype)

    leaves = jax.tree.map(as_array, params), jax.tree.map(as_array, x, is_leaf=is_column), as_array(y)
    common = jnp.result_type(float, *(dtype for dtype in map(precision, jax.tree.leaves(leaves)) if dtype is not None))
    if any(map(np.iscomplexobj, jax.tree.leaves(leaves[0]))):
        raise InputError(
            "Parameters must be real. Give a complex one as two, and write re + 1j*im in the model.",
            code="complex_parameter",
        )
    return jax.tree.map(convert, leaves)


def _one_batch(model: Model, params: Params, whole: Objective, size: int | None, key: Any) -> Objective | None:
    """The objective of one minibatch, with placeholders for its rows."""
    if size is None:
        return None
    if key is None:
        raise InputError(
            "{option.batch_size} needs a key to shuffle the rows with, such as {option.key}=jax.random.key(0).",
            code="minibatches_need_key",
        )
    if not isinstance(size, numbers.Integral) or size < 1:
        raise InputError(
            "{option.batch_size} must be a positive whole number, not {value!r}.", code="bad_batch_size", value=size
        )
    if whole.y.ndim == 0 or any(leaf.shape[:1] != whole.y.shape[:1] for leaf in jax.tree.leaves(whole.x)):
        raise InputError(
            "{option.batch_size} needs x and y to have the same number of rows, along their first axis.",
            code="minibatches_need_rows",
        )
    size = min(size, len(whole.y))
    x, y = jax.tree.map(lambda leaf: np.zeros((size, *leaf.shape[1:]), leaf.dtype), (whole.x, whole.y))
    return dataclasses.replace(whole, model=trace(model, params, x, hoist=True), x=x, y=y)


class _Arguments(NamedTuple):
    whole: Objective
    batch: Objective | None
    optimizer: Optimizer | None
    params: Params
    state: Any
    max_steps: Any
    gtol: Any
    key: Any


@functools.lru_cache(maxsize=64)
def _compiled(structure: Any, rule: str, record: int | None) -> Any:
    """One `jit` for each program, so that dropping it from this cache frees its code."""

    def run(arguments: _Arguments) -> Run:
        end, path, point = in_blocks(functools.partial(_run, record=record))(lax.stop_gradient(arguments))
        found, others = (point.params, point.mse), (point.grad, path, end)
        (params, value), (gradient, path, end) = at_minimum(arguments.whole, arguments[2:], found, others)
        return Run(params, value, gradient, end.steps, end.status, path, end, rule)

    return jax.jit(run)


@usual_promotion
def _run(arguments: _Arguments, record: int | None) -> tuple[State, Path | None, Point]:
    """The last state, and the path and the last point in the shape of the caller's parameters."""
    whole, batch, optimizer, params, resumed, max_steps, gtol, key = arguments
    whole = dataclasses.replace(whole, size=jnp.sqrt(jnp.mean(jnp.abs(whole.y) ** 2)))
    if optimizer is None:
        params, unravel = ravel_pytree(params)
        whole = dataclasses.replace(whole, unravel=unravel)
        rule = levenberg_marquardt(Root if len(params) <= QR_LIMIT else Gram, whole.size)
    elif batch or gtol is not None:
        rule = until_told(optimizer.on(whole))
    else:
        rule = until_still(optimizer.on(whole), whole)

    start = resumed or begin(rule, params)
    limit = jnp.maximum(start.steps, 0) + jnp.asarray(max_steps, jnp.int32)
    log = None if record is None else Log.open(start.point, record)
    if optimizer and batch:
        end, log = _advance_in_batches(whole, batch, optimizer.on, start, limit, key=key, gtol=gtol, log=log)
    else:
        end, log = advance(lambda _: (whole, rule), start, limit, gtol=gtol, log=log)

    path = log and log.close(end.point, start.steps < 0)
    point = Point(whole.tree(end.point.params), end.point.mse, whole.tree(end.point.grad))
    return end, path and path._replace(params=jax.vmap(whole.tree)(path.params)), point


def _advance_in_batches(
    whole: Objective,
    batch: Objective,
    optimizer: Callable[[Objective], Transformation],
    state: State,
    limit: Any,
    *,
    key: Array,
    gtol: Any,
    log: Log | None,
) -> tuple[State, Log | None]:
    """Like `advance`. `batch` is `whole` traced for one batch, and `optimizer` gives the rule for a batch.

    Rows that do not fill an epoch's last batch sit that epoch out. The shuffle depends only on `key` and the epoch's
    number, so a resumed descent sees the same batches. The path holds each batch's own MSE.
    """
    rows, size = len(whole.y), len(batch.y)
    per_epoch = rows // size

    def epoch(carry: tuple[State, Any]) -> tuple[State, Any]:
        start, log = carry
        number = (start.steps + 1) // per_epoch
        order = jax.random.permutation(jax.random.fold_in(key, number), rows)

        def now(state: State) -> tuple[Objective, Any]:
            chosen = lax.dynamic_slice_in_dim(order, (state.steps + 1) % per_epoch * size, size)
            x, y = jax.tree.map(
                lambda leaf: leaf.at[chosen].get(out_sharding=jax.typeof(chosen).sharding), (whole.x, whole.y)
            )
            objective = dataclasses.replace(batch, x=x, y=y)
            return objective, until_told(optimizer(objective))

        end, log = advance(now, start, jnp.minimum((number + 1) * per_epoch - 1, limit), log=log)
        point = whole.measure(end.point.params)
        if gtol is None:
            moved = jax.tree.map(jnp.subtract, end.trial, start.point.params)
            arrived = is_lowest(whole, point, stands_still(point, moved, whole.size))
        else:
            arrived = everywhere(lambda g: jnp.abs(g) < gtol, point.grad)
        status = jnp.where((end.status == RUNNING) & arrived, Status.CONVERGED, end.status).astype(jnp.int32)
        return where(start.running(limit), end._replace(point=point, status=status), start), log

    return lax.while_loop(lambda carry: any_lane(carry[0].running(limit)), epoch, (state, log))
