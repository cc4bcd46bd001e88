"""Options that make parameters depend on one another.

A tie, ``fixed={"s2": "2*s1"}``, gives one parameter as a formula of others. `shared` gives a parameter one value for
all the curves of a joint fit.
"""

import graphlib
from collections.abc import Collection, Mapping
from typing import Any

from jaxgd.errors import InputError
from jaxgd.messages import Option
from jaxgd.model.formula import CONSTANTS, parse
from jaxgd.model.parameters import Parameters
from jaxgd.option_checks import matching_parameters, require_parameters


def ordered_ties(fixed: Mapping[str, Any], parameters: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    """Return each tied parameter's name and formula, in topological order: each after the ties that it uses."""
    formulas = {name: parse(text) for name, text in fixed.items() if isinstance(text, str)}
    for name, formula in formulas.items():
        entry = Option("fixed", key=name)
        require_parameters([used for used in formula.names if used not in CONSTANTS], entry, parameters)
        if formula.target:
            raise InputError(
                "{entry} is the right side alone, as in {example}.",
                code="tie_with_left_side",
                entry=entry,
                example=Option("fixed", {"s2": "2*s1"}),
            )
    dependencies = {name: formula.names for name, formula in formulas.items()}
    try:
        order = list(graphlib.TopologicalSorter(dependencies).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1]  # which begins and ends with the same name
        raise InputError(
            "{option.fixed} ties {names:list} in a circle. Leave one of them free.",
            code="circular_ties",
            names=cycle[1:],
        ) from None
    return tuple((name, formulas[name].text) for name in order if name in formulas)


def shared_keys(shared: Any) -> tuple[str, ...]:
    """Return the names and patterns in the option `shared`."""
    if shared is None:
        return ()
    if isinstance(shared, str):
        return (shared,)
    if not (isinstance(shared, Collection) and all(isinstance(key, str) for key in shared)):
        raise InputError(
            '{option.shared} takes names, as in {option.shared}=["tau"], or "*" for all. It is {value}.',
            code="shared_not_names",
            value=repr(shared),
        )
    return tuple(shared)


def shared_parameters(keys: tuple[str, ...], parameters: Parameters) -> tuple[str, ...]:
    """Return the free parameters that the `keys` of `shared` match. A fixed one is common to all the curves anyway."""
    if not keys:
        return ()
    shared = {name for key in keys for name in matching_parameters(key, "shared", parameters.names)}
    held_at_a_number = parameters.fixed.difference(dict(parameters.ties))
    common = shared | held_at_a_number | set(CONSTANTS)
    for name, formula in parameters.ties:
        unshared = sorted(set(parse(formula).names) - common) if name in shared else []
        if unshared:
            raise InputError(
                "{name} is tied to {others:list}, so it has one value only if that has. Share both.",
                code="shared_tie_to_unshared",
                name=name,
                others=unshared,
            )
    return tuple(name for name in parameters.names if name in shared and name not in parameters.fixed)
