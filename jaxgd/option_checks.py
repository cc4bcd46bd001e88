"""Checks of single options: numbers, mappings and the names of parameters.

Each function takes the option's `keyword` for its error message, and raises `InputError` for a value that is unusable.
"""

import fnmatch
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from jaxgd.errors import InputError
from jaxgd.messages import Message, Option
from jaxgd.names import suggestion

# What a message calls the value: the keyword of an option, or a longer mention of it.
Subject = str | Option | Message


def _mention(subject: Subject) -> Option | Message:
    return subject if isinstance(subject, Option | Message) else Option(subject)


def positive_number(value: Any, keyword: Subject, allow_zero: bool = False) -> float:
    """Return a finite number above zero as a float. It may be given as an array with no axes."""
    is_number = isinstance(value, numbers.Real) or (getattr(value, "shape", None) == () and hasattr(value, "dtype"))
    if is_number and math.isfinite(value) and (value > 0 or (allow_zero and value == 0)):
        return float(value)
    raise InputError(
        "{keyword} must be a {expected}, not {value}.{advice}",
        code="not_a_positive_number",
        keyword=_mention(keyword),
        expected="number from zero up" if allow_zero else "positive number",
        value=format(value),
        advice=" For a schedule, use optimizer=optax.sgd(schedule)." if callable(value) else "",
    )


def whole_number(value: Any, keyword: str, least: int, most: float = math.inf) -> int:
    """Return a whole number from `least` to `most` as an int. It may be given as a float, such as 1e5."""
    is_real = type(value) is int or isinstance(value, numbers.Real)
    if is_real and value % 1 == 0 and least <= value <= most:
        return int(value)
    raise InputError(
        "{keyword} must be a whole number from {least} {limit}, not {value}.",
        code="not_a_whole_number",
        keyword=Option(keyword),
        least=least,
        limit="up" if most == math.inf else f"to {most:,}",
        value=repr(value),
    )


def by_name(value: Any, keyword: str, example: str) -> Mapping[str, Any]:
    """Return an option that goes by name as a dict, which is empty for None. `example` shows one entry's value."""
    if value is None:
        return {}
    if type(value) is dict:
        return value
    if not hasattr(value, "keys"):
        raise InputError(
            '{keyword} goes by name, as in {keyword}={{"a": {example}}}. It is {value}.',
            code="not_by_name",
            keyword=Option(keyword),
            example=example,
            value=repr(value),
        )
    return dict(value)


def require_parameters(names: Iterable[Any], keyword: Subject, parameters: tuple[str, ...]) -> None:
    """Raise `InputError` unless each of the `names` is one of the `parameters`."""
    for name in names:
        if name not in parameters:
            raise InputError(
                '{keyword} names "{name}", which is not a parameter. The parameters are {parameters:list}.{suggestion}',
                code="unknown_parameter",
                keyword=_mention(keyword),
                name=name,
                parameters=parameters,
                suggestion=suggestion(str(name), parameters),
            )


def matching_parameters(key: Any, keyword: str, parameters: tuple[str, ...]) -> list[str]:
    """Return the parameter that is called `key`, or else those that it matches as a pattern such as ``"area*"``."""
    if key in parameters:
        return [key]
    matches = [name for name in parameters if fnmatch.fnmatchcase(name, str(key))]
    if not matches:
        require_parameters([key], keyword, parameters)
    return matches
