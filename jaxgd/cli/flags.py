"""From the text of the flags to the library's keywords, and from its messages back to flags."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from jaxgd.errors import InputError
from jaxgd.messages import listed

OPTIMIZERS = ("adam", "adamw", "adabelief", "adagrad", "rmsprop", "sgd", "momentum", "nesterov", "lbfgs")
MOMENTUM = 0.9  # the customary value
# A name or a formula may hold commas and signs between brackets, as where(x >= 1, x, 0) does.
_BRACKETED = re.compile(r"`[^`]*`|\([^()]*\)")
_VALUE = re.compile(r"(.+?)(?<![<>!=])=([^,=]*)(?:,|$)")
_RANGE = re.compile(r"(.+?)(?<![<>!=])=\s*[(\[]?([^,:=]*)[,:]([^,:=)\]]*)[)\]]?\s*(?:,|$)")


def _items(flag: str, texts: Sequence[str], pattern: re.Pattern[str], example: str) -> Iterator[list[str]]:
    for text in texts:
        at, bare = 0, text
        while pattern is _VALUE and _BRACKETED.search(bare):
            bare = _BRACKETED.sub(lambda found: "_" * len(found[0]), bare)
        while at < len(text) or not text:
            if not (found := pattern.match(bare, at)):
                raise InputError(f'{flag} cannot read "{text}". Write it as {flag} {example}, with decimal points.')
            name, *values = (text[slice(*found.span(group))].strip() for group in range(1, pattern.groups + 1))
            yield [name.strip("`"), *values]
            at = found.end()


def number_or_text(text: Any) -> Any:
    try:
        return text and float(text.replace("−", "-"))
    except ValueError:
        return text


def _number(flag: str, text: str) -> float:
    if isinstance(number := number_or_text(text), str):
        raise InputError(f'{flag}: "{text}" is not a number.')
    return number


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


def by_name(flag: str, texts: Sequence[str], example: str) -> dict[str, Any] | None:
    """Each value is a number, or else text: a formula or a column's name."""
    return _once_each(flag, [(name, number_or_text(value)) for name, value in _items(flag, texts, _VALUE, example)])


def sigma_x(texts: Sequence[str]) -> Any:
    alone = len(texts) == 1 and "=" not in texts[0]
    return number_or_text(texts[0]) if alone else by_name("--sigma-x", texts, "x1=COLUMN,x2=0.1")


def sides(flag: str, texts: Sequence[str]) -> tuple[float | None, ...]:
    if len(texts) != 2:
        raise InputError(f"{flag} takes a range, as {flag} 0:1.5.")
    return tuple(None if text.lower() in ("", "none") else _number(flag, text) for text in texts)


def bounds(texts: Sequence[str]) -> dict[str, Any] | None:
    items = _items("--bounds", texts, _RANGE, "a=0:1.5, or a=0: for an open side")
    return _once_each("--bounds", [(name, sides("--bounds", pair)) for name, *pair in items])


def rule(rates: Sequence[str], optimizer: str | None) -> dict[str, Any]:
    """The keyword `learning_rate` or `optimizer`."""
    flag = "--learning-rate"
    is_one_for_all = len(rates) == 1 and "=" not in rates[0]
    rate = _number(flag, rates[0]) if is_one_for_all else _once_each(flag, _values(flag, rates))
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


_PHRASES = {
    r"""\b(fixed|init)=\{['"](.*?)['"]: "?(.*?)"?\}""": r"--\1 \2=\3",
    r'\bfixed\["(.*?)"\]': r"--fixed \1",
    r'as \{"(.*?)": (.*?)\}': r"as \1=\2",
    r'\bloss="huber", "soft_l1" or "cauchy"': "--loss huber, soft_l1 or cauchy",
    r'\b(loss|by|sigma|weights)="(\w+)"': r"--\1 \2",
    r'\bmethod="(\w+)"': r"--confint \1",
    r"\bwithin=\(low, high\)": "--within LOW:HIGH",
    r"\bpass weights=1/sigma\*\*2": "give --weights a column of 1/sigma²",
    r"\bSee fit\.minima": 'See "minima" in --json',
    r"\bEach group's own message gives": "With --json, each group's message gives",
}
# Some keywords are also plain words, so those count only where a message gives advice or finds fault.
_KEYWORDS = re.compile(
    r"""(?<![\w"`/-])(?:init|gtol|max_steps|learning_rate|loss_scale|sigma_x)(?![\w"`/]|\.\w)"""
    r"|(?:(?<=Raise )|(?<=out )|(?<=and )|(?<=or ))(?:starts|record|weights)\b|(?<=, )optimizer\b"
    r"|(?:(?<=[Gg]ive )|(?<=with )|(?<=out )|(?<=needs ))(?:bounds|sigma|shared)\b|(?<=out of )(?:fixed|shared)\b"
    r"|^(?:starts|seed|loss|level|bounds|fixed|where|shared|within)(?= must| is| names| for| ties| leaves| cannot)"
)


def reworded(message: str, names: Collection[str] = ()) -> str:
    """A message of the library with ``--max-steps`` for ``max_steps``, unless that is one of the user's `names`."""
    for phrase, flag in _PHRASES.items():
        message = re.sub(phrase, flag, message)
    return _KEYWORDS.sub(lambda word: word[0] if word[0] in names else f"--{word[0].replace('_', '-')}", message)
