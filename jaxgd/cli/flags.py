"""From the text of the flags to the keywords of `fit`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from jaxgd.errors import InputError, listed

OPTIMIZERS = ("adam", "adamw", "adabelief", "adagrad", "rmsprop", "sgd", "momentum", "nesterov", "lbfgs")
MOMENTUM = 0.9  # the customary value
# A name may hold commas and signs, as the coefficient of a term such as where(x >= 1, x, 0) does.
_VALUE = re.compile(r"(.+?)(?<![<>!=])=([^,=]*)(?:,|$)")
_RANGE = re.compile(r"(.+?)(?<![<>!=])=\s*[(\[]?([^,:=]*)[,:]([^,:=)\]]*)[)\]]?\s*(?:,|$)")


def _items(flag: str, texts: Sequence[str], pattern: re.Pattern[str], example: str) -> Iterator[list[str]]:
    for text in texts:
        at = 0
        while at < len(text) or not text:
            if not (found := pattern.match(text, at)):
                raise InputError(f'{flag} cannot read "{text}". Write it as {flag} {example}, with decimal points.')
            yield [part.strip().strip("`") for part in found.groups()]
            at = found.end()


def _number(flag: str, text: str) -> float:
    try:
        return float(text.replace("−", "-"))
    except ValueError:
        raise InputError(f'{flag}: "{text}" is not a number.') from None


def _values(flag: str, texts: Sequence[str]) -> list[tuple[str, float]]:
    return [(name, _number(flag, value)) for name, value in _items(flag, texts, _VALUE, "a=1.5,b=2")]


def _once_each(flag: str, pairs: list[tuple[str, Any]]) -> dict[str, Any] | None:
    names = [name for name, _ in pairs]
    if twice := [name for name in dict(pairs) if names.count(name) > 1]:
        raise InputError(f"{flag} gives {listed(twice)} twice. Keep one value.")
    return dict(pairs) or None


def init(texts: Sequence[str]) -> list[dict[str, float]] | None:
    """A name that comes again begins another start."""
    starts: list[dict[str, float]] = []
    for name, value in _values("--init", texts):
        if not starts or name in starts[-1]:
            starts.append({})
        starts[-1][name] = value
    return starts or None


def fixed(texts: Sequence[str]) -> dict[str, float] | None:
    return _once_each("--fixed", _values("--fixed", texts))


def bounds(texts: Sequence[str]) -> dict[str, Any] | None:
    def side(text: str) -> float | None:
        return None if text.lower() in ("", "none") else _number("--bounds", text)

    items = _items("--bounds", texts, _RANGE, "a=0:1.5, or a=0: for an open side")
    return _once_each("--bounds", [(name, (side(low), side(high))) for name, low, high in items])


def rule(rates: Sequence[str], optimizer: str | None) -> dict[str, Any]:
    """The keyword `learning_rate` or `optimizer`."""
    flag = "--learning-rate"
    rate = (
        _number(flag, rates[0]) if len(rates) == 1 and "=" not in rates[0] else _once_each(flag, _values(flag, rates))
    )
    if optimizer is None:
        return {"learning_rate": rate}
    if optimizer not in OPTIMIZERS:
        raise InputError(f'--optimizer is one of {listed(OPTIMIZERS)}, not "{optimizer}".')
    if not ((isinstance(rate, float) and 0 < rate < float("inf")) or (rate is None and optimizer == "lbfgs")):
        raise InputError(f"--optimizer {optimizer} needs one positive rate for all parameters, as {flag} 0.01.")

    import optax

    if optimizer in ("momentum", "nesterov"):
        return {"optimizer": optax.sgd(rate, MOMENTUM, nesterov=optimizer == "nesterov")}
    return {"optimizer": getattr(optax, optimizer)(rate)}
