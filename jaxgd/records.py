"""Dataclasses that hold many results at once, with an array for each field: a structure of arrays."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

# The default of an array that only some records have. It is None, under a type that spares every reader a test.
ABSENT: Any = None


class Record:
    """The base of a dataclass that is indexed as its arrays are.

    What happens to a field goes by its type:
    - an array or another `Record` has an entry for each result along its first axis;
    - a dict has entries for some of the results, by their index;
    - anything else, None included, is common to all the results.

    The first field that is an array gives the length.
    """

    def fields(self) -> dict[str, Any]:
        """Return every field by name."""
        return dict(vars(self))

    def changed(self, **fields: Any) -> Self:
        """Return a record with these `fields` in place of its own. The others are shared, not copied."""
        assert fields.keys() <= vars(self).keys(), "no such field"
        record = object.__new__(type(self))  # `dataclasses.replace` would take a tenth of a small fit's time
        record.__dict__ = vars(self) | fields
        return record

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> Self:
        """Return a record with `function` applied to each array."""
        return self.changed(**{name: _mapped(function, value) for name, value in vars(self).items()})

    def __len__(self) -> int:
        return next(len(value) for value in vars(self).values() if isinstance(value, np.ndarray))

    def __getitem__(self, index: Any) -> Self:
        """Return the results at `index`, which is whatever indexes the arrays."""
        selected = {}
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray | Record):
                value = value[index]
            elif isinstance(value, dict) and value:
                value = {new: value[old] for new, old in enumerate(self._indices(index)) if old in value}
            selected[name] = value
        return self.changed(**selected)

    def __setitem__(self, index: Any, other: Self) -> None:
        """Overwrite the arrays at `index` in place, from those of `other`. Dicts are left as they are."""
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray | Record):
                value[index] = getattr(other, name)

    def replaced(self, indices: np.ndarray, other: Self) -> Self:
        """Return a record with `other` at the rising `indices`. It keeps only the arrays that both have."""
        if len(indices) in (0, len(self)):
            return other if len(indices) else self
        return self.changed(**{name: _put(old, indices, getattr(other, name)) for name, old in vars(self).items()})

    @classmethod
    def concatenate(cls, parts: Sequence[Self], axis: int = 0) -> Self:
        """Return the `parts` one after another. It keeps only the arrays that all have."""
        if len(parts) == 1:
            return parts[0]
        offsets = np.cumsum([0, *map(len, parts)]).tolist()
        return cls(**{name: _joined([getattr(part, name) for part in parts], offsets, axis) for name in vars(parts[0])})

    def _indices(self, index: Any) -> list[int]:
        if isinstance(index, slice):
            return list(range(len(self))[index])
        index = np.atleast_1d(index)
        return (np.flatnonzero(index) if index.dtype == bool else index % len(self)).tolist()


def _mapped(function: Callable[[np.ndarray], np.ndarray], value: Any) -> Any:
    if isinstance(value, Record):
        return value.map(function)
    return function(value) if isinstance(value, np.ndarray) else value


def _put(old: Any, indices: np.ndarray, new: Any) -> Any:
    if old is None or new is None:
        return None
    if isinstance(old, Record):
        return old.replaced(indices, new)
    if isinstance(old, dict):
        kept = {index: old[index] for index in old.keys() - set(indices.tolist())}
        return kept | {int(indices[index]): entry for index, entry in new.items()}
    if isinstance(old, np.ndarray):
        old = old.copy()
        old[indices] = new
    return old


def _joined(values: list[Any], offsets: list[int], axis: int) -> Any:
    first = values[0]
    if any(value is None for value in values):
        return None
    if isinstance(first, Record):
        return type(first).concatenate(values, axis)
    if isinstance(first, dict):
        parts = zip(offsets, values, strict=False)
        return {offset + index: entry for offset, entries in parts for index, entry in entries.items()}
    return np.concatenate(values, axis) if isinstance(first, np.ndarray) else first
