"""Write the library's messages for the command line, with flags in place of Python's keyword arguments.

A `Message` marks each keyword that it mentions as an `Option`, and `as_flag` turns that into a flag. So a column or a
parameter that happens to be called ``init`` is left alone. A few messages give advice that only works in Python. For
those the command has a template of its own, which it looks up by the message's code.
"""

import string
from collections.abc import Mapping

from jaxgd.messages import Message, Option, as_keyword

# The keywords whose flag is the same word, with dashes for underscores.
_SAME_NAME = """
    init bounds fixed where sigma sigma_x weights loss loss_scale by shared starts seed learning_rate optimizer gtol
    max_steps record device level within sheet decimal encoding names separator lines dates
""".split()
# The flag for each keyword that has one. `method` is an argument of `confint`, and `kind` is one of `interval`.
FLAGS = {name: "--" + name.replace("_", "-") for name in _SAME_NAME} | {"method": "--confint", "kind": "--interval"}

# The command's templates, by code. Each may use the fields of the library's message, and {message} for all its text.
_TEMPLATES = {
    "competing_minimum": (
        "A different curve fits about as well: MSE {mse:.6g} against {best_mse:.6g}, with {other} in place of "
        '{value:.4g}. See "minima" in --json, and choose with --bounds or --init.'
    ),
    "chi2_too_large": (
        "χ² is far too large for the given sigma: {chi2:.4g} on {dof:count degree} of freedom. The model does not "
        "describe the data or sigma is too small, so the standard errors are too small. If sigma is only relative, "
        "give --weights a column of 1/sigma² instead."
    ),
    "doubtful_curves": (
        "{count:,} of {total:count {noun}} cannot be trusted, and {unconverged:,} did not converge: {causes}. "
        "With --json, each {noun}'s message gives its cause."
    ),
}


def as_flag(option: Option) -> str:
    """Return `option` as it is typed: ``--max-steps``, ``--loss poisson`` or ``--fixed a=1``.

    An option that has no flag is written as it is in Python.
    """
    flag = FLAGS.get(option.name)
    if flag is None:
        return as_keyword(option)
    if option.name == "within":  # messages mention it only to show the form of a range
        return f"{flag} LOW:HIGH"
    if option.key is not None:
        return f"{flag} {option.key}"
    if option.value is None or option.value is True:
        return flag
    argument = _as_argument(option.value)
    return f'{flag} "{argument}"' if " " in argument else f"{flag} {argument}"


def _as_argument(value: object) -> str:
    """Return a value as a flag takes it: a dict as a=1,b=2, a list as a,b, and a pair of bounds as 0:1."""
    if isinstance(value, Mapping):
        return ",".join(f"{name}={_as_argument(entry)}" for name, entry in value.items())
    if isinstance(value, list):
        return ",".join(map(_as_argument, value))
    if isinstance(value, tuple):
        return ":".join("" if side is None else _as_argument(side) for side in value)
    return f"{value:g}" if isinstance(value, float) else str(value)


def for_command(text: str) -> str:
    """Return a message as the command prints it. Plain text, such as a warning of a loaded fit, stays as it is."""
    return _with_command_templates(text).spelled(as_flag) if isinstance(text, Message) else text


def _with_command_templates(message: Message) -> Message:
    """Return `message` with the command's own template in place of the library's, here and in each message inside."""
    if not message.fields and not message.code:
        return message
    fields = {
        name: _with_command_templates(value) if isinstance(value, Message) else value
        for name, value in message.fields.items()
    }
    message = Message(message.template, message.code, **fields)
    template = _TEMPLATES.get(message.code)
    # A message that only wraps another may share its code, but does not have its fields.
    if template is None or not _field_names(template) <= {"message", *fields}:
        return message
    if "message" not in _field_names(template):  # keep the sentences that `jaxgd.messages.sentences` appended
        template += "".join(f" {{{name}}}" for name in fields if name.startswith("sentence"))
    return Message(template, message.code, **{**fields, "message": message})


def _field_names(template: str) -> set[str]:
    return {name for _, name, _, _ in string.Formatter().parse(template) if name}
