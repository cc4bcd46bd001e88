"""The model of a saved fit."""

import dataclasses
from typing import Any

from jaxgd.data.description import Description
from jaxgd.data.source import ModelMaker, formula_maker
from jaxgd.errors import InputError
from jaxgd.messages import listed
from jaxgd.model.formula import CONSTANTS, Binding, MissingColumn, bind, names_in
from jaxgd.model.model import Model
from jaxgd.model.parameters import Parameters
from jaxgd.model.python.function import Function


def binding_of(description: Description, names: tuple[str, ...]) -> Binding:
    """Of a fitted formula, whose parameters are `names`."""
    formula = description.formula
    columns = (*description.inputs, *(name for name in names_in(formula.target) if name not in CONSTANTS))
    try:
        binding = bind(formula, columns, frozenset(names) - set(description.inputs), saved=True)
    except MissingColumn:
        binding = None
    if binding is None or (binding.parameters, binding.inputs) != (names, tuple(description.inputs)):
        raise InputError("The saved fit is damaged: its formula does not have the parameters and inputs that it lists.")
    return binding


def restored_model(description: Description, parameters: Parameters, function: Any, on_host: bool) -> ModelMaker:
    """The model of a saved fit: from its formula, or from the function that the user passes again."""
    names = parameters.names
    if description.kind == "formula":
        if function is not None and function != description.text:
            raise InputError(f'This is a fit of the formula "{description.text}", so leave out model.')
        return formula_maker(binding_of(description, names))

    def missing(*shapes: Any) -> Model:
        raise InputError(
            f"This is a fit of the Python function {description.text}. Saved or pickled, it holds no code: "
            "save it, and load it with jaxgd.load(path, model=...)."
        )

    if function is None:
        return missing
    found = Function.of(function, names)
    if set(found.names) != set(names):
        raise InputError(
            f"The function has the parameters {listed(found.names)}, but the saved fit has {listed(names)}."
        )
    return dataclasses.replace(
        found.frozen_copy(0, on_host),
        names=names,
        form=description.form,
        keys=tuple(description.inputs),
        on_host=on_host,
    )
