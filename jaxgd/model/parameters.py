"""The parameters of a model: their names and shapes, which are fixed or tied, and their layout in one flat vector.

The vector holds the free parameters first and the fixed ones after them, each group in the user's order. A parameter
that is an array takes one entry for each of its elements. With a, w of shape (2,) and c, of which a is fixed:

    index    0      1      2    3
    label    w[0]   w[1]   c    a        size = 3, total = 4
"""

import dataclasses
import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Parameters:
    """The layout of a model's parameters. It holds no values."""

    names: tuple[str, ...]  # in the user's order
    shapes: tuple[Shape, ...]  # of each name
    fixed: frozenset[str] = frozenset()  # the names that are not fitted, including the tied ones
    ties: tuple[tuple[str, str], ...] = ()  # a name and the formula that gives it, each after those that it needs

    @functools.cached_property
    def shape_of(self) -> dict[str, Shape]:
        """The shape of each parameter, by name."""
        return dict(zip(self.names, self.shapes, strict=True))

    @functools.cached_property
    def indices(self) -> dict[str, range]:
        """The entries of the vector that each parameter takes, by name and in the order of the vector."""
        indices = {}
        start = 0
        for name in sorted(self.names, key=lambda name: name in self.fixed):
            stop = start + math.prod(self.shape_of[name])
            indices[name] = range(start, stop)
            start = stop
        return indices

    @functools.cached_property
    def total(self) -> int:
        """The length of the whole vector."""
        return sum(map(len, self.indices.values()))

    @functools.cached_property
    def size(self) -> int:
        """The number of free entries."""
        return self.total - sum(len(self.indices[name]) for name in self.fixed)

    @functools.cached_property
    def order(self) -> np.ndarray:
        """The (total,) indices that put the vector in the user's order."""
        return np.array([index for name in self.names for index in self.indices[name]], int)

    @functools.cached_property
    def labels(self) -> list[str]:
        """A label for each entry of the vector, such as ``c`` or ``w[0]``."""
        entries = ((name, element) for name in self.indices for element in np.ndindex(self.shape_of[name]))
        return [name + (str(list(element)) if element else "") for name, element in entries]

    @functools.cached_property
    def unbounded(self) -> tuple[np.ndarray, np.ndarray]:
        """The (size,) lower and upper bounds that leave every parameter free to take any value."""
        return np.broadcast_to(-np.inf, self.size), np.broadcast_to(np.inf, self.size)

    def flags(self, names: Iterable[str]) -> np.ndarray:
        """Return (size,) flags for the free entries that belong to `names`."""
        return np.isin(np.arange(self.size), [index for name in names for index in self.indices[name]])

    def split(self, vector: Any) -> dict[str, Any]:
        """Return (..., *shape) views by name of a NumPy or JAX array, whose last axis is the vector.

        That axis may have only the free entries, and the fixed parameters are then left out.
        """
        length = vector.shape[-1]
        parts = {
            name: vector[..., span.start : span.stop] for name, span in self.indices.items() if span.stop <= length
        }
        leading = vector.shape[:-1]
        return {name: parts[name].reshape(leading + self.shape_of[name]) for name in self.names if name in parts}

    def named(self, vector: np.ndarray) -> dict[str, Any]:
        """Return what `split` does in the form for users: floats for single numbers, and copies of arrays."""
        if vector.ndim == 1 and not self.fixed and not any(self.shapes):  # the usual case, by a quicker way
            return dict(zip(self.names, vector.tolist(), strict=True))
        return {name: part.item() if part.ndim == 0 else part.copy() for name, part in self.split(vector).items()}
