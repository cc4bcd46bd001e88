"""How inputs and observations of any shape lie in the flat real rows that a fit works on, and back."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxgd.errors import InputError

Shape = tuple[int, ...]


class Layout(NamedTuple):
    """y has the shape ``(*points, *outputs)``. Each point gives a row for each output, and two if that is complex.

    The inputs have a value or a vector at each point. If they do not line up with y, there are no `points`: the
    inputs keep their `own` shapes, and are repeated to fill the rows.
    """

    points: Shape
    outputs: Shape = ()
    is_complex: bool = False
    own: tuple[Shape, ...] = ()

    @property
    def each(self) -> int:
        """The rows of one point."""
        return math.prod(self.outputs) * (1 + self.is_complex)

    @property
    def picks(self) -> bool:
        """Whether a last column says which of its point's outputs a row holds."""
        return bool(self.points) and self.each > 1

    def flat(self, y: Any, xp: Any = np, lead: Shape = ()) -> Any:
        """Observations or predictions as rows, behind the `lead` axes."""
        y = y.reshape(*lead, math.prod(self.points), math.prod(self.outputs))
        return (xp.concatenate([y.real, y.imag], axis=-1) if self.is_complex else y).reshape(*lead, -1)

    def restored(self, rows: np.ndarray) -> np.ndarray:
        """The last axis of `rows`, in the shape and type of y."""
        lead = rows.shape[:-1]
        if self.is_complex:
            parts = np.moveaxis(rows.reshape(*lead, -1, 2, self.each // 2), -2, -1)
            rows = np.ascontiguousarray(parts, float).view(complex)
        return rows.reshape(*lead, *self.points, *self.outputs)

    def columns(self, inputs: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        if not self.points:
            return tuple(np.resize(array, self.each) for array in inputs) or (np.arange(float(self.each)),)
        count = math.prod(self.points)
        columns = [array.reshape(count, *array.shape[len(self.points) :]).repeat(self.each, 0) for array in inputs]
        return (*columns, np.tile(np.arange(float(self.each)), count)) if self.picks else tuple(columns)

    def inputs(self, columns: Sequence[Any]) -> list[Any]:
        """The reverse of `columns`."""
        if not self.points:
            return [column[: math.prod(own)].reshape(own) for column, own in zip(columns, self.own, strict=False)]
        columns = [column[:: self.each] for column in columns[:-1]] if self.picks else columns
        return [column.reshape(*self.points, *column.shape[1:]) for column in columns]

    def checked(self, result: Any, xp: Any = np) -> Any:
        """A function's result in the shape of y. It may also be one number, or ravelled as `curve_fit` wants it."""
        shape, given = (*self.points, *self.outputs), result.shape
        alike = [n for n in given if n != 1] == [n for n in shape if n != 1]
        ravelled = min(len(given), len(shape)) == 1 and result.size == math.prod(shape)
        if (xp.iscomplexobj(result) and not self.is_complex) or not (alike or ravelled or given in ((), (1,))):
            raise InputError(
                f"The function returns {result.dtype} of shape {given}, but y holds "
                f"{'complex' if self.is_complex else 'real'} numbers of shape {shape}. It must return what y holds."
            )
        result = result.reshape(shape) if alike or ravelled else xp.broadcast_to(result, shape)
        return result.astype(complex if self.is_complex else float)
