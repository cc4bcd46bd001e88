"""The parameters of a model: their names and shapes, which are fixed or tied, and their places in one vector."""

import dataclasses
import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Parameters:
    """In the vector the free ones come first, and the fixed ones after."""

    names: tuple[str, ...]
    shapes: tuple[Shape, ...]
    fixed: frozenset[str] = frozenset()  # those that are not fitted, the tied ones included
    ties: tuple[tuple[str, str], ...] = ()  # a name and the formula that gives it, each after those that it needs

    @functools.cached_property
    def shape_of(self) -> dict[str, Shape]:
        return dict(zip(self.names, self.shapes, strict=True))

    @functools.cached_property
    def indices(self) -> dict[str, range]:
        places, start = {}, 0
        for name in sorted(self.names, key=self.fixed.__contains__):
            places[name] = range(start, start := start + math.prod(self.shape_of[name]))
        return places

    @functools.cached_property
    def total(self) -> int:
        return sum(map(len, self.indices.values()))

    @functools.cached_property
    def size(self) -> int:
        """Of the free part."""
        return self.total - sum(len(self.indices[name]) for name in self.fixed)

    @functools.cached_property
    def order(self) -> np.ndarray:
        """The places as the user wrote them."""
        return np.array([place for name in self.names for place in self.indices[name]], int)

    @functools.cached_property
    def labels(self) -> list[str]:
        entries = ((name, index) for name in self.indices for index in np.ndindex(self.shape_of[name]))
        return [name + (str(list(index)) if index else "") for name, index in entries]

    @functools.cached_property
    def unbounded(self) -> tuple[np.ndarray, np.ndarray]:
        return np.broadcast_to(-np.inf, self.size), np.broadcast_to(np.inf, self.size)

    def flags(self, names: Iterable[str]) -> np.ndarray:
        """Which of the free places belong to `names`."""
        return np.isin(np.arange(self.size), [place for name in names for place in self.indices[name]])

    def split(self, vector: Any) -> dict[str, Any]:
        """Views by name of the last axis of a NumPy or JAX array, as far as it reaches."""
        parts = {
            name: vector[..., at.start : at.stop] for name, at in self.indices.items() if at.stop <= vector.shape[-1]
        }
        return {
            name: parts[name].reshape(vector.shape[:-1] + self.shape_of[name]) for name in self.names if name in parts
        }

    def named(self, vector: np.ndarray) -> dict[str, Any]:
        """Floats and copies of arrays by name."""
        if vector.ndim == 1 and not self.fixed and not any(self.shapes):
            return dict(zip(self.names, vector.tolist(), strict=True))
        return {name: part.item() if part.ndim == 0 else part.copy() for name, part in self.split(vector).items()}
