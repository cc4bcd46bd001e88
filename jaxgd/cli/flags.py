"""Parse the text of the flags into the values of the library's keyword arguments.

Several flags give a value by name, as ``--init a=1,b=2`` does. Such a flag may be repeated, so its parser takes a list
of texts, and each text may hold several entries with commas between them. A flag that was not given parses to None.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import TypeVar

from jaxgd.errors import InputError

OPTIMIZERS = ("adam", "adamw", "adabelief", "adagrad", "rmsprop", "sgd", "momentum", "nesterov", "lbfgs")
# The decay of the velocity in the optimizers "momentum" and "nesterov". This is the customary value.
MOMENTUM = 0.9

Value = TypeVar("Value")
# The low and the high end of a range, with None for an open side.
Range = tuple[float | None, float | None]

# name=value, up to the next comma. The = of a comparison such as >= does not count.
_VALUE_ENTRY = re.compile(r"(.+?)(?<![<>!=])=([^,=]*)(?:,|$)")
# name=low:high, name=low,high or name=(low, high).
_RANGE_ENTRY = re.compile(r"(.+?)(?<![<>!=])=\s*[(\[]?([^,:=]*)[,:]([^,:=)\]]*)[)\]]?\s*(?:,|$)")
# A name in backticks, or an innermost pair of brackets.
_BRACKETED = re.compile(r"`[^`]*`|\([^()]*\)")


def number_or_text(text: str | None) -> float | str | None:
    """Return `text` as a number if it is one, and otherwise as it is, for a formula or a column's name."""
    if not text:
        return text
    try:
        return float(text.replace("−", "-"))
    except ValueError:
        return text


def parse_init(texts: Sequence[str]) -> list[dict[str, float]] | None:
    """Return the starting points that ``--init`` gives. A name that comes again begins another one."""
    starts: list[dict[str, float]] = []
    for name, value in _named_numbers("--init", texts):
        if not starts or name in starts[-1]:
            starts.append({})
        starts[-1][name] = value
    return starts or None


def parse_named_values(flag: str, texts: Sequence[str], example: str) -> dict[str, float | str | None] | None:
    """Return a number or a text for each name. `example` shows the right form in an error."""
    return _as_dict(flag, [(name, number_or_text(value)) for name, value in _named_texts(flag, texts, example)])


def parse_sigma_x(texts: Sequence[str]) -> float | str | dict[str, float | str | None] | None:
    """Return one number or column, or else one for each input by name."""
    if _is_single_value(texts):
        return number_or_text(texts[0])
    return parse_named_values("--sigma-x", texts, "x1=COLUMN,x2=0.1")


def parse_names(texts: Sequence[str]) -> list[str] | None:
    """Return the names in texts such as "a,b"."""
    return [name.strip() for text in texts for name in text.split(",")] or None


def parse_range(flag: str, sides: Sequence[str]) -> Range:
    """Return the range with these two sides. An empty side, or "none", is open."""
    if len(sides) != 2:
        raise InputError("{flag} takes a range, as {flag} 0:1.5.", code="invalid_range", flag=flag)
    low, high = (None if side.lower() in ("", "none") else _number(flag, side) for side in sides)
    return low, high


def parse_bounds(texts: Sequence[str]) -> dict[str, Range] | None:
    """Return the range that ``--bounds`` gives for each name or pattern."""
    flag = "--bounds"
    example = "a=0:1.5, or a=0: for an open side"
    pairs = [
        (name, parse_range(flag, sides))
        for text in texts
        for name, *sides in _entries(flag, text, _RANGE_ENTRY, masked=text, example=example)
    ]
    return _as_dict(flag, pairs)


def parse_step_rule(rate_texts: Sequence[str], optimizer: str | None) -> dict[str, object]:
    """Return the keyword argument `learning_rate`, or else `optimizer` with an optax optimizer of that rate."""
    flag = "--learning-rate"
    rate: float | dict[str, float] | None
    if _is_single_value(rate_texts):
        rate = _number(flag, rate_texts[0])
    else:
        rate = _as_dict(flag, _named_numbers(flag, rate_texts))
    if optimizer is None:
        return {"learning_rate": rate}

    if optimizer not in OPTIMIZERS:
        raise InputError(
            '--optimizer is one of {choices:list}, not "{given}".',
            code="unknown_optimizer",
            choices=OPTIMIZERS,
            given=optimizer,
        )
    has_one_positive_rate = isinstance(rate, float) and 0 < rate < math.inf
    uses_line_search = rate is None and optimizer == "lbfgs"
    if not (has_one_positive_rate or uses_line_search):
        raise InputError(
            "--optimizer {optimizer} needs one positive rate for all parameters, as --learning-rate 0.01.",
            code="optimizer_needs_rate",
            optimizer=optimizer,
        )

    import optax

    if optimizer in ("momentum", "nesterov"):
        return {"optimizer": optax.sgd(rate, MOMENTUM, nesterov=optimizer == "nesterov")}
    return {"optimizer": getattr(optax, optimizer)(rate)}


def _is_single_value(texts: Sequence[str]) -> bool:
    """Return whether a flag was given once, with a value and no name."""
    return len(texts) == 1 and "=" not in texts[0]


def _number(flag: str, text: str) -> float:
    number = number_or_text(text)
    if not isinstance(number, float):
        raise InputError('{flag}: "{given}" is not a number.', code="flag_needs_number", flag=flag, given=text)
    return number


def _named_numbers(flag: str, texts: Sequence[str]) -> list[tuple[str, float]]:
    return [(name, _number(flag, value)) for name, value in _named_texts(flag, texts, "a=1.5,b=2")]


def _named_texts(flag: str, texts: Sequence[str], example: str) -> Iterator[list[str]]:
    """Yield the name and the text of each entry name=value."""
    for text in texts:
        yield from _entries(flag, text, _VALUE_ENTRY, masked=_mask_brackets(text), example=example)


def _mask_brackets(text: str) -> str:
    """Return `text` with underscores over all that is in brackets, so that where(x >= 1, x, 0) is not split."""
    while _BRACKETED.search(text):
        text = _BRACKETED.sub(lambda bracketed: "_" * len(bracketed[0]), text)
    return text


def _entries(flag: str, text: str, pattern: re.Pattern[str], *, masked: str, example: str) -> Iterator[list[str]]:
    """Yield the groups of `pattern` for each entry of `text`, the name first. There must be one entry at least.

    The pattern is matched against `masked`, which is as long as `text`. The groups are then cut from `text` itself.
    """
    position = 0
    while position < len(text) or not text:
        match = pattern.match(masked, position)
        if not match:
            raise InputError(
                '{flag} cannot read "{given}". Write it as {flag} {example}, with decimal points.',
                code="unreadable_flag",
                flag=flag,
                given=text,
                example=example,
            )
        name, *values = (text[match.start(group) : match.end(group)].strip() for group in range(1, pattern.groups + 1))
        yield [name.strip("`"), *values]
        position = match.end()


def _as_dict(flag: str, pairs: list[tuple[str, Value]]) -> dict[str, Value] | None:
    """Return `pairs` as a dict, or None if there are none. A name that is given twice is an error."""
    names = [name for name, _ in pairs]
    if repeated := [name for name in dict.fromkeys(names) if names.count(name) > 1]:
        raise InputError(
            "{flag} gives {names:list} twice. Keep one value.", code="repeated_name", flag=flag, names=repeated
        )
    return dict(pairs) or None
