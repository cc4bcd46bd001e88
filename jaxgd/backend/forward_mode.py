"""Rewrites a jaxpr so that whatever has reverse-mode derivatives only gets forward mode too.

A Jacobian of many rows and few parameters takes one pass for each parameter in forward mode, but one for each row in
reverse mode. JAX refuses forward mode for a `custom_vjp`, which is what ODE solvers use. `both_modes` makes three
changes, at every depth.

- An ODE solver's adjoint is dropped, and its steps are differentiated instead.
- Any other `custom_vjp` keeps its rule, transposed.
- A solver that gives up returns NaN and does not raise, so that a wild trial point is rejected and the descent goes on.

The solvers that it knows are JAX's `odeint` and diffrax's `diffeqsolve`.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jax.custom_derivatives import SymbolicZero
from jax.extend import core

# The most steps between two output times. `odeint` has no limit of its own, and a stiff trial point would take hours.
SOLVER_STEPS = 4096
# The relative length of a step that stands for none. It only has to survive rounding, since nothing changes over it.
INSTANT = 1e-6

# For each ODE solver's compiled function, the function inside it whose reverse rule is the adjoint.
_ADJOINTS = {"_odeint_wrapper": "_odeint", "diffeqsolve": "fn_wrapped"}

# Takes the positions of the inputs to differentiate by, and then the inputs. Returns the outputs, and for each output
# a Jacobian by each of those inputs, of shape (*output.shape, *input.shape).
Jacobians = Callable[..., tuple[list[Array], Sequence[Sequence[Array]]]]


def bind(equation: core.JaxprEqn, *inputs: Any) -> list[Any]:
    """Return the outputs of an equation for these inputs, as a list even if there is one."""
    result = equation.primitive.bind(*inputs, **equation.primitive.get_bind_params(equation.params))
    return result if equation.primitive.multiple_results else [result]


def with_jacobians(function: Callable[..., list[Array]], jacobians: Jacobians) -> Callable[..., list[Array]]:
    """Return `function` with derivatives, in either mode, that are products with its `jacobians`."""

    def derivative(primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
        positions = _differentiated(tangents)
        outputs, blocks_by_output = jacobians(positions, *primals)

        def change(block: Array, position: int) -> Array:
            return jnp.tensordot(block, tangents[position], jnp.ndim(tangents[position]), precision="highest")

        return outputs, [
            sum(map(change, blocks, positions), jnp.zeros_like(output))
            for output, blocks in zip(outputs, blocks_by_output, strict=True)
        ]

    return _with_derivative(function, derivative)


def one_at_a_time(jaxpr: core.Jaxpr) -> core.Jaxpr:
    """Return a jaxpr that computes the same, but under `vmap` takes each lane in turn.

    Otherwise every lane of an ODE solver would take as many steps as the stiffest one, and share its NaN.
    """
    run = functools.partial(jax.core.eval_jaxpr, jaxpr, [])

    def outputs_twice(*inputs: Array) -> tuple[list[Array], list[Array]]:
        outputs = run(*inputs)
        return outputs, outputs

    @functools.partial(jax.jit, static_argnums=0)
    def jacobians(positions: tuple[int, ...], *inputs: Array) -> Any:
        closed, shapes = jax.make_jaxpr(jax.jacfwd(outputs_twice, positions, has_aux=True), return_shape=True)(*inputs)
        # It is rewritten again, since derivative rules bring back the checks that raise.
        rewritten = functools.partial(jax.core.eval_jaxpr, both_modes(closed.jaxpr, []), closed.consts)
        blocks, outputs = jax.tree.unflatten(jax.tree.structure(shapes), sequential_vmap(rewritten)(*inputs))
        return outputs, blocks

    return _traced_for(with_jacobians(sequential_vmap(run), jacobians), jaxpr.invars).jaxpr


def raises_error(option: Any) -> bool:
    """Return whether an equation's option is the callback with which diffrax, through equinox, raises at run time."""
    return getattr(getattr(option, "callback_func", None), "__module__", None) == "equinox._errors"


def both_modes(jaxpr: core.Jaxpr, solver_calls: list[core.JaxprEqn], adjoint: str | None = None) -> core.Jaxpr:
    """Return `jaxpr` rewritten, or the same object if it needs no change.

    Args:
        solver_calls: each call of an ODE solver in it is appended to this list.
        adjoint: inside a solver, the name of the function whose reverse rule is to be dropped.
    """
    equations = [_rewritten_equation(equation, solver_calls, adjoint) for equation in jaxpr.eqns]
    return jaxpr if _are_identical(equations, jaxpr.eqns) else jaxpr.replace(eqns=equations)


def _rewritten_equation(equation: core.JaxprEqn, solver_calls: list[core.JaxprEqn], adjoint: str | None) -> Any:
    primitive = equation.primitive.name
    called = equation.params["name"] if primitive == "jit" else ""
    if called in _ADJOINTS:
        solver_calls.append(equation)
    # A loop that carries any more than odeint's state is `_odeint_steps` itself, differentiated.
    is_odeint_loop = (
        primitive == "while" and adjoint == "_odeint" and len(equation.outvars) == len(_OdeintState._fields)
    )
    inner_adjoint = None if is_odeint_loop else _ADJOINTS.get(called, adjoint)
    options = {name: _rewritten_option(value, solver_calls, inner_adjoint) for name, value in equation.params.items()}
    if not _are_identical(options.values(), equation.params.values()):
        equation = equation.replace(params=options)

    if is_odeint_loop:
        return _replaced(equation, functools.partial(_odeint_steps, **options))
    if raises_error(options.get("callback")):
        types: list[Any] = [output.aval for output in equation.outvars]
        return _replaced(equation, lambda *_: [_nan_if(True, jnp.zeros(aval.shape, aval.dtype)) for aval in types])
    if primitive == "custom_vjp_call":
        is_adjoint = options["call_jaxpr"].jaxpr.debug_info.func_name == adjoint
        return _replaced(equation, core.jaxpr_as_fun(options["call_jaxpr"]) if is_adjoint else _transposed(equation))
    return equation


def _rewritten_option(value: Any, solver_calls: list[core.JaxprEqn], adjoint: str | None) -> Any:
    """Return an equation's option with any jaxpr in it rewritten, or the same object if it needs no change."""
    if isinstance(value, core.Jaxpr):  # first, since in newer releases of JAX a ClosedJaxpr is the same class
        return both_modes(value, solver_calls, adjoint)
    if isinstance(value, core.ClosedJaxpr):
        inner = both_modes(value.jaxpr, solver_calls, adjoint)
        return value if inner is value.jaxpr else core.ClosedJaxpr(inner, value.consts)
    if type(value) is tuple:
        items = tuple(_rewritten_option(item, solver_calls, adjoint) for item in value)
        return value if _are_identical(items, value) else items
    return value


def _are_identical(these: Iterable[Any], those: Iterable[Any]) -> bool:
    return all(this is that for this, that in zip(these, those, strict=True))


def _traced_for(function: Callable[..., Any], inputs: Sequence[Any]) -> core.ClosedJaxpr:
    """Return the jaxpr of `function` for arguments of the same types as these variables."""
    return jax.make_jaxpr(lambda *values: function(*values))(*(atom.aval for atom in inputs))


def _replaced(equation: core.JaxprEqn, function: Callable[..., Any]) -> core.JaxprEqn:
    """Return an equation with the same inputs and outputs that calls `function`."""
    call = _traced_for(jax.jit(lambda *values: function(*values)), equation.invars).eqns[0]
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _nan_if(failed: Any, value: Array) -> Array:
    """Return NaN in place of `value` if it `failed`, unless it is an integer."""
    return jnp.where(failed, np.nan, value) if jnp.issubdtype(value.dtype, jnp.inexact) else value


class _OdeintState(NamedTuple):
    """What `odeint` carries from one step to the next, in its own order."""

    steps: Array  # taken since the last output time
    y: Array
    slope: Array
    t: Array
    dt: Array  # the next step
    step_start: Array  # the time at which the last step began
    polynomial: Array  # interpolates y over the last step, with the constant term last


def _odeint_steps(
    *inputs: Array, cond_jaxpr: core.ClosedJaxpr, body_jaxpr: core.ClosedJaxpr, cond_nconsts: int, body_nconsts: int
) -> list[Array]:
    """Run `odeint`'s loop to the next output time, and return its state, or NaN if it does not get there.

    The arguments are those of the loop's equation. Unlike the original it has a limit on the steps, and no derivative
    passes through the choice of the step size.
    """
    condition_constants = inputs[:cond_nconsts]
    body_constants = inputs[cond_nconsts : cond_nconsts + body_nconsts]
    start = _OdeintState(*inputs[cond_nconsts + body_nconsts :])

    def goes_on(state: _OdeintState) -> Array:
        return core.jaxpr_as_fun(cond_jaxpr)(*condition_constants, *state)[0]

    def step(state: _OdeintState) -> _OdeintState:
        state = state._replace(dt=lax.stop_gradient(state.dt))
        return _OdeintState(*core.jaxpr_as_fun(body_jaxpr)(*body_constants, *state))

    def is_before_output_time(state: _OdeintState) -> Array:
        """The loop's condition holds the output time, and shows it given a fresh count and a step above zero."""
        return goes_on(state._replace(steps=jnp.zeros_like(state.steps), dt=jnp.ones_like(state.dt)))

    end = lax.while_loop(lambda state: goes_on(state) & (state.steps < SOLVER_STEPS), step, start)
    failed = is_before_output_time(end)
    # The result is read off a polynomial over the last step. Where the first time repeats there has been no step, so a
    # constant stands in.
    has_not_stepped = end.step_start == end.t
    end = end._replace(
        polynomial=jnp.where(has_not_stepped, jnp.zeros_like(end.polynomial).at[-1].set(end.y), end.polynomial),
        step_start=jnp.where(has_not_stepped, end.t - INSTANT * (jnp.abs(end.t) + INSTANT), end.step_start),
    )
    # An output time before that step, as times out of order give, lies outside the polynomial's range.
    failed |= ~is_before_output_time(end._replace(t=end.step_start))
    return [_nan_if(failed, value) for value in end]


def _transposed(equation: core.JaxprEqn) -> Callable[..., list[Array]]:
    """Return a `custom_vjp` as a `custom_jvp`. Its pullback is linear, so pulling back through that pushes forward."""

    def derivative(primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
        positions = _differentiated(tangents)

        def of_differentiated(*values: Array) -> list[Array]:
            inputs = list(primals)
            for position, value in zip(positions, values, strict=True):
                inputs[position] = value
            return bind(equation, *inputs)

        values = tuple(primals[position] for position in positions)
        changes = tuple(tangents[position] for position in positions)
        outputs, pull_back = jax.vjp(of_differentiated, *values)
        try:
            _, push_forward = jax.vjp(pull_back, [*map(jnp.zeros_like, outputs)])
            (output_changes,) = push_forward(changes)
        except (ValueError, TypeError):  # the rule holds a loop or a callback, so it is run for each output instead
            return jax.jvp(with_jacobians(of_differentiated, _by_reverse_mode(of_differentiated)), values, changes)
        return outputs, output_changes

    return _with_derivative(core.jaxpr_as_fun(equation.params["call_jaxpr"]), derivative)


def _by_reverse_mode(function: Callable[..., list[Array]]) -> Jacobians:
    return lambda positions, *inputs: (function(*inputs), jax.jacrev(function, positions)(*inputs))


def _with_derivative(function: Callable[..., list[Array]], rule: Callable[..., Any]) -> Callable[..., list[Array]]:
    """Return `function` with a forward-mode `rule`, which gets a `SymbolicZero` for each input that is constant."""
    wrapped = jax.custom_jvp(lambda *inputs: function(*inputs))
    wrapped.defjvp(rule, symbolic_zeros=True)
    return wrapped


def _differentiated(tangents: Sequence[Any]) -> tuple[int, ...]:
    """Return the positions of the inputs that are not constant."""
    return tuple(position for position, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero))
