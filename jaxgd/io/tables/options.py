"""What the user says about a file, checked once."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

from jaxgd.errors import InputError

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " ", "comma": ",", "semicolon": ";"}


def name_list(names: str | Sequence[str]) -> list[str]:
    """Names from a list, or from one string with commas between them."""
    return [str(name).strip() for name in (names.split(",") if isinstance(names, str) else names)]


@dataclass
class Options:
    """How to read a file. `hints` are the names in the formula, its target first."""

    hints: Sequence[str]
    sheet: str | int | None
    decimal: str | None
    encoding: str | None
    names: Sequence[str] | None
    separator: str | None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f'--decimal is "." or ",", not "{self.decimal}".')
        if self.names is not None:
            self.names = name_list(self.names)
        if self.separator is not None:
            mark = self.separator = _SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(mark) != 1 or mark not in ",;\t| :~^&@!/=*$":
                raise InputError(f'--separator is one mark such as "," or ";", or tab or space, not "{mark}".')
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
            except (LookupError, ValueError):
                raise InputError(f'--encoding "{self.encoding}" is not known. Try cp1252 or shift_jis.') from None
            # What Windows calls Shift-JIS has more characters, such as ① and ㎡, than the standard.
            self.encoding = codecs.lookup(self.encoding).name.replace("utf-8-sig", "utf-8")
            self.encoding = "cp932" if self.encoding == "shift_jis" else self.encoding
