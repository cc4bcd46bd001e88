"""Rebuilding the model of a saved fit from its `Description`.

A formula is parsed and bound again. A saved fit holds no code, so a Python function must be passed to `load` again.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NoReturn

from jaxgd.data.description import Description
from jaxgd.data.source import ModelMaker, formula_maker
from jaxgd.errors import InputError
from jaxgd.model.formula import CONSTANTS, Binding, MissingColumn, bind, names_in
from jaxgd.model.parameters import Parameters
from jaxgd.model.python.function import Function


def binding_of(description: Description, names: tuple[str, ...]) -> Binding:
    """Return the binding of a fitted formula, whose parameters have these `names`."""
    formula = description.formula
    left_side_columns = [name for name in names_in(formula.target) if name not in CONSTANTS]
    declared = frozenset(names) - set(description.inputs)
    try:
        binding = bind(formula, (*description.inputs, *left_side_columns), declared, saved=True)
    except MissingColumn:
        binding = None
    if binding is None or binding.parameters != names or binding.inputs != tuple(description.inputs):
        raise InputError(
            "The saved fit is damaged: its formula does not have the parameters and inputs that it lists.",
            code="saved_formula_mismatch",
        )
    return binding


def restored_model(
    description: Description, parameters: Parameters, model: str | Callable[..., Any] | None, on_host: bool
) -> ModelMaker:
    """Return the `ModelMaker` of a saved fit.

    Args:
        description: that of the fit.
        parameters: those of the fit.
        model: the function that the user passed to `load`, if any. Without it, a fit of a function can still be read,
            but raises `InputError` when it is evaluated.
        on_host: whether the function is to be called with NumPy arrays, and not traced by JAX.
    """
    if description.kind == "formula":
        if model is not None and model != description.text:
            raise InputError(
                'This is a fit of the formula "{formula}", so leave out model.',
                code="model_for_saved_formula",
                formula=description.text,
            )
        return formula_maker(binding_of(description, parameters.names))
    if model is None:
        return _missing_function(description)
    function = Function.of(model, parameters.names)
    if set(function.names) != set(parameters.names):
        raise InputError(
            "The function has the parameters {given:list}, but the saved fit has {saved:list}.",
            code="saved_function_mismatch",
            given=function.names,
            saved=parameters.names,
        )
    return dataclasses.replace(
        function.frozen_copy(0, on_host),
        names=parameters.names,
        form=description.form,
        keys=tuple(description.inputs),
        on_host=on_host,
    )


def _missing_function(description: Description) -> ModelMaker:
    """Return a `ModelMaker` that tells the user to load the fit with its function."""

    def refuse(*sizes: object) -> NoReturn:
        raise InputError(
            "This is a fit of the Python function {function}. Saved or pickled, it holds no code: "
            "save it, and load it with jaxgd.load(path, model=...).",
            code="saved_function_missing",
            function=description.text,
        )

    return refuse
