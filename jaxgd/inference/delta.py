"""Functions of the parameters, with errors by the delta method: the gradient through the covariance."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.backend.devices import own_settings
from jaxgd.data.reuse import binding_of
from jaxgd.errors import InputError, listed, suggestion
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.fitted import Subject, census, quantile
from jaxgd.inference.refit import refits
from jaxgd.model.formula import parse
from jaxgd.model.numpy_tracing import call_traced
from jaxgd.model.operations import CONSTANTS, evaluate
from jaxgd.model.parameters import Parameters
from jaxgd.solve.descent import measured
from jaxgd.solve.lanes import Lanes

Named = dict[str, Any]
# A central difference over this part of a value or of its error is good to about nine digits.
NUDGE = 1e-5
# A gradient with under this part of itself in the directions that the data leave open has none there.
LEAK = 1e-6


class Quantity(NamedTuple):
    """A value, its standard error, and its interval."""

    value: Any
    stderr: Any
    low: Any
    high: Any


class Peak(NamedTuple):
    height: Quantity
    fwhm: Quantity


def derived(estimate: Estimate, subject: Subject, what: str | Callable[..., Any], level: float) -> np.ndarray:
    """(curves, the fields of a `Quantity`, ...)."""
    parameters = estimate.method.parameters
    names, function = _of_formula(what) if isinstance(what, str) else _of_function(what, parameters.names)
    others = [name for name in names if name not in parameters.names and name not in CONSTANTS]
    constants = {name: _constant(estimate, subject, name) for name in others}
    if isinstance(what, str):
        values, slopes = _differentiated(_program(function, parameters), estimate.values, constants)
    else:
        try:  # compiled anew, since what the function reads from outside may have changed
            program = _program.__wrapped__(functools.partial(function, call_traced), parameters)
            values, slopes = _differentiated(program, estimate.values, constants)
        except Exception:  # JAX cannot follow it. A fault of its own comes up again below
            values, slopes = _by_differences(functools.partial(function, operator.call), estimate, constants)
    return _propagated(estimate, subject, values, slopes, level)


def peaks(estimate: Estimate, subject: Subject) -> dict[str, np.ndarray]:
    """For each line shape of a formula, (curves, the fields of a `Quantity`, height and FWHM)."""
    description, parameters = estimate.method.description, estimate.method.parameters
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


def _constant(estimate: Estimate, subject: Subject, name: str) -> np.ndarray:
    """The value that an input has in all the rows of each curve."""
    description, parameters = estimate.method.description, estimate.method.parameters.names
    at = next((at for at, names in enumerate(description.inputs.items()) if name in names), None)
    if at is None:
        hint = suggestion(name, [*parameters, *description.inputs])
        raise InputError(f'"{name}" is not a parameter or an input of this fit, which has {listed(parameters)}.{hint}')
    ranges = census(estimate, subject).ranges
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


def _by_differences(function: Callable[[Named], Any], estimate: Estimate, constants: Named) -> tuple[np.ndarray, ...]:
    def at(values: np.ndarray) -> np.ndarray:
        named = enumerate(map(estimate.method.parameters.named, values))
        given = (own | {name: each[curve] for name, each in constants.items()} for curve, own in named)
        return np.array([function(own) for own in given], float)

    values, errors = estimate.values, np.nan_to_num(estimate.errors, posinf=1.0)
    steps = NUDGE * np.where(values == 0, errors, np.abs(values))
    moves = (steps * unit for unit in np.eye(values.shape[1]))
    slopes = [(at(values + move) - at(values - move)).T / (2 * move.sum(axis=1) + 1e-300) for move in moves]
    return at(values), np.stack([each.T for each in slopes], axis=-1)


@np.errstate(all="ignore")
def _propagated(
    estimate: Estimate, subject: Subject, values: np.ndarray, slopes: np.ndarray, level: float
) -> np.ndarray:
    follows, flat = estimate.following(), slopes.reshape(len(values), -1, slopes.shape[-1])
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


def _undetermined(estimate: Estimate, subject: Subject, slopes: np.ndarray) -> np.ndarray:
    """The data can fix a*b though they fix neither. Without the data, whatever depends on either is in doubt."""
    found = np.asarray(np.any((slopes != 0) & estimate.undetermined[:, None], axis=2))
    for curve in np.flatnonzero(found.any(axis=1) & estimate.factor.any(axis=(1, 2)) & bool(subject.parts)).tolist():
        refit = next(refits(estimate.of([curve]), subject.of(curve), 1))
        root = measured(refit.problems[0], Lanes(refit.params, scale=refit.scale), np.zeros(1, int)).root[0]
        norms, rank = np.linalg.norm(root, axis=0), np.count_nonzero(estimate.factor[curve].any(axis=1))
        if np.isfinite(root).all() and rank < len(root):
            scaled = np.where(slopes[curve] == 0, 0, slopes[curve] * refit.tiled("units") / norms)
            leak = scaled @ np.linalg.svd(np.nan_to_num(root / norms))[2][rank:].T
            found[curve] &= ~(np.linalg.norm(leak, axis=1) < LEAK * np.linalg.norm(scaled, axis=1))
    return found
