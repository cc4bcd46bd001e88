"""Functions of the parameters, with errors by the delta method: the gradient through the covariance."""

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Collection, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.backend.devices import own_settings
from jaxgd.data.description import Description
from jaxgd.data.restore import binding_of
from jaxgd.errors import InputError
from jaxgd.inference.bands import quantile
from jaxgd.inference.data_summary import data_summary
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.identifiability import is_determined
from jaxgd.inference.model_and_data import ModelAndData
from jaxgd.inference.refit import refits
from jaxgd.messages import listed
from jaxgd.model.formula import CONSTANTS, evaluate, parse
from jaxgd.model.parameters import Parameters
from jaxgd.model.python.host import calling
from jaxgd.model.python.numpy_tracing import by_either_route
from jaxgd.names import suggestion

Named = dict[str, Any]
# Central differences are taken over ever smaller parts of a standard error, until two in a row agree this well.
STEPS, SETTLED = 10.0 ** -np.arange(3, 10), 1e-6
# No step is under this part of its parameter, where rounding would leave under five digits.
LEAST_STEP = 1e-11
# A function's translation serves for its derivatives if it gives the function's own values to this part.
SAME_VALUE = 1e-9


def derived(estimate: Estimate, subject: ModelAndData, what: str | Callable[..., Any], level: float) -> np.ndarray:
    """(curves, the fields of a `Quantity`, ...)."""
    parameters = estimate.metadata.parameters
    names, function = _of_formula(what) if isinstance(what, str) else _of_function(what, parameters.names)
    constants = {name: _constant(estimate, subject, name) for name in _other_names(names, parameters.names)}
    if isinstance(what, str):
        values, slopes = _differentiated(_program(function, parameters), estimate.values, constants)
    else:
        values, slopes = _with_slopes(function, estimate, constants)
    return _propagated(estimate, subject, values, slopes, level)


def _other_names(names: Iterable[str], parameters: Collection[str]) -> list[str]:
    return [name for name in names if name not in parameters and name not in CONSTANTS]


def require_known_names(formula: str, description: Description, parameters: tuple[str, ...]) -> None:
    """The part of `derived`'s checks that needs no fit."""
    for name in _other_names(_of_formula(formula)[0], parameters):
        _input_named(name, description, parameters)


def peaks(estimate: Estimate, subject: ModelAndData) -> dict[str, np.ndarray]:
    """For each line shape of a formula, (curves, the fields of a `Quantity`, height and FWHM)."""
    description, parameters = estimate.metadata.description, estimate.metadata.parameters
    shapes = binding_of(description, parameters.names).peaks if description.kind == "formula" else {}
    if not shapes:
        return {}
    found = _differentiated(_program(_stacked(*shapes.values()), parameters), estimate.values, {})
    return dict(zip(shapes, np.moveaxis(_propagated(estimate, subject, *found, 0.95), 2, 0), strict=True))


@functools.lru_cache(maxsize=32)
def _stacked(*functions: Callable[[Named], Any]) -> Callable[[Named], Any]:
    return lambda named: [function(named) for function in functions]


@functools.lru_cache(maxsize=32)
def _of_formula(text: str) -> tuple[tuple[str, ...], Callable[..., Any]]:
    if (formula := parse(text)).target:
        raise InputError(
            f'derive takes a formula with no left side. Name the result with name="{formula.source(formula.target)}".'
        )
    return formula.names, lambda named: evaluate(formula.body, named, jnp)


def _of_function(function: Any, parameters: tuple[str, ...]) -> tuple[tuple[str, ...], Callable[..., Any]]:
    if not callable(function):
        raise InputError(f'derive takes a formula such as "log(2)/k", or a function of parameters, not {function!r}.')
    items = inspect.signature(function).parameters.values()
    own = [item for item in items if item.kind not in (item.VAR_KEYWORD, item.VAR_POSITIONAL)]
    names = [item.name for item in own if item.default is item.empty or item.name in parameters]
    names += parameters if any(item.kind == item.VAR_KEYWORD for item in items) else ()
    return tuple(names), lambda call, named: call(function, **{name: (CONSTANTS | named)[name] for name in names})


def _input_named(name: str, description: Description, parameters: tuple[str, ...]) -> int:
    at = next((at for at, names in enumerate(description.inputs.items()) if name in names), None)
    if at is None:
        hint = suggestion(name, [*parameters, *description.inputs])
        raise InputError(f'"{name}" is not a parameter or an input of this fit, which has {listed(parameters)}.{hint}')
    return at


def _constant(estimate: Estimate, subject: ModelAndData, name: str) -> np.ndarray:
    """The value that an input has in all the rows of each curve."""
    at = _input_named(name, estimate.metadata.description, estimate.metadata.parameters.names)
    ranges = data_summary(estimate, subject).ranges
    if np.isnan(ranges[:, at]).all() or np.any(ranges[:, at, 0] < ranges[:, at, 1]):
        raise InputError(f'"{name}" has no one value in the rows that this fit holds. Write a number in its place.')
    return ranges[:, at, 0]


@functools.lru_cache(maxsize=32)
def _program(function: Callable[[Named], Any], parameters: Parameters) -> Any:
    def value(vector: Any, constants: Named) -> Any:
        return (jnp.asarray(function(parameters.split(vector) | constants), float),) * 2

    return jax.jit(jax.vmap(jax.jacrev(value, has_aux=True)))


def _differentiated(program: Any, values: np.ndarray, constants: Named) -> tuple[np.ndarray, np.ndarray]:
    with own_settings():
        slopes, found = program(values, constants)
    return np.array(found), np.array(slopes)


def _with_slopes(function: Callable[..., Any], estimate: Estimate, constants: Named) -> tuple[np.ndarray, np.ndarray]:
    """The values of a user's function, and its derivatives by every parameter along a last axis."""

    @calling()
    def itself(values: np.ndarray) -> np.ndarray:
        found = []
        for curve, vector in enumerate(values):
            named = {name: part.copy()[()] for name, part in estimate.metadata.parameters.split(vector).items()}
            found.append(function(operator.call, named | {name: each[curve] for name, each in constants.items()}))
        if np.iscomplexobj(found):
            raise InputError(
                "derive needs a real quantity, and the function returns a complex one. Return its abs or its angle, "
                "or a list of its real and imaginary parts."
            )
        return np.array(found, float)

    values = itself(estimate.values)

    def compiled(through: Callable[..., Any]) -> tuple[np.ndarray, np.ndarray]:
        """Anew each time, since what the function reads from outside may have changed."""
        program = _program.__wrapped__(functools.partial(function, through), estimate.metadata.parameters)
        return _differentiated(program, estimate.values, constants)

    with contextlib.suppress(Exception):  # JAX cannot follow it
        (traced, slopes), _ = by_either_route(compiled)
        if traced.shape == values.shape and np.allclose(traced, values, rtol=SAME_VALUE, atol=0, equal_nan=True):
            return values, slopes
    differences = [_by_differences(itself, estimate, place) for place in range(estimate.values.shape[1])]
    return values, np.stack(differences, axis=-1)


def _by_differences(function: Callable[[np.ndarray], np.ndarray], estimate: Estimate, place: int) -> np.ndarray:
    """The derivative by one parameter. Its standard error is the scale that matters, whatever its own size is."""
    values, error = estimate.values, estimate.errors[:, place]
    size = np.abs(values[:, place])
    scale = np.where((error > 0) & (error < np.inf), error, np.where(size > 0, size, 1))

    def difference(part: float) -> np.ndarray:
        up, down = values.copy(), values.copy()
        up[:, place] += np.maximum(part * scale, LEAST_STEP * size)
        down[:, place] -= up[:, place] - values[:, place]
        try:
            return ((function(up) - function(down)).T / (up - down)[:, place]).T
        except (ValueError, ArithmeticError):  # the step has left its domain
            return np.nan * function(values)

    last = best = difference(STEPS[0])
    least_change = np.full(best.shape, np.inf)
    for part in STEPS[1:]:
        slope = difference(part)
        change = np.abs(slope - last)
        best, least_change = np.where(change < least_change, last, best), np.fmin(change, least_change)
        if np.all(least_change <= SETTLED * np.abs(best)):
            break
        last = slope
    return best


@np.errstate(all="ignore")
def _propagated(
    estimate: Estimate, subject: ModelAndData, values: np.ndarray, slopes: np.ndarray, level: float
) -> np.ndarray:
    follows, flat = estimate.derivatives_by_free(), slopes.reshape(len(values), -1, slopes.shape[-1])
    # A fixed parameter adds no error even where the slope by it is infinite.
    free = np.where(follows.any(axis=1, keepdims=True), flat, 0) @ follows.swapaxes(1, 2)
    errors = np.hypot.reduce(free @ estimate.factor.swapaxes(1, 2), axis=2)
    errors[_undetermined(estimate, subject, free)] = np.inf
    errors = np.where(np.isnan(values), np.nan, errors.reshape(values.shape))
    return np.stack([values, errors, *wald_limits(estimate, values, errors, level)], axis=1)


def wald_limits(estimate: Estimate, values: np.ndarray, errors: np.ndarray, level: float) -> tuple[np.ndarray, ...]:
    """So many standard errors each way. Curves are along the first axis."""
    half = np.where(np.isinf(errors) | (errors == 0), errors, (errors.T * quantile(estimate, level)).T)
    return values - half, values + half


def _undetermined(estimate: Estimate, subject: ModelAndData, slopes: np.ndarray) -> np.ndarray:
    """The data can fix a*b though they fix neither. Without the data, whatever depends on either is in doubt."""
    found = np.asarray(np.any((slopes != 0) & estimate.undetermined[:, None], axis=2))
    for curve in np.flatnonzero(found.any(axis=1) & estimate.partly_undetermined & bool(subject.parts)).tolist():
        refit = next(refits(estimate[[curve]], subject.of(curve), 1))
        problem, units = refit.problems[0], refit.tiled("units")
        factor, gradients = estimate.factor[curve] / units, slopes[curve] * units
        found[curve] &= ~is_determined(problem, refit.params[0], refit.scale, factor, gradients)
    return found
