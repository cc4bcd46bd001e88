"""Functions of the parameters, with standard errors by the delta method.

A quantity q(θ) is taken as linear over the errors of the parameters. With its gradient g and their covariance FᵀF,

    standard error of q = ‖F·g‖

Its interval is Wald's: a quantile times that error on each side. See Seber and Wild, Nonlinear Regression, 1989,
chapter 5. `gradients` supplies g.

An answer has the shape (curves, 4, ...). Along its second axis are the fields of a `Quantity`: the value, its standard
error, and the low and the high limit. Any further axes are those of a quantity that is an array.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxgd.data.description import Description
from jaxgd.data.restore import binding_of
from jaxgd.errors import InputError
from jaxgd.inference.bands import quantile
from jaxgd.inference.data_summary import data_summary
from jaxgd.inference.estimate import Estimate
from jaxgd.inference.gradients import Linearized, Named, Traceable, linearize_function, linearize_traceable
from jaxgd.inference.identifiability import is_estimable
from jaxgd.inference.model_and_data import ModelAndData
from jaxgd.inference.quantities import Interval
from jaxgd.inference.refit import separate_refits
from jaxgd.messages import Option
from jaxgd.model.formula import CONSTANTS, Formula, evaluate, parse
from jaxgd.model.python.numpy_tracing import Route
from jaxgd.names import suggestion

# The level of the intervals of a peak's height and width, which is the customary one.
PEAK_LEVEL = 0.95


def derived(
    estimate: Estimate, model_and_data: ModelAndData, quantity: str | Callable[..., Any], level: float
) -> np.ndarray:
    """Return the (curves, 4, ...) answer for a formula, or for a Python function that takes parameters by name."""
    if isinstance(quantity, str):
        constants = _constant_inputs(estimate, model_and_data, _parsed(quantity).names)
        linearized = linearize_traceable(_as_traceable(quantity), estimate, constants)
    else:
        names = _argument_names(quantity, estimate.metadata.parameters.names)
        constants = _constant_inputs(estimate, model_and_data, names)
        linearized = linearize_function(functools.partial(_call_by_name, quantity, names), estimate, constants)
    return _propagate_errors(estimate, model_and_data, linearized, level)


def peaks(estimate: Estimate, model_and_data: ModelAndData) -> dict[str, np.ndarray]:
    """Return a (curves, 4, 2) answer for each line shape of a formula, by its label: its height, and then its FWHM."""
    description = estimate.metadata.description
    shapes = binding_of(description, estimate.metadata.parameters.names).peaks if description.kind == "formula" else {}
    if not shapes:
        return {}
    linearized = linearize_traceable(_stacked(*shapes.values()), estimate, {})
    answer = _propagate_errors(estimate, model_and_data, linearized, PEAK_LEVEL)
    return dict(zip(shapes, np.moveaxis(answer, 2, 0), strict=True))


def wald_limits(estimate: Estimate, values: np.ndarray, errors: np.ndarray, level: float) -> Interval[np.ndarray]:
    """Return the limits that lie a quantile times the standard `errors` from the (curves, ...) `values`."""
    # An error of zero or infinity stays so even if there is no quantile, for want of a degree of freedom.
    half_width = np.where(np.isinf(errors) | (errors == 0), errors, (errors.T * quantile(estimate, level)).T)
    return Interval(low=values - half_width, high=values + half_width)


def require_known_names(formula: str, description: Description, parameters: tuple[str, ...]) -> None:
    """Raise `InputError` if `derived` would not know a name in the `formula`. This check needs no fit."""
    for name in _input_names(_parsed(formula).names, parameters):
        _input_index(name, description, parameters)


# The delta method


@np.errstate(all="ignore")
def _propagate_errors(
    estimate: Estimate, model_and_data: ModelAndData, quantity: Linearized, level: float
) -> np.ndarray:
    """Return the (curves, 4, ...) answer for a `quantity`."""
    values = quantity.values
    gradients = _gradients_by_free(estimate, quantity.gradients)
    errors = np.hypot.reduce(gradients @ estimate.factor.swapaxes(1, 2), axis=2)
    errors[_is_undetermined(estimate, model_and_data, gradients)] = np.inf
    errors = np.where(np.isnan(values), np.nan, errors.reshape(values.shape))
    limits = wald_limits(estimate, values, errors, level)
    return np.stack([values, errors, limits.low, limits.high], axis=1)


def _gradients_by_free(estimate: Estimate, gradients: np.ndarray) -> np.ndarray:
    """Return (curves, entries, p) gradients by the free parameters, by the chain rule through any ties."""
    gradients = gradients.reshape(len(gradients), -1, gradients.shape[-1])
    derivatives = estimate.derivatives_by_free()
    can_vary = derivatives.any(axis=1, keepdims=True)  # a fixed parameter adds no error, even by an infinite slope
    return np.where(can_vary, gradients, 0) @ derivatives.swapaxes(1, 2)


def _is_undetermined(estimate: Estimate, model_and_data: ModelAndData, gradients: np.ndarray) -> np.ndarray:
    """Return (curves, entries) flags for the entries of a quantity that the data do not determine.

    One that depends on an undetermined parameter may still be estimable, as a*b can be. It takes the data to tell.
    """
    is_undetermined = np.asarray(np.any((gradients != 0) & estimate.undetermined[:, None], axis=2))
    if not model_and_data.parts:
        return is_undetermined
    for curve in np.flatnonzero(is_undetermined.any(axis=1) & estimate.partly_undetermined).tolist():
        refit = next(separate_refits(estimate[[curve]], model_and_data.of(curve), most_curves=1))
        factor = estimate.factor[curve] / refit.units
        scaled_gradients = gradients[curve] * refit.units
        is_undetermined[curve] &= ~is_estimable(refit.problem, refit.params[0], refit.scale, factor, scaled_gradients)
    return is_undetermined


# Reading the quantity. What is cached here gives the same object again, which is then not compiled again


@functools.lru_cache(maxsize=32)
def _parsed(text: str) -> Formula:
    formula = parse(text)
    if formula.target:
        raise InputError(
            "derive takes a formula with no left side. Name the result with {example}.",
            code="derived_formula_has_left_side",
            example=Option("name", formula.source(formula.target)),
        )
    return formula


@functools.lru_cache(maxsize=32)
def _as_traceable(text: str) -> Traceable:
    body = _parsed(text).body
    return lambda named: evaluate(body, named, jnp)


@functools.lru_cache(maxsize=32)
def _stacked(*quantities: Traceable) -> Traceable:
    return lambda named: [quantity(named) for quantity in quantities]


def _argument_names(function: object, parameters: tuple[str, ...]) -> tuple[str, ...]:
    """Return what a function is to be passed: each argument that has no default or is one of the `parameters`.

    With ``**kwargs`` it is passed all of those.
    """
    if not callable(function):
        raise InputError(
            'derive takes a formula such as "log(2)/k", or a function of parameters, not {given}.',
            code="invalid_derived_quantity",
            given=repr(function),
        )
    arguments = inspect.signature(function).parameters.values()
    named = [argument for argument in arguments if argument.kind not in (argument.VAR_KEYWORD, argument.VAR_POSITIONAL)]
    names = [argument.name for argument in named if argument.default is argument.empty or argument.name in parameters]
    takes_any_name = any(argument.kind == argument.VAR_KEYWORD for argument in arguments)
    return (*names, *parameters) if takes_any_name else tuple(names)


def _call_by_name(function: Callable[..., Any], names: tuple[str, ...], route: Route, named: Named) -> Any:
    known = CONSTANTS | named
    return route(function, **{name: known[name] for name in names})


# Inputs that have one value, such as a dose


def _constant_inputs(estimate: Estimate, model_and_data: ModelAndData, names: Iterable[str]) -> Named:
    """Return the (curves,) value of each input among `names`, which must be the same in all the rows of a curve."""
    parameters = estimate.metadata.parameters.names
    constants = {}
    for name in _input_names(names, parameters):
        index = _input_index(name, estimate.metadata.description, parameters)
        low, high = data_summary(estimate, model_and_data).ranges[:, index].T
        if np.isnan([low, high]).all() or np.any(low < high):
            raise InputError(
                '"{name}" has no one value in the rows that this fit holds. Write a number in its place.',
                code="derived_input_varies",
                name=name,
            )
        constants[name] = low
    return constants


def _input_names(names: Iterable[str], parameters: Collection[str]) -> list[str]:
    """Return the `names` that are neither parameters nor mathematical constants, and so can only be inputs."""
    return [name for name in names if name not in parameters and name not in CONSTANTS]


def _input_index(name: str, description: Description, parameters: tuple[str, ...]) -> int:
    """Return the index of the input that has this `name`, in the model or in the data."""
    for index, both_names in enumerate(description.inputs.items()):
        if name in both_names:
            return index
    raise InputError(
        '"{name}" is not a parameter or an input of this fit, which has {parameters:list}.{hint}',
        code="unknown_derived_name",
        name=name,
        parameters=parameters,
        hint=suggestion(name, [*parameters, *description.inputs]),
    )
