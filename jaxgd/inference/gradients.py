"""The values of a function of the parameters, and its derivatives by them, for the delta method.

A formula is differentiated by JAX. So is a Python function if JAX can trace it, directly or by translation from NumPy,
and the trace gives the function's own values. Any other gets central differences.

`constants` are the inputs that have one value in all the rows of a curve. Each is a (curves,) array, by name.
"""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.backend.devices import own_settings
from jaxgd.errors import InputError
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.tolerances import DERIVED_TRANSLATION_TOLERANCE, DIFFERENCE_AGREEMENT, DIFFERENCE_FRACTIONS
from jaxgd.model.parameters import Parameters
from jaxgd.model.python.host import calling
from jaxgd.model.python.numpy_tracing import Route, by_either_route
from jaxgd.numerics import central_difference, difference_step

# The parameters and the constants of one curve, by name. They are NumPy's arrays or JAX's.
Named = dict[str, Any]
# A quantity that JAX can trace.
Traceable = Callable[[Named], Any]
# A user's function, which is called by the given route.
Routed = Callable[[Route, Named], Any]
# From (curves, all parameters) values to the (curves, ...) values of a quantity.
_OfAllCurves = Callable[[np.ndarray], np.ndarray]


class Linearized(NamedTuple):
    """A quantity at the estimates. It may be one number, or an array."""

    values: np.ndarray  # (curves, ...)
    gradients: np.ndarray  # (curves, ..., all parameters)


def linearize_traceable(quantity: Traceable, estimate: Estimate, constants: Named) -> Linearized:
    """Return the quantity and its gradients by JAX. The same `quantity` object is compiled only once."""
    return _run(_cached_program(quantity, estimate.metadata.parameters), estimate, constants)


def linearize_function(function: Routed, estimate: Estimate, constants: Named) -> Linearized:
    """Return the values of a user's function, as it gives them itself, and its gradients by the best means."""
    parameters = estimate.metadata.parameters
    call = functools.partial(_call_for_each_curve, function, parameters, constants)
    values = call(estimate.values)

    def traced_by(route: Route) -> Linearized:
        """It is compiled anew each time, since what the function reads from outside may have changed."""
        return _run(_program(functools.partial(function, route), parameters), estimate, constants)

    with contextlib.suppress(Exception):  # JAX cannot trace it
        traced, _ = by_either_route(traced_by)
        if _are_same(traced.values, values):
            return Linearized(values, traced.gradients)
    derivatives = [_differentiate_numerically(call, estimate, index) for index in range(parameters.total)]
    return Linearized(values, np.stack(derivatives, axis=-1))


def _are_same(traced: np.ndarray, values: np.ndarray) -> bool:
    if traced.shape != values.shape:
        return False
    return np.allclose(traced, values, rtol=DERIVED_TRANSLATION_TOLERANCE, atol=0, equal_nan=True)


# By JAX


def _program(quantity: Traceable, parameters: Parameters) -> Callable[..., tuple[Array, Array]]:
    """Return a compiled function from every curve's values and constants to the gradients and the values."""

    def twice(vector: Array, constants: Named) -> tuple[Array, Array]:
        value = jnp.asarray(quantity(parameters.split(vector) | constants), float)
        return value, value  # one to differentiate, and one to pass through

    return jax.jit(jax.vmap(jax.jacrev(twice, has_aux=True)))


_cached_program = functools.lru_cache(maxsize=32)(_program)


def _run(program: Callable[..., tuple[Array, Array]], estimate: Estimate, constants: Named) -> Linearized:
    with own_settings():
        gradients, values = program(estimate.values, constants)
    return Linearized(values=np.array(values), gradients=np.array(gradients))


# By calls of the function itself


@calling()
def _call_for_each_curve(function: Routed, parameters: Parameters, constants: Named, values: np.ndarray) -> np.ndarray:
    """Return the function's (curves, ...) results. It is given copies, since it may change its arguments."""
    results = []
    for curve, vector in enumerate(values):
        named = {name: part.copy()[()] for name, part in parameters.split(vector).items()}
        named |= {name: by_curve[curve] for name, by_curve in constants.items()}
        results.append(function(operator.call, named))
    if np.iscomplexobj(results):
        raise InputError(
            "derive needs a real quantity, and the function returns a complex one. Return its abs or its angle, "
            "or a list of its real and imaginary parts.",
            code="derived_value_is_complex",
        )
    return np.array(results, float)


def _differentiate_numerically(call: _OfAllCurves, estimate: Estimate, index: int) -> np.ndarray:
    """Return the (curves, ...) derivatives by the parameter at `index`.

    The steps are ever smaller fractions of its standard error, which is the distance that matters whatever its own size
    is. Each entry takes the difference that changed least at the next smaller step.
    """
    error = estimate.errors[:, index]
    size = np.abs(estimate.values[:, index])
    step_unit = np.where((error > 0) & (error < np.inf), error, np.where(size > 0, size, 1))
    steps = (difference_step(size, fraction * step_unit) for fraction in DIFFERENCE_FRACTIONS)
    slopes = (_slope(call, estimate.values, index, step) for step in steps)

    previous = next(slopes)
    best = previous
    least_change = np.full(best.shape, np.inf)
    for slope in slopes:
        change = np.abs(slope - previous)
        best = np.where(change < least_change, previous, best)
        least_change = np.fmin(change, least_change)
        if np.all(least_change <= DIFFERENCE_AGREEMENT * np.abs(best)):
            break
        previous = slope
    return best


def _slope(call: _OfAllCurves, values: np.ndarray, index: int, step: np.ndarray) -> np.ndarray:
    """Return the central difference quotient over each curve's `step`, or NaN if that leaves the function's domain."""
    displacement = np.zeros_like(values)
    displacement[:, index] = step
    try:
        return (central_difference(call, values, displacement).T / step).T
    except (ValueError, ArithmeticError):
        return np.nan * call(values)
