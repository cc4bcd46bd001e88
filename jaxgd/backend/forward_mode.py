"""Gives forward mode to what has reverse mode only, since a Jacobian of many rows and few parameters needs it.

A `custom_vjp` keeps its rule, transposed. An ODE solver's adjoint is dropped, and its steps are differentiated instead.
A solver that gives up returns NaN, so that a wild trial point is rejected and the descent goes on.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jax.custom_derivatives import SymbolicZero
from jax.extend import core

# Between two output times. `odeint` has no limit of its own, and a stiff trial point would take hours.
SOLVER_STEPS = 4096
# The relative length of a step that stands for none.
INSTANT = 1e-6
# For each ODE solver, the function inside it whose reverse rule is the adjoint.
_ADJOINTS = {"_odeint_wrapper": "_odeint", "diffeqsolve": "fn_wrapped"}

# Given which inputs to differentiate by, and the inputs: the outputs, and for each output a Jacobian by each of those.
Jacobians = Callable[..., tuple[list[Array], Sequence[Sequence[Array]]]]


def bind(eqn: Any, *inputs: Any) -> list[Any]:
    """An equation's outputs."""
    result = eqn.primitive.bind(*inputs, **eqn.primitive.get_bind_params(eqn.params))
    return result if eqn.primitive.multiple_results else [result]


def with_jacobians(function: Callable[..., list[Array]], jacobians: Jacobians) -> Callable[..., list[Array]]:
    """`function`, whose derivatives in either mode are products with its `jacobians`."""

    def derivative(primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
        moved = tuple(at for at, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero))
        outputs, blocks = jacobians(moved, *primals)

        def change(block: Array, at: int) -> Array:
            return jnp.tensordot(block, tangents[at], jnp.ndim(tangents[at]), precision="highest")

        return outputs, [
            sum(map(change, row, moved), jnp.zeros_like(out)) for out, row in zip(outputs, blocks, strict=True)
        ]

    wrapped = jax.custom_jvp(lambda *inputs: function(*inputs))
    wrapped.defjvp(derivative, symbolic_zeros=True)
    return wrapped


def one_at_a_time(jaxpr: Any) -> Any:
    """`jaxpr`, solved for each lane of a `vmap` in turn. Else all lanes take the stiffest one's steps, and its NaN."""
    run = functools.partial(jax.core.eval_jaxpr, jaxpr, [])

    @functools.partial(jax.jit, static_argnums=0)
    def jacobians(moved: tuple[int, ...], *inputs: Array) -> Any:
        both = jax.jacfwd(lambda *values: (run(*values),) * 2, moved, has_aux=True)
        closed, shapes = jax.make_jaxpr(both, return_shape=True)(*inputs)
        # Again, since derivative rules bring back the checks that raise.
        tamed = functools.partial(jax.core.eval_jaxpr, both_modes(closed.jaxpr, []), closed.consts)
        return jax.tree.unflatten(jax.tree.structure(shapes), sequential_vmap(tamed)(*inputs))[::-1]

    return _closed(with_jacobians(sequential_vmap(run), jacobians), jaxpr.invars).jaxpr


def raises_error(option: Any) -> bool:
    """Whether an equation's option is the callback with which diffrax, through equinox, raises at run time."""
    return getattr(getattr(option, "callback_func", None), "__module__", None) == "equinox._errors"


def both_modes(jaxpr: Any, solvers: list[Any], adjoint: str | None = None) -> Any:
    """`jaxpr` rewritten at every depth. The calls of ODE solvers that it holds are added to `solvers`."""

    def inside(value: Any, adjoint: str | None) -> Any:
        if isinstance(value, core.Jaxpr):  # first, since in newer releases of JAX a ClosedJaxpr is the same class
            return both_modes(value, solvers, adjoint)
        if isinstance(value, core.ClosedJaxpr):
            inner = inside(value.jaxpr, adjoint)
            return value if inner is value.jaxpr else core.ClosedJaxpr(inner, value.consts)
        if type(value) is tuple:
            items = tuple(inside(item, adjoint) for item in value)
            return value if _same(items, value) else items
        return value

    def rewritten(eqn: Any) -> Any:
        name = eqn.primitive.name
        called = eqn.params["name"] if name == "jit" else ""
        steps = name == "while" and adjoint == "_odeint" and len(eqn.outvars) == 7  # else it is ours, differentiated
        if called in _ADJOINTS:
            solvers.append(eqn)
        params = {key: inside(v, None if steps else _ADJOINTS.get(called, adjoint)) for key, v in eqn.params.items()}
        eqn = eqn if _same(params.values(), eqn.params.values()) else eqn.replace(params=params)
        if steps:
            return _replaced(eqn, functools.partial(_odeint_steps, **params))
        if raises_error(params.get("callback")):
            return _replaced(eqn, lambda *_: [_void(jnp.zeros(out.aval.shape, out.aval.dtype)) for out in eqn.outvars])
        if name != "custom_vjp_call":
            return eqn
        is_adjoint = params["call_jaxpr"].jaxpr.debug_info.func_name == adjoint
        return _replaced(eqn, core.jaxpr_as_fun(params["call_jaxpr"]) if is_adjoint else _transposed(eqn))

    equations = [*map(rewritten, jaxpr.eqns)]
    return jaxpr if _same(equations, jaxpr.eqns) else jaxpr.replace(eqns=equations)


def _same(these: Any, those: Any) -> bool:
    return all(this is that for this, that in zip(these, those, strict=True))


def _closed(function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    return jax.make_jaxpr(lambda *values: function(*values))(*(atom.aval for atom in inputs))


def _replaced(eqn: Any, function: Callable[..., Any]) -> Any:
    call = _closed(jax.jit(lambda *values: function(*values)), eqn.invars).eqns[0]
    return call.replace(invars=eqn.invars, outvars=eqn.outvars)


def _void(value: Array, failed: Any = True) -> Array:
    return jnp.where(failed, np.nan, value) if jnp.issubdtype(value.dtype, jnp.inexact) else value


def _odeint_steps(*inputs: Array, cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int) -> Any:
    """`odeint`'s loop to the next output time, with a limit, and with no derivative through the choice of step size."""
    first = cond_nconsts + body_nconsts
    unfinished = functools.partial(core.jaxpr_as_fun(cond_jaxpr), *inputs[:cond_nconsts])

    def step(state: list[Array]) -> list[Array]:
        count, y, slope, t, dt, *rest = state
        return core.jaxpr_as_fun(body_jaxpr)(
            *inputs[cond_nconsts:first], count, y, slope, t, lax.stop_gradient(dt), *rest
        )

    end = lax.while_loop(lambda state: unfinished(*state)[0] & (state[0] < SOLVER_STEPS), step, [*inputs[first:]])
    # Would it go on, given a fresh count and a step size above zero? Then it has not arrived.
    failed = unfinished(jnp.zeros_like(end[0]), *end[1:4], jnp.ones_like(end[4]), *end[5:])[0]
    count, y, slope, t, dt, step_start, polynomial = end
    # The result is read off a polynomial over the last step. Where the first time repeats there has been none, so a
    # constant stands in. A time before that step lies outside the polynomial's range.
    is_at_start = step_start == t
    polynomial = jnp.where(is_at_start, jnp.zeros_like(polynomial).at[-1].set(y), polynomial)
    step_start = jnp.where(is_at_start, t - INSTANT * (jnp.abs(t) + INSTANT), step_start)
    failed |= ~unfinished(jnp.zeros_like(count), y, slope, step_start, jnp.ones_like(dt), step_start, polynomial)[0]
    return [_void(value, failed) for value in (count, y, slope, t, dt, step_start, polynomial)]


def _transposed(eqn: Any) -> Callable[..., list[Array]]:
    """A `custom_vjp` as a `custom_jvp`. Its pullback is linear, so pulling back through that pushes forward."""
    call, plain = functools.partial(bind, eqn), core.jaxpr_as_fun(eqn.params["call_jaxpr"])

    def derivative(primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
        moved = [at for at, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]

        def of_moved(*values: Array) -> list[Array]:
            return call(*(dict(enumerate(primals)) | dict(zip(moved, values, strict=True))).values())

        values, changes = tuple(primals[at] for at in moved), tuple(tangents[at] for at in moved)
        outputs, pull_back = jax.vjp(of_moved, *values)
        try:
            return outputs, jax.vjp(pull_back, [*map(jnp.zeros_like, outputs)])[1](changes)[0]
        except (ValueError, TypeError):  # the rule holds a loop or a callback, so it is run for each output instead
            return jax.jvp(with_jacobians(of_moved, _by_rows(of_moved)), values, changes)

    wrapped = jax.custom_jvp(lambda *inputs: plain(*inputs))
    wrapped.defjvp(derivative, symbolic_zeros=True)
    return wrapped


def _by_rows(function: Callable[..., list[Array]]) -> Jacobians:
    return lambda moved, *inputs: (function(*inputs), jax.jacrev(function, moved)(*inputs))
