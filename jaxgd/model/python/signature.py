"""Reads a model's parameters off its function's signature, by the rules of `curve_fit`.

The first argument is the input. Each later one is a parameter if it has no default, if its default is a number, or if
the user has *declared* it by giving it a start, a bound or a fixed value.
"""

import inspect
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxgd.errors import InputError
from jaxgd.messages import Option


def arguments_of(function: Any) -> tuple[str, list[inspect.Parameter]]:
    """Return the name of the input, and the arguments after it.

    Raises:
        InputError: if it is no function, or takes no argument.
    """
    try:
        signature = inspect.signature(function.pyfunc if isinstance(function, np.vectorize) else function)
        first, *others = signature.parameters.values()
    except (TypeError, ValueError):
        raise InputError(
            'The model must be a formula, such as "a*x + b", or a function f(x, a, b). It is {model}.',
            code="not_a_model",
            model=repr(function),
        ) from None
    return ("x", [first, *others]) if first.kind == first.VAR_POSITIONAL else (first.name, others)


def parameter_names(arguments: Sequence[inspect.Parameter], declared: Iterable[str]) -> tuple[str, ...]:
    """Return the names of the parameters among the `arguments` after the input.

    Raises:
        InputError: if there are none.
    """
    names: list[str] = []
    for argument in arguments:
        if argument.kind == argument.VAR_POSITIONAL:
            names += numbered_names(argument.name, declared)
            if not names:
                raise _unnamed_parameters(argument.name)
        elif argument.kind != argument.VAR_KEYWORD and _is_parameter(argument, declared):
            names.append(argument.name)
    if not names:
        raise InputError(
            "The function has no parameter to fit. Write it as f(x, a, b), with the input first.",
            code="function_without_parameters",
        )
    return tuple(names)


def _is_parameter(argument: inspect.Parameter, declared: Iterable[str]) -> bool:
    return argument.default is argument.empty or has_numeric_default(argument) or argument.name in declared


def has_numeric_default(argument: inspect.Parameter) -> bool:
    """Return whether an argument has a default that serves as a starting value. That of a keyword-only one does not."""
    default = argument.default
    is_number = isinstance(default, int | float | np.integer | np.floating) and type(default) is not bool
    return is_number and argument.kind != argument.KEYWORD_ONLY


def numbered_names(stem: str, declared: Iterable[str]) -> list[str]:
    """Return the parameters of an argument ``*p``. They are p0, p1 and so on, up to the last that is `declared`."""
    numbers = [int(match[1]) for name in declared if (match := re.fullmatch(rf"{stem}(\d\d?\d?)", str(name)))]
    return [f"{stem}{number}" for number in range(max(numbers, default=-1) + 1)]


def _unnamed_parameters(stem: str) -> InputError:
    return InputError(
        "The function takes *{name}, so its parameters have no names and no count. Write them out, as "
        "f(x, a, b), or give {example} with an entry for each.",
        code="unnamed_parameters",
        name=stem,
        example=Option("init", {f"{stem}0": 1, f"{stem}1": 1}),
    )
