"""Results to standard output, and everything else to standard error, in the command's own terms."""

import re
import sys
from collections.abc import Collection, Iterable

from jaxgd.io.output import atomic
from jaxgd.io.terminal import printable, visible

_PHRASES = {
    r"""\bfixed=\{'(.*)': (.*)\}""": r"--fixed \1=\2",
    r'\bloss="huber", "soft_l1" or "cauchy"': "--loss huber, soft_l1 or cauchy",
    r"\bpass weights=1/sigma\*\*2": "give --weights a column of 1/sigma²",
    r"\bSee fit\.minima": 'See "minima" in --json',
    r"\bEach group's own message gives": "With --json, each group's message gives",
}
# Some keywords are also plain words, so those count only where a message gives advice or finds fault.
_KEYWORDS = re.compile(
    r"""(?<![\w"`/-])(?:init|gtol|max_steps|learning_rate|loss_scale)(?![\w"`/]|\.\w)"""
    r"|(?:(?<=Raise )|(?<=out )|(?<=and )|(?<=or ))(?:starts|record)\b"
    r"|(?:(?<=give )|(?<=with ))bounds\b"
    r"|^(?:starts|seed|loss|level|bounds|fixed)(?= must| is| names| for)"
)


def with_flags(message: str, names: Collection[str] = ()) -> str:
    """A message of the library with ``--max-steps`` for ``max_steps``, unless that is one of the user's `names`."""
    for phrase, flag in _PHRASES.items():
        message = re.sub(phrase, flag, message)
    return _KEYWORDS.sub(lambda word: word[0] if word[0] in names else f"--{word[0].replace('_', '-')}", message)


def tell(kind: str, message: str) -> None:
    print(f"{kind}: {visible(message)}", file=sys.stderr)


def emit(blocks: Iterable[str], path: str | None = None) -> None:
    """UTF-8 to a file or a pipe, and what is safe to show to a terminal."""
    if path not in (None, "-"):
        with atomic(str(path)) as file:
            file.writelines(block.encode(errors="replace") for block in blocks)
    elif sys.stdout.isatty():
        sys.stdout.writelines("\n".join(map(printable, block.split("\n"))) for block in blocks)
    else:
        sys.stdout.buffer.writelines(block.encode(errors="replace") for block in blocks)
    sys.stdout.flush()
