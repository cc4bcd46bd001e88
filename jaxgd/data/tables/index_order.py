"""Refuse pandas objects whose indexes hold the same labels in different orders.

jaxgd pairs rows by position, and pandas pairs them by label. Where the two would differ, either could be meant.
"""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from jaxgd.errors import InputError

if TYPE_CHECKING:
    from pandas import Index


def require_same_order(**arguments: object) -> None:
    """Raise `InputError` if two pandas objects would pair differently by label and by position.

    Each keyword is an argument's name for the message. Its value may also be a list, a tuple or a dict of such objects.
    """
    pandas = sys.modules.get("pandas")
    if pandas is None:  # then the user can have none of its objects
        return
    first_by_length: dict[int, tuple[str, Index]] = {}
    for argument, value in arguments.items():
        for key, part in _parts(value):
            if not isinstance(part, pandas.Series | pandas.DataFrame):
                continue
            name = argument if key is None else f"{argument}[{key!r}]"
            first_name, first_index = first_by_length.setdefault(len(part.index), (name, part.index))
            if not part.index.equals(first_index) and set(part.index) == set(first_index):
                raise InputError(
                    "{first} and {second} have the same index labels in another order. To pair them by label, use "
                    ".sort_index() on both or .reindex(). To pair them by position, pass .to_numpy().",
                    code="index_order_differs",
                    first=first_name,
                    second=name,
                )


def _parts(value: object) -> Iterable[tuple[object, object]]:
    """Return the keys and the entries of a dict or of a list of arrays. Any other value is one part, with key None."""
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple) and value and hasattr(value[0], "__len__"):
        return enumerate(value)
    return [(None, value)]
