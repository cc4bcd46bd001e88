"""Lays out complex y, several outputs, images and inputs of any kind as the flat real rows that a fit works on.

The shape of y is split into (*points, *outputs). The points are the leading axes, along which the inputs have a value
too. If the inputs line up with no axes of y, the points are () and all of y is outputs. Each real number in y becomes
one row, in the order (point, real or imaginary part, output).

Two columns are added after the inputs. The first says which of its point's numbers a row holds, for a function that
takes each point by itself. The second is the row's own number, for a function that needs x whole. Either way any row
can be left out, as missing data and resampling need.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgd.errors import InputError
from jaxgd.messages import Option
from jaxgd.model.parameters import Shape


def shaped_like_y(result: Any, shape: Shape, is_complex: bool, xp: Any) -> Any:
    """Return a function's result as floats or complex numbers in the `shape` of y. `xp` is NumPy or `jax.numpy`.

    The result may also be one number, have extra axes of length one, or be ravelled as `curve_fit` wants it.

    Raises:
        InputError: if it has any other shape, or is complex where y is real.
    """
    if result.shape == shape and result.dtype == float and not is_complex:
        return result
    can_be_reshaped = _has_same_entries(result.shape, shape)
    is_one_number = result.shape in ((), (1,))
    is_numeric = result.dtype.kind in ("biufc" if is_complex else "biuf")
    if not (is_numeric and (can_be_reshaped or is_one_number)):
        is_one_row_of_y = len(shape) == 2 and result.shape == shape[1:]
        raise InputError(
            "The function returns {dtype} of shape {result_shape}, but y holds {kind} "
            "numbers of shape {y_shape}. It must return what y holds.{advice}",
            code="result_unlike_y",
            dtype=str(result.dtype),
            result_shape=result.shape,
            kind="complex" if is_complex else "real",
            y_shape=shape,
            advice=" To fit each row of y by itself, use fit_many." if is_one_row_of_y else "",
        )
    result = result.reshape(shape) if can_be_reshaped else xp.broadcast_to(result, shape)
    return result.astype(complex if is_complex else float)


def _has_same_entries(one: Shape, other: Shape) -> bool:
    """Return whether two shapes differ only in axes of length one, or one of them is the other ravelled."""
    if [length for length in one if length != 1] == [length for length in other if length != 1]:
        return True
    return min(len(one), len(other)) == 1 and math.prod(one) == math.prod(other)


class _AxisAlignment(NamedTuple):
    points: Shape
    inputs: list[np.ndarray]  # each with one leading axis for all the points


@dataclasses.dataclass(frozen=True, eq=False)
class Flattening:
    """The layout of one data set's y as rows."""

    x: Any  # as the function takes it
    inputs: Sequence[np.ndarray]  # the arrays in it
    shape: Shape  # of y
    is_complex: bool

    @functools.cached_property
    def _alignment(self) -> _AxisAlignment:
        with contextlib.suppress(ValueError):  # the inputs do not broadcast together
            arrays = np.broadcast_arrays(*self.inputs)
            grid = arrays[0].shape if arrays else ()
            y_is_the_ravelled_grid = self.shape == (math.prod(grid),)
            if y_is_the_ravelled_grid or (grid and self.shape[: len(grid)] == grid):
                return _AxisAlignment(points=self.shape[: len(grid)], inputs=[array.ravel() for array in arrays])
            if len(arrays) == 1 and grid[:1] == self.shape[:1]:  # a matrix with a row for each point
                return _AxisAlignment(points=grid[:1], inputs=list(arrays))
        return _AxisAlignment(points=(), inputs=[array.reshape(1, -1) for array in self.inputs])

    @property
    def points(self) -> Shape:
        """The leading axes of y, along which the inputs vary."""
        return self._alignment.points

    @property
    def outputs(self) -> Shape:
        """The other axes of y."""
        return self.shape[len(self.points) :]

    @property
    def _parts(self) -> int:
        """The real numbers in each entry of y."""
        return 2 if self.is_complex else 1

    @property
    def _rows_per_point(self) -> int:
        return self._parts * math.prod(self.outputs)

    def columns(self) -> tuple[np.ndarray, ...]:
        """Return the (rows, ...) inputs, then each row's number within its point, and then its number in all.

        Inputs that line up with no axis are repeated to fill the rows, where they still show the search their scale.
        """
        per_point = self._rows_per_point
        rows = np.arange(float(math.prod(self.points) * per_point))
        if not self.points:
            return *(np.resize(array, per_point) for array in self._alignment.inputs), 0 * rows, rows
        return *(array.repeat(per_point, axis=0) for array in self._alignment.inputs), rows % per_point, rows

    def flat(self, y: Any, xp: Any = np) -> Any:
        """Return (..., rows) real numbers from (..., *shape) observations or predictions."""
        leading = y.shape[: y.ndim - len(self.shape)]
        by_point = y.reshape(*leading, math.prod(self.points), -1)
        if self.is_complex:
            by_point = xp.concatenate([by_point.real, by_point.imag], axis=-1)
        return by_point.reshape(*leading, -1)

    def spread(self, values: np.ndarray, keyword: str) -> np.ndarray:
        """Return (..., rows) from `values` for each entry of y, each output or each point, such as those of sigma.

        A real value serves both parts of a complex y, and a complex value has one for each. `keyword` is the option's.
        """
        matches_last_axes = values.shape == self.shape[len(self.shape) - values.ndim :]
        if values.shape == self.points and not matches_last_axes:
            values = values.reshape(*self.points, *[1] * len(self.outputs))
        try:
            like_y = np.broadcast_to(values, np.broadcast_shapes(values.shape, self.shape))
        except ValueError:
            raise InputError(
                "{name} has shape {shape} and y has shape {y_shape}. Give one value, or one for each of y's.",
                code="shape_unlike_y",
                name=Option(keyword),
                shape=values.shape,
                y_shape=self.shape,
            ) from None
        if np.iscomplexobj(like_y) and not self.is_complex:
            raise InputError("{name} is complex, but y is real.", code="complex_for_real_y", name=Option(keyword))
        return self.flat(like_y * (1 + 1j) if self.is_complex and not np.iscomplexobj(like_y) else like_y)

    def restored(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return an array of the shape and type of y, with these `values` in these `rows` and NaN in the others."""
        by_part = np.full((math.prod(self.points), self._parts, math.prod(self.outputs)), np.nan)
        by_part.flat[rows.astype(int)] = values
        parts_last = np.ascontiguousarray(by_part.swapaxes(1, 2))
        return (parts_last.view(complex) if self.is_complex else parts_last).reshape(self.shape)

    def describe_row(self, row: int) -> str:
        """Return the entry of y that a row holds, as a message shows it: ``y[3, 1]``."""
        point, number_in_point = divmod(row, self._rows_per_point)
        output = number_in_point % math.prod(self.outputs)
        index = (*np.unravel_index(point, self.points), *np.unravel_index(output, self.outputs))
        return f"y[{', '.join(map(str, index))}]"


def copied(x: Any) -> Any:
    """Return `x`, which may be a nested container, with a copy of each NumPy array in it."""
    return jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, x)
