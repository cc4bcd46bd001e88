"""Sentences for users that keep their parts: a code, a template and the values that fill it.

Each error and each warning is a `Message`. It reads as a plain string. A program can test its `code` and read its
`fields`, and the command writes it out again with its own flags in place of Python's keywords.

A template is that of `str.format`. Text that came from the user goes in a field, never in the template.

    {names:list}             a, b and c
    {rows:count row}         1 row, or 2,000 rows
    {option.max_steps}       max_steps, which the command writes as --max-steps
    {option.loss:poisson}    loss="poisson", or --loss poisson

A field may itself be a `Message`, or an `Option` whose name or value is known only at run time.
"""

import string
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self


class Option(NamedTuple):
    """A keyword argument as a message mentions it, by itself, with a value, or as one of its entries."""

    name: str
    value: Any = None
    key: str | None = None  # of the entry that is meant, in an option that goes by name


# Writes an option as its reader would type it.
Spelling = Callable[[Option], str]


def as_keyword(option: Option) -> str:
    """``max_steps``, ``loss="poisson"``, ``fixed={"a": 1.5}`` or ``fixed["a"]``."""
    if option.key is not None:
        return f'{option.name}["{option.key}"]'
    return option.name if option.value is None else f"{option.name}={_as_literal(option.value)}"


def _as_literal(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_as_literal(key)}: {_as_literal(entry)}" for key, entry in value.items()) + "}"
    if isinstance(value, str):
        return f'"{value}"'
    return f"{value:g}" if isinstance(value, float) else str(value)


class Message(str):
    """The text of an error or a warning, with the parts from which it was made.

    Attributes:
        code: a short name for what went wrong, which stays the same when the wording changes.
        fields: the names and figures in the text, by name.
        template: the format string that the fields fill. Its wording may change.
    """

    code: str
    fields: dict[str, Any]
    template: str

    def __new__(cls, template: str, /, code: str = "", **fields: Any) -> Self:
        """With no `code` and no `fields`, the `template` is the text itself."""
        if not code and not fields:
            template = literal(template)
        message = super().__new__(cls, _Formatter(as_keyword).fill(template, fields))
        message.code, message.fields, message.template = code, fields, template
        return message

    def spelled(self, spelling: Spelling) -> str:
        """The text with each option written by `spelling`."""
        return _Formatter(spelling).fill(self.template, self.fields)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (str(self), self.__dict__)


def _restored(text: str, attributes: dict[str, Any]) -> Message:
    message = str.__new__(Message, text)
    message.__dict__.update(attributes)
    return message


def literal(text: str) -> str:
    """A template that gives `text` as it is."""
    return text.replace("{", "{{").replace("}", "}}")


def sentences(*parts: str) -> Message:
    """The `parts` that are not empty, one after another. The whole has the code and the fields of the first."""
    first, *rest = (part if isinstance(part, Message) else Message(part) for part in parts if part)
    numbers = range(len(first.fields), len(first.fields) + len(rest))
    more = {f"sentence{number}": part for number, part in zip(numbers, rest, strict=True)}
    template = " ".join([first.template, *(f"{{{name}}}" for name in more)])
    return Message(template, first.code, **first.fields, **more) if more else first


class _AnyOption:
    """What ``option`` stands for in a template: each of its attributes is the `Option` of that name."""

    def __getattr__(self, name: str) -> Option:
        return Option(name)


class _Formatter(string.Formatter):
    def __init__(self, spelling: Spelling) -> None:
        self.spelling = spelling

    def fill(self, template: str, fields: Mapping[str, Any]) -> str:
        return self.vformat(template, (), {"option": _AnyOption(), **fields})

    def format_field(self, value: Any, spec: str) -> str:
        if isinstance(value, Option):
            return self.spelling(Option(value.name, spec) if spec else value)
        if isinstance(value, Message):
            return value.spelled(self.spelling)
        if spec == "list":
            return listed(self.format_field(entry, "") for entry in value)
        if spec.startswith("count "):
            return counted(value, spec.removeprefix("count "))
        return format(value, spec)


def listed(names: Iterable[object], most: int = 12) -> str:
    """``a, b and c``, cut short after `most` entries."""
    words = [str(name) for name in names]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(number: int, noun: str) -> str:
    """``1 row``, ``2,000 rows``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
